"""Trends, predictions, sizes and plans."""

import math
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from berth.model.account import AccountSpec
from berth.model.core import ClusterEvent
from berth.model.usage import MAX_CONTAINERS, ContainerTrend, Day, trend_name
from berth.policy.charge import OVER_PLAN_ANNOTATION, OverPlan
from berth.policy.pod_policy import Reason, Violation
from berth.policy.quota.caps import check_containers, shortfalls
from berth.usage.rightsizing.sizes import (
    Need,
    Verdict,
    empty_dir_room,
    evidence,
    fitted_size,
    need,
    smallest_plan,
    verdict,
)
from berth.usage.rightsizing.trends import Identity, Kill, Unsaved, identity, kills, with_samples
from berth.usage.rules import (
    FRESH_FOR,
    Forecast,
    as_amounts,
    combined_containers,
    due_warnings,
    sampled,
    with_gauge,
)
from tests.harness import objects, values
from tests.harness.values import PLANS, amounts

NOON = datetime(2027, 1, 20, 12, tzinfo=UTC)
TODAY = NOON.date()
MIB = 2**20
LIMITS = {"cpu": 1000, "memory": 1024 * MIB, "disk": 4096 * MIB}


def warnings(percent_at, hours, resource="memory", since=0):
    """When a container that is sampled every five minutes is warned, as hours from its start."""
    containers, found = {}, []
    for minute in range(0, round(60 * hours), 5):
        now = NOON + timedelta(minutes=minute)
        usage = sampled({resource: round(10 * percent_at(minute / 60))}, now, FRESH_FOR)
        containers = combined_containers(containers, {"main": usage})
        for forecast in list(due_warnings(containers, {"main": {resource: 1000}}, now)):
            containers = with_gauge(containers, forecast.container, forecast.resource, warned_at=now)
            found.append(minute / 60)
    return [hour for hour in found if hour >= since]


@pytest.mark.parametrize("resource", ["memory", "disk"])
def test_steady_growth_is_announced_once_about_six_hours_ahead(resource):
    [hour] = warnings(lambda hour: 20 + 4 * hour, 19.5, resource)  # It is full after 20 hours.

    assert 14 <= hour <= 14.2


def test_a_forecast_gives_its_figures_rounded():
    forecast = Forecast("main", "memory", 800 * MIB + 1, 1024 * MIB, 40.26 * MIB)

    assert forecast.figures == "800Mi of 1Gi, rising by 40.3Mi an hour"


def test_a_fast_leak_and_one_under_garbage_collection_are_announced():
    assert 2 < warnings(lambda hour: 5 + 20 * hour, 4.7)[0] < 2.6
    assert 8 < warnings(lambda hour: 20 + 5 * hour + 10 * (hour * 3 % 1), 14)[0] < 10


def test_a_slow_leak_is_announced():
    [hour] = warnings(lambda hour: 76 + 0.8 * hour, 29)  # It is full after 30 hours.

    assert 23.5 <= hour <= 25


@pytest.mark.parametrize("spike", [(0, 0.2), (0.9, 1.1)])
def test_a_spike_at_start_up_hides_no_leak(spike):
    [hour] = warnings(lambda hour: 97 if spike[0] <= hour < spike[1] else 20 + 5 * hour, 15)

    assert 10 <= hour <= 10.2


def test_a_leak_that_was_fatal_before_is_announced_again():
    assert len(warnings(lambda hour: 10 * (hour % 10), 20)) == 2


NOISE = random.Random(1)


@pytest.mark.parametrize(
    "series",
    [
        pytest.param(lambda hour: 95, id="steady near the limit"),
        pytest.param(lambda hour: 90 + NOISE.uniform(-8, 8), id="noisy"),
        pytest.param(lambda hour: 75 * (1 - math.exp(-hour)), id="warming up"),
        pytest.param(lambda hour: 30 if hour < 5.5 else 85, id="one step"),
        pytest.param(lambda hour: 10 + hour, id="growing slowly"),
        pytest.param(lambda hour: 90 - hour, id="falling"),
        pytest.param(lambda hour: 80 + 15 * math.cos(hour * math.pi / 12), id="by day and night"),
        *(
            pytest.param(lambda hour, period=period: 20 + 70 * (hour / period % 1), id=f"teeth of {period} h")
            for period in (0.3, 1, 1.5, 2)
        ),
    ],
)
def test_what_gives_no_warning(series):
    assert warnings(series, 36) == []


@pytest.mark.parametrize("period", [3, 4.5, 7, 12])
def test_a_slow_saw_tooth_gives_none_once_it_has_shown_a_tooth(period):
    assert warnings(lambda hour: 20 + 70 * (hour / period % 1), 48, since=period) == []


