"""Cutting objects down to what the servers cache. Labels and annotations alone can fill a megabyte."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from berth.model.base import Metadata, Object
from berth.model.core import Namespace
from berth.model.names import (
    ACCOUNT_LABEL,
    ASKS_ANNOTATION,
    CONTAINER_ANNOTATION,
    KUBECTL_CONTAINER_ANNOTATION,
    LIMIT_FINALIZER,
    MANAGED_BY_LABEL,
    ORCHESTRATOR_TYPE_LABEL,
    RESOURCE_LIMIT_KEY,
    RESTORED_LABEL,
)
from berth.model.resource_limit import BERTHS_ANNOTATION, Form, LimitConfigMap, Template
from berth.model.workload import ROLLOUT_NOTES, Workload

T = TypeVar("T", bound=Object)

# Longer than any name, so that what is cut to this still names nothing.
MAX_NAME_LENGTH = 320


def _only(values: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    return {key: values[key][:MAX_NAME_LENGTH] for key in keys if key in values}


def trimmed(
    item: T, labels: Collection[str] = (), annotations: Collection[str] = (), finalizers: Collection[str] = ()
) -> T:
    """Copy an object, keeping of its metadata only its identity and the given keys and finalizers."""
    metadata = item.metadata
    kept = Metadata(
        name=metadata.name,
        namespace=metadata.namespace,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        deletion_timestamp=metadata.deletion_timestamp,
        labels=_only(metadata.labels, labels),
        annotations=_only(metadata.annotations, annotations),
        finalizers=tuple(name for name in finalizers if name in metadata.finalizers),
    )
    return item.but(metadata=kept)


def without_last_applied(item: T) -> T:
    """Copy an object without kubectl's annotations, one of which holds a second copy of the object."""
    annotations = {key: text for key, text in item.metadata.annotations.items() if "kubectl." not in key}
    return item.but(metadata=item.metadata.but(annotations=annotations))


def trimmed_namespace(namespace: Namespace) -> Namespace:
    return trimmed(namespace, [ACCOUNT_LABEL, RESTORED_LABEL])


def trimmed_limit(limit: LimitConfigMap) -> LimitConfigMap:
    labels = [*(form.label for form in Form), MANAGED_BY_LABEL]
    kept = trimmed(limit, labels, [BERTHS_ANNOTATION], [LIMIT_FINALIZER])
    return kept.but(binary_data=dict.fromkeys(limit.binary_data, ""))  # Any such key makes it invalid.


def trimmed_template(template: Template) -> Template:
    name = (template.limit_name or "")[:MAX_NAME_LENGTH]
    return trimmed(template, [ORCHESTRATOR_TYPE_LABEL]).but(data=template.data.but(resource_limit_name=name))


def trimmed_workload(workload: Workload) -> Workload:
    """Copy a workload, keeping only the metadata that decides whether its pods are admitted."""
    template = workload.spec.template
    read = [RESOURCE_LIMIT_KEY, ASKS_ANNOTATION, CONTAINER_ANNOTATION, KUBECTL_CONTAINER_ANNOTATION]
    of_pods = Metadata(
        labels=template.metadata.labels,
        annotations=_only(template.metadata.annotations, read),
    )
    conditions = tuple(condition.but(message="") for condition in workload.status.conditions)
    return workload.but(
        metadata=trimmed(workload, annotations=ROLLOUT_NOTES).metadata.but(
            creation_timestamp=workload.metadata.creation_timestamp, generation=workload.metadata.generation
        ),
        spec=workload.spec.but(template=template.but(metadata=of_pods)),
        status=workload.status.but(conditions=conditions),
    )
