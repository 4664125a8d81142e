"""Restarts, certificate rotation and failover, none of which may fail a call."""

import base64
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from berth.admission.rotation import Certificates
from berth.runtime import tls as pki
from tests.harness import objects
from tests.harness.api import path_of
from tests.harness.direct import HOST, Direct
from tests.harness.load import Churn, pod_writer
from tests.harness.proxy import faulty_network
from tests.harness.sandbox import is_ready, metric
from tests.harness.servers import served
from tests.harness.waiting import becomes, eventually, stays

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

    def presented():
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
    becomes(presented, {renewed.serving.certificate})
    assert renewed.authority.certificate == old.authority.certificate
    churn.go_on(100)

    store(Certificates(aged, renewed.serving))
    rotated = eventually(
        lambda: (each := stored()).serving.certificate != renewed.serving.certificate and each
    )
    becomes(presented, {rotated.serving.certificate})
    rotated.serving.certificate.verify_directly_issued_by(rotated.authority.certificate)
    assert rotated.retired == (aged.certificate,)
    churn.go_on(100)
    assert list(map(sandbox.pid, sandbox.replicas)) == pids


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_the_controller_has_one_leader_and_another_takes_over_within_20_seconds(
    cluster, sandbox, tmp_path, how
):
    def collects(health):
        return bool(metric(health, "berth_usage_collected_timestamp_seconds"))

    first = sandbox.health["controller"]
    eventually(lambda: collects(first))
    with served("controller", cluster.kubeconfig_for("berth-controller", "berth-system"), tmp_path) as second:
        eventually(lambda: is_ready(second.health))
        stays(lambda: collects(second.health), False)

        with sandbox.down("controller") if how == "killed" else sandbox.frozen("controller"):
            account = cluster.tenant().account
            eventually(lambda: collects(second.health), 20, pause=0.25)
            eventually(lambda: cluster.reread(account)["metadata"].get("finalizers"))

        becomes(lambda: collects(first), False, 5)
    eventually(lambda: collects(first))


def test_a_limit_that_lost_its_label_loses_its_finalizer_after_a_conflict(cluster, sandbox, tmp_path):
    stored = cluster.create(objects.limit("own", cluster.tenant(defaultResourceLimit="own").namespace))
    eventually(lambda: cluster.reread(stored)["metadata"].get("finalizers"))
    writes = []

    def edit_before_the_first_write(request):
        if request == f"PATCH {path_of(stored)}":
            if not writes:
                cluster.label(stored, {"edited": "meanwhile"}).must()
            writes.append(request)
        return False

    with (
        sandbox.down("controller", by=signal.SIGTERM),
        faulty_network(cluster, "berth-controller") as (faults, kubeconfig),
        served("controller", kubeconfig, tmp_path) as controller,
    ):
        faults.hold_request = edit_before_the_first_write
        eventually(lambda: is_ready(controller.health))
        cluster.label(stored, {objects.SPECIFIED: None}).must()

        becomes(lambda: cluster.reread(stored)["metadata"].get("finalizers"), None)
    assert len(writes) == 2
