"""Peak memory, in MiB, of a process that has a replica's imports and lists this many pods twice."""

import asyncio
import json
import os
import sys
import uuid
from collections.abc import AsyncIterator

import berth.server  # noqa: F401 - a replica has all of this loaded
from berth.cluster.accounts import TenantAddresses
from berth.cluster.client import PAGE_SIZE, Page
from berth.cluster.policy_cache import PolicyCache
from berth.ledger.usage import AccountUsage
from berth.model.names import APPLIED_ANNOTATION
from berth.model.pod import Pod
from tests.harness.sandbox import peak_mib


def server_pod(namespace: str, number: int, node: str) -> dict:
    """A Deployment's pod, of five replicas."""
    workload, digest = f"server-{number // 5}", "7d9f8c6b5d"
    sizes = {"cpu": f"{10 + number // 5 % 20}m", "memory": "16Mi", "ephemeral-storage": "16Mi"}
    environment = [{"name": f"SETTING_{each}", "value": "x" * 20} for each in range(5)]
    main = {"name": "mcp", "image": "example.com/mcp:1", "env": environment, "resources": {"limits": sizes}}
    metadata = {
        "name": f"{workload}-{digest}-{number:05x}",
        "namespace": namespace,
        "labels": {"app": workload, "pod-template-hash": digest},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [main], "nodeName": node},
    }


def _as_stored(number: int) -> dict:
    made = server_pod(f"tenant-{number // 150}", number, f"host-{number % 5000}")
    owner = {"kind": "ReplicaSet", "name": made["metadata"]["name"].rpartition("-")[0], "controller": True}
    made["metadata"] |= {
        "uid": str(uuid.UUID(int=number)),
        "resourceVersion": str(10**8 + number),
        "ownerReferences": [owner],
        "annotations": {APPLIED_ANNOTATION: "small@0123456789ab"},
    }
    address = f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
    return made | {"status": {"phase": "Running", "podIPs": [{"ip": address}]}}


class _Feeder:
    system_namespace = "berth-system"

    def __init__(self, count: int) -> None:
        self._count = count

    async def pages(self, *_: object, **__: object) -> AsyncIterator[Page[Pod]]:
        for start in range(0, self._count, PAGE_SIZE):
            items = list(map(_as_stored, range(start, min(start + PAGE_SIZE, self._count))))
            yield Page[Pod].model_validate_json(
                json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
            )


async def _main(count: int) -> None:
    feeder = _Feeder(count)
    policies = PolicyCache(feeder)
    usage = AccountUsage(feeder, policies)
    TenantAddresses(usage.pods, policies.namespaces)
    for _ in range(2):  # The second is a relist, which holds the old cache while it builds the new.
        await usage.pods.fill()
    assert len(usage.pods.items) == count
    print(peak_mib(os.getpid()))


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1])))
