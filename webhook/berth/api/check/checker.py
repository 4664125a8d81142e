"""The two checks, with a cluster or without one."""

from berth.api.check.inputs import Inputs, merge_labels, sort_documents
from berth.api.check.results import Check, SizeCheck
from berth.api.check.size import check_size
from berth.api.check.workloads import check_workloads
from berth.api.common.arguments import Quantity, checked
from berth.api.common.documents import Manifests, as_documents, check_objects
from berth.api.common.overlay import Overlay
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.resolve import Settings
from berth.model.errors import BadInput
from berth.model.labels import check_object_name
from berth.model.names import CPU, DEFAULT_PLAN, DISK, MEMORY
from berth.runtime.shipped import shipped_plans


class Checker:
    """Objects among the manifests take the place of the cluster's. Nothing is written or reserved."""

    def __init__(self, client: Client | None, settings: Settings) -> None:
        """Not public: use `Berth.connect` or `Berth.offline`."""
        self._cluster = client
        self._settings = settings

    async def _read(
        self, manifests: Manifests | None, namespace: str | None, account: str | None
    ) -> tuple[Overlay, Inputs]:
        client, overlay = self._cluster, Overlay(self._cluster)
        if client is None:
            for plan in shipped_plans():
                overlay.put(kinds.PLANS, plan)
        documents = [] if manifests is None else check_objects(as_documents(manifests))
        inputs = sort_documents(documents, overlay, namespace or (client.namespace if client else "default"))
        await merge_labels(overlay)
        if account is not None:
            is_open = await overlay.get(kinds.ACCOUNTS, checked(check_object_name, account))
            if client and not is_open:
                inputs.notes.append(
                    f"there is no Account {account!r}; "
                    f"its first pod would open one on the plan {DEFAULT_PLAN}"
                )
        return overlay, inputs

    async def check(
        self, manifests: Manifests, *, namespace: str | None = None, account: str | None = None
    ) -> Check:
        """What would happen to the workloads. With `account`, as if their namespaces belonged to it."""
        overlay, inputs = await self._read(manifests, namespace, account)
        if account:
            for item, _ in (*inputs.workloads, *inputs.claims):
                overlay.assign(item.metadata.namespace, account)
        return await check_workloads(overlay, self._settings, inputs)

    async def check_size(
        self,
        account: str,
        *,
        cpu: Quantity | None = None,
        memory: Quantity | None = None,
        disk: Quantity | None = None,
        manifests: Manifests | None = None,
    ) -> SizeCheck:
        """Would one more container with these limits fit? One that is left out is the plan's default."""
        overlay, inputs = await self._read(manifests, None, account)
        if inputs.workloads:
            raise BadInput("give either workloads or sizes, not both")
        asked = {
            name: size for name, size in ((CPU, cpu), (MEMORY, memory), (DISK, disk)) if size is not None
        }
        return await check_size(overlay, self._settings, account, asked, inputs.notes)
