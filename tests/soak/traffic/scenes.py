"""Scripted scenes, which every run plays side by side before the faults begin, whatever its seed.

Each has accounts of its own.
"""

from tests.harness import objects
from tests.harness.api import path
from tests.harness.waiting import eventually
from tests.soak.observer.history import RESERVE_SECONDS, Expiry, Pod
from tests.soak.promises import nodes_and_idle_units, surge_budget
from tests.soak.traffic import manifests, tricks, world
from tests.soak.traffic.manifests import READY_DELAY, sized
from tests.soak.traffic.stage import PATIENCE
from tests.soak.traffic.tenants import Tenant, as_manifest

# How long a scene waits for what only a faulty Berth does.
MAYBE_SECONDS = 30


def _serves(pod):
    return pod.is_live and pod.is_ready


def _full_account(stage, name, surge_seconds):
    """Return the tenant, the Deployment `web` that fills its account, and that one's pod."""
    tenant = world.open_account(stage, name, "free", surge={"pods": 1, "seconds": surge_seconds})
    web = tenant.create(manifests.workload("Deployment", name, _web()))
    [pod] = stage.until_pods(f"{name}/web", _serves)
    return tenant, web, pod


def _web(revision=0, ready_delay="0"):
    annotations = {READY_DELAY: ready_delay}
    return manifests.template("web", sized(500), revision, annotations=annotations)


def _until_expired(stage, pods):
    return stage.until(lambda state: any(state.get(Expiry, pod.name) for pod in pods))


def evict_during_a_bad_rollout(stage):
    """The good revision's next pod is a replacement too, and the only one that serves at its deadline."""
    tenant, web, old = _full_account(stage, "evicted", surge_seconds=25)
    manifests.roll_out(tenant, web, _web(1, "never")).must()
    [bad] = stage.until_pods("evicted/web", lambda pod: pod.revision != old.revision)
    target = as_manifest(old)
    eviction = objects.manifest("policy/v1", "Eviction", target["metadata"]["name"])
    stage.admin.call("POST", path("Pod", target["metadata"]["name"], "evicted", "eviction"), eviction).must()
    good = stage.until_pods(
        "evicted/web",
        lambda pod: pod.revision == old.revision and pod.name != old.name,
        seconds=MAYBE_SECONDS,
    )
    if good:
        _until_expired(stage, [bad, *good])
    tenant.kubectl("rollout", "undo", "deployment/web", "-n", "evicted")


def roll_out_one_bad_revision_after_another(stage):
    """Each doubles the account for `seconds`, and there are enough of them to pass the budget."""
    seconds = 8
    tenant, web, first = _full_account(stage, "renewed", seconds)
    seen = {first.revision}
    for revision in range(1, 4 + surge_budget.SLACK_SECONDS // seconds + 1):
        manifests.roll_out(tenant, web, _web(revision, "never")).must()
        pods = stage.until_pods("renewed/web", lambda pod: pod.revision not in seen, seconds=MAYBE_SECONDS)
        if not pods:
            break
        seen.add(pods[0].revision)
        stage.until(lambda state, name=pods[0].name: not state.get(Pod, name))
    tenant.delete(web, propagationPolicy="Background")


def wait_for_a_whole_pool(stage):
    """One pod holds a unit, a second waits for all ten, and a third could start on the other nine."""
    tenants = {name: world.open_account(stage, name, "pro") for name in ("holder", "hog", "modest")}

    def ask(name, count):
        return tenants[name].create(objects.pod(name, sized(10, hoarded=count), name="solver"))

    ask("holder", 1)
    stage.until_pods("holder/solver", _serves)
    hog = ask("hog", 10)
    # Only once the hog has its place in the queue is anything set aside for it.
    _until_queued(stage, "hog")
    ask("modest", 1)
    stage.until_pods("modest/solver", lambda pod: True)
    # Each other account that waits meanwhile adds to the time that the promise allows.
    allowed = 3 * RESERVE_SECONDS + nodes_and_idle_units.SLACK_SECONDS
    stage.until_pods("modest/solver", lambda pod: pod.node, seconds=allowed)
    tenants["hog"].delete(hog)


def _until_queued(stage, namespace):
    eventually(
        lambda: stage.admin.list("Event", namespace, fieldSelector="reason=Queued"), PATIENCE, pause=0.5
    )


def race_two_schedulers_for_one_node(stage):
    """A pod with a seat and one without wait for the room that a third leaves. Only one of them fits."""
    tenant = world.open_account(stage, "raced", "pro", total={"cpu": "2"})

    def make(name, **asks):
        return tenant.create(objects.pod("raced", sized(600, **asks), name=name, **world.only_on("tight")))

    first = make("first")
    stage.until_pods("raced/first", _serves)
    make("plain")
    make("asking", plenty=1)
    _until_queued(stage, "raced")
    tenant.delete(first)
    stage.until(
        lambda state: any(pod.node for pod in state.pods_of("raced/plain") + state.pods_of("raced/asking"))
    )


def claim_less_than_the_volume(stage):
    """A claim for 1Gi is given a volume of 4Gi, and keeps it for the whole run."""
    tenant = world.open_account(stage, "rounded", "free")
    spec = {
        "capacity": {"storage": "4Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "disk",
        "claimRef": {"namespace": "rounded", "name": "data"},
        "csi": {"driver": "sandbox.berth.mcp", "volumeHandle": "large"},
    }
    stage.admin.create(objects.manifest("v1", "PersistentVolume", "large", spec=spec))
    tenant.create(manifests.claim("rounded", "data", "1Gi", volumeName="large"))


def go_round_the_plan(stage):
    tenant = Tenant(stage, world.open_account(stage, "tricky", "free"), ["tricky"], may_ask=False)
    tricks.request_at_pod_level(tenant, None)
    tricks.shorten_grace(tenant, None)


def stop_paying_and_then_downgrade(stage):
    """An account with two pods is suspended, resumed, and trimmed to a plan that has room for one."""
    tenant = world.open_account(stage, "lapsed", "pro")
    tenant.create(manifests.workload("Deployment", "lapsed", _web(), 2))
    stage.until_pods("lapsed/web", _serves, 2)
    stage.admin.berth("account", "suspend", "lapsed").must()
    assert stage.until(lambda state: not state.pods_of("lapsed/web"))
    stage.admin.berth("account", "resume", "lapsed").must()
    assert stage.until_pods("lapsed/web", _serves, 2)
    stage.admin.patch(objects.account("lapsed"), {"spec": {"overrides": {"total": {"pods": 1}}}}).must()
    stage.admin.berth("account", "trim", "lapsed").must()


SCENES = (
    evict_during_a_bad_rollout,
    roll_out_one_bad_revision_after_another,
    wait_for_a_whole_pool,
    race_two_schedulers_for_one_node,
    claim_less_than_the_volume,
    go_round_the_plan,
    stop_paying_and_then_downgrade,
)
