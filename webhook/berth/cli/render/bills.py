"""Rendering a bill as terminal text, as CSV and as an HTML page."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from berth.billing.bills import AccountBill, Bill, decimal_text, time_text
from berth.billing.pricing import SUBSCRIPTION, Line, total_of
from berth.cli.output import printable, say, say_first, table
from berth.cli.render.pages import render
from berth.model.formats import format_time
from berth.model.names import CPU, DISK, MEMORY, STORAGE

_COLUMNS = """
    BillingAccountId BillingAccountName BillingCurrency BillingPeriodStart BillingPeriodEnd
    ChargePeriodStart ChargePeriodEnd ChargeCategory ChargeFrequency ChargeDescription ServiceName
    ServiceCategory SkuId PricingQuantity PricingUnit ConsumedQuantity ConsumedUnit ListUnitPrice
    ListCost EffectiveCost BilledCost x_Plans x_UsedQuantity x_MeasuredQuantity x_Gaps
    x_Complete x_Plan x_IncludedQuantity x_Namespace x_UnsizedPodHours x_AccountDeleted x_MissingPlans
"""

MAX_GAPS_SHOWN = 10
MAX_NAMES_SHOWN = 5
# Beyond this, a page has the summary of all and the statements of the largest.
MAX_STATEMENTS = 100
CHART_COLOURS = 6
GAP_NOTE = (
    "Berth was not watching throughout. What ran through these times is billed. "
    "What ended in them and left no trace is left out:"
)


def _figure(value: Decimal | None) -> str:
    """Formats a quantity with two decimals, or with more if it is below one."""
    if value is None:
        return "-"
    return f"{value:,.2f}" if value >= 1 or not value else f"{value:f}".rstrip("0")


def _amount(value: Decimal | None, currency: str | None = None) -> str:
    return "-" if value is None else f"{value:,f} {currency or ''}".rstrip()


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def _day_and_time(time: datetime | None) -> str:
    return f"{time:%b %d %H:%M}"


def _unsized_note(bill: AccountBill) -> str:
    return (
        f"Pods without limits ran for {_figure(bill.unsized_pod_hours)} hours in all, "
        "and are billed at the sizes that their ResourceLimit or the plan would have set."
    )


def _some(names: Sequence[str]) -> str:
    others = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {others:,} more" if others > 0 else "")


def caveats(bill: Bill) -> Iterator[str]:
    """Yields warnings about a bill: an incomplete month, missing Statements, and missing Plans."""
    if unfinished := sorted({account.account for account in bill.accounts if not account.complete}):
        yield f"{bill.month} is not complete for {_some(unfinished)}"
    if bill.without_statement:
        yield f"there is no Statement for {bill.month} yet of {_some(bill.without_statement)}"
    if missing := sorted({plan for account in bill.accounts for plan in account.missing_plans}):
        names = _some(sorted({account.account for account in bill.accounts if account.missing_plans}))
        yield f"there was no Plan {_some(missing)}, so {names} had the prices from before, if any"


def _used(line: Line) -> str:
    if line.used is None or not line.measured:
        return "-"
    coverage = line.measured / line.quantity
    part = "" if coverage >= Decimal("0.95") else f", measured for {coverage:.0%}"
    return f"{_figure(line.used)} ({line.used / line.measured:.0%}{part})"


def _quantity_of(lines: tuple[Line, ...], resource: str) -> Decimal:
    return sum((line.quantity for line in lines if line.resource == resource), Decimal())


def _columns(bill: AccountBill) -> dict[str, list[str]]:
    """Returns the table of a bill's lines as cells by column heading, leaving out the empty columns."""
    lines = bill.lines
    columns = {
        "namespace": [line.namespace or "-" for line in lines],
        "resource": [line.resource for line in lines],
        "plan": [line.plan or "-" for line in lines],
        "from": [_day_and_time(line.since) for line in lines],
        "until": [_day_and_time(line.until) for line in lines],
        "quantity": [_figure(line.quantity) for line in lines],
        "unit": [line.unit for line in lines],
        "included": [_figure(line.included) for line in lines],
        "used": [_used(line) for line in lines],
        "price": [_amount(line.price) for line in lines],
        "amount": [_amount(line.amount) for line in lines],
    }
    if bill.total is None and not bill.complete:
        projected = {
            (line.resource, line.since, line.namespace): line.quantity for line in bill.projected_lines
        }
        columns["projected"] = [
            _figure(projected.get((line.resource, line.since, line.namespace))) for line in lines
        ]
    return {heading: cells for heading, cells in columns.items() if set(cells) - {"-"}}


