"""Predicts how many of a workload's admitted pods get a node, and whether an update needs an extra pod."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from berth.model.core import Node
from berth.model.pod import Pod
from berth.model.workload import Share, Workload
from berth.policy.charge import demand
from berth.policy.queue.dead_ends import Offers, eligible_nodes, most_at_once, unmatched, unservable

SURGE_FREE_UPDATE = "Set its rollingUpdate to maxSurge: 0 and maxUnavailable: 1"


def must_surge(workload: Workload, replicas: int) -> bool:
    """Whether the workload's updates must start a new pod before they may stop an old one."""
    if workload.spec.strategy.moves_traffic_first:
        return replicas > 0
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


def ends_pods_first(workload: Workload) -> bool:
    """Whether a change to the workload's template ends a pod before its successor has been admitted.

    That is so for any Deployment, StatefulSet or DaemonSet whose update strategy lets a pod be unavailable.
    """
    is_rolled_out = workload.kind in ("Deployment", "StatefulSet", "DaemonSet")
    return is_rolled_out and not must_surge(workload, workload.replicas or 1)


def describe_stall(workload: Workload, lack: str, remedy: str) -> str:
    if workload.spec.strategy.moves_traffic_first:
        return (
            f"An update of {workload.title} would stall: it moves traffic to its new pods before it stops "
            f"the old ones, so it gets no surge, and {lack}. Make room for both, or use a plain canary."
        )
    return (
        f"A rolling update of {workload.title} would stall: it starts a new pod before it stops an old one, "
        f"and {lack}. {SURGE_FREE_UPDATE}, or {remedy}."
    )


class Placement(NamedTuple):
    running: int
    dead_ends: tuple[str, ...] = ()


def daemon_nodes(workload: Workload, nodes: Sequence[Node]) -> list[Node]:
    """Returns the nodes, cordoned ones included, for which a DaemonSet would create a pod.

    The nodes depend on the DaemonSet's template as written, before Berth injects anything.
    """
    return list(eligible_nodes(workload.pod, nodes))


def _stranded_daemons(workload: Workload, pod: Pod, count: int, nodes: Sequence[Node]) -> Placement:
    chosen = daemon_nodes(workload, nodes)
    running = len(list(eligible_nodes(pod, chosen)))
    if running == len(chosen):
        return Placement(count)
    own, added = workload.pod.spec, []
    if selector := dict(sorted(pod.spec.node_selector.items() - own.node_selector.items())):
        added.append(f"nodeSelector: {json.dumps(selector)}")
    if pod.spec.affinity.node_affinity.required != own.affinity.node_affinity.required:
        added.append("the limit's node affinity")
    cause = "ResourceLimit or RuntimeClass" if own.runtime_class_name else "ResourceLimit"
    warning = (
        f"{workload.title} makes a pod for each of {len(chosen)} nodes, but its {cause} lets it run on "
        f"{running}. The other pods stay Pending, and use up the plan. "
        f"Add to its template {' and '.join(added)}"
    )
    return Placement(min(count, running), (warning,))


def place_replicas(
    workload: Workload, pod: Pod, count: int, nodes: Sequence[Node], offers: Offers | None
) -> Placement:
    """Predicts how many of `count` admitted pods could get a node, and warns of any that would wait for ever.

    `pod` is one of the pods after injection. `offers` has the capacities of host and floating resources.
    Capacities are not checked if `offers` is None, and nodes are not checked if `nodes` is empty.
    """
    asked = demand(pod)
    if faults := (
        *filter(None, [unmatched(workload.pod if workload.replicas is None else pod, nodes)]),
        *(() if offers is None else unservable(asked, offers)),
    ):
        return Placement(0, faults)
    if workload.replicas is None and (daemons := _stranded_daemons(workload, pod, count, nodes)).dead_ends:
        return daemons
    if offers is None or not asked:
        return Placement(count)
    most, resource = most_at_once(pod, asked, offers, nodes)
    # A Job's pods end, so they take turns.
    if most < count and not (most and workload.kind in ("Job", "CronJob")):
        lack = f"There is {resource} for only {most} of the {count} pods of {workload.title}"
        return Placement(most, (f"{lack}, on the nodes that they may use. The others will wait for more",))
    if most == count and must_surge(workload, count):
        lack = f"there is {resource} for only {most} of its pods"
        return Placement(count, (describe_stall(workload, lack, "publish more"),))
    return Placement(min(count, most))
