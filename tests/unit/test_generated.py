"""Generated files, and the one version that several files state."""

import tomllib

import yaml

from berth.install.manifests import SERVERS, find, server_container
from berth.runtime.shipped import shipped
from tools.commands import commands
from tools.generated import CHART, ROOT, generated_files, stale_files


def test_generated_files_match_their_sources():
    assert stale_files(generated_files()) == [], "run make generate"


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
