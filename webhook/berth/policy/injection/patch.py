"""Computes the JSON Patch between two versions of a pod.

The patch compares Berth's models of the pod, so it never touches a field that Berth does not know.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from berth.model.names import CONTAINER_ANNOTATION, DEFAULTS_ANNOTATION
from berth.model.pod import Pod

Operation: TypeAlias = dict[str, Any]


def _child(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _diff(path: str, old: Any, new: Any) -> Iterator[Operation]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() - new.keys()):
            yield {"op": "remove", "path": _child(path, key)}
        for key, value in new.items():
            if key not in old:
                yield {"op": "add", "path": _child(path, key), "value": value}
            elif value != old[key]:
                yield from _diff(_child(path, key), old[key], value)
    elif isinstance(old, list) and isinstance(new, list) and 0 < len(old) <= len(new):
        for index, value in enumerate(new):
            if index < len(old):
                yield from _diff(f"{path}/{index}", old[index], value)
            else:
                yield {"op": "add", "path": f"{path}/-", "value": value}
    else:
        yield {"op": "replace", "path": path, "value": new}


def json_patch(before: Pod, after: Pod) -> list[Operation]:
    return [] if before is after else list(_diff("", before.to_json(), after.to_json()))


def changed_paths(before: Pod, after: Pod) -> list[str]:
    """Lists the JSON paths at which two pods differ, ignoring Berth's bookkeeping annotations."""

    def without_notes(pod: Pod) -> Pod:
        annotations = dict(pod.metadata.annotations)
        for key in (CONTAINER_ANNOTATION, DEFAULTS_ANNOTATION):
            annotations.pop(key, None)
        return pod.model_copy(
            update={"metadata": pod.metadata.model_copy(update={"annotations": annotations})}
        )

    return [operation["path"] for operation in json_patch(without_notes(before), without_notes(after))]
