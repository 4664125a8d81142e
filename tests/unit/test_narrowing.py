"""What parsing builds of objects whose lists and maps a tenant has filled."""

import asyncio
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from berth.admission.review import LIGHT_COST, ROOM_COST, SLOW_COST, Room
from berth.cluster import kinds
from berth.cluster.budgeted import BudgetedCache
from berth.cluster.cache import whole
from berth.cluster.client import Event, Page, Unreadable
from berth.extender.protocol import NodesArguments, PreemptArguments
from berth.ledger.driver import Busy
from berth.model.core import Namespace
from berth.model.pod import Pod
from berth.model.wire import TooLarge, narrowed, parse_json
from berth.model.workload import Workload
from berth.policy.charge import charge, demand
from tests.harness import objects
from tests.harness.objects import ACCOUNT, ephemeral_volume, pod, required, sidecar, small

MANY = [{}] * 200_000
FILLINGS = {
    "terms": {"spec": {"affinity": {"nodeAffinity": required(*MANY)}}},
    "one term": {"spec": {"affinity": {"nodeAffinity": required({"matchFields": MANY})}}},
    "tolerations": {"spec": {"tolerations": MANY}},
    "conditions": {"status": {"conditions": MANY}},
    "owners": {"metadata": {"ownerReferences": MANY}},
    "managers": {"metadata": {"managedFields": MANY}},
    "owned containers": {
        "metadata": {
            "managedFields": [{"fieldsV1": {"f:spec": {"f:containers": {n: {} for n in range(100_000)}}}}]
        }
    },
}


def encoded(value):
    return json.dumps(value).encode()


def costly_pod(filling=None):
    """With all that counts, each part of it after the filling."""
    made = pod(
        "ns",
        small(),
        small("second", asks={"seat": 2}),
        initContainers=[sidecar("side", cpu="1")],
        volumes=[ephemeral_volume("scratch", "1Gi")],
        resourceClaims=[{"name": "device"}],
        overhead={"cpu": "5m"},
    )
    made["status"] = {
        "containerStatuses": [{"name": "main", "resources": {"limits": {"cpu": "3"}}}],
        "initContainerStatuses": [{"name": "side", "resources": {"limits": {"cpu": "2"}}}],
        "podIPs": [{"ip": "127.0.0.9"}],
    }
    return made | {part: fields | made[part] for part, fields in (filling or {}).items()}


@pytest.mark.parametrize("filling", FILLINGS)
def test_an_oversized_pod_builds_little_and_is_charged_exactly(filling):
    plain, body = Pod.model_validate(costly_pod()), encoded(costly_pod(FILLINGS[filling]))

    tracemalloc.start()
    read = parse_json(Pod, body)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 16 << 20
    assert read.is_oversized
    assert (charge(read), demand(read)) == (charge(plain), demand(plain))
    assert read.status.pod_ips == plain.status.pod_ips


def test_fields_that_berth_does_not_read_cost_nothing():
    body = encoded(costly_pod({"spec": {"imagePullSecrets": MANY}}))

    assert narrowed(Pod, body).cost == narrowed(Pod, encoded(costly_pod())).cost
    assert not parse_json(Pod, body).is_oversized


def test_braces_and_commas_in_strings_are_only_text():
    notes = {"note": '{,["\\' * 50_000}

    read = parse_json(Pod, encoded(pod("ns", annotations=notes)))

    assert (read.is_oversized, read.metadata.annotations) == (False, notes)


def test_no_filling_takes_a_namespace_out_of_its_account():
    labels = {f"a{number}": "" for number in range(100_000)} | {ACCOUNT: "acme"}

    read = parse_json(Namespace, encoded({"metadata": {"ownerReferences": MANY, "labels": labels}}))

    assert (read.is_oversized, read.account) == (True, "acme")


