"""Collecting, keeping and showing real usage, and its alerts."""

import json
import os
import pty
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import pytest
import yaml

from tests.harness.cluster import BERTH, EXAMPLES, environment
from tests.harness.load import at_once
from tests.harness.metrics_sources import Sources, metrics_server, node_with_kubelet, stamp
from tests.harness.objects import ACCOUNT, PARKED, container, manifest, pod, small
from tests.harness.prometheus import prometheus, queries
from tests.harness.queues import priority_class
from tests.harness.sandbox import samples
from tests.harness.servers import Authority
from tests.harness.waiting import becomes, eventually, stays

NOT_FOUND = "Container not found or does not belong to this account"
GIB = 2**30


@pytest.fixture(scope="module")
def authority(sandbox):
    """While these tests run, Berth collects twice a second and trusts this CA's kubelets."""
    made = Authority(sandbox.cluster.scratch)
    with sandbox.settings("controller", BERTH_USAGE_INTERVAL="0.5s", BERTH_KUBELET_CA=made.file):
        yield made


@pytest.fixture
def sources(cluster, authority):
    made = Sources()
    with metrics_server(cluster, authority, made), node_with_kubelet(cluster, authority, made) as made.node:
        yield made


def server(cluster, tenant, name="server", **spec):
    """The specification's own example: 1000m, 2048 MiB and 20480 MiB."""
    return cluster.running(
        cluster.create(pod(tenant.namespace, container("main", "1", "2Gi", "20Gi"), name=name, **spec))
    )


def shown(user, tenant, command="show", name="server"):
    return user.berth("usage", command, name, "-n", tenant.namespace, "-ojson").json()


def sample(tenant, name="server", **figures):
    return {"containerId": f"{tenant.namespace}/{name}/main", "accountId": tenant.name, **figures}


def record(user, *lines):
    return user.berth(
        "usage",
        "record",
        "-f-",
        stdin="".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in lines),
    )


def alerts(cluster, namespace, name):
    events = cluster.list(
        "Event", namespace, labelSelector="berth.mcp/event=alert", fieldSelector=f"involvedObject.name={name}"
    )
    events.sort(key=lambda each: int(each["metadata"]["resourceVersion"]))
    return [(each["reason"], each["message"]) for each in events]


def collections(sandbox, count=2):
    """Wait until a whole collection has begun and ended."""
    for _ in range(count):
        last = sandbox.metric("berth_usage_collected_timestamp_seconds", "controller")
        eventually(
            lambda last=last: sandbox.metric("berth_usage_collected_timestamp_seconds", "controller") > last
        )


def clear_of_the_turn(period, seconds):
    """If the hour or the day in UTC ends within `seconds`, wait for the next."""
    eventually(lambda: -time.time() % period.total_seconds() > seconds, seconds + 30)


def test_collected_usage_is_shown_in_the_specified_fields(cluster, sources):
    tenant = cluster.tenant()
    sources.report(server(cluster, tenant, nodeName=sources.node), "449999999n", "1048576Ki", 10 * GIB)

    found = eventually(lambda: not (each := shown(cluster, tenant))["unknown"] and each)

    assert found.pop("ageSeconds") < 30
    assert found.pop("timestamp") <= stamp()
    assert found == sample(
        tenant,
        cpuUsageMilicores=450,
        cpuUsagePercent=45,
        cpuLimit=1000,
        memoryUsageBytes=1073741824,
        memoryUsagePercent=50,
        memoryLimit=2048,
        diskUsageBytes=10737418240,
        diskUsagePercent=50,
        diskLimit=20480,
        alerts={"cpu": False, "memory": False, "disk": False},
        unknown={},
    )
    whole = cluster.berth("usage", "show", "--account", tenant.name, "-ojson").json()
    assert (whole["cpuUsageMilicores"], [each["containerId"] for each in whole["containers"]]) == (
        450,
        [found["containerId"]],
    )
    for flag, count in (("-cmain", 1), ("-cother", 0), (f"-n{tenant.namespace}", 1), ("-nother", 0)):
        part = cluster.berth("usage", "show", "--account", tenant.name, flag, "-ojson").json()
        assert len(part["containers"]) == count

    # The token that the kubelet got may read stats, and nothing that would let it exec.
    token = {"token": sources.tokens[0].removeprefix("Bearer ")}
    berth = type(cluster)(cluster.kubeconfig_for("berth", "default", token), cluster.scratch)
    assert [berth.may("get", "", "nodes", subresource=each) for each in ("stats", "proxy")] == [True, False]


