"""`init`, on repositories that have never seen invoke-pulumi."""

import json
import shutil

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.repo import PASSPHRASE
from support.resources import config_map

from tasklib.config import workspace
from tasklib.onboarding.draft import scalar

SECRET = "s3cr3t-token-value"
#: Only ever written into files: no stack here has objects for `init` to look for.
SERVER = "https://eu.invalid"
EXPORTS_KUBECONFIG = """
import pulumi
pulumi.export("kubeconfig", pulumi.Output.secret(open({file!r}).read()))
pulumi.export("password", pulumi.Output.secret("open-sesame"))
"""
READS_KUBECONFIG = """
import pulumi
from pulumi_kubernetes import Provider
pulumi.StackReference("organization/db/prod")
eks = pulumi.StackReference("organization/eks/Production")
options = pulumi.ResourceOptions(provider=Provider("eks", kubeconfig=eks.get_output("kubeconfig")))
inputs = dict(apiVersion="v1", kind="ConfigMap", metadata=dict(namespace={namespace!r}))
pulumi.CustomResource("kubernetes:core/v1:ConfigMap", "settings", inputs, options)
"""


@pytest.fixture
def bare(repo):
    for name in ("stacks.yaml", "tasks.py"):
        (repo.root / name).unlink()
    return repo


@pytest.fixture
def empty(bare):
    shutil.rmtree(bare.root / "pulumi")
    return bare


def init(repo, *before, **options):
    return repo.run("invoke-pulumi", "--write-pyc", *before, "init", "--json", **options)


def loaded(repo):
    return workspace.load(repo.root / "stacks.yaml")


def project(repo, folder, name, stacks=None, uses="pulumi-kubernetes"):
    repo.write(f"{folder}/Pulumi.yaml", yaml.safe_dump({"name": name, "runtime": "python"}))
    repo.write(f"{folder}/requirements.txt", f"{uses}\n")
    for stage, config in (stacks or {}).items():
        repo.write(f"{folder}/Pulumi.{stage}.yaml", yaml.safe_dump({"config": config}))


def kubeconfig(context, namespace=None):
    tree = {
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": "c", "user": "u", "namespace": namespace}}],
        "clusters": [{"name": "c", "cluster": {"server": SERVER}}],
        "users": [{"name": "u", "user": {"token": SECRET}}],
    }
    return yaml.safe_dump(tree)


@pytest.mark.pulumi_version
def test_adopting_a_deployed_stack_changes_nothing(bare):
    bare.cluster.create_namespace(bare.namespace)
    bare.declare(config_map("settings", metadata={"namespace": bare.namespace}))
    bare.pulumi("stack init")
    bare.pulumi("stack init", stage="1.10")
    bare.stack_file(stage="1.10").unlink()  # known to the backend alone
    bare.pulumi("up --yes --skip-preview")
    bare.write(".gitignore", "__pycache__/\n")
    bare.commit()
    before = bare.snapshot()

    stacks = {each["stage"]: each for each in init(bare).json["stacks"]}

    after = bare.snapshot()
    assert {path.name for path in after.keys() - before.keys()} == {"stacks.yaml", "tasks.py"}
    assert [path.name for path in before if after[path] != before[path]] == [".gitignore"]
    assert (stacks["dev"]["deployed"], stacks["1.10"]["deployed"]) == (True, False)
    dev, unused = (loaded(bare).resolve("app", stage) for stage in ("dev", "1.10"))
    assert (dev.protected, dev.manage_kubeconfig) == (True, False)
    assert (unused.protected, unused.manage_kubeconfig) == (False, True)
    assert (dev.cluster.context, dev.namespace) == (bare.cluster.context, bare.namespace)
    text = (bare.root / "stacks.yaml").read_text()
    assert unused.cluster.context == "CHANGE-ME"
    assert dev.backend == bare.backend.as_uri() and dev.cluster.server == bare.cluster.client.endpoint.server
    assert PASSPHRASE not in text

    assert bare.inv("pulumi.diff app dev --exit-code --json").json["changes"] == {}
    owned = {path: text for path, text in after.items() if path.is_relative_to(bare.root)}
    assert {path: text for path, text in bare.snapshot().items() if path.is_relative_to(bare.root)} == owned
    said = bare.inv("doctor --stage dev --verbose").out
    assert "left alone" in said and "Nothing is wrong" in said, "though .gitignore is not committed"


