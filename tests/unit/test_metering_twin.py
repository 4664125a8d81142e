"""Metering against a twin that adds up the truth one second at a time.

A generated cluster lives through the last minutes of January. Two replicas watch it, and either may take
the checkpoint and write any Statement at any time, as two leaders would. They crash, freeze and lose their
watches.
"""

import random
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass

from berth.billing.accrual import advanced, following, opening
from berth.billing.holdings import Contract, Holding, Membership
from berth.billing.recorder import Recorder
from berth.model.statement import DAY, Month, Terms

ACCOUNTS, NAMESPACES = ("a", "b"), ("x", "y", "z")
SECONDS = 160
LAG = 3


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
        since = self.resized or self.bound
        return since and Holding(self.uid, self.namespace, {"cpu": self.cpu}, since, self.finished)


class World:
    def __init__(self, chance, start):
        self.chance, self.start, self.now = chance, start, start
        self.pods, self.left = {}, set()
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
                # A namespace that leaves and returns in one outage looks as if it was only edited.
                name, account = chance.choice(NAMESPACES), chance.choice([*ACCOUNTS, None])
                if account in (None, self.labels[name][0]) or (name, account) not in self.left:
                    self.left.add((name, self.labels[name][0]))
                    self.labels[name] = (account, now)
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
            found["namespace", name] = account and Membership(account, time)
        return found | {("terms", account): plan for account, plan in self.plans.items()}


class Replica:
    def __init__(self, world):
        self.recorder, self.cached = Recorder(), {}
        self.backlog, self.was_blind, self.state = [], False, "up"
        self.saved = 0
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
                self.recorder.saw_account(name, Contract(name, Terms(plan=new[0]), 1, new[1]), now)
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

    def lead(self, storage):
        """Takes over the checkpoint and saves it, unless it is ahead."""
        history = self.recorder.history
        if storage.checkpoint is None:
            history.begin()
        elif storage.checkpoint[1] > history.settled:
            return False
        elif storage.checkpoint[1] > self.saved:
            history.resume(*deepcopy(storage.checkpoint))
        history.forget(lambda name: history.account(name).known_from)
        self.saved = history.settled
        storage.checkpoint = deepcopy(history.saved(1, lambda _: 0)), self.saved, history.gaps
        return True


class Storage:
    """Keeps the checkpoint and Statements. It takes a write only from whoever read the present version."""

    def __init__(self, since):
        self.since, self.stored, self.checkpoint = since, dict.fromkeys(ACCOUNTS, ()), None

    def prepare(self, account, history):
        read = self.stored[account]
        if not read:
            kept, current = read, opening(account, self.since)
        elif read[-1].is_complete:
            kept, current = read, following(read[-1])
        else:
            kept, current = read[:-1], read[-1]
        return history, account, read, (*kept, advanced(current, history, history.settled))

    def write(self, history, account, read, changed):
        if self.stored[account] is read:
            self.stored[account] = changed
            history.note_stated(account, changed[-1].through, None)


def live(seed, *, has_faults):
    chance = random.Random(seed)
    midnight = Month(2027, 2).start - chance.choice([0, DAY])
    world = World(chance, midnight - chance.randrange(SECONDS))
    replicas, storage = [Replica(world), Replica(world)], Storage(world.start)
    delayed, backups = [], []
    world.has_restored = False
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
                if chance.random() < 0.5 and replica.lead(storage):
                    delayed.append(storage.prepare(chance.choice(ACCOUNTS), replica.recorder.history))
        if delayed and chance.random() < 0.5:
            storage.write(*delayed.pop(chance.randrange(len(delayed))))
        backups.append(dict(storage.stored))
        if has_faults and chance.random() < 0.005:
            storage.stored, world.has_restored = dict(chance.choice(backups)), True
    world.now += 1
    last = next((each for each in replicas if each.state == "up"), None) or Replica(world)
    last.settle(world.now)
    last.lead(storage)
    for account in 2 * ACCOUNTS:
        storage.write(*storage.prepare(account, last.recorder.history))
    return world, storage.stored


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


def test_without_faults_the_bill_is_the_truth():
    for seed in range(40):
        world, statements = live(seed, has_faults=False)
        for account in ACCOUNTS:
            assert billed(statements[account]) == twin(world, account), seed
            assert not any(each.gaps for each in statements[account]), seed


def test_with_faults_only_time_in_a_stated_gap_is_missing_and_nothing_counts_twice():
    for seed in range(120):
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
            if pod.runs or not world.has_restored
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
