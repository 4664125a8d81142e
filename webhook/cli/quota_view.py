"""An account's quota, as the specified JSON and for the terminal."""

from typing import Any

from webhook.cli.output import say, table
from webhook.cli.usage_view import bar, specified_unit
from webhook.model.account import Account, Plan, PlanSpec
from webhook.model.names import ANY_RESOURCE, CPU, SIZES
from webhook.model.quantity import UNIT, Amounts, format_quantity
from webhook.policy.quota.caps import TOTALS


def allocated(account: Account) -> Amounts | None:
    """None until Berth has counted."""
    return account.status.used or None


def allowance_of(account: Account, plan: Plan | None) -> PlanSpec:
    return account.spec.allowance(plan) if plan else PlanSpec()


def quota_rows(account: Account, plan: Plan | None) -> list[tuple[str, int | None, int | None]]:
    """Each resource, how much of it is allocated, and its cap."""
    allowance, used = allowance_of(account, plan), allocated(account)
    names = [
        each for each in dict.fromkeys([*TOTALS, *allowance.total, *(used or ())]) if each != ANY_RESOURCE
    ]
    return [(name, None if used is None else used.get(name, 0), allowance.cap(name)) for name in names]


def account_quota(account: Account, plan: Plan | None) -> dict[str, Any]:
    def figure(resource: str, value: int | None) -> float | None:
        return (
            None if value is None else specified_unit(resource, value if resource == CPU else value // UNIT)
        )

    allowance, rows = allowance_of(account, plan), quota_rows(account, plan)
    figures: dict[str, Any] = {}
    for resource, used, cap in rows[: len(SIZES)]:
        title = resource.title()
        figures[f"max{title}PerContainer"] = figure(resource, allowance.per_container.get(resource))
        figures[f"maxTotal{title}"] = figure(resource, cap)
        figures[f"used{title}"] = figure(resource, used)
    return {
        "accountId": account.name,
        "plan": account.spec.plan,
        "planExists": plan is not None,
        "mode": account.spec.mode,
        "namespaces": list(account.status.scope),
        **figures,
        "used": {name: format_quantity(used) for name, used, _ in rows if used is not None},
        "total": {name: format_quantity(cap) for name, cap in allowance.total.items()},
        "alerts": {resource: resource in account.alerts for resource in (*SIZES, *sorted(account.alerts))},
    }


def print_quota(account: Account, plan: Plan | None) -> None:
    state = ", which does not exist" * (plan is None) + ", in observe mode" * (account.spec.mode == "observe")
    say(f"Account {account.name}, on plan {account.spec.plan}{state}")
    say(f"Namespaces: {', '.join(account.status.scope) or 'none'}")
    most = allowance_of(account, plan).per_container

    def row(name: str, used: int | None, cap: int | None) -> list[str]:
        share = f"{bar(100 * used / cap)}{100 * used / cap:.0f}%" if cap and used is not None else "-"
        sizes = ("-" if each is None else format_quantity(each) for each in (cap, most.get(name)))
        return [name, "unknown" if used is None else format_quantity(used), *sizes, share]

    table(
        ["resource", "allocated", "total", "per container", "share"],
        (row(*each) for each in quota_rows(account, plan)),
    )
