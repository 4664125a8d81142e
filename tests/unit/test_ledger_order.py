"""The order in which a ledger answers. The scheduler binds by priority, and that must survive."""

import asyncio
import time
from types import SimpleNamespace

from tests.harness.objects import resource_set
from webhook.cluster import kinds, ledger
from webhook.cluster.errors import ApiError
from webhook.cluster.lane import Lane
from webhook.model.base import Key
from webhook.model.record import Reservation
from webhook.model.resource_set import ResourceSet
from webhook.policy.ledger import View
from webhook.runtime.waiting import background

SEAT = {"berth.mcp/seat": 1000}


class NewSet:
    """The book and the client of a set that has no record yet, and whose first write loses a race."""

    kind, refusals_are_final = kinds.RESOURCE_SETS, False

    def __init__(self):
        made = resource_set("pool", seat=1)
        made["metadata"] |= {"uid": "u", "resourceVersion": "1"}
        self.owner, self.has_lost = ResourceSet.model_validate(made), False
        self.read_again = asyncio.Event()
        self.cached = lambda _: self.owner
        self.scope = lambda _: SEAT
        self.view = lambda _: None
        self.revoke = None
        self.stored = lambda _, record: record

    async def read(self, _):
        self.read_again.set()
        return self.owner

    async def listing(self, _):
        return SEAT, View(1, {}, lambda _: None, ())

    async def replace(self, _, body, *__, **___):
        if not self.has_lost:
            self.has_lost = True
            raise ApiError(409, "conflict")
        self.owner = ResourceSet.model_validate(self.owner.to_json() | {"status": body["status"]})
        return self.owner


def test_a_request_that_waits_for_a_recount_is_not_overtaken(monkeypatch):
    clock = SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    monkeypatch.setattr(ledger, "time", clock)

    async def gather_past_the_next_recount(lane):
        clock.skipped += ledger.RECOUNT_INTERVAL * bool(lane.doubted)

    monkeypatch.setattr(Lane, "gather", gather_past_the_next_recount)

    async def answers():
        async with background() as tasks, asyncio.timeout(10):
            pool = NewSet()
            book = ledger.Ledger(pool, pool, tasks)
            book.open()

            def ask(name):
                claim = Reservation(name, Key("ns", name), name, SEAT, 1)
                return tasks.create_task(book.reserve("pool", claim, lambda *totals: totals[-1] == SEAT))

            first = ask("first")
            await pool.read_again.wait()
            return [each.fits for each in await asyncio.gather(first, ask("second"))]

    assert asyncio.run(answers()) == [True, False]
