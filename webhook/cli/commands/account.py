"""`berth account`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from webhook.api.simulation import Impact, Overlay, labelled, simulate_pods
from webhook.cli.base import BadInput, Refused, checked, group, pairs, with_client
from webhook.cli.commands.serve import DEFAULT_SHARED, SchedulerName, SharedNamespaces, read_settings
from webhook.cli.output import Output, complain, emit, say, table
from webhook.cli.quota_view import account_quota, print_quota
from webhook.cli.wording import print_impacts
from webhook.cluster import kinds
from webhook.cluster.accounts import namespaces_naming
from webhook.cluster.client import Client
from webhook.cluster.finalizers import remove_finalizer
from webhook.cluster.resolve import Settings, find_limit
from webhook.model.account import Account, AccountSpec
from webhook.model.base import Key, Metadata
from webhook.model.core import Namespace
from webhook.model.labels import check_label_name, check_object_name
from webhook.model.limit_schema import check_bytes
from webhook.model.names import ACCOUNT_FINALIZER, ACCOUNT_LABEL, DISK, EXEMPT_NAMESPACES, MEMORY, SCHEDULER
from webhook.model.quantity import parse_size
from webhook.policy.injection.reference import search_path
from webhook.policy.pod_policy import Reference, Violation
from webhook.policy.quota.caps import TOTALS

app = group("Manage Accounts: a tenant, its plan and its namespaces.")


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"


Name = Annotated[str, Argument(show_default=False)]


@dataclass(frozen=True)
class Flags:
    """What `create` and `update` both take."""

    plan: Annotated[str | None, Option(help="For a new account, free unless given.", show_default=False)] = (
        None
    )
    namespace: Annotated[
        list[str] | None, Option("--namespace", "-n", help="Label this namespace, making it if need be.")
    ] = None
    move: Annotated[bool, Option("--move", help="Take namespaces that belong to another account.")] = False
    mode: Annotated[Mode | None, Option(show_default=False)] = None
    override: Annotated[
        list[str] | None,
        Option(metavar="SECTION.KEY=VALUE", help="Such as total.cpu=6. No value removes it."),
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
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what it would mean for existing pods, and stop.")
    ] = False
    shared_namespaces: SharedNamespaces = DEFAULT_SHARED
    scheduler_name: SchedulerName = SCHEDULER

    def applied_to(self, stored: AccountSpec) -> dict[str, Any]:
        """An empty value removes a setting."""
        spec = stored.to_json()
        spec.update({key: each for key, each in (("plan", self.plan), ("mode", self.mode)) if each})
        for path, value in pairs(self.override, "--override").items():
            section, _, key = path.partition(".")
            if section not in ("total", "perContainer", "defaults", "helperDefaults") or not key:
                raise BadInput(
                    f"--override takes total, perContainer, defaults or helperDefaults, then .KEY: {path!r}"
                )
            if value and key in (MEMORY, DISK):
                try:
                    check_bytes(parse_size(value))
                except ValueError as error:
                    raise BadInput(f"--override {path}: {error}") from None
            sizes = spec.setdefault("overrides", {}).get(section, {}) | {key: value}
            spec["overrides"][section] = {name: each for name, each in sizes.items() if each}
        if self.rule is not None:
            spec["resourceLimitRules"] = [_rule(each) for each in self.rule if each]
        if self.default_limit is not None:
            spec["defaultResourceLimit"] = self.default_limit or None
        if self.allowed_limit is not None:
            spec["allowedResourceLimits"] = [each for each in self.allowed_limit if each] or None
        return spec


def _rule(text: str) -> dict[str, Any]:
    labels, colon, limit = text.rpartition(":")
    if not colon:
        raise BadInput(f"--rule takes KEY=VALUE,...:LIMIT, not {text!r}")
    return {"selector": {"matchLabels": pairs([labels] if labels else [], "--rule")}, "resourceLimit": limit}


async def _existing(client: Client, name: str) -> Account:
    if account := await client.get(kinds.ACCOUNTS, name):
        return account
    raise Refused(f"there is no Account {name!r}")


async def _joining(client: Client, account: str, flags: Flags) -> list[Namespace]:
    """The namespaces to label. One that is still to be made has no UID."""
    found = []
    for name in dict.fromkeys(flags.namespace or ()):
        if checked(check_object_name, name) in EXEMPT_NAMESPACES:
            raise Refused(f"{name} cannot belong to an account: its pods are never sent to Berth")
        namespace = await client.get(kinds.NAMESPACES, name) or Namespace(metadata=Metadata(name=name))
        if namespace.account not in (None, account) and not flags.move:
            raise Refused(f"{name} belongs to the account {namespace.account!r}; --move takes it from there")
        found += [] if namespace.account == account else [namespace]
    return found


async def _label(client: Client, namespace: Namespace, account: str, **options: Any) -> None:
    metadata: dict[str, Any] = {"labels": {ACCOUNT_LABEL: account}}
    if namespace.metadata.uid:
        await client.patch(
            kinds.NAMESPACES,
            namespace.key,
            {"metadata": metadata},
            "",
            if_version=namespace.version,
            **options,
        )
    else:
        await client.create(
            kinds.NAMESPACES, kinds.NAMESPACES.manifest(metadata | {"name": namespace.name}), **options
        )


async def _release(client: Client, namespace: str, **options: Any) -> None:
    await client.patch(
        kinds.NAMESPACES, Key("", namespace), {"metadata": {"labels": {ACCOUNT_LABEL: None}}}, **options
    )


async def _impacts(
    client: Client, name: str, spec: dict[str, Any], namespaces: list[str], settings: Settings
) -> list[Impact]:
    overlay = Overlay(client)
    account = checked(Account.model_validate, {"metadata": {"name": name}, "spec": spec})
    if not await overlay.get(kinds.PLANS, account.spec.plan):
        plans = ", ".join(each.name for each in await client.list(kinds.PLANS))
        raise Refused(f"there is no Plan {account.spec.plan!r}; the plans are {plans}")
    overlay.put(kinds.ACCOUNTS, account)
    for each in namespaces:
        overlay.put(kinds.NAMESPACES, labelled(Namespace(metadata=Metadata(name=each)), name))
    return await simulate_pods(
        overlay, settings, [pod for each in namespaces for pod in await client.list(kinds.PODS, each)]
    )


async def limit_faults(
    client: Client, spec: AccountSpec, namespaces: Sequence[str], settings: Settings
) -> list[str]:
    """For each limit that the Account names, why admission would refuse a pod that got it."""
    references = [
        *(
            Reference(rule.resource_limit, f"rule {number} of the Account")
            for number, rule in enumerate(spec.resource_limit_rules, start=1)
        ),
        Reference(spec.default_resource_limit or "", "the Account's defaultResourceLimit"),
        *(
            Reference(each, "the Account's allowedResourceLimits")
            for each in spec.allowed_resource_limits or ()
        ),
    ]
    overlay = Overlay(client)
    faults: dict[str, str] = {}
    for reference in (each for each in references if each.name):
        for namespace in namespaces or settings.shared_namespaces[:1]:
            chosen = await find_limit(overlay, reference, namespace, spec, settings)
            path = search_path(namespace, settings.shared_namespaces, spec)
            # It may well be where the caller may not look.
            if isinstance(chosen, Violation) and overlay.hidden.isdisjoint(path):
                faults.setdefault(reference.name, chosen.message)
    return list(faults.values())


async def _save(client: Client, name: str, flags: Flags, stored: Account | None, leaving: list[str]) -> None:
    spec = flags.applied_to(stored.spec if stored else AccountSpec())
    joining, members = await _joining(client, name, flags), await namespaces_naming(client, name)
    if strangers := [each for each in leaving if each not in members]:
        raise Refused(f"{', '.join(strangers)} does not belong to the account {name!r}")
    namespaces = [each for each in members if each not in leaving] + [each.name for each in joining]
    settings = read_settings(flags.shared_namespaces, flags.scheduler_name)
    impacts = await _impacts(client, name, spec, namespaces, settings)
    faults = await limit_faults(client, AccountSpec.model_validate(spec), namespaces, settings)
    if impacts:
        print_impacts(impacts)
    if impacts and stored is None and not flags.mode:
        spec["mode"] = Mode.OBSERVE
    newcomers = {each.name for each in joining}
    at_risk = any(each.refusal and each.pod.namespace in newcomers for each in impacts)
    if at_risk and spec.get("mode") != Mode.OBSERVE and not (flags.mode or flags.dry_run):
        raise Refused(
            "pods like some in the new namespaces would be refused; give --mode enforce or --mode observe"
        )

    async def write(**options: Any) -> None:
        if stored:
            await _replace_spec(client, stored, spec, **options)
        else:
            await client.create(kinds.ACCOUNTS, kinds.ACCOUNTS.manifest({"name": name}, spec=spec), **options)
        for namespace in joining:
            await _label(client, namespace, name, **options)
        for each in leaving:
            await _release(client, each, **options)

    # Everything is tried first, so that a refusal leaves nothing half done.
    await write(dryRun="All", fieldValidation="Strict")
    if not flags.dry_run:
        await write()
    saved, suffix = AccountSpec.model_validate(spec), " (dry run)" * flags.dry_run
    say(f"Account {name} {'updated' if stored else 'created'}: plan {saved.plan}, mode {saved.mode}{suffix}")
    for namespace in joining:
        say(
            f"Namespace {namespace.name} "
            f"{'labelled' if namespace.metadata.uid else 'created and labelled'}{suffix}"
        )
    for each in leaving:
        say(f"Namespace {each} released{suffix}")
    for fault in faults:
        complain(f"warning: {fault}. Under enforcement, pods that get it are refused")
    if impacts and stored is None and not flags.mode:
        say(
            "It starts in observe mode, as it already has pods. To enforce: "
            f"berth account update {name} --mode enforce"
        )


async def _replace_spec(client: Client, stored: Account, spec: dict[str, Any], **options: Any) -> None:
    """Conditional on the generation, not the version, which the ledger changes for every pod."""
    operations = [
        {"op": "test", "path": "/metadata/generation", "value": stored.metadata.generation},
        {"op": "add", "path": "/spec", "value": spec},
    ]
    path = kinds.ACCOUNTS.path(*stored.key)
    await client.request("PATCH", path, operations, content_type="application/json-patch+json", **options)


@app.command()
@with_client
async def create(client: Client, name: Name, flags: Flags) -> None:
    """Create an Account and label its namespaces. With pods already there, it starts in observe mode."""
    if await client.get(kinds.ACCOUNTS, checked(check_label_name, checked(check_object_name, name))):
        raise Refused(f"the Account {name!r} already exists; use berth account update")
    await _save(client, name, flags, None, [])


@app.command()
@with_client
async def update(
    client: Client,
    name: Name,
    flags: Flags,
    remove_namespace: Annotated[list[str] | None, Option(help="Take the label off this namespace.")] = None,
) -> None:
    """Change an Account, showing what that means for its pods. An empty value removes a setting."""
    await _save(client, name, flags, await _existing(client, name), remove_namespace or [])


@app.command()
@with_client
async def get(client: Client, name: Name, output: Output = None) -> None:
    """Show an account's quota and what it uses of it."""
    account = await _existing(client, name)
    plan = await client.get(kinds.PLANS, account.spec.plan)
    if output:
        emit(account_quota(account, plan), output)
    else:
        print_quota(account, plan)


