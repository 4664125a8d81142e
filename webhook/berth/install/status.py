"""The checks of `berth status`, each with what to do if it fails."""

import base64
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509

from berth.admission.certificates import read_certificates
from berth.api.limits.effects import read_standings
from berth.cluster import kinds
from berth.cluster.client import Client
from berth.cluster.errors import ApiError, unless_forbidden
from berth.cluster.listing import Listing
from berth.cluster.resolve import Settings
from berth.install.enforcement import (
    NOT_INSTALLED,
    Enforcement,
    read_enforcement,
    read_webhooks,
    round_trip_fault,
)
from berth.install.inventory import read_inventory, scope_changes
from berth.install.live import (
    definition_fault,
    image_minor,
    is_skewed,
    minor_version,
    read_deployment,
    read_manifest,
    rollout_fault,
    server_version,
    version_warning,
)
from berth.install.manifests import (
    DEFINITION,
    NO_SCHEDULER_ANNOTATION,
    Manifest,
    annotations_of,
    key_of,
    scheduler_container,
)
from berth.install.plans import outdated_plans
from berth.model.formats import listed
from berth.model.names import (
    ACCOUNT_LABEL,
    ADMISSION_SERVICE,
    CONTROLLER_DEPLOYMENT,
    DEPLOYMENTS,
    SANDBOX_ANNOTATION,
    SCHEDULER_DEPLOYMENT,
    TLS_SECRET,
)
from berth.model.resource_names import advice
from berth.policy.injection.reference import plans_in_use
from berth.runtime.shipped import shipped

# Berth and cert-manager both renew far earlier, so less than this means that renewal is failing.
EXPIRY_MARGIN = timedelta(days=14)
LEADER_SILENCE = timedelta(seconds=60)
_INSTALL = "berth install --image IMAGE"


@dataclass(frozen=True)
class Finding:
    """The outcome of one check of `berth status`."""

    check: str
    detail: str
    remedy: str | None = None
    """What to do about a failure. None means that the check passed."""
    advice: bool = False
    """Whether the finding is worth acting on, though nothing is broken."""


async def _replicas(client: Client, name: str) -> Finding:
    deployment = await read_deployment(client, name)
    if deployment and annotations_of(deployment).get(SANDBOX_ANNOTATION):
        return Finding(name, "runs as local processes of the sandbox")
    if fault := await rollout_fault(client, name):
        describe = f"kubectl -n {client.system_namespace} describe pods -l app.kubernetes.io/name={name}"
        return Finding(name, fault, describe if deployment else _INSTALL)
    return Finding(name, f"{deployment['spec']['replicas'] if deployment else 0} replicas are ready")


async def _certificates(client: Client) -> Finding:
    logs = (
        f"Berth repairs this when it runs: kubectl -n {client.system_namespace} logs "
        f"deploy/{ADMISSION_SERVICE}. With cert-manager, check its Certificate."
    )
    registered = await read_webhooks(client)
    if len(registered) < len(kinds.WEBHOOK_CONFIGURATIONS):
        return Finding("certificates", "a webhook configuration is missing", _INSTALL)
    bundles = {
        base64.b64decode(hook.client_config.ca_bundle) for found in registered for hook in found.webhooks
    }
    own = read_certificates(await client.get(kinds.SECRETS, TLS_SECRET, client.system_namespace))
    try:
        expiries = [
            max(authority.not_valid_after_utc for authority in x509.load_pem_x509_certificates(bundle))
            for bundle in bundles
        ]
    except ValueError:
        return Finding("certificates", "a webhook's caBundle is empty or unreadable", logs)
    # A Secret left from before a move to cert-manager is not in use, and the round trip judges the rest.
    if own and own.bundle in bundles:
        expiries.append(own.serving.certificate.not_valid_after_utc)
    is_expiring = min(expiries) - datetime.now(UTC) < EXPIRY_MARGIN
    return Finding("certificates", f"valid until {min(expiries):%Y-%m-%d}", logs if is_expiring else None)


async def _leader(client: Client, check: str, name: str, consequence: str) -> Finding:
    lease = await client.get(kinds.LEASES, name, client.system_namespace)
    renewed = lease.spec.renew_time if lease and lease.spec.holder_identity else None
    if renewed and datetime.now(UTC) - renewed < LEADER_SILENCE:
        return Finding(check, "has a leader")
    logs = f"kubectl -n {client.system_namespace} logs deploy/{name} --all-containers"
    return Finding(check, f"has no leader, so {consequence}", logs)


async def _skew(client: Client) -> Finding:
    deployment = await read_deployment(client, SCHEDULER_DEPLOYMENT)
    image = scheduler_container(deployment)["image"] if deployment else "none"
    ours, theirs = image_minor(image), minor_version(await server_version(client))
    if ours is None or theirs is None:
        return Finding("version skew", f"cannot be told from the image {image}")
    remedy = "run berth install again, which matches the scheduler to the cluster unless its image is pinned"
    detail = f"the scheduler is 1.{ours} and the API server 1.{theirs}"
    return Finding("version skew", detail, remedy if is_skewed(ours, theirs) else None)


async def _definitions(client: Client, manifests: Sequence[Manifest]) -> Finding:
    names = [key_of(manifest).name for manifest in manifests if manifest["kind"] == DEFINITION]
    if faults := [fault for name in names if (fault := await definition_fault(client, name))]:
        remedy = (
            "berth install --image IMAGE, and restore your objects from a backup. If a CRD is being deleted, "
            "save its objects now, and run berth uninstall first, which lets the deletion finish"
        )
        return Finding("definitions", "; ".join(faults), remedy)
    return Finding("definitions", f"{len(names)} CRDs are established")


