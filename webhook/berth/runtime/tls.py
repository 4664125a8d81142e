"""Making keys and certificates, and a TLS listener whose certificate can change while it serves."""

import asyncio
import ipaddress
import logging
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NoReturn, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from berth.runtime.telemetry import CERTIFICATE_EXPIRY

log = logging.getLogger(__name__)

POLL_SECONDS = 2
# Clocks differ between machines, and a certificate from the future is refused.
BACKDATING = timedelta(hours=1)


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        public = x509.load_pem_x509_certificate(certificate)
        private = serialization.load_pem_private_key(key, password=None)
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != public.public_key():
            raise ValueError("the key does not belong to the certificate")
        return cls(public, private)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, until: datetime, *, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def new_authority(name: str, now: datetime, lifetime: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    builder = _builder(subject, key, now, now + lifetime, is_ca=True).issuer_name(subject)
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def issue(
    authority: KeyPair, hosts: Sequence[str], now: datetime, lifetime: timedelta, group: str | None = None
) -> KeyPair:
    """Create a key and a certificate for `hosts`, signed by `authority`, for both server and client use.

    The common name is the first host, and the organization is `group`. It expires no later than `authority`.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    subject = [x509.NameAttribute(NameOID.COMMON_NAME, hosts[0])]
    if group:
        subject.append(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
    until = min(now + lifetime, authority.certificate.not_valid_after_utc)
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(x509.Name(subject), key, now, until, is_ca=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .add_extension(issuer_key, critical=False)
    )
    return KeyPair(builder.sign(authority.key, hashes.SHA256()), key)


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
        """Use this certificate and key for new connections. If invalid, raise and keep the old pair."""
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
        """Poll `tls.crt` and `tls.key` in `folder`, a mounted Secret, and load them whenever they change."""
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
