"""Admitting Berth's own objects: Accounts, ResourceSets and ResourceLimits."""

import asyncio
from collections import defaultdict

from berth.admission.review import Request, Response, allowed, invalid
from berth.cluster import kinds
from berth.cluster.accounts import remove_placeholder
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, limit_in_force, resolve_account
from berth.cluster.trimming import without_last_applied
from berth.ledger.accounts import AccountLedger
from berth.ledger.usage import AccountUsage
from berth.model.account import Account
from berth.model.base import Key
from berth.model.core import Node
from berth.model.formats import MAX_LISTED
from berth.model.quantity import Amounts
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.resource_set import ResourceSet
from berth.policy.forecast.limit_change import limit_dead_ends, limit_violations
from berth.policy.queue.dead_ends import Offer, Offers, offers_in
from berth.policy.queue.fit import name_conflicts


class AccountAdmission:
    def __init__(self, client: Client, ledger: AccountLedger) -> None:
        self._client = client
        self._ledger = ledger

    async def validate(self, request: Request[Account]) -> Response:
        old, new = request.old_object, request.object
        if request.dry_run:
            return allowed()
        if old and old.version and old.spec != new.spec:
            await self._ledger.announce_change(old)
        # The API server looks for an Account of the same name only after this call.
        elif not (old or new.is_placeholder) and await remove_placeholder(self._client, new.name):
            return allowed(
                [f"This replaces the Account {new.name!r} that Berth had opened on the default plan"]
            )
        return allowed()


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


class LimitAdmission:
    def __init__(
        self,
        policies: PolicyCache,
        usage: AccountUsage,
        nodes: Cache[Node, Node],
        offers: Offers,
        settings: Settings,
    ) -> None:
        self._policies = policies
        self._usage = usage
        self._nodes = nodes
        self._offers = offers
        self._settings = settings

    async def validate(self, request: Request[LimitConfigMap]) -> Response:
        new, old = request.object, request.old_object
        if errors := new.errors():
            return invalid(f"{new.name} is not a valid ResourceLimit: {'; '.join(errors)}")
        if not (old and isinstance(new.limit, ResourceLimit)) or new.limit == old.limit:
            return allowed()
        return allowed(await self._warnings(new.limit))

    async def _servers(self, limit: ResourceLimit) -> dict[str | None, list[Amounts]]:
        """By account. A tenant's own limit reaches one namespace, and so tells it of no other."""
        home, found = limit.source.namespace, defaultdict[str | None, list[Amounts]](list)
        is_shared = self._policies.is_shared(home)
        for namespace in [key.name for key in self._policies.namespaces.items] if is_shared else [home]:
            pods = (self._usage.pods.items[key].sized for key in self._usage.pods.keys_of(namespace))
            if servers := [pod.server for pod in pods if pod and pod.limit == limit.name]:
                current = await limit_in_force(self._policies, limit.name, namespace, self._settings)
                if current and current.source == limit.source:
                    found[self._policies.account_of(namespace)] += servers
                await asyncio.sleep(0)  # Pods are being admitted meanwhile.
        return found

    async def _warnings(self, limit: ResourceLimit) -> list[str]:
        by_account, refused = await self._servers(limit), []
        for account, servers in by_account.items():
            policy = await resolve_account(self._policies, account, self._settings)
            if violation := next(
                limit_violations(limit, policy, self._usage.used(account or ""), servers), None
            ):
                refused.append(
                    f"Pods of account {account!r} would be refused when made again. {violation.message}"
                )
            await asyncio.sleep(0)
        warnings = sorted(refused)[:MAX_LISTED]
        if len(refused) > len(warnings):
            warnings.append(f"So would those of {len(refused) - len(warnings)} more account(s)")
        warnings += limit_dead_ends(limit, list(self._nodes.items.values()), self._offers)
        if warnings and (count := sum(map(len, by_account.values()))):
            warnings.append(
                f"{count} running pod(s) have this limit. berth limit update --dry-run lists their workloads"
            )
        return warnings
