"""The ledger's real rules, driven through a simulated cluster.

Caches lag, writes race and lose their replies, names repeat, pods resize, namespaces come and go, and the
Account is restored from a backup. The simulation knows the truth, and holds the rules to both promises.
"""

from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from webhook.model.base import Key, Metadata
from webhook.model.record import Owner, Record, Reservation
from webhook.policy import ledger
from webhook.policy.ledger import Balance, Sighting, View

CAP = 4
NAMES = [Key("a", "x"), Key("a", "y"), Key("a", "z"), Key("b", "x")]
# After this long the API server has abandoned a request.
REQUEST_SECONDS = 34


@dataclass
class Replica:
    position: int = 0
    members: frozenset = frozenset("ab")
    first_seen: dict = field(default_factory=dict)
    expired: dict = field(default_factory=dict)


@dataclass
class Write:
    read: Owner
    record: Record
    request: Reservation | None
    deadline: float
    must_fit_in: set


def by_name(pods, reservations, scope):
    """The truth, worked out without the rules: each name at the largest that it has or may come to have."""
    sizes = {key: pod.amounts["cpu"] for key, pod in pods.items() if key.namespace in scope}
    for each in reservations:
        sizes[each.pod] = max(sizes.get(each.pod, 0), each.amounts["cpu"])
    return sum(sizes.values())


class Simulation(RuleBasedStateMachine):
    writes_are_conditional = True
    sums_the_records_scope = True

    def __init__(self):
        super().__init__()
        self.ids, self.now = count(1), 0.0
        self.history = [{}]
        self.members = {"a", "b"}
        self.account = Owner(metadata=Metadata(uid="first", resource_version=1))
        self.backup = self.account.status
        self.replicas = [Replica(), Replica()]
        self.writes, self.granted, self.landed = [], [], set()

    @property
    def pods(self):
        return self.history[-1]

    def view(self, position, scope, replica):
        pods = self.history[position]
        known = self.history[: replica.position + 1]
        gone = {pod.uid for each in known for pod in each.values()} - {pod.uid for pod in known[-1].values()}

        def sight(key):
            return (
                key in pods
                and replace(pods[key], amounts=pods[key].amounts if key.namespace in scope else {})
            ) or None

        return View(position, {"cpu": by_name(pods, [], scope)}, sight, gone)

    def balance(self, replica, recount):
        owner = self.account
        replica.first_seen = {
            each.id: replica.first_seen.get(each.id, self.now) for each in owner.status.reservations
        }
        overdue = ledger.overdue(replica.first_seen, self.now)
        if recount or ledger.needs_recount(owner, self.members):
            listing = self.view(len(self.history) - 1, set(self.members), replica)
            replica.expired = dict.fromkeys(overdue, listing.position) | replica.expired
            found = ledger.recounted(owner, self.members, listing)
        else:
            scope = owner.status.scope if self.sums_the_records_scope else replica.members
            found = ledger.refreshed(owner.status, self.view(replica.position, scope, replica))
        return ledger.swept(found, replica.expired)

    def can_land(self, request):
        pod = self.pods.get(request.pod)
        return not request.after or (pod and pod.version == request.after)

    def ask(self, replica, request):
        for recount in (False, True):
            tab = ledger.Tab(self.balance(replica, recount))
            before, after = tab.committed.get("cpu", 0), tab.committed_with(request).get("cpu", 0)
            if after <= max(before, CAP):
                tab.add(request)
                grows = set(self.members) if after > before else set()
                return Write(self.account, tab.record(), request, self.now + REQUEST_SECONDS, grows)
        self.check_refusal(replica, request)
        return None

    def check_refusal(self, replica, request):
        """The second promise. Only a cache that lags may mistake a pod that came and went for one to come."""
        if replica.position == len(self.history) - 1:
            is_own = self.account.status.uid == self.account.metadata.uid
            open_ = [
                each for each in self.account.status.reservations if is_own and each.id not in self.landed
            ]
            assert by_name(self.pods, [*open_, request], self.members) > CAP, "refused although it fits"

    def commit(self, write, reply_arrives=True):
        if write.read.version != self.account.version and self.writes_are_conditional:
            return
        metadata = self.account.metadata.but(resource_version=self.account.version + 1)
        self.account = Owner(metadata=metadata, status=write.record)
        if write.request and reply_arrives and self.now < write.deadline:
            self.granted.append(write)
            # The first promise, even if everything that was granted were to land.
            scope = write.must_fit_in
            coming = [each.request for each in self.granted if each.request.pod.namespace in scope]
            assert by_name(self.pods, filter(self.can_land, coming), scope) <= CAP, "grew past the plan"

    def change(self, key, uid, size):
        pods = {name: pod for name, pod in self.pods.items() if name != key}
        self.history.append(pods | ({key: Sighting(uid, len(self.history), {"cpu": size})} if size else {}))

    def land(self, write):
        self.granted.remove(write)
        request = write.request
        if self.can_land(request) and (request.after or request.pod not in self.pods):
            self.landed.add(request.id)
            self.change(request.pod, request.uid, request.amounts["cpu"])

    def send(self, dice, write):
        if write and dice.random() < 0.25:
            self.writes.append(write)
        elif write:
            self.commit(write)
            if write in self.granted and dice.random() < 0.6:
                self.land(write)

    def create(self, dice):
        key, id_ = dice.choice(NAMES), str(next(self.ids))
        if key.namespace in self.members:
            request = Reservation(id_, key, id_, {"cpu": dice.randint(1, 3)})
            self.send(dice, self.ask(dice.choice(self.replicas), request))
        elif key not in self.pods and all(
            "b" not in each.scope for each in [self.account.status, *(w.record for w in self.writes)]
        ):
            self.change(key, id_, 1)

    def resize(self, dice):
        key = dice.choice(NAMES)
        if key in self.pods and key.namespace in self.members:
            pod = self.pods[key]
            larger = {"cpu": pod.amounts["cpu"] + dice.randint(1, 2)}
            request = Reservation(str(next(self.ids)), key, pod.uid, larger, pod.version)
            self.send(dice, self.ask(dice.choice(self.replicas), request))

    def delete(self, dice):
        if self.pods:
            self.change(dice.choice(sorted(self.pods)), None, 0)

    def settle(self, dice):
        record = self.balance(dice.choice(self.replicas), dice.random() < 0.5).record
        self.send(dice, Write(self.account, record, None, 0, set()))

    def finish_a_write(self, dice):
        if self.writes:
            self.commit(self.writes.pop(dice.randrange(len(self.writes))), dice.random() < 0.8)

    def finish_a_request(self, dice):
        if self.granted:
            self.land(dice.choice(self.granted))

    def hear(self, dice):
        replica, latest = dice.choice(self.replicas), len(self.history) - 1
        replica.members = frozenset(self.members)
        replica.position = dice.choice([latest, dice.randint(replica.position, latest)])

    def wait(self, dice):
        self.now += dice.choice([20, 30, 45])
        self.granted = [each for each in self.granted if self.now < each.deadline]

    def move_a_namespace(self, _):
        self.members ^= {"b"}

    def restore(self, dice):
        """Into another cluster, or an earlier etcd, so that the record's position means nothing."""
        if dice.random() < 0.5:
            self.backup = self.account.status
        elif not self.granted:
            metadata = Metadata(uid=str(next(self.ids)), resource_version=self.account.version + 1)
            self.account = Owner(metadata=metadata, status=self.backup.but(as_of=10**9))

    @rule(seed=st.integers(0, 2**32))
    def a_few_things_happen(self, seed):
        dice = Random(seed)
        steps = {
            self.create: 6,
            self.resize: 2,
            self.delete: 3,
            self.settle: 2,
            self.finish_a_write: 2,
            self.finish_a_request: 1,
            self.hear: 2,
            self.wait: 1,
            self.move_a_namespace: 0.5,
            self.restore: 0.3,
        }
        for step in dice.choices(list(steps), list(steps.values()), k=12):
            step(dice)

    def teardown(self):
        """Left alone, the record comes to equal the pods, and holds no room for anything else."""
        replica, self.granted = self.replicas[0], []
        replica.position = len(self.history) - 1
        for recount in (False, True):
            self.commit(Write(self.account, self.balance(replica, recount).record, None, 0, set()))
            self.now += 59
        record = self.account.status
        assert (record.used["cpu"], record.reservations) == (by_name(self.pods, [], self.members), ()), (
            "leaked"
        )


