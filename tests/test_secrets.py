import subprocess
import sys

import pytest
from support import keyrings

from tasklib import secrets
from tasklib.errors import AccessError


def test_a_real_keyring_keeps_a_secret_and_says_when_it_is_locked(tmp_path):
    value = "pass phrase\nwith ünïcode and $igns "
    with keyrings.gnome_keyring(tmp_path) as environ:
        secrets.store("key", value, environ)
        assert secrets.load("key", environ) == value
        assert secrets.load("key", {**environ, "TASKLIB_KEYRING": "off"}) is None
        assert secrets.forget("key", environ)
        assert not secrets.forget("key", environ)

        secrets.store("key", "", environ)  # an empty passphrase is a passphrase
        assert secrets.load("key", environ) == ""

        keyrings.lock(environ)
        with pytest.raises(secrets.KeyringUnavailable, match="locked"):
            secrets.load("key", environ)
        with pytest.raises(secrets.KeyringUnavailable, match="locked") as caught:
            secrets.store("key", value, environ)
        assert "Unlock it" in caught.value.hint


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a keyring")
def test_without_a_session_bus_nothing_is_imported_or_started(tmp_path):
    program = (
        "import os, sys; from tasklib import secrets;"
        "print(secrets.load('key', os.environ), {'keyring', 'subprocess'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, capture_output=True)
    assert result.stdout == b"None set()\n"


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("keyring.backends.fail.Keyring", "no keyring"),
        ("keyring.backends.null.Keyring", "did not keep"),
        ("Limited", "did not keep"),
        ("Talkative", "raised OSError"),
    ],
)
def test_a_write_is_never_lost_silently(tmp_path, backend, reason):
    environ = keyrings.backend(backend, tmp_path)
    with pytest.raises(AccessError, match=reason) as caught:
        secrets.store("key", "s3cret" * 10, environ)
    assert "s3cret" not in caught.value.message
    assert "environment" in caught.value.hint and "lock" not in caught.value.hint
    assert ("too long" in caught.value.message) == (backend == "Limited")
    assert secrets.load("key", environ) is None


@pytest.mark.parametrize("backend", ["Limited", "Refusing"])
def test_a_value_that_is_too_long_is_called_so_and_does_not_cost_the_old_one(tmp_path, backend):
    environ = keyrings.backend(backend, tmp_path)
    secrets.store("key", "short", environ)
    with pytest.raises(AccessError, match="too long") as caught:
        secrets.store("key", "long" * 10, environ)
    assert "lock" not in caught.value.message + caught.value.hint
    assert (secrets.load("key", environ), secrets.load(secrets.PROBE, environ)) == ("short", None)


def test_switched_off_it_refuses_to_store():
    with pytest.raises(AccessError, match="TASKLIB_KEYRING=off"):
        secrets.store("key", "value", {"TASKLIB_KEYRING": "off"})


def test_a_keyring_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "TIME_LIMIT", 1)
    with pytest.raises(secrets.KeyringUnavailable, match="did not answer"):
        secrets.load("key", keyrings.backend("Stuck", tmp_path))
