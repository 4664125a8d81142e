"""Installing while the API server emulates the version before its own, as in a two-step upgrade."""

import re

import pytest

from berth.install import install
from berth.runtime.shipped import shipped
from berth.sandbox.control_plane import free_ports
from tests.harness import objects
from tests.harness.cluster import ROOT, run
from tests.harness.helm import CHART, helm
from tests.harness.local_node import control_plane_programs, empty_cluster
from tests.harness.objects import pod, small

pytestmark = pytest.mark.faults


def test_the_scheduler_starts_and_places_a_pod(tmp_path, monkeypatch):
    if not re.search(r"v1\.34\.", run([control_plane_programs() / "kube-apiserver", "--version"]).must()):
        pytest.skip("of the sandbox's schedulers, only 1.34 needs an API that the version before it lacks")
    with empty_cluster(tmp_path, {"berth:1": ROOT}, emulating="1.33") as node:
        cluster, port = node.cluster, free_ports(1)[0]
        monkeypatch.setattr(install, "shipped", lambda namespace: node.adapted(shipped(namespace), port))
        rendered = helm("template", CHART, "--dry-run=server", home=tmp_path, kubeconfig=cluster.kubeconfig)
        assert "- --emulated-version=1.33\n" in rendered.must()

        cluster.berth("install", "--image=berth:1", "--timeout=90s").must()

        cluster.create(objects.resource_set("licences", seat=1))
        cluster.placed(cluster.create(pod(cluster.namespace(), small(asks={"seat": 1}))))
