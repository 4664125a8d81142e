"""`berth check` on custom kinds, hooks, claims, the namespace's own rules, and waits that cannot end."""

import json

import pytest

from tests.harness import objects
from tests.harness.cluster import berth
from tests.harness.objects import (
    LIMIT,
    autoscaler,
    container,
    limit_range,
    manifest,
    pod,
    resource_quota,
    resource_set,
    small,
    workload,
)

RECREATE = {"strategy": {"type": "Recreate"}}
PRO = objects.account("t", "pro")


def run(*files, account="t", output=()):
    flags = [f"--account={account}"] if account else []
    return berth("check", "--offline", "-f-", *flags, *output, stdin=list(files))


def check(*files, **options):
    result = run(*files, output=["-ojson"], **options)
    found = json.loads(result.out)
    assert result.code == (not found["allowed"])
    return found


def only(*files, **options):
    [found] = check(*files, **options)["workloads"]
    return found


def warnings(*files):
    return "\n".join(only(*files)["warnings"])


def node(name, labels=None, **spec):
    return manifest("v1", "Node", name, labels=labels, spec=spec)


def template(cpu):
    return {"spec": {"containers": [small(cpu=cpu)]}}


def custom(kind="Widget", api_version="example.com/v1", **spec):
    return manifest(api_version, kind, "w", spec=spec)


@pytest.mark.parametrize(
    ("made", "counts"),
    [
        (custom("Rollout", "argoproj.io/v1alpha1", replicas=3, template=template("64")), [(0, 3)]),
        (custom("ReplicationController", "v1", replicas=3, template=template("200m")), [(2, 3)]),
        (custom(podSpec=template("1")["spec"]), [(0, 1)]),
        (
            custom("Job", "batch.volcano.sh/v1", tasks=[{"replicas": 6, "template": template("100m")}]),
            [(5, 6)],
        ),
        (
            custom(
                head={"template": template("300m")}, workers=[{"replicas": 3, "template": template("100m")}]
            ),
            [(1, 1), (2, 3)],
        ),
        (
            custom(
                replicas=2,
                template=template("10m"),
                volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": objects.claim_spec("3Gi")}],
            ),
            [(1, 2)],
        ),
    ],
)
def test_a_pod_template_is_judged_whatever_its_kind(made, counts):
    found = check(made)

    assert [(each["admitted"], each["replicas"]) for each in found["workloads"]] == counts
    assert (found["allowed"], found["notJudged"]) == (False, [])


def test_what_may_make_pods_is_named_and_a_run_that_judged_nothing_says_so():
    files = [
        custom("MCPServer", "toolhive.stacklok.dev/v1alpha1", image="x"),
        custom("Prometheus", "monitoring.coreos.com/v1", containers=[small()]),
        custom(template=template("many")),
        custom("ServiceMonitor", "monitoring.coreos.com/v1"),
        custom("ClusterPolicy", "kyverno.io/v1", pattern={"spec": {"template": template("64")}}),
        custom("Ingress", "networking.k8s.io/v1"),
        custom("Service", "v1"),
    ]

    result = run(*files)

    assert [each["kind"] for each in check(*files)["notJudged"]] == ["MCPServer", "Prometheus", "Widget"]
    assert "MCPServer/w (<stdin>:1): not judged, as it may make pods" in result.must()
    assert "its pod template cannot be read: spec.template.spec.containers[0]" in result.out
    assert "NOTHING WAS JUDGED" in result.out
    assert "warning: nothing was judged" in run(*files, output=["-ojson"]).err
    assert "NOTHING" not in run(*files, pod(None)).must()


@pytest.mark.parametrize(
    ("api_version", "kind", "message"),
    [
        ("berth.mcp/v1", "Acount", "berth.mcp/v1 has no kind Acount; did you mean Account?"),
        ("berth.mcp/v1", "ResourceLimit", "a ResourceLimit is a ConfigMap"),
        ("berth.mcp/v2", "Account", "have the apiVersion berth.mcp/v1, not berth.mcp/v2"),
    ],
)
def test_an_unknown_kind_of_berths_own_is_an_error(api_version, kind, message):
    assert message in run(custom(kind, api_version)).failure(2)


