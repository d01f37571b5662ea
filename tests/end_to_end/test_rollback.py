"""A rollback restores its release, or it changes nothing. The pods really run."""

import json
import re
import shutil
import signal

import pytest
import yaml
from support import manifests
from support.clusters import eventually
from support.gates import add_gates, paused
from support.guarded import point_context
from support.relay import Relay
from support.resources import config_map, deployment, helm_release, resource

pytestmark = pytest.mark.slow
UP, ROLLBACK = "pulumi.up app dev --json", "pulumi.rollback app dev --json"
WORKS = "touch /up; exec sleep 9999"
PROBED = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}


def web(version, script=WORKS, **options):
    return deployment(
        "web", script, container=PROBED, annotations={"version": version}, metadata={"name": "web"}, **options
    )


def running(repo):
    return repo.live("deployment")["web"]["spec"]["template"]["metadata"]["annotations"]["version"]


def migrate(version, name="migrate", **options):
    spec = manifests.job("migrate", f"echo {version}")["spec"]
    return resource(
        "batch/v1", "Job", name, {"metadata": {"name": f"job-{version}"}, "spec": spec}, **options
    )


def release(repo, *resources, flags=(), **options):
    repo.declare(*resources)
    repo.commit()
    return repo.inv(UP, *flags, **options)


def said(ran):
    return f"{ran.json['error']['message']} {ran.json['error']['hint']}"


@pytest.fixture
def storage(live_repo, tmp_path):
    """Gives a storage class whose claims may grow, with two volumes."""
    cluster, name = live_repo.cluster, live_repo.namespace
    body = {"provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": True}
    cluster.create(manifests.manifest("storage.k8s.io/v1", "StorageClass", name, **body))
    for number in range(2):
        volume = manifests.volume(f"{name}-{number}", tmp_path / str(number))
        volume["spec"]["storageClassName"] = name
        cluster.create(volume)
    yield name
    for kind, made in (("storageclass", name), ("pv", f"{name}-0"), ("pv", f"{name}-1")):
        cluster.delete(kind, made)


def claim(name, storage_class, size="1Mi"):
    made = manifests.claim(name, storage_class)
    made["spec"]["resources"]["requests"]["storage"] = size
    return made


def test_it_passes_over_the_same_release_and_then_sticks(live_repo):
    repo = live_repo
    repo.configure(fail_after="1s")
    release(repo, web("1"), config_map("page"))
    release(repo, web("2"), config_map("page"))
    repo.write("pulumi/app/README.md", "Only words.")
    release(repo, web("2"), config_map("page"), flags=("--replace", "page"))

    ran = repo.inv(ROLLBACK)
    assert (ran.json["rolled_back_to"], running(repo), ran.json["running"]["number"]) == (1, "1", 4)
    assert ran.json["undo"] == [] and "the commit " in ran.err

    ran = release(repo, web("2"), config_map("page"), config_map("later"), expect=4)
    assert "Release 3 was rolled back" in said(ran) and "--allow revision" in said(ran)
    assert ran.json["running"]["number"] == 4 and "rollback_command" not in ran.json
    renamed = web("3", aliases=["urn:pulumi:dev::app::kubernetes:apps/v1:Deployment::web"]) | {
        "name": "front"
    }
    release(repo, renamed, config_map("page"))
    uids = repo.uids("deployment")
    repo.follow(repo.inv(ROLLBACK, expect=4))
    assert (running(repo), repo.uids("deployment")) == ("1", uids)
    release(repo, web("3.1"), config_map("page"))

    # After an automatic rollback, the same release may be tried again.
    ran = release(repo, web("4", "exit 1"), config_map("page"), flags=["--rollback-on-failure"], expect=5)
    assert (ran.json["rolled_back_to"], running(repo)) == (7, "3.1")
    assert repo.inv("pulumi.diff app dev").err.count("rolled back") == 0


def test_it_takes_the_checkouts_library_and_refuses_a_program_that_is_not_the_release(live_repo):
    def use_library(version):
        repo.write("lib/shared.py", f"VERSION = {version!r}\n")
        return release(repo, web("LIBRARY"), env=library)

    repo, program = live_repo, live_repo.directory() / "__main__.py"
    library = {"PYTHONPATH": repo.root / "lib", "PYTHONDONTWRITEBYTECODE": "1"}
    reading = 'Path("resources.json").read_text()'
    program.write_text(
        "import shared\n"
        + program.read_text().replace(reading, f'{reading}.replace("LIBRARY", shared.VERSION)')
    )
    use_library("1")
    use_library("2")

    outside = repo.home / "installed"
    outside.mkdir()
    (outside / "shared.py").write_text("VERSION = '3'\n")
    ran = repo.inv(ROLLBACK, env={"PYTHONPATH": outside}, expect=4)
    assert "Deployment/web has other inputs" in said(ran) and running(repo) == "2"
    repo.inv(ROLLBACK, env=library)
    assert running(repo) == "1"


