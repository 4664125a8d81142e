"""Berth's real ledgers, several at once, in a simulated cluster where everything goes wrong."""

import asyncio
import copy
import itertools
import logging
import random
import time
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

from berth.cluster import kinds
from berth.cluster.errors import ApiError
from berth.cluster.policy_cache import PolicyCache
from berth.cluster.resolve import Settings, resolve_namespace
from berth.ledger import accounts, own_journals, pools
from berth.ledger.driver import Busy
from berth.ledger.usage import AccountUsage
from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Key
from berth.policy.charge import charge
from berth.policy.queue.pods import pool_pod
from berth.policy.quota.surge import successor_of
from tests.harness import objects
from tests.harness.simulation import Network, Storage, virtual_loop

CAP, SEATS, GPUS = 6, 3, 2
NODES = ("n1", "n2")
STORMY_SECONDS, CALM_SECONDS = 100, 200


class Broken(AssertionError):
    """A promise was broken."""


class World:
    """Subclasses add the processes' ledgers, what tenants do, and the promises."""

    def __init__(self, seed):
        self.dice, self.storage = random.Random(seed), Storage()
        lag = {
            plural: self.dice.choice([0, 0.02, 0.3])
            for plural in ("pods", "accounts", "resourcesets", "plans", "persistentvolumeclaims")
        }
        lag |= {"leases": self.dice.choice([0, 0.01]), "namespaces": self.dice.choice([0, 0.8])}
        self.weather = SimpleNamespace(is_bad=True, lag=lag, breaks=self.dice.choice([0, 0.005, 0.03]))
        self.processes, self.tasks, self.failures, self.grants = [], set(), [], 0
        self.numbers = itertools.count()
        self.no_start_before = 0
        self.promised = []
        """Each granted write that has not been made, with the time until which it may be."""
        self.delay = 0.005
        """From a grant to its write, in good weather."""
        self.ending = self.dice.choice([3, 25])
        self.journal_bytes = own_journals.JOURNAL_BYTES if seed % 2 == 0 else 150
        """With odd seeds a journal holds about one intent, so that spare ones open and close all the time."""
        self.storage.after_write = self.check

    def require(self, condition, promise):
        if not condition:
            self.failures.append(f"at {time.monotonic():.2f} s: {promise}")

    def spawn(self, work, owner=None):
        task = asyncio.ensure_future(work)
        self.tasks.add(task)
        if owner is not None:
            owner.add(task)
        return task

    async def start_process(self):
        await asyncio.sleep(self.no_start_before - time.monotonic())
        network = Network(self.storage, self.dice, self.weather)
        process = self.build(network)
        process.network, process.tasks, process.is_ready = network, set(), False
        self.processes.append(process)
        for job in (process.ledger.run, *(cache.run for cache in process.caches)):
            self.spawn(job(), process.tasks)
        for cache in process.caches:
            await self.spawn(cache.synced.wait(), process.tasks)
        process.is_ready = True

    async def call(self, work, process=None):
        """On some process that is ready, unless one is named. None if it gave no answer."""
        if ready := [each for each in self.processes if each.is_ready]:
            process = process or self.dice.choice(ready)
            task = self.spawn(asyncio.wait_for(work(process), 19), process.tasks)
            await asyncio.wait([task])
            with suppress(ApiError, Busy, TimeoutError, asyncio.CancelledError):
                return task.result()
        return None

    async def until_stored(self, write, since, latest=34):
        """Whether a granted write goes on to be tried. The API server gives up after `latest` seconds."""
        self.promised.append(promise := (write, since + latest))
        self.check()
        is_bad = self.weather.is_bad
        await asyncio.sleep(self.dice.choice([*[0.005] * 8, 0.5, 5, latest - 4]) if is_bad else self.delay)
        self.promised.remove(promise)
        return time.monotonic() - since < latest and not (is_bad and self.dice.random() < 0.03)

    def may_land(self):
        """The promises must hold even if all of these landed at once, so that no luck hides a fault."""
        return [write for write, until in self.promised if time.monotonic() < until]

    def some_pod(self):
        pods = [each for each in self.storage.all("pods").items() if self.is_holder(each[1])]
        return self.dice.choice(pods or list(self.storage.all("pods").items()) or [(None, None)])

    async def end_pod(self):
        key, pod = self.some_pod()
        if pod and self.dice.random() < 0.2:
            self.storage.put("pods", pod | {"status": {"phase": "Succeeded"}})
            await asyncio.sleep(1)
        self.storage.delete("pods", key)

    def is_holder(self, pod):
        return True

    def kill(self, process):
        self.processes.remove(process)
        for task in process.tasks:
            task.cancel()

    async def crash(self):
        if self.processes:
            self.kill(self.dice.choice(self.processes))
            await self.start_process()

    def journals(self):
        return {key: each for key, each in self.storage.all("leases").items() if "journal" in key.name}

    async def damage_journal(self):
        key, lease = self.dice.choice(list(self.journals().items()) or [(None, None)])
        # No process can miss a journal that it never knew of: docs/quota.md states that limit.
        is_known = all(key in each.caches[0].items for each in self.processes) and len(self.processes) == 3
        if lease and is_known and self.dice.random() < 0.5:
            self.no_start_before = time.monotonic() + 45
            self.storage.delete("leases", key)
        elif lease:
            self.overwrite(lease, self.dice.choice(["", "junk"]))

    def overwrite(self, journal, text):
        edited = copy.deepcopy(journal)
        edited["metadata"]["annotations"]["berth.mcp/intents"] = text
        self.storage.put("leases", edited)

    async def play(self, race):
        self.set_up()
        self.weather.is_bad = race is None
        await asyncio.gather(*(self.start_process() for _ in range(3)))
        await (race(self, *self.processes) if race else self.storm())
        for task in self.tasks:
            if task.done() and not task.cancelled():
                with suppress(ApiError, Busy, TimeoutError):
                    task.result()

    async def storm(self):
        faults = {self.crash: self.dice.choice([0, 1, 3]), self.damage_journal: self.dice.choice([0, 0, 1])}
        actions, end = self.actions() | faults, time.monotonic() + STORMY_SECONDS
        while time.monotonic() < end and not self.failures:
            [action] = self.dice.choices(list(actions), actions.values())
            self.spawn(action())
            await asyncio.sleep(self.dice.choice([0, 0, 0.01, 0.3, 2]))
        if not self.failures:
            self.weather.is_bad = False
            await asyncio.sleep(CALM_SECONDS + 45)
            self.require(len(self.journals()) == 3, "dead processes and spare journals leave no Lease")
            await self.check_calm()

    def run(self, race=None):
        """A storm, or a scripted race in good weather."""
        random.seed(self.dice.random())
        logging.disable()
        try:
            with (
                virtual_loop() as runner,
                mock.patch.object(own_journals, "JOURNAL_BYTES", self.journal_bytes),
            ):
                runner.run(self.play(race))
        finally:
            logging.disable(logging.NOTSET)
        if self.failures:
            raise Broken(self.failures[0])
        return self


