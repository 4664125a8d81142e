"""What an upgrade carries over from the Deployments that are installed, and what it refuses to undo."""

from collections.abc import Collection, Mapping

from berth.install.live import image_minor, is_skewed, minor_version
from berth.install.manifests import (
    SERVERS,
    Manifest,
    admission_settings,
    annotate,
    annotations_of,
    at_version,
    find,
    key_of,
    scheduler_container,
    server_container,
    set_variables,
    settings_of,
    split_image,
)
from berth.install.settings import INSTALLABLE, TLS_DIR
from berth.model.errors import Refused
from berth.model.names import ADMISSION_SERVICE, SCHEDULER_DEPLOYMENT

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
    """Each server keeps its settings, unless they are `changed` or the operator's manifests state them."""
    for server, name in SERVERS.items():
        container = server_container(find(manifests, "Deployment", name), server)
        kept = settings_of(server_container(installed[name], server)) if name in installed else {}
        stated = {*changed, *(variable["name"] for variable in container["env"] if is_own)}
        set_variables(container, {name: kept[name] for name in kept.keys() & INSTALLABLE.keys() - stated})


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
