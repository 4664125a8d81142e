"""Creating or changing an Account together with its namespaces' labels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from berth.api.accounts.access import extend_access, withdraw_access
from berth.api.accounts.spec import STORED_ACCOUNTS, Mode, StoredAccount, limit_faults, merged
from berth.api.common.arguments import checked
from berth.api.common.overlay import Overlay
from berth.api.common.simulation import Impact, simulate_pods
from berth.cluster import kinds
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.resolve import Settings, is_shared
from berth.model.account import Account
from berth.model.base import Key, Metadata, Object
from berth.model.core import Namespace
from berth.model.errors import NotFound, Refused
from berth.model.labels import check_object_name
from berth.model.names import ACCOUNT_LABEL, OPENED_ANNOTATION, is_exempt
from berth.model.pod import Pod
from berth.model.result import NotInJson, Result, named


@dataclass(frozen=True)
class AccountChange(Result):
    name: Annotated[str, named("accountId")]
    outcome: Literal["created", "updated", "unchanged"]
    plan: str
    mode: Mode
    labelled: tuple[str, ...]
    """The namespaces that joined. Those of them that did not exist are also in `created_namespaces`."""
    created_namespaces: tuple[str, ...]
    released: tuple[str, ...]
    impacts: tuple[Impact, ...]
    """What admission would do with each of the account's existing pods, if the pod were created again."""
    starts_observing: NotInJson[bool]
    """Whether the account was put in observe mode because it is new, has pods and was given no mode."""
    warnings: tuple[str, ...]
    dry_run: bool


@dataclass(frozen=True)
class AccountRequest:
    name: str
    patch: Mapping[str, Any]
    joining: Sequence[str]
    leaving: Sequence[str]
    move: bool
    dry_run: bool


async def _joining(client: Client, settings: Settings, request: AccountRequest) -> list[Namespace]:
    """Returns the requested namespaces that are not in the account yet. One that is to be made has no UID.

    Raises Refused if a namespace may not join.
    """
    found = []
    for name in request.joining:
        if is_exempt(checked(check_object_name, name), client.system_namespace):
            raise Refused(f"{name} cannot belong to an account: its pods are never sent to Berth")
        if await is_shared(client, name, settings):
            raise Refused(
                f"{name} cannot belong to an account: its ResourceLimits are shared with every tenant. "
                "Choose another namespace"
            )
        namespace = await client.get(kinds.NAMESPACES, name) or Namespace(metadata=Metadata(name=name))
        if namespace.metadata.deletion_timestamp:
            raise Refused(f"the namespace {name} is being deleted", "try again once it has gone")
        if namespace.account not in (None, request.name) and not request.move:
            raise Refused(
                f"{name} belongs to the account {namespace.account!r}", "{move} takes it from there"
            )
        if namespace.account != request.name:
            found.append(namespace)
    return found


async def _label(client: Client, namespace: Namespace, account: str, **options: Any) -> None:
    metadata: dict[str, Any] = {"labels": {ACCOUNT_LABEL: account}}
    if namespace.metadata.uid:
        changes = {"metadata": metadata}
        await client.patch(kinds.NAMESPACES, namespace.key, changes, if_version=namespace.version, **options)
    else:
        manifest = kinds.NAMESPACES.manifest(metadata | {"name": namespace.name})
        await client.create(kinds.NAMESPACES, manifest, **options)


async def release_namespace(client: Client, namespace: str, **options: Any) -> None:
    changes = {"metadata": {"labels": {ACCOUNT_LABEL: None}}}
    await client.patch(kinds.NAMESPACES, Key("", namespace), changes, **options)


async def _replace_spec(client: Client, stored: StoredAccount, spec: dict[str, Any], **options: Any) -> None:
    """Writes the Account's spec, or raises a conflict if its generation has changed meanwhile."""
    operations = [
        {"op": "test", "path": "/metadata/generation", "value": stored.metadata.generation},
        {"op": "add", "path": "/spec", "value": spec},
    ]
    path = kinds.ACCOUNTS.path(*stored.key)
    try:
        await client.request("PATCH", path, operations, content_type="application/json-patch+json", **options)
    except ApiError as error:
        # A failed test has the same status as an invalid spec.
        now = await client.get(STORED_ACCOUNTS, stored.name) if error.is_invalid else None
        if now and now.metadata.generation != stored.metadata.generation:
            raise ApiError(409, f"somebody else keeps changing the Account {stored.name!r}") from None
        raise


async def _take_over(client: Client, opened: StoredAccount, spec: dict[str, Any], **options: Any) -> None:
    """Writes `spec` to an Account that Berth created automatically, and marks it as no longer automatic.

    This works even while admission is down.
    """
    changes = {"metadata": {"annotations": {OPENED_ANNOTATION: None}}, "spec": spec}
    await client.patch(STORED_ACCOUNTS, opened.key, changes, if_version=opened.version, **options)


