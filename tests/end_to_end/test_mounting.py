"""The examples of docs/reference/python.md, run as they are written."""

import re

import pytest
from support.repo import PROJECT_ROOT
from support.resources import config_map

pytestmark = pytest.mark.xdist_group("mounting")

MANUAL = (PROJECT_ROOT / "docs" / "reference" / "python.md").read_text()
ADDING, RENAMING, SCRIPT = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
URL = "http://app.invalid"


@pytest.fixture
def team(shared_repo):
    shared_repo.declare(config_map("settings"))
    shared_repo.configure(config={"url": URL}, protected=False)
    return shared_repo


def test_a_task_of_the_team_runs_after_ours_and_gets_its_result(team):
    team.write("tasks.py", ADDING)
    assert "would run" in team.inv("--dry smoke").out
    assert team.inv("smoke").out.endswith(f"Testing {URL}\n")
    assert len(team.live("configmap")) == 1


def test_a_failure_of_ours_stops_the_task_of_the_team(team):
    team.write("tasks.py", ADDING)
    team.configure(protected=True)
    assert "Testing" not in team.inv("smoke", expect=4).text


def test_our_tasks_under_other_names(team):
    team.write("tasks.py", RENAMING)
    assert team.inv("lint infra.name app dev").out == "Linting\norganization/app/dev\n"
    assert "pulumi preview" in team.inv("--dry plan app dev").out
    assert "Usage: inv plan PROJECT STAGE" in team.inv("plan app", expect=2).err


def test_everything_under_one_name(team):
    team.write("tasks.py", "import invoke, tasklib\nns = invoke.Collection(ops=tasklib.ns)\n")
    assert team.inv("ops.pulumi.name app dev").out == "organization/app/dev\n"


def test_the_console_command_needs_no_tasks_file(team):
    team.write("tasks.py", "raise SystemExit('not to be read')\n")
    ran = team.run("invoke-pulumi", "--write-pyc", "pulumi.name", "app", "dev", cwd=team.directory())
    assert ran.out == "organization/app/dev\n"


def test_a_script_runs_a_workflow(team):
    script = team.write("deploy.py", SCRIPT)
    ran = team.run("python", script)
    *steps, last = ran.out.splitlines()
    assert steps and all(line.startswith("step: ") for line in steps) and ran.err == ""
    assert last == f"organization/app/dev {URL} ['ready']"

    team.configure(protected=True)
    assert "--confirm organization/app/dev" in team.run("python", script, expect=4).out