@pytest.mark.slow
def test_a_backend_that_only_this_shell_names_is_written_down(bare):
    bare.backend = bare.root / "team state"
    bare.environ["PULUMI_BACKEND_URL"] = bare.backend.as_uri()
    bare.pulumi("stack init")
    bare.pulumi("up --yes --skip-preview")
    init(bare)
    assert str(bare.root) not in (bare.root / "stacks.yaml").read_text()
    elsewhere = {"PULUMI_BACKEND_URL": (bare.home / "own").as_uri()}
    assert bare.inv("stacks.list --json", env=elsewhere).json["stacks"][0]["resources"] == 1


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_cluster_project_and_its_readers_are_wired_up_from_state(bare):
    bare.cluster.create_namespace(bare.namespace)
    bare.add_project("eks")
    (bare.root / "stacks.yaml").unlink()
    bare.write("pulumi/eks/__main__.py", EXPORTS_KUBECONFIG.format(file=str(bare.cluster.kubeconfig)))
    bare.write("pulumi/app/__main__.py", READS_KUBECONFIG.format(namespace=bare.namespace))
    project(bare, "pulumi/db", "db", uses="pulumi")
    shutil.copy(bare.directory() / "pip.py", bare.directory("db"))
    bare.write("pulumi/db/__main__.py", "")
    for name, stage in (("eks", "Production"), ("db", "prod"), ("app", "Production")):
        bare.pulumi("stack init", project=name, stage=stage)
        bare.pulumi("up --yes --skip-preview", project=name, stage=stage)
    project(bare, "pulumi/web", "web", {"prod": {}})

    for passphrase in (None, PASSPHRASE):
        (bare.root / "stacks.yaml").unlink(missing_ok=True)
        said = init(bare, env={"PULUMI_CONFIG_PASSPHRASE": passphrase}).err
        app = loaded(bare).resolve("app", "Production")
        assert (app.cluster.from_stack.output, app.namespace) == ("kubeconfig", bare.namespace)
        assert list(map(str, app.needs)) == ["db/prod", "eks/Production"]
        assert ("GUESS" in (bare.root / "stacks.yaml").read_text()) is (passphrase is None)

    assert app.protected and app.cluster.from_stack.stack.cluster is None
    assert bare.inv("pulumi.diff app Production --exit-code --json").json["changes"] == {}
    assert "fill in each CHANGE-ME" in said
    assert "has not been filled in" in bare.inv("stacks.check").err
    for env in ({}, {"TASKLIB_KUBECONFIG_DATA": bare.cluster.kubeconfig.read_text()}):
        line = "pulumi.up web prod --confirm organization/web/prod --allow cluster"
        assert "still CHANGE-ME" in bare.inv(line, env=env, expect=2).err
    assert not (bare.backend / ".pulumi" / "stacks" / "web").exists()


def test_finds_projects_of_any_kind_and_no_others(empty):
    project(empty, "infra/web", "web", {"no": {}, "1.10": {}, "sample": {}, "dev.example": {}})
    project(empty, ".infra/hidden", "hidden", {"prod": {}, "sample.prod": {}})
    project(empty, "api/.pulumi", "api", {"prod": {}})
    empty.write(".worktrees/other/.git", "gitdir: elsewhere")
    project(empty, "legacy/web", "web", {"prod": {}})
    project(empty, "infra/web/dns", "010", {"prod": {}}, uses="pulumi-aws")
    empty.write("node/Pulumi.json", json.dumps({"name": "node", "runtime": {"name": "nodejs"}}))
    empty.write("node/Pulumi.qa.json", "{}")
    empty.write("node/package.json", '{"dependencies": {"@pulumi/kubernetes": "4"}}')
    empty.write("Pulumi.yml", "\ufeffname: top\r\nruntime: go\r\nstackConfigDir: stacks\r\n")
    empty.write("stacks/Pulumi.dev.yml", "")
    for folder in ("node/node_modules/x", ".cache/x", ".worktrees/other/x", "env/lib/x", "build/x"):
        project(empty, folder, "stray")
    empty.write("env/pyvenv.cfg", "")
    empty.write("broken/Pulumi.yaml", "name: [")
    project(empty, "template", "${PROJECT}")
    empty.write(".gitignore", "build/\n")
    empty.commit()

    ran = init(empty)

    stacks = {str(each.ref): each for each in loaded(empty).all_stacks()}
    assert {
        ref: (str(each.directory.relative_to(empty.root)), bool(each.cluster)) for ref, each in stacks.items()
    } == {
        "top/dev": (".", True),
        "hidden/prod": (".infra/hidden", True),
        "api/prod": ("api/.pulumi", True),
        "infra-web/no": ("infra/web", True),
        "infra-web/1.10": ("infra/web", True),
        "010/prod": ("infra/web/dns", False),
        "legacy-web/prod": ("legacy/web", True),
        "node/qa": ("node", True),
    }
    assert all(each.protected for each in stacks.values()), "the backend has never heard of them"
    assert stacks["top/dev"].cluster.context == "CHANGE-ME", "nothing shows what it deploys"
    assert (ran.err.count("Left out a project"), ran.err.count("for a sample")) == (2, 3)
    assert not empty.backend.exists()


