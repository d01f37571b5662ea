"""Helm releases, charts and YAML files whose pods really run: failing, drifting, stuck, and mended."""

import re
import signal
from contextlib import suppress
from zlib import crc32

import psutil
import pytest
import yaml
from support import manifests
from support.clusters import eventually, unique
from support.interrupts import record_signals
from support.resources import config_file, config_map, helm_chart, helm_release

from tasklib.helm.records import list_history, read_revision, status_of
from tasklib.helm.upgrades import POLICY
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev --json"
WORKS = "touch /up; exec sleep 9999"
PROBED = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}


def web(script=WORKS, **more):
    return manifests.workload("web", manifests.container(script, **PROBED, **more))


def migration(script, policy):
    job = manifests.job("migrate", script)
    job["metadata"]["annotations"] = {"helm.sh/hook": "pre-upgrade", "helm.sh/hook-delete-policy": policy}
    return job


def write_chart(repo, *objects):
    """Gives the chart a new version whenever its objects change, as Pulumi would otherwise see no change."""
    text = yaml.safe_dump_all(objects, width=1000)
    repo.write(
        "pulumi/app/chart/Chart.yaml", f"{{apiVersion: v2, name: chart, version: 1.0.{crc32(text.encode())}}}"
    )
    repo.write("pulumi/app/chart/templates/all.yaml", text)


def release(repo, *objects, **inputs):
    write_chart(repo, *objects)
    declared = helm_release("site", "chart", **inputs)
    declared["inputs"]["name"] = "site"
    repo.declare(declared)


def history(repo):
    return list_history(repo.cluster.client, repo.namespace, "site")


def statuses(repo):
    return list(map(status_of, history(repo)))


def found(ran):
    return {each["resource"]: each for each in ran.json["readiness"]}


def kill_during(repo, status):
    """Kills our own run of `up` and all that it has started, as the end of a CI runner would."""
    running = repo.start(UP)
    eventually(lambda: statuses(repo)[-1:] == [status] and repo.live("deployment"), timeout=200)
    processes = [psutil.Process(running.pid), *psutil.Process(running.pid).children(recursive=True)]
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for each in processes:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(signum)
    running.communicate()
    psutil.wait_procs(processes, timeout=10)
    repo.inv("pulumi.unlock app dev --yes")


@pytest.mark.pulumi_version
def test_a_doomed_install_or_upgrade_is_stopped_and_the_good_version_then_deploys(live_repo):
    repo, signals = live_repo, record_signals(live_repo)
    repo.configure(fail_after="3s")
    secret = manifests.manifest("v1", "Secret", "db", stringData={"KEY": "made-by-{{ .Chart.Name }}"})
    settings = {
        "envFrom": [{"secretRef": {"name": "db"}}],
        "env": [{"name": "PW", "value": "{{ .Values.pw }}"}],
    }
    values = {"pw": {SECRET_KEY: SECRET_SIGNATURE, "value": "open-sesame"}, "host": "db.example.com"}
    script = 'echo "no db.example.com with $PW and $KEY"; exit 3'
    release(repo, secret, web(script, **settings), values=values)
    ran = repo.inv(UP, expect=5)
    assert "no db.example.com with [secret] and [secret]" in found(ran)["Deployment/web"]["evidence"]
    assert ran.err.index("| no db.example.com with [secret]") < ran.err.index("Asked pulumi")
    assert "open-sesame" not in ran.text and "made-by-chart" not in ran.text
    assert signals() == ["SIGINT"] and statuses(repo) == ["failed"]

    good = web(f'test -z "$BAD" || exit 4; {WORKS}')
    release(repo, good)
    assert "revision 2 is deployed" in repo.follow(ran).out

    # Helm by itself would keep the variable and the object that only the failed revision has.
    bad = web(f'test -z "$BAD" || exit 4; {WORKS}', env=[{"name": "BAD", "value": "yes"}])
    release(repo, bad, manifests.config_map("extra"))
    ran = repo.inv(UP, expect=5)
    assert "exited with 4" in found(ran)["Deployment/web"]["message"]
    release(repo, good)
    repo.follow(ran)
    assert statuses(repo)[-1] == "deployed" and not repo.live("configmap")
    assert repo.locks() == [] and not repo.state().get("pending_operations")


