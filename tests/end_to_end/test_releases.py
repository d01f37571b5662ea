"""Releases are recorded, listed, rolled back and promoted, by the real `inv`."""

import json
import signal
import sysconfig
from zipfile import ZipFile

import pytest
import yaml
from support import manifests
from support.clusters import eventually
from support.resources import NEVER_PLACED, config_map, deployment, resource
from support.stages import add_projects, by_project
from support.tcp_proxy import TcpProxy
from support.terminal import Terminal

pytestmark = pytest.mark.slow

HEALTHY = config_map("healthy", metadata={"name": "healthy"})
UNAWAITED = {"pulumi.com/skipAwait": "true"}


def page(text):
    return config_map("page", {"text": text})


def shown(repo):
    (text,) = (
        each["data"]["text"] for name, each in repo.live("configmap").items() if name.startswith("page")
    )
    return text


def history(repo, *fields):
    releases = repo.inv("pulumi.history app dev --json").json["releases"]
    return [tuple(each[name] for name in fields) for each in releases]


def git(repo, *arguments):
    return repo.run("git", *arguments).out.strip()


def record_name(repo):
    names = (each["metadata"]["name"] for each in repo.cluster.list("configmap", repo.namespace))
    return next(name for name in names if name.startswith("invoke-pulumi-releases-"))


def edit_record(repo, edit):
    name = record_name(repo)
    record = json.loads(repo.cluster.get("configmap", name, repo.namespace)["data"]["record.json"])
    edit(record)
    repo.cluster.patch("configmap", name, repo.namespace, {"data": {"record.json": json.dumps(record)}})


def status(repo, *fields, **options):
    (row,) = repo.inv("stacks.status --json", **options).json["stacks"]
    return tuple(row[name] for name in fields)


def release(repo, version, *resources, flags="", **options):
    """Commits a program, bumps the version without committing that, and deploys."""
    repo.declare(*resources)
    repo.commit()
    repo.inv("pulumi.bump app dev --version", version)
    return repo.inv(f"pulumi.up app dev --json {flags}", **options)


@pytest.mark.pulumi_version
def test_a_rollback_restores_program_and_config_but_no_secret(repo):
    repo.configure(backend="file://.state")
    repo.write(".gitignore", ".state\n")
    for key in ("password", "db.password"):
        repo.inv(f"pulumi.set app dev {key} --secret", stdin="the first password")
    repo.call("pulumi.set app dev db.host old-host")
    repo.call("pulumi.set app dev db.options --value=--old")
    repo.call("pulumi.set app dev tier basic")
    release(repo, "1", page("one"))
    first = git(repo, "rev-parse", "HEAD")
    release(repo, "2", page("two"))
    repo.inv("pulumi.up app dev")
    repo.inv("pulumi.refresh app dev")
    for key in ("password", "db.password"):
        repo.inv(f"pulumi.set app dev {key} --secret", stdin="the rotated password")
    settings = yaml.safe_load(repo.stack_file().read_text())
    db = {"host": "new-host", "pool": 5, "password": settings["config"]["app:db"]["password"]}
    settings["config"] |= {"app:db": db, "app:tier": "gold"}
    repo.stack_file().write_text(yaml.safe_dump(settings))
    release(repo, "3", page("three"))
    repo.write("pulumi/app/resources.json", "half an edit")
    before = repo.stack_file().read_text(), git(repo, "status", "--porcelain=v2", "--branch")

    assert repo.inv("pulumi.rollback app dev --json").json["rolled_back_to"] == 2
    assert shown(repo) == "two"
    again = repo.inv("pulumi.rollback app dev --json")

    assert (shown(repo), again.json["rolled_back_to"]) == ("one", 1)
    outputs = repo.inv("pulumi.output app dev --json --show-secrets").json["outputs"]
    assert (outputs["version"], outputs["password"]) == ("1", "the rotated password")
    assert json.loads(outputs["db"]) == {
        "host": "old-host",
        "options": "--old",
        "password": "the rotated password",
    }
    assert (repo.stack_file().read_text(), git(repo, "status", "--porcelain=v2", "--branch")) == before
    assert list(repo.tmp.glob("invoke-pulumi-run-*")) == []
    assert history(repo, "number", "version", "dirty", "verdict", "rolled_back_to") == [
        *((5, "1", False, "ready", 1), (4, "2", False, "ready", 2)),
        *((number, str(number), False, "ready", None) for number in (3, 2, 1)),
    ]
    assert first[:8] in repo.inv("pulumi.history app dev").out.splitlines()[1]
    assert "no earlier release" in repo.inv("pulumi.rollback app dev", expect=4).err
    assert "no release 9" in repo.inv("pulumi.rollback app dev --to 9", expect=2).err
    assert "password" not in str(repo.cluster.get("configmap", record_name(repo), repo.namespace))

    assert "changes that are not committed" in again.err and "the config key db.host" in again.err
    assert again.json["undo"] == []


