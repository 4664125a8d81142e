"""Bringing running pods up to date with their ResourceLimit, with the caller's own rights."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import computed_field

from berth.api.common.dry_run import is_inconclusive, try_successor
from berth.api.common.overlay import Overlay
from berth.api.limits.plan import SyncStep, Task
from berth.cluster import kinds
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import MISSING, ApiError, ignoring
from berth.cluster.resolve import Settings, Standings
from berth.model.names import APPLIED_ANNOTATION, POD_LEVEL_RESOURCES
from berth.model.pod import Container, Pod, Resources
from berth.model.resource_limit import ResourceLimit
from berth.model.result import Result
from berth.model.workload import Workload
from berth.policy.injection.server import server_of, size_server
from berth.policy.pod_policy import PodPolicy
from berth.policy.symptoms import resize_symptom, symptoms
from berth.runtime.waiting import a_few_at_a_time

POLL_SECONDS = 0.5
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
# The kubelet tries these again at once. It has another word for them when they keep happening.
_FIRST_FAILURES = ("ErrImagePull", "Error")


@dataclass(frozen=True)
class LimitSync(Result):
    name: str | None
    """The ResourceLimit's name, or None for a sync of the pods that bypassed admission."""
    steps: tuple[SyncStep, ...]
    dry_run: bool

    @computed_field  # type: ignore[prop-decorator]
    @property
    def succeeded(self) -> bool:
        """Whether no step failed. A skipped step, with the outcome `left`, does not count as failed."""
        return all(step.outcome != "failed" for step in self.steps)


class _Failed(Exception):
    """A resize or restart failed to bring a workload's pods up to date with their ResourceLimit."""


class _NotInPlace(_Failed):
    """Raised when an in-place resize left the pod as it was, so a restart may still apply the new size."""


def _sizes(resources: Resources) -> Resources:
    requests, limits = (
        {name: side[name] for name in POD_LEVEL_RESOURCES if name in side}
        for side in (resources.requests, resources.limits)
    )
    return Resources().but(requests=requests, limits=limits)


