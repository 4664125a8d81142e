"""Berth's Python API. The names here are public, and nothing under `webhook` is."""

from webhook.api.access import Access, Subject
from webhook.api.account_spec import Rule
from webhook.api.account_writes import AccountChange
from webhook.api.accounts import AccountDeletion, Accounts
from webhook.api.berth import Berth
from webhook.api.bills import AccountBill, Bill, BillDay, Period
from webhook.api.check.checker import Checker
from webhook.api.check.results import (
    Check,
    ClaimCheck,
    InvalidLimit,
    NotJudged,
    SizeCheck,
    Violation,
    WorkloadCheck,
)
from webhook.api.container_usage import AccountUsage, ContainerUsage, HourlyPeak, Measure
from webhook.api.explain.findings import Explanation, Finding
from webhook.api.limit_format import Limit
from webhook.api.limits import LimitDeletion, LimitPage, Limits, LimitUpdate
from webhook.api.pools import Pool, ResourceSnapshot
from webhook.api.queue import ResourceQueue, Waiter
from webhook.api.quota import AccountQuota, Total
from webhook.api.refusals import Refusal
from webhook.api.report import AccountReport, Alert, Oversized, Report, Rising
from webhook.api.resources import Publication, PublishedResource, Resources, Withdrawal
from webhook.api.rightsizing.results import PlanAdvice, Recommendations, SizeAdvice
from webhook.api.rollout.effects import LimitEffect
from webhook.api.rollout.plan import SyncStep
from webhook.api.rollout.sync import LimitSync
from webhook.api.samples import Recording
from webhook.api.simulation import Impact
from webhook.api.surge import Replacement, SurgeBackOff, SurgeUse
from webhook.api.usage import Usage
from webhook.cluster.errors import ApiError, NoCredentials
from webhook.model.errors import AlreadyExists, BadInput, BerthError, Incomplete, NotFound, Refused
from webhook.policy.metering.pricing import Line, MonthlyCost
from webhook.policy.pod_policy import Reason
from webhook.policy.rightsizing.sizes import Evidence, Verdict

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
