"""No server's memory passes its bound, and no request gets a 5xx from Berth."""

import re

from tests.soak.observer.history import ADMISSION, API_SERVER, Process, Reply, outages, overlaps, replay
from tests.soak.promises.breach import Breach

MAX_MIB = 250
# A controller's Event about a failed create may come this long after it.
REPORTED_WITHIN = 15
# What only a slow machine or a frozen server causes.
_TIMEOUT = re.compile("deadline exceeded|[Tt]imeout|context canceled")


def check(history):
    return [*_processes(history), *_server_errors(history)]


def _processes(history):
    """A server that ends by itself counts too, since that is how memory runs out."""
    too_large = set()
    for entry, previous, _ in replay(history):
        process = entry.fact
        if not isinstance(process, Process):
            continue
        if process.peak_mib > MAX_MIB and process.pid not in too_large:
            too_large.add(process.pid)
            yield Breach(entry.at, "", f"{process.name} has used {process.peak_mib} MiB of {MAX_MIB}")
        if previous and previous.pid != process.pid:
            ended = outages(history, lambda servers, name=process.name: name in servers, 0)
            if not overlaps(ended, entry.at, entry.at):
                yield Breach(entry.at, "", f"{process.name} ended by itself")


def _server_errors(history):
    """A call that reached no replica is excused during a fault. An error that Berth itself gave never is."""
    unreachable = outages(history, lambda servers: servers & {API_SERVER, *ADMISSION}, REPORTED_WITHIN)
    for entry in history:
        reply = entry.fact
        if not isinstance(reply, Reply) or reply.code < 500 or entry.is_gone:
            continue
        is_answer = "denied the request" in reply.message or "Traceback" in reply.message
        is_failed_call = (
            "failed calling webhook" in reply.message
            and not _TIMEOUT.search(reply.message)
            and not overlaps(unreachable, entry.at - reply.seconds, entry.at)
        )
        if is_answer or is_failed_call:
            yield Breach(entry.at, reply.account, f"{reply.name} got {reply.code}: {reply.message}")
