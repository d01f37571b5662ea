"""A stage builds its stacks one after the other, before any of them runs."""

import pytest
from support.stages import add_projects, by_project, states
from support.terminal import Terminal

#: A build that meets another finds the folder in its way, and fails.
ALONE = 'mkdir building && sleep 0.5 && echo "build $TASKLIB_PROJECT" >> order && rmdir building'
NOTE_RUN = "open('../../order', 'a').write('run\\n')"


def add_built_projects(repo, **needs):
    add_projects(repo, **needs)
    for project in needs:
        repo.configure(project, cluster="none", namespace=None, build=[["sh", "-c", ALONE]])
        repo.write(f"pulumi/{project}/__main__.py", NOTE_RUN)


@pytest.mark.parametrize("task", ["stacks.up", "stacks.diff"])
def test_every_stack_is_built_once_and_alone_before_any_program_runs(repo, task):
    add_built_projects(repo, one=[], two=[])

    repo.inv(f"{task} dev")

    order = (repo.root / "order").read_text().splitlines()
    assert order[:2] == ["build one", "build two"] and set(order[2:]) == {"run"}


def test_a_failed_build_fails_its_own_stack_and_holds_back_only_what_needs_it(repo):
    add_built_projects(repo, base=[], app=["base"], solo=[])
    repo.configure("base", build=[["false"]])

    ran = repo.inv("stacks.up dev --json", expect=1)

    assert states(ran) == {"base": "failed", "solo": "done", "app": "skipped"}
    assert by_project(ran)["base"]["error"]["message"] == "The build command `false` exited with 1."
    assert not repo.stack_file("base").exists()


def test_a_dry_run_names_each_build_once_and_runs_none(repo):
    add_built_projects(repo, one=[], two=[])

    planned = repo.call("--dry stacks.up dev --json").json["planned"]

    assert [step["argv"] for step in planned].count(["sh", "-c", ALONE]) == 2
    assert not (repo.root / "order").exists()


def test_a_failed_preview_names_its_stack_and_keeps_a_protected_stage_from_starting(repo):
    add_built_projects(repo, good=[], bad=[])
    repo.config["stages"]["dev"]["protected"] = True
    repo.save()
    repo.write("pulumi/bad/__main__.py", "raise RuntimeError('no such chart')")

    terminal = Terminal(repo, "stacks.up dev")

    assert terminal.finish() == 1
    assert "error: bad/dev: pulumi preview failed" in terminal.text and "[y/N]" not in terminal.text
