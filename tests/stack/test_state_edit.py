"""The one function that edits state."""

import json
from contextlib import closing
from types import SimpleNamespace as Some

import pytest
from support.facts import recorded, state_of, target_with

from tasklib.errors import Overtaken, Refused
from tasklib.runtime import Runtime
from tasklib.stack import state as state_module
from tasklib.stack.state import StateStore

OURS = recorded("ours")


@pytest.fixture
def versions():
    """Each state that the backend has had, with the newest last."""
    return [state_of(OURS)]


@pytest.fixture
def said():
    return []


@pytest.fixture
def store(tmp_path, monkeypatch, versions, said):
    """Its backend is a bucket, whose state only an export shows. Pulumi is a stand-in, so none is reached."""
    monkeypatch.setattr("tasklib.files.state_dir", lambda: tmp_path)
    pulumi = Some(export=lambda **_: versions[-1], import_state=lambda state, _path: versions.append(state))
    target = target_with(environ={"TMPDIR": str(tmp_path)}, backend="s3://bucket")
    with closing(StateStore(target, Runtime(Some(emit=said.append), {}))) as made:
        made.cli = Some(check_version=lambda: None, open=lambda: pulumi)
        yield made


def mark(store, name="initErrors"):
    store.edit("mark it", lambda state: state.with_field([OURS["urn"]], name, ["Ours."]), store.cli.open())


def backups(folder):
    return sorted(folder.glob("state-backups/*/*.json"))


def test_an_edit_keeps_a_private_backup_and_names_it(store, tmp_path, said):
    mark(store)

    (backup,), (note,) = backups(tmp_path), said
    assert store.read() == state_of(OURS | {"initErrors": ["Ours."]})
    assert json.loads(backup.read_text()) == state_of(OURS).document
    assert backup.parent.stat().st_mode & 0o077 == 0
    assert "mark it" in note.text and str(backup) in note.text


def test_an_edit_that_changes_nothing_writes_nothing(store, tmp_path, versions):
    store.edit("do nothing", lambda state: state, store.cli.open())

    assert (len(versions), backups(tmp_path)) == (1, [])


def test_an_edit_drops_no_pending_operation(store, versions):
    versions[0] = state_of(OURS, pending_operations=[{"type": "creating", "resource": recorded("half")}])

    with pytest.raises(Refused, match="creating ConfigMap/half"):
        mark(store)

    assert len(versions) == 1


def test_an_edit_leaves_alone_what_another_run_has_written_since_we_looked(store, versions):
    store.read()
    versions.append(theirs := state_of(OURS, recorded("theirs")))

    with pytest.raises(Overtaken):
        mark(store)

    assert versions[-1] == theirs


def test_only_the_newest_backups_are_kept(store, tmp_path, monkeypatch, versions):
    monkeypatch.setattr(state_module, "KEPT_BACKUPS", 2)

    for name in "abc":
        mark(store, name)

    kept = [json.loads(backup.read_text()) for backup in backups(tmp_path)]
    assert kept == [state.document for state in versions[1:3]]


def test_what_is_read_while_state_is_being_written_is_not_kept(store, versions):
    with store.changing():
        store.read()
        versions.append(written := state_of(OURS, recorded("new")))

    assert store.read() == written
