"""Reads an account's quota: its charge against its plan, and its replacement pods over the plan (surge)."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import model_serializer

from berth.api.common.overlay import Overlay
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.kinds import Kind
from berth.model.account import Account, Plan, PlanSpec, Surge
from berth.model.base import Object
from berth.model.charged import Charged
from berth.model.core import VolumeClaim
from berth.model.errors import BadInput, NotFound
from berth.model.formats import format_time, format_units, in_thousandths, in_units, specified_unit
from berth.model.labels import is_label_name
from berth.model.names import CPU, OVER_PLAN_CONDITION, SIZES, SUSPENDED_CONDITION
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.model.result import Result, Time
from berth.model.surge import SURGE_PREFIX, SurgeRecord, read_surge_record
from berth.policy.charge import claimed, total_charge
from berth.policy.quota.caps import room, totals_of
from berth.policy.quota.surge import budget_left, keeping, still_open

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class Replacement(Result):
    namespace: str
    pod: str
    workload: str
    deadline: Time
    """When Berth deletes this pod or the one it replaces, unless one is ending or the account has room."""


@dataclass(frozen=True)
class SurgeBackOff(Result):
    namespace: str
    workload: str
    failures: int
    """How many times in a row this revision's replacement pods have missed their deadline."""
    next_try: Time


@dataclass(frozen=True)
class SurgeUse(Result):
    replacements: tuple[Replacement, ...]
    back_offs: tuple[SurgeBackOff, ...]
    budget_seconds: int
    """The seconds of surge left, out of twice the plan's `surge.seconds`. Negative if overdrawn."""
    budget_full_at: Time | None
    """When the surge budget will have refilled. None if the budget is full now."""


async def surge_record_of(overlay: Overlay, account: str) -> SurgeRecord:
    lease = await overlay.stored(kinds.LEASES, SURGE_PREFIX + account, overlay.system_namespace)
    return read_surge_record(lease) if lease else SurgeRecord()


async def _read_surge_use(overlay: Overlay, account: str, surge: Surge) -> SurgeUse:
    record, counted = await surge_record_of(overlay, account), dict[str, Charged]()
    for namespace in {pair.lineage.namespace for pair in record.pairs}:
        # Listed after the record was read, so that they are not behind it.
        pods = await overlay.every(kinds.PODS, namespace)
        counted |= {pod.uid: pod for pod in map(charged, pods) if pod.amounts}
    now, moment = time.time(), partial(datetime.fromtimestamp, tz=UTC)
    full_at = keeping(record, (), now).full_at
    return SurgeUse(
        tuple(
            Replacement(*pair.key, pair.lineage.workload, moment(pair.deadline))
            for pair in still_open(record.pairs, counted, is_late=lambda _: False, is_coming=lambda _: False)
        ),
        tuple(
            SurgeBackOff(found.lineage.namespace, found.lineage.workload, found.failures, moment(found.until))
            for found in record.back_offs
            if now < found.until
        ),
        int(budget_left(record, surge, now)),
        moment(full_at) if now < full_at else None,
    )


async def read_surge_use(overlay: Overlay, account: str, surge: Surge) -> SurgeUse | None:
    """Reads an account's surge: its replacement pods over the plan, its back-offs and its time budget.

    Returns None if the caller may not read the account's surge Lease, or the pods that the Lease names.
    """
    return await unless_forbidden(_read_surge_use(overlay, account, surge))


@dataclass(frozen=True)
class Total:
    """An account's charge, cap and remaining room for one resource, in cores, bytes or units."""

    used: Decimal | None
    """What the account's pods and volume claims are charged. None until Berth has counted."""
    cap: Decimal | None
    available: Decimal | None
    per_container: Decimal | None
    is_alerting: bool

    @property
    def percent(self) -> float | None:
        return float(100 * self.used / self.cap) if self.cap and self.used is not None else None


@dataclass(frozen=True)
class PlanOverrun(Result):
    since: Time
    cause: str


@dataclass(frozen=True)
class AccountQuota(Result):
    name: str
    plan: str
    plan_exists: bool
    mode: Literal["enforce", "observe"]
    namespaces: tuple[str, ...]
    totals: Mapping[str, Total]
    hard: Mapping[str, Decimal]
    """The account's caps: the plan's totals with the Account's overrides, wildcards included."""
    surge_pods: int
    surge_seconds: int
    """How long a replacement pod may run over the plan. `surge_pods` is how many may at a time."""
    surge_use: SurgeUse | None = None
    """The account's present use of surge. Set only by `accounts.get`, for a caller that may read it."""
    suspended: bool = False
    suspended_since: datetime | None = None
    """When the account was suspended. None until the controller has recorded the time."""
    over_plan: PlanOverrun | None = None

    @model_serializer
    def _as_json(self) -> dict[str, Any]:
        def figure(resource: str, value: Decimal | None) -> float | None:
            if value is None:
                return None
            return specified_unit(resource, in_thousandths(value) if resource == CPU else int(value))

        figures: dict[str, Any] = {}
        for resource in SIZES:
            title, found = resource.title(), self.totals[resource]
            figures[f"max{title}PerContainer"] = figure(resource, found.per_container)
            figures[f"maxTotal{title}"] = figure(resource, found.cap)
            figures[f"used{title}"] = figure(resource, found.used)
        totals = self.totals.items()
        return {
            "accountId": self.name,
            "plan": self.plan,
            "planExists": self.plan_exists,
            "mode": self.mode,
            "suspended": self.suspended,
            "suspendedSince": self.suspended_since and format_time(self.suspended_since),
            "overPlan": self.over_plan and self.over_plan.to_json(),
            "namespaces": list(self.namespaces),
            **figures,
            "used": {name: format_units(found.used) for name, found in totals if found.used is not None},
            "total": {name: format_units(cap) for name, cap in self.hard.items()},
            "surge": {"pods": self.surge_pods, "seconds": self.surge_seconds}
            | (self.surge_use.to_json() if self.surge_use else {}),
            "alerts": {
                name: found.is_alerting for name, found in totals if name in SIZES or found.is_alerting
            },
        }


