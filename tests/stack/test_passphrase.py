"""Where a stack's passphrase is found."""

from types import SimpleNamespace

import pytest
from support.facts import NAME, target_with

from tasklib import secrets
from tasklib.errors import AccessError
from tasklib.runtime import Runtime
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack.credentials import OPEN_SALT, find_passphrase

SALTED = {"encryptionsalt": "v1:abc"}
FOR_ALL = {"passphrase file:///state": "for all"}
ITS_OWN = {f"passphrase file:///state {NAME}": "its own"}
NO_KEYRING = {"TASKLIB_KEYRING": "off"}
TYPIST = Runtime(SimpleNamespace(ask=lambda prompt, secret: "typed", emit=lambda event: None), {})


@pytest.mark.parametrize(
    ("environ", "encryption", "stored", "added"),
    [
        ({PASSPHRASE: "set"}, SALTED, ITS_OWN, None),
        ({PASSPHRASE: ""}, SALTED, ITS_OWN, None),
        ({PASSPHRASE_FILE: "/file"}, SALTED, ITS_OWN, None),
        ({PASSPHRASE_FILE: ""}, SALTED, FOR_ALL, "for all"),
        ({}, SALTED, FOR_ALL | ITS_OWN, "its own"),
        ({}, {}, FOR_ALL, "for all"),
        ({}, SALTED, {}, "typed"),
        ({}, {"secretsprovider": "awskms://key"}, ITS_OWN, None),
        ({PASSPHRASE: "set"}, {"encryptionsalt": OPEN_SALT}, ITS_OWN, ""),
    ],
)
def test_the_environment_comes_before_the_keyring_and_that_before_asking(
    monkeypatch, environ, encryption, stored, added
):
    def load_first(keys, _environ):
        return next((stored[key] for key in keys if key in stored), None)

    monkeypatch.setattr(secrets, "load_first", load_first)
    found = find_passphrase(target_with(environ=environ), encryption, TYPIST)
    assert found == ({} if added is None else {PASSPHRASE: added})


@pytest.mark.parametrize(("encryption", "asker"), [(SALTED, None), ({}, TYPIST)])
def test_with_nobody_to_ask_or_for_a_first_passphrase_it_must_be_given(encryption, asker):
    with pytest.raises(AccessError, match="need a passphrase"):
        find_passphrase(target_with(environ=NO_KEYRING), encryption, asker)


def test_a_new_stack_in_pulumi_cloud_needs_none():
    assert find_passphrase(target_with(environ=NO_KEYRING, backend="https://127.0.0.1:1"), {}, None) == {}
