"""Combining samples, and when alerts change."""

from datetime import UTC, datetime, timedelta

import pytest

from berth.model.formats import format_usage
from berth.usage import rules as usage
from berth.usage.rules import FRESH_FOR, missed
from tests.harness import values
from tests.harness.objects import container, sidecar

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def sample(minutes, pushed=False, **figures):
    return usage.sampled(figures, NOON + timedelta(minutes=minutes), FRESH_FOR, pushed=pushed)


def merged(*samples):
    result = {}
    for each in samples:
        result = usage.combined_containers(result, {"main": each})
    return result["main"]


def test_the_latest_sample_wins_and_each_hour_keeps_its_peaks():
    found = merged(
        sample(-1440, cpu=999, disk=9),
        sample(1, cpu=5),
        sample(30, cpu=2),
        sample(10, cpu=3, memory=7),
        sample(-1430, cpu=998),
        sample(-5, cpu=1),
    )

    assert (found.latest["cpu"].value, found.latest["memory"].value) == (2, 7)
    assert [each.peaks for each in usage.last_day(found, NOON)] == [{"cpu": 1}, {"cpu": 5, "memory": 7}]
    assert [each.time for each in usage.last_day(found, NOON + timedelta(hours=23))] == [NOON]


def test_unknown_has_a_reason():
    def why(found, minutes=1):
        return usage.why_unknown(found.latest.get("cpu"), NOON + timedelta(minutes=minutes))

    down = missed(("cpu",), "the source is down")

    assert why(sample(0, memory=1)) == "no sample has been stored yet"
    assert why(down) == why(merged(sample(0, cpu=1), down)) == "the source is down"
    assert why(merged(down, sample(0, cpu=0))) is why(merged(sample(0, True, cpu=1), down)) is None
    assert why(sample(0, cpu=1), minutes=6) == "the last sample is 6 minutes old"


def test_an_alert_fires_above_the_threshold_and_recovers_five_points_lower():
    containers, changes = {}, []
    for minute, cpu in enumerate([800, 801, 751, None, 900, 750, 800]):
        news = missed(("cpu",), "down") if cpu is None else sample(minute, cpu=cpu, disk=10**12)
        containers = usage.combined_containers(containers, {"main": news})
        for change in usage.alert_changes(
            containers, {"main": {"cpu": 1000, "disk": 0}}, 80, NOON + timedelta(minutes=minute)
        ):
            containers = usage.with_gauge(
                containers, change.container, change.resource, alerting=change.is_firing
            )
            changes.append((change.used, change.is_firing))

    assert changes == [(801, True), (750, False)]


def test_account_alerts_go_by_allocation():
    allowance, used = (
        values.policy("pro").allowance,
        values.amounts(cpu="3100m", memory="7Gi", resourceclaims=999),
    )

    assert usage.account_alerts(frozenset(), used, allowance, 80) == {"memory"}
    assert usage.account_alerts(frozenset({"cpu", "disk"}), used, allowance, 80) == {"cpu", "memory"}


def test_names_under_a_wildcard_raise_few_alerts_and_hide_no_other():
    allowance = values.policy("pro", {"total": {"a.example/*": 1}}).allowance
    used = values.amounts(storage="99Gi", **{f"a.example/n{number}": 1 for number in range(99)})

    alerts = usage.account_alerts(frozenset(), used, allowance, 80)

    assert (len(alerts), "storage" in alerts) == (usage.MAX_UNLISTED + 1, True)


def test_only_containers_that_keep_running_are_watched():
    spec = {"initContainers": [container("setup"), sidecar("log", memory="1Ki")], "nodeName": "n"}

    assert usage.running(values.pod(**spec)) is None
    assert usage.running(values.pod(container(cpu="1"), status={"phase": "Running"}, **spec)) == (
        "n",
        {"main": {"cpu": 1000, "memory": 0, "disk": 0}, "log": {"cpu": 0, "memory": 1024, "disk": 0}},
        False,
    )


def test_figures_are_rounded_for_reading():
    shown = [format_usage(*each) for each in (("cpu", 450), ("memory", 2**30), ("disk", 1600), ("disk", 7))]

    assert shown == ["450m", "1Gi", "1.6Ki", "7"]


def test_use_is_compared_with_the_limits_in_force():
    def limits(status, *containers, **spec):
        return tuple(usage.container_limits(values.pod(*containers, status=status, **spec))["main"].values())

    def applied(**resources):
        return {"containerStatuses": [{"name": "main", "resources": resources}]}

    resized = container("main", "2", "2Ki", "1Ki")

    assert limits(applied(limits={"cpu": "500m", "memory": "1Ki"}), resized) == (500, 1024, 1024)
    assert limits(applied(requests={"cpu": "1"}), resized) == (0, 0, 1024)
    assert limits(applied(), resized) == (2000, 2048, 1024)
    assert limits({"resources": {"limits": {"cpu": "1"}}}, resources={"limits": {"cpu": "2"}}) == (1000, 0, 0)


@pytest.mark.parametrize(
    ("own", "limits", "pod_total", "expected"),
    [
        ([0], [50], 45, [45]),
        ([90, 0], [100, 50], 150, [100, 50]),
        ([10, 10], [100, 0], 50, [40, 10]),
        ([100, 50], [100, 50], 180, [120, 60]),
        ([1, 3], [0, 0], 10, [4, 6]),
        ([7], [50], 0, [7]),
    ],
    ids=["alone", "full together", "one has no limit", "both full", "no limits", "no total"],
)
def test_a_pods_shared_files_are_split_by_the_room_that_is_left(own, limits, pod_total, expected):
    by_container = {name: {"disk": limit} for name, limit in enumerate(limits)}

    assert list(usage.with_shared_disk(dict(enumerate(own)), pod_total, by_container).values()) == expected
