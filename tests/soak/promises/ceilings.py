"""How much an account may have without surge, given that Berth hears of a change a little late."""

import math
from collections import defaultdict, deque

from tests.soak.observer.history import Account, Plan, for_resource, replay

# The manual allows a silent watch 35 s, and a request that was admitted just before may still be under way.
HEARD_WITHIN = 45
# The observer has a watch for each kind, so it may see an effect before its cause.
SEEN_WITHIN = 10


def in_force(changes, at):
    """Of a list of (time, value), each value that Berth may rightly have acted on at that time."""
    ends = [since for since, _ in changes[1:]] + [math.inf]
    return [
        value
        for (since, value), until in zip(changes, ends, strict=False)
        if since - SEEN_WITHIN <= at <= until + HEARD_WITHIN
    ]


class Ceilings:
    """An account's ceiling is its cap. After that is lowered, it is the least that it has had since."""

    def __init__(self, history):
        self._changes = defaultdict(list)
        self._kept = defaultdict(deque)
        """By account, the time of each recent update and what it then used within its ceilings."""
        for entry, _, state in replay(history):
            if isinstance(entry.fact, Account | Plan):
                for account in state.all(Account):
                    changes, terms = self._changes[account.name], state.terms(account.name)
                    if terms and (not changes or changes[-1][1] != terms):
                        changes.append((entry.at, terms))

    def surge(self, account, at, figure):
        return max((terms.surge.get(figure, 0) for terms in in_force(self._changes[account], at)), default=0)

    def update(self, account, at, used):
        """Return the ceiling of each resource that the account uses. Call it in the order of time."""
        plans, kept = in_force(self._changes[account], at), self._kept[account]
        # A replacement may be stored just after the pod that it was admitted for has gone.
        while len(kept) > 1 and kept[1][0] < at - SEEN_WITHIN:
            kept.popleft()
        ceilings = {}
        for name in used:
            cap = max((for_resource(terms.total, name, math.inf) for terms in plans), default=math.inf)
            ceilings[name] = max([cap, *(amounts.get(name, 0) for _, amounts in kept)])
        kept.append((at, {name: min(used[name], ceilings[name]) for name in used}))
        return ceilings
