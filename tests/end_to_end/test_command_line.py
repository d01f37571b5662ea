"""Slips on the command line, and --dry: none of them may run or write anything."""

import pytest

from tasklib.tasks import ns
from tasklib.workflows import WORKFLOWS

pytestmark = pytest.mark.xdist_group("command line")


@pytest.fixture
def untouched(shared_repo):
    before = shared_repo.snapshot()
    yield shared_repo
    assert shared_repo.snapshot() == before
    assert shared_repo.cluster.get("namespace", shared_repo.namespace) is None


@pytest.mark.parametrize("line", ["pulumi.up app --help", "pulumi.up --help", "pulumi.up app dev --help"])
def test_help_runs_nothing(untouched, line):
    assert "--replace" in untouched.inv(line).out


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("pulumi.up app", "needs its STAGE"),
        ("pulumi.up app --dry", "needs its STAGE"),
        ("kube.logs app", "needs its STAGE."),
        ("pulumi.up ap dev", "Did you mean app?"),
        ("pulumi.up app dve", "Did you mean dev?"),
        ("pulumi.up dev app", "the project comes first"),
        ("pulumi.up app dev --replce web", "Did you mean --replace"),
        ("pulumi.up app --replce dev", "Did you mean --replace"),
        ("pulumi.up app dev --target", "--target needs a value"),
        ("pulumi.up app dev --target --refresh", "--target needs a value"),
        ("pulumi.up app dev --target=", "A selector is empty"),
        ("pulumi.up app dev --confirm --dry", "needs a value"),
        ("pulumi.up app dev --timeout soon", "--timeout"),
        ("pulumi.up app dev --allow clustr", "Did you mean cluster?"),
        ("pulumi.up app dev --config replicas", "key=value"),
        ("pulumi.up app dev --config kubernetes:kubeconfig=x --dry", "is set for you"),
        ("pulumi.up app dev --plan nowhere.json", "no plan"),
        ("pulumi.up app dev -- --stack prod", "--stack cannot be passed"),
        ("pulumi.up app dev -- --cwd=..", "--cwd cannot be passed"),
        ("pulumi.diff app dev -- -ysprod", "cannot be passed"),
        ("pulumi.run app dev", "right after `--`"),
        ("pulumi.run app dev -- stack select prod", "never changed"),
        ("pulumi.set app dev password hunter2 --secret", "shell history"),
        ("pulumi.set app dev replicas", "needs its VALUE"),
        ("pulumi.set app dev replicas two --type int", "not a valid int"),
    ],
)
def test_a_slip_exits_2_with_the_fix(untouched, line, says):
    ran = untouched.call(line, expect=2)
    assert says in ran.err and "Traceback" not in ran.err and "hunter2" not in ran.text


@pytest.mark.parametrize("line", ["pulumi.up app --json", "pulumi.up nope dev --json"])
def test_json_is_one_document_on_failure_too(untouched, line):
    result = untouched.inv(line, expect=2).json
    assert (result["command"], result["ok"], result["exit_code"]) == ("up", False, 2)
    assert result["error"]["message"] and result["error"]["hint"]


@pytest.mark.parametrize(
    "line", ["--dry pulumi.up app dev", "pulumi.up app --dry dev", "pulumi.up app dev --dry"]
)
def test_dry_prints_the_steps_and_the_command(untouched, line):
    printed = untouched.call(line, "--", "-m", "it's $HOME").out
    assert f"would mint a token for the ServiceAccount {untouched.namespace}/deployer" in printed
    assert "pulumi up --stack organization/app/dev --non-interactive --yes --skip-preview" in printed
    assert """-m 'it'"'"'s $HOME'""" in printed


def test_every_task_on_a_stack_honours_dry(untouched):
    further = {
        "pulumi.set": "key value",
        "pulumi.bump": "--version 1",
        "pulumi.compare": "dev",
        "kube.mint": "--out x",
        "kube.wait": "pods",
    }
    tasks = (task for task in WORKFLOWS if task not in ("pulumi.run", "pulumi.promote"))
    chain = " ".join(f"{task} app dev {further.get(task, '')}" for task in tasks)
    assert untouched.inv(f"--dry {chain}").out.count("would ") > len(WORKFLOWS)
    assert (
        "pulumi stack --stack organization/app/dev history"
        in untouched.inv("--dry pulumi.run app dev -- stack history").out
    )
    assert set(WORKFLOWS) == {task for task in ns.task_names if task.startswith(("pulumi.", "kube."))}


def test_the_name_fits_the_backend(repo):
    repo.configure(org="acme")
    assert repo.inv("pulumi.name app dev", env={"PULUMI_BACKEND_URL": None}).out == "acme/app/dev\n"


def test_dry_needs_no_access_to_the_backend(repo):
    repo.configure(org="acme", backend="https://127.0.0.1:1")
    assert "pulumi up --stack acme/app/dev" in repo.inv("--dry pulumi.up app dev").out
