"""Where the cluster serves each kind of object."""

import json
from collections.abc import Iterable
from typing import Any

from berth.cluster.client import Client
from berth.cluster.errors import ApiError
from berth.cluster.kinds import Kind
from berth.install.manifests import DEFINITION, Manifest, key_of
from berth.model.base import Object


class Discovery:
    """Asks once for each API version. The kinds that `manifests` define count as served."""

    def __init__(self, client: Client, manifests: Iterable[Manifest] = ()) -> None:
        self._client = client
        self._served: dict[str, dict[str, dict[str, Any]]] = {}
        self._defined = {
            (f"{spec['group']}/{version['name']}", spec["names"]["kind"]): {
                "name": spec["names"]["plural"],
                "namespaced": spec["scope"] == "Namespaced",
            }
            for spec in (each["spec"] for each in manifests if each["kind"] == DEFINITION)
            for version in spec["versions"]
        }

    def awaits_definition(self, manifest: Manifest) -> bool:
        return (manifest["apiVersion"], manifest["kind"]) in self._defined

    async def _resources(self, api_version: str) -> dict[str, dict[str, Any]]:
        if api_version not in self._served:
            try:
                reply = await self._client.request(
                    "GET", f"/{'apis' if '/' in api_version else 'api'}/{api_version}"
                )
            except ApiError as error:
                if not error.is_missing:
                    raise
                reply = b"{}"
            resources = json.loads(reply).get("resources") or ()
            self._served[api_version] = {each["kind"]: each for each in resources if "/" not in each["name"]}
        return self._served[api_version]

    async def locate(self, manifest: Manifest) -> tuple[Kind[Object], Manifest] | None:
        """Its kind, and the manifest in the namespace where kubectl would put it. None if not served."""
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        resource = self._defined.get((api_version, kind)) or (await self._resources(api_version)).get(kind)
        if resource is None:
            return None
        metadata = {name: value for name, value in manifest["metadata"].items() if name != "namespace"}
        if resource["namespaced"]:
            metadata["namespace"] = key_of(manifest).namespace or self._client.namespace
        return Kind(api_version, kind, resource["name"], Object), manifest | {"metadata": metadata}
