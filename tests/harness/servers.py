"""Servers of the tests' own, on loopback: another vendor's webhook, and a Berth started by hand."""

import base64
import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from berth.runtime import tls as pki
from tests.harness import objects
from tests.harness.cluster import BERTH, environment
from tests.harness.waiting import eventually


class Authority:
    def __init__(self, folder):
        self.folder = folder / objects.unique("pki")
        self.folder.mkdir()
        self.pair = pki.new_authority(self.folder.name, datetime.now(UTC), timedelta(days=1))
        self.file = self.folder / "ca.crt"
        self.file.write_bytes(self.pair.certificate_pem)
        self.encoded = base64.b64encode(self.pair.certificate_pem).decode()

    def issue(self, *hosts, into=None):
        """A folder with tls.crt and tls.key."""
        pair = pki.issue(self.pair, hosts or ["127.0.0.1"], datetime.now(UTC), timedelta(days=1))
        folder = into or self.folder / objects.unique("pair")
        folder.mkdir(exist_ok=True)
        (folder / "tls.crt").write_bytes(pair.certificate_pem)
        (folder / "tls.key").write_bytes(pair.key_pem)
        return folder


@contextmanager
def https_server(pair_folder, answer):
    """Yields its port. `answer(handler, body)` gives a status and a value to send as JSON."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def respond(self):
            status, value = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            pass  # Callers hang up, and reject certificates, on purpose.

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair_folder / "tls.crt", pair_folder / "tls.key")
    server = Server(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def other_webhook(cluster, namespace, kind, decide):
    """A webhook for one namespace's pods that runs after Berth's. `decide(pod)` gives a patch, or False."""
    called = threading.Event()

    def answer(_, body):
        review = json.loads(body)
        called.set()
        verdict = decide(review["request"]["object"])
        response = {"uid": review["request"]["uid"], "allowed": verdict is not False}
        if verdict:
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(verdict).encode()).decode(),
            }
        return 200, {"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}

    authority = Authority(cluster.scratch)
    with https_server(authority.issue(), answer) as port:
        webhook = {
            "name": "other.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": authority.encoded},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
        }
        configuration = cluster.create(
            objects.manifest(
                "admissionregistration.k8s.io/v1",
                f"{kind}WebhookConfiguration",
                objects.unique("other"),
                webhooks=[webhook],
            )
        )
        try:
            eventually(lambda: cluster.dry_run(objects.pod(namespace, objects.small())) and called.is_set())
            yield
        finally:
            cluster.delete(configuration)


@dataclass
class Served:
    process: subprocess.Popen
    port: int
    health: str
    log: object


@contextmanager
def served(role, kubeconfig, folder, *arguments):
    """One more `berth serve`, which the API server does not call."""
    log = folder / f"{objects.unique(role)}.log"
    with socket.create_server(("127.0.0.1", 0)) as main, socket.create_server(("127.0.0.1", 0)) as health:
        listening = {
            "BERTH_LISTEN": f"fd:{main.fileno()}",
            "BERTH_HEALTH_LISTEN": f"fd:{health.fileno()}",
            "BERTH_DRAIN_SECONDS": "0",
        }
        with log.open("w") as sink:
            process = subprocess.Popen(
                [*BERTH, "serve", role, *map(str, arguments)],
                env=environment(kubeconfig, **listening),
                pass_fds=[main.fileno(), health.fileno()],
                stdout=sink,
                stderr=sink,
            )
        try:
            yield Served(process, main.getsockname()[1], f"http://127.0.0.1:{health.getsockname()[1]}", log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
