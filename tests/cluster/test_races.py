"""Quota under concurrent requests, with three replicas."""

import threading

import pytest

from tests.harness.load import at_once, codes, pod_writer
from tests.harness.objects import PARKED, pod, small
from tests.harness.servers import other_webhook
from tests.harness.waiting import becomes, eventually


def burst(cluster, tenant, count):
    user = pod_writer(cluster)
    pods = [pod(tenant.namespaces[number % 3], small(), **PARKED) for number in range(count)]
    return codes(at_once(user.post, pods))


def existing(cluster, tenant):
    return sum(len(cluster.list("Pod", each)) for each in tenant.namespaces)


@pytest.mark.large
def test_of_400_racing_creates_exactly_the_128_that_fit_exist(cluster, sandbox):
    tenant = cluster.capped(namespaces=3, cpu="1280m")
    before = [sandbox.metric("berth_decisions_total", each) for each in sandbox.replicas]

    assert burst(cluster, tenant, 400) == {201: 128, 403: 272}

    assert existing(cluster, tenant) == 128
    becomes(lambda: cluster.used_cpu(tenant), "1280m")
    after = [sandbox.metric("berth_decisions_total", each) for each in sandbox.replicas]
    assert [new > old for old, new in zip(before, after, strict=True)] == [True] * 3


@pytest.mark.large
def test_400_racing_creates_that_just_fit_all_succeed(cluster):
    tenant = cluster.capped(namespaces=3, cpu="4")

    assert burst(cluster, tenant, 400) == {201: 400}

    becomes(lambda: cluster.used_cpu(tenant), "4")


def test_a_full_account_can_replace_its_pod_at_once(cluster):
    tenant, user = cluster.tenant("free"), pod_writer(cluster)

    for number in range(40):
        # A parked pod is gone the moment it is deleted; a scheduled one goes through its kubelet.
        made = user.post(pod(tenant.namespace, **(PARKED if number % 2 else {})), retry=False).must()
        cluster.remove(made)


def test_creating_an_existing_name_charges_nothing_more(cluster):
    tenant, user = cluster.capped(cpu="20m"), pod_writer(cluster)
    same = pod(tenant.namespace, small(), **PARKED)
    user.create(same)

    assert codes(at_once(user.post, [same] * 20)) == {409: 20}

    assert user.post(pod(tenant.namespace, small(), **PARKED)).ok
    assert user.post(same).code == 409
    assert user.post(pod(tenant.namespace, small(), **PARKED)).code == 403


def test_a_create_that_another_webhook_rejected_can_be_retried_at_once(cluster):
    tenant, user = cluster.tenant("free"), pod_writer(cluster)
    same = pod(tenant.namespace, **PARKED)
    rejecting = threading.Event()

    with other_webhook(
        cluster, tenant.namespace, "Validating", lambda _: False if rejecting.is_set() else None
    ):
        rejecting.set()
        assert "other.example.com" in user.post(same).message
        eventually(lambda: cluster.intents(tenant))
        rejecting.clear()

        assert "Room is held for requests that are in flight" in user.post(pod(tenant.namespace)).refusal()
        assert user.post(same).ok


def test_of_two_resizes_that_each_fit_alone_one_wins(cluster, resizable):
    rules = [{"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]}]
    for _ in range(5):
        tenant = cluster.capped(cpu="300m")
        user = cluster.user(tenant.namespace, rules)
        pods = [cluster.running(cluster.create(pod(tenant.namespace, small(cpu="100m")))) for _ in range(2)]

        replies = at_once(lambda each, user=user: user.resize(each, cpu="200m"), pods)

        assert codes(replies) == {200: 1, 403: 1}
        becomes(lambda tenant=tenant: cluster.used_cpu(tenant), "300m")


@pytest.mark.large
def test_a_flood_of_refusals_shares_its_recounts(cluster, sandbox):
    tenant, user = cluster.tenant("free"), pod_writer(cluster)
    cluster.create(pod(tenant.namespace, **PARKED))
    becomes(lambda: cluster.used_cpu(tenant), "500m")
    before = sandbox.metric("berth_ledger_recounts_total")

    replies = at_once(user.post, [pod(tenant.namespace) for _ in range(300)], workers=40)

    recounts = sandbox.metric("berth_ledger_recounts_total") - before
    assert codes(replies) == {403: 300}
    assert 0 < recounts < 300
