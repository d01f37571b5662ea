"""What CI gets from a real run, and the example workflows, whose commands are run as they are written."""

import base64
import json
import re
import shutil
from xml.etree import ElementTree

import pytest
import yaml
from support.repo import PASSPHRASE, PROJECT_ROOT
from support.resources import NEVER_PLACED, config_map, deployment
from support.stages import add_projects, config_maps, namespace_of

EXAMPLES = PROJECT_ROOT / "examples" / "ci"
WORKFLOWS = sorted((EXAMPLES / "github" / "workflows").glob("*.yml"))


def steps(workflow):
    return [
        step for job in yaml.safe_load(workflow.read_text())["jobs"].values() for step in job.get("steps", ())
    ]


def command(workflow, name):
    path = EXAMPLES / "github" / "workflows" / workflow
    return next(step["run"] for step in steps(path) if step.get("name") == name)


class Runner:
    """The files through which a step talks to GitHub."""

    def __init__(self, folder):
        self.summary, self._outputs = folder / "summary", folder / "outputs"
        self.env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_STEP_SUMMARY": self.summary,
            "GITHUB_OUTPUT": self._outputs,
        }

    @property
    def outputs(self):
        pairs = (line.split("=", 1) for line in self._outputs.read_text().splitlines())
        return {name: json.loads(value) for name, value in pairs}


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def test_a_failure_reaches_the_summary_the_annotations_the_outputs_and_the_reports(repo, cluster, runner):
    add_projects(repo, base=[], app=["base"])
    repo.declare(deployment("web", pod=NEVER_PLACED), project="base")
    repo.configure("base", fail_after="1s")
    kubeconfig = cluster.kubeconfig.read_bytes()
    key = yaml.safe_load(kubeconfig)["users"][0]["user"]["client-key-data"]
    env = runner.env | {"TASKLIB_KUBECONFIG_DATA": base64.b64encode(kubeconfig).decode()}

    ran = repo.inv("stacks.up dev --timeout 3s --json --report out/r.md --junit out/r.xml", env=env, expect=5)

    report = (repo.root / "out/r.md").read_text()
    assert runner.summary.read_text().strip() == report.strip()
    assert re.search(r"\*\* `Deployment/web-\w+ .*node", report) and "it needs base/dev" in report
    assert re.search(r"^::error title=organization/base/dev%3A Deployment/web-\w+::", ran.err, re.MULTILINE)
    assert runner.outputs["exit-code"] == ran.json["exit_code"] == 5
    assert runner.outputs["states"] == {"base": "failed", "app": "skipped"}
    suites = ElementTree.parse(repo.root / "out/r.xml").getroot()
    assert [(each.get("failures"), each.get("skipped")) for each in suites] == [("2", "0"), ("0", "1")]
    for secret in (key, PASSPHRASE):
        assert secret not in ran.text
        assert not [
            path
            for path, held in repo.snapshot().items()
            if secret.encode() in held and ".kube" not in path.parts
        ]


@pytest.mark.pulumi_version
@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("raise RuntimeError('boom\\nagain')", "RuntimeError: boom again"),
        (
            "import pulumi; pulumi.Config().require('host')",
            "Missing required configuration variable 'app:host'",
        ),
        ("raise SystemExit('no licence')", "no licence"),
    ],
)
@pytest.mark.slow
def test_a_failing_program_is_reported_with_its_cause(repo, program, cause):
    repo.configure(cluster="none")
    repo.write("pulumi/app/__main__.py", program)
    error = repo.inv("pulumi.diff app dev --json --report r.md", expect=1).json["error"]
    assert error["message"].startswith(f"pulumi preview failed: {cause}")
    assert cause in (repo.root / "r.md").read_text()


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_a_report_names_each_step_that_failed(repo):
    rejected = (config_map(name, metadata={"name": f"Bad_{name}"}, depends_on=["good"]) for name in "ab")
    repo.declare(config_map("good"), *rejected)
    ran = repo.inv("pulumi.up app dev --json --report r.md -- --continue-on-error", expect=1)
    report = (repo.root / "r.md").read_text()
    assert {each["resource"] for each in ran.json["resources"] if each["failed"]} == {
        "ConfigMap/a",
        "ConfigMap/b",
    }
    assert "- create `ConfigMap/good`" in report and "- **failed** to create `ConfigMap/a`" in report
    assert 'Invalid value: "Bad_a"' in report and 'Invalid value: "Bad_b"' in report