def _namespace_totals(bill: AccountBill) -> dict[str, Decimal | None]:
    """Returns each namespace's total cost in a bill, and last the account-wide costs as "(account)".

    The result is empty if the bill has no prices or is not split by namespace.
    """
    names = sorted({line.namespace or "" for line in bill.lines}, key=lambda name: (not name, name))
    if bill.total is None or not any(names):
        return {}
    return {
        name or "(account)": total_of(
            (line for line in bill.lines if (line.namespace or "") == name), bill.currency
        )
        for name in names
    }


def _print_account(bill: AccountBill, month: str) -> None:
    deleted = f", deleted {_moment(bill.deleted)}" if bill.deleted else ""
    say(f"{bill.account}, {month}, plan {' then '.join(bill.plans) or 'unknown'}{deleted}")
    say(f"From {_moment(bill.since)} to {_moment(bill.through)} UTC")
    say()
    if columns := _columns(bill):
        table(list(columns), zip(*columns.values(), strict=True))
    else:
        say("Nothing was held.")
    if totals := _namespace_totals(bill):
        say()
        table(["namespace", "amount"], ([name, _amount(amount)] for name, amount in totals.items()))
    if bill.total is not None:
        say()
        say(f"Total: {_amount(bill.total, bill.currency)}")
        if not bill.complete:
            say(f"Projected to the end of the month: {_amount(bill.projected_total, bill.currency)}")
    if bill.unsized_pod_hours:
        say()
        say(_unsized_note(bill))
    if bill.gaps:
        say()
        say(GAP_NOTE, "yellow")
        say_first([f"{_moment(gap.start)} to {_moment(gap.end)}" for gap in bill.gaps], MAX_GAPS_SHOWN)


def _print_summary(bill: Bill) -> None:
    sizes = (CPU, MEMORY, DISK, STORAGE)
    quantities = ["core-h", *(f"{name} GiB-h" for name in sizes[1:])]
    rows = (
        [
            f"{account.account} (deleted)" if account.deleted else account.account,
            ",".join(account.plans),
            *(_figure(_quantity_of(account.lines, name)) for name in sizes),
            _amount(account.total, account.currency),
            _amount(account.projected_total, account.currency),
            _moment(account.through),
        ]
        for account in bill.accounts
    )
    table(["account", "plan", *quantities, "total", "projected", "through"], rows)
    for currency, total in bill.totals.items():
        say(f"Total for {bill.month}: {_amount(total, currency)}")
    if with_gaps := sum(bool(account.gaps) for account in bill.accounts):
        say(
            f"{with_gaps} of these leave out time when Berth was not watching; --account NAME says which.",
            "yellow",
        )


def print_bill(bill: Bill) -> None:
    is_split = any(line.namespace for account in bill.accounts for line in account.lines)
    if not bill.accounts:
        say(f"Nothing has been metered for {bill.month}.")
    elif len({account.account for account in bill.accounts}) > 1 and not is_split:
        _print_summary(bill)
    else:
        for index, account in enumerate(bill.accounts):
            if index:
                say()
            _print_account(account, bill.month)


