"""Where the real scheduler puts the replicas of admission."""

from berth.install.manifests import find, pod_spec
from berth.runtime.shipped import shipped
from tests.harness.objects import manifest, unique
from tests.harness.waiting import becomes


def test_replicas_share_a_node_only_while_there_is_no_other(cluster):
    namespace, pool = cluster.namespace(), {"pool": unique("pool")}

    def add_node():
        name = unique("node")
        return cluster.node(pool | {"kubernetes.io/hostname": name}, name)

    def nodes_in_use():
        return sorted(pod["spec"].get("nodeName", "") for pod in cluster.list("Pod", namespace))

    def roll_out():
        cluster.kubectl("-n", namespace, "rollout", "restart", "deploy/admission").must()
        cluster.kubectl("-n", namespace, "rollout", "status", "deploy/admission", "--timeout=1m").must()

    first = add_node()
    deployment = find(shipped(), "Deployment", "berth-admission")
    # As an autoscaler does, this prefers the node that is in use.
    on_first = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [first]}]}
    packing = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_first}]}
    pod_spec(deployment).update(
        serviceAccountName="default", nodeSelector=pool, affinity={"nodeAffinity": packing}
    )
    cluster.create(manifest("apps/v1", "Deployment", "admission", namespace, spec=deployment["spec"]))
    becomes(nodes_in_use, [first, first])

    second = add_node()
    roll_out()
    becomes(nodes_in_use, sorted([first, second]))

    # The sandbox has no controller that would add the taint to a cordoned node.
    cordon = {
        "unschedulable": True,
        "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
    }
    cluster.patch(cluster.get("Node", second), {"spec": cordon}).must()
    cluster.kubectl("drain", second, "--delete-emptydir-data", "--timeout=1m").must()
    becomes(nodes_in_use, [first, first])
