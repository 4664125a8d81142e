"""`berth recommend`, on stored histories. test_usage.py shows how those are gathered."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from berth.model.usage import trend_name
from tests.harness import objects
from tests.harness.api import path
from tests.harness.cluster import Cluster, amounts
from tests.harness.metrics_sources import stamp
from tests.harness.objects import LIMIT, container, manifest, sidecar
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually

MIB = 2**20
PRICES = {"prices": {"currency": "USD", "perHour": {"cpu": "0.10"}}}


def used(cluster, namespace, workload, days=7, **containers):
    """Each container's use is its millicores, its MiB of memory, and perhaps its MiB of disk."""
    today = datetime.now(UTC).date()
    trends = {}
    for name, (cpu, *sizes) in containers.items():
        figures = {"cpu": cpu} | {
            key: size * MIB for key, size in zip(("memory", "disk"), sizes, strict=False)
        }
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
        (("CronJob/nightly", "main"), "shrink", {"USD": "3.65"}),
        (("Deployment/server", "main"), "keep", {}),
    ]
    assert "Adds, over 2 pod(s): 1000m of cpu, 73.00 USD a month." in text
    assert "It should shrink, but: other advice changes Deployment/server. Follow that first" in text
    for each in list(found.values())[:2]:
        run(cluster, each["command"])
    spec = cluster.reread(deployment)["spec"]["template"]["spec"]
    assert spec["initContainers"][0]["resources"]["limits"]["cpu"] == "1500m"
    assert spec["initContainers"][0]["resources"]["requests"]["cpu"] == "1"
    [job] = cluster.reread(cron_job)["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert job["resources"]["limits"]["cpu"] == "500m"


def limits_of(cluster, namespace):
    """The limits of each pod that is Ready, by workload and container, in millicores and MiB."""
    found = {}
    for made in cluster.list("Pod", namespace):
        if made["status"]["phase"] == "Running" and "deletionTimestamp" not in made["metadata"]:
            for each in made["spec"]["containers"]:
                limits = amounts(each["resources"]["limits"])
                size = (limits["cpu"] * 1000, limits["memory"] / MIB, limits["ephemeral-storage"] / MIB)
                found.setdefault((made["metadata"]["labels"]["app"], each["name"]), []).append(size)
    return found


SHARES = st.tuples(*[st.sampled_from([0.02, 0.4, 0.7, 0.95])] * 3)
SERVERS = st.tuples(st.sampled_from(["defaults", "stated", "helper", "limit"]), SHARES)
RULES = {
    "none": None,
    "floor": {"type": "Pod", "min": {"memory": "400Mi"}},
    "ceiling": {"type": "Pod", "max": {"memory": "700Mi"}},
    "ratio": {"type": "Container", "maxLimitRequestRatio": {"memory": "1"}},
}


def test_following_the_advice_loses_no_pod_and_leaves_every_limit_above_its_use(cluster):
    followed = []

    @settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
    @given(st.lists(SERVERS, min_size=2, max_size=2), st.sampled_from(list(RULES)), st.booleans())
    @example([("defaults", (0.02, 0.7, 0.7)), ("limit", (0.02, 0.02, 0.7))], "none", True)
    @example([("stated", (0.7, 0.95, 0.7)), ("stated", (0.7, 0.95, 0.7))], "none", True)
    @example([("stated", (0.7, 0.02, 0.7)), ("helper", (0.7, 0.95, 0.7))], "floor", False)
    def follow(servers, rule, is_nearly_full):
        total = {"cpu": "1500m", "memory": "1400Mi", "disk": "12Gi"} if is_nearly_full else {}
        namespace, name = (tenant := cluster.tenant(overrides={"total": total})).namespace, "own"
        cluster.create(objects.limit(name, namespace, cpu="500m", memory="512Mi"))
        if RULES[rule]:
            cluster.create(objects.limit_range(namespace, RULES[rule]))
        stated = container("main", "500m", "512Mi", "1Gi")
        shapes = {"stated": [stated], "helper": [stated, container("log")]}
        made = {}
        for number, (shape, _) in enumerate(servers):
            labels = {"app": (app := f"s{number}")} | ({LIMIT: name} if shape == "limit" else {})
            spec = {"name": app, "labels": labels, "pod_spec": {"terminationGracePeriodSeconds": 0}}
            made[app] = cluster.create(
                objects.workload("StatefulSet", namespace, *shapes.get(shape, ()), **spec)
            )
        becomes(lambda: {app for app, _ in limits_of(cluster, namespace)}, set(made))
        before, use = limits_of(cluster, namespace), {}
        for app, (_, shares) in zip(made, servers, strict=True):
            own = {
                key[1]: [int(float(limit) * share) for limit, share in zip(size, shares, strict=True)]
                for key, [size] in before.items()
                if key[0] == app
            }
            used(cluster, namespace, f"StatefulSet/{app}", **own)
            use |= {(app, key): figures for key, figures in own.items()}

        promised = dict(before)
        for (_, subject, inside), each in advice(cluster, "--account", tenant.name).items():
            if each["command"]:
                run(cluster, each["command"])
                followed.append(each["verdict"])
                size = each["recommended"]
                on_limit = [app for app, server in zip(made, servers, strict=True) if server[0] == "limit"]
                for app in [subject.partition("/")[2]] if inside else on_limit:
                    [(*_, disk)] = before[key := (app, inside or "main")]
                    promised[key] = [(size["cpu"], size["memory"] / MIB, size.get("disk", disk * MIB) / MIB)]
        cluster.berth("limit", "sync", name, "-n", namespace, "--timeout=30").must()
        old = {each["metadata"]["uid"] for each in cluster.list("Pod", namespace)}
        cluster.call("DELETE", path("Pod", "", namespace), {"gracePeriodSeconds": 0}).must()

        becomes(lambda: limits_of(cluster, namespace), promised)
        assert old.isdisjoint(each["metadata"]["uid"] for each in cluster.list("Pod", namespace))
        for key, [size] in promised.items():
            assert all(limit >= figure for limit, figure in zip(size, use[key], strict=True))
        cluster.clean_up()

    follow()
    assert {"grow", "shrink"} == set(followed)


def test_no_command_fights_an_autoscaler_an_operator_or_an_injector(cluster):
    tenant, large = cluster.tenant("enterprise"), container("main", "1", "1Gi", "1Gi")
    namespace = tenant.namespace
    operator = objects.owned_by(cluster.create(objects.pod(namespace, name="operator", **objects.PARKED)))
    deploy(cluster, namespace, large, name="scaled", replicas=1)
    cluster.create(objects.autoscaler(namespace, 1, 2, name="scaled"))
    cluster.patch(
        deploy(cluster, namespace, large, name="operated", replicas=1), {"metadata": operator}
    ).must()
    meshed = objects.pod(
        namespace, large, large | {"name": "proxy"}, name="meshed-0", labels={"app": "meshed"}
    )
    synced = [objects.pod(namespace, large, name=name) for name in ("small", "large")]
    for made in (meshed, *(each | {"metadata": each["metadata"] | operator} for each in synced)):
        cluster.running(cluster.create(made))
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    cluster.create(objects.workload("StatefulSet", namespace, large, name="meshed", **on_delete))
    eventually(lambda: cluster.reread(meshed)["metadata"].get("ownerReferences"))
    for workload in ("Deployment/scaled", "Deployment/operated"):
        used(cluster, namespace, workload, main=(450, 700))
    used(cluster, namespace, "StatefulSet/meshed", main=(700, 700), proxy=(10, 30))
    used(cluster, namespace, "Pod/large", main=(990, 700))

    found = {key[1:]: each for key, each in advice(cluster, "--account", tenant.name).items()}

    assert [each["command"] for each in found.values()] == [None] * 6
    for key, verdict, note in (
        (("Deployment/scaled", "main"), "keep", "HorizontalPodAutoscaler/scaled scales"),
        (("Deployment/operated", "main"), "shrink", "Pod/operator controls it"),
        (("StatefulSet/meshed", "proxy"), "shrink", "in what injects it"),
        (("Pod/large", "main"), "grow", "Pod/operator controls it"),
    ):
        assert (found[key]["verdict"], note in found[key]["notes"][0]) == (verdict, True)
    assert found["Pod/small", "main"]["verdict"] == "too-little-data"


@pytest.mark.parametrize("subject", ["StatefulSet/server", "ResourceLimit/own"])
def test_no_command_ends_a_pod_that_could_not_be_made_again_even_on_a_full_account(cluster, subject):
    tenant = cluster.tenant(overrides={"total": {"cpu": "1"}, "surge": {"pods": 0}})
    namespace, is_limited = tenant.namespace, subject == "ResourceLimit/own"
    cluster.create(objects.limit("own", namespace, cpu="1", memory="1Gi"))
    identity = cluster.create(manifest("v1", "ServiceAccount", "server", namespace))
    server = container("main", "1", "1Gi", "1Gi", volumeMounts=[{"name": "data", "mountPath": "/data"}])
    spec = {
        "labels": {LIMIT: "own"} if is_limited else None,
        "pod_spec": {"serviceAccountName": "server"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": objects.claim_spec("1Gi")}],
    }
    cluster.create(objects.workload("StatefulSet", namespace, server, **spec))
    cluster.placed(eventually(lambda: cluster.get("Pod", "server-0", namespace)))
    used(cluster, namespace, "StatefulSet/server", main=(100, 700))

    def advised():
        return advice(cluster, "--account", tenant.name)[namespace, subject, None if is_limited else "main"]

    def until_held_back_by(cause):
        found = eventually(lambda: cause in "".join((found := advised())["notes"]) and found, 10)
        assert (found["verdict"], found["command"]) == ("keep", None)

    def is_allowed(pod):
        """A ResourceLimit's users can be tried only at the size that it has now."""
        return not is_limited and pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] != "500m"

    assert advised()["command"]

    with other_webhook(cluster, namespace, "Validating", is_allowed):
        until_held_back_by('"other.example.com" denied the request')

    cluster.label(objects.namespace(namespace), {"pod-security.kubernetes.io/enforce": "restricted"}).must()
    until_held_back_by("violates PodSecurity")

    cluster.delete(identity).must()
    until_held_back_by('serviceaccount "server" not found')


def test_a_size_that_cannot_be_tried_has_a_command_only_if_that_ends_no_pod_first(cluster):
    tenant = cluster.tenant()
    namespace = tenant.namespace
    deploy(cluster, namespace, container("main", "1", "1Gi", "1Gi"), strategy={"type": "Recreate"})
    deploy(cluster, namespace, container("main", "1", "1Gi", "1Gi"), name="rolling")
    for name in ("server", "rolling"):
        used(cluster, namespace, f"Deployment/{name}", main=(100, 700))
    reader = cluster.user(namespace, cluster_roles=["berth-admin"])

    def gets_a_size_alone(user, cause):
        rolling, found = (found for _, found in sorted(advice(user, "--account", tenant.name).items()))
        assert (found["verdict"], found["recommended"]["cpu"], found["command"]) == ("shrink", 500, None)
        assert "could not be tried" in found["notes"][0]
        assert cause in found["notes"][0]
        return rolling

    assert gets_a_size_alone(reader, 'cannot create resource "pods"')["command"]

    quota = cluster.create(objects.resource_quota(namespace, {"pods": "2"}))
    eventually(lambda: cluster.reread(quota)["status"].get("used"))
    gets_a_size_alone(cluster, "exceeded quota")


def test_no_limit_falls_below_what_the_pods_empty_dirs_may_hold(cluster):
    tenant = cluster.tenant("enterprise")
    namespace, large = tenant.namespace, container("main", "1", "4Gi", "4Gi")
    cluster.create(objects.limit("own", namespace, cpu="1", memory="4Gi", ephemeral_storage_limit="4Gi"))
    volumes = [
        {"name": "cache", "emptyDir": {"sizeLimit": "2Gi"}},
        {"name": "spool", "emptyDir": {"sizeLimit": "512Mi"}},
        {"name": "shared", "emptyDir": {"sizeLimit": "2Gi", "medium": "Memory"}},
        {"name": "unbounded", "emptyDir": {}},
    ]
    for name, labels in (("stated", None), ("limited", {LIMIT: "own"})):
        deploy(cluster, namespace, large, name=name, labels=labels, pod_spec={"volumes": volumes})
        used(cluster, namespace, f"Deployment/{name}", main=(100, 100, 100))

    found = advice(cluster, "--account", tenant.name).values()

    assert [each["recommended"] for each in found] == [
        {"cpu": 500, "memory": 2560 * MIB, "disk": 3072 * MIB}
    ] * 3


def test_advice_heeds_pods_that_are_yet_to_come_and_hides_no_shortage(cluster):
    tenant, large = cluster.tenant(overrides={"perContainer": {"cpu": "1"}}), ("main", "1", "1Gi", "1Gi")
    namespace = tenant.namespace
    cluster.create(objects.limit("own", namespace, cpu="1", memory="1Gi"))
    cluster.create(
        objects.workload("Deployment", namespace, name="asleep", replicas=0, labels={LIMIT: "own"})
    )
    deploy(cluster, namespace, name="awake", labels={LIMIT: "own"})
    deploy(cluster, namespace, container(*large), name="capped")
    paused = deploy(cluster, namespace, container(*large), name="paused")
    raised = {"spec": {"containers": [container("main", "1", "2Gi", "1Gi")]}}
    cluster.patch(paused, {"spec": {"paused": True, "template": raised}}).must()
    for name in ("awake", "paused"):
        used(cluster, namespace, f"Deployment/{name}", main=(100, 700))
    used(cluster, namespace, "Deployment/capped", days=3, main=(990, 700))

    text = cluster.berth("recommend", "--account", tenant.name).must()

    assert "its template and its pods have different limits" in text
    assert "It needs more cpu than the plan allows" in text
    assert "kubectl set" not in text
    limit = advice(cluster, "--account", tenant.name)[namespace, "ResourceLimit/own", None]
    assert (limit["command"], limit["pods"]) == (None, 1)
    assert "Deployment/asleep has less than seven full days" in limit["notes"][0]


def test_a_tenant_that_cannot_list_runtime_classes_loses_only_what_depends_on_them(cluster):
    tenant, large = cluster.tenant(), container("main", "1", "1Gi", "1Gi")
    namespace, name = tenant.namespace, objects.unique("boxed")
    cluster.own(manifest("node.k8s.io/v1", "RuntimeClass", name, handler="vm"))
    deploy(cluster, namespace, large, name="boxed", pod_spec={"runtimeClassName": name})
    deploy(cluster, namespace, large, name="plain")
    for workload in ("Deployment/boxed", "Deployment/plain"):
        used(cluster, namespace, workload, main=(100, 700))
    cluster.create(manifest("v1", "ServiceAccount", "portal", namespace))
    cluster.berth("account", "grant", tenant.name, f"--service-account={namespace}/portal").must()
    role = cluster.get("ClusterRole", f"berth-account-{tenant.name}")
    rules = [rule for rule in role["rules"] if rule["resources"] != ["runtimeclasses"]]
    cluster.patch(role, {"rules": rules}).must()
    user = Cluster(cluster.kubeconfig_for("portal", namespace), cluster.scratch)
    eventually(lambda: user.may("list", "", "pods", namespace))
    eventually(lambda: not user.may("list", "node.k8s.io", "runtimeclasses", ""))

    boxed, plain = (found for _, found in sorted(advice(user).items()))

    assert (boxed["command"], bool(plain["command"])) == (None, True)
    assert "you may not list RuntimeClasses," in boxed["notes"][0]
    assert "Problem" not in user.berth("explain", "deploy/boxed", "-n", namespace).must()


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
    assert (own["recommended"]["cpu"], own["command"], own["resourceLimit"]) == (500, None, limit)

    run(cluster, advice(cluster)[key]["command"])
    stored = cluster.get("ConfigMap", f"resource-limit-{limit}", "berth-system")["data"]
    assert (stored["cpu"], stored["cpu_limit"], stored["memory"]) == ("500m", "500m", "1Gi")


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