def test_a_failed_hook_shows_its_log_and_fails_every_run_until_it_has_passed(live_repo):
    repo, page = live_repo, manifests.config_map("page")
    release(repo, page)
    repo.inv(UP)
    job = migration('echo "no column $COLUMN"; test -n "$COLUMN"', "hook-succeeded")
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "page"}}]
    release(repo, page, job)
    for task, code in [(UP, 1), ("pulumi.verify app dev --json", 5), (f"{UP} --refresh", 1)]:
        ran = repo.inv(task, expect=code)
        finding = found(ran)["Release/site"]
        assert "pre-upgrade hook Job/migrate" in finding["message"] and "no column " in finding["evidence"]
    ran_elsewhere = repo.inv(UP, "--no-verify", "--", "--target", "**::other")
    assert "upgrades it" not in ran_elsewhere.err and "edit state" not in str(ran_elsewhere.json["actions"])
    assert statuses(repo) == ["deployed", "failed", "failed"]

    repo.cluster.patch("configmap", "page", repo.namespace, {"data": {"COLUMN": "id"}})
    repo.follow(ran)
    assert statuses(repo)[-1] == "deployed"

    # Helm deletes this hook as it fails, and then rolls back.
    release(repo, page, migration("echo table is locked; sleep 8; exit 1", "hook-failed"), atomic=True)
    ran = repo.inv(UP, expect=1)
    assert "table is locked" in found(ran)["Release/site"]["evidence"]


def test_an_upgrade_spares_the_data_that_it_drops(repo):
    def marked():
        live = repo.live("pvc").items()
        return {name for name, each in live if each["metadata"]["annotations"].get(POLICY) == "keep"}

    old, new, same, kept = (manifests.claim(name, "none") for name in ("old", "new", "same", "kept"))
    old["metadata"]["annotations"] = {POLICY: ""}  # Only the value `keep` spares an object.
    repo.configure(keep=["cm/page"])
    release(repo, old, same, kept, *map(manifests.config_map, ("page", "other")), skipAwait=True)
    repo.inv(UP, "--no-verify")
    before, untouched = repo.uids("pvc"), repo.live("configmap")
    repo.inv(UP, "--no-verify")
    assert repo.live("configmap") == untouched

    kept["metadata"]["annotations"] = {POLICY: "keep"}
    release(repo, new, same, kept, skipAwait=True)
    ran = repo.inv(UP, "--no-verify")
    assert "PersistentVolumeClaim/old, of Release/site" in ran.err and "Claim/same" not in ran.err
    assert marked() == {"old", "kept"} and set(repo.live("configmap")) == {"page"}

    # The release takes the claim back. As a plain chart it would be applied, and then uninstalled.
    release(repo, old, same, kept, skipAwait=True)
    assert "Claim/new, of" in repo.inv("pulumi.run app dev -- up --yes --skip-preview").err
    release(repo, old, kept, skipAwait=True)
    repo.inv(UP, "--no-verify", "--allow", "data")
    before["new"] = repo.uids("pvc")["new"]
    del before["same"]
    claims = repo.live("pvc")
    assert {
        name: each["metadata"]["uid"]
        for name, each in claims.items()
        if "deletionTimestamp" not in each["metadata"]
    } == before
    repo.declare(helm_chart("site", "chart"))
    ran = repo.inv(UP, expect=4)
    assert re.search("takes with it .*Claim/old", ran.err) and "retain_on_delete" in ran.err


def test_a_release_takes_over_an_object_and_gets_past_immutable_fields(live_repo, tmp_path, request):
    repo, page = live_repo, manifests.config_map("page")
    repo.cluster.create(manifests.volume(repo.namespace, tmp_path / "volume"))
    request.addfinalizer(lambda: repo.cluster.delete("pv", repo.namespace))
    repo.inv("kube.bootstrap app dev")
    uid = repo.cluster.create(page, repo.namespace)["metadata"]["uid"]
    release(repo, page, manifests.stateful_set("db", "typo"), skipAwait=True)
    repo.follow(repo.inv(UP, "--no-verify", expect=1))

    release(repo, page, manifests.stateful_set("db", repo.namespace), skipAwait=True)
    repo.follow(repo.inv(UP, expect=1))
    assert (
        repo.uids("configmap")["page"] == uid and repo.live("pvc")["data-db-0"]["status"]["phase"] == "Bound"
    )


