"""The servers' settings as flags, for `berth serve` and for commands that must judge as admission does."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

from typer import BadParameter, Option

from berth.api.berth import Berth, settings_for
from berth.api.common.arguments import checked
from berth.cli.base import parameter, with_client
from berth.cluster.client import Client
from berth.cluster.resolve import Settings
from berth.install.settings import SCHEDULER_NAME, SHARED_NAMESPACES, Setting


def option(setting: Setting[Any]) -> Any:
    """For `Annotated`, on a parameter with no default. The command gets the parsed value."""

    def parse(text: str) -> Any:
        try:
            return setting.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    if setting.default:
        setting = replace(setting, help=f"{setting.help} Default: {setting.default}")
    return _option(setting, parser=parse, default_factory=lambda: setting.default)


def _option(setting: Setting[Any], **more: Any) -> Any:
    return Option(
        envvar=setting.variable, metavar=setting.metavar, help=setting.help, show_default=False, **more
    )


def _override(setting: Setting[Any]) -> Any:
    """For a command's flag that takes the place of what admission has published. It stays text."""
    return _option(replace(setting, help=f"Instead of the --{setting.name} that admission runs with."))


SharedNamespaces = Annotated[str | None, _override(SHARED_NAMESPACES)]
SchedulerName = Annotated[str | None, _override(SCHEDULER_NAME)]


async def read_settings(
    client: Client | None, shared_namespaces: str | None, scheduler_name: str | None
) -> Settings:
    shared = None if shared_namespaces is None else checked(SHARED_NAMESPACES.parse, shared_namespaces)
    return await settings_for(client, shared, scheduler_name)


def with_berth_as_installed(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """As `with_berth`, adding flags that override the two settings of admission that answers depend on."""

    @functools.wraps(command)
    async def connected(
        client: Client, shared_namespaces: str | None, scheduler_name: str | None, **arguments: Any
    ) -> None:
        settings = await read_settings(client, shared_namespaces, scheduler_name)
        await command(Berth(client, settings), **arguments)

    flags = [
        parameter("shared_namespaces", SharedNamespaces, default=None),
        parameter("scheduler_name", SchedulerName, default=None),
    ]
    own = inspect.signature(command).parameters.values()
    connected.__dict__["__signature__"] = inspect.Signature([*own, *flags])
    return with_client(connected)
