"""`berth account`."""

import pytest

from tests.harness import objects
from tests.harness.objects import ACCOUNT, PARKED, container, pod, small, unique
from tests.harness.waiting import becomes, eventually


@pytest.fixture
def name(cluster):
    return cluster.adopt(objects.account(unique("account")))["metadata"]["name"]


@pytest.fixture
def admin(cluster):
    return cluster.user(cluster.namespace(), cluster_roles=["berth-admin"])


def owner(cluster, namespace):
    return cluster.get("Namespace", namespace)["metadata"]["labels"].get(ACCOUNT)


def test_create_labels_the_namespaces_and_enforces_when_they_are_empty(cluster, admin, name):
    existing, new = cluster.namespace(), cluster.adopt(objects.namespace(unique("ns")))["metadata"]["name"]

    assert admin.berth(
        "account", "create", name, "--plan=pro", "--namespace", existing, "--namespace", new
    ).must() == (
        f"Account {name} created: plan pro, mode enforce\n"
        f"Namespace {existing} labelled\n"
        f"Namespace {new} created and labelled\n"
    )

    eventually(lambda: cluster.get("ServiceAccount", "default", new))
    cluster.create(pod(new, container("main", "1", "2Gi", "10Gi"), **PARKED))
    shown = admin.berth("account", "get", name, "-ojson").json()
    assert {key: shown[key] for key in shown if key.startswith(("max", "used")) and key != "used"} == {
        "maxCpuPerContainer": 2000,
        "maxMemoryPerContainer": 4096,
        "maxDiskPerContainer": 51200,
        "maxTotalCpu": 4000,
        "maxTotalMemory": 8192,
        "maxTotalDisk": 102400,
        "usedCpu": 1000,
        "usedMemory": 2048,
        "usedDisk": 10240,
    }
    assert "cpu 1 4 2 25%" in " ".join(admin.berth("account", "get", name).must().split())
    becomes(
        lambda: f"{name} pro enforce 1/4 2Gi/8Gi" in " ".join(admin.berth("account", "list").must().split()),
        True,
    )


@pytest.mark.parametrize(("flags", "mode"), [((), "observe"), (("--mode=enforce",), "enforce")])
def test_with_pods_already_there_it_shows_their_fate_and_starts_in_observe_mode(
    cluster, admin, name, flags, mode
):
    namespace = cluster.namespace()
    for pod_name, main in (("bare", container()), ("fine", small()), ("large", small(cpu="3"))):
        cluster.create(pod(namespace, main, name=pod_name, **PARKED))

    said = admin.berth("account", "create", name, "--plan=pro", "-n", namespace, *flags).must()

    assert "Of 3 existing pod(s), if made again under enforcement, 1 would be refused and 1 changed." in said
    assert f"{namespace}/large would be refused" in said
    assert f"{namespace}/bare would be changed at /spec/containers/0/resources/" in said
    assert cluster.get("Account", name)["spec"]["mode"] == mode


def test_a_dry_run_of_a_change_shows_the_same_and_writes_nothing(cluster, admin):
    tenant = cluster.tenant("pro")
    for name in ("first", "second"):
        cluster.create(pod(tenant.namespace, name=name, **PARKED))

    said = admin.berth("account", "update", tenant.name, "--plan=free", "--dry-run").must()

    assert f"{tenant.namespace}/second would be refused" in said
    assert "first would" not in said
    assert cluster.reread(tenant.account)["spec"] == tenant.account["spec"]


def test_update_changes_what_it_is_told_and_an_empty_value_removes(cluster, admin):
    tenant = cluster.tenant("pro", overrides={"total": {"pods": 3}}, defaultResourceLimit="old")
    flags = [
        "--override=total.cpu=6",
        "--rule=app=a,tier=b:small",
        "--allowed-limit=small",
        "--default-limit=",
    ]

    admin.berth("account", "update", tenant.name, *flags, "--remove-namespace", tenant.namespace).must()

    assert cluster.reread(tenant.account)["spec"] == {
        "plan": "pro",
        "mode": "enforce",
        "overrides": {"total": {"cpu": "6", "pods": 3}},
        "resourceLimitRules": [
            {"selector": {"matchLabels": {"app": "a", "tier": "b"}}, "resourceLimit": "small"}
        ],
        "allowedResourceLimits": ["small"],
    }
    assert owner(cluster, tenant.namespace) is None


def test_a_limit_that_pods_would_not_find_gives_a_warning(cluster, admin, name):
    namespace, shared = cluster.namespace(), cluster.limit()
    cluster.create(objects.limit("own", namespace))

    def warnings(*arguments):
        done = admin.berth("account", *arguments)
        done.must()
        return [line.partition(" in the namespaces")[0] for line in done.err.splitlines()]

    assert warnings("create", name, "-n", namespace, "--default-limit=typo", "--rule=a=b:gone") == [
        "warning: ResourceLimit 'gone', named by rule 1 of the Account, was not found",
        "warning: ResourceLimit 'typo', named by the Account's defaultResourceLimit, was not found",
    ]
    assert warnings("update", name, "--default-limit=own", f"--rule=a=b:{shared}") == []
    # With a list of allowed limits, only the shared namespaces are searched.
    assert warnings(
        "update", name, "--default-limit=", f"--allowed-limit={shared}", "--allowed-limit=own"
    ) == ["warning: ResourceLimit 'own', named by the Account's allowedResourceLimits, was not found"]


def test_mistakes_are_refused_with_nothing_half_done(cluster, admin, name):
    other, free = cluster.tenant("free"), cluster.namespace()
    cluster.create(pod(free, small(cpu="1"), **PARKED))

    def create(*flags):
        return admin.berth("account", "create", name, "-n", free, *flags)

    # Earlier tests may have left Plans of their own on the shared cluster.
    plans = create("--plan=gold").failure().partition("there is no Plan 'gold'; the plans are ")[2]
    assert {"enterprise", "free", "pro"} <= set(plans.strip().split(", "))
    assert f"belongs to the account '{other.name}'; --move" in create("-n", other.namespace).failure()
    assert "kube-system cannot belong" in create("-n", "kube-system").failure()
    assert "total cannot cap cpus" in create("--override=total.cpus=1").failure()
    assert "'lots' is not a quantity" in create("--override=total.cpu=lots").failure(2)
    for size in ("total.memory", "defaults.disk"):
        assert f"the override {size}: 16 is under 1Mi" in create(f"--override={size}=16").failure(2)
    assert (
        "give --mode enforce or --mode observe"
        in admin.berth("account", "update", other.name, "-n", free).failure()
    )
    assert (cluster.get("Account", name), owner(cluster, free)) == (None, None)

    create("-n", other.namespace, "--move").must()
    assert owner(cluster, other.namespace) == name


def test_delete_leaves_no_namespace_without_its_account_by_accident(cluster, admin):
    tenant = cluster.tenant()

    assert (
        f"still has the namespaces {tenant.namespace}"
        in admin.berth("account", "delete", tenant.name).failure()
    )
    assert "deletionTimestamp" not in cluster.reread(tenant.account)["metadata"]

    admin.berth("account", "delete", tenant.name, "--force").must()
    assert (cluster.reread(tenant.account), owner(cluster, tenant.namespace)) == (None, None)
    assert "there is no Account" in admin.berth("account", "get", tenant.name).failure()
