"""What the runner promises every task: one preview, nothing left by a refusal, and no false result."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from support.clusters import eventually
from support.resources import config_map
from support.sandboxes import exists
from support.terminal import Terminal

NAME = "organization/app/dev"
COUNTING = 'with open("runs", "a") as runs:\n    print(pulumi.runtime.is_dry_run(), file=runs)\n'


def count_previews(repo):
    """Returns a function that says how often the program was previewed since it was last called."""
    program, runs = repo.directory() / "__main__.py", repo.directory() / "runs"
    program.write_text(program.read_text() + COUNTING)

    def counted():
        count = runs.read_text().count("True")
        runs.unlink()
        return count

    return counted


def assert_no_stack(repo):
    assert not list((repo.backend / ".pulumi" / "stacks").rglob("dev.json"))
    assert not repo.stack_file().exists() and not repo.kubeconfig().parent.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "keys", "code"),
    [("pulumi.up app dev", "n\n", 4), ("pulumi.up app dev", "\x03", 130), ("stacks.up dev", "n\n", 4)],
)
def test_declining_the_first_up_leaves_no_stack(repo, task, keys, code):
    repo.configure(protected=True)
    repo.declare(config_map("page"))
    terminal = Terminal(repo, task)
    terminal.wait_for(r"Apply this\?")
    terminal.type(keys)
    assert terminal.finish() == code, terminal.text
    assert_no_stack(repo)
    assert repo.cluster.get("namespace", repo.namespace) is None


@pytest.mark.slow
def test_a_first_up_that_lacks_rights_leaves_no_stack(repo):
    repo.configure(bootstrap="manual")
    repo.inv("kube.bootstrap app dev")
    repo.declare(config_map("page", metadata={"namespace": "default"}))
    assert "--allow rights" in repo.inv("pulumi.up app dev", expect=3).err
    assert_no_stack(repo)


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_one_preview_serves_guard_selector_and_question_also_when_the_project_always_refreshes(repo):
    repo.declare(config_map("page"))
    repo.inv("pulumi.up app dev")
    previews = count_previews(repo)
    repo.configure(protected=True, config={"kubernetes:suppressDeprecationWarnings": True})
    repo.declare(config_map("page"), config_map("new"), config_map("other"))
    terminal = Terminal(repo, "pulumi.up app dev --target new")
    terminal.wait_for(r"Apply this\?")
    terminal.type("y\n")
    assert (terminal.finish(), previews()) == (0, 2), terminal.text  # The first finds what `new` is.
    assert sorted(name.partition("-")[0] for name in repo.live("configmap")) == ["new", "page"]

    repo.write("pulumi/app/Pulumi.yaml", "{name: app, runtime: python, options: {refresh: always}}")
    repo.kubeconfig().unlink()
    repo.configure(config={"kubernetes:namespace": "default"}, protected=False)
    for task, code in (("up", 4), ("diff", 0)):
        assert "would be replaced" in repo.inv(f"pulumi.{task} app dev", expect=code).err
        assert previews() == 1


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_preview_is_spared_the_flags_that_only_up_has(repo):
    repo.configure(cluster="none")
    repo.inv("pulumi.diff app dev --save-plan", plan := repo.root / "plan.json")
    assert "Previewing" in repo.inv("pulumi.up app dev --preview -- -yf --plan", plan).err


@pytest.mark.slow
def test_after_waiting_for_a_lock_guards_and_selectors_see_what_the_other_run_did(repo):
    repo.declare(config_map("old"))
    repo.inv("pulumi.up app dev")
    # The hook takes the lock after this run has looked at state, as another run could.
    lock = repo.backend / ".pulumi" / "locks" / NAME / "held.json"
    held = {"pid": 1, "username": "ci", "hostname": "runner", "timestamp": "2026-01-01T00:00:00Z"}
    hook = ["cp", str(repo.write("held.json", json.dumps(held))), str(lock)]
    repo.configure(hooks={"destroy": {"before": [["mkdir", "-p", str(lock.parent)], hook]}})
    patient = repo.start("pulumi.destroy app dev --yes --target cm/* --lock-timeout 5m")
    assert any("Waiting." in line for line in patient.stdout)

    patient.send_signal(signal.SIGSTOP)
    lock.unlink()
    repo.declare(config_map("old"), config_map("new"))
    repo.pulumi("up --yes --skip-preview")
    patient.send_signal(signal.SIGCONT)
    output = patient.communicate(timeout=120)[0]
    assert (patient.returncode, repo.live("configmap")) == (0, {}), output


@pytest.mark.slow
def test_a_full_disk_is_named_and_never_taken_for_no_changes(repo):
    repo.configure(cluster="none")
    repo.inv("pulumi.set app dev colour red pulumi.up app dev pulumi.set app dev colour blue")
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "none", repo.tmp], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        repo.configure(
            hooks={
                task: {"before": [["sh", "-c", 'cat /dev/zero >"$TMPDIR/filler" || true']]}
                for task in ("up", "diff")
            }
        )
        result = repo.inv("pulumi.up app dev --json", expect=1).json
        assert f"the disk of {repo.tmp} is full" in result["error"]["message"]
        assert "no changes" not in repo.inv("pulumi.diff app dev", expect=1).text
    finally:
        subprocess.run(["umount", repo.tmp], check=True)


@pytest.mark.parametrize(
    ("flags", "redirection"), [("", ">/dev/full"), ("--json", ">/dev/full"), ("", ">&-")]
)
def test_an_answer_that_cannot_be_written_is_a_failure(repo, flags, redirection):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    ran = repo.run("sh", "-c", f"inv pulumi.name app dev {flags} {redirection}", expect=2)
    assert ran.err.startswith("error: Cannot write to standard output") and len(ran.err.splitlines()) == 1


@pytest.mark.slow
def test_an_interrupted_hook_is_killed_with_all_that_it_started(repo):
    script = "trap '' INT TERM; sleep 600 & echo $$ $! >pids.new; mv pids.new pids; wait"
    repo.configure(cluster="none", hooks={"up": {"before": [["sh", "-c", script]]}})
    run = repo.start("pulumi.up app dev")
    eventually((repo.root / "pids").exists)
    run.terminate()
    output = run.communicate(timeout=60)[0]
    assert run.returncode == 143, output
    eventually(lambda: not any(map(exists, (repo.root / "pids").read_text().split())), timeout=10)


def test_a_dry_run_finds_a_bucket_that_only_the_login_names(repo):
    """A folder with a prefix is a bucket to us, and Pulumi can reach it without a server."""
    repo.backend.mkdir()
    unset = {"PULUMI_BACKEND_URL": None}
    repo.run("pulumi", "login", f"{repo.backend.as_uri()}?prefix=bucket/", env=unset)
    repo.pulumi("stack init", env=unset)
    assert "No resource matches" in repo.inv("--dry pulumi.up app dev --target x", env=unset, expect=2).err
