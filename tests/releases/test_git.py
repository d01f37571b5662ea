"""What real git says of a program, in the clones that people and CI have."""

import os
import subprocess
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from support.stacks_yaml import stack_with

from tasklib.git import Repository
from tasklib.pulumi.project import read_project
from tasklib.releases.checkout import Dependencies, find_project
from tasklib.releases.program import Program
from tasklib.runtime import Runtime

IDENTITY = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
ENVIRON = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **IDENTITY}


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, env=ENVIRON, text=True).strip()


def write(folder, name, text="text"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def commit(folder):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", f"--message={uuid.uuid4()}")
    return git(folder, "rev-parse", "HEAD")


def repository(folder, **environ):
    return Repository(folder, Runtime(environ=ENVIRON | environ))


def revision(root):
    stack = replace(stack_with("watch: [lib, 'charts/*']"), root=root)
    return Program(stack, read_project(root / "web"), repository(root / "web")).read_revision()


@pytest.fixture
def files(tmp_path):
    root = tmp_path / "a [repo]"
    write(root, "web/Pulumi.yaml", "name: web\nruntime: python\n")
    for name in (
        "web/__main__.py",
        "web/Pulumi.dev.yaml",
        "lib/shared.py",
        "charts/web/values.yaml",
        "README.md",
    ):
        write(root, name)
    return root


@pytest.fixture
def origin(files):
    git(files, "init", "--quiet", "--initial-branch=main")
    commit(files)
    return files


def ci_clone(origin, commit):
    """It is made as actions/checkout makes one: detached, one commit deep, and without branches."""
    clone = origin.with_name("clone")
    git(origin.parent, "init", "--quiet", "--initial-branch=master", clone.name)
    git(clone, "remote", "add", "origin", origin.as_uri())
    git(clone, "fetch", "--quiet", "--depth=1", "origin", commit)
    git(clone, "checkout", "--quiet", "--detach", commit)
    return clone


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *(
            (name, True)
            for name in ("web/__main__.py", "web/new/module.py", "lib/shared.py", "charts/web/values.yaml")
        ),
        *(
            (name, False)
            for name in ("web/Pulumi.dev.yaml", "web/Pulumi.prod.yaml", "README.md", "other/main.py")
        ),
        *(
            (name, False)
            for name in ("web/__pycache__/a.pyc", "lib/__pycache__/a.pyc", "web/.state/.pulumi/meta.yaml")
        ),
    ],
)
@pytest.mark.parametrize("has_git", [True, False])
def test_which_files_are_the_program(request, has_git, name, counts):
    root = request.getfixturevalue("origin" if has_git else "files")
    before = revision(root)
    write(root, name, "changed")
    after = revision(root)

    assert (after.files != before.files, before.dirty, after.dirty) == (counts, False, counts and has_git)
    assert after.commit == (git(root, "rev-parse", "HEAD") if has_git else None)


def test_a_program_has_one_digest_in_every_clone(origin):
    assert revision(ci_clone(origin, commit(origin))) == revision(origin)


@pytest.mark.parametrize(("name", "is_code"), [("web/README.md", False), ("lib/shared.py", True)])
def test_prose_is_not_code(origin, name, is_code):
    before = revision(origin)
    write(origin, name, "changed")
    assert (revision(origin).code != before.code) is is_code


@pytest.mark.parametrize(("name", "counts"), [("__main__.py", True), (".pulumi/meta.yaml", False)])
def test_a_project_may_lie_in_a_folder_whose_name_is_left_out(origin, name, counts):
    root = origin / ".pulumi"
    root.mkdir()
    (origin / "web").rename(root / "web")
    commit(origin)
    write(root / "web", name, "changed")
    assert revision(root).dirty is counts


def test_a_shallow_clone_finds_out_what_is_in_its_history(origin):
    old, _, head, newer = (commit(origin) for _ in range(4))
    git(origin, "checkout", "--quiet", "-b", "feature", old)
    write(origin, "feature")
    aside = commit(origin)
    clone = ci_clone(origin, head)
    unpushed = commit(clone)

    answers = [repository(clone).contains("HEAD", each) for each in (old, newer, aside, "0" * 40)]

    assert answers == [True, False, False, False]
    assert git(clone, "rev-parse", "HEAD") == unpushed and not git(clone, "status", "--porcelain")


@pytest.fixture
def long_history(origin, monkeypatch):
    monkeypatch.setattr("tasklib.git.DEEPENINGS", ("--deepen=2", "--deepen=4", "--unshallow"))
    commits = [commit(origin) for _ in range(16)]
    git(origin, "checkout", "--quiet", "-b", "feature", commits[-4])
    return {"old": commits[-6], "head": commits[-1], "aside": commit(origin), "never pushed": "1" * 40}


@pytest.mark.parametrize("which", ["old", "aside", "never pushed"])
def test_a_shallow_clone_is_deepened_only_as_far_as_the_answer_needs(origin, long_history, which):
    clone = ci_clone(origin, long_history["head"])

    assert repository(clone).contains("HEAD", long_history[which]) is (which == "old")
    assert git(clone, "rev-parse", "--is-shallow-repository") == "true"


