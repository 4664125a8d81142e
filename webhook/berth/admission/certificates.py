"""Keeping Berth's certificates in their Secret, in the listener, and in the webhooks' `caBundle`.

Every replica does this. All writes are conditional, so replicas that start together agree on the first.
"""

import base64
import logging
import math
import time
from datetime import UTC, datetime
from typing import Any, NoReturn

from berth.admission.rotation import Certificates, renewed, service_host
from berth.cluster import kinds
from berth.cluster.cache import Cache, whole
from berth.cluster.client import STRATEGIC_PATCH, Client
from berth.cluster.errors import CONFLICT, ignoring
from berth.model.core import Secret
from berth.model.names import TLS_SECRET, WEBHOOK_CONFIGURATION
from berth.runtime.telemetry import CERTIFICATE_EXPIRY
from berth.runtime.tls import ServerTls
from berth.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

# How long every API server gets to load a new `caBundle` before anything depends on it.
TRUST_SECONDS = 5.0
CHECK_SECONDS = 2.0


def read_certificates(secret: Secret | None) -> Certificates | None:
    data = secret.data if secret else {}
    return Certificates.from_files({name: base64.b64decode(text) for name, text in data.items()})


class CertificateManager:
    def __init__(self, client: Client, tls: ServerTls) -> None:
        self._client = client
        self._tls = tls
        self._namespace = client.system_namespace
        self._secrets = Cache(
            client,
            kinds.SECRETS,
            whole,
            namespace=client.system_namespace,
            fieldSelector=f"metadata.name={TLS_SECRET}",
        )
        self._configurations = {
            kind: Cache(client, kind, whole, fieldSelector=f"metadata.name={WEBHOOK_CONFIGURATION}")
            for kind in kinds.WEBHOOK_CONFIGURATIONS
        }
        self.caches: list[Cache[Any, Any]] = [self._secrets, *self._configurations.values()]
        self._queue = WorkQueue[None]("certificates not updated", self._check, retry_seconds=CHECK_SECONDS)
        self._last_good: Certificates | None = None
        self._published = (b"", math.inf)
        for cache in self.caches:
            cache.listen(lambda *_: self._queue.add(None))

    async def run(self) -> NoReturn:
        for cache in self.caches:
            await cache.synced.wait()
        await self._queue.run(None)

    async def _check(self, _: None) -> float:
        with ignoring(CONFLICT):  # Another replica was first.
            await self._reconcile()
        return CHECK_SECONDS

    async def _reconcile(self) -> None:
        secret = self._secrets.get(TLS_SECRET, self._namespace)
        stored = read_certificates(secret)
        if stored:
            self._last_good = stored
            self._tls.load(stored.serving.certificate_pem, stored.serving.key_pem)
            CERTIFICATE_EXPIRY.labels("ca").set(stored.authority.certificate.not_valid_after_utc.timestamp())
            await self._publish(stored.bundle)
        bundle, since = self._published
        trusted = stored is not None and bundle == stored.bundle and time.monotonic() - since >= TRUST_SECONDS
        # A Secret that was deleted or damaged is put back as it was, which fails no call.
        wanted = renewed(
            self._last_good, service_host(self._namespace), datetime.now(UTC), bundle_is_trusted=trusted
        )
        if stored is None or wanted.to_files() != stored.to_files():
            await self._store(secret, wanted)

    async def _store(self, secret: Secret | None, certificates: Certificates) -> None:
        data = {name: base64.b64encode(content).decode() for name, content in certificates.to_files().items()}
        if secret:
            await self._client.patch(kinds.SECRETS, secret.key, {"data": data}, if_version=secret.version)
        else:
            metadata = {"name": TLS_SECRET, "namespace": self._namespace}
            await self._client.create(kinds.SECRETS, kinds.SECRETS.manifest(metadata, data=data))
        log.info("certificates stored")

    async def _publish(self, bundle: bytes) -> None:
        encoded = base64.b64encode(bundle).decode()
        for kind, cache in self._configurations.items():
            found = cache.get(WEBHOOK_CONFIGURATION)
            if found is None or all(hook.client_config.ca_bundle == encoded for hook in found.webhooks):
                continue
            self._published = (b"", math.inf)
            # Our Secret may be older than the bundle that another replica just published.
            live = read_certificates(await self._client.get(kinds.SECRETS, TLS_SECRET, self._namespace))
            if live is None or live.bundle != bundle:
                return
            webhooks = [{"name": hook.name, "clientConfig": {"caBundle": encoded}} for hook in found.webhooks]
            await self._client.patch(
                kind,
                found.key,
                {"webhooks": webhooks},
                if_version=found.version,
                content_type=STRATEGIC_PATCH,
            )
            log.info("caBundle published", extra={"kind": kind.kind})
        if self._published[0] != bundle:
            self._published = (bundle, time.monotonic())
