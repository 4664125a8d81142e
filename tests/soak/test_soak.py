"""The soak test: one run on a sandbox of its own, judged by each promise. Then faults are planted in it."""

import secrets
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.harness import objects
from tests.harness.api import path
from tests.harness.sandbox import started
from tests.harness.waiting import eventually
from tests.soak import run
from tests.soak.observer.history import ADMISSION, CONTROLLERS, SERVERS, Owner
from tests.soak.observer.recorder import Recorder
from tests.soak.promises import (
    bills,
    check_comes_true,
    gets_its_pod,
    keeps_ready_pods,
    nodes_and_idle_units,
    servers_stay_well,
    surge_budget,
    within_plan,
)
from tests.soak.promises.breach import line, report
from tests.soak.traffic import audit, manifests, world
from tests.soak.traffic.stage import BERTH, PATIENCE, Stage
from tests.soak.traffic.tenants import as_manifest

pytestmark = pytest.mark.soak


PROMISES = [
    within_plan,
    gets_its_pod,
    keeps_ready_pods,
    surge_budget,
    nodes_and_idle_units,
    bills,
    check_comes_true,
    servers_stay_well,
]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    flags = (f"--replicas={len(ADMISSION)}", f"--controllers={len(CONTROLLERS)}")
    with (
        started(tmp_path_factory.mktemp("soak"), *flags, command=BERTH) as sandbox,
        run.recorder_for(sandbox).running() as recorder,
    ):
        yield Stage(sandbox, recorder)


@pytest.fixture(scope="module")
def repeat(request):
    """The seed and the minutes of this run, and the command that repeats it."""
    seed, minutes = request.config.getoption("--soak-seed"), request.config.getoption("--soak-minutes")
    seed = secrets.randbelow(10**6) if seed is None else seed
    return seed, minutes, f"make soak SEED={seed} MINUTES={minutes:g}"


@pytest.fixture(scope="module")
def history(stage, repeat):
    seed, minutes, command = repeat
    file = stage.sandbox.folder / "history.txt"
    print(f"\n{command}\nThe history will be in {file}, beside the servers' logs.")
    try:
        run.play(stage, seed, minutes)
    finally:
        entries = stage.recorder.history
        file.write_text("".join(f"{line(entry, entries[0].at)}\n" for entry in entries))
    return entries


@pytest.mark.parametrize("promise", PROMISES, ids=lambda promise: promise.__name__.rpartition(".")[2])
def test_berth_keeps_its_promise(promise, history, repeat):
    if breaches := promise.check(history):
        pytest.fail(f"{promise.__doc__}\nBroken by `{repeat[2]}`: {report(breaches, history)}")


def test_no_server_logged_a_bug(stage, history):
    assert [bug for name in SERVERS for bug in stage.sandbox.bugs(name)] == []


def is_noticed(promise, stage, account, words):
    """Whether the promise is found broken in this account, in these words."""
    breaches = promise.check(stage.recorder.history)
    return any(breach.account == account and words in breach.message for breach in breaches)


def until_noticed(*arguments):
    eventually(lambda: is_noticed(*arguments), PATIENCE, pause=1)


@contextmanager
def webhook_changed(stage, kind, field, value):
    """Change a field of the webhook for accounts' pods."""
    [configuration] = stage.admin.list(f"{kind}WebhookConfiguration")

    def replace(webhook):
        changes = [{"op": "replace", "path": "/webhooks/0", "value": webhook}]
        stage.admin.patch(configuration, changes, style="json").must()

    webhook = configuration["webhooks"][0]
    replace(webhook | {field: value(webhook[field])})
    try:
        yield
    finally:
        replace(webhook)


@pytest.mark.usefixtures("history")
class TestPlantedFaults:
    def test_a_webhook_that_is_not_called_breaks_the_plan_and_the_budget(self, stage):
        tenant = world.open_account(stage, "unjudged", "free", surge={"pods": 1, "seconds": 1})

        with webhook_changed(stage, "Validating", "rules", lambda _: []):
            for _ in range(2):
                pod = objects.pod("unjudged", manifests.sized(500))
                eventually(lambda pod=pod: tenant.post(pod).ok, PATIENCE)

        until_noticed(within_plan, stage, "unjudged", "took cpu to 1")

        def has_overspent():
            tenant.dry_run(pod)  # The history ends at its last entry, and this adds one.
            return is_noticed(surge_budget, stage, "unjudged", "its budget holds 2 s")

        eventually(has_overspent, PATIENCE, pause=3)

    def test_a_ready_pod_that_is_deleted_in_berths_name_leaves_its_workload_short(self, stage):
        tenant = world.open_account(stage, "felled", "free")
        tenant.create(
            manifests.workload("Deployment", "felled", manifests.template("web", manifests.sized(10)))
        )
        [serving] = stage.until_pods("felled/web", lambda pod: pod.is_ready)
        pod = stage.admin.get("Pod", as_manifest(serving)["metadata"]["name"], "felled")

        stage.admin.delete(pod).must()
        subject = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        stage.admin.create(
            objects.manifest(
                "v1", "Event", "planted", "felled", reason="SurgeExpired", involvedObject=subject
            )
        )

        until_noticed(keeps_ready_pods, stage, "felled", "left 0 Ready pods of 1")

    def test_a_pod_that_is_bound_by_hand_gets_a_unit_twice(self, stage):
        tenant = world.open_account(stage, "by-hand", "pro")
        tenant.create(objects.pod("by-hand", manifests.sized(10, slot=9), name="solver"))

        binding = objects.manifest("v1", "Binding", "solver", target={"name": world.HOSTS[0]})
        stage.admin.call("POST", path("Pod", "solver", "by-hand", "binding"), binding).must()

        until_noticed(within_plan, stage, "by-hand", "berth.mcp/slot")

    def test_a_refusal_with_no_cause_in_the_plan_leaves_a_workload_waiting(self, stage):
        tenant = world.open_account(stage, "starved", "free")
        stage.admin.create(objects.resource_quota("starved", {"pods": "0"}))
        tenant.create(
            manifests.workload("Deployment", "starved", manifests.template("web", manifests.sized(10)))
        )
        stage.until(lambda state: any(owner.wanted for owner in state.all(Owner, "starved")))

        audit.until_quiet(stage, seconds=0)

        until_noticed(gets_its_pod, stage, "starved", "has 0 of 1 pods")

    def test_a_webhook_at_the_wrong_path_gives_a_5xx(self, stage):
        tenant = world.open_account(stage, "misrouted", "free")

        def misroute(config):
            return config | {"service": config["service"] | {"path": "/nowhere"}}

        def fails_and_is_noticed():
            tenant.dry_run(objects.pod("misrouted"))
            return is_noticed(servers_stay_well, stage, "misrouted", "got 500")

        with webhook_changed(stage, "Mutating", "clientConfig", misroute):
            eventually(fails_and_is_noticed, PATIENCE, pause=1, outage=True)

    def test_a_large_process_passes_the_bound_on_memory(self, stage):
        program = "import sys; held = b'x' * (250 << 20); print(flush=True); sys.stdin.read()"
        with subprocess.Popen(
            [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as large:
            large.stdout.readline()
            recorder = Recorder(stage.sandbox.cluster, lambda: {"berth-0": large.pid})
            recorder.sample_memory()

        [breach] = servers_stay_well.check(recorder.history)
        assert breach.message.startswith("berth-0 has used 2")
