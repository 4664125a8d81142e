"""What objects count for, what a Statement keeps, and what it costs."""

import json
from copy import deepcopy
from decimal import Decimal
from fractions import Fraction

import pytest

from berth.billing import accrual, holdings, pricing
from berth.billing.accrual import Measurement, advanced, compact, current, following, opening
from berth.billing.bills import account_bills
from berth.billing.holdings import (
    Contract,
    Holding,
    Membership,
    bound_volume,
    claim_holding,
    membership,
    pod_holding,
    sizing_of,
    with_defaults,
)
from berth.billing.recorder import Recorder
from berth.cluster.accounts import charged
from berth.model.account import AccountSpec, Plan, Prices
from berth.model.base import Key
from berth.model.core import Namespace, VolumeClaim
from berth.model.pod import Pod
from berth.model.statement import (
    DAY,
    HOUR,
    MAX_GAPS,
    Gap,
    Month,
    Progress,
    Statement,
    Terms,
    as_datetime,
    merged_gaps,
)
from berth.policy.charge import claimed
from tests.harness import objects, values
from tests.harness.values import amounts

JANUARY = Month(2027, 1)
START = JANUARY.start


def text(seconds):
    return as_datetime(START + seconds).isoformat()


def terms(currency="USD", **per_hour):
    return Terms(plan="pro", prices=Prices(currency=currency, per_hour=per_hour))


def watching(*holdings, at=START, under=None, edited=0, joined=START, uid="uid"):
    recorder = Recorder()
    recorder.saw_namespace("ns", Membership("acme", joined), at)
    recorder.saw_account("acme", Contract(uid, under or terms(), START, edited), at)
    for holding in holdings:
        recorder.saw(holding, at)
    recorder.settle(at, was_blind=True)
    return recorder


def change_terms(recorder, seconds, changed):
    recorder.saw_account("acme", Contract("uid", changed), START + seconds)


def taking_over(stopped, recorder):
    saved = deepcopy(stopped.history.saved(1, lambda _: 0))
    recorder.history.resume(saved, stopped.settled, stopped.history.gaps)
    return recorder


def after(recorder, seconds, statement=None, measurements=()):
    recorder.settle(START + seconds, was_blind=False)
    changed = advanced(statement or opening("acme", START), recorder.history, START + seconds, measurements)
    return Statement.model_validate_json(changed.model_dump_json())


def priced(statement, currency="USD", **options):
    return pricing.lines(statement, statement.through, **options)[currency]


def held(uid="pod", since=0, **sizes):
    return Holding(uid, "ns", amounts(**sizes), START + since)


