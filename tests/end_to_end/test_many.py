"""Whole stages through the real `inv`."""

import re
import shutil
import stat
from pathlib import Path

import pytest
from support.clusters import eventually, unique
from support.repo import PROJECT_ROOT
from support.resources import NEVER_PLACED, config_map, deployment
from support.stages import add_projects, by_project, config_maps, logged, namespace_of, states
from support.terminal import Terminal

slow = pytest.mark.slow
READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def test_a_failure_skips_its_dependents_and_the_rest_finish(repo):
    add_projects(repo, base=[], app=["base"], site=["app"], solo=[])
    repo.write("pulumi/base/__main__.py", "raise RuntimeError('no such chart')")

    ran = repo.inv("stacks.up dev --json", expect=1)

    assert states(ran) == {"base": "failed", "solo": "done", "app": "skipped", "site": "skipped"}
    stacks = by_project(ran)
    assert (stacks["site"]["ok"], stacks["site"]["reason"]) == (False, "it needs base/dev, which failed")
    assert ran.json["error"]["message"].endswith("Failed: base/dev. Skipped: app/dev, site/dev.")
    assert config_maps(repo, "solo") and not repo.stack_file("app").exists()
    blocks = dict(re.findall(r"^--- (\w+)/dev ---$(.*?)^--- \1/dev \w+:", ran.err, re.DOTALL | re.MULTILINE))
    assert "no such chart" in blocks["base"] and "solo" not in blocks["base"]
    assert "solo-settings" in blocks["solo"] and "base" not in blocks["solo"]
    log = Path(stacks["base"]["log"])
    assert "no such chart" in log.read_text() and not log.is_relative_to(repo.root)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (log, log.parent)] == [0o600, 0o700]


@slow
def test_a_project_starts_when_what_it_needs_is_ready_and_not_when_it_is_applied(repo, cluster):
    add_projects(repo, operator=[], app=["operator"])
    repo.configure("operator", ready=[{"resource": "configmap/serving"}])

    with repo.start("stacks.up dev") as run:
        eventually(lambda: "configmap/serving" in logged(repo, "operator").lower() or run.poll(), timeout=200)
        applied, started_early = config_maps(repo, "operator"), list(repo.home.rglob("app@dev.log"))
        serving = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "serving"}}
        gate = cluster.create(serving, namespace_of(repo, "operator"))
        output = run.stdout.read()

    assert run.returncode == 0, output
    assert applied and not started_early
    (made,) = config_maps(repo, "app").values()
    assert int(made["metadata"]["resourceVersion"]) > int(gate["metadata"]["resourceVersion"])


@slow
def test_a_need_that_was_left_out_is_verified_unless_the_gate_is_lifted(repo):
    add_projects(repo, base=[], app=["base"])

    gated = repo.inv("stacks.up dev --only app --json", expect=5)
    assert [(each["command"], each["state"]) for each in gated.json["stacks"]] == [
        ("verify", "failed"),
        ("up", "skipped"),
    ]

    assert states(repo.inv("stacks.up dev --only app --no-verify --json")) == {"app": "done"}
    assert config_maps(repo, "app") and not config_maps(repo, "base")


@slow
def test_a_diff_whose_upstream_is_not_deployed_is_skipped_with_the_reason(repo):
    add_projects(repo, base=[], app=["base"])

    ran = repo.inv("stacks.diff dev --json")

    assert states(ran) == {"base": "done", "app": "skipped"}
    assert by_project(ran)["app"]["reason"] == "it needs base/dev, which is not deployed yet"
    assert ran.json["changes"] == {"create": 2}
    repo.inv("stacks.diff dev --only app --exit-code", expect=6)


@slow
def test_one_ctrl_c_stops_every_stack_cleanly(repo):
    add_projects(repo, one=[], two=[], later=["one"])
    repo.declare(deployment("web", pod=NEVER_PLACED), project="one")
    repo.config["defaults"] |= {"fail_after": "1h", "timeout": "1h"}
    repo.configure("two", ready=[{"resource": "configmap/never"}])

    terminal = Terminal(repo, "stacks.up dev")
    terminal.wait_for(r"one/dev +up \d+s +(create )?Deployment/web")
    terminal.wait_for(r"(?i)two/dev +up \d+s +configmap/never")
    terminal.wait_for(r"later/dev +waiting +for one/dev")
    terminal.type("\x03")

    assert terminal.finish() == 130
    assert re.search(r"skipped +later/dev +the run was interrupted", terminal.text)
    assert repo.locks() == [] and not repo.state("one").get("pending_operations")
    assert logged(repo, "one").count("Asked pulumi") == 1


