"""Tells the fields that a pod's author set from those that another mutating webhook added.

A refusal uses this to suggest a fix that its reader can make. The API server writes managedFields before it
calls any webhook, so a field that is missing there came from a webhook.
"""

from collections.abc import Callable
from typing import Literal

from berth.model.base import ManagedFields
from berth.model.names import CONTAINER_ANNOTATION
from berth.model.pod import Pod


def _is_added(pod: Pod, owns: Callable[[ManagedFields], object]) -> bool:
    entries = pod.metadata.managed_fields
    return bool(entries) and not any(map(owns, entries))


def is_changed_after_berth(pod: Pod) -> bool:
    """Whether Berth's mutating webhook accepted the pod, so that any violation now is a later webhook's.

    Berth's annotation on the pod shows this, since Berth annotates only a pod that breaks no rule.
    """
    return CONTAINER_ANNOTATION in pod.metadata.annotations and _is_added(
        pod, lambda entry: entry.server_note
    )


def is_foreign_field(pod: Pod, field: Literal["node_name", "node_selector", "resources"]) -> bool:
    return is_changed_after_berth(pod) or _is_added(pod, lambda entry: getattr(entry.spec, field, None))


def foreign_containers(pod: Pod) -> list[str]:
    specs = [entry.spec for entry in pod.metadata.managed_fields if entry.spec]
    owned = {key for spec in specs for key in (*(spec.containers or ()), *(spec.init_containers or ()))}
    names = (container.name for container in pod.spec.all_containers)
    return [name for name in names if owned and f'k:{{"name":"{name}"}}' not in owned]


def blame_webhook(what: str) -> str:
    return f"another mutating webhook set {what}, so ask an administrator to exempt this pod from it"
