"""`berth explain`."""

import shlex
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument

from webhook.admission.refusals import REFUSED
from webhook.api.pools import describe_pool
from webhook.api.simulation import Overlay, Simulation
from webhook.api.waits import queue_findings, stuck_holders
from webhook.api.wording import describe_pods
from webhook.cli.base import BadInput, Namespace, Refused, with_client
from webhook.cli.commands.account import limit_faults
from webhook.cli.commands.refusals import last_seen, recent_refusals, since
from webhook.cli.commands.serve import DEFAULT_SHARED, SchedulerName, SharedNamespaces, read_settings
from webhook.cli.output import Output, emit, say
from webhook.cli.wording import describe_limit, describe_nodes, sizes
from webhook.cluster import kinds
from webhook.cluster.accounts import charged
from webhook.cluster.client import Client
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.listing import Listing
from webhook.cluster.pools import ClusterPools, read_pools
from webhook.cluster.resolve import Settings, resolve_account, resolve_pod
from webhook.model.core import ClusterEvent, Node
from webhook.model.formats import format_age, format_count
from webhook.model.names import APPLIED_ANNOTATION, CPU, EXEMPT_NAMESPACES, GRANT_ANNOTATION, SCHEDULER
from webhook.model.pod import Pod
from webhook.model.quantity import Amounts, format_quantity, total
from webhook.model.workload import Workload
from webhook.policy.charge import demand
from webhook.policy.pod_policy import PodPolicy
from webhook.policy.quota.caps import summary
from webhook.policy.quota.verdict import MAX_LISTED, listed
from webhook.policy.scheduling.nodes import qualify

Lines = list[tuple[str, str]]

_SHORT = {
    "po": "Pod",
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "rs": "ReplicaSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
}
_KINDS = _SHORT | {
    kind.lower() + plural: kind for kind in ("Pod", "Account", *kinds.WORKLOADS) for plural in ("", "s")
}
_NO_ACCOUNT = "nothing: the namespace belongs to no account"


def _charged(policy: PodPolicy, amounts: Amounts, each: str = "") -> tuple[str, str]:
    if policy.tenant is None:
        return "Charged", _NO_ACCOUNT
    account = (
        f"account {policy.tenant.name} (plan {policy.tenant.spec.plan}{', not enforced' * policy.observe})"
    )
    return "Charged", f"{sizes(amounts) if amounts else 'nothing'}{each}, to {account}"


def _applied(pod: Pod, policy: PodPolicy) -> str:
    name, _, digest = pod.metadata.annotations.get(APPLIED_ANNOTATION, "").partition("@")
    if not name:
        return "none was applied" + (
            f"; a new pod would get {describe_limit(policy)}" if policy.reference else ""
        )
    if policy.limit is None or policy.limit.name != name:
        return f"{name} was applied; a new pod would get {describe_limit(policy)}"
    return describe_limit(policy) + (
        "" if digest == policy.limit.digest else "; it has changed since this pod was made"
    )


def _needs(pod: Pod, found: ClusterPools, nodes: Sequence[Node] | None) -> Lines:
    names = None if nodes is None else {each.name for each in nodes}
    lines, now = [], datetime.now(UTC)
    for resource, need in sorted(demand(pod).items()):
        owners = sorted(
            (each for each in found.sets if resource in each.entries),
            key=lambda each: -found.pool(each, resource).free,
        )
        lines += (
            [] if owners else [("Needs", f"{format_quantity(need)} of {resource}, which nobody publishes")]
        )
        for owner in owners[:MAX_LISTED]:
            pool = describe_pool(found, owner, resource, now)
            figures = f"{format_count(pool.free)} of {format_count(pool.capacity)} free"
            figures += f", {format_count(pool.used_outside)} used outside" if pool.used_outside else ""
            state = f"version {pool.version}, age {format_age(pool.age_seconds)}" + ", stale" * pool.stale
            state += ", no such Node" * (not (owner.is_floating or names is None or owner.name in names))
            holders = describe_pods(found.holders(owner, resource))
            held = f", held by {listed(holders)}" if holders else ""
            lines.append(
                (
                    "Needs",
                    f"{format_quantity(need)} of {resource}: {owner.name} has {figures} ({state}){held}",
                )
            )
    return lines


