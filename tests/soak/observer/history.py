"""What the observer saw, as a list of entries in the order of their arrival.

An entry says that a fact now holds, or that it is gone. Amounts are cores, bytes and counts, under the names
that a Plan uses. Times are seconds on the wall clock.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

UNITS = "berth.mcp/"
API_SERVER = "kube-apiserver"
ADMISSION = ("berth-0", "berth-1")
CONTROLLERS = ("controller", "controller-1")
EXTENDER = "extender"
SERVERS = (*ADMISSION, *CONTROLLERS, EXTENDER)
# The `reserveSeconds` that the operator gives every ResourceSet.
RESERVE_SECONDS = 5


def total(amounts):
    result = Counter()
    for part in amounts:
        result.update(part)
    return result


def units_in(amounts):
    """The host and floating resources among the amounts."""
    return {name: count for name, count in amounts.items() if name.startswith(UNITS)}


@dataclass(frozen=True)
class Fact:
    name: str
    """It tells this fact from the others of its type."""
    account: str = ""


@dataclass(frozen=True)
class Pod(Fact):
    charge: dict = field(default_factory=dict)
    requests: dict = field(default_factory=dict, repr=False)
    workload: str = ""
    owner: str = field(default="", repr=False)
    """The name of the `Owner` that made it."""
    revision: str = field(default="", repr=False)
    node: str = ""
    is_choosy: bool = field(default=False, repr=False)
    """Whether it selects its nodes or its scheduler."""
    is_granted: bool = field(default=False, repr=False)
    """Whether it was given its units ahead of a node."""
    is_ready: bool = False
    is_finished: bool = False
    is_terminating: bool = False
    grace: float = field(default=0, repr=False)
    """The first grace period that it was given, which its kubelet keeps to."""
    grace_ends: float = field(default=math.inf, repr=False)

    @property
    def is_live(self):
        return not (self.is_finished or self.is_terminating)

    @property
    def is_waiting(self):
        return self.is_live and not self.node

    @property
    def held_units(self):
        return units_in(self.charge) if (self.node or self.is_granted) and not self.is_finished else {}

    def counts_at(self, at):
        """Whether it counts against its plan. One that is stuck terminating does for twice its grace."""
        return not self.is_finished and at < self.grace_ends + self.grace


@dataclass(frozen=True)
class Claim(Fact):
    charge: dict = field(default_factory=dict)
    provided: float = 0
    """The size of its volume, once it has one."""


@dataclass(frozen=True)
class Owner(Fact):
    """A ReplicaSet, a StatefulSet or a Job."""

    workload: str = ""
    wanted: int = 0
    limits: dict = field(default_factory=dict)
    """Of one pod and its claims, as far as the template states them."""
    runtime_class: str = ""


@dataclass(frozen=True)
class Plan(Fact):
    total: dict = field(default_factory=dict)
    per_container: dict = field(default_factory=dict)
    surge: dict = field(default_factory=dict)
    prices: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Account(Fact):
    plan: str = ""
    overrides: Plan = Plan("")
    is_suspended: bool = False


@dataclass(frozen=True)
class Node(Fact):
    allocatable: dict = field(default_factory=dict)
    is_open: bool = True
    """Whether it has neither a cordon nor a taint."""


@dataclass(frozen=True)
class RuntimeClass(Fact):
    overhead: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Pool(Fact):
    """A ResourceSet. That of a host has its Node's name."""

    units: dict = field(default_factory=dict)
    """Its capacity, less what is used outside the cluster."""
    is_host: bool = False

    def serves(self, pod):
        return not self.is_host or pod.node == self.name


@dataclass(frozen=True)
class Expiry(Fact):
    """Berth's Event that it deleted the pod of this name."""


@dataclass(frozen=True)
class Reply(Fact):
    """The answer to a request or a command. The name says what was asked."""

    code: int = 200
    message: str = ""
    seconds: float = field(default=0, repr=False)
    is_sure_to_fit: bool = False
    """Whether it asked for a pod that fits, in an account that has nothing else."""
    body: str = ""


@dataclass(frozen=True)
class Fault(Fact):
    """It holds from before the servers are touched until they are ready again."""

    servers: tuple = ()


@dataclass(frozen=True)
class Process(Fact):
    pid: int = 0
    peak_mib: int = 0


@dataclass(frozen=True)
class Quiet(Fact):
    """The traffic and the faults have stopped, and Berth has had its time to catch up."""


@dataclass(frozen=True)
class Prediction(Fact):
    """What `berth check` said of the workload of this name. It is gone once the outcome is in."""

    admitted: int = 0
    has_nodes: bool = True


@dataclass(frozen=True)
class Bill(Fact):
    since: float = 0
    through: float = 0
    seconds: dict = field(default_factory=dict)
    """By resource, the amount that was billed times the seconds for which it was."""
    cost: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    at: float
    fact: Fact
    is_gone: bool = False


class State:
    """The facts that hold after some entries."""

    def __init__(self):
        self._facts = defaultdict(dict)

    def apply(self, entry):
        """Take the entry in, and return the fact that it replaces."""
        facts = self._facts[type(entry.fact)]
        previous = facts.pop(entry.fact.name, None)
        if not entry.is_gone:
            facts[entry.fact.name] = entry.fact
        return previous

    def get(self, kind, name):
        return self._facts[kind].get(name)

    def all(self, kind, account=None):
        return [fact for fact in self._facts[kind].values() if account in (None, fact.account)]

    def pods_of(self, workload):
        return [pod for pod in self.all(Pod) if pod.workload == workload]

    def terms(self, account):
        """The account's Plan with its overrides applied."""
        found = self.get(Account, account)
        plan = found and self.get(Plan, found.plan)
        if not plan:
            return None
        parts = ("total", "per_container", "surge", "prices")
        return Plan(
            plan.name, **{part: getattr(plan, part) | getattr(found.overrides, part) for part in parts}
        )

    def used(self, account, at):
        pods = [pod for pod in self.all(Pod, account) if pod.counts_at(at)]
        return total(holder.charge for holder in pods + self.all(Claim, account))

    def free_units(self, pool):
        held = total(pod.held_units for pod in self.all(Pod) if pool.serves(pod))
        return {name: count - held[name] for name, count in pool.units.items()}


def replay(history):
    """Yield each entry, the fact that it replaced, and the state after it."""
    state = State()
    for entry in history:
        yield entry, state.apply(entry), state


def spans(history):
    """Yield each stretch of time between two entries, with the state that held during it."""
    state = State()
    for entry, following in pairwise(history):
        state.apply(entry)
        yield entry.at, following.at, state


def for_resource(figures, resource, default=None):
    """A Plan's cap or price for the resource: its own, or else that of its domain's wildcard."""
    return figures.get(resource, figures.get(f"{resource.partition('/')[0]}/*", default))


def outages(history, matters, after):
    """When each fault began and ended whose set of servers `matters`, lengthened by `after` seconds."""
    began, found = {}, []
    for entry in history:
        if isinstance(entry.fact, Fault) and matters(set(entry.fact.servers)):
            if entry.is_gone:
                found.append((began.pop(entry.fact.name), entry.at + after))
            else:
                began[entry.fact.name] = entry.at
    return found + [(start, math.inf) for start in began.values()]


def overlaps(periods, start, end):
    return any(first <= end and start <= last for first, last in periods)


def seconds_outside(periods, start, end):
    """How much of the time from `start` to `end` is in none of the periods."""
    outside = 0
    for first, last in sorted(periods):
        outside += max(0, min(first, end) - start)
        start = max(start, last)
    return outside + max(0, end - start)
