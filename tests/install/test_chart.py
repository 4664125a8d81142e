"""What the Helm chart and kustomize render, with no cluster."""

import os
import shutil

import pytest
import yaml

from berth.install.manifests import WEBHOOK_KINDS, find, name_of, pod_spec, settings_of
from berth.install.settings import INSTALLABLE
from berth.runtime.shipped import shipped
from tests.harness.cluster import EXAMPLES, ROOT, berth, run
from tests.harness.helm import CHART, helm
from tests.harness.local_node import control_plane_programs

DIGEST = f"sha256:{'0' * 64}"
CA = "-----BEGIN CERTIFICATE-----\n"


@pytest.fixture
def template(tmp_path):
    def call(namespace="berth-system", version="1.34.3", **values):
        flags = ["-n", namespace, "--kube-version", version, "-f-"]
        return helm("template", "berth", CHART, *flags, home=tmp_path, stdin=values)

    return call


@pytest.fixture
def render(template):
    return lambda *where, **values: list(filter(None, yaml.safe_load_all(template(*where, **values).must())))


@pytest.fixture
def kustomize(tmp_path):
    def build(base, **fields):
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": [here(base)], **fields}))
        built = run([control_plane_programs() / "kubectl", "kustomize", tmp_path]).must()
        return list(yaml.safe_load_all(built))

    def here(folder):
        return os.path.relpath(ROOT / folder, tmp_path)

    build.relocated = {"namespace": "platform", "transformers": [here("manifests/relocate")]}
    return build


def comparable(manifests):
    """By name, without what only one of the tools has."""
    found = {}
    for manifest in manifests:
        annotations = manifest["metadata"].pop("annotations", {})
        if manifest["kind"].startswith(("Plan", "ValidatingAdmissionPolicy", "FlowSchema", "PriorityLevel")):
            # Kustomize does not know that these have no namespace. The API server ignores it.
            manifest["metadata"].pop("namespace", None)
        if manifest["kind"] != "Namespace" and manifest["metadata"]["name"] != "berth-uninstall":
            kept = {key: value for key, value in annotations.items() if not key.startswith("helm.sh/")}
            found[name_of(manifest)] = (manifest, kept)
    return found


def without_plans(manifests):
    """A tool that applies a render again and again would reset them."""
    return [manifest for manifest in manifests if manifest["kind"] != "Plan"]


def pods(manifests):
    return {
        each["metadata"]["name"]: pod_spec(each)
        for each in manifests
        if each["kind"] in ("Deployment", "Job")
    }


@pytest.mark.parametrize("namespace", ["berth-system", "platform", "123"])
def test_by_default_the_chart_is_the_shipped_manifests(render, namespace):
    assert comparable(render(namespace)) == comparable(without_plans(shipped(namespace)))


def test_kustomize_moves_every_mention_of_the_namespace(kustomize):
    assert comparable(kustomize("manifests", **kustomize.relocated)) == comparable(
        without_plans(shipped("platform"))
    )


def test_install_refuses_a_kustomization_that_moved_only_the_objects(kustomize):
    half_moved = kustomize("manifests", namespace="platform")

    assert "needs `transformers:" in berth("install", "-f-", "--dry-run", stdin=half_moved).failure(2)


def test_with_cert_manager_the_chart_is_the_certs_kustomization(render, kustomize):
    built = kustomize("certs", **kustomize.relocated)
    rendered = render("platform", certificates={"source": "cert-manager"})

    # Kustomize puts the items that a patch adds first.
    for spec in (pods(built)["berth-admission"], pods(rendered)["berth-admission"]):
        for items in (spec["volumes"], spec["containers"][0]["env"], spec["containers"][0]["volumeMounts"]):
            items.sort(key=lambda item: item["name"])
    assert comparable(rendered) == comparable(built)


def test_a_render_is_stable_and_holds_no_key(template):
    first = template().must()

    assert first == template().must()
    assert "kind: Secret" not in first
    assert "caBundle" not in first