def test_a_wrong_secret_is_named_and_no_old_one_comes_back(live_repo):
    def set_secret(key, value):
        repo.inv(f"pulumi.set app dev {key} --secret", stdin=value)

    repo = live_repo
    repo.call("pulumi.set app dev db.key committed-as-plain")
    repo.call("pulumi.set app dev ids --type json", '{"id": 123456789012345678}')
    repo.declare(web("1"))
    repo.commit()
    set_secret("db.password", "the first password")
    set_secret("db.key", "secret only later")
    repo.inv(UP)
    set_secret("db.password", "a wrong password")
    repo.inv(UP)
    ran = repo.inv(ROLLBACK, expect=4)
    assert "Nothing can be restored" in said(ran) and "db.password" in said(ran)

    repo.pulumi("config rm --path db.key")
    repo.call("pulumi.set app dev ids.id 5")
    release(repo, web("2"))
    ran = repo.inv(ROLLBACK, "--to", "1")
    assert ran.json["outputs"]["ids"] == '{"id":123456789012345678}'
    history = repo.pulumi("stack history --json").out
    assert "secret only later" not in ran.text + history + str(repo.cluster.list("configmap", repo.namespace))


@pytest.mark.pulumi_version
def test_it_leaves_data_and_a_finished_job_alone_and_restores_the_rest(live_repo, storage):
    def disk(name, size):
        return resource("v1", "PersistentVolumeClaim", name, claim(name, storage, size))

    repo = live_repo
    release(repo, disk("files", "1Ki"), migrate("1"), web("1", depends_on=["migrate"]), config_map("page"))
    repo.cluster.patch("pvc", "files", repo.namespace, {"metadata": {"labels": {"seen": "yes"}}})
    newer = (
        disk("newer", "1Ki"),
        migrate("2"),
        web("2", depends_on=["migrate"]),
        config_map("page", {"key": "two"}),
    )
    guarded = resource("v1", "Secret", "guarded", {"metadata": {}}, protect=True)
    release(repo, disk("files", "1Ki"), *newer, guarded)
    before = repo.uids("pvc"), repo.uids("job")

    repo.inv(ROLLBACK, "--exclude", "deploy/web")
    assert running(repo) == "2" and [page["data"] for page in repo.live("configmap").values()] == [
        {"key": "value"}
    ]
    ran = repo.inv(ROLLBACK)
    assert (running(repo), ran.json["verdict"]) == ("1", "ready")
    assert set(ran.json["left_alone"]) == {"PersistentVolumeClaim/newer", "Job/migrate", "Secret/guarded"}
    assert (repo.uids("pvc"), repo.uids("job")) == before and "/newer" in str(repo.state())

    release(
        repo,
        disk("files", "2Ki"),
        newer[0],
        guarded,
        migrate("3", "third"),
        web("3", depends_on=["third"]),
        flags=("--allow", "data"),
    )
    ran = repo.inv(ROLLBACK, "--rerun-jobs")
    assert running(repo) == "1" and "PersistentVolumeClaim/files" in ran.json["left_alone"]
    assert "echo 1" in str(repo.live("job")) and repo.uids("job") != before[1]


@pytest.mark.pulumi_version
def test_a_job_that_is_named_after_its_version_is_not_run_again_either(live_repo):
    def deploy(version):
        job, script = f"db:jobs/migrate-{version}", f"script-{version}"
        needs = [config_map(script), config_map("page", {"key": version}, {"name": "page"})]
        release(
            repo, *needs, migrate(version, job, depends_on=[script, "page"]), web(version, depends_on=[job])
        )

    repo = live_repo
    deploy("1")
    deploy("2")
    before = repo.uids("job")
    ran = repo.inv(ROLLBACK)
    assert (running(repo), repo.live("configmap")["page"]["data"]) == ("1", {"key": "1"})
    assert (ran.json["verdict"], repo.uids("job")) == ("ready", before)
    assert "migrate-2" in str(repo.state()) and "migrate-1" not in str(repo.state())

    # Without a newer Job, nothing can stand in for the old one.
    release(repo, web("3"))
    assert repo.live("job") == {} and repo.live("configmap") == {}
    assert "--rerun-jobs" in said(repo.inv(ROLLBACK, "--to", "1", expect=4))