def key_of(pod):
    return Key(pod["metadata"]["namespace"], pod["metadata"]["name"])


def cores(pod):
    is_finished = pod.get("status", {}).get("phase") == "Succeeded"
    return 0 if is_finished else pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]


class AccountWorld(World):
    """Creates under few names, resizes, namespaces that join and move on, and a cap that is lowered."""

    def set_up(self):
        self.accounts, self.epochs, self.cap = {"home": "a"}, {"home": 0}, CAP
        self.granted = {}
        """By UID: the namespace's epoch, if the account judged it as its own, and when that was."""
        self.storage.put("plans", objects.plan("p", total={"cpu": CAP}))
        for name in "ab":
            self.storage.put("accounts", self.with_uid(objects.account(name, "p")))
        self.storage.put("namespaces", objects.namespace("home", "a"))

    def with_uid(self, item):
        item["metadata"]["uid"] = f"uid-{next(self.numbers)}"
        return item

    def build(self, client):
        policies = PolicyCache(client)
        usage = AccountUsage(client, policies)
        ledger = accounts.AccountLedger(client, policies, usage)
        caches = [*ledger.caches, *usage.caches, policies.namespaces, policies.accounts, policies.plans]
        return SimpleNamespace(policies=policies, ledger=ledger, caches=caches)

    def actions(self):
        return {
            self.create: 45,
            self.resize: 10,
            self.end_pod: self.ending,
            self.move: 4,
            self.lower_cap: 0.5,
        }

    def pods_to_be(self):
        stored, pods = self.storage.all("pods"), {}
        for pod in self.may_land():
            old = stored.get(key_of(pod))
            if pod["metadata"].get("resourceVersion") == (old and old["metadata"]["resourceVersion"]):
                pods[key_of(pod)] = pod
        return stored | pods

    def owed(self, pods, granted_before=float("inf")):
        """What account `a` has granted. A namespace that joins brings pods that it did not."""
        return sum(
            cores(pod)
            for key, pod in pods.items()
            for epoch, when in [self.granted[pod["metadata"]["uid"]]]
            if self.accounts[key.namespace] == "a"
            and epoch == self.epochs[key.namespace]
            and when < granted_before
        )

    def check(self):
        self.require(self.owed(self.pods_to_be()) <= CAP, "an account never grows past its plan")

    async def move(self):
        guests = [name for name, account in self.accounts.items() if account == "a" and name != "home"]
        name, account = (guests[0], "b") if len(guests) > 1 else (f"guest-{next(self.numbers)}", "a")
        self.accounts[name], self.epochs[name] = account, next(self.numbers)
        self.storage.put("namespaces", objects.namespace(name, account))

    async def lower_cap(self, process=None):
        old = self.storage.all("accounts")[Key("", "a")]

        async def announce(process):
            await process.ledger.announce_change(self.storage.parsed(kinds.ACCOUNTS, old))
            return True

        # The webhook fails open, and the promise holds only if it answered.
        if (
            await self.call(announce, process)
            and self.cap > 3
            and self.storage.all("accounts")[Key("", "a")] is old
        ):
            self.cap -= 2
            self.storage.put(
                "accounts", old | {"spec": {"plan": "p", "overrides": {"total": {"cpu": self.cap}}}}
            )

    async def admit(self, process, pod, old=None):
        """The account that granted it, if one did."""
        parsed = kinds.PODS.model.model_validate(pod)
        is_fresh = False
        for _ in range(4):
            policies, namespace = process.policies, parsed.metadata.namespace
            source = policies.live if is_fresh else policies.source_for(namespace, True)
            policy = await resolve_namespace(source, namespace, Settings())
            tenant = policy.tenant
            if is_fresh:
                await process.ledger.recount(tenant.name)
            resized = {"after": old.version, "had": charge(old)} if old else {}
            demand = accounts.Demand(
                tenant.name,
                tenant.spec,
                tenant.allowance,
                parsed.key,
                parsed.metadata.uid,
                charge(parsed),
                successor=None if old else successor_of(parsed, namespace, charge(parsed)),
                **resized,
            )
            outcome = await process.ledger.reserve(demand, patient=is_fresh)
            if isinstance(outcome, accounts.Granted):
                return tenant.name
            if isinstance(outcome, accounts.Refused):
                if is_fresh or (self.weather.is_bad and self.dice.random() < 0.7):
                    return None
                is_fresh = True
        return None

    def new_pod(self, namespace, name, size):
        return self.with_uid(objects.pod(namespace, objects.container(cpu=size), name=name))

    async def create(self):
        namespace = self.dice.choice([name for name in self.accounts if self.accounts[name] == "a"])
        name = self.dice.choice(["same", f"pod-{next(self.numbers)}", f"pod-{next(self.numbers)}"])
        await self.submit(self.new_pod(namespace, name, self.dice.choice([1, 2, 3])))

    async def hold_room(self, process, account, amounts):
        """Have a create granted that is never stored. The account has one namespace, of its own name."""
        key, uid = Key(account, "exists"), f"uid-{next(self.numbers)}"
        demand = accounts.Demand(account, AccountSpec(), PlanSpec(), key, uid, amounts)
        return await process.ledger.reserve(demand, patient=False)

    async def take_all(self, process, namespace="home"):
        await self.submit(self.new_pod(namespace, f"pod-{next(self.numbers)}", CAP), process)

    async def submit(self, pod, process=None):
        namespace = pod["metadata"]["namespace"]
        since, epoch, cap = time.monotonic(), self.epochs[namespace], self.cap
        account = await self.call(lambda process: self.admit(process, pod), process)
        self.granted[pod["metadata"]["uid"]] = (epoch if account == "a" else None, time.monotonic())
        stored = self.storage.all("pods")
        if account and await self.until_stored(pod, since) and key_of(pod) not in stored:
            if account == "a" and epoch == self.epochs[namespace] and not self.resized_since(since):
                self.require(
                    self.owed(stored, since) + cores(pod) <= cap, "a change to the Account binds at once"
                )
            self.grants += 1
            self.storage.put("pods", pod)

    last_resize = -1

    def resized_since(self, moment):
        return self.last_resize >= moment

    async def resize(self):
        key, old = self.some_pod()
        if not (old and cores(old)):
            return
        pod, since, epoch = copy.deepcopy(old), time.monotonic(), self.epochs[key.namespace]
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] += 1
        account = await self.call(
            lambda process: self.admit(process, pod, self.storage.parsed(kinds.PODS, old))
        )
        if account and await self.until_stored(pod, since) and self.storage.all("pods").get(key) is old:
            if account != "a" or epoch != self.epochs[key.namespace]:
                self.granted[pod["metadata"]["uid"]] = (None, since)
            self.last_resize = time.monotonic()
            self.storage.put("pods", pod)

    async def check_calm(self):
        pods = self.storage.all("pods")
        room = self.cap - sum(cores(pod) for key, pod in pods.items() if self.accounts[key.namespace] == "a")
        for process in self.processes if room > 0 else []:
            too_large, fitting = (self.new_pod("home", "last", size) for size in (room + 1, room))
            self.require(not await self.admit(process, too_large), "an account never grows past its plan")
            self.require(await self.admit(process, fitting), "a pod that fits is never refused")


