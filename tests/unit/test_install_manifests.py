"""What `berth install` makes of manifests, and of what is installed already."""

import copy

import pytest

from berth.install.install import keep_scheduler_image, keep_settings
from berth.install.live import version_warning
from berth.install.manifests import (
    SERVERS,
    WEBHOOK_KINDS,
    at_version,
    configured,
    find,
    pod_spec,
    scheduler_container,
    server_container,
    settings_of,
)
from berth.runtime.shipped import shipped
from tests.harness.cluster import berth

SHIPPED = shipped()
DIGEST = f"sha256:{'0' * 64}"


@pytest.fixture
def manifests():
    return copy.deepcopy(SHIPPED)


def deployment(manifests, server):
    return find(manifests, "Deployment", SERVERS[server])


def container(manifests, server):
    return server_container(deployment(manifests, server), server)


def installed(manifests):
    return {SERVERS[server]: deployment(manifests, server) for server in SERVERS}


def dry_run(manifests):
    return berth("install", "-f-", "--image=mine:1", "--dry-run", "-ojson", stdin=manifests)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("registry.k8s.io/kube-scheduler:v1.31.0", "registry.k8s.io/kube-scheduler:v1.34.3"),
        ("mirror:5000/x", "mirror:5000/x:v1.34.3"),
        ("mirror:5000/x:v1.33.1", "mirror:5000/x:v1.34.3"),
        (f"mirror:5000/x@{DIGEST}", None),
        (f"x:v1.33.1@{DIGEST}", None),
        ("mirror/x:v1.33.1-fips", None),
    ],
)
def test_the_schedulers_tag_follows_the_cluster_unless_the_image_is_pinned(image, expected):
    assert at_version(image, "v1.34.3") == (expected or image)


def test_renamed_containers_are_found_and_the_webhooks_opt_out_of_aks(manifests):
    for server in SERVERS:
        for each in pod_spec(deployment(manifests, server))["containers"]:
            each["name"] += "-renamed"

    printed = dry_run(manifests).json()["items"]

    assert [container(printed, server)["image"] for server in SERVERS] == ["mine:1"] * 3
    for kind in WEBHOOK_KINDS:
        assert find(printed, kind, "berth")["metadata"]["annotations"] == {
            "admissions.enforcer/disabled": "true"
        }


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda items: items.remove(deployment(items, "controller")),
            "no Deployment called berth-controller",
        ),
        (
            lambda items: pod_spec(deployment(items, "extender"))["containers"].pop(0),
            "no container that runs kube-scheduler",
        ),
        (lambda items: container(items, "admission").pop("image"), "containers[0].image"),
        (lambda items: items[0].pop("metadata"), "metadata"),
    ],
)
def test_manifests_that_lack_a_part_are_refused_by_name(manifests, spoil, cause):
    spoil(manifests)

    assert cause in dry_run(manifests).failure(2)


def test_the_operators_manifests_win_over_earlier_settings(manifests):
    earlier = configured(SHIPPED, variables={"BERTH_SHARED_NAMESPACES": "old", "BERTH_ALERT_THRESHOLD": "90"})
    container(manifests, "admission")["env"].append({"name": "BERTH_SHARED_NAMESPACES", "value": "new"})

    keep_settings(manifests, installed(earlier), [], is_own=True)

    for server, shared in (("admission", "new"), ("controller", "old")):
        assert settings_of(container(manifests, server)) == {
            "BERTH_NAMESPACE": "berth-system",
            "BERTH_LOG_LEVEL": "info",
            "BERTH_SHARED_NAMESPACES": shared,
            "BERTH_ALERT_THRESHOLD": "90",
        }


def test_a_chosen_scheduler_image_outlasts_upgrades_until_it_is_withdrawn():
    # As kubectl left it, with no record of the choice.
    running = configured(SHIPPED, scheduler_image="mirror:5000/s:v1.33.2")

    def install(version, given=None, is_own=False):
        nonlocal running
        manifests = configured(SHIPPED, scheduler_version=version)
        keep_scheduler_image(manifests, installed(running), given, version, is_own=is_own)
        running = manifests
        return scheduler_container(deployment(running, "extender"))["image"]

    assert install("v1.34.3") == install("v1.34.4", is_own=True) == "mirror:5000/s:v1.33.2"
    assert install("v1.35.0") == "mirror:5000/s:v1.35.0"
    assert install("v1.35.0", f"s@{DIGEST}") == install("v1.37.0") == f"s@{DIGEST}"
    assert install("v1.37.0", "") == install("v1.37.0") == "registry.k8s.io/kube-scheduler:v1.37.0"


def test_only_a_kubernetes_newer_than_berth_was_written_for_gets_a_warning():
    for version in ("v1.31.4", "v1.34.3", "v1.37.12", "unknown"):
        assert version_warning(version) is None
    for version in ("v1.38.0", "v1.100.0"):
        assert f"1.31 to 1.37, and this cluster has {version}" in version_warning(version)
