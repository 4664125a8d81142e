"""Admitting ResourceSets: the rule about names spans objects, which a CRD's schema cannot."""

from berth.admission.review import Request, Response, allowed, invalid
from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.trimming import without_last_applied
from berth.model.base import Key
from berth.model.resource_set import ResourceSet
from berth.policy.queue.dead_ends import Offer, offers_in
from berth.policy.queue.fit import name_conflicts


class ResourceSetAdmission:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, kinds.RESOURCE_SETS, without_last_applied)
        self.published: dict[str, dict[str, Offer]] = {}
        """By resource, then by set."""
        self.cache.listen(self._count)

    def _count(self, key: Key, old: ResourceSet | None, new: ResourceSet | None) -> None:
        offers = offers_in(new) if new else {}
        for name, offer in offers.items():
            self.published.setdefault(name, {})[key.name] = offer
        for name in (old.entries.keys() if old else set()) - offers.keys():
            del self.published[name][key.name]
            if not self.published[name]:
                del self.published[name]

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
