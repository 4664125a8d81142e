"""The extender's live view of the resource queue, which is kept up to date from the caches."""

import math
import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from berth.cluster import kinds
from berth.cluster.cache import Cache, config_map_cache
from berth.cluster.client import Client
from berth.cluster.gating import autoscaler_cache
from berth.cluster.policy_cache import DeviceClassCache
from berth.cluster.trimming import trimmed_namespace
from berth.ledger.pools import PoolLedger
from berth.model.base import Key
from berth.model.core import Lease, Namespace
from berth.model.names import RESOURCE_PREFIX, SCHEDULER_DEPLOYMENT
from berth.model.pod import Pod
from berth.model.quantity import UNIT
from berth.model.resource_set import MAX_VACANCIES, RECORD_KEY, RECORD_NAME, QueueRecord, Vacancy, read_record
from berth.policy.queue.contenders import Holders, QueueInputs, Standing, account_weights, queue_account
from berth.policy.queue.fit import Snapshot
from berth.policy.queue.idle import Idleness
from berth.policy.queue.nodes import Footprint, NodeRoom, SizedNode, present_footprint, site_of
from berth.policy.queue.passage import less_starting
from berth.policy.queue.pods import PoolPod, as_holder, pool_pod
from berth.policy.queue.queue import Queue, line_up
from berth.policy.queue.turns import Progress, Turns
from berth.policy.queue.vacancies import fill, stand_ins, vacancy_of
from berth.runtime.telemetry import Gauges, Reading
from berth.runtime.work_queue import repeat

# Time alone changes the queue: reports turn fresh or stale, turns run out, and holders become stuck.
TICK_SECONDS = 0.5
# A pod that the scheduler showed us is in the cache long before this, unless it has come and gone.
UNSEEN_SECONDS = 60
# Work that grows with the queue rests for this many times as long as it took.
REST = 5
WRITE_SECONDS = 0.5
RETRY_SECONDS = 10
_GAUGES = {
    "pool_idle": ("What is kept for one account's pod while another's could start on it", ("resource",))
}


def _is_held_here(lease: Lease) -> bool | None:
    """Returns True if the scheduler in this pod holds the leader Lease, and otherwise None.

    The Lease's holder identity starts with the host name, which all containers of a pod share.
    """
    return lease.spec.holder_identity.startswith(f"{socket.gethostname()}_") or None


def _as_held(pod: PoolPod | None) -> object:
    return (pod.uid, pod.node, pod.deadline) if pod and pod.held else None


