"""Injection: its laws over generated pods, and the cases that the design spells out."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.model.affinity import NodeSelector
from berth.model.pod import ClaimSpec, Pod
from berth.policy.injection.inject import inject
from berth.policy.injection.patch import json_patch
from berth.policy.injection.placement import intersect
from berth.policy.injection.volumes import claims_to_check
from tests.harness import objects, strategies
from tests.harness.objects import container, expression, required, term
from tests.harness.values import limit, messages, pod, policy

APPLIED = "berth.mcp/applied"


def selectors(terms_):
    return st.none() | st.builds(
        lambda each: NodeSelector.model_validate({"nodeSelectorTerms": each}),
        st.lists(terms_, min_size=1, max_size=3),
    )


@settings(max_examples=400)
@given(
    selectors(strategies.any_terms),
    selectors(strategies.full_terms),
    st.lists(strategies.node_labels, min_size=8, max_size=8),
)
def test_merged_affinity_matches_a_node_exactly_when_both_do(own, added, nodes):
    def matches(selector, name, labels):
        return selector is None or selector.matches(name, labels)

    merged = intersect(own, added)

    for name in strategies.NODE_NAMES:
        for labels in nodes:
            assert matches(merged, name, labels) == (
                matches(own, name, labels) and matches(added, name, labels)
            )


def patched(document, operations):
    document = copy.deepcopy(document)
    for operation in operations:
        *parents, last = (
            each.replace("~1", "/").replace("~0", "~") for each in operation["path"].split("/")[1:]
        )
        place = document
        for step in parents:
            place = place[int(step) if isinstance(place, list) else step]
        if last == "-":
            place.append(operation["value"])
        elif operation["op"] == "remove":
            del place[last]
        else:
            place[int(last) if isinstance(place, list) else last] = operation["value"]
    return document


@settings(max_examples=300)
@given(strategies.pod_specs(), st.none() | strategies.limit_data, st.sampled_from([None, "pro"]))
def test_injecting_twice_equals_injecting_once_and_the_patch_keeps_what_it_does_not_know(spec, data, plan):
    raw = objects.pod("ns", name="p", futureField={"kept": True}, **spec)
    submitted, given_terms = Pod.model_validate(raw), policy(plan, limit=data and limit(**data))

    once = inject(submitted, given_terms).pod
    result = patched(raw, json_patch(submitted, once))
    twice = inject(Pod.model_validate(result), given_terms)

    assert Pod.model_validate(result) == once == twice.pod
    assert (json_patch(once, twice.pod), twice.warnings) == ([], ())
    assert result["spec"]["futureField"] == {"kept": True}
    assert all(each["image"] for each in result["spec"]["containers"] + result["spec"]["initContainers"])


@pytest.mark.parametrize(
    ("names", "annotations", "server"),
    [
        (["a", "b"], {}, "a"),
        (["a", "mcp-server", "mcp"], {}, "mcp"),
        (["mcp", "main"], {}, "main"),
        (["main", "b"], {"kubectl.kubernetes.io/default-container": "b"}, "b"),
        (["a", "main"], {"kubectl.kubernetes.io/default-container": "gone"}, "main"),
        (
            ["main", "b", "c"],
            {"kubectl.kubernetes.io/default-container": "b", "berth.mcp/container": "c"},
            "c",
        ),
    ],
)
def test_the_server_container(names, annotations, server):
    result = inject(pod(*map(container, names), annotations=annotations), policy(limit=limit()))

    assert [each.name for each in result.pod.spec.containers if each.resources.limits] == [server]


def test_an_annotation_that_names_no_container_is_refused():
    result = inject(pod(annotations={"berth.mcp/container": "mian"}), policy())

    assert messages(result) == [
        "The annotation berth.mcp/container names 'mian', but the containers are: main"
    ]


@pytest.mark.parametrize(
    ("own", "data", "request_and_limit"),
    [
        (container(), {"ephemeral_storage": "1Gi"}, ("1Gi", None)),
        (container(disk="1Mi"), {"ephemeral_storage": "1Gi"}, ("1Gi", "1Gi")),
        (
            container(requests={"ephemeral-storage": "9Gi"}),
            {"ephemeral_storage_limit": "2Gi"},
            ("2Gi", "2Gi"),
        ),
    ],
)
def test_where_a_limit_sets_half_of_a_pair_the_pods_half_gives_way(own, data, request_and_limit):
    resources = inject(pod(own), policy(limit=limit(**data))).pod.spec.containers[0].resources.to_json()

    assert (
        tuple(resources[side].get("ephemeral-storage") for side in ("requests", "limits"))
        == request_and_limit
    )


def test_the_applied_annotation_is_never_trusted():
    forged, small = pod(annotations={APPLIED: "small@0"}), limit()

    assert inject(forged, policy()).pod.metadata.annotations == {}
    assert inject(forged, policy(limit=small)).pod.metadata.annotations[APPLIED] == f"small@{small.digest}"


def test_a_pod_without_containers_is_left_to_the_api_server():
    empty = Pod.model_validate({"spec": {"containers": None}})

    assert inject(empty, policy("free", limit=limit())).pod is empty


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ({"nodeName": "n"}, "remove spec.nodeName"),
        (
            {"schedulerName": "x"},
            "if the manifest has it, remove spec.schedulerName ('x'); if not, another mutating webhook "
            "set it, so ask an administrator to exempt this pod from it",
        ),
    ],
)
def test_a_pod_that_asks_cannot_avoid_the_scheduler(spec, remedy):
    result = inject(pod(container(asks={"seat": 1}), **spec), policy())

    assert messages(result) == [f"Only the scheduler 'berth' can grant berth.mcp/seat; {remedy}"]


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ([term(expression("b", "In", str(number))) for number in range(1001)], "over 1000 terms"),
        ([term(expression("b", "In", str(number))) for number in range(26)], "over 1000 terms"),
        ([term(expression("b", "In", *map(str, range(2000))))], "over 50000 keys and values"),
    ],
    ids=["many to start with", "many in the product", "few but huge"],
)
def test_an_affinity_product_is_bounded(own, cause):
    forty = limit(node_affinity=required(*(term(expression("a", "In", str(number))) for number in range(40))))

    [message] = messages(inject(pod(affinity={"nodeAffinity": required(*own)}), policy(limit=forty)))

    assert f"gives {cause}" in message


def test_a_volume_keeps_its_own_class_and_an_empty_dir_becomes_a_claim():
    bounded = limit(volumes={name: {"size": "1Gi", "storage_class": "fast"} for name in ("own", "scratch")})
    made = pod(volumes=[objects.ephemeral_volume("own", "1Gi", "fast"), {"name": "scratch", "emptyDir": {}}])

    patch = json_patch(made, inject(made, policy(limit=bounded)).pod)

    assert [(each["op"], each["path"]) for each in patch if "volumes" in each["path"]] == [
        ("remove", "/spec/volumes/1/emptyDir"),
        ("add", "/spec/volumes/1/ephemeral"),
    ]


def test_existing_claims_are_checked_by_volume_name():
    bounded = limit(
        volumes={
            name: {"size": "1Gi", "storage_class": "fast"} for name in ("ok", "large", "absent", "secret")
        }
    )
    volumes = [
        {"name": each, "persistentVolumeClaim": {"claimName": f"{each}-pvc"}}
        for each in ("ok", "large", "absent", "other")
    ]
    made = pod(volumes=[*volumes, {"name": "secret", "secret": {}}])
    claims = {
        "ok-pvc": ClaimSpec.model_validate(objects.claim_spec("1Gi", "fast")),
        "large-pvc": ClaimSpec.model_validate(objects.claim_spec("2Gi")),
    }

    assert claims_to_check(made, bounded) == ["ok-pvc", "large-pvc", "absent-pvc"]
    assert [
        each.partition(", volume ")[2]
        for each in messages(inject(made, policy(limit=bounded, claims=claims)))
    ] == [
        "'large' claims 2Gi, but may have 1Gi",
        "'large' has the storage class '', but must have 'fast'",
        "'absent' uses the claim 'absent-pvc', which must exist before the pod so that it can be checked",
    ]
