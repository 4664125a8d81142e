"""Deleting an account. The Account goes last, so a deletion that was interrupted can be repeated."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from berth.api.accounts.spec import STORED_ACCOUNTS, StoredAccount
from berth.api.accounts.suspension import live_pods
from berth.api.accounts.writes import release_namespace
from berth.api.common.quota import require_account
from berth.cluster import kinds
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.errors import retrying
from berth.cluster.finalizers import remove_finalizer
from berth.model.errors import NotFound, Refused
from berth.model.names import ACCOUNT_FINALIZER
from berth.model.result import Result, named


@dataclass(frozen=True)
class AccountDeletion(Result):
    name: Annotated[str, named("accountId")]
    outcome: Literal["deleted", "deleting", "absent"]
    """With `deleting`, the Account stays, suspended, until its namespaces' pods and claims have gone."""
    released: tuple[str, ...] = ()
    ungoverned_pods: int = 0
    """The pods that run on in the released namespaces, with no quota and no bill."""
    deleted_namespaces: tuple[str, ...] = ()


async def delete_alone(client: Client, name: str, *, force: bool) -> AccountDeletion:
    """Deletes an Account but not its namespaces. If it has any, `force` is needed, and unlabels them."""
    account = await require_account(client, STORED_ACCOUNTS, name)
    members = await namespaces_naming(client, name)
    if members and not force:
        raise Refused(
            f"{name} still has the namespaces {', '.join(members)}",
            "use {delete_namespaces} or {force}",
        )
    pods = await live_pods(client, members)
    for namespace in members:
        await release_namespace(client, namespace)
    await client.delete(STORED_ACCOUNTS, account.key)
    await remove_finalizer(client, STORED_ACCOUNTS, account.key, ACCOUNT_FINALIZER)
    return AccountDeletion(name, "deleted", tuple(members), len(pods))


async def _delete_member(client: Client, account: str, name: str) -> bool:
    """Deletes the namespace `name` if it still belongs to `account`, and returns whether it was deleted."""
    namespace = await client.get(kinds.NAMESPACES, name)
    if namespace is None or namespace.account != account:
        return False
    unchanged = {"resourceVersion": str(namespace.version)}
    return await client.delete(kinds.NAMESPACES, namespace.key, preconditions=unchanged)


async def delete_with_namespaces(client: Client, name: str) -> AccountDeletion:
    """Suspends an account, and deletes its namespaces and then the Account."""

    async def suspend_and_hold() -> StoredAccount | None:
        """Suspends the Account and returns it, or returns None if it does not exist.

        It also adds Berth's finalizer if the controller has not yet, so that the Account outlasts its pods.
        """
        if (account := await client.get(STORED_ACCOUNTS, name)) is None:
            return None
        changes: dict[str, Any] = {"spec": {"suspended": True}}
        if not (ACCOUNT_FINALIZER in account.metadata.finalizers or account.metadata.deletion_timestamp):
            changes["metadata"] = {"finalizers": [*account.metadata.finalizers, ACCOUNT_FINALIZER]}
        return await client.patch(STORED_ACCOUNTS, account.key, changes, if_version=account.version)

    account = await retrying(suspend_and_hold)
    members = await namespaces_naming(client, name, unless_deleted=True)
    if account is None:
        if members:
            raise NotFound(f"there is no Account {name!r}, though it is named by {', '.join(members)}")
        return AccountDeletion(name, "absent")
    deleted = [member for member in members if await retrying(partial(_delete_member, client, name, member))]
    await client.delete(STORED_ACCOUNTS, account.key)
    return AccountDeletion(name, "deleting", deleted_namespaces=tuple(deleted))
