"""A bill for a terminal, a spreadsheet and a printer."""

import csv
import io
import math
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from berth.billing.bills import AccountBill, Bill, decimal_text
from berth.billing.pricing import Line
from berth.cli.output import printable, say, table
from berth.cli.render.pages import render
from berth.model.formats import format_time
from berth.model.names import CPU, DISK, MEMORY, STORAGE

MAX_GAPS_SHOWN = 10
# Beyond this, a page has the summary of all and the statements of the largest.
MAX_STATEMENTS = 100
CHART_COLOURS = 6
GAP_NOTE = "What ran through these times is billed. What ended in them and left no trace is left out:"


def figure(value: Decimal | None) -> str:
    """A quantity, to the precision at which even a short life shows."""
    if value is None:
        return "-"
    return f"{value:,.2f}" if value >= 1 or not value else f"{value:f}".rstrip("0")


def amount(value: Decimal | None, currency: str | None = None) -> str:
    return "-" if value is None else f"{value:,f} {currency or ''}".rstrip()


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def used(line: Line) -> str:
    if line.used is None or not line.measured:
        return "-"
    coverage = line.measured / line.quantity
    part = "" if coverage >= Decimal("0.95") else f", measured for {coverage:.0%}"
    return f"{figure(line.used)} ({line.used / line.measured:.0%}{part})"


def quantity_of(lines: tuple[Line, ...], resource: str) -> Decimal:
    return sum((line.quantity for line in lines if line.resource == resource), Decimal())


def _print_account(bill: AccountBill, month: str) -> None:
    say(f"{bill.account}, {month}, plan {' then '.join(bill.plans) or 'unknown'}")
    say(f"From {moment(bill.since)} to {moment(bill.through)} UTC")
    say()
    is_priced = bill.total is not None
    projected = {(line.resource, line.price): line.quantity for line in bill.projected_lines}
    columns = {
        "resource": [line.resource for line in bill.lines],
        "quantity": [figure(line.quantity) for line in bill.lines],
        "unit": [line.unit for line in bill.lines],
        "used": [used(line) for line in bill.lines],
    }
    if is_priced:
        columns["price"] = [amount(line.price) for line in bill.lines]
        columns["amount"] = [amount(line.amount) for line in bill.lines]
    elif not bill.complete:
        columns["projected"] = [figure(projected[line.resource, line.price]) for line in bill.lines]
    if bill.lines:
        table(list(columns), zip(*columns.values(), strict=True))
    else:
        say("Nothing was held.")
    if is_priced:
        say()
        say(f"Total: {amount(bill.total, bill.currency)}")
        if not bill.complete:
            say(f"Projected to the end of the month: {amount(bill.projected_total, bill.currency)}")
    if bill.gaps:
        say()
        say(f"Berth was not watching throughout. {GAP_NOTE}", "yellow")
        for gap in bill.gaps[:MAX_GAPS_SHOWN]:
            say(f"  {moment(gap.start)} to {moment(gap.end)}")
        if len(bill.gaps) > MAX_GAPS_SHOWN:
            say(f"  and {len(bill.gaps) - MAX_GAPS_SHOWN} more, which -o json lists")


def _print_summary(bill: Bill) -> None:
    sizes = (CPU, MEMORY, DISK, STORAGE)
    headers = [
        "account",
        "plan",
        "core-h",
        *(f"{name} GiB-h" for name in sizes[1:]),
        "total",
        "projected",
        "through",
    ]
    rows = (
        [
            each.account,
            ",".join(each.plans),
            *(figure(quantity_of(each.lines, name)) for name in sizes),
            amount(each.total, each.currency),
            amount(each.projected_total, each.currency),
            moment(each.through),
        ]
        for each in bill.accounts
    )
    table(headers, rows)
    for currency, total in bill.totals.items():
        say(f"Total for {bill.month}: {amount(total, currency)}")
    if with_gaps := sum(bool(each.gaps) for each in bill.accounts):
        say(
            f"{with_gaps} of these leave out time when Berth was not watching; --account NAME says which.",
            "yellow",
        )


