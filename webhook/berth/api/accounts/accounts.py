"""`Accounts`, the part of the Python API that manages tenants, their plans and their namespaces."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, Unpack

from berth.api.accounts.access import Access, change_access, subjects_of
from berth.api.accounts.deletion import AccountDeletion, delete_alone, delete_with_namespaces
from berth.api.accounts.spec import STORED_ACCOUNTS, Mode, Rule, StoredAccount, typed_overrides
from berth.api.accounts.suspension import Suspension, set_suspended
from berth.api.accounts.trim import Trim, read_footprint, trim_account
from berth.api.accounts.writes import AccountChange, AccountRequest, save_account
from berth.api.common.arguments import checked, distinct_names
from berth.api.common.documents import hint
from berth.api.common.overlay import Overlay
from berth.api.common.quota import (
    AccountQuota,
    Count,
    PlanOverrun,
    count_account,
    describe_quota,
    own_account,
    read_surge_use,
    require_account,
)
from berth.cluster import kinds
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.errors import retrying, unless_forbidden
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings
from berth.model.account import Surge
from berth.model.errors import AlreadyExists, BadInput, NotFound, Refused
from berth.model.labels import check_label_name, check_object_name
from berth.model.names import OPENED_ANNOTATION
from berth.policy.quota.over_plan import describe_overruns, overruns


class AccountOptions(TypedDict, total=False):
    """The changes to make to an account.

    An option that is left out or None keeps its present setting, and an empty value removes the setting.
    """

    plan: str | None
    mode: Mode | None
    namespaces: Iterable[str]
    """Namespaces to add to the account, which are created if need be. Its present ones stay."""
    remove_namespaces: Iterable[str]
    move: bool
    """Take namespaces that belong to another account."""
    overrides: Mapping[str, Any] | None
    """Shaped as a Plan's spec, and merged into the present ones. A key whose value is None is removed."""
    rules: Iterable[Rule] | None
    default_limit: str | None
    allowed_limits: Iterable[str] | None
    dry_run: bool


def _spec_patch(options: AccountOptions) -> dict[str, Any]:
    """Turns the options into a JSON merge patch of an Account's spec."""
    patch: dict[str, Any] = {key: text for key in ("plan", "mode") if (text := options.get(key))}
    if overrides := options.get("overrides"):
        patch["overrides"] = typed_overrides(overrides)
    if (rules := options.get("rules")) is not None:
        patch["resourceLimitRules"] = [
            {"selector": {"matchLabels": dict(rule.labels)}, "resourceLimit": rule.limit} for rule in rules
        ] or None
    if (default := options.get("default_limit")) is not None:
        patch["defaultResourceLimit"] = default or None
    if (allowed := options.get("allowed_limits")) is not None:
        patch["allowedResourceLimits"] = distinct_names(allowed, "allowed_limits") or None
    return patch


def _request(name: str, options: AccountOptions) -> AccountRequest:
    known = list(AccountOptions.__annotations__)
    if unknown := next((key for key in options if key not in known), None):
        raise TypeError(f"unexpected keyword argument {unknown!r}; {hint(unknown, known)}")
    joining = distinct_names(options.get("namespaces", ()), "namespaces")
    leaving = distinct_names(options.get("remove_namespaces", ()), "remove_namespaces")
    if both := sorted({*joining} & {*leaving}):
        raise BadInput(f"{', '.join(both)} cannot both join and leave")
    return AccountRequest(
        name,
        _spec_patch(options),
        joining,
        leaving,
        options.get("move", False),
        options.get("dry_run", False),
    )


async def _is_placeholder(client: Client, stored: StoredAccount) -> bool:
    """Whether Berth created this Account automatically, and nobody has changed it since."""
    is_opened = OPENED_ANNOTATION in stored.metadata.annotations
    account = await client.get(kinds.ACCOUNTS, stored.name) if is_opened else None
    return account is not None and account.is_placeholder


