"""Room on nodes, as Berth works it out without a scheduler."""

import pytest

from berth.policy.queue.nodes import NodeRoom, SizedNode, footprint_of, present_footprint, site_of
from tests.harness.objects import container, expression, required, term
from tests.harness.values import pod

TAINTED = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}


def sized(cpu, **spec):
    return footprint_of(pod(container(cpu=cpu), **spec))


def add_node(room, name="n1", spec=None, **allocatable):
    status = {"allocatable": {"cpu": "2", "pods": "9"} | allocatable}
    node = {"metadata": {"name": name, "labels": {"zone": "a"}}, "spec": spec or {}, "status": status}
    room.put_node(name, site_of(SizedNode.model_validate(node)))


def room_with(*pods, spec=None):
    room = NodeRoom()
    add_node(room, spec=spec)
    for footprint in pods:
        room.count(footprint)
    return room


OURS = sized("1", schedulerName="berth")


@pytest.mark.parametrize(
    ("other", "is_rival"),
    [
        (sized("2"), True),
        (sized("2", nodeSelector={"zone": "a"}), True),
        (sized("2", nodeSelector={"zone": "b" * 5000}), True),
        (sized("2", nodeSelector={"zone": "b"}), False),
        (sized("2", affinity={"nodeAffinity": required(term(expression("zone", "In", "b")))}), False),
        (sized("3"), False),
        (sized("2", schedulerName="berth"), False),
    ],
)
def test_a_rival_is_a_pod_of_another_scheduler_that_the_node_could_take_once_empty(other, is_rival):
    assert bool(room_with(other, sized("2", nodeName="n1")).rivals("n1", OURS)) == is_rival


def test_a_node_is_contested_only_if_it_cannot_take_everyone():
    small, running = sized("500m"), sized("500m", nodeName="n1")
    room = room_with(small, running)

    def is_contested():
        return room.is_contested("n1", OURS, room.rivals("n1", OURS))

    assert not is_contested()
    room.count(small)
    assert is_contested()
    room.count(running, -1)
    assert not is_contested()
    room.put_node("n1", None)
    assert is_contested(), "the schedulers may hear of a new node first"
    for _ in range(2):
        room.count(small, -1)
    assert not is_contested()


def test_only_a_pod_that_is_on_a_node_or_free_to_go_to_one_is_present():
    gone = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    absent = [pod(schedulingGates=[{"name": "g"}]), pod(metadata=gone), pod(status={"phase": "Failed"})]

    assert not any(map(present_footprint, absent))
    assert all(map(present_footprint, [pod(), pod(nodeName="n1", metadata=gone)]))


def with_device(name):
    main = container(cpu="1")
    main["resources"]["limits"][name] = 1
    return footprint_of(pod(main))


def test_a_pod_is_placeable_by_selectors_taints_and_the_room_that_lower_priorities_would_give_up():
    room = room_with(sized("1", nodeName="n1"))
    add_node(room, "n2", TAINTED, cpu="8")
    room.set_dynamic({"example.com/dra"})
    fitting = {
        sized("1"),
        sized("2", priority=1),
        sized("8", tolerations=[{"key": "dedicated", "operator": "Exists"}]),
        with_device("example.com/dra"),
    }
    others = {sized("2"), sized("1", nodeSelector={"zone": "b"}), with_device("example.com/plugin")}

    assert room.placeable(fitting | others) == fitting


def test_the_answer_follows_pods_and_nodes_as_they_come_and_go():
    large, running = sized("2"), sized("1", nodeName="n1")
    room, answers = room_with(running, sized("0", nodeName="n1")), []
    for change in (
        lambda: None,
        lambda: room.count(running, -1),
        lambda: None,
        lambda: room.count(running),
        lambda: add_node(room, "n2"),
        lambda: room.put_node("n2", None),
    ):
        change()
        answers.append(bool(room.placeable([large])))

    assert answers == [False, True, True, False, True, False]


def test_one_call_tries_only_so_many_nodes_and_the_next_goes_on():
    room, pods = NodeRoom(most_tries=1), [sized("3"), sized("1")]
    add_node(room)

    assert [room.placeable(pods), room.placeable(pods)] == [set(), {pods[1]}]