def hook(events, *containers):
    made = workload("Job", None, *containers, name=events.replace(",", "-"))
    made["metadata"]["annotations"] = {"helm.sh/hook": events}
    return made


@pytest.mark.parametrize(
    ("events", "cpu", "allowed", "warned"),
    [
        ("pre-install", "500m", True, False),
        ("pre-install", "1", False, False),
        ("post-install", "500m", False, False),
        ("test", "500m", True, True),
        ("pre-install,pre-upgrade", "500m", True, True),
        ("post-delete", "500m", True, False),
    ],
)
def test_a_helm_hook_is_judged_with_what_exists_at_its_moment(events, cpu, allowed, warned):
    server, hooked = check(workload("Deployment", None, **RECREATE), hook(events, small(cpu=cpu)))[
        "workloads"
    ]

    assert (server["allowed"], hooked["allowed"]) == (True, allowed)
    assert any("its pod would be refused" in warning for warning in hooked["warnings"]) == warned
    assert f"Helm runs it as a hook ({events.replace(',', ', ')})" in hooked["warnings"][0]


@pytest.mark.parametrize(
    ("event", "allowed", "warned"),
    [
        ("PreSync", True, False),
        ("PostSync", False, False),
        ("SyncFail", True, True),
        ("PostDelete", True, False),
    ],
)
def test_an_argo_cd_hook_is_judged_likewise(event, allowed, warned):
    job = hook("post-install", small(cpu="500m"))
    job["metadata"]["annotations"]["argocd.argoproj.io/hook"] = event

    server, hooked = check(job, workload("Deployment", None, **RECREATE))["workloads"][::-1]

    assert (server["allowed"], hooked["allowed"]) == (True, allowed)
    assert any("When Argo CD runs it" in warning for warning in hooked["warnings"]) == warned


def test_hooks_take_no_room_from_each_other_or_from_the_release():
    assert check(hook("pre-install"), hook("pre-install,test"), workload("Deployment", None))["allowed"]


def test_a_daemon_set_follows_its_template_and_is_told_what_to_add():
    nodes = [node("a", {"pool": "x"}), node("b"), node("c", unschedulable=True)]
    affinity = objects.required(objects.term(objects.expression("pool", "Exists")))

    def judged(pod_spec=None, **limit):
        daemons = workload("DaemonSet", None, labels={LIMIT: "l"}, pod_spec=pod_spec)
        found = only(PRO, objects.limit("l", **limit), daemons, *nodes)
        return found["replicas"], "\n".join(found["warnings"])

    assert judged(node_selector={"pool": "x"}) == (
        3,
        "DaemonSet/server makes a pod for each of 3 nodes, but its ResourceLimit lets it run on 1. "
        'The other pods stay Pending, and use up the plan. Add to its template nodeSelector: {"pool": "x"}',
    )
    assert judged(node_affinity=affinity)[1].endswith("Add to its template the limit's node affinity")
    assert judged({"nodeSelector": {"pool": "x"}}, node_selector={"pool": "x"}) == (1, "")
    assert "No node can take the pod" in judged({"nodeSelector": {"pool": "y"}})[1]


WORLD = [
    PRO,
    node("a", {"pool": "x"}),
    node("b", unschedulable=True),
    node("c"),
    resource_set("seats", license_x=2),
    resource_set("a", "Host", gpu=2, port=1),
    resource_set("b", "Host", gpu=3),
    resource_set("c", "Host", port=4, tape=1),
]


