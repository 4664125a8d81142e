"""Installing or upgrading Berth, for real or as a dry run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from berth.api.common.arguments import checked
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.install import preflight
from berth.install.apply import apply_in_order
from berth.install.enforcement import Enforcement, mode_manifest, read_enforcement
from berth.install.live import (
    emulated_minor,
    image_minor,
    is_foreign_namespace,
    is_skewed,
    minor_version,
    read_deployment,
    rollout_fault,
    until_clear,
    until_led,
    version_warning,
)
from berth.install.manifests import (
    EMULATION_FLAG,
    SERVERS,
    Manifest,
    admission_settings,
    annotate,
    annotations_of,
    at_version,
    command_line,
    configured,
    find,
    is_plan,
    key_of,
    name_of,
    namespace_of,
    scheduler_container,
    server_container,
    set_variables,
    settings_of,
    split_image,
)
from berth.install.plans import OutdatedPlan, outdated_plans, with_plans
from berth.install.settings import INSTALLABLE, NAMESPACE, TLS_DIR
from berth.model.base import Model
from berth.model.errors import BadInput, Refused
from berth.model.names import (
    ADMISSION_SERVICE,
    CONTROLLER_DEPLOYMENT,
    DEPLOYMENTS,
    SCHEDULER_DEPLOYMENT,
    SYSTEM_NAMESPACE,
    WEBHOOK_CONFIGURATION,
)
from berth.runtime.shipped import shipped

OWN_MANIFESTS_ANNOTATION = "berth.mcp/own-manifests"
SCHEDULER_IMAGE_ANNOTATION = "berth.mcp/scheduler-image"

Installed = Mapping[str, Manifest]
"""Berth's Deployments as they are in the cluster, by name."""


def _refuse_to_undo(admission: Manifest) -> None:
    """Raise Refused if installing the shipped manifests would undo the operator's customisations.

    `admission` is the installed admission Deployment, which shows whether it was installed with -f or mounts
    its own certificates.
    """
    if TLS_DIR.variable in admission_settings([admission]):
        raise Refused(
            "nothing was changed: this installation mounts its certificates, as from cert-manager, and the "
            "shipped manifests would drop them. Give your manifests with -f, such as kubectl kustomize certs/"
        )
    if OWN_MANIFESTS_ANNOTATION in annotations_of(admission):
        raise Refused(
            "nothing was changed: this installation was made with -f, and the shipped manifests would undo "
            "your changes. Give -f again, or to go back to the shipped ones, first run: "
            f"kubectl -n {key_of(admission).namespace} annotate deploy/{ADMISSION_SERVICE} "
            f"{OWN_MANIFESTS_ANNOTATION}-"
        )


def keep_settings(
    manifests: list[Manifest], installed: Installed, changed: Collection[str], *, is_own: bool
) -> None:
    """Copy the settings of the installed servers into the new manifests, so that an upgrade keeps them.

    Settings named in `changed` are skipped. If `is_own`, the manifests are the operator's own, and the
    settings that they state are skipped too.
    """
    for server, name in SERVERS.items():
        container = server_container(find(manifests, "Deployment", name), server)
        kept = settings_of(server_container(installed[name], server)) if name in installed else {}
        stated = {*changed, *(variable["name"] for variable in container["env"] if is_own)}
        set_variables(container, {name: kept[name] for name in kept.keys() & INSTALLABLE.keys() - stated})


