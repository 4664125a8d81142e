"""The checks that can stop `berth install` before it changes anything."""

from collections.abc import Sequence

from berth.api.common.arguments import checked
from berth.api.common.overlay import Overlay
from berth.api.common.simulation import Impact, simulate_pods
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.resolve import Settings
from berth.install.live import (
    OLDEST_MINOR,
    minor_version,
    read_deployment,
    read_manifest,
    server_version,
)
from berth.install.manifests import (
    Manifest,
    admission_settings,
    annotations_of,
    is_plan,
    key_of,
    name_of,
)
from berth.install.settings import SCHEDULER_NAME, SHARED_NAMESPACES
from berth.model.account import Plan
from berth.model.base import Key, Object
from berth.model.errors import Refused
from berth.model.labels import is_loopback_host
from berth.model.names import ACCOUNT_LABEL, ADMISSION_SERVICE, WEBHOOK_CONFIGURATION

_SERVICES = kinds.Kind("v1", "Service", "services", Object)
_CLUSTER_ROLES = kinds.Kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", Object)


class PodsWouldBeRefused(Refused):
    def __init__(self, refused: Sequence[Impact], total: int) -> None:
        super().__init__(
            "nothing was installed. Use --enforcement observe to install without changing or refusing pods, "
            "or --enforcement on to go ahead"
        )
        self.refused = refused
        self.total = total


async def supported_version(client: Client) -> str:
    version = await server_version(client)
    if (minor_version(version) or OLDEST_MINOR) < OLDEST_MINOR:
        raise Refused(f"Berth needs Kubernetes 1.{OLDEST_MINOR} or later, and this cluster has {version}")
    return version


async def check_not_helms(client: Client, instead: str) -> None:
    admission = await read_deployment(client, ADMISSION_SERVICE)
    if admission and (release := annotations_of(admission).get("meta.helm.sh/release-name")):
        raise Refused(
            f"nothing was changed: Helm manages this installation. Use: helm -n {client.system_namespace} "
            f"{instead} {release}"
        )


async def check_not_too_old(client: Client) -> None:
    """Raise Refused if the cluster runs Berth 0.1, which cannot be upgraded directly to this release.

    During the rollout, its admission replicas would not see the room that the new replicas have granted.
    """
    role = await read_manifest(client, _CLUSTER_ROLES, Key("", ADMISSION_SERVICE)) or {}
    if any("accounts/status" in rule.get("resources", ()) for rule in role.get("rules") or ()):
        raise Refused(
            "nothing was changed: this cluster has Berth 0.1. Upgrade it with berth install of release "
            "0.2.0 first, and then with this one"
        )


async def check_can_move(client: Client, namespace: str) -> None:
    """Raise Refused if Berth is already installed outside `namespace`, or if an account owns `namespace`."""
    if namespace != client.system_namespace and await read_deployment(client, ADMISSION_SERVICE):
        raise Refused(
            f"nothing was changed: Berth is installed in {client.system_namespace}. To move it to "
            f"{namespace}, run berth uninstall, copy the shared ResourceLimits there, and install again"
        )
    found = await client.get(kinds.NAMESPACES, namespace)
    if found and found.account:
        raise Refused(
            f"nothing was changed: {namespace} belongs to the account {found.account}, whose tenant could "
            f"then change Berth. Choose another namespace, or remove its label {ACCOUNT_LABEL}"
        )


async def check_running_pods(client: Client, manifests: Sequence[Manifest]) -> None:
    overlay = Overlay(client, in_bulk=True)
    for plan in filter(is_plan, manifests):
        if not await overlay.get(kinds.PLANS, key_of(plan).name):
            overlay.put(kinds.PLANS, Plan.model_validate(plan | {"metadata": {"name": key_of(plan).name}}))
    variables = admission_settings(manifests)
    shared = checked(SHARED_NAMESPACES.read, variables) or None
    settings = Settings.of(client.system_namespace, shared, checked(SCHEDULER_NAME.read, variables))
    impacts = await simulate_pods(overlay, settings, await client.list(kinds.PODS))
    if refused := [impact for impact in impacts if impact.refusal]:
        raise PodsWouldBeRefused(refused, len(impacts))


def _leads_to_loopback(service: Manifest) -> bool:
    return is_loopback_host(service.get("spec", {}).get("externalName", ""))


def _webhook_ports(manifests: Sequence[Manifest]) -> set[int]:
    webhooks = (webhook for manifest in manifests for webhook in manifest.get("webhooks", ()))
    services = (webhook["clientConfig"].get("service") for webhook in webhooks)
    return {service.get("port", 443) for service in services if service}


async def check_not_a_sandbox(client: Client, manifests: Sequence[Manifest]) -> None:
    """Raise Refused if the cluster is a `berth sandbox` whose webhooks these manifests would break."""
    service = await read_manifest(client, _SERVICES, Key(client.system_namespace, ADMISSION_SERVICE))
    if not (service and _leads_to_loopback(service)):
        return
    registered = await read_manifest(client, kinds.WEBHOOK_CONFIGURATIONS[0], Key("", WEBHOOK_CONFIGURATION))
    keeps_port = registered is None or _webhook_ports(manifests) <= _webhook_ports([registered])
    replacements = (manifest for manifest in manifests if name_of(manifest) == name_of(service))
    if not (keeps_port and all(map(_leads_to_loopback, replacements))):
        raise Refused(
            f"nothing was changed: this cluster is a sandbox, whose Service {ADMISSION_SERVICE} leads to "
            "local processes. No container runs there, so with these manifests it would lead nowhere, and "
            "every governed pod would fail. A sandbox has Berth already, and takes settings from berth.env"
        )
