"""Following waiters through the scheduler, on a clock that the test sets."""

import math

import pytest

from berth.model.base import Key
from berth.model.core import ConfigMap, DisruptionBudget, Node
from berth.model.resource_set import RECORD_KEY, QueueRecord, read_record
from berth.policy.queue import passage as node_sets
from berth.policy.queue import turns
from berth.policy.queue.contenders import QueueInputs, Standing
from berth.policy.queue.nodes import Footprint, NodeRoom, Site
from berth.policy.queue.pods import Attempt, PoolPod, as_holder, covering_budgets, pool_pod
from berth.policy.queue.queue import Why, line_up
from berth.policy.queue.turns import Turns
from berth.policy.queue.vacancies import SUCCESSOR_SECONDS, fill, stand_ins, vacancy_of
from tests.harness import objects, values
from tests.harness.contests import NOW, contest, holder

A, B = Key("ns", "a"), Key("ns", "b")
GPUS = {"gpu": {"n1": 1, "n2": 1}}


class Line:
    """Waiters for one seat, unless told otherwise."""

    def __init__(self, capacities=None, holders=()):
        self.turns, self.vacancies, self.now = Turns(), [], NOW
        self.capacities, self.holders = capacities or {"seat": 1}, holders
        self.room, self.has_autoscaler = NodeRoom(), False

    def add(self, key, need=1, **fields):
        fields = {"scheduler": "berth", "attempt": Attempt.WAITS} | fields
        self.turns.put(
            key, PoolPod(key.name, 1, dict.fromkeys(self.capacities, need), "", **fields), self.now
        )

    def change(self, key, **fields):
        pod = self.turns.pending[key].pod
        self.turns.put(key, pod._replace(version=pod.version + 1, **fields), self.now)

    def queue(self):
        base = contest(self.capacities, holders=self.holders)
        self.vacancies = fill(self.vacancies, self.turns, self.now)
        self.turns.find_nodes(self.room, base.snapshot, has_autoscaler=self.has_autoscaler)
        waiters, expected = (
            list(self.turns.waiters(str, self.now)),
            stand_ins(self.vacancies, base.snapshot.floating, str),
        )
        return line_up(QueueInputs(base.snapshot, waiters, base.holders, self.now, expected=expected))

    def after(self, seconds=0):
        self.now += seconds
        self.turns.review(self.queue())
        return {key: entry.why for key, entry in self.queue().entries.items()}

    def waiter(self, key):
        return self.queue().entries[key].waiter

    def wake_time(self, key, delay=0):
        return self.turns.wake_time(self.queue().entries[key], self.now, delay)


def two_waiters(*arguments):
    line = Line(*arguments)
    line.add(A)
    line.add(B)
    return line


def test_units_stay_set_aside_from_filter_to_bind_even_against_a_higher_priority():
    line = two_waiters()
    line.turns.start(A, ("n1",), line.now)
    line.change(B, priority=9)

    assert line.after(1) == {A: Why.STARTING, B: Why.NEXT}
    assert [line.turns.is_going_to(A, node, line.now) for node in ("n1", "n2")] == [True, False]
    assert line.after(turns.START_SECONDS) == {B: Why.TURN, A: Why.NEXT}
    assert line.turns.on_their_way(line.now) == []


def test_a_waiter_that_the_scheduler_never_comes_for_is_passed_over_until_it_does():
    line = two_waiters()
    line.after()
    line.turns.offer(B, None, line.now + 1)

    assert line.after(turns.TURN_SECONDS)[A] is Why.TURN
    assert line.after(1) == {B: Why.TURN, A: Why.PASSED_OVER}
    assert line.turns.record(line.now) == {}
    line.turns.offer(A, None, line.now)
    assert line.after() == {A: Why.TURN, B: Why.NEXT}


def test_a_turn_that_was_missed_while_the_scheduler_was_down_is_given_again():
    line = two_waiters()
    line.after()
    assert line.after(turns.TURN_SECONDS + 1)[A] is Why.PASSED_OVER

    line.turns.offer(B, None, line.now)

    assert line.after() == {A: Why.TURN, B: Why.NEXT}


def test_a_waiter_whose_binds_keep_failing_is_passed_over_for_a_while():
    line = two_waiters()
    for _ in range(turns.TURN_SECONDS + 1):
        line.turns.offer(A, None, line.now)
        line.turns.start(A, ("n1",), line.now)
        line.turns.stop(A)
        whys = line.after(1)

    assert whys == {B: Why.TURN, A: Why.PASSED_OVER}
    assert line.turns.record(line.now)["a"].passed_over_until == line.now + turns.PASSED_OVER_SECONDS
    line.turns.put(B, None, line.now)
    line.add(B)
    assert line.after(turns.PASSED_OVER_SECONDS)[A] is Why.TURN


