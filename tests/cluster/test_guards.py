"""The ways round quota that a tenant has, and requests that are not what they should be."""

import json
import ssl
from contextlib import closing

import pytest

from tests.harness import objects
from tests.harness.api import path_of
from tests.harness.direct import HOST, Direct, review
from tests.harness.load import at_once
from tests.harness.objects import ACCOUNT, LIMIT, PARKED, container, expression, manifest, pod, small, term
from tests.harness.sandbox import get_from, is_ready
from tests.harness.servers import Authority, served
from tests.harness.waiting import becomes, eventually, stays

EVERYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]


@pytest.mark.portable
def test_a_wildcard_role_cannot_change_the_account_label(cluster):
    tenant = cluster.tenant("free")
    user, own = cluster.user(tenant.namespace, EVERYTHING), objects.namespace(tenant.namespace)

    assert user.label(own, {"team": "x"}).ok
    for value in (None, "other"):
        for subresource in ("", "status"):
            reply = user.patch(own, {"metadata": {"labels": {ACCOUNT: value}}}, subresource)
            assert "may change the label berth.mcp/account" in reply.refusal()
    relabelled = cluster.reread(own)
    del relabelled["metadata"]["labels"][ACCOUNT]
    assert user.call("PUT", path_of(own, "finalize"), relabelled).code == 403

    outsider = cluster.namespace()
    assert (
        cluster.user(outsider, EVERYTHING).label(objects.namespace(outsider), {ACCOUNT: tenant.name}).code
        == 403
    )
    assert cluster.user(outsider, cluster_roles=["cluster-admin"]).label(own, {ACCOUNT: None}).ok


@pytest.mark.portable
def test_a_wildcard_role_cannot_bind_a_pod_or_forge_its_status(cluster):
    namespace = cluster.tenant().namespace
    user = cluster.user(namespace, EVERYTHING)
    waiting = user.create(pod(namespace, small(asks={"unpublished": 1})))
    binding = manifest("v1", "Binding", waiting["metadata"]["name"], namespace, target={"name": "node001"})

    assert "only a scheduler may bind" in user.call("POST", path_of(waiting, "binding"), binding).refusal()
    assert "only a scheduler may bind" in user.post(binding).refusal()
    for forged in ({"phase": "Succeeded"}, {"podIP": "127.0.0.1"}):
        assert "only a kubelet" in user.patch(waiting, {"status": forged}, "status").refusal()
    if cluster.minor >= 35:
        forged = {"status": {"allocatedResources": {"cpu": "95"}}}
        assert "only a kubelet" in user.patch(waiting, forged, "status").refusal()
    gate = {"status": {"conditions": [{"type": "example.com/ready", "status": "True"}]}}
    assert user.patch(waiting, gate, "status", style="strategic-merge").ok


def test_a_tenants_pod_cannot_take_or_read_quota_by_calling_berth(cluster, sandbox):
    victim, direct = cluster.tenant("free"), Direct(sandbox)
    namespace = cluster.tenant().namespace
    intruder = cluster.running(cluster.create(pod(namespace)))
    shared = cluster.running(cluster.create(pod(namespace, hostNetwork=True)))
    bystander = cluster.running(cluster.create(pod(cluster.namespace())))
    forged = review(pod(victim.namespace, small(cpu="500m")))
    looking = review(pod(victim.namespace, small(cpu="500m")), dryRun=True)

    def metrics_status(replica, caller):
        return get_from(caller["status"]["podIP"], f"{sandbox.health[replica]}/metrics")[0]

    becomes(lambda: {metrics_status(each, intruder) for each in sandbox.health}, {403})
    for body in (forged, looking):
        answer = direct.post("/validate/account-pods", body, source=intruder["status"]["podIP"])
        assert answer == (403, "pods in an account's namespace may not call Berth")
    becomes(lambda: cluster.used_cpu(victim), "0")

    for caller in (shared, bystander):
        assert direct.validate(looking, source=caller["status"]["podIP"])["allowed"]
    cluster.patch(intruder, {"status": {"phase": "Succeeded"}}, "status").must()
    becomes(lambda: {metrics_status(each, intruder) for each in sandbox.health}, {200})


