"""Adds a ResourceLimit's node selector, node affinity and tolerations to a pod's own."""

from collections.abc import Sequence
from typing import TypeVar

from berth.model.affinity import NodeSelector, Term
from berth.model.labels import Requirement
from berth.model.pod import Pod
from berth.model.resource_limit import ResourceLimit
from berth.policy.injection.authorship import blame_webhook, is_foreign_field
from berth.policy.pod_policy import Reason, Violation

MAX_TERMS = 1000
# Few terms can still be huge. This many keys and values is about what etcd stores in one object.
MAX_WORDS = 50_000

T = TypeVar("T")


class ProductTooLarge(ValueError):
    pass


def _extended(items: tuple[T, ...], more: Sequence[T]) -> tuple[T, ...]:
    present = set(items)
    return items + tuple(item for item in dict.fromkeys(more) if item not in present)


def _requirements(term: Term) -> frozenset[tuple[bool, Requirement]]:
    return frozenset(
        [(False, rule) for rule in term.match_expressions] + [(True, rule) for rule in term.match_fields]
    )


def _words(term: Term) -> int:
    return sum(1 + len(rule.values) for rule in term.match_expressions + term.match_fields)


def _both(own: Term, added: Term) -> Term:
    return own.but(
        match_expressions=_extended(own.match_expressions, added.match_expressions),
        match_fields=_extended(own.match_fields, added.match_fields),
    )


def intersect(own: NodeSelector | None, added: NodeSelector | None) -> NodeSelector | None:
    """Returns a node selector that matches exactly the nodes that both `own` and `added` match.

    None matches all nodes. Terms are ORed, so the result combines each term of one selector with each term of
    the other. Raises ProductTooLarge if the result would be too large.
    """
    if own is None or added is None:
        return own or added
    if len(own.node_selector_terms) > MAX_TERMS:
        raise ProductTooLarge(f"over {MAX_TERMS} terms")
    needs = [_requirements(term) for term in added.node_selector_terms]
    added_words = sum(map(_words, added.node_selector_terms))
    terms: list[Term] = []
    words = 0
    for term in own.node_selector_terms:
        has = _requirements(term)
        # An empty term matches no node, and must not be widened. One that implies an added term is done.
        if term.is_empty or any(need <= has for need in needs):
            terms.append(term)
        else:
            words += _words(term) * len(needs) + added_words
            if words > MAX_WORDS:
                raise ProductTooLarge(f"over {MAX_WORDS} keys and values")
            terms += (_both(term, other) for other in added.node_selector_terms)
        if len(terms) > MAX_TERMS:
            raise ProductTooLarge(f"over {MAX_TERMS} terms")
    return own.but(node_selector_terms=tuple(terms))


def place(pod: Pod, limit: ResourceLimit) -> tuple[Pod, list[Violation]]:
    spec = pod.spec
    violations = [
        Violation(
            Reason.CONFLICT,
            f"nodeSelector {key} is {spec.node_selector[key]!r} in the pod and {value!r} in "
            f"ResourceLimit {limit.name!r}; "
            + (blame_webhook("it") if is_foreign_field(pod, "node_selector") else "remove it from the pod"),
        )
        for key, value in sorted(limit.node_selector.items())
        if spec.node_selector.get(key, value) != value
    ]
    affinity = spec.affinity.node_affinity
    try:
        affinity = affinity.but(
            required=intersect(affinity.required, limit.node_affinity.required),
            preferred=_extended(affinity.preferred, limit.node_affinity.preferred),
        )
    except ProductTooLarge as error:
        violations.append(
            Violation(
                Reason.TOO_LARGE,
                f"Combining the pod's required node affinity with that of ResourceLimit {limit.name!r} "
                f"gives {error}; use fewer",
            )
        )
    placed = pod.with_spec(
        node_selector=limit.node_selector | spec.node_selector,
        affinity=spec.affinity.but(node_affinity=affinity),
        tolerations=_extended(spec.tolerations, limit.tolerations),
    )
    return placed, violations
