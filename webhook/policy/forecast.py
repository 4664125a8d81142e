"""What would become of a workload's pods, by the very functions that admission calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from webhook.model.account import PlanSpec
from webhook.model.core import Node
from webhook.model.pod import ClaimSpec
from webhook.model.quantity import Amounts, excess, total
from webhook.model.workload import Share, Workload
from webhook.policy.inject import Injection, inject
from webhook.policy.nodes import qualify
from webhook.policy.terms import Terms
from webhook.policy.verdict import Verdict, judge_create, refusal_message

ROLLOUT_REMEDY = "Set its rollingUpdate to maxSurge: 0 and maxUnavailable: 1, or leave room for one more pod"


@dataclass(frozen=True)
class Forecast:
    workload: Workload
    terms: Terms
    injection: Injection
    replicas: int
    admitted: int
    refusal: str | None
    """What the first pod that is not admitted would be told."""
    charge: Amounts
    """For each pod."""
    used_after: Amounts
    rollout_stalls: bool

    def warnings(self) -> list[str]:
        title, found = self.workload.title, []
        if self.refusal and self.admitted:
            found.append(
                f"Only {self.admitted} of the {self.replicas} pods of {title} fit; "
                "lower its replicas or make room. "
                f"{self.refusal}"
            )
        elif self.refusal:
            found.append(f"The pods of {title} would be refused. {self.refusal}")
        if self.rollout_stalls:
            found.append(
                f"A rolling update of {title} would stall: it starts a new pod before it stops an old one, "
                f"and the account has no room for both. {ROLLOUT_REMEDY}."
            )
        return [f"Observe mode: {each}" for each in found] if self.terms.observe else found


def _scaled(amounts: Amounts, count: int) -> Amounts:
    return {name: value * count for name, value in amounts.items()}


def _room_for(allowance: PlanSpec | None, used: Amounts, each: Amounts, wanted: int) -> int:
    """How many such pods fit, up to `wanted`."""
    caps = {name: cap for name in each if allowance and (cap := allowance.cap(name)) is not None}
    return max(0, min([wanted, *((cap - used.get(name, 0)) // each[name] for name, cap in caps.items())]))


def _must_surge(workload: Workload, replicas: int) -> bool:
    """Whether an update may stop no old pod until a new one is ready."""
    is_daemon = workload.kind == "DaemonSet"
    strategy = workload.spec.update_strategy if is_daemon else workload.spec.strategy
    if workload.kind not in ("Deployment", "DaemonSet") or strategy.type != "RollingUpdate" or not replicas:
        return False

    def count(share: Share | None, default: Share, *, round_up: bool) -> int:
        share = default if share is None else share
        return share if isinstance(share, int) else (int(share[:-1]) * replicas + 99 * round_up) // 100

    surge = count(strategy.rolling_update.max_surge, 0 if is_daemon else "25%", round_up=True)
    unavailable = count(
        strategy.rolling_update.max_unavailable, 1 if is_daemon else "25%", round_up=is_daemon
    )
    return surge > 0 and unavailable == 0


def _with_claim_templates(workload: Workload, terms: Terms) -> Terms:
    """A StatefulSet's claims do not exist yet, but their templates say what they will be."""
    claims: dict[str, ClaimSpec] = {each.name: each.spec for each in workload.spec.volume_claim_templates}
    return replace(terms, claims={**terms.claims, **claims})


def forecast(
    workload: Workload, terms: Terms, used: Amounts, own: Amounts, nodes: Sequence[Node] | None
) -> Forecast:
    """`used` is the account's usage now, and `own` the part of it that this workload will replace."""
    terms = _with_claim_templates(workload, terms)
    injection = inject(workload.pod, terms)
    verdict: Verdict = judge_create(workload.pod if injection.violations else injection.pod, terms)
    replicas = workload.replicas
    if replicas is None:
        replicas = 1 if nodes is None else len(qualify(injection.pod, nodes).passed)
    others, each = excess(used, own), verdict.charge or {}
    room = _room_for(terms.allowance, others, each, replicas + 1)
    admitted = 0 if verdict.violations else min(room, replicas)
    used_after = total([others, _scaled(each, admitted)])
    if terms.allowance and admitted < replicas:
        verdict = verdict.against_totals(terms.allowance, used_after, total([used_after, each]))
    return Forecast(
        workload=workload,
        terms=terms,
        injection=injection,
        replicas=replicas,
        admitted=admitted,
        refusal=refusal_message(verdict, terms) if admitted < replicas else None,
        charge=each,
        used_after=used_after,
        rollout_stalls=admitted == replicas == room and _must_surge(workload, replicas),
    )
