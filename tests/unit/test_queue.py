"""Single cases of the queue: what the scheduler and the tenants are told, and the limits of preemption."""

from dataclasses import replace

import pytest

from berth.model.account import AccountSpec, PlanSpec
from berth.model.base import Key
from berth.policy.queue import preemption
from berth.policy.queue.contenders import Holders, Standing, account_weights, queue_account
from berth.policy.queue.passage import has_turn_on, kept_for_others, less_starting
from berth.policy.queue.queue import Why, line_up
from berth.policy.queue.reasons import (
    REASONS,
    REPEAT_SECONDS,
    Notice,
    describe_place,
    describe_preemption,
    due_notices,
)
from tests.harness.contests import NOW, contest, holder, next_preemption, waiter

GPUS = {"n1": 2, "n2": 2}


def key(name):
    return Key("ns", name)


def kept(queue, name):
    return kept_for_others(queue, queue.entries[key(name)], ["n1", "n2"])


def victims(capacities, waiters, holders, policy="LowerPriority", **more):
    found = next_preemption(line_up(contest(capacities, waiters, holders, policy, **more)))
    return found and sorted(victim.key.name for victim in found.victims)


def test_a_later_waiter_is_kept_off_only_the_host_where_units_are_set_aside():
    queue = line_up(
        contest({"gpu": GPUS}, [waiter("a", nodes=["n1"], gpu=2), waiter("b", gpu=1)], [holder("h", gpu=1)])
    )

    assert kept(queue, "b") == {"n1": "not enough gpu is free"}
    assert [has_turn_on(queue, queue.entries[key("b")], [node]) for node in GPUS] == [False, True]
    assert not has_turn_on(queue, queue.entries[key("a")], GPUS)


def test_the_reason_names_the_resource_that_others_wait_for():
    waiters = [waiter("a", seat=2), waiter("b", plenty=1, seat=1)]
    queue = line_up(contest({"plenty": 9, "seat": 2}, waiters, [holder("h", seat=1)]))

    assert kept(queue, "b") == dict.fromkeys(GPUS, "not enough seat is free")


def test_a_pod_whose_volume_is_being_made_may_go_only_to_its_node():
    queue = line_up(
        contest({"gpu": GPUS}, [waiter("a", nodes=["n2"], standing=Standing.PROVISIONING, gpu=1)])
    )

    assert list(kept(queue, "a")) == ["n1"]


def test_a_starting_pod_counts_on_each_of_its_nodes_and_once_for_a_floating_resource():
    before = contest({"gpu": GPUS | {"n3": 2}, "seat": 3}).snapshot

    after = less_starting(before, [waiter("a", nodes=GPUS, gpu=1, seat=1), waiter("b", nodes=["n1"], gpu=1)])

    assert {host: pool.free for host, pool in after.hosts["gpu"].items()} == {"n1": 0, "n2": 1, "n3": 2}
    assert (after.floating["seat"]["set"].free, before.floating["seat"]["set"].free) == (2, 3)


def test_a_starting_pod_counts_for_its_accounts_share():
    waiters = [
        waiter("a", standing=Standing.STARTING, seat=1),
        waiter("b", seat=1),
        waiter("c", "other", seat=1),
    ]

    assert line_up(contest({"seat": 1}, waiters)).places == {key("c"): {"seat": 1}, key("b"): {"seat": 2}}


def test_what_a_stuck_holder_has_is_not_waited_for():
    holders = [holder("lost", deadline=NOW - 31, seat=1)]
    queue = line_up(
        contest({"seat": 2}, [waiter("a", seat=2), waiter("b", seat=1), waiter("c", other=1)], holders)
    )

    assert {each.name: entry.why for each, entry in queue.entries.items()} == {
        "a": Why.HOLDER_STUCK,
        "b": Why.TURN,
        "c": Why.UNPUBLISHED,
    }


def test_holders_keep_their_sums():
    holders = Holders([holder("a", seat=1), holder("b", deadline=NOW, seat=2)])

    holders.put(key("b"), None)
    assert (holders.held, holders.terminating) == ({("a", "seat"): 1}, {})
    holders.put(key("a"), holder("a", "other", seat=1))
    assert holders.held == {("other", "seat"): 1}


def test_weights_and_accounts():
    accounts = {
        "plain": AccountSpec(plan="gold"),
        "own": AccountSpec(plan="gold", overrides=PlanSpec(weight=2)),
        "lost": AccountSpec(plan="missing"),
    }

    assert account_weights(accounts, {"gold": PlanSpec(weight=5)}) == {"plain": 5, "own": 2, "lost": 1}
    assert [queue_account("ns", "acme"), queue_account("acme", None)] == ["acme", "namespace/acme"]


@pytest.mark.parametrize(("allowed", "expected"), [(0, ["free-1", "free-2"]), (1, ["guarded"])])
def test_a_budget_outweighs_priority_and_number(allowed, expected):
    holders = [
        holder("guarded", budgets=["budget"], seat=2),
        *(holder(f"free-{number}", priority=1, seat=1) for number in (1, 2)),
    ]

    found = victims(
        {"seat": 4}, [waiter("w", priority=2, seat=2)], holders, disruptions_allowed={"budget": allowed}
    )

    assert found == expected


