"""Many requests at once, and what the pod watch saw meanwhile."""

import math
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random

import requests

from tests.harness.objects import PARKED, pod, small
from tests.harness.waiting import eventually


def at_once(action, items, workers=400):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(action, items))


def codes(replies):
    """How many replies have each code. Server errors are counted by message, so that a failure shows why."""
    return Counter(each.code if each.code < 500 else each.message for each in replies)


def pod_writer(cluster):
    """A ServiceAccount that may create pods anywhere. Unlike an administrator, it queues for its seats."""
    return cluster.user(cluster.namespace(), cluster_roles=["system:controller:replicaset-controller"])


def is_charged(pod):
    """A deletion with no grace is two writes. As in a ResourceQuota, the pod stops counting at the first."""
    return pod["metadata"].get("deletionGracePeriodSeconds") != 0


def running_totals(events, weigh):
    """Each event, with what was held just after it for each key that `weigh(pod)` gives."""
    held, totals = {}, Counter()
    for event in events:
        uid = event["object"]["metadata"]["uid"]
        totals.subtract(held.pop(uid, {}))
        if event["type"] != "DELETED":
            held[uid] = weigh(event["object"])
            totals.update(held[uid])
        yield event, totals


def peak(events, weigh):
    """The most that was held at any position of the watch."""
    highest = Counter()
    for _, totals in running_totals(events, weigh):
        highest |= totals
    return highest


class Churn:
    """Keeps an account at its cap: creating all the time, and deleting now and then.

    It goes flat out during `go_on` and `flat_out`, and for a second after, which is when the next fault
    strikes. Otherwise it only trickles, or it would starve the restart that the test is waiting for.
    """

    def __init__(self, user, namespaces):
        self.user, self.namespaces = user, list(namespaces)
        self.codes, self.failures = Counter(), []
        self._made = deque()
        self._stop = threading.Event()
        self._flat_out_until = 0

    def _work(self, seed):
        dice = Random(seed)
        while not self._stop.wait(0 if time.monotonic() < self._flat_out_until else 1):
            made = pod(dice.choice(self.namespaces), small(cpu=f"{dice.choice([10, 20, 30])}m"), **PARKED)
            try:
                reply = self.user.post(made, retry=False)
                self.codes[reply.code] += 1
                if reply.ok:
                    self._made.append(made)
                elif reply.code != 403:
                    self.failures.append(reply.message)
                    self._stop.wait(0.2)
                for _ in range(dice.choice([1, 2, 3]) if reply.code == 403 else 0):
                    with suppress(IndexError):
                        self.user.delete(self._made.popleft())
            except requests.RequestException as error:
                self.failures.append(str(error))
                self._stop.wait(0.2)

    @contextmanager
    def flat_out(self):
        self._flat_out_until = math.inf
        try:
            yield
        finally:
            self._flat_out_until = time.monotonic() + 1

    def go_on(self, creates=40):
        """Wait until this many more pods were admitted, and some refused: the account is at its cap."""
        before = self.codes.copy()
        with self.flat_out():
            eventually(lambda: self.codes[201] >= before[201] + creates and self.codes[403] > before[403], 90)

    @contextmanager
    def running(self, workers=8):
        with ThreadPoolExecutor(workers) as pool:
            jobs = [pool.submit(self._work, seed) for seed in range(workers)]
            try:
                self.go_on()
                yield self
                self.go_on()
            finally:
                self._stop.set()
        for each in jobs:
            each.result()
