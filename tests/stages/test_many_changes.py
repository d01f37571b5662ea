"""`--changed`, against real git."""

import os
import subprocess

import pytest

from tasklib.config import workspace as stacks_file
from tasklib.config.names import is_watched
from tasklib.errors import UsageError
from tasklib.events import Silent
from tasklib.runtime import Runtime
from tasklib.stages.scope import Scope, choose

STACKS = """
clusters: {eu: {context: eu}}
stages: {dev: {cluster: eu}, prod: {cluster: eu}}
projects:
  app: {watch: ["../src/**/*.go", charts/]}
  app2: {needs: [app], watch: []}
"""


class Checkout(Silent):
    """On a branch that left main, with stacks.yaml in a folder below the top."""

    def __init__(self, folder):
        self.top, self.events = folder / "top", []
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.write("infra/stacks.yaml", STACKS)
        self.write("infra/pulumi/app/main.py")
        self.write("infra/pulumi/app2/main.py")
        self.write(".gitignore", "*.pyc\n")
        self.git("init", "--initial-branch=main")
        self.commit()
        self.git("switch", "--create", "work")

    def emit(self, event):
        self.events.append(event)

    def write(self, name, text="text"):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def git(self, *arguments):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, arguments)]
        subprocess.run(argv, cwd=self.top, env=self.environ, check=True, capture_output=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=Save")

    def changed(self, ref="main", **scope):
        workspace = stacks_file.load(self.top / "infra" / "stacks.yaml")
        chosen = choose(workspace, "dev", Scope(changed=ref, **scope), Runtime(self, self.environ))
        return {each.project: reason for each, reason in chosen.items()}


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("infra/pulumi/app/main.py", "edited", {"app": "pulumi/app/main.py changed"}),
        ("infra/pulumi/app2/né w.py", "new", {"app2": "pulumi/app2/né w.py changed"}),
        ("infra/pulumi/app/main.pyc", "ignored", {}),
        ("src/cmd/main.go", "new", {"app": "it watches ../src/cmd/main.go"}),
        ("infra/charts/web/Chart.yaml", "new", {"app": "it watches charts/web/Chart.yaml"}),
        ("src/README.md", "new", {}),
        ("infra/stacks.local.yaml", "clusters: {eu: {context: mine}}", {}),
        ("infra/stacks.yaml", f"\ufeff# a comment\n{STACKS}".replace("\n", "\r\n"), {}),
        ("infra/stacks.yaml", STACKS.replace("prod: {", "prod: {timeout: 1m, "), {}),
        (
            "infra/stacks.yaml",
            STACKS.replace("app2: {", "app2: {settle: 1, "),
            {"app2": "stacks.yaml changed its settle"},
        ),
        ("infra/stacks.yaml", f"{STACKS}  db: {{watch: []}}", {"db": "it is new in stacks.yaml"}),
    ],
)
def test_a_change_chooses_the_same_stacks_before_and_after_its_commit(checkout, file, text, expected):
    checkout.write(file, text)
    assert checkout.changed() == expected
    checkout.write("unrelated")
    checkout.commit()
    assert checkout.changed() == expected


def test_what_main_gained_since_the_branch_left_does_not_count(checkout):
    checkout.git("switch", "main")
    checkout.write("infra/pulumi/app/main.py", "on main")
    checkout.commit()
    checkout.git("switch", "work")
    assert checkout.changed() == {}


@pytest.mark.parametrize(
    ("settings", "file", "is_tracked", "is_chosen"),
    [
        ("", "lib/shared.py", True, True),
        ("", "infra/config/Pulumi.dev.yaml", True, True),
        ("", "report.md", False, False),
        ("", "infra/pulumi/app/main.py", True, False),
        ("", "infra/stacks.local.yaml", True, False),
        ("watch: []", "lib/shared.py", True, False),
        ("watch: [../charts]", "lib/shared.py", True, False),
        ("watch: []", "infra/programs/app2/main.py", True, True),
    ],
)
def test_a_file_in_no_projects_folder(checkout, settings, file, is_tracked, is_chosen):
    checkout.write("infra/stacks.yaml", STACKS.replace("watch: []", settings))
    checkout.write("infra/pulumi/app2/Pulumi.yaml", "name: app2\nruntime: python\nmain: ../../programs/app2/")
    checkout.write("infra/programs/app2/main.py")
    checkout.commit()
    checkout.write(file, "{}")
    if is_tracked:
        checkout.git("add", file)
    assert ("app2" in checkout.changed("HEAD")) == is_chosen


def test_a_project_at_the_top_does_not_hide_shared_files_from_the_others(checkout):
    checkout.write("infra/stacks.yaml", STACKS.replace("watch: []", "") + "  top: {path: ..}\n")
    checkout.commit()
    checkout.write(".gitignore", "edited")
    assert checkout.changed("HEAD").keys() == {"app2", "top"}