async def _plans(client: Client) -> Finding:
    listing = Listing(client)
    try:
        accounts = await listing.all(kinds.ACCOUNTS)
        plans = {plan.name: plan for plan in await client.list(kinds.PLANS)}
    except ApiError as error:
        if not error.is_missing:
            raise
        return Finding("plans", "cannot be read without their CRDs", "mend the definitions")
    if listing.unreadable:
        detail = f"Berth cannot read {listed(listing.unreadable)}, and admits no pod there"
        return Finding(
            "plans", detail, "berth account list names the field, and berth account update mends it"
        )
    in_use = plans_in_use(accounts, await client.list(kinds.NAMESPACES, labelSelector=ACCOUNT_LABEL))
    missing = {plan: count for plan, count in in_use.items() if plan not in plans}
    specs = {f"the Plan {name}": plan.spec for name, plan in plans.items()}
    specs |= {f"the Account {account.name}": account.spec.overrides for account in accounts}
    notes = [
        f"{holder} has {'.'.join(path)}.{key}, which Berth never counts: {advice(key)}"
        for holder, spec in specs.items()
        for path, key in spec.uncounted()
    ]
    notes += [
        f"the Plan {name} is marked for deletion, and holds until its {in_use[name]} account(s) leave it"
        for name, plan in plans.items()
        if plan.metadata.deletion_timestamp
    ]
    if not missing:
        return Finding("plans", "; ".join(notes) or "every account's Plan exists", advice=bool(notes))
    faults = [
        f"the Plan {plan} is missing or unreadable, so the pods of {count} account(s) are refused"
        for plan, count in sorted(missing.items())
    ]
    remedy = (
        "create the Plan (berth install restores a shipped one), or berth account update NAME --plan OTHER"
    )
    return Finding("plans", "; ".join(faults), remedy)


async def _unenforced_pods(client: Client, settings: Settings) -> Finding:
    """Report the running pods that lack something which Berth's admission would have given them.

    The finding is advice and not a failure, since a tenant can cause it by relabelling.
    """
    pods = [str(pod.key) async for pod, standing in read_standings(client, settings, "") if standing.lacks]
    if not pods:
        return Finding("pods", "none has come past admission")
    detail = f"{len(pods)} lack what admission gives: {listed(pods)}. To replace them: berth limit sync"
    return Finding("pods", detail, advice=True)


async def _webhooks(client: Client, manifests: Sequence[Manifest]) -> Finding:
    """Compare the live webhooks with what `berth install` registered, or else with `manifests`."""
    wanted = (await read_inventory(client)).webhook_configurations or manifests
    changes: list[str] = []
    for kind in kinds.WEBHOOK_CONFIGURATIONS:
        for manifest in wanted:
            if manifest["kind"] == kind.kind:
                changes += scope_changes(manifest, await read_manifest(client, kind, key_of(manifest)))
    if changes:
        remedy = "berth install undoes this; to keep it, put it in your manifests and install those with -f"
        return Finding("webhooks", "; ".join(changes), remedy)
    return Finding("webhooks", "are sent the requests that they were installed for")


async def findings(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    mode = await read_enforcement(client)
    meaning = {
        Enforcement.ON: "on",
        Enforcement.OBSERVE: "observe: no pod is changed or refused. To enforce: berth enforcement on",
        Enforcement.OFF: "off: new pods get no size, placement or seat, and no plan holds them back",
    }
    admission = await read_deployment(client, ADMISSION_SERVICE)
    if await read_webhooks(client):
        yield Finding(
            "enforcement", meaning[mode], "berth enforcement on" if mode is Enforcement.OFF else None
        )
    else:
        yield Finding("enforcement", NOT_INSTALLED, _INSTALL)
        # An install that stopped half way has more to tell.
        if not admission:
            return
    has_scheduler = not (admission and NO_SCHEDULER_ANNOTATION in annotations_of(admission))
    for name in DEPLOYMENTS:
        if has_scheduler or name != SCHEDULER_DEPLOYMENT:
            yield await _replicas(client, name)
    yield await _certificates(client)
    manifests = shipped(client.system_namespace)
    yield await _webhooks(client, manifests)
    yield await _definitions(client, manifests)
    yield await _plans(client)
    for plan in await outdated_plans(client, manifests):
        yield Finding("shipped plans", plan.describe(), advice=True)
    if mode is Enforcement.ON and (finding := await unless_forbidden(_unenforced_pods(client, settings))):
        yield finding
    if has_scheduler:
        yield await _leader(client, "scheduler", SCHEDULER_DEPLOYMENT, "pods that ask for a resource wait")
    else:
        yield Finding(
            "scheduler", "is not installed, so pods that ask for a resource wait for one of your own"
        )
    yield await _leader(
        client, "controller", CONTROLLER_DEPLOYMENT, "usage is not collected, and finalizers are not released"
    )
    if warning := version_warning(await server_version(client)):
        yield Finding("version", warning, advice=True)
    if has_scheduler:
        yield await _skew(client)
    if mode is Enforcement.OFF:
        yield Finding("round trip", "not tried while enforcement is off")
    elif fault := await round_trip_fault(client, enforcing=mode is Enforcement.ON):
        remedy = (
            "mend the failures above, or let the API server reach port 8443. To let pods through now: "
            "berth enforcement off"
        )
        yield Finding("round trip", fault, remedy)
    else:
        yield Finding("round trip", "a dry run through the API server was answered")