@pytest.mark.parametrize(("which", "counts"), [("old", [5, 0]), ("aside", [3, 1]), ("head", [0, 0])])
def test_a_shallow_clone_lists_the_commits_between_two_releases(origin, long_history, which, counts):
    clone, pair = (
        repository(ci_clone(origin, long_history["head"])),
        (long_history[which], long_history["head"]),
    )

    assert clone.obtain(pair[0]) and clone.join(*pair)
    assert [len(clone.list_commits(*each)) for each in (pair, pair[::-1])] == counts


def test_a_shallow_clone_without_its_remote_cannot_tell(origin):
    old = commit(origin)
    clone = ci_clone(origin, commit(origin))
    git(clone, "remote", "set-url", "origin", str(origin / "gone"))

    assert repository(clone).contains("HEAD", old) is None
    assert repository(clone).is_on_branch("main", "HEAD") is None
    assert not repository(clone).obtain(old)


@pytest.mark.parametrize(("which", "expected"), [(0, True), (1, True), (2, False)])
def test_a_detached_clone_finds_out_whether_it_is_on_a_branch(origin, which, expected):
    commits = [commit(origin), commit(origin)]
    git(origin, "checkout", "--quiet", "-b", "feature")
    commits.append(commit(origin))

    assert repository(ci_clone(origin, commits[which])).is_on_branch("main", "HEAD") is expected


def test_the_remotes_branch_counts_and_else_the_local_one(origin):
    git(origin.parent, "clone", "--quiet", origin.name, "clone")
    commit(clone := origin.with_name("clone"))

    assert repository(clone).is_on_branch("main", "HEAD") is False
    assert repository(origin).is_on_branch("main", "HEAD") is True
    assert repository(origin).is_on_branch("mian", "HEAD") is None


def test_a_checkout_fetches_its_commit_and_leaves_no_trace(origin, tmp_path):
    old = commit(origin)
    write(origin, "web/__main__.py", "new")
    clone = ci_clone(origin, commit(origin))
    write(clone, "staged")
    git(clone, "add", "staged")
    write(clone, ".git/hooks/post-checkout", "#!/bin/sh\nexit 1\n")
    (clone / ".git/hooks/post-checkout").chmod(0o755)
    index = (clone / ".git/index").read_bytes()
    as_in_a_hook = repository(clone / "web", GIT_INDEX_FILE=str(clone / ".git/index"))

    assert as_in_a_hook.obtain(old)
    with as_in_a_hook.checked_out(old, tmp_path / "old"):
        assert (tmp_path / "old/web/__main__.py").read_text() == "text"

    assert (clone / ".git/index").read_bytes() == index
    assert len(git(clone, "worktree", "list").splitlines()) == 1 and not (tmp_path / "old").exists()


@pytest.mark.parametrize(
    ("runtime", "name", "then", "now", "expected"),
    [
        ("python", "web/requirements.txt", "a==1", "a==1", True),
        ("python", "web/requirements.txt", "a==1", "a==2", False),
        ("python", "web/requirements.txt", "-e ../lib", "-e ../lib", False),
        ("python", "uv.lock", "1", "2", False),
        ("python", "package.json", "1", "2", True),
        ("{name: python, options: {toolchain: poetry}}", "poetry.lock", "1", "1", False),
        ("nodejs", "package-lock.json", "1", "2", False),
        ("nodejs", "web/package.json", '{"a": "workspace:*"}', '{"a": "workspace:*"}', False),
        ("go", "web/go.mod", "1", "2", True),
    ],
)
def test_whether_todays_packages_suit_an_old_program(tmp_path, runtime, name, then, now, expected):
    write(tmp_path, "old/web/Pulumi.yaml", f"name: web\nruntime: {runtime}\n")
    write(tmp_path / "old", name, then)
    write(tmp_path / "new", name, now)

    dependencies = Dependencies(read_project(tmp_path / "old/web"), tmp_path / "old", tmp_path / "new")

    assert dependencies.are_todays() is expected


def test_packages_are_borrowed_or_installed_apart_from_the_users(tmp_path):
    write(
        tmp_path, "old/web/Pulumi.yaml", "name: web\nruntime: {name: python, options: {virtualenv: ../env}}\n"
    )
    write(tmp_path, "old/web/requirements.txt")
    write(tmp_path, "new/env/installed")
    project = read_project(tmp_path / "old/web")
    dependencies = Dependencies(project, tmp_path / "old", tmp_path / "new")

    dependencies.borrow()
    assert (tmp_path / "old/env/installed").exists()
    assert dependencies.isolate() and '"virtualenv": ".venv"' in project.file.read_text()


@pytest.mark.parametrize(
    ("folders", "expected"), [(["new", "copy"], "new"), (["old"], "old"), (["old", "copy"], None), ([], None)]
)
def test_a_project_is_found_where_it_was_before_it_moved(tmp_path, folders, expected):
    write(tmp_path, "other/Pulumi.yaml", "name: other\nruntime: python\n")
    write(tmp_path, "template/Pulumi.yaml", "{{ no YAML")
    for folder in folders:
        write(tmp_path, f"{folder}/Pulumi.yaml", "name: web\nruntime: python\n")
    found = find_project(tmp_path, Path("new"), {"web"})
    assert (found and found.directory.name) == expected
