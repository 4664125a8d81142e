"""When admission reads afresh, and how it records refusals, on a virtual clock."""

import asyncio
import time

import pytest

from berth.admission.outcomes import CHANGING, Decided, RefusalRecorder, Undecided, decide
from berth.admission.review import Request
from berth.cluster.errors import ApiError
from berth.ledger.accounts import Stale
from berth.ledger.driver import Busy
from berth.model.pod import Pod
from berth.policy.pod_policy import PodPolicy, Reason, Violation
from berth.policy.quota.judge import Verdict
from tests.harness import objects
from tests.harness.calm import CalmCluster, on_virtual_clock

POLICY = PodPolicy()
VIOLATIONS = (Violation(Reason.GRACE, "no"),)
FITS, REFUSED = Decided(POLICY, Verdict()), Decided(POLICY, Verdict(VIOLATIONS))


def request(namespace="ns", name="p", **fields):
    review = {"uid": "u", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": namespace}
    return Request[Pod].model_validate(review | {"object": objects.pod(namespace, name=name)} | fields)


async def resolve():
    return POLICY


@pytest.mark.parametrize(
    ("answers", "is_retried", "dry_run", "fresh_reads", "expected"),
    [
        pytest.param([FITS], False, False, [False], FITS, id="the caches admit"),
        pytest.param([REFUSED, FITS], False, False, [False, True], FITS, id="the caches were late"),
        pytest.param([REFUSED, REFUSED], False, False, [False, True], REFUSED, id="a refusal is confirmed"),
        pytest.param([REFUSED], True, False, [False], REFUSED, id="a controller will try again"),
        pytest.param([FITS], True, True, [True], FITS, id="a dry run"),
        pytest.param([Stale(), FITS], False, False, [False, False], FITS, id="the account changed"),
        pytest.param([Stale()] * 4, False, False, [False] * 4, CHANGING, id="it keeps changing"),
        pytest.param([Busy("full")], False, False, [False], Undecided("full"), id="the ledger is busy"),
    ],
)
@on_virtual_clock
async def test_only_a_refusal_that_nobody_will_retry_costs_a_fresh_read(
    answers, is_retried, dry_run, fresh_reads, expected
):
    asked = []

    async def reserve(_, is_fresh):
        asked.append(is_fresh)
        if isinstance(answer := answers[len(asked) - 1], Exception):
            raise answer
        return answer

    assert await decide(request(dryRun=dry_run), POLICY, reserve, resolve, is_retried=is_retried) == expected
    assert asked == fresh_reads


@on_virtual_clock
async def test_observe_mode_holds_a_request_up_for_three_seconds_at_most():
    decision = await decide(
        request(), PodPolicy(observe=True), lambda *_: asyncio.sleep(60), resolve, is_retried=False
    )

    assert (type(decision), time.monotonic()) == (Undecided, 3)


class ContendedCluster(CalmCluster):
    """Another replica has written the Event, and gets there first the next 25 times."""

    losses = 25

    async def create(self, kind, body):
        self.storage.put(kind.plural, body | {"count": 100})
        raise ApiError(409, "it exists")

    async def patch(self, *arguments, **named):
        self.losses -= 1
        if self.losses >= 0:
            raise ApiError(409, "it has changed")
        return await super().patch(*arguments, **named)


async def recorded(requests, unwritable=()):
    """The time, namespace and count of each Event that is written for these refusals."""
    cluster = CalmCluster()
    cluster.unwritable.update(unwritable)
    recorder = RefusalRecorder(cluster)
    for refused in requests:
        assert recorder.refuse(refused, POLICY, VIOLATIONS, "no").code == 403
    async with cluster.running([], recorder.queue.run):
        await asyncio.sleep(60)
    return [(write.at, write.body["metadata"]["namespace"], write.body["count"]) for write in cluster.writes]


@on_virtual_clock
async def test_namespaces_take_turns_at_five_events_a_second():
    flood = [request("loud", name) for name in "aabc"]

    assert await recorded([*flood, request("quiet")]) == [
        (0, "loud", 2),
        (0.2, "quiet", 1),
        (0.4, "loud", 1),
        (0.6, "loud", 1),
    ]


@on_virtual_clock
async def test_beyond_ten_subjects_a_namespaces_refusals_share_one_event():
    writes = await recorded(request(name=f"p{number}") for number in range(300))

    assert [count for _, _, count in writes] == [1] * 10 + [290]


@on_virtual_clock
async def test_an_event_that_cannot_be_written_is_dropped_and_the_rest_follow():
    writes = await recorded([request("bad", "a"), request("bad", "b"), request("good")], unwritable=["bad"])

    assert [namespace for _, namespace, _ in writes] == ["bad", "good", "bad"]


@on_virtual_clock
async def test_refusals_are_counted_however_often_other_replicas_write_first():
    cluster = ContendedCluster()
    recorder = RefusalRecorder(cluster)
    recorder.refuse(request(), POLICY, VIOLATIONS, "earlier")
    async with cluster.running([], recorder.queue.run):
        while cluster.losses > 20:  # noqa: ASYNC110
            await asyncio.sleep(0)
        recorder.refuse(request(), POLICY, VIOLATIONS, "later")
        await asyncio.sleep(60)

    assert [(write.body["message"], write.body["count"]) for write in cluster.writes] == [("later", 102)]


@on_virtual_clock
async def test_a_dry_run_leaves_no_event():
    assert await recorded([request(dryRun=True)]) == []