def test_a_moved_file_changes_both_projects(checkout):
    checkout.git("mv", "infra/pulumi/app/main.py", "infra/pulumi/app2/moved.py")
    assert checkout.changed().keys() == {"app", "app2"}


@pytest.mark.parametrize(("stage", "is_chosen"), [("dev", True), ("base", True), ("prod", False)])
def test_a_stack_file_counts_wherever_pulumi_yaml_puts_it(checkout, stage, is_chosen):
    stacks = STACKS.replace("dev: {", "base: {cluster: eu}, dev: {config_from: base, ")
    checkout.write("infra/stacks.yaml", stacks)
    checkout.write("infra/pulumi/app2/Pulumi.yaml", "name: app2\nstackConfigDir: ../../config")
    checkout.commit()
    checkout.write(f"infra/config/Pulumi.{stage}.yaml", "config: {}")
    assert ("app2" in checkout.changed("HEAD")) == is_chosen


@pytest.mark.parametrize(
    ("watch", "is_chosen"),
    [("../vendor/lib/src", True), ("../vendor/**/*.go", True), ("../vendor/other/src", False)],
)
def test_a_watched_path_in_a_submodule_changes_with_it(checkout, watch, is_chosen):
    checkout.write("infra/stacks.yaml", STACKS.replace("watch: []", f"watch: ['{watch}']"))
    checkout.git("clone", ".", "vendor/lib")
    checkout.commit()
    checkout.git("-C", "vendor/lib", "commit", "--allow-empty", "--message=Newer")
    assert ("app2" in checkout.changed("HEAD")) == is_chosen


def test_a_path_that_is_watched_through_a_link(checkout):
    checkout.write("shared/charts/values.yaml")
    (checkout.top / "infra/charts").symlink_to("../shared/charts")
    checkout.commit()
    checkout.write("shared/charts/values.yaml", "edited")
    assert checkout.changed("HEAD") == {"app": "it watches ../shared/charts/values.yaml"}


def test_it_combines_with_the_other_selectors(checkout):
    checkout.write("infra/pulumi/app/main.py", "edited")
    assert checkout.changed(with_dependents=True)["app2"] == "needs app"
    assert checkout.changed(only=["app2"]) == {}


def test_a_project_that_left_the_file_draws_a_warning(checkout):
    checkout.write("infra/stacks.yaml", STACKS.replace("app2: {needs: [app], watch: []}", ""))
    assert checkout.changed() == {}
    assert [each.text for each in checkout.events] == [
        "app2/dev is no longer in stacks.yaml, and nothing destroys it."
    ]


def test_an_earlier_file_that_is_not_valid_chooses_everything(checkout):
    checkout.write("infra/stacks.yaml", "projects: [")
    checkout.commit()
    checkout.write("infra/stacks.yaml", STACKS)
    assert checkout.changed("HEAD").keys() == {"app", "app2"}


@pytest.mark.parametrize("ref", ["mian", "--output=x", "0" * 40])
def test_an_unknown_ref_gets_the_fix(checkout, ref):
    with pytest.raises(UsageError, match="git knows no commit") as caught:
        checkout.changed(ref)
    assert "git fetch" in caught.value.hint


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
def test_a_shallow_clone_gets_the_fix(checkout, tmp_path, branches):
    checkout.write("unrelated")
    checkout.commit()
    checkout.git("clone", "--depth=1", branches, checkout.top.as_uri(), tmp_path / "shallow")
    checkout.top = tmp_path / "shallow"
    with pytest.raises(UsageError) as caught:
        checkout.changed("origin/main")
    assert "fetch-depth: 0" in caught.value.hint


def test_it_works_in_a_git_hook(checkout):
    """With the GIT_DIR that a hook of a linked work tree gets, git takes any folder for the top."""
    checkout.write("infra/pulumi/app/main.py", "edited")
    checkout.environ["GIT_DIR"] = str(checkout.top / ".git")
    assert checkout.changed() == {"app": "pulumi/app/main.py changed"}


def test_outside_git_it_says_so(checkout, tmp_path):
    (checkout.top / ".git").rename(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match="needs a git work tree"):
        checkout.changed()


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("lib", "lib/a/b.py", True),
        ("lib", "library/a.py", False),
        ("*.lock", "poetry.lock", True),
        ("*.lock", "web/yarn.lock", False),
        ("**/*.lock", "poetry.lock", True),
        ("src/**/*.go", "src/a/b/c.go", True),
        ("src/a.go", "src", False),
    ],
)
def test_watched_paths(pattern, path, expected):
    assert is_watched(pattern.split("/"), path.split("/")) is expected