async def _waiting(overlay: Overlay, client: Client, pod: Pod) -> Lines:
    nodes = await overlay.visible(kinds.NODES)
    found = await unless_forbidden(read_pools(Listing(client))) if demand(pod) else None
    lines: Lines = []
    if nodes is not None:
        lines.append(
            ("Nodes", describe_nodes(qualify(pod, nodes, found.snapshot if found else None, time.time())))
        )
    lines += _needs(pod, found, nodes) if found else []
    lines += await queue_findings(client, pod, found)
    said = next((each.message for each in pod.status.conditions if each.type == "PodScheduled"), "")
    return [
        *lines,
        (
            "Scheduler",
            said or f"{pod.spec.scheduler_name!r} has not looked at it; is that scheduler running?",
        ),
    ]


def _refusal(event: ClusterEvent) -> tuple[str, str]:
    subject = f"{event.involved_object.kind}/{event.involved_object.name}"
    label = "Refused" if event.reason == REFUSED else "Would refuse"
    return label, f"{subject}, {event.count} time(s), last {since(last_seen(event))} ago: {event.message}"


async def _explain_pod(
    overlay: Overlay, client: Client, name: str, namespace: str, settings: Settings
) -> Lines:
    pod = await client.get(kinds.PODS, name, namespace)
    events = await unless_forbidden(recent_refusals(client, namespace)) or []
    subjects = [
        ("Pod", name),
        *([(pod.controller.kind, pod.controller.name)] if pod and pod.controller else []),
    ]
    events = [each for each in events if (each.involved_object.kind, each.involved_object.name) in subjects]
    if pod is None:
        if events:
            return [("State", "the pod does not exist"), *map(_refusal, events)]
        raise Refused(f"there is no pod {name!r} in {namespace}, and no recent refusal of one")
    policy = (
        PodPolicy()
        if namespace in EXEMPT_NAMESPACES
        else await resolve_pod(overlay, pod, namespace, settings)
    )
    phase = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase
    lines = [
        ("State", f"{phase} on {pod.spec.node_name}" if pod.spec.node_name else f"{phase}, on no node"),
        ("ResourceLimit", _applied(pod, policy)),
        _charged(policy, charged(pod).amounts),
        *(_refusal(each) for each in events if each.reason != REFUSED),
    ]
    if pod.spec.node_name:
        lines += stuck_holders(pod)
        grant = pod.metadata.annotations.get(GRANT_ANNOTATION)
        return [*lines, ("Granted", grant)] if grant else lines
    return lines if pod.is_finished else lines + await _waiting(overlay, client, pod)


async def _pod_makers(client: Client, workload: Workload) -> Sequence[Workload]:
    """What owns the pods: a Deployment's ReplicaSets, a CronJob's Jobs, or the workload itself."""
    child = {"Deployment": "ReplicaSet", "CronJob": "Job"}.get(workload.kind)
    if child is None:
        return [workload]
    found = await client.list(kinds.WORKLOADS[child], workload.metadata.namespace)
    return [
        each.but(kind=child)
        for each in found
        if each.controller and each.controller.uid == workload.metadata.uid
    ]


def _is_short(maker: Workload, pods: Sequence[Pod]) -> bool:
    if maker.is_finished or maker.is_suspended:
        return False
    own = sum(1 for each in pods if each.controller and each.controller.uid == maker.metadata.uid)
    return own < (maker.status.desired_number_scheduled if maker.replicas is None else maker.replicas)


async def _explain_workload(
    overlay: Overlay, client: Client, workload: Workload, settings: Settings
) -> Lines:
    namespace = workload.metadata.namespace
    makers = await _pod_makers(client, workload)
    uids = {each.metadata.uid for each in makers}
    pods = [
        each
        for each in await client.list(kinds.PODS, namespace)
        if each.controller and each.controller.uid in uids
    ]
    pods = [each for each in pods if not each.is_finished]
    nodes = await overlay.visible(kinds.NODES)
    result = await Simulation(overlay, settings, nodes).forecast(workload, namespace)
    lines = [
        ("State", "finished")
        if workload.is_finished
        else ("Pods", f"{len(pods)} of {result.replicas} exist"),
        ("ResourceLimit", describe_limit(result.policy)),
        _charged(result.policy, result.charge, " for each pod"),
        *(("Problem", each) for each in result.warnings()),
    ]
    refused = {
        each.involved_object.uid: each
        for each in await recent_refusals(client, namespace)
        if each.reason == REFUSED
    }
    for maker in makers:
        if (event := refused.get(maker.metadata.uid)) and _is_short(maker, pods):
            # The forecast sets the workload's own pods aside. A controller in mid-update cannot.
            now = await Simulation(overlay, settings, nodes).forecast(maker.as_one_more(), namespace)
            lines += [] if result.refusal else [_refusal(event)]
            if not now.refusal or now.policy.observe:
                retry = [
                    "kubectl",
                    "-n",
                    namespace,
                    "annotate",
                    "--overwrite",
                    maker.title.lower(),
                    f"berth.mcp/retry={int(time.time())}",
                ]
                lines.append(
                    (
                        "Retry",
                        f"the cause is gone, but the controller is backing off. Run: {shlex.join(retry)}",
                    )
                )
    if waiting := [each for each in pods if not each.spec.node_name]:
        lines += [
            ("Waiting", listed([each.name for each in waiting])),
            *await _waiting(overlay, client, waiting[0]),
        ]
    return lines


