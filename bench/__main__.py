"""Run the benchmark on a sandbox, and print its tables as Markdown."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from bench import chart, creates, scheduling
from bench.contenders import Field
from bench.growth import Growth, add_nodes
from bench.results import Samples
from tests.harness.load import pod_writer
from tests.harness.sandbox import started

PARTS = ("creates", "scheduling", "growth")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument(
        "--tiny", action="store_true", help="only show that it works; the figures mean nothing"
    )
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone")
    parser.add_argument("--chart", type=Path, help="write the creates chart to this SVG file")
    options = parser.parse_args()
    parts, begun = options.only or PARTS, time.monotonic()
    scale = 100 if options.tiny else 1
    repeats, pods = (1, 40) if options.tiny else (3, 300)

    def progress(text: str) -> None:
        print(f"[{time.monotonic() - begun:3.0f} s] {text}", file=sys.stderr)

    samples, rows = Samples(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder), "--nodes=0", "--replicas=3", "--no-kubelets") as sandbox,
    ):
        cluster = sandbox.cluster
        cluster.berth("enforcement", "off").must()
        sandbox.hold(*sandbox.replicas, "extender", "controller", "berth-scheduler", "kube-scheduler")
        user, field = pod_writer(cluster), Field(sandbox, max(3, 100 // scale))
        if "creates" in parts:
            progress("creating pods")
            rows += creates.measure(sandbox, user, field, samples, repeats, pods)
        if {"scheduling", "growth"} & set(parts):
            progress("adding nodes")
            nodes = add_nodes(cluster, 5000 // scale)
        if "scheduling" in parts:
            progress("scheduling")
            rows += scheduling.measure(sandbox, nodes, samples, repeats, pods // 4)
        if "growth" in parts:
            progress("filling the cluster")
            sizes = (2000 // scale, 10_000 // scale, 20_000 // scale)
            growth = Growth(sandbox, user, field, nodes, samples, repeats, pods)
            rows += growth.measure(sizes, 150_000 // scale, 1 if options.tiny else 6)
    progress("done")

    if "creates" in parts:
        names = [each.name for each in field.contenders]
        print(f"| pods/s | {' | '.join(names)} |\n|{' --- |' * (len(names) + 1)}")
        for scenario in creates.SCENARIOS:
            rates = (f"{samples.median('rate', scenario, each):.0f}" for each in names)
            print(f"| {scenario} | {' | '.join(rates)} |")
        print()
        if options.chart:
            options.chart.write_text(chart.svg(samples, names))
    print("| What | Median (range) | Target | |\n| --- | --- | --- | --- |", *rows, sep="\n")
    print("\nMedians behind the ratios (seconds, pods/s, MiB):", file=sys.stderr)
    for key in samples.values:
        if key[0] not in ("rate", "admission"):
            print(f"  {', '.join(key)}: {samples.median(*key):.4g}", file=sys.stderr)


main()
