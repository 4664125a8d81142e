"""A pod's node affinity and tolerations, and a node's taints."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from berth.model.base import Model, NullIsEmpty
from berth.model.labels import Requirement

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Term(Model):
    """A node selector term: requirements that must all hold. A term with none matches no node."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.match_expressions and not self.match_fields

    def matches(self, node_name: str, labels: Mapping[str, str]) -> bool:
        return (
            not self.is_empty
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": node_name}) for requirement in self.match_fields)
        )


class NodeSelector(Model):
    """A node selector: terms of which at least one must hold."""

    node_selector_terms: Annotated[tuple[Term, ...], NullIsEmpty] = ()

    def matches(self, node_name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(node_name, labels) for term in self.node_selector_terms)


class PreferredTerm(Model):
    weight: int = 0
    preference: Term = Term()


class NodeAffinity(Model):
    required: NodeSelector | None = Field(default=None, alias=REQUIRED)
    preferred: tuple[PreferredTerm, ...] = Field(default=(), alias=PREFERRED)


class Affinity(Model):
    node_affinity: NodeAffinity = NodeAffinity()


class Taint(Model):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists" or self.value == taint.value
        # These compare as in a node selector, with the taint's value in place of the label's.
        return Requirement(operator=self.operator, values=(self.value,)).matches({"": taint.value})
