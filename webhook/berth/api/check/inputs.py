"""Sorts the manifests given to `berth check` into workloads to judge, and Plans and other settings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from berth.api.check.custom import may_make_pods, pod_templates
from berth.api.check.results import NotJudged
from berth.api.common.documents import Document, check_fields, hint, with_text_data
from berth.api.common.overlay import Overlay
from berth.cluster import kinds
from berth.cluster.errors import unless_forbidden
from berth.cluster.kinds import Kind
from berth.model.account import Account, Plan
from berth.model.base import Object, describe_errors
from berth.model.core import VolumeClaim
from berth.model.errors import BadInput
from berth.model.formats import did_you_mean
from berth.model.names import API_VERSION, SIZES
from berth.model.pod import Pod
from berth.model.resource_limit import Form, LimitConfigMap, Template
from berth.model.resource_names import advice
from berth.model.workload import Workload
from berth.policy.charge import claimed

_CLUSTER_WIDE: list[Kind[Any]] = [
    kinds.NAMESPACES,
    kinds.PLANS,
    kinds.ACCOUNTS,
    kinds.RESOURCE_SETS,
    kinds.NODES,
    kinds.DEVICE_CLASSES,
    kinds.RUNTIME_CLASSES,
    kinds.PRIORITY_CLASSES,
]
_NAMESPACED: list[Kind[Any]] = [kinds.LIMIT_RANGES, kinds.RESOURCE_QUOTAS]
# The groups that hold Kubernetes' workloads, with all of their kinds. Any other there is a mistake.
_CLOSED_GROUPS = ("", "apps", "batch", "extensions")
_BUILT_IN = {
    "v1": (
        "Binding ConfigMap Endpoints Event LimitRange List Namespace Node PersistentVolume "
        "PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service "
        "ServiceAccount"
    ),
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    API_VERSION: " ".join(kind.kind for kind in kinds.BERTHS),
}
_SIZE_SECTIONS = ("perContainer", "defaults", "helperDefaults", "requestShare")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# By the key of their parent.
_WEIGHTY_KEYS = {
    "spec": ("replicas", "initContainers", "nodeSelector"),
    "containers": ("resources",),
    "initContainers": ("resources",),
    "resources": ("limits", "requests"),
}


@dataclass
class Inputs:
    workloads: list[tuple[Workload, str]] = field(default_factory=list)
    """Each workload, with the FILE:LINE where it is defined."""
    invalid_limits: list[tuple[LimitConfigMap, str]] = field(default_factory=list)
    claims: list[tuple[VolumeClaim, str]] = field(default_factory=list)
    not_judged: list[NotJudged] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _is(document: Document, kind: Kind[Any]) -> bool:
    return document.kind == (kind.api_version, kind.kind)


def _within(item: Any, namespace: str) -> Any:
    return item.but(metadata=item.metadata.but(namespace=item.metadata.namespace or namespace))


def _with_volume_defaults(value: Any) -> Any:
    """Makes each volume that has no source an emptyDir, as the API server does."""
    if not isinstance(value, dict):
        return value
    result = {key: _with_volume_defaults(item) for key, item in value.items()}
    if isinstance(volumes := value.get("volumes"), list):
        bare: dict[str, Any] = {"emptyDir": {}}
        result["volumes"] = [
            volume | bare if isinstance(volume, dict) and volume.keys() == {"name"} else volume
            for volume in volumes
        ]
    return result


def _check_spelling(document: Document, value: Any, path: tuple[int | str, ...]) -> None:
    """Raises BadInput if a workload's manifest misspells a key that affects admission, such as `limts`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_spelling(document, item, (*path, index))
    elif isinstance(value, dict):
        known = _WEIGHTY_KEYS.get(next(step for step in reversed(path) if isinstance(step, str)), ())
        for key, item in value.items():
            if key not in known and (question := did_you_mean(key, known, likeness=0.9)):
                raise BadInput(f"{document.place((*path, key))}: unknown field {key!r}; {question}")
            _check_spelling(document, item, (*path, key))


