"""A DeviceClass's two names count as one."""

import pytest

from berth.model.account import PlanSpec
from berth.policy.injection.inject import inject
from berth.policy.quota.judge import judge_pod
from tests.harness.objects import small
from tests.harness.values import amounts, messages, pod, policy

GPU, OWN = "nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
ANY_CLASS = "deviceclass.resource.kubernetes.io/*"


def judged(total, classes, limits=None, requests=None):
    main = small(requests=requests)
    main["resources"]["limits"] |= limits or {}
    plan = policy("pro", {"total": total}, device_classes=classes)
    return judge_pod(inject(pod(main), plan).pod, plan)


def test_a_pod_is_charged_for_both_names_under_the_extended_one():
    verdict = judged({GPU: 9}, {OWN: GPU}, {GPU: 1}, {OWN: 2})

    assert (messages(verdict), verdict.charge[GPU], OWN in verdict.charge) == ([], 3000, False)


@pytest.mark.parametrize(
    ("total", "cap"),
    [
        ({GPU: 1, OWN: 2}, 1),
        ({OWN: 2, "nvidia.com/*": 0}, 2),
        ({"nvidia.com/*": 3, ANY_CLASS: 0}, 3),
        ({ANY_CLASS: 4}, 4),
        ({}, None),
    ],
)
def test_both_names_have_one_cap_and_one_price(total, cap):
    plan = PlanSpec.model_validate({"total": total, "prices": {"perHour": total}}).with_classes({OWN: GPU})

    assert plan.cap(GPU) == plan.cap(OWN) == (cap and amounts(cap=cap)["cap"])
    assert plan.prices.of(GPU) == plan.prices.of(OWN) == cap


@pytest.mark.parametrize(
    ("total", "classes", "is_refused"),
    [
        ({GPU: 2}, {}, True),
        ({"resourceclaims": 0}, {}, True),
        ({GPU: 2}, None, False),
        ({GPU: 2, OWN: 1}, {}, False),
        ({GPU: 2, ANY_CLASS: 1}, {}, False),
        ({"berth.mcp/seat": 2, "hugepages-2Mi": 0}, {}, False),
    ],
)
def test_a_class_with_no_extended_name_needs_a_cap_of_its_own_where_devices_are_capped(
    total, classes, is_refused
):
    found = messages(judged(total, classes, {OWN: 1}))

    assert ["names no extended resource" in message for message in found] == ([True] if is_refused else [])


@pytest.mark.parametrize("plan", [None, "enterprise"])
@pytest.mark.parametrize(("name", "is_refused"), [(GPU, True), (OWN, True), ("example.com/plugin", False)])
def test_a_name_that_a_class_maps_never_reaches_the_second_scheduler(plan, name, is_refused):
    main = small(asks={"slot": 1})
    main["resources"]["limits"][name] = 1

    def refusals(**settings):
        return messages(inject(pod(main), policy(plan, device_classes={OWN: GPU}, **settings)))

    assert ["which a DeviceClass provides" in message for message in refusals()] == [True] * is_refused
    assert refusals(scheduler_name="default-scheduler") == []
