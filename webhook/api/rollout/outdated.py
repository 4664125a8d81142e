"""The running pods that differ from what admission would make of them now."""

from collections import Counter
from collections.abc import AsyncIterator

from webhook.api.overlay import Overlay
from webhook.cluster.client import Client
from webhook.cluster.resolve import Settings, is_shared
from webhook.cluster.standing import Standings
from webhook.model.base import Key
from webhook.model.pod import Pod
from webhook.policy.injection.standing import Standing


async def reach_of(client: Client, namespace: str, settings: Settings) -> str:
    """Where the pods are that can get a limit of this namespace. Empty is everywhere."""
    return "" if await is_shared(client, namespace, settings) else namespace


def read_standings(client: Client, settings: Settings, reach: str) -> AsyncIterator[tuple[Pod, Standing]]:
    return Standings(Overlay(client, in_bulk=not reach), settings).read(client, reach)


async def count_outdated(client: Client, settings: Settings, reach: str) -> dict[Key, int]:
    """By the limit's ConfigMap."""
    standings = read_standings(client, settings, reach)
    return Counter([limit.source async for _, standing in standings if (limit := standing.outdated_by)])
