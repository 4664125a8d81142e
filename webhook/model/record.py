"""The ledger's record, which is the status of an Account or a ResourceSet."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator

from webhook.model.base import Key, Model, Object, Version
from webhook.model.quantity import Amounts, Quantity, format_quantity, parse_quantity


@dataclass(frozen=True)
class Reservation:
    """Room that was granted, and that `used` may not hold yet."""

    id: str
    pod: Key
    uid: str
    amounts: Amounts
    after: int = 0
    """The pod's version on which the granted write is conditional; 0 when the write creates the pod."""

    @cached_property
    def line(self) -> str:
        """As it is stored. The API server spends far longer on a nested object than on a string."""
        amounts = (f"{name}={format_quantity(value)}" for name, value in self.amounts.items())
        return " ".join([self.id, str(self.pod), self.uid, str(self.after), *amounts])


# Each line comes back in every version of the record until it is dropped.
@lru_cache(maxsize=4096)
def _parse_line(line: str) -> Reservation:
    id_, pod, uid, after, *amounts = line.split(" ")
    namespace, name = pod.split("/")
    parsed = {resource: parse_quantity(text) for resource, text in (each.split("=") for each in amounts)}
    return Reservation(id_, Key(namespace, name), uid, parsed, int(after))


StoredReservation = Annotated[
    Reservation,
    PlainValidator(lambda given: given if isinstance(given, Reservation) else _parse_line(str(given))),
    PlainSerializer(lambda reservation: reservation.line, return_type=str),
]


class Record(Model):
    uid: str = ""
    """The object that this was written for. Another UID means that it was restored from a backup."""
    scope: tuple[str, ...] = ()
    """What was summed: an Account's namespaces, or a ResourceSet's resource names."""
    # As text, like any resourceVersion: JSON tools round integers past 2^53.
    as_of: Annotated[Version, PlainSerializer(str, return_type=str)] = 0
    used: dict[str, Quantity] = Field(default_factory=dict)
    reservations: tuple[StoredReservation, ...] = ()
    summary: dict[str, str] = Field(default_factory=dict)
    """For kubectl's columns. No decision reads it."""


class Owner(Object):
    """An object whose status is a record."""

    status: Record = Record()