def test_a_forecast_gives_its_figures_and_the_time_left():
    forecast = Forecast("main", "memory", 1536 << 20, 2 << 30, 256 << 20)

    assert (forecast.figures, forecast.time_left) == (
        "1.5Gi of 2Gi, rising by 256Mi an hour",
        timedelta(hours=2),
    )


def test_cpu_is_not_predicted():
    assert warnings(lambda hour: 5 + 20 * hour, 4.7, "cpu") == []


def stored_after(stored, samples, day=NOON, name="main"):
    unsaved = Unsaved(limits=LIMITS)
    for value in samples:
        unsaved.on(day.date()).add({"cpu": value}, day, 60)
    trends = with_samples(stored, {name: unsaved}, max(TODAY, day.date()))
    return {name: ContainerTrend.model_validate_json(each.model_dump_json()) for name, each in trends.items()}


def test_the_percentile_is_within_five_percent_however_the_day_is_split_into_writes():
    chance = random.Random(2)
    for _ in range(20):
        samples = [round(chance.lognormvariate(5, 1.5)) for _ in range(chance.randint(1, 600))]
        cut = chance.randrange(len(samples))
        day = stored_after(stored_after({}, samples[:cut]), samples[cut:])["main"].days[TODAY]
        exact = sorted(samples)[math.ceil(0.95 * len(samples)) - 1]

        assert exact <= day.p95["cpu"] <= math.ceil(1.05 * exact)
        assert (day.peaks, day.seconds, day.hours) == ({"cpu": max(samples)}, 60 * len(samples), 1 << 12)


def test_fourteen_days_are_kept_and_only_today_has_a_histogram():
    stored = stored_after({}, [1], name="removed")
    for number in range(1, 20):
        stored = stored_after(stored, [number], NOON + timedelta(number))

    assert list(stored) == ["main"]
    assert [day.peaks["cpu"] for day in stored["main"].days.values()] == list(range(6, 20))
    assert [bool(day.histograms) for day in stored["main"].days.values()] == [False] * 13 + [True]


def test_late_samples_never_lower_a_closed_day():
    yesterday = NOON - timedelta(1)
    stored = stored_after(stored_after({}, [500], yesterday), [10], yesterday)

    assert stored["main"].days[yesterday.date()].p95 == {"cpu": 500}


def test_what_waits_to_be_stored_is_bounded():
    unsaved = Unsaved()
    for number in range(30):
        unsaved.on(TODAY - timedelta(number)).add_worst(Day(killed_at_limit=number))

    assert len(unsaved.days) == 14
    assert len(with_samples({}, {f"c{number}": unsaved for number in range(99)}, TODAY)) == MAX_CONTAINERS


def test_which_history_a_pod_adds_to():
    def of(**metadata):
        return identity(values.pod(metadata=metadata))

    owner = {"kind": "ConfigMap", "name": "mt-search", "controller": True}

    assert of(annotations={"berth.mcp/applied": "small@abc"}) == Identity("Pod/p", "main", "small")
    assert of(generateName="run-").workload == "Pod/run-*"
    assert of(ownerReferences=[owner]).workload == "ConfigMap/mt-search"
    assert of(ownerReferences=[owner | {"kind": "StatefulSet"}]).workload == "StatefulSet/mt-search"
    assert of(ownerReferences=[owner | {"kind": "Service"}]).workload == "Pod/p"
    assert trend_name("Pod/run-*") != trend_name("Pod/run")


def test_a_kill_names_its_limit_unless_the_pod_was_resized_since():
    killed = {"terminated": {"reason": "OOMKilled", "finishedAt": "2027-01-19T23:00:00Z"}}
    status = {"containerStatuses": [{"name": "main", "lastState": killed, "state": {"terminated": {}}}]}
    resize = {"managedFields": [{"subresource": "resize", "time": "2027-01-20T00:00:00Z"}]}
    container = objects.container(memory="1Mi")

    [kill] = kills(values.pod(container, status=status))
    assert kill == Kill("main", date(2027, 1, 19), Day(killed_at_limit=MIB))
    assert next(kills(values.pod(container, status=status, metadata=resize))).figures.killed_at_limit == 0


@pytest.mark.parametrize(
    ("message", "full"),
    [
        ('Container log exceeded its local ephemeral storage limit "2Mi". ', {"log": 2}),
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 3Mi. ",
            {"main": 1, "log": 2},
        ),
        ("The node was low on resource: ephemeral-storage. ", {}),
    ],
)
def test_an_eviction_for_disk_counts_as_use_of_the_whole_limit(message, full):
    conditions = [{"type": "Ready", "lastTransitionTime": NOON.isoformat()}]
    status = {"phase": "Failed", "reason": "Evicted", "message": message, "conditions": conditions}
    evicted = values.pod(objects.container(disk="1Mi"), objects.container("log", disk="2Mi"), status=status)

    assert list(kills(evicted)) == [
        Kill(name, TODAY, Day(peaks={"disk": size * MIB})) for name, size in full.items()
    ]


