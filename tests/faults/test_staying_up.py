"""Restarts, certificate rotation and failover, none of which may fail a call."""

import base64
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from tests.harness.direct import HOST, Direct
from tests.harness.load import Churn, pod_writer
from tests.harness.waiting import becomes, eventually
from webhook.admission.rotation import Certificates
from webhook.runtime import pki

pytestmark = pytest.mark.faults


@pytest.fixture
def churn(cluster):
    with Churn(pod_writer(cluster), cluster.capped(cpu="600m").namespaces).running() as running:
        yield running
    assert running.failures == []


def test_restarting_replicas_one_by_one_fails_no_request(sandbox, churn):
    for name in sandbox.replicas * 2:
        sandbox.restart(name)
        churn.go_on(10)


def test_both_certificates_rotate_without_a_restart_or_a_failed_call(cluster, sandbox, churn):
    pids = list(map(sandbox.pid, sandbox.replicas))
    secret = cluster.get("Secret", "berth-admission-tls", "berth-system")

    def stored():
        files = cluster.reread(secret)["data"]
        return Certificates.from_files({name: base64.b64decode(text) for name, text in files.items()})

    def store(certificates):
        data = {name: base64.b64encode(content).decode() for name, content in certificates.to_files().items()}
        cluster.patch(secret, {"data": data}).must()

    def served():
        found = set()
        for _ in range(20):
            with closing(Direct(sandbox).connect()) as connection:
                found.add(x509.load_der_x509_certificate(connection.sock.getpeercert(binary_form=True)))
        return found

    # The same authority, as it would be late in its life: the same name and key, and a day left.
    now, old = datetime.now(UTC), stored()
    builder = x509.CertificateBuilder(
        issuer_name=old.authority.certificate.subject,
        subject_name=old.authority.certificate.subject,
        public_key=old.authority.key.public_key(),
        serial_number=1,
        not_valid_before=now - timedelta(days=1800),
        not_valid_after=now + timedelta(days=1),
        extensions=list(old.authority.certificate.extensions),
    )
    aged = pki.KeyPair(
        builder.sign(old.authority.key, old.authority.certificate.signature_hash_algorithm), old.authority.key
    )

    due = pki.issue(old.authority, [HOST], now - timedelta(days=300), timedelta(days=365))
    store(Certificates(old.authority, due))
    renewed = eventually(lambda: (each := stored()).serving.certificate != due.certificate and each)
    becomes(served, {renewed.serving.certificate})
    assert renewed.authority.certificate == old.authority.certificate
    churn.go_on(100)

    store(Certificates(aged, renewed.serving))
    rotated = eventually(
        lambda: (each := stored()).serving.certificate != renewed.serving.certificate and each
    )
    becomes(served, {rotated.serving.certificate})
    rotated.serving.certificate.verify_directly_issued_by(rotated.authority.certificate)
    assert rotated.retired == (aged.certificate,)
    churn.go_on(100)
    assert list(map(sandbox.pid, sandbox.replicas)) == pids


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_collection_has_one_owner_and_moves_within_20_seconds(sandbox, how):
    def collectors(names=sandbox.replicas):
        return [each for each in names if sandbox.metric("berth_usage_collected_timestamp_seconds", each)]

    [owner] = eventually(collectors)
    others = [each for each in sandbox.replicas if each != owner]

    with sandbox.down(owner, by=signal.SIGKILL) if how == "killed" else sandbox.frozen(owner):
        [heir] = eventually(lambda: collectors(others), 20, pause=0.25)

    becomes(collectors, [heir], 5)
