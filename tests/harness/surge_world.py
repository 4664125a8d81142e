"""The simulated cluster with a tenant who forges rollouts, to hold more than its plan."""

import time

from tests.harness import objects
from tests.harness.ledger_world import CAP, AccountWorld, cores
from tests.harness.simulation import Network
from webhook.cluster.policy_cache import PolicyCache
from webhook.controller.surge import SurgeDeadlines
from webhook.ledger.replacements import Replacements
from webhook.ledger.usage import AccountUsage

SURGE_PODS, SURGE_SECONDS = 2, 60


class SurgeWorld(AccountWorld):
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
        replacements = Replacements(client, policies, usage)
        caches = [policies.namespaces, policies.accounts, policies.plans, *usage.caches, replacements.records]
        for cache in caches:
            self.spawn(cache.run())
        for cache in caches:
            await cache.synced.wait()
        await SurgeDeadlines(client, policies, usage, replacements).run()

    def actions(self):
        return {self.roll: 60, self.end_pod: 12}

    def held(self):
        return sorted(filter(None, map(cores, self.pods_to_be().values())))

    def check(self):
        self.require(
            sum(self.held()[:-SURGE_PODS]) <= CAP, "an account never grows past its plan and its surge"
        )

    async def roll(self):
        revision = f"v{self.dice.randrange(4)}" if self.dice.random() < 0.85 else None
        await self.add(revision, self.dice.choice(self.sizes))

    async def add(self, revision, size, process=None, name=None):
        pod = self.new_pod("home", name or f"pod-{next(self.numbers)}", size)
        if revision:
            owner = {"kind": "ReplicaSet", "name": f"web-{revision}", "uid": revision, "controller": True}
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