def keep_scheduler_image(
    manifests: list[Manifest], installed: Installed, given: str | None, version: str, *, is_own: bool
) -> None:
    """Set the scheduler's image in the manifests to `given`, or if that is None, to an earlier choice.

    An empty `given` drops the earlier choice. An earlier image that does not suit the Kubernetes `version` is
    retagged for it. `is_own` says that the manifests are the operator's own, so a running image from another
    repository does not count as a choice.
    """
    deployment = find(manifests, "Deployment", SCHEDULER_DEPLOYMENT)
    container, chosen = scheduler_container(deployment), given
    if given is None and (earlier := installed.get(SCHEDULER_DEPLOYMENT)):
        running = scheduler_container(earlier)["image"]
        is_mirrored = not is_own and split_image(running)[0] != split_image(container["image"])[0]
        chosen = running if is_mirrored else annotations_of(earlier).get(SCHEDULER_IMAGE_ANNOTATION)
        if chosen and is_skewed(image_minor(chosen), minor_version(version)):
            chosen = at_version(chosen, version)
    if chosen:
        container["image"] = chosen
        annotate(deployment, {SCHEDULER_IMAGE_ANNOTATION: chosen})


def _check_one_namespace(manifests: list[Manifest], given: str | None) -> None:
    """Raise BadInput unless the manifests install Berth wholly in one namespace: the one `given`, if any.

    Kustomize's `namespace` field alone moves the objects, but not the setting that tells Berth its namespace.
    """
    namespace = namespace_of(manifests)
    if given and given != namespace:
        raise BadInput(f"--namespace is {given}, and the manifests install Berth in {namespace}")
    if admission_settings(manifests).get(NAMESPACE.variable, SYSTEM_NAMESPACE) != namespace:
        raise BadInput(
            f"the manifests were moved to {namespace!r} only in part. Beside `namespace`, your kustomization "
            "needs `transformers: [path/to/berth/manifests/relocate]`"
        )


@dataclass(frozen=True)
class Choices:
    """The options that the operator gave to `berth install`, validated when the object is constructed."""

    image: str | None = None
    scheduler_image: str | None = None
    """None keeps the image chosen at an earlier install, and an empty string forgets that choice."""
    enforcement: Enforcement | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    own_manifests: list[Manifest] | None = None
    namespace: str | None = None
    """None means the namespace in `own_manifests`, or else the one where Berth is installed."""

    def __post_init__(self) -> None:
        if unknown := sorted(self.variables.keys() - INSTALLABLE.keys()):
            raise BadInput(
                f"--set does not know {', '.join(unknown)}; the settings are {', '.join(INSTALLABLE)}"
            )
        for name, value in self.variables.items():
            try:
                if value:
                    INSTALLABLE[name].parse(value)
            except ValueError as error:
                raise BadInput(f"--set {name}: {error}") from None
        if self.namespace is not None:
            checked(NAMESPACE.parse, self.namespace)
        self.manifests(SYSTEM_NAMESPACE)
        if self.own_manifests:
            _check_one_namespace(self.own_manifests, self.namespace)

    def manifests(self, installed_in: str, kubernetes_version: str | None = None) -> list[Manifest]:
        return configured(
            with_plans(self.own_manifests or shipped(self.namespace or installed_in)),
            image=self.image,
            scheduler_image=self.scheduler_image,
            scheduler_version=kubernetes_version,
            variables=self.variables,
        )


class Installation(Model):
    server: str
    namespace: str
    kubernetes_version: str
    image: str
    scheduler_image: str
    enforcement: Enforcement
    upgraded: bool
    outdated_plans: list[OutdatedPlan]


@dataclass(frozen=True)
class DryRun:
    manifests: list[Manifest]
    kept: list[str]
    """The Plans that exist, and so would not be applied, as KIND/NAME."""


async def _fit_to_cluster(client: Client, manifests: list[Manifest], *, is_own: bool) -> None:
    """Adapt the manifests in place to the cluster that they will be applied to.

    Berth's Namespace is left out if someone else created it, unless the manifests are the operator's own
    (`is_own`). If the API server emulates an older Kubernetes version, the scheduler is told to do the same.
    """
    # The shipped Pod Security level would refuse the other pods there.
    if not is_own and await is_foreign_namespace(client):
        manifests.remove(find(manifests, "Namespace", client.system_namespace))
    # Without the flag, the scheduler would wait for APIs that are not served.
    container = scheduler_container(find(manifests, "Deployment", SCHEDULER_DEPLOYMENT))
    emulated, own = await emulated_minor(client), image_minor(container["image"])
    is_stated = EMULATION_FLAG in command_line(container)
    if emulated and not is_stated and (own is None or own > emulated):
        container.setdefault("args", []).append(f"{EMULATION_FLAG}=1.{emulated}")


