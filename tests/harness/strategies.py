"""Generated pods, limits and nodes, over so few names that they often collide."""

from hypothesis import Phase, settings
from hypothesis import strategies as st

from tests.harness import objects
from tests.harness.objects import PREFERRED, expression

NODE_NAMES = ["n1", "n2"]
KEYS = st.sampled_from(["a", "b", "example.com/c"])
VALUES = st.sampled_from(["1", "2", "3", "x"])

expressions = st.one_of(
    st.builds(
        lambda key, operator, values: expression(key, operator, *values),
        KEYS,
        st.sampled_from(["In", "NotIn"]),
        st.lists(VALUES, min_size=1, max_size=2),
    ),
    st.builds(expression, KEYS, st.sampled_from(["Exists", "DoesNotExist"])),
    st.builds(expression, KEYS, st.sampled_from(["Gt", "Lt"]), st.sampled_from(["1", "2", "3"])),
)
fields = st.builds(
    expression, st.just("metadata.name"), st.sampled_from(["In", "NotIn"]), st.sampled_from(NODE_NAMES)
)
any_terms = st.fixed_dictionaries(
    {},
    optional={
        "matchExpressions": st.lists(expressions, max_size=2),
        "matchFields": st.lists(fields, max_size=1),
    },
)
full_terms = any_terms.filter(lambda term: any(term.values()))
node_labels = st.dictionaries(KEYS, VALUES)


def affinities(terms):
    preferred = st.fixed_dictionaries({"weight": st.sampled_from([1, 100]), "preference": terms})
    return st.fixed_dictionaries(
        {},
        optional={
            objects.REQUIRED: st.fixed_dictionaries(
                {"nodeSelectorTerms": st.lists(terms, min_size=1, max_size=3)}
            ),
            PREFERRED: st.lists(preferred, max_size=2),
        },
    )


tolerations = st.lists(
    st.sampled_from(
        [
            {"key": "gpu", "operator": "Exists"},
            {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
            {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0},
        ]
    ),
    max_size=2,
)

SIZES = {
    "cpu": ["0", "1m", "50m", "0.25", "700m", "1", "3"],
    "memory": ["0", "5M", "64Mi", "0.5Gi", "1Gi", "5e9"],
    "ephemeral-storage": ["0", "1Mi", "1Gi", "6Gi"],
}


@st.composite
def resources(draw, sizes):
    made = {"requests": {}, "limits": {}}
    for name, choices in sizes.items():
        low, high = sorted(draw(st.tuples(*[st.integers(0, len(choices) - 1)] * 2)))
        for side in draw(st.sampled_from([(), (), ("requests",), ("limits",), ("requests", "limits")])):
            made[side][name] = choices[low if side == "requests" else high]
    return made


volumes = st.lists(
    st.sampled_from(
        [
            {"name": "data", "emptyDir": {"sizeLimit": "1Mi"}},
            {"name": "data", "emptyDir": {"medium": "Memory"}},
            {"name": "cache"},
            objects.ephemeral_volume("data", "1Gi"),
            objects.ephemeral_volume("cache", "3Gi", "slow"),
        ]
    ),
    max_size=2,
    unique_by=lambda volume: volume["name"],
)


@st.composite
def pod_specs(draw, pod_level=True, sizes=SIZES):
    names = draw(st.lists(st.sampled_from(["app", "mcp", "proxy"]), min_size=1, max_size=3, unique=True))
    spec = {
        "containers": [objects.container(name) | {"resources": draw(resources(sizes))} for name in names],
        "initContainers": [
            (objects.sidecar if is_sidecar else objects.container)(f"init-{number}")
            | {"resources": draw(resources(sizes))}
            for number, is_sidecar in enumerate(draw(st.lists(st.booleans(), max_size=3)))
        ],
    }
    optional = {
        "nodeSelector": st.dictionaries(KEYS, VALUES, max_size=1),
        "affinity": st.fixed_dictionaries({"nodeAffinity": affinities(any_terms)}),
        "tolerations": tolerations,
        "volumes": volumes,
    }
    if pod_level and draw(st.integers(0, 3)) == 0:
        shapes = [
            {"limits": {"cpu": "4", "memory": "16Gi"}},
            {"limits": {"cpu": "1"}},
            {"limits": {"memory": "1Gi"}},
            {"requests": {"cpu": "1"}},
            {"requests": {"memory": "1Gi"}, "limits": {"memory": "8Gi"}},
        ]
        spec["resources"] = draw(st.sampled_from(shapes))
    return spec | draw(st.fixed_dictionaries({}, optional=optional))


limit_data = st.fixed_dictionaries(
    {"cpu": st.sampled_from(["100m", "1"]), "memory": st.sampled_from(["64Mi", "1G"])},
    optional={
        "cpu_limit": st.sampled_from(["1", "2.5"]),
        "memory_limit": st.just("2Gi"),
        "ephemeral_storage": st.sampled_from(["1Mi", "2Gi"]),
        "ephemeral_storage_limit": st.just("2Gi"),
        "node_selector": st.dictionaries(KEYS, VALUES, min_size=1, max_size=2),
        "node_affinity": affinities(full_terms),
        "tolerations": tolerations,
        "volumes": st.sampled_from(
            [{"data": {"size": "2Gi", "storage_class": "fast"}}, {"cache": {"size": "4Gi"}}]
        ),
        "resources": st.just({"seat": 1}),
    },
)


def on_a_cluster(examples):
    """Each example costs API calls, so a failure is reported as found."""
    return settings(max_examples=examples, phases=[Phase.generate])
