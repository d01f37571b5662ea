import json
from datetime import UTC, datetime, timedelta

import pytest
from support import access, keyrings
from support.relay import Relay

from tasklib import files
from tasklib.access import authentication, contexts, kubeconfig
from tasklib.access.rights import whoami
from tasklib.errors import AccessError, UsageError
from tasklib.kube.errors import Unauthorized


def cache_files():
    return list((files.state_dir() / "tokens").glob("*.json"))


def test_a_token_is_minted_once_and_forgotten_on_logout(deployer, admin_file, environ, namespace, tmp_path):
    expires = deployer.login()
    token = deployer.credential().token
    assert whoami(deployer.client()) == access.user_name(namespace, "deployer")
    assert expires == contexts.expiry(token)
    assert access.identity(admin_file, environ, namespace).credential().token == token
    [path] = access.files_holding(tmp_path, token)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    assert deployer.logout() == expires
    assert access.files_holding(tmp_path, token) == []
    assert deployer.logout() is None


def test_a_token_that_is_low_is_replaced(deployer):
    old = deployer.credential()
    [path] = cache_files()
    soon = (datetime.now(UTC) + timedelta(minutes=2)).isoformat()
    path.write_text(json.dumps({**json.loads(path.read_text()), "expires": soon}))
    assert deployer.credential().token != old.token


@pytest.mark.parametrize("damage", ["", "[1]", '{"version": 1}', '{"version": 1, "expires": 3}'])
def test_a_damaged_cache_is_a_miss(deployer, damage):
    old = deployer.credential()
    cache_files()[0].write_text(damage)
    assert deployer.credential().token != old.token


def test_a_revoked_token_is_replaced(deployer, cluster, namespace, monkeypatch):
    # The server would remember for ten seconds that it has accepted the token, so it must stay untried.
    monkeypatch.setattr(authentication, "rejection", lambda *_: None)
    for use in (deployer.login, lambda: whoami(deployer.client())):
        deployer.logout()
        revoked = deployer.credential()
        cluster.delete("serviceaccount", "deployer", namespace)
        access.new_account(cluster, namespace, "deployer")
        use()
        assert deployer.credential().token != revoked.token


def test_a_token_is_not_shared_between_accounts_or_users(deployer, cluster, admin_file, environ, server):
    namespace = deployer.namespace
    deployer.login()
    stranger = access.new_account(cluster, namespace, "stranger")
    other = access.identity(admin_file, environ, namespace, "stranger")
    assert contexts.subject(other.credential().token) == access.user_name(namespace, "stranger")

    access.write_kubeconfig(admin_file, server, {"token": stranger})
    with pytest.raises(AccessError, match=r"stranger may not mint") as caught:
        access.identity(admin_file, environ, namespace).login()
    assert "`minters:`" in caught.value.hint


def test_a_missing_account_names_bootstrap(admin_file, environ, namespace):
    with pytest.raises(AccessError, match="/deployer does not exist") as caught:
        access.identity(admin_file, environ, namespace).login()
    assert "inv kube.bootstrap web dev" in caught.value.hint


@pytest.mark.parametrize("through_a_plugin", [False, True])
def test_a_source_that_is_the_account_is_used_as_it_is(
    tmp_path, environ, server, namespace, deployer_token, through_a_plugin
):
    user = access.plugin(tmp_path / "plugin", f"answer(token={deployer_token!r})")
    path = access.write_kubeconfig(
        tmp_path / "ci", server, user if through_a_plugin else {"token": deployer_token}
    )
    assert access.identity(path, environ, namespace).accepted_credential().token == deployer_token
    assert cache_files() == []


def test_a_dead_source_fails_at_login(tmp_path, environ, server):
    path = access.write_kubeconfig(tmp_path / "config", server, {"token": "dead"})
    for account in (None, "deployer"):
        with pytest.raises(Unauthorized):
            access.identity(path, environ, "shop", account).login()


def test_a_standalone_kubeconfig_needs_nothing_else(deployer, admin_file, environ, namespace):
    credential = deployer.mint(60)
    assert credential.expires - datetime.now(UTC) > timedelta(minutes=5)  # the server's minimum
    assert cache_files() == []
    context = access.from_text(kubeconfig.standalone(deployer, credential), {})
    assert (context.namespace, whoami(context.client())) == (
        namespace,
        access.user_name(namespace, "deployer"),
    )
    with pytest.raises(UsageError, match="no ServiceAccount"):
        access.identity(admin_file, environ, namespace, None).mint(600)


def test_a_keyring_holds_the_token_until_it_is_locked(
    deployer_token, admin_file, environ, namespace, tmp_path
):
    with keyrings.gnome_keyring(tmp_path / "desktop") as session:

        def token():
            return access.identity(admin_file, session, namespace).credential().token

        first = token()
        assert token() == first
        assert access.files_holding(tmp_path, first) == []
        access.identity(admin_file, session, namespace).logout()
        second = token()
        assert second != first

        keyrings.lock(session)
        third = token()
        assert third != second
        assert access.files_holding(tmp_path, third) == cache_files()


@pytest.mark.parametrize(
    ("status", "said"),
    [(401, "must authenticate"), (403, 'User "system:unauthenticated" cannot get resource "clusters"')],
)
def test_a_gateway_that_knows_only_its_own_tokens_is_recognised(
    cluster, namespace, environ, tmp_path, deployer_token, monkeypatch, status, said
):
    monkeypatch.setattr(authentication, "PAUSES", (0, 0))
    token, ann = access.new_account(cluster, namespace, "ann"), access.user_name(namespace, "ann")
    access.make_admin(cluster, namespace, token, ann)
    with Relay(cluster, tmp_path).start() as gateway:
        pass_on = gateway.answer
        gateway.answer = lambda request: (
            pass_on(request)
            if token in request.headers["Authorization"]
            else request.reply(status, {"message": said})
        )
        path = access.write_kubeconfig(tmp_path / "ann", gateway.entry, {"token": token})
        deployer = access.identity(path, environ, namespace)
        for use in deployer.login, lambda: deployer.mint(600), lambda: deployer.client().get("/api"):
            with pytest.raises(AccessError, match="accepts your own credential") as caught:
                use()
            assert said in caught.value.message
            assert "Remove `service_account:`" in caught.value.hint
            assert "bootstrap" not in caught.value.hint
        assert cache_files() == []
        assert whoami(access.identity(path, environ, namespace, None).client()) == ann

        # The API server's own refusal names the account, and so shows that the token got through.
        said = f'User "{access.user_name(namespace, "deployer")}" cannot get path "/api"'
        status = 403
        assert deployer.mint(600).token