@app.command("list")
@with_client
async def list_them(client: Client, output: Output = None) -> None:
    """List the accounts."""
    plans = {each.name: each for each in await client.list(kinds.PLANS)}
    accounts = await client.list(kinds.ACCOUNTS)
    if output:
        emit([account_quota(each, plans.get(each.spec.plan)) for each in accounts], output)
    elif not accounts:
        complain("No Accounts found.")
    else:
        rows = (
            [
                each.name,
                each.spec.plan,
                each.spec.mode,
                *(each.status.summary.get(name, "?") for name in TOTALS),
                ",".join(each.status.scope),
            ]
            for each in accounts
        )
        table(["name", "plan", "mode", *TOTALS, "namespaces"], rows)


@app.command()
@with_client
async def delete(
    client: Client,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="Also unlabel its namespaces, which then have no quota.")
    ] = False,
) -> None:
    """Delete an Account that no namespace names."""
    account, members = await _existing(client, name), await namespaces_naming(client, name)
    if members and not force:
        raise Refused(
            f"{name} still has the namespaces {', '.join(members)}; move or delete them, or use --force"
        )
    for each in members:
        await _release(client, each)
        say(f"Namespace {each} released")
    await client.delete(kinds.ACCOUNTS, account.key)
    await remove_finalizer(client, kinds.ACCOUNTS, account.key, ACCOUNT_FINALIZER)
    say(f"Account {name} deleted")
