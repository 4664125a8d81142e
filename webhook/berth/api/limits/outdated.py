"""The running pods that differ from what admission would make of them now."""

from collections import Counter
from collections.abc import AsyncIterator

from berth.api.common.overlay import Overlay
from berth.cluster.client import Client
from berth.cluster.resolve import Settings, is_shared
from berth.cluster.standing import Standings
from berth.model.base import Key
from berth.model.pod import Pod
from berth.policy.injection.standing import Standing


async def reach_of(client: Client, namespace: str, settings: Settings) -> str:
    """Where the pods are that can get a limit of this namespace. Empty is everywhere."""
    return "" if await is_shared(client, namespace, settings) else namespace


def read_standings(client: Client, settings: Settings, reach: str) -> AsyncIterator[tuple[Pod, Standing]]:
    return Standings(Overlay(client, in_bulk=not reach), settings).read(client, reach)


async def count_outdated(client: Client, settings: Settings, reach: str) -> dict[Key, int]:
    """By the limit's ConfigMap."""
    standings = read_standings(client, settings, reach)
    return Counter([limit.source async for _, standing in standings if (limit := standing.outdated_by)])