def test_a_metrics_server_may_serve_v1_alone(cluster, authority):
    tenant, sources = cluster.tenant(), Sources("v1")
    with metrics_server(cluster, authority, sources):
        sources.report(server(cluster, tenant), "450m")

        becomes(lambda: shown(cluster, tenant)["cpuUsageMilicores"], 450)


def test_a_source_that_is_absent_untrusted_or_old_is_unknown_and_never_zero(cluster, authority, sandbox):
    tenant, sources = cluster.tenant(), Sources()

    def unknown():
        found = shown(cluster, tenant)
        return (
            found["cpuUsageMilicores"],
            found["unknown"].get("cpu"),
            found["diskUsageBytes"],
            found["unknown"].get("disk"),
        )

    with node_with_kubelet(cluster, Authority(cluster.scratch), sources) as node:
        made = server(cluster, tenant, nodeName=node)
        untrusted = f"the kubelet of {node} has a certificate that Berth cannot verify; see --kubelet-ca"
        becomes(
            unknown, (None, "metrics.k8s.io is not served; is metrics-server installed?", None, untrusted)
        )
        assert sources.tokens == []
        with metrics_server(cluster, authority, sources):
            becomes(unknown, (None, "metrics.k8s.io has no sample of this container", None, untrusted))
            sources.report(made, "100m")
            becomes(unknown, (100, None, None, untrusted))
            sources.measured_at = datetime.now(UTC) - timedelta(minutes=6)
            becomes(
                unknown,
                (None, "metrics.k8s.io has only a sample that is over 5 minutes old", None, untrusted),
            )

    assert (
        cluster.berth("usage", "show", "--account", tenant.name, "-ojson").json()["cpuUsageMilicores"] is None
    )
    assert "unknown/1000m" in cluster.berth("usage", "show", f"{tenant.namespace}/server").must()
    collections(sandbox)
    exported = samples(sandbox.health["controller"])
    names = {each.name for each in exported if each.labels.get("account") == tenant.name}
    assert "berth_account_allocated" in names
    assert names.isdisjoint({"berth_account_usage", "berth_container_alerts"})


def test_an_alert_fires_once_and_recovers_five_points_lower(cluster, sources, sandbox):
    tenant = cluster.tenant()
    made = server(cluster, tenant, nodeName=sources.node)
    high = ("UsageHigh", "Container main uses 80% of its cpu limit (801m of 1000m)")

    def use(millicores):
        sources.report(made, f"{millicores}m")
        becomes(lambda: shown(cluster, tenant)["cpuUsageMilicores"], millicores)
        return shown(cluster, tenant)["alerts"]["cpu"]

    assert [use(each) for each in (800, 801, 900, 760, 850)] == [False, True, True, True, True]
    sandbox.restart("controller")
    assert [use(each) for each in (860, 750, 790)] == [True, False, False]

    recovered = ("UsageRecovered", "Container main uses 75% of its cpu limit (750m of 1000m)")
    becomes(lambda: alerts(cluster, tenant.namespace, "server"), [high, recovered])
    assert max(each["cpuUsageMilicores"] or 0 for each in shown(cluster, tenant, "history")) == 900


def test_files_in_an_empty_dir_count_towards_the_disk_limit(cluster, sources):
    tenant = cluster.tenant()
    made = cluster.create(pod(tenant.namespace, container(disk="50Mi"), name="server", nodeName=sources.node))
    sources.report(cluster.running(made), empty_dirs=45 * 2**20)

    expected = ("UsageHigh", "Container main uses 90% of its disk limit (45Mi of 50Mi)")
    becomes(lambda: alerts(cluster, tenant.namespace, "server"), [expected])


