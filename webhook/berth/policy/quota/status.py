"""What the status of an Account or a ResourceSet should say."""

from collections.abc import Collection

from berth.model.account import Account, Plan, PlanSpec
from berth.model.names import PODS, RESOURCE_CLAIMS, SIZES, STORAGE, VOLUME_CLAIMS
from berth.model.quantity import Amounts
from berth.model.resource_set import ResourceSet
from berth.model.status import Status
from berth.policy.quota.caps import summary

# Of the names that have no cap of their own, which tenants choose.
MAX_UNCAPPED = 64
_OF_EVERY_POD = (*SIZES, PODS)


def account_status(account: Account, plan: Plan | None, namespaces: Collection[str], used: Amounts) -> Status:
    allowance = account.spec.allowance(plan) if plan else PlanSpec()
    hard = allowance.total
    chosen = used.keys() & {*hard, STORAGE, VOLUME_CLAIMS, RESOURCE_CLAIMS}
    uncapped = sorted(used.keys() - {*_OF_EVERY_POD, *chosen})[:MAX_UNCAPPED]
    # An empty map would read as unknown.
    shown = {name: used.get(name, 0) for name in (*_OF_EVERY_POD, *sorted(chosen), *uncapped)}
    return Status().but(
        used=shown, hard=hard, scope=tuple(sorted(namespaces)), summary=summary(allowance, used)
    )


def set_status(resource_set: ResourceSet, held: Amounts) -> Status:
    """A set that nothing was ever drawn from needs none, and most hosts are such."""
    used = {name: held.get(name, 0) for name in sorted(resource_set.entries)}
    if resource_set.status == Status() and not any(used.values()):
        return resource_set.status
    return Status().but(used=used, scope=tuple(used))