@pytest.mark.parametrize(
    ("kind", "asks", "spec", "warning"),
    [
        ("Job", {"license_x": 3}, {}, "asks for 3 of berth.mcp/license_x, and only 2 exist"),
        ("Job", {"gpu": 4}, {}, "asks for 4 of berth.mcp/gpu, and no host has more than 3"),
        ("Job", {"licence_x": 1}, {}, "until a ResourceSet does; did you mean license_x?"),
        ("Job", {"fpga": 1}, {}, "Nobody publishes berth.mcp/fpga"),
        ("Job", {"gpu": 3}, {"pod_spec": {"nodeSelector": {"pool": "x"}}}, "gpu for only 0 of the 1 pods"),
        ("Job", {}, {"pod_spec": {"nodeSelector": {"pool": "y"}}}, "does not match (nodeSelector pool=y)"),
        ("StatefulSet", {"license_x": 1}, {"replicas": 3}, "license_x for only 2 of the 3 pods"),
        ("Job", {"gpu": 1, "tape": 1}, {}, "gpu with berth.mcp/tape on one host for only 0 of the 1"),
        ("StatefulSet", {"gpu": 1, "port": 1}, {"replicas": 2}, "port on one host for only 1 of the 2"),
        ("StatefulSet", {"port": 1, "tape": 1}, {"replicas": 2}, "is berth.mcp/tape for only 1 of the 2"),
        ("StatefulSet", {"gpu": 2}, {"replicas": 3}, "gpu for only 2 of the 3 pods"),
        (
            "Deployment",
            {"license_x": 2},
            {},
            "license_x for only 1 of its pods. Set its rollingUpdate to maxSurge: 0",
        ),
        ("Deployment", {"license_x": 2}, RECREATE, None),
        ("Deployment", {"license_x": 1}, {}, None),
        ("Job", {"license_x": 1}, {"parallelism": 3}, None),
        ("Job", {"gpu": 3}, {}, None),
    ],
)
def test_a_wait_that_cannot_end_is_a_warning(kind, asks, spec, warning):
    found = only(*WORLD, workload(kind, None, small(asks=asks), **spec))

    assert found["allowed"]
    assert [warning in each for each in found["warnings"]] == ([True] if warning else [])


def test_without_resource_sets_it_says_that_waits_are_not_checked():
    found = check(PRO, workload("Job", None, small(asks={"gpu": 1})))

    assert found["workloads"][0]["warnings"] == []
    assert "waits for host and floating resources are not checked" in found["warnings"][0]


@pytest.mark.parametrize(
    ("asks", "least", "most", "warning"),
    [
        ({}, 1, 4, ""),
        ({}, 1, 5, "has maxReplicas 5, but only 4 pod(s) of Deployment/server can run. Insufficient CPU"),
        ({}, 5, 9, "has minReplicas 5, but only 4"),
        ({"license_x": 1}, 1, 3, "only 2 pod(s) of Deployment/server can run. There is berth.mcp/license_x"),
    ],
)
def test_an_autoscaler_that_cannot_fit_is_a_warning(asks, least, most, warning):
    said = warnings(
        *WORLD, workload("Deployment", None, small(cpu="1", asks=asks)), autoscaler(None, least, most)
    )

    assert warning in said
    assert bool(said) == bool(warning)


def test_a_workload_with_no_replicas_is_told_what_scaling_up_would_meet():
    said = warnings(workload("Deployment", None, small(cpu="1"), replicas=0))

    assert said.startswith("Deployment/server has no replicas. Once scaled up, a pod would be refused.")


