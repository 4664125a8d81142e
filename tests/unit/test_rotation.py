"""Certificates over the years."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from berth.admission.rotation import Certificates, renewed
from tests.harness.direct import HOST

START = datetime(2030, 1, 1, tzinfo=UTC)


def verify(serving, bundle, now):
    store = Store(x509.load_pem_x509_certificates(bundle))
    PolicyBuilder().store(store).time(now).build_server_verifier(x509.DNSName(HOST)).verify(
        serving.certificate, []
    )


def test_for_twelve_years_neither_a_late_replica_nor_a_late_bundle_fails_a_handshake():
    current, authorities = renewed(None, HOST, START, bundle_is_trusted=False), set()

    for week in range(12 * 52):
        now = START + timedelta(weeks=week)
        following = Certificates.from_files(renewed(current, HOST, now, bundle_is_trusted=True).to_files())

        verify(following.serving, current.bundle, now)
        verify(current.serving, following.bundle, now)
        assert len(following.retired) <= 1
        current = following
        authorities.add(current.authority.certificate)

    assert len(authorities) == 4


def test_a_new_authority_signs_nothing_until_it_is_trusted():
    now = START + timedelta(days=1300)
    old = renewed(
        renewed(None, HOST, START, bundle_is_trusted=False),
        HOST,
        now - timedelta(days=100),
        bundle_is_trusted=True,
    )
    overlapping = renewed(old, HOST, now, bundle_is_trusted=True)

    assert renewed(overlapping, HOST, now, bundle_is_trusted=False).serving == old.serving
    assert renewed(overlapping, HOST, now, bundle_is_trusted=True).serving != old.serving


def test_what_expired_while_berth_was_off_is_replaced_at_once():
    later = START + timedelta(days=4000)

    revived = renewed(
        renewed(None, HOST, START, bundle_is_trusted=False), HOST, later, bundle_is_trusted=False
    )

    verify(revived.serving, revived.bundle, later)


def test_files_that_do_not_belong_together_are_not_used():
    ours, theirs = (renewed(None, HOST, START, bundle_is_trusted=False).to_files() for _ in range(2))

    for damage in (
        {"tls.key": theirs["tls.key"]},
        {"ca.crt": b""},
        {key: theirs[key] for key in ("tls.crt", "tls.key")},
    ):
        assert Certificates.from_files(ours | damage) is None
