"""A TLS listener whose certificate can change while it runs."""

import asyncio
import logging
import ssl
import tempfile
from pathlib import Path
from typing import NoReturn

from cryptography import x509

from berth.runtime.metrics import CERTIFICATE_EXPIRY

log = logging.getLogger(__name__)

POLL_SECONDS = 2


class ServerTls:
    def __init__(self, client_ca: Path | None = None) -> None:
        self._client_ca = client_ca
        self._pair = (b"", b"")
        self.loaded = asyncio.Event()
        self.context = self._current = self._new_context()
        # Loading a bad pair into a live context breaks it. A new context, picked per handshake, cannot.
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self._client_ca:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.load_verify_locations(self._client_ca)
        return context

    def load(self, certificate: bytes, key: bytes) -> None:
        """Serve this pair from the next handshake on. A bad pair raises, and the last good one stays."""
        if (certificate, key) == self._pair:
            return
        expiry = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        context = self._new_context()
        with tempfile.NamedTemporaryFile() as file:  # `ssl` reads keys from files only
            file.write(certificate + b"\n" + key)
            file.flush()
            context.load_cert_chain(file.name, password=b"")
        self._current, self._pair = context, (certificate, key)
        self.loaded.set()
        CERTIFICATE_EXPIRY.labels("serving").set(expiry.timestamp())
        log.info("certificate loaded", extra={"expires": expiry.isoformat()})

    async def follow(self, folder: Path) -> NoReturn:
        """Keep serving `tls.crt` and `tls.key` from a mounted Secret."""
        reported = ""
        while True:
            try:
                self.load((folder / "tls.crt").read_bytes(), (folder / "tls.key").read_bytes())
                reported = ""
            except (OSError, ValueError) as error:
                if str(error) != reported:
                    reported = str(error)
                    log.error("certificate not loaded", extra={"folder": folder, "error": reported})
            await asyncio.sleep(POLL_SECONDS)
