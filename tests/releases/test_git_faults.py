"""Real git when it cannot read a repository, when its remote is silent or gone, and when it is shared."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.facts import PlainRevisions, facts_of

from tasklib.config.workspace import parse
from tasklib.events import Silent, Warn
from tasklib.git import GitMissing, Repository, resolve_url
from tasklib.guards.revision import check_checkout
from tasklib.pulumi.project import read_project
from tasklib.releases.program import Program
from tasklib.runtime import Runtime

IDENTITY = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
LOCAL_SUBMODULES = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
}
ENVIRON = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **IDENTITY, **LOCAL_SUBMODULES}


def git(folder, *arguments):
    argv = ["git", *map(str, arguments)]
    return subprocess.check_output(argv, cwd=folder, env=ENVIRON, text=True).strip()


def write(folder, name, text="text"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def commit(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=Save")
    return git(folder, "rev-parse", "HEAD")


def repository(folder, **environ):
    return Repository(folder, Runtime(environ=ENVIRON | environ))


def revision(root, settings="", **environ):
    text = f"stages: {{dev: {{cluster: none}}}}\nprojects: {{web: {{{settings}}}, api: {{}}}}"
    stack = parse(text, root / "stacks.yaml").resolve("web", "dev")
    return Program(
        stack, read_project(stack.directory), repository(stack.directory, **environ)
    ).read_revision()


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "a [repo]"
    write(root, "pulumi/web/Pulumi.yaml", "name: web\nruntime: python\n")
    for name in ("pulumi/api/main.py", "lib/shared.py", "stacks.yaml", "config/Pulumi.prod.yaml"):
        write(root, name)
    commit(root)
    return root


@pytest.mark.parametrize(
    ("fault", "said", "stops"),
    [
        ("another owner", "safe.directory", "a run that writes"),
        (".git/HEAD", "not a git repository", "a run that writes"),
        (".git/index", "index file", "a run that writes"),
        ("no git", "not installed", "no run"),
    ],
)
def test_a_repository_that_git_cannot_read_is_not_taken_for_none(root, fault, said, stops):
    environ = {"another owner": {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}, "no git": {"PATH": str(root)}}
    if fault not in environ:
        write(root, fault, "damaged")

    own = revision(root, **environ.get(fault, {}))

    (objection,) = check_checkout(facts_of(revisions=PlainRevisions(own=own)))
    assert said in objection.message + objection.advice and objection.stops == stops
    assert isinstance(own.git_failure, GitMissing) == (fault == "no git") and own.files


def test_no_repository_is_no_failure(root):
    assert revision(root, GIT_CEILING_DIRECTORIES=str(root)).git_failure is None
    shutil.rmtree(root / ".git")
    assert (revision(root).commit, revision(root).git_failure) == (None, None)


@pytest.mark.parametrize("watched", ["../outside", "../outside/*.py", "link/module.py", "nested/module.py"])
def test_a_watched_path_that_git_cannot_see_counts_and_loses_no_commit(root, watched):
    write(root, "../outside/module.py")
    (root / "link").symlink_to("../outside")
    git(root.parent, "init", "--quiet", "outside")
    commit(root.parent / "outside")
    git(root, "submodule", "--quiet", "add", root.parent / "outside", "nested")
    head = commit(root)
    before = revision(root, f"watch: ['{watched}']")

    write(root, "../outside/module.py", "changed")
    write(root, "nested/module.py", "changed")

    after = revision(root, f"watch: ['{watched}']")
    assert (after.commit, after.git_failure) == (head, None) and after.files != before.files


@pytest.mark.parametrize(
    ("settings", "name", "counts"),
    [
        ("", "lib/shared.py", True),
        ("", "untracked.md", False),
        ("", "pulumi/api/main.py", False),
        ("", "stacks.yaml", False),
        ("", "config/Pulumi.prod.yaml", False),
        ("watch: []", "lib/shared.py", False),
        ("watch: [charts]", "lib/shared.py", False),
    ],
)
def test_shared_files_count_as_a_change_but_never_make_a_release_dirty(root, settings, name, counts):
    before = revision(root, settings)
    write(root, name, "changed")
    edited = revision(root, settings)
    git(root, "commit", "--quiet", "--all", "--allow-empty", "--message=Save")
    committed = revision(root, settings)

    assert (edited.shared != before.shared, committed.shared != before.shared) == (counts, counts)
    assert (edited.dirty, edited.files, edited.shared_edits) == (False, before.files, (name,) * counts)
    for stack, is_warned in (("", False), ("protected: true", counts)):
        found = check_checkout(facts_of(stack=stack, revisions=PlainRevisions(own=edited)))
        assert [objection.stops for objection in found] == ["no run"] * is_warned


def shallow_clone(root):
    git(root.parent, "clone", "--quiet", "--depth=1", root.as_uri(), "clone")
    return root.with_name("clone")


def test_a_silent_remote_is_waited_for_only_once(root, monkeypatch):
    monkeypatch.setattr("tasklib.git.SILENCE", 1)
    monkeypatch.setattr("tasklib.git.SILENCE_REMEMBERED", 3600)
    old, _ = commit(root), commit(root)
    clone, events = shallow_clone(root), []
    observer = Silent()
    observer.emit = events.append
    with socket.create_server(("127.0.0.1", 0)) as mute:
        git(clone, "remote", "set-url", "origin", f"git://127.0.0.1:{mute.getsockname()[1]}/repo")

        answers = [Repository(clone, Runtime(observer, ENVIRON)).contains("HEAD", old) for _ in range(2)]

    assert answers == [None, None]
    assert ["was silent" in event.text for event in events if isinstance(event, Warn)] == [True]


def test_stacks_side_by_side_take_turns_to_deepen_one_clone(root, monkeypatch):
    monkeypatch.setattr("tasklib.git.DEEPENINGS", ("--deepen=2", "--deepen=4", "--unshallow"))
    commits = [commit(root) for _ in range(9)]
    clone = shallow_clone(root)

    def ask(old):
        stack = repository(clone / "pulumi/web")
        return stack.contains("HEAD", old), stack.is_on_branch("main", "HEAD")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, commits[:8])) == [(True, True)] * 8


@pytest.fixture
def with_submodules(root):
    """Gives a commit whose submodule has a submodule. Both have moved on since."""
    inner, outer = root.with_name("inner"), root.with_name("outer")
    for folder in (inner, outer):
        write(folder, "file", "old")
        commit(folder)
    git(outer, "submodule", "--quiet", "add", "../inner", "inner")
    commit(outer)
    git(root, "submodule", "--quiet", "add", "--name", "a.b", "../outer", "vendor/outer")
    git(root, "submodule", "--quiet", "update", "--init", "--recursive")
    old = commit(root)
    for folder in (root / "vendor/outer/inner", root / "vendor/outer", root):
        write(folder, "file", "new")
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message=Save")
    return old


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("today", ["checked out", "removed", "never cloned"])
def test_a_checkout_takes_its_submodules_from_here_and_writes_nothing(root, with_submodules, tmp_path, today):
    if today == "never cloned":
        git(tmp_path, "clone", "--quiet", root, "clone")
        root = tmp_path / "clone"
    else:
        shutil.rmtree(tmp_path / "inner"), shutil.rmtree(tmp_path / "outer")
    if today == "removed":
        git(root, "rm", "--quiet", "--force", "vendor/outer")
    before, old = files_of(root), tmp_path / "old"

    with repository(root / "pulumi/web").checked_out(with_submodules, old):
        assert [(old / "vendor/outer" / name).read_text() for name in ("file", "inner/file")] == [
            "old",
            "old",
        ]
        assert git(old, "rev-parse", "HEAD") == with_submodules and not git(old, "status", "--porcelain")
        # So a kill at this moment leaves nothing in the user's repository.
        assert files_of(root) == before


def test_a_sparse_partial_clone_gets_all_the_files_of_a_commit(root, tmp_path):
    old = git(root, "rev-parse", "HEAD")
    write(root, "lib/shared.py", "new")
    commit(root)
    git(root, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", "--filter=blob:none", "--sparse", root.as_uri(), "clone")

    with repository(tmp_path / "clone").checked_out(old, tmp_path / "old"):
        assert (tmp_path / "old/lib/shared.py").read_text() == "text"


@pytest.mark.parametrize(
    ("url", "base", "expected"),
    [
        ("../lib.git", "https://example.com/org/app.git/", "https://example.com/org/lib.git"),
        ("../../other/lib.git", "git@example.com:org/app.git", "git@example.com:other/lib.git"),
        ("./lib", "/srv/app", "/srv/app/lib"),
        ("git@example.com:lib.git", "/srv/app", "git@example.com:lib.git"),
    ],
)
def test_a_submodules_url_may_be_relative(url, base, expected):
    assert resolve_url(url, base) == expected
