"""What is shipped, used from outside the checkout."""

import asyncio
import contextlib
import os
import re
import shlex
import sys
import zipfile

import pytest

from berth.sandbox.control_plane import fetch_packages
from tests.harness.cluster import EXAMPLES, ROOT, run
from tests.harness.docs import expected_output, python_examples
from tests.harness.objects import account, unique
from tests.harness.sandbox import started

pytestmark = [pytest.mark.package, pytest.mark.xdist_group("one wheel and one sandbox")]


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """An environment with only the image's locked dependencies, installed as the Dockerfile does."""
    folder = tmp_path_factory.mktemp("outside")
    run([sys.executable, "-m", "venv", folder]).must()
    run(
        [
            folder / "bin" / "pip",
            "install",
            "--no-deps",
            "--no-compile",  # Most of the Kubernetes client is pruned below.
            "--only-binary=:all:",
            "-r",
            ROOT / "requirements.lock",
        ]
    ).must()
    [pruning] = re.findall(r"^RUN find /opt/berth (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    run(["find", folder, *shlex.split(pruning)]).must()
    assert not list(folder.rglob("v1_pod.py"))
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT]).must()
    [built] = folder.glob("*.whl")
    return built


def install(outside, package):
    run([outside / "bin" / "pip", "install", "--no-deps", "--force-reinstall", package]).must()


def test_the_wheel_holds_one_package_with_its_types_and_manifests(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if ".dist-info/" not in name}
    manifests = {f"berth/manifests/{file.name}" for file in (ROOT / "manifests").glob("*.yaml")}

    assert {name.partition("/")[0] for name in files} == {"berth"}
    assert {"berth/__init__.pyi", "berth/py.typed", "berth/manifests/crds.yaml", *manifests} - files == set()


def test_a_backend_with_its_own_webhook_module_can_import_berth(outside, wheel, tmp_path):
    install(outside, wheel)
    (tmp_path / "webhook.py").write_text("OWNER = 'the backend'\n")
    (tmp_path / "backend.py").write_text(
        "import webhook\nfrom berth import *\nprint(webhook.OWNER, Berth.__name__)\n"
    )

    assert run([outside / "bin" / "python", "-E", tmp_path / "backend.py"]).must() == "the backend Berth\n"


@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_installed_from_elsewhere_it_does_the_main_job(outside, wheel, sandbox, tmp_path, source):
    install(outside, wheel if source == "a wheel" else f"git+{ROOT.as_uri()}")
    run([outside / "bin" / "pip", "check"]).must()
    programs = (sandbox.folder / "bin" / "kubectl").resolve().parent
    flags = ["--binaries", programs, "--play", EXAMPLES / "tour.sh"]

    with started(tmp_path / "sandbox", *flags, command=[outside / "bin" / "berth"]) as own:
        page = tmp_path / "report.html"
        run([outside / "bin" / "kubectl-berth", "report", "--html", page], own.cluster.kubeconfig).must()

        assert own.cluster.bound("acme") == ["solver-2", "vision"]
        assert "license_x" in page.read_text(encoding="utf-8")


def test_the_first_example_of_the_api_runs_and_type_checks_from_a_wheel(outside, wheel, cluster, tmp_path):
    python, script = outside / "bin" / "python", tmp_path / "backend.py"
    install(outside, wheel)
    script.write_text(
        python_examples("backend.md", cluster.adopt(account(unique("acme")))["metadata"]["name"])[0]
    )

    printed = run([python, "-I", script], cluster.kubeconfig).must()

    assert printed.splitlines() == expected_output(script.read_text())
    with contextlib.chdir(tmp_path):
        run([sys.executable, "-m", "mypy", "--strict", "--python-executable", python, script]).must()


def test_kind_tests_selection_passes_on_a_cluster_named_by_its_kubeconfig(sandbox):
    command = [
        "make",
        "-C",
        ROOT,
        "kind-test",
        "ARGS=-q tests/cluster/test_status.py tests/cluster/test_guards.py",
    ]
    path = f"{sandbox.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    assert (
        " passed"
        in run([*command, f"TEST_CLUSTER={sandbox.cluster.kubeconfig}"], seconds=600, PATH=path).must()
    )
    assert "No absent: run make kind-up" in run(
        [*command, "TEST_CLUSTER=absent"], sandbox.cluster.kubeconfig
    ).failure(2)


def test_the_workflow_passes_actionlint():
    programs = asyncio.run(fetch_packages("actionlint", ["actionlint >=1.7"]))

    assert run([programs / "actionlint", *ROOT.glob(".github/workflows/*.yaml")]).must() == ""