def test_after_a_resize_that_is_not_applied_use_is_compared_with_the_old_limit(cluster, sources, resizable):
    tenant, never = cluster.tenant(), {"sandbox.berth.mcp/resize-delay": "3600"}
    made = pod(
        tenant.namespace, container(cpu="500m"), name="server", annotations=never, nodeName=sources.node
    )
    cluster.resize(cluster.running(cluster.create(made)), cpu="2").must()
    sources.report(cluster.reread(made), "495m")

    expected = ("UsageHigh", "Container main uses 99% of its cpu limit (495m of 500m)")
    becomes(lambda: alerts(cluster, tenant.namespace, "server"), [expected])
    assert shown(cluster, tenant)["cpuUsagePercent"] == 99


def test_one_request_reads_the_metrics_of_every_namespace(cluster, sources):
    tenants = {1: cluster.tenant(), 2: cluster.tenant()}
    for millicores, tenant in tenants.items():
        sources.report(server(cluster, tenant, nodeName=sources.node), f"{millicores}m")

    becomes(lambda: [shown(cluster, each)["cpuUsageMilicores"] for each in tenants.values()], [1, 2])

    assert sources.paths[-1] == f"/apis/{sources.group}/pods"


def test_a_namespace_whose_metrics_are_huge_is_unknown_and_costs_no_other_its_figures(cluster, sources):
    huge, usual = cluster.tenant(), cluster.tenant()
    made = server(cluster, huge, nodeName=sources.node)
    made["metadata"]["labels"] = {f"label-{number}": "x" * 63 for number in range(60_000)}
    sources.report(made, "1m")
    sources.report(server(cluster, usual, nodeName=sources.node), "1m")

    eventually(lambda: "sent too much for this namespace" in shown(cluster, huge)["unknown"].get("cpu", ""))
    becomes(lambda: shown(cluster, usual)["cpuUsageMilicores"], 1)


def test_usage_that_was_stored_before_its_pod_was_watched_is_added_to(cluster, sources):
    tenant, outside = cluster.tenant(), cluster.namespace()
    made = cluster.running(cluster.create(pod(outside, small(), name="server", nodeName=sources.node)))
    name = f"server-{made['metadata']['uid'][:8]}"
    stored = manifest("berth.mcp/v1", "PodUsage", name, outside, containers={"main": {}})
    stored["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "server", "uid": made["metadata"]["uid"]}
    ]
    cluster.create(stored)
    sources.report(made, "5m")

    cluster.label(cluster.get("Namespace", outside), {ACCOUNT: tenant.name}).must()

    becomes(
        lambda: cluster.reread(stored)["containers"]["main"].get("latest", {}).get("cpu", {}).get("value"), 5
    )


def test_an_account_alert_follows_its_allocation(cluster, authority, sandbox):
    tenant = cluster.capped(cpu="1")
    pods = [
        cluster.create(pod(tenant.namespace, small(cpu=each), **PARKED)) for each in ("700m", "60m", "50m")
    ]
    expected = [("QuotaHigh", f"Account {tenant.name} has allocated 810m of cpu, 81% of its plan's 1000m")]
    becomes(lambda: alerts(cluster, "default", tenant.name), expected)
    assert cluster.berth("account", "get", tenant.name, "-ojson").json()["alerts"]["cpu"]

    cluster.remove(pods.pop())
    collections(sandbox)
    assert alerts(cluster, "default", tenant.name) == expected

    cluster.remove(pods.pop())
    expected.append(
        ("QuotaRecovered", f"Account {tenant.name} has allocated 700m of cpu, 70% of its plan's 1000m")
    )
    becomes(lambda: alerts(cluster, "default", tenant.name), expected)


def test_an_account_that_fills_its_plan_raises_one_alert(cluster, authority, sandbox):
    tenant = cluster.tenant("free")
    cluster.create(pod(tenant.namespace, **PARKED))
    eventually(lambda: alerts(cluster, "default", tenant.name))
    collections(sandbox)

    [(reason, message)] = alerts(cluster, "default", tenant.name)
    assert (reason, message.count("100% of its plan's")) == ("QuotaHigh", 3)


