"""Comparing stored pods with the policy in force, for commands and the controller alike."""

from collections.abc import AsyncIterator

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.resolve import Settings, resolve_namespace, resolve_within
from berth.cluster.source import Source
from berth.model.names import is_exempt
from berth.model.pod import Pod
from berth.policy.injection.standing import Standing, standing_of
from berth.policy.pod_policy import PodPolicy

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Standings:
    """Serves one pass over some pods, in which each namespace's policy is resolved once."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source = source
        self._settings = settings
        self._by_namespace: dict[str, PodPolicy] = {}

    async def of(self, pod: Pod) -> Standing:
        source, namespace = self._source, pod.metadata.namespace
        if is_exempt(namespace, source.system_namespace):
            return Standing()
        try:
            if namespace not in self._by_namespace:
                self._by_namespace[namespace] = await resolve_namespace(source, namespace, self._settings)
            policy = self._by_namespace[namespace]
            return standing_of(pod, await resolve_within(source, pod, namespace, policy, self._settings))
        except ApiError as error:
            if not error.is_invalid:
                raise
            return Standing()  # Its Account or Plan is unreadable, which must not end the work for others.

    async def read(self, client: Client, namespace: str) -> AsyncIterator[tuple[Pod, Standing]]:
        """The unfinished pods of one namespace, or of all if it is empty."""
        async for pod in client.each(kinds.PODS, namespace, fieldSelector=_UNFINISHED):
            yield pod, await self.of(pod)
