"""`berth install`, `uninstall`, `status` and `enforcement`."""

import json
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from typing import Annotated, TextIO

import yaml
from typer import Argument, Exit, Option

from berth.api.berth import settings_for
from berth.api.common.arguments import checked
from berth.cli.base import with_client, with_target
from berth.cli.files import read_manifests
from berth.cli.output import Format, Output, complain, emit, say, show
from berth.cli.render.accounts import print_impacts
from berth.cluster.client import Client
from berth.cluster.credentials import Target
from berth.cluster.errors import NoCredentials
from berth.cluster.installation import connect_to_berth
from berth.install import install as installer
from berth.install import uninstall as uninstaller
from berth.install.enforcement import Enforcement, check_registered, read_enforcement, set_enforcement
from berth.install.manifests import Manifest, name_of, schema_of
from berth.install.preflight import PodsWouldBeRefused
from berth.install.status import findings
from berth.model.errors import BadInput
from berth.model.formats import parse_duration
from berth.model.names import SYSTEM_NAMESPACE


def _progress_aside(output: Format | None) -> redirect_stdout[TextIO]:
    """Redirect progress messages to standard error if -o is given, so that standard output has only data."""
    return redirect_stdout(sys.stderr if output else sys.stdout)


def _read(file: str) -> list[Manifest]:
    documents = read_manifests([file])
    for document in documents:
        document.parse(schema_of(document.content))
    return [document.content for document in documents]


async def _dry_run(target: Target, choices: installer.Choices, output: Format | None) -> None:
    result = None
    if not (output and choices.scheduler_image):
        with suppress(NoCredentials):
            async with connect_to_berth(target) as client:
                result = await installer.dry_run(client, choices)
    if not (result or choices.scheduler_image):
        complain("warning: with no cluster to match, the scheduler's image is the one in the manifests")
    result = result or await installer.dry_run(None, choices)
    if output is Format.YAML:
        sys.stdout.write(yaml.safe_dump_all(json.loads(json.dumps(result.manifests)), sort_keys=False))
    elif output:
        emit({"apiVersion": "v1", "kind": "List", "items": result.manifests}, output)
    else:
        for name in map(name_of, result.manifests):
            fate = "exists, and would be kept as it is" if name in result.kept else "would be applied"
            say(f"{name} {fate}")


@with_target
async def install(
    target: Target,
    image: Annotated[str | None, Option(help="Berth's image, as built by make image.")] = None,
    scheduler_image: Annotated[
        str | None,
        Option(help="Instead of the matching kube-scheduler. It is remembered, and '' forgets it."),
    ] = None,
    enforcement: Annotated[
        Enforcement | None, Option(help="Unless given, it stays as it is, or starts on.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="BERTH_NAME=VALUE", help="A server setting. No value removes it."),
    ] = None,
    file: Annotated[
        str | None,
        Option("--filename", "-f", help="Install these manifests instead, such as your kustomize output."),
    ] = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            help=f"Berth's own namespace. Unless given, where it is, or {SYSTEM_NAMESPACE}.",
        ),
    ] = None,
    patience: Annotated[str, Option("--timeout", help="How long to wait for each step.")] = "5m",
    dry_run: Annotated[bool, Option("--dry-run", help="Change nothing; with -o, print the objects.")] = False,
    output: Output = None,
) -> None:
    """Install or upgrade Berth. It is safe to repeat."""
    if not (image or file):
        raise BadInput("give --image IMAGE: build one with make image, or push one with make push")
    seconds = checked(parse_duration, patience)
    variables = {name: value for name, _, value in (setting.partition("=") for setting in settings or ())}
    choices = installer.Choices(
        image, scheduler_image, enforcement, variables, _read(file) if file else None, namespace
    )
    if dry_run:
        await _dry_run(target, choices, output)
        return
    async with connect_to_berth(target) as client:
        with _progress_aside(output):
            try:
                result = await installer.install(client, choices, say, seconds)
            except PodsWouldBeRefused as error:
                print_impacts(error.refused, of=error.total)
                raise
    show(result, output, _print_installation)


def _print_installation(result: installer.Installation) -> None:
    for plan in result.outdated_plans:
        say(f"Note: {plan.describe()}")
    say(f"Berth is installed, and enforcement is {result.enforcement}", "green")


def _print_uninstallation(result: uninstaller.Uninstallation) -> None:
    if not result.purged:
        say(
            "Berth is uninstalled; your Plans, Accounts, ResourceSets, ResourceLimits and Statements are kept"
        )
    elif result.kept:
        say(f"Berth is uninstalled; from your own manifests, these are kept: {', '.join(result.kept)}")
    else:
        say("Berth is uninstalled")
    if result.released:
        say(f"Already marked for deletion, and so not kept: {', '.join(result.released)}")


@with_client
async def uninstall(
    client: Client,
    purge: Annotated[
        bool,
        Option(
            "--purge",
            help="Also delete Berth's CRDs with their objects, and the namespace if Berth made it.",
        ),
    ] = False,
    leftovers: Annotated[
        bool,
        Option(
            "--leftovers",
            help="Only remove the finalizers, Leases and certificates that Helm or kubectl left behind.",
        ),
    ] = False,
    output: Output = None,
) -> None:
    """Remove Berth. Without --purge, Plans, Accounts, ResourceSets, ResourceLimits and Statements stay."""
    if purge and leftovers:
        raise BadInput("give --purge or --leftovers, not both")
    with _progress_aside(output):
        if leftovers:
            released = await uninstaller.remove_leftovers(client)
            result = uninstaller.Uninstallation(purged=False, removed=[], kept=[], released=released)
        else:
            result = await uninstaller.uninstall(client, say, purge=purge)
    show(result, output, _print_uninstallation)


@with_client
async def status(client: Client, output: Output = None) -> None:
    """Check the installation, and say what to do about each failure."""
    found = []
    async for finding in findings(client, await settings_for(client)):
        found.append(finding)
        if output:
            continue
        if finding.remedy:
            say(f"FAIL  {finding.check}: {finding.detail}", "red")
            say(f"      To do: {finding.remedy}")
        else:
            say(f"{'note' if finding.advice else 'ok':6}{finding.check}: {finding.detail}")
    healthy = not any(finding.remedy for finding in found)
    if output:
        emit({"healthy": healthy, "checks": [asdict(finding) for finding in found]}, output)
    if not healthy:
        raise Exit(1)


@with_client
async def enforcement(
    client: Client,
    mode: Annotated[Enforcement | None, Argument(help="The new setting, if it is to change.")] = None,
    output: Output = None,
) -> None:
    """Show or set whether Berth refuses pods (on), only reports (observe), or is never called (off)."""
    await check_registered(client)
    if mode:
        await set_enforcement(client, mode)
    current = mode or await read_enforcement(client)
    if output:
        emit({"enforcement": current.value}, output)
    else:
        say(f"Enforcement is {current}" if mode else current)