def test_images_placement_and_openshift_reach_every_pod(render):
    placement = {
        "nodeSelector": {"pool": "infra"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    sized = placement | {"replicas": 3, "resources": {"limits": {"memory": "2Gi"}}}
    rendered = render(
        "berth-system",
        "v1.31.4-eks-2d5f260",
        image={"repository": "mirror:5000/berth", "digest": DIGEST},
        imagePullSecrets=[{"name": "mirror"}],
        openshift=True,
        **dict.fromkeys(("admission", "scheduler", "controller"), sized),
    )

    assert len(pods(rendered)) == 4
    for spec in pods(rendered).values():
        assert spec["containers"][-1]["image"] == f"mirror:5000/berth@{DIGEST}"
        assert spec["containers"][0]["resources"]["limits"] == {"memory": "2Gi"}
        assert spec["imagePullSecrets"] == [{"name": "mirror"}]
        assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "infra"}
        assert (spec["tolerations"], spec["affinity"]) == (placement["tolerations"], placement["affinity"])
        assert spec["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    assert [each["spec"]["replicas"] for each in rendered if each["kind"] == "Deployment"] == [3, 3, 3]
    assert (
        pods(rendered)["berth-scheduler"]["containers"][0]["image"]
        == "registry.k8s.io/kube-scheduler:v1.31.4"
    )


def test_host_networking_settings_and_a_certificate_of_ones_own(render):
    rendered = render(
        admission={"hostNetwork": True, "port": 9443, "healthPort": 9080},
        controller={"kubeletCaConfigMap": "kubelets"},
        settings={"alertThreshold": 90, "usageInterval": "5m"},
        certificates={"source": "secret", "secretName": "mine", "ca": CA},
    )

    admission, controller = pods(rendered)["berth-admission"], pods(rendered)["berth-controller"]
    assert (admission["hostNetwork"], admission["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert [port["containerPort"] for port in admission["containers"][0]["ports"]] == [9443, 9080]
    assert settings_of(admission["containers"][0]) == {
        "BERTH_NAMESPACE": "berth-system",
        "BERTH_LOG_LEVEL": "info",
        "BERTH_ALERT_THRESHOLD": "90",
        "BERTH_USAGE_INTERVAL": "5m",
        "BERTH_LISTEN": ":9443",
        "BERTH_HEALTH_LISTEN": ":9080",
        "BERTH_TLS_DIR": "/etc/berth/tls",
    }
    assert {"name": "tls", "secret": {"secretName": "mine"}} in admission["volumes"]
    assert controller["volumes"] == [{"name": "kubelet-ca", "configMap": {"name": "kubelets"}}]
    assert settings_of(controller["containers"][0])["BERTH_KUBELET_CA"] == "/etc/berth/kubelet/ca.crt"
    for kind in WEBHOOK_KINDS:
        assert all(hook["clientConfig"]["caBundle"] for hook in find(rendered, kind, "berth")["webhooks"])


@pytest.mark.parametrize("version", ["1.34", "v1.34", "v1.34.0+k3s1"])
def test_the_schedulers_image_always_has_a_tag(render, version):
    scheduler = pods(render("berth-system", version))["berth-scheduler"]["containers"][0]

    assert scheduler["image"] == "registry.k8s.io/kube-scheduler:v1.34.0"


def test_the_scheduler_can_be_told_to_emulate(render):
    scheduler = pods(render(scheduler={"emulatedVersion": "1.33"}))["berth-scheduler"]["containers"][0]

    assert scheduler["args"][-1] == "--emulated-version=1.33"


@pytest.mark.parametrize("enabled", [True, False])
def test_a_parent_chart_switches_it_with_enabled(tmp_path, enabled):
    parent = tmp_path / "platform"
    shutil.copytree(CHART, parent / "charts" / "berth")
    dependency = {"name": "berth", "version": "*", "condition": "berth.enabled"}
    chart = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (parent / "Chart.yaml").write_text(yaml.safe_dump(chart))

    rendered = helm("template", parent, "-f-", home=tmp_path, stdin={"berth": {"enabled": enabled}}).must()

    assert ("name: berth-admission" in rendered) == enabled


@pytest.mark.parametrize("spell", [lambda number: number, str], ids=["number", "text"])
def test_the_servers_read_settings_as_the_numbers_that_were_given(render, spell):
    given = {
        "alertThreshold": 92.5,
        "meteringInterval": 600,
        "statementMonths": 1200,
        "usageInterval": 2_592_000,
    }
    rendered = render(settings={name: spell(number) for name, number in given.items()})

    variables = settings_of(pods(rendered)["berth-controller"]["containers"][0])
    names = ("ALERT_THRESHOLD", "METERING_INTERVAL", "STATEMENT_MONTHS", "USAGE_INTERVAL")
    assert [INSTALLABLE[f"BERTH_{name}"].read(variables) for name in names] == list(given.values())


def test_labels_and_variables_reach_every_pod_and_no_selector(render):
    labels = {"example.com/team": "platform", "audited": "true"}
    variables = [
        {"name": "NO_PROXY", "value": "a, b"},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    rendered = render(podLabels=labels, extraEnv=variables)

    specs = [manifest["spec"] for manifest in rendered if manifest["kind"] in ("Deployment", "Job")]
    assert len(specs) == 4
    for spec in specs:
        assert spec["template"]["metadata"]["labels"].items() >= labels.items()
        assert "audited" not in str(spec.get("selector"))
        for container in spec["template"]["spec"]["containers"]:
            assert [variable for variable in container["env"] if variable in variables] == variables


def test_parts_can_be_left_out_and_monitoring_added(render):
    off = {"enabled": False}
    rendered = render(
        scheduler=off, plans=off, networkPolicy=off, monitoring={"enabled": True, "labels": {"a": "b"}}
    )

    names = set(map(name_of, rendered))
    assert (
        not {
            "Deployment/berth-scheduler",
            "ClusterRoleBinding/berth-extender",
            "ClusterRoleBinding/berth-first-plans",
            "NetworkPolicy/berth",
        }
        & names
    )
    rules = find(rendered, "PrometheusRule", "berth")
    assert rules["spec"] == yaml.safe_load((EXAMPLES / "monitoring" / "rules.yaml").read_bytes())
    assert (
        rules["metadata"]["labels"]
        == find(rendered, "PodMonitor", "berth")["metadata"]["labels"]
        == {"a": "b"}
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"admision": {}}, "admision"),
        ({"settings": {"strategy": "tight"}}, "strategy"),
        ({"settings": {"statementMonths": "many"}}, "statementMonths"),
        ({"settings": {"statementMonths": 0}}, "statementMonths"),
        ({"settings": {"statementMonths": "1201"}}, "statementMonths"),
        ({"settings": {"meteringInterval": "11m"}}, "meteringInterval"),
        ({"settings": {"meteringInterval": 601}}, "meteringInterval"),
        ({"settings": {"usageInterval": "999999999h"}}, "usageInterval"),
        ({"settings": {"alertThreshold": "5"}}, "alertThreshold"),
        ({"settings": {"schedulerName": "a..b"}}, "schedulerName"),
        ({"scheduler": {"emulatedVersion": 1.3}}, "emulatedVersion"),
        ({"podLabels": {"app.kubernetes.io/name": "mine"}}, "podLabels"),
        ({"extraEnv": [{"name": "BERTH_NAMESPACE", "value": "other"}]}, "extraEnv"),
        ({"image": {"digest": "abc"}}, "digest"),
        ({"certificates": {"source": "secret", "ca": CA}}, "secretName"),
    ],
)
def test_a_bad_value_is_refused_by_name(template, values, cause):
    assert cause in template(**values).failure()
