"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from webhook.api.container_usage import ContainerUsage, Measure
from webhook.api.pools import Pool
from webhook.api.quota import Total
from webhook.api.report import IDLE_SHARE, AccountReport, Report
from webhook.model.formats import format_age, format_count, format_limit, format_usage, in_thousandths
from webhook.model.names import SIZES

_TITLES = {"cpu": "CPU", "memory": "Memory", "disk": "Disk", "pods": "Pods"}
# Rows beyond these are in `-o json`; a page with 10,000 charts helps nobody.
MAX_ROWS = 100


class Markup(str):
    """Made by `tag` alone. Any other text is escaped where it is used."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    opening = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    content = "".join(each if isinstance(each, Markup) else escape(str(each)) for each in children)
    return Markup(f"<{name}{opening}>{content}</{name}>")


def _table(headers: Sequence[str], rows: Sequence[Iterable[object]]) -> Markup:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows[:MAX_ROWS])
    table = tag("table", tag("thead", tag("tr", *(tag("th", each) for each in headers))), tag("tbody", *body))
    hidden = len(rows) - MAX_ROWS
    more = [_quiet(f"and {hidden} more, which berth report -o json lists")] if hidden > 0 else []
    return tag("div", table, *more, class_="scroll")


def _quiet(text: str) -> Markup:
    return tag("p", text, class_="quiet")


def _meter(*parts: tuple[float, str]) -> Markup:
    spans = (tag("span", class_=style, style=f"width:{min(percent, 100):.1f}%") for percent, style in parts)
    return tag("div", *spans, class_="meter")


def _chart(resource: str, peaks: Sequence[int | None], limit: int) -> Markup:
    """A bar for each hour, against the limit at the top. An hour without a sample has no bar."""
    top = max(limit, *(each or 0 for each in peaks), 1)
    bars = (
        tag(
            "rect",
            tag("title", f"{23 - hour} h ago: {format_usage(resource, peak)}"),
            x=5 * hour,
            y=f"{30 - max(1, 30 * peak / top):.1f}",
            width=4,
            height=f"{max(1, 30 * peak / top):.1f}",
        )
        for hour, peak in enumerate(peaks)
        if peak is not None
    )
    return tag(
        "svg",
        *bars,
        viewBox="0 0 119 30",
        role="img",
        aria_label=f"{resource}: hourly peaks of the last 24 hours",
    )


def _measure(view: ContainerUsage, resource: str, measure: Measure) -> Markup:
    limit = format_usage(resource, measure.limit) if measure.limit else "no limit"
    if measure.used is None:
        figure = tag("span", f"unknown: {measure.unknown}", class_="quiet")
    else:
        share = tag("b", "" if measure.percent is None else f"{measure.percent:.0f}%")
        figure = tag(
            "span", share, tag("span", f"{format_usage(resource, measure.used)} of {limit}", class_="quiet")
        )
    chart = _chart(resource, view.hourly(resource), measure.limit)
    return tag("div", chart, figure, class_="measure high" if measure.is_alerting else "measure")


def _allocation(name: str, total: Total) -> Markup:
    figures = "unknown" if total.used is None else format_limit(name, in_thousandths(total.used))
    figures += "" if total.cap is None else f" of {format_limit(name, in_thousandths(total.cap))}"
    meter = (
        [] if total.percent is None else [_meter((total.percent, "high" if total.is_alerting else "used"))]
    )
    return tag("div", tag("span", _TITLES.get(name, name), class_="quiet"), tag("b", figures), *meter)


def _account(report: AccountReport) -> Markup:
    account = report.quota
    badges = [account.plan]
    if not account.plan_exists:
        badges.append("plan missing")
    if account.mode == "observe":
        badges.append("observe mode")
    views = sorted(
        report.usage.containers, key=lambda view: -max(each.percent or 0 for each in view.measures.values())
    )
    rows = [
        [
            tag("code", view.id),
            *(_measure(view, name, each) for name, each in view.measures.items()),
            format_age(view.age_seconds),
        ]
        for view in views
    ]
    return tag(
        "article",
        tag("h3", account.name, *(tag("span", each, class_="badge") for each in badges)),
        tag(
            "div",
            *(_allocation(name, total) for name, total in account.totals.items()),
            class_="allocation",
        ),
        _table(["Container", *(_TITLES[each] for each in SIZES), "Age"], rows)
        if rows
        else _quiet("No containers."),
    )


def _pool(pool: Pool) -> list[object]:
    whole = max(pool.capacity, pool.held + pool.used_outside) or 1
    age = format_age(pool.age_seconds)
    return [
        tag("code", pool.name),
        f"{pool.set} ({pool.type.lower()})",
        _meter((float(100 * pool.held / whole), "used"), (float(100 * pool.used_outside / whole), "outside")),
        *map(format_count, (pool.held, pool.used_outside, pool.free, pool.capacity)),
        tag("b", f"stale, {age}", class_="high") if pool.stale else age,
    ]


def _section(title: str, note: str, content: Sequence[Markup], otherwise: str) -> Markup:
    return tag("section", tag("h2", title), *([_quiet(note), *content] if content else [_quiet(otherwise)]))


def _card(headers: Sequence[str], rows: Sequence[Iterable[object]]) -> list[Markup]:
    return [tag("article", _table(headers, rows))] if rows else []


def render(report: Report) -> str:
    alerts = [
        [
            tag("b", f"{each.percent:.0f}%", class_="high"),
            tag("code", each.subject),
            _TITLES.get(each.resource, each.resource),
            each.figures,
        ]
        for each in report.alerts
    ]
    pools = [_pool(each) for each in sorted(report.pools, key=lambda pool: pool.type)]
    oversized = [
        [
            tag("code", each.container),
            _TITLES[each.resource],
            *(format_usage(each.resource, value) for value in (each.limit, each.peak)),
            each.hours,
        ]
        for each in report.oversized
    ]
    containers = sum(len(each.usage.containers) for each in report.accounts)
    body = tag(
        "main",
        tag("h1", "Berth report"),
        _quiet(
            f"{report.time:%Y-%m-%d %H:%M} UTC · {len(report.accounts)} account(s) · {containers} "
            "container(s)"
        ),
        _section(
            "Alerts",
            "Close to a limit or to a plan.",
            _card(["Level", "Where", "Resource", "Figures"], alerts),
            "None.",
        ),
        _section(
            "Accounts",
            "Meters show limits allocated against the plan. "
            "Charts show the peak of each of the last 24 hours; the top is the limit.",
            [_account(each) for each in report.accounts],
            "None.",
        ),
        _section(
            "Licence pools and host resources",
            "Blue is held by pods, and grey is used outside the cluster.",
            _card(["Resource", "Set", "In use", "Held", "Outside", "Free", "Capacity", "Age"], pools),
            "Nothing is published.",
        ),
        _section(
            "Limits far above real use",
            f"No hour reached {IDLE_SHARE:.0%} of the limit, for which the account is charged in full.",
            _card(["Container", "Resource", "Limit", "Peak", "Hours sampled"], oversized),
            "None.",
        ),
    )
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">"
        f"<title>Berth report</title><style>{style}</style></head><body>{body}</body></html>\n"
    )
