"""The builders' manifests, as the values that Berth's pure functions take."""

from berth.model.account import AccountSpec
from berth.model.pod import Pod
from berth.model.quantity import parse_quantity
from berth.model.resource_limit import LimitConfigMap, ResourceLimit
from berth.model.workload import as_submitted
from berth.policy.pod_policy import PodPolicy, Tenant
from berth.runtime.shipped import shipped_plans
from tests.harness import objects

PLANS = {each.name: each for each in shipped_plans()}


def pod(*containers, status=None, metadata=None, **spec):
    made = objects.pod("ns", *containers, **{"name": "p", **spec})
    made["metadata"] |= metadata or {}
    return as_submitted(Pod.model_validate(made | {"status": status or {}}))


def limit(name="small", namespace="berth-system", **data):
    found = LimitConfigMap.model_validate(objects.limit(name, namespace, **data)).limit
    assert isinstance(found, ResourceLimit), found
    return found


def policy(plan=None, overrides=None, **fields):
    if plan:
        spec = AccountSpec.model_validate({"plan": plan, "overrides": overrides or {}})
        fields["tenant"] = Tenant("acme", spec, spec.allowance(PLANS[plan]) if plan in PLANS else None)
    return PodPolicy(**fields)


def amounts(**quantities):
    return {name: parse_quantity(str(value)) for name, value in quantities.items()}


def messages(result):
    return [each.message for each in result.violations]
