"""Published resources."""

from collections.abc import Sequence

from webhook.api.pools import Pool, ResourceSnapshot
from webhook.api.resources import Publication
from webhook.api.wording import describe_pods
from webhook.cli.output import say, table
from webhook.model.formats import format_age, format_count


def print_publication(publication: Publication) -> None:
    """With all of each entry, since a report replaces all of it."""
    for entry in publication.resources:
        figures = f"{entry.name}={format_count(entry.value)},outside={format_count(entry.used_outside)}"
        life = f"stale after {entry.ttl_seconds} s" if entry.ttl_seconds else "never stale"
        say(f"{publication.set}: {figures} (version {entry.version}, {life})")


def _cells(pool: Pool) -> dict[str, object]:
    pods = {"holders": pool.holders, "waiters": pool.waiters}
    return {
        "resource": pool.name,
        "type": pool.type,
        "set": pool.set,
        "capacity": format_count(pool.capacity),
        "held": format_count(pool.held),
        "outside": format_count(pool.used_outside),
        "free": format_count(pool.free),
        "version": pool.version,
        "age": format_age(pool.age_seconds),
        "stale": "yes" if pool.stale else "no",
        **{
            key: ", ".join(describe_pods(counts)) or "-" for key, counts in pods.items() if counts is not None
        },
    }


def print_pools(pools: Sequence[Pool]) -> None:
    rows = [_cells(pool) for pool in pools]
    table(list(rows[0]), (list(row.values()) for row in rows))


def print_snapshot(snapshot: ResourceSnapshot) -> None:
    say(f"Snapshot at version {snapshot.version}" + ("" if snapshot.pools else ": nothing is published"))
    if snapshot.pools:
        print_pools(snapshot.pools)
    for name, queue in (snapshot.unpublished or {}).items():
        say(f"Nobody publishes {name}. Waiting for it: {', '.join(describe_pods(queue))}")