def test_a_releases_failed_job_is_run_again(live_repo):
    live_repo.configure(fail_after="1s")
    release(live_repo, manifests.job("seed", "exit 1"))
    ran = live_repo.inv(UP, expect=5)
    release(live_repo, manifests.job("seed", "true"))
    assert "completed" in live_repo.follow(ran).out


def test_a_timeout_ends_helms_wait_and_an_ignored_object_that_holds_it_is_named(live_repo):
    live_repo.configure(ignore=["svc/web"])
    release(live_repo, manifests.service("web", type="LoadBalancer"))
    ran = live_repo.inv(UP, "--timeout", "12s", expect=5)
    assert "Service/web is ignored, but Helm itself waits" in ran.err and "`skipAwait`" in ran.err
    assert statuses(live_repo) == ["failed"] and found(ran)["Release/site"]["status"] == "failed"
    release(live_repo, manifests.service("web", type="LoadBalancer"), skipAwait=True)
    live_repo.follow(ran)


def test_drift_covers_a_releases_objects_and_its_advice_restores_them(live_repo, request):
    repo, cluster, group = live_repo, live_repo.cluster, f"{unique('test')}.example.com"
    cluster.create(manifests.definition(group))
    request.addfinalizer(lambda: cluster.delete("crd", f"databases.{group}"))
    repo.configure(rbac=[{"api_groups": [group], "resources": ["databases"], "verbs": ["*"]}])
    database = manifests.manifest(f"{group}/v1", "Database", "db", spec={"size": 1})
    secret = manifests.manifest("v1", "Secret", "key", stringData={"key": "value"})
    respelled = web(resources={"requests": {"cpu": 0.01}}, env=None)
    release(repo, respelled, manifests.config_map("page"), database, secret)
    repo.inv(UP)
    cluster.delete("configmap", "page", repo.namespace)
    cluster.patch("deployment", "web", repo.namespace, {"spec": {"replicas": 2}})
    cluster.patch(f"databases.{group}", "db", repo.namespace, {"spec": {"size": 2}})
    ran = repo.inv("pulumi.drift app dev --json", expect=6)
    assert {each["resource"]: (each["op"], each["fields"]) for each in ran.json["drift"]} == {
        "ConfigMap/page": ("delete", []),
        "Deployment/web": ("update", ["spec.replicas"]),
        "Database/db": ("update", ["spec.size"]),
    }
    assert (
        repo.inv("pulumi.verify app dev --json", expect=5).json["error"]["commands"]
        == ran.json["error"]["commands"]
    )
    repo.follow(ran)
    assert repo.inv("pulumi.drift app dev --json").json["drift"] == []


@pytest.mark.pulumi_version
def test_a_release_that_a_killed_run_left_pending_is_taken_over(live_repo):
    repo = live_repo
    repo.configure(fail_after="2s")
    release(repo, web("sleep 9999"))
    kill_during(repo, "pending-install")
    release(repo, web())
    assert "Release/site is pending-install" in repo.inv(UP, "--refresh").err

    release(repo, web("sleep 9999"))
    kill_during(repo, "pending-upgrade")
    release(repo, web())
    repo.inv(UP)
    assert statuses(repo)[-2:] == ["failed", "deployed"] and not repo.state().get("pending_operations")


def test_a_release_that_is_not_in_state_is_imported_and_one_that_helm_holds_is_waited_for(live_repo):
    repo, page = live_repo, manifests.config_map("page")
    repo.configure(fail_after="1s")
    release(repo, page, timeout=25)
    repo.inv(UP)
    (urn,) = (each["urn"] for each in repo.state()["resources"] if each["type"].endswith(":Release"))
    repo.pulumi("state delete --yes", urn)
    repo.follow(repo.inv(UP, expect=1))

    revision = read_revision(repo.cluster.client, history(repo)[-1])
    revision.set_status(repo.cluster.client, "pending-upgrade", "Preparing upgrade")
    name = revision.record["metadata"]["name"]
    repo.cluster.patch("secret", name, repo.namespace, {"metadata": {"labels": {"by": "helm"}}})
    ran = repo.inv(UP, expect=4)
    assert (
        "pending-upgrade"
        in found(repo.inv("pulumi.verify app dev --json", expect=5))["Release/site"]["message"]
    )
    repo.follow(ran)
    assert statuses(repo)[-1] == "deployed"


