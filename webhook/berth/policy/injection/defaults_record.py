"""Reads and writes the pod annotation that records which limits and requests are Berth's defaults.

The API server calls Berth again after another webhook has changed a pod. Berth then removes its defaults and
chooses anew. A tenant that forges the annotation only has its own limits replaced by defaults.
"""

from functools import cache

from pydantic import Field, TypeAdapter, ValidationError

from berth.model.base import Model
from berth.model.names import DEFAULTS_ANNOTATION
from berth.model.pod import Container, Pod
from berth.model.quantity import Quantity


class Defaulted(Model):
    """The limit and request that Berth chose for one resource of one container."""

    limit: Quantity
    request: Quantity
    is_request_stated: bool = Field(default=False, alias="requestStated")


Record = dict[str, dict[str, Defaulted]]
"""The defaults that Berth chose for a pod, by container name and then by resource."""


@cache
def _adapter() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def encode_record(record: Record) -> str:
    return _adapter().dump_json(record, by_alias=True, exclude_defaults=True).decode()


def read_record(pod: Pod) -> Record:
    text = pod.metadata.annotations.get(DEFAULTS_ANNOTATION)
    try:
        return _adapter().validate_json(text) if text else {}
    except ValidationError:
        return {}


def _was_scaled(chosen: Defaulted, request: int, limit: int) -> bool:
    """Whether `request` and `limit` are Berth's defaults `chosen` times one factor, as a VPA scales them."""
    if request == chosen.request or chosen.request <= 0:
        return False
    scaled = request * chosen.limit // chosen.request
    return abs(limit - scaled) <= 1 + scaled // 1000


def without_defaults(pod: Pod) -> Pod:
    """Returns the pod without the default limits and requests that Berth gave it earlier."""
    record = read_record(pod)
    if not record:
        return pod

    def as_stated(container: Container) -> Container:
        requests, limits = dict(container.resources.requests), dict(container.resources.limits)
        for resource, chosen in record.get(container.name, {}).items():
            request, limit = requests.get(resource, 0), limits.get(resource, 0)
            if limit == chosen.limit or _was_scaled(chosen, request, limit):
                limits.pop(resource, None)
                if request == chosen.request and not chosen.is_request_stated:
                    requests.pop(resource, None)
        return container.but(resources=container.resources.but(requests=requests, limits=limits))

    return pod.with_containers(as_stated)