def days_of(series, hours=2**24 - 1, p95=None):
    """A history that ends today, from each day's peaks."""
    return {
        TODAY - timedelta(back): Day(peaks=peaks, p95=p95 or peaks, hours=hours)
        for back, peaks in enumerate(reversed(series))
    }


def sized(*histories, limits=LIMITS, most=None, held=None):
    seen = evidence(histories)
    size, _ = fitted_size(limits, seen, most or {}, {name: seen.doubt(name) for name in limits}, held or {})
    return verdict(limits, size, has_data=seen.has_week()), {
        name: value if name == "cpu" else value // MIB
        for name, value in size.items()
        if value != limits[name]
    }


def advice(days=7, killed=None, hours=2**24 - 1, p95=None, limits=LIMITS, most=None, **used):
    kill = {TODAY: Day(killed_at_limit=killed)}
    return sized(days_of([used] * days, hours, p95), kill, limits=limits, most=most)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"cpu": 450, "memory": 450 * MIB}, (Verdict.SHRINK, {"cpu": 600, "memory": 640})),
        ({"cpu": 0, "disk": 0}, (Verdict.SHRINK, {"cpu": 500, "disk": 2048})),
        ({"cpu": 0, "limits": {"cpu": 80}}, (Verdict.SHRINK, {"cpu": 50})),
        ({"cpu": 990, "p95": {"cpu": 10}}, (Verdict.KEEP, {})),
        ({"cpu": 700, "memory": 700 * MIB}, (Verdict.KEEP, {})),
        ({"cpu": 990, "memory": 900 * MIB}, (Verdict.GROW, {"cpu": 1500, "memory": 1280})),
        ({"cpu": 990, "memory": MIB}, (Verdict.GROW, {"cpu": 1500})),
        ({"cpu": 990, "days": 3, "hours": 0b11}, (Verdict.GROW, {"cpu": 1500})),
        ({"cpu": 990, "days": 2}, (Verdict.TOO_LITTLE_DATA, {})),
        ({"cpu": 990, "most": {"cpu": 1200}}, (Verdict.GROW, {"cpu": 1200})),
        ({"cpu": 990, "most": {"cpu": 500}}, (Verdict.KEEP, {})),
        ({"cpu": 10, "days": 6}, (Verdict.TOO_LITTLE_DATA, {})),
        ({"cpu": 10, "days": 14, "hours": 2**23 - 1}, (Verdict.TOO_LITTLE_DATA, {})),
        ({"cpu": 300, "limits": dict.fromkeys(LIMITS, 0)}, (Verdict.SHRINK, {"cpu": 400})),
        ({"cpu": 10, "memory": MIB, "killed": 1024 * MIB}, (Verdict.GROW, {"memory": 1536})),
        ({"cpu": 10, "memory": MIB, "killed": 512 * MIB}, (Verdict.KEEP, {})),
        ({"days": 0, "killed": 1024 * MIB}, (Verdict.GROW, {"memory": 1536})),
    ],
)
def test_sizes(given, expected):
    assert advice(**given) == expected


@pytest.mark.parametrize(
    ("empty_dirs", "expected"),
    [
        ([None, {}, {"medium": "HugePages", "sizeLimit": "4Gi"}], {"memory": 512, "disk": 2048}),
        ([{"sizeLimit": "2Gi"}, {"sizeLimit": "512Mi"}], {"memory": 512, "disk": 3072}),
        ([{"medium": "Memory", "sizeLimit": "512Mi"}], {"memory": 768, "disk": 2048}),
        ([{"sizeLimit": "9Gi"}, {"medium": "Memory", "sizeLimit": "1Gi"}], {}),
    ],
    ids=["no claim on either", "disk", "memory", "more than the limits"],
)
def test_a_lowered_limit_has_room_for_what_empty_dirs_may_hold(empty_dirs, expected):
    volumes = [{"name": f"v{number}", "emptyDir": found} for number, found in enumerate(empty_dirs)]
    held = empty_dir_room(values.pod(volumes=volumes))

    assert sized(days_of([{"memory": 100 * MIB, "disk": 100 * MIB}] * 7), held=held)[1] == expected


def test_one_busy_pod_among_25_or_bursts_in_4_percent_of_minutes_keep_the_limit():
    day = stored_after({}, [10] * 96 + [900] * 4)["main"].days[TODAY]
    week = days_of([day.peaks] * 7, p95=day.p95)

    assert day.p95["cpu"] < 20
    assert sized(week) == (Verdict.KEEP, {})


