"""What objects count for, what a Statement keeps, and what it costs."""

from decimal import Decimal
from fractions import Fraction

import pytest

from berth.billing import accrual, pricing
from berth.billing.accrual import Measurement, advanced, following, opening
from berth.billing.holdings import (
    Holding,
    Membership,
    bound_volume,
    claim_holding,
    membership,
    pod_holding,
)
from berth.billing.recorder import Recorder
from berth.cluster.accounts import charged
from berth.model.account import AccountSpec, Plan, Prices
from berth.model.base import Key
from berth.model.core import Namespace, VolumeClaim
from berth.model.statement import DAY, HOUR, Gap, Month, Statement, Terms, as_datetime
from tests.harness import objects, values
from tests.harness.values import amounts

JANUARY = Month(2027, 1)
START = JANUARY.start


def text(seconds):
    return as_datetime(START + seconds).isoformat()


def terms(currency="USD", **per_hour):
    return Terms(plan="pro", prices=Prices(currency=currency, per_hour=per_hour))


def watching(*holdings, at=START, under=None, written=0):
    recorder = Recorder()
    recorder.saw_namespace("ns", Membership("acme", START), at)
    recorder.saw_terms("acme", under or terms(), written, at)
    for holding in holdings:
        recorder.saw(holding, at)
    recorder.settle(at, was_blind=True)
    return recorder


def after(recorder, seconds, statement=None, measurements=()):
    recorder.settle(START + seconds, was_blind=False)
    changed = advanced(statement or opening("acme", START), recorder, measurements)
    return Statement.model_validate_json(changed.model_dump_json())


def held(uid="pod", since=0, **sizes):
    return Holding(uid, "ns", amounts(**sizes), START + since)


def lines(statement, currency="USD"):
    return [
        (line.resource, str(line.quantity), line.amount and str(line.amount))
        for line in pricing.lines(statement, statement.days, currency)
    ]


def bound_pod(metadata=None, **status):
    scheduled = {"type": "PodScheduled", "lastTransitionTime": text(10)}
    return values.pod(
        objects.container(cpu="2"),
        nodeName="node",
        metadata={"creationTimestamp": text(0), **(metadata or {})},
        status={"conditions": [scheduled], **status},
    )


def test_a_pod_counts_from_its_binding_until_its_last_container_ends():
    ended = [{"state": {"terminated": {"finishedAt": text(each)}}} for each in (12, 11)]
    found = pod_holding(bound_pod(phase="Succeeded", containerStatuses=ended))

    assert (found.amounts, found.since, found.until) == (amounts(cpu=2, pods=1), START + 10, START + 12)
    assert pod_holding(values.pod(objects.container(cpu="2"))) is None
    assert pod_holding(bound_pod(phase="Failed")) is None


def test_a_pod_that_is_stuck_terminating_is_billed_as_long_as_it_is_charged():
    holding = pod_holding(bound_pod({"deletionTimestamp": text(130), "deletionGracePeriodSeconds": 30}))

    assert (holding.alive_at, holding.until) == (START + 100, START + 160)
    assert after(watching(holding, at=START + 110), HOUR).days[0].held == amounts(cpu=2 * 150)


def test_a_time_that_python_cannot_read_is_ignored():
    written = {"managedFields": [{"subresource": "resize", "time": "0000-01-01T00:00:00Z"}]}

    assert pod_holding(bound_pod(written)).since == START + 10


