"""The `berth account` commands, which manage Accounts and their tenants' access."""

import asyncio
import signal
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from berth.api.accounts.accounts import AccountOptions
from berth.api.accounts.spec import Rule, nested_overrides
from berth.api.accounts.writes import AccountChange
from berth.api.berth import Berth
from berth.cli.base import even_if_incomplete, group, pairs, with_berth, with_berth_as_installed
from berth.cli.output import Format, Output, complain, emit, show, warn
from berth.cli.render.accounts import (
    print_access,
    print_account,
    print_accounts,
    print_change,
    print_deletion,
    print_lost,
    print_suspension,
    print_trim,
)
from berth.model.errors import BadInput

app = group("Manage Accounts: a tenant, its plan and its namespaces.")


Name = Annotated[str, Argument(help="The Account.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what it would mean for existing pods, and stop.")]
Leaving = Annotated[list[str] | None, Option(help="Take the label off this namespace.")]


@dataclass(frozen=True)
class Flags:
    """The flags that `berth account create`, `update` and `apply` share."""

    plan: Annotated[str | None, Option(help="For a new account, free unless given.")] = None
    namespace: Annotated[
        list[str] | None, Option("--namespace", "-n", help="Label this namespace, making it if need be.")
    ] = None
    move: Annotated[bool, Option("--move", help="Take namespaces that belong to another account.")] = False
    mode: Annotated[
        Literal["enforce", "observe"] | None, Option(help="Under observe, pods only get warnings.")
    ] = None
    override: Annotated[
        list[str] | None,
        Option(metavar="PATH=VALUE", help="Such as total.cpu=6 or weight=2. No value removes it."),
    ] = None
    rule: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE,...:LIMIT", help="Pods with these labels get LIMIT. Replaces all rules."),
    ] = None
    default_limit: Annotated[
        str | None, Option(metavar="LIMIT", help="For pods that get none otherwise.")
    ] = None
    allowed_limit: Annotated[
        list[str] | None, Option(metavar="LIMIT", help="Allow only the limits given.")
    ] = None
    dry_run: DryRun = False

    def as_options(self, remove_namespaces: list[str] | None = None) -> AccountOptions:
        return AccountOptions(
            plan=self.plan,
            mode=self.mode,
            namespaces=self.namespace or (),
            remove_namespaces=remove_namespaces or (),
            move=self.move,
            overrides=nested_overrides(pairs(self.override, "--override")),
            rules=None if self.rule is None else [_rule(text) for text in self.rule if text],
            default_limit=self.default_limit,
            allowed_limits=None if self.allowed_limit is None else list(filter(None, self.allowed_limit)),
            dry_run=self.dry_run,
        )


def _rule(text: str) -> Rule:
    labels, colon, limit = text.rpartition(":")
    if not colon:
        raise BadInput(f"--rule takes KEY=VALUE,...:LIMIT, not {text!r}")
    return Rule(pairs([labels] if labels else [], "--rule"), limit)


def _confirm(change: AccountChange, output: Format | None) -> None:
    show(change, output, print_change)
    warn(change.warnings)


@app.command()
@with_berth_as_installed
async def create(berth: Berth, name: Name, flags: Flags, output: Output = None) -> None:
    """Create an Account and label its namespaces. If they already have pods, it starts in observe mode."""
    _confirm(await berth.accounts.create(name, **flags.as_options()), output)


@app.command()
@with_berth_as_installed
async def update(
    berth: Berth, name: Name, flags: Flags, remove_namespace: Leaving = None, output: Output = None
) -> None:
    """Change an Account, showing what that means for its pods. An empty value removes a setting."""
    _confirm(await berth.accounts.update(name, **flags.as_options(remove_namespace)), output)


@app.command()
@with_berth_as_installed
async def apply(
    berth: Berth, name: Name, flags: Flags, remove_namespace: Leaving = None, output: Output = None
) -> None:
    """Create an Account or update it. It is safe to repeat."""
    _confirm(await berth.accounts.apply(name, **flags.as_options(remove_namespace)), output)


