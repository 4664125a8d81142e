"""`berth recommend`, on stored histories. test_usage.py shows how those are gathered."""

import shlex
from datetime import UTC, datetime, timedelta

from berth.model.usage import trend_name
from tests.harness import objects
from tests.harness.metrics_sources import stamp
from tests.harness.objects import LIMIT, container, manifest, sidecar
from tests.harness.waiting import becomes, eventually

MIB = 2**20
PRICES = {"prices": {"currency": "USD", "perHour": {"cpu": "0.10"}}}


def used(cluster, namespace, workload, days=5, **containers):
    """Each container's use is its millicores and MiB."""
    today = datetime.now(UTC).date()
    trends = {}
    for name, (cpu, memory) in containers.items():
        figures = {"cpu": cpu, "memory": memory * MIB}
        day = {"peaks": figures, "p95": figures, "hours": 2**24 - 1, "seconds": 8640}
        trends[name] = {
            "limits": {"cpu": 1000, "memory": 1024 * MIB, "disk": 1024 * MIB},
            "days": {str(today - timedelta(number)): day for number in range(days)},
        }
    labels = {"berth.mcp/last-day": str(today)}
    stored = manifest("berth.mcp/v1", "WorkloadUsage", trend_name(workload), namespace, labels)
    cluster.own(stored | {"workload": workload, "containers": trends})


def deploy(cluster, namespace, *containers, name="server", **more):
    made = cluster.create(objects.workload("Deployment", namespace, *containers, name=name, **more))
    becomes(lambda: cluster.reread(made)["status"].get("readyReplicas"), made["spec"]["replicas"])
    return made


def run(cluster, command):
    program, *arguments = shlex.split(command)
    {"kubectl": cluster.kubectl, "berth": cluster.berth}[program](*arguments).must()


def advice(user, *flags):
    found = user.berth("recommend", *flags, "-o", "json").json()
    return {
        (each["namespace"], each["object"], each["container"]): each
        for each in found["workloads"] + found["resourceLimits"]
    }


