"""Run the benchmark on sandboxes, and print its tables as Markdown."""

import argparse
import sys
import time
from pathlib import Path

from bench import (
    chart,
    commands,
    creates,
    fleet,
    growth,
    headline,
    metering,
    neighbours,
    release,
    scheduling,
    seats,
    waking,
)
from bench.results import Row, Samples

PARTS = {
    each.__name__.removeprefix("bench."): each.measure
    for each in (
        headline,
        creates,
        neighbours,
        scheduling,
        seats,
        waking,
        metering,
        fleet,
        growth,
        commands,
        release,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument(
        "--tiny", action="store_true", help="only show that it works; the figures mean nothing"
    )
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone")
    parser.add_argument("--chart", type=Path, help="write the rates to this SVG file")
    options = parser.parse_args()
    samples, begun = Samples(), time.monotonic()

    for name in options.only or PARTS:
        results = PARTS[name](lambda usual, tiny: tiny if options.tiny else usual, samples)
        rows = [str(each) for each in results if isinstance(each, Row)]
        targets = "\n".join(["| What | Median (range) | Target | |", "| --- | --- | --- | --- |", *rows])
        tables = [each for each in results if isinstance(each, str)]
        print(f"## {name.capitalize()}", targets, *tables, "", sep="\n\n", end="", flush=True)
        print(f"[{time.monotonic() - begun:4.0f} s] {name} done", file=sys.stderr)

    if options.chart:
        options.chart.write_text(chart.svg(samples))
    print("Medians behind the ratios (seconds, pods/s, MiB):", file=sys.stderr)
    for key in samples.values:
        if key[0] != "cpu":
            print(f"  {', '.join(key)}: {samples.median(*key):.4g}", file=sys.stderr)


if __name__ == "__main__":
    main()