def test_a_client_ca_admits_only_its_own_certificates(cluster, sandbox, tmp_path):
    ours, theirs = Authority(tmp_path), Authority(tmp_path)
    body = review(pod(cluster.tenant().namespace, small()), dryRun=True)
    kubeconfig = cluster.kubeconfig_for("berth-admission", "berth-system")

    with served(
        "admission", kubeconfig, tmp_path, "--client-ca", ours.file, "--tls-dir", ours.issue(HOST)
    ) as server:
        eventually(lambda: is_ready(server.health))

        def caller(authority):
            direct = Direct(sandbox, server.port, ours)
            if authority:
                pair = authority.issue("kube-apiserver")
                direct.tls.load_cert_chain(pair / "tls.crt", pair / "tls.key")
            return direct

        assert caller(ours).validate(body)["allowed"]
        assert caller(None).post("/validate/account-pods", body) == (401, "a client certificate is required")
        # Python 3.13 leaves a broken pipe in OpenSSL's error queue, where it would fail this thread's next
        # read on any other connection. So the call has a thread of its own.
        stranger = caller(theirs)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            at_once(stranger.validate, [body])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "Invalid JSON"),
        (b"\xff\xfe", "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (b"[]", "Input should be an object"),
        (b'{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}', "request: Field required"),
        (b'{"apiVersion": "v1", "kind": "AdmissionReview", "request": {"uid": "1"}}', "apiVersion"),
    ],
    ids=["empty", "not text", "nested", "a list", "no request", "another version"],
)
def test_what_is_not_a_review_gets_a_400(sandbox, body, cause):
    status, text = Direct(sandbox).post("/mutate/account-pods", body)

    assert (status, text.startswith("not an AdmissionReview: "), cause in text) == (400, True, True)


def test_an_unexpected_review_is_denied_and_changes_nothing(cluster, sandbox):
    tenant, direct = cluster.tenant(), Direct(sandbox)
    good = pod(tenant.namespace, small())
    becomes(lambda: cluster.used_cpu(tenant), "0")
    cases = [
        (review(good, kind={"kind": "Service"}), "reviews Pod, not 'Service'"),
        (review(good, operation="DELETE"), "creation or resize"),
        (review(good, operation="UPDATE", subResource="resize"), "creation or resize"),
        (review(good, namespace="../x"), "creation or resize"),
        (review(good, object=good), "a name and a UID"),
        (review(good, object=None), "request.object"),
        (review(pod(tenant.namespace, container(cpu="lots"))), "'lots' is not a quantity"),
    ]

    for body, cause in cases:
        answer = direct.validate(body)
        assert (answer["allowed"], answer["status"]["code"]) == (False, 400)
        assert cause in answer["status"]["message"]
    negative = direct.validate(review(pod(tenant.namespace, container("main", "-1", "1Mi", "1Mi"))))
    assert not negative["allowed"]
    assert direct.post("/validate/nothing", review(good))[0] == 404
    assert direct.post("/validate/account-pods", None, method="GET")[0] == 405
    assert (
        direct.post("/readyz", None, method="GET")
        == direct.post("/healthz", None, method="GET")
        == (200, "ok")
    )
    stays(lambda: cluster.used_cpu(tenant), "0", 0.3)


@pytest.mark.parametrize(
    ("length", "status", "text"),
    [
        (8 * 2**20 + 1, 413, "the body is larger than 8 MiB"),
        (100, 408, "the body did not arrive within 4 s"),
        (2**20, 408, "the body did not arrive within 3 s"),
    ],
    ids=["oversized", "stalled", "large and stalled"],
)
def test_a_body_that_never_comes_is_refused_without_it(sandbox, length, status, text):
    """A small one has all the time that its caller names, since a busy API server can pause mid-request."""
    with closing(Direct(sandbox).connect()) as connection:
        connection.putrequest("POST", "/validate/account-pods?timeout=5s")
        connection.putheader("Content-Length", str(length))
        connection.endheaders(b"{")
        response = connection.getresponse()

        assert (response.status, response.read().decode()) == (status, text)