def test_a_claim_counts_once_it_has_a_volume_unless_it_is_in_a_pods_disk():
    def volume(name="pv", **metadata):
        spec = {"volumeName": name, "resources": {"requests": {"storage": "2Gi"}}}
        writes = [
            {"time": text(5), "fieldsV1": {"f:spec": {}}},
            {"time": text(9), "fieldsV1": {"f:status": {}}},
        ]
        metadata |= {"name": "p-data", "managedFields": writes}
        return bound_volume(VolumeClaim.model_validate({"metadata": metadata, "spec": spec}))

    key, storage, now = Key("ns", "p-data"), amounts(storage="2Gi", persistentvolumeclaims=1), START + 60
    owned = volume(ownerReferences=[{"kind": "Pod", "name": "p", "uid": "u", "controller": True}])
    template = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
    ephemeral = [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]
    its_pod, another = (charged(values.pod(metadata={"uid": "u"}, volumes=each)) for each in (ephemeral, []))

    assert volume("") is None
    assert claim_holding(key, volume(), None, now)[2:4] == (storage, START + 5)
    assert claim_holding(key, owned, its_pod, now) is None
    assert claim_holding(key, owned, another, now)[2:4] == (storage, now)


def test_a_label_that_nobody_owns_counts_from_when_it_is_seen():
    assert membership(Namespace.model_validate(objects.namespace("ns", "acme"))) == Membership("acme", None)


def test_a_pod_that_was_resized_in_an_outage_counts_at_its_smaller_size_until_then():
    stored = after(watching(held(cpu=1, memory="2Gi")), HOUR)
    restarted = watching(held(since=3 * HOUR, cpu=4, memory="1Gi"), at=START + 4 * HOUR)
    statement = after(restarted, 5 * HOUR, stored)

    assert lines(statement) == [("cpu", "11.000000", None), ("memory", "6.000000", None)]
    assert statement.gaps == (Gap(start=START + HOUR, end=START + 4 * HOUR),)


def test_an_outage_over_the_end_of_a_month_is_billed_to_both():
    recorder = watching(held(cpu=1))
    stored = after(recorder, 30 * DAY)
    restarted = watching(held(since=31 * DAY + HOUR, cpu=2), at=START + 32 * DAY)
    january = after(restarted, 32 * DAY, stored)
    february = after(restarted, 32 * DAY, following(january))

    assert (january.is_complete, lines(january)) == (True, [("cpu", "744.000000", None)])
    assert (february.month, lines(february)) == (Month(2027, 2), [("cpu", "47.000000", None)])
    assert advanced(january, restarted) is january


@pytest.mark.parametrize(
    ("written", "expected"),
    [(2 * HOUR, ["2.00", "20.00"]), (0, ["3.00", "10.00"])],
    ids=["from when the Plan says", "or else from when it is seen"],
)
def test_a_price_that_changed_in_an_outage_applies(written, expected):
    stored = after(watching(held(cpu=1), under=terms(cpu="1")), HOUR)
    restarted = watching(held(cpu=1), at=START + 3 * HOUR, under=terms(cpu="10"), written=START + written)

    assert [amount for _, _, amount in lines(after(restarted, 4 * HOUR, stored))] == expected


def test_money_is_rounded_once_on_the_line():
    recorder = watching(held(cpu="10m", memory="1Mi"), under=terms(cpu="0.0125", memory=0.004))
    statement = None
    for hour in range(1, 41):
        statement = after(recorder, hour * HOUR, statement)

    # No single day's CPU comes to half a cent, and the two together come to exactly that.
    assert lines(statement) == [("cpu", "0.400000", "0.01"), ("memory", "0.039063", 0)]
    assert str(pricing.money(Fraction(5, 2), "JPY")) == "3"
    assert str(pricing.money(Fraction(-10005, 10000), "KWD")) == "-1.001"
    assert str(pricing.money(Fraction(10**40 + 1), "USD")) == f"{10**40 + 1}.00"


def test_units_wildcards_and_pods():
    sizes = {"nvidia.com/gpu": 2, "hugepages-2Mi": "512Mi", "pods": 1, "persistentvolumeclaims": 1}
    free = after(watching(held(**sizes), under=terms(**{"nvidia.com/*": "1.5"})), HOUR)
    with_fee = after(watching(held(**sizes), under=terms(pods="0.25")), HOUR)

    assert lines(free) == [("hugepages-2Mi", "0.500000", None), ("nvidia.com/gpu", "2.000000", "3.00")]
    assert lines(with_fee)[0] == ("pods", "1.000000", "0.25")
    assert list(map(pricing.unit_of, ["cpu", "storage", "pods"])) == ["core-hours", "GiB-hours", "unit-hours"]


