"""From what a kubelet reports to its cause, and from managedFields to who set a field."""

import pytest

from berth.model.pod import ReportedPod
from berth.policy.injection.inject import inject
from berth.policy.quota.judge import judge_pod
from berth.policy.quota.refusal import refusal_message
from berth.policy.symptoms import symptoms
from tests.harness import objects, values
from tests.harness.objects import container, small
from tests.harness.values import messages, policy

OOM = {
    "name": "main",
    "restartCount": 3,
    "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
}
OVER_DISK = "Pod ephemeral local storage usage exceeds the total limit of containers 5Gi. "


def told(status, *containers, given=None, **spec):
    given = given or policy("pro")
    stored = inject(values.pod(*containers, **spec), given).pod.to_json()
    found = symptoms(ReportedPod.model_validate(stored | {"status": status}), given)
    return " | ".join(f"{each.reason}: {each.cause}. {each.remedy}" for each in found)


def of_main(**status):
    return {"phase": "Running", "containerStatuses": [{"name": "main", **status}]}


def evicted(message):
    return of_main(**OOM) | {"phase": "Failed", "reason": "Evicted", "message": message}


def test_a_kill_for_memory_names_whose_limit_it_was():
    status = of_main(**OOM, state={"waiting": {"reason": "CrashLoopBackOff"}})
    ranged = {"kubernetes.io/limit-ranger": "LimitRanger plugin set: cpu, memory limit for container main"}

    assert told(status) == (
        "OOMKilled: Container 'main' was killed for lack of memory, and has restarted 3 time(s). "
        "The memory limit of container 'main', 512Mi, is Berth's default on plan pro, "
        "as the manifest sets none. "
        "Set a higher resources.limits.memory for container 'main' in the manifest. "
        "The plan allows a container 4Gi"
    )
    assert "512Mi, so use less or ask for a larger plan" in told(status, given=policy("free"))
    assert "64Mi, is from ResourceLimit 'small'" in told(status, given=policy(limit=values.limit()))
    assert "16Mi, is the pod's own" in told(status, small("log"), small())
    assert "is the default of the namespace's LimitRange" in told(status, small(), annotations=ranged)
    assert "share the pod's own limit of 1Gi" in told(status, resources={"limits": {"memory": "1Gi"}})
    assert "It has no limit, so its node ran out" in told(status, given=policy())


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (OVER_DISK, "is Berth's default on plan pro"),
        ('Container log exceeded its local ephemeral storage limit "1Mi". ', "'log', 1Mi, is the pod's own"),
        ('Usage of EmptyDir volume "data" exceeds the limit "1Gi". ', "Raise the volume's sizeLimit"),
        ("The node was low on resource: memory. ", "It broke no limit of its own"),
    ],
)
def test_an_eviction_names_the_limit_that_was_broken(message, expected):
    said = told(evicted(message), container(), small("log"), given=policy("pro", limit=values.limit()))

    assert said.startswith("Evicted: The kubelet evicted it: ")
    assert expected in said
    assert "OOMKilled" not in said


def pending_resize(reason):
    condition = {"type": "PodResizePending", "status": "True", "reason": reason, "message": "no room"}
    return of_main(resources={"limits": {"cpu": "5m", "memory": "16Mi"}}) | {"conditions": [condition]}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (
            of_main(state={"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}),
            "ImagePullBackOff: Container 'main' cannot get its image: not found",
        ),
        (
            of_main(state={"waiting": {"reason": "CreateContainerConfigError", "message": "no secret"}}),
            "cannot start: no secret",
        ),
        (
            of_main(
                state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState={"terminated": {"exitCode": 2}}
            ),
            "exited with code 2, after 0 restart(s). Read its log: kubectl -n ns logs p -c main --previous",
        ),
        (
            {"phase": "Failed", "reason": "OutOfcpu", "message": "full"},
            "OutOfcpu: The kubelet ended it: full",
        ),
        (pending_resize("Infeasible"), "no room. The limits in force are still cpu 5m for 'main', and the"),
        (pending_resize("Deferred"), "ResizeDeferred: Its resize waits for room"),
        (of_main(state={"waiting": {"reason": "ContainerCreating"}}), ""),
        (of_main(state={"running": {}}, lastState={"terminated": {"exitCode": 2}}), ""),
        (of_main(**OOM) | {"phase": "Succeeded"}, ""),
    ],
)
def test_other_reports(status, expected):
    said = told(status, small())

    assert expected in said
    assert bool(said) == bool(expected)


def authored(*fields, containers=("main",)):
    owned = {f"f:{field}": {} for field in fields}
    owned["f:containers"] = {f'k:{{"name":"{name}"}}': {} for name in containers}
    return {"managedFields": [{"fieldsV1": {"f:spec": owned}}]}


@pytest.mark.parametrize(
    ("field", "value"),
    [("nodeName", "n"), ("nodeSelector", {"pool": "b"}), ("resources", {"limits": {"cpu": "50m"}})],
)
def test_a_refusal_asks_for_a_removal_only_of_the_one_who_set_the_field(field, value):
    given = policy(limit=values.limit(node_selector={"pool": "a"}, resources={"seat": 1}))

    def refusal(metadata):
        return " ".join(messages(inject(values.pod(metadata=metadata, **{field: value}), given)))

    assert "another mutating webhook set" in refusal(authored())
    assert "remove" not in refusal(authored())
    assert "remove" in refusal(authored(field))
    assert refusal({}) == refusal(authored(field))


def test_a_scheduler_that_was_named_after_berth_had_run_is_another_webhooks():
    main = small(asks={"seat": 1})
    injected = inject(values.pod(main, metadata=authored("schedulerName")), policy("pro")).pod

    [late] = messages(inject(injected.with_spec(scheduler_name="x"), policy("pro")))
    [unknown] = messages(inject(values.pod(main, schedulerName="x"), policy("pro")))

    assert "; another mutating webhook set spec.schedulerName ('x')" in late
    assert "remove" not in late
    assert "if the manifest has it, remove spec.schedulerName ('x'); if not, another" in unknown


def test_a_container_that_a_webhook_added_is_named_as_such():
    given = policy("pro")
    made = values.pod(small(), objects.small("mesh", cpu="3"), metadata=authored())

    message = refusal_message(judge_pod(inject(made, given).pod, given), given)

    assert "Another mutating webhook added the container 'mesh'" in message
