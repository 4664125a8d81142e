"""The result types of `berth explain`, and the findings that pods, workloads and accounts share."""

import time
from dataclasses import dataclass

from berth.api.common.inventory import Refusal, recent_refusals
from berth.api.common.overlay import Overlay
from berth.api.common.quota import read_surge_use
from berth.api.common.wording import describe_surge_use, describe_unlisted, describe_unreadable
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import unless_forbidden
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings
from berth.model.formats import MAX_LISTED, format_amounts, format_since
from berth.model.names import SURGE_EXPIRED_REASON, WORKLOAD_ANNOTATION
from berth.model.quantity import Amounts
from berth.model.result import NotInJson, Result
from berth.policy.pod_policy import PodPolicy
from berth.policy.quota.surge import has_surge


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str


@dataclass(frozen=True)
class Explanation(Result):
    subject: str
    """The object that is explained, as KIND/NAME."""
    namespace: NotInJson[str | None]
    findings: tuple[Finding, ...]


class Reader:
    """Reads the cluster for one `berth explain`, and collects notes on what the caller may not read."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client
        self.settings = settings
        self.overlay = Overlay(client)
        self.listing = self.overlay.listing or Listing(client)
        self._notes: dict[str, None] = {}

    def note(self, text: str) -> None:
        self._notes[text] = None

    async def refusals(self, namespace: str) -> tuple[Refusal, ...]:
        found = await unless_forbidden(recent_refusals(self.listing, namespace))
        if found is None:
            self.note(f"you may not list Events in {namespace}, so past refusals are not shown")
        return found or ()

    def notes(self) -> list[Finding]:
        if self.overlay.hidden:
            places = ", ".join(sorted(self.overlay.hidden))
            self.note(f"you may not read ConfigMaps in {places}, so a ResourceLimit there looks absent")
        if self.overlay.unlisted:
            self.note(describe_unlisted(self.overlay.unlisted))
        if self.listing.unreadable:
            self.note(describe_unreadable(self.listing.unreadable))
        return [Finding("Note", text) for text in self._notes]


def describe_plan(policy: PodPolicy, plan: str) -> str:
    return f"{plan}, not enforced" if policy.observe else plan


def charge_finding(policy: PodPolicy, amounts: Amounts, suffix: str = "") -> Finding:
    if policy.tenant is None:
        return Finding("Charged", "nothing: the namespace belongs to no account")
    account = f"account {policy.tenant.name} (plan {describe_plan(policy, policy.tenant.spec.plan)})"
    return Finding("Charged", f"{format_amounts(amounts) if amounts else 'nothing'}{suffix}, to {account}")


def refusal_finding(refusal: Refusal) -> Finding:
    when = f"{refusal.count} time(s), last {format_since(refusal.last_seen)} ago"
    return Finding(
        "Would refuse" if refusal.observed else "Refused", f"{refusal.subject}, {when}: {refusal.message}"
    )


async def surge_findings(reader: Reader, policy: PodPolicy, only: str | None = None) -> list[Finding]:
    """Returns findings on the account's surge: its allowance for replacement pods above its plan.

    `only` narrows the findings to one workload, given as NAMESPACE/KIND/NAME.
    """
    if policy.tenant is None or policy.allowance is None or not has_surge(policy.allowance):
        return []
    use = await read_surge_use(reader.overlay, policy.tenant.name, policy.allowance.surge)
    if use is None:
        reader.note("you may not read the account's surge record, so replacements are not shown")
        return []
    return [Finding("Surge", line) for line in describe_surge_use(use, time.time(), only)]


async def expiry_findings(
    reader: Reader, namespace: str, *, pod: str | None = None, workload: str | None = None
) -> list[Finding]:
    """Returns findings for pods that Berth recently deleted because their time above the plan ran out."""
    listed = reader.listing.all(kinds.EVENTS, namespace, fieldSelector=f"reason={SURGE_EXPIRED_REASON}")
    return [
        Finding(
            "Expired",
            f"{event.involved_object.name}, {format_since(event.last_timestamp)} ago: {event.message}",
        )
        for event in await unless_forbidden(listed) or ()
        if event.last_timestamp
        and pod in (None, event.involved_object.name)
        and workload in (None, event.metadata.annotations.get(WORKLOAD_ANNOTATION))
    ][-MAX_LISTED:]
