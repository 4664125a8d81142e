"""A running installation: its manifests, rights, certificates, switch and credentials."""

import asyncio
import json
import signal
import sys

import pytest
import yaml
from kubernetes.aio.config import incluster_config

from berth.cluster import credentials
from berth.cluster.client import connect
from tests.harness import objects
from tests.harness.cluster import BERTH, ROOT, berth, run
from tests.harness.direct import HOST, Direct
from tests.harness.objects import PARKED, pod, small
from tests.harness.sandbox import is_ready
from tests.harness.servers import Authority, served
from tests.harness.waiting import becomes, eventually, stays

CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def bundles(cluster):
    return {
        hook["clientConfig"].get("caBundle")
        for kind in CONFIGURATIONS
        for hook in cluster.get(kind, "berth")["webhooks"]
    }


def reapply_webhooks(cluster, *flags):
    """As shipped, but for the port that leads to the sandbox."""
    port = cluster.get(CONFIGURATIONS[0], "berth")["webhooks"][0]["clientConfig"]["service"]["port"]
    shipped = (
        (ROOT / "manifests" / "webhooks.yaml")
        .read_text()
        .replace("name: berth-admission,", f"name: berth-admission, port: {port},")
    )
    cluster.kubectl("apply", *flags, "-f-", stdin=shipped).must()


def test_install_and_kustomize_give_the_same_objects_and_the_same_bytes_each_time(cluster):
    def by_name(text):
        return {
            (each["kind"], each["metadata"]["name"]): each for each in yaml.load_all(text, yaml.CSafeLoader)
        }

    command = ["install", "--image=mcp-berth:0.3.0", "--dry-run", "-oyaml"]
    printed = berth(*command).must()

    built, plans = cluster.kubectl("kustomize", ROOT / "manifests").must(), ROOT / "manifests" / "plans.yaml"
    assert by_name(printed) == by_name(built) | by_name(plans.read_text())
    assert "Plan" not in {kind for kind, _ in by_name(built)}, "each apply would reset it"
    assert printed == run([*BERTH, *command], PYTHONHASHSEED="7").must()
    assert not [each for each in ("BEGIN", "caBundle", "kind: Secret") if each in printed]
    assert "mode: observe" in berth(*command, "--enforcement=observe").must()
    assert "--set BERTH_ALERT_THRESHOLD: " in berth(*command, "--set=BERTH_ALERT_THRESHOLD=banana").failure(2)
    version = cluster.call("GET", "/version").must()["gitVersion"].partition("-")[0]
    assert f"image: registry.k8s.io/kube-scheduler:{version}\n" in cluster.berth(*command).must()
    assert (
        "image: mirror/scheduler:1\n"
        in cluster.berth(*command, "--scheduler-image=mirror/scheduler:1").must()
    )


def test_the_deployments_pods_pass_the_restricted_level(cluster):
    for deployment in cluster.list("Deployment", "berth-system"):
        made = objects.manifest(
            "v1", "Pod", "trial", "berth-system", spec=deployment["spec"]["template"]["spec"]
        )
        reply = cluster.dry_run(made)
        assert (reply.must()["spec"]["priority"], reply.warnings) == (1_000_000_000, [])
    assert 'violates PodSecurity "restricted' in cluster.dry_run(pod("berth-system")).refusal()


def test_the_policies_type_check(cluster):
    for policy in cluster.list("ValidatingAdmissionPolicy"):
        status = eventually(
            lambda policy=policy: (
                cluster.reread(policy)["status"].get("observedGeneration")
                and cluster.reread(policy)["status"]
            )
        )
        assert not status.get("typeChecking", {}).get("expressionWarnings"), policy["metadata"]["name"]


def test_berth_can_read_no_secret_but_its_own_and_rewrite_no_config_map(cluster):
    admission, scheduler, controller = (
        type(cluster)(cluster.kubeconfig_for(each, "berth-system"), cluster.scratch)
        for each in ("berth-admission", "berth-scheduler", "berth-controller")
    )
    for each in (admission, scheduler, controller):
        assert not any(
            each.may(verb, "", "secrets", place) for verb in ("get", "list") for place in ("", "berth-system")
        )
    for server in (admission, controller):
        is_admission = server is admission
        assert server.may("get", "", "secrets", "berth-system", name="berth-admission-tls") == is_admission
        assert server.may("patch", "", "configmaps") != is_admission
        assert server.may("get", "", "nodes", subresource="stats") != is_admission
    tenant = cluster.tenant()
    limit = cluster.create(objects.limit("x", tenant.namespace))
    for target, change in (
        (limit, {"data": {"cpu": "1"}}),
        (limit, {"metadata": {"annotations": {"a": "b"}}}),
        (tenant.account, {"spec": {"plan": "enterprise"}}),
    ):
        assert "may change only the finalizers" in controller.patch(target, change).refusal()


