"""What an upgrade carries over from the Deployments that are installed, and what it refuses to undo."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from webhook.install.live import image_minor, is_skewed, minor_version
from webhook.install.manifests import (
    SERVERS,
    Manifest,
    admission_settings,
    annotate,
    annotations_of,
    at_version,
    find,
    key_of,
    pod_spec,
    scheduler_container,
    server_container,
    set_variables,
    settings_of,
    split_image,
)
from webhook.install.settings import INSTALLABLE, KUBELET_CA, TLS_DIR
from webhook.model.errors import Refused
from webhook.model.names import (
    ADMISSION_SERVICE,
    CONTROLLER_DEPLOYMENT,
    SCHEDULER_DEPLOYMENT,
)

OWN_MANIFESTS_ANNOTATION = "berth.mcp/own-manifests"
SCHEDULER_IMAGE_ANNOTATION = "berth.mcp/scheduler-image"

Installed = Mapping[str, Manifest]
"""Berth's Deployments as they are in the cluster, by name."""


def refuse_to_undo(admission: Manifest) -> None:
    """The shipped manifests must not replace the operator's own."""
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
    """Each server keeps its settings, unless they are `changed` or the operator's manifests state them.

    The controller took its work over from admission, so it has admission's settings where it has none.
    """

    def earlier(server: str) -> dict[str, str]:
        if deployment := installed.get(SERVERS[server]):
            return settings_of(server_container(deployment, server))
        return earlier("admission") if server == "controller" else {}

    admissions = admission_settings(manifests)
    for server, name in SERVERS.items():
        container = server_container(find(manifests, "Deployment", name), server)
        kept, stated = earlier(server), set(changed)
        if is_own:
            stated |= {variable["name"] for variable in container["env"]}
            if server == "controller":
                kept |= admissions
        set_variables(container, {name: kept[name] for name in kept.keys() & INSTALLABLE.keys() - stated})


def keep_kubelet_ca(manifests: list[Manifest], installed: Installed, *, is_own: bool) -> None:
    """Give the controller the kubelets' CA, with the volume that holds it, if admission was given one."""
    controller = find(manifests, "Deployment", CONTROLLER_DEPLOYMENT)
    container = server_container(controller, "controller")
    if KUBELET_CA.variable in settings_of(container):
        return
    if is_own:
        sources = [(find(manifests, "Deployment", ADMISSION_SERVICE), "admission")]
    else:
        servers = [server for server in ("controller", "admission") if SERVERS[server] in installed]
        sources = [(installed[SERVERS[server]], server) for server in servers]
    for deployment, server in sources:
        source = server_container(deployment, server)
        if file := settings_of(source).get(KUBELET_CA.variable):
            set_variables(container, {KUBELET_CA.variable: file})
            for mount in source.get("volumeMounts", ()):
                if PurePosixPath(file).is_relative_to(mount["mountPath"]):
                    container.setdefault("volumeMounts", []).append(mount)
                    pod_spec(controller).setdefault("volumes", []).extend(
                        volume
                        for volume in pod_spec(deployment)["volumes"]
                        if volume["name"] == mount["name"]
                    )
            return


def keep_scheduler_image(
    manifests: list[Manifest], installed: Installed, given: str | None, version: str, *, is_own: bool
) -> None:
    """A chosen image stays. Once it no longer suits the cluster's version, only its tag changes.

    `given` is the choice that is made now, and an empty one withdraws the earlier.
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
