"""Generated files, and the one version that several files state."""

import tomllib

import yaml

from berth.install.manifests import SERVERS, find, server_container
from berth.model.resource_names import CHOICES
from berth.runtime.shipped import shipped
from tools.commands import commands
from tools.generated import CHART, generated_files, stale_files
from tools.sources import ROOT


def test_generated_files_match_their_sources():
    assert stale_files(generated_files()) == [], "run make generate"


def spec_fields(plural):
    [version] = find(shipped(), "CustomResourceDefinition", f"{plural}.berth.mcp")["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def test_a_plan_and_its_overrides_have_one_schema_that_lists_the_names():
    plan, overrides = spec_fields("plans"), spec_fields("accounts")["overrides"]["properties"]

    assert plan["prices"].pop("required") == ["currency"]
    assert plan == overrides
    assert CHOICES in plan["total"]["description"]
    assert CHOICES in plan["prices"]["properties"]["perHour"]["description"]


def test_every_flag_and_argument_has_help():
    assert [
        f"{words} {parameter.name}"
        for words, command in commands()
        for parameter in command.params
        if not parameter.help
    ] == []


def test_the_package_the_chart_and_the_images_have_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart, manifests = yaml.safe_load((CHART / "Chart.yaml").read_bytes()), shipped()

    assert chart["version"] == chart["appVersion"] == version
    assert f"IMAGE ?= mcp-berth:{version}\n" in (ROOT / "Makefile").read_text()
    for server, name in SERVERS.items():
        assert (
            server_container(find(manifests, "Deployment", name), server)["image"] == f"mcp-berth:{version}"
        )