def test_takes_over_each_placement_without_secrets_or_local_paths(empty):
    outside = empty.home / "eu.yaml"
    outside.write_text(kubeconfig("arn:aws:eks:eu:1:cluster/eu", "from-context"))
    empty.write("web/clusters/qa.yaml", kubeconfig("qa"))
    (empty.home / ".kube" / "config").write_text(kubeconfig("mine"))
    stacks = {
        "named": {"kubernetes:context": "no", "kubernetes:namespace": "123"},
        "outside": {"kubernetes:kubeconfig": str(outside)},
        "inside": {"kubernetes:kubeconfig": "clusters/qa.yaml"},
        "inline": {"kubernetes:kubeconfig": kubeconfig("theirs")},
        "secret": {"kubernetes:kubeconfig": {"secure": SECRET}},
        "elsewhere": {"kubernetes:kubeconfig": "/home/colleague/config"},
    }
    project(empty, "web", "web", stacks)

    ran = init(empty)

    found = {each.stage: each for each in loaded(empty).all_stacks()}
    assert {
        stage: (each.cluster.context, each.cluster.kubeconfig, each.namespace)
        for stage, each in found.items()
    } == {
        "named": ("no", None, "123"),
        "outside": ("arn:aws:eks:eu:1:cluster/eu", outside, "from-context"),
        "inside": ("qa", empty.root / "web/clusters/qa.yaml", None),
        "inline": ("mine", None, None),
        "elsewhere": ("CHANGE-ME", None, None),
        "secret": ("CHANGE-ME", None, None),
    }
    assert found["outside"].cluster.server == SERVER
    assert {each["stage"] for each in ran.json["stacks"] if each["open"]} == {"secret", "elsewhere"}
    text = (empty.root / "stacks.yaml").read_text()
    assert str(empty.root.parent) not in text and "colleague" not in text
    assert SECRET not in text + ran.text


def test_pulumi_is_not_run_for_a_cloud_that_nobody_is_logged_in_to(bare):
    bare.write("pulumi/app/Pulumi.prod.yaml", "")
    spy = bare.write("bin/pulumi", f"#!/bin/sh\ntouch {bare.root}/ran\nexit 1\n")
    spy.chmod(0o755)

    ran = init(bare, env={"PULUMI_BACKEND_URL": None, "PATH": f"{spy.parent}:{bare.environ['PATH']}"})

    assert not (bare.root / "ran").exists()
    assert "not logged in to Pulumi Cloud" in ran.err and "org:" in ran.err
    assert loaded(bare).resolve("app", "prod").protected


def test_dry_prints_the_files_and_writes_none(bare):
    before = bare.snapshot()
    printed = bare.run("invoke-pulumi", "--write-pyc", "--dry", "init").out
    assert bare.snapshot() == before
    init(bare)
    assert (bare.root / "stacks.yaml").read_text() in printed
    assert "from tasklib import ns" in printed


def test_overwrites_nothing_and_is_safe_to_repeat(bare):
    tasks = bare.write("tasks.py", "# ours\n")
    (bare.root / ".gitignore").write_bytes(b"caf\xe9\r\n*.log")

    said = init(bare).err
    assert "from tasklib import ns" in said and "then run: invoke-pulumi doctor" in said
    assert tasks.read_text() == "# ours\n"
    assert (bare.root / ".gitignore").read_bytes() == b"caf\xe9\r\n*.log\r\nstacks.local.yaml\r\n"

    bare.write("stacks.yaml", "edited: [")
    before = bare.snapshot()
    assert {each["action"] for each in init(bare).json["files"]} == {"keep"}
    assert "covers this folder" in init(bare, cwd=bare.directory(), expect=2).err
    assert bare.snapshot() == before


def test_an_empty_repository_gets_a_starter_that_works_once_filled_in(empty):
    assert "No Pulumi project was found" in empty.run("invoke-pulumi", "--write-pyc", "init").out
    file = empty.root / "stacks.yaml"
    assert loaded(empty).projects == ()
    file.write_text(file.read_text().replace("  # web:", "  web:").replace("  # prod:", "  prod:"))
    project(empty, "pulumi/web", "web")
    assert empty.inv("pulumi.name web prod").out == "organization/web/prod\n"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text(st.characters(codec="utf-8"), min_size=1) | st.sampled_from(["no", "1.10", "Null", "~", "a: b"])
)
def test_any_name_stays_text(name):
    assert yaml.safe_load(f"key: {scalar(name)}  # comment") == {"key": name}
