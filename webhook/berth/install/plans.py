"""Shipped plans that lack what this release ships in them. An upgrade changes no stored Plan."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.install.live import read_manifest
from berth.install.manifests import Manifest, is_plan, key_of
from berth.model.base import Model
from berth.model.names import ANY_RESOURCE, CPU, DISK, MEMORY

# Every release has shipped these, so a Plan that lacks one had it removed on purpose.
_ALWAYS_SHIPPED = ("perContainer", CPU, MEMORY, DISK, ANY_RESOURCE)


class OutdatedPlan(Model):
    plan: str
    fields: list[str]
    """Those of the shipped spec that the stored one lacks."""
    command: str
    """The kubectl command that adds them."""

    def describe(self) -> str:
        return (
            f"the Plan {self.plan} lacks {', '.join(self.fields)}. To add the shipped values: {self.command}"
        )


def _outdated(name: str, missing: Mapping[str, Any]) -> OutdatedPlan:
    totals = [f"total.{resource}" for resource in missing.get("total", ())]
    patch = shlex.quote(json.dumps({"spec": missing}, separators=(",", ":")))
    return OutdatedPlan(
        plan=name,
        fields=[*totals, *(field for field in missing if field != "total")],
        command=f"kubectl patch plans.berth.mcp {name} --type merge -p {patch}",
    )


def missing_from(stored: Mapping[str, Any], shipped: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields and totals of a shipped Plan's spec that the stored one lacks."""
    missing = {
        name: value for name, value in shipped.items() if name not in (*stored, *_ALWAYS_SHIPPED, "total")
    }
    if "total" in shipped and (totals := missing_from(stored.get("total", {}), shipped["total"])):
        return {"total": totals, **missing}
    return missing


async def outdated_plans(client: Client, manifests: Iterable[Manifest]) -> list[OutdatedPlan]:
    outdated = []
    for plan in filter(is_plan, manifests):
        stored = await read_manifest(client, kinds.PLANS, key_of(plan))
        if stored and (missing := missing_from(stored["spec"], plan["spec"])):
            outdated.append(_outdated(key_of(plan).name, missing))
    return outdated
