"""ResourceLimits, through the real API server and scheduler."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects, strategies
from tests.harness.objects import (
    LIMIT,
    PARKED,
    PREFERRED,
    container,
    expression,
    pod,
    required,
    small,
    term,
    unique,
)
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
NODES = {
    "v100-west-a": {"gpu": "true", "gpu-type": "nvidia-v100", REGION: "us-west", ZONE: "us-west-1a"},
    "t4-west-b": {"gpu": "true", "gpu-type": "nvidia-t4", REGION: "us-west", ZONE: "us-west-1b"},
    "v100-east": {"gpu": "true", "gpu-type": "nvidia-v100", REGION: "us-east", ZONE: "us-east-1a"},
    "plain-west-c": {REGION: "us-west", ZONE: "us-west-1c"},
    "plain-east": {"gpu-type": "nvidia-v100", REGION: "us-east", ZONE: "us-east-1a"},
}
WEST = {
    "nodeAffinity": required(term(expression(ZONE, "In", "us-west-1a", "us-west-1b", "us-west-1c")))
    | {PREFERRED: [{"weight": 100, "preference": term(expression(ZONE, "In", "us-west-1a"))}]}
}
USE_CASES = {
    "a selector": (
        {"cpu": "4000m", "memory": "16Gi", "node_selector": {"gpu": "true", "gpu-type": "nvidia-v100"}},
        {"v100-west-a", "v100-east"},
    ),
    "an affinity": (
        {"cpu": "2000m", "memory": "4Gi", "node_affinity": WEST},
        {"v100-west-a", "t4-west-b", "plain-west-c"},
    ),
    "both": (
        {
            "cpu": "4000m",
            "memory": "16Gi",
            "node_selector": {"gpu": "true"},
            "node_affinity": {"nodeAffinity": required(term(expression(REGION, "In", "us-west")))},
        },
        {"v100-west-a", "t4-west-b"},
    ),
}


def applied(made):
    return made["metadata"].get("annotations", {}).get("berth.mcp/applied", "").partition("@")[0]


def limits(made, index=0):
    return made["spec"]["containers"][index]["resources"].get("limits", {})


@pytest.mark.parametrize("form", [objects.limit, objects.orchestrator_limit])
@pytest.mark.parametrize("case", USE_CASES)
def test_the_use_cases_land_on_the_right_nodes_and_no_others(cluster, case, form):
    data, expected = USE_CASES[case]
    for name, labels in NODES.items():
        cluster.node(labels, name)
    namespace, labels = cluster.tenant("enterprise").namespace, {LIMIT: cluster.limit(form, **data)}
    # The scheduler gives another reason for a node that it has not heard of, and may never revise it.
    # Once it places a pod by this last write, it has heard of them all.
    marker = {"marker": unique("marker")}
    cluster.label(cluster.get("Node", "plain-east"), marker).must()
    cluster.placed(cluster.create(pod(namespace, small(), nodeSelector=marker)))

    def pinned_to(node):
        own = required({"matchFields": [expression("metadata.name", "In", node)]})
        return cluster.create(pod(namespace, labels=labels, affinity={"nodeAffinity": own}))

    pinned = {name: pinned_to(name) for name in [*NODES, "node001"]}
    for name, each in pinned.items():
        if name in expected:
            assert cluster.placed(each) == name
        else:
            assert "didn't match Pod's node affinity/selector" in cluster.parked(each)
    free = cluster.placed(cluster.create(pod(namespace, labels=labels)))
    assert free == "v100-west-a" if case == "an affinity" else free in expected


def test_tolerations_open_a_tainted_node(cluster):
    pool = unique("pool")
    node = cluster.node({"pool": pool}, spec={"taints": [{"key": "mcp", "effect": "NoSchedule"}]})
    namespace = cluster.namespace()
    without = cluster.limit(node_selector={"pool": pool})
    tolerant = cluster.limit(node_selector={"pool": pool}, tolerations="- {key: mcp, operator: Exists}")

    assert cluster.placed(cluster.create(pod(namespace, labels={LIMIT: tolerant}))) == node
    assert "untolerated taint" in cluster.parked(cluster.create(pod(namespace, labels={LIMIT: without})))


@pytest.mark.portable
def test_the_four_references_in_their_order(cluster):
    ruled, labelled, annotated, templated, default = (cluster.limit() for _ in range(5))
    rules = [{"selector": {"matchLabels": {"tier": "gold"}}, "resourceLimit": ruled}]
    tenant = cluster.tenant(resourceLimitRules=rules, defaultResourceLimit=default)
    template = cluster.create(objects.template("t", tenant.namespace, templated))

    def chosen(labels=None, annotations=None):
        made = objects.orchestrator_pod(template, annotations=annotations)
        made["metadata"]["labels"] |= labels or {}
        return applied(cluster.dry_run(made).must())

    assert chosen({"tier": "gold", LIMIT: labelled}, {LIMIT: annotated}) == ruled
    assert chosen({LIMIT: labelled}, {LIMIT: annotated}) == labelled
    assert chosen(annotations={LIMIT: annotated}) == annotated
    assert chosen() == templated
    assert applied(cluster.dry_run(pod(tenant.namespace)).must()) == default


@pytest.mark.portable
@pytest.mark.parametrize("in_account", [True, False])
def test_an_orchestrator_pod_keeps_what_the_orchestrator_set(cluster, in_account):
    namespace = cluster.tenant("free").namespace if in_account else cluster.namespace()
    placement = {"node_selector": {"gpu": "true"}, "node_affinity": WEST}
    name = cluster.limit(
        objects.orchestrator_limit,
        namespace=namespace,
        cpu="250m",
        memory="256Mi",
        memory_limit="512Mi",
        ephemeral_storage="1Gi",
        volumes={"data": {"size": "1Gi", "storage_class": None}},
        **placement,
    )
    template = cluster.create(objects.template("t", namespace, name))
    requests = {"cpu": "250m", "memory": "256Mi", "ephemeral-storage": "1Gi"}
    main = container("main", "250m", "512Mi", requests=requests)

    reply = cluster.post(
        objects.orchestrator_pod(template, main, nodeSelector={"gpu": "true"}, affinity=WEST)
    )

    spec = reply.must()["spec"]
    assert (applied(reply.body), reply.warnings) == (name, [])
    assert (spec["nodeSelector"], spec["affinity"]) == ({"gpu": "true"}, WEST)
    disk = {"ephemeral-storage": "5Gi"} if in_account else {}
    assert spec["containers"][0]["resources"] == {
        "requests": requests,
        "limits": main["resources"]["limits"] | disk,
    }


@pytest.mark.portable
def test_a_tenant_cannot_shadow_a_shared_limit_but_may_have_its_own(cluster):
    namespace = cluster.tenant().namespace
    shared = cluster.limit(cpu="100m")
    cluster.create(objects.limit(shared, namespace, cpu="900m"))
    own = cluster.limit(namespace=namespace, cpu="300m")

    assert limits(cluster.create(pod(namespace, labels={LIMIT: shared})))["cpu"] == "100m"
    assert limits(cluster.create(pod(namespace, labels={LIMIT: own})))["cpu"] == "300m"


@pytest.mark.portable
def test_limits_that_cannot_be_used_refuse_the_pod(cluster):
    namespace = cluster.namespace()
    twice = cluster.limit(namespace=namespace)
    cluster.create(objects.orchestrator_limit(twice, namespace))
    zoned = cluster.limit(node_selector={"zone": "a"})

    def refusal(name, **spec):
        return cluster.post(pod(namespace, annotations={LIMIT: name}, **spec)).refusal()

    assert refusal("absent") == (
        "ResourceLimit 'absent', named by the pod's annotation berth.mcp/resource-limit, was not found in "
        f"the namespaces berth-system, mcp-orchestrator, mcp-servers, {namespace}."
    )
    assert "was not found" in refusal("../../secrets/x?y")
    eventually(lambda: "exists in both forms" in refusal(twice))
    assert "nodeSelector zone is 'b' in the pod and 'a' in" in refusal(zoned, nodeSelector={"zone": "b"})


@pytest.mark.portable
def test_allowed_limits_are_the_only_ones_and_come_from_shared_namespaces(cluster):
    allowed, other = cluster.limit(), cluster.limit()
    tenant = cluster.tenant(allowedResourceLimits=[allowed, "own"])
    cluster.create(objects.limit("own", tenant.namespace))

    def attempt(name):
        return cluster.post(pod(tenant.namespace, labels={LIMIT: name}))

    assert attempt(allowed).ok
    assert "is not among the Account's allowedResourceLimits" in attempt(other).refusal()
    assert (
        "was not found in the namespaces berth-system, mcp-orchestrator, mcp-servers."
        in attempt("own").refusal()
    )


@pytest.mark.portable
def test_everything_that_berth_does_not_set_survives(cluster):
    name = cluster.limit(node_selector={"a/b": "c"}, node_affinity=WEST, tolerations=[{"operator": "Exists"}])
    anti = {"podAntiAffinity": {objects.REQUIRED: [{"topologyKey": "x", "labelSelector": {}}]}}
    main = container(
        env=[{"name": "A", "value": "~/b"}], ports=[{"containerPort": 80}], requests={"example.com/x": 1}
    )
    main["resources"]["limits"] = {"example.com/x": 1}

    def stored(labels):
        made = pod(
            "default", main, labels=labels, affinity=anti, hostname="h", automountServiceAccountToken=False
        )
        return cluster.dry_run(made).must()["spec"]

    plain, injected = stored({}), stored({LIMIT: name})

    assert injected.pop("nodeSelector") == {"a/b": "c"}
    assert injected["affinity"].pop("nodeAffinity") == WEST["nodeAffinity"]
    assert injected["tolerations"].pop() == {"operator": "Exists"}
    for side in injected["containers"][0]["resources"].values():
        assert (side.pop("cpu"), side.pop("memory")) == ("100m", "64Mi")
    assert injected == plain


@pytest.mark.portable
def test_a_replaced_size_is_warned_of(cluster):
    name = cluster.limit(cpu="200m")

    reply = cluster.dry_run(pod("default", container("proxy"), container("mcp", "1"), labels={LIMIT: name}))

    assert (limits(reply.must(), 0), limits(reply.body, 1)) == ({}, {"cpu": "200m", "memory": "64Mi"})
    assert f"ResourceLimit '{name}' changes limits.cpu of container 'mcp' from 1 to 200m" in reply.warnings


@pytest.mark.portable
def test_an_update_reaches_new_pods_only(cluster):
    namespace = cluster.namespace()
    stored = cluster.create(objects.limit("mine", namespace, cpu="100m"))
    old = cluster.create(pod(namespace, labels={LIMIT: "mine"}))

    cluster.patch(stored, {"data": {"cpu": "200m"}}).must()

    becomes(lambda: limits(cluster.dry_run(pod(namespace, labels={LIMIT: "mine"})).must())["cpu"], "200m")
    assert limits(cluster.label(old, {"edited": "yes"}).must())["cpu"] == "100m"


def test_system_namespaces_and_plain_pods_are_never_sent_to_berth(cluster, sandbox):
    def calls():
        handlers = [f"{verb}/other-pods" for verb in ("mutate", "validate")]
        return [sandbox.metric("berth_request_seconds_count", handler=each) for each in handlers]

    cluster.dry_run(pod("default", labels={LIMIT: cluster.limit()})).must()
    before = calls()

    cluster.dry_run(pod("kube-system", labels={LIMIT: "absent"})).must()
    cluster.dry_run(pod("default", labels={objects.ORCHESTRATOR: "mcp-server"})).must()

    assert all(before)
    assert calls() == before


def test_a_sidecar_put_first_by_another_webhook_is_a_helper_and_is_charged(cluster):
    tenant, name = cluster.tenant(), cluster.limit(cpu="300m")

    def add_sidecar(_):
        return [{"op": "add", "path": "/spec/containers/0", "value": container("mesh")}]

    with other_webhook(cluster, tenant.namespace, "Mutating", add_sidecar):
        made = cluster.create(pod(tenant.namespace, container("app"), labels={LIMIT: name}))

    assert [limits(made, index)["cpu"] for index in (0, 1)] == ["100m", "300m"]
    becomes(lambda: cluster.used_cpu(tenant), "400m")


def test_the_validating_call_does_not_assume_that_the_mutating_one_ran(cluster):
    namespace, name = cluster.namespace(), cluster.limit(node_selector={"zone": "a"})

    def name_the_limit_too_late(_):
        return [{"op": "add", "path": "/metadata/labels", "value": {LIMIT: name}}]

    with other_webhook(cluster, namespace, "Mutating", name_the_limit_too_late):
        message = cluster.post(pod(namespace)).refusal()

    assert f"The pod lacks what ResourceLimit '{name}' sets at" in message
    assert "/spec/nodeSelector" in message


def test_a_clash_with_pod_level_resources_is_named(cluster, pod_level):
    made = pod("default", labels={LIMIT: cluster.limit(cpu="2")}, resources={"limits": {"cpu": "1"}})

    assert "need 2 of cpu, above the pod-level limit (1)" in cluster.dry_run(made).refusal()

    made["spec"]["resources"]["limits"]["cpu"] = "4"
    made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
    assert "derived from the containers' own, remove those" in cluster.dry_run(made).refusal()


@pytest.mark.large
def test_a_pod_that_is_valid_without_berth_is_never_invalid_with_it(cluster):
    plain = cluster.namespace()
    governed = cluster.tenant("enterprise").namespace
    outcomes = []

    @strategies.on_a_cluster(250)
    @given(strategies.pod_specs(), st.none() | strategies.limit_data)
    def check(spec, data):
        labels = data and {LIMIT: cluster.limit(namespace=governed, **data)}
        if cluster.dry_run(pod(plain, **spec)).ok:
            reply = cluster.dry_run(pod(governed, labels=labels, **spec))
            outcomes.append(reply.code)
            assert reply.ok or (reply.code == 403 and "berth.mcp" in reply.message), reply.message

    check()
    assert outcomes.count(201) > 100
    assert 403 in outcomes


@pytest.mark.portable
def test_volumes_get_the_limits_size_and_class(cluster):
    tenant = cluster.tenant()
    bound = {"size": "2Gi", "storage_class": "fast"}
    labels = {LIMIT: cluster.limit(volumes=dict.fromkeys(["data", "ram", "own", "kept"], bound))}

    def claim(size, storage_class):
        spec = objects.claim_spec(size, storage_class)
        made = objects.manifest("v1", "PersistentVolumeClaim", unique("claim"), tenant.namespace, spec=spec)
        return {
            "name": "kept",
            "persistentVolumeClaim": {"claimName": cluster.create(made)["metadata"]["name"]},
        }

    def attempt(*volumes):
        return cluster.post(pod(tenant.namespace, small(), labels=labels, volumes=volumes, **PARKED))

    ram, other = {"name": "ram", "emptyDir": {"medium": "Memory"}}, {"name": "other", "emptyDir": {}}
    made = attempt(
        {"name": "data", "emptyDir": {}},
        objects.ephemeral_volume("own", "1Gi"),
        ram,
        other,
        claim("2Gi", "fast"),
    )
    volumes = made.must()["spec"]["volumes"]
    claims = [each["ephemeral"]["volumeClaimTemplate"]["spec"] for each in volumes[:2]]
    sizes = [(each["resources"]["requests"]["storage"], each["storageClassName"]) for each in claims]
    assert (sizes, volumes[2:4]) == ([("2Gi", "fast"), ("1Gi", "fast")], [ram, other])
    becomes(lambda: cluster.used(tenant).get("disk"), "3073Mi")

    assert (
        "volume 'own' claims 3Gi, but may have 2Gi"
        in attempt(objects.ephemeral_volume("own", "3Gi")).refusal()
    )
    assert "has the storage class 'slow', but must have 'fast'" in attempt(claim("1Gi", "slow")).refusal()
    assert "volume 'kept' claims 5Gi" in attempt(claim("5Gi", "fast")).refusal()
    assert (
        "must exist before"
        in attempt({"name": "kept", "persistentVolumeClaim": {"claimName": "x"}}).refusal()
    )


def test_a_pod_with_an_injected_volume_runs(cluster):
    labels = {LIMIT: cluster.limit(volumes={"data": {"size": "2Gi", "storage_class": "fast"}})}
    namespace = cluster.namespace()

    made = cluster.create(pod(namespace, name="p", labels=labels, volumes=[{"name": "data"}]))

    claim = eventually(lambda: cluster.get("PersistentVolumeClaim", "p-data", namespace))
    becomes(lambda: cluster.reread(claim)["status"].get("capacity"), {"storage": "2Gi"})
    # The scheduler may retry on a stale copy of the claim, and then wait five minutes unless the claim
    # changes again (kubernetes/kubernetes#93552).
    eventually(lambda: cluster.node_of(made) or not cluster.label(claim, {"nudge": unique("n")}).must())
    cluster.running(made)
