"""Each rule for a ResourceLimit, with a case that passes and one that fails, in both forms."""

import pytest

from berth.model.resource_limit import LimitConfigMap
from tests.harness import objects, values
from tests.harness.objects import PREFERRED, REQUIRED, expression, required, term

FIRST = f"node_affinity.{REQUIRED}.nodeSelectorTerms[0]"


def matching(*arguments):
    return {"node_affinity": required(term(expression(*arguments)))}


def field(*arguments):
    return {"node_affinity": required({"matchFields": [expression(*arguments)]})}


def weighted(weight, preference=None):
    return {
        "node_affinity": {
            PREFERRED: [{"weight": weight, "preference": preference or term(expression("a", "Exists"))}]
        }
    }


def selecting(key, value="x"):
    return {"node_selector": {key: value}}


def tolerating(**toleration):
    return {"tolerations": [toleration]}


RULES = {
    "cpu is required": ({"cpu": "1"}, {"cpu": None}, "cpu: Field required"),
    "memory is required": ({"memory": "1Mi"}, {"memory": None}, "memory: Field required"),
    "quantities": ({"memory": "1Gi"}, {"memory": "1GB"}, "memory: '1GB' is not a quantity"),
    "a forgotten unit": ({"memory": "512Mi"}, {"memory": "512m"}, "memory: 512m is under 1Mi"),
    "no negatives": (
        {"ephemeral_storage": "0"},
        {"ephemeral_storage": "-1"},
        "ephemeral_storage: -1 is negative",
    ),
    "range": ({"cpu": "1e2"}, {"cpu": "1e999999999"}, "cpu: 1e999999999 is out of range"),
    "zero is unlimited": (
        {"cpu": "0", "cpu_limit": "1"},
        {"cpu": "0"},
        "cpu_limit: is needed when cpu is zero",
    ),
    "cpu within its limit": (
        {"cpu_limit": "0.1"},
        {"cpu_limit": "99m"},
        "cpu_limit: 99m is below the request, cpu: 100m",
    ),
    "memory within its limit": (
        {"memory_limit": "64Mi"},
        {"memory_limit": "64M"},
        "memory_limit: 64M is below",
    ),
    "disk within its limit": (
        {"ephemeral_storage": "1Gi", "ephemeral_storage_limit": "1Gi"},
        {"ephemeral_storage": "2Gi", "ephemeral_storage_limit": "1Gi"},
        "ephemeral_storage_limit: 1Gi is below",
    ),
    "label name length": (selecting("a" * 63), selecting("a" * 64), f"node_selector.{'a' * 64}: "),
    "label name format": (
        selecting("a-_.b"),
        selecting("a\n"),
        "node_selector.a\n: 'a\\n' is not a label key",
    ),
    "label prefix": (selecting("example.com/a"), selecting("Example.com/a"), "node_selector.Example.com/a: "),
    "one slash": (selecting("a/b"), selecting("a/b/c"), "node_selector.a/b/c: "),
    "label value length": (selecting("a", "v" * 63), selecting("a", "v" * 64), "node_selector.a: "),
    "label value format": (selecting("a", ""), selecting("a", "-v"), "node_selector.a: '-v' must be"),
    "no null label": (
        selecting("a", True),
        selecting("a", None),
        "node_selector.a: Input should be a valid string",
    ),
    "required has terms": (
        matching("a", "Exists"),
        {"node_affinity": required()},
        f"node_affinity.{REQUIRED}.nodeSelectorTerms: must not be empty",
    ),
    "no empty term": (
        field("metadata.name", "In", "n"),
        {"node_affinity": required({})},
        f"{FIRST}: needs matchExpressions",
    ),
    "no empty preference": (
        weighted(5),
        weighted(5, {"matchExpressions": []}),
        f"node_affinity.{PREFERRED}[0].preference: needs",
    ),
    "least weight": (weighted(1), weighted(0), f"node_affinity.{PREFERRED}[0].weight: "),
    "most weight": (weighted(100), weighted(101), f"node_affinity.{PREFERRED}[0].weight: "),
    "operators": (
        matching("a", "DoesNotExist"),
        matching("a", "Equals", "b"),
        f"{FIRST}.matchExpressions[0].operator: ",
    ),
    "expression key": (
        matching("a.b/c", "Exists"),
        matching("", "Exists"),
        f"{FIRST}.matchExpressions[0].key: ",
    ),
    "expression values": (
        matching("a", "In", "b"),
        matching("a", "In", "b c"),
        f"{FIRST}.matchExpressions[0].values[0]: ",
    ),
    "In needs values": (
        matching("a", "NotIn", "b"),
        matching("a", "NotIn"),
        f"{FIRST}.matchExpressions[0].values: NotIn needs",
    ),
    "Exists takes none": (
        matching("a", "Exists"),
        matching("a", "Exists", "b"),
        f"{FIRST}.matchExpressions[0].values: Exists takes",
    ),
    "Gt needs one": (
        matching("a", "Gt", "1"),
        matching("a", "Gt", "1", "2"),
        f"{FIRST}.matchExpressions[0].values: Gt needs",
    ),
    "Lt needs an integer": (
        matching("a", "Lt", 7),
        matching("a", "Lt", "1.5"),
        f"{FIRST}.matchExpressions[0].values: Lt needs",
    ),
    "field key": (
        field("metadata.name", "NotIn", "n"),
        field("spec.x", "In", "n"),
        f"{FIRST}.matchFields[0].key: ",
    ),
    "field operator": (
        field("metadata.name", "In", "n"),
        field("metadata.name", "Gt", "1"),
        f"{FIRST}.matchFields[0].operator: ",
    ),
    "one node a field": (
        field("metadata.name", "In", "n"),
        field("metadata.name", "In", "n", "m"),
        f"{FIRST}.matchFields[0].values: needs exactly one",
    ),
    "a misspelt key": (
        {"cpu_limit": "1"},
        {"cpuLimit": "1"},
        "cpuLimit: unknown key; did you mean cpu_limit?",
    ),
    "a misspelt inner key": (
        {"volumes": {"d": {"size": "1Gi", "storage_class": None}}},
        {"volumes": {"d": {"size": "1Gi", "storageClass": "x"}}},
        "volumes.d.storageClass: unknown key; did you mean storage_class?",
    ),
    "volume size": (
        {"volumes": {"d": {"size": "1Mi"}}},
        {"volumes": {"d": {"size": "0"}}},
        "volumes.d.size: must be above zero",
    ),
    "whole resources": (
        {"resources": {"seat": 2}},
        {"resources": {"seat": 0.5}},
        "resources.seat: must be a whole number",
    ),
    "resource names": ({"resources": {"license_x": 1}}, {"resources": {"a b": 1}}, "resources.a b: "),
    "toleration key": (
        tolerating(operator="Exists"),
        tolerating(value="x"),
        "tolerations[0]: a toleration without a key",
    ),
    "toleration value": (
        tolerating(key="a", value="b"),
        tolerating(key="a", operator="Exists", value="b"),
        "tolerations[0]: Exists takes no",
    ),
    "toleration seconds": (
        tolerating(key="a", effect="NoExecute", tolerationSeconds=5),
        tolerating(key="a", tolerationSeconds=5),
        "tolerations[0]: tolerationSeconds needs",
    ),
}


