"""This checkout against the previous release: the headline's cost, and the rate of one account."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.bursts import CLIENTS, Contender, clients_of, cpu_table, take_turns
from bench.clusters import with_berth
from bench.creates import new_pod, roomy_accounts
from bench.headline import race, set_up_berth
from bench.results import Row, Samples, Size
from tests.harness.local_node import package_of
from tests.harness.releases import PREVIOUS_RELEASE, check_out

OURS, THEIRS = NAMES = "this checkout", PREVIOUS_RELEASE
HEADLINE, ONE = "Headline, by release", "One account, by release"


def _fill_one_account(starters: dict[str, Callable], size: Size, samples: Samples) -> None:
    with ExitStack() as stack:
        field = []
        for name, starting in starters.items():
            sandbox = stack.enter_context(starting(1))
            send = stack.enter_context(clients_of(sandbox))
            field.append(Contender(name, sandbox, send, roomy_accounts(sandbox.cluster, 1)))
        codes = take_turns(
            field,
            samples,
            ONE,
            size(14, 1),
            CLIENTS,
            lambda each: map(new_pod, each.namespaces * size(200, 4)),
        )
    assert all(each.keys() == {201} for each in codes.values()), codes


def measure(size: Size, samples: Samples) -> list[Row | str]:
    with tempfile.TemporaryDirectory() as folder:
        source, package = package_of(check_out(PREVIOUS_RELEASE, Path(folder)))
        previous = partial(with_berth, command=[sys.executable, "-P", "-m", package], PYTHONPATH=str(source))
        starters = {OURS: with_berth, THEIRS: previous}
        race(
            ((name, starting(2), set_up_berth) for name, starting in starters.items()),
            HEADLINE,
            size,
            samples,
        )
        _fill_one_account(starters, size, samples)
    ours, theirs = (samples.median("cpu", HEADLINE, name, "webhook") for name in NAMES)
    rates = samples.ratios(("rate", ONE, OURS), ("rate", ONE, THEIRS))
    return [
        cpu_table(samples, HEADLINE, NAMES),
        cpu_table(samples, ONE, NAMES),
        # A tiny run can spend less than one tick of the CPU clock.
        Row(f"The replicas' CPU for a headline request, against {THEIRS}", [ours / max(theirs, 0.01)], 0.5),
        Row(f"One account: against {THEIRS}", rates, 1.3, at_least=True),
    ]