def test_currencies_are_never_added_up():
    recorder = watching(held(cpu=1), under=terms(None))
    recorder.saw_terms("acme", terms("USD", cpu="1"), 0, START + HOUR)
    recorder.saw_terms("acme", terms("EUR", cpu="2"), 0, START + 2 * HOUR)
    statement = after(recorder, 3 * HOUR)
    totals = {
        currency: pricing.total_of(pricing.lines(statement, rows, currency), currency)
        for currency, rows in pricing.rows_by_currency(statement, statement.days).items()
    }

    assert totals == {"USD": 1, "EUR": 2}
    assert pricing.rows_by_currency(opening("acme", START), []) == {None: []}
    assert pricing.total_of([], None) is None


def test_the_projection_keeps_what_is_held_until_the_end_of_the_month():
    recorder = watching(held("stays", cpu=1), held("goes", cpu=5), under=terms(cpu="0.10"))
    recorder.saw_gone("goes", START + HOUR)
    statement = after(recorder, 2 * HOUR)

    assert pricing.lines(statement, pricing.projected_rows(statement), "USD")[0].amount == Decimal("74.90")


def test_a_monthly_cost_is_of_730_hours():
    found = pricing.monthly_cost(amounts(cpu=1), 20, terms(cpu="0.10").prices)

    assert (str(found), found.to_json()) == ("1,460.00 USD", {"amount": "1460.00", "currency": "USD"})
    assert pricing.monthly_cost(amounts(cpu=1), 1, Prices()) is None


def test_measured_use_stands_beside_what_was_held_and_counts_once():
    recorder = watching(held(cpu=2))
    samples = [Measurement(START + HOUR, START + 3 * HOUR, amounts(cpu="500m"), amounts(cpu=2))]
    statement = after(recorder, 4 * HOUR, after(recorder, 2 * HOUR, None, samples), samples)
    [line] = pricing.lines(statement, statement.days, "USD")

    assert (line.quantity, line.used, line.measured) == (8, 1, 4)


def test_made_up_names_cannot_fill_a_statement_or_hide_what_has_a_price():
    junk = [held(f"pod-{number}", **{f"junk.example/{number}": 1}) for number in range(500)]
    recorder = watching(*junk, under=terms(**{"nvidia.com/gpu": "1"}))
    recorder.saw(held("real", 1, cpu=1, **{"nvidia.com/gpu": 1}), START + 1)
    statement = after(recorder, HOUR + 1)

    assert ("nvidia.com/gpu", "1.000000", "1.00") in lines(statement)
    assert len(statement.days[0].held) == accrual.MAX_UNPRICED_NAMES + 2
    assert len(statement.model_dump_json()) < 10_000


def test_a_process_forgets_accounts_that_are_gone():
    recorder = watching(held(cpu=1))
    recorder.saw_namespace("ns", None, START + 1)
    recorder.settle(START + 2, was_blind=False)
    assert list(recorder.shrunk) == ["acme"]

    recorder.forget_before(START + 2, lambda _: False)
    assert (recorder.shrunk, recorder.history("acme", START + 2).terms) == ({}, [])


def test_an_account_overrides_prices_one_by_one():
    plan = Plan.model_validate(
        {"spec": {"prices": {"currency": "USD", "perHour": {"cpu": 0.03, "disk": "1"}}}}
    )
    account = AccountSpec.model_validate({"overrides": {"prices": {"perHour": {"disk": 0}}}})

    assert account.allowance(plan).prices == terms(cpu="0.03", disk="0").prices


@pytest.mark.parametrize("given", ["2027-13", "27-01", "2027", "January", "2027-01-02", "0000-01"])
def test_what_is_not_a_month(given):
    with pytest.raises(ValueError, match="is not a month such as 2027-01"):
        Month.parse(given)
