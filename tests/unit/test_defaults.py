"""The limits and requests that Berth chooses for containers that state none."""

import pytest
from hypothesis import given, settings

from berth.model.bounds import LimitRange
from berth.model.pod import Resources
from berth.model.quantity import UNIT
from berth.policy.charge import charge
from berth.policy.injection.defaults import pod_total
from berth.policy.injection.inject import inject
from berth.policy.injection.patch import changed_paths
from berth.policy.injection.server import server_candidates
from berth.policy.quota.caps import shortfalls
from berth.policy.quota.judge import judge_pod
from tests.harness import objects, strategies
from tests.harness.objects import container, sidecar
from tests.harness.values import limit, pod, policy

PORT = {"ports": [{"containerPort": 80}]}
DEFAULTS = "berth.mcp/defaults"


def bounded(*items):
    return LimitRange.model_validate({"spec": {"limits": items}}).bounds


def chosen(made, resource, plan="free", **fields):
    """`request/limit` for each container, init containers first."""
    containers = inject(made, policy(plan, **fields)).pod.spec.all_containers
    found = (each.resources.to_json() for each in containers)
    return [
        f"{each.get('requests', {}).get(resource)}/{each.get('limits', {}).get(resource)}" for each in found
    ]


def scratch(size, medium=""):
    return [{"name": "scratch", "emptyDir": {"medium": medium, "sizeLimit": size}}]


