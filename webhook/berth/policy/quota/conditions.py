"""The conditions in an Account's status."""

from collections.abc import Sequence
from datetime import datetime

from berth.model.account import Account, StatusCondition
from berth.model.names import OVER_PLAN_CONDITION, SUSPENDED_CONDITION
from berth.policy.quota.over_plan import describe_overruns

SUSPENSION_CAUSE = "spec.suspended is set, so new pods and growing claims are refused"


def conditions_of(
    account: Account, overruns: Sequence[str], has_pods: bool, now: datetime
) -> tuple[StatusCondition, ...]:
    """Returns the status conditions that the Account should have: whether it is suspended, and whether it is
    over its plan.

    A condition whose status has not changed keeps its lastTransitionTime.
    """

    def condition(name: str, holds: bool, reason: str, message: str = "") -> StatusCondition:
        status = str(holds)
        earlier = (old for old in account.status.conditions if (old.type, old.status) == (name, status))
        return StatusCondition(
            type=name,
            status=status,
            reason=reason,
            message=message,
            last_transition_time=next((old.last_transition_time for old in earlier), now),
            observed_generation=account.metadata.generation,
        )

    progress = "PodsRemain" if has_pods else "PodsEnded"
    return (
        condition(SUSPENDED_CONDITION, True, progress, SUSPENSION_CAUSE)
        if account.spec.suspended
        else condition(SUSPENDED_CONDITION, False, "Active"),
        condition(OVER_PLAN_CONDITION, True, "PlanExceeded", describe_overruns(overruns))
        if overruns
        else condition(OVER_PLAN_CONDITION, False, "WithinPlan"),
    )
