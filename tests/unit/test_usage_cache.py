"""What the controller keeps of the PodUsage objects that a tenant's daemon writes."""

from berth.model.base import Key
from berth.model.usage import PodUsage
from berth.usage.collection.sources import Watched
from berth.usage.collection.writer import UsageCache
from berth.usage.rightsizing.trends import Identity
from berth.usage.rules import Running

LONG = "x" * 1000


def bloated(name, owner):
    point = {"time": "2030-01-01T00:00:00Z", "peaks": {"cpu": 1, LONG: 1}}
    container = {"latest": {"cpu": {"value": 7, "problem": LONG}, LONG: {}}, "history": {LONG: point}}
    owners = [{"name": owner, "uid": LONG}, {"name": LONG}]
    metadata = {"name": name, "namespace": "ns", "annotations": {"a": LONG}, "ownerReferences": owners}
    containers = dict.fromkeys(["main", *map(str, range(200))], container)
    return PodUsage.model_validate({"metadata": metadata, "containers": containers})


def test_only_a_small_record_of_each_running_container_is_kept():
    running = Running("node", {"main": {}}, is_marked=False)
    pods = {Key("ns", "p"): Watched("12345678-9", running, Identity("Pod/p", "main", ""))}
    cache = UsageCache(None, pods.get)

    for usage in (bloated("p-12345678", "p"), bloated("p-00000000", "p"), bloated("q-12345678", "q")):
        cache.on_event(usage.key, usage)
    cache.drop_unwatched()

    [kept] = cache.items.values()
    assert kept.containers["main"].latest["cpu"].value == 7
    assert len(kept.model_dump_json(exclude_defaults=True)) < 800

    pods.clear()
    cache.drop_unwatched()
    assert cache.items == {}
