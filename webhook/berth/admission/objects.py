"""Admitting Berth's own objects: Accounts, Plans, ResourceSets and ResourceLimits."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from berth.admission.review import Request, Response, allowed, invalid
from berth.cluster import kinds
from berth.cluster.accounts import remove_placeholder
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, limit_in_force, resolve_account
from berth.cluster.trimming import without_last_applied
from berth.ledger.accounts import AccountLedger
from berth.ledger.replacements import Footprints
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, Plan
from berth.model.base import Key
from berth.model.core import Node
from berth.model.formats import MAX_LISTED
from berth.model.quantity import Amounts
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.resource_set import ResourceSet
from berth.policy.forecast.limit_change import limit_dead_ends, limit_violations
from berth.policy.queue.dead_ends import Offer, Offers, offers_in
from berth.policy.queue.fit import name_conflicts


@dataclass
class AccountAdmission:
    client: Client
    ledger: AccountLedger

    async def validate(self, request: Request[Account]) -> Response:
        old, new = request.old_object, request.object
        if request.dry_run:
            return allowed()
        if old and old.version and old.spec != new.spec:
            await self.ledger.announce_change(old)
        # The API server looks for an Account of the same name only after this call.
        elif not (old or new.is_placeholder) and await remove_placeholder(self.client, new.name):
            return allowed(
                [f"This replaces the Account {new.name!r} that Berth had opened on the default plan"]
            )
        return allowed()


@dataclass
class PlanAdmission:
    footprints: Footprints

    async def validate(self, request: Request[Plan]) -> Response:
        """Admits a new or edited Plan, and warns of the accounts that the change puts over their plan."""
        plan, overruns, causes = request.object, self.footprints.overruns, {}
        for account in list(self.footprints.policies.accounts.items.values()):
            if account.spec.plan == plan.name:
                if (found := overruns(account, plan)) and not overruns(account, request.old_object):
                    causes[account.name] = found[0]
                await asyncio.sleep(0)  # Pods are being admitted meanwhile.
        if not causes:
            return allowed()
        summary = (
            f"This puts {len(causes)} account(s) over the plan. Their pods keep running until berth account "
            "trim evicts them"
        )
        examples = [f"Account {name!r}: {causes[name]}" for name in sorted(causes)[:MAX_LISTED]]
        return allowed([summary, *examples])


class ResourceSetAdmission:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, kinds.RESOURCE_SETS, without_last_applied)
        self.published: dict[str, dict[str, Offer]] = {}
        """What the ResourceSets publish, by resource name and then by the set's name."""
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


@dataclass
class LimitAdmission:
    policies: PolicyCache
    usage: AccountUsage
    nodes: Cache[Node, Node]
    offers: Offers
    settings: Settings

    async def validate(self, request: Request[LimitConfigMap]) -> Response:
        new, old = request.object, request.old_object
        if errors := new.errors():
            return invalid(f"{new.name} is not a valid ResourceLimit: {'; '.join(errors)}")
        if not (old and isinstance(new.limit, ResourceLimit)) or new.limit == old.limit:
            return allowed()
        return allowed(await self._warnings(new.limit))

    async def _servers(self, limit: ResourceLimit) -> dict[str | None, list[Amounts]]:
        """The container limits of the running MCP servers that use the ResourceLimit `limit`, by account.

        For a ResourceLimit outside the shared namespaces, only its own namespace is searched.
        """
        home, found = limit.source.namespace, defaultdict[str | None, list[Amounts]](list)
        is_shared = self.policies.is_shared(home)
        for namespace in [key.name for key in self.policies.namespaces.items] if is_shared else [home]:
            pods = (self.usage.pods.items[key].sized for key in self.usage.pods.keys_of(namespace))
            if servers := [pod.server for pod in pods if pod and pod.limit == limit.name]:
                current = await limit_in_force(self.policies, limit.name, namespace, self.settings)
                if current and current.source == limit.source:
                    found[self.policies.account_of(namespace)] += servers
                await asyncio.sleep(0)  # Pods are being admitted meanwhile.
        return found

    async def _warnings(self, limit: ResourceLimit) -> list[str]:
        by_account, refused = await self._servers(limit), []
        for account, servers in by_account.items():
            policy = await resolve_account(self.policies, account, self.settings)
            if violation := next(
                limit_violations(limit, policy, self.usage.used(account or ""), servers), None
            ):
                refused.append(
                    f"Pods of account {account!r} would be refused when made again. {violation.message}"
                )
            await asyncio.sleep(0)
        warnings = sorted(refused)[:MAX_LISTED]
        if len(refused) > len(warnings):
            warnings.append(f"So would those of {len(refused) - len(warnings)} more account(s)")
        nodes = [] if await self.policies.has_autoscaler() else list(self.nodes.items.values())
        warnings += limit_dead_ends(limit, nodes, self.offers)
        if warnings and (count := sum(map(len, by_account.values()))):
            warnings.append(
                f"{count} running pod(s) have this limit. berth limit update --dry-run lists their workloads"
            )
        return warnings
