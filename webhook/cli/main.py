"""The `berth` command."""

from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from webhook.cli.base import Context, Kubeconfig
from webhook.cli.commands import (
    account,
    check,
    explain,
    install,
    limit,
    refusals,
    report,
    resource,
    sandbox,
    serve,
    usage,
)
from webhook.cli.output import say
from webhook.cluster.credentials import Target

app = typer.Typer(
    help="Placement, quota and licence-aware scheduling for MCP server pods.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"berth {installed_version('mcp-berth')}")
        raise typer.Exit


@app.callback()
def _root(
    ctx: typer.Context,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    ctx.obj = Target(kubeconfig, context)


for command in (
    check.check,
    explain.explain,
    refusals.refusals,
    report.report,
    install.install,
    install.uninstall,
    install.status,
    install.enforcement,
    sandbox.sandbox,
):
    app.command()(command)
for module in (limit, account, resource, usage, serve):
    app.add_typer(module.app, name=module.__name__.rpartition(".")[2])
