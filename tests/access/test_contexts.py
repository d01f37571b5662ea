import base64
import json
import os
import select
import signal
import socket
import socketserver
import threading
from contextlib import suppress
from http.client import parse_headers
from urllib.parse import urlsplit

import psutil
import pytest
import yaml
from support import access
from support.loopback import Server

from tasklib.access import kubeconfig, plugins
from tasklib.access.rights import whoami
from tasklib.errors import AccessError
from tasklib.kube.errors import TlsFailure

NOWHERE = {"server": "https://127.0.0.1:1"}
SECRET = "s3cret-t0ken"


def agreed_user(paths, environ):
    """Who the server takes us for, which must be who it takes kubectl for."""
    ours = whoami(access.from_files(paths, environ).client())
    assert ours == access.kubectl_user({**environ, "KUBECONFIG": os.pathsep.join(map(str, paths))})
    return ours


@pytest.fixture
def tokens(cluster, namespace):
    return {name: access.new_account(cluster, namespace, name) for name in ("first", "second")}


def test_the_first_file_wins_each_name_whole(tmp_path, environ, server, tokens):
    first, second = tmp_path / "first", tmp_path / "second"
    users = [{"name": "main", "user": {"token": tokens["first"]}}]
    first.write_text(yaml.safe_dump({"current-context": "main", "users": users}))
    text = access.kubeconfig_text(server, {"token": tokens["second"], "as": "other"}, namespace="shop")
    second.write_text(text.replace("current-context: main", "current-context: other"))
    paths = [tmp_path / "absent", first, second]
    assert agreed_user(paths, environ).endswith(":first")
    assert access.from_files(paths, environ).namespace == "shop"


def test_paths_start_at_their_own_file(tmp_path, environ, cluster):
    server, admin = access.entries(cluster)
    for folder, entry in (("a", server), ("b", admin)):
        (tmp_path / folder).mkdir()
        for key in [key for key in entry if key.endswith("-data")]:
            name = key.removesuffix("-data")
            (tmp_path / folder / name).write_bytes(base64.b64decode(entry.pop(key)))
            entry[name] = name
    (tmp_path / "b/config").write_text(yaml.safe_dump({"users": [{"name": "main", "user": admin}]}))
    paths = [tmp_path / "b/config", access.write_kubeconfig(tmp_path / "a/config", server, {})]
    assert agreed_user(paths, environ) == whoami(cluster.client)


def test_a_base_moves_the_file_and_the_paths_inside_it(tmp_path, environ):
    (tmp_path / "token").write_text(SECRET)
    access.write_kubeconfig(tmp_path / "sub/config", NOWHERE, {"tokenFile": "token"})
    assert access.from_files(["sub/config"], environ, base=tmp_path).credential().token == SECRET


def test_a_token_file_beats_a_token_which_beats_a_plugin(tmp_path, environ, server, tokens):
    (tmp_path / "token").write_text(tokens["first"] + "\n")
    path = access.write_kubeconfig(
        tmp_path / "config", server, {"tokenFile": "token", "token": tokens["second"]}
    )
    assert agreed_user([path], environ).endswith(":first")

    user = access.plugin(tmp_path / "plugin", f"answer(token={tokens['first']!r})")
    access.write_kubeconfig(path, server, {**user, "token": tokens["second"]})
    assert agreed_user([path], environ).endswith(":second")


def test_a_plugin_is_told_what_kubectl_tells_it(tmp_path, environ, server, tokens):
    body = (
        "told = [sys.argv[1:], sys.stdin.read(), json.loads(os.environ['KUBERNETES_EXEC_INFO'])]\n"
        f"print(json.dumps(told), file=open({str(tmp_path / 'calls')!r}, 'a'))\n"
        "answer(token=os.environ['TOKEN'])"
    )
    variables = [{"name": "TOKEN", "value": tokens["first"]}]
    user = access.plugin(tmp_path / "bin/plugin", body, args=["a b"], env=variables, provideClusterInfo=True)
    user["exec"]["command"] = "./bin/plugin"
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}]
    path = access.write_kubeconfig(tmp_path / "config", {**server, "extensions": extensions}, user)

    assert agreed_user([path], environ).endswith(":first")
    ours, kubectls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert ours == kubectls


def test_a_plugin_is_asked_again_only_when_its_token_is_refused(tmp_path, environ, server, tokens):
    calls = tmp_path / "calls"
    body = (
        f"calls = open({str(calls)!r}, 'a')\n"
        f"answer(token={tokens['first']!r} if calls.tell() else 'stale'); calls.write('.')"
    )
    text = access.kubeconfig_text(server, access.plugin(tmp_path / "plugin", body))
    context = access.from_text(text, environ)
    assert whoami(context.client()).endswith(":first")
    assert context.credential().token == tokens["first"]
    assert calls.read_text() == ".."


