"""A plain client for the tests, which shares no code with Berth's own."""

import base64
import json
import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests
import yaml

from tests.harness.waiting import note_server_error

KINDS = {
    "v1": "Pod Node Namespace ConfigMap Secret Service ServiceAccount ResourceQuota LimitRange Event "
    "PersistentVolumeClaim",
    "apps/v1": "Deployment StatefulSet ReplicaSet DaemonSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "Job CronJob",
    "berth.mcp/v1": "Plan Account ResourceSet PodUsage Statement WorkloadUsage",
    "coordination.k8s.io/v1": "Lease",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
    "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
}
VERSIONS = {kind: version for version, kinds in KINDS.items() for kind in kinds.split()}


def path(kind, name="", namespace="", subresource="", api_version=None):
    version = api_version or VERSIONS[kind]
    plural = re.sub("ys$", "ies", re.sub("ss$", "ses", f"{kind.lower()}s"))
    parts = ["/api" if version == "v1" else "/apis", version, namespace and f"namespaces/{namespace}", plural]
    return "/".join(filter(None, [*parts, name, subresource]))


def path_of(item, subresource=""):
    metadata = item["metadata"]
    return path(
        item["kind"], metadata["name"], metadata.get("namespace", ""), subresource, item["apiVersion"]
    )


@dataclass
class Reply:
    code: int
    body: dict
    warnings: list

    @property
    def ok(self):
        return self.code < 300

    @property
    def message(self):
        return self.body.get("message", "")

    def must(self):
        assert self.ok, f"{self.code}: {self.message}"
        return self.body

    def refusal(self, code=403):
        """The message, without the API server's preamble."""
        assert self.code == code, f"{self.code}: {self.message}"
        return self.message.split("denied the request: ")[-1]


class Api:
    def __init__(self, kubeconfig, scratch):
        self.kubeconfig = kubeconfig
        config = yaml.safe_load(kubeconfig.read_bytes())
        named = {
            key: {each["name"]: each[key] for each in config[f"{key}s"]}
            for key in ("context", "cluster", "user")
        }
        context = named["context"][config["current-context"]]
        self.cluster, user = named["cluster"][context["cluster"]], named["user"][context["user"]]
        self.url = self.cluster["server"]
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=512))

        def file(content):
            target = scratch / f"{abs(hash(content))}.pem"
            target.write_bytes(base64.b64decode(content))
            return str(target)

        self.session.verify = file(self.cluster["certificate-authority-data"])
        if "token" in user:
            self.session.headers["Authorization"] = f"Bearer {user['token']}"
        else:
            self.session.cert = (file(user["client-certificate-data"]), file(user["client-key-data"]))

    def call(self, method, url, body=None, content_type="application/json", retry=True, **query):
        """Like client-go, this tries again on a 429 that says when."""
        for _ in range(10):
            response = self.session.request(
                method,
                self.url + url,
                data=None if body is None else json.dumps(body),
                params=query,
                headers={"Content-Type": content_type},
                timeout=60,
            )
            if not (retry and response.status_code == 429 and "Retry-After" in response.headers):
                break
            time.sleep(int(response.headers["Retry-After"]))
        if response.status_code == 500:
            note_server_error(f"{method} {url}: {response.text}")
        warnings = [json.loads(each.split(" ", 2)[2]) for each in response.raw.headers.getlist("Warning")]
        is_json = "json" in response.headers.get("Content-Type", "")
        return Reply(
            response.status_code, response.json() if is_json else {"message": response.text}, warnings
        )

    def post(self, item, dry_run=False, **options):
        url = path(item["kind"], "", item["metadata"].get("namespace", ""), api_version=item["apiVersion"])
        return self.call("POST", url, item, dryRun="All" if dry_run else None, **options)

    def create(self, item):
        return self.post(item).must()

    def dry_run(self, item):
        return self.post(item, dry_run=True)

    def get(self, kind, name, namespace=""):
        reply = self.call("GET", path(kind, name, namespace))
        return None if reply.code == 404 else reply.must()

    def reread(self, item):
        reply = self.call("GET", path_of(item))
        return None if reply.code == 404 else reply.must()

    def list(self, kind, namespace="", **query):
        items = self.call("GET", path(kind, "", namespace), **query).must()["items"]
        return [{"apiVersion": VERSIONS[kind], "kind": kind, **each} for each in items]

    def patch(self, item, changes, subresource="", style="merge", **query):
        return self.call(
            "PATCH", path_of(item, subresource), changes, f"application/{style}-patch+json", **query
        )

    def label(self, item, labels):
        return self.patch(item, {"metadata": {"labels": labels}})

    def resize(self, pod, name="main", **limits):
        resources = {"limits": limits, "requests": limits}
        changes = {"spec": {"containers": [{"name": name, "resources": resources}]}}
        return self.patch(pod, changes, "resize", style="strategic-merge")

    def delete(self, item, **options):
        return self.call("DELETE", path_of(item), options)

    @contextmanager
    def watching(self, kind, namespace="", **query):
        """Yields a list that fills with every event from now on, each with the time of its arrival."""
        url = path(kind, "", namespace)
        version = self.call("GET", url, limit=1).must()["metadata"]["resourceVersion"]
        query |= {"watch": "true", "resourceVersion": version}
        response = self.session.get(self.url + url, params=query, stream=True)
        events = []

        def read():
            with suppress(requests.RequestException):
                for line in response.iter_lines(chunk_size=None):
                    events.append(json.loads(line) | {"at": time.monotonic()})

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            yield events
        finally:
            if reader.is_alive():
                socket.socket.shutdown(response.raw.connection.sock, socket.SHUT_RDWR)
            reader.join()
            response.close()
        assert all(each["type"] != "ERROR" for each in events)
