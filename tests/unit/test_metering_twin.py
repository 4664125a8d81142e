"""Metering against a twin that adds up the truth one second at a time.

A generated cluster lives through the last minutes of January. Two replicas watch it, and either may write
any Statement at any time, as two leaders would. They crash, freeze and lose their watches.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from berth.billing.accrual import advanced, following, opening
from berth.billing.holdings import membership, pod_holding
from berth.billing.recorder import Recorder
from berth.model.core import Namespace
from berth.model.pod import Pod
from berth.model.statement import DAY, Month, Statement, Terms, as_datetime

ACCOUNTS, NAMESPACES = ("a", "b"), ("x", "y", "z")
SECONDS = 160
LAG = 3
FOR_EVER = 1000


def text(time):
    return f"{as_datetime(time):%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class Life:
    uid: str
    namespace: str
    cpu: int
    created: int
    bound: int | None = None
    resized: int | None = None
    finished: int | None = None

    @property
    def runs(self):
        return self.bound is not None and self.finished is None

    def holding(self):
        ended = {"terminated": {"finishedAt": text(self.finished)}} if self.finished else {}
        scheduled = {"type": "PodScheduled", "lastTransitionTime": text(self.bound or self.created)}
        pod = {
            "metadata": {
                "uid": self.uid,
                "namespace": self.namespace,
                "creationTimestamp": text(self.created),
                "managedFields": [{"subresource": "resize", "time": text(self.resized)}]
                if self.resized
                else [],
            },
            "spec": {
                "nodeName": "node" if self.bound else "",
                "containers": [{"resources": {"limits": {"cpu": f"{self.cpu}m"}}}],
            },
            "status": {
                "phase": "Succeeded" if self.finished else "Running",
                "conditions": [scheduled],
                "containerStatuses": [{"state": ended}],
            },
        }
        return pod_holding(Pod.model_validate(pod))


class World:
    def __init__(self, chance, start):
        self.chance, self.start, self.now = chance, start, start
        self.pods = {}
        self.labels = {name: (chance.choice(ACCOUNTS), start - 100) for name in NAMESPACES}
        self.plans = dict.fromkeys(ACCOUNTS, ("plan-0", start - 100))
        self.truth = {}
        """By second: the account, plan and millicores of each pod that counts."""

    def act(self):
        chance, now = self.chance, self.now
        pod = chance.choice(list(self.pods.values())) if self.pods else None
        match chance.choices(
            ["create", "bind", "resize", "finish", "delete", "move", "plan"], [5, 8, 2, 1, 3, 1, 1]
        ):
            case ["create"]:
                uid = f"{chance.getrandbits(32):08x}"
                self.pods[uid] = Life(uid, chance.choice(NAMESPACES), chance.randint(1, 9999), now)
            case ["bind"] if pod and not pod.bound:
                pod.bound = now
            # Of two resizes in one outage the first leaves no trace, so a pod has one.
            case ["resize"] if pod and pod.runs and not pod.resized:
                pod.cpu, pod.resized = chance.randint(1, 9999), now
            case ["finish"] if pod and pod.runs:
                pod.finished = now
            case ["delete"] if pod:
                del self.pods[pod.uid]
            case ["move"]:
                self.labels[chance.choice(NAMESPACES)] = (chance.choice([*ACCOUNTS, None]), now)
            case ["plan"]:
                self.plans[chance.choice(ACCOUNTS)] = (f"plan-{now}", now)

    def tick(self):
        """Yields after each change, as a watch would."""
        for _ in range(self.chance.choice([0, 0, 1, 1, 3])):
            self.act()
            yield self.objects()
        self.truth[self.now] = {
            pod.uid: (account, self.plans[account][0], pod.cpu)
            for pod in self.pods.values()
            if pod.runs and (account := self.labels[pod.namespace][0])
        }

    def objects(self):
        found = {("pod", uid): pod.holding() for uid, pod in self.pods.items()}
        for name, (account, time) in self.labels.items():
            owned = {"f:metadata": {"f:labels": {"f:berth.mcp/account": {}}}}
            metadata = {
                "name": name,
                "labels": {"berth.mcp/account": account} if account else {},
                "managedFields": [{"time": text(time), "fieldsV1": owned}],
            }
            found["namespace", name] = membership(Namespace.model_validate({"metadata": metadata}))
        return found | {("terms", account): plan for account, plan in self.plans.items()}


class Replica:
    def __init__(self, world):
        self.recorder, self.cached = Recorder(), {}
        self.backlog, self.was_blind, self.state = [], False, "up"
        self.see(world.objects(), world.now)
        self.recorder.settle(world.now, was_blind=True)

    def see(self, objects, now):
        for key in sorted(self.cached.keys() | objects.keys()):
            (kind, name), old, new = key, self.cached.get(key), objects.get(key)
            if old == new:
                continue
            if kind == "namespace":
                self.recorder.saw_namespace(name, new, now)
            elif kind == "terms":
                self.recorder.saw_terms(name, Terms(plan=new[0]), new[1], now)
            elif new:
                self.recorder.saw(new, now)
            else:
                self.recorder.saw_gone(name, now)
        self.cached = objects

    def hear(self, objects, now):
        if self.state == "up":
            self.see(objects, now)
        elif self.state == "frozen":
            self.backlog.append(objects)

    def recover(self, world):
        for objects in [*self.backlog, world.objects()]:
            self.see(objects, world.now)
        self.backlog, self.was_blind, self.state = [], True, "up"

    def settle(self, through):
        self.recorder.settle(through, was_blind=self.was_blind)
        self.was_blind = False


class Storage:
    """Keeps Statements as JSON, and takes a write only from whoever read the version that is there."""

    def __init__(self, since):
        self.since, self.stored = since, dict.fromkeys(ACCOUNTS, ())

    def statements(self, account):
        return [Statement.model_validate_json(each) for each in self.stored[account]]

    def prepare(self, account, recorder):
        read, statements = self.stored[account], self.statements(account)
        if not statements:
            kept, current = read, opening(account, self.since)
        elif statements[-1].is_complete:
            kept, current = read, following(statements[-1])
        else:
            kept, current = read[:-1], statements[-1]
        return account, read, (*kept, advanced(current, recorder).model_dump_json())

    def write(self, account, read, changed):
        if self.stored[account] is read:
            self.stored[account] = changed


def live(seed, *, has_faults):
    chance = random.Random(seed)
    midnight = Month(2027, 2).start - chance.choice([0, DAY])
    world = World(chance, midnight - chance.randrange(SECONDS))
    replicas, storage = [Replica(world), Replica(world)], Storage(world.start)
    delayed, backups = [], []
    world.memory = chance.choice([40, FOR_EVER]) if has_faults else FOR_EVER
    for second in range(SECONDS):
        world.now = world.start + second
        for objects in world.tick():
            for replica in replicas:
                replica.hear(objects, world.now)
        for index, replica in enumerate(replicas):
            if replica.state != "up":
                if chance.random() < 0.08:
                    if replica.state == "crashed":
                        replicas[index] = Replica(world)
                    else:
                        replica.recover(world)
            elif has_faults and chance.random() < 0.04:
                replica.state = chance.choice(["crashed", "crashed", "frozen", "cut off"])
            elif chance.random() < 0.3:
                replica.settle(world.now - LAG)
                replica.recorder.forget_before(max(0, replica.recorder.settled - world.memory), bool)
                if chance.random() < 0.5:
                    delayed.append(storage.prepare(chance.choice(ACCOUNTS), replica.recorder))
        if delayed and chance.random() < 0.5:
            storage.write(*delayed.pop(chance.randrange(len(delayed))))
        backups.append(dict(storage.stored))
        if has_faults and chance.random() < 0.01:
            storage.stored = dict(chance.choice(backups))
    world.now += 1
    last = next((each for each in replicas if each.state == "up"), None) or Replica(world)
    last.settle(world.now)
    for account in 2 * ACCOUNTS:
        storage.write(*storage.prepare(account, last.recorder))
    return world, {account: storage.statements(account) for account in ACCOUNTS}


def billed(statements):
    """Millicore-seconds, by day and plan."""
    found = Counter()
    for statement in statements:
        for row in statement.days:
            day = statement.month.start // DAY + row.day - 1
            found[day, statement.terms[row.terms].plan] += row.held["cpu"]
    return found


def twin(world, account, counts=lambda second, uid: True):
    found = Counter()
    for second, pods in world.truth.items():
        for uid, (owner, plan, cpu) in pods.items():
            if owner == account and counts(second, uid):
                found[second // DAY, plan] += cpu
    return found


def by_day(figures):
    days = defaultdict(int)
    for (day, _), value in figures.items():
        days[day] += value
    return Counter(days)


@pytest.mark.parametrize("seeds", [range(first, first + 20) for first in (0, 20)])
def test_without_faults_the_bill_is_the_truth(seeds):
    for seed in seeds:
        world, statements = live(seed, has_faults=False)
        for account in ACCOUNTS:
            assert billed(statements[account]) == twin(world, account), seed
            assert not any(each.gaps for each in statements[account]), seed


@pytest.mark.parametrize("seeds", [range(first, first + 40) for first in (0, 40, 80)])
def test_with_faults_only_time_in_a_stated_gap_is_missing_and_nothing_counts_twice(seeds):
    for seed in seeds:
        check_with_faults(seed)


def check_with_faults(seed):
    world, statements = live(seed, has_faults=True)
    for account in ACCOUNTS:
        assert statements[account][-1].through == world.now, seed
        gaps = [gap for each in statements[account] for gap in each.gaps]
        unwatched = {second for gap in gaps for second in range(gap.start, gap.end)}
        # Those that are still there, and were never resized or moved, have told their whole life.
        survivors = {
            pod.uid
            for pod in world.pods.values()
            if pod.bound and not pod.resized and world.labels[pod.namespace][1] <= pod.bound
            if pod.runs or world.memory == FOR_EVER
        }
        watched = twin(world, account, lambda second, _, unwatched=unwatched: second not in unwatched)
        known = twin(
            world,
            account,
            lambda second, uid, gap=unwatched, kept=survivors: second not in gap or uid in kept,
        )
        found = billed(statements[account])
        assert watched <= found, seed
        assert by_day(known) <= by_day(found) <= by_day(twin(world, account)), seed
