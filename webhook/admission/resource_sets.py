"""Admitting ResourceSets: the rule about names spans objects, which a CRD's schema cannot."""

from collections import Counter

from webhook.admission.review import Request, Response, allowed, invalid
from webhook.cluster import kinds
from webhook.cluster.cache import Cache
from webhook.cluster.client import Client
from webhook.cluster.trimming import without_last_applied
from webhook.model.base import Key
from webhook.model.resource_set import ResourceSet
from webhook.policy.scheduling.fit import name_conflicts


class ResourceSetAdmission:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, kinds.RESOURCE_SETS, without_last_applied)
        self.published: Counter[str] = Counter()
        """How many sets publish each resource."""
        self.cache.listen(self._count)

    def _count(self, _: Key, old: ResourceSet | None, new: ResourceSet | None) -> None:
        self.published += Counter(list(new.entries) if new else ())
        self.published -= Counter(list(old.entries) if old else ())

    async def validate(self, request: Request[ResourceSet]) -> Response:
        candidate, old = request.object, request.old_object
        had = old.spec.resources if old else {}
        added = {name: entry for name, entry in candidate.spec.resources.items() if name not in had}
        candidate = candidate.but(spec=candidate.spec.but(resources=added))
        # Thousands of hosts add the same few names. Only a name's first use, or a refusal, is worth a list.
        is_routine = not candidate.is_floating and all(name in self.published for name in candidate.entries)
        if not added or (is_routine and not name_conflicts(candidate, self.cache.items.values())):
            return allowed()
        conflicts = name_conflicts(candidate, await self._client.list(kinds.RESOURCE_SETS))
        return invalid("; ".join(conflicts)) if conflicts else allowed()