@pytest.mark.slow
def test_closing_a_preview_warns_of_a_project_that_has_since_left_it(repo):
    add_projects(repo, stays=[], leaves=[], never=[])
    for project in ("stays", "leaves"):
        repo.configure(project, cluster="none", stages={"dev": {}, "pr-*": {}})
        repo.declare(project=project)
    repo.inv("stacks.up pr-8")
    repo.configure("leaves", stages={"dev": {}})
    said = repo.inv("stacks.destroy pr-8 --remove --yes").err
    assert re.findall(r"(\S+) is deployed too", said) == ["leaves/pr-8"]


@pytest.mark.slow
def test_a_secret_that_a_step_asks_for_is_masked_first(repo, runner):
    repo.inv("pulumi.set app dev password --secret", stdin="open-sesame")
    repo.inv("pulumi.up app dev --config greeting=good-morning")

    shown = repo.inv("pulumi.output app dev --show-secrets", env=runner.env)
    assert "open-sesame" in shown.out and shown.err == "::add-mask::open-sesame\n"
    assert repo.inv("pulumi.output app dev --show-secrets --key greeting", env=runner.env).err == ""
    assert repo.inv("pulumi.output app dev --show-secrets").err == ""
    minted = repo.inv("kube.mint app dev --out -", env=runner.env)
    assert minted.err == f"::add-mask::{yaml.safe_load(minted.out)['users'][0]['user']['token']}\n"


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_secret_that_the_program_exports_as_plain_text_reaches_no_step_output(repo, runner):
    repo.configure(cluster="none")
    program = """
import os, pulumi
db = pulumi.Config().get_object("db")
pulumi.export("url", f"db://app:{db['password']}@{db['host']}")
pulumi.export("passphrase", os.environ["PULUMI_CONFIG_PASSPHRASE"])
pulumi.export("key", "generated-key")
pulumi.export("marked", pulumi.Output.secret("generated-key"))
"""
    repo.write("pulumi/app/__main__.py", program)
    repo.write("pulumi/app/Pulumi.dev.yaml", "config:\n  app:db:\n    host: db.internal\n")
    repo.pulumi("stack init")
    repo.pulumi("config set --secret --path db.password", stdin="open-sesame")
    hidden = {"url": "db://app:[secret]@db.internal"} | dict.fromkeys(
        ("passphrase", "key", "marked"), "[secret]"
    )

    assert "open-sesame" not in repo.inv("stacks.up dev", env=runner.env).text
    assert runner.outputs["outputs"] == {"app": hidden}
    repo.inv("pulumi.verify app dev", env=runner.env)
    assert runner.outputs["outputs"] == hidden


def test_the_waves_workflow_gets_its_matrices(repo, runner):
    add_projects(repo, base=[], app=["base"], solo=[])
    repo.config["stages"] = {"prod": repo.config["stages"]["dev"]}
    repo.save()

    ran = repo.run("bash", "-ec", command("waves.yml", "Plan"), env=runner.env)

    assert [[each["project"] for each in wave] for wave in ran.json] == [["base", "solo"], ["app"]]
    assert runner.outputs.keys() == {"count", "waves", "wave1", "wave2"}
    assert runner.outputs["wave2"]["include"][0]["stack"] == "organization/app/prod"
    assert "takes 2 waves" in repo.inv("stacks.matrix prod --max-waves 1", expect=2).err


@pytest.mark.slow
def test_a_preview_environment_leaves_nothing_behind_and_never_touches_the_shared_stack(repo, cluster):
    add_projects(repo, platform=[], app=["platform"])
    repo.config["stages"]["pr-*"] = {"cluster": "main", "bootstrap": "auto", "config_from": "dev"}
    stages = {"dev": {}, "pr-*": {"needs": ["platform/dev"]}}
    repo.configure("app", service_account="deployer", stages=stages)
    repo.write("pulumi/app/Pulumi.dev.yaml", "config:\n  app:color: blue\n")
    repo.inv("stacks.up dev --only platform")
    repo.commit()

    def shared():
        files = {path: held for path, held in repo.snapshot().items() if "platform" in path.parts}
        return files, config_maps(repo, "platform")

    before, env = shared(), {"STAGE": "pr-7"}
    repo.run("bash", "-ec", command("preview.yml", "Deploy"), env=env)
    assert config_maps(repo, "app", "pr-7")
    assert "organization/app/pr-7" in repo.inv("stacks.list").out
    assert [each["stage"] for each in repo.inv("stacks.list --stage pr-* --json").json["stacks"]] == ["pr-7"]
    assert "inv stacks.destroy pr-7" in repo.inv("stacks.destroy dev --yes", expect=4).err

    repo.run("git", "clean", "-dfxq", "pulumi/app")  # the job that removes it has a fresh checkout
    for _ in range(2):
        repo.run("bash", "-ec", command("preview.yml", "Remove") + " --with-needs", env=env)

    assert shared() == before
    namespace = namespace_of(repo, "app", "pr-7")
    left = cluster.get("namespace", namespace)
    assert left is None or "deletionTimestamp" in left["metadata"]
    for kind in ("clusterrole", "clusterrolebinding"):
        assert not [each for each in cluster.list(kind) if namespace in each["metadata"]["name"]]
    assert not list((repo.backend / ".pulumi" / "stacks").rglob("pr-7.json"))
    assert not list(repo.root.rglob("*pr-7*")) and not list(repo.home.rglob("tokens/*.json"))
    assert repo.run("git", "status", "--porcelain").out == "?? report.md\n"


