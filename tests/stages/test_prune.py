"""Which stages `stacks.prune` takes for old, and the arguments that it refuses."""

import sys
from datetime import UTC, datetime

import pytest
from support.stages import add_projects, by_project
from support.terminal import Terminal

from tasklib.config import workspace
from tasklib.errors import UsageError
from tasklib.options import Options
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime
from tasklib.stages import run_stage
from tasklib.stages.destroy import reason_to_wait

OLD, NEVER = "2026-01-01T00:00:00.123456789Z", "0001-01-01T00:00:00Z"
STACKS = (
    "stages: {dev: {cluster: none}, pr-*: {cluster: none}}\nprojects: {app: {stages: {dev: {}, pr-*: {}}}}"
)


@pytest.mark.parametrize(
    ("times", "reason"),
    [
        ([OLD], None),
        ([OLD, NEVER, None], None),
        (["2026-01-09T01:00:00+02:00"], None),
        (["2026-01-08T23:00:00-02:00"], "it was updated 23h ago"),
        ([OLD, "2026-01-09T22:00:00Z"], "it was updated 2h ago"),
        (["2026-01-11T00:00:00Z"], "it was updated 0s ago"),
        ([NEVER, None], "it has never been updated, so its age is not known"),
    ],
)
def test_a_stage_is_as_young_as_its_youngest_stack(times, reason):
    states = [State({"deployment": time and {"manifest": {"time": time}}}) for time in times]
    assert reason_to_wait(states, 86400, datetime(2026, 1, 10, tzinfo=UTC)) == reason


@pytest.mark.parametrize(
    ("pattern", "keep", "said"),
    [
        *[(each, [], "is not a pattern") for each in ("dev", "pr-7", "*", "")],
        *[("pr-*", [each], "would keep nothing") for each in ("7", "", "pr-1 pr-2", "pr-1*")],
    ],
)
def test_a_slip_that_could_remove_too_much_is_refused(tmp_path, pattern, keep, said):
    loaded = workspace.parse(STACKS, tmp_path / "stacks.yaml")
    with pytest.raises(UsageError, match=said):
        run_stage("stacks.prune", loaded, pattern, Options(yes=True), Runtime(), older_than=0, keep=keep)


def deploy_preview_stage(repo):
    repo.config["stages"] = {"pr-*": {"cluster": "none"}}
    add_projects(repo, base=[], app=["base"])
    for project in ("base", "app"):
        repo.configure(project, namespace=None, stages={"pr-*": {}})
        repo.write(f"pulumi/{project}/__main__.py", "import pulumi, time\npulumi.export('at', time.time())")
    repo.inv("stacks.up pr-1")


@pytest.mark.slow
def test_a_stage_that_is_deployed_while_prune_asks_is_kept_whole(repo):
    deploy_preview_stage(repo)

    terminal = Terminal(repo, "stacks.prune pr-* --older-than 0")
    terminal.wait_for("Destroy these stacks")
    repo.inv("pulumi.up base pr-1")
    terminal.type("y\n")

    assert terminal.finish() == 0
    assert "Keeping pr-1: it was updated" in terminal.text
    assert repo.state("base", "pr-1")["resources"] and repo.state("app", "pr-1")["resources"]


@pytest.mark.slow
def test_a_stack_that_is_deployed_just_before_its_turn_is_kept_with_what_it_needs(repo):
    deploy_preview_stage(repo)
    deploy = ["pulumi", "up", "--yes", "--cwd", "pulumi/app", "--stack", repo.name("app", "pr-1")]
    repo.configure("app", hooks={"destroy": {"before": [deploy]}})

    ran = repo.inv("stacks.prune pr-* --older-than 0 --yes --json")

    assert (ran.json["pruned"], list(ran.json["kept"])) == ([], ["pr-1"])
    assert [stack["state"] for stack in by_project(ran).values()] == ["skipped", "skipped"]
    assert repo.state("base", "pr-1")["resources"] and repo.state("app", "pr-1")["resources"]


@pytest.mark.slow
def test_an_interrupted_prune_reports_the_stacks_that_it_has_removed(repo):
    deploy_preview_stage(repo)
    hook = "import os, signal; os.kill(os.getppid(), signal.SIGTERM)"
    repo.configure("base", hooks={"destroy": {"before": [[sys.executable, "-c", hook]]}})

    ran = repo.inv("stacks.prune pr-* --older-than 0 --yes --json", expect=143)

    assert (ran.json["pruned"], ran.json["changes"]) == ([], {"delete": 1})
    assert [stack["ok"] for stack in by_project(ran).values()] == [True, False]
    assert repo.state("base", "pr-1")["resources"] and repo.locks() == []