def test_a_failed_up_rolls_itself_back(backend_repo):
    repo = backend_repo
    repo.configure(ready=[{"resource": "configmap/healthy"}], timeout="2s", rollback_on_failure=True)
    assert "no ready release to return to" in release(repo, "1", page("one"), HEALTHY).err

    failed = release(repo, "2", page("two"), expect=5)

    assert (failed.json["rolled_back_to"], failed.json["rollback"]["ok"]) == (1, True)
    assert [each["resource"] for each in failed.json["readiness"] if each["status"] != "ready"] == [
        "configmap/healthy"
    ]
    assert (shown(repo), failed.json["outputs"]["version"]) == ("one", "1")
    assert history(repo, "version", "verdict") == [("1", "ready"), ("2", "not-ready"), ("1", "ready")]
    assert failed.json["error"]["commands"] == [["inv", "pulumi.up", "app", "dev"]]
    assert status(repo, "version", "verdict", "ready") == ("1", "ready", True)


def test_a_shallow_clone_rolls_back_under_todays_guards(repo):
    claim = resource("v1", "PersistentVolumeClaim", "data", manifests.claim("data", "absent"))
    claim["inputs"]["metadata"]["annotations"] = UNAWAITED
    repo.configure(ready=[{"resource": "configmap/healthy"}], timeout="2s")
    release(repo, "1", page("one"), HEALTHY)
    repo.declare(page("two"))
    repo.commit()
    clone = repo.root.with_name("clone")
    git(repo, "clone", "--quiet", "--depth=1", repo.root.as_uri(), clone)
    repo.root = clone

    failed = by_project(repo.inv("stacks.up dev --rollback-on-failure --json", expect=5))["app"]
    assert (failed["rolled_back_to"], shown(repo)) == (1, "one")

    release(repo, "3", page("three"), HEALTHY, claim, flags="--no-verify")
    repo.configure(protected=True, keep=["pvc/data"])
    assert "--confirm" in repo.inv("pulumi.rollback app dev", expect=4).err
    repo.inv("pulumi.rollback app dev --confirm dev")
    assert shown(repo) == "one" and "data" in repo.live("pvc")


def write_wheel(folder, name, version):
    """Whoever installs it can also import what the tests can, so that no registry is needed."""
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.pth", sysconfig.get_path("purelib"))
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


def test_a_rollback_installs_the_old_dependencies_elsewhere(repo):
    for name, version in (("greeting", 1), ("greeting", 2), ("wheel", 1), ("setuptools", 1)):
        write_wheel(repo.home, name, version)
    repo.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(repo.home)}
    (repo.directory() / "pip.py").unlink()
    repo.write(".gitignore", "venv\n")
    repo.write("pulumi/app/Pulumi.yaml", "name: app\nruntime: {name: python, options: {virtualenv: venv}}\n")
    program = "import importlib.metadata as m, pulumi\npulumi.export('greeting', m.version('greeting'))\n"
    repo.write("pulumi/app/__main__.py", program)
    for version in ("1", "2"):
        repo.write("pulumi/app/requirements.txt", f"greeting=={version}\n")
        repo.inv("pulumi.install app dev")
        assert release(repo, version).json["outputs"] == {"greeting": version}

    assert repo.inv("pulumi.rollback app dev --json").json["outputs"] == {"greeting": "1"}
    assert [each.name for each in repo.directory().glob("venv/**/greeting-*")] == ["greeting-2.dist-info"]


