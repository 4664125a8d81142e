"""Suspending and resuming an account. The controller ends its pods, and wakes its workloads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from berth.api.accounts.spec import STORED_ACCOUNTS
from berth.api.accounts.writes import check_not_closing
from berth.api.common.overlay import Overlay
from berth.api.common.quota import require_account
from berth.cluster import kinds
from berth.cluster.accounts import namespaces_naming
from berth.cluster.client import Client
from berth.cluster.resolve import enforcement_mode
from berth.model.base import Key
from berth.model.pod import UNFINISHED, Pod
from berth.model.result import Result, named
from berth.model.workload import Job

_JOBS = kinds.WORKLOADS["Job"].read_as(Job)


@dataclass(frozen=True)
class EndedPod(Result):
    namespace: str
    pod: str
    workload: str
    lost_because: str | None
    """Why nothing will make this pod again, or None if its controller will."""


@dataclass(frozen=True)
class Suspension(Result):
    name: Annotated[str, named("accountId")]
    outcome: Literal["suspended", "resumed", "unchanged"]
    pods: tuple[EndedPod, ...]
    """The pods that the controller is to end. A resume has none."""
    warnings: tuple[str, ...]
    dry_run: bool


async def live_pods(client: Client, namespaces: Iterable[str]) -> list[Pod]:
    return [
        pod
        for namespace in namespaces
        async for pod in client.each(kinds.PODS, namespace, fieldSelector=UNFINISHED)
        if not pod.metadata.deletion_timestamp
    ]


def _job_of(pod: Pod) -> Key | None:
    owner = pod.controller
    return Key(pod.metadata.namespace, owner.name) if owner and owner.kind == "Job" else None


async def as_ended(client: Client, pods: Sequence[Pod]) -> tuple[EndedPod, ...]:
    """Describes each of `pods`, with the reason if nothing would recreate it after all of them were ended."""
    losses = Counter(filter(None, map(_job_of, pods)))
    failing = {
        job.key
        for namespace in {key.namespace for key in losses}
        async for job in client.each(_JOBS, namespace)
        if job.fails_after_disruptions(losses[job.key])
    }

    def lost_because(pod: Pod) -> str | None:
        if _job_of(pod) in failing:
            return "its Job fails for good, by its backoffLimit or its podFailurePolicy"
        return "it has no controller" if pod.workload.startswith("Pod/") else None

    return tuple(EndedPod(*pod.key, pod.workload, lost_because(pod)) for pod in pods)


async def set_suspended(client: Client, name: str, *, suspended: bool, dry_run: bool = False) -> Suspension:
    account = await require_account(client, STORED_ACCOUNTS, name)
    if not suspended:
        await check_not_closing(client, account)
    pods = await live_pods(client, await namespaces_naming(client, name)) if suspended else []
    ended, warnings = await as_ended(client, pods), []
    if suspended and await enforcement_mode(Overlay(client)) == "off":
        warnings.append("enforcement is off, so Berth neither refuses nor ends pods until it is on again")
    # A CRD that lacks the field would otherwise drop it without a word.
    options: dict[str, Any] = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
    await client.patch(STORED_ACCOUNTS, account.key, {"spec": {"suspended": suspended or None}}, **options)
    is_same = account.spec.get("suspended", False) == suspended
    outcome: Literal["suspended", "resumed"] = "suspended" if suspended else "resumed"
    return Suspension(name, "unchanged" if is_same else outcome, ended, tuple(warnings), dry_run)
