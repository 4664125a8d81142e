"""Checking an installation, with what to do about each failure."""

import base64
import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509

from webhook.admission.certificates import read_certificates
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.errors import ApiError
from webhook.install.enforcement import NOT_INSTALLED, Enforcement, is_registered, read_enforcement
from webhook.install.manifests import container
from webhook.install.probe import round_trip_fault
from webhook.model.names import (
    ADMISSION_SERVICE,
    DEPLOYMENTS,
    SANDBOX_ANNOTATION,
    SCHEDULER_DEPLOYMENT,
    SYSTEM_NAMESPACE,
    TLS_SECRET,
    WEBHOOK_CONFIGURATION,
)

# Berth and cert-manager both renew far earlier, so less than this means that renewal is failing.
EXPIRY_MARGIN = timedelta(days=14)
LEADER_SILENCE = timedelta(seconds=60)
_KUBECTL = f"kubectl -n {SYSTEM_NAMESPACE}"


@dataclass(frozen=True)
class Finding:
    check: str
    detail: str
    remedy: str | None = None
    """Only a failure has one."""


async def read_deployment(client: Client, name: str) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = json.loads(
            await client.request("GET", kinds.WORKLOADS["Deployment"].path(SYSTEM_NAMESPACE, name))
        )
    except ApiError as error:
        if error.is_missing:
            return None
        raise
    return found


async def rollout_fault(client: Client, name: str) -> str | None:
    deployment = await read_deployment(client, name)
    if deployment is None:
        return f"the Deployment {name} does not exist"
    wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
    if (ready := status.get("availableReplicas", 0)) < wanted or not wanted:
        return f"{ready} of {wanted} replicas of {name} are ready"
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return (
        None
        if is_current and status.get("updatedReplicas") == status.get("replicas")
        else f"{name} is rolling out"
    )


async def server_version(client: Client) -> str:
    """Without a vendor's suffix, as in `v1.31.4-eks-2d5f260`."""
    given = json.loads(await client.request("GET", "/version"))["gitVersion"]
    return re.split(r"[-+]", given)[0]


def minor_version(text: str) -> int | None:
    match = re.search(r"(?:^|:)v?1\.([0-9]+)", text.rpartition("/")[2])
    return int(match[1]) if match else None


async def _replicas(client: Client, name: str) -> Finding:
    deployment = await read_deployment(client, name)
    if deployment and deployment["metadata"].get("annotations", {}).get(SANDBOX_ANNOTATION):
        return Finding(name, "runs as local processes of the sandbox")
    if fault := await rollout_fault(client, name):
        return Finding(
            name,
            fault,
            f"{_KUBECTL} describe pods -l app.kubernetes.io/name={name}"
            if deployment
            else "berth install --image IMAGE",
        )
    return Finding(name, f"{deployment['spec']['replicas'] if deployment else 0} replicas are ready")


async def _certificates(client: Client) -> Finding:
    logs = (
        f"Berth repairs this when it runs: {_KUBECTL} logs deploy/{ADMISSION_SERVICE}. With cert-manager, "
        "check its Certificate."
    )
    configurations = [await client.get(kind, WEBHOOK_CONFIGURATION) for kind in kinds.WEBHOOK_CONFIGURATIONS]
    if not all(configurations):
        return Finding("certificates", "a webhook configuration is missing", "berth install --image IMAGE")
    bundles = {
        base64.b64decode(hook.client_config.ca_bundle)
        for each in configurations
        if each
        for hook in each.webhooks
    }
    own = read_certificates(await client.get(kinds.SECRETS, TLS_SECRET, SYSTEM_NAMESPACE))
    try:
        expiries = [
            max(each.not_valid_after_utc for each in x509.load_pem_x509_certificates(bundle))
            for bundle in bundles
        ]
    except ValueError:
        return Finding("certificates", "a webhook's caBundle is empty or unreadable", logs)
    # A Secret left from before a move to cert-manager is not in use, and the round trip judges the rest.
    if own and own.bundle in bundles:
        expiries.append(own.serving.certificate.not_valid_after_utc)
    expiry = min(expiries)
    return Finding(
        "certificates",
        f"valid until {expiry:%Y-%m-%d}",
        logs if expiry - datetime.now(UTC) < EXPIRY_MARGIN else None,
    )


async def _leader(client: Client) -> Finding:
    lease = await client.get(kinds.LEASES, SCHEDULER_DEPLOYMENT, SYSTEM_NAMESPACE)
    renewed = lease.spec.renew_time if lease and lease.spec.holder_identity else None
    if renewed and datetime.now(UTC) - renewed < LEADER_SILENCE:
        return Finding("scheduler", "has a leader")
    remedy = f"{_KUBECTL} logs deploy/{SCHEDULER_DEPLOYMENT} -c scheduler"
    return Finding("scheduler", "has no leader, so pods that ask for a resource wait", remedy)


async def _skew(client: Client) -> Finding:
    deployment, server = await read_deployment(client, SCHEDULER_DEPLOYMENT), await server_version(client)
    image = container(deployment, "scheduler")["image"] if deployment else "none"
    ours, theirs = minor_version(image), minor_version(server)
    if ours is None or theirs is None:
        return Finding("version skew", f"cannot be told from the image {image}")
    remedy = (
        None
        if 0 <= theirs - ours <= 1
        else "run berth install again, which matches the scheduler to the cluster"
    )
    return Finding("version skew", f"the scheduler is 1.{ours} and the API server 1.{theirs}", remedy)


async def findings(client: Client) -> AsyncIterator[Finding]:
    mode = await read_enforcement(client)
    meaning = {
        Enforcement.ON: "on",
        Enforcement.OBSERVE: "observe: no pod is changed or refused. To enforce: berth enforcement on",
        Enforcement.OFF: "off: no pod is sent to Berth. To enforce: berth enforcement on",
    }
    if await is_registered(client):
        yield Finding("enforcement", meaning[mode])
    else:
        yield Finding("enforcement", NOT_INSTALLED, "berth install --image IMAGE")
        # An install that stopped half way has more to tell.
        if not await read_deployment(client, ADMISSION_SERVICE):
            return
    for name in DEPLOYMENTS:
        yield await _replicas(client, name)
    yield await _certificates(client)
    yield await _leader(client)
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
