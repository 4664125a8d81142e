"""Each bill equals the observer's own meter, to a few seconds a pod, unless every controller was down."""

import math
from collections import Counter
from dataclasses import dataclass

from tests.soak.observer.history import (
    API_SERVER,
    CONTROLLERS,
    UNITS,
    Account,
    Bill,
    Claim,
    Plan,
    Pod,
    Quiet,
    for_resource,
    outages,
    replay,
)
from tests.soak.promises.breach import Breach

SLACK_SECONDS = 3
# A crash of every controller may lose this much of what they had seen, and they need as long to catch up.
CHECKPOINT_SECONDS = 15
_GIB = 2**30
_SIZES = ("memory", "disk", "storage")


@dataclass(frozen=True)
class Holding:
    """An amount of one resource that one pod or claim held at one price."""

    resource: str
    amount: float
    cost_per_second: float
    start: float
    end: float


def _is_metered(resource):
    return resource in ("cpu", *_SIZES) or resource.startswith(UNITS)


def _rates(holder, terms):
    """By resource, the amount that the pod or claim is billed for and its cost for a second."""
    if isinstance(holder, Claim):
        held = {"storage": holder.provided}
    else:
        held = holder.charge if holder.node and not holder.is_finished else holder.held_units
    rates = {}
    for name, amount in held.items():
        if amount and _is_metered(name):
            price = float(for_resource(terms.prices, name, 0)) / (_GIB if name in _SIZES else 1)
            rates[name] = (float(amount), float(amount) * price / 3600)
    return rates


def meter(history, account):
    """All that the account held. What it still holds has no end."""
    holdings, current = [], {}
    for entry, _, state in replay([entry for entry in history if entry.fact.account in (account, "")]):
        if not isinstance(entry.fact, Pod | Claim | Account | Plan) or not (terms := state.terms(account)):
            continue
        now = {
            (holder.name, name, *rate)
            for holder in state.all(Pod, account) + state.all(Claim, account)
            for name, rate in _rates(holder, terms).items()
        }
        holdings += [Holding(*key[1:], current.pop(key), entry.at) for key in current.keys() - now]
        current |= dict.fromkeys(now - current.keys(), entry.at)
    return holdings + [Holding(*key[1:], start, math.inf) for key, start in current.items()]


def _doubt(holding, blind):
    """By how many seconds the bill may differ: more if it began or ended while nobody could be watching."""
    return SLACK_SECONDS + sum(
        last - first + CHECKPOINT_SECONDS
        for first, last in blind
        if any(first - CHECKPOINT_SECONDS <= edge <= last for edge in (holding.start, holding.end))
    )


def check(history):
    blind = outages(
        history, lambda servers: API_SERVER in servers or servers >= set(CONTROLLERS), CHECKPOINT_SECONDS
    )
    quiet_at = max((entry.at for entry in history if isinstance(entry.fact, Quiet)), default=0)
    bills = {entry.fact.account: entry.fact for entry in history if isinstance(entry.fact, Bill)}
    breaches = []
    for account in sorted({entry.fact.name for entry in history if isinstance(entry.fact, Account)}):
        bill = bills.get(account, Bill(account))
        # A bill that lags is held to the time at which all went quiet.
        differences = _differences(bill, meter(history, account), max(bill.through, quiet_at), blind)
        breaches += [Breach(history[-1].at, account, difference) for difference in differences]
    return breaches


def _differences(bill, holdings, until, blind):
    def line_of(name):
        """Once a Statement has no room for more names, it bills the rest under their domain's wildcard."""
        wildcard = f"{name.partition('/')[0]}/*"
        return wildcard if wildcard in bill.seconds else name

    def by_line(figures, line):
        return sum(figure for name, figure in figures.items() if line_of(name) == line)

    seconds, seconds_doubt, cost, cost_doubt = Counter(), Counter(), Counter(), Counter()
    for holding in holdings:
        lasted, doubt = (
            max(0, min(holding.end, until) - max(holding.start, bill.since)),
            _doubt(holding, blind),
        )
        seconds[holding.resource] += holding.amount * lasted
        seconds_doubt[holding.resource] += holding.amount * doubt
        cost[holding.resource] += holding.cost_per_second * lasted
        # A line is rounded to a cent.
        cost_doubt[holding.resource] += holding.cost_per_second * doubt + 0.005
    for name in sorted(set(map(line_of, filter(_is_metered, seconds.keys() | bill.seconds.keys())))):
        for what, figures in (
            ("unit-seconds", (bill.seconds, seconds, seconds_doubt)),
            ("in money", (bill.cost, cost, cost_doubt)),
        ):
            billed, metered, doubt = (by_line(each, name) for each in figures)
            if abs(billed - metered) > doubt:
                yield f"{name}: billed {billed:.6g} {what}, metered {metered:.6g} +/- {doubt:.3g}"
                break
