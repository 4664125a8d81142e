"""Shipped plans that lack what this release ships in them. An upgrade changes no stored Plan."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.install.apply import is_plan
from berth.install.live import read_manifest
from berth.install.manifests import Manifest, key_of
from berth.model.names import ANY_RESOURCE, CPU, DISK, MEMORY

# Every release has shipped these, so a Plan that lacks one had it removed on purpose.
_ALWAYS_SHIPPED = ("perContainer", CPU, MEMORY, DISK, ANY_RESOURCE)


@dataclass(frozen=True)
class MissingFields:
    plan: str
    spec: dict[str, Any]
    """The part of the shipped spec that the stored one lacks."""

    @property
    def fields(self) -> list[str]:
        return list(_paths(self.spec))

    @property
    def command(self) -> str:
        patch = json.dumps({"spec": self.spec}, separators=(",", ":"))
        return f"kubectl patch plans.berth.mcp {self.plan} --type merge -p {shlex.quote(patch)}"

    def describe(self) -> str:
        return (
            f"the Plan {self.plan} lacks {', '.join(self.fields)}. To add the shipped values: {self.command}"
        )

    def to_json(self) -> dict[str, Any]:
        return {"plan": self.plan, "fields": self.fields, "command": self.command}


def _paths(spec: Mapping[str, Any]) -> Iterator[str]:
    for name, value in spec.items():
        if name == "total":
            yield from (f"total.{resource}" for resource in value)
        else:
            yield name


def missing_from(stored: Mapping[str, Any], shipped: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is there counts as chosen, whatever it holds. Only `total` is compared key by key."""
    missing = {
        name: value for name, value in shipped.items() if name not in (*stored, *_ALWAYS_SHIPPED, "total")
    }
    if "total" in shipped and (totals := missing_from(stored.get("total", {}), shipped["total"])):
        return {"total": totals, **missing}
    return missing


async def outdated_plans(client: Client, manifests: Iterable[Manifest]) -> list[MissingFields]:
    outdated = []
    for plan in filter(is_plan, manifests):
        stored = await read_manifest(client, kinds.PLANS, key_of(plan))
        if stored and (missing := missing_from(stored["spec"], plan["spec"])):
            outdated.append(MissingFields(key_of(plan).name, missing))
    return outdated