def _as_text(value: str | None) -> str:
    """Makes a value safe as a CSV cell, so that no spreadsheet runs it as a formula."""
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _focus_row(bill: Bill, account: AccountBill, line: Line) -> dict[str, str | None]:
    """Returns a bill's line as a CSV row in FOCUS, the FinOps cost format, plus Berth's own x_ columns."""
    unit = {"core-hours": "Core-Hours", "GiB-hours": "GiB-Hours", "months": "Months"}.get(
        line.unit, "Unit-Hours"
    )
    is_fee = line.resource == SUBSCRIPTION
    return {
        "BillingAccountId": account.account,
        "BillingAccountName": account.account,
        "BillingCurrency": account.currency,
        "BillingPeriodStart": format_time(bill.period.start),
        "BillingPeriodEnd": format_time(bill.period.end),
        "ChargePeriodStart": time_text(line.since),
        "ChargePeriodEnd": time_text(line.until),
        "ChargeCategory": "Purchase" if is_fee else "Usage",
        "ChargeFrequency": "Recurring" if is_fee else "Usage-Based",
        "ChargeDescription": f"subscription to {line.plan}"
        if is_fee
        else f"{line.resource} held, in {line.unit}",
        "ServiceName": "Berth",
        "ServiceCategory": "Storage" if line.resource in (DISK, STORAGE) else "Compute",
        "SkuId": line.resource,
        "PricingQuantity": decimal_text(line.quantity - min(line.included or 0, line.quantity)),
        "ConsumedQuantity": decimal_text(line.quantity),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), unit),
        "ListUnitPrice": decimal_text(line.price),
        **dict.fromkeys(("ListCost", "EffectiveCost", "BilledCost"), decimal_text(line.amount)),
        "x_Plans": " ".join(account.plans),
        "x_UsedQuantity": decimal_text(line.used),
        "x_MeasuredQuantity": decimal_text(line.measured),
        "x_Gaps": " ".join(f"{format_time(gap.start)}/{format_time(gap.end)}" for gap in account.gaps),
        "x_Complete": str(account.complete).lower(),
        "x_Plan": line.plan,
        "x_IncludedQuantity": decimal_text(line.included),
        "x_Namespace": line.namespace,
        "x_UnsizedPodHours": decimal_text(account.unsized_pod_hours),
        "x_AccountDeleted": time_text(account.deleted),
        "x_MissingPlans": " ".join(account.missing_plans),
    }


def as_csv(bill: Bill) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS.split(), lineterminator="\n")
    writer.writeheader()
    for account in bill.accounts:
        for line in account.lines:
            writer.writerow({name: _as_text(cell) for name, cell in _focus_row(bill, account, line).items()})
    return text.getvalue()


class _Chart(NamedTuple):
    title: str
    top: float
    series: list[str]
    days: dict[int, list[float]]
    """The value of each series, by day of the month."""


def _round_up(value: float) -> float:
    step = 10.0 ** math.floor(math.log10(value))
    return next(step * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * factor >= value)


def _chart(bill: AccountBill) -> _Chart | None:
    """Builds a chart of a bill's daily cost by resource, or returns None if nothing was held.

    If nothing has a price, the chart shows the daily quantity of the bill's first resource instead.
    """
    held = [line for line in bill.lines if line.resource != SUBSCRIPTION]
    if series := list(dict.fromkeys(line.resource for line in held if line.price)):
        title = f"Reserved each day, at its hourly price in {bill.currency or 'money'}"
        own = series[: CHART_COLOURS - 1]
        groups = [[name] for name in own] + ([rest] if (rest := series[len(own) :]) else [])
        series = [group[0] if len(group) == 1 else "other" for group in groups]
        days = {
            day.date.day: [sum(day.costs.get(name, 0) for name in group) for group in groups]
            for day in bill.days
        }
    elif held:
        first = held[0]
        title, series = f"{first.unit[0].upper()}{first.unit[1:]} each day", [first.resource]
        days = {day.date.day: [float(day.quantities.get(first.resource, 0))] for day in bill.days}
    else:
        return None
    return _Chart(title, _round_up(max(map(sum, days.values())) or 1), series, days)


def bill_page(bill: Bill, issuer: str | None = None) -> str:
    """Renders the bill as an HTML page for customers, without the metering gaps that concern the operator."""
    ranked = sorted(
        bill.accounts, key=lambda account: (-(account.total or 0), -_quantity_of(account.lines, CPU))
    )
    return render(
        "bill.html",
        bill=bill,
        ranked=ranked,
        most=MAX_STATEMENTS,
        days_in_month=(bill.period.end - bill.period.start).days,
        issuer=issuer,
        columns_of=_columns,
        namespace_totals=_namespace_totals,
        unsized_note=_unsized_note,
        chart_of=_chart,
        quantity_of=_quantity_of,
        figure=_figure,
        amount=_amount,
        moment=_moment,
    )
