"""Kubeconfigs that work with kubectl, and the secrets in them."""

import asyncio
import base64
import json
import ssl
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from berth.cluster import kinds
from berth.cluster.client import connect
from berth.cluster.credentials import Target
from berth.cluster.errors import ApiError
from berth.model.base import Key
from berth.model.core import Node
from berth.runtime.tls import KeyPair, issue
from berth.usage.collection.sources import kubelets
from tests.harness.cluster import BERTH, berth, run
from tests.harness.servers import Authority, https_server

SECRET = "do-not-show-me"
EXEC_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
seen = {{"request": json.loads(os.environ["KUBERNETES_EXEC_INFO"]), "input": sys.stdin.read()}}
pathlib.Path(os.environ["SEEN"]).write_text(json.dumps(seen))
print("Open the login page", file=sys.stderr)
status = json.loads(sys.argv[1])
print(json.dumps({{"apiVersion": "{EXEC_VERSION}", "kind": "ExecCredential", "status": status}}))
"""


def kubeconfig(folder, cluster, user):
    content = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }
    (folder / "config").write_text(json.dumps(content))
    return folder / "config"


def request(file, path):
    async def call():
        async with connect(Target(str(file))) as client:
            return json.loads(await client.request("GET", path))

    return asyncio.run(call())


def plugin(folder, status, **settings):
    (folder / "bin").mkdir()
    (folder / "bin" / "login").write_text(PLUGIN)
    (folder / "bin" / "login").chmod(0o755)
    return {
        "exec": {
            "apiVersion": EXEC_VERSION,
            "command": "bin/login",
            "args": [json.dumps(status)],
            "env": [{"name": "SEEN", "value": str(folder / "seen")}],
            "interactiveMode": "IfAvailable",
            **settings,
        }
    }


@pytest.fixture
def echo(tmp_path):
    """A server that answers with the credential that it was sent, and lists the paths that were called."""
    authority, paths = Authority(tmp_path), []

    def answer(handler, _):
        paths.append(handler.path)
        return 200, handler.headers["Authorization"]

    with https_server(authority.issue(), answer) as port:
        yield {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority.encoded}, paths


def id_token(seconds_left):
    payload = json.dumps({"exp": int(time.time()) + seconds_left, "name": "???>>>???~~~"}).encode()
    encoded = base64.urlsafe_b64encode(payload).decode().rstrip("=")
    assert {"-", "_"} & set(encoded)
    return f"e30.{encoded}.c2ln"


def oidc(cluster, **settings):
    issuer = {
        "idp-issuer-url": cluster["server"],
        "idp-certificate-authority-data": cluster["certificate-authority-data"],
    }
    config = {"client-id": "berth", "refresh-token": SECRET, **issuer, **settings}
    return {"auth-provider": {"name": "oidc", "config": config}}


def test_an_id_token_is_used_as_it_is_until_it_expires(tmp_path, echo):
    cluster, paths = echo
    token = id_token(60)

    assert (
        request(kubeconfig(tmp_path, cluster, oidc(cluster, **{"id-token": token})), "/x")
        == f"Bearer {token}"
    )
    assert paths == ["/x"]


@pytest.mark.parametrize(
    "settings", [{}, {"id-token": id_token(-1)}, {"id-token": id_token(-1), "client-secret": SECRET}]
)
def test_a_refresh_token_is_neither_spent_nor_printed(tmp_path, echo, settings):
    cluster, paths = echo

    message = berth(
        "account", "list", kubeconfig=kubeconfig(tmp_path, cluster, oidc(cluster, **settings))
    ).failure(2)

    assert "run kubectl once" in message
    assert (SECRET in message, paths) == (False, [])


def test_no_fault_in_a_kubeconfig_prints_its_secrets(tmp_path, echo):
    cluster, _ = echo
    users = [{"token": SECRET, "client-key": None}, {"token": f"{SECRET}\nmore"}, {"exec": {"args": SECRET}}]
    for user in users:
        assert SECRET not in berth("account", "list", kubeconfig=kubeconfig(tmp_path, cluster, user)).failure(
            2
        )

    (tmp_path / "config").write_text(f"users:\n- user:\n    token: {SECRET}: x\n")
    message = berth("account", "list", kubeconfig=tmp_path / "config").failure(2)
    assert ("not valid YAML at line 3" in message, SECRET in message) == (True, False)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_token_file_may_end_in_a_newline(cluster, tmp_path, ending):
    (tmp_path / "token").write_bytes((cluster.token("berth-admission", "berth-system") + ending).encode())
    file = kubeconfig(tmp_path, cluster.cluster, {"tokenFile": "token", "token": "outdated"})

    assert request(file, "/api/v1/namespaces/default")["kind"] == "Namespace"


def test_an_exec_plugin_sees_and_shows_what_it_does_under_kubectl(cluster, tmp_path):
    user = plugin(
        tmp_path, {"token": cluster.token("berth-admission", "berth-system")}, provideClusterInfo=True
    )
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    file = kubeconfig(tmp_path, cluster.cluster | {"extensions": extensions}, user)
    cluster.kubectl("--kubeconfig", file, "get", "accounts").must()
    under_kubectl = (tmp_path / "seen").read_text()
    (tmp_path / "seen").unlink()

    result = run([*BERTH, "account", "list"], file, stdin="for Berth alone")

    assert (result.code, result.err.splitlines()[0]) == (0, "Open the login page")
    assert json.loads((tmp_path / "seen").read_text()) == json.loads(under_kubectl)


@pytest.mark.parametrize(
    ("status", "settings", "cause"),
    [
        ({}, {}, "neither a token nor a certificate"),
        ({"token": [SECRET]}, {}, "printed no ExecCredential"),
        ({"token": SECRET}, {"apiVersion": f"{EXEC_VERSION}beta1"}, f"it answered in {EXEC_VERSION}, not"),
        ({}, {"command": "./absent", "installHint": "Install it first.\n"}, "directory. Install it first."),
    ],
)
def test_an_exec_plugin_that_fails_is_told_with_the_cause(tmp_path, echo, status, settings, cause):
    file = kubeconfig(tmp_path, echo[0], plugin(tmp_path, status, **settings))

    message = berth("account", "list", kubeconfig=file).failure(2)

    assert (cause in message, SECRET in message) == (True, False)


def test_an_exec_plugin_may_give_a_certificate(cluster, tmp_path):
    admin = json.loads(cluster.kubectl("config", "view", "--flatten", "-ojson").must())["users"][0]["user"]
    status = {
        "clientCertificateData": base64.b64decode(admin["client-certificate-data"]).decode(),
        "clientKeyData": base64.b64decode(admin["client-key-data"]).decode(),
    }
    file = kubeconfig(tmp_path, cluster.cluster, plugin(tmp_path, status, interactiveMode="Never"))

    assert request(file, "/api/v1/namespaces/default")["kind"] == "Namespace"


def test_a_renewed_certificate_is_used_and_breaks_no_watch(cluster, sandbox, tmp_path):
    state = sandbox.folder / "state"
    authority = KeyPair.from_pem((state / "ca.crt").read_bytes(), (state / "ca.key").read_bytes())
    user = {"exec": {"apiVersion": EXEC_VERSION, "command": "cat", "args": [str(tmp_path / "answer")]}}
    namespace = cluster.namespace()

    def renew(name, lifetime):
        pair = issue(authority, [name], datetime.now(UTC), lifetime, group="system:masters")
        status = {
            "clientCertificateData": pair.certificate_pem.decode(),
            "clientKeyData": pair.key_pem.decode(),
        }
        (tmp_path / "answer").write_text(json.dumps({"apiVersion": EXEC_VERSION, "status": status}))

    async def who(client):
        reply = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return json.loads(reply)["status"]["userInfo"]["username"]

    async def scenario():
        renew("first", timedelta(seconds=5))
        async with connect(Target(str(kubeconfig(tmp_path, cluster.cluster, user)))) as client:
            renew("second", timedelta(hours=1))
            events = client.watch(kinds.CONFIG_MAPS, 0, namespace)
            await client.create(
                kinds.CONFIG_MAPS, kinds.CONFIG_MAPS.manifest({"name": "a", "namespace": namespace})
            )
            await anext(events)
            async with asyncio.timeout(30):
                while await who(client) != "second":  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                await client.delete(kinds.CONFIG_MAPS, Key(namespace, "a"))
                while (await anext(events)).type != "DELETED":
                    pass
            await events.aclose()

    asyncio.run(scenario())


def test_a_proxy_scheme_that_is_not_supported_is_named(tmp_path, echo):
    cluster, paths = echo
    proxy = cluster["server"].replace("https://", f"socks5://me:{SECRET}@")

    message = berth(
        "account", "list", kubeconfig=kubeconfig(tmp_path, cluster | {"proxy-url": proxy}, {})
    ).failure(2)

    assert "the proxy scheme 'socks5' is not supported" in message
    assert (SECRET in message, paths) == (False, [])


def without_key_identifiers(pair):
    now, name = datetime.now(UTC), pair.certificate.subject
    builder = x509.CertificateBuilder(name, name, pair.key.public_key(), 1)
    builder = builder.not_valid_before(now - timedelta(hours=1)).not_valid_after(now + timedelta(days=1))
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return KeyPair(builder.sign(pair.key, hashes.SHA256()), pair.key)


def test_a_ca_without_key_identifiers_is_trusted_and_another_ca_is_not(tmp_path, monkeypatch):
    create_default_context = ssl.create_default_context

    def as_from_python_3_13(**options):
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    old, other = Authority(tmp_path), Authority(tmp_path)
    old.file.write_bytes(without_key_identifiers(old.pair).certificate_pem)

    async def both_answers(authority, port):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority.file)}
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        target = Target(str(kubeconfig(tmp_path, cluster, {})))
        async with connect(target) as client, kubelets(client, None) as nodes:
            return await client.request("GET", "/"), await nodes.summary(
                Node.model_validate({"status": status})
            )

    with https_server(old.issue(), lambda *_: (200, 1)) as port:
        assert asyncio.run(both_answers(old, port)) == (b"1", b"1")
        with pytest.raises(ApiError, match="certificate verify failed"):
            asyncio.run(both_answers(other, port))
