"""A tenant's access: it may read its own account and its own containers' usage, and nobody else's."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import model_serializer

from berth.api.accounts.spec import STORED_ACCOUNTS
from berth.api.common.arguments import checked, distinct_names
from berth.api.common.quota import require_account
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.errors import ApiError, retrying, unless_forbidden
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.model.errors import BadInput
from berth.model.labels import check_object_name
from berth.model.names import ACCOUNT_LABEL, API_VERSION
from berth.model.result import Result, named
from berth.model.statement import Month, readable_statements
from berth.model.surge import SURGE_PREFIX

_RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True, order=True)
class Subject(Result):
    kind: Literal["Group", "User", "ServiceAccount"]
    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {Key(self.namespace, self.name)}"

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        where = {"namespace": self.namespace} if self.kind == "ServiceAccount" else {"apiGroup": _RBAC}
        return {"kind": self.kind, "name": self.name, **where}


@dataclass(frozen=True)
class Access(Result):
    account: Annotated[str, named("accountId")]
    subjects: tuple[Subject, ...]
    """All who have it now."""
    namespaces: tuple[str, ...]


class _Binding(Object):
    subjects: tuple[Subject, ...] = ()


_ROLES = Kind(f"{_RBAC}/v1", "ClusterRole", "clusterroles", Object)
_CLUSTER_BINDINGS = Kind(f"{_RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings", _Binding)
_BINDINGS = Kind(f"{_RBAC}/v1", "RoleBinding", "rolebindings", Object)


def subjects_of(groups: Iterable[str], users: Iterable[str], service_accounts: Iterable[str]) -> set[Subject]:
    subjects = {Subject("Group", name) for name in distinct_names(groups, "groups")}
    subjects |= {Subject("User", name) for name in distinct_names(users, "users")}
    for given in distinct_names(service_accounts, "service_accounts"):
        namespace, slash, name = given.partition("/")
        if not slash:
            raise BadInput(f"a service account is named as NAMESPACE/NAME, not {given!r}")
        subjects.add(
            Subject("ServiceAccount", checked(check_object_name, name), checked(check_object_name, namespace))
        )
    if not subjects or not all(subject.name for subject in subjects):
        raise BadInput("name a group, a user or a service account")
    return subjects


def _role_name(account: str) -> str:
    return f"berth-account-{account}"


def _tenant_binding(account: str, namespace: str) -> Key:
    return Key(namespace, f"berth-tenant-{account}")


def _metadata(account: Object, key: Key) -> dict[str, Any]:
    """Metadata for an RBAC object that the Account owns, so that access ends when it is deleted."""
    owner = {"apiVersion": API_VERSION, "kind": "Account", "name": account.name, "uid": account.metadata.uid}
    metadata = {"name": key.name, "labels": {ACCOUNT_LABEL: account.name}, "ownerReferences": [owner]}
    return metadata | {"namespace": key.namespace} if key.namespace else metadata


def _binding(
    kind: Kind[Any], account: Object, key: Key, role: str, subjects: Iterable[Subject]
) -> dict[str, Any]:
    return kind.manifest(
        _metadata(account, key),
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        subjects=[subject.to_json() for subject in subjects],
    )


async def _apply(client: Client, kind: Kind[Any], manifest: dict[str, Any]) -> None:
    await client.apply(kind, manifest, manager="berth-grant")


async def _bind_in(client: Client, account: Object, namespace: str, subjects: Sequence[Subject]) -> None:
    key = _tenant_binding(account.name, namespace)
    await _apply(client, _BINDINGS, _binding(_BINDINGS, account, key, "berth-tenant", subjects))


def _may_get(group: str, resource: str, *names: str) -> dict[str, Any]:
    """An RBAC rule that allows reading the named objects, or any if none is named."""
    rule = {"apiGroups": [group], "resources": [resource], "verbs": ["get"]}
    return rule | {"resourceNames": list(names)} if names else rule


async def change_access(
    client: Client, account_name: str, *, add: Collection[Subject] = (), remove: Collection[Subject] = ()
) -> Access:
    """Adds and removes the subjects who may read an account.

    The account's ClusterRoleBinding holds the list of subjects, which is then copied to its RoleBindings.
    """
    account = await require_account(client, STORED_ACCOUNTS, account_name)
    name, namespaces = _role_name(account.name), await namespaces_naming(client, account.name)
    rules = [
        _may_get("berth.mcp", "accounts", account.name),
        _may_get("berth.mcp", "statements", *readable_statements(account.name, Month.of(int(time.time())))),
        _may_get("berth.mcp", "plans"),
        _may_get("coordination.k8s.io", "leases", SURGE_PREFIX + account.name),
        _may_get("scheduling.k8s.io", "priorityclasses"),
        {"apiGroups": ["node.k8s.io"], "resources": ["runtimeclasses"], "verbs": ["list"]},
    ]
    await _apply(client, _ROLES, _ROLES.manifest(_metadata(account, Key("", name)), rules=rules))

    async def record() -> tuple[Subject, ...]:
        stored = await client.get(_CLUSTER_BINDINGS, name)
        subjects = sorted({*(stored.subjects if stored else ()), *add} - set(remove))
        manifest = _binding(_CLUSTER_BINDINGS, account, Key("", name), name, subjects)
        if stored:
            await client.patch(_CLUSTER_BINDINGS, stored.key, manifest, if_version=stored.version)
        else:
            await client.create(_CLUSTER_BINDINGS, manifest)
        return tuple(subjects)

    readers = Key(client.system_namespace, f"berth-limit-reader-{account.name}")
    subjects, copied = await retrying(record), None
    # Of two grants at once, the slower could otherwise copy an outdated list over the other's.
    while subjects != copied:
        await _apply(client, _BINDINGS, _binding(_BINDINGS, account, readers, "berth-limit-reader", subjects))
        for namespace in namespaces:
            await _bind_in(client, account, namespace, subjects)
        copied, subjects = subjects, await _granted(client, account.name)
    # A namespace that was unlabelled by hand still has its binding, which a revocation would miss.
    bindings = client.list(_BINDINGS, labelSelector=f"{ACCOUNT_LABEL}={account.name}")
    for binding in await unless_forbidden(bindings) or ():
        namespace = binding.metadata.namespace
        if binding.key == _tenant_binding(account.name, namespace) and namespace not in namespaces:
            await client.delete(_BINDINGS, binding.key)
    return Access(account.name, subjects, tuple(namespaces))


async def follow_namespaces(
    client: Client, account: Object, joined: Iterable[str], left: Iterable[tuple[str, str]]
) -> list[str]:
    """Updates tenants' RoleBindings after namespaces have joined or left an account.

    The readers of `account` get access to each namespace in `joined`. For each (account name, namespace) in
    `left`, that account's readers lose access to the namespace.

    Returns a warning for each change that the caller's rights do not allow.
    """
    warnings = []
    for owner, namespace in left:
        if await _granted(client, owner):
            key = _tenant_binding(owner, namespace)
            if await unless_forbidden(client.delete(_BINDINGS, key)) is None:
                warnings.append(
                    f"the tenants of {owner} can still read {namespace}, "
                    f"as you may not delete the RoleBinding {key}"
                )
    for namespace in joined:
        if subjects := await _granted(client, account.name):
            try:
                await _bind_in(client, account, namespace, subjects)
            except ApiError as error:
                if not error.is_forbidden:
                    raise
                warnings.append(
                    f"the tenants of {account.name} cannot read {namespace} until somebody who may "
                    "bind roles repeats berth account grant"
                )
    return warnings


async def _granted(client: Client, account: str) -> tuple[Subject, ...]:
    stored = await unless_forbidden(client.get(_CLUSTER_BINDINGS, _role_name(account)))
    return stored.subjects if stored else ()
