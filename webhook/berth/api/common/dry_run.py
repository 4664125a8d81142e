"""Server-side dry runs that check, before an update ends a pod, that its replacement would be admitted."""

import json
import re
from collections.abc import Mapping

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, ApiError, ignoring
from berth.model.pod import Pod
from berth.model.workload import Workload
from berth.policy.forecast.placement import ends_pods_first

Sizes = Mapping[str, Mapping[str, str]]
"""A container's `limits` and `requests`, as a manifest has them."""


async def try_successor(
    client: Client, workload: Workload, pod: Pod, sizes: Mapping[str, Sizes]
) -> ApiError | None:
    """Dry-runs the pod that would replace `pod` in an update, and returns the API server's error, if any.

    `sizes` has the update's new requests and limits, by container. Nothing is tried if the update keeps its
    old pods until the new ones run, or if `pod` does not exist.
    """
    if not (pod.metadata.uid and ends_pods_first(workload)):
        return None
    try:
        stored = await client.request("GET", kinds.WORKLOADS[workload.kind].path(*workload.key))
        template = json.loads(stored)["spec"]["template"]
        spec = template["spec"]
        for container in (*spec["containers"], *spec.get("initContainers", ())):
            for side, amounts in sizes.get(container["name"], {}).items():
                container["resources"].setdefault(side, {}).update(amounts)
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for name in (claim.name for claim in workload.spec.volume_claim_templates):
            volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod.name}"}}
        spec["volumes"] = list(volumes.values())
        # A name counts once against a plan, so under the old pod's name a full account has room. The API
        # server finds that the name is taken only after all of admission has passed.
        names = {"namespace": pod.metadata.namespace, "name": pod.name, "generateName": f"{workload.name}-"}
        successor = kinds.PODS.manifest(template["metadata"] | names, spec=spec)
        with ignoring(CONFLICT):
            await client.create(kinds.PODS, successor, dryRun="All")
    except ApiError as error:
        return error
    return None


def is_inconclusive(error: ApiError) -> bool:
    """Whether a dry run's error says nothing about whether the real pod would be admitted.

    That is so if the caller lacks rights, a quota still counts the old pod, or the server gave no verdict.
    """
    is_verdict = 400 <= error.status < 500 and error.status != 429
    return not is_verdict or bool(re.search(r"cannot \w+ resource|exceeded quota", str(error)))