@pytest.fixture
def proxy(server):
    """The address of an HTTP and SOCKS5 proxy that leads only to the cluster, and what it was asked for."""
    seen, target = set(), urlsplit(server["server"])

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            (self.greet_as_socks if self.rfile.peek(1)[:1] == b"\x05" else self.greet_as_http)()
            with socket.create_connection((target.hostname, target.port)) as far, suppress(OSError):
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

        def greet_as_http(self):
            wanted = self.rfile.readline().split()[1]
            login = parse_headers(self.rfile)["Proxy-Authorization"].split()[1]
            seen.add((wanted, base64.b64decode(login)))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

        def greet_as_socks(self):
            def field(after):
                return self.rfile.read(self.rfile.read(after + 1)[-1])

            field(1)
            self.wfile.write(b"\x05\x02")
            login = field(1) + b":" + field(0)
            self.wfile.write(b"\x01\x00")
            seen.add((b"%s:%d" % (field(4), int.from_bytes(self.rfile.read(2))), login))
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as listener:
        listener.daemon_threads, listener.block_on_close = True, False
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        yield f"ann:p%40ss@127.0.0.1:{listener.server_address[1]}", seen
        listener.shutdown()


@pytest.mark.parametrize(
    ("setting", "scheme"),
    [("proxy-url", "http://"), ("proxy-url", "socks5://"), ("HTTPS_PROXY", ""), ("https_proxy", "socks5://")],
)
def test_proxy_url_and_tls_server_name(tmp_path, environ, server, tokens, proxy, setting, scheme):
    address, seen = proxy
    entry = {**server, "server": "https://cluster.invalid:6443"}
    (entry if setting == "proxy-url" else environ)[setting] = scheme + address
    path = access.write_kubeconfig(tmp_path / "config", entry, {"token": tokens["first"]})
    with pytest.raises(TlsFailure):
        whoami(access.from_files([path], environ).client())

    entry["tls-server-name"] = urlsplit(server["server"]).hostname
    access.write_kubeconfig(path, entry, {"token": tokens["first"]})
    assert agreed_user([path], environ).endswith("first")
    assert seen == {(b"cluster.invalid:6443", b"ann:p@ss")}


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_certificates_may_have_any_comment(tmp_path, environ, cluster, encoding):
    server, admin = access.entries(cluster)
    comment = "# Autoridad de Certificación\n".encode(encoding)
    for entry, key in (server, "certificate-authority-data"), (admin, "client-certificate-data"):
        entry[key] = base64.b64encode(comment + base64.b64decode(entry[key]) + comment).decode()
    path = access.write_kubeconfig(tmp_path / "config", server, admin)
    generated = tmp_path / "generated" / "dev.yaml"
    kubeconfig.write(generated, access.identity(path, environ, "default", None))
    assert agreed_user([path], environ) == access.kubectl_user({**environ, "KUBECONFIG": str(generated)})


def test_without_an_authority_the_system_is_trusted(tmp_path, environ, cluster, tokens, monkeypatch):
    path = access.write_kubeconfig(
        tmp_path / "config", {"server": cluster.endpoint.server}, {"token": tokens["first"]}
    )
    with pytest.raises(TlsFailure):
        whoami(access.from_files([path], environ).client())

    (tmp_path / "system.pem").write_text(cluster.endpoint.certificate_authority)
    environ["SSL_CERT_FILE"] = str(tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", environ["SSL_CERT_FILE"])
    assert agreed_user([path], environ).endswith(":first")


def oidc(id_token, issuer="https://127.0.0.1:1", **config):
    config |= {"id-token": id_token, "idp-issuer-url": issuer, "client-id": "kubectl"}
    return {"auth-provider": {"name": "oidc", "config": config}}


def test_an_id_token_is_used_unless_there_is_a_token(tmp_path, environ, server, tokens):
    path = access.write_kubeconfig(tmp_path / "config", server, oidc(tokens["first"]))
    assert agreed_user([path], environ).endswith(":first")
    access.write_kubeconfig(path, server, {**oidc(tokens["first"]), "token": tokens["second"]})
    assert agreed_user([path], environ).endswith(":second")


def test_kubectl_renews_an_expired_id_token(tmp_path, environ, server, tokens):
    def answer(request):
        renewed = {"access_token": "unused", "id_token": tokens["first"]}
        request.reply(200, renewed if request.command == "POST" else {"token_endpoint": issuer.url})

    expired = ".".join(["header", access.encoded('{"exp": 100}'), SECRET])
    with Server(answer).start() as issuer:
        user = oidc(expired, issuer.url, **{"refresh-token": "refresh"})
        path = access.write_kubeconfig(tmp_path / "config", server, user)
        assert "Any kubectl command" in refusal(path.read_text(), environ)
        access.kubectl({**environ, "KUBECONFIG": str(path)}, "get", "--raw", "/api")
    assert whoami(access.from_files([path], environ).client()).endswith(":first")


def test_the_cluster_of_a_context_can_be_overridden(environ):
    document = yaml.safe_load(access.kubeconfig_text(NOWHERE, {"token": SECRET}))
    document["clusters"].append({"name": "other", "cluster": {"server": "https://127.0.0.1:2"}})
    context = access.from_text(yaml.safe_dump(document), environ, cluster="other")
    assert context.cluster_entry == {"server": "https://127.0.0.1:2"}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "json with tabs"],
)
def test_a_file_as_people_save_it(tmp_path, environ, saved):
    (tmp_path / "config").write_bytes(saved(access.kubeconfig_text(NOWHERE, {"token": SECRET})))
    assert access.from_files([tmp_path / "config"], environ).credential().token == SECRET


