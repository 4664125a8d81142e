"""Granting a tenant RBAC access to its own account and its own containers' usage, and to nobody else's.

The policy berth-backend-access lets a backend write exactly the roles and bindings that are made here.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter, model_serializer

from berth.api.accounts.spec import STORED_ACCOUNTS
from berth.api.common.arguments import checked, distinct_names
from berth.api.common.quota import require_account
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, FORBIDDEN, ignoring, retrying, unless_forbidden
from berth.cluster.kinds import Kind
from berth.model.base import Key, Object
from berth.model.errors import BadInput
from berth.model.labels import check_object_name
from berth.model.names import ACCOUNT_LABEL, API_VERSION
from berth.model.result import Result, named
from berth.model.statement import Month, readable_statements
from berth.model.surge import SURGE_PREFIX

_RBAC = "rbac.authorization.k8s.io"
_EDITORS_ANNOTATION = "berth.mcp/editors"
# The roles that are bound in an account's namespaces, and how each binding's name begins.
_BINDING_PREFIXES = {"berth-tenant": "berth-tenant-", "edit": "berth-editor-"}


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
    """Everyone who may now read the account."""
    namespaces: tuple[str, ...]
    editors: tuple[Subject, ...] = ()
    """The subjects who also have the role `edit` in the account's namespaces."""


_SUBJECTS = TypeAdapter(tuple[Subject, ...])


class _Binding(Object):
    subjects: tuple[Subject, ...] = ()

    @property
    def by_role(self) -> dict[str, tuple[Subject, ...]]:
        """The subjects to bind in the account's namespaces, by role. `edit` appears once it was granted."""
        roles = {"berth-tenant": self.subjects}
        if (editors := self.metadata.annotations.get(_EDITORS_ANNOTATION)) is not None:
            listed = checked(_SUBJECTS.validate_json, editors)
            roles["edit"] = tuple(subject for subject in listed if subject in self.subjects)
        return roles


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


def _binding_key(role: str, account: str, namespace: str) -> Key:
    return Key(namespace, _BINDING_PREFIXES[role] + account)


def _metadata(account: Object, key: Key) -> dict[str, Any]:
    """Metadata for an RBAC object that the Account owns, so that access ends when it is deleted."""
    owner = {"apiVersion": API_VERSION, "kind": "Account", "name": account.name, "uid": account.metadata.uid}
    metadata = {"name": key.name, "labels": {ACCOUNT_LABEL: account.name}, "ownerReferences": [owner]}
    return metadata | {"namespace": key.namespace} if key.namespace else metadata


def _binding(account: Object, key: Key, role: str, subjects: Iterable[Subject]) -> dict[str, Any]:
    kind = _BINDINGS if key.namespace else _CLUSTER_BINDINGS
    return kind.manifest(
        _metadata(account, key),
        roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
        subjects=[subject.to_json() for subject in subjects],
    )


async def _apply(client: Client, kind: Kind[Any], manifest: dict[str, Any]) -> None:
    await client.apply(kind, manifest, manager="berth-grant")


async def _bind_in(client: Client, account: Object, namespace: str, grant: _Binding) -> None:
    for role, subjects in grant.by_role.items():
        key = _binding_key(role, account.name, namespace)
        await _apply(client, _BINDINGS, _binding(account, key, role, subjects))


def _may_get(group: str, resource: str, *names: str) -> dict[str, Any]:
    """An RBAC rule that allows reading the named objects, or any if none is named."""
    rule = {"apiGroups": [group], "resources": [resource], "verbs": ["get"]}
    return rule | {"resourceNames": list(names)} if names else rule


