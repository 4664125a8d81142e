"""What every actor has at hand: the sandbox, the recorder, and clients that record the answers they get."""

import json
import sys
import time
from pathlib import Path

import requests

from tests.harness.api import Api, Reply
from tests.harness.cluster import run
from tests.harness.waiting import eventually
from tests.soak.observer import history

BERTH = [Path(sys.executable).with_name("berth")]
# How long to wait for what must happen. Only a failure takes this long.
PATIENCE = 240


class Client(Api):
    """A user of the API server. With no account, it is the administrator."""

    def __init__(self, stage, account=""):
        super().__init__(stage.sandbox.cluster.kubeconfig, stage.scratch / (account or "admin"))
        self.account = account
        self._stage = stage
        if account:
            self.session.headers["Impersonate-User"] = account

    def call(self, method, url, body=None, *more, is_sure_to_fit=False, **options):
        """An API server that cannot be reached gives the code 599."""
        began = time.time()
        try:
            reply = super().call(method, url, body, *more, **options)
        except requests.RequestException as error:
            reply = Reply(599, {"message": str(error)}, [])
        if method != "GET":
            message = "" if reply.ok else reply.message
            sent = json.dumps(body)[:600]
            self._note(
                f"{method} {url}", reply.code, message, began, is_sure_to_fit=is_sure_to_fit, body=sent
            )
        return reply

    def create(self, item):
        """For what a scene cannot do without: try until the object is there, however slow the machine."""

        def is_made():
            reply = self.post(item)
            return reply.code == 409 or reply.must()

        eventually(is_made, PATIENCE, pause=1, outage=True)
        return item

    def kubectl(self, *arguments):
        flags = ["--as", self.account] if self.account else []
        return self._command([self._stage.sandbox.folder / "bin" / "kubectl"], [*arguments, *flags])

    def berth(self, *arguments, stdin=None):
        return self._command(BERTH, arguments, stdin)

    def _command(self, program, arguments, stdin=None):
        began = time.time()
        result = run([*program, *arguments], self.kubeconfig, stdin, KUBECACHEDIR=str(self._stage.scratch))
        code = 500 if "Traceback" in result.err else 400 if result.code else 200
        self._note(" ".join([program[0].name, *arguments]), code, result.err if result.code else "", began)
        return result

    def _note(self, asked, code, message, began, **more):
        seconds = time.time() - began
        self._stage.recorder.note(history.Reply(asked, self.account, code, message, seconds, **more))


class Stage:
    def __init__(self, sandbox, recorder):
        self.sandbox = sandbox
        self.recorder = recorder
        self.scratch = sandbox.cluster.scratch
        self.admin = self.client()

    def client(self, account=""):
        # Each client writes its key files anew, which must not disturb another that is reading them.
        (self.scratch / (account or "admin")).mkdir()
        return Client(self, account)

    def until(self, question, seconds=PATIENCE):
        """Return the first true answer to a question about the recorded state, or the last false one."""
        deadline = time.monotonic() + seconds
        while not (answer := self.recorder.ask(question)) and time.monotonic() < deadline:
            time.sleep(0.2)
        return answer

    def until_pods(self, workload, test, count=1, seconds=PATIENCE):
        """Wait for `count` of the workload's pods to pass the test, and return those that do."""

        def passing(state):
            pods = list(filter(test, state.pods_of(workload)))
            return pods if len(pods) >= count else []

        return self.until(passing, seconds)
