"""The real Helm."""

import asyncio
import os
from functools import cache

from berth.sandbox.control_plane import fetch_packages
from tests.harness.cluster import ROOT, run

CHART = ROOT / "manifests" / "chart"


@cache
def _program():
    return asyncio.run(fetch_packages("helm", ["kubernetes-helm >=4,<5"])) / "helm"


def helm(*arguments, home, kubeconfig=os.devnull, stdin=None):
    folders = dict.fromkeys(
        ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"), str(home)
    )
    return run([_program(), *arguments], kubeconfig, stdin, **folders)
