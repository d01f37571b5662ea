"""The reference is what the code says today, and each example of `--help` is a command that works."""

import re
import runpy
import shlex
from dataclasses import replace

import pytest
from support.repo import PROJECT_ROOT

from tasklib.config.models import Settings
from tasklib.guards import GUARDS
from tasklib.report.answers import document
from tasklib.results import new_result
from tasklib.tasks import usage

FOLDER = PROJECT_ROOT / "docs" / "reference"
GENERATOR = runpy.run_path(str(FOLDER / "generate.py"))
TASKS = GENERATOR["list_tasks"]()
render = GENERATOR["render"]


def section(page, heading):
    return render(page).partition(f" {heading}\n")[2].partition("\n## ")[0]


@pytest.mark.parametrize("page", GENERATOR["PAGES"])
def test_the_page_is_current(page):
    assert (FOLDER / page).read_text(encoding="utf-8") == render(page), (
        "Run: python docs/reference/generate.py"
    )


@pytest.mark.parametrize("page", GENERATOR["PAGES"])
def test_each_link_leads_to_one_heading(page):
    for target, anchor in re.findall(r"\]\(([\w.-]*)#([\w-]+)\)", render(page)):
        headings = re.findall(r"^#+ (.*)", (FOLDER / (target or page)).read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert anchors.count(anchor) == 1, anchor


def test_every_flag_setting_and_field_is_there():
    tasks, settings, json = map(render, ("tasks.md", "settings.md", "json.md"))
    for task in TASKS:
        own = tasks.partition(f"## {task.full_name}\n")[2].partition("\n## ")[0].lower()
        assert [flag for flag in task.flags if not re.search(rf"\| `(--|--\[no-\])?{flag}[ `]", own)] == []
        fields = document(new_result(task.full_name)) if "json" in task.flags else ()
        assert [name for name in fields if f"| `{name}` |" not in json] == []
    assert [key for key in Settings.known_keys() if f"| `{key}` |" not in settings] == []


def test_each_check_says_what_it_refuses_or_warns_of():
    openings = ("Refuses", "Warns", "Objects")
    assert [guard.check for guard in GUARDS if not (guard.check.__doc__ or "").startswith(openings)] == []


def test_a_new_guard_is_described_by_its_docstring(monkeypatch):
    def check(_facts):
        """Refuses a <script> | on Fridays."""

    added = replace(GUARDS[0], name="weekday", check=check, overridable=False)
    monkeypatch.setitem(render.__globals__, "GUARDS", (*GUARDS, added))
    assert r"| nothing | Refuses a \<script> \| on Fridays." in section("guards.md", "weekday")


def test_every_example_is_a_command_that_runs(repo):
    repo.config["stages"] |= {"prod": {"cluster": "main"}, "pr-*": {"cluster": "main"}}
    repo.config["clusters"]["local"] = {"sandbox": True}
    stages = {"dev": {}, "prod": {}, "pr-*": {}}
    repo.add_project("web", namespace="web", service_account="deployer", stages=stages)
    for task in TASKS:
        repo.call("--dry", *shlex.split(usage.example(task, task.full_name)))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pulumi.up --help", ["Usage: inv pulumi.up PROJECT STAGE [FLAGS]", "  inv pulumi.up web dev"]),
        ("--help pulumi.up", ["--target SELECTOR ", "--timeout DURATION ", "--[no-]verify ", "--yes   "]),
        ("pulumi.preview --help", ["Usage: inv pulumi.diff PROJECT STAGE"]),
        ("kube.logs --help", ["PROJECT STAGE [SELECTOR] [FLAGS]", "--tail NUMBER "]),
        ("stacks.up --help", ["--only PROJECT ", "--confirm STACK "]),
    ],
)
def test_help_shows_the_positional_form_an_example_and_the_values(repo, line, expected):
    shown = repo.call(line).out
    assert [text for text in expected if text not in shown] == [] and "--stage" not in shown
