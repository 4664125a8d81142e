"""Installing, adopting, upgrading and uninstalling, on a cluster of its own."""

import yaml

from tests.harness import objects
from tests.harness.cluster import ROOT, berth
from tests.harness.load import at_once
from tests.harness.objects import PARKED, container, pod
from tests.harness.sandbox import started
from tests.harness.waiting import becomes, eventually, stays

WEBHOOKS = "ValidatingWebhookConfiguration"
SERVERS = ("berth-0", "extender", "controller", "berth-scheduler")


def local_manifests(sandbox, folder):
    """The shipped ones with real Deployments, and a Service that leads to the sandbox's process."""
    port = int(sandbox.addresses["admission"].rpartition(":")[2])
    items = berth("install", "--image=example/berth:1", "--dry-run", "-ojson").json()["items"]
    for each in items:
        if each["kind"] == "Service":
            each["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
        for webhook in each.get("webhooks", []):
            webhook["clientConfig"]["service"]["port"] = port
    (folder / "local.yaml").write_text(yaml.safe_dump_all(items))
    return folder / "local.yaml"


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
        sandbox.release(*SERVERS)
        cluster.patch(node, {"spec": {"unschedulable": False}}).must()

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
        eventually(lambda: cluster.berth("status").code == 0, 60)

        # An upgrade keeps edited plans, the mode and the certificates.
        free, secret = (
            cluster.get("Plan", "free"),
            cluster.get("Secret", "berth-admission-tls", "berth-system"),
        )
        edited = cluster.patch(free, {"spec": {"total": {"cpu": "9"}}}).must()
        old_scheduler = "--scheduler-image=registry.k8s.io/kube-scheduler:v1.29.0"
        said = cluster.berth(
            "install", "-f", manifests, "--image=example/berth:2", "--set=BERTH_STRATEGY=pack", old_scheduler
        ).must()
        assert said.endswith("enforcement is observe\n")
        assert (cluster.reread(free), cluster.reread(secret)) == (edited, secret)
        scheduler, extender = cluster.get("Deployment", "berth-scheduler", "berth-system")["spec"][
            "template"
        ]["spec"]["containers"]
        assert (extender["image"], extender["env"][-1]) == (
            "example/berth:2",
            {"name": "BERTH_STRATEGY", "value": "pack"},
        )
        assert "FAIL  version skew: the scheduler is 1.29" in cluster.berth("status").out
        cluster.berth("install", "-f", manifests).must()
        scheduler, extender = cluster.get("Deployment", "berth-scheduler", "berth-system")["spec"][
            "template"
        ]["spec"]["containers"]
        assert f":v1.{cluster.minor}." in scheduler["image"]
        assert extender["env"][-1] == {"name": "BERTH_STRATEGY", "value": "pack"}

        with sandbox.down("berth-0"):
            status = cluster.berth("status").out
        assert "FAIL  round trip: " in status
        assert "To let pods through now: berth enforcement off" in status

        # Uninstalling strands nothing, and keeps users' data.
        limit = cluster.create(objects.limit("kept"))
        cluster.patch(objects.account("tenant-0"), {"spec": {"defaultResourceLimit": "kept"}}).must()
        eventually(lambda: cluster.reread(limit)["metadata"].get("finalizers"))
        marked = cluster.create(objects.limit("marked"))
        cluster.patch(objects.account("tenant-1"), {"spec": {"defaultResourceLimit": "marked"}}).must()
        cluster.berth("limit", "delete", "marked").must()
        with cluster.watching(WEBHOOKS) as webhooks, cluster.watching("Account") as accounts:
            said = cluster.berth("uninstall").must()
            eventually(lambda: webhooks and accounts)
        assert int(webhooks[0]["object"]["metadata"]["resourceVersion"]) < int(
            accounts[0]["object"]["metadata"]["resourceVersion"]
        )
        assert said.endswith("and so not kept: ConfigMap berth-system/resource-limit-marked\n")
        assert cluster.reread(marked) is None
        for command in ("enforcement", "enforcement off"):
            assert "Berth is not installed" in cluster.berth(*command.split()).failure()
        assert cluster.berth("status").out.startswith("FAIL  enforcement: Berth is not installed")
        kept = [cluster.reread(limit), *cluster.list("Account")]
        assert (len(kept), cluster.reread(free)) == (41, edited)
        stays(
            lambda: [
                each
                for each in [cluster.reread(limit), *cluster.list("Account")]
                if each["metadata"].get("finalizers")
            ],
            [],
        )
        assert cluster.list("Deployment", "berth-system") == cluster.list("ValidatingAdmissionPolicy") == []
        assert cluster.post(pod(namespaces[0], **PARKED)).warnings == []
        cluster.berth("uninstall").must()

        # The other way in. Only a dry run, since the real Service would lead off loopback.
        cluster.kubectl("apply", "--dry-run=server", "-k", ROOT / "manifests").must()
