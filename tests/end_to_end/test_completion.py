"""Completion: what each command line is offered, and what a real bash makes of it."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from invoke import Collection, task

from tasklib import ns
from tasklib.tasks.parsing import _candidates

STACKS = """
defaults: {cluster: none}
stages: {dev: {}, prod: {}, "pr-*": {}}
projects:
  app: {}
  app-two: {}
  doctor: {stages: {qa: {}, "pr-*": {}}}
"""
PROJECTS, STAGES = {"app", "app-two", "doctor"}, {"dev", "prod", "qa"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "stacks.yaml").write_text(STACKS)
    (tmp_path / "tasks.py").write_text("from tasklib import ns\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TASKLIB_STACKS", raising=False)
    return tmp_path


@task
def own(c, project):
    """A team's task, whose argument is none of our business."""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pulumi.up", PROJECTS),
        ("pulumi.preview ap", PROJECTS),
        ("ops.up --json a", PROJECTS),
        ("pulumi.up app", {"app", "app-two", "dev", "prod"}),
        ("pulumi.up doctor", {"qa"}),
        ("pulumi.up --timeout 5m app-two pr", {"dev", "prod"}),
        ("pulumi.set", {"pulumi.set", "pulumi.set-kubeconfig"} | PROJECTS),
        ("--dry stacks.up", STAGES),
        ("stacks.up qa --only", {"doctor"}),
        ("stacks.up --only ap", PROJECTS),
        ("doctor --stage = d", STAGES),
        ("onboard", STAGES),
        ("doctor --project", PROJECTS),
        ("doctor --project doctor --stage", {"qa"}),
        ("pulumi.diff app dev pulumi.up", PROJECTS),
        ("pulumi.up app dev", set()),
        ("pulumi.up app dev pulumi.ver", None),
        ("pulumi.up --ti", None),
        ("pulumi.up app --report", None),
        ("pulumi.u", None),
        ("pulumi", None),
        ("own", None),
        ("", None),
    ],
)
def test_what_is_offered(folder, line, offered):
    """None leaves it to Invoke, which knows tasks and flags."""
    mounted = Collection(own, *ns.tasks.values(), *ns.collections.values(), ops=ns.collections["pulumi"])
    found = _candidates(line.split(), mounted)
    assert (found if found is None else set(found)) == offered


def tab(program, *lines):
    """What bash would offer after each line, through the script that the manual has users load."""
    script = [f"source <({program} --print-completion-script bash)"]
    for line in lines:
        words = [program, *line.split(" ")]
        script += [
            f"COMP_WORDS=({shlex.join(words)})",
            f"_complete_{'invoke' if program == 'inv' else program} {program} {shlex.quote(words[-1])}",
            'echo "${COMPREPLY[*]}"',
        ]
    environ = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    done = subprocess.run(["bash", "-c", "\n".join(script)], env=environ, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.splitlines()


@pytest.mark.parametrize("program", ["inv", "invoke-pulumi"])
def test_in_bash(folder, program):
    lines = ("pulumi.up ap", "stacks.up ", "pulumi.veri", "pulumi.up app --time")
    assert tab(program, *lines) == ["app app-two", "dev prod qa", "pulumi.verify", "--timeout"]


def test_silent_on_a_broken_file(folder):
    (folder / "stacks.yaml").write_text("projects: [")
    assert tab("inv", "pulumi.up ", "pulumi.veri", "pulumi.up app --time") == [
        "",
        "pulumi.verify",
        "--timeout",
    ]