def test_the_commands_give_workloads_the_recommended_sizes(cluster):
    tenant = cluster.tenant("enterprise", overrides=PRICES)
    namespace, large = tenant.namespace, {"cpu": "1", "memory": "1Gi", "disk": "1Gi"}
    server = container(**large, requests={"cpu": "100m"})
    deployment = deploy(
        cluster, namespace, server, replicas=2, pod_spec={"initContainers": [sidecar("proxy", **large)]}
    )
    cron_job = cluster.create(objects.workload("CronJob", namespace, container(**large), name="nightly"))
    used(cluster, namespace, "Deployment/server", main=(300, 700), proxy=(990, 700))
    used(cluster, namespace, "CronJob/nightly", main=(100, 700))
    used(cluster, namespace, "Deployment/deleted", main=(1, 1))

    found = advice(cluster, "--account", tenant.name)
    text = cluster.berth("recommend", "--account", tenant.name).must()

    assert [(key[1:], each["verdict"], each["monthlySaving"]) for key, each in found.items()] == [
        (("Deployment/server", "proxy"), "grow", {"USD": "-73.00"}),
        (("Deployment/server", "main"), "shrink", {"USD": "87.60"}),
        (("CronJob/nightly", "main"), "shrink", {"USD": "6.35"}),
    ]
    assert "Saves, over 2 pod(s): 1200m of cpu, 87.60 USD a month." in text
    for each in found.values():
        run(cluster, each["command"])
    spec = cluster.reread(deployment)["spec"]["template"]["spec"]
    assert spec["containers"][0]["resources"]["limits"]["cpu"] == "400m"
    assert spec["containers"][0]["resources"]["requests"]["cpu"] == "100m"
    assert spec["initContainers"][0]["resources"]["limits"]["cpu"] == "1500m"
    [job] = cluster.reread(cron_job)["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert job["resources"]["limits"]["cpu"] == "130m"


def test_a_resource_limit_is_sized_for_all_of_its_users(cluster):
    limit, first, second = cluster.limit(cpu="1", memory="1Gi"), cluster.tenant(), cluster.tenant()
    for tenant in (first, second):
        deploy(cluster, tenant.namespace, labels={LIMIT: limit})
    key = ("berth-system", f"ResourceLimit/{limit}", None)
    used(cluster, first.namespace, "Deployment/server", main=(100, 100))

    assert advice(cluster)[key]["verdict"] == "too-little-data"

    used(cluster, second.namespace, "Deployment/server", main=(300, 700))
    [own] = advice(
        cluster.user(first.namespace, cluster_roles=["berth-admin"]), "--account", first.name
    ).values()
    assert (own["recommended"]["cpu"], own["command"], own["resourceLimit"]) == (130, None, limit)

    run(cluster, advice(cluster)[key]["command"])
    stored = cluster.get("ConfigMap", f"resource-limit-{limit}", "berth-system")["data"]
    assert (stored["cpu"], stored["cpu_limit"], stored["memory"]) == ("400m", "400m", "1Gi")


def test_what_was_killed_for_memory_grows_and_a_tenant_can_ask(cluster):
    tenant = cluster.tenant()
    killed, _ = (
        cluster.running(
            cluster.create(objects.pod(tenant.namespace, container("main", "1", "1Gi"), name=name))
        )
        for name in ("killed", "new")
    )
    used(cluster, tenant.namespace, "Pod/killed", main=(10, 10))
    [status] = killed["status"]["containerStatuses"]
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": stamp()}}
    cluster.patch(killed, {"status": {"containerStatuses": [status | {"lastState": ended}]}}, "status").must()
    user = cluster.user(tenant.namespace)
    account = next(
        each
        for each in cluster.list("ServiceAccount", tenant.namespace)
        if each["metadata"]["name"] != "default"
    )
    subject = f"{tenant.namespace}/{account['metadata']['name']}"
    cluster.berth("account", "grant", tenant.name, "--service-account", subject).must()
    eventually(lambda: user.berth("recommend").code == 0)

    found = advice(user)

    assert [each["verdict"] for each in found.values()] == ["grow", "too-little-data"]
    first = found[tenant.namespace, "Pod/killed", "main"]
    assert first["recommended"] == first["current"] | {"memory": 1536 * MIB}
    assert "1 have too little data" in user.berth("recommend").must()
    assert user.berth("bill", "--account", tenant.name).code == 0


def test_an_account_that_keeps_being_refused_is_told_its_plan_and_leads_the_report(cluster):
    quiet, refused = cluster.tenant("free"), cluster.tenant("free")
    for tenant in (quiet, refused):
        cluster.create(objects.pod(tenant.namespace, **objects.PARKED))
    wanted = objects.pod(refused.namespace, **objects.PARKED)
    for _ in range(5):
        cluster.post(wanted).refusal()

    def plans():
        found = cluster.berth("recommend", "-o", "json").json()["accounts"]
        return [each for each in found if each["account"] in (quiet.name, refused.name)]

    [found] = eventually(plans)

    assert (found["account"], found["refusals"], found["recommendedPlan"]) == (refused.name, 5, "pro")
    assert found["needs"] == {"total.cpu": "1", "total.memory": "1Gi", "total.disk": "10Gi"}
    ranked = [
        (each["accountId"], each["refusals"]) for each in cluster.berth("report", "-ojson").json()["accounts"]
    ]
    assert ranked.index((refused.name, 5)) < ranked.index((quiet.name, 0))
    run(cluster, found["command"])
    cluster.create(wanted)
    assert plans() == []


def test_an_account_that_is_refused_huge_pages_is_told_to_raise_that_name(cluster):
    tenant = cluster.tenant("pro")
    cluster.berth("account", "update", tenant.name, "--override", "total.hugepages-2Mi=2Mi").must()
    wanted = objects.pod(tenant.namespace, objects.small(), **objects.PARKED)
    wanted["spec"]["containers"][0]["resources"]["limits"]["hugepages-2Mi"] = "4Mi"
    for _ in range(5):
        cluster.post(wanted).refusal()

    [found] = eventually(
        lambda: cluster.berth("recommend", "--account", tenant.name, "-ojson").json()["accounts"]
    )

    assert found["needs"] == {"total.hugepages-2Mi": "4Mi"}
