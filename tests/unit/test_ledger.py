"""The ledger's arithmetic, the journal's format, and the status that people read."""

from types import SimpleNamespace

import pytest

from berth.model.account import Account, Plan
from berth.model.base import Key, Object
from berth.model.journal import Intent, Target, journal_annotations, read_intent, read_journal
from berth.model.resource_set import ResourceSet
from berth.policy import ledger
from berth.policy.quota.caps import MAX_UNCAPPED, account_status, set_status
from tests.harness import objects


def intent(name, cpu, uid="u", **more):
    return Intent("id", "acme", Target.POD, Key("ns", name), uid, {"cpu": cpu}, **more)


def test_a_name_counts_once_at_the_largest_of_its_pod_and_its_intents():
    existing = {"resized": {"cpu": 4}, "own": {"cpu": 1}}
    intents = [intent("retried", 3), intent("retried", 5), intent("resized", 6), intent("own", 9)]

    held = ledger.held_by_others(
        {"cpu": 10}, lambda _, key: existing.get(key.name, {}), intents, (Target.POD, Key("ns", "own"))
    )

    assert held == {"cpu": 10 - 1 + 5 + (6 - 4)}


@pytest.mark.parametrize(
    ("after", "seen", "gone", "expected"),
    [
        (0, None, (), False),
        (0, None, ("u",), True),
        (0, ("u", 9), (), True),
        (0, ("namesake", 9), (), False),
        (9, ("u", 9), (), False),
        (9, ("u", 10), (), True),
    ],
)
def test_an_intent_is_fulfilled_only_on_evidence(after, seen, gone, expected):
    cached = seen and SimpleNamespace(uid=seen[0], version=seen[1])

    assert ledger.is_fulfilled(intent("p", 1, after=after), cached, gone) is expected


def test_a_pod_that_is_being_bound_twice_holds_one_seat_and_room_on_each_host():
    binds = [intent("p", 1, node="a"), intent("p", 1, node="b"), intent("q", 2, "other", node="b")]

    assert [ledger.being_bound(binds, node)["cpu"] for node in (None, "a", "b")] == [3, 1, 3]


@pytest.mark.parametrize(
    ("size", "own", "total", "expected"),
    [
        (200, 38_000, 38_000, True),
        (200, 40_000, 40_000, False),
        (200, 1_800, 10**8, True),
        (200, 2_000, 10**8, False),
        (12_000, 0, 10**8, True),
        (200, 12_000, 10**8, False),
    ],
)
def test_an_account_has_a_bounded_share_of_the_journals_which_others_cannot_take(size, own, total, expected):
    assert ledger.has_journal_room(size, own, total) is expected


def lease(annotations):
    return Object.model_validate(
        {"metadata": {"name": "j", "resourceVersion": "5", "annotations": annotations}}
    )


def test_a_journal_reads_back_as_it_was_written():
    written = intent("p", 500, after=7, node="n")

    journal = read_journal(lease(journal_annotations(3, [written.to_line()], ["w"], ["o"])))

    assert (journal.serial, journal.withdrawn, journal.over) == (3, ("w",), ("o",))
    assert list(map(read_intent, journal.lines)) == [written]


def test_a_journal_has_the_form_that_release_0_2_reads_during_an_upgrade():
    assert journal_annotations(3, [intent("p", 500).to_line()], ["w"], ["o"]) == {
        "berth.mcp/intents": '["id","acme","pod",["ns","p"],"u",{"cpu":500},0,0,""]',
        "berth.mcp/withdrawn": "w ~o",
        "berth.mcp/seal": "3 ae38c850",
    }


@pytest.mark.parametrize("edit", ["", "junk", intent("p", 1).to_line()])
def test_an_edited_journal_is_not_taken_for_its_writers(edit):
    annotations = journal_annotations(3, [intent("p", 500).to_line()], []) | {"berth.mcp/intents": edit}

    assert not read_journal(lease(annotations)).follows(None)


def test_an_accounts_status_has_its_effective_totals_and_a_bounded_number_of_names():
    plan = Plan.model_validate(objects.plan("p", total={"cpu": 1, "memory": "1Gi"}))
    account = Account.model_validate(objects.account("a", "p", overrides={"total": {"cpu": 2}}))

    status = account_status(account, plan, {"y", "x"}, {f"example.com/d{n}": 1000 for n in range(500)})

    assert status.model_dump(mode="json")["hard"] == {"cpu": "2", "memory": "1Gi"}
    assert (status.scope, status.used["cpu"]) == (("x", "y"), 0)
    assert sum("/" in name for name in status.used) == MAX_UNCAPPED
    assert account_status(account, None, (), {}).hard == {}


def test_a_set_gets_a_status_once_something_is_drawn_from_it():
    seats = ResourceSet.model_validate(objects.resource_set("s", seat=3))

    assert set_status(seats, {}) == seats.status
    assert set_status(seats, {"berth.mcp/seat": 1000}).used == {"berth.mcp/seat": 1000}
