"""The rules for a ResourceLimit's content. A limit that passes them cannot make a pod invalid."""

from collections.abc import Container
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from berth.model.affinity import PREFERRED, REQUIRED
from berth.model.base import describe_errors, requiring
from berth.model.formats import did_you_mean
from berth.model.labels import LabelKey, LabelValue, ObjectName, as_int64, check_label_key, check_label_name
from berth.model.names import RESOURCE_PREFIX
from berth.model.quantity import UNIT, Size, format_quantity, parse_quantity
from berth.model.resource_names import is_device, is_huge_pages

MAX_ERRORS = 50
POD_AFFINITY_KEYS = ("podAffinity", "podAntiAffinity")


def check_bytes(value: int) -> int:
    if 0 < value < 2**20 * UNIT:
        raise ValueError(
            f"{format_quantity(value)} is under 1Mi: a bare number is bytes, and m is thousandths"
        )
    return value


def _check_resource_name(name: str) -> str:
    if "/" not in name:
        return check_label_name(name)
    # Kubernetes also needs the name to be valid in a ResourceQuota, with "requests." before it.
    if not is_device(f"requests.{name}") or "kubernetes.io/" in name or name.startswith("requests."):
        raise ValueError(f"{name[:320]!r} is not an extended resource such as nvidia.com/gpu")
    return name


def full_resource_name(name: str) -> str:
    """Returns the name by which a pod requests an entry of a ResourceLimit's `resources`.

    A device keeps its name, and any other name gets the prefix `berth.mcp/`.
    """
    return name if is_device(name) else RESOURCE_PREFIX + name


_Positive = requiring(bool, "must be above zero")
_NotEmpty = requiring(bool, "must not be empty")
_OneNode = requiring(lambda names: len(names) == 1, "needs exactly one node name; use a term for each node")

Count = Annotated[Size, requiring(lambda count: count % UNIT == 0, "must be a whole number")]
PositiveSize = Annotated[Size, _Positive]
Bytes = Annotated[Size, AfterValidator(check_bytes)]
PositiveBytes = Annotated[Bytes, _Positive]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class _Expression(_Strict):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[LabelValue, ...] = Field(default=(), validate_default=True)

    @field_validator("values")
    @classmethod
    def _suit_the_operator(cls, values: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        operator = info.data.get("operator")
        if operator in ("In", "NotIn") and not values:
            raise ValueError(f"{operator} needs at least one value")
        if operator in ("Exists", "DoesNotExist") and values:
            raise ValueError(f"{operator} takes no values")
        if operator in ("Gt", "Lt") and (len(values) != 1 or as_int64(values[0]) is None):
            raise ValueError(f"{operator} needs exactly one integer")
        return values


class _FieldMatch(_Strict):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: Annotated[tuple[ObjectName, ...], _OneNode]


class _Term(_Strict):
    expressions: tuple[_Expression, ...] = Field(default=(), alias="matchExpressions")
    fields: tuple[_FieldMatch, ...] = Field(default=(), alias="matchFields")

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if not self.expressions and not self.fields:
            raise ValueError("needs matchExpressions or matchFields: an empty term matches no node")
        return self


class _Required(_Strict):
    terms: Annotated[tuple[_Term, ...], _NotEmpty] = Field(alias="nodeSelectorTerms")


class _Preferred(_Strict):
    weight: int = Field(ge=1, le=100)
    preference: _Term


class _NodeAffinity(_Strict):
    required: _Required | None = Field(default=None, alias=REQUIRED)
    preferred: tuple[_Preferred, ...] = Field(default=(), alias=PREFERRED)

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(inner := value.get("nodeAffinity"), dict):
            return {key: item for key, item in value.items() if key != "nodeAffinity"} | inner
        return value


class _Toleration(_Strict):
    key: Annotated[str, AfterValidator(lambda key: key and check_label_key(key))] = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    seconds: int | None = Field(default=None, alias="tolerationSeconds", ge=-(2**63), lt=2**63)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not self.key and self.operator != "Exists":
            raise ValueError("a toleration without a key needs the operator Exists")
        if self.operator == "Exists" and self.value:
            raise ValueError("Exists takes no value")
        if self.seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs the effect NoExecute")
        return self


class VolumeLimit(_Strict):
    size: PositiveBytes
    storage_class: ObjectName | None = None


class LimitData(_Strict):
    cpu: Size
    memory: Bytes
    ephemeral_storage: Bytes | None = None
    cpu_limit: PositiveSize | None = None
    memory_limit: PositiveBytes | None = None
    ephemeral_storage_limit: PositiveBytes | None = None
    volumes: dict[ObjectName, VolumeLimit] = {}
    node_selector: Annotated[dict[LabelKey, LabelValue], _NotEmpty] | None = None
    node_affinity: _NodeAffinity = _NodeAffinity()
    tolerations: tuple[_Toleration, ...] = ()
    resources: dict[Annotated[str, AfterValidator(_check_resource_name)], Count] = {}

    model_config = ConfigDict(validate_default=True)

    @field_validator("resources")
    @classmethod
    def _suit_a_container(cls, resources: dict[str, int]) -> dict[str, int]:
        for name, count in resources.items():
            if RESOURCE_PREFIX + name in resources:
                raise ValueError(f"{name} is given twice, once as {RESOURCE_PREFIX}{name}")
            if is_huge_pages(name):
                page = parse_quantity(name.removeprefix("hugepages-"))
                if not page or count % page:
                    raise ValueError(f"{format_quantity(count)} of {name} is not a whole number of pages")
        return resources

    @field_validator("cpu_limit", "memory_limit", "ephemeral_storage_limit")
    @classmethod
    def _cover_the_request(cls, limit: int | None, info: ValidationInfo) -> int | None:
        resource = str(info.field_name).removesuffix("_limit")
        request = info.data.get(resource)
        if limit is None and request == 0 and resource != "ephemeral_storage":
            raise ValueError(f"is needed when {resource} is zero, since a zero limit means unlimited")
        if limit is not None and request is not None and request > limit:
            raise ValueError(
                f"{format_quantity(limit)} is below the request, {resource}: {format_quantity(request)}"
            )
        return limit


_KNOWN_KEYS = sorted(
    {field.alias or name for model in _Strict.__subclasses__() for name, field in model.model_fields.items()}
    | {"nodeAffinity"}
)


def _unknown_key(key: str) -> str:
    if key in POD_AFFINITY_KEYS:
        return "only node affinity is applied, so this would have no effect"
    question = did_you_mean(key, _KNOWN_KEYS)
    return f"unknown key; {question}" if question else "unknown key"


def explain_errors(error: ValidationError, *, skip: Container[str]) -> list[str]:
    """Describe a ResourceLimit's errors, each with its ConfigMap path. Keys in `skip` are left out."""
    lines = []
    for fault, line in zip(error.errors()[:MAX_ERRORS], describe_errors(error), strict=False):
        if fault["type"] == "extra_forbidden":
            line = f"{line.rpartition(': ')[0]}: {_unknown_key(str(fault['loc'][-1]))}"
        if fault["loc"][0] not in skip:
            lines.append(f"data.{line}")
    return lines
