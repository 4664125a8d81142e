"""The `berth` command. A subcommand's module is imported only to run it, since imports are most of a run."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from berth.cli.flags import Context, Kubeconfig

# Each command's place under cli/commands, as MODULE:ATTRIBUTE, and its line in `berth --help`.
COMMANDS = {
    "check": ("check:check", "Show what would happen to pods and workloads."),
    "explain": ("explain:explain", "Say why pods were changed, are refused, or are waiting."),
    "refusals": ("explain:refusals", "List recent refusals, and those that observe mode held back."),
    "report": ("report:report", "Accounts against their plans, real use, alerts and resource pools."),
    "bill": ("report:bill", "What accounts held in a month, and what that costs."),
    "recommend": ("report:recommend", "Sizes that fit real use, and plans for refused accounts."),
    "install": ("install:install", "Install or upgrade Berth."),
    "uninstall": ("install:uninstall", "Remove Berth from the cluster."),
    "status": ("install:status", "Check that the installation works."),
    "enforcement": ("install:enforcement", "Show or switch enforcement for the whole cluster."),
    "sandbox": ("sandbox:sandbox", "Run a real control plane on loopback, with Berth installed."),
    "limit": ("limit:app", "Manage ResourceLimits: the placement and size that pods get."),
    "account": ("account:app", "Manage Accounts: a tenant, its plan and its namespaces."),
    "resource": ("resource:app", "Publish and read host and floating resources."),
    "usage": ("usage:app", "See what containers really use, and record samples."),
    "serve": ("serve:app", "Run one of Berth's servers."),
}


def _import(name: str) -> ModuleType:
    """Import a module with garbage collection paused, since collecting would take a third of a short run."""
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # The client library is still to be imported.
        gc.enable()


def _load(name: str) -> Any:
    module, _, attribute = COMMANDS[name][0].partition(":")
    found = getattr(_import(f"berth.cli.commands.{module}"), attribute)
    parent = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        parent.add_typer(found, name=name)
    else:
        parent.command(name)(found)
    return typer.main.get_group(parent).commands[name]


class _LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.add_command(_load(args[0]))
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    help="Placement, quota and licence-aware scheduling for MCP server pods.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"berth {version('mcp-berth')}")
        raise typer.Exit


@app.callback()
def _root(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the flags that may come before a subcommand, as in `berth --context NAME status`."""
