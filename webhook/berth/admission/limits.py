"""Admitting a ResourceLimit: it must be valid, and whoever changes one hears whose pods it would stop."""

import asyncio
from collections import defaultdict

from berth.admission.review import Request, Response, allowed, invalid
from berth.cluster.cache import Cache
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, limit_in_force, resolve_account
from berth.ledger.usage import AccountUsage
from berth.model.core import Node
from berth.model.formats import MAX_LISTED
from berth.model.quantity import Amounts
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.policy.forecast.limit_change import limit_dead_ends, limit_violations
from berth.policy.queue.dead_ends import Offers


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
