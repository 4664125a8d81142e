"""The parts of a Job that decide whether it outlives the eviction of its pods."""

from berth.model.base import Model, Object
from berth.model.pod import Condition


class FailureRule(Model):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()

    @property
    def is_about_disruption(self) -> bool:
        return any(
            (found.type, found.status) == ("DisruptionTarget", "True") for found in self.on_pod_conditions
        )


class FailurePolicy(Model):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Model):
    backoff_limit: int = 6
    pod_failure_policy: FailurePolicy = FailurePolicy()


class JobStatus(Model):
    failed: int = 0


class Job(Object):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    def fails_after_disruptions(self, count: int) -> bool:
        """Whether the Job fails for good if `count` of its pods are ended as a DisruptionTarget."""
        rules = self.spec.pod_failure_policy.rules
        action = next((rule.action for rule in rules if rule.is_about_disruption), "Count")
        return action == "FailJob" or (
            action == "Count" and self.status.failed + count > self.spec.backoff_limit
        )
