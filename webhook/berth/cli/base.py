"""What all commands share: kubectl's flags, connecting to the cluster, and errors as exit codes."""

import asyncio
import functools
import inspect
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, TypeVar

import typer
import uvloop

from berth.api.berth import Berth, settings_for
from berth.api.common.arguments import checked
from berth.cli.flags import Context, Kubeconfig
from berth.cli.output import complain
from berth.cluster.client import Client
from berth.cluster.credentials import Target
from berth.cluster.errors import NoCredentials
from berth.cluster.installation import connect_to_berth
from berth.cluster.resolve import Settings
from berth.install.settings import SCHEDULER_NAME, SHARED_NAMESPACES, Setting
from berth.model.errors import BadInput, BerthError, Incomplete

R = TypeVar("R")
AsyncCommand = Callable[..., Coroutine[Any, Any, None]]


def group(help_text: str) -> typer.Typer:
    return typer.Typer(help=help_text, no_args_is_help=True, rich_markup_mode=None)


def pairs(given: Iterable[str] | None, flag: str) -> dict[str, str]:
    """Parse the values of a flag that takes KEY=VALUE, repeated or with commas between."""
    items = [pair.partition("=") for text in given or () for pair in text.split(",")]
    if bad := [key for key, equals, _ in items if not (key and equals)]:
        raise BadInput(f"{flag} takes KEY=VALUE, not {bad[0]!r}")
    return {key.strip(): value.strip() for key, _, value in items}


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` until it ends. SIGINT, SIGTERM or SIGHUP cancels it, and the call then returns normally."""
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Only the first signal cancels: a second must not cut the clean-up short.
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    with suppress(asyncio.CancelledError):
        await task


@asynccontextmanager
async def even_if_incomplete(result: Awaitable[R]) -> AsyncIterator[R]:
    """Await `result` and yield its value to a `with` block, even if that value is only partial.

    If awaiting raises Incomplete, the block gets the partial value, and the error is raised again afterwards.
    """
    try:
        complete = await result
    except Incomplete as error:
        yield error.partial
        raise
    yield complete


def _as_flag(name: str, value: str | None) -> str:
    return f"--{name.replace('_', '-')} {value or ''}".rstrip()


def run(work: Coroutine[Any, Any, None]) -> None:
    """Run a command's coroutine, and turn Berth's errors into a message and an exit code."""
    try:
        uvloop.run(work)
    except BerthError as error:
        complain(f"error: {error.describe(_as_flag)}")
        raise typer.Exit(2 if isinstance(error, BadInput | NoCredentials) else 1) from None


def _parameter(name: str, annotation: object, **default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, **default)


def with_target(command: AsyncCommand) -> Callable[..., None]:
    """Turn a coroutine function into a Typer command with --kubeconfig and --context flags.

    The function gets those flags as a Target, in its first parameter. Each field of a dataclass parameter
    becomes a flag too.
    """
    _, *own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {flag.name: flag.annotation for flag in own if is_dataclass(flag.annotation)}
    flat = [flag for flag in own if flag.name not in groups]
    # A dataclass stands for its fields, so that two commands can share a group of flags.
    for flags in groups.values():
        flat += inspect.signature(flags).parameters.values()

    @functools.wraps(command)
    def wrapper(*, ctx: typer.Context, kubeconfig: str | None, context: str | None, **arguments: Any) -> None:
        root = ctx.find_root().params  # The flags may also come before the command.
        for name, flags in groups.items():
            arguments[name] = flags(**{flag.name: arguments.pop(flag.name) for flag in fields(flags)})
        run(command(Target(kubeconfig or root["kubeconfig"], context or root["context"]), **arguments))

    parameters = [
        *(flag.replace(kind=flag.KEYWORD_ONLY) for flag in flat),
        _parameter("ctx", typer.Context),
        _parameter("kubeconfig", Kubeconfig, default=None),
        _parameter("context", Context, default=None),
    ]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {flag.name: flag.annotation for flag in parameters}
    return wrapper


def with_client(command: AsyncCommand) -> Callable[..., None]:
    """Make a Typer command of a coroutine function whose first parameter is a connected `Client`."""

    @functools.wraps(command)
    async def connected(target: Target, **arguments: Any) -> None:
        async with connect_to_berth(target) as client:
            await command(client, **arguments)

    return with_target(connected)


def _override(setting: Setting[Any]) -> Any:
    """Make the flag that lets a command use another value of `setting` than the admission server does."""
    meaning = f"Instead of the --{setting.name} that admission runs with."
    return typer.Option(envvar=setting.variable, metavar=setting.metavar, help=meaning)


SharedNamespaces = Annotated[str | None, _override(SHARED_NAMESPACES)]
SchedulerName = Annotated[str | None, _override(SCHEDULER_NAME)]


async def read_settings(
    client: Client | None, shared_namespaces: str | None, scheduler_name: str | None
) -> Settings:
    shared = None if shared_namespaces is None else checked(SHARED_NAMESPACES.parse, shared_namespaces)
    return await settings_for(client, shared, scheduler_name)


def with_berth(command: AsyncCommand) -> Callable[..., None]:
    """Make a Typer command of a coroutine function whose first parameter is a connected `Berth`."""

    @functools.wraps(command)
    async def connected(
        client: Client,
        shared_namespaces: str | None = None,
        scheduler_name: str | None = None,
        **arguments: Any,
    ) -> None:
        settings = await read_settings(client, shared_namespaces, scheduler_name)
        await command(Berth(client, settings), **arguments)

    return with_client(connected)


def with_berth_as_installed(command: AsyncCommand) -> Callable[..., None]:
    """Make a command as `with_berth` does, and add the flags --shared-namespaces and --scheduler-name."""
    flags = [
        _parameter("shared_namespaces", SharedNamespaces, default=None),
        _parameter("scheduler_name", SchedulerName, default=None),
    ]
    own = inspect.signature(command).parameters.values()
    command.__dict__["__signature__"] = inspect.Signature([*own, *flags])
    return with_berth(command)