def test_a_limit_range_gives_its_defaults_before_berth_does():
    ranged = limit_range(None, {"type": "Container", "max": {"cpu": "100m", "memory": "64Mi"}})
    unsized = workload("Job", None, container(disk="1Mi"), parallelism=5)

    found = only(ranged, unsized)

    assert (found["admitted"], only(unsized)["admitted"]) == (5, 4)
    assert found["pod"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "100m"


@pytest.mark.parametrize(
    ("rule", "main", "fault"),
    [
        (
            {"max": {"cpu": "100m"}},
            small(cpu="200m"),
            "cpu of container 'main' needs a limit of at most 100m",
        ),
        ({"min": {"cpu": "100m"}}, small(), "cpu of container 'main' needs a request of at least 100m"),
        (
            {"maxLimitRequestRatio": {"cpu": "2"}},
            small(cpu="300m", requests={"cpu": "100m"}),
            "needs a limit of at most 2 times its request",
        ),
        (
            {"default": {"cpu": "100m"}},
            container(requests={"cpu": "200m"}),
            "(200m) is above its limit (100m)",
        ),
        (
            {"type": "Pod", "max": {"cpu": "100m"}},
            small(cpu="200m"),
            "cpu of the pod needs a limit of at most",
        ),
    ],
)
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_limit_range_refuses_whatever_the_mode(rule, main, fault, mode):
    ranged = limit_range(None, {"type": "Container"} | rule)

    found = only(objects.account("t", "pro", mode=mode), ranged, workload("Job", None, main))

    assert (found["allowed"], found["violations"][0]["reason"]) == (False, "limit-range")
    assert fault in found["message"]


@pytest.mark.parametrize("account", ["t", None])
def test_workloads_share_a_resource_quota(account):
    quota = resource_quota(None, {"limits.cpu": "500m", "count/services": "1"})
    scoped = resource_quota(None, {"pods": "0"}, scopes=["Terminating"])
    scoped["metadata"]["name"] = "scoped"
    first, second = (workload("Job", None, small(cpu="100m"), name=name, parallelism=3) for name in "ab")

    found = check(PRO, quota, scoped, first, second, account=account)["workloads"]

    assert [each["admitted"] for each in found] == [3, 2]
    assert "exceeded quota: quota, requested: limits.cpu=100m, used: limits.cpu=500m" in found[1]["message"]


def test_a_resource_quota_can_stall_an_update_and_require_a_size():
    stalled = warnings(PRO, resource_quota(None, {"pods": "1"}), workload("Deployment", None))
    unsized = only(resource_quota(None, {"requests.memory": "1Gi"}), workload("Job", None), account=None)

    assert "the namespace's ResourceQuota has no room for both" in stalled
    assert "needs each container to specify requests.memory" in unsized["message"]


def stateful(replicas, size):
    templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec(size)}]
    return workload("StatefulSet", None, small(), replicas=replicas, volumeClaimTemplates=templates)


def test_claims_and_claim_templates_share_the_plans_storage():
    found = check(objects.claim(None, "2Gi"), objects.claim(None, "4Gi"), stateful(2**31 - 1, "1Gi"))

    assert [claim["allowed"] for claim in found["claims"]] == [True, False]
    assert "Insufficient storage quota. Available: 3Gi, Requested: 4Gi" in found["claims"][1]["message"]
    [server] = found["workloads"]
    assert (server["admitted"], server["quotaLeft"]["storage"]) == (3, "0")
    assert "Insufficient storage quota. Available: 0, Requested: 1Gi" in server["message"]
    assert "1 claim(s) checked, 1 refused" in run(objects.claim(None, "6Gi")).out


def test_a_claim_that_a_replica_already_has_is_not_charged_again():
    claims = [objects.claim(None, "2Gi", name=name) for name in ("data-server-1", "data-server-7")]

    assert only(claims[0], stateful(2, "2Gi"))["allowed"]
    assert only(*claims, stateful(2, "2Gi"))["admitted"] == 0


def test_a_count_that_is_not_read_is_named():
    scaled_job = custom(
        "ScaledJob", "keda.sh/v1alpha1", minReplicaCount=20, jobTargetRef={"template": template("1m")}
    )
    knative = custom("Service", "serving.knative.dev/v1", template=template("1m"))
    rollout = custom("Rollout", "argoproj.io/v1alpha1", replicas=20, workloadRef={"name": "web"})
    scaled_object = custom("ScaledObject", "keda.sh/v1alpha1", scaleTargetRef={"name": "web"})

    for made in (scaled_job, knative):
        assert "as 1 pod(s). Berth reads no count but replicas and parallelism" in warnings(made)
    for made in (rollout, scaled_object):
        assert "Berth does not read that number" in check(made)["notJudged"][0]["reason"]


