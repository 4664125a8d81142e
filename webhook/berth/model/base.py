"""The base classes of Berth's models, and the metadata that every Kubernetes object has."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from berth.model.names import ACCOUNT_LABEL, CONTAINER_ANNOTATION


class Model(BaseModel):
    """An immutable value that holds only the fields Berth reads."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    def __deepcopy__(self, memo: object = None) -> Self:
        """Return this same value. It is immutable, so pydantic need not copy a default for each object."""
        return self

    def but(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced. The new values are not validated."""
        changed = {
            name: value
            for name, value in changes.items()
            if value is not (old := getattr(self, name)) and value != old
        }
        return self.model_copy(update=changed) if changed else self

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that were explicitly set, as JSON values under their Kubernetes API names."""
        return self.model_dump(mode="json", exclude_unset=True)


# Go writes an empty list as null wherever the field lacks `omitempty`.
NullIsEmpty = BeforeValidator(lambda value: () if value is None else value)
Version = Annotated[int, BeforeValidator(lambda value: value or 0)]
"""A resourceVersion as a number. Only versions of objects of one kind may be compared."""


def requiring(holds: Callable[[Any], object], message: str) -> AfterValidator:
    """A field validator that refuses a value with `message`, unless `holds(value)` is true."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(message)
        return value

    return AfterValidator(check)


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class OwnerReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


def at(*path: str) -> Any:
    """Declare a model field whose value is read from the nested JSON `path`, and is left out of output.

    The field is None if the path is absent.
    """
    return Field(default=None, validation_alias=AliasPath(*path), exclude=True)


class OwnedSpec(Model):
    """The pod spec fields that one client has set, according to its entry in `managedFields`."""

    node_name: Model | None = at("f:nodeName")
    node_selector: Model | None = at("f:nodeSelector")
    resources: Model | None = at("f:resources")
    containers: dict[str, Model] | None = at("f:containers")
    init_containers: dict[str, Model] | None = at("f:initContainers")


class ManagedFields(Model):
    """An entry of `managedFields`: when one client last wrote the object, and which fields it owns."""

    time: str | None = None
    """The time of the write. It stays text, since a tenant can set it and Go has years that Python lacks."""
    subresource: str = ""
    spec: OwnedSpec | None = at("fieldsV1", "f:spec")
    server_note: Model | None = at("fieldsV1", "f:metadata", "f:annotations", f"f:{CONTAINER_ANNOTATION}")
    account_label: Model | None = at("fieldsV1", "f:metadata", "f:labels", f"f:{ACCOUNT_LABEL}")


class Metadata(Model):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: Version = 0
    generation: int = 0
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    managed_fields: tuple[ManagedFields, ...] = Field(default=(), exclude=True)


class Object(Model):
    never_cut: ClassVar[frozenset[str]] = frozenset()
    """The JSON names of the lists that are read whole even if the object is oversized."""

    metadata: Metadata = Metadata()
    is_oversized: bool = Field(default=False, exclude=True)
    """Whether the object was too large to read whole, so its lists and maps of objects may lack items."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def version(self) -> int:
        return self.metadata.resource_version

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


def _field_path(location: tuple[int | str, ...]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]")
    return "".join(parts).removeprefix(".")


def describe_errors(error: ValidationError) -> list[str]:
    """Format each validation error as `path: cause`. The input is left out, since it may hold secrets."""
    return [
        f"{_field_path(fault['loc'])}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for fault in error.errors(include_input=False, include_url=False)
    ]