MOUNTING = container("writer", volumeMounts=[{"name": "scratch"}])
DISK = "ephemeral-storage"
CASES = {
    "a lone container": (pod(), "memory", {}, ["512Mi/512Mi"]),
    "a plan's share": (pod(), "memory", {"overrides": {"requestShare": {"memory": 0.25}}}, ["128Mi/512Mi"]),
    "no share": (pod(), "cpu", {"overrides": {"requestShare": {"cpu": 0}}}, ["1m/500m"]),
    "all of an uneven limit": (
        pod(),
        "memory",
        {"overrides": {"defaults": {"memory": "500M"}}},
        ["500M/500M"],
    ),
    "an init container runs before it": (
        pod(initContainers=[container("i")]),
        "cpu",
        {},
        ["10m/100m", "50m/500m"],
    ),
    "helpers shrink once the server is as small": (
        pod(*map(container, "abcdefghij")),
        "cpu",
        {},
        ["5m/50m"] * 10,
    ),
    "a request is never cut": (
        pod(container(requests={"cpu": "450m"}), container("b")),
        "cpu",
        {},
        ["450m/450m", "5m/50m"],
    ),
    "a large init container holds down only the sidecar before it": (
        pod(initContainers=[sidecar("s"), container("i", "450m")]),
        "cpu",
        {},
        ["5m/50m", "450m/450m", "45m/450m"],
    ),
    "nothing would fit": (pod(container(cpu="1"), container("b")), "cpu", {}, ["1/1", "10m/100m"]),
    "overhead": (pod(overhead={"memory": "100M"}), "memory", {}, ["416Mi/416Mi"]),
    "an ephemeral claim": (pod(volumes=[objects.ephemeral_volume("v", "3Gi")]), DISK, {}, ["204Mi/2Gi"]),
    "the plan's maximum": (pod(), "cpu", {"overrides": {"perContainer": {"cpu": "200m"}}}, ["20m/200m"]),
    "the share of the stated limits": (pod(container(cpu="200m", memory="128Mi")), DISK, {}, ["204Mi/2Gi"]),
    "no less than a helper": (pod(container(cpu="1m")), DISK, {}, ["51Mi/512Mi"]),
    "a ResourceLimit's share": (pod(), DISK, {"limit": limit(cpu="250m")}, ["256Mi/2560Mi"]),
    "an emptyDir": (pod(volumes=scratch("9728Mi")), DISK, {"plan": "pro"}, ["1Gi/10Gi"]),
    "an emptyDir beside a server with limits": (
        pod(
            container(disk="1Gi"), container("b"), volumes=scratch("2560Mi"), initContainers=[container("i")]
        ),
        DISK,
        {},
        ["51Mi/512Mi", "1Gi/1Gi", "204Mi/2Gi"],
    ),
    "an emptyDir above the plan": (pod(volumes=scratch("1Ti")), DISK, {}, ["512Mi/5Gi"]),
    "files in memory": (
        pod(container(), MOUNTING, volumes=scratch("896Mi", "Memory")),
        "memory",
        {"plan": "pro"},
        ["512Mi/512Mi", "1Gi/1Gi"],
    ),
    "a pod-level request": (pod(resources={"requests": {"cpu": "1"}}), "cpu", {"plan": "pro"}, ["100m/1"]),
    "a small pod-level request": (pod(resources={"requests": {"cpu": "20m"}}), "cpu", {}, ["20m/500m"]),
    "a pod-level limit": (pod(resources={"limits": {"cpu": "1"}}), "cpu", {"plan": "pro"}, ["None/None"]),
    "a LimitRange's minimum": (
        pod(),
        "cpu",
        {"plan": "pro", "bounds": bounded({"type": "Container", "min": {"cpu": "600m"}})},
        ["600m/600m"],
    ),
    "its ratio, over a request": (
        pod(container(requests={"cpu": "10m"})),
        "cpu",
        {"bounds": bounded({"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}})},
        ["10m/40m"],
    ),
    "its ratio for the pod, at an init container's stage": (
        pod(
            container(cpu="5m"),
            initContainers=[sidecar("s", cpu="20m"), container("a", "1m"), container("i")],
        ),
        "cpu",
        {"bounds": bounded({"type": "Pod", "maxLimitRequestRatio": {"cpu": "2"}})},
        ["20m/20m", "1m/1m", "40m/100m", "5m/5m"],
    ),
    "its minimum for the pod, above the plan's maximum": (
        pod(),
        "cpu",
        {"bounds": bounded({"type": "Pod", "min": {"cpu": "1"}})},
        ["500m/500m"],
    ),
    "its ratio for the pod": (
        pod(container(requests={"cpu": "100m"}), container("b", "200m", requests={"cpu": "10m"})),
        "cpu",
        {"bounds": bounded({"type": "Pod", "maxLimitRequestRatio": {"cpu": "3"}})},
        ["100m/130m", "10m/200m"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_default(case):
    made, resource, fields, expected = CASES[case]

    assert chosen(made, resource, **fields) == expected


def test_a_limit_below_a_helpers_default_is_warned_of():
    [warning] = inject(pod(container(memory="500Mi"), container("proxy")), policy("free")).warnings

    assert warning.startswith("Container 'proxy' gets a memory limit of only 12Mi")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (("600m", "6"), "600m/600m"),
        (("600m", "500m"), "600m/600m"),
        (("20m", "200m"), "20m/500m"),
        (("50m", "1"), "50m/1"),
        (("600m", "2"), "600m/2"),
    ],
    ids=["scaled up", "only the request", "scaled down", "only the limit", "both, as it likes"],
)
def test_what_a_later_webhook_states_is_kept_and_what_it_derives_from_a_default_is_not(later, expected):
    first = inject(pod(), policy("pro")).pod
    [server] = first.spec.containers
    resources = Resources.model_validate({"requests": {"cpu": later[0]}, "limits": {"cpu": later[1]}})

    assert chosen(first.with_spec(containers=(server.but(resources=resources),)), "cpu", "pro") == [expected]


@pytest.mark.parametrize("forged", ["{", "[" * 5000, '{"main": {"cpu": {"limit": "1", "request": "0"}}}'])
def test_a_forged_record_of_defaults_is_dropped(forged):
    made = pod(container("main", "200m", "64Mi", "1Gi"), annotations={DEFAULTS: forged})

    result = inject(made, policy("free")).pod

    assert (result.spec, DEFAULTS in result.metadata.annotations) == (made.spec, False)


def test_berths_own_notes_are_not_reported_as_changes():
    def changes(made):
        return changed_paths(made, inject(made, policy("free")).pod)

    assert changes(pod(container("main", "1m", "1Mi", "1Mi"))) == []
    assert changes(pod(container("main", "1m", "1Mi"))) == [
        f"/spec/containers/0/resources/{side}/ephemeral-storage" for side in ("requests", "limits")
    ]


def test_annotations_that_are_full_are_left_as_they_are():
    made = pod(annotations=objects.unwritable())

    assert inject(made, policy("free")).pod.metadata == made.metadata


@pytest.mark.parametrize(
    ("made", "candidates"),
    [
        (pod(container("a"), container("search"), name="search-7d9f-abcde"), ["search"]),
        (pod(container("web"), container("web-proxy"), name="web-proxy-0"), ["web-proxy"]),
        (pod(container("a"), container("b"), labels={"app.kubernetes.io/name": "b"}), ["b"]),
        (pod(container("a"), container("b", **PORT)), ["b"]),
        (pod(container("istio-proxy", **PORT), container("b")), ["b"]),
        (pod(container("a"), container("b", **PORT), container("c", **PORT)), ["b", "c"]),
    ],
)
def test_the_server_is_told_by_name_then_by_port(made, candidates):
    assert server_candidates(made) == candidates


@settings(max_examples=300)
@given(strategies.pod_specs())
def test_defaults_are_round_and_pass_whenever_the_least_limits_would(spec):
    made, free = pod(**spec), policy("free")
    steps = {"cpu": 1, "memory": 2**20 * UNIT, DISK: 2**20 * UNIT}

    def least(each):
        requests, limits = each.resources.requests, each.resources.limits
        names = steps.keys() - made.spec.resources.limits.keys()
        floors = {name: limits.get(name) or max(requests.get(name, 0), steps[name]) for name in names}
        return each.but(resources=each.resources.but(limits=limits | floors))

    def passes(candidate):
        fits = not shortfalls(free.allowance, {}, charge(candidate))
        return fits and not judge_pod(candidate, free).violations

    result = inject(made, free).pod
    smallest = made.with_spec(
        containers=tuple(map(least, made.spec.containers)),
        init_containers=tuple(map(least, made.spec.init_containers)),
    )

    cpu = {each.name: each.resources.requests.get("cpu", 0) for each in made.spec.all_containers}
    assert pod_total(made.spec, cpu) == made.spec.requested.get("cpu", 0)
    assert passes(result) == passes(smallest)
    for before, after in zip(made.spec.all_containers, result.spec.all_containers, strict=True):
        stated = {*before.resources.requests.values(), *before.resources.limits.values()}
        for name, value in [*after.resources.requests.items(), *after.resources.limits.items()]:
            assert value in stated or value % steps[name] == 0
