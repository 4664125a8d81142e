"""The JSON Patch between two versions of a pod.

It is computed on Berth's narrow model, so it cannot name a field that Berth does not know.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from webhook.model.pod import Pod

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