def errors(made):
    return LimitConfigMap.model_validate(made).errors()


@pytest.mark.parametrize("form", [objects.limit, objects.orchestrator_limit])
@pytest.mark.parametrize("rule", RULES)
def test_a_rule(rule, form):
    good, bad, start = RULES[rule]

    [error] = errors(form("x", **bad))

    assert error.startswith(f"data.{start}")
    assert errors(form("x", **good)) == []


def test_an_empty_selector_is_unset_to_the_orchestrator_and_invalid_otherwise():
    assert errors(objects.orchestrator_limit("x", node_selector={}, node_affinity={}, cpu_limit="")) == []
    assert errors(objects.limit("x", node_selector={})) == ["data.node_selector: must not be empty"]


@pytest.mark.parametrize("key", ["node_selector", "node_affinity"])
@pytest.mark.parametrize("text", ["", " \n", "# gpu: true\n", "---\n", "\ufeff"])
def test_blank_placement_is_invalid_in_the_specified_form(key, text):
    assert errors(objects.limit("x", **{key: text})) == [f"data.{key}: must not be empty"]
    assert errors(objects.limit("x", **{key: "null"})) == []


def test_a_byte_order_mark_makes_no_difference():
    data = {"cpu": "1", "memory": '"1Gi"', "cpu_limit": "null", "node_selector": '{\n\t"a": "b"}'}

    assert values.limit(**{key: f"\ufeff{text}" for key, text in data.items()}) == values.limit(**data)


