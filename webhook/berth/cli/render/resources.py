"""Printing host and floating resources, and the pods that hold or wait for them."""

import shutil
import textwrap
from collections.abc import Sequence

from berth.api.common.wording import describe_pods
from berth.api.resources.pools import Pool, ResourceQueue, ResourceSnapshot
from berth.api.resources.resources import Publication
from berth.cli.output import say, table
from berth.model.formats import format_age, format_count

# `berth resource queue` has the rest.
MAX_WAITERS = 20


def print_publication(publication: Publication) -> None:
    """Prints each resource that was just published, with every field, since publishing replaces them all."""
    for entry in publication.resources:
        figures = f"{entry.name}={format_count(entry.value)},outside={format_count(entry.used_outside)}"
        life = f"stale after {entry.ttl_seconds} s" if entry.ttl_seconds else "never stale"
        say(f"{publication.set}: {figures} (version {entry.version}, {life})")


def print_pools(pools: Sequence[Pool]) -> None:
    rows = (
        [
            pool.name,
            pool.type,
            pool.set,
            *map(format_count, (pool.capacity, pool.held, pool.used_outside, pool.free)),
            pool.version,
            format_age(pool.age_seconds),
            "yes" if pool.stale else "no",
        ]
        for pool in pools
    )
    table(["resource", "type", "set", "capacity", "held", "outside", "free", "version", "age", "stale"], rows)


def _say_wrapped(text: str) -> None:
    width = shutil.get_terminal_size().columns
    for line in textwrap.wrap(
        text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    ):
        say(line)


def _first_of(pods: Sequence[str]) -> str:
    more = f", and {len(pods) - MAX_WAITERS} more" if len(pods) > MAX_WAITERS else ""
    return ", ".join(pods[:MAX_WAITERS]) + more


def print_snapshot(snapshot: ResourceSnapshot) -> None:
    say(f"Snapshot at version {snapshot.version}" + ("" if snapshot.pools else ": nothing is published"))
    if snapshot.pools:
        print_pools(snapshot.pools)
    for pool in snapshot.pools:
        if pool.holders:
            _say_wrapped(f"Holding {pool.name} in {pool.set}: {', '.join(describe_pods(pool.holders))}")
    for name, queue in {pool.name: pool.waiters for pool in snapshot.pools}.items():
        if queue:
            _say_wrapped(f"Waiting for {name}: {_first_of(describe_pods(queue))}")
    for name, queue in (snapshot.unpublished or {}).items():
        _say_wrapped(f"Nobody publishes {name}. Waiting for it: {_first_of(describe_pods(queue))}")
    for waiter in snapshot.set_aside[:MAX_WAITERS]:
        units = f"{waiter.set_aside} of {waiter.resource} in {waiter.set_aside_in}"
        _say_wrapped(f"Set aside: {units} for {waiter.pod} ({waiter.reason})")
    if len(snapshot.set_aside) > MAX_WAITERS:
        say(f"Set aside: units for {len(snapshot.set_aside) - MAX_WAITERS} more")


def print_queue(queue: ResourceQueue) -> None:
    if not queue.waiters:
        say("No pod is waiting")
        return
    rows = (
        (
            waiter.resource,
            waiter.place or "-",
            waiter.pod,
            waiter.account,
            waiter.priority,
            f"{waiter.need} (has {waiter.set_aside})" if waiter.set_aside else waiter.need,
            format_age(waiter.waiting_seconds),
            waiter.reason,
        )
        for waiter in queue.waiters
    )
    table(("resource", "place", "pod", "account", "priority", "need", "wait", "reason"), rows)
    say()
    for reason, message in {waiter.reason: waiter.message for waiter in queue.waiters}.items():
        _say_wrapped(f"{reason}: {message}")
