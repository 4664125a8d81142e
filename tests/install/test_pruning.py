"""The Plans of 0.2.0 outlast an upgrade by a tool that deletes what the new manifests lack."""

import re
import shlex
import shutil

import pytest
import yaml

from tests.harness import objects
from tests.harness.cluster import ROOT, run
from tests.harness.helm import CHART, helm
from tests.harness.local_node import bare_cluster, control_plane_programs
from tests.harness.releases import PREVIOUS_RELEASE, check_out
from tests.harness.waiting import becomes, eventually

pytestmark = pytest.mark.faults

MANIFESTS = ROOT / "manifests"
POLICIES = yaml.safe_load_all((MANIFESTS / "policies.yaml").read_text())
GUARD = [item for item in POLICIES if item["metadata"]["name"] == "berth-unpruned-plans"]
EDIT = {"spec": {"total": {"cpu": "9"}, "prices": {"currency": "USD", "perMonth": "29"}}}
# Selects every Plan that was ever applied, as `--prune` with a label or `--all` does.
BY_ANNOTATION = ("--all", "--prune-allowlist=berth.mcp/v1/Plan")
BY_APPLY_SET = ("--applyset=berth", "--namespace=default")


def only_plans(chart, copy):
    """A copy of the chart without the servers, which have no node to run on."""
    shutil.copytree(chart, copy)
    for file in (copy / "templates").rglob("*.*"):
        if file.name not in ("_helpers.tpl", "crds.yaml", "plans.yaml"):
            file.unlink()
    return copy


def test_helm_and_kubectl_prune_no_plan(tmp_path):
    previous = check_out(PREVIOUS_RELEASE, tmp_path) / "manifests"
    (new := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(GUARD))
    steps = (ROOT / "CHANGELOG.md").read_text().replace("\\\n", "")
    with bare_cluster(tmp_path) as cluster:

        def plans():
            return {plan["metadata"]["uid"]: plan["spec"] for plan in cluster.list("Plan")}

        def edited():
            cluster.patch(objects.plan("pro"), EDIT).must()
            return plans()

        def release(verb, chart):
            copy = only_plans(chart, tmp_path / verb)
            # With nothing else to create, Helm would come to the Plans before their CRD is served.
            helm(verb, "berth", copy, "--wait", home=tmp_path, kubeconfig=cluster.kubeconfig).must()

        def sync(file, *flags):
            command = [control_plane_programs() / "kubectl", "apply", "--prune", "-f", file, *flags]
            return run(command, cluster.kubeconfig, KUBECACHEDIR=str(tmp_path), KUBECTL_APPLYSET="true")

        release("install", previous / "chart")
        before = edited()
        release("upgrade", CHART)
        assert (plans(), len(before)) == (before, 3)

        cluster.kubectl("delete", "plans.berth.mcp", "--all").must()
        for pruning in (BY_ANNOTATION, BY_APPLY_SET):
            sync(previous / "plans.yaml", *pruning).must()
            before = edited()
            cluster.kubectl("apply", "-f", new).must()
            eventually(lambda: not cluster.delete(objects.plan("pro"), dryRun=["All"]).ok)

            assert "a sync may not prune this Plan" in sync(new, *pruning).failure()
            for step in re.findall(r"kubectl (\w+ plans.berth.mcp free pro enterprise .*)", steps):
                cluster.kubectl(*shlex.split(step)).must()
            sync(new, *pruning).must()
            assert plans() == before


def test_what_a_sync_applies_has_no_plan_to_reset(tmp_path):
    built = run([control_plane_programs() / "kubectl", "kustomize", MANIFESTS])
    for manifests in (built, helm("template", CHART, home=tmp_path)):
        kinds = {item["kind"] for item in yaml.safe_load_all(manifests.must()) if item}
        assert kinds & {"Plan", "Deployment"} == {"Deployment"}


def test_a_purge_takes_the_plans_that_no_sync_may_prune(tmp_path):
    with bare_cluster(tmp_path) as cluster:
        for name in ("namespace", "crds", "plans"):
            eventually(lambda name=name: cluster.kubectl("apply", "-f", MANIFESTS / f"{name}.yaml").must())
        # Under another name, it stays in force, as the real one does for a moment after it is deleted.
        for item in yaml.safe_load_all(yaml.safe_dump_all(GUARD).replace("berth-unpruned", "lingering")):
            cluster.create(item)
        eventually(lambda: not cluster.delete(objects.plan("pro"), dryRun=["All"]).ok)

        cluster.berth("uninstall", "--purge").must()

        becomes(lambda: cluster.list("CustomResourceDefinition"), [])
