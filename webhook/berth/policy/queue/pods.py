"""Reducing a pod that asks for host or floating resources to the fields that the queue needs."""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from berth.model.base import Key
from berth.model.core import DisruptionBudget
from berth.model.pod import Pod
from berth.model.quantity import Amounts
from berth.policy.charge import demand, demand_in_spec, held
from berth.policy.queue.contenders import Holder
from berth.policy.queue.nodes import Footprint, footprint_of, rules_of

# Past these, a pod is not matched with its volumes or disruption budgets. That is only its own loss.
MAX_CLAIMS = 16
MAX_LABELS = 32
# That of Berth's own pods. The policy berth-preemption-only has the same figure.
PROTECTED_PRIORITY = 1_000_000_000
# On the DisruptionTarget condition of a pod that a scheduler, or Berth, has preempted.
PREEMPTION_REASON = "PreemptionByScheduler"
# On that condition when Kubernetes moves a pod off its node. After a suspension or a trim no next pod comes.
_MOVE_REASONS = ("EvictionByEvictionAPI", "DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet")

# The scheduler repeats the extender's reasons, from fit.py, in the pod's PodScheduled condition.
_REFUSED_BY_BERTH = re.compile(
    r"(not enough|figure for|publish(es)?) berth\.mcp/|berth\.mcp/\S+ is not published for this node"
)
_LACKS_ROOM = re.compile(r"Insufficient (?!berth\.mcp/)|Too many pods|free ports")


class Attempt(Enum):
    """The outcome of the scheduler's last attempt to schedule a pod."""

    NONE = auto()
    GATED = auto()
    """The pod has another controller's scheduling gate."""
    AT_GATE = auto()
    """The pod has Berth's scheduling gate, and no other."""
    NO_NODE = auto()
    """The scheduler's own filters left no node, so the extender was not asked."""
    WAITS = auto()
    """The extender refused the pod, or there was an error."""


class PoolPod(NamedTuple):
    """The fields that the queue needs of a pod that asks for host or floating resources."""

    uid: str
    version: int
    demand: Amounts
    node: str
    priority: int = 0
    created: float = 0
    deadline: float = math.inf
    """The time at which the pod's grace period ends, if the pod is terminating."""
    grace_seconds: int = 0
    labels: Mapping[str, str] = {}
    scheduler: str = ""
    attempt: Attempt = Attempt.NONE
    lacks_room: bool = False
    """Whether the scheduler found some node too full for the pod."""
    nominated: str = ""
    """The pod's nominated node, on which the scheduler has preempted other pods for it."""
    may_preempt: bool = True
    claims: tuple[str, ...] = ()
    footprint: Footprint = Footprint("", 0, ())
    granted_at: float = math.inf
    """The time at which Berth lifted the pod's scheduling gate, if the pod holds units and has no node."""
    owner: str = ""
    """The UID of the pod's controller."""
    is_evicted: bool = False
    """Whether Kubernetes is evicting the pod, as in a drain. False if it is preempted, or Berth ends it."""

    @property
    def held(self) -> Amounts:
        return self.demand if self.node or self.granted_at < math.inf else {}

    @property
    def is_pending(self) -> bool:
        return not self.held and self.deadline == math.inf

    @property
    def is_waiting(self) -> bool:
        """Whether the pod is pending behind Berth's scheduling gate, or after a failed scheduling attempt."""
        return self.is_pending and self.attempt in (Attempt.NO_NODE, Attempt.WAITS, Attempt.AT_GATE)


def has_stray_gate(pod: Pod) -> bool:
    """Whether the pod has Berth's scheduling gate although the queue would never lift it.

    That happens with a copied manifest. The queue lifts the gate only of a pod whose whole request for
    Berth's resources is in its annotation.
    """
    return pod.has_queue_gate and (not pod.asks or bool(demand_in_spec(pod)))


def _attempt(pod: Pod) -> tuple[Attempt, bool]:
    if pod.spec.scheduling_gates:
        is_ours_alone = pod.has_queue_gate and len(pod.spec.scheduling_gates) == 1
        return Attempt.AT_GATE if is_ours_alone else Attempt.GATED, False
    said = next((condition for condition in pod.status.conditions if condition.type == "PodScheduled"), None)
    if said is None or said.reason not in ("Unschedulable", "SchedulerError"):
        return Attempt.NONE, False
    waits = said.reason == "SchedulerError" or _REFUSED_BY_BERTH.search(said.message)
    return Attempt.WAITS if waits else Attempt.NO_NODE, bool(_LACKS_ROOM.search(said.message))


def _claims(pod: Pod) -> tuple[str, ...]:
    names = [
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{pod.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral
    ]
    return tuple(name[:253] for name in names[:MAX_CLAIMS])


def _is_evicted(pod: Pod) -> bool:
    return any(
        (condition.type, condition.status) == ("DisruptionTarget", "True")
        and condition.reason in _MOVE_REASONS
        for condition in pod.status.conditions
    )


def pool_pod(pod: Pod) -> PoolPod | None:
    if pod.is_finished or not (asked := demand(pod)):
        return None
    metadata, spec = pod.metadata, pod.spec
    found = PoolPod(
        uid=metadata.uid,
        version=pod.version,
        demand=dict(sorted(asked.items())),
        node=spec.node_name,
        priority=spec.priority,
        created=metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0,
        deadline=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else math.inf,
        owner=owner.uid[:64] if (owner := pod.controller) else "",
    )
    if held(pod):
        if _is_evicted(pod):
            found = found._replace(is_evicted=True, footprint=found.footprint._replace(rules=rules_of(pod)))
        labels = metadata.labels if len(metadata.labels) <= MAX_LABELS else {}
        return found._replace(
            grace_seconds=spec.termination_grace_period_seconds,
            labels=labels,
            granted_at=math.inf if spec.node_name else pod.granted_at,
        )
    attempt, lacks_room = _attempt(pod)
    return found._replace(
        scheduler=sys.intern(spec.scheduler_name[:253]),
        attempt=attempt,
        lacks_room=lacks_room,
        nominated=pod.status.nominated_node_name[:253],
        may_preempt=spec.preemption_policy != "Never",
        claims=_claims(pod),
        footprint=footprint_of(pod),
    )


def as_holder(key: Key, pod: PoolPod, account: str) -> Holder:
    is_evictable = key.namespace != "kube-system" and pod.priority < PROTECTED_PRIORITY
    return Holder(
        key,
        account,
        pod.priority,
        pod.created,
        pod.demand,
        pod.node,
        pod.deadline,
        (),
        is_evictable,
        pod.granted_at,
    )


def covering_budgets(pod: PoolPod, budgets: Iterable[DisruptionBudget]) -> tuple[Key, ...]:
    """Returns the keys of the PodDisruptionBudgets in `budgets` whose selector matches the pod's labels."""
    return tuple(
        budget.key for budget in budgets if budget.spec.selector and budget.spec.selector.matches(pod.labels)
    )