def test_an_interrupt_starts_no_rollback(repo):
    release(repo, "1", page("one"))
    repo.declare(page("one"), deployment("web", pod=NEVER_PLACED))
    up = repo.start("pulumi.up app dev --rollback-on-failure --no-fail-fast")
    eventually(lambda: repo.live("deployment"), timeout=120)
    up.send_signal(signal.SIGINT)
    output = up.communicate(timeout=120)[0]

    assert up.returncode == 130, output
    assert history(repo, "number", "verdict") == [(2, "failed"), (1, "ready")]


def test_a_dirty_release_gives_back_only_its_config(repo):
    repo.commit()
    repo.declare(page("uncommitted"))
    repo.inv("pulumi.up app dev --config version=1")
    repo.configure(ready=[{"resource": "configmap/healthy"}], timeout="1s")

    failed = repo.inv("pulumi.up app dev --config version=2 --json", expect=5)
    assert "rollback_command" not in failed.json
    assert "is not-ready" in repo.inv("pulumi.output app dev").err
    assert "(not-ready)" in repo.inv("stacks.list").out

    twice = repo.inv("pulumi.up app dev --config version=2 --rollback-on-failure --json", expect=5)
    assert "cannot be rolled back" in twice.err
    assert (twice.json["rolled_back_to"], twice.json["rollback"]["ok"]) == (None, False)
    assert "uncommitted changes" in twice.json["rollback"]["error"]["message"]

    repo.declare(page("mended"), HEALTHY)
    repo.follow(repo.inv("pulumi.rollback app dev --json", expect=4))
    assert (shown(repo), repo.inv("pulumi.output app dev --key version").text) == ("mended", "1\n")

    repo.cluster.patch("configmap", record_name(repo), repo.namespace, {"data": {"record.json": "{"}})
    repo.pulumi("up --yes --skip-preview --config version=plain")
    assert history(repo, "number", "version", "verdict") == [
        (4, "plain", None),
        (3, "1", None),
        (2, "2", None),
        (1, "1", None),
    ]
    (row,) = repo.inv("stacks.status --json").json["stacks"]
    assert (row["version"], row["ready"]) == ("plain", True)


def test_the_record_guards_against_an_old_checkout_and_another_backend(repo, tmp_path):
    repo.commit()
    release(repo, "1", page("one"), env={"GITHUB_ACTOR": "alice"})
    git(repo, "checkout", "--quiet", "--detach", "HEAD~")
    edit_record(repo, lambda record: record["releases"][-1].update(commit=git(repo, "rev-parse", "HEAD")))

    repo.configure(deploy_from="main")
    assert "deployed by alice at" in repo.inv("pulumi.up app dev", expect=4).err
    other = {"PULUMI_BACKEND_URL": (tmp_path / "other").as_uri()}
    refused = repo.inv("pulumi.up app dev", env=other, expect=4).err
    assert str(repo.backend) in refused and "--allow backend" in refused
    assert shown(repo) == "one"

    repo.configure(deploy_from=None)
    repo.pulumi("refresh --yes --skip-preview")  # The record is now older than state, so history is asked.
    assert "runs commit" in repo.inv("pulumi.up app dev", expect=4).err
    removed = repo.inv("pulumi.destroy app dev --yes --remove --json").json["removed"]
    assert f"Namespace/{repo.namespace}" in removed


def test_without_a_cluster_history_tells_of_an_old_checkout(repo):
    repo.configure(cluster="none")
    repo.commit()
    repo.write("later.txt", "")
    release(repo, "1", env={"GITHUB_ACTOR": "alice"})
    git(repo, "checkout", "--quiet", "--detach", "HEAD~")
    assert "deployed by alice at" in repo.inv("pulumi.up app dev").err