def test_a_workloads_days_outlive_its_pods(cluster, sources):
    clear_of_the_turn(timedelta(days=1), 120)
    tenant = cluster.tenant()

    def today():
        found = cluster.list("WorkloadUsage", tenant.namespace)
        return found[0]["containers"]["main"]["days"].get(stamp()[:10], {}) if found else {}

    def used_share():
        """Of CPU. A first round may have seen only the disk, which comes from another source."""
        bills = cluster.berth("bill", "--account", tenant.name, "-ojson").json()["accounts"]
        return next(
            (
                float(line["used"]) / float(line["measured"])
                for each in bills
                for line in each["lines"]
                if line["resource"] == "cpu" and line["used"]
            ),
            0,
        )

    made = pod(tenant.namespace, container("main", "1", "2Gi", "20Gi"), nodeName=sources.node)
    made["metadata"] = {"namespace": tenant.namespace, "generateName": "server-"}
    first, second = (cluster.running(cluster.create(made)) for _ in range(2))
    sources.report(first, "450m", "1Gi", GIB)
    becomes(lambda: today().get("peaks", {}).get("cpu"), 450)
    [status] = first["status"]["containerStatuses"]
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": stamp()}}
    cluster.patch(first, {"status": {"containerStatuses": [status | {"lastState": ended}]}}, "status").must()
    cluster.remove(first)
    sources.report(second, "100m", "1536Mi", GIB)

    becomes(lambda: today().get("peaks"), {"cpu": 450, "memory": 1.5 * GIB, "disk": GIB})
    assert today()["killedAtLimit"] == today()["limits"]["memory"] == 2 * GIB
    assert 0.09 < eventually(used_share) < 0.6


def test_memory_that_is_on_course_for_its_limit_is_announced_once(cluster, authority, sandbox):
    tenant = cluster.tenant()
    server(cluster, tenant)
    now = datetime.now(UTC)
    lines = [
        sample(
            tenant,
            memoryUsageBytes=(6 - ago) * GIB // 4,
            diskUsageBytes=10 * GIB,
            timestamp=stamp(now - timedelta(hours=ago)),
        )
        for ago in (4, 3, 2, 1, 0)
    ]
    record(cluster, *lines).must()
    message = (
        "Container main is on course to reach its memory limit in about 2h "
        "(1.5Gi of 2Gi, rising by 256Mi an hour)"
    )

    becomes(lambda: alerts(cluster, tenant.namespace, "server"), [("UsageRising", message)])
    record(cluster, lines[-1] | {"timestamp": stamp()}).must()
    collections(sandbox)
    assert alerts(cluster, tenant.namespace, "server") == [("UsageRising", message)]


def test_pushed_samples_keep_the_good_lines_and_number_the_bad(cluster, authority):
    tenant, other = cluster.tenant(), cluster.tenant()
    server(cluster, tenant)
    daemon = cluster.user(tenant.namespace, cluster_roles=["berth-usage-reporter"])

    result = record(
        daemon,
        "\ufeff" + json.dumps(sample(tenant, cpuUsageMilicores=450, memoryUsageBytes=GIB)) + "\r",
        sample(tenant, "absent", cpuUsageMilicores=1),
        sample(tenant, cpuUsageMilicores=1, accountId=other.name),
        "",
        sample(tenant, memoryUsageBytes=-1),
        "{broken",
        sample(tenant, cpuUsageMillis=1, diskUsageBytes=1),
        sample(tenant, cpuUsageMilicores=1, containerId="container_456"),
        sample(tenant, cpuUsageMillicores="900", diskUsageBytes=GIB),
        '{"containerId":\xa0"a/b/c"}',
    )

    assert (result.code, result.out) == (1, "2 sample(s) recorded, 7 refused\n")
    causes = [
        NOT_FOUND,
        NOT_FOUND,
        "memoryUsageBytes: Input should be greater than or equal to 0",
        "Invalid JSON",
        "cpuUsageMillis is not one of",
        "containerId: must be NAMESPACE/POD/CONTAINER",
        "Invalid JSON: expected value at line 1 column 16; it has a no-break space",
    ]
    for line, number, cause in zip(result.err.splitlines(), (2, 3, 5, 6, 7, 8, 10), causes, strict=True):
        assert line.startswith(f"line {number}: {cause}")
    found = shown(cluster, tenant)
    assert (found["cpuUsageMilicores"], found["memoryUsageBytes"], found["diskUsageBytes"]) == (900, GIB, GIB)
    becomes(lambda: [reason for reason, _ in alerts(cluster, tenant.namespace, "server")], ["UsageHigh"])
    # A collection that finds no source does not hide what was pushed.
    stays(lambda: shown(cluster, tenant)["cpuUsageMilicores"], 900, 1.5)