class Count(NamedTuple):
    """An account's namespaces, and its total charge in `used`, which is None if the charge is unknown."""

    namespaces: Sequence[str]
    used: Amounts | None

    @classmethod
    def of_objects(
        cls, namespaces: Sequence[str], pods: Iterable[Pod], claims: Iterable[VolumeClaim]
    ) -> "Count":
        used = total_charge(
            {pod.key: charged(pod) for pod in pods}, {claim.key: claimed(claim) for claim in claims}
        )
        return cls(namespaces, used)

    @classmethod
    def of_status(cls, account: Account) -> "Count":
        """Reads an account's namespaces and charge from its status, which may be a few seconds old."""
        return cls(account.status.scope, account.status.used or None)


async def namespaces_of(overlay: Overlay, account: str) -> list[str]:
    """Lists an account's namespaces.

    A caller that may not list namespaces gets those in the Account's status, plus the client's own namespace
    if that belongs to the account.
    """
    if not is_label_name(account):
        return []
    if (found := await unless_forbidden(overlay.members(account))) is not None:
        return found
    stored = await overlay.stored(kinds.ACCOUNTS, account)
    names = set(stored.status.scope if stored else ())
    if overlay.client:
        own = await unless_forbidden(overlay.get(kinds.NAMESPACES, overlay.client.namespace))
        if own and own.account == account:
            names.add(own.name)
    return sorted(names)


async def count_account(overlay: Overlay, account: str) -> Count:
    """Returns an account's namespaces, and the total charge of its pods and volume claims.

    A caller that may not list pods or claims gets the charge from the Account's status.
    """
    namespaces = await namespaces_of(overlay, account)

    async def from_objects() -> Count:
        pods = [pod for name in namespaces for pod in await overlay.pods(name)]
        claims = [claim for name in namespaces for claim in await overlay.claims(name)]
        return Count.of_objects(namespaces, pods, claims)

    if counted := await unless_forbidden(from_objects()):
        return counted
    stored = await overlay.stored(kinds.ACCOUNTS, account)
    return Count(namespaces, Count.of_status(stored).used if stored else None)


def describe_quota(account: Account, plan: Plan | None, count: Count) -> AccountQuota:
    def units(thousandths: int | None) -> Decimal | None:
        return None if thousandths is None else in_units(thousandths)

    allowance, used, alerts = account.spec.allowance(plan) if plan else PlanSpec(), count.used, account.alerts
    totals = {
        name: Total(
            used=None if used is None else in_units(used.get(name, 0)),
            cap=units(allowance.cap(name)),
            available=None if used is None else units(room(allowance, used, name)),
            per_container=units(allowance.per_container.get(name)),
            is_alerting=name in alerts,
        )
        for name in totals_of(allowance, used or {})
    }
    suspension, over = map(account.status.condition, (SUSPENDED_CONDITION, OVER_PLAN_CONDITION))
    return AccountQuota(
        name=account.name,
        plan=account.spec.plan,
        plan_exists=plan is not None,
        mode=account.spec.mode,
        namespaces=tuple(count.namespaces),
        totals=totals,
        hard={name: in_units(cap) for name, cap in allowance.total.items()},
        surge_pods=allowance.surge.pods,
        surge_seconds=allowance.surge.seconds,
        suspended=account.spec.suspended,
        suspended_since=suspension.last_transition_time if suspension and account.spec.suspended else None,
        over_plan=PlanOverrun(over.last_transition_time, over.message) if over else None,
    )


async def require_account(client: Client, kind: Kind[T], name: str) -> T:
    if account := await client.get(kind, name):
        return account
    raise NotFound(f"there is no Account {name!r}")


async def own_account(client: Client) -> str:
    """Returns the name of the account that owns the client's namespace, or raises BadInput."""
    namespace = await unless_forbidden(client.get(kinds.NAMESPACES, client.namespace))
    if namespace is None or not namespace.account:
        state = "belongs to none" if namespace else "does not exist, or you may not read it"
        raise BadInput(f"name an account: your namespace, {client.namespace}, {state}")
    return namespace.account