def test_nothing_starts_until_every_protected_stack_is_confirmed(repo):
    add_projects(repo, base=[], app=["base"], db=[])
    for project in ("app", "db"):
        repo.configure(project, protected=True)
    before = repo.snapshot()

    ran = repo.inv("stacks.up dev --yes --confirm organization/db/dev", expect=4)

    assert "add: --confirm organization/app/dev\n" in ran.err
    assert repo.snapshot() == before


def test_one_unnamed_credential_is_refused_for_two_clusters(repo, cluster):
    add_projects(repo, here=[], there=[])
    repo.config["clusters"]["other"] = {"context": "other"}
    repo.configure("there", cluster="other")
    env = {"TASKLIB_KUBECONFIG_DATA": cluster.kubeconfig.read_text().replace(cluster.context, "ci")}

    ran = repo.inv("stacks.up dev --json", env=env, expect=3)

    assert ["spans clusters" in each["error"]["message"] for each in ran.json["stacks"]] == [True, True]


@slow
def test_a_protected_stage_shows_its_diffs_and_asks_once(repo):
    add_projects(repo, one=[], two=[])
    repo.config["stages"]["dev"]["protected"] = True
    repo.save()

    terminal = Terminal(repo, "stacks.up dev")
    terminal.wait_for(r"Apply this\? \[y/N\]")
    assert "ConfigMap/one-settings" in terminal.text and "ConfigMap/two-settings" in terminal.text
    assert not config_maps(repo, "one")
    terminal.type("y\n")
    assert terminal.finish() == 0
    assert terminal.text.count("[y/N]") == 1

    for typed, code in (("y", 4), ("dev", 0)):
        assert config_maps(repo, "one") and config_maps(repo, "two")
        terminal = Terminal(repo, "stacks.destroy dev --yes")
        terminal.wait_for(r"(?s)organization/one/dev: 3 resources.*Type the stage's name")
        terminal.type(f"{typed}\n")
        assert terminal.finish() == code
    assert not config_maps(repo, "one") and not config_maps(repo, "two")


@slow
def test_destroy_takes_dependents_first_and_strands_none(repo):
    add_projects(repo, base=[], app=["base"])
    repo.inv("stacks.up dev")

    refused = repo.inv("stacks.destroy dev --only base --yes", expect=4)
    assert "app/dev" in refused.err and "--with-dependents" in refused.err

    repo.configure("app", hooks={"destroy": {"before": [["false"]]}})
    failed = repo.inv("stacks.destroy dev --yes --json", expect=1)
    assert by_project(failed)["base"]["reason"] == "app/dev, which needs it, was not destroyed"
    assert config_maps(repo, "base")

    repo.configure("app", hooks={})
    done = repo.inv("stacks.destroy dev --only base --with-dependents --yes --json")
    assert list(states(done).items()) == [("app", "done"), ("base", "done")]
    assert not config_maps(repo, "base") and not config_maps(repo, "app")
    assert set(states(repo.inv("stacks.destroy dev --yes --json")).values()) == {"skipped"}


@slow
def test_drift_in_one_stack_keeps_no_other_from_being_checked(repo, cluster):
    add_projects(repo, base=[], app=["base"], unborn=[])
    repo.inv("stacks.up dev --only app --with-needs")
    (name,) = config_maps(repo, "base")
    cluster.patch("configmap", name, namespace_of(repo, "base"), {"data": {"key": "by hand"}})

    ran = repo.inv("stacks.drift dev --json --report r.md", expect=6)

    assert states(ran) == {"base": "done", "unborn": "skipped", "app": "done"}
    assert [each["project"] for each in ran.json["stacks"] if not each["ok"]] == ["base"]
    assert "drifted  ConfigMap/base-settings: data.key" in ran.err
    assert "- update `ConfigMap/base-settings`: `data.key`" in (repo.root / "r.md").read_text()


@slow
@pytest.mark.pulumi_version
def test_a_stack_reference_that_needs_lacks_draws_a_warning(repo):
    add_projects(repo, base=[], app=["base"])
    repo.write("pulumi/app/__main__.py", "import pulumi\npulumi.StackReference('organization/base/dev')")
    repo.inv("stacks.up dev")
    listed = repo.inv("stacks.list")
    assert "warning" not in listed.err
    assert re.search(r"organization/base/dev +main +\d{4}-\d\d-\d\d \d\d:\d\d UTC +3\n", listed.out)

    repo.configure("app", needs=[])

    assert "Add base to projects.app.needs" in repo.inv("stacks.diff dev --only app").text


