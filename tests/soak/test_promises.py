"""Each promise on small made-up histories: one that keeps it, and the nearest ones that break it."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.soak.observer.history import (
    ADMISSION,
    API_SERVER,
    CONTROLLERS,
    EXTENDER,
    Account,
    Bill,
    Claim,
    Entry,
    Expiry,
    Fault,
    Node,
    Owner,
    Plan,
    Pod,
    Pool,
    Prediction,
    Process,
    Quiet,
    Reply,
    RuntimeClass,
)
from tests.soak.promises import (
    bills,
    check_comes_true,
    gets_its_pod,
    keeps_ready_pods,
    nodes_and_idle_units,
    servers_stay_well,
    surge_budget,
    within_plan,
)
from tests.soak.promises.breach import report

SEAT = "berth.mcp/seat"
SLOT = "berth.mcp/slot"
GONE = True
PLAN = Plan(
    "small",
    total={"cpu": 2, "storage": 5, "nvidia.com/*": 0},
    surge={"pods": 1, "seconds": 10},
    prices={"cpu": 3600},
)
CLUSTER = [
    PLAN,
    Account("acme", "acme", "small"),
    Node("node", allocatable={"cpu": 4}),
    Pool("licences", units={SEAT: 2}),
    Pool("node", units={SLOT: 1}, is_host=True),
]


def history(*entries):
    """The cluster above, and then each (time, fact) or (time, fact, GONE)."""
    rest = sorted((Entry(*entry) for entry in entries), key=lambda entry: entry.at)
    return [Entry(0, fact) for fact in CLUSTER] + rest


def broken(promise, *entries):
    return [breach.message for breach in promise.check(history(*entries))]


def pod(name, cpu=1, units=None, **fields):
    usual = {"account": "acme", "workload": "acme/web", "owner": "web-1", "revision": "1", "node": "node"}
    return Pod(name, charge={"cpu": cpu, **(units or {})}, requests={"cpu": cpu}, **usual | fields)


def solver(name, units, **fields):
    """A pod of an account of its own, which has no plan."""
    return pod(name, 0, units, account=name, workload=f"{name}/solver", **fields)


def stopping(made, ends, grace):
    return replace(made, is_terminating=True, grace=grace, grace_ends=ends)


def fault(start, end, *servers):
    fact = Fault("SIGKILL", servers=servers)
    return (start, fact), (end, fact, GONE)


FULL = (1, pod("old", 2))


class TestWithinPlan:
    def test_an_account_may_fill_its_plan_and_no_more(self):
        assert broken(within_plan, (1, pod("a")), (2, pod("b"))) == []
        assert broken(within_plan, FULL, (2, pod("b"))) == ["b took cpu to 3, past 2 and 0 of surge"]

    @pytest.mark.parametrize(
        "growth",
        [pod("old", 3), Claim("data", "acme", {"storage": 6}), pod("gpu", 0, {"nvidia.com/gpu": 1})],
        ids=["resize", "claim", "wildcard"],
    )
    def test_every_kind_of_growth_counts(self, growth):
        assert len(broken(within_plan, FULL, (2, growth))) == 1

    def test_surge_covers_one_replacement(self):
        first = (2, pod("new", 2, revision="2"))

        assert broken(within_plan, FULL, first) == []
        assert len(broken(within_plan, FULL, first, (3, pod("newer", 2, revision="3")))) == 1

    @pytest.mark.parametrize(("at", "breaches"), [(59, 1), (61, 0)])
    def test_a_terminating_pod_counts_for_twice_its_grace(self, at, breaches):
        bare = stopping(pod("bare", 2, owner=""), ends=30, grace=30)

        assert len(broken(within_plan, (0, bare), (at, pod("next", owner="")))) == breaches

    @pytest.mark.parametrize(("at", "breaches"), [(50, 0), (60, 1)])
    def test_a_lowered_plan_holds_once_berth_must_have_heard(self, at, breaches):
        lowered = (10, replace(PLAN, total={"cpu": 1}))

        assert len(broken(within_plan, (1, pod("a")), lowered, (at, pod("b")))) == breaches

    def test_an_account_over_its_plan_may_replace_a_pod_but_not_take_back_what_it_gave_up(self):
        before = [(1, pod("a")), (1, pod("b")), (2, replace(PLAN, total={"cpu": 1}))]

        assert broken(within_plan, *before, (99, pod("c", revision="2"))) == []
        assert len(broken(within_plan, *before, (80, pod("b"), GONE), (99, pod("c")))) == 1

    def test_a_unit_is_held_until_its_pod_is_gone(self):
        first, second = solver("a", {SEAT: 2}), solver("b", {SEAT: 1})

        assert broken(within_plan, (1, first), (2, first, GONE), (3, second)) == []
        assert broken(within_plan, (1, first), (2, replace(second, node=""))) == []
        for taker in (second, replace(second, node="", is_granted=True)):
            assert broken(within_plan, (1, stopping(first, 2, 1)), (9, taker)) == [
                f"with b, pods hold 3 of 2 {SEAT}"
            ]

    def test_a_host_resource_is_only_on_its_host(self):
        assert broken(within_plan, (1, solver("a", {SLOT: 1}))) == []
        assert len(broken(within_plan, (1, solver("a", {SLOT: 1}, node="other")))) == 1


class TestGetsItsPod:
    QUIET = (9, Quiet("quiet"))

    def wanting(self, replicas, **more):
        return (1, Owner("web-1", "acme", "acme/web", replicas, {"cpu": 1}, **more))

    def test_a_pod_that_fits_is_owed_once_things_are_quiet(self):
        one_of_two = self.wanting(2), (2, pod("a"))

        assert broken(gets_its_pod, *one_of_two) == []
        assert broken(gets_its_pod, *one_of_two, self.QUIET) == ["web-1 has 1 of 2 pods, and one more fits"]

    def test_a_pod_that_does_not_fit_is_not(self):
        heavy = (1, RuntimeClass("heavy", overhead={"cpu": 2}))

        assert broken(gets_its_pod, self.wanting(2), FULL, self.QUIET) == []
        assert broken(gets_its_pod, self.wanting(1, runtime_class="heavy"), heavy, self.QUIET) == []

    def test_nobody_waits_if_there_are_units_for_all(self):
        waiter = (1, solver("a", {SEAT: 1}, node=""))

        assert len(broken(gets_its_pod, waiter, self.QUIET)) == 1
        assert broken(gets_its_pod, waiter, (1, solver("b", {SEAT: 2})), self.QUIET) == []

    @pytest.mark.parametrize(("code", "breaches"), [(201, 0), (403, 1), (429, 1)])
    def test_an_empty_account_is_not_turned_away(self, code, breaches):
        assert len(broken(gets_its_pod, (1, Reply("POST", "acme", code, is_sure_to_fit=True)))) == breaches


class TestKeepsReadyPods:
    OLD, NEW = pod("old", is_ready=True), pod("new", revision="2", is_ready=True)
    BOTH = ((1, Owner("web-1", "acme", "acme/web", 1)), (1, OLD), (2, NEW))
    EXPIRED = (9, Expiry("new", "acme"))

    def test_berth_may_delete_one_of_two_ready_pods(self):
        assert broken(keeps_ready_pods, *self.BOTH, (8, self.NEW, GONE), self.EXPIRED) == []

    def test_berth_may_not_delete_the_only_one(self):
        both_go = (*self.BOTH, (3, stopping(self.OLD, 99, 90)), (8, stopping(self.NEW, 13, 5)))

        assert broken(keeps_ready_pods, *both_go) == []
        assert broken(keeps_ready_pods, *both_go, self.EXPIRED) == [
            "Berth deleted new, which was Ready, and left 0 Ready pods of 1"
        ]


class TestSurgeBudget:
    def surging(self, start, end, cpu=2):
        new = pod(f"new-{start}", cpu, revision="2")
        return (start, new), (end, new, GONE)

    def test_short_surges_add_up(self):
        three = [entry for start in (10, 30, 50) for entry in self.surging(start, start + 10)]

        assert broken(surge_budget, FULL, *three) == []
        assert broken(surge_budget, FULL, *three, *self.surging(70, 80)) == [
            "it has spent 40 s of surge, and its budget holds 20 s"
        ]

    def test_the_budget_refills(self):
        assert broken(surge_budget, FULL, *self.surging(10, 40), *self.surging(3700, 3710)) == []

    def test_a_small_replacement_spends_slowly(self):
        assert broken(surge_budget, FULL, *self.surging(10, 70, cpu=1)) == []

    def test_a_grace_period_and_a_fault_are_not_held_against_it(self):
        long = self.surging(10, 70)

        assert len(broken(surge_budget, FULL, *long)) == 1
        assert broken(surge_budget, FULL, *long, (15, stopping(pod("old", 2), 75, 60))) == []
        assert broken(surge_budget, FULL, *long, *fault(15, 60, *CONTROLLERS)) == []

    def test_a_fault_excuses_only_its_own_time(self):
        assert len(broken(surge_budget, FULL, *self.surging(10, 99), *fault(15, 16, *CONTROLLERS))) == 1


class TestNodesAndIdleUnits:
    WAITERS = (
        (1, solver("holder", {SEAT: 1})),
        (1, solver("hog", {SEAT: 2}, node="")),
        (2, solver("modest", {SEAT: 1}, node="")),
    )

    def test_a_node_gets_no_more_than_it_has(self):
        assert broken(nodes_and_idle_units, (1, pod("a", 3)), (2, pod("b", 1))) == []
        assert broken(nodes_and_idle_units, (1, pod("a", 3, is_finished=True)), (2, pod("b", 2))) == []
        assert broken(nodes_and_idle_units, (1, pod("a", 3)), (2, pod("b", 2))) == [
            "with b, node was given 5 cpu of 4"
        ]

    @pytest.mark.parametrize(("at", "breaches"), [(30, 0), (40, 1)])
    def test_units_may_be_set_aside_for_a_time(self, at, breaches):
        assert len(broken(nodes_and_idle_units, *self.WAITERS, (at, solver("modest", {SEAT: 1})))) == breaches

    def test_a_fault_of_the_extender_is_not_held_against_it(self):
        served = (60, solver("modest", {SEAT: 1}))

        assert broken(nodes_and_idle_units, *self.WAITERS, *fault(5, 10, EXTENDER), served) == []


class TestBills:
    RAN = ((10, pod("a", 2)), (110, pod("a", 2), GONE), (200, Quiet("quiet")))

    def billed(self, core_seconds, cost=None, through=200):
        cost = core_seconds if cost is None else cost
        return (201, Bill("acme", "acme", 0, through, {"cpu": core_seconds}, {"cpu": cost}))

    @pytest.mark.parametrize(("core_seconds", "breaches"), [(193, 1), (195, 0), (205, 0), (207, 1)])
    def test_a_bill_is_right_to_a_few_seconds_a_pod(self, core_seconds, breaches):
        assert len(broken(bills, *self.RAN, self.billed(core_seconds))) == breaches

    def test_a_bill_that_is_missing_or_lags_is_wrong(self):
        assert broken(bills, *self.RAN) == ["cpu: billed 0 unit-seconds, metered 200 +/- 6"]
        assert len(broken(bills, *self.RAN, self.billed(100, through=60))) == 1

    @pytest.mark.parametrize(("rest", "breaches"), [(60, 0), (20, 1)])
    def test_units_may_be_billed_under_their_wildcard(self, rest, breaches):
        holder = pod("a", 0, {SEAT: 1})
        bill = Bill("acme", "acme", 0, 200, {SEAT: 40, "berth.mcp/*": rest}, {})

        assert len(broken(bills, (10, holder), (110, holder, GONE), (201, bill))) == breaches

    def test_a_pod_that_waits_costs_nothing(self):
        assert broken(bills, (1, pod("waiting", node="")), *self.RAN, self.billed(200)) == []

    def test_earlier_hours_keep_their_price(self):
        doubled = (60, replace(PLAN, prices={"cpu": 7200}))

        assert broken(bills, *self.RAN, doubled, self.billed(200, cost=300)) == []
        assert len(broken(bills, *self.RAN, doubled, self.billed(200, cost=400))) == 1

    @pytest.mark.parametrize(
        ("down", "breaches"), [(CONTROLLERS, 0), ([API_SERVER], 0), (CONTROLLERS[:1], 1)]
    )
    def test_only_an_outage_of_every_controller_excuses_a_loss(self, down, breaches):
        assert len(broken(bills, *self.RAN, *fault(100, 115, *down), self.billed(170))) == breaches


class TestCheckComesTrue:
    def outcome(self, *entries, **said):
        prediction = Prediction("acme/web", "acme", **said)
        return broken(check_comes_true, (1, prediction), (2, pod("a")), *entries, (9, prediction, GONE))

    def test_the_pods_and_their_nodes_are_as_it_said(self):
        assert self.outcome(admitted=1) == []
        assert self.outcome(admitted=2) == ["check admitted 2 pods of acme/web, and the cluster 1"]
        assert self.outcome(admitted=1, has_nodes=False) == [
            "check found no node for acme/web, and the scheduler one"
        ]

    def test_an_account_that_was_not_quiet_proves_nothing(self):
        assert self.outcome((3, pod("other", workload="acme/other")), admitted=2) == []


class TestServersStayWell:
    REFUSED = 'failed calling webhook "account-pods.berth.mcp": connection refused'
    FAILED = 'admission webhook "account-pods.berth.mcp" denied the request: Berth failed on this request'

    @pytest.mark.parametrize(("mib", "breaches"), [(250, 0), (251, 1)])
    def test_memory_has_a_bound(self, mib, breaches):
        assert len(broken(servers_stay_well, (1, Process("berth-0", pid=1, peak_mib=mib)))) == breaches

    def test_only_a_fault_ends_a_server(self):
        restart = (1, Process("berth-0", pid=1)), (5, Process("berth-0", pid=2))

        assert broken(servers_stay_well, *restart, *fault(2, 6, "berth-0")) == []
        assert broken(servers_stay_well, *restart, *fault(2, 6, "berth-1")) == ["berth-0 ended by itself"]

    @pytest.mark.parametrize(
        ("message", "down", "breaches"),
        [
            (REFUSED, [EXTENDER], 1),
            (REFUSED, ADMISSION, 0),
            (FAILED, ADMISSION, 1),
            ("failed calling webhook: context deadline exceeded", [EXTENDER], 0),
        ],
    )
    def test_a_fault_excuses_no_answer_but_not_a_wrong_one(self, message, down, breaches):
        reply = (5, Reply("POST", "acme", 500, message))

        assert len(broken(servers_stay_well, reply, *fault(2, 6, *down))) == breaches


def test_a_report_shows_what_led_to_the_breach_and_nothing_of_other_accounts():
    entries = history(FULL, (2, solver("stranger", {})), (3, pod("greedy")), (4, pod("later", 0)))

    text = report(within_plan.check(entries), entries)

    assert "At 3.0 s, acme: greedy took cpu to 3" in text
    assert "Pod old account=acme charge={cpu: 2}" in text
    assert "stranger" not in text
    assert "later" not in text


def test_the_observer_and_the_promises_import_nothing_from_berth():
    folder = Path(__file__).parent
    modules = [
        f"tests.soak.{part}.{file.stem}"
        for part in ("observer", "promises")
        for file in (folder / part).glob("*.py")
    ]
    program = f"import sys, {', '.join(modules)}; print(*sys.modules)"

    loaded = subprocess.check_output(
        [sys.executable, "-c", program], cwd=folder.parents[1], text=True
    ).split()

    assert not {module.partition(".")[0] for module in loaded} & {"berth", "webhook"}


def test_a_suspended_account_gets_no_pod_keeps_none_and_is_owed_none():
    suspended = (100, Account("acme", "acme", "small", is_suspended=True))
    waiting = (1, Owner("web-1", "acme", wanted=1, limits={"cpu": 1, "disk": 0}))

    assert broken(within_plan, suspended, (110, pod("a")), (111, pod("a"), GONE), (300, Quiet("quiet"))) == []
    assert broken(within_plan, suspended, (200, pod("a"))) == ["a came or grew in a suspended account"]
    assert broken(within_plan, (1, pod("a")), suspended, (300, Quiet("quiet"))) == [
        "a still runs, though its account is suspended"
    ]
    assert broken(gets_its_pod, waiting, (300, Quiet("quiet")))
    assert broken(gets_its_pod, waiting, suspended, (300, Quiet("quiet"))) == []


def test_a_trimmed_account_fits_its_plan():
    lowered = Account("acme", "acme", "small", Plan("", total={"cpu": 1}))
    trimmed = [
        (1, pod("a")),
        (1, pod("b")),
        (100, lowered),
        (200, Reply("berth account trim acme")),
        (300, Quiet("quiet")),
    ]

    assert broken(within_plan, *trimmed, (201, pod("b"), GONE)) == []
    assert broken(within_plan, *trimmed) == ["it was trimmed, and is still over its plan"]
