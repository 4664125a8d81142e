"""Installing, adopting, upgrading and uninstalling, on a cluster of its own."""

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import ROOT, berth
from tests.harness.load import at_once
from tests.harness.objects import PARKED, container, pod
from tests.harness.sandbox import started
from tests.harness.waiting import becomes, eventually, stays

pytestmark = pytest.mark.faults

WEBHOOKS = "ValidatingWebhookConfiguration"
SERVERS = ("berth-0", "extender", "controller", "berth-scheduler")

# An operator's additions: plurals that English does not give, and an object ahead of its definition.
MICE = {
    "group": "example.com",
    "scope": "Namespaced",
    "names": {"kind": "Mouse", "plural": "mice"},
    "versions": [
        {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    ],
}
EXTRAS = [
    objects.manifest("example.com/v1", "Mouse", "extra", "berth-system"),
    objects.manifest("v1", "Endpoints", "extra", "berth-system"),
    objects.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "mice.example.com", spec=MICE),
]


def extras(cluster):
    paths = ("/apis/example.com/v1/namespaces/berth-system/mice", "/api/v1/namespaces/berth-system/endpoints")
    return [cluster.call("GET", f"{path}/extra").ok for path in paths]


def local_manifests(sandbox, folder):
    """The shipped ones with real Deployments, and a Service that leads to the sandbox's process."""
    port = int(sandbox.addresses["admission"].rpartition(":")[2])
    items = berth("install", "--image=example/berth:1", "--dry-run", "-ojson").json()["items"]
    for each in items:
        if each["kind"] == "Service":
            each["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
        for webhook in each.get("webhooks", []):
            webhook["clientConfig"]["service"]["port"] = port
    (folder / "local.yaml").write_text(yaml.safe_dump_all([*EXTRAS, *items]))
    return folder / "local.yaml"


def version(item):
    return int(item["metadata"]["resourceVersion"])


def is_held(item):
    return bool(item["metadata"].get("finalizers"))


def mount_new_tokens(sandbox):
    """What a kubelet does for a new pod."""
    for account in ("berth-admission", "berth-scheduler", "berth-controller"):
        fresh = sandbox.cluster.kubeconfig_for(account, "berth-system")
        (sandbox.folder / "state" / f"{account}.kubeconfig").write_text(fresh.read_text())


def test_the_life_of_an_installation(tmp_path):
    with started(tmp_path / "sandbox", "--nodes=1") as sandbox:
        cluster, manifests = sandbox.cluster, local_manifests(sandbox, tmp_path)
        node = cluster.get("Node", "node001")

        # A cluster without Berth, whose 40 namespaces are labelled and hold pods that `free` would refuse.
        sandbox.hold(*SERVERS)
        cluster.berth("uninstall", "--purge").must()
        becomes(lambda: cluster.get("Namespace", "berth-system"), None, 90)
        assert cluster.list("CustomResourceDefinition") == []
        namespaces = [cluster.namespace(f"tenant-{number}") for number in range(40)]
        shapes = [container(), container(cpu="2")]
        existing = at_once(
            cluster.create, [pod(each, shape, **PARKED) for each in namespaces for shape in shapes], 4
        )

        stopped = cluster.berth("install", "-f", manifests)
        assert "Of 80 existing pod(s), if made again under enforcement, 40 would be refused" in stopped.out
        assert "nothing was installed. Use --enforcement observe" in stopped.failure()
        assert cluster.get("Namespace", "berth-system") is None
        status = cluster.berth("status")
        assert status.code == 1
        assert status.out == (
            "FAIL  enforcement: Berth is not installed: its webhooks are not registered\n"
            "      To do: berth install --image IMAGE\n"
        )
        for command in ("account list", "account create a", "report", "enforcement"):
            assert "error: Berth is not installed" in cluster.berth(*command.split()).failure()

        unknown = objects.manifest("cert-manager.io/v1", "Issuer", "unknown", "berth-system")
        both = [*yaml.safe_load_all(manifests.read_text()), unknown]
        refused = cluster.berth("install", "-f-", "--enforcement=observe", stdin=both).failure()
        assert "Issuer/unknown, and the cluster has no such kind in cert-manager.io/v1" in refused
        assert cluster.get("Namespace", "berth-system") is None

        # While Berth's pods cannot run, no webhook is registered.
        cluster.patch(node, {"spec": {"unschedulable": True}}).must()
        impatient = cluster.berth("install", "-f", manifests, "--enforcement=observe", "--timeout=3s")
        assert "0 of 2 replicas of berth-admission are ready" in impatient.failure()
        assert cluster.get(WEBHOOKS, "berth") is None
        assert "FAIL  berth-admission: 0 of 2 replicas" in cluster.berth("status").out

        # The shipped manifests do not replace the operator's own.
        deployment = cluster.get("Deployment", "berth-admission", "berth-system")
        upgrade = ("install", "--image=example/berth:2", "--timeout=1s")
        assert "was made with -f" in cluster.berth(*upgrade).failure()
        variables = ("-n", "berth-system", "set", "env", "deploy/berth-admission")
        cluster.kubectl(*variables, "BERTH_TLS_DIR=/etc/berth/tls").must()
        assert "mounts its certificates" in cluster.berth(*upgrade).failure()
        cluster.kubectl(*variables, "BERTH_TLS_DIR-").must()
        assert cluster.reread(deployment)["spec"] == deployment["spec"]
        mount_new_tokens(sandbox)
        sandbox.release("berth-0", "extender", "controller")
        cluster.patch(node, {"spec": {"unschedulable": False}}).must()

        # Pods that are Ready are not enough.
        eventually(lambda: cluster.berth("status").out.count("2 replicas are ready") == 3)
        leaderless = cluster.berth("install", "-f", manifests, "--timeout=1s").failure()
        assert "gave up waiting for berth-scheduler after 1 s: it has no leader" in leaderless
        sandbox.release("berth-scheduler")

        assert cluster.berth("install", "-f", manifests).must().splitlines()[1:] == [
            "Applying definitions, roles and workloads",
            "Waiting for Berth to be ready",
            "Registering the webhooks",
            "Berth is installed, and enforcement is observe",
        ]

        # Adoption changes and refuses nothing, and counts everything.
        for each in at_once(
            cluster.post, [pod(each, container(cpu="2"), **PARKED) for each in namespaces], 4
        ):
            assert each.must()["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2"}
            assert any("exceeds per-container max" in warning for warning in each.warnings)
        assert list(map(cluster.reread, existing)) == existing
        becomes(
            lambda: [each.get("status", {}).get("used", {}).get("cpu") for each in cluster.list("Account")],
            ["4"] * 40,
        )
        cluster.berth("status").must()
        assert extras(cluster) == [True, True]

        # An upgrade keeps edited plans, one that is marked for deletion, the mode and the certificates.
        pro = objects.plan("pro")
        cluster.patch(objects.account("tenant-2"), {"spec": {"plan": "pro"}}).must()
        eventually(lambda: is_held(cluster.reread(pro)) and is_held(cluster.get("Plan", "free")))
        cluster.delete(pro).must()
        free, secret = (
            cluster.get("Plan", "free"),
            cluster.get("Secret", "berth-admission-tls", "berth-system"),
        )
        edited = cluster.patch(free, {"spec": {"total": {"cpu": "9"}}}).must()
        old_scheduler = "--scheduler-image=mirror:5000/scheduler:v1.29.0"
        said = cluster.berth(
            "install", "-f", manifests, "--image=example/berth:2", "--set=BERTH_STRATEGY=pack", old_scheduler
        ).must()
        assert said.endswith("enforcement is observe\n")
        assert (cluster.reread(free), cluster.reread(secret)) == (edited, secret)
        assert "deletionTimestamp" in cluster.reread(pro)["metadata"]
        scheduler, extender = cluster.get("Deployment", "berth-scheduler", "berth-system")["spec"][
            "template"
        ]["spec"]["containers"]
        assert (extender["image"], extender["env"][-1]) == (
            "example/berth:2",
            {"name": "BERTH_STRATEGY", "value": "pack"},
        )
        assert "FAIL  version skew: the scheduler is 1.29" in cluster.berth("status").out

        # The next one starts from an installation with no controller, whose admission has a right to lose,
        # and whose webhooks someone has narrowed.
        cluster.remove(cluster.get("Deployment", "berth-controller", "berth-system"))
        role, right = (
            cluster.get("ClusterRole", "berth-admission"),
            {"apiGroups": [""], "resources": ["nodes/stats"], "verbs": ["get"]},
        )
        cluster.patch(role, {"rules": [*role["rules"], right]}).must()
        narrow = [
            {"op": "add", "path": "/webhooks/0/objectSelector", "value": {"matchLabels": {"a": "b"}}},
            {
                "op": "add",
                "path": "/webhooks/0/matchConditions",
                "value": [{"name": "no", "expression": "false"}],
            },
        ]
        cluster.patch(cluster.get(WEBHOOKS, "berth"), narrow, style="json").must()
        with (
            cluster.watching("ClusterRole") as roles,
            cluster.watching("Deployment", "berth-system") as deployments,
        ):
            result = cluster.berth("install", "-f", manifests, "-ojson").json()
            lost = eventually(
                lambda: [each for each in roles if each["object"].get("rules") == role["rules"]]
            )
        assert (result["upgraded"], result["enforcement"], result["image"]) == (
            True,
            "observe",
            "example/berth:1",
        )
        cluster.berth("status").must()
        assert cluster.reread(role)["rules"] == role["rules"]
        assert version(lost[0]["object"]) > max(version(each["object"]) for each in deployments)
        scheduler, extender = cluster.get("Deployment", "berth-scheduler", "berth-system")["spec"][
            "template"
        ]["spec"]["containers"]
        assert scheduler["image"].startswith(f"mirror:5000/scheduler:v1.{cluster.minor}.")
        assert extender["env"][-1] == {"name": "BERTH_STRATEGY", "value": "pack"}

        with sandbox.down("berth-0"):
            status = cluster.berth("status").out
        assert "FAIL  round trip: " in status
        assert "To let pods through now: berth enforcement off" in status

        definition = cluster.get("CustomResourceDefinition", "podusages.berth.mcp")
        cluster.patch(definition, {"metadata": {"finalizers": ["example.com/hold"]}}).must()
        cluster.delete(definition).must()
        assert "FAIL  definitions: podusages.berth.mcp is being deleted\n" in cluster.berth("status").out
        cluster.patch(definition, {"metadata": {"finalizers": []}}).must()
        eventually(
            lambda: "FAIL  definitions: podusages.berth.mcp does not exist" in cluster.berth("status").out
        )

        # Uninstalling strands nothing, and keeps users' data.
        limit = cluster.create(objects.limit("kept"))
        cluster.patch(objects.account("tenant-0"), {"spec": {"defaultResourceLimit": "kept"}}).must()
        marked = cluster.create(objects.limit("marked"))
        cluster.patch(objects.account("tenant-1"), {"spec": {"defaultResourceLimit": "marked"}}).must()
        in_use = (limit, marked, objects.account("tenant-0"), objects.account("tenant-1"))
        eventually(lambda: all(is_held(cluster.reread(each)) for each in in_use))
        cluster.berth("limit", "delete", "marked").must()
        gates = [{"name": "berth.mcp/queue"}, {"name": "example.com/hold"}]
        gated = cluster.create(
            pod("default", annotations={"berth.mcp/asks": "seat=1"}, schedulingGates=gates)
        )
        with (
            cluster.watching(WEBHOOKS) as webhooks,
            cluster.watching("Account", fieldSelector="metadata.name=tenant-1") as accounts,
        ):
            said = cluster.berth("uninstall").must()
            released = eventually(lambda: [each for each in accounts if not is_held(each["object"])])
            removed = eventually(lambda: [each for each in webhooks if each["type"] == "DELETED"])
        assert version(removed[0]["object"]) < version(released[0]["object"])
        assert said.endswith("and so not kept: Plan pro, ConfigMap berth-system/resource-limit-marked\n")
        assert cluster.reread(marked) is None
        assert cluster.reread(gated)["spec"]["schedulingGates"] == gates[1:]
        for command in ("enforcement", "enforcement off"):
            assert "Berth is not installed" in cluster.berth(*command.split()).failure()
        assert cluster.berth("status").out.startswith("FAIL  enforcement: Berth is not installed")
        kept = [cluster.reread(limit), *cluster.list("Account")]
        assert (len(kept), cluster.reread(free)["spec"]) == (41, edited["spec"])
        assert not is_held(cluster.reread(free))
        stays(lambda: list(filter(is_held, [cluster.reread(limit), *cluster.list("Account")])), [])
        assert cluster.list("Deployment", "berth-system") == cluster.list("ValidatingAdmissionPolicy") == []
        assert cluster.list("Lease", "berth-system") == []
        assert cluster.post(pod(namespaces[0], **PARKED)).warnings == []
        assert extras(cluster) == [False, False]
        assert cluster.get("CustomResourceDefinition", "mice.example.com")
        assert cluster.berth("uninstall", "-ojson").json()["removed"] == []

        # The other way in. Only a dry run, since the real Service would lead nowhere.
        cluster.kubectl("apply", "--dry-run=server", "-k", ROOT / "manifests").must()
