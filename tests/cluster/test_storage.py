"""`total.storage` caps an account's volume claims."""

import pytest

from tests.harness import objects
from tests.harness.load import at_once, codes
from tests.harness.objects import (
    ACCOUNT,
    PARKED,
    claim,
    ephemeral_volume,
    manifest,
    owned_by,
    pod,
    small,
    unique,
    workload,
)
from tests.harness.waiting import becomes, eventually

HELD = {"metadata": {"finalizers": ["example.com/hold"]}}


def storage(cluster, tenant):
    return cluster.used(tenant).get("storage", "0")


def with_ephemeral_claim(cluster, tenant, size):
    made = cluster.create(pod(tenant.namespace, small(), volumes=[ephemeral_volume("tmp", size)], **PARKED))
    name = f"{made['metadata']['name']}-tmp"
    return made, eventually(lambda: cluster.get("PersistentVolumeClaim", name, tenant.namespace))


@pytest.fixture
def growing(cluster):
    """Makes a claim that is bound, which a claim must be to grow."""
    name = unique("class")
    cluster.own(
        manifest(
            "storage.k8s.io/v1", "StorageClass", name, provisioner="example.com/x", allowVolumeExpansion=True
        )
    )

    def make(namespace, size):
        made = cluster.create(claim(namespace, size, name))
        becomes(lambda: cluster.reread(made)["status"]["phase"], "Bound")
        return made

    return make


def expand(cluster, made, size):
    return cluster.patch(made, {"spec": {"resources": {"requests": {"storage": size}}}})


def test_free_refuses_a_large_claim_with_its_figures(cluster):
    tenant = cluster.tenant("free")

    reply = cluster.post(claim(tenant.namespace, "2Ti"))

    assert reply.refusal().startswith("Insufficient storage quota. Available: 5Gi, Requested: 2Ti. ")
    assert "exceeded quota" in reply.message
    assert [(each["reason"], each["field"]) for each in reply.body["details"]["causes"]] == [
        ("quota", "storage")
    ]
    assert cluster.post(claim(tenant.namespace, "5Gi")).ok
    becomes(lambda: storage(cluster, tenant), "5Gi")


def test_of_40_claims_racing_over_two_namespaces_exactly_the_10_that_fit_exist(cluster):
    tenant = cluster.capped(namespaces=2, storage="10Gi")

    replies = at_once(cluster.post, [claim(each, "1Gi") for each in tenant.namespaces * 20])

    assert codes(replies) == {201: 10, 403: 30}
    becomes(lambda: storage(cluster, tenant), "10Gi")


def test_tiny_claims_are_bounded_by_number_and_an_ephemeral_one_counts_once(cluster):
    tenant = cluster.tenant("free")
    with_ephemeral_claim(cluster, tenant, "1")

    replies = at_once(cluster.post, [claim(tenant.namespace, "1") for _ in range(22)])

    assert codes(replies) == {201: 19, 403: 3}
    another = pod(tenant.namespace, small(), volumes=[ephemeral_volume("tmp", "1")])
    assert (
        cluster.post(another).refusal().startswith("Insufficient persistentvolumeclaims quota. Available: 0")
    )


def test_of_two_expansions_that_each_fit_alone_one_wins(cluster, growing):
    tenant = cluster.capped(storage="3Gi")
    claims = [growing(tenant.namespace, "1Gi") for _ in range(2)]

    replies = at_once(lambda each: expand(cluster, each, "2Gi"), claims)

    assert codes(replies) == {200: 1, 403: 1}
    becomes(lambda: storage(cluster, tenant), "3Gi")


def test_a_terminating_claim_counts_until_it_is_gone(cluster):
    tenant = cluster.tenant("free")
    first = cluster.create(claim(tenant.namespace, "5Gi"))
    cluster.patch(first, HELD).must()

    cluster.delete(first).must()
    assert cluster.post(claim(tenant.namespace, "1Gi")).code == 403

    cluster.patch(first, {"metadata": {"finalizers": None}}).must()
    assert cluster.post(claim(tenant.namespace, "5Gi")).ok


def test_a_namespace_that_joins_brings_its_claims(cluster):
    tenant, joining = cluster.tenant("free"), cluster.namespace()
    cluster.create(claim(joining, "4Gi"))

    cluster.label(objects.namespace(joining), {ACCOUNT: tenant.name}).must()

    becomes(lambda: storage(cluster, tenant), "4Gi")
    assert "Available: 1Gi" in cluster.dry_run(claim(tenant.namespace, "2Gi")).refusal()