def test_a_day_of_hourly_peaks_is_kept_and_goes_with_its_pod(cluster):
    clear_of_the_turn(timedelta(hours=1), 30)
    tenant, now = cluster.tenant(), datetime.now(UTC)
    made = server(cluster, tenant)
    hours = [now - timedelta(hours=back) for back in range(23, -1, -1)]

    record(
        cluster,
        *(
            sample(tenant, cpuUsageMilicores=100 + index, timestamp=stamp(each))
            for index, each in enumerate(hours)
        ),
    ).must()
    record(cluster, [sample(tenant, cpuUsageMilicores=5, timestamp=stamp(hours[3]))]).must()

    points = shown(cluster, tenant, "history")
    assert [each["cpuUsageMilicores"] for each in points] == list(range(100, 124))[-len(points) :]
    assert len(points) == 24 - (datetime.now(UTC).hour != now.hour)
    assert (points[-1]["timestamp"], points[-1]["memoryUsageBytes"]) == (f"{now:%Y-%m-%dT%H}:00:00Z", None)
    assert shown(cluster, tenant)["cpuUsageMilicores"] == 123

    cluster.remove(made)
    server(cluster, tenant)
    assert shown(cluster, tenant, "history") == []
    eventually(
        lambda: all(
            each["metadata"]["ownerReferences"][0]["uid"] != made["metadata"]["uid"]
            for each in cluster.list("PodUsage", tenant.namespace)
        ),
        60,
    )


def test_a_tenant_sees_its_own_account_and_cannot_tell_anothers_container_from_none(cluster):
    mine, theirs = cluster.tenant(), cluster.tenant()
    for tenant in (mine, theirs):
        server(cluster, tenant)
        record(cluster, sample(tenant, cpuUsageMilicores=450)).must()
    role = next(yaml.safe_load_all((EXAMPLES / "tenant-access.yaml").read_text().replace("acme", mine.name)))
    user = cluster.user(
        mine.namespace, roles=["berth-tenant"], cluster_roles=[cluster.own(role)["metadata"]["name"]]
    )

    # A collection may land between the two reads.
    eventually(lambda: shown(user, mine) | {"ageSeconds": 0} == shown(cluster, mine) | {"ageSeconds": 0})
    assert user.berth("account", "get", mine.name, "-ojson").json()["usedCpu"] == 1000
    assert user.berth("usage", "show", "--account", mine.name, "-ojson").json()["cpuUsageMilicores"] == 450
    assert "to account" in user.berth("explain", "server").must()
    becomes(
        lambda: user.berth("check", "--account", mine.name, "--cpu=2").must().split(",")[1],
        " and would leave cpu 1",
    )

    for command in ("show", "history"):
        for subject in (
            f"{theirs.namespace}/server",
            f"{theirs.namespace}/absent",
            "absent",
            f"{mine.namespace}/server/absent",
        ):
            assert user.berth("usage", command, subject).failure() == f"error: {NOT_FOUND}\n"
    assert (
        cluster.berth("usage", "show", f"{theirs.namespace}/server", "--account", mine.name).failure()
        == f"error: {NOT_FOUND}\n"
    )
    assert "forbidden" in user.berth("account", "get", theirs.name).failure()
    assert "forbidden" in user.berth("report", "--account", theirs.name).failure()


