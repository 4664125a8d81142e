"""Kubernetes' own ResourceQuota."""

from berth.model.base import Model, Object
from berth.model.quantity import Quantity


class ScopeRequirement(Model):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuotaStatus(Model):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()