def test_a_misspelt_resource_is_invalid_and_a_size_without_its_unit_is_warned_of():
    misspelt = pod(None, container(requests={"memroy": "9Gi", "hugepages-2Mi": "0"}))

    assert "the unknown resource 'memroy' (did you mean memory?)" in only(misspelt)["message"]
    assert "hugepages-2Mi'" not in only(misspelt)["message"]
    assert "memory of container 'main': 512m is under 1Mi" in warnings(pod(None, container(memory="512m")))


@pytest.mark.parametrize(
    ("scope", "allowed"), [("NotBestEffort", [True, False]), ("BestEffort", [False, True])]
)
def test_a_quota_holds_for_the_quality_of_service_that_it_names(scope, allowed):
    quota = resource_quota(None, {"pods": "0"}, scopes=[scope])

    found = check(quota, pod(None), pod(None, small()), account=None)["workloads"]

    assert [each["allowed"] for each in found] == allowed


def test_the_default_priority_class_puts_a_pod_under_its_quota_and_not_over_its_plan():
    def priority_class(name, value, **more):
        return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **more)

    def allowed(*classes, **spec):
        scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["usual"]}
        quota = resource_quota(None, {"pods": "1"}, scopeSelector={"matchExpressions": [scope]})
        return only(quota, *classes, workload("Job", None, small(), parallelism=2, pod_spec=spec))["admitted"]

    usual, higher = (priority_class(*named, globalDefault=True) for named in (("usual", 7), ("higher", 8)))

    assert allowed(higher, usual) == 1
    assert allowed(priority_class("usual", 7)) == 2
    assert allowed(usual, priority_class("low", 0), priorityClassName="low") == 2
    assert allowed(usual, priority_class("high", 1), priorityClassName="high") == 0


def test_a_runtime_class_gives_its_overhead_and_its_nodes():
    scheduling = {"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "boxed", "operator": "Exists"}]}
    boxed = manifest(
        "node.k8s.io/v1",
        "RuntimeClass",
        "boxed",
        scheduling=scheduling,
        overhead={"podFixed": {"cpu": "150m"}},
    )
    nodes = [node("a", {"pool": "x"}, taints=[{"key": "boxed", "effect": "NoSchedule"}]), node("b")]

    def job(runtime="boxed", **spec):
        return workload(
            "Job", None, small(cpu="100m"), parallelism=3, pod_spec={"runtimeClassName": runtime, **spec}
        )

    found = only(boxed, *nodes, job())
    assert (found["admitted"], found["nodes"]) == (2, ["a"])
    assert "there is no RuntimeClass 'absent'" in only(boxed, job("absent"))["message"]
    assert "pool is 'x' in RuntimeClass 'boxed'" in only(boxed, job(nodeSelector={"pool": "y"}))["message"]
    assert warnings(*nodes, job(nodeSelector={"pool": "x"})) == (
        "RuntimeClass 'boxed' is not known, so its overhead and nodes are left out"
    )


@pytest.mark.parametrize(
    ("main", "metric", "chosen"),
    [
        (container(), None, "cpu 50m"),
        (container(), {"resource": {"name": "memory", "target": {"averageUtilization": 80}}}, "memory 512Mi"),
        (container(), {"resource": {"name": "memory", "target": {"averageValue": "1Gi"}}}, None),
        (
            container(),
            {"containerResource": {"name": "cpu", "container": "log", "target": {"averageUtilization": 1}}},
            None,
        ),
        (container(requests={"cpu": "100m"}), None, None),
        (small(), None, None),
    ],
)
def test_an_autoscaler_that_measures_against_a_default_request_is_a_warning(main, metric, chosen):
    scaler = autoscaler(None, 1, 2)
    scaler["spec"]["metrics"] = [metric] if metric else []

    said = warnings(PRO, workload("Deployment", None, main), scaler)

    assert f"a request that Berth chose ({chosen} for container 'main')" in said if chosen else not said
