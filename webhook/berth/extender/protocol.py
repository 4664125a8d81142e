"""The models of the scheduler's requests to the extender. Their top-level fields have Go's names."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from berth.model.base import Key
from berth.model.labels import ObjectName
from berth.model.pod import Pod


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class _NodeName(_Message):
    name: str


class WholeNode(_Message):
    """A Node from the scheduler's request, with all its fields kept.

    The scheduler uses the Nodes in the extender's reply in place of its own, so no field may be lost.
    """

    model_config = ConfigDict(extra="allow")  # So that narrowing leaves it alone.

    name: str
    content: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _wrap(cls, node: Any) -> Any:
        metadata = node.get("metadata") if isinstance(node, dict) else None
        return {"name": _NodeName.model_validate(metadata).name, "content": node}


class NodeList(_Message):
    items: list[WholeNode] | None = None


class NodesArguments(_Message):
    """The scheduler's filter or prioritize request: a pod, with candidate node names or whole Nodes."""

    pod: Pod = Field(alias="Pod")
    node_names: list[str] | None = Field(default=None, alias="NodeNames")
    nodes: NodeList | None = Field(default=None, alias="Nodes")

    @property
    def whole_nodes(self) -> list[WholeNode]:
        return (self.nodes.items if self.nodes else None) or []

    @property
    def names(self) -> list[str]:
        return self.node_names or [node.name for node in self.whole_nodes]


class _Uid(_Message):
    uid: str = ""


class _Victim(_Message):
    """A pod that the scheduler would evict, sent whole or as its UID alone."""

    uid: str = Field(default="", alias="UID")
    metadata: _Uid = _Uid()


class Victims(_Message):
    pods: list[_Victim] | None = Field(default=None, alias="Pods")
    violations: int = Field(default=0, alias="NumPDBViolations")


class PreemptArguments(_Message):
    pod: Pod = Field(alias="Pod")
    victims: dict[str, Victims] | None = Field(default=None, alias="NodeNameToVictims")
    victim_ids: dict[str, Victims] | None = Field(default=None, alias="NodeNameToMetaVictims")

    def candidates(self) -> dict[str, dict[str, Any]]:
        """Returns the scheduler's proposed victims by node, each pod as its UID, as a preempt reply needs."""
        return {
            node: {
                "Pods": [{"UID": pod.uid or pod.metadata.uid} for pod in victims.pods or ()],
                "NumPDBViolations": victims.violations,
            }
            for node, victims in ((self.victims or {}) | (self.victim_ids or {})).items()
        }


class BindArguments(_Message):
    name: ObjectName = Field(alias="PodName")
    namespace: ObjectName = Field(alias="PodNamespace")
    uid: str = Field(alias="PodUID", min_length=1)
    node: ObjectName = Field(alias="Node")

    @property
    def pod(self) -> Key:
        return Key(self.namespace, self.name)