@pytest.mark.slow
def test_pruning_removes_only_the_previews_that_are_old_and_closed(repo, runner):
    add_projects(repo, app=[])
    repo.config["stages"] |= {
        "pr-*": {"cluster": "main", "bootstrap": "auto"},
        "pr-demo": {"cluster": "main"},
    }
    repo.configure("app", stages={"dev": {}, "pr-*": {}})
    repo.inv("pulumi.up app pr-2")
    states = repo.backend / ".pulumi" / "stacks" / "app"
    text = (states / "pr-2.json").read_text()
    old = re.sub(r'"time": ?"\d{4}', '"time": "2020', text)
    # Each copy names the kubeconfig of pr-2, which is why a guard refuses to destroy pr-1.
    for stage, held in {"pr-1": old, "pr-2": old, "pr-3": text, "pr-open": old, "pr-demo": old}.items():
        (states / f"{stage}.json").write_text(held.replace("pr-2::", f"{stage}::"))
    before, line = repo.snapshot(), "stacks.prune pr-* --older-than 7d --keep pr-open,dev --json"

    planned = repo.inv("--dry " + line).json
    assert (planned["pruned"], list(planned["kept"])) == (["pr-1", "pr-2"], ["pr-3", "pr-demo", "pr-open"])
    assert "--yes" in repo.inv(line, expect=4).json["error"]["hint"]
    assert "with its unit" in repo.inv("stacks.prune pr-* --older-than 7 --yes", expect=2).err
    assert repo.snapshot() == before and config_maps(repo, "app", "pr-2")

    env = runner.env | {"OPEN": "pr-open,pr-9"}
    ran = repo.run("bash", "-ec", command("prune.yml", "Prune"), env=env, expect=4)

    assert "Not removed: pr-1." in ran.err and "not on the portable kubeconfig" in ran.text
    assert {each.stem for each in states.glob("*.json")} == {"pr-1", "pr-3", "pr-demo", "pr-open"}
    assert not config_maps(repo, "app", "pr-2") and runner.outputs["changed"]


def test_jobs_for_pull_requests_skip_where_there_are_no_secrets():
    workflows = [yaml.safe_load(each.read_text()) for each in WORKFLOWS]
    # YAML 1.1 reads the key `on` as true.
    jobs = [job for each in workflows if "pull_request" in each[True] for job in each["jobs"].values()]
    for condition in ("head.repo.full_name == github.repository", "&& github.actor != 'dependabot[bot]'"):
        assert jobs and all(condition in job["if"] for job in jobs)
    gitlab = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())
    rules = [rule["if"] for job in gitlab.values() for rule in job.get("rules", ())]
    assert all(each.endswith("&& $PULUMI_ACCESS_TOKEN") for each in rules if "merge_request" in each)


@pytest.mark.slow
def test_every_command_of_the_examples_is_one_that_inv_takes(repo):
    add_projects(repo, platform=[], myproject=["platform"])
    repo.config = yaml.safe_load((EXAMPLES / "stacks.yaml").read_text()) | {"org": "organization"}
    repo.config["clusters"] = {name: {"context": repo.cluster.context} for name in repo.config["clusters"]}
    repo.save()
    repo.commit()
    gitlab = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())
    lines = [step.get("run", "") for each in WORKFLOWS for step in steps(each)]
    lines += [line for job in gitlab.values() for line in job.get("script", ())]
    commands = [line.removeprefix("exec ").replace("inv ", "inv --dry ") for line in lines if "inv " in line]
    env = {"BASE": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": "main", "CI_MERGE_REQUEST_IID": "7"}

    assert len(commands) == 17
    for each in commands:
        stage = "prod" if "$STACK" in each else "pr-7"
        named = {"STAGE": stage, "PROJECT": "myproject", "STACK": "organization/myproject/prod"}
        repo.run("bash", "-euc", each, env=env | named)


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_no_expression_is_pasted_into_a_shell(workflow):
    assert [step["run"] for step in steps(workflow) if "${{" in step.get("run", "")] == []


def test_actionlint_passes_the_github_workflows(repo):
    shutil.copytree(EXAMPLES / "github", repo.root / ".github")
    repo.commit()

    assert f"in {len(WORKFLOWS)} files" in repo.run("actionlint", "-verbose").text


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: path.name)
def test_a_job_that_needs_credentials_names_an_environment(workflow):
    for job in yaml.safe_load(workflow.read_text())["jobs"].values():
        logs_in = re.search(r"secrets\.|auth-actions", json.dumps(job))
        assert bool(logs_in) == ("environment" in job)


