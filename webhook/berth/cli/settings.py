"""The servers' settings as flags, for `berth serve` and for commands that must judge as admission does."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option

from berth.api.berth import Berth, settings_for
from berth.api.common.arguments import checked
from berth.cli.base import AsyncCommand, parameter, with_client
from berth.cluster.client import Client
from berth.cluster.resolve import Settings
from berth.install.settings import SCHEDULER_NAME, SHARED_NAMESPACES, Setting


def option(setting: Setting[Any]) -> Any:
    """Make the Typer option for a server setting, which parses the flag or its environment variable.

    The option supplies the setting's default, so the parameter that it annotates must not have one.
    """

    def parse(text: str) -> Any:
        try:
            return setting.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    return Option(
        envvar=setting.variable,
        metavar=setting.metavar,
        help=f"{setting.help} Default: {setting.default}" if setting.default else setting.help,
        show_default=False,
        parser=parse,
        default_factory=lambda: setting.default,
    )


def _override(setting: Setting[Any]) -> Any:
    """Make a command-line option that overrides the value of `setting` that Berth's admission server runs
    with.
    """
    meaning = f"Instead of the --{setting.name} that admission runs with."
    return Option(envvar=setting.variable, metavar=setting.metavar, help=meaning)


SharedNamespaces = Annotated[str | None, _override(SHARED_NAMESPACES)]
SchedulerName = Annotated[str | None, _override(SCHEDULER_NAME)]


async def read_settings(
    client: Client | None, shared_namespaces: str | None, scheduler_name: str | None
) -> Settings:
    shared = None if shared_namespaces is None else checked(SHARED_NAMESPACES.parse, shared_namespaces)
    return await settings_for(client, shared, scheduler_name)


def with_berth_as_installed(command: AsyncCommand) -> Callable[..., None]:
    """Make a command as `with_berth` does, with flags that override admission's published settings."""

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
