"""What is read from one pod: its workload, its devices, and its scheduler."""

from datetime import UTC, datetime

import pytest

from berth.model.affinity import Taint, Toleration
from berth.model.resource_limit import LimitConfigMap
from berth.policy.charge import MAX_DEVICE_NAMES, charge, devices
from berth.policy.injection.inject import inject
from berth.policy.quota.judge import judge_pod
from tests.harness import objects
from tests.harness.objects import container, sidecar, small
from tests.harness.values import amounts, limit, messages, pod, policy

NOW = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE = int(NOW.timestamp()) // 60
CLAIMS = [{"name": "gpu", "resourceClaimName": "gpu"}]
GPU = "nvidia.com/gpu"


def asking(name, limits, build=container):
    return build(name) | {"resources": {"limits": limits}}


@pytest.mark.parametrize(
    ("job", "workload"),
    [
        (f"backup-{MINUTE}", "CronJob/backup"),
        (f"backup-{MINUTE - 300 * 24 * 60}", "CronJob/backup"),
        *(
            (each, f"Job/{each}")
            for each in ("migrate-20270101", "migrate-31012027", "migrate-28012027", "a-1")
        ),
    ],
)
def test_a_job_is_a_cron_jobs_only_if_its_number_is_a_recent_minute(job, workload):
    owners = [{"kind": "Job", "name": job, "controller": True}]

    assert pod(metadata={"ownerReferences": owners, "creationTimestamp": NOW}).workload == workload


@pytest.mark.parametrize(("spec", "status", "charged"), [("1", "3", "3"), ("3", "1", "3"), ("1", None, "1")])
def test_a_pod_level_resize_is_charged_its_larger_side(spec, status, charged):
    reported = status and {"resources": {"limits": {"cpu": status, "ephemeral-storage": "9Gi"}}}

    result = charge(pod(container(memory="1Gi"), resources={"limits": {"cpu": spec}}, status=reported))

    assert result == amounts(cpu=charged, memory="1Gi", pods=1)


@pytest.mark.parametrize(
    ("level", "status", "charged"),
    [
        ({"requests": {"cpu": "95"}}, {}, "95050m"),
        ({"requests": {"cpu": "20m"}}, {}, "150m"),
        ({"requests": {"cpu": "1"}}, {"allocatedResources": {"cpu": "2050m"}}, "2050m"),
        ({"requests": {"cpu": "1"}}, {"resources": {"requests": {"cpu": "3050m"}}}, "3050m"),
        ({"limits": {"cpu": "1"}}, {"resources": {"limits": {"cpu": "1050m"}}}, "1050m"),
        ({}, {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "2"}}]}, "2050m"),
    ],
)
def test_a_pod_is_charged_what_its_node_keeps_for_it_and_its_overhead_once(level, status, charged):
    made = pod(container(cpu="100m"), resources=level, overhead={"cpu": "50m"}, status=status)

    assert charge(made) == amounts(cpu=charged, pods=1)


def test_a_request_without_a_limit_is_charged():
    assert charge(pod(container(requests={"cpu": "3"}))) == amounts(cpu=3, pods=1)


def test_devices_are_charged_by_kubernetes_formula():
    made = pod(
        asking("main", {GPU: 1, "hugepages-2Mi": "4Mi", "hugepages-1Gi": "1Gi", "not a/name": 1}),
        container("other", requests={"deviceclass.resource.kubernetes.io/gpu": 2}),
        initContainers=[asking("side", {GPU: 1}, sidecar), asking("setup", {GPU: 3})],
        resources={"limits": {"hugepages-2Mi": "8Mi"}},
        overhead={"example.com/vm": 1},
        resourceClaims=CLAIMS,
    )

    expected = {GPU: 4, "hugepages-2Mi": "8Mi", "hugepages-1Gi": "1Gi", "example.com/vm": 1}
    assert charge(made) == amounts(
        **expected, **{"deviceclass.resource.kubernetes.io/gpu": 2}, resourceclaims=1, pods=1
    )