def _workload(document: Document) -> Workload:
    _check_spelling(document, document.content.get("spec"), ("spec",))
    document = replace(document, content=_with_volume_defaults(document.content))
    workload = Workload.of_pod(document.parse(Pod)) if _is(document, kinds.PODS) else document.parse(Workload)
    if not workload.pod.spec.containers:
        raise BadInput(f"{document.place(['spec'])}: {workload.title} has no containers")
    return workload


def _check_sizes(document: Document, item: Object) -> None:
    """Raises BadInput if a Plan or an Account names a resource in a section that cannot hold it."""
    if not isinstance(item, Plan | Account):
        return
    path, spec = (
        (["spec"], item.spec) if isinstance(item, Plan) else (["spec", "overrides"], item.spec.overrides)
    )
    sections = spec.to_json()
    for section in _SIZE_SECTIONS:
        for key in sorted(sections.get(section, {}).keys() - SIZES.keys()):
            place = document.place([*path, section, key])
            raise BadInput(f"{place}: {section} cannot hold {key!r}; {hint(key, SIZES)}")
    for section_path, key in spec.uncounted():
        place = document.place([*path, *section_path, key])
        raise BadInput(f"{place}: {section_path[-1]} cannot hold {key!r}; {advice(key)}")


def _add_config_map(document: Document, overlay: Overlay, namespace: str, inputs: Inputs) -> None:
    document, bare = with_text_data(document)
    header = _within(document.parse(Object), namespace)
    if Template(metadata=header.metadata).is_template:
        overlay.put(kinds.TEMPLATES, _within(document.parse(Template), namespace))
    elif any(form.labels(header) for form in Form):
        limit = _within(document.parse(LimitConfigMap), namespace)
        overlay.put(kinds.LIMITS, limit)
        if limit.errors():
            inputs.invalid_limits.append((limit, document.place()))
        inputs.notes += [
            f"{document.place(['data', key])}: quote data.{key} before you apply it: "
            "a ConfigMap holds only text"
            for key in bare
        ]


def _check_header(document: Document) -> None:
    """Raises BadInput if a core, apps, batch or Berth object has a wrong apiVersion or kind, or no name."""
    (api_version, kind), place = document.kind, document.place()
    is_berths = api_version.partition("/")[0] == API_VERSION.partition("/")[0]
    group = api_version.rpartition("/")[0]
    is_misplaced = kind in kinds.WORKLOADS and "." not in group  # A custom kind's group has a dot.
    if not (is_berths or is_misplaced or group in _CLOSED_GROUPS):
        return
    if is_berths and api_version != API_VERSION:
        raise BadInput(f"{place}: Berth's objects have the apiVersion {API_VERSION}, not {api_version}")
    if kind == "ResourceLimit":
        raise BadInput(f"{place}: a ResourceLimit is a ConfigMap, and no kind of its own")
    if kind not in (known := _BUILT_IN.get(api_version, "").split()):
        fault = (
            f"{API_VERSION} has no kind {kind}" if is_berths else f"Kubernetes has no {kind} in {api_version}"
        )
        raise BadInput(f"{place}: {fault}; {hint(kind, known)}" if known else f"{place}: {fault}")
    metadata = document.parse(Object).metadata
    if not (metadata.name or metadata.generate_name or kind == "List"):
        raise BadInput(f"{place}: this {kind} has no metadata.name")


