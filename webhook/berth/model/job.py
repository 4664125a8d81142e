"""The parts of a Job that decide whether it outlives the eviction of its pods."""

from berth.model.base import Model, Object, at
from berth.model.pod import Condition


class FailureRule(Model):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()


class Job(Object):
    backoff_limit: int | None = at("spec", "backoffLimit")
    failure_rules: tuple[FailureRule, ...] | None = at("spec", "podFailurePolicy", "rules")
    failed: int | None = at("status", "failed")

    def fails_after_disruptions(self, count: int) -> bool:
        """Whether the Job fails for good if `count` of its pods are ended as a DisruptionTarget."""
        actions = (
            rule.action
            for rule in self.failure_rules or ()
            for found in rule.on_pod_conditions
            if (found.type, found.status) == ("DisruptionTarget", "True")
        )
        action, is_spent = next(actions, "Count"), (self.failed or 0) + count > (self.backoff_limit or 0)
        return action == "FailJob" or (action == "Count" and is_spent)
