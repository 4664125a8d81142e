"""The parts of the ledger's rules that its simulation does not drive."""

from webhook.model.base import Key
from webhook.model.record import Record, Reservation
from webhook.policy import ledger


def reservation(id_, name, cpu):
    return Reservation(id_, Key("ns", name), id_, {"cpu": cpu})


def test_a_batch_runs_a_total_in_which_each_name_counts_once():
    tab = ledger.Tab(ledger.refreshed(Record().but(used={"cpu": 10}), None))

    for each in (
        reservation("1", "a", 3),
        reservation("2", "a", 5),
        reservation("3", "b", 1),
        reservation("3", "b", 1),
    ):
        tab.add(each)

    assert (len(tab), tab.committed) == (3, {"cpu": 16})
    assert ledger.Balance(tab.record(), None).committed() == tab.committed
    assert tab.used_with(reservation("4", "c", 2)) == {"cpu": 12}


def test_a_cache_that_is_behind_keeps_the_sum_but_drops_what_it_has_seen_fulfilled():
    landed, coming = reservation("1", "a", 3), reservation("2", "b", 1)
    record = Record(as_of=9, reservations=(landed, coming)).but(used={"cpu": 10})
    cache = ledger.View(5, {"cpu": 3}, {landed.pod: ledger.Sighting("1", 5, {"cpu": 3})}.get, ())

    assert ledger.refreshed(record, cache) == ledger.Balance(record.but(reservations=(coming,)), None)


def test_a_position_that_moved_alone_is_not_worth_a_write():
    old = Record(as_of=1).but(used={"cpu": 1})

    assert not ledger.is_worth_writing(old, old.but(as_of=2))
    assert ledger.is_worth_writing(old, old.but(used={"cpu": 2}))


def test_a_record_is_stored_with_a_line_for_each_reservation():
    stored = {"asOf": "9007199254740993", "reservations": ["r ns/p u 7 cpu=500m berth.mcp/seat=1"]}

    record = Record.model_validate(stored)

    assert record.reservations == (
        Reservation("r", Key("ns", "p"), "u", {"cpu": 500, "berth.mcp/seat": 1000}, 7),
    )
    assert record.to_json() == stored
