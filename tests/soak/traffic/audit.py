"""The end of a run: waiting for quiet, trying what `berth check` says, and reading the bills."""

import json
import time
from functools import partial

from tests.soak.observer import reading
from tests.soak.observer.history import Account, Bill, Pod, Quiet, Reply
from tests.soak.promises import bills, gets_its_pod, within_plan
from tests.soak.traffic import manifests, world
from tests.soak.traffic.stage import PATIENCE

STILL_SECONDS = 5
PROBES = 6
# Longer than Berth holds room for a create that failed.
OUTCOME_SECONDS = 90


def until_quiet(stage, seconds=PATIENCE):
    """Wait until the pods have stopped changing and no workload is owed one. Then Berth has had its time."""
    last_pods, since = None, 0

    def is_quiet(state):
        nonlocal last_pods, since
        if (pods := state.all(Pod)) != last_pods:
            last_pods, since = pods, time.time()
        is_still = time.time() - since > STILL_SECONDS and not any(pod.is_terminating for pod in pods)
        owed = [*gets_its_pod.left_waiting(state, time.time()), *within_plan.left_running(state, time.time())]
        return is_still and not owed

    stage.until(is_quiet, seconds)
    stage.recorder.note(Quiet("quiet"))


def _probe(namespace, millicores, replicas, **spec):
    template = manifests.template("probe", manifests.sized(millicores), **spec)
    return manifests.workload("Deployment", namespace, template, replicas)


def _has_outcome(prediction, replicas, state):
    """Whether the pods that were promised are there and placed, and the next one has been refused."""
    pods = state.pods_of(prediction.name)
    is_refused = any(
        reply.name.startswith("a pod for probe-") for reply in state.all(Reply, prediction.account)
    )
    is_complete = len(pods) == replicas or (is_refused and len(pods) >= prediction.admitted)
    return is_complete and all(pod.node for pod in pods)


def try_predictions(stage, tenants, random):
    """Ask `berth check` about a new Deployment in each of a few accounts, and then make them."""
    probes = {
        tenant.client: _probe(tenant.namespaces[0], random.choice([50, 125, 250]), random.randint(1, 3))
        for tenant in random.sample(tenants, PROBES)
    }
    # In every run: only its RuntimeClass gives this one the toleration that its node needs.
    boxed = _probe("boxed", 100, 1, runtimeClassName="boxed", nodeSelector={"pool": "boxed"})
    probes[world.open_account(stage, "boxed", "pro")] = boxed
    said = stage.admin.berth(
        "check", "-f", "-", "-o", "json", stdin="\n".join(map(json.dumps, probes.values()))
    )
    predictions = [reading.prediction(workload) for workload in json.loads(said.out)["workloads"]]
    for prediction, (client, probe) in zip(predictions, probes.items(), strict=True):
        stage.recorder.note(prediction)
        client.create(probe)
    for prediction, probe in zip(predictions, probes.values(), strict=True):
        replicas = probe["spec"]["replicas"]
        stage.until(partial(_has_outcome, prediction, replicas), OUTCOME_SECONDS)
        stage.recorder.note(prediction, is_gone=True)


def read_bills(stage):
    """Record the bills, once each covers all that its account held before the cluster went quiet."""
    history = stage.recorder.history
    quiet_at = max(entry.at for entry in history if isinstance(entry.fact, Quiet))
    due = {}
    for account in stage.recorder.ask(lambda state: state.all(Account)):
        if holdings := bills.meter(history, account.name):
            due[account.name] = min(quiet_at, max(holding.end for holding in holdings)) - bills.SLACK_SECONDS
    deadline = time.monotonic() + PATIENCE
    while True:
        read = {
            entry["account"]: reading.bill(entry)
            for entry in stage.admin.berth("bill", "-o", "json").json()["accounts"]
        }
        if time.monotonic() > deadline or all(
            read.get(name, Bill(name)).through >= due[name] for name in due
        ):
            break
        time.sleep(STILL_SECONDS)
    for bill in read.values():
        stage.recorder.note(bill)