def test_a_victim_that_later_ones_make_needless_is_spared():
    holders = [holder("both", seat=2, token=2), holder("seats", seat=3), holder("tokens", token=3)]
    pod = waiter("w", priority=1, seat=3, token=3)

    assert victims({"seat": 5, "token": 5}, [pod], holders) == ["seats", "tokens"]


def test_a_budget_is_broken_when_there_is_no_other_way():
    assert victims({"seat": 1}, [waiter("w", priority=1, seat=1)], [holder("h", budgets=["b"], seat=1)]) == [
        "h"
    ]


@pytest.mark.parametrize(("deadline", "expected"), [(NOW + 30, None), (NOW + 10**6, ["h"]), (NOW - 31, None)])
def test_a_terminating_holder_is_hurried_only_if_its_grace_is_too_long(deadline, expected):
    holders = [holder("h", deadline=deadline, seat=1)]

    assert victims({"seat": 1}, [waiter("w", priority=1, seat=1)], holders) == expected


def test_nobody_is_evicted_for_a_waiter_that_also_lacks_what_may_not_be_taken():
    holders, pod = [holder("h", seat=1), holder("i", token=1)], waiter("w", priority=1, seat=1, token=1)
    capacities = {"seat": 1, "token": 1}

    assert victims(capacities, [pod], holders) == ["h", "i"]
    assert (
        victims(capacities, [pod, waiter("x", priority=1, token=1)], holders, {"seat": "LowerPriority"})
        is None
    )
    assert victims(capacities, [pod._replace(may_preempt=False)], holders) is None


def test_a_host_whose_figures_are_stale_loses_no_holder():
    holders = [holder("unknown", gpu=2), holder("known", priority=1, node="n2", gpu=2)]

    assert victims({"gpu": GPUS}, [waiter("w", priority=2, gpu=1)], holders, stale=["n1"]) == ["known"]


def test_the_search_for_victims_is_bounded(monkeypatch):
    monkeypatch.setattr(preemption, "MAX_SEARCHES", 3)
    waiters = [waiter(f"w{number}", f"account-{number}", seat=1) for number in range(9)]
    queue = line_up(contest({"seat": 1}, waiters, [holder("h", seat=1)], "LowerPriority"))

    assert list(preemption.searches(queue)) == [None] * 3


def test_victims_are_spared_if_the_contest_has_changed_since_the_search():
    pod, holders = waiter("w", priority=1, seat=1), [holder("h", seat=1)]
    found = next_preemption(line_up(contest({"seat": 1}, [pod], holders, "LowerPriority")))

    assert preemption.is_worthwhile(contest({"seat": 1}, [pod], holders), found)
    for changed in (
        contest({"seat": 2}, [pod], holders),
        contest({"seat": 1}, [], holders),
        contest({"seat": 1}, [pod], [holder("other", seat=1)]),
        contest({"seat": 1}, [pod], holders, stale=["seat"]),
    ):
        assert not preemption.is_worthwhile(changed, found)
    assert describe_preemption(found, holders[0]) == "Preempted to free seat for a pod of higher priority"
    assert "below its fair share" in describe_preemption(found, holders[0]._replace(priority=1))


def test_places_in_words():
    assert REASONS.keys() == set(Why)
    assert describe_place({"berth.mcp/gpu": 1, "berth.mcp/seat": 3}, Why.BEHIND) == (
        "Place 1 for gpu, with 0 ahead; 3 for seat, with 2 ahead: others are ahead of it"
    )
    assert describe_place({}, Why.GATED) == "No place: it has another controller's scheduling gate"


def test_a_hand_over_in_a_long_queue_is_news_to_few():
    waiters = [waiter(f"w{number}", created=number, seat=1) for number in range(500)]
    before, after = (
        line_up(contest({"seat": 1}, each, [holder("h", seat=1)])) for each in (waiters, waiters[1:])
    )
    told = due_notices(before, {}, {}, 500)
    later = replace(before, inputs=replace(before.inputs, now=NOW + REPEAT_SECONDS + 1))

    assert (len(told), due_notices(before, told, {}, 500)) == (500, {})
    assert list(due_notices(after, told, {}, 500)) == [each.key for each in waiters[1:11]]
    assert len(due_notices(later, told, {}, 500)) == 500


def test_accounts_take_turns_at_being_told_and_a_short_wait_is_not_told():
    waiters = [waiter(f"w{number}", "crowd", seat=1) for number in range(9)]
    waiters += [waiter("alone", "quiet", priority=-1, seat=1), waiter("new", "new", created=NOW, seat=1)]
    queue = line_up(contest({"seat": 1}, waiters, [holder("h", seat=1)]))

    due = due_notices(queue, {}, {"crowd": NOW}, 3)

    assert [each.name for each in due] == ["alone", "w0", "w1"]
    assert due[key("alone")] == Notice({"seat": 11}, Why.BEHIND, NOW)
