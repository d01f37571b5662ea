"""A team's flags, environment and hooks; what follows `--`; plans; and Pulumi's own commands."""

import json
import signal
import sys
import zipfile
from itertools import takewhile

import pytest
from support.repo import PASSPHRASE
from support.resources import config_map, resource

RECORD = """
import os, sys
with open("hooks.log", "a") as log:
    print(sys.argv[1], *map(os.environ.get, sys.argv[2:]), file=log)
"""


def hook(word, *variables):
    return [sys.executable, "-c", RECORD, word, *variables]


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_arguments_reach_pulumi_byte_for_byte_after_the_teams_flags(repo):
    message = """a  $HOME `b` "c" 'd' \\e * é"""
    repo.configure(cluster="none", flags={"up": ["--message", "the team's"]})
    repo.inv("pulumi.up app dev")
    repo.inv("pulumi.up app dev", "--", "--message", message)
    history = json.loads(repo.inv("pulumi.run app dev -- stack history --json").out)
    assert [each["message"] for each in history] == [message, "the team's"]
    assert "unknown flag" in repo.inv("pulumi.up app dev -- --no-such-flag", expect=2).err
    assert "exited with" in repo.inv("pulumi.run app dev -- config get missing", expect=1).err


def test_hooks_run_around_a_task_with_the_stacks_environment(repo):
    hooks = {
        "before": [hook("before", "TASKLIB_STACK", "TEAM", "KUBECONFIG")],
        "after": [hook("after"), ["printenv", "PULUMI_CONFIG_PASSPHRASE"]],
        "on_failure": [hook("on_failure", "TASKLIB_EXIT_CODE")],
    }
    repo.configure(env={"TEAM": "{stage}-team"}, hooks={"up": hooks, "diff": {"before": [["false"]]}})
    ran = repo.inv("pulumi.up app dev")
    assert PASSPHRASE not in ran.text and "[secret]" in ran.out
    repo.write("pulumi/app/resources.json", "broken")
    repo.inv("pulumi.up app dev", expect=1)
    before = f"before organization/app/dev dev-team {repo.kubeconfig()}"
    assert (repo.root / "hooks.log").read_text().splitlines() == [before, "after", "on_failure 1"]

    refused = repo.inv("pulumi.diff app dev", expect=1)
    assert "Pulumi was not run" in refused.err and "Previewing (dev)" not in refused.text


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_a_saved_plan_applies_only_what_was_reviewed(repo):
    """The stack is new and its file has no salt yet, so the plan must bring the key to its own secret."""
    secret = resource(
        "v1", "Secret", "db", {"metadata": {"name": "db"}, "stringData": {"key": "open-sesame"}}
    )
    repo.stack_file().write_text("config: {}\n")
    repo.declare(config_map("page", {"text": "reviewed"}), secret)
    repo.inv("pulumi.diff app dev --save-plan plan.json")
    repo.declare(config_map("page", {"text": "slipped in"}), secret)
    assert "plan" in repo.inv("pulumi.up app dev --plan plan.json", expect=1).err
    assert repo.live("configmap") == {}
    repo.declare(config_map("page", {"text": "reviewed"}), secret)
    repo.inv("pulumi.up app dev --plan plan.json")
    assert [each["data"] for each in repo.live("configmap").values()] == [{"text": "reviewed"}]


def test_run_gives_an_engine_command_the_cluster_and_the_config(repo):
    repo.declare(config_map("page"))
    repo.configure(config={"level": "info"})
    assert 'level: "info"' in repo.inv("pulumi.run app dev -- up --yes --skip-preview").out
    assert len(repo.live("configmap")) == 1


def test_nothing_assumes_that_the_program_is_in_python(repo):
    """Python's is the only language host at hand, so it serves under another runtime's name."""
    host = repo.run("sh", "-c", "command -v pulumi-language-python").out.strip()
    repo.write("bin/pulumi-language-other", f'#!/bin/sh\nexec "{host}" "$@"\n').chmod(0o755)
    repo.environ["PATH"] += f":{repo.root / 'bin'}"
    repo.write(
        "pulumi/app/Pulumi.json", json.dumps({"name": "app", "runtime": {"name": "other"}}, indent="\t")
    )
    (repo.directory() / "Pulumi.yaml").unlink()
    repo.declare(config_map("page"))
    repo.inv("pulumi.up app dev")
    stack_file = json.loads((repo.directory() / "Pulumi.dev.json").read_text())
    assert stack_file["config"] == {"kubernetes:kubeconfig": ".kube/dev.yaml"}
    assert len(repo.live("configmap")) == 1


@pytest.mark.slow
def test_install_makes_the_programs_virtual_environment(repo):
    repo.configure(cluster="none")
    repo.write("pulumi/app/Pulumi.yaml", "name: app\nruntime: {name: python, options: {virtualenv: venv}}\n")
    repo.write("pulumi/app/requirements.txt", "")
    # Pulumi upgrades these in every new environment, and must not fetch them here.
    for name in ("setuptools", "wheel"):
        stand_in_wheel(repo.root / "wheels", name)
    repo.inv("pulumi.install app dev", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": repo.root / "wheels"})
    assert (repo.directory() / "venv" / "bin" / "python").exists()


def stand_in_wheel(folder, name):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-0.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{name}-0.1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1\n"
        )
        wheel.writestr(
            f"{name}-0.1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{name}-0.1.dist-info/RECORD", "")


@pytest.mark.slow
def test_watch_deploys_and_verifies_each_change_and_outlasts_a_broken_one(repo):
    def next_round():
        return "".join(takewhile(lambda line: "Ctrl-C ends it" not in line, watch.stdout))

    repo.declare(config_map("page"))
    repo.configure(watch=["lib/*.txt"])
    repo.write("lib/shared.txt", "")
    repo.write(".gitignore", "bin/\n")
    repo.inv("pulumi.up app dev")
    repo.commit()
    watch = repo.start("pulumi.watch app dev")
    assert "deployed and ready" in next_round()
    for ignored in ("pulumi/app/bin/program", "lib/other.md"):
        repo.write(ignored, "")
    repo.write("lib/shared.txt", "new")
    assert "shared.txt changed" in next_round()
    repo.write("pulumi/app/resources.json", "broken")
    assert "JSONDecodeError" in next_round()
    repo.declare(config_map("page"), config_map("more"))
    assert "Checking readiness" in next_round() and len(repo.live("configmap")) == 2
    watch.send_signal(signal.SIGINT)
    assert watch.wait(60) == 130
    assert repo.locks() == []
