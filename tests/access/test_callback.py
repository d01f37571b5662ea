import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from support import access
from support.clusters import eventually

from tasklib import files
from tasklib.access import callback, contexts, kubeconfig, tokens
from tasklib.access.identity import Identity
from tasklib.access.recipe import InCluster, KubeconfigData, KubeconfigFiles, Recipe, StackOutput
from tasklib.access.rights import whoami
from tasklib.errors import AccessError, Refused
from tasklib.kube.endpoint import Credential


@pytest.fixture
def generated(tmp_path, deployer):
    path = tmp_path / "program/.kube/dev.yaml"
    kubeconfig.write(path, deployer)
    return path


def test_kubectl_works_with_the_generated_file(generated, environ, namespace):
    account = access.user_name(namespace, "deployer")
    assert access.kubectl_user({**environ, "KUBECONFIG": str(generated)}) == account
    context = access.from_files([generated], environ)
    assert (context.name, context.namespace, whoami(context.client())) == ("main", namespace, account)


def test_without_an_account_the_sources_credential_is_relayed(admin_file, environ, cluster, tmp_path):
    path = tmp_path / ".kube/dev.yaml"
    kubeconfig.write(path, access.identity(admin_file, environ, "default", None))
    assert access.kubectl_user({**environ, "KUBECONFIG": str(path)}) == whoami(cluster.client)
    assert list(yaml.safe_load(path.read_text())["users"][0]["user"]) == ["exec"]
    assert not files.state_dir().exists()


def test_the_file_is_private_ignored_and_rewritten_only_on_change(generated, deployer):
    before = generated.stat()
    kubeconfig.write(generated, deployer)
    assert (generated.stat().st_ino, before.st_mode & 0o777) == (before.st_ino, 0o600)
    kubeconfig.write(generated, replace(deployer, namespace="other"))
    assert "namespace: other" in generated.read_text()

    program = generated.parents[1]
    subprocess.run(["git", "init", "-q"], cwd=program, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=program) == b""


def test_a_file_that_is_not_ours_is_left_alone(generated, deployer, admin_file):
    added_to = yaml.safe_load(generated.read_text())
    added_to["users"].append({"name": "mine", "user": {"token": "precious"}})
    for text in (admin_file.read_text(), yaml.safe_dump(added_to), "{ broken"):
        generated.write_text(text)
        with pytest.raises(Refused, match="left alone"):
            kubeconfig.write(generated, deployer)
        assert generated.read_text() == text


def test_a_hit_imports_next_to_nothing(generated, deployer, environ):
    deployer.login()
    python, *_, recipe = access.callback_command(generated)
    program = (  # the check is held open, so that a slow machine changes nothing
        "import os, sys; from tasklib.access import callback, tokens; tokens.CHECK_HOLDS = 600;"
        "callback.main(sys.argv[1:], os.environ); print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([python, "-c", program, recipe], env=environ, capture_output=True, text=True)
    status = access.status_in(result)
    assert status["token"] == deployer.credential().token
    assert status["expirationTimestamp"] == f"{contexts.expiry(status['token']):%Y-%m-%dT%H:%M:%SZ}"
    heavy = {"urllib3", "ssl", "yaml", "pydantic", "rich", "invoke", "keyring", "filelock", "subprocess"}
    assert heavy & set(result.stderr.split()) == set()


def test_parallel_callers_share_one_token(generated, environ):
    command, variables = access.callback_command(generated), access.as_client_go(generated, environ)
    callers = [subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) for _ in range(5)]
    assert len({json.loads(each.communicate()[0])["status"]["token"] for each in callers}) == 1


def test_a_check_holds_for_a_while_but_not_for_a_caller_who_asks_again(
    generated, deployer, environ, monkeypatch
):
    def served(caller):
        return callback.obtain(deployer.recipe, access.as_client_go(generated, environ), caller).token

    def plant_a_dead_token():
        dead, cache = (
            Credential("dead", expires=deployer.login()),
            tokens.TokenCache(deployer.recipe, environ),
        )
        cache.save(dead, tokens.IN_KUBECONFIG)
        cache.note_check(dead)

    monkeypatch.setattr(tokens, "CHECK_HOLDS", 600)
    plant_a_dead_token()
    assert [served(1), served(2)] == ["dead", "dead"]
    assert served(2) != "dead"

    plant_a_dead_token()
    monkeypatch.setattr(tokens, "CHECK_HOLDS", 0)
    assert served(1) != "dead"


@pytest.mark.slow
def test_kubectl_gets_over_a_revoked_token_by_the_next_command(generated, deployer, environ, cluster):
    shell = {**environ, "KUBECONFIG": str(generated)}
    access.kubectl_user(shell)
    revoked = deployer.credential().token
    cluster.delete("serviceaccount", "deployer", deployer.namespace)
    access.new_account(cluster, deployer.namespace, "deployer")
    outcomes = []

    def replaced():
        outcomes.append(access.kubectl(shell, "get", "--raw", "/api").returncode)
        return deployer.credential().token != revoked

    eventually(replaced)
    assert access.kubectl_user(shell) == access.user_name(deployer.namespace, "deployer")
    assert sum(map(bool, outcomes)) <= 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"server": "https://127.0.0.1:1"}, "names https://127.0.0.1:1"),
        ({"certificate-authority-data": access.encoded("-----BEGIN OTHER")}, "another certificate authority"),
    ],
)
def test_a_changed_cluster_is_refused(generated, deployer, admin_file, environ, cluster, change, reason):
    deployer.login()
    server, admin = access.entries(cluster)
    redirected = {"KUBERNETES_EXEC_INFO": json.dumps({"spec": {"cluster": server | change}})}
    with pytest.raises(AccessError, match=reason):
        callback.obtain(deployer.recipe, environ | redirected, caller=1)

    access.write_kubeconfig(admin_file, server | change, admin)
    result = access.call_back(generated, environ)
    assert (result.returncode, result.stdout) == (3, "")
    assert reason in result.stderr
    assert "inv kube.login web dev" in result.stderr