class PoolWorld(World):
    """Binds that are repeated, for other nodes too, and Bindings that land a minute late."""

    def set_up(self):
        self.storage.put("resourcesets", objects.resource_set("seats", seat=SEATS))
        for node in NODES:
            self.storage.put("resourcesets", objects.resource_set(node, "Host", gpu=GPUS))

    def build(self, client):
        ledger = pools.PoolLedger(client)
        return SimpleNamespace(ledger=ledger, caches=ledger.caches)

    def actions(self):
        return {self.bind: 50, self.end_pod: self.ending}

    def is_holder(self, pod):
        return "nodeName" in pod["spec"]

    def held(self, resource, nodes):
        stored = self.storage.all("pods")
        holders = {key: pod for key, pod in stored.items() if pod["spec"].get("nodeName") in nodes}
        holders |= {
            key_of(pod): pod
            for pod, node in self.may_land()
            if node in nodes and stored.get(key_of(pod)) is pod
        }
        return sum(
            pod["spec"]["containers"][0]["resources"]["limits"].get(f"berth.mcp/{resource}", 0)
            for pod in holders.values()
            if "status" not in pod
        )

    def check(self):
        self.require(self.held("seat", NODES) <= SEATS, "no seat is granted twice")
        self.require(all(self.held("gpu", [node]) <= GPUS for node in NODES), "no GPU is granted twice")

    def waiter(self, **asks):
        pod = objects.pod("ns", objects.container(asks=asks), name=f"pod-{next(self.numbers)}")
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        return self.storage.put("pods", pod)

    async def reserve(self, process, pod, node):
        parsed = self.storage.parsed(kinds.PODS, pod)
        return isinstance(await process.ledger.reserve(parsed.key, pool_pod(parsed), node), pools.Granted)

    async def bind(self):
        unbound = [
            pod
            for pod in self.storage.all("pods").values()
            if not ("nodeName" in pod["spec"] or "status" in pod)
        ]
        asks = self.dice.choice([{"seat": 1}, {"seat": 2}, {"gpu": 1}, {"seat": 1, "gpu": 2}])
        pod = self.dice.choice(unbound) if unbound and self.dice.random() < 0.3 else self.waiter(**asks)
        await self.submit(pod)

    async def take_all(self, process):
        await self.submit(self.waiter(seat=SEATS), process)

    async def submit(self, pod, process=None):
        node, since = self.dice.choice(NODES), time.monotonic()
        is_granted = await self.call(lambda process: self.reserve(process, pod, node), process)
        is_tried = is_granted and await self.until_stored((pod, node), since, 70)
        if is_tried and self.storage.all("pods").get(key_of(pod)) is pod:
            self.grants += 1
            self.storage.put("pods", pod | {"spec": pod["spec"] | {"nodeName": node}})

    async def check_calm(self):
        if free := SEATS - self.held("seat", NODES):
            pod = self.waiter(seat=free)
            for process in self.processes:
                with suppress(Busy):  # The first bind after a break asks for a list.
                    await self.reserve(process, pod, NODES[0])
                await asyncio.sleep(5)
                self.require(await self.reserve(process, pod, NODES[0]), "free seats are granted")