def test_a_blanked_bundle_is_repaired_and_applying_the_manifests_does_not_blank_it(cluster):
    good = bundles(cluster)
    with cluster.watching(CONFIGURATIONS[1]) as events:
        for flags in ((), ("--server-side",), ()):
            reapply_webhooks(cluster, *flags)
    assert all(hook["clientConfig"].get("caBundle") for each in events for hook in each["object"]["webhooks"])

    for kind in CONFIGURATIONS:
        blank = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
        cluster.patch(cluster.get(kind, "berth") | {"kind": kind}, blank, style="json").must()

    becomes(lambda: bundles(cluster), good, 10)
    eventually(lambda: cluster.status().code == 0)


def test_replicas_that_start_together_agree_on_one_certificate(cluster, sandbox):
    secret = cluster.get("Secret", "berth-admission-tls", "berth-system")
    cluster.delete(secret).must()
    becomes(lambda: (cluster.reread(secret) or {}).get("data"), secret["data"])

    with sandbox.down(*sandbox.replicas):
        cluster.delete(secret).must()

    made = cluster.reread(secret)["data"]
    assert made != secret["data"]
    becomes(lambda: bundles(cluster), {made["ca.crt"]})
    for _ in range(30):
        assert Direct(sandbox).post("/readyz", None, method="GET") == (200, "ok")
    assert cluster.reread(secret)["data"] == made
    eventually(lambda: cluster.status().code == 0)


def test_mounted_certificates_reload_and_a_bad_pair_keeps_the_last_good_one(cluster, sandbox, tmp_path):
    first, second = Authority(tmp_path), Authority(tmp_path)
    mounted, before = first.issue(HOST), bundles(cluster)

    with served(
        "admission", cluster.kubeconfig_for("berth-admission", "berth-system"), tmp_path, "--tls-dir", mounted
    ) as server:
        eventually(lambda: is_ready(server.health))

        def answers_as(authority):
            try:
                return Direct(sandbox, server.port, authority).post("/healthz", None, method="GET")[0] == 200
            except OSError:
                return False

        (mounted / "tls.crt").write_bytes((second.issue(HOST) / "tls.crt").read_bytes())
        eventually(lambda: "certificate not loaded" in server.log.read_text())
        assert (answers_as(first), answers_as(second)) == (True, False)

        second.issue(HOST, into=mounted)
        eventually(lambda: answers_as(second))
    assert bundles(cluster) == before


def test_the_cert_manager_overlay_mounts_its_secret_and_asks_for_the_bundle(cluster):
    built = {
        (each["kind"], each["metadata"]["name"]): each
        for each in yaml.safe_load_all(cluster.kubectl("kustomize", ROOT / "certs").must())
    }

    certificate, deployment = built["Certificate", "berth-admission"], built["Deployment", "berth-admission"]
    spec = deployment["spec"]["template"]["spec"]
    [mount] = [each for each in spec["containers"][0]["volumeMounts"] if each["name"] == "tls"]
    assert {"name": "BERTH_TLS_DIR", "value": mount["mountPath"]} in spec["containers"][0]["env"]
    assert {"name": "tls", "secret": {"secretName": certificate["spec"]["secretName"]}} in spec["volumes"]
    assert certificate["spec"]["dnsNames"] == [HOST]
    for kind in CONFIGURATIONS:
        assert built[kind, "berth"]["metadata"]["annotations"] == {
            "admissions.enforcer/disabled": "true",
            "cert-manager.io/inject-ca-from": "berth-system/berth-admission",
        }
    assert (
        cluster.dry_run(deployment | {"metadata": {"name": "trial", "namespace": "berth-system"}}).warnings
        == []
    )


def test_enforcement_off_works_while_berth_is_down_and_survives_the_manifests(cluster, sandbox):
    tenant = cluster.tenant("free")
    large = pod(tenant.namespace, small(cpu="2"), **PARKED)
    trial = objects.manifest(
        "v1",
        "Pod",
        "trial",
        "berth-system",
        spec=cluster.list("Deployment", "berth-system")[0]["spec"]["template"]["spec"],
    )
    try:
        with sandbox.down(*sandbox.replicas):
            assert cluster.dry_run(trial).ok
            assert cluster.berth("enforcement", "off").must() == "Enforcement is off\n"
            for flags in ((), ("--server-side",)):
                reapply_webhooks(cluster, *flags)
            stays(lambda: cluster.dry_run(large).ok, True, 0.5)
        status = cluster.status()
        assert (status.code, status.out.count("FAIL")) == (1, 1)
        assert status.out.startswith("FAIL  enforcement: off: ")

        cluster.berth("enforcement", "observe").must()
        eventually(lambda: "Observe mode" in "".join(cluster.dry_run(large).warnings))
        assert cluster.status().must().startswith("ok    enforcement: observe")
        assert cluster.berth("enforcement").must() == "observe\n"
    finally:
        cluster.berth("enforcement", "on").must()
    assert cluster.post(large).code == 403