class Accounts:
    """Creates, reads, changes and deletes accounts. A connected `Berth` has one as `berth.accounts`."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    async def _save(
        self, request: AccountRequest, verb: Literal["create", "update", "apply"]
    ) -> AccountChange:
        client, name = self._client, request.name

        async def attempt() -> AccountChange:
            stored = await client.get(STORED_ACCOUNTS, name)
            if stored and verb == "create" and not await _is_placeholder(client, stored):
                raise AlreadyExists(f"the Account {name!r} already exists; update it instead")
            if stored is None and verb == "update":
                raise NotFound(f"there is no Account {name!r}")
            if stored is None:
                checked(check_label_name, checked(check_object_name, name))
            return await save_account(
                client, self._settings, request, stored, is_new=stored is None or verb == "create"
            )

        return await retrying(attempt)

    async def apply(self, name: str, **options: Unpack[AccountOptions]) -> AccountChange:
        """Create the account or update it. Repeating the call changes nothing more."""
        return await self._save(_request(name, options), "apply")

    async def create(self, name: str, **options: Unpack[AccountOptions]) -> AccountChange:
        """Creates an account. If its namespaces have pods and no `mode` is given, it starts in observe mode.

        If Berth already created the Account automatically and nobody has changed it, this call takes it over,
        and it does not switch to observe mode.
        """
        return await self._save(_request(name, options), "create")

    async def update(self, name: str, **options: Unpack[AccountOptions]) -> AccountChange:
        request = _request(name, options)
        members = await namespaces_naming(self._client, name) if request.leaving else []
        if strangers := [namespace for namespace in request.leaving if namespace not in members]:
            raise Refused(f"{', '.join(strangers)} does not belong to the account {name!r}")
        return await self._save(request, "update")

    async def get(self, name: str | None = None) -> AccountQuota:
        """Reads an account's quota and what it is charged. The default is the caller's own account."""
        overlay = Overlay(self._client)
        account = await require_account(self._client, kinds.ACCOUNTS, name or await own_account(self._client))
        plan = await overlay.get(kinds.PLANS, account.spec.plan)
        quota = describe_quota(account, plan, await count_account(overlay, account.name))
        # The status is a moment behind, and a backend asks just after it has changed the plan.
        if plan and (read := await unless_forbidden(read_footprint(overlay, account.name))):
            cause = describe_overruns(overruns(account.spec.allowance(plan), read[0]))
            since = quota.over_plan.since if quota.over_plan else datetime.now(UTC)
            quota = replace(quota, over_plan=PlanOverrun(since, cause) if cause else None)
        surge = Surge(pods=quota.surge_pods, seconds=quota.surge_seconds)
        return replace(quota, surge_use=await read_surge_use(overlay, account.name, surge))

    async def list(self) -> tuple[AccountQuota, ...]:
        """Lists all accounts, with the charges in their status, which follows the pods within seconds."""
        listing = Listing(self._client)
        plans = {plan.name: plan for plan in await listing.all(kinds.PLANS)}
        found = [
            describe_quota(account, plans.get(account.spec.plan), Count.of_status(account))
            async for account in listing.each(kinds.ACCOUNTS)
        ]
        return await listing.complete(tuple(found))

    async def suspend(self, name: str, *, dry_run: bool = False) -> Suspension:
        """Suspends an account: admission refuses its new pods and growing claims, and its pods are ended.

        The call returns before the controller has ended the pods. Workloads, claims and data stay.
        """
        return await set_suspended(self._client, name, suspended=True, dry_run=dry_run)

    async def resume(self, name: str) -> Suspension:
        """Lifts an account's suspension. The controller then prompts its workloads to create pods again."""
        return await set_suspended(self._client, name, suspended=False)

    async def trim(self, name: str, *, dry_run: bool = False) -> Trim:
        """Evicts pods until the account fits its plan, and returns once they are all terminating."""
        return await trim_account(self._client, self._settings, name, dry_run=dry_run)

    async def delete(
        self, name: str, *, force: bool = False, delete_namespaces: bool = False
    ) -> AccountDeletion:
        """Deletes an account.

        If it has namespaces, pass `delete_namespaces` to delete them with all their data, or `force` to keep
        them with no quota.
        """
        if force and delete_namespaces:
            raise BadInput(
                "the namespaces cannot be both kept and deleted", "use {force} or {delete_namespaces}"
            )
        if delete_namespaces:
            return await delete_with_namespaces(self._client, name)
        return await delete_alone(self._client, name, force=force)

    async def grant(
        self,
        name: str,
        *,
        groups: Iterable[str] = (),
        users: Iterable[str] = (),
        service_accounts: Iterable[str] = (),
        edit: bool = False,
    ) -> Access:
        """Lets these subjects read the account, its pods and usage. A service account is NAMESPACE/NAME.

        With `edit` they also get the built-in role `edit` in the account's namespaces.
        """
        subjects = subjects_of(groups, users, service_accounts)
        return await change_access(self._client, name, add=subjects, edit=edit)

    async def revoke(
        self,
        name: str,
        *,
        groups: Iterable[str] = (),
        users: Iterable[str] = (),
        service_accounts: Iterable[str] = (),
    ) -> Access:
        """Takes from these subjects the access that `grant` gave them."""
        subjects = subjects_of(groups, users, service_accounts)
        return await change_access(self._client, name, remove=subjects)
