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
from berth.policy.quota.over_plan import Footprint, choose_victims, overruns

# Every server holds each Account in memory, with its annotations.
PODS_PER_REQUEST = 25
# The controller needs a fraction of this for one request, even just after a change of leader.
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


async def _have_ended(client: Client, account: str, pods: Sequence[Pod]) -> None:
    """Asks the controller to end `pods`, through an annotation on the Account, and waits until it has.

    After WAIT_SECONDS, this withdraws the request and raises Refused.
    """

    async def ask(uids: str | None) -> None:
        changes = {"metadata": {"annotations": {TRIM_ANNOTATION: uids}}}
        await client.patch(kinds.ACCOUNTS, Key("", account), changes)

    deadline = time.monotonic() + WAIT_SECONDS
    try:
        await ask(" ".join(pod.metadata.uid for pod in pods))
        while (await require_account(client, kinds.ACCOUNTS, account)).pods_to_trim:
            if time.monotonic() > deadline:
                raise Refused(
                    f"Berth's controller has not ended the pods of {account} within {WAIT_SECONDS} s",
                    "run berth status, and then trim again",
                )
            await asyncio.sleep(POLL_SECONDS)
    except (Refused, asyncio.CancelledError):
        await ask(None)  # A controller that came back would otherwise end pods after its caller gave up.
        raise


async def trim_account(client: Client, settings: Settings, name: str, *, dry_run: bool) -> Trim:
    overlay = Overlay(client)
    await require_account(client, kinds.ACCOUNTS, name)
    policy = await resolve_account(overlay, name, settings)
    if (allowance := policy.allowance) is None:
        raise Refused(f"the Plan of {name} does not exist, so there is nothing to trim it to")
    footprint, pods = await read_footprint(overlay, name)
    victims = choose_victims(allowance, footprint, pods)
    ended = await as_ended(client, [pods[key] for key in victims])
    if dry_run or not victims:
        return Trim(name, ended, tuple(overruns(allowance, footprint.without(victims))), dry_run)
    if policy.observe:
        raise Refused(f"the plan of {name} is not enforced, so evicted pods would come straight back")
    for start in range(0, len(victims), PODS_PER_REQUEST):
        await _have_ended(client, name, [pods[key] for key in victims[start : start + PODS_PER_REQUEST]])
    # The controller stops once the account fits, which may be sooner if its tenant has scaled down meanwhile.
    footprint, _ = await read_footprint(Overlay(client), name)
    staying = {pod.uid for pod in footprint.pods.values()}
    gone = (pod for key, pod in zip(victims, ended, strict=True) if pods[key].metadata.uid not in staying)
    return Trim(name, tuple(gone), tuple(overruns(allowance, footprint)), dry_run)
