"""A cluster with Berth on it, and what tests commonly do there."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kubernetes.utils import parse_quantity
from typer.testing import CliRunner

from berth.cli.main import app
from berth.model.journal import read_intent
from tests.harness import objects
from tests.harness.api import Api, path
from tests.harness.objects import manifest, unique
from tests.harness.waiting import eventually


@dataclass
class Tenant:
    name: str
    namespaces: list
    account: dict

    @property
    def namespace(self):
        return self.namespaces[0]


@dataclass
class Result:
    code: int
    out: str
    err: str

    def must(self):
        assert self.code == 0, self.out + self.err
        return self.out

    def json(self):
        return json.loads(self.must())

    def failure(self, code=1):
        assert self.code == code, self.out + self.err
        assert "Traceback" not in self.err
        return self.err


def environment(kubeconfig=os.devnull, **more):
    """No test may fall back on the user's own kubeconfig."""
    return os.environ | {"KUBECONFIG": str(kubeconfig), "PYTHONDONTWRITEBYTECODE": "", **more}


def run(command, kubeconfig=os.devnull, stdin=None, seconds=300, **more):
    stdin = stdin if stdin is None or isinstance(stdin, str) else json.dumps(stdin)
    done = subprocess.run(
        [str(each) for each in command],
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=seconds,
        env=environment(kubeconfig, **more),
    )
    return Result(done.returncode, done.stdout, done.stderr)


BERTH = [sys.executable, "-m", "berth"]
ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def berth(*arguments, kubeconfig=os.devnull, stdin=None):
    """In this process, which saves a second of start-up. For a real process, `run` BERTH."""
    stdin = stdin if stdin is None or isinstance(stdin, str | bytes) else json.dumps(stdin)
    variables = {"KUBECONFIG": str(kubeconfig)}
    done = CliRunner().invoke(app, list(map(str, arguments)), stdin, env=variables, catch_exceptions=False)
    return Result(done.exit_code, done.stdout, done.stderr)


def intents_in(journal):
    return [
        read_intent(line) for line in journal["metadata"]["annotations"]["berth.mcp/intents"].splitlines()
    ]


def amounts(quantities):
    return {name: parse_quantity(value) for name, value in quantities.items()}