async def _check_plan(overlay: Overlay, name: str) -> list[str]:
    """Raises NotFound if there is no such Plan, and returns a warning if it is being deleted."""
    found = await overlay.get(kinds.PLANS, name)
    if found is None:
        plans = ", ".join(plan.name for plan in await overlay.every(kinds.PLANS))
        raise NotFound(f"there is no Plan {name!r}; the plans are {plans}")
    if found.metadata.deletion_timestamp:
        return [f"The Plan {name!r} is marked for deletion, and stays only while an account is on it"]
    return []


def _check_none_would_end(account: str, pods: Iterable[Pod], joined: Collection[str]) -> None:
    """Raises Refused if a namespace would bring pods into an account that is suspended."""
    if doomed := [pod for pod in pods if pod.metadata.namespace in joined and not pod.is_finished]:
        raise Refused(
            f"{account} is suspended, so Berth would end {len(doomed)} pod(s) of the new namespaces",
            "resume it first",
        )


async def check_not_closing(client: Client, account: Object) -> None:
    """Raises Refused if the Account is being deleted, and so is every namespace that it still has."""
    if account.metadata.deletion_timestamp and not await namespaces_naming(
        client, account.name, unless_deleted=True
    ):
        raise Refused(f"the Account {account.name!r} is being deleted", "create it again once it has gone")


async def save_account(
    client: Client, settings: Settings, request: AccountRequest, stored: StoredAccount | None, *, is_new: bool
) -> AccountChange:
    """Writes an Account and its namespaces' labels, and raises a conflict if another writer interferes.

    `is_new` says that the caller is creating the account. `stored` is then None, or the placeholder Account
    that Berth made for a namespace that named it. A placeholder's pods are already under enforcement, so it
    is not switched to observe mode unasked.
    """
    if stored:
        await check_not_closing(client, stored)
    name, spec = request.name, merged(stored.spec if stored else {}, request.patch)
    account = checked(Account.model_validate, {"metadata": {"name": name}, "spec": spec})
    joining, members = await _joining(client, settings, request), await namespaces_naming(client, name)
    joined = [namespace.name for namespace in joining]
    leaving = [namespace for namespace in request.leaving if namespace in members]
    namespaces = [namespace for namespace in members if namespace not in leaving] + joined

    overlay = Overlay(client)
    warnings = await _check_plan(overlay, account.spec.plan)
    overlay.put(kinds.ACCOUNTS, account)
    for member in namespaces:
        overlay.assign(member, name)
    pods = [pod for namespace in namespaces for pod in await overlay.pods(namespace)]
    if account.spec.suspended:
        _check_none_would_end(name, pods, joined)
        warnings += [
            f"{namespace} leaves the suspension too, so its workloads start again" for namespace in leaving
        ]
    impacts = await simulate_pods(overlay, settings, pods)
    faults = await limit_faults(overlay, account.spec, namespaces, settings)
    warnings += [f"{fault}. Under enforcement, pods that get it are refused" for fault in faults]
    has_mode = "mode" in request.patch
    starts_observing = bool(impacts) and stored is None and not has_mode
    if starts_observing:
        spec["mode"] = "observe"
    mode = spec.get("mode", account.spec.mode)
    at_risk = [impact for impact in impacts if impact.refusal and impact.namespace in joined]
    if at_risk and mode != "observe" and not (has_mode or request.dry_run):
        first = at_risk[0]
        raise Refused(
            f"{first.namespace}/{first.pod}: {first.refusal}\n"
            f"Pods like {len(at_risk)} in the new namespaces would be refused",
            "give {mode=enforce} or {mode=observe}",
        )

    async def write(**options: Any) -> Object:
        if stored and is_new:
            await _take_over(client, stored, spec, **options)
        elif stored and spec != stored.spec:
            await _replace_spec(client, stored, spec, **options)
        manifest = STORED_ACCOUNTS.manifest({"name": name}, spec=spec)
        saved = stored or await client.create(STORED_ACCOUNTS, manifest, **options)
        for namespace in joining:
            await _label(client, namespace, name, **options)
        for released in leaving:
            await release_namespace(client, released, **options)
        return saved

    # Everything is tried first, so that a refusal leaves nothing half done.
    await write(dryRun="All", fieldValidation="Strict")
    if not request.dry_run:
        left = [(name, namespace) for namespace in leaving]
        left += [(namespace.account, namespace.name) for namespace in joining if namespace.account]
        # Before the labels change, since a call that is repeated could not tell afterwards who had access.
        for owner, namespace in left:
            warnings += await withdraw_access(client, owner, namespace)
        saved = await write()
        for namespace in joined:
            warnings += await extend_access(client, saved, namespace)
    is_same = stored and spec == stored.spec and not (joining or leaving)
    return AccountChange(
        name=name,
        outcome="created" if is_new else "unchanged" if is_same else "updated",
        plan=account.spec.plan,
        mode=mode,
        labelled=tuple(joined),
        created_namespaces=tuple(namespace.name for namespace in joining if not namespace.metadata.uid),
        released=tuple(leaving),
        impacts=tuple(impacts),
        starts_observing=starts_observing,
        warnings=tuple(warnings),
        dry_run=request.dry_run,
    )
