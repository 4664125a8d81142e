"""`berth install`, `uninstall`, `status` and `enforcement`."""

import json
import sys
from dataclasses import asdict
from functools import partial
from typing import Annotated

import yaml
from typer import Argument, Exit, Option

from webhook.api.simulation import Overlay, simulate_pods
from webhook.cli.base import BadInput, Refused, checked, with_client, with_target
from webhook.cli.files import read_manifests
from webhook.cli.output import Format, Output, complain, emit, say
from webhook.cli.settings import DEFAULT_SHARED, read_settings
from webhook.cli.wording import print_impacts
from webhook.cluster import kinds
from webhook.cluster.client import Client, connect
from webhook.cluster.credentials import Target
from webhook.cluster.errors import NoCredentials
from webhook.install import apply as installer
from webhook.install import uninstall as uninstaller
from webhook.install.enforcement import (
    NOT_INSTALLED,
    Enforcement,
    is_registered,
    mode_manifest,
    read_enforcement,
    store_mode,
    switch_webhooks,
)
from webhook.install.manifests import (
    OWN_MANIFESTS_ANNOTATION,
    Manifest,
    configured,
    marked_as_own,
    settings_of,
)
from webhook.install.probe import round_trip_fault, still_called
from webhook.install.settings import INSTALLABLE
from webhook.install.status import findings, minor_version, read_deployment, rollout_fault, server_version
from webhook.model.account import Plan
from webhook.model.duration import parse_duration
from webhook.model.names import (
    ADMISSION_SERVICE,
    DEPLOYMENTS,
    SCHEDULER,
    SYSTEM_NAMESPACE,
    WEBHOOK_CONFIGURATION,
)
from webhook.runtime.shipped import shipped

OLDEST_MINOR = 31


async def _matching_version(client: Client) -> str:
    version = await server_version(client)
    if (minor_version(version) or OLDEST_MINOR) < OLDEST_MINOR:
        raise Refused(f"Berth needs Kubernetes 1.{OLDEST_MINOR} or later, and this cluster has {version}")
    return version


async def _preflight(client: Client, manifests: list[Manifest]) -> None:
    overlay = Overlay(client)
    for each in manifests:
        if each["kind"] == kinds.PLANS.kind and not await overlay.get(kinds.PLANS, each["metadata"]["name"]):
            overlay.put(kinds.PLANS, Plan.model_validate(each))
    variables = settings_of(manifests)
    settings = read_settings(
        variables.get("BERTH_SHARED_NAMESPACES", DEFAULT_SHARED),
        variables.get("BERTH_SCHEDULER_NAME", SCHEDULER),
    )
    impacts = await simulate_pods(overlay, settings, await client.list(kinds.PODS))
    if refused := [each for each in impacts if each.refusal]:
        print_impacts(refused, of=len(impacts))
        raise Refused(
            "nothing was installed. Use --enforcement observe to install without changing or refusing pods, "
            "or --enforcement on to go ahead"
        )


def _refuse_to_undo(deployment: Manifest) -> None:
    """The shipped manifests must not replace the operator's own."""
    if "BERTH_TLS_DIR" in settings_of([deployment]):
        raise Refused(
            "nothing was changed: this installation mounts its certificates, as from cert-manager, and the "
            "shipped manifests would drop them. Give your manifests with -f, such as kubectl kustomize certs/"
        )
    if OWN_MANIFESTS_ANNOTATION in deployment["metadata"].get("annotations", {}):
        raise Refused(
            "nothing was changed: this installation was made with -f, and the shipped manifests would undo "
            "your changes. Give -f again, or to go back to the shipped ones, first run: "
            f"kubectl -n {SYSTEM_NAMESPACE} annotate deploy/{ADMISSION_SERVICE} {OWN_MANIFESTS_ANNOTATION}-"
        )