@app.command()
@with_berth
async def get(
    berth: Berth,
    name: Annotated[str | None, Argument(help="Unless given, your namespace's.")] = None,
    output: Output = None,
) -> None:
    """Show an account's quota and what it uses of it."""
    show(await berth.accounts.get(name), output, print_account)


@app.command("list")
@with_berth
async def list_them(berth: Berth, output: Output = None) -> None:
    """List the accounts."""
    async with even_if_incomplete(berth.accounts.list()) as accounts:
        if output:
            emit([account.to_json() for account in accounts], output)
        elif accounts:
            print_accounts(accounts)
        else:
            complain("No Accounts found.")


@app.command()
@with_berth
async def suspend(berth: Berth, name: Name, dry_run: DryRun = False, output: Output = None) -> None:
    """End an account's pods, and refuse new pods and growing claims. Workloads, claims and data stay."""
    if not output:
        print_lost((await berth.accounts.suspend(name, dry_run=True)).pods)
    suspension = await berth.accounts.suspend(name, dry_run=dry_run)
    show(suspension, output, print_suspension)
    warn(suspension.warnings)


@app.command()
@with_berth
async def resume(berth: Berth, name: Name, output: Output = None) -> None:
    """Lift a suspension, and wake the account's workloads."""
    show(await berth.accounts.resume(name), output, print_suspension)


@app.command()
@with_berth
async def trim(berth: Berth, name: Name, dry_run: DryRun = False, output: Output = None) -> None:
    """Evict pods until an account fits its plan. Exits with 1 if evictions cannot bring that about."""
    # Exiting through the event loop cancels the trim, which then withdraws its request to the controller.
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, sys.exit, 128 + number)
    trimmed = await berth.accounts.trim(name, dry_run=dry_run)
    show(trimmed, output, print_trim)
    if trimmed.remaining:
        raise Exit(1)


@app.command()
@with_berth
async def delete(
    berth: Berth,
    name: Name,
    delete_namespaces: Annotated[
        bool, Option("--delete-namespaces", help="Suspend it, and delete its namespaces with all their data.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Unlabel its namespaces, whose pods then run on with no quota.")
    ] = False,
    output: Output = None,
) -> None:
    """Delete an Account. One that has namespaces needs --delete-namespaces or --force."""
    deletion = await berth.accounts.delete(name, force=force, delete_namespaces=delete_namespaces)
    show(deletion, output, print_deletion)


@dataclass(frozen=True)
class Subjects:
    group: Annotated[list[str] | None, Option(metavar="NAME", help="A group of users.")] = None
    user: Annotated[list[str] | None, Option(metavar="NAME", help="One user, as the cluster knows them.")] = (
        None
    )
    service_account: Annotated[
        list[str] | None, Option(metavar="NAMESPACE/NAME", help="A ServiceAccount.")
    ] = None

    def as_options(self) -> dict[str, list[str]]:
        return {
            "groups": self.group or [],
            "users": self.user or [],
            "service_accounts": self.service_account or [],
        }


@app.command()
@with_berth
async def grant(
    berth: Berth,
    name: Name,
    subjects: Subjects,
    edit: Annotated[
        bool, Option("--edit", help="Also give the built-in role edit in those namespaces.")
    ] = False,
    output: Output = None,
) -> None:
    """Let a tenant read its account, and the pods and usage in all of the account's namespaces."""
    show(await berth.accounts.grant(name, edit=edit, **subjects.as_options()), output, print_access)


@app.command()
@with_berth
async def revoke(berth: Berth, name: Name, subjects: Subjects, output: Output = None) -> None:
    """Take away the access to an account that berth account grant gave."""
    show(await berth.accounts.revoke(name, **subjects.as_options()), output, print_access)