@dataclass(frozen=True)
class Syncer:
    client: Client
    settings: Settings
    limit: ResourceLimit | None
    seconds: float
    on_step: Callable[[SyncStep], None]

    async def run(self, tasks: Sequence[Task], parallel: int, *, keep_going: bool) -> tuple[SyncStep, ...]:
        """Carries out the tasks of a sync, and returns each one's step with its outcome.

        The first task runs alone. After that, up to `parallel` accounts proceed at once, each with one task
        at a time, because an account's tasks share its room.
        """
        steps = [task.step for task in tasks]
        has_failed = False

        async def in_turn(indices: list[int]) -> None:
            nonlocal has_failed
            for index in indices:
                if has_failed and not keep_going:
                    steps[index] = replace(steps[index], outcome="planned")
                    continue
                steps[index] = await self._carry_out(tasks[index])
                has_failed |= steps[index].outcome == "failed"
                self.on_step(steps[index])

        due = [index for index, step in enumerate(steps) if step.outcome != "left"]
        by_account = defaultdict(list)
        for index in due[1:]:
            by_account[tasks[index].account].append(index)
        await in_turn(due[:1])
        await a_few_at_a_time(in_turn, by_account.values(), parallel)
        return tuple(steps)

    async def _carry_out(self, task: Task) -> SyncStep:
        step = task.step
        if step.outcome == "failed":
            return step
        try:
            if step.action == "resize":
                try:
                    for pod in task.pods:
                        await self._resize(pod)
                    return replace(step, outcome="done")
                except _NotInPlace as error:
                    if task.workload is None or task.restart_obstacle:
                        raise
                    step = replace(step, action="restart", message=str(error))
            assert task.workload, "only a workload that can be restarted is planned so"
            await self._restart(task.workload, task.pods)
        except (_Failed, ApiError) as error:
            return replace(step, outcome="failed", message=str(error))
        return replace(step, outcome="done")

    async def _until(self, is_done: Callable[[], Awaitable[bool]]) -> bool:
        deadline = time.monotonic() + self.seconds
        while not await is_done():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    async def _set_size(self, pod: Pod, server: Container) -> None:
        container = {"name": server.name, "resources": _sizes(server.resources).to_json()}
        changes = {"metadata": {"uid": pod.metadata.uid}, "spec": {"containers": [container]}}
        await self.client.patch(kinds.PODS, pod.key, changes, "resize", content_type=STRATEGIC_PATCH)

    async def _resize(self, pod: Pod) -> None:
        assert self.limit, "only the sync of a limit plans a resize"
        server = server_of(size_server(pod, self.limit)[0])
        applied = {"annotations": {APPLIED_ANNOTATION: f"{self.limit.name}@{self.limit.digest}"}}
        try:
            await self._set_size(pod, server)
        except ApiError as error:
            if error.is_missing:
                return  # Its successor has the present limit.
            if error.is_invalid:
                raise _NotInPlace(f"{pod.name} cannot be resized: {error}") from None
            raise

        async def is_resized() -> bool:
            now = await self.client.get(kinds.REPORTED_PODS, pod.name, pod.metadata.namespace)
            if now is None or now.metadata.uid != pod.metadata.uid or now.is_finished:
                return True
            if (symptom := resize_symptom(now)) and symptom.reason == "ResizeInfeasible":
                raise _NotInPlace(f"the node of {pod.name} is too small for that size")
            running = (_sizes(status.resources) for status in now.containers if status.name == server.name)
            if any(sizes.limits and sizes != _sizes(server.resources) for sizes in running):
                return False
            with ignoring(MISSING):
                await self.client.patch(
                    kinds.PODS, pod.key, {"metadata": applied | {"uid": now.metadata.uid}}
                )
            return True

        try:
            if not await self._until(is_resized):
                raise _NotInPlace(f"the node of {pod.name} did not resize it within {self.seconds:g} s")
        except _NotInPlace:
            # Else the account would go on paying for the larger of the two sizes.
            await self._set_size(pod, server_of(pod))
            raise

    async def _restart(self, workload: Workload, outdated: Sequence[Pod]) -> None:
        error = await try_successor(self.client, workload, outdated[0], {})
        if error and not is_inconclusive(error):
            raise _Failed(f"it was not restarted, since its next pod would be refused: {error}")
        kind, namespace = kinds.WORKLOADS[workload.kind], workload.metadata.namespace
        old = {pod.metadata.uid for pod in outdated}
        stamp = {"annotations": {_RESTARTED_AT: (restarted_at := datetime.now(UTC).isoformat())}}
        await self.client.patch(kind, workload.key, {"spec": {"template": {"metadata": stamp}}})

        async def is_rolled_out() -> bool:
            standings = Standings(Overlay(self.client), self.settings)
            now = await self.client.get(kind, workload.name, namespace)
            pods = [
                pod
                async for pod in self.client.each(kinds.REPORTED_PODS, namespace)
                if pod.workload == workload.title and not pod.metadata.deletion_timestamp
            ]
            for pod in (pod for pod in pods if pod.metadata.annotations.get(_RESTARTED_AT) == restarted_at):
                if any(await standings.of(pod)):
                    raise _Failed(
                        f"its new pod is not up to date either. Run: berth explain -n {namespace} {pod.name}"
                    )
                for symptom in symptoms(pod, PodPolicy(limit=self.limit)):
                    if symptom.reason not in _FIRST_FAILURES:
                        raise _Failed(f"{pod.name}: {symptom.cause}")
            if now is None:
                return True
            wanted = now.status.desired_number_scheduled if workload.replicas is None else now.spec.replicas
            ready = sum(pod.is_ready and not pod.is_finished for pod in pods)
            return ready >= wanted and all(pod.metadata.uid not in old or pod.is_finished for pod in pods)

        if not await self._until(is_rolled_out):
            raise _Failed(
                f"its new pods are not all ready after {self.seconds:g} s. "
                f"Run: berth explain -n {namespace} {workload.title.lower()}"
            )