@pytest.mark.pulumi_version
def test_status_sees_past_a_record_that_is_edited_or_out_of_date(repo):
    release(repo, "1", HEALTHY)
    calls = repo.home / "calls"
    spy = repo.write("spy/pulumi", f'#!/bin/sh\necho $1 $2 >>{calls}\nPATH=${{PATH#*:}} exec pulumi "$@"\n')
    spy.chmod(0o755)
    assert status(repo, "ready", env={"PATH": f"{spy.parent}:{repo.environ['PATH']}"}) == (True,)
    assert calls.read_text() == "stack ls\n"

    repo.cluster.delete("configmap", "healthy", repo.namespace)
    no_backend = {"PULUMI_BACKEND_URL": "http://127.0.0.1:1"}
    repo.configure(org="organization")
    assert status(repo, "version", "not_ready", env=no_backend) == ("1", ["ConfigMap/healthy"])
    record = repo.cluster.get("configmap", record_name(repo), repo.namespace)["data"]
    edit_record(repo, lambda record: record["last_run"].update(objects=[]))
    assert status(repo, "version", "verdict", "ready") == ("1", "ready", False)

    repo.cluster.patch("configmap", record_name(repo), repo.namespace, {"data": record})
    repo.declare(config_map("other", metadata={"name": "other"}))
    repo.pulumi("up --yes --skip-preview --config version=plain")
    repo.cluster.delete("configmap", "other", repo.namespace)
    assert status(repo, "version", "verdict", "not_ready") == ("plain", None, ["ConfigMap/other"])


def test_a_cluster_that_is_silent_or_wants_a_login_costs_only_the_verdict(repo):
    repo.inv("pulumi.up app dev --config version=1")
    answers = {line: repo.inv(line).out for line in ("pulumi.output app dev", "stacks.list")}
    file, marker = repo.home / ".kube" / "config", repo.home / "plugin"
    kubeconfig = yaml.safe_load(file.read_text())
    (cluster,), (user,) = kubeconfig["clusters"], kubeconfig["users"]

    with TcpProxy(repo.cluster) as proxy:
        proxy.silence()
        cluster["cluster"]["server"] = proxy.url
        file.write_text(yaml.safe_dump(kubeconfig))
        assert repo.inv("stacks.list").out == answers["stacks.list"]

    login = f"echo $$ $BROWSER >{marker}; echo Password: >&2; echo Password: >/dev/tty; exec sleep 600"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", login]}
    user["user"] = {"exec": plugin | {"interactiveMode": "IfAvailable"}}
    file.write_text(yaml.safe_dump(kubeconfig))
    terminal = Terminal(repo, "pulumi.output app dev")
    assert (terminal.finish(), terminal.text.split()) == (0, answers["pulumi.output app dev"].split())
    pid, browser = marker.read_text().split()
    assert browser == "false"
    eventually(lambda: repo.run("ps", "-o", "stat=", "-p", pid, expect=None).out[:1] in ("", "Z"))


def test_a_record_that_cannot_be_written_only_warns(repo):
    repo.configure(namespace=f"{repo.namespace}-absent", service_account=None, bootstrap="manual")
    assert "could not be recorded" in repo.inv("pulumi.up app dev").err

    repo.configure(releases=False)
    assert "record" not in repo.inv("pulumi.up app dev").err
    assert history(repo, "number", "verdict") == [(1, None)]


def test_a_ready_version_is_promoted(repo):
    repo.config["stages"]["prod"] = {"cluster": "main", "bootstrap": "auto", "protected": True}
    repo.configure(namespace=f"{repo.namespace}-{{stage}}", promote=["image"])
    repo.inv("pulumi.set app dev image --type json", '{"port": 80}')
    repo.inv("pulumi.set app dev token --secret", stdin="only at dev")
    release(repo, "1.10", HEALTHY)
    repo.inv("pulumi.bump app dev --version never-deployed")
    repo.write("pulumi/app/Pulumi.prod.yaml", text := "config:\n  # Kept.\n  app:version: '1.9'\n")
    repo.write("pulumi/app/later.py", "")
    repo.commit()
    confirmed = ("pulumi.promote app dev prod --json --confirm", repo.name(stage="prod"))

    assert "would copy version, image" in repo.inv("--dry pulumi.promote app dev prod").out
    repo.configure(deploy_from="other")
    repo.inv(*confirmed, expect=4)
    assert repo.stack_file(stage="prod").read_text() == text
    repo.configure(deploy_from=None)
    promoted = repo.inv(*confirmed)

    assert promoted.json["outputs"] == {"version": "1.10", "image": '{"port":80}'}
    assert "program here differs" in promoted.err and "lacks config that app/dev has: token" in promoted.err
    assert "# Kept." in repo.stack_file(stage="prod").read_text()
    compared = repo.inv("pulumi.compare app dev prod --json").json
    assert compared["config"] == [
        {"key": "token", "values": ["[secret]", None]},
        {"key": "version", "values": ["never-deployed", "1.10"]},
    ]
    assert [each["only_in"] for each in compared["commits"]] == ["prod"]
    assert "Only in prod:" in repo.inv("pulumi.compare app dev prod").out

    repo.cluster.delete("configmap", "healthy", f"{repo.namespace}-dev")
    assert "is not ready" in repo.inv(*confirmed, expect=4).err
    repo.config["clusters"]["down"] = {"context": "no-such-context"}
    repo.config["stages"]["far"] = {"cluster": "down"}
    repo.save()
    status = repo.inv("stacks.status --json", env={"PULUMI_CONFIG_PASSPHRASE": None}).json["stacks"]
    assert {each["stage"]: (each["version"], each["ready"], bool(each["error"])) for each in status} == {
        "dev": ("1.10", False, False),
        "far": (None, None, True),
        "prod": ("1.10", True, False),
    }
    assert "1.10, NOT READY" in repo.inv("stacks.status").out