class QueueState:
    def __init__(self, client: Client, pools: PoolLedger) -> None:
        self.pools = pools
        self.turns = Turns()
        self.vacancies: list[Vacancy] = []
        self.idleness = Idleness()
        self.room = NodeRoom()
        self.nodes = Cache(client, kinds.NODES.read_as(SizedNode), site_of)
        self.gauges = Gauges(_GAUGES, self._idle_units)
        self.namespaces = Cache(client, kinds.NAMESPACES, trimmed_namespace)
        self.is_active = False
        """Whether this replica serves the leading scheduler. A standby copies the leader's saved state."""
        self.latest = line_up(QueueInputs(Snapshot(0, {}, {}), (), Holders(), -math.inf))
        self.cost = 0.0
        """The CPU seconds that computing the `latest` queue took."""
        self._accounts = Cache(client, kinds.ACCOUNTS, lambda account: account.spec)
        self._plans = Cache(client, kinds.PLANS, lambda plan: plan.spec)
        self._autoscaler = autoscaler_cache(client)
        self._classes = DeviceClassCache(client)
        self._leadership = Cache(
            client,
            kinds.LEASES,
            _is_held_here,
            name="scheduler-lease",
            namespace=client.system_namespace,
            fieldSelector=f"metadata.name={SCHEDULER_DEPLOYMENT}",
        )
        self._weights: Mapping[str, int] | None = None
        self._account_of: dict[str, str] = {}
        self._moved: set[str] = set()
        self._holders = Holders()
        self._being_bound: dict[Key, str] = {}
        self._revision = -1
        pools.pods.listen(self._on_pod)
        pools.pods.also(present_footprint).listen(self._on_footprint)
        self.nodes.listen(lambda key, _, site: self.room.put_node(key.name, site))
        self._classes.listen(lambda *_: self.room.set_dynamic(set(self._classes.names.values())))
        self.namespaces.listen(self._on_namespace)
        self._accounts.listen(self._on_weight)
        self._plans.listen(self._on_weight)

    @property
    def caches(self) -> list[Cache[Any, Any]]:
        return [
            self.namespaces,
            self.nodes,
            self._accounts,
            self._plans,
            self._autoscaler,
            self._classes,
            self._leadership,
        ]

    def account_of(self, namespace: str) -> str:
        return self._account_of.get(namespace) or queue_account(namespace, None)

    def hear_of(self, pod: Pod, now: float) -> Progress | None:
        """Updates the queue from a pod that the scheduler sent, if that copy is newer than the known one.

        Returns the pod's scheduling state, or None if the pod is not waiting for resources.
        """
        known, cached = self.turns.pending.get(pod.key), self.pools.pods.items.get(pod.key)
        if known is None or known.pod.version < pod.version:
            if pod.metadata.uid in self.pools.pods.gone or (cached and cached.version > pod.version):
                return None
            self.turns.put(pod.key, pool_pod(pod), now)
            known = self.turns.pending.get(pod.key)
        return known if known and known.pod.uid == pod.metadata.uid else None

    def snapshot_for(self, key: Key, now: float, *, spares_volumes: bool = False) -> Snapshot:
        """Returns the free resources for the pod `key`, less those of other pods about to be bound.

        With `spares_volumes`, the units of pods whose volumes are being provisioned are left out too.
        """
        others = [
            waiter
            for waiter in self.turns.on_their_way(now)
            if waiter.key != key
            and (spares_volumes or waiter.standing is Standing.STARTING)
            and not self.pools.is_being_bound(waiter.key)
        ]
        return less_starting(self.pools.snapshot(), others) if others else self.pools.snapshot()

    def current(self, now: float) -> Queue:
        snapshot, before = self.pools.snapshot(), self.latest.inputs
        is_same = snapshot is before.snapshot and self._revision == self.turns.revision
        if is_same and 0 <= now - before.now < TICK_SECONDS / 2:
            return self.latest
        began = time.process_time()
        self._update_holders()
        self.vacancies = fill(self.vacancies, self.turns, now)
        self.turns.find_nodes(self.room, snapshot, has_autoscaler=bool(self._autoscaler.items))
        if self._weights is None:
            plans = {key.name: spec for key, spec in self._plans.items.items()}
            self._weights = account_weights({k.name: spec for k, spec in self._accounts.items.items()}, plans)
        waiters = [
            waiter
            for waiter in self.idleness.restrain(self.turns.waiters(self.account_of, now), snapshot, now)
            if waiter.key not in self._being_bound
        ]
        expected = stand_ins(self.vacancies, snapshot.floating, self.account_of)
        self.latest = line_up(
            QueueInputs(snapshot, waiters, self._holders, now, self._weights, expected=expected)
        )
        self._revision, self.cost = self.turns.revision, time.process_time() - began
        return self.latest

    def review(self, now: float) -> Queue:
        # No scheduler calls about a pod at the gate.
        if self._leadership.items and not self.is_active:
            self.is_active = any(known.is_at_gate for known in self.turns.pending.values())
        for key in self.turns.pending.keys() - self.pools.pods.items.keys():
            if now - self.turns.pending[key].judged_at > UNSEEN_SECONDS:
                self.turns.put(key, None, now)
        self.turns.review(self.current(now))
        self.idleness.review(self.current(now))
        return self.current(now)

    def _idle_units(self) -> Iterator[Reading]:
        snapshot = self.pools.snapshot()
        for resource in {*snapshot.floating, *snapshot.hosts} if self.is_active else ():
            yield "pool_idle", (resource.removeprefix(RESOURCE_PREFIX),), self.idleness.units[resource] / UNIT

    def _update_holders(self) -> None:
        """Updates the set of pods that hold resources, for binds and for namespaces that changed account.

        A pod that is being bound counts as holding its resources.
        """
        outdated = set(self._being_bound)
        self._being_bound = {intent.key: intent.node for intent in self.pools.binds_in_flight()}
        if self._moved:
            outdated.update(holder.key for holder in self._holders if holder.key.namespace in self._moved)
            self._moved.clear()
        for key in outdated | self._being_bound.keys():
            self._count(key, self.pools.pods.items.get(key))

    def _count(self, key: Key, pod: PoolPod | None) -> None:
        holder = pod and as_holder(key, pod, self.account_of(key.namespace))
        if pod and holder and not pod.held:
            node = self._being_bound.get(key)
            holder = None if node is None else holder._replace(node=node, is_evictable=False)
        self._holders.put(key, holder)

    def _on_pod(self, key: Key, old: PoolPod | None, new: PoolPod | None) -> None:
        now = time.time()
        self.turns.put(key, new, now)
        if _as_held(old) != _as_held(new):
            self._count(key, new)
            self._outdate()
        if old and old.node and not (new and new.node):
            self.turns.room_freed(now)
            if vacancy := vacancy_of(key, old, self.room, now):
                self.vacancies.append(vacancy)
        if old and (new is None or new.uid != old.uid or new.node):
            self.idleness.settle(old.uid, now, has_started=bool(new and new.uid == old.uid))

    def _on_footprint(self, _: Key, old: Footprint | None, new: Footprint | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod:
                self.room.count(pod, sign)

    def _on_namespace(self, key: Key, _: Namespace | None, new: Namespace | None) -> None:
        before = self._account_of.pop(key.name, None)
        if new and new.account:
            self._account_of[key.name] = new.account
        if before != self._account_of.get(key.name):
            self._moved.add(key.name)
            self._outdate()

    def _on_weight(self, *_: object) -> None:
        self._weights = None
        self._outdate()

    def _outdate(self) -> None:
        self._revision = -1
        self.pools.changed.set()


class Recorder:
    def __init__(self, client: Client, state: QueueState) -> None:
        self.cache = config_map_cache(client, RECORD_NAME, read_record, "queue")
        self._key = Key(client.system_namespace, RECORD_NAME)
        self._client = client
        self._state = state
        self._identity = secrets.token_hex(5)

    def _on_record(self, _: Key, __: QueueRecord | None, record: QueueRecord | None) -> None:
        if record and record.writer not in ("", self._identity):
            self._state.is_active = False
            self._state.turns.restore(record.waiters)
            self._state.vacancies = list(record.vacancies)
            self._state.idleness.restore(record, time.time())

    async def run(self) -> NoReturn:
        self._on_record(self._key, None, self.cache.items.get(self._key))
        self.cache.listen(self._on_record)
        with self._state.gauges.exported():
            await repeat("queue not recorded", self._write, RETRY_SECONDS)

    async def _write(self) -> float:
        if self._state.is_active:
            waiters = self._state.turns.record(time.time())
            vacancies = tuple(self._state.vacancies[:MAX_VACANCIES])
            record = self._state.idleness.record().but(
                writer=self._identity, waiters=waiters, vacancies=vacancies
            )
            if record != self.cache.items.get(self._key):
                data = {RECORD_KEY: record.model_dump_json(exclude_defaults=True)}
                await self._client.patch(kinds.CONFIG_MAPS, self._key, {"data": data})
        return WRITE_SECONDS