def test_a_plugin_of_the_source_sees_the_users_own_kubeconfig(tmp_path, environ):
    user = access.plugin(tmp_path / "plugin", "answer(token=os.environ.get('KUBECONFIG', 'unset'))")
    own = access.write_kubeconfig(tmp_path / "own", {"server": "https://127.0.0.1:1"}, user)
    path = tmp_path / ".kube/dev.yaml"
    for shell, seen in (({}, "unset"), ({"KUBECONFIG": str(own)}, str(own))):
        kubeconfig.write(path, access.identity(own, environ | shell, "default", None))
        assert access.status_in(access.call_back(path, environ))["token"] == seen
        assert access.from_files([own], environ | {"KUBECONFIG": str(path)}).credential().token == seen


RECIPE_1 = (
    '{"version":1,"source":{"kind":"files","paths":["/no/such/config"],"context":"eu"},'
    '"server":"https://127.0.0.1:1","trust":"80e1928083b8f67051d2607405015601","namespace":"shop",'
    '"service_account":"deployer","token_ttl":3600.0,"ambient":[],"project":"web","stage":"dev"}'
)
SOURCES_1 = [
    ({"kind": "files", "paths": ["/a"], "context": "eu"}, KubeconfigFiles((Path("/a"),), "eu")),
    ({"kind": "data", "context": "eu"}, KubeconfigData("eu")),
    ({"kind": "in-cluster", "directory": "/a"}, InCluster(Path("/a"))),
    (
        {"kind": "stack-output", "stack": "o/p/s", "directory": "/a", "backend": None, "output": "k"}
        | {"context": "eu", "pulumi": "/p", "env": {"A": "b"}, "secret_keys": {"C": ["d"]}},
        StackOutput("o/p/s", Path("/a"), None, "k", "eu", "/p", {"A": "b"}, {"C": ["d"]}),
    ),
]
CACHE_1 = {
    "version": 1,
    "source": "4f53cda18c2baa0c0354bb5f9a3ecbe5",
    "expires": "2999-01-01T00:00:00+00:00",
    "digest": "a7ca908173f070c14a00d48ee1078d4b",
    "token": "cached",
}


def test_version_1_of_the_recipe_stays_as_it_is(environ):
    source = KubeconfigFiles((Path("/no/such/config"),), "eu")
    context = access.from_text(access.kubeconfig_text({"server": "https://127.0.0.1:1"}, {}, "eu"), environ)
    recipe = Identity(source, context, "shop", "deployer", 3600, "web", "dev").recipe
    assert (recipe.encode(), Recipe.decode(RECIPE_1)) == (RECIPE_1, recipe)
    for stored, source in SOURCES_1:
        changed = replace(recipe, source=source)
        assert (json.loads(changed.encode())["source"], Recipe.decode(changed.encode())) == (stored, changed)


def test_version_1_of_the_cache_stays_as_it_is(environ):
    path = files.private_dir(files.state_dir() / "tokens") / "48d59f0d0994c828b91de59acd614985.json"
    path.write_text(json.dumps(CACHE_1))
    cache = tokens.TokenCache(Recipe.decode(RECIPE_1), environ)
    credential = cache.load([None])
    assert credential.token == "cached"
    path.write_text(json.dumps({**CACHE_1, "version": 2}))
    assert cache.load([None]) is None
    cache.save(credential, "ann")
    assert json.loads(path.read_text()) == CACHE_1 | {"minter": "ann"}


@pytest.mark.parametrize(
    "change",
    [
        {"server": "https://127.0.0.1:2"},
        {"trust": "another"},
        {"namespace": "another"},
        {"service_account": "another"},
        {"source": KubeconfigFiles((Path("/no/such/config"),), "another")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_part_of_an_identity_has_its_own_token(environ, change):
    recipe = Recipe.decode(RECIPE_1)
    assert (
        tokens.TokenCache(replace(recipe, **change), environ).path != tokens.TokenCache(recipe, environ).path
    )


def test_another_pulumi_on_path_finds_the_same_token(environ):
    source = SOURCES_1[-1][1]
    recipes = [replace(Recipe.decode(RECIPE_1), source=replace(source, pulumi=each)) for each in ("/a", "/b")]
    assert len({tokens.TokenCache(recipe, environ).path for recipe in recipes}) == 1


@pytest.mark.parametrize(
    "arguments",
    [[], ["junk"], [RECIPE_1.replace('"version":1', '"version":2')], [RECIPE_1.replace("files", "vault")]],
    ids=["none", "junk", "version", "source"],
)
def test_an_unknown_recipe_says_to_log_in(environ, capsys, arguments):
    assert callback.main(arguments, environ) == 3
    assert "kube.login" in capsys.readouterr().err
