import os
from pathlib import Path

import pytest

from tasklib.config import memo, workspace
from tasklib.config.memo import Memo
from tasklib.config.stack import StackRef

REF = StackRef("app", "dev")
STACKS = """
clusters: {eu: {context: eu, kubeconfig: ~/eu}}
stages: {dev: {cluster: eu}}
projects: {app: {config: {a: [1, é]}, ready: [{crd: a.example.com}]}}
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(memo, "__file__", str(tmp_path / "memo.py"))
    (tmp_path / "memo.py").touch()
    file = tmp_path / "stacks.yaml"
    file.write_text(STACKS)
    Memo(file, REF).keep(workspace.load(file).resolve("app", "dev"))
    return file


def test_only_the_same_stack_is_recalled(file):
    assert Memo(file, REF).recall() == workspace.load(file).resolve("app", "dev")
    assert Memo(file, StackRef("app", "prod")).recall() is None


@pytest.mark.parametrize("name", ["stacks.yaml", "stacks.local.yaml", "stacks.local.yml", "upgraded.py"])
def test_any_change_to_what_it_came_from_voids_it(file, name):
    before = file.stat()
    file.with_name(name).write_text(STACKS.replace("eu", "us"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Memo(file, REF).recall() is None


def test_another_home_voids_it(file, monkeypatch):
    monkeypatch.setenv("HOME", "/elsewhere")
    assert Memo(file, REF).recall() is None


def test_a_stack_is_not_kept_if_the_file_changed_while_it_ran(file):
    running = Memo(file, StackRef("app", "other"))
    file.write_text(STACKS.replace("eu", "us"))
    running.keep(workspace.load(file).resolve("app", "dev"))
    file.write_text(STACKS)
    assert running.recall() is None


@pytest.mark.parametrize("kept", [0, 65, 70, 201])
def test_one_that_is_cut_short_is_a_miss(file, kept):
    (saved,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("resolved/*")
    saved.write_bytes(saved.read_bytes()[:kept])
    assert Memo(file, REF).recall() is None