def refusal(text, environ, **options):
    with pytest.raises(AccessError) as caught:
        access.from_text(text, environ, **options).credential()
    assert SECRET not in f"{caught.value.message} {caught.value.hint}"
    assert caught.value.__cause__ is None
    return f"{caught.value.message} {caught.value.hint}"


PEM = access.encoded("-----BEGIN CERTIFICATE-----")
PLUGIN = {"apiVersion": access.V1, "command": "no-such-plugin"}


@pytest.mark.parametrize(
    ("cluster_entry", "user", "reason"),
    [
        ({}, {"token": SECRET, "as": "root"}, "impersonation"),
        ({}, {"token": SECRET, "as-groups": ["admins"]}, "impersonation"),
        (
            {},
            {"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}},
            "no id-token that is still valid",
        ),
        ({}, {"auth-provider": {"name": "oidc", "config": [SECRET]}}, "not a mapping"),
        ({}, {"auth-provider": {"name": "gcp", "config": {"access-token": SECRET}}}, "only oidc"),
        ({}, {"username": "first", "password": SECRET}, "basic authentication"),
        ({}, {}, "anonymously"),
        ({}, {"token": " "}, "anonymously"),
        ({}, {"token": f"{SECRET}\nmore"}, "line break"),
        ({}, {"token": [SECRET]}, "`token` of user main"),
        ({}, {"tokenFile": "/no/such/file"}, "/no/such/file"),
        ({}, {"client-certificate-data": PEM}, "without its key"),
        ({}, {"client-certificate-data": PEM, "client-key-data": SECRET}, "not base64 of PEM"),
        ({}, {"exec": {**PLUGIN, "installHint": "brew install it"}}, "brew install it"),
        ({}, {"exec": {**PLUGIN, "interactiveMode": "Always"}}, "terminal"),
        ({}, {"exec": {**PLUGIN, "apiVersion": f"{access.V1}alpha1"}}, "v1alpha1"),
        ({}, {"exec": {**PLUGIN, "env": [SECRET]}}, "not a mapping"),
        ({"server": "http://127.0.0.1:1"}, {"token": SECRET}, "https://host"),
        ({"server": f"https://first:{SECRET}@127.0.0.1:1"}, {"token": SECRET}, "https://host"),
        ({"certificate-authority-data": PEM, "insecure-skip-tls-verify": True}, {}, "both"),
        ({"certificate-authority-data": PEM, "certificate-authority": "ca"}, {}, "both"),
        ({"insecure-skip-tls-verify": "false"}, {}, "insecure-skip-tls-verify"),
    ],
)
def test_what_cannot_be_honoured_is_refused(environ, cluster_entry, user, reason):
    assert reason in refusal(access.kubeconfig_text({**NOWHERE, **cluster_entry}, user), environ)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"users:\n- user:\n    token: {SECRET}: x\n", "near line 3"),
        (f"users:\n- user:\n    token: *{SECRET}\n", "near line 3"),
        (f"token: !!int {SECRET}", "YAML is broken"),
        (f"token: !!bool {SECRET}", "YAML is broken"),
        (SECRET, "not a YAML mapping"),
        ("users: [{name: a}, {name: a}]", "two users named a"),
        ("users: {a: b}", "`users` is not a list"),
        ("", "no current-context"),
        ("{current-context: prd, contexts: [{name: prod}]}", "Did you mean prod?"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "cluster named 'b'"),
    ],
)
def test_a_broken_file_is_explained_without_being_quoted(environ, text, reason):
    assert reason in refusal(text, environ)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"answer(token={SECRET!r}); sys.exit('session expired')", "session expired"),
        (f"print({SECRET!r})", "did not print an ExecCredential"),
        ("answer()", "did not print an ExecCredential"),
        (f"answer(clientKeyData={SECRET!r})", "did not print an ExecCredential"),
        ("input('password: ')", "EOFError"),
    ],
)
def test_a_failing_plugin_is_an_error(tmp_path, environ, body, reason):
    assert reason in refusal(access.kubeconfig_text(NOWHERE, access.plugin(tmp_path / "p", body)), environ)


def test_a_plugin_that_waits_is_stopped(tmp_path, environ, monkeypatch):
    monkeypatch.setattr(plugins, "TIME_LIMIT", 0.5)
    text = access.kubeconfig_text(NOWHERE, access.plugin(tmp_path / "p", "time.sleep(600)"))
    assert "gave no credential within" in refusal(text, environ)


def test_a_plugins_background_child_is_neither_awaited_nor_ended(tmp_path, environ):
    body = "child = os.fork()\nanswer(token=str(child)) if child else time.sleep(600)"
    text = access.kubeconfig_text(NOWHERE, access.plugin(tmp_path / "p", body))
    child = int(access.from_text(text, environ).credential().token)
    assert psutil.Process(child).status() != psutil.STATUS_ZOMBIE
    os.kill(child, signal.SIGKILL)
