"""A collector's output, and which of its checkouts Berth already counts."""

from decimal import Decimal

import pytest

from berth.model.readings import Reading, parse_output
from berth.policy.charge import held
from berth.policy.queue.publishing import hostname, without_counted
from tests.harness.objects import small
from tests.harness.values import pod

SEATS = small(asks={"seat": 2})


@pytest.mark.parametrize(
    ("holder", "host", "outside"),
    [
        (pod(SEATS, name="a", nodeName="n"), "a", 3),
        (pod(SEATS, name="a", nodeName="n"), "A.solvers.ns.svc", 3),
        (pod(SEATS, name="a", nodeName="n", hostname="b"), "b", 3),
        (pod(SEATS, name="a", nodeName="n.example.com", hostNetwork=True), "n", 3),
        (pod(SEATS, name="a" * 62 + "-b", nodeName="n"), "a" * 62, 3),
        (pod(SEATS, name="a", nodeName="n"), "gone", 5),
        (pod(SEATS, name="a"), "a", 5),
        (pod(SEATS, name="a", nodeName="n", status={"phase": "Failed"}), "a", 5),
        (pod(small(asks={"other": 2}), name="a", nodeName="n"), "a", 5),
    ],
)
def test_a_checkout_is_left_out_only_up_to_what_its_pod_holds(holder, host, outside):
    reading = parse_output(f'{{"seat": {{"value": 9, "outside": 5, "checkouts": {{"{host}": 3}}}}}}')["seat"]

    assert without_counted("seat", reading, {hostname(holder): held(holder)}) == Reading(9, outside)


@pytest.mark.parametrize("checkouts", ["[]", '{"a": -1}'])
def test_bad_checkouts_fail_the_report(checkouts):
    with pytest.raises(ValueError, match="checkouts"):
        parse_output(f'{{"seat": {{"value": 9, "checkouts": {checkouts}}}}}')


def test_an_elim_line_loses_only_the_pairs_that_are_no_resource():
    causes = []

    assert parse_output("4 os linux gpu 4 temp -5 a@b 1", causes.append) == {"gpu": Reading(Decimal(4))}
    assert [cause.split(":")[0] for cause in causes] == ["os", "temp", "no pod could request this name"]


@pytest.mark.parametrize("line", ["gpu=4\n", '{"gpu": 4}\n'])
def test_parsing_never_copies_the_rest_of_the_output(line):
    class Uncopyable(str):
        lstrip = partition = __getitem__ = None

    assert parse_output(Uncopyable(line * 1000)) == {"gpu": Reading(Decimal(4))}