def print_bill(bill: Bill) -> None:
    if not bill.accounts:
        say(f"Nothing has been metered for {bill.month}.")
    elif len({each.account for each in bill.accounts}) > 1:
        _print_summary(bill)
    else:
        for index, each in enumerate(bill.accounts):
            if index:
                say()
            _print_account(each, bill.month)


def _as_text(value: str | None) -> str:
    """A spreadsheet runs a cell that starts with one of these as a formula."""
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _focus_row(bill: Bill, account: AccountBill, line: Line) -> dict[str, str | None]:
    """The FinOps Open Cost and Usage Specification's columns. It gives other columns the prefix x_."""
    unit = {"core-hours": "Core-Hours", "GiB-hours": "GiB-Hours"}.get(line.unit, "Unit-Hours")
    return {
        "BillingAccountId": account.account,
        "BillingAccountName": account.account,
        "BillingCurrency": account.currency,
        "BillingPeriodStart": format_time(bill.period.start),
        "BillingPeriodEnd": format_time(bill.period.end),
        "ChargePeriodStart": format_time(account.since),
        "ChargePeriodEnd": format_time(account.through),
        "ChargeCategory": "Usage",
        "ChargeFrequency": "Usage-Based",
        "ChargeDescription": f"{line.resource} held, in {line.unit}",
        "ServiceName": "Berth",
        "ServiceCategory": "Storage" if line.resource in (DISK, STORAGE) else "Compute",
        "SkuId": line.resource,
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), decimal_text(line.quantity)),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), unit),
        "ListUnitPrice": decimal_text(line.price),
        **dict.fromkeys(("ListCost", "EffectiveCost", "BilledCost"), decimal_text(line.amount)),
        "x_Plans": " ".join(account.plans),
        "x_UsedQuantity": decimal_text(line.used),
        "x_MeasuredQuantity": decimal_text(line.measured),
        "x_Gaps": " ".join(f"{format_time(gap.start)}/{format_time(gap.end)}" for gap in account.gaps),
    }


_COLUMNS = """
    BillingAccountId BillingAccountName BillingCurrency BillingPeriodStart BillingPeriodEnd
    ChargePeriodStart ChargePeriodEnd ChargeCategory ChargeFrequency ChargeDescription ServiceName
    ServiceCategory SkuId PricingQuantity PricingUnit ConsumedQuantity ConsumedUnit ListUnitPrice
    ListCost EffectiveCost BilledCost x_Plans x_UsedQuantity x_MeasuredQuantity x_Gaps
"""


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
    """By day of the month, a value for each series."""


def _round_up(value: float) -> float:
    step = 10.0 ** math.floor(math.log10(value))
    return next(step * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * factor >= value)


def _chart(bill: AccountBill) -> _Chart | None:
    """Cost by resource, or where nothing has a price, the first line's quantity."""
    if series := list(dict.fromkeys(line.resource for line in bill.lines if line.price)):
        title, own = f"Cost each day, in {bill.currency or 'money'}", series[: CHART_COLOURS - 1]
        groups = [[name] for name in own] + ([rest] if (rest := series[len(own) :]) else [])
        series = [group[0] if len(group) == 1 else "other" for group in groups]
        days = {
            day.date.day: [sum(day.costs.get(name, 0) for name in group) for group in groups]
            for day in bill.days
        }
    elif bill.lines:
        first = bill.lines[0]
        title, series = f"{first.unit[0].upper()}{first.unit[1:]} each day", [first.resource]
        days = {day.date.day: [float(day.quantities.get(first.resource, 0))] for day in bill.days}
    else:
        return None
    return _Chart(title, _round_up(max(map(sum, days.values())) or 1), series, days)


def bill_page(bill: Bill) -> str:
    ranked = sorted(bill.accounts, key=lambda each: (-(each.total or 0), -quantity_of(each.lines, CPU)))
    return render(
        "bill.html",
        bill=bill,
        ranked=ranked,
        most=MAX_STATEMENTS,
        days_in_month=(bill.period.end - bill.period.start).days,
        gap_note=GAP_NOTE,
        chart_of=_chart,
        quantity_of=quantity_of,
        figure=figure,
        amount=amount,
        moment=moment,
        used=used,
    )