def test_a_stateful_sets_claims_are_held_to_the_plan(cluster):
    tenant = cluster.tenant("free")
    templates = [{"metadata": {"name": "data"}, "spec": objects.claim_spec("3Gi")}]
    more = {"podManagementPolicy": "Parallel", "volumeClaimTemplates": templates, "pod_spec": PARKED}

    cluster.create(workload("StatefulSet", tenant.namespace, small(), replicas=2, **more))

    eventually(lambda: "Insufficient storage quota" in str(cluster.list("Event", tenant.namespace)))
    becomes(lambda: len(cluster.list("PersistentVolumeClaim", tenant.namespace)), 1)


def test_an_ephemeral_claim_has_its_room_in_storage_before_it_outlives_its_pod(cluster):
    tenant = cluster.capped(storage="3Gi")
    cluster.create(claim(tenant.namespace, "1Gi"))
    another = pod(tenant.namespace, small(), volumes=[ephemeral_volume("tmp", "1Gi")])

    made, its_claim = with_ephemeral_claim(cluster, tenant, "2Gi")

    becomes(lambda: (cluster.used(tenant).get("disk"), storage(cluster, tenant)), ("2049Mi", "3Gi"))
    assert "Insufficient storage quota. Available: 0" in cluster.dry_run(another).refusal()
    assert (
        "Insufficient storage" in cluster.patch(its_claim, {"metadata": {"ownerReferences": None}}).refusal()
    )
    cluster.patch(made, {"status": {"phase": "Succeeded"}}, "status").must()
    becomes(lambda: (cluster.used(tenant).get("disk"), storage(cluster, tenant)), ("0", "3Gi"))
    assert "Insufficient storage quota. Available: 0" in cluster.dry_run(another).refusal()
    assert cluster.dry_run(pod(tenant.namespace, small())).ok


def test_a_tenant_cannot_pass_its_own_claim_off_as_ephemeral(cluster):
    tenant = cluster.capped(storage="2Gi")
    own = cluster.create(claim(tenant.namespace, "1Gi", name="server-tmp"))
    volumes = [ephemeral_volume("tmp", "1Gi")]
    made = cluster.create(pod(tenant.namespace, small(), name="server", volumes=volumes, **PARKED))
    another = claim(tenant.namespace, "1Gi", name="server-other")
    another["metadata"] |= owned_by(made)

    assert "Insufficient storage" in cluster.post(another).refusal()
    assert "cannot become an ephemeral claim" in cluster.patch(own, {"metadata": owned_by(made)}).refusal()


def test_a_wildcard_role_cannot_forge_the_size_of_a_claim(cluster):
    tenant = cluster.tenant("free")
    made = cluster.create(claim(tenant.namespace, "1Gi"))
    user = cluster.user(tenant.namespace, [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])

    reply = user.patch(made, {"status": {"capacity": {"storage": "1"}}}, "status")

    assert "berth-claim-status" in reply.refusal()


def test_observe_mode_warns_of_a_claim(cluster):
    tenant = cluster.tenant("free", mode="observe")

    reply = cluster.post(claim(tenant.namespace, "6Gi"))

    assert reply.ok
    assert reply.warnings[0].startswith("Observe mode: Insufficient storage quota")


@pytest.mark.faults
def test_while_berth_is_down_only_new_and_growing_claims_of_accounts_fail(cluster, sandbox, growing):
    tenant, plain = cluster.tenant(), cluster.namespace()
    bound = growing(tenant.namespace, "1Gi")
    name, wanted = unique("volume"), claim(tenant.namespace, "1Gi")
    wanted["spec"]["volumeName"] = name
    unbound = cluster.create(wanted)
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {key: unbound["metadata"][key] for key in ("namespace", "name", "uid")},
        "csi": {"driver": "example.com", "volumeHandle": name},
    }

    try:
        with sandbox.down(*sandbox.replicas):
            assert cluster.post(claim(plain, "1Ti")).ok
            assert "failed calling webhook" in cluster.post(claim(tenant.namespace, "1Gi")).refusal(500)
            assert expand(cluster, bound, "2Gi").code == 500
            cluster.own(manifest("v1", "PersistentVolume", name, spec=volume))
            becomes(lambda: cluster.reread(unbound)["status"]["phase"], "Bound")
            cluster.remove(bound)
            cluster.berth("enforcement", "off").must()
            assert cluster.post(claim(tenant.namespace, "1Ti")).ok
    finally:
        cluster.berth("enforcement", "on").must()

    assert cluster.post(claim(tenant.namespace, "1Gi")).code == 403