def test_only_a_version_that_really_runs_is_promoted(repo):
    def web(version):
        image = {"image": f"localhost/web:{version}"}
        return deployment("web", container=image, metadata={"name": "web", "annotations": UNAWAITED})

    repo.config["stages"]["prod"] = {"cluster": "main", "bootstrap": "auto"}
    repo.configure(namespace=f"{repo.namespace}-{{stage}}", version_key="image.tag")
    repo.inv("pulumi.set app dev image.token --secret", stdin="only at dev")
    release(repo, "v1", HEALTHY, web("v1"))
    release(repo, "v2", HEALTHY, web("v2"), flags="--target healthy")
    assert "only in part" in repo.inv("pulumi.promote app dev prod", expect=4).err

    repo.inv("pulumi.up app dev --no-verify")
    promoted = repo.inv("pulumi.promote app dev prod --json")
    assert promoted.json["outputs"] == {"image": '{"tag":"v2"}'}
    assert "app/dev has: image.token" in promoted.err
    assert history(repo, "version", "verdict")[0] == ("v2", "unverified")

    undone = {"spec": {"template": web("v1")["inputs"]["spec"]["template"]}}
    repo.cluster.patch("deployment", "web", f"{repo.namespace}-dev", undone)
    assert "has the image localhost/web:v1" in repo.inv("pulumi.promote app dev prod", expect=4).err


def test_only_what_changed_is_deployed(repo):
    def unchanged():
        stacks = by_project(repo.inv("stacks.up dev --skip-unchanged --json"))
        assert all(each["readiness"] for each in stacks.values())
        return {project for project, each in stacks.items() if each["unchanged"]}

    add_projects(repo, base=[], web=["base"])
    repo.inv("stacks.up dev")
    written = repo.state("web")["manifest"]
    assert unchanged() == {"base", "web"} and repo.state("web")["manifest"] == written

    repo.inv("pulumi.bump base dev --version 2")
    assert unchanged() == set()
    repo.write("pulumi/base/comment.py", "")
    assert unchanged() == {"web"}
    repo.pulumi("refresh --yes --skip-preview", project="web")
    assert unchanged() == {"base"}


def test_a_rollback_whose_program_lacks_generated_files_is_refused(repo):
    program = repo.directory() / "__main__.py"
    reading = 'json.loads(Path("resources.json").read_text())'
    globbing = '[each for file in Path("rendered").glob("*") for each in json.loads(file.read_text())]'
    program.write_text(program.read_text().replace(reading, globbing))
    repo.write(".gitignore", "rendered\n")
    for version in ("1", "2"):
        repo.write("pulumi/app/rendered/all.json", json.dumps([page(version)]))
        release(repo, version)

    assert "ConfigMap/page is missing" in repo.inv("pulumi.rollback app dev", expect=4).err
    assert shown(repo) == "2"


def test_a_rollback_of_config_alone_gives_the_commands_that_put_it_back(repo):
    repo.declare(page("one"))
    repo.commit()
    for version in ("1", "2"):
        repo.call("pulumi.bump app dev --version", version)
        repo.call("pulumi.set app dev", f"only-in-{version}", "yes")
        repo.inv("pulumi.up app dev")
    ran = repo.inv("pulumi.rollback app dev --json")
    for command in ran.json["undo"]:
        repo.run(*command)
    assert repo.inv("pulumi.up app dev --json").json["outputs"] == {"version": "1", "only-in-1": "yes"}