async def _dry_run(
    target: Target, manifests: list[Manifest], scheduler_image: str | None, output: Format | None
) -> None:
    if not scheduler_image:
        try:
            async with connect(target) as client:
                manifests = configured(manifests, scheduler_version=await _matching_version(client))
        except NoCredentials:
            complain("warning: with no cluster to match, the scheduler's image is the one in the manifests")
    if output is Format.YAML:
        sys.stdout.write(yaml.safe_dump_all(json.loads(json.dumps(manifests)), sort_keys=False))
    elif output:
        emit({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
    else:
        for each in manifests:
            say(f"{each['kind']}/{each['metadata']['name']} would be applied")


@with_target
async def install(
    target: Target,
    image: Annotated[
        str | None, Option(help="Berth's image, as built by make image.", show_default=False)
    ] = None,
    scheduler_image: Annotated[
        str | None, Option(help="Instead of the kube-scheduler that matches the cluster.")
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
    patience: Annotated[str, Option("--timeout", help="How long to wait for each step.")] = "5m",
    dry_run: Annotated[bool, Option("--dry-run", help="Change nothing; with -o, print the objects.")] = False,
    output: Output = None,
) -> None:
    """Install or upgrade Berth. It is safe to repeat."""
    if not (image or file):
        raise BadInput("give --image IMAGE: build one with make image, or push one with make push")
    if output and not dry_run:
        raise BadInput("-o goes with --dry-run")
    seconds = checked(parse_duration, patience)
    variables = {name: value for name, _, value in (each.partition("=") for each in settings or ())}
    if unknown := sorted(variables.keys() - INSTALLABLE.keys()):
        raise BadInput(
            f"--set does not know {', '.join(unknown)}; the settings are {', '.join(sorted(INSTALLABLE))}"
        )
    for name, value in variables.items():
        try:
            if value:
                INSTALLABLE[name].parse(value)
        except ValueError as error:
            raise BadInput(f"--set {name}: {error}") from None
    manifests = [each.content for each in read_manifests([file])] if file else shipped()
    manifests = checked(
        lambda each: configured(each, image=image, scheduler_image=scheduler_image, variables=variables),
        manifests,
    )
    if dry_run:
        await _dry_run(
            target,
            [*manifests, *([mode_manifest(enforcement)] if enforcement else [])],
            scheduler_image,
            output,
        )
        return

    async with connect(target) as client:
        version = await _matching_version(client)
        deployment = await read_deployment(client, ADMISSION_SERVICE)
        if file:
            manifests = checked(marked_as_own, manifests)
        elif deployment:
            _refuse_to_undo(deployment)
        say(f"Installing on {client.server}, Kubernetes {version}")
        manifests = configured(manifests, scheduler_version=None if scheduler_image else version)
        # An upgrade keeps the settings that it is not told to change.
        earlier = settings_of(filter(None, [deployment]))
        stated = (settings_of(manifests) if file else {}) | variables
        manifests = configured(
            manifests,
            variables={name: earlier[name] for name in earlier.keys() & INSTALLABLE.keys() - stated.keys()},
        )
        is_upgrade = await client.get(kinds.WEBHOOK_CONFIGURATIONS[1], WEBHOOK_CONFIGURATION) is not None
        mode = enforcement or await read_enforcement(client)
        if not (enforcement or is_upgrade) and mode is Enforcement.ON:
            say("Checking the pods that are running")
            await _preflight(client, manifests)

        async def until_ready() -> None:
            for name in DEPLOYMENTS:
                await installer.until_clear(name, partial(rollout_fault, client, name), seconds)

        await installer.install(client, manifests, until_ready, say, seconds, mode)
    say(f"Berth is installed, and enforcement is {mode}", "green")


@with_client
async def uninstall(
    client: Client,
    purge: Annotated[
        bool,
        Option("--purge", help=f"Also delete Plans, Accounts, ResourceSets, usage and {SYSTEM_NAMESPACE}."),
    ] = False,
) -> None:
    """Remove Berth. Your Plans, Accounts, ResourceSets and ResourceLimits stay, unless --purge."""
    released = await uninstaller.uninstall(client, shipped(), say, purge=purge)
    say(
        "Berth is uninstalled"
        + ("" if purge else "; your Plans, Accounts, ResourceSets and ResourceLimits are kept")
    )
    if released:
        say(f"Already marked for deletion, and so not kept: {', '.join(released)}")


@with_client
async def status(client: Client, output: Output = None) -> None:
    """Check the installation, and say what to do about each failure."""
    found = []
    async for each in findings(client):
        found.append(each)
        if not output:
            say(
                f"{'FAIL' if each.remedy else 'ok':<6}{each.check}: {each.detail}",
                "red" if each.remedy else None,
            )
            if each.remedy:
                say(f"      To do: {each.remedy}")
    healthy = not any(each.remedy for each in found)
    if output:
        emit({"healthy": healthy, "checks": [asdict(each) for each in found]}, output)
    if not healthy:
        raise Exit(1)


@with_client
async def enforcement(
    client: Client, mode: Annotated[Enforcement | None, Argument(show_default=False)] = None
) -> None:
    """Switch the whole cluster, or show the setting. `off` works while Berth is down."""
    if not await is_registered(client):
        raise Refused(NOT_INSTALLED)
    if mode is None:
        say(await read_enforcement(client))
        return
    await store_mode(client, mode)
    await switch_webhooks(client, mode)
    if mode is Enforcement.OFF:
        await installer.until_clear("the API server to stop calling Berth", partial(still_called, client), 30)
    else:
        try:
            await installer.until_clear(
                "Berth", partial(round_trip_fault, client, enforcing=mode is Enforcement.ON), 5
            )
        except installer.NotReady as error:
            raise Refused(f"enforcement is {mode}, but governed pods may now fail: {error}") from None
    say(f"Enforcement is {mode}")
