"""Evicting pods until an account fits its plan. The caller chooses them, and the controller ends them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from berth.api.accounts.suspension import EndedPod, as_ended
from berth.api.common.overlay import Overlay
from berth.api.common.quota import Count, namespaces_of, require_account, surge_record_of
from berth.cluster import kinds
from berth.cluster.accounts import charged
from berth.cluster.client import Client
from berth.cluster.resolve import Settings, resolve_account
from berth.model.base import Key
from berth.model.errors import Refused
from berth.model.names import TRIM_ANNOTATION
from berth.model.pod import Pod
from berth.model.result import Result, named
from berth.policy.quota.over_plan import Footprint, overruns, plan_trim

# Every server holds each Account in memory, with its annotations.
PODS_PER_REQUEST = 25
# The controller needs a fraction of this to end one pod, even just after a change of leader.
WAIT_SECONDS, POLL_SECONDS = 90, 0.1


@dataclass(frozen=True)
class Trim(Result):
    name: Annotated[str, named("accountId")]
    pods: tuple[EndedPod, ...]
    """The pods that were evicted, or in a dry run would be."""
    remaining: tuple[str, ...]
    """Each way in which the account is over its plan even without the evicted pods."""
    dry_run: bool


async def read_footprint(overlay: Overlay, account: str) -> tuple[Footprint, dict[Key, Pod]]:
    """Reads what an account is charged in the long run, and also returns all of its pods by key.

    The charge leaves out terminating pods, and the replacements that surge lets exceed the plan for a while.
    """
    namespaces = await namespaces_of(overlay, account)
    pods = {pod.key: pod for name in namespaces for pod in await overlay.pods(name)}
    claims = [claim for name in namespaces for claim in await overlay.claims(name)]
    used = Count.of_objects(namespaces, pods.values(), claims).used
    record = await surge_record_of(overlay, account)
    return Footprint.of(used or {}, {key: charged(pod) for key, pod in pods.items()}, record.pairs), pods


async def _have_ended(client: Client, account: str, pods: Sequence[Pod]) -> bool:
    """Asks the controller to end `pods`, through an annotation on the Account, and waits until it has.

    Other accounts take turns with this one, so the wait goes on while any pod ends within WAIT_SECONDS.
    Otherwise this withdraws the request, and returns False.
    """

    async def ask(uids: str | None) -> None:
        changes = {"metadata": {"annotations": {TRIM_ANNOTATION: uids}}}
        await client.patch(kinds.ACCOUNTS, Key("", account), changes)

    async def is_staying(pod: Pod) -> bool:
        found = await client.get(kinds.PODS, pod.name, pod.key.namespace)
        return bool(found and found.metadata.uid == pod.metadata.uid and charged(found).is_live)

    try:
        await ask(" ".join(pod.metadata.uid for pod in pods))
        deadline = time.monotonic() + WAIT_SECONDS
        while (await require_account(client, kinds.ACCOUNTS, account)).pods_to_trim:
            if time.monotonic() > deadline:
                if (staying := [pod for pod in pods if await is_staying(pod)]) == list(pods):
                    await ask(None)
                    return False
                pods, deadline = staying, time.monotonic() + WAIT_SECONDS
            await asyncio.sleep(POLL_SECONDS)
    except asyncio.CancelledError:
        await ask(None)  # A controller that came back would otherwise end pods after its caller gave up.
        raise
    return True


async def trim_account(client: Client, settings: Settings, name: str, *, dry_run: bool) -> Trim:
    overlay = Overlay(client)
    await require_account(client, kinds.ACCOUNTS, name)
    policy = await resolve_account(overlay, name, settings)
    if (allowance := policy.allowance) is None:
        raise Refused(f"the Plan of {name} does not exist, so there is nothing to trim it to")
    footprint, pods = await read_footprint(overlay, name)
    keys, footprint = plan_trim(allowance, footprint, pods)
    victims = [pods[key] for key in keys]
    ended = await as_ended(client, victims)
    if dry_run or not victims:
        return Trim(name, ended, tuple(overruns(allowance, footprint)), dry_run)
    if policy.observe:
        raise Refused(f"the plan of {name} is not enforced, so evicted pods would come straight back")
    for start in range(0, len(victims), PODS_PER_REQUEST):
        if not (is_done := await _have_ended(client, name, victims[start : start + PODS_PER_REQUEST])):
            break
    # The controller stops once the account fits, which is sooner if it has scaled down or its plan has grown.
    overlay = Overlay(client)
    allowance = (await resolve_account(overlay, name, settings)).allowance or allowance
    footprint, pods = await read_footprint(overlay, name)
    staying = {pod.metadata.uid for pod in pods.values() if charged(pod).is_live}
    gone = tuple(each for pod, each in zip(victims, ended, strict=True) if pod.metadata.uid not in staying)
    if not (is_done or gone):
        raise Refused(
            f"Berth's controller has not ended the pods of {name} within {WAIT_SECONDS} s",
            "run berth status, and then trim again",
        )
    return Trim(name, gone, tuple(overruns(allowance, footprint)), dry_run)
