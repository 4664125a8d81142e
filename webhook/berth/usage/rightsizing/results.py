"""What `recommend` answers. CPU is in millicores, and memory and disk are in bytes. Zero is no limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from berth.usage.rightsizing.sizes import TOLERANCE, Evidence, Verdict


@dataclass(frozen=True)
class SizeAdvice:
    """For one container of a workload, or for a ResourceLimit."""

    namespace: str
    subject: str
    """KIND/NAME."""
    container: str | None
    account: str | None
    resource_limit: str | None
    """The one that sizes this container."""
    verdict: Verdict
    current: Mapping[str, int]
    recommended: Mapping[str, int]
    evidence: Evidence
    pods: float
    """How many run now, or on average for those that come and go."""
    saving: Mapping[str, int]
    """Over all of those pods. Growth is negative."""
    monthly_saving: Mapping[str, Decimal]
    """By currency, where there are prices."""
    command: str | None
    notes: tuple[str, ...]

    @property
    def is_short_of_room(self) -> bool:
        """Whether it ran out of memory or comes close to a limit, whether or not it may grow."""
        seen = self.evidence
        return seen.killed_at_limit is not None or any(
            0 < TOLERANCE * limit < (seen.basis(name) or 0) for name, limit in self.current.items()
        )

    def to_json(self) -> dict[str, Any]:
        seen = self.evidence
        return {
            "namespace": self.namespace,
            "object": self.subject,
            "container": self.container,
            "account": self.account,
            "resourceLimit": self.resource_limit,
            "verdict": self.verdict.value,
            "current": dict(self.current),
            "recommended": dict(self.recommended),
            "evidence": {
                "days": seen.days,
                "hours": seen.hours,
                "peaks": dict(seen.peaks),
                "p95": dict(seen.p95),
                "dailyPeaks": {str(day): dict(peaks) for day, peaks in seen.daily_peaks.items()},
                "oomKilled": seen.killed_at_limit is not None,
            },
            "pods": self.pods,
            "saving": dict(self.saving),
            "monthlySaving": {currency: f"{amount:f}" for currency, amount in self.monthly_saving.items()},
            "command": self.command,
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class PlanAdvice:
    account: str
    plan: str
    refusals: int
    needs: Mapping[str, str]
    """The settings of its plan that are too low, such as `total.cpu`, with the least that would do."""
    recommended_plan: str | None
    command: str

    def to_json(self) -> dict[str, Any]:
        return {
            "account": self.account,
            "plan": self.plan,
            "refusals": self.refusals,
            "needs": dict(self.needs),
            "recommendedPlan": self.recommended_plan,
            "command": self.command,
        }


@dataclass(frozen=True)
class Recommendations:
    workloads: tuple[SizeAdvice, ...]
    resource_limits: tuple[SizeAdvice, ...]
    accounts: tuple[PlanAdvice, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "workloads": [advice.to_json() for advice in self.workloads],
            "resourceLimits": [advice.to_json() for advice in self.resource_limits],
            "accounts": [advice.to_json() for advice in self.accounts],
        }
