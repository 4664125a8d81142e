"""The simulated cluster with a tenant who forges rollouts, to hold more than its plan."""

import time
from types import MappingProxyType

from berth.cluster.policy_cache import PolicyCache
from berth.controller.surge import SurgeDeadlines
from berth.ledger.replacements import Replacements
from berth.ledger.usage import AccountUsage
from tests.harness import objects
from tests.harness.ledger_world import CAP, AccountWorld, cores
from tests.harness.simulation import Network

SURGE_PODS, SURGE_SECONDS = 2, 60


class SurgeWorld(AccountWorld):
    kept_room = MappingProxyType({})
    spent = checked_at = share = 0
    """The account's use of its budget, from the stored pods alone."""

    def set_up(self):
        super().set_up()
        surge = {"pods": SURGE_PODS, "seconds": SURGE_SECONDS}
        self.storage.put("plans", objects.plan("p", total={"cpu": CAP}, surge=surge))
        self.sizes = self.dice.choice([[2], [1, 2, 3]])
        self.spawn(self.run_controller())

    async def run_controller(self):
        client = Network(self.storage, self.dice, self.weather)
        policies = PolicyCache(client)
        usage = AccountUsage(client, policies)
        self.replacements = replacements = Replacements(client, policies, usage)
        caches = [policies.namespaces, policies.accounts, policies.plans, *usage.caches, replacements.records]
        for cache in caches:
            self.spawn(cache.run())
        for cache in caches:
            await cache.synced.wait()
        await SurgeDeadlines(
            client, policies, usage, replacements, lambda _: None, lambda _: self.kept_room
        ).run()

    def actions(self):
        return {self.roll: 60, self.end_pod: 12}

    def held(self):
        return sorted(filter(None, map(cores, self.pods_to_be().values())))

    def check(self):
        self.require(
            sum(self.held()[:-SURGE_PODS]) <= CAP, "an account never grows past its plan and its surge"
        )
        elapsed, self.checked_at = time.monotonic() - self.checked_at, time.monotonic()
        self.spent = max(0, self.spent + elapsed * (self.share - SURGE_SECONDS / 3600))
        self.share = min(1, max(0, sum(map(cores, self.storage.all("pods").values())) / CAP - 1))
        # Nobody can keep a deadline in bad weather.
        self.require(
            self.weather.is_bad or self.spent < 2 * SURGE_SECONDS + 5,
            "an account never grows past its surge budget",
        )
        if self.weather.is_bad:
            self.spent = 0

    async def roll(self):
        revision = f"v{self.dice.randrange(4)}" if self.dice.random() < 0.85 else None
        await self.add(
            revision, self.dice.choice(self.sizes), workload=self.dice.choice(["web", "web", "db"])
        )

    async def add(self, revision, size, process=None, name=None, is_ready=None, workload="web"):
        pod = self.new_pod("home", name or f"pod-{next(self.numbers)}", size)
        if is_ready is None:
            is_ready = self.dice.random() < 0.5
        pod["status"] = {"conditions": [{"type": "Ready", "status": str(is_ready)}]}
        if revision:
            owner = {
                "kind": "ReplicaSet",
                "name": f"{workload}-{revision}",
                "uid": revision,
                "controller": True,
            }
            pod["metadata"] |= {"labels": {"pod-template-hash": revision}, "ownerReferences": [owner]}
        since = time.monotonic()
        if await self.call(lambda process: self.admit(process, pod), process) and await self.until_stored(
            pod, since
        ):
            self.grants += 1
            self.storage.put("pods", pod)

    async def check_calm(self):
        self.require(
            sum(self.held()) <= CAP, "an account never grows past its plan for longer than its surge"
        )
        await super().check_calm()