@pytest.mark.parametrize("name", ["up.yml", "promote.yml", "waves.yml"])
def test_what_writes_to_prod_waits_its_turn_and_then_takes_the_newest_commit(name):
    workflow = EXAMPLES / "github" / "workflows" / name
    assert yaml.safe_load(workflow.read_text())["concurrency"] == {"group": "prod", "queue": "max"}
    assert steps(workflow)[0]["with"]["ref"] == "main"


def test_a_wave_fits_into_a_matrix(repo):
    for number in range(256):
        repo.write(f"pulumi/p{number}/Pulumi.yaml", f"name: p{number}\nruntime: python\n")
        repo.config["projects"][f"p{number}"] = {}
    repo.add_project("last", needs=["p255"])

    assert list(map(len, repo.call("stacks.matrix dev").json)) == [256, 1, 1]
    assert "takes 3 waves" in repo.call("stacks.matrix dev --max-waves 2", expect=2).err


#: Stands in for `gh api`. It lists the comments of a file, and notes what is written.
GH = """#!/bin/sh
if [ "$3" = --paginate ]; then jq --raw-output "$5" comments.json; else { echo "$4 $2"; cat; } > written; fi
"""
BOT, OURS = "github-actions[bot]", "<!-- invoke-pulumi: diff prod -->"


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ([(BOT, "<!-- invoke-pulumi: preview -->"), ("octocat", OURS)], "POST repos/o/r/issues/7/comments"),
        ([(BOT, f"{OURS}\nOld."), (BOT, "Coverage fell.")], "PATCH repos/o/r/issues/comments/1"),
    ],
)
def test_a_comment_replaces_only_the_one_on_its_own_subject(repo, comments, expected):
    action = yaml.safe_load((EXAMPLES / "github/actions/comment/action.yml").read_text())
    (step,) = action["runs"]["steps"]
    listed = [{"id": n, "user": {"login": by}, "body": body} for n, (by, body) in enumerate(comments, 1)]
    repo.write("comments.json", json.dumps(listed))
    repo.write("report.md", "New.\n")
    repo.write("bin/gh", GH).chmod(0o755)
    env = {"PATH": f"{repo.root / 'bin'}:{repo.environ['PATH']}", "GITHUB_REPOSITORY": "o/r", "NUMBER": 7}
    env |= {"MARK": step["env"]["MARK"].replace("${{ inputs.subject }}", "diff prod"), "FILE": "report.md"}

    repo.run("bash", "-eo", "pipefail", "-c", step["run"], env=env)

    assert (repo.root / "written").read_text() == f"{expected}\n{OURS}\nNew.\n"


def test_a_promotion_pushes_its_stack_files_and_nothing_else(repo, tmp_path):
    repo.write("package-lock.json", "{}")
    repo.commit()
    repo.run("git", "clone", "--quiet", "--bare", ".", tmp_path / "origin")
    repo.run("git", "remote", "add", "origin", tmp_path / "origin")
    repo.run("git", "push", "--quiet", "--set-upstream", "origin", "main")
    repo.write("pulumi/app/Pulumi.prod.yaml", "config:\n  app:version: '2'\n")
    repo.write("package-lock.json", '{"rewritten": "by a build"}')
    repo.write("bin/gh", "#!/bin/sh\n").chmod(0o755)
    env = {"PATH": f"{repo.root / 'bin'}:{repo.environ['PATH']}", "GITHUB_ACTOR": "octocat"}

    for _ in range(2):
        repo.run("bash", "-ec", command("promote.yml", "Commit the stack files"), env=env)

    pushed = repo.run("git", "diff", "--name-only", "main~1", "main", cwd=tmp_path / "origin")
    assert pushed.out == "pulumi/app/Pulumi.prod.yaml\n"