def on_a_terminal(cluster, *arguments):
    ours, theirs = pty.openpty()
    subprocess.run([*BERTH, *arguments], stdout=theirs, env=environment(cluster.kubeconfig), check=True)
    os.close(theirs)
    printed = b""
    with suppress(OSError):  # It comes in pieces, and Linux marks the end with EIO.
        while piece := os.read(ours, 65536):
            printed += piece
    os.close(ours)
    return printed.decode()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_in_the_terminal_as_json_and_as_a_page(cluster, sandbox, tmp_path):
    tenant, licence, now = cluster.tenant(), cluster.licence(10), datetime.now(UTC)
    server(cluster, tenant)
    day = [
        sample(
            tenant,
            cpuUsageMilicores=900,
            memoryUsageBytes=GIB // 8,
            timestamp=stamp(now - timedelta(hours=back)),
        )
        for back in range(5)
    ]
    record(cluster, *day).must()
    hostile = "<script>alert(1)</script>\x1b[2J[bold]"
    admin = cluster.user(tenant.namespace, cluster_roles=["berth-admin"])

    # A report needs no server, and a running controller would overwrite this text.
    with sandbox.frozen(*sandbox.health):
        [stored] = cluster.list("PodUsage", tenant.namespace)
        cluster.patch(stored, {"containers": {"main": {"latest": {"disk": {"problem": hostile}}}}}).must()
        report = ["report", "--account", tenant.name]

        data = admin.berth(*report, "-ojson").json()
        assert [(each["resource"], each["percent"]) for each in data["alerts"]] == [("cpu", 90)]
        assert [(each["resource"], each["peak"], each["hours"]) for each in data["oversized"]] == [
            ("memory", GIB // 8, 5)
        ]
        assert [(each["accountId"], len(each["containers"])) for each in data["accounts"]] == [
            (tenant.name, 1)
        ]
        assert [each["free"] for each in data["pools"] if each["set"] == licence] == [10]

        piped, terminal = admin.berth(*report).must(), on_a_terminal(admin, *report)
        assert piped.isascii()
        assert "\x1b" not in piped
        assert "█████████░ 900m/1000m 90%" in terminal
        for output in (piped, terminal):
            assert "Unknown disk: <script>alert(1)</script>\\x1b[2J[bold]" in output
        assert "·█████" in on_a_terminal(admin, "usage", "history", "server")

        admin.berth(*report, "--html", tmp_path / "report.html").must()
        page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
        assert Page(admin.berth(*report, "--html=-").must()).tags == page.tags
        assert "would both write" in admin.berth(*report, "--html=-", "-ojson").failure(2)
        assert f"unknown: {hostile}" in page.text
        assert not {"script", "link", "img"} & set(page.tags)
        assert not {"src", "href"} & page.attributes
        assert page.text.index("Alerts") < page.text.index("Accounts") < page.text.index(licence)
        assert page.tags.count("rect") == 10


def test_writes_stay_in_budget_and_an_alert_jumps_the_queue(cluster, sources, sandbox):
    tenant = cluster.tenant("enterprise")

    with cluster.watching("PodUsage", tenant.namespace) as writes:
        with sandbox.frozen("controller"):  # Or it might write them as fast as a busy machine makes them.
            pods = [pod(tenant.namespace, small(), nodeName=sources.node) for _ in range(60)]
            for each in at_once(cluster.create, pods, workers=4):
                sources.report(cluster.running(each), "1m")
            started = time.monotonic()
        eventually(lambda: len(writes) >= 10)
        # The one that was written last has the longest to wait for its next turn.
        name = writes[-1]["object"]["metadata"]["ownerReferences"][0]["name"]
        sources.report(cluster.get("Pod", name, tenant.namespace), "10m")
        eventually(lambda: alerts(cluster, tenant.namespace, name))
        written = [each["object"]["metadata"]["name"] for each in writes]
        elapsed = time.monotonic() - started

    assert len(set(written)) < 60
    assert len(written) < 10 * elapsed


def test_sources_that_hang_hold_up_no_pod(cluster, sources):
    tenant = cluster.tenant()
    server(cluster, tenant, nodeName=sources.node)
    sources.is_answering.clear()
    asked = len(sources.paths)
    eventually(lambda: len(sources.paths) > asked)

    replies = at_once(cluster.post, [pod(tenant.namespace, small(), **PARKED) for _ in range(30)], workers=6)

    assert [each.code for each in replies] == [201] * 30


def test_the_shipped_rules_and_dashboard_work_on_a_real_prometheus(cluster, sources, sandbox, tmp_path):
    tenant, licence = (
        cluster.tenant("enterprise", overrides={"total": {"cpu": "1100m"}, "prices": {"currency": "USD"}}),
        cluster.licence({"value": 10, "usedOutside": 4, "version": 1}),
    )
    stale = cluster.licence({"value": 1, "version": 1, "observedAt": "2020-01-01T00:00:00Z", "ttlSeconds": 1})
    sources.report(server(cluster, tenant, nodeName=sources.node), "900m", "1Gi", GIB)
    plain = cluster.namespace()
    cluster.placed(cluster.create(pod(plain, small(asks={licence: 6}))))
    cluster.parked(cluster.create(pod(tenant.namespace, small(asks={licence: 1, "made-up": 1}))))
    idle = cluster.licence({"value": 3, "usedOutside": 1, "version": 1})
    for count, spec in ((3, {"priorityClassName": priority_class(cluster, 10)}), (1, {})):
        cluster.parked(cluster.create(pod(cluster.namespace(), small(asks={idle: count}), **spec)))
    lowered, suspended = cluster.tenant(), cluster.tenant()
    for other, spec in ((lowered, {"overrides": {"total": {"pods": 0}}}), (suspended, {"suspended": True})):
        slow = {"sandbox.berth.mcp/stop-delay": "never"}
        cluster.running(
            cluster.create(pod(other.namespace, annotations=slow, terminationGracePeriodSeconds=600))
        )
        cluster.patch(other.account, {"spec": spec}).must()
    mistyped = cluster.tenant()
    cluster.running(cluster.create(pod(mistyped.namespace)))
    cluster.patch(mistyped.account, {"spec": {"plan": mistyped.name}}).must()

    with prometheus(sandbox, tmp_path) as query:

        def value(expression):
            return [float(each["value"][1]) for each in query(expression)]

        # Every server is scraped, and each figure counts once.
        becomes(lambda: value('count(up{job="berth-admission"} == 1)'), [3])
        becomes(
            lambda: value(f'sum(berth_account_allocated{{account="{tenant.name}",resource="cpu"}})'), [1.01]
        )
        becomes(lambda: value(f'sum(berth_account_usage{{account="{tenant.name}",resource="cpu"}})'), [0.9])
        for gauge, expected in {
            "capacity": 10,
            "held": 6,
            "used_outside": 4,
            "free": 0,
            "waiters": 1,
        }.items():
            becomes(lambda gauge=gauge: value(f'sum(berth_pool_{gauge}{{resource="{licence}"}})'), [expected])
        # A scrape that takes over a second fails, and its series are gone until the next.
        becomes(lambda: value(f'berth_pool_account_held{{resource="{licence}",account=""}}'), [6])
        becomes(lambda: value(f'berth_pool_longest_wait_seconds{{resource="{licence}"}} > bool 0'), [1])
        assert query('{resource=~".*made-up"}') == []

        def firing():
            return {
                (each["metric"]["alertname"], each["metric"].get("account") or each["metric"].get("resource"))
                for each in query("ALERTS")
            }

        expected = {
            ("BerthAccountOverPlan", lowered.name),
            ("BerthSuspendedPodsRemain", suspended.name),
            ("BerthPlanMissing", mistyped.name),
            ("BerthPoolExhausted", licence),
            ("BerthPoolExhausted", idle),
            ("BerthPoolStale", stale),
        }
        eventually(lambda: firing() >= expected)
        assert tenant.name not in {subject for _, subject in firing()}
        # A rule that ran before the first scrape is pending until it runs again.
        faults = {"BerthAdmissionDown", "BerthCacheStale", "BerthCertificateExpiring", "BerthNotCollecting"}
        becomes(lambda: {name for name, _ in firing()} & faults, set())

        def without_data():
            cluster.post(pod(tenant.namespace, small(cpu="1")))
            cluster.placed(cluster.create(pod(plain, schedulerName="berth")))
            return [each for each in queries("dashboard") if not query(each)]

        becomes(without_data, [])
        becomes(lambda: [name for name in queries("metrics") if not query(name)], [])
        try:
            cluster.berth("enforcement", "off").must()
            cluster.create(pod(tenant.namespace, **PARKED))
            eventually(lambda: ("BerthEnforcementOff", None) in firing())
        finally:
            cluster.berth("enforcement", "on").must()
        becomes(lambda: {name for name, _ in firing() if "nforce" in name}, {"BerthUnenforcedPods"})
        with sandbox.frozen(*sandbox.replicas):
            eventually(lambda: ("BerthAdmissionDown", None) in firing())
