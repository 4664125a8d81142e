#!/usr/bin/env python3
"""Turn FlexLM's `lmstat -a` into a report for `berth resource collect`.

    flexlm.py --ours 'solver-.*' -- lmutil lmstat -a -c 27000@licence-server

Every seat in use is reported as `outside`, and checkouts whose host matches --ours are listed too. The
collector takes off those that a pod of that name holds, so a checkout that a pod left behind keeps its seat.

A seat that is reserved for a HOST that matches --ours, or for a HOST_GROUP that matches --host-groups, is
free for pods. lmstat does not show a group's members, so those groups must hold the pods' host names.
"""

import argparse
import json
import re
import subprocess
import sys
from typing import Any

FEATURE = re.compile(
    r"Users of (?P<name>\S+):\s+\(Total of (?P<issued>\d+) licenses? issued;"
    r"\s+Total of (?P<used>\d+) licenses? in use\)"
)
# USER HOST DISPLAY (vVERSION) (SERVER/PORT HANDLE), start WHEN[, N licenses]
CHECKOUT = re.compile(r"\s+\S+ (?P<host>\S+) .*\(\S+/\d+ \d+\), start [^,]*(?:, (?P<count>\d+) licenses)?")
RESERVATION = re.compile(r"\s+(?P<count>\d+) RESERVATIONs? for (?P<kind>HOST|HOST_GROUP) (?P<name>\S+)")
REQUESTABLE = re.compile(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")


def read_seats(lmstat: str, ours: re.Pattern[str], host_groups: re.Pattern[str]) -> dict[str, dict[str, Any]]:
    seats: dict[str, dict[str, Any]] = {}
    current = None
    for line in lmstat.splitlines():
        if feature := FEATURE.match(line):
            current = seats.setdefault(feature["name"], {"value": 0, "outside": 0, "checkouts": {}})
            current["value"] += int(feature["issued"])
            current["outside"] += int(feature["used"])
        elif line.startswith("Users of "):
            current = None  # Uncounted, or in error: no figure is better than a wrong one.
        elif current and (reservation := RESERVATION.match(line)):
            if (ours if reservation["kind"] == "HOST" else host_groups).fullmatch(reservation["name"]):
                current["outside"] = max(0, current["outside"] - int(reservation["count"]))
        elif current and (checkout := CHECKOUT.match(line)) and ours.fullmatch(host := checkout["host"]):
            current["checkouts"][host] = current["checkouts"].get(host, 0) + int(checkout["count"] or 1)
    return seats


def is_requestable(feature: str) -> bool:
    if REQUESTABLE.fullmatch(feature):
        return True
    print(f"feature {feature!r} skipped: no pod could request that name", file=sys.stderr)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ours", type=re.compile, required=True, help="the host names of pods, as a regex")
    parser.add_argument(
        "--host-groups",
        type=re.compile,
        default="cluster",
        help="the HOST_GROUPs that hold the pods, as a regex; %(default)r unless given, and '' for none",
    )
    parser.add_argument(
        "--features", type=re.compile, default=".*", help="those to report, as a regex; a set holds 256"
    )
    parser.add_argument("command", nargs="+", help="the lmstat command")
    arguments = parser.parse_args()
    lmstat = subprocess.run(arguments.command, stdout=subprocess.PIPE, text=True, errors="replace")
    seats = read_seats(lmstat.stdout, arguments.ours, arguments.host_groups)
    report = {
        name: each
        for name, each in seats.items()
        if arguments.features.fullmatch(name) and is_requestable(name)
    }
    if lmstat.returncode or not report:
        sys.exit(
            f"lmstat gave no counted feature (status {lmstat.returncode}): {lmstat.stdout[-200:].strip()}"
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