def test_a_background_task_that_dies_takes_the_health_check_with_it(cluster, sandbox):
    sabotage = (
        "import asyncio, berth.controller.finalizers as f, berth.cli.main as m\n"
        "async def run(self): raise RuntimeError('sabotage')\n"
        "f.Finalizers.run = run\n"
        "m.app()"
    )
    command = [
        sys.executable,
        "-c",
        sabotage,
        "serve",
        "controller",
        "--health-listen=127.0.0.1:0",
    ]

    with sandbox.down("controller", by=signal.SIGTERM):
        result = run(command, cluster.kubeconfig_for("berth-controller", "berth-system"))
        assert not cluster.get("Lease", "berth-controller", "berth-system")["spec"].get("holderIdentity")

    last = json.loads(result.err.splitlines()[-1])
    assert (result.code, last["msg"]) == (1, "a background task died")
    assert "RuntimeError: sabotage" in last["traceback"]


@pytest.mark.parametrize("source", ["in the cluster", "exec plugin"])
def test_credentials_are_refreshed_after_a_401_and_as_they_age(cluster, tmp_path, monkeypatch, source):
    token, namespace = tmp_path / "token", cluster.namespace()
    token.write_text("expired")
    if source == "exec plugin":
        script = (
            "import json, sys; print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1', "
            "'kind': 'ExecCredential', 'status': {'token': open(sys.argv[1]).read()}}))"
        )
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", script, str(token)],
        }
        target = credentials.Target(str(cluster.kubeconfig_for("x", namespace, {"exec": plugin})))
    else:
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", cluster.session.verify)
        monkeypatch.delenv("KUBECONFIG", raising=False)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
        target = credentials.Target()

    async def identities():
        async with connect(target) as client:
            for account in (("default", namespace), ("berth-admission", "berth-system")):
                token.write_text(cluster.token(*account))
                reply = await client.request(
                    "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"spec": {}}
                )
                yield json.loads(reply)["status"]["userInfo"]["username"].rpartition(":")[2]
                monkeypatch.setattr(credentials, "REFRESH_SECONDS", 0)

    async def collect():
        return [each async for each in identities()]

    assert asyncio.run(collect()) == ["default", "berth-admission"]


def test_commands_find_the_cluster_as_kubectl_does(cluster, tmp_path):
    other = json.loads(cluster.kubeconfig_for("default", "default").read_text())
    (tmp_path / "other").write_text(json.dumps(other))
    both = f"{cluster.kubeconfig}:{tmp_path / 'missing'}:{tmp_path / 'other'}"

    assert berth("account", "list", kubeconfig=both).code == 0
    assert "forbidden" in berth("--context=test", "account", "list", kubeconfig=both).failure()
    assert berth("account", "list", "--kubeconfig", cluster.kubeconfig).code == 0
    assert "no kubeconfig at" in berth("account", "list").failure(2)
    assert "cannot use the kubeconfig" in berth(
        "account", "list", "--context=absent", kubeconfig=both
    ).failure(2)
    broken = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}}
    assert "exec plugin gave no credentials" in berth(
        "account", "list", kubeconfig=cluster.kubeconfig_for("x", "default", broken)
    ).failure(2)


def test_a_kubeconfigs_impersonation_is_sent_as_kubectl_sends_it(cluster):
    namespace = cluster.namespace()
    strong = json.loads(cluster.user(namespace, cluster_roles=["cluster-admin"]).kubeconfig.read_text())
    weak = {"as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/team": ["c", "d"]}}

    def kubeconfig(keys):
        return cluster.kubeconfig_for("x", namespace, strong["users"][0]["user"] | keys)

    async def identity():
        async with connect(credentials.Target(str(kubeconfig(weak)))) as client:
            assert await client.authorization() == {}
            return await client.request(
                "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"spec": {}}
            )

    assert json.loads(asyncio.run(identity()))["status"]["userInfo"] == {
        "username": "ann",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"x.io/team": ["c", "d"]},
    }
    assert 'User "ann" cannot list' in berth("account", "list", kubeconfig=kubeconfig(weak)).failure()
    for keys, cause in (
        ({"as-groups": ["a"]}, "need as, the user to impersonate"),
        ({"as": "ann", "as-groups": "a"}, "must be a list"),
        ({"as": " "}, "cannot be sent as Impersonate-User"),
    ):
        assert cause in berth("account", "list", kubeconfig=kubeconfig(keys)).failure(2)
