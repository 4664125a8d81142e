"""Which ResourceLimit a pod gets, and who depends on one."""

from berth.model.account import Account, AccountSpec
from berth.model.base import Key
from berth.model.core import Namespace
from berth.model.pod import Pod
from berth.model.resource_limit import InvalidLimit, LimitConfigMap, Template
from berth.policy.injection.reference import (
    choose_limit,
    choose_reference,
    dependants,
    plans_in_use,
    search_path,
)
from berth.policy.pod_policy import Reference
from tests.harness import objects, values
from tests.harness.objects import LIMIT, expression

ACCOUNT = AccountSpec.model_validate(
    {
        "resourceLimitRules": [
            {"selector": {"matchExpressions": [expression("tier", "In", "gold")]}, "resourceLimit": "first"},
            {"selector": {"matchLabels": {"app": "a"}}, "resourceLimit": "second"},
        ],
        "defaultResourceLimit": "default",
    }
)


def template(limit_name, namespace="ns"):
    return Template.model_validate(objects.template("t", namespace, limit_name))


def test_references_in_their_order():
    owned = Pod.model_validate(
        objects.orchestrator_pod({"metadata": {"name": "mt-t", "namespace": "ns", "uid": "u"}})
    )

    def name(pod, found=None):
        return choose_reference(pod, ACCOUNT, found).name

    assert name(values.pod(labels={"tier": "gold", "app": "a", LIMIT: "own"})) == "first"
    assert name(values.pod(labels={"app": "a", LIMIT: "own"})) == "second"
    assert name(values.pod(annotations={LIMIT: "long"})) == "long"
    assert name(owned, template("templated")) == "templated"
    assert name(owned, template(None)) == name(values.pod()) == "default"
    assert (
        "The template mt-t that owns this pod was not found" in choose_reference(owned, ACCOUNT, None).message
    )
    assert choose_reference(values.pod(), None, None) is None


def test_the_first_namespace_that_has_the_name_decides():
    shared, own = values.limit(namespace="shared"), values.limit(namespace="own")
    broken = InvalidLimit("small", Key("shared", "rl-small"), ("data.cpu: bad",))

    def choose(*found, allowed=None):
        account = AccountSpec(allowed_resource_limits=allowed)
        return choose_limit(Reference("small", "x"), account, search_path("own", ["shared"], account), found)

    assert (choose(own, shared), choose(own)) == (shared, own)
    assert choose(broken, own).message.endswith("is invalid in ConfigMap shared/rl-small: data.cpu: bad")
    assert "exists in both forms" in choose(broken, shared).message
    assert choose(own, allowed=("small",)).message.endswith("was not found in the namespaces shared")
    assert choose(shared, allowed=()).message.endswith("allowedResourceLimits (none)")


def test_a_reference_holds_only_the_limit_that_it_resolves_to():
    placed = [
        ("first", "shared"),
        ("first", "ns"),
        ("second", "ns"),
        ("second", "elsewhere"),
        ("default", "leaving"),
    ]
    limits = [LimitConfigMap.model_validate(objects.limit(*each)) for each in placed]
    namespaces = [Namespace.model_validate(objects.namespace(each, "acme")) for each in ("ns", "leaving")]
    namespaces[1] = namespaces[1].but(metadata=namespaces[1].metadata.but(deletion_timestamp="now"))
    account = Account.model_validate({"metadata": {"name": "acme"}}).but(spec=ACCOUNT)

    assert dependants(limits, [account], [template("first", "unknown")], namespaces, ["shared"]) == {
        Key("shared", "resource-limit-first"): ["Account acme", "template unknown/mt-t"],
        Key("ns", "resource-limit-second"): ["Account acme"],
    }


def test_a_limit_in_an_accounts_namespace_is_held_for_no_other_account():
    limits = [LimitConfigMap.model_validate(objects.limit("default", place)) for place in ("shared", "ns")]
    account = Account.model_validate({"metadata": {"name": "acme"}}).but(spec=ACCOUNT)

    def held(owner):
        labelled = (objects.namespace("ns", "acme"), objects.namespace("shared", owner))
        found = dependants(limits, [account], [], map(Namespace.model_validate, labelled), ["shared"])
        return [key.namespace for key in found]

    assert (held(None), held("squatter")) == (["shared"], ["ns"])


def test_an_account_that_only_a_namespace_names_uses_the_default_plan():
    accounts = [Account.model_validate(objects.account(name, "pro")) for name in ("acme", "empty")]
    owners = {"a": "acme", "b": "unopened", "c": "unopened", "d": None, "kube-system": "exempt"}
    namespaces = [Namespace.model_validate(objects.namespace(*pair)) for pair in owners.items()]

    assert plans_in_use(accounts, namespaces) == {"pro": 2, "free": 1}