def test_a_volume_keeps_one_node_for_a_time_that_is_given_once():
    line = two_waiters(GPUS)
    line.turns.provision(A, "n2", line.now, 60)
    assert line.after()[A] is Why.TURN, "a claim's annotation is the tenant's to forge"

    line.turns.start(A, ("n1", "n2"), line.now)
    line.turns.provision(A, "n2", line.now, 60)
    assert line.after(59) == {A: Why.VOLUME, B: Why.TURN}
    assert [each.owner for each in line.queue().entries[A].set_aside] == ["n2"]
    line.after(1)
    assert line.waiter(A).standing is Standing.PASSED_OVER

    line.turns.start(A, ("n2",), line.now)
    line.turns.provision(A, "n2", line.now, 60)
    assert line.waiter(A).standing is Standing.STARTING


def test_a_volume_is_given_up_when_the_scheduler_no_longer_offers_its_node():
    line = two_waiters(GPUS)
    line.turns.start(A, ("n2",), line.now)
    line.turns.provision(A, "n2", line.now, 60)

    line.turns.offer(A, ("n2",), line.now)
    assert line.waiter(A).standing is Standing.PROVISIONING
    line.turns.offer(A, ("n1",), line.now)
    assert line.waiter(A).standing is Standing.KEEPS_PLACE


def test_the_record_carries_places_and_volumes_to_another_process():
    first, second = (Line({"seat": 3}, [holder("h", seat=2)]) for _ in range(2))
    for line in (first, second):
        line.add(A, need=2)
        line.add(B)
    first.turns.start(B, ("n1",), NOW)
    first.turns.provision(B, "n1", NOW, 60)
    first.after()
    first.holders = [holder("h", seat=1)]
    first.after()
    stored = ConfigMap(data={RECORD_KEY: QueueRecord(waiters=first.turns.record(NOW)).model_dump_json()})

    second.turns.restore(read_record(stored).waiters)

    assert [second.waiter(key).standing for key in (A, B)] == [Standing.KEEPS_PLACE, Standing.PROVISIONING]
    assert second.turns.is_going_to(B, "n1", NOW)
    assert read_record(ConfigMap(data={RECORD_KEY: "{"})) == read_record(None) == QueueRecord()


def test_a_waiter_that_lacked_room_is_presumed_to_fit_when_a_holder_goes_but_not_for_ever():
    line = Line()
    line.add(A, attempt=Attempt.NO_NODE, lacks_room=True)
    line.add(B)
    assert line.after(1) == {A: Why.NO_NODE, B: Why.TURN}

    line.turns.room_freed(line.now)
    assert line.after() == {A: Why.TURN, B: Why.NEXT}
    assert not line.waiter(A).may_preempt
    assert line.after(turns.PRESUME_SECONDS) == {A: Why.NO_NODE, B: Why.TURN}
    line.turns.room_freed(line.now)
    assert line.after()[A] is Why.NO_NODE


def test_a_node_that_opens_for_one_waiter_is_presumed_to_open_for_those_before_it():
    line = two_waiters({"gpu": {"n1": 0, "n2": 1}})
    for key in (A, B):
        line.turns.offer(key, ("n1",), line.now)
    line.now += 1

    line.turns.offer(B, ("n1", "n2"), line.now)
    assert line.after() == {A: Why.TURN, B: Why.NEXT}
    line.turns.offer(A, ("n1",), line.now)
    assert line.after() == {A: Why.NO_NODE, B: Why.TURN}


def test_what_the_scheduler_writes_on_a_pod_says_where_it_can_go():
    line = two_waiters(GPUS)
    line.turns.offer(A, ("n1",), line.now)
    assert line.turns.just_offered(A, line.now) == ("n1",)
    line.change(A, attempt=Attempt.NO_NODE)
    assert line.after()[A] is Why.NO_NODE

    line.change(A, nominated="n2")
    assert (line.waiter(A).nodes, line.waiter(A).may_preempt) == (("n2",), False)
    assert line.after(turns.TURN_SECONDS)[A] is line.after(turns.TURN_SECONDS + 1)[A] is Why.TURN

    line.turns.offer(B, ("n1",), line.now, by_eviction=True)
    line.change(B, attempt=Attempt.NO_NODE)
    assert line.waiter(B).nodes == ("n1",)
    assert line.turns.just_offered(B, line.now) == ()


def test_gated_pods_and_those_of_an_absent_scheduler_hold_up_nobody():
    line = Line()
    line.add(A, attempt=Attempt.GATED)
    line.add(B, attempt=Attempt.NONE, scheduler="nobody")

    assert line.after() == {A: Why.GATED, B: Why.NO_NODE}


