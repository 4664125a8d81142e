"""Tests a recommended size by simulated admission and a dry run, and builds the command that applies it."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from berth.api.common.dry_run import Sizes, is_inconclusive, try_successor
from berth.api.common.overlay import Overlay
from berth.api.common.simulation import Simulation
from berth.api.common.wording import describe_unlisted
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.model.formats import format_limit, format_usage
from berth.model.names import SIZES
from berth.model.pod import Container, Pod
from berth.model.quantity import format_quantity
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.workload import Workload
from berth.policy.injection.standing import before_injection
from berth.usage.rightsizing.containers import WorkloadContainer
from berth.usage.rules import as_amounts, container_limits


class Unsafe(Exception):
    """Raised when the command for a recommended size would not produce that size, or would do harm."""


class Untried(Exception):
    """Raised when a resize would end a pod, and a dry run could not tell if its replacement is admitted."""


def _next_pod(source: Workload, present: Pod) -> Pod:
    """Returns the workload's pod template, plus the injected containers that only the pod `present` has."""
    spec = source.pod.spec
    own = {container.name for container in spec.all_containers}
    added = (container for container in present.spec.running_containers if container.name not in own)
    return source.pod.with_spec(containers=(*spec.containers, *added))


@dataclass
class Trials:
    """Checks recommended sizes by simulating admission, and builds the commands that apply them.

    The user may run any of those commands, in any order. So a size that grows takes room from the sizes
    checked later, and one that shrinks frees none for them.
    """

    client: Client
    overlay: Overlay
    simulation: Simulation
    changed: set[tuple[str, str]] = field(default_factory=set)
    """The namespace and KIND/NAME of each workload that an earlier recommended command changes."""

    async def _try(
        self, remade: Sequence[tuple[WorkloadContainer, Workload]], size: Mapping[str, int], stated: Sizes
    ) -> None:
        """Raises Unsafe unless each workload in `remade` would run with the limits `size` on its container.

        The workload's other containers must keep their limits. `stated` is the requests and limits that the
        command writes to the template. Raises Untried if a dry run gives no verdict.
        """
        simulation, grows = await self.simulation.without([]), False
        for user, workload in remade:
            if (user.namespace, user.workload) in self.changed:
                raise Unsafe(f"other advice changes {user.workload}. Follow that first, and ask again")
            result = await simulation.forecast(workload)
            # Only a DaemonSet's room depends on the nodes.
            spared = {"Node", "ResourceSet"} if workload.replicas is not None else set()
            if not workload.pod.spec.runtime_class_name:
                spared.add("RuntimeClass")
            if unlisted := self.overlay.unlisted - spared:
                raise Unsafe(describe_unlisted(unlisted))
            if warnings := result.warnings():
                raise Unsafe(warnings[0].removesuffix("."))
            present = container_limits(user.pod)
            grows |= any(value > present[user.name][name] for name, value in size.items())
            for name, limits in container_limits(result.pod).items():
                wanted = {**present.get(name, limits), **(size if name == user.name else {})}
                if wrong := next(
                    (resource for resource in SIZES if limits[resource] != wanted[resource]), ""
                ):
                    got, meant = (format_usage(wrong, side[wrong]) for side in (limits, wanted))
                    raise Unsafe(
                        f"container {name!r} of {user.namespace}/{user.workload} would get {got} of {wrong}, "
                        f"not {meant}. State that limit in its manifest"
                    )
            if error := await try_successor(self.client, workload, user.pod, {user.name: stated}):
                successor = f"the next pod of {user.namespace}/{user.workload}"
                if is_inconclusive(error):
                    raise Untried(f"{successor} could not be tried: {error}")
                raise Unsafe(f"{successor} would be refused: {error}")
        self.changed |= {(user.namespace, user.workload) for user, _ in remade}
        if grows:
            self.simulation = simulation

    async def resize_workload(
        self, user: WorkloadContainer, source: Workload, size: Mapping[str, int]
    ) -> str:
        """Returns the `kubectl set resources` command that gives the container `user` the limits `size`.

        `source` is the container's workload. Raises Unsafe or Untried if the resized pods might not run. The
        command states the unchanged limits too, since a container's defaults depend on the limits that it
        sets.
        """
        if user.pod.spec.resources.limits:
            raise Unsafe("its pod has limits of its own, which are what is charged")
        limits = {SIZES[name]: value for name, value in as_amounts(size).items() if value}
        [now] = (container for container in user.pod.spec.all_containers if container.name == user.name)
        requests = {
            name: min(now.resources.requests.get(name, value), value) for name, value in limits.items()
        }

        def resized(container: Container) -> Container:
            if container.name != user.name:
                return container
            own = container.resources
            if any(own.limits.get(name, 0) not in (0, now.resources.limits.get(name)) for name in limits):
                raise Unsafe("its template and its pods have different limits. Finish that update first")
            return container.but(
                resources=own.but(limits=own.limits | limits, requests=own.requests | requests)
            )

        stated = {
            side: {name: format_limit(name, value) for name, value in amounts.items()}
            for side, amounts in (("limits", limits), ("requests", requests))
        }
        updated = source.with_template(_next_pod(source, user.pod).with_containers(resized))
        await self._try([(user, updated)], size, stated)
        words = ["kubectl", "set", "resources", user.workload.lower(), "-n", user.namespace]
        words.append(f"--containers={user.name}")
        for flag, amounts in stated.items():
            pairs = (f"{name}={text}" for name, text in amounts.items())
            words.append(f"--{flag}={','.join(pairs)}")
        return shlex.join(words)

    async def update_limit(
        self, limit: ResourceLimit, users: Sequence[WorkloadContainer], size: Mapping[str, int]
    ) -> str:
        """Returns the `berth limit update` command that sets a ResourceLimit to the amounts in `size`.

        `users` are the containers that the ResourceLimit sizes. Raises Unsafe if their pods would not run
        after the command, or Untried if a dry run could not tell.
        """
        flags, remade = {}, list[tuple[WorkloadContainer, Workload]]()
        for name, value in as_amounts(size).items():
            if limit.requests.get(SIZES[name], 0) > value:
                flags[SIZES[name]] = format_quantity(value)
            if limit.limits[SIZES[name]] != value:
                flags[f"{SIZES[name]}-limit"] = format_quantity(value)
        for user in users:
            if user.source:
                remade.append((user, user.source.with_template(_next_pod(user.source, user.pod))))
            else:
                remade += ((user, Workload.of_pod(before_injection(pod, limit))) for pod in user.running)
        stored = await self.overlay.get(kinds.LIMITS, limit.source.name, limit.source.namespace)
        assert stored, "the overlay keeps what it has read"
        data = stored.data | {flag.replace("-", "_"): text for flag, text in flags.items()}
        self.overlay.put(kinds.LIMITS, LimitConfigMap(metadata=stored.metadata, data=data))
        try:
            # The dry run gets the limit as it is stored. `limit sync` tries the new size before a restart.
            await self._try(remade, size, {})
        finally:
            self.overlay.put(kinds.LIMITS, stored)
        words = ["berth", "limit", "update", limit.name, "-n", limit.source.namespace]
        return shlex.join([*words, *(f"--{flag}={text}" for flag, text in flags.items())])
