"""The limits that Berth chooses, beside other webhooks and a namespace's own constraints."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects, strategies
from tests.harness.cluster import amounts
from tests.harness.objects import PARKED, container, limit_range, manifest, pod, workload
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually

HELPER = ("100m", "128Mi", "512Mi")
RESOURCES = ("cpu", "memory", "ephemeral-storage")


def sizes(made, side="limits"):
    containers = made["spec"]["containers"] + made["spec"].get("initContainers", [])
    return {each["name"]: tuple(map(each["resources"][side].get, RESOURCES)) for each in containers}


def adding_first(added):
    return lambda _: [{"op": "add", "path": "/spec/containers/0", "value": added}]


def test_a_server_and_a_sidecar_without_limits_fit_free_whenever_the_sidecar_is_added(cluster):
    namespace, expected = (
        cluster.tenant("free").namespace,
        {"app": ("400m", "384Mi", "4608Mi"), "mesh": HELPER},
    )

    together = cluster.dry_run(pod(namespace, container("app"), container("mesh"))).must()
    with other_webhook(cluster, namespace, "Mutating", adding_first(container("mesh"))):
        later = cluster.create(pod(namespace, container("app"), **PARKED))

    assert sizes(together) == sizes(later) == expected
    assert sizes(later, "requests") == {"app": ("40m", "384Mi", "460Mi"), "mesh": ("10m", "128Mi", "51Mi")}


def test_a_small_server_leaves_disk_for_a_second_pod(cluster):
    namespace = cluster.tenant("free").namespace

    server = cluster.create(pod(namespace, container("main", "200m", "128Mi"), **PARKED))
    challenge = cluster.create(pod(namespace, container("responder", "100m", "64Mi"), **PARKED))

    assert (sizes(server)["main"][2], sizes(challenge)["responder"][2]) == ("2Gi", "1Gi")


def test_a_proxy_put_before_a_server_that_has_limits_is_a_helper(cluster):
    namespace = cluster.tenant("free").namespace

    with other_webhook(cluster, namespace, "Mutating", adding_first(container("mesh"))):
        made = cluster.create(pod(namespace, container("app", "200m", "256Mi", "1Gi"), **PARKED))

    assert (sizes(made)["mesh"], made["metadata"]["annotations"]["berth.mcp/container"]) == (HELPER, "app")


def test_the_server_is_told_by_name_or_port_and_a_guess_warns(cluster):
    namespace = cluster.tenant("enterprise").namespace
    server = container("metrics-server", ports=[{"containerPort": 9090}])

    told = cluster.dry_run(pod(namespace, container("config-reloader"), server, name="metrics-server"))
    guessed = cluster.dry_run(pod(namespace, container("a"), container("b")))

    assert sizes(told.must()) == {"config-reloader": HELPER, "metrics-server": ("500m", "512Mi", "5Gi")}
    assert told.warnings == []
    [warning] = guessed.warnings
    assert warning.startswith("Container 'a' is sized as the server because it is listed before 'b'")


def test_check_takes_the_same_container_for_the_server_as_admission(cluster):
    tenant = cluster.tenant()
    made = workload(
        "Deployment", tenant.namespace, container("a"), container("search"), name="search", labels={"k": "v"}
    )

    checked = cluster.berth("check", "-f-", stdin=made).must()
    cluster.create(made)

    [stored] = eventually(lambda: cluster.list("Pod", tenant.namespace))
    assert (sizes(stored)["a"], "listed before" in checked) == (HELPER, False)


def test_an_autoscaler_that_keeps_berths_ratio_does_not_get_ten_times_its_request(cluster):
    namespace = cluster.tenant(overrides={"requestShare": {"memory": "0.1"}}).namespace

    def recommend_600_mebibytes(made):
        now = {
            side: amounts(each)["memory"] for side, each in made["spec"]["containers"][0]["resources"].items()
        }
        scaled = {"requests": "600Mi", "limits": str(int(600 * 2**20 * now["limits"] / now["requests"]))}
        return [
            {"op": "replace", "path": f"/spec/containers/0/resources/{side}/memory", "value": value}
            for side, value in scaled.items()
        ]

    with other_webhook(cluster, namespace, "Mutating", recommend_600_mebibytes):
        made = cluster.create(pod(namespace, **PARKED))

    assert (sizes(made)["main"], sizes(made, "requests")["main"][1]) == (("500m", "600Mi", "5Gi"), "600Mi")


def test_defaults_follow_the_namespaces_limit_ranges_and_quotas_however_many(cluster):
    namespace = cluster.tenant().namespace

    def chosen():
        made = cluster.dry_run(pod(namespace)).must()
        return sizes(made)["main"], sizes(made, "requests")["main"]

    ratio = {"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}
    cluster.create(limit_range(namespace, ratio, {"type": "Pod", "max": {"memory": "300Mi"}}))
    hard = {"limits.ephemeral-storage": "2Gi", "requests.ephemeral-storage": "100Mi"}
    cluster.create(manifest("v1", "ResourceQuota", "disk", namespace, spec={"hard": hard}))
    becomes(chosen, (("500m", "300Mi", "2Gi"), ("250m", "300Mi", "100Mi")))

    for number in range(70):
        cluster.create(limit_range(namespace, name=f"filler-{number}"))
    uncached = cluster.create(limit_range(namespace, {"type": "Pod", "max": {"memory": "200Mi"}}, name="z"))
    becomes(lambda: chosen()[0][1], "200Mi")
    cluster.remove(uncached)
    becomes(lambda: chosen()[0][1], "300Mi")


def test_a_pod_whose_annotations_are_full_still_gets_its_defaults(cluster):
    made = cluster.dry_run(pod(cluster.tenant("free").namespace, annotations=objects.unwritable())).must()

    assert sizes(made) == {"main": ("500m", "512Mi", "5Gi")}


CONSTRAINTS = [
    [],
    [{"type": "Container", "min": {"cpu": "40m", "memory": "60Mi", "ephemeral-storage": "1Mi"}}],
    [{"type": "Container", "max": {"cpu": "300m", "memory": "300Mi", "ephemeral-storage": "1Gi"}}],
    [{"type": "Container", "maxLimitRequestRatio": {"cpu": "3"}, "defaultRequest": {"memory": "20Mi"}}],
    [{"type": "Pod", "max": {"cpu": "300m", "memory": "300Mi"}}],
    [{"type": "Pod", "maxLimitRequestRatio": {"memory": "2.5"}, "min": {"cpu": "60m"}}],
]
SMALL_SIZES = {
    "cpu": ["1m", "50m", "70m"],
    "memory": ["5M", "30Mi", "64Mi"],
    "ephemeral-storage": ["1Mi", "100M", "600Mi"],
}


@pytest.mark.large
def test_a_pod_that_a_namespace_accepts_and_that_fits_the_plan_is_admitted_in_an_account(cluster):
    """Six containers of the largest size here, with their volumes, leave a little of each total."""
    tenant = cluster.tenant("free", len(CONSTRAINTS), overrides={"total": {"disk": "8Gi"}})
    pairs = [(cluster.namespace(), namespace) for namespace in tenant.namespaces]
    for items, pair in zip(CONSTRAINTS, pairs, strict=True):
        for namespace in pair:
            cluster.create(limit_range(namespace, *items))
    for namespace in pairs[0]:
        hard = {"limits.ephemeral-storage": "4Gi"}
        quota = cluster.create(manifest("v1", "ResourceQuota", "disk", namespace, spec={"hard": hard}))
        eventually(lambda quota=quota: cluster.reread(quota)["status"].get("used"))
    compared = []

    @strategies.on_a_cluster(400)
    @given(strategies.pod_specs(sizes=SMALL_SIZES, pod_level=False), st.sampled_from(range(len(pairs))))
    def check(spec, index):
        outside, inside = pairs[index]
        accepted = cluster.dry_run(pod(outside, **spec))
        if accepted.ok and stated_needs_fit(accepted.body["spec"], CONSTRAINTS[index]):
            compared.append(index)
            cluster.dry_run(pod(inside, **spec)).must()

    check()
    assert len(compared) > 100
    assert set(compared) == set(range(len(pairs)))


def stated_needs_fit(spec, items):
    """With the least that could be given to containers that state nothing, and as if all ran at once."""
    containers = spec["containers"] + spec.get("initContainers", [])
    plan = amounts({"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "4Gi"})
    least = amounts({"cpu": "1m", "memory": "1Mi", "ephemeral-storage": "1Mi"})
    per_pod = next((each for each in items if each["type"] == "Pod"), {})
    for name, most in (plan | amounts(per_pod.get("max", {}))).items():
        stated = [
            {side: amounts(values).get(name) for side, values in each["resources"].items()}
            for each in containers
        ]
        limits = sum(each.get("limits") or each.get("requests") or least[name] for each in stated)
        requests = sum(each.get("requests") or least[name] for each in stated)
        ratio = amounts(per_pod.get("maxLimitRequestRatio", {})).get(name)
        if limits > most or (ratio and limits > ratio * requests):
            return False
    return True