def test_an_older_version_or_a_touch_changes_nothing():
    line = two_waiters()
    revision, pod = line.turns.revision, line.turns.pending[A].pod

    line.change(A)
    line.turns.put(A, pod._replace(priority=9), line.now)
    line.turns.stop(A)
    line.turns.keep_place(Key("ns", "gone"))

    assert (line.turns.revision, line.waiter(A).priority) == (revision, 0)


def test_only_a_parked_pod_whose_turn_it_is_gets_woken_and_not_while_the_scheduler_retries():
    line = two_waiters()
    line.turns.offer(B, None, line.now)
    line.after()
    assert [line.wake_time(A), line.wake_time(A, delay=2), line.wake_time(B)] == [NOW, NOW + 2, math.inf]

    line.turns.room_freed(NOW + 0.1)
    assert line.wake_time(A) == pytest.approx(NOW + 0.15)
    line.turns.offer(B, None, NOW + 5)
    assert line.wake_time(A) == NOW + 1

    line.change(A, attempt=Attempt.NONE)
    assert line.wake_time(A) == math.inf


def test_waiters_that_were_kept_off_nodes_are_asked_about_once_after_a_node_changes():
    line, anywhere = two_waiters(GPUS), Key("ns", "anywhere")
    line.add(anywhere)
    line.change(B, attempt=Attempt.NO_NODE)
    line.turns.offer(A, ("n1",), NOW + 1)

    assert line.turns.take_outdated(NOW, 9, NOW + 2) == []
    assert [line.turns.take_outdated(NOW + 2, 1, NOW + 3) for _ in range(3)] == [[B], [A], []]


def said(reason, message=""):
    return {"conditions": [{"type": "PodScheduled", "reason": reason, "message": message}]}


def asking(status=None, **spec):
    return pool_pod(values.pod(objects.small(asks={"seat": 1}), status=status, **spec))


@pytest.mark.parametrize(
    ("status", "attempt", "lacks_room"),
    [
        ({}, Attempt.NONE, False),
        (said("SchedulerError", "timeout"), Attempt.WAITS, False),
        (said("Unschedulable", "3 not enough berth.mcp/seat is free"), Attempt.WAITS, False),
        (said("Unschedulable", "1 Insufficient cpu, 2 nobody publishes berth.mcp/seat"), Attempt.WAITS, True),
        (said("Unschedulable", "3 Too many pods"), Attempt.NO_NODE, True),
        (said("Unschedulable", "3 Insufficient berth.mcp/seat"), Attempt.NO_NODE, False),
    ],
)
def test_reading_the_schedulers_last_attempt(status, attempt, lacks_room):
    pod = asking(status)

    assert (pod.attempt, pod.lacks_room, pod.is_waiting) == (attempt, lacks_room, bool(status))


def test_what_is_kept_of_a_pod():
    volumes = [
        {"name": "v", "persistentVolumeClaim": {"claimName": "data"}},
        objects.ephemeral_volume("tmp", "1Gi"),
    ]
    bound = asking(nodeName="n1", labels={"app": "a"})
    budgets = [
        DisruptionBudget.model_validate({"metadata": {"name": name}, "spec": {"selector": selector}})
        for name, selector in {"all": {}, "none": None, "other": {"matchLabels": {"app": "b"}}}.items()
    ]

    assert asking(volumes=volumes).claims == ("data", "p-tmp")
    assert asking(schedulingGates=[{"name": "g"}]).attempt is Attempt.GATED
    assert asking({"phase": "Failed"}) is pool_pod(values.pod()) is None
    assert (bound.held, asking().held) == (bound.demand, {})
    assert covering_budgets(bound, budgets) == (Key("", "all"),)
    assert as_holder(A, bound, "a").is_evictable
    assert not as_holder(A, bound._replace(priority=10**9), "a").is_evictable
    assert not as_holder(Key("kube-system", "a"), bound, "a").is_evictable


def test_node_sets_behave_as_sets_and_outlive_their_numbering(monkeypatch):
    monkeypatch.setattr(node_sets, "MAX_NAMES", 2)
    sets = node_sets.NodeSets()
    first = sets.of(["a", "b"])
    assert sets.of(["b", "a"]) is first
    sets.of(["a"])
    assert {sets.of(["a", "b"])} == {first}

    second, third = sets.of(["c", "a"]), sets.of(["d"])

    assert [sorted(each) for each in (first, second, third)] == [["a", "b"], ["a", "c"], ["d"]]
    assert [name in first for name in "abcd"] == [True, True, False, False]
    assert (len(second), first == second) == (2, False)


def test_a_higher_priority_takes_what_is_set_aside_for_a_volume():
    line = two_waiters()
    line.turns.start(B, ("n1",), line.now)
    line.turns.provision(B, "n1", line.now, 60)
    line.turns.keep_place(A)
    assert line.after() == {B: Why.VOLUME, A: Why.NEXT}

    line.change(A, priority=1)

    assert line.after() == {A: Why.TURN, B: Why.NEXT}