def test_an_oversized_workload_is_unreadable_and_hides_no_other():
    filled = objects.workload("CronJob", "ns", name="filled", pod_spec={"tolerations": MANY})
    usual = objects.workload("CronJob", "ns")

    first, second = parse_json(Page[Workload], encoded({"items": [filled, usual]})).items

    assert (type(first), first.name) == (Unreadable, "filled")
    assert second == Workload.model_validate(usual)
    assert parse_json(Event[Workload], encoded({"type": "ADDED", "object": filled})).object == first


def test_a_caller_can_bound_even_what_is_never_cut():
    with pytest.raises(TooLarge):
        narrowed(Pod, encoded({"spec": {"containers": MANY}}), most=1 << 20)


def test_the_scheduler_gets_its_nodes_back_whole_beside_an_oversized_pod():
    filled = costly_pod(FILLINGS["terms"])
    node = {"metadata": {"name": "a"}, "status": {"images": [{"names": ["x"]}]}}
    victims = {"a": {"Pods": [filled | {"metadata": {"uid": "u"}}], "NumPDBViolations": 1}}

    filtering = parse_json(NodesArguments, encoded({"Pod": filled, "Nodes": {"items": [node]}}))
    preempting = parse_json(PreemptArguments, encoded({"Pod": filled, "NodeNameToVictims": victims}))

    assert filtering.pod.is_oversized
    assert [sent.content for sent in filtering.whole_nodes] == [node]
    assert preempting.candidates() == {"a": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}}


TEXT = st.text('{}[],:"\\ aé\n', max_size=6)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(JSON, st.dictionaries(TEXT, TEXT), st.integers(0, 20), st.sampled_from([None, 0, 2]))
def test_narrowing_changes_nothing_that_a_model_reads(unread, labels, depth, indent):
    for _ in range(depth):
        unread = [unread, {"}": "]"}]
    fields = {"f:other": unread, "f:spec": {"f:nodeName": {}, "f:containers": {'k:{"name":"a"}': {".": {}}}}}
    metadata = {"other": unread, "labels": labels, "managedFields": [{"fieldsV1": fields}, {}]}
    made = costly_pod({"metadata": metadata, "spec": {"tolerations": [], "other": unread}})
    body = json.dumps(made, indent=indent).encode()

    assert Pod.model_validate_json(narrowed(Pod, body).body) == Pod.model_validate_json(body)


def test_a_document_that_is_cut_short_stays_invalid():
    body = encoded(costly_pod())
    for end in range(len(body)):
        with pytest.raises(ValidationError, match="Invalid JSON"):
            Pod.model_validate_json(narrowed(Pod, body[:end]).body)


def test_one_namespace_cannot_take_all_the_room_for_reviews():
    room, large = Room(), ROOM_COST * 2 // 5

    with room.taken("greedy", large):
        with pytest.raises(Busy), room.taken("greedy", large):
            pass
        with room.taken("second", large):
            with pytest.raises(Busy), room.taken("third", large):
                pass
            with room.taken("greedy", LIGHT_COST):
                pass
    with room.taken("greedy", ROOM_COST):
        pass


def test_a_usual_review_does_not_queue_behind_slow_ones():
    room, order = Room(), []

    async def parse(cost):
        await room.turn_to_parse(cost)
        order.append(cost)

    async def arrive_together():
        await asyncio.gather(parse(SLOW_COST + 1), parse(SLOW_COST + 2), parse(LIGHT_COST))

    asyncio.run(arrive_together())
    assert order == [LIGHT_COST, SLOW_COST + 1, SLOW_COST + 2]


def test_a_cache_budget_counts_what_is_built_and_not_only_its_text():
    cache, usual = BudgetedCache(None, kinds.PODS, whole), Pod.model_validate(pod("ns"))
    filled = Pod.model_validate(pod("ns", tolerations=MANY[:1000]))

    for made in (filled, usual):
        cache.on_event(made.key, made)

    assert list(cache.items) == [usual.key]
