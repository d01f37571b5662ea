"""The `backend` guard, and the stack files that it protects."""

from dataclasses import replace

import pytest
import yaml
from support.facts import facts_of, objections, state_of, target_with

from tasklib.guards import backend
from tasklib.pulumi.state import State
from tasklib.stack.credentials import OPEN_SALT

FOLDER, CLOUD = "file:///state", "http://127.0.0.1:1"
SALT, KMS = {"encryptionsalt": "v1:salt"}, {"secretsprovider": "awskms://key", "encryptedkey": "a2V5"}
LOCAL = {"config": {"web:db": {"users": [{"secure": "v1:bm9uY2U=:ZGF0YQ=="}]}}}
SERVICE = {"config": {"web:db": {"users": [{"secure": "AAABAGRhdGE="}]}}}
DEPLOYED = {"config": {"kubernetes:kubeconfig": ".kube/dev.yaml"}}
STATES = {
    "missing": State({}),
    "empty": state_of(),
    "service": state_of(secrets_providers={"type": "service", "state": {}}),
    "passphrase": state_of(secrets_providers={"type": "passphrase", "state": {"salt": "v1:salt"}}),
    "kms": state_of(
        secrets_providers={"type": "cloud", "state": {"url": "awskms://key", "encryptedkey": "a2V5"}}
    ),
}


def judged(url, state, settings, stack="", **file_fields):
    facts = facts_of(target=target_with(stack, backend=url), state=STATES[state])
    file = replace(facts.file, text=yaml.safe_dump(settings), **file_fields)
    return objections(backend.GUARD, replace(facts, file=file))


@pytest.mark.parametrize(
    ("url", "state", "settings", "says"),
    [
        (FOLDER, "missing", SERVICE, "but the backend is file:///state"),
        (FOLDER, "passphrase", SERVICE | SALT, "but the backend is file:///state"),
        (FOLDER, "missing", {"environment": ["shared"]}, "imports from Pulumi ESC"),
        (FOLDER, "missing", LOCAL, "neither it nor file:///state has their salt"),
        (FOLDER, "kms", SALT, "by a key service, but Pulumi.dev.yaml would switch it to a passphrase"),
        (FOLDER, "passphrase", KMS, "would switch it to a key service"),
        (CLOUD, "missing", SERVICE, "has no organization/web/dev"),
        (CLOUD, "service", SERVICE | SALT, "a key that did not encrypt them"),
        (CLOUD, "service", SALT, "by Pulumi Cloud, but Pulumi.dev.yaml would switch it to a passphrase"),
        (CLOUD, "service", LOCAL, "has their salt"),
    ],
)
def test_a_stack_file_from_another_backend(url, state, settings, says):
    (message,) = judged(url, state, settings)
    assert says in message


@pytest.mark.parametrize(
    ("url", "state", "settings"),
    [
        (FOLDER, "missing", {}),
        (FOLDER, "missing", LOCAL | SALT),
        (FOLDER, "passphrase", LOCAL),
        (FOLDER, "passphrase", {"encryptionsalt": "v1:another"}),
        (FOLDER, "kms", LOCAL | KMS),
        (CLOUD, "empty", SERVICE),
        (CLOUD, "service", SERVICE | {"environment": ["shared"]}),
        (CLOUD, "passphrase", LOCAL | SALT),
    ],
)
def test_a_stack_file_that_suits_its_backend(url, state, settings):
    assert judged(url, state, settings) == []


def test_a_copy_from_another_stage_proves_nothing():
    assert judged(FOLDER, "missing", SERVICE | DEPLOYED, "protected: true", is_copy=True) == []


@pytest.mark.parametrize(
    ("settings", "warns"),
    [(DEPLOYED, True), (KMS, True), ({}, False), (DEPLOYED | {"encryptionsalt": OPEN_SALT}, False)],
)
def test_a_protected_stack_that_was_created_elsewhere(settings, warns):
    assert len(judged(FOLDER, "missing", settings, "protected: true")) == warns


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_cloud_stacks_file_survives_a_file_backend(repo):
    file = repo.stack_file()
    file.write_text(text := f"# Prod.\n{yaml.safe_dump(SERVICE).replace('web:', 'app:')}")
    for task in ("pulumi.up app dev", "pulumi.destroy app dev --yes", "pulumi.set app dev key --secret"):
        assert "--allow backend" in repo.inv(task, stdin="value", expect=4).err
    assert file.read_text() == text and not repo.backend.exists()

    # Without secrets, it looks like the file of a stack that was never created, whose diff must work.
    file.write_text(text := "# Prod.\nconfig: {app:size: large}\n")
    assert repo.inv("pulumi.diff app dev --json").json["changes"] == {"create": 1}
    assert file.read_text() == text and not list(repo.backend.rglob("dev.json"))
