"""`berth check`."""

import difflib
import time
from contextlib import AsyncExitStack
from typing import Annotated, Any

import yaml
from typer import Argument, Exit, Option

from webhook.api.simulation import Overlay, Simulation, labelled
from webhook.cli.base import BadInput, Namespace, checked, with_target
from webhook.cli.commands.serve import DEFAULT_SHARED, SchedulerName, SharedNamespaces, read_settings
from webhook.cli.files import read_manifests
from webhook.cli.inputs import Inputs, merge_labels, sort_documents
from webhook.cli.output import Format, Output, complain, emit, say
from webhook.cli.wording import describe_limit, describe_nodes, sizes
from webhook.cluster import kinds
from webhook.cluster.client import connect
from webhook.cluster.credentials import Target
from webhook.cluster.errors import unless_forbidden
from webhook.cluster.listing import Listing
from webhook.cluster.pools import read_pools
from webhook.cluster.resolve import Settings, resolve_account
from webhook.cluster.resources import snapshot_of
from webhook.model import core
from webhook.model.base import Metadata
from webhook.model.labels import check_object_name
from webhook.model.limit_schema import check_bytes
from webhook.model.names import CPU, DISK, MEMORY, SCHEDULER, SIZES
from webhook.model.pod import Container, Pod, PodSpec, Resources
from webhook.model.quantity import format_quantity, parse_size
from webhook.model.workload import Workload
from webhook.policy.charge import demand
from webhook.policy.injection.patch import json_patch
from webhook.policy.quota.caps import remaining
from webhook.policy.quota.forecast import Forecast, forecast
from webhook.policy.scheduling.fit import Snapshot
from webhook.policy.scheduling.nodes import Qualification, qualify
from webhook.runtime.shipped import shipped_plans

Size = Annotated[
    str | None, Option(help="With --account and no file: a container's limit.", show_default=False)
]


def _injected_part(pod: Pod) -> dict[str, Any]:
    whole = pod.to_json()
    annotations = {
        key: each for key, each in pod.metadata.annotations.items() if key.startswith("berth.mcp/")
    }
    return ({"metadata": {"annotations": annotations}} if annotations else {}) | {
        "spec": whole.get("spec", {})
    }


def _diff(result: Forecast) -> list[str]:
    before, after = (
        yaml.safe_dump(_injected_part(each)).splitlines()
        for each in (result.workload.pod, result.injection.pod)
    )
    # With all of its context, since a YAML line means little without its parents.
    return list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]


def _is_refused(result: Forecast) -> bool:
    return result.is_invalid or (bool(result.refusal) and not result.policy.observe)


def _as_data(result: Forecast, place: str, nodes: Qualification | None) -> dict[str, Any]:
    workload, policy = result.workload, result.policy
    left = remaining(policy.allowance, result.used_after) if policy.allowance else None
    warnings = [*result.injection.warnings, *result.warnings()[bool(result.refusal) :]]
    if workload.replicas is None and nodes is None:
        warnings.append(
            f"No Nodes are known, so {workload.title} is judged as one pod; add the Nodes to the files"
        )
    return {
        "kind": workload.kind,
        "namespace": workload.metadata.namespace,
        "name": workload.name,
        "source": place,
        "allowed": not _is_refused(result),
        "message": result.refusal,
        "replicas": result.replicas,
        "admitted": result.admitted,
        "account": policy.tenant and policy.tenant.name,
        "plan": policy.tenant and policy.tenant.spec.plan,
        "observe": policy.observe,
        "resourceLimit": policy.limit and policy.limit.name,
        "patch": json_patch(workload.pod, result.injection.pod),
        "pod": _injected_part(result.injection.pod),
        "warnings": warnings,
        "quotaLeft": left and {name: format_quantity(value) for name, value in left.items()},
        "nodes": nodes and nodes.passed,
    }


def _print(result: Forecast, place: str, nodes: Qualification | None, *, is_known: bool) -> None:
    workload, policy = result.workload, result.policy
    verdict = "would be refused under enforcement" if result.refusal and policy.observe else "refused"
    verdict = (
        f"{result.replicas - result.admitted} of {result.replicas} {verdict}"
        if result.refusal
        else "admitted"
    )
    verdict = "invalid" if result.is_invalid else verdict
    say(
        f"{workload.title} in {workload.metadata.namespace} ({place}): {verdict}",
        "red" if result.refusal else "green",
    )
    if result.refusal:
        say(f"  {result.refusal}")
    if policy.tenant:
        say(
            f"  Account: {policy.tenant.name}, on plan {policy.tenant.spec.plan}"
            + ", not enforced" * policy.observe
        )
    else:
        say(
            "  Account: none, so no quota"
            + ("" if is_known else ". The namespace is unknown: add it, or pass --account")
        )
    if policy.limit:
        say(f"  ResourceLimit: {describe_limit(policy)}")
    if policy.allowance:
        say(
            f"  Quota left after {result.admitted} pod(s): "
            f"{sizes(remaining(policy.allowance, result.used_after))}"
        )
    if nodes:
        say(f"  Nodes: {describe_nodes(nodes)}")
    for warning in _as_data(result, place, nodes)["warnings"]:
        say(f"  Warning: {warning}", "yellow")
    for line in _diff(result):
        say(f"  {line}", {"+": "green", "-": "red"}.get(line[0]))
    say()


async def _snapshot(overlay: Overlay) -> Snapshot | None:
    given = overlay.given(kinds.RESOURCE_SETS)
    found = await unless_forbidden(read_pools(Listing(overlay.client))) if overlay.client else None
    if found is None:
        return snapshot_of(given, {}, 0) if given else None
    return snapshot_of(list({each.name: each for each in (*found.sets, *given)}.values()), found.pods, 0)


