"""`maxPriority`, and how an Account's overrides merge over its Plan."""

import pytest

from berth.model.account import PlanSpec
from berth.model.base import Model
from berth.model.core import PriorityClass
from berth.policy.injection.inject import inject
from berth.policy.quota.caps import class_to_check
from berth.policy.quota.judge import judge_pod
from tests.harness.objects import small
from tests.harness.values import messages, pod, policy


def refusals(plan, found=None, overrides=None, **spec):
    governing = policy(plan, overrides, priority_class=found)
    return messages(judge_pod(inject(pod(small(), **spec), governing).pod, governing))


@pytest.mark.parametrize(("plan", "most"), [("free", 0), ("pro", 1000), ("enterprise", 1_000_000)])
def test_each_shipped_plan_allows_up_to_its_priority(plan, most):
    assert refusals(plan, priority=most, priorityClassName="c") == []
    assert refusals(plan, priority=most + 1, priorityClassName="c") == [
        f"The priority {most + 1} of PriorityClass 'c' exceeds the plan's maxPriority ({most}); "
        "use a lower class, or remove spec.priorityClassName"
    ]


def test_a_template_is_judged_by_the_class_that_it_names():
    assert refusals("pro", PriorityClass(value=1001), priorityClassName="c")
    assert refusals("enterprise", priorityClassName="system-cluster-critical")
    assert not refusals("pro", PriorityClass(value=1000), priorityClassName="c")


def test_the_default_is_always_allowed():
    assert not refusals(
        "free", PriorityClass(value=7, global_default=True), priority=7, priorityClassName="c"
    )
    assert not refusals("free", overrides={"maxPriority": -5})
    assert refusals("free", PriorityClass(value=0), {"maxPriority": -5}, priorityClassName="c")
    assert refusals("free", priority=7)


def test_a_class_is_read_only_when_the_verdict_depends_on_it():
    capped, named = PlanSpec(max_priority=5), {"priorityClassName": "c"}

    assert class_to_check(pod(priority=6, **named), capped) == "c"
    assert class_to_check(pod(**named), capped) == "c"
    assert class_to_check(pod(priority=5, **named), capped) is None
    assert class_to_check(pod(priority=6, **named), PlanSpec()) is None
    assert class_to_check(pod(), capped) is None


def test_overrides_merge_scalars_maps_and_nested_sections():
    class Section(Model):
        count: int = 0
        seconds: int = 600
        rates: dict[str, int] = {}

    class Spec(PlanSpec):
        section: Section | None = None

    plan = Spec.model_validate(
        {"maxPriority": 9, "weight": 3, "section": {"count": 4, "seconds": 5, "rates": {"a": 1}}}
    )
    overrides = Spec.model_validate(
        {"maxPriority": 0, "weight": None, "section": {"count": 0, "rates": {"b": 2}}}
    )

    assert plan.merged(overrides).to_json() == {
        "maxPriority": 0,
        "weight": 3,
        "section": {"count": 0, "seconds": 5, "rates": {"a": 1, "b": 2}},
    }
    assert Spec().merged(overrides).section == overrides.section
