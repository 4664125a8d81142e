"""Reads the accounts that a report or a recommendation covers, with their pods and recent refusals."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypeVar

from pydantic import PlainSerializer, computed_field

from berth.api.common.overlay import Overlay
from berth.api.common.quota import Count, namespaces_of, own_account, require_account
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.kinds import Kind
from berth.cluster.listing import Listing
from berth.model.account import Account, Plan, PlanSpec
from berth.model.base import Object
from berth.model.core import ClusterEvent, VolumeClaim
from berth.model.names import ACCOUNT_LABEL, EVENT_LABEL, REFUSAL_TOPIC, WOULD_REFUSE
from berth.model.pod import Pod
from berth.model.result import NotInJson, Result, named

T = TypeVar("T", bound=Object)

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Refusal(Result):
    namespace: str
    subject: Annotated[str, named("object")]
    """KIND/NAME of the refused pod, or of its controller."""
    subject_uid: NotInJson[str]
    observed: NotInJson[bool]
    """Whether the pod was admitted anyway, because of observe mode."""
    count: int
    last_seen: Annotated[datetime, PlainSerializer(lambda time: time.isoformat())]
    message: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        return "would-refuse" if self.observed else "refused"


def _refusal(event: ClusterEvent) -> Refusal:
    about = event.involved_object
    return Refusal(
        namespace=event.metadata.namespace,
        subject=f"{about.kind}/{about.name}",
        subject_uid=about.uid,
        observed=event.reason == WOULD_REFUSE,
        count=event.count,
        last_seen=event.last_timestamp or _EPOCH,
        message=event.message,
    )


async def _refusal_events(listing: Listing, namespace: str) -> list[ClusterEvent]:
    events = await listing.all(kinds.EVENTS, namespace, labelSelector=f"{EVENT_LABEL}={REFUSAL_TOPIC}")
    return sorted(events, key=lambda event: event.last_timestamp or _EPOCH)


async def recent_refusals(listing: Listing, namespace: str) -> tuple[Refusal, ...]:
    """Lists Berth's recent refusals in a namespace, oldest first, from Events (kept an hour by default)."""
    return tuple(map(_refusal, await _refusal_events(listing, namespace)))


@dataclass(frozen=True)
class Inventory:
    """A snapshot of one account or all accounts, with their plans, namespaces, pods and volume claims."""

    listing: Listing
    accounts: Sequence[Account]
    plans: Mapping[str, Plan]
    members: Mapping[str, Sequence[str]]
    """Each account's namespaces."""
    is_whole_cluster: bool
    pods: defaultdict[str, list[Pod]]
    claims: defaultdict[str, list[VolumeClaim]]
    """The volume claims by namespace. `pods` is by namespace too."""

    @property
    def _scopes(self) -> Sequence[str]:
        return [""] if self.is_whole_cluster else self.members[self.accounts[0].name]

    async def each(self, kind: Kind[T]) -> AsyncIterator[T]:
        for scope in self._scopes:
            async for item in self.listing.each(kind, scope):
                yield item

    def owners(self) -> dict[str, Account]:
        """Maps each namespace's name to the Account that owns the namespace."""
        return {name: account for account in self.accounts for name in self.members.get(account.name, ())}

    def allowance(self, account: Account | None) -> PlanSpec:
        plan = account and self.plans.get(account.spec.plan)
        return account.spec.allowance(plan) if account and plan else PlanSpec()

    def pods_of(self, account: Account) -> list[Pod]:
        return [pod for namespace in self.members.get(account.name, ()) for pod in self.pods[namespace]]

    def count(self, account: Account) -> Count:
        namespaces = self.members.get(account.name, ())
        claims = (claim for namespace in namespaces for claim in self.claims[namespace])
        return Count.of_objects(namespaces, self.pods_of(account), claims)

    async def refusals(self) -> dict[str, list[ClusterEvent]]:
        """Lists the Events of Berth's refusals by account, oldest first. Empty if Events are forbidden."""
        owners, found = self.owners(), defaultdict[str, list[ClusterEvent]](list)
        for scope in self._scopes:
            for event in await unless_forbidden(_refusal_events(self.listing, scope)) or ():
                if owner := owners.get(event.metadata.namespace):
                    found[owner.name].append(event)
        return dict(found)


async def take_inventory(listing: Listing, only: str | None) -> Inventory:
    """Reads accounts with their plans, namespaces, pods and volume claims into an Inventory.

    `only` names the one account to read. By default all are read, or the caller's own if the caller may not
    list accounts.
    """
    client, members = listing.client, defaultdict[str, list[str]](list)
    accounts = None if only else await unless_forbidden(listing.all(kinds.ACCOUNTS))
    is_whole_cluster = accounts is not None
    plans = await unless_forbidden(listing.all(kinds.PLANS))
    if accounts is None:
        account = await require_account(client, kinds.ACCOUNTS, only or await own_account(client))
        accounts, members[account.name] = [account], await namespaces_of(Overlay(client), account.name)
        if plans is None and (plan := await client.get(kinds.PLANS, account.spec.plan)):
            plans = [plan]
    else:
        async for namespace in listing.each(kinds.NAMESPACES, labelSelector=ACCOUNT_LABEL):
            if namespace.account:
                members[namespace.account].append(namespace.name)
    by_name = {plan.name: plan for plan in plans or ()}
    inventory = Inventory(
        listing, accounts, by_name, members, is_whole_cluster, defaultdict(list), defaultdict(list)
    )
    async for pod in inventory.each(kinds.PODS):
        inventory.pods[pod.metadata.namespace].append(pod)
    async for claim in inventory.each(kinds.VOLUME_CLAIMS):
        inventory.claims[claim.metadata.namespace].append(claim)
    return inventory