async def change_access(
    client: Client,
    account_name: str,
    *,
    add: Collection[Subject] = (),
    remove: Collection[Subject] = (),
    edit: bool = False,
) -> Access:
    """Adds and removes the subjects who may read an account. With `edit`, those added may edit too.

    The account's ClusterRoleBinding holds both lists of subjects, which are then copied to its RoleBindings.
    """
    account = await require_account(client, STORED_ACCOUNTS, account_name)
    name, namespaces = _role_name(account.name), await namespaces_naming(client, account.name)
    rules = [
        _may_get("berth.mcp", "accounts", account.name),
        _may_get("berth.mcp", "statements", *readable_statements(account.name, Month.of(int(time.time())))),
        _may_get("berth.mcp", "plans"),
        _may_get("coordination.k8s.io", "leases", SURGE_PREFIX + account.name),
        {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": ["get", "list"]},
        {"apiGroups": ["node.k8s.io"], "resources": ["runtimeclasses"], "verbs": ["list"]},
    ]
    await _apply(client, _ROLES, _ROLES.manifest(_metadata(account, Key("", name)), rules=rules))

    async def record() -> _Binding:
        stored = await client.get(_CLUSTER_BINDINGS, name)
        had = (stored or _Binding()).by_role
        subjects = sorted({*had["berth-tenant"], *add} - set(remove))
        manifest = _binding(account, Key("", name), name, subjects)
        if edit or "edit" in had:
            editors = tuple(sorted({*had.get("edit", ()), *(add if edit else ())} - set(remove)))
            manifest["metadata"]["annotations"] = {_EDITORS_ANNOTATION: _SUBJECTS.dump_json(editors).decode()}
        if stored:
            return await client.patch(_CLUSTER_BINDINGS, stored.key, manifest, if_version=stored.version)
        return await client.create(_CLUSTER_BINDINGS, manifest)

    if edit and namespaces:  # A grant that was recorded and could not be bound would fail every later one.
        key = _binding_key("edit", account.name, namespaces[0])
        with ignoring(CONFLICT):
            await client.create(_BINDINGS, _binding(account, key, "edit", ()))
    readers = Key(client.system_namespace, f"berth-limit-reader-{account.name}")
    grant, copied = await retrying(record), None
    # Of two grants at once, the slower could otherwise copy an outdated list over the other's.
    while grant.by_role != copied:
        await _apply(client, _BINDINGS, _binding(account, readers, "berth-limit-reader", grant.subjects))
        for namespace in namespaces:
            await _bind_in(client, account, namespace, grant)
        copied, grant = grant.by_role, await _granted(client, account.name)
    # A namespace that was unlabelled by hand still has its bindings, which a revocation would miss.
    bindings = client.list(_BINDINGS, labelSelector=f"{ACCOUNT_LABEL}={account.name}")
    ours = {prefix + account.name for prefix in _BINDING_PREFIXES.values()}
    for binding in await unless_forbidden(bindings) or ():
        if binding.name in ours and binding.metadata.namespace not in namespaces:
            await client.delete(_BINDINGS, binding.key)
    return Access(account.name, grant.subjects, tuple(namespaces), grant.by_role.get("edit", ()))


async def withdraw_access(client: Client, account: str, namespace: str) -> list[str]:
    """Deletes the RoleBindings that give an account's tenants access to a namespace that is leaving it.

    Returns a warning for each binding that the caller's rights do not let it delete.
    """
    warnings = []
    for role, subjects in (await _granted(client, account)).by_role.items():
        key, verb = _binding_key(role, account, namespace), "edit" if role == "edit" else "read"
        if subjects and await unless_forbidden(client.delete(_BINDINGS, key)) is None:
            warnings.append(
                f"the tenants of {account} can still {verb} {namespace}, "
                f"as you may not delete the RoleBinding {key}"
            )
    return warnings


async def extend_access(client: Client, account: Object, namespace: str) -> list[str]:
    """Creates the RoleBindings that give an account's tenants access to a namespace that has joined it.

    Returns a warning if the caller may not bind roles.
    """
    with ignoring(FORBIDDEN):
        if (grant := await _granted(client, account.name)).subjects:
            await _bind_in(client, account, namespace, grant)
        return []
    return [
        f"the tenants of {account.name} cannot read {namespace} until somebody who may "
        "bind roles repeats berth account grant"
    ]


async def _granted(client: Client, account: str) -> _Binding:
    return await unless_forbidden(client.get(_CLUSTER_BINDINGS, _role_name(account))) or _Binding()