def test_a_charge_holds_a_bounded_number_of_names_and_a_pod_with_more_is_refused():
    made = pod(asking("main", {f"example.com/n{number}": 1 for number in range(500)}))

    assert (len(devices(made)), len(charge(made))) == (500, MAX_DEVICE_NAMES + 1)
    assert messages(judge_pod(made, policy("pro")))[-1:] == [
        "The pod asks for 500 kinds of extended resources and huge pages, but may ask for 32, "
        "whose names have 1024 characters in all"
    ]


@pytest.mark.parametrize(
    ("made", "scheduler", "remedy"),
    [
        (
            pod(small(asks={"seat": 1}), resourceClaims=CLAIMS),
            "berth",
            "ask for berth.mcp/seat in another pod",
        ),
        (
            pod(resourceClaims=CLAIMS, schedulerName="berth"),
            "berth",
            "if the manifest has it, remove spec.schedulerName ('berth'); if not, another mutating webhook "
            "set it, so ask an administrator to exempt this pod from it",
        ),
        (pod(resourceClaims=CLAIMS), "berth", None),
        (pod(small(asks={"seat": 1}), resourceClaims=CLAIMS), "default-scheduler", None),
    ],
)
def test_a_pod_with_resource_claims_never_reaches_a_second_scheduler(made, scheduler, remedy):
    found = messages(inject(made, policy(scheduler_name=scheduler)))

    assert [each.rpartition("allocate the same device; ")[2] for each in found] == (
        [remedy] if remedy else []
    )


def test_a_limit_names_devices_without_moving_the_pod():
    result = inject(pod(), policy(limit=limit(resources={GPU: 2, "hugepages-2Mi": "4Mi"}))).pod

    assert devices(result) == amounts(**{GPU: 2, "hugepages-2Mi": "4Mi"})
    assert result.spec.scheduler_name == "default-scheduler"
    assert limit(resources={"berth.mcp/seat": 1}).limits == limit(resources={"seat": 1}).limits


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        *(
            ({each: 1}, "is not an extended resource")
            for each in ("/gpu", "a/b/c", "kubernetes.io/x", "requests.a/b")
        ),
        ({"seat": 1, "berth.mcp/seat": 2}, "seat is given twice"),
        ({"hugepages-2Mi": "3Mi"}, "3Mi of hugepages-2Mi is not a whole number of pages"),
        ({"hugepages-0": "3Mi"}, "not a whole number of pages"),
    ],
)
def test_a_limit_cannot_name_what_would_make_a_pod_invalid(resources, cause):
    [error] = LimitConfigMap.model_validate(objects.limit("a", resources=resources)).errors()

    assert cause in error


def test_an_orchestrators_pod_affinity_is_left_to_the_orchestrator():
    apart = {"podAntiAffinity": {objects.REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}}
    found = LimitConfigMap.model_validate(objects.orchestrator_limit("apart", node_affinity=apart)).limit
    owned = {"ownerReferences": [{"kind": "ConfigMap", "name": "mt-a"}]}
    orchestrators = pod(labels={objects.ORCHESTRATOR: "mcp-server"}, metadata=owned, affinity=apart)

    assert inject(orchestrators, policy(limit=found)).warnings == ()
    assert inject(pod(), policy(limit=found)).warnings == (
        "ResourceLimit 'apart' has pod affinity, which only the MCP orchestrator applies; "
        "this pod does not get it",
    )


@pytest.mark.parametrize(
    ("operator", "taint", "expected"),
    [
        ("Gt", "951", True),
        ("Gt", "950", False),
        ("Lt", "949", True),
        ("Lt", "950", False),
        ("Lt", "x", False),
    ],
)
def test_a_toleration_may_compare_a_taints_number(operator, taint, expected):
    toleration = Toleration(key="sla", operator=operator, value="950")

    assert toleration.tolerates(Taint(key="sla", value=taint)) is expected