async def dry_run(client: Client | None, choices: Choices) -> DryRun:
    """List the manifests that `berth install` would apply, and the existing Plans that it would leave alone.

    Settings that a real upgrade would carry over from the present installation are not included.
    """
    if client:
        manifests = choices.manifests(client.system_namespace, await preflight.supported_version(client))
        client.system_namespace = namespace_of(manifests)
        await _fit_to_cluster(client, manifests, is_own=choices.own_manifests is not None)
    else:
        manifests = choices.manifests(SYSTEM_NAMESPACE)
    if choices.enforcement:
        manifests.append(mode_manifest(choices.enforcement, namespace_of(manifests)))
    plans = filter(is_plan, manifests)
    kept = [name_of(plan) for plan in plans if client and await client.get(kinds.PLANS, key_of(plan).name)]
    return DryRun(manifests, kept)


async def _manifests_for(client: Client, choices: Choices, version: str) -> list[Manifest]:
    manifests = choices.manifests(client.system_namespace, version)
    await preflight.check_not_helms(client, "upgrade")
    await preflight.check_not_too_old(client)
    await preflight.check_can_move(client, namespace_of(manifests))
    client.system_namespace = namespace_of(manifests)
    is_own = choices.own_manifests is not None
    installed = {name: found for name in DEPLOYMENTS if (found := await read_deployment(client, name))}
    if is_own:
        annotate(find(manifests, "Deployment", ADMISSION_SERVICE), {OWN_MANIFESTS_ANNOTATION: "true"})
    elif ADMISSION_SERVICE in installed:
        _refuse_to_undo(installed[ADMISSION_SERVICE])
    keep_settings(manifests, installed, choices.variables, is_own=is_own)
    keep_scheduler_image(manifests, installed, choices.scheduler_image, version, is_own=is_own)
    await _fit_to_cluster(client, manifests, is_own=is_own)
    return manifests


async def _until_ready(client: Client, seconds: float) -> None:
    for name in DEPLOYMENTS:
        await until_clear(name, partial(rollout_fault, client, name), seconds)
    await until_led(client, (SCHEDULER_DEPLOYMENT, CONTROLLER_DEPLOYMENT), seconds)


async def install(
    client: Client, choices: Choices, progress: Callable[[str], None], seconds: float
) -> Installation:
    """Install or upgrade Berth, waiting up to `seconds` for each step."""
    version = await preflight.supported_version(client)
    manifests = await _manifests_for(client, choices, version)
    await preflight.check_not_a_sandbox(client, manifests)
    progress(f"Installing on {client.server}, Kubernetes {version}")
    if warning := version_warning(version):
        progress(f"Warning: {warning}")
    is_upgrade = await client.get(kinds.WEBHOOK_CONFIGURATIONS[1], WEBHOOK_CONFIGURATION) is not None
    mode = choices.enforcement or await read_enforcement(client)
    if not (choices.enforcement or is_upgrade) and mode is Enforcement.ON:
        progress("Checking the pods that are running")
        await preflight.check_running_pods(client, manifests)
    await apply_in_order(client, manifests, partial(_until_ready, client, seconds), progress, seconds, mode)
    return Installation(
        server=client.server,
        namespace=client.system_namespace,
        kubernetes_version=version,
        image=server_container(find(manifests, "Deployment", ADMISSION_SERVICE), "admission")["image"],
        scheduler_image=scheduler_container(find(manifests, "Deployment", SCHEDULER_DEPLOYMENT))["image"],
        enforcement=mode,
        upgraded=is_upgrade,
        outdated_plans=await outdated_plans(client, manifests),
    )
