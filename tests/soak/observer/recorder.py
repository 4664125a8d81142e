"""Recording a history from watches and from /proc."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import requests

from tests.soak.observer import reading
from tests.soak.observer.history import Entry, Fault, Process, State

_BERTH = "/apis/berth.mcp/v1"
WATCHED = {
    f"{_BERTH}/plans": reading.plan,
    f"{_BERTH}/accounts": reading.account,
    f"{_BERTH}/resourcesets": reading.pool,
    "/api/v1/nodes": reading.node,
    "/apis/node.k8s.io/v1/runtimeclasses": reading.runtime_class,
    "/api/v1/persistentvolumeclaims": reading.claim,
    "/api/v1/pods": reading.pod,
    "/apis/apps/v1/replicasets": reading.owner,
    "/apis/apps/v1/statefulsets": reading.owner,
    "/apis/batch/v1/jobs": reading.owner,
    "/api/v1/events?fieldSelector=reason%3DSurgeExpired": reading.expiry,
    "/api/v1/events?fieldSelector=reason%3DFailedCreate": reading.failed_create,
}
# A watch cannot be interrupted, so this is also how long its thread outlives the recorder.
WATCH_SECONDS = 20


class Recorder:
    def __init__(self, api, pids):
        """`pids` returns the process id of each server that is running, by name."""
        self._api = api
        self._pids = pids
        self._history = []
        self._state = State()
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._crashes = []
        self._account_of = cache(self._read_account)

    @property
    def history(self):
        with self._lock:
            return list(self._history)

    def ask(self, question):
        """What `question` makes of the present state."""
        assert not self._crashes, f"the recorder crashed: {self._crashes}"
        with self._lock:
            return question(self._state)

    def note(self, fact, is_gone=False):
        with self._lock:
            entry = Entry(time.time(), fact, is_gone)
            self._state.apply(entry)
            self._history.append(entry)

    @contextmanager
    def fault(self, name, *servers):
        fact = Fault(f"{name} {', '.join(servers)}", servers=servers)
        self.sample_memory()
        self.note(fact)
        try:
            yield
        finally:
            self.sample_memory()
            self.note(fact, is_gone=True)

    def sample_memory(self):
        for name, pid in self._pids().items():
            # A process that has ended has no such file, and a zombie has no such line.
            with suppress(FileNotFoundError, ProcessLookupError, IndexError), self._lock:
                peak_kib = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                if (fact := Process(name, pid=pid, peak_mib=peak_kib >> 10)) != self._state.get(
                    Process, name
                ):
                    self.note(fact)

    @contextmanager
    def running(self):
        for url, read in WATCHED.items():
            known = {}
            self._start(self._follow, url, read, known, self._list(url, read, known))
        self._start(self._sample_until_stopped)
        try:
            yield self
        finally:
            self._stopped.set()
        assert not self._crashes, f"the recorder crashed: {self._crashes}"

    def _start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception as error:
                self._crashes.append(error)
                raise

        threading.Thread(target=run, daemon=True).start()

    def _sample_until_stopped(self):
        while not self._stopped.wait(1):
            self.sample_memory()

    def _get(self, url, stream=False, **query):
        response = self._api.session.get(self._api.url + url, params=query, stream=stream, timeout=120)
        response.raise_for_status()
        return response

    def _read_account(self, namespace):
        if not namespace:
            return ""
        labels = self._get(f"/api/v1/namespaces/{namespace}").json()["metadata"]["labels"]
        return labels.get("berth.mcp/account", "")

    def _see(self, item, read, known):
        uid = item["metadata"]["uid"]
        fact = read(item, self._account_of(item["metadata"].get("namespace")), known.get(uid))
        if fact != known.get(uid):
            known[uid] = fact
            self.note(fact)

    def _list(self, url, read, known):
        """Catch up, and return the version to watch from. What went comes first, as it may have made room."""
        listed = self._get(url).json()
        for uid in known.keys() - {item["metadata"]["uid"] for item in listed["items"]}:
            self.note(known.pop(uid), is_gone=True)
        for item in sorted(listed["items"], key=lambda item: int(item["metadata"]["resourceVersion"])):
            self._see(item, read, known)
        return listed["metadata"]["resourceVersion"]

    def _watch(self, url, read, known, version):
        """Return the version to go on from, or None if the API server no longer has it."""
        options = {"resourceVersion": version, "timeoutSeconds": WATCH_SECONDS, "allowWatchBookmarks": "true"}
        with self._get(url, stream=True, watch="true", **options) as response:
            for event in map(json.loads, response.iter_lines(chunk_size=None)):
                if event["type"] == "ERROR" or self._stopped.is_set():
                    return None
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] in ("ADDED", "MODIFIED"):
                    self._see(event["object"], read, known)
                elif event["type"] == "DELETED":
                    self.note(known.pop(metadata["uid"]), is_gone=True)
        return version

    def _follow(self, url, read, known, version):
        while not self._stopped.is_set():
            try:
                version = self._watch(url, read, known, version) if version else self._list(url, read, known)
            except requests.RequestException:
                version = None
                self._stopped.wait(0.3)
