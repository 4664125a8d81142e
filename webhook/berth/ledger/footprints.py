"""Each account's pods and footprint, by the caches."""

from dataclasses import dataclass

from berth.cluster.policy_cache import PolicyCache
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, Plan
from berth.model.base import Key
from berth.model.charged import Charged
from berth.policy.quota.over_plan import Footprint, overruns


@dataclass
class Footprints:
    policies: PolicyCache
    usage: AccountUsage
    replacements: Replacements

    def pods_of(self, account: str) -> dict[Key, Charged]:
        pods, namespaces = self.usage.pods, self.policies.namespaces_of(account)
        return {key: pods.items[key] for namespace in namespaces for key in pods.keys_of(namespace)}

    def of(self, account: str) -> Footprint:
        pairs = self.replacements.cached(account).pairs
        return Footprint.of(self.usage.used(account), self.pods_of(account), pairs)

    def overruns(self, account: Account, plan: Plan | None) -> list[str]:
        """Says how the account is over `plan`, with its overrides applied. A missing plan has no caps."""
        return overruns(account.spec.allowance(plan), self.of(account.name)) if plan else []