async def _check_files(overlay: Overlay, inputs: Inputs, settings: Settings, output: Format | None) -> bool:
    nodes = await overlay.visible(kinds.NODES)
    simulation = Simulation(overlay, settings, nodes)
    results = [
        (await simulation.forecast(each, each.metadata.namespace), place) for each, place in inputs.workloads
    ]
    snapshot = (
        await _snapshot(overlay) if nodes and any(demand(each.injection.pod) for each, _ in results) else None
    )
    judged = [
        (each, place, None if nodes is None else qualify(each.injection.pod, nodes, snapshot, time.time()))
        for each, place in results
    ]
    allowed = not inputs.invalid_limits and not any(_is_refused(each) for each, _ in results)
    if overlay.hidden:
        hidden = f"you may not read ConfigMaps in {', '.join(sorted(overlay.hidden))}"
        if any(each.policy.reference and not each.policy.limit for each, _ in results):
            raise BadInput(f"a ResourceLimit cannot be looked up: {hidden}")
        inputs.notes.append(f"{hidden}, where a ResourceLimit of the same name would win")
    for note in inputs.notes:
        complain(f"warning: {note}")
    if output:
        limits = [
            {"name": each.name, "source": place, "errors": each.errors()}
            for each, place in inputs.invalid_limits
        ]
        emit(
            {"allowed": allowed, "workloads": [_as_data(*each) for each in judged], "invalidLimits": limits},
            output,
        )
        return allowed
    for limit, place in inputs.invalid_limits:
        say(
            f"ConfigMap/{limit.name} in {limit.metadata.namespace} ({place}): not a valid ResourceLimit",
            "red",
        )
        for error in [*limit.errors(), ""]:
            say(f"  {error}".rstrip())
    for result, place, qualified in judged:
        is_known = await overlay.get(kinds.NAMESPACES, result.workload.metadata.namespace) is not None
        _print(result, place, qualified, is_known=is_known)
    refused = sum(_is_refused(each) for each, _ in results)
    say(f"{len(results)} workload(s) checked, {refused} refused")
    return allowed


async def _check_size(overlay: Overlay, account: str, asked: dict[str, str], output: Format | None) -> bool:
    """Would one container of this size fit? Sizes that are left out are the plan's defaults."""
    limits = {SIZES[name]: checked(parse_size, text) for name, text in asked.items()}
    for name in asked.keys() - {CPU}:
        checked(check_bytes, limits[SIZES[name]])
    container = Container(name="main", resources=Resources().but(limits=limits))
    workload = Workload.of_pod(Pod(spec=PodSpec(containers=(container,))))
    policy = await resolve_account(overlay, account, Settings())
    result = forecast(workload, policy, await Simulation(overlay, Settings(), None).used(account), {}, None)
    left = remaining(policy.allowance, result.used_after) if policy.allowance else {}
    message = next(iter(result.warnings()), "") if policy.observe else result.refusal
    message = message or f"It fits, and would leave {sizes(left)}."
    if policy.tenant and (
        policy.tenant.spec.default_resource_limit or policy.tenant.spec.resource_limit_rules
    ):
        message += " The Account's ResourceLimits may give a pod another size: check its manifest with -f."
    if output:
        emit({"allowed": not _is_refused(result), "message": message}, output)
    else:
        say(message)
    return not _is_refused(result)


@with_target
async def check(
    target: Target,
    more: Annotated[list[str] | None, Argument(metavar="[FILE]...", show_default=False)] = None,
    files: Annotated[
        list[str] | None, Option("--filename", "-f", help="A file, a folder, or - for standard input.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Use no cluster: all that governs the pods is in the files.")
    ] = False,
    namespace: Namespace = None,
    account: Annotated[
        str | None, Option(help="Judge as if the namespaces belonged to this account.")
    ] = None,
    cpu: Size = None,
    memory: Size = None,
    disk: Size = None,
    shared_namespaces: SharedNamespaces = DEFAULT_SHARED,
    scheduler_name: SchedulerName = SCHEDULER,
    output: Output = None,
) -> None:
    """Show what would happen to pods and workloads. Exits with 1 if any replica would be refused."""
    names = [*(files or ()), *(more or ())]
    asked = {name: text for name, text in ((CPU, cpu), (MEMORY, memory), (DISK, disk)) if text is not None}
    if (asked or not names) and not account:
        raise BadInput("give -f FILE, or --account NAME with --cpu, --memory or --disk")
    documents = read_manifests(names) if names else []
    async with AsyncExitStack() as stack:
        client = None if offline else await stack.enter_async_context(connect(target))
        overlay = Overlay(client)
        for plan in shipped_plans() if offline else ():
            overlay.put(kinds.PLANS, plan)
        inputs = sort_documents(documents, overlay, namespace or (client.namespace if client else "default"))
        await merge_labels(overlay)
        if account and client and not await overlay.get(kinds.ACCOUNTS, checked(check_object_name, account)):
            complain(
                f"warning: there is no Account {account!r}; its first pod would open one on the plan free"
            )
        if asked and inputs.workloads:
            raise BadInput("give either workloads or --cpu, --memory and --disk, not both")
        if account and (asked or not names):
            allowed = await _check_size(overlay, account, asked, output)
        else:
            for name in {each.metadata.namespace for each, _ in inputs.workloads} if account else ():
                overlay.put(kinds.NAMESPACES, labelled(core.Namespace(metadata=Metadata(name=name)), account))
            allowed = await _check_files(
                overlay, inputs, read_settings(shared_namespaces, scheduler_name), output
            )
    if not allowed:
        raise Exit(1)
