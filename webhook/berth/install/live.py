"""Reading Berth's objects and the Kubernetes version from the cluster, and waiting for readiness."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import MISSING, ApiError, ignoring
from berth.cluster.kinds import Kind
from berth.install.manifests import DEFINITION, PART_OF_LABEL, Manifest, key_of, split_image
from berth.model.base import Key, Object
from berth.model.errors import BerthError
from berth.model.names import SYSTEM_NAMESPACE

POLL_SECONDS = 0.2
OLDEST_MINOR = 31
# The newest Kubernetes whose changes Berth allows for. docs/install.md says which versions were also run.
NEWEST_MINOR = 37
_DEFINITIONS = Kind("apiextensions.k8s.io/v1", DEFINITION, "customresourcedefinitions", Object)


class NotReady(BerthError):
    """A wait timed out, such as for a Deployment or a CRD to become ready."""


async def until_clear(what: str, fault: Callable[[], Awaitable[str | None]], seconds: float) -> None:
    """Poll `fault`, which says what is still wrong, until it returns None.

    After `seconds`, raise NotReady with the last message and `what`, the name of the thing awaited.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = await fault()
        except ApiError as error:
            found = str(error)
        if not found:
            return
        if time.monotonic() > deadline:
            raise NotReady(f"gave up waiting for {what} after {seconds:g} s: {found}")
        await asyncio.sleep(POLL_SECONDS)


async def _read_json(client: Client, path: str) -> Any:
    """GET a path of the API server, and parse the answer. A path that is not found gives None."""
    with ignoring(MISSING):
        return json.loads(await client.request("GET", path))
    return None


async def read_manifest(client: Client, kind: Kind[Any], key: Key) -> Manifest | None:
    """Read an object with all its fields, or None if it does not exist.

    `Client.get` keeps only the fields that Berth's models have.
    """
    found: Manifest | None = await _read_json(client, kind.path(*key))
    return found


async def read_deployment(client: Client, name: str) -> Manifest | None:
    return await read_manifest(client, kinds.WORKLOADS["Deployment"], Key(client.system_namespace, name))


async def is_foreign_namespace(client: Client) -> bool:
    """Whether Berth's namespace was created by someone else, so that Berth must not label or delete it."""
    found = await client.get(kinds.NAMESPACES, client.system_namespace)
    if found is None or found.name == SYSTEM_NAMESPACE:
        return False
    return found.metadata.labels.get(PART_OF_LABEL) != "berth"


async def rollout_fault(client: Client, name: str) -> str | None:
    deployment = await read_deployment(client, name)
    if deployment is None:
        return f"the Deployment {name} does not exist"
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    if (ready := status.get("availableReplicas", 0)) < wanted or not wanted:
        return f"{ready} of {wanted} replicas of {name} are ready"
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    if is_current and status.get("updatedReplicas") == status.get("replicas"):
        return None
    return f"{name} is rolling out"


async def definition_fault(client: Client, name: str) -> str | None:
    found = await read_manifest(client, _DEFINITIONS, Key("", name))
    if found is None:
        return f"{name} does not exist"
    if found["metadata"].get("deletionTimestamp"):
        return f"{name} is being deleted"
    conditions = {
        condition["type"]: condition["status"] for condition in found["status"].get("conditions") or ()
    }
    return None if conditions.get("Established") == "True" else f"{name} is not established"


async def until_led(client: Client, names: Sequence[str], seconds: float) -> None:
    """Wait until each named Lease has a live leader, as shown by a renewal after this call began.

    A holder's name alone proves nothing, since it may be that of a replica that has gone.
    """
    namespace = client.system_namespace
    leases = [await client.get(kinds.LEASES, name, namespace) for name in names]
    before = {lease.name: lease.version for lease in leases if lease}

    async def fault(name: str) -> str | None:
        lease = await client.get(kinds.LEASES, name, namespace)
        if lease and lease.spec.holder_identity and lease.version != before.get(name):
            return None
        return f"it has no leader; see kubectl -n {namespace} logs deploy/{name}"

    for name in names:
        await until_clear(name, partial(fault, name), seconds)


async def server_version(client: Client) -> str:
    """Read the API server's version, without a vendor's suffix as in `v1.31.4-eks-2d5f260`."""
    given = json.loads(await client.request("GET", "/version"))["gitVersion"]
    return re.split(r"[-+]", given)[0]


async def emulated_minor(client: Client) -> int | None:
    """Read the older Kubernetes minor version that the API server emulates, or None if it emulates none."""
    info = json.loads(await client.request("GET", "/version"))
    in_force = minor_version(f"1.{info.get('emulationMinor', info['minor'])}")
    return None if in_force == minor_version(info["gitVersion"]) else in_force


def minor_version(version: str) -> int | None:
    match = re.match(r"v?1\.([0-9]+)", version)
    return int(match[1]) if match else None


def version_warning(version: str) -> str | None:
    """Return a warning if this Kubernetes version is newer than any that Berth was written for."""
    if (minor_version(version) or NEWEST_MINOR) <= NEWEST_MINOR:
        return None
    return (
        f"this Berth was written for Kubernetes 1.{OLDEST_MINOR} to 1.{NEWEST_MINOR}, and this cluster has "
        f"{version}. Look for a newer Berth, or try this one on a test cluster first"
    )


def image_minor(image: str) -> int | None:
    return minor_version(split_image(image)[1].removeprefix(":"))


def is_skewed(scheduler_minor: int | None, server_minor: int | None) -> bool:
    """Whether a kube-scheduler's minor version is unsupported with the API server's.

    The scheduler may be of the same version or the one before, and not older than OLDEST_MINOR.
    """
    if scheduler_minor is None or server_minor is None:
        return False
    return not max(OLDEST_MINOR, server_minor - 1) <= scheduler_minor <= server_minor


class Discovery:
    """Finds each kind's API path through the API server's discovery.

    Kinds whose CRDs are in `manifests` count as served, even before those are applied.
    """

    def __init__(self, client: Client, manifests: Iterable[Manifest] = ()) -> None:
        self._client = client
        self._resources = {
            (f"{spec['group']}/{version['name']}", spec["names"]["kind"]): {
                "name": spec["names"]["plural"],
                "namespaced": spec["scope"] == "Namespaced",
            }
            for spec in (manifest["spec"] for manifest in manifests if manifest["kind"] == DEFINITION)
            for version in spec["versions"]
        }
        self._defined = set(self._resources)

    def awaits_definition(self, manifest: Manifest) -> bool:
        return (manifest["apiVersion"], manifest["kind"]) in self._defined

    async def locate(self, manifest: Manifest) -> tuple[Kind[Object], Manifest] | None:
        """Return a manifest's Kind, and a copy of the manifest with the namespace that kubectl would give it.

        Return None if the API server does not serve that kind.
        """
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        if (api_version, kind) not in self._resources:
            prefix = "apis" if "/" in api_version else "api"
            listed = await _read_json(self._client, f"/{prefix}/{api_version}") or {}
            for served in listed.get("resources") or ():
                if "/" not in served["name"]:
                    self._resources.setdefault((api_version, served["kind"]), served)
        if (resource := self._resources.get((api_version, kind))) is None:
            return None
        metadata = {name: value for name, value in manifest["metadata"].items() if name != "namespace"}
        if resource["namespaced"]:
            metadata["namespace"] = key_of(manifest).namespace or self._client.namespace
        return Kind(api_version, kind, resource["name"], Object), manifest | {"metadata": metadata}
