"""Turning Kubernetes objects and command output into facts, by what the manual says of them."""

from dataclasses import replace
from datetime import datetime

from kubernetes.utils import parse_quantity

from tests.soak.observer import history as facts
from tests.soak.observer.history import UNITS, total

GIB = 2**30
_ASKS = "berth.mcp/asks"
_GATE = "berth.mcp/queue"


def amounts(quantities):
    return {name: parse_quantity(text) for name, text in (quantities or {}).items()}


def _largest(*parts):
    return {name: max(part.get(name, 0) for part in parts) for name in set().union(*parts)}


def _instant(text):
    return datetime.fromisoformat(text).timestamp()


def _side(holder, side):
    return amounts(holder.get("resources", {}).get(side))


def _in_plan_names(limits):
    renamed = {"disk" if name == "ephemeral-storage" else name: value for name, value in limits.items()}
    return dict(sorted(renamed.items()))


def _name(item):
    """With part of the UID, since a StatefulSet uses its pods' names again."""
    return f"{item['name']}#{item['uid'][:8]}"


def _controller(metadata):
    return next((owner for owner in metadata.get("ownerReferences", []) if owner.get("controller")), None)


def _workload(metadata):
    """The traffic labels everything of a workload with its name."""
    return f"{metadata['namespace']}/{metadata.get('labels', {}).get('app', metadata['name'])}"


def _asks(metadata):
    pairs = (pair.split("=") for pair in metadata.get("annotations", {}).get(_ASKS, "").split(",") if pair)
    return {UNITS + name.strip(): parse_quantity(count) for name, count in pairs}


def pod(item, account, before):
    """The traffic makes no init containers, so a pod's size is the sum of its containers'."""
    metadata, spec, status = item["metadata"], item["spec"], item["status"]
    overhead, asks = amounts(spec.get("overhead")), _asks(metadata)
    requests = total(_side(container, "requests") for container in spec["containers"])
    requests = _largest(requests, _side(spec, "requests"))
    limits = _largest(
        total(_side(container, "limits") for container in spec["containers"]),
        total(_side(container, "limits") for container in status.get("containerStatuses", [])),
        _side(spec, "limits"),
        requests,
        asks,
    )
    owner = _controller(metadata)
    owner = _name(owner) if owner else ""
    fact = facts.Pod(
        _name(metadata),
        account,
        charge=_in_plan_names(total([limits, overhead, {"pods": 1}])),
        requests=dict(total([requests, overhead, {"pods": 1}])),
        workload=_workload(metadata),
        owner=owner,
        revision=owner + metadata.get("labels", {}).get("controller-revision-hash", ""),
        node=spec.get("nodeName", ""),
        is_choosy="nodeSelector" in spec or spec["schedulerName"] not in ("default-scheduler", "berth"),
        is_granted=bool(asks) and {"name": _GATE} not in spec.get("schedulingGates", []),
        is_ready=any(
            (condition["type"], condition["status"]) == ("Ready", "True")
            for condition in status.get("conditions", [])
        ),
        # With no grace left, the kubelet has stopped it and only a finalizer keeps the object.
        is_finished=status["phase"] in ("Succeeded", "Failed")
        or metadata.get("deletionGracePeriodSeconds") == 0,
    )
    if before and before.is_terminating:
        return replace(fact, is_terminating=True, grace=before.grace, grace_ends=before.grace_ends)
    if deadline := metadata.get("deletionTimestamp"):
        grace = metadata["deletionGracePeriodSeconds"]
        return replace(fact, is_terminating=True, grace=grace, grace_ends=_instant(deadline))
    return fact


def _claim_charge(spec):
    return {"storage": _side(spec, "requests")["storage"], "persistentvolumeclaims": 1}


def claim(item, account, _):
    charge = _claim_charge(item["spec"])
    provided = amounts(item["status"].get("capacity")).get("storage", 0)
    return facts.Claim(_name(item["metadata"]), account, charge, provided)


def _wanted(item):
    spec, status = item["spec"], item["status"]
    if "deletionTimestamp" in item["metadata"]:
        return 0
    if "replicas" in spec:
        return spec["replicas"]
    # A Job whose pod has failed backs off by Kubernetes' own rules.
    if status.get("failed") or spec.get("suspend"):
        return 0
    return min(spec["parallelism"], spec["completions"] - status.get("succeeded", 0))


def owner(item, account, _):
    spec = item["spec"]["template"]["spec"]
    limits = [_side(container, "limits") for container in spec["containers"]]
    claims = [_claim_charge(template["spec"]) for template in item["spec"].get("volumeClaimTemplates", [])]
    return facts.Owner(
        _name(item["metadata"]),
        account,
        workload=_workload(item["metadata"]),
        wanted=_wanted(item),
        limits=_in_plan_names(total([*limits, *claims, {"pods": 1}])),
        runtime_class=spec.get("runtimeClassName", ""),
    )


def _terms(name, spec):
    return facts.Plan(
        name,
        total=amounts(spec.get("total")),
        per_container=amounts(spec.get("perContainer")),
        surge=spec.get("surge", {}),
        prices=amounts(spec.get("prices", {}).get("perHour")),
    )


def plan(item, *_):
    return _terms(item["metadata"]["name"], item["spec"])


def account(item, *_):
    name, spec = item["metadata"]["name"], item["spec"]
    overrides = _terms("", spec.get("overrides", {}))
    return facts.Account(name, name, spec["plan"], overrides, spec.get("suspended", False))


def node(item, *_):
    is_open = not (item["spec"].get("unschedulable") or item["spec"].get("taints"))
    return facts.Node(item["metadata"]["name"], "", amounts(item["status"].get("allocatable")), is_open)


def runtime_class(item, *_):
    return facts.RuntimeClass(item["metadata"]["name"], "", amounts(item.get("overhead", {}).get("podFixed")))


def pool(item, *_):
    units = {
        UNITS + name: parse_quantity(figures["value"]) - parse_quantity(figures.get("usedOutside", 0))
        for name, figures in item["spec"]["resources"].items()
    }
    return facts.Pool(item["metadata"]["name"], "", units, item["spec"]["type"] == "Host")


def expiry(item, account, _):
    return facts.Expiry(_name(item["involvedObject"]), account)


def failed_create(item, account, _):
    """A workload's controller gives the answer that it got in an Event, but without the status."""
    message = item["message"]
    is_error = "Internal error occurred" in message or "Berth failed" in message
    asked = f"a pod for {item['involvedObject']['name']} ({item['metadata']['uid'][:8]})"
    return facts.Reply(asked, account, 500 if is_error else 403, message)


def prediction(workload):
    """From one of the `workloads` of `berth check -o json`."""
    name = f"{workload['namespace']}/{workload['name']}"
    return facts.Prediction(name, workload["account"], workload["admitted"], bool(workload["nodes"]))


def bill(entry):
    """From one of the `accounts` of `berth bill -o json`."""
    seconds, cost = [], []
    for line in entry["lines"]:
        size = GIB if line["unit"].startswith("GiB") else 1
        seconds.append({line["resource"]: float(line["quantity"]) * 3600 * size})
        cost.append({line["resource"]: float(line["amount"] or 0)})
    since, through = _instant(entry["since"]), _instant(entry["through"])
    return facts.Bill(entry["account"], entry["account"], since, through, total(seconds), total(cost))