def test_a_claim_that_has_grown_inside_a_helm_release_gets_commands_that_work(live_repo, storage):
    def deploy(version, size):
        objects = claim("data", storage, "SIZE"), manifests.config_map("page", version=version)
        repo.write("pulumi/app/chart/Chart.yaml", f"{{apiVersion: v2, name: chart, version: 1.0.{version}}}")
        repo.write(
            "pulumi/app/chart/templates/all.yaml",
            yaml.safe_dump_all(objects).replace("SIZE", "{{ .Values.size }}"),
        )
        release(
            repo,
            helm_release("site", "chart", values={"size": "CONFIGURED"}),
            flags=("--config", f"size={size}"),
        )

    repo, program = live_repo, live_repo.directory() / "__main__.py"
    reading = 'Path("resources.json").read_text()'
    program.write_text(
        program.read_text().replace(reading, f'{reading}.replace("CONFIGURED", pulumi.Config().get("size"))')
    )
    deploy("1", "1Mi")
    deploy("2", "2Mi")
    repo.follow(repo.inv(ROLLBACK, expect=1))
    assert repo.live("configmap")["page"]["data"] == {"version": "1"}


def test_an_old_helm_hook_that_fails_is_named_and_the_rest_can_be_restored(live_repo):
    def deploy(version, script):
        hook = manifests.job("migrate", script)
        hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-upgrade"}
        hook["spec"]["backoffLimit"] = 0
        repo.write("pulumi/app/chart/Chart.yaml", f"{{apiVersion: v2, name: chart, version: 1.0.{version}}}")
        objects = hook, manifests.config_map("page", version=version)
        repo.write("pulumi/app/chart/templates/all.yaml", yaml.safe_dump_all(objects))
        release(repo, helm_release("site", "chart"), web(version))

    repo = live_repo
    deploy("1", "exit 1")  # An install runs no upgrade hook.
    deploy("2", "true")
    ran = repo.inv(ROLLBACK, expect=1)
    assert "the old hook of Release/site ran again" in said(ran)
    assert repo.live("configmap")["page"]["data"] == {"version": "2"}
    ran = repo.inv(ROLLBACK, "--exclude", "site")
    assert (running(repo), ran.json["verdict"]) == ("1", "unverified")


def test_a_crashing_stateful_set_comes_back_by_a_rollback_or_a_fix(live_repo):
    def database(script):
        spec = manifests.workload("db", manifests.container(script, **PROBED), kind="StatefulSet")["spec"]
        return resource("apps/v1", "StatefulSet", "db", {"metadata": {"name": "db"}, "spec": spec})

    repo = live_repo
    repo.configure(fail_after="5s")
    release(repo, database(WORKS))
    ran = release(repo, database("exit 1"), flags=["--rollback-on-failure"], expect=5)
    assert ran.json["rollback"]["ok"] and any(
        "delete the unready pod db-0" in line for line in ran.json["actions"]
    )
    repo.inv(UP, expect=5)
    release(repo, database(f"true; {WORKS}"))


def test_the_next_step_works_after_an_interrupt_a_dirty_release_and_a_lost_commit(live_repo):
    repo = live_repo
    add_gates(repo)
    release(repo, web("1"))
    release(repo, web("2"))
    repo.run("git", "reset", "--quiet", "--soft", "HEAD~")
    repo.run("git", "reflog", "expire", "--expire=now", "--all")
    repo.run("git", "prune")
    repo.declare(web("3"))
    repo.inv(UP)
    release(repo, web("4"))

    ran = repo.inv(ROLLBACK, expect=4)
    assert "uncommitted changes" in said(ran) and ran.json["error"]["commands"][0][-2:] == ["--to", "1"]
    lost = repo.inv(ROLLBACK, "--to", "2", expect=4)
    assert "could not be fetched" in said(lost)
    (command,) = lost.json["error"]["commands"]
    with paused(repo, "after", *command[1:]) as run:
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130, run.printed
    assert (repo.inv(ROLLBACK).json["rolled_back_to"], running(repo)) == (1, "1")


def test_a_failed_smoke_test_fails_the_release_but_an_announcement_does_not(live_repo):
    repo = live_repo
    smoke_test = ["sh", "-c", "kubectl get deploy web -o yaml | grep -q 'version: good'"]
    repo.configure(hooks={"up": {"after": smoke_test, "on_success": ["false"]}})
    ran = release(repo, web("good"))
    assert ran.json["verdict"] == "ready" and "on_success hook" in ran.err
    ran = release(repo, web("bad"), expect=1)
    assert ran.json["verdict"] == "not-ready"
    ran = repo.inv(UP, "--skip-unchanged", "--rollback-on-failure", expect=1)
    assert (ran.json["rolled_back_to"], running(repo)) == (1, "good")


