"""The commands that apply advice. Every name in them is quoted for the shell."""

import shlex
from collections.abc import Mapping

from berth.model.formats import format_limit
from berth.model.names import SIZES
from berth.model.quantity import Amounts, format_quantity
from berth.model.resource_limit import ResourceLimit
from berth.usage.rightsizing.containers import WorkloadContainer
from berth.usage.rules import as_amounts

# The kinds whose pod template kubectl can change.
EDITABLE = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")


def _lowered_requests(requests: Amounts, limits: Amounts) -> Amounts:
    """Each is stated, since a request that is left out would rise to its limit."""
    return {
        name: min(requests[SIZES[name]], value) for name, value in limits.items() if SIZES[name] in requests
    }


def resize_workload(container: WorkloadContainer, changes: Mapping[str, int]) -> str:
    limits = as_amounts(changes)
    words = ["kubectl", "set", "resources", container.workload.lower(), "-n", container.namespace]
    words.append(f"--containers={container.name}")
    # Between its runs, a CronJob has no pod to tell its requests.
    requests = _lowered_requests(container.requests, limits) if container.running else limits
    for flag, amounts in (("limits", limits), ("requests", requests)):
        if amounts:
            pairs = (f"{SIZES[name]}={format_limit(name, value)}" for name, value in amounts.items())
            words.append(f"--{flag}={','.join(pairs)}")
    return shlex.join(words)


def update_limit(limit: ResourceLimit, changes: Mapping[str, int]) -> str:
    limits = as_amounts(changes)
    words = ["berth", "limit", "update", limit.name, "-n", limit.source.namespace]
    for name, value in limits.items():
        resource = SIZES[name]
        if limit.requests.get(resource, 0) > value:
            words += [f"--{resource}", format_quantity(value)]
        words += [f"--{resource}-limit", format_quantity(value)]
    return shlex.join(words)


def update_account(account: str, plan: str | None, overrides: Mapping[str, str]) -> str:
    flags = ["--plan", plan] if plan else [f"--override={path}={value}" for path, value in overrides.items()]
    return shlex.join(["berth", "account", "update", account, *flags])
