"""Commands, the Python package and the controller take admission's settings from the cluster."""

import asyncio

from berth import Berth
from tests.harness import objects
from tests.harness.objects import LIMIT, pod, small
from tests.harness.waiting import becomes


def published(cluster):
    return (cluster.get("ConfigMap", "berth-settings", "berth-system") or {}).get("data")


def finalizers(cluster, item):
    return cluster.reread(item)["metadata"].get("finalizers")


def test_only_admission_needs_to_be_told(sandbox, cluster):
    shared, defaults = cluster.namespace(), published(cluster)
    limit = cluster.create(objects.limit("house", shared, cpu="123m"))
    account = cluster.tenant(defaultResourceLimit="house")
    tenant = cluster.user(account.namespace, roles=["berth-tenant"])
    backend = cluster.user(shared, roles=["berth-limit-editor"], cluster_roles=["berth-admin"])
    outside = cluster.namespace()
    asking = pod(outside, small(asks={"seat": 1}), schedulerName="house")

    async def connected_as(user, call):
        async with Berth.connect(kubeconfig=user.kubeconfig) as berth:
            return await call(berth)

    with sandbox.settings(*sandbox.replicas, BERTH_SHARED_NAMESPACES=shared, BERTH_SCHEDULER_NAME="house"):
        becomes(lambda: finalizers(cluster, limit), ["berth.mcp/limit-in-use"], 60)

        assert "123m" in backend.berth("check", "-f-", stdin=pod(outside, labels={LIMIT: "house"})).must()
        assert asyncio.run(connected_as(backend, lambda berth: berth.check(asking))).allowed
        assert backend.berth("check", "-f-", "--scheduler-name=other", stdin=asking).code == 1
        assert published(tenant) == {"sharedNamespaces": shared, "schedulerName": "house"}
        assert not tenant.may("patch", "", "configmaps", "berth-system", name="berth-settings")

        deletion = asyncio.run(
            connected_as(backend, lambda berth: berth.limits.delete("house", namespace=shared))
        )
        assert deletion.used_by == (f"Account {account.name}",)
        for flags in ([], ["--shared-namespaces=berth-system"]):
            assert "keeps working" in backend.berth("limit", "delete", "house", "-n", shared, *flags).must()

    # The namespace is no longer shared, so the controller lets the limit go.
    becomes(lambda: cluster.reread(limit), None, 60)
    cluster.delete(cluster.get("ConfigMap", "berth-settings", "berth-system")).must()
    becomes(lambda: published(cluster), defaults)
    sandbox.until_ready("controller")
