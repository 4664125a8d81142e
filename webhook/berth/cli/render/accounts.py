"""Printing accounts, their quota, and the results of the `berth account` commands."""

import time
from collections.abc import Sequence

from berth.api.accounts.access import Access
from berth.api.accounts.deletion import AccountDeletion
from berth.api.accounts.suspension import EndedPod, Suspension
from berth.api.accounts.trim import Trim
from berth.api.accounts.writes import AccountChange
from berth.api.common.quota import AccountQuota, Total
from berth.api.common.simulation import Impact
from berth.api.common.wording import describe_surge, describe_surge_use
from berth.cli.output import bar, say, table
from berth.model.formats import format_time, format_units, listed
from berth.model.names import PODS, SIZES, STORAGE
from berth.model.resource_names import is_wildcard
from berth.policy.quota.surge import OVER_PLAN

_COLUMNS = (*SIZES, PODS, STORAGE)


def _is_over(total: Total) -> bool:
    return total.cap is not None and (total.used or 0) > total.cap


def print_impacts(impacts: Sequence[Impact], of: int | None = None) -> None:
    """Prints which existing pods would be refused or changed if they were recreated outside observe mode.

    Pass `of`, the total number of pods, when `impacts` lists only the refused ones.
    """
    refused = [impact for impact in impacts if impact.refusal]
    changed = [impact for impact in impacts if impact.changes and not impact.refusal]
    counts = f"{len(refused)} would be refused" + ("" if of else f" and {len(changed)} changed")
    say(f"Of {of or len(impacts)} existing pod(s), if made again under enforcement, {counts}.")
    for impact in refused:
        say(f"  {impact.namespace}/{impact.pod} would be refused. {impact.refusal}", "red")
    for impact in changed:
        say(f"  {impact.namespace}/{impact.pod} would be changed at {listed(impact.changes)}")


def _row(name: str, total: Total) -> list[str]:
    share = "-" if total.percent is None else f"{bar(total.percent)}{total.percent:.0f}%"
    caps = ("-" if cap is None else format_units(cap) for cap in (total.cap, total.per_container))
    return [name, "unknown" if total.used is None else format_units(total.used), *caps, share]


def describe_overrun(quota: AccountQuota) -> str:
    return f"since {format_time(quota.over_plan.since)}, {quota.over_plan.cause}" if quota.over_plan else ""


def print_quota(quota: AccountQuota) -> None:
    missing = "" if quota.plan_exists else ", which does not exist"
    observing = ", in observe mode" if quota.mode == "observe" else ""
    say(f"Account {quota.name}, on plan {quota.plan}{missing}{observing}")
    if quota.suspended:
        since = f" since {format_time(quota.suspended_since)}" if quota.suspended_since else ""
        say(f"Suspended{since}: it gets no new pod and no more storage", "red")
    if quota.over_plan:
        say(f"Over its plan {describe_overrun(quota)}", "red")
    say(f"Namespaces: {', '.join(quota.namespaces) or 'none'}")
    say(f"Surge: {describe_surge(quota.surge_pods, quota.surge_seconds)}")
    if quota.surge_use:
        for line in describe_surge_use(quota.surge_use, time.time()):
            say(f"  {line}")
        if not quota.surge_use.replacements and any(map(_is_over, quota.totals.values())):
            say(f"  {OVER_PLAN.cause}")
    rows = (_row(name, total) for name, total in quota.totals.items())
    table(["resource", "allocated", "total", "per container", "share"], rows)


def print_account(quota: AccountQuota) -> None:
    print_quota(quota)
    domains = {name: cap for name, cap in sorted(quota.hard.items()) if is_wildcard(name)}
    for name, cap in domains.items():
        if cap:
            say(f"Each name of {name}: {format_units(cap)}")
    if barred := [name for name, cap in domains.items() if not cap]:
        say(f"None, unless listed, of: {', '.join(barred)}")


def _share(total: Total) -> str:
    if total.used is None:
        return "?"
    return format_units(total.used) + ("" if total.cap is None else f"/{format_units(total.cap)}")


def print_accounts(accounts: Sequence[AccountQuota]) -> None:
    rows = (
        [
            account.name,
            account.plan,
            account.mode,
            *(_share(account.totals[name]) for name in _COLUMNS),
            ",".join(account.namespaces) or "none",
            "suspended" if account.suspended else "over-plan" if account.over_plan else "active",
        ]
        for account in accounts
    )
    table(["name", "plan", "mode", *_COLUMNS, "namespaces", "state"], rows)


def print_change(change: AccountChange) -> None:
    if change.impacts:
        print_impacts(change.impacts)
    suffix = " (dry run)" if change.dry_run else ""
    say(f"Account {change.name} {change.outcome}: plan {change.plan}, mode {change.mode}{suffix}")
    for name in change.labelled:
        say(f"Namespace {name} {'created and ' if name in change.created_namespaces else ''}labelled{suffix}")
    for name in change.released:
        say(f"Namespace {name} released{suffix}")
    if change.starts_observing:
        say(
            "It starts in observe mode, as it already has pods. To enforce: "
            f"berth account update {change.name} --mode enforce"
        )


def print_lost(pods: Sequence[EndedPod]) -> None:
    for pod in pods:
        if pod.lost_because:
            say(f"{pod.namespace}/{pod.pod} will not come back: {pod.lost_because}", "red")


def print_suspension(suspension: Suspension) -> None:
    ending = f", with {len(suspension.pods)} pod(s) to end" if suspension.pods else ""
    say(f"Account {suspension.name} {suspension.outcome}{ending}{' (dry run)' if suspension.dry_run else ''}")


def print_trim(trim: Trim) -> None:
    suffix = " (dry run)" if trim.dry_run else ""
    for pod in trim.pods:
        say(f"Pod {pod.namespace}/{pod.pod} evicted{suffix}")
    print_lost(trim.pods)
    for overrun in trim.remaining:
        say(f"Still over the plan: {overrun}", "red")
    if not trim.remaining:
        say(f"Account {trim.name} fits its plan{suffix}")


def print_deletion(deletion: AccountDeletion) -> None:
    for namespace in deletion.deleted_namespaces:
        say(f"Namespace {namespace} deleted")
    for namespace in deletion.released:
        say(f"Namespace {namespace} released")
    if deletion.released:
        say(f"{deletion.ungoverned_pods} pod(s) run on with no quota and no bill, as do any made there later")
    outcomes = {
        "deleted": "deleted",
        "deleting": "suspended. It goes, and its bill closes, once its pods and claims have gone",
        "absent": "does not exist, so there is nothing left to delete",
    }
    say(f"Account {deletion.name} {outcomes[deletion.outcome]}")


def print_access(access: Access) -> None:
    who, where = ", ".join(map(str, access.subjects)) or "nobody", ", ".join(access.namespaces) or "none"
    say(f"Account {access.account} and its namespaces ({where}) may be read by {who}")
    if access.editors:
        say(f"Those namespaces may be edited by {', '.join(map(str, access.editors))}")
