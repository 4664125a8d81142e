from .api.accounts.access import Access, Subject
from .api.accounts.accounts import AccountDeletion, Accounts
from .api.accounts.spec import Rule
from .api.accounts.writes import AccountChange
from .api.berth import Berth
from .api.check.checker import Checker
from .api.check.results import (
    Check,
    ClaimCheck,
    InvalidLimit,
    NotJudged,
    SizeCheck,
    Violation,
    WorkloadCheck,
)
from .api.common.inventory import Refusal
from .api.common.quota import AccountQuota, Replacement, SurgeBackOff, SurgeUse, Total
from .api.common.simulation import Impact
from .api.explain.findings import Explanation, Finding
from .api.limits.effects import LimitEffect
from .api.limits.format import Limit
from .api.limits.limits import LimitDeletion, LimitPage, Limits, LimitUpdate
from .api.limits.plan import SyncStep
from .api.limits.sync import LimitSync
from .api.report import AccountReport, Alert, Oversized, Report, Rising
from .api.resources.pools import Pool, ResourceQueue, ResourceSnapshot, Waiter
from .api.resources.resources import Publication, PublishedResource, Resources, Withdrawal
from .billing.bills import AccountBill, Bill, BillDay, Period
from .billing.pricing import Line, MonthlyCost
from .cluster.errors import ApiError, NoCredentials
from .model.errors import AlreadyExists, BadInput, BerthError, Incomplete, NotFound, Refused
from .policy.pod_policy import Reason
from .usage.rightsizing.results import PlanAdvice, Recommendations, SizeAdvice
from .usage.rightsizing.sizes import Evidence, Verdict
from .usage.samples import Recording
from .usage.usage import AccountUsage, ContainerUsage, HourlyPeak, Measure, Usage

__all__ = [
    "Access",
    "AccountBill",
    "AccountChange",
    "AccountDeletion",
    "AccountQuota",
    "AccountReport",
    "AccountUsage",
    "Accounts",
    "Alert",
    "AlreadyExists",
    "ApiError",
    "BadInput",
    "Berth",
    "BerthError",
    "Bill",
    "BillDay",
    "Check",
    "Checker",
    "ClaimCheck",
    "ContainerUsage",
    "Evidence",
    "Explanation",
    "Finding",
    "HourlyPeak",
    "Impact",
    "Incomplete",
    "InvalidLimit",
    "Limit",
    "LimitDeletion",
    "LimitEffect",
    "LimitPage",
    "LimitSync",
    "LimitUpdate",
    "Limits",
    "Line",
    "Measure",
    "MonthlyCost",
    "NoCredentials",
    "NotFound",
    "NotJudged",
    "Oversized",
    "Period",
    "PlanAdvice",
    "Pool",
    "Publication",
    "PublishedResource",
    "Reason",
    "Recommendations",
    "Recording",
    "Refusal",
    "Refused",
    "Replacement",
    "Report",
    "ResourceQueue",
    "ResourceSnapshot",
    "Resources",
    "Rising",
    "Rule",
    "SizeAdvice",
    "SizeCheck",
    "Subject",
    "SurgeBackOff",
    "SurgeUse",
    "SyncStep",
    "Total",
    "Usage",
    "Verdict",
    "Violation",
    "Waiter",
    "Withdrawal",
    "WorkloadCheck",
]
