"""An account's mean use stays within its surge budget."""

from collections import Counter

from tests.soak.observer.history import (
    API_SERVER,
    CONTROLLERS,
    Account,
    Pod,
    outages,
    replay,
    seconds_outside,
    total,
)
from tests.soak.promises.breach import Breach
from tests.soak.promises.ceilings import Ceilings

TAKEOVER_SECONDS = 20
# For the controller to act on a deadline, and for the observer to see that it has.
SLACK_SECONDS = 12


def _share_over(used, ceiling):
    """The largest share of a cap by which the account is over it, and at most 1."""
    over = [(used[name] - most) / most if most else 1 for name, most in ceiling.items() if used[name] > most]
    return min(1, float(max(over, default=0)))


def check(history):
    """The budget holds twice `surge.seconds`, and refills by `surge.seconds` an hour.

    Terminating pods are left out, because the budget may go into debt for their grace period. So is the time
    in which a fault may have left no controller to keep a deadline.
    """
    ceilings, spent, breaches = Ceilings(history), Counter(), {}
    unattended = outages(history, lambda servers: servers & {API_SERVER, *CONTROLLERS}, TAKEOVER_SECONDS)
    for account, start, end, used, stopping in _stretches(history):
        ceiling = ceilings.update(account, start, used)
        seconds = ceilings.surge(account, start, "seconds")
        spent[account] += _share_over(used - stopping, ceiling) * seconds_outside(unattended, start, end)
        spent[account] = max(0, spent[account] - seconds / 3600 * (end - start))
        if spent[account] > 2 * seconds + SLACK_SECONDS:
            message = f"it has spent {spent[account]:.0f} s of surge, and its budget holds {2 * seconds} s"
            breaches.setdefault(account, Breach(end, account, message))
    return list(breaches.values())


def _stretches(history):
    """Yield each account's use and the part of it that is terminating, with the time for which they held."""
    current = {}
    for entry, _, state in replay(history):
        account = entry.fact.account
        if not state.get(Account, account):
            continue
        if account in current:
            since, used, stopping = current[account]
            yield account, since, entry.at, used, stopping
        pods = [pod for pod in state.all(Pod, account) if pod.is_terminating and pod.counts_at(entry.at)]
        current[account] = (entry.at, state.used(account, entry.at), total(pod.charge for pod in pods))
    for account, (since, used, stopping) in current.items():
        yield account, since, history[-1].at, used, stopping
