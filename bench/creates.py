"""Pod creation through the real API server."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from bench.contenders import BERTH, BERTH_3, FLOOR, OPA, Contender, Field, new_pod
from bench.load import Run, creation, send
from bench.results import Row, Samples, percentile
from tests.harness.api import Api
from tests.harness.cluster import run
from tests.harness.sandbox import Sandbox
from tests.harness.waiting import eventually

ALONE, ONE_ACCOUNT, MANY_ACCOUNTS = "1 client", "32 clients, one account", "32 clients, 100 accounts"
SCENARIOS = (ONE_ACCOUNT, ALONE, MANY_ACCOUNTS)


def create_pods(user: Api, namespaces: list[str], count: int, clients: int) -> Run:
    return send(user, [creation(new_pod(each)) for each in islice(cycle(namespaces), count)], clients)


def wipe_pods(sandbox: Sandbox) -> None:
    """In the sandbox's etcd: through the API server, deleting would take longer than all the measuring."""
    program, *flags = Path(f"/proc/{sandbox.pid('etcd')}/cmdline").read_text().split("\0")
    url = dict(each.partition("=")[::2] for each in flags)["--advertise-client-urls"]
    files = {"cacert": "ca.crt", "cert": "server.crt", "key": "server.key"}
    tls = [f"--{flag}={sandbox.folder / 'state' / name}" for flag, name in files.items()]
    etcdctl = Path(program).with_name("etcdctl")
    run([etcdctl, f"--endpoints={url}", *tls, "del", "--prefix", "/registry/pods/"]).must()
    eventually(lambda: not sandbox.cluster.list("Pod"))


def _turn(
    user: Api, field: Field, contender: Contender, scenarios: Sequence[str], pods: int
) -> dict[str, Run]:
    everywhere, one = contender.namespaces, contender.namespaces[:1]
    loads = {
        ONE_ACCOUNT: (one, 2 * pods, 32),
        ALONE: (one, pods // 4, 1),
        MANY_ACCOUNTS: (everywhere, pods, 32),
    }
    runs = {}
    with contender.running():
        for scenario in scenarios:
            namespaces, count, clients = loads[scenario]
            # A fresh process is slower for its first few hundred calls, and each account needs its record.
            create_pods(user, namespaces, len(namespaces) if runs else pods, clients)
            field.until_settled()
            runs[scenario] = create_pods(user, namespaces, count, clients)
    return runs


def measure(
    sandbox: Sandbox, user: Api, field: Field, samples: Samples, repeats: int, pods: int
) -> list[Row]:
    # Those that the first targets compare are close, so they meet more often.
    rounds = [(field.contenders, SCENARIOS)] * repeats
    rounds += [([field[each] for each in (FLOOR, OPA, BERTH, BERTH_3)], (ONE_ACCOUNT,))] * (repeats - 1)
    for number, (contenders, scenarios) in enumerate(rounds):
        # In alternating order, so that drift favours nobody.
        for contender in contenders[:: -1 if number % 2 else 1]:
            for scenario, done in _turn(user, field, contender, scenarios, pods).items():
                samples.add(done.rate, "rate", scenario, contender.name)
                for name, share in (("p50", 0.5), ("p99", 0.99)):
                    samples.add(percentile(done.latencies, share), name, scenario, contender.name)
            wipe_pods(sandbox)

    def ratios(figure: str, scenario: str, ours: str, theirs: str) -> list[float]:
        return samples.ratios((figure, scenario, ours), (figure, scenario, theirs))

    return [
        Row(
            "Creates, 32 clients, one account: against the floor",
            ratios("rate", ONE_ACCOUNT, BERTH, FLOOR),
            0.85,
            True,
        ),
        Row(
            "Creates, 32 clients, one account: against OPA", ratios("rate", ONE_ACCOUNT, BERTH, OPA), 1, True
        ),
        Row(
            "Creates, 32 clients, 100 accounts: against the floor",
            ratios("rate", MANY_ACCOUNTS, BERTH, FLOOR),
            0.65,
            True,
        ),
        Row("Creates, 1 client: p50 against the floor's", ratios("p50", ALONE, BERTH, FLOOR), 1.4),
        Row(
            "3 replicas, one account: p99 against one replica's",
            ratios("p99", ONE_ACCOUNT, BERTH_3, BERTH),
            1.5,
        ),
    ]