@slow
def test_the_example_application_waits_for_the_example_platform(repo, cluster):
    """As shipped, but for a CRD and namespace of this test's own, and a condition that the test sets."""
    group = f"{unique('test')}.example.com"
    shutil.rmtree(repo.root / "pulumi")
    for name in ("platform", "myproject"):
        ignored = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(PROJECT_ROOT / "examples" / name, repo.root / "examples" / name, ignore=ignored)
    program = (repo.root / "examples/platform/__main__.py").read_text().replace("example.com", group)
    keeps_status = 'schema = {\n    "x_kubernetes_preserve_unknown_fields": True,'
    repo.write("examples/platform/__main__.py", program.replace("schema = {", keeps_status, 1))
    settings = (PROJECT_ROOT / "stacks.yaml").read_text().replace("{project}-{stage}", repo.namespace)
    greeted = f"- crd: greetings.{group}\n      - {{resource: greetings.{group}, for: condition=Ready}}"
    settings = settings.replace("- crd: greetings.example.com", greeted)
    # The platform's record would be in the namespace `default`, where other tests deploy the same stack.
    settings += "defaults: {releases: false}\n"
    settings = settings.replace("{sandbox: true}", f"{{context: {cluster.context}}}")
    repo.write("stacks.yaml", settings.replace("{cluster: local}", "{cluster: local, bootstrap: auto}"))

    try:
        with repo.start("stacks.up dev --settle 0", env={"PULUMI_CONFIG_PASSPHRASE": ""}) as run:
            eventually(lambda: f"greetings.{group}" in logged(repo, "platform") or run.poll(), timeout=200)
            started_early = list(repo.home.rglob("myproject@dev.log"))
            (greeting,) = cluster.list(f"greetings.{group}")
            ready = cluster.patch(f"greetings.{group}", greeting["metadata"]["name"], None, READY)
            output = run.stdout.read()
    finally:
        cluster.delete("customresourcedefinition", f"greetings.{group}")

    assert run.returncode == 0, output
    assert not started_early and "dev: 2 done" in output
    (page,) = repo.live("configmap").values()
    assert int(page["metadata"]["resourceVersion"]) > int(ready["metadata"]["resourceVersion"])


def test_dry_runs_describe_the_order_and_write_nothing(repo):
    add_projects(repo, base=[], app=["base"])
    before = repo.snapshot()

    up, destroy = (repo.call(f"--dry stacks.{task} dev --json").json for task in ("up", "destroy"))
    repo.call("--dry stacks.list")

    assert [each["argv"][1:4] for each in up["planned"] if each["argv"]] == [
        ["up", "--stack", "organization/base/dev"],
        ["up", "--stack", "organization/app/dev"],
    ]
    assert [each["project"] for each in destroy["stacks"]] == ["app", "base"]
    assert repo.snapshot() == before


def test_the_list_starts_no_sandbox_and_survives_an_unreadable_stack(repo, tmp_path):
    add_projects(repo, boxed=[], broken=[])
    repo.config["clusters"]["box"] = {"sandbox": True}
    repo.configure("boxed", cluster="box")
    (repo.directory("broken") / "Pulumi.yaml").unlink()

    ran = repo.inv("stacks.list --json", env={"TASKLIB_SANDBOX_DIR": tmp_path / "sandboxes"})

    boxed, broken = ran.json["stacks"]
    assert (boxed["stack"], boxed["cluster"], boxed["resources"]) == ("organization/boxed/dev", "box", 0)
    assert "no Pulumi.yaml" in broken["error"]["message"] and broken["resources"] is None
    assert not (tmp_path / "sandboxes").exists()


def test_check_warns_of_a_protected_stage_without_a_pin(repo):
    repo.configure("app", protected=True)

    ran = repo.inv("stacks.check")

    assert "no server pin" in ran.err and "is valid: 1 project, 1 stage, 1 warning." in ran.out
    assert (
        "no server pin" in repo.inv("stacks.check --strict --json", expect=2).json["warnings"][0]["message"]
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("stacks.up dve", "Did you mean dev?"),
        ("stacks.up dev --only app,ap", "Did you mean app?"),
        ("stacks.up dev --jobs many", "--jobs takes a whole number"),
    ],
)
def test_bad_arguments_change_nothing(repo, arguments, said):
    repo.declare(config_map("settings"))
    before = repo.snapshot()

    assert said in repo.call(arguments, expect=2).err
    assert repo.snapshot() == before


@slow
def test_a_verdict_from_the_sandbox_says_that_nothing_ran(repo, box):
    repo.config["clusters"] = {box.name: {"sandbox": True}}
    repo.config["stages"]["dev"]["cluster"] = box.name
    add_projects(repo, **{unique("boxed"): []})

    ran = repo.inv("stacks.up dev")
    repo.inv("stacks.destroy dev --yes --remove")

    assert ran.text.count("The sandbox only simulates pods") == 1
