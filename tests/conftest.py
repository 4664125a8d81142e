import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness")

from tests.harness.cluster import Cluster  # noqa: E402
from tests.harness.sandbox import started  # noqa: E402

# The control planes then collect garbage less often. `make bench` leaves them at Go's default.
os.environ["GOGC"] = "400"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--test-cluster",
        type=Path,
        metavar="KUBECONFIG",
        help="run the portable tests against this cluster, which has Berth installed, instead of a sandbox",
    )
    parser.addoption("--rewrite-json-page", action="store_true", help="as `make generate-json` does")
    parser.addoption("--soak-seed", type=int, help="the soak test's seed; a new one unless given")
    parser.addoption("--soak-minutes", type=float, default=1, help="how long its traffic and faults go on")


def pytest_collection_modifyitems(config, items):
    """Tests that are not portable control processes, add fake nodes, or change the whole cluster."""
    if config.getoption("--test-cluster"):
        others = [each for each in items if not each.get_closest_marker("portable")]
    else:
        others = [each for each in items if each.get_closest_marker("kubelet")]
    config.hook.pytest_deselected(items=others)
    items[:] = [each for each in items if each not in others]


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("sandbox"),
        "--replicas=3",
        BERTH_USAGE_INTERVAL="1h",
        BERTH_METERING_INTERVAL="2s",
    ) as running:
        yield running
        for name in running.health:
            assert running.bugs(name) == [], f"{name} logged a bug"


@pytest.fixture(scope="session")
def shared_cluster(request, tmp_path_factory):
    if kubeconfig := request.config.getoption("--test-cluster"):
        return Cluster(kubeconfig.resolve(), tmp_path_factory.mktemp("scratch"))
    return request.getfixturevalue("sandbox").cluster


@pytest.fixture
def cluster(shared_cluster, request):
    yield shared_cluster
    shared_cluster.clean_up(namespaces=bool(request.config.getoption("--test-cluster")))


@pytest.fixture
def resizable(cluster):
    if cluster.minor < 33:
        pytest.skip("pods/resize is off before Kubernetes 1.33")


@pytest.fixture
def pod_level(cluster):
    if cluster.minor < 34:
        pytest.skip("pod-level resources are off before Kubernetes 1.34")
