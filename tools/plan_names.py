"""The manifests that list what a Plan can cap and price, made from Berth's one table of names."""

import jinja2

from berth.install.manifests import Manifest
from berth.model import resource_names as names
from berth.model.names import DISK, EPHEMERAL_STORAGE
from tools.sources import ROOT, dump, notice

_TABLE = "webhook/berth/model/resource_names.py"
_CRDS = "tools/crds.yaml.j2"
_API_VERSION = "admissionregistration.k8s.io/v1"


def _is_plan_name(key: str) -> str:
    return f"({key}.matches('{names.WELL_FORMED}') &&\n  !{key}.matches('{names.QUOTA_SPELLING}'))"


def _entries(version: str, path: str) -> str:
    return f"dyn({version}.spec).?overrides.orValue(dyn({version}.spec)).{path}.orValue({{}})"


def _policy(name: str, path: str, complaint: str) -> list[Manifest]:
    """Make a policy, with its binding, that refuses unknown names in the map at `path`.

    A name that is stored already may stay, so that its object can still be edited and deleted.
    """
    first = "string(variables.unknown[0])"
    variables = {
        "stored": f"oldObject == null ? {{}} : {_entries('oldObject', path)}",
        "unknown": f"{_entries('object', path)}.filter(key, !(key in variables.stored) &&\n"
        f"  !{_is_plan_name('key')})",
        "meant": f"{first}.substring(size({first}.find('{names.QUOTA_PREFIX}')))\n"
        f"  .replace('{EPHEMERAL_STORAGE}', '{DISK}')",
    }
    message = (
        f"'{complaint} ' + {first} + ': ' + ({_is_plan_name('variables.meant')}\n"
        f"  ? 'write ' + variables.meant\n  : '{names.OTHERWISE}')"
    )
    rule = {
        "apiGroups": ["berth.mcp"],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["plans", "accounts"],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "variables": [{"name": key, "expression": text} for key, text in variables.items()],
            "validations": [{"expression": "size(variables.unknown) == 0", "messageExpression": message}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]


def policies() -> str:
    documents = [
        *_policy("berth-plan-totals", "?total", "total cannot cap"),
        *_policy("berth-plan-prices", "?prices.?perHour", "perHour cannot price"),
        *_policy("berth-plan-included", "?prices.?included", "included cannot cover"),
    ]
    head = (
        f"# {notice(_TABLE)}\n"
        "# A misspelt total would be no cap, and what has a misspelt price would be free.\n"
        "# The CRDs cannot check these keys, as their values have no one type.\n"
    )
    return head + "---\n".join(map(dump, documents))


def definitions() -> str:
    source = (ROOT / _CRDS).read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(
        source, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        notice=notice(f"{_CRDS} and {_TABLE}"),
        names=f"A key is {names.CHOICES}. The last stands for each name of its domain that is not listed.",
    )