def test_a_binary_key_is_one_error():
    [error] = errors(objects.limit("x", cpu=None) | {"binaryData": {"cpu": "//4xAA=="}})

    assert error.startswith("binaryData.cpu: is not UTF-8")


def test_the_name_and_the_description():
    def described(length):
        made = objects.limit("a.b-c")
        made["metadata"]["annotations"] = {"mcp-orchestrator.egoavara.net/description": "é" * length}
        return made

    assert (errors(described(2048)), len(errors(described(2049)))) == ([], 1)
    for name, cause in (
        ("rl-x", "it must be resource-limit-NAME"),
        ("resource-limit--x", "starts and ends with"),
    ):
        misnamed = objects.limit("x")
        misnamed["metadata"]["name"] = name
        [error] = errors(misnamed)
        assert (error.startswith("metadata.name: "), cause in error) == (True, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{a: b", "is neither JSON nor YAML"),
        ("[" * 5000, "is nested too deeply"),
        ("a: &x b\nc: *x", "YAML aliases and tags are not supported"),
        ("a: !!bool x", "YAML aliases and tags are not supported"),
        (" " * 70_000, "is longer than 64 KiB"),
        ("a: b\n" * 4000, "is not JSON"),
    ],
    ids=["broken", "deep", "aliases", "tags", "long", "long YAML"],
)
def test_an_unreadable_value_is_one_error(text, cause):
    [error] = errors(objects.limit("x", node_selector=text))

    assert error.startswith(f"data.node_selector: {cause}")


def test_spelling_and_form_make_no_difference():
    affinity = required(term(expression("zone", "In", "010")))
    clean = values.limit(cpu="500m", node_selector={"gpu": "true"}, node_affinity=affinity)
    typed = values.limit(
        cpu=" 0.5\n",
        node_selector="gpu: true\r\n",
        node_affinity=f"nodeAffinity:\n  {REQUIRED}:\n    nodeSelectorTerms:\n"
        "    - matchExpressions:\n      - {key: zone, operator: In, values: [010]}",
    )
    stored = objects.orchestrator_limit(
        "small", cpu="500m", node_selector={"gpu": "true"}, node_affinity={"nodeAffinity": affinity}
    )

    assert typed == clean
    assert (
        LimitConfigMap.model_validate(stored).limit.digest == clean.digest != values.limit(cpu="501m").digest
    )


def test_pod_affinity_is_refused_unless_the_orchestrator_applies_it():
    apart = {"nodeAffinity": {}, "podAffinity": None, "podAntiAffinity": {}}

    [error] = errors(objects.limit("x", node_affinity=apart))

    assert error.startswith("data.node_affinity.podAntiAffinity: only node affinity is applied")
    assert errors(objects.orchestrator_limit("x", node_affinity=apart)) == []