class Cluster(Api):
    def __init__(self, kubeconfig, scratch, kubectl="kubectl"):
        super().__init__(kubeconfig, scratch)
        self.scratch = scratch
        self._kubectl = kubectl
        self._made = []

    @property
    def minor(self):
        return int(self.call("GET", "/version").must()["minor"].rstrip("+"))

    def kubectl(self, *arguments, **options):
        return run([self._kubectl, *arguments], self.kubeconfig, KUBECACHEDIR=str(self.scratch), **options)

    def berth(self, *arguments, **options):
        return berth(*arguments, kubeconfig=self.kubeconfig, **options)

    def status(self, *flags):
        """`berth status`, with a Plan for each Account that an earlier test left without one."""
        named = {each["spec"]["plan"] for each in self.list("Account")}
        for plan in named - {each["metadata"]["name"] for each in self.list("Plan")}:
            self.own(manifest("berth.mcp/v1", "Plan", plan, spec={}))
        return self.berth("status", *flags)

    def own(self, item):
        """Create something that is removed after the test."""
        self.adopt(item)
        return self.create(item)

    def adopt(self, item):
        self._made.append(item)
        return item

    def clean_up(self, namespaces=False):
        """Deleting namespaces is slow, so in a sandbox they are only emptied of pods."""
        while self._made:
            item = self._made.pop()
            if item["kind"] != "Namespace" or namespaces:
                self.delete(item)
            else:
                for kind in ("CronJob", "Job", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Pod"):
                    self.call("DELETE", path(kind, "", item["metadata"]["name"]), {"gracePeriodSeconds": 0})

    def namespace(self, account=None):
        name = self.own(objects.namespace(unique("ns"), account))["metadata"]["name"]
        eventually(lambda: self.get("ServiceAccount", "default", name), pause=0.01)
        return name

    def tenant(self, plan="pro", namespaces=1, **spec):
        name = unique("account")
        account = self.own(objects.account(name, plan, **spec))
        return Tenant(name, [self.namespace(name) for _ in range(namespaces)], account)

    def capped(self, namespaces=1, **total):
        """A tenant with no caps that matter but these."""
        return self.tenant("enterprise", namespaces, overrides={"total": total})

    def limit(self, build=objects.limit, **data):
        name = unique("limit")
        self.own(build(name, **data))
        return name

    def node(self, labels=None, name=None, spec=None, status=None):
        name = name or unique("node")
        room = {"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "250"}
        status = {
            "allocatable": room,
            "capacity": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        } | (status or {})
        self.own(manifest("v1", "Node", name, labels=labels, spec=spec or {}, status=status))
        return name

    def licence(self, seats):
        """A floating resource, in a set of the same name."""
        name = unique("licence")
        self.own(objects.resource_set(name, **{name: seats}))
        return name

    def until_sets_are_heard(self):
        """The extender has a cache of its own. When this last set shows there, so do the earlier writes."""
        asks = {self.licence(1): 1}
        marker = self.create(objects.pod(self.namespace(), objects.small(asks=asks)))
        self.placed(marker)
        self.delete(marker, gracePeriodSeconds=0).must()

    def user(self, namespace, rules=(), roles=(), cluster_roles=()):
        """A ServiceAccount, as a cluster of its own. `rules` and `roles` hold in `namespace` only."""
        name = unique("user")
        rbac = "rbac.authorization.k8s.io"
        self.create(manifest("v1", "ServiceAccount", name, namespace))
        if rules:
            self.create(manifest(f"{rbac}/v1", "Role", name, namespace, rules=list(rules)))
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        grants = [("Role", name, namespace)] * bool(rules) + [
            ("ClusterRole", each, namespace) for each in roles
        ]
        for kind, role, scope in grants + [("ClusterRole", each, None) for each in cluster_roles]:
            binding = "RoleBinding" if scope else "ClusterRoleBinding"
            reference = {"apiGroup": rbac, "kind": kind, "name": role}
            self.own(
                manifest(f"{rbac}/v1", binding, unique(name), scope, roleRef=reference, subjects=subjects)
            )
        user = Cluster(self.kubeconfig_for(name, namespace), self.scratch, self._kubectl)
        user._wait_for_rules(self, namespace, name, subjects)
        return user

    def _wait_for_rules(self, admin, namespace, name, subjects):
        """The authorizer has caches of its own. When these last grants show, so do the earlier ones."""
        rbac = "rbac.authorization.k8s.io"
        for scope, prefix in ((namespace, ""), (None, "Cluster")):
            marker = unique("marker")
            rules = [{"apiGroups": ["test"], "resources": [marker], "verbs": ["get"]}]
            reference = {"apiGroup": rbac, "kind": f"{prefix}Role", "name": marker}
            admin.own(manifest(f"{rbac}/v1", f"{prefix}Role", marker, scope, rules=rules))
            admin.own(
                manifest(
                    f"{rbac}/v1", f"{prefix}RoleBinding", marker, scope, roleRef=reference, subjects=subjects
                )
            )
            eventually(lambda marker=marker: self.may("get", "test", marker, namespace))

    def may(self, verb, group, resource, namespace="", **more):
        spec = {
            "resourceAttributes": {
                "verb": verb,
                "group": group,
                "resource": resource,
                "namespace": namespace,
                **more,
            }
        }
        review = self.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
        return review.must()["status"]["allowed"]

    def token(self, name, namespace):
        return self.call("POST", path("ServiceAccount", name, namespace, "token"), {}).must()["status"][
            "token"
        ]

    def kubeconfig_for(self, name, namespace, user=None, **cluster):
        file = self.scratch / f"{unique(name)}.kubeconfig"
        content = {
            "current-context": "test",
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
            "clusters": [{"name": "test", "cluster": self.cluster | cluster}],
            "users": [{"name": "test", "user": user or {"token": self.token(name, namespace)}}],
        }
        file.write_text(json.dumps(content))
        return file

    def used(self, tenant):
        return self.get("Account", tenant.name).get("status", {}).get("used", {})

    def journals(self, topic="accounts"):
        return self.list("Lease", "berth-system", labelSelector=f"berth.mcp/journal={topic}")

    def intents(self, tenant):
        return [each for lease in self.journals() for each in intents_in(lease) if each.scope == tenant.name]

    def used_cpu(self, tenant):
        return self.used(tenant).get("cpu")

    def node_of(self, pod):
        return self.reread(pod)["spec"].get("nodeName")

    def placed(self, pod):
        return eventually(lambda: self.node_of(pod))

    def running(self, pod):
        return eventually(lambda: (found := self.reread(pod))["status"]["phase"] == "Running" and found, 120)

    def parked(self, pod):
        """The scheduler's reason, once it has turned the pod down, or the API server's for a gated one."""

        def reason():
            conditions = self.reread(pod)["status"].get("conditions", [])
            waits = ("Unschedulable", "SchedulingGated")
            return next((each["message"] for each in conditions if each.get("reason") in waits), None)

        return eventually(reason)

    def bound(self, namespace):
        return sorted(
            each["metadata"]["name"] for each in self.list("Pod", namespace) if each["spec"].get("nodeName")
        )

    def remove(self, item):
        self.delete(item).must()
        eventually(lambda: self.reread(item) is None, 60, pause=0.005)