def lines(statement, currency="USD"):
    return [
        (line.resource, str(line.quantity), line.amount and str(line.amount))
        for line in priced(statement, currency)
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


def test_a_claim_is_billed_for_the_volume_that_was_provided_unless_it_is_in_a_pods_disk():
    def volume(status=None, **metadata):
        spec = {"volumeName": "pv", "resources": {"requests": {"storage": "9Gi"}}}
        status = status or {"capacity": {"storage": "2Gi"}}
        writes = [
            {"time": text(5), "fieldsV1": {"f:spec": {}}},
            {"time": text(9), "subresource": "status", "fieldsV1": {"f:status": {}}},
        ]
        metadata |= {"name": "p-data", "managedFields": writes}
        return bound_volume(
            VolumeClaim.model_validate({"metadata": metadata, "spec": spec, "status": status})
        )

    key, storage, now = Key("ns", "p-data"), amounts(storage="2Gi", persistentvolumeclaims=1), START + 60
    owned = volume(ownerReferences=[{"kind": "Pod", "name": "p", "uid": "u", "controller": True}])
    template = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
    ephemeral = [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]
    its_pod, another = (charged(values.pod(metadata={"uid": "u"}, volumes=each)) for each in (ephemeral, []))

    assert volume({"phase": "Pending"}) is None
    assert claim_holding(key, volume(), None, now)[2:4] == (storage, START + 9)
    assert claim_holding(key, owned, its_pod, now) is None
    assert claim_holding(key, owned, another, now)[2:4] == (storage, now)


def test_a_volume_that_is_larger_than_its_claim_counts_against_the_plan():
    claim = objects.claim("ns", "1Gi") | {"status": {"capacity": {"storage": "500Gi"}}}

    assert claimed(VolumeClaim.model_validate(claim)).size == amounts(storage="500Gi")["storage"]


def test_a_pod_without_limits_is_billed_at_the_size_that_berth_would_have_given_it():
    asking = {"name": "main", "resources": {"requests": {"cpu": "2"}, "limits": {"memory": "1Gi"}}}
    bare = pod_holding(values.pod(asking, {"name": "helper"}, nodeName="node"))._replace(namespace="ns")
    sized = pod_holding(values.pod(objects.small(), nodeName="node"))
    sizing = sizing_of(Plan().with_defaults)
    [bill] = account_bills(after(watching(with_defaults(bare, sizing)), HOUR))

    assert {line.resource: float(line.quantity) for line in bill.lines} == {
        "cpu": 2.1,
        "memory": 1.125,
        "disk": 5.5,
    }
    assert bill.unsized_pod_hours == 1
    assert (sized.unsized, sized.naming) == ("", "")


def test_a_resource_limit_sizes_the_server_of_such_a_pod_but_adds_no_seat():
    limit = values.limit(cpu="3", memory="2Gi", resources={"seat": 1})
    bare = pod_holding(values.pod({"name": "main"}, {"name": "helper"}, nodeName="node"))

    assert with_defaults(bare, sizing_of(Plan().with_defaults), limit).amounts == amounts(
        cpu="3100m", memory="2176Mi", disk="5632Mi", pods=1, unsizedpods=1
    )


@pytest.mark.parametrize(
    ("limit", "spec"),
    [
        (values.limit(cpu="1m", memory="4Mi"), {}),
        (None, {"resources": {"limits": {"cpu": "0", "memory": "0"}}}),
    ],
    ids=["tiny ResourceLimit", "pod-level zeros"],
)
def test_a_size_that_does_not_restrain_such_a_pod_does_not_lower_its_bill(limit, spec):
    bare = pod_holding(values.pod({"name": "main"}, nodeName="node", **spec))

    assert with_defaults(bare, sizing_of(Plan().with_defaults), limit).amounts == amounts(
        cpu="500m", memory="512Mi", disk="5Gi", pods=1, unsizedpods=1
    )


def test_pod_level_zeros_beside_a_limit_on_disk_still_leave_a_pod_unsized():
    zeros = {"limits": {"cpu": "0", "memory": "0"}}

    assert pod_holding(values.pod(objects.container(disk="1Gi"), nodeName="node", resources=zeros)).unsized


def test_what_is_kept_of_such_a_pod_is_small_and_still_names_its_limit():
    labels = {f"a{number}": "x" * 60 for number in range(500)} | {objects.LIMIT: "large"}
    manifest = objects.pod("ns", labels=labels, annotations={objects.LIMIT: "x" * 99_999}, nodeName="node")
    naming = pod_holding(Pod.model_validate(manifest)).naming

    assert len(naming) < 3000
    assert Pod.model_validate_json(naming).metadata.labels[objects.LIMIT] == "large"


def test_hours_of_measurements_take_little_room_and_keep_their_sum():
    kept, taken = [], []
    for minute in (*range(100), *range(130, 200)):
        start = START + 60 * minute
        taken.append(Measurement(start, start + 60, amounts(cpu=f"{minute * 37 % 500}m"), amounts(cpu=1)))
        kept = [*compact(kept), taken[-1]]

    def core_seconds(measurements, column):
        return sum((it.end - it.start) * getattr(it, column).get("cpu", 0) for it in measurements)

    assert len(kept) == 8
    for column in ("used", "limits"):
        assert core_seconds(kept, column) == pytest.approx(core_seconds(taken, column), rel=0.005)


def test_a_label_counts_from_when_it_is_seen_if_nobody_owns_it_and_never_if_it_is_no_name():
    assert membership(Namespace.model_validate(objects.namespace("ns", "acme"))) == Membership("acme", None)
    assert membership(Namespace.model_validate(objects.namespace("ns", "Not_A_Name"))) is None


def test_a_pod_that_was_resized_in_an_outage_counts_at_its_smaller_size_until_then():
    stored = after(stopped := watching(held(cpu=1, memory="2Gi")), HOUR)
    restarted = watching(held(since=3 * HOUR, cpu=4, memory="1Gi"), at=START + 4 * HOUR)
    statement = after(taking_over(stopped, restarted), 5 * HOUR, stored)

    assert lines(statement) == [("cpu", "11.000000", None), ("memory", "6.000000", None)]
    assert statement.gaps == (Gap(start=START + HOUR, end=START + 4 * HOUR),)


def test_an_edit_of_a_namespace_in_an_outage_does_not_shorten_its_bill():
    stored = after(stopped := watching(), HOUR)
    restarted = watching(held(since=2 * HOUR, cpu=1), at=START + 4 * HOUR, joined=START + 3 * HOUR)

    assert lines(after(taking_over(stopped, restarted), 5 * HOUR, stored)) == [("cpu", "3.000000", None)]


def test_an_account_that_was_replaced_in_an_outage_ends_where_the_outage_began():
    after(stopped := watching(held(cpu=1)), HOUR)
    restarted = taking_over(stopped, watching(held(cpu=1), at=START + 4 * HOUR, uid="another"))

    assert after(restarted, 5 * HOUR).through == START + HOUR


def test_an_account_that_came_back_in_an_outage_is_on_its_own_terms():
    stopped = watching()
    stopped.saw_account("acme", None, START + 1)
    stopped.settle(START + HOUR, was_blind=False)
    restarted = taking_over(stopped, watching(at=START + 4 * HOUR, under=terms(cpu="2"), uid="another"))

    account = restarted.history.account("acme")
    assert (account.deletions, account.terms[-1]) == ([START + 1], (START + HOUR, terms(cpu="2")))


def test_an_outage_over_the_end_of_a_month_is_billed_to_both():
    stored = after(stopped := watching(held(cpu=1)), 30 * DAY)
    restarted = taking_over(stopped, watching(held(since=31 * DAY + HOUR, cpu=2), at=START + 32 * DAY))
    january = after(restarted, 32 * DAY, stored)
    february = after(restarted, 32 * DAY, following(january))

    assert (january.is_complete, lines(january)) == (True, [("cpu", "744.000000", None)])
    assert (february.month, lines(february)) == (Month(2027, 2), [("cpu", "47.000000", None)])
    assert advanced(january, restarted.history, restarted.settled) is january


@pytest.mark.parametrize(
    ("edited", "expected"),
    [(2 * HOUR, ["2.00", "20.00"]), (0, ["3.00", "10.00"])],
    ids=["from when the Plan says", "or else from when it is seen"],
)
def test_a_price_that_changed_in_an_outage_applies(edited, expected):
    stored = after(stopped := watching(held(cpu=1), under=terms(cpu="1")), HOUR)
    restarted = watching(held(cpu=1), at=START + 3 * HOUR, under=terms(cpu="10"), edited=START + edited)

    statement = after(taking_over(stopped, restarted), 4 * HOUR, stored)

    assert [amount for _, _, amount in lines(statement)] == expected


def test_a_statement_in_which_nothing_changed_is_read_as_if_it_had_been_written():
    recorder = watching(held(cpu=1), under=terms(cpu="1"))
    stored, now = after(recorder, HOUR), START + 3 * DAY
    recorder.settle(START + 2 * HOUR, was_blind=True)
    written = after(recorder, 3 * DAY, stored)
    progress = Progress(cluster="", through=now, stated=now, gaps=recorder.history.gaps)

    assert recorder.history.first_unstated("acme", stored.through) is None
    assert current(stored, progress).model_dump() == written.model_dump()
    assert current(stored, None) is current(stored, progress.but(stated=JANUARY.end)) is stored


def test_time_with_no_plan_takes_the_prices_of_the_plan_that_comes():
    recorder = watching(held(cpu=1), under=Terms(plan="por", is_plan_missing=True))
    stored = after(recorder, HOUR)
    change_terms(recorder, 2 * HOUR, terms(cpu="1"))

    assert next(account_bills(stored)).missing_plans == ("por",)
    assert lines(after(recorder, 3 * HOUR, stored)) == [("cpu", "3.000000", "3.00")]


def test_until_a_plan_comes_an_account_keeps_its_prices_under_its_overrides():
    recorder = watching(held(cpu=1, memory="1Gi"), under=terms(cpu="1", memory="2"))
    change_terms(recorder, HOUR, terms(None, memory="5").but(plan="por", is_plan_missing=True))
    statement = after(recorder, 3 * HOUR, after(recorder, 2 * HOUR))

    assert [amount for _, _, amount in lines(statement)] == ["1.00", "2.00", "2.00", "10.00"]


def test_a_subscription_and_what_it_includes_are_prorated_for_the_time_on_each_plan():
    def plan(name, fee, included, price):
        prices = Prices(currency="USD", per_month=fee, included={"cpu": included}, per_hour={"cpu": price})
        return Terms(plan=name, prices=prices)

    recorder = watching(held(cpu=1)._replace(until=START + 12 * DAY), under=plan("small", 31, 310, 1))
    change_terms(recorder, 10 * DAY, plan("large", 310, 3100, 2))
    change_terms(recorder, 20 * DAY, plan("small", 31, 310, 1))
    statement = after(recorder, 31 * DAY)
    found = [
        (line.plan, line.since.day, line.until.day, line.included, line.amount) for line in priced(statement)
    ]

    assert statement.plans == ("small", "large", "small")
    assert found[:3] == [("small", 1, 11, None, 10), ("large", 11, 21, None, 100), ("small", 21, 1, None, 11)]
    # Its 21 days on the small plan include 210 hours, whenever they are used.
    assert found[3:] == [("small", 1, 11, 210, 30), ("large", 11, 21, 48, 0)]


def test_a_statement_of_0_2_0_gives_the_totals_that_it_gave():
    stored = json.loads(
        """{"account": "kept", "days": ["2 0 berth.mcp/seat=20 cpu=20 disk=209715200 memory=1342177280"],
        "gaps": [], "holding": {}, "month": "2027-01", "since": "2027-01-02T11:49:59Z", "sizes": [],
        "terms": [{"plan": "kept", "prices": {"currency": "USD", "perHour": {"berth.mcp/seat": "2.50",
        "cpu": "36", "memory": "0.004"}}}], "through": "2027-01-02T11:50:26Z"}"""
    )
    # That release made one line of these, and rounded its 1.0 cents once.
    on_two_plans = stored | {
        "days": ["2 0 cpu=0.5", "3 1 cpu=0.5"],
        "terms": [stored["terms"][0], stored["terms"][0] | {"plan": "next"}],
    }
    for given, total in ((stored, "0.21"), (on_two_plans, "0.01")):
        for by_namespace in (False, True):
            [bill] = account_bills(Statement.model_validate(given), by_namespace=by_namespace)
            assert str(bill.total) == total


def test_the_cents_of_a_line_are_shared_out_and_namespaces_cannot_fill_a_statement(monkeypatch):
    monkeypatch.setattr(accrual, "MAX_SHARE_FIGURES", 2)
    recorder = watching(under=terms(cpu="0.01"))
    for name in "abc":
        recorder.saw_namespace(name, Membership("acme", START), START)
        recorder.saw(held(name, cpu="334m")._replace(namespace=name), START)

    parts = priced(after(recorder, 10 * HOUR), by_namespace=True)

    assert [(line.namespace, str(line.amount)) for line in parts] == [
        ("a", "0.04"),
        ("b", "0.03"),
        (None, "0.03"),
    ]


def test_gaps_cannot_fill_a_statement():
    gaps = merged_gaps(Gap(start=2 * number, end=2 * number + 1) for number in range(500))

    assert (len(gaps), gaps[-1].end) == (MAX_GAPS, 999)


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
    change_terms(recorder, HOUR, terms("USD", cpu="1"))
    change_terms(recorder, 2 * HOUR, terms("EUR", cpu="2"))

    assert {bill.currency: bill.total for bill in account_bills(after(recorder, 3 * HOUR))} == {
        "USD": 1,
        "EUR": 2,
    }
    assert pricing.lines(opening("acme", START), START) == {None: []}
    assert pricing.total_of([], None) is None


def test_the_projection_keeps_what_is_held_until_the_end_of_the_month():
    recorder = watching(held("stays", cpu=1), held("goes", cpu=5), under=terms(cpu="0.10"))
    recorder.saw_gone("goes", START + HOUR)
    statement = after(recorder, 2 * HOUR)

    assert pricing.lines(statement, JANUARY.end)["USD"][0].amount == Decimal("74.90")


def test_a_monthly_cost_is_of_730_hours():
    found = pricing.monthly_cost(amounts(cpu=1), 20, terms(cpu="0.10").prices)

    assert (str(found), found.to_json()) == ("1,460.00 USD", {"amount": "1460.00", "currency": "USD"})
    assert pricing.monthly_cost(amounts(cpu=1), 1, Prices()) is None


def test_measured_use_stands_beside_what_was_held_and_counts_once():
    recorder = watching(held(cpu=2))
    samples = [Measurement(START + HOUR, START + 3 * HOUR, amounts(cpu="500m"), amounts(cpu=2))]
    statement = after(recorder, 4 * HOUR, after(recorder, 2 * HOUR, None, samples), samples)
    [line] = priced(statement)

    assert (line.quantity, line.used, line.measured) == (8, 1, 4)


def test_made_up_names_cannot_fill_a_statement_or_hide_what_has_a_price():
    domains = ("junk.example", "amd.com")
    junk = [
        held(f"{domain}{number}", **{f"{domain}/{number}": 1}) for domain in domains for number in range(500)
    ]
    recorder = watching(*junk, under=terms(**{"nvidia.com/gpu": "1", "amd.com/*": "1", "berth.mcp/*": "2"}))
    recorder.saw(held("real", cpu=1, **{"nvidia.com/gpu": 1, "berth.mcp/seat": 1}), START)
    statement = after(recorder, HOUR)

    assert {name: amount for name, _, amount in lines(statement) if amount} == {
        "amd.com/*": "500.00",
        "berth.mcp/*": "2.00",
        "nvidia.com/gpu": "1.00",
    }
    assert len(statement.days[0].held) == holdings.MAX_OTHER_NAMES + 4
    assert len(statement.model_dump_json()) < 10_000
    assert len(recorder.history.namespaces["ns"].levels[-1][1]) == holdings.MAX_OTHER_NAMES + 4


def test_a_replica_that_stands_by_forgets_accounts_and_namespaces_that_are_gone():
    recorder = watching(held(cpu=1))
    recorder.saw_gone("pod", START + 1)
    recorder.saw_namespace("ns", None, START + 1)
    recorder.saw_account("acme", None, START + 1)
    recorder.settle(START + 2, was_blind=False)
    history = recorder.history

    history.forget_all_before(START + 1)
    assert (list(history.accounts), list(history.namespaces)) == (["acme"], ["ns"])
    history.forget_all_before(START + 2)
    assert (history.accounts, history.namespaces) == ({}, {})


def test_an_account_overrides_prices_one_by_one_unless_in_another_currency():
    plan = Plan.model_validate(
        {"spec": {"prices": {"currency": "USD", "perHour": {"cpu": 0.03, "disk": "1"}}}}
    )
    account = AccountSpec.model_validate({"overrides": {"prices": {"perHour": {"disk": 0}}}})

    assert account.allowance(plan).prices == terms(cpu="0.03", disk="0").prices
    in_yen = terms("JPY", cpu="5").prices
    assert AccountSpec.model_validate({"overrides": {"prices": in_yen}}).allowance(plan).prices == in_yen


@pytest.mark.parametrize("given", ["2027-13", "27-01", "2027", "January", "2027-01-02", "0000-01"])
def test_what_is_not_a_month(given):
    with pytest.raises(ValueError, match="is not a month such as 2027-01"):
        Month.parse(given)
