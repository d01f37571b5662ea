"""Protected stages, with a terminal and without."""

import pytest
from support.clusters import eventually
from support.guarded import edits_undone, nothing_changes
from support.resources import config_map
from support.sandboxes import ps
from support.terminal import Terminal

pytestmark = pytest.mark.xdist_group("protection")

NAME = "organization/app/dev"
#: Each task that may write, and how its question ends.
QUESTIONS = {
    "pulumi.up app dev --yes": "Apply this?",
    "pulumi.destroy app dev --yes": "Type its name to destroy it:",
    "pulumi.refresh app dev --yes": "Refresh its state?",
    "pulumi.watch app dev": "Deploy to it on every change?",
    "pulumi.run app dev -- stack rm --force --yes": "Run `pulumi stack` on it?",
    "pulumi.set app dev colour red": "Set colour?",
    "pulumi.bump app dev --version 2": "Set version?",
    "kube.bootstrap app dev": "Set up its account and rights?",
}


@pytest.fixture(scope="module")
def deployed(shared_repo):
    shared_repo.configure(protected=True)
    shared_repo.declare(config_map("one"))
    shared_repo.inv(f"pulumi.up app dev --confirm {NAME}")
    return shared_repo


@pytest.fixture
def app(deployed):
    with edits_undone(deployed):
        yield deployed


def answered(repo, task, question, answer):
    terminal = Terminal(repo, task)
    terminal.wait_for(question.replace("?", r"\?"))
    # Python notices a Ctrl-C that lands between the prompt and the read only once the read returns.
    eventually(lambda: ps(terminal.process.pid, "-o", "stat=").startswith("S"))
    terminal.type(answer)
    return terminal.finish(), terminal.text


@pytest.mark.parametrize("task", [*QUESTIONS, "pulumi.unlock app dev --yes"])
def test_without_a_terminal_every_task_that_writes_wants_the_stacks_name(app, task):
    with nothing_changes(app):
        assert f"--confirm {NAME}" in app.call(task, expect=4).err


def test_neither_yes_nor_a_piped_answer_will_do(app):
    with nothing_changes(app):
        assert f"--confirm {NAME}" in app.inv("pulumi.up app dev --yes", expect=4, stdin=f"y\n{NAME}\n").err


def test_confirm_must_name_this_very_stack(app):
    with nothing_changes(app):
        ran = app.call("pulumi.destroy app dev --confirm organization/app/prod", expect=4)
    assert f"this stack is {NAME}" in ran.err


def test_confirm_overrides_no_other_guard(app):
    setting = {"PULUMI_K8S_DELETE_UNREACHABLE": "true"}
    assert "--allow unreachable" in app.call(f"pulumi.up app dev --confirm {NAME}", expect=4, env=setting).err


def test_a_task_that_reads_needs_no_confirmation(app):
    assert app.inv("pulumi.verify app dev --json").json["ok"]
    assert "kind: Role" in app.inv("kube.bootstrap app dev --print").out


# Declining `up` and `destroy` takes a preview, and has tests of its own.
@pytest.mark.parametrize("task", list(QUESTIONS)[2:])
def test_on_a_terminal_the_default_answer_is_no(app, task):
    app.declare(config_map("one"), config_map("two"))
    with nothing_changes(app):
        code, text = answered(app, task, QUESTIONS[task], "\n")
    assert code == 4
    assert "nothing was changed" in text


@pytest.mark.parametrize(("keys", "expected"), [("\x04", 4), ("\x03", 130)], ids=["ctrl-d", "ctrl-c"])
def test_a_question_can_be_left(app, keys, expected):
    with nothing_changes(app):
        code, text = answered(app, "pulumi.set app dev colour red", "Set colour?", keys)
    assert code == expected
    assert "Traceback" not in text


@pytest.mark.slow
def test_a_first_deploy_shows_its_preview_and_destroy_wants_the_name(repo):
    repo.configure(protected=True)
    repo.declare(config_map("one", {"colour": "teal"}))
    code, text = answered(repo, "pulumi.up app dev", "Apply this?", "y\n")
    assert code == 0, text
    assert "create ConfigMap/one" in text.partition("Apply this?")[0]
    assert '"service_account":"deployer"' in repo.kubeconfig().read_text()

    assert answered(repo, "pulumi.destroy app dev", "Type its name", "y\n")[0] == 4
    assert len(repo.live("configmap")) == 1
    assert answered(repo, "pulumi.destroy app dev", "Type its name", f"{NAME}\n")[0] == 0
    assert not repo.live("configmap")


@pytest.mark.slow
def test_a_protected_stack_that_the_backend_lacks_draws_a_warning_each_time(repo, tmp_path):
    repo.configure(protected=True)
    repo.declare(config_map("page"))
    doubt = "shows that it was created"
    assert doubt not in repo.inv("pulumi.up app dev --confirm organization/app/dev").err
    file, wrong = repo.stack_file().read_text(), {"PULUMI_BACKEND_URL": (tmp_path / "typo").as_uri()}

    assert doubt in repo.inv("pulumi.diff app dev", env=wrong).err
    assert doubt in repo.inv("doctor", env=wrong, expect=3).out
    assert repo.stack_file().read_text() == file
    up = "pulumi.up app dev --preview --confirm organization/app/dev"
    assert doubt in repo.inv(f"{up} --allow backend", env=wrong).err
    repo.inv("pulumi.verify app dev", env=wrong)


def test_the_teams_flags_cannot_name_another_stack(repo):
    repo.configure(flags=["-rs", "prod"])
    assert "--stack cannot be passed" in repo.call("pulumi.destroy app dev --yes", expect=2).err