AT_GATE = {"attempt": Attempt.AT_GATE, "footprint": Footprint("", 1, (("cpu", 1),), rules="{}")}


def test_a_pod_at_the_gate_has_a_turn_with_a_node_or_an_autoscaler_and_evicts_only_with_a_node():
    line = Line()
    line.add(A, **AT_GATE)
    line.add(B)
    line.turns.offer(B, ("n0",), line.now)
    line.turns.offer(B, ("n0", "n1"), line.now + 1)
    assert line.after(1)[A] is Why.NO_NODE

    line.has_autoscaler = True
    assert (line.after()[A], line.waiter(A).may_preempt, line.wake_time(A)) == (Why.TURN, False, line.now)

    line.has_autoscaler = False
    line.room.put_node("n1", Site(Node(), {"cpu": 1}))
    line.room.count(Footprint("n1", 0, (("cpu", 1),)))
    assert (line.after()[A], line.waiter(A).may_preempt) == (Why.TURN, True)
    line.change(A, may_preempt=False)
    assert line.after()[A] is Why.NO_NODE


def test_a_pod_at_the_gate_never_gets_a_hosts_units():
    line = Line(GPUS)
    line.has_autoscaler = True
    line.add(A, **AT_GATE)

    assert line.after() == {A: Why.NO_NODE}


@pytest.mark.parametrize(
    ("delay", "owner", "priority", "first"),
    [
        (None, "set", 0, B),
        (1, "set", 0, B),
        (1, "other", 0, A),
        (1, "set", 1, A),
        (SUCCESSOR_SECONDS, "set", 0, A),
    ],
)
def test_an_evicted_holders_units_are_kept_briefly_for_its_workloads_next_pod(delay, owner, priority, first):
    line, evicted = Line(), PoolPod("old", 1, {"seat": 1}, "n1", owner="set", is_evicted=True)
    line.add(A, priority=priority)
    if delay is None:
        line.add(B, owner=owner)
    line.vacancies = [vacancy_of(Key("ns", "old"), evicted, line.room, line.now)]
    if delay:
        assert (line.after()[A] is Why.TURN) == bool(priority)
        kept = [(entry.waiter.key.name, entry.why) for entry in line.queue().kept]
        assert kept == ([] if priority else [("old", Why.SUCCESSOR)])
        line.now += delay
        line.add(B, owner=owner)

    assert next(iter(line.after())) == first
    assert line.after(SUCCESSOR_SECONDS)[first] is Why.TURN


def test_a_vacancy_keeps_no_hosts_units_and_goes_to_one_successor():
    line = Line(GPUS)
    drained = PoolPod("old", 1, {"gpu": 1}, "n1", owner="set", is_evicted=True)
    line.vacancies = [vacancy_of(Key("ns", "old"), drained, line.room, line.now)]
    assert line.queue().kept == []

    line.add(A, owner="set")
    line.add(B, owner="set")

    assert [line.waiter(key).standing for key in (A, B)] == [Standing.KEEPS_PLACE, Standing.IN_LINE]


DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("node", "tolerations", "is_drain"),
    [
        ({}, [], False),
        (None, [], True),
        ({"unschedulable": True}, [], True),
        ({"taints": [DISRUPTED]}, [], True),
        ({"taints": [DISRUPTED]}, [DISRUPTED], False),
        ({"unschedulable": True}, [{"operator": "Exists"}], False),
    ],
)
def test_a_holder_leaves_a_vacancy_only_if_evicted_from_a_node_that_is_closed_to_it(
    node, tolerations, is_drain
):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    evicted = asking({"conditions": [condition]}, nodeName="n1", tolerations=tolerations)._replace(
        owner="set"
    )
    room = NodeRoom()
    room.put_node("n1", None if node is None else Site(Node.model_validate({"spec": node}), {}))

    assert bool(vacancy_of(A, evicted, room, NOW)) == is_drain
    for other in (evicted._replace(owner=""), evicted._replace(is_evicted=False)):
        assert vacancy_of(A, other, room, NOW) is None


@pytest.mark.parametrize(
    ("reason", "is_evicted"),
    [
        ("EvictionByEvictionAPI", True),
        ("DeletionByTaintManager", True),
        ("DeletionByPodGC", True),
        ("TerminationByKubelet", True),
        ("PreemptionByScheduler", False),
        ("AccountSuspended", False),
        ("AccountTrimmed", False),
    ],
)
def test_a_holder_that_is_preempted_or_that_berth_ends_is_not_being_moved(reason, is_evicted):
    status = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]}

    assert asking(status, nodeName="n1").is_evicted == is_evicted