def test_a_chart_and_a_yaml_file_fail_fast_and_drift_as_plain_objects_do(live_repo):
    repo = live_repo

    def declare(script):
        def objects(name):
            pods = manifests.workload(name, manifests.container(script, **PROBED))
            return pods, manifests.config_map(name, key="value")

        write_chart(repo, *objects("charted"))
        repo.write("pulumi/app/listed.yaml", yaml.safe_dump_all(objects("listed")))
        repo.declare(helm_chart("chart", "chart"), config_file("file", "listed.yaml"))

    repo.configure(fail_after="3s")
    declare("echo no database; exit 3")
    ran = repo.inv(UP, expect=5)
    assert all(
        "no database" in found(ran)[f"Deployment/{name}"]["evidence"] for name in ("charted", "listed")
    )
    declare(WORKS)
    repo.follow(ran)

    repo.cluster.delete("configmap", "charted", repo.namespace)
    repo.cluster.patch("deployment", "listed", repo.namespace, {"spec": {"replicas": 2}})
    ran = repo.inv("pulumi.drift app dev --json", expect=6)
    assert sorted(each["op"] for each in ran.json["drift"]) == ["delete", "update"]
    repo.follow(ran)
    assert "charted" in repo.live("configmap") and repo.live("deployment")["listed"]["spec"]["replicas"] == 1


def test_a_failed_install_is_installed_anew_so_that_its_hook_runs(live_repo):
    def setup(script):
        job = manifests.job("setup", script)
        job["metadata"]["annotations"] = {"helm.sh/hook": "post-install"}
        return job

    repo, page = live_repo, manifests.config_map("page")
    repo.configure(fail_after="1s")
    release(repo, page, setup("exit 1"))
    repo.inv(UP, expect=None)
    release(repo, page, setup("true"))
    ran = repo.inv(UP)
    assert "uninstall Release/site, so that its install hooks run again" in ran.json["actions"]
    assert repo.live("job")["setup"]["status"]["succeeded"] == 1


def test_an_install_that_plain_pulumi_retried_as_an_upgrade_is_not_ready_beside_its_failed_hook(live_repo):
    repo, job = live_repo, manifests.job("setup", "exit 1")
    job["metadata"]["annotations"] = {"helm.sh/hook": "post-install"}
    release(repo, manifests.config_map("page"), job)
    repo.inv(UP, expect=None)
    repo.pulumi("up --yes --skip-preview")
    assert statuses(repo)[-1] == "deployed"
    assert (
        "hook Job/setup"
        in found(repo.inv("pulumi.verify app dev --json", expect=5))["Release/site"]["message"]
    )


def test_a_list_passes_and_a_number_that_helm_respells_is_no_drift(repo):
    inside = [manifests.config_map("page"), web(resources={"requests": {"memory": "MEMORY"}})]
    release(repo, {"apiVersion": "v1", "kind": "List", "items": inside}, values={"memory": 1000000})
    template = repo.directory() / "chart" / "templates" / "all.yaml"
    template.write_text(template.read_text().replace("MEMORY", "{{ .Values.memory }}"))
    assert found(repo.inv(UP))["Deployment/web"]["status"] == "ready"
    assert "1e+06" in read_revision(repo.cluster.client, history(repo)[-1]).body["manifest"]
    assert repo.inv("pulumi.drift app dev --json").json["drift"] == []


def test_a_templated_definition_goes_with_its_release_so_its_instances_are_data(repo, request):
    group = f"{unique('test')}.example.com"
    request.addfinalizer(lambda: repo.cluster.delete("crd", f"databases.{group}"))
    repo.configure(service_account=None, keep=["Database/*"])
    release(repo, manifests.definition(group))
    repo.inv(UP)
    repo.cluster.create(manifests.manifest(f"{group}/v1", "Database", "db", spec={"size": 1}), repo.namespace)
    repo.declare(config_map("page"))
    assert "Database/db" in repo.inv(UP, expect=4).json["error"]["message"]


def test_it_is_said_when_our_mark_keeps_an_atomic_release_from_rolling_back(live_repo):
    repo, claim = live_repo, manifests.claim("old", "none")
    repo.configure(fail_after="1s")
    release(repo, claim, web(), skipAwait=True)
    repo.inv(UP, "--no-verify")
    release(repo, web("exit 1"), atomic=True, timeout=10)
    ran = repo.inv(UP, "--no-fail-fast", expect=1)
    assert "`atomic` could not roll Release/site back" in ran.json["error"]["hint"]
    assert "old" in repo.live("pvc")
    release(repo, web())
    repo.follow(ran)
