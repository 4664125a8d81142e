"""The report as one page. What needs attention comes first, and no list is longer than a person reads."""

from decimal import Decimal

from berth.api.report import IDLE_SHARE, Report
from berth.cli.render.pages import render
from berth.model import formats
from berth.usage.containers import ContainerUsage

_TITLES = {"cpu": "CPU", "memory": "Memory", "disk": "Disk", "pods": "Pods", "storage": "Storage"}


def _allocated(resource: str, value: Decimal) -> str:
    return formats.format_limit(resource, formats.in_thousandths(value))


def _fullest_first(containers: tuple[ContainerUsage, ...]) -> list[ContainerUsage]:
    return sorted(
        containers, key=lambda each: -max(measure.percent or 0 for measure in each.measures.values())
    )


def as_page(report: Report) -> str:
    return render(
        "report.html",
        report=report,
        idle_share=IDLE_SHARE,
        title_of=lambda resource: _TITLES.get(resource, resource),
        allocated=_allocated,
        fullest_first=_fullest_first,
        usage=formats.format_usage,
        count=formats.format_count,
        age=formats.format_age,
    )
