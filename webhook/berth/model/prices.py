"""What a plan charges for an hour of each resource."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from berth.model.base import Model
from berth.model.devices import wildcard_for

Price = Annotated[
    Decimal,
    # An unquoted 0.03 arrives as a float, whose shortest spelling is what was written.
    BeforeValidator(str),
    Field(ge=0, le=10**12),
    PlainSerializer(lambda price: f"{price:f}", return_type=str),
]


class Prices(Model):
    currency: str | None = None
    per_hour: dict[str, Price] = {}

    def of(self, resource: str) -> Decimal | None:
        """As in a plan's totals, DOMAIN/* stands for each name of that domain that is not listed."""
        return self.per_hour.get(resource, self.per_hour.get(wildcard_for(resource) or resource))
