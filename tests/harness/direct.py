"""Calling the sandbox's admission port as the API server would, or as someone else might."""

import base64
import http.client
import json
import socket
import ssl
import uuid
from contextlib import closing

HOST = "berth-admission.berth-system.svc"


def review(pod, **request):
    pod = pod | {"metadata": pod["metadata"] | {"uid": str(uuid.uuid4())}}
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "operation": "CREATE",
        "namespace": pod["metadata"]["namespace"],
        "object": pod,
    } | request
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


class Direct:
    def __init__(self, sandbox, port=None, authority=None):
        self.port = port or int(sandbox.addresses["admission"].rpartition(":")[2])
        secret = sandbox.cluster.get("Secret", "berth-admission-tls", "berth-system")
        trusted = (
            authority.file.read_text() if authority else base64.b64decode(secret["data"]["ca.crt"]).decode()
        )
        self.tls = ssl.create_default_context(cadata=trusted)

    def connect(self, source="127.0.0.1"):
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=30, source_address=(source, 0))
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.tls.wrap_socket(plain, server_hostname=HOST)
        return connection

    def post(self, path, body, source="127.0.0.1", method="POST"):
        with closing(self.connect(source)) as connection:
            connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def validate(self, body, **options):
        status, text = self.post("/validate/account-pods", body, **options)
        assert status == 200, text
        answer = json.loads(text)["response"]
        assert answer["uid"] == body["request"]["uid"]
        return answer
