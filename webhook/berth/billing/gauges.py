"""This month's bills for Prometheus, as of each Statement's last write."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.billing import pricing
from berth.model.names import SIZES, STORAGE
from berth.model.quantity import total
from berth.model.statement import Statement

_FAMILIES = {
    "account_cost": ("An account's bill for this month so far", ("account", "currency")),
    "account_projected_cost": ("The same at the month's end, if what is held stays", ("account", "currency")),
    "account_metered_hours": ("Core-, GiB- or unit-hours in this month so far", ("account", "resource")),
    "statement_through_timestamp_seconds": ("The instant that a bill is complete through", ("account",)),
}

_Sample = tuple[str, tuple[str, ...], float]


def _samples(statement: Statement) -> Iterator[_Sample]:
    account = statement.account
    yield "statement_through_timestamp_seconds", (account,), statement.through
    for family, rows in (
        ("account_cost", statement.days),
        ("account_projected_cost", pricing.projected_rows(statement)),
    ):
        for currency, part in pricing.rows_by_currency(statement, rows).items():
            if currency:
                amount = pricing.total_of(pricing.lines(statement, part, currency), currency)
                yield family, (account, currency), float(amount or 0)
    # Only names that an administrator chose become labels.
    chosen = {*SIZES, STORAGE, *(name for terms in statement.terms for name in terms.prices.per_hour)}
    for name, held in total(row.held for row in statement.days).items():
        if name in chosen:
            yield "account_metered_hours", (account, name), float(pricing.quantity(name, held))


class BillGauges(Collector):
    def __init__(self) -> None:
        self._by_account: dict[str, list[_Sample]] = {}

    def show(self, statement: Statement) -> None:
        self._by_account[statement.account] = list(_samples(statement))

    def hide(self, account: str) -> None:
        self._by_account.pop(account, None)

    def collect(self) -> Iterable[Metric]:
        families = {
            name: GaugeMetricFamily(f"berth_{name}", description, labels=labels)
            for name, (description, labels) in _FAMILIES.items()
        }
        for samples in list(self._by_account.values()):
            for name, labels, value in samples:
                families[name].add_metric(labels, value)
        return families.values()
