"""When to make, renew and retire Berth's own certificates. The time is passed in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding

from berth.model.names import ADMISSION_SERVICE
from berth.runtime.tls import KeyPair, issue, new_authority

AUTHORITY_LIFETIME = timedelta(days=5 * 365)
SERVING_LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class Certificates:
    authority: KeyPair
    serving: KeyPair
    retired: tuple[x509.Certificate, ...] = ()
    """The certificates of earlier CAs, which stay trusted until they expire."""

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Certificates | None":
        try:
            authority = KeyPair.from_pem(files["ca.crt"], files["ca.key"])
            serving = KeyPair.from_pem(files["tls.crt"], files["tls.key"])
            trusted = x509.load_pem_x509_certificates(files["ca.crt"])
        except (KeyError, ValueError, TypeError):
            return None
        usable = any(_is_issuer(issuer, serving.certificate) for issuer in trusted)
        return cls(authority, serving, tuple(trusted[1:])) if usable else None

    @property
    def bundle(self) -> bytes:
        return b"".join(
            issuer.public_bytes(Encoding.PEM) for issuer in (self.authority.certificate, *self.retired)
        )

    def to_files(self) -> dict[str, bytes]:
        return {
            "ca.crt": self.bundle,
            "ca.key": self.authority.key_pem,
            "tls.crt": self.serving.certificate_pem,
            "tls.key": self.serving.key_pem,
        }


def service_host(namespace: str) -> str:
    return f"{ADMISSION_SERVICE}.{namespace}.svc"


def _is_issuer(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, InvalidSignature):
        return False
    return True


def _is_due(pair: KeyPair, now: datetime) -> bool:
    """Whether a certificate is in the last third of its life, and so should be renewed."""
    start, end = pair.certificate.not_valid_before_utc, pair.certificate.not_valid_after_utc
    return now >= end - (end - start) / 3


def _new_authority(now: datetime) -> KeyPair:
    return new_authority(f"berth-ca-{now:%Y%m%d%H%M%S}", now, AUTHORITY_LIFETIME)


def renewed(
    current: Certificates | None, host: str, now: datetime, *, bundle_is_trusted: bool
) -> Certificates:
    """Returns the webhook's CA and serving certificate, with any that is missing or near expiry replaced.

    A CA that replaces a valid one signs nothing until the API server trusts it (`bundle_is_trusted`), unless
    the serving certificate has expired.
    """
    if current is None or now >= current.authority.certificate.not_valid_after_utc:
        authority = _new_authority(now)
        return Certificates(authority, issue(authority, [host], now, SERVING_LIFETIME))
    retired = tuple(issuer for issuer in current.retired if now < issuer.not_valid_after_utc)
    if _is_due(current.authority, now):
        return Certificates(_new_authority(now), current.serving, (current.authority.certificate, *retired))
    serving = current.serving
    if _is_issuer(current.authority.certificate, serving.certificate):
        reissue = _is_due(serving, now)
    else:
        reissue = bundle_is_trusted or now >= serving.certificate.not_valid_after_utc
    if reissue:
        serving = issue(current.authority, [host], now, SERVING_LIFETIME)
    return replace(current, serving=serving, retired=retired)
