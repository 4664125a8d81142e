#!/usr/bin/env python3
"""Turn FlexLM's `lmstat -a` into a report for `berth resource collect`.

    flexlm.py --ours 'solver-.*' -- lmutil lmstat -a -c 27000@licence-server

Berth already counts the seats of its own pods, so only the others are reported as `outside`. A checkout is
ours if its host, which for a pod is the pod's name, matches --ours. A pod that does not match counts twice,
which wastes a seat; a desktop that does match is not counted at all. So keep the pattern tight.
"""

import argparse
import re
import subprocess
import sys

FEATURE = re.compile(
    r"Users of (?P<name>\S+):\s+\(Total of (?P<issued>\d+) licenses? issued;"
    r"\s+Total of (?P<used>\d+) licenses? in use\)"
)
# USER HOST DISPLAY (vVERSION) (SERVER/PORT HANDLE), start WHEN[, N licenses]
CHECKOUT = re.compile(r"\s+\S+ (?P<host>\S+) .*\(\S+/\d+ \d+\), start [^,]*(?:, (?P<count>\d+) licenses)?")
REQUESTABLE = re.compile(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")


def report(lmstat: str, ours: re.Pattern[str], features: re.Pattern[str]) -> list[str]:
    seats: dict[str, list[int]] = {}
    current = None
    for line in lmstat.splitlines():
        if feature := FEATURE.match(line):
            current = seats.setdefault(feature["name"], [0, 0])
            current[0] += int(feature["issued"])
            current[1] += int(feature["used"])
        elif line.startswith("Users of "):
            current = None  # Uncounted, or in error: no figure is better than a wrong one.
        elif current and (checkout := CHECKOUT.match(line)) and ours.fullmatch(checkout["host"]):
            current[1] -= int(checkout["count"] or 1)
    lines = []
    for name, (issued, outside) in seats.items():
        if not features.fullmatch(name):
            continue
        if REQUESTABLE.fullmatch(name):
            lines.append(f"{name}={issued},outside={max(0, outside)}")
        else:
            print(f"feature {name!r} skipped: no pod could request that name", file=sys.stderr)
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ours", type=re.compile, required=True, help="the host names of pods, as a regex")
    parser.add_argument(
        "--features", type=re.compile, default=".*", help="those to report, as a regex; a set holds 256"
    )
    parser.add_argument("command", nargs="+", help="the lmstat command")
    arguments = parser.parse_args()
    lmstat = subprocess.run(arguments.command, stdout=subprocess.PIPE, text=True, errors="replace")
    lines = report(lmstat.stdout, arguments.ours, arguments.features)
    if lmstat.returncode or not lines:
        sys.exit(
            f"lmstat gave no counted feature (status {lmstat.returncode}): {lmstat.stdout[-200:].strip()}"
        )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