def test_an_oversized_body_without_a_length_is_refused(sandbox):
    with closing(Direct(sandbox).connect()) as connection:
        connection.request("POST", "/validate/account-pods", iter([b" " * 2**20] * 8 + [b" "]))

        assert connection.getresponse().status == 413


def test_an_absurd_quantity_is_refused_before_anything_expands_it(cluster, sandbox):
    namespace = cluster.tenant().namespace
    body = review(pod(namespace, container(memory="1e999999999")))

    for endpoint in ("mutate", "validate"):
        _, text = Direct(sandbox).post(f"/{endpoint}/account-pods", body)
        status = json.loads(text)["response"]["status"]
        assert status["code"] == 403
        assert "limits.memory of container 'main' is out of range" in status["message"]
    assert "is out of range" in cluster.post(pod(namespace, container(memory="1e999"))).refusal()


def test_an_absurd_pod_elsewhere_does_not_stop_the_caches(cluster):
    cluster.create(pod(cluster.namespace(), container(memory="1" * 5000), **PARKED))
    tenant = cluster.tenant()

    cluster.create(pod(tenant.namespace, **PARKED))

    becomes(lambda: cluster.used_cpu(tenant), "500m")


@pytest.mark.portable
def test_an_affinity_product_of_over_1000_terms_is_refused(cluster):
    def terms(key, count):
        return objects.required(*(term(expression(key, "In", str(number))) for number in range(count)))

    labels = {LIMIT: cluster.limit(node_affinity=terms("a", 40))}

    def attempt(count):
        return cluster.dry_run(pod("default", labels=labels, affinity={"nodeAffinity": terms("b", count)}))

    assert (
        len(attempt(25).must()["spec"]["affinity"]["nodeAffinity"][objects.REQUIRED]["nodeSelectorTerms"])
        == 1000
    )
    assert "gives over 1000 terms" in attempt(26).refusal()


def test_logs_have_a_line_for_each_verdict_and_no_environment(cluster, sandbox):
    tenant = cluster.tenant("free")
    main = container(env=[{"name": "TOKEN", "value": "hunter2"}])

    cluster.create(pod(tenant.namespace, main, name="granted", **PARKED))
    cluster.post(pod(tenant.namespace, main, name="refused"))
    Direct(sandbox).validate(review(pod(tenant.namespace, main | {"resources": "hunter2"})))

    lines = [each for each in sandbox.log_lines() if each.get("account") == tenant.name]
    assert sorted((each["msg"], each["pod"]) for each in lines) == [
        ("allowed", f"{tenant.namespace}/granted"),
        ("refused", f"{tenant.namespace}/refused"),
    ]
    assert not any("hunter2" in sandbox.log(each) for each in sandbox.health)


@pytest.mark.parametrize("oddity", ["deep managedFields", "a line of over 4 MiB"])
def test_one_odd_pod_breaks_no_watch_and_no_list(cluster, sandbox, oddity):
    tenant = cluster.tenant("free")
    lists = sandbox.metric("berth_cache_lists_total", cache="pods")
    odd = cluster.create(
        pod(tenant.namespace, small(args=["<" * 800_000] * (oddity != "deep managedFields")), **PARKED)
    )
    if oddity == "deep managedFields":
        fields = {}
        for _ in range(400):
            fields = {'f:}"]': fields}
        entry = {
            "manager": "x",
            "operation": "Update",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }
        assert "f:}" in str(cluster.patch(odd, {"metadata": {"managedFields": [entry]}}).must())

    assert "Available: 490m" in cluster.post(pod(tenant.namespace)).refusal()
    cluster.remove(odd)

    becomes(lambda: cluster.used_cpu(tenant), "0")
    assert sandbox.metric("berth_cache_lists_total", cache="pods") == lists


@pytest.mark.portable
def test_a_wildcard_role_cannot_delete_its_namespace_from_under_its_pods(cluster):
    namespace = cluster.tenant().namespace
    finalized = cluster.get("Namespace", namespace) | {"spec": {"finalizers": []}}

    reply = cluster.user(namespace, EVERYTHING).call("PUT", path_of(finalized, "finalize"), finalized)

    assert "may finalize an account's" in reply.refusal()