def test_the_next_step_works_after_kubectl_scale_and_a_cluster_that_is_down_is_said_to_be(live_repo):
    repo = live_repo
    release(repo, web("1"))
    release(repo, web("2"))
    repo.run("kubectl", "scale", "deploy/web", "--replicas=2", "--namespace", repo.namespace)
    ran = repo.inv(UP, "--refresh", expect=1)
    assert "rollback_command" not in ran.json
    repo.follow(repo.inv(ROLLBACK, expect=1))
    assert (running(repo), repo.live("deployment")["web"]["spec"]["replicas"]) == ("1", 1)

    repo.cluster.delete("deployment", "web", repo.namespace)
    hint = repo.inv(ROLLBACK, "--to", "2", expect=4).json["error"]["hint"]
    repo.run(*re.search(r"again: (.*)", hint)[1].split(), "--to", "2")
    assert running(repo) == "2"

    file = repo.home / ".kube" / "config"
    file.write_text(file.read_text().replace(repo.cluster.endpoint.server, "https://127.0.0.1:1"))
    repo.inv(ROLLBACK, expect=3)


def test_a_submodule_needs_no_remote_and_a_kill_leaves_pulumi_its_checkout(live_repo, tmp_path):
    def git(folder, *arguments):
        settings = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always")
        return repo.run("git", *(f for setting in settings for f in ("-c", setting)), *arguments, cwd=folder)

    def publish(folder, version):
        (folder / "resources.json").write_text(json.dumps([web(version)]))
        git(folder, "add", "--all")
        git(folder, "commit", "--message=Save")

    repo, remote = live_repo, tmp_path / "manifests"
    add_gates(repo)
    repo.environ["RESOURCES"] = "manifests/resources.json"
    repo.commit()
    git(tmp_path, "init", remote)
    publish(remote, "1")
    git(repo.root, "submodule", "add", remote, "pulumi/app/manifests")
    release(repo)
    publish(repo.directory() / "manifests", "2")
    release(repo)
    shutil.rmtree(remote)

    with paused(repo, "update", ROLLBACK) as run:
        run.kill()
        repo.inv("pulumi.history app dev")  # Each run sweeps away the folders that dead runs have left.
        assert list(repo.tmp.glob("*/*checkout/pulumi/app/manifests/resources.json"))
    eventually(lambda: not repo.locks())
    assert running(repo) == "1"

    ran = repo.inv(ROLLBACK, "--lock-timeout", "2m")
    assert (ran.json["rolled_back_to"], ran.json["verdict"], running(repo)) == (1, "ready", "1")
    assert len(git(repo.root, "worktree", "list").out.splitlines()) == 1
    assert list(repo.tmp.glob("*/*checkout")) == []


def test_an_automatic_rollback_outlasts_a_failing_record_and_says_when_the_server_is_down(
    live_repo, tmp_path
):
    repo, failing = live_repo, (UP, "--rollback-on-failure")
    add_gates(repo)
    repo.configure(fail_after="1s")
    repo.inv("kube.bootstrap app dev")
    path = f"/api/v1/namespaces/{repo.namespace}/serviceaccounts/deployer/token"
    token = repo.cluster.client.request("POST", path, {"spec": {}})["status"]["token"]
    repo.configure(bootstrap="manual")
    with Relay(repo.cluster, tmp_path).start() as relay:
        point_context(repo, relay.entry, {"token": token})
        release(repo, web("1"))

        relay.fails = lambda request: b'"record.json"' in request.body and b"not-ready" in request.body
        ran = release(repo, web("2", "exit 1"), flags=failing[1:], expect=5)
        assert "could not be recorded" in ran.err
        assert (ran.json["rolled_back_to"], running(repo)) == (1, "1")

        relay.fails = lambda request: False
        repo.declare(web("3", "exit 1"))
        repo.commit()
        with paused(repo, "on_failure", *failing) as run:
            relay.stop()
        answer = json.JSONDecoder().raw_decode(run.printed, run.printed.rindex("\n{") + 1)[0]
        assert (run.returncode, answer["rollback"]["ok"], running(repo)) == (3, False, "3")
        assert answer["error"]["commands"] == [["inv", "pulumi.rollback", "app", "dev"]]
        assert "exited with 1" in answer["error"]["message"]
        assert answer["running"]["number"] == 4

        relay.start()
        repo.run(*answer["error"]["commands"][0], "--lock-timeout", "1m")
        assert running(repo) == "1"
