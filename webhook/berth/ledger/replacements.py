"""The accounts' surge records, and what each account is charged apart from its replacement pods."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from berth.cluster import kinds
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, ignoring
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.journals import INTENT_SECONDS
from berth.ledger.usage import AccountUsage
from berth.model.account import Account, Plan, PlanSpec
from berth.model.base import Key, Object
from berth.model.charged import Charged
from berth.model.quantity import Amounts
from berth.model.surge import SURGE_LABEL, SURGE_PREFIX, Pair, SurgeRecord, read_surge_record
from berth.policy.quota import surge
from berth.policy.quota.over_plan import Footprint, overruns
from berth.policy.quota.surge import NoSurge, Successor

_RECORDS = kinds.LEASES.read_as(Object)


def is_young(pair: Pair) -> bool:
    """Whether the pair's replacement pod was admitted so recently that the API server may still store it.

    The time includes a margin for clock skew.
    """
    return time.time() < max(pair.admitted_at, pair.lent_at) + 2 * INTENT_SECONDS


class Replacements:
    """Reads and writes the accounts' surge records, which list the pods admitted above a plan in rollouts.

    Writes are conditional on the resourceVersion, so one replica cannot overwrite another's change.
    """

    def __init__(self, client: Client, policies: PolicyCache, usage: AccountUsage) -> None:
        self._client = client
        self._policies = policies
        self._usage = usage
        self._namespace = client.system_namespace
        self.records = Cache(
            client,
            _RECORDS,
            read_surge_record,
            name="surge",
            namespace=self._namespace,
            labelSelector=f"{SURGE_LABEL}=true",
        )

    def cached(self, account: str) -> SurgeRecord:
        return self.records.get(SURGE_PREFIX + account, self._namespace) or SurgeRecord()

    async def read(self, account: str) -> SurgeRecord:
        lease = await self._client.get(_RECORDS, SURGE_PREFIX + account, self._namespace)
        return read_surge_record(lease) if lease else SurgeRecord()

    async def write(self, account: str, record: SurgeRecord) -> bool:
        """Store an account's surge record, or delete a blank one. False if another write came first."""
        lease = _RECORDS.manifest(record.metadata(account) | {"namespace": self._namespace})
        with ignoring(CONFLICT):
            if not record.is_blank(time.time()):
                await (self._client.replace if record.version else self._client.create)(_RECORDS, lease)
            else:
                key, unchanged = Key(self._namespace, SURGE_PREFIX + account), str(record.version)
                await self._client.delete(_RECORDS, key, preconditions={"resourceVersion": unchanged})
            return True
        return False

    def counted(self, account: str, pairs: Iterable[Pair]) -> surge.Counted:
        """The pods that the account is charged for in the namespaces of `pairs`, by UID."""
        pods = self._usage.pods
        return {
            pod.uid: pod
            for namespace in {pair.lineage.namespace for pair in pairs}
            if self._policies.account_of(namespace) == account
            for key in pods.keys_of(namespace)
            if (pod := pods.items[key]).amounts
        }

    def may_be_coming(self, pair: Pair) -> bool:
        """Whether the pair's new pod may still be created: it was admitted recently, and was not seen to end.

        This estimate is for a process that does not watch the journals, such as the controller.
        """
        return is_young(pair) and pair.uid not in self._usage.pods.gone

    def settled(self, account: str, record: SurgeRecord, is_coming: Callable[[Pair], bool]) -> SurgeRecord:
        """Return the surge record without the finished replacements, whose new pod or an old pod is gone.

        `is_coming` says whether a pair's new pod, though not in the cache, may still be created.
        """

        def is_late(pair: Pair) -> bool:
            return self._usage.pods.position_of(pair.lineage.namespace) < pair.pods_version

        counted = self.counted(account, record.pairs)
        return surge.keeping(record, surge.still_open(record.pairs, counted, is_late, is_coming), time.time())

    def pair_up(
        self,
        account: str,
        plan: PlanSpec,
        new: Successor,
        used: Amounts,
        record: SurgeRecord,
        is_repaid: bool,
    ) -> SurgeRecord | NoSurge | None:
        """Try to admit the pod `new` above the plan as a replacement, and return the surge record to store.

        Return a NoSurge with the reason if that is refused, or None if surge does not apply or the pod's name
        is taken. `record` must come from `settled`. `surge.pair_up` has the rules.
        """
        namespace = new.lineage.namespace
        # Under a name that is taken, `used` would lack a pod that the pairs count on.
        if self._usage.pods.get(new.name, namespace):
            return None
        siblings = (pod for _, pod in self._usage.pods_of(namespace, new.lineage.workload))
        paired = self.counted(account, record.pairs)
        return surge.pair_up(new, siblings, record, paired, plan, used, time.time(), is_repaid)


@dataclass
class Footprints:
    """Looks up an account's pods and charges in the caches, to compare them with a plan."""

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
        """Describe each way in which the account exceeds `plan` with its overrides. Empty with no plan."""
        return overruns(account.spec.allowance(plan), self.of(account.name)) if plan else []