def run(examples):
    run_state_machine_as_test(
        Simulation,
        settings=settings(
            max_examples=examples, stateful_step_count=15, phases=[Phase.generate], report_multiple_bugs=False
        ),
    )


def test_the_rules_keep_both_promises():
    run(500)


def fulfilled_unless(change):
    real = ledger.is_fulfilled
    return lambda reservation, view: change(reservation, view, real)


OVERSHOOT, WRONG_REFUSAL, LEAK = "grew past the plan", "refused although it fits", "leaked"
WITHOUT = {
    "conditional writes": (Simulation, "writes_are_conditional", False, OVERSHOOT),
    "summing the record's own namespaces": (
        Simulation,
        "sums_the_records_scope",
        False,
        OVERSHOOT,
    ),
    "leaving a record alone when behind": (ledger, "is_behind", lambda *_: False, OVERSHOOT),
    "giving no credit when behind": (
        ledger,
        "refreshed",
        lambda record, cache: (
            Balance(record, cache) if ledger.is_behind(cache, record) else ledger.summed(record, cache)
        ),
        OVERSHOOT,
    ),
    "counting a name once": (Balance, "credit", lambda *_: {}, WRONG_REFUSAL),
    "waiting for a resized pod's version": (
        ledger,
        "is_fulfilled",
        fulfilled_unless(lambda reservation, view, real: real(replace(reservation, after=0), view)),
        OVERSHOOT,
    ),
    "telling a pod from its namesake": (
        ledger,
        "is_fulfilled",
        fulfilled_unless(
            lambda each, view, real: real(each, view) or (not each.after and view.pod(each.pod))
        ),
        OVERSHOOT,
    ),
    "remembering deleted pods": (
        ledger,
        "is_fulfilled",
        fulfilled_unless(lambda reservation, view, real: real(reservation, replace(view, gone=()))),
        WRONG_REFUSAL,
    ),
    "recounting when the namespaces differ": (
        ledger,
        "needs_recount",
        lambda owner, _: ledger.is_foreign(owner),
        OVERSHOOT,
    ),
    "recounting after a restore": (
        ledger,
        "is_foreign",
        lambda owner: not owner.status.uid,
        f"{OVERSHOOT}|{WRONG_REFUSAL}",
    ),
    "expiring reservations": (ledger, "overdue", lambda *_: set(), LEAK),
    "outlasting the request": (ledger, "RESERVATION_SECONDS", 20, OVERSHOOT),
    "expiring only on a later list": (
        ledger,
        "swept",
        lambda balance, expired, real=ledger.swept: real(balance, dict.fromkeys(expired, 0)),
        OVERSHOOT,
    ),
}


@pytest.mark.parametrize("removed", WITHOUT)
def test_it_fails_without(removed, monkeypatch):
    *mutation, fault = WITHOUT[removed]
    monkeypatch.setattr(*mutation)

    with pytest.raises(AssertionError, match=fault):
        run(3000)
