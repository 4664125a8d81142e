"""Creating the Plans that ship with Berth, and finding the shipped fields that a cluster's Plans lack."""

import json
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import CONFLICT, FORBIDDEN, ignoring
from berth.install.live import read_manifest
from berth.install.manifests import Manifest, is_plan, key_of
from berth.model.base import Key, Model
from berth.model.names import ANY_RESOURCE, CPU, DISK, MEMORY
from berth.runtime.shipped import plan_manifests
from berth.runtime.work_queue import WorkQueue

# Every release has shipped these, so a Plan that lacks one had it removed on purpose.
_ALWAYS_SHIPPED = ("perContainer", CPU, MEMORY, DISK, ANY_RESOURCE)


class OutdatedPlan(Model):
    plan: str
    fields: list[str]
    """The fields that the shipped Plan has and the cluster's Plan lacks."""
    command: str
    """The kubectl command that adds the missing fields to the Plan."""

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
    """Returns the fields and totals of a shipped Plan's spec that the cluster's Plan (`stored`) lacks."""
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


def with_plans(manifests: list[Manifest]) -> list[Manifest]:
    """Returns the manifests with the shipped Plans added, unless they already have a Plan.

    Manifests that kustomize builds come without Plans.
    """
    return manifests if any(map(is_plan, manifests)) else [*manifests, *plan_manifests()]


async def create_first_plans(client: Client, stored: Collection[Key]) -> None:
    """Creates the Plans that ship with Berth, unless `stored`, the keys of the cluster's Plans, has any.

    This spares deployment tools from applying the Plans themselves, which would reset any later edits.
    """

    async def create(_: None) -> None:
        for plan in plan_manifests():
            # An operator who wants none of them has left out the role that allows this.
            with ignoring(CONFLICT, FORBIDDEN):
                await client.create(kinds.PLANS, plan)

    if not stored:
        await WorkQueue("shipped plans not created", create).run(None)
