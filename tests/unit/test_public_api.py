"""What the package `berth` exports, and what each command has to import."""

import asyncio
import dataclasses
import inspect
import json
import sys
import typing
from decimal import Decimal

import pytest

import berth
from berth.api.accounts.spec import merged, nested_overrides, typed_overrides
from tests.harness import objects
from tests.harness.cluster import run


def own_types(annotation):
    if isinstance(annotation, type) and annotation.__module__.startswith("berth."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from own_types(argument)


def test_every_type_in_a_public_result_is_public():
    public = {getattr(berth, name) for name in berth.__all__}
    reached = set()
    for exported in public:
        if dataclasses.is_dataclass(exported) or hasattr(exported, "_fields"):
            reached.update(*map(own_types, typing.get_type_hints(exported).values()))
        for name, method in inspect.getmembers(exported, inspect.iscoroutinefunction):
            if not name.startswith("_"):
                reached.update(own_types(typing.get_type_hints(method, localns=vars(berth))["return"]))

    assert berth.Violation in reached
    assert reached - public == set()


def test_a_violation_has_its_figures_as_values():
    plan = objects.plan("p", total={"cpu": "1500m"})
    manifests = [plan, objects.account("acme", "p")]

    answer = asyncio.run(berth.Berth.offline().check_size("acme", cpu=2, manifests=manifests))

    sentence = "Insufficient CPU quota. Available: 1500m, Requested: 2000m"
    assert answer.violations == (
        berth.Violation(berth.Reason.QUOTA, sentence, "cpu", Decimal(2), Decimal("1.5"), Decimal("1.5")),
    )


def test_a_change_keeps_all_that_it_does_not_name():
    later = {"plan": "pro", "newer": [1], "overrides": {"newer": {"a": 1}, "total": {"pods": 3, "cpu": "1"}}}
    flat = {"total.cpu": "", "total.example.com/gpu": "2", "weight": "2", "surge.pods": "3"}

    spec = merged(later, {"overrides": typed_overrides(nested_overrides(flat))})

    total = {"pods": 3, "example.com/gpu": "2"}
    assert spec == later | {
        "overrides": {"newer": {"a": 1}, "total": total, "weight": 2, "surge": {"pods": 3}}
    }


@pytest.mark.parametrize(
    ("flat", "message"),
    [
        ({"totl.cpu": "1"}, "a plan has no field 'totl'; did you mean total?"),
        ({"surge.pod": "1"}, "a plan has no field 'surge.pod'; did you mean pods?"),
        ({"total": "1"}, "the override total has keys"),
        ({"weight": "1.5"}, "'1.5' is not a whole number"),
        ({"weight.cpu": "1"}, "is not a whole number"),
        ({"total": "", "total.cpu": "1"}, "both as a whole and by its keys"),
    ],
)
def test_a_wrong_override_names_its_fault(flat, message):
    with pytest.raises(berth.BadInput) as raised:
        typed_overrides(nested_overrides(flat))

    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "needless"),
    [
        (["--help"], {"aiohttp", "pydantic", "kubernetes", "yaml"}),
        (
            ["account", "list", "--help"],
            {"berth.server", "berth.admission", "aiohttp.web", "jinja2", "berth.api.report"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, needless):
    done = run([sys.executable, "-X", "importtime", "-m", "berth", *arguments])

    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "typer" in imported
    assert imported & needless == set()


def test_a_result_is_written_as_the_types_of_its_fields_say():
    pool = berth.Pool(
        "seat", "Host", "n", Decimal(2), Decimal("0.5"), Decimal(0), Decimal("1.5"), 7, 0, False
    )

    written = berth.ResourceSnapshot(9, (pool,)).to_json()

    figures = {"capacity": 2, "held": 0.5, "usedOutside": 0, "free": 1.5, "version": 7, "ageSeconds": 0}
    resource = {"name": "seat", "type": "Host", "set": "n", **figures, "stale": False}
    # As text, since 2 equals 2.0 in Python but not for a typed reader of JSON.
    assert json.dumps(written) == json.dumps({"version": "9", "resources": [resource], "setAside": []})