def test_seven_full_days_must_cover_the_week_and_the_resource():
    weekends = {day: figures for day, figures in days_of([{"cpu": 1}] * 14).items() if day.weekday() >= 3}

    assert sized(weekends) == (Verdict.TOO_LITTLE_DATA, {})
    assert sized(days_of([{"cpu": 1}] * 6 + [{"cpu": 1, "disk": 1}])) == (Verdict.SHRINK, {"cpu": 500})


@pytest.mark.parametrize(
    ("series", "shrinks"),
    [
        pytest.param([100, 110, 120, 130, 140, 150, 160], False, id="a leak"),
        pytest.param([300, 110, 120, 130, 140, 150, 160, 170, 100], False, id="with a spike and a restart"),
        pytest.param([100] * 10 + [110, 120, 130], False, id="that has just begun"),
        pytest.param([100, 120, 90, 110, 100, 130, 105], True, id="noise"),
    ],
)
def test_a_rising_series_is_not_shrunk(series, shrinks):
    assert bool(sized(days_of([{"memory": size * MIB} for size in series]))[1]) == shrinks


def test_advice_that_is_followed_again_and_again_settles_above_the_use():
    chance = random.Random(3)
    for _ in range(100):
        used = {"cpu": chance.randint(0, 9000), "memory": round(2 ** chance.uniform(20, 36))}
        seen, steps = evidence([days_of([used] * 7)]), [LIMITS]
        for _ in range(8):
            steps.append(fitted_size(steps[-1], seen, {}, {}, {})[0])

            assert all(steps[-1][name] >= max(1.25 * used[name], steps[-2][name] / 2) for name in used)
        assert steps[-1] == steps[-2]


def test_a_limit_that_was_halved_is_not_halved_again_until_the_history_forgets_it():
    def shrunk_after(days):
        stored = stored_after({}, [10], NOON - timedelta(days))
        halved = Unsaved(limits={"cpu": 500})
        halved.on(TODAY).add({"cpu": 10}, NOON, 60)
        history = with_samples(stored, {"main": halved}, TODAY)["main"].days
        return sized(history, days_of([{"cpu": 10}] * 7), limits=halved.limits)[1]

    assert [shrunk_after(days) for days in (0, 13, 14)] == [{}, {}, {"cpu": 250}]


def read_back(text):
    return OverPlan.read(ClusterEvent(metadata={"annotations": {OVER_PLAN_ANNOTATION: text}}))


def recorded(*violations):
    return read_back(OverPlan.of(violations).model_dump_json())


def test_a_refusal_keeps_the_case_of_a_name():
    asked = amounts(**{"hugepages-2Mi": "4Mi"})
    allowance = PLANS["free"].spec.but(total=amounts(**{"hugepages-2Mi": "2Mi"}))

    assert need({}, [recorded(*shortfalls(allowance, {}, asked).values())]) == (asked, {})


@pytest.mark.parametrize("text", ["", "[]", '{"total": {"cpu": "many"}}', '{"total": {"cpu": "-1"}}'])
def test_a_malformed_record_of_a_refusal_asks_for_nothing(text):
    assert read_back(text) == OverPlan()


def test_a_plan_is_chosen_by_what_admission_records():
    free, used = AccountSpec(plan="free"), amounts(cpu="500m", memory="512Mi", pods=10)
    allowance = free.allowance(PLANS["free"]).but(
        total=amounts(cpu="500m", pods=10, **{"berth.mcp/License": 0})
    )
    after = amounts(cpu="1", pods=11, **{"berth.mcp/License": 2})
    large = values.pod(objects.container(cpu="100m", memory="5Gi", disk="1Mi"))
    broken = (*shortfalls(allowance, used, after).values(), *check_containers(large, allowance))
    refused = [recorded(violation) for violation in broken]
    needed = need(used, refused)

    assert OverPlan() not in refused
    assert needed == (after | amounts(memory="5632Mi"), as_amounts({"memory": 5120 * MIB}))
    assert smallest_plan(free, need(used, refused[:-1]), PLANS.values()) == "pro"
    assert smallest_plan(free, needed, PLANS.values()) == "enterprise"
    assert smallest_plan(free, Need(amounts(cpu=65), {}), PLANS.values()) is None
    assert recorded(Violation(Reason.RESOURCE_LIMIT, "ResourceLimit 'x' was not found")) == OverPlan()


@pytest.mark.parametrize(("limit", "expected"), [(None, False), (0, True), (MIB, True)])
def test_the_json_of_evidence_says_only_whether_there_was_a_kill(limit, expected):
    assert evidence([{TODAY: Day(killed_at_limit=limit)}]).to_json()["oomKilled"] is expected