async def _explain_account(overlay: Overlay, client: Client, name: str, settings: Settings) -> Lines:
    account = await overlay.get(kinds.ACCOUNTS, name)
    if account is None:
        raise Refused(f"there is no Account {name!r}")
    policy = await resolve_account(overlay, name, settings)
    used = summary(await Simulation(overlay, settings, None).used(name), policy.allowance)
    lines = [
        ("Plan", account.spec.plan + ", not enforced" * policy.observe),
        ("Namespaces", ", ".join(account.status.scope) or "none"),
        ("Used", ", ".join(f"{resource} {figures}" for resource, figures in used.items())),
        *(("Problem", each.message) for each in policy.violations),
        *(
            ("Rule", f"pods that match {each.selector} get {each.resource_limit}")
            for each in account.spec.resource_limit_rules
        ),
    ]
    if account.spec.default_resource_limit:
        lines.append(("Default", f"other pods that name none get {account.spec.default_resource_limit}"))
    lines += [
        ("Problem", each) for each in await limit_faults(client, account.spec, account.status.scope, settings)
    ]
    if account.metadata.deletion_timestamp:
        lines.append(("Deletion", "it goes when no namespace names it"))
    for namespace in account.status.scope:
        pods = await unless_forbidden(client.list(kinds.PODS, namespace)) or []
        events = await unless_forbidden(recent_refusals(client, namespace)) or []
        by_workload: dict[str, list[Amounts]] = {}
        for pod in pods:
            by_workload.setdefault(pod.workload, []).append(charged(pod).amounts)
        largest = sorted(
            ((total(parts), title) for title, parts in by_workload.items()),
            key=lambda each: -each[0].get(CPU, 0),
        )
        lines += [
            ("Charged", f"{namespace}/{title}: {sizes(amounts)}")
            for amounts, title in largest[:MAX_LISTED]
            if amounts
        ]
        lines += map(_refusal, events[-MAX_LISTED:])
    return lines


@with_client
async def explain(
    client: Client,
    subject: Annotated[str, Argument(metavar="POD | KIND/NAME", show_default=False)],
    namespace: Namespace = None,
    shared_namespaces: SharedNamespaces = DEFAULT_SHARED,
    scheduler_name: SchedulerName = SCHEDULER,
    output: Output = None,
) -> None:
    """Say why a pod, a workload or an account's pods were changed, are refused, or are waiting."""
    given, _, name = subject.rpartition("/")
    kind = _KINDS.get(given.lower().partition(".")[0] or "pod")
    if kind is None:
        raise BadInput(
            f"cannot explain a {given!r}: use one of pod, account, {', '.join(kinds.WORKLOADS).lower()}"
        )
    overlay, settings = Overlay(client), read_settings(shared_namespaces, scheduler_name)
    namespace = namespace or client.namespace
    if kind == "Account":
        lines = await _explain_account(overlay, client, name, settings)
    elif kind == "Pod":
        lines = await _explain_pod(overlay, client, name, namespace, settings)
    elif workload := await client.get(kinds.WORKLOADS[kind], name, namespace):
        lines = await _explain_workload(overlay, client, workload, settings)
    else:
        raise Refused(f"there is no {kind} {name!r} in {namespace}")
    if overlay.hidden:
        places = ", ".join(sorted(overlay.hidden))
        lines.append(
            ("Note", f"you may not read ConfigMaps in {places}, so a ResourceLimit there looks absent")
        )
    if output:
        emit(
            {
                "subject": f"{kind}/{name}",
                "findings": [{"topic": topic, "text": text} for topic, text in lines],
            },
            output,
        )
        return
    say(f"{kind}/{name}" + ("" if kind == "Account" else f" in {namespace}"))
    for topic, text in lines:
        say(f"  {topic + ':':<15}{text}")