def _add_custom(document: Document, namespace: str, inputs: Inputs) -> None:
    """Adds a custom resource's pod templates to `inputs`, and notes any that cannot be judged."""
    templates, faults = pod_templates(document), []
    for number, (path, shaped) in enumerate(templates):
        try:
            workload = Workload.model_validate(_with_volume_defaults(shaped.content))
        except ValidationError as error:
            faults.append(f"its pod template cannot be read: {describe_errors(error)[0]}")
        else:
            place = document.place(path if len(templates) > 1 else ())
            inputs.workloads.append((_within(workload.but(is_further_template=number > 0), namespace), place))
    spec = document.content.get("spec")
    if isinstance(spec, dict) and spec.keys() & {"workloadRef", "scaleTargetRef"}:
        faults.append("it sets the number of another workload's pods, and Berth does not read that number")
    elif not templates and may_make_pods(document):
        faults.append("it may make pods, but has no pod template")
    metadata = document.content.get("metadata")
    name = str(metadata.get("name", "")) if isinstance(metadata, dict) else ""
    inputs.not_judged += (NotJudged(document.kind[1], name, document.place(), fault) for fault in faults)


def _drop_owned(inputs: Inputs) -> None:
    """Drops the workloads whose owner is among the inputs too, so that no pod counts twice."""
    titles = {(workload.metadata.namespace, workload.title) for workload, _ in inputs.workloads}
    kept = [
        (workload, place)
        for workload, place in inputs.workloads
        if not any((workload.metadata.namespace, owner) in titles for owner in workload.owners)
    ]
    if dropped := len(inputs.workloads) - len(kept):
        inputs.notes.append(f"{dropped} object(s) are judged only as part of the workloads that own them")
    inputs.workloads = kept


def sort_documents(documents: Iterable[Document], overlay: Overlay, namespace: str) -> Inputs:
    """Returns the workloads and volume claims among `documents`, for `berth check` to judge.

    Objects that affect admission, such as Plans, Namespaces and LimitRanges, are added to `overlay`.
    """
    inputs = Inputs()
    for document in documents:
        _check_header(document)
        api_version, kind = document.kind
        if _is(document, kinds.PODS) or (kind in kinds.WORKLOADS and _is(document, kinds.WORKLOADS[kind])):
            inputs.workloads.append((_within(_workload(document), namespace), document.place()))
        elif _is(document, kinds.CONFIG_MAPS):
            _add_config_map(document, overlay, namespace, inputs)
        elif _is(document, kinds.VOLUME_CLAIMS):
            claim = _within(document.parse(VolumeClaim), namespace)
            overlay.put(kinds.VOLUME_CLAIMS, claim)
            if not claimed(claim).pod:  # A pod's ephemeral claim is part of that pod.
                inputs.claims.append((claim, document.place()))
        elif found := next((known for known in _NAMESPACED if _is(document, known)), None):
            overlay.put(found, _within(document.parse(found.model), namespace))
        elif kind == kinds.AUTOSCALERS.kind and api_version.startswith("autoscaling/"):
            overlay.put(kinds.AUTOSCALERS, _within(document.parse(kinds.AUTOSCALERS.model), namespace))
        elif found := next((known for known in _CLUSTER_WIDE if _is(document, known)), None):
            if found in (kinds.PLANS, kinds.ACCOUNTS):
                check_fields(document, document.content, found.model)
            item = document.parse(found.model)
            _check_sizes(document, item)
            overlay.put(found, item.but(metadata=item.metadata.but(namespace="")))
        else:
            _add_custom(document, namespace, inputs)
    _drop_owned(inputs)
    return inputs


def _kept_labels(stored: Object) -> dict[str, str]:
    """Returns the object's labels that `kubectl apply` would keep: those that no earlier apply set."""
    try:
        applied = Object.model_validate_json(stored.metadata.annotations.get(_LAST_APPLIED, "{}"))
    except ValidationError:
        applied = Object()
    return {key: value for key, value in stored.metadata.labels.items() if key not in applied.metadata.labels}


async def merge_labels(overlay: Overlay) -> None:
    """Adds to each Namespace and Node from the manifests the cluster's labels that an apply would keep."""
    labelled: list[Kind[Any]] = [kinds.NAMESPACES, kinds.NODES]
    for kind in labelled:
        for item in overlay.given(kind):
            if stored := await unless_forbidden(overlay.stored(kind, item.name)):
                labels = _kept_labels(stored) | item.metadata.labels
                overlay.put(kind, item.but(metadata=item.metadata.but(labels=labels)))
