"""A failed run ends with its cause, and the step that it offers works."""

import json
import shlex
import signal

import pytest
from support import manifests
from support.clusters import eventually, unique
from support.resources import NEVER_PLACED, deployment, helm_release, resource

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev --json"
#: The program still has work to do, and outputs to export, while Pulumi waits for its first resource.
GOES_ON = """
first = next(iter(made.values()))
later = pulumi.CustomResource(
    "kubernetes:core/v1:ConfigMap",
    "later",
    {"apiVersion": "v1", "kind": "ConfigMap", "data": {"first": first.id}},
    pulumi.ResourceOptions(version=PROVIDER_VERSION),
)
pulumi.export("first", first.id)
pulumi.export("later", later.id)
"""


def go_on(repo):
    program = repo.directory() / "__main__.py"
    program.write_text(program.read_text() + GOES_ON)


def closing_line(ran):
    line = [line for line in ran.err.splitlines() if line.startswith("error: ")][-1]
    assert len(line) < 200
    return line.removeprefix("error: ")


def kubectl(repo, words):
    repo.run("kubectl", "--namespace", repo.namespace, *words.split())


def release_of(repo, obj):
    repo.write("pulumi/app/chart/Chart.yaml", "apiVersion: v2\nname: site\nversion: 1.0.0\n")
    repo.write("pulumi/app/chart/templates/all.yaml", json.dumps(obj))
    return helm_release("site", "chart")


@pytest.mark.pulumi_version
def test_the_cause_closes_the_run_and_pulumis_lines_about_our_interrupt_are_left_to_verbose(live_repo):
    needs_secret = {"envFrom": [{"secretRef": {"name": "db"}}]}
    live_repo.configure(fail_after="1s")
    live_repo.declare(deployment("web", container=needs_secret, metadata={"name": "web"}))
    go_on(live_repo)
    ran = live_repo.inv("pulumi.up app dev --skip-preview", expect=5)
    assert closing_line(ran) == "Deployment/web cannot start: Secret db does not exist"
    assert "Traceback" not in ran.text and "cancel" not in ran.text and "Resources:" in ran.out
    assert "was cancelled" in live_repo.inv("pulumi.up app dev --skip-preview --verbose", expect=5).text


@pytest.mark.pulumi_version
def test_a_failed_jobs_error_is_printed_once(live_repo):
    job = manifests.job("migrate", "exit 7")
    live_repo.declare(resource("batch/v1", "Job", "migrate", job))
    go_on(live_repo)
    ran = live_repo.inv("pulumi.up app dev", expect=1)
    assert closing_line(ran) == "Job/migrate: container web exited with 7"
    assert ran.text.count("failed to fully initialize") == 1 and "Traceback" not in ran.text


def test_a_deadline_names_the_label_that_no_node_has_and_offers_a_longer_one(repo):
    repo.declare(deployment("web", pod=NEVER_PLACED, metadata={"name": "web"}))
    error = repo.inv(UP, "--timeout", "3s", expect=5).json["error"]
    assert error["message"].startswith("Deployment/web: cannot be scheduled on a node with no-such=node")
    assert error["commands"] == [["inv", "pulumi.up", "app", "dev", "--timeout", "10m"]]


def test_a_missing_class_is_named_and_not_taken_for_slowness(live_repo):
    repo = live_repo
    backend = {"service": {"name": "outside", "port": {"number": 80}}}
    outside = {"metadata": {"name": "outside"}, "spec": {"type": "ExternalName", "externalName": "a.example"}}
    door = {"metadata": {"name": "door"}, "spec": {"ingressClassName": "absent", "defaultBackend": backend}}
    repo.declare(
        resource("v1", "Service", "outside", outside),
        resource("networking.k8s.io/v1", "Ingress", "door", door),
    )
    ran = repo.inv(UP, "--allow", "preflight", "--timeout", "3s", expect=5)
    assert closing_line(ran) == "Ingress/door: no address: IngressClass absent does not exist"
    assert "get ingressclass" in ran.json["error"]["hint"] and "3s" not in ran.json["error"]["commands"][-1]

    # There is no deadline here, so only failing fast ends the run. A pending claim must not turn that off.
    spare = manifests.claim("spare", "")
    spare["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}
    claims = spare, manifests.claim("disk", "absent")
    repo.declare(
        *(resource("v1", "PersistentVolumeClaim", claim["metadata"]["name"], claim) for claim in claims)
    )
    repo.configure(fail_after="1s")
    ran = repo.inv(UP, "--allow", "preflight", expect=5)
    assert closing_line(ran).startswith("PersistentVolumeClaim/disk: not bound: StorageClass absent does not")
    assert "Stopped Pulumi" in ran.json["error"]["hint"]


def test_changes_by_hand_fail_until_they_are_put_back_and_recreate_can_be_chosen(repo):
    def declare(image, **spec):
        web = deployment("web", container={"image": image}, metadata={"name": "web"})
        web["inputs"]["spec"] |= spec
        repo.declare(web)

    def live():
        spec = repo.live("deployment")["web"]["spec"]
        return spec["replicas"], spec["template"]["spec"]["containers"][0]["image"], spec["strategy"]["type"]

    declare("one")
    repo.inv(UP)
    kubectl(repo, "scale deployment/web --replicas=0")
    kubectl(repo, "set image deployment/web main=other")
    ran = repo.inv(UP, expect=5)
    assert "scaled to zero outside Pulumi" in closing_line(ran) and "image other" in closing_line(ran)
    repo.follow(ran)
    assert live() == (1, "one", "RollingUpdate")

    # The fields are the program's again, and do not stand in the way of its next values.
    declare("two", replicas=2, strategy={"type": "Recreate"})
    ran = repo.inv(UP, expect=1)
    assert "Deployment/web: spec.strategy.rollingUpdate: Forbidden" in closing_line(ran)
    repo.follow(ran)
    assert live() == (2, "two", "Recreate")


def test_replace_gets_a_deployment_to_recreate_too(repo):
    web = deployment("web", metadata={"name": "web"})
    repo.declare(web)
    repo.inv(UP)
    web["inputs"]["spec"]["strategy"] = {"type": "Recreate"}
    repo.declare(web)
    repo.inv(UP, "--replace", "web")
    assert repo.live("deployment")["web"]["spec"]["strategy"] == {"type": "Recreate"}


def test_a_charts_deployment_that_was_paused_and_changed_by_hand_is_put_back(repo):
    repo.declare(release_of(repo, manifests.workload("web")))
    repo.inv(UP)
    kubectl(repo, "rollout pause deployment/web")
    kubectl(repo, "set image deployment/web web=other")
    ran = repo.inv("pulumi.verify app dev --json", expect=5)
    assert closing_line(ran).startswith("Deployment/web: paused by kubectl-rollout")
    repo.follow(ran)
    spec = repo.live("deployment")["web"]["spec"]
    assert "paused" not in spec and spec["template"]["spec"]["containers"][0]["image"] == manifests.IMAGE


def test_a_field_that_an_old_crd_prunes_is_named_and_an_expired_job_is_no_drift(repo, cluster, request):
    group = f"{unique('test')}.example.com"
    definition = manifests.definition(group)
    spec = {"type": "object", "properties": {"size": {"type": "integer"}}}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {
        "type": "object",
        "properties": {"spec": spec},
    }
    cluster.create(definition)
    request.addfinalizer(lambda: cluster.delete("crd", f"databases.{group}"))
    repo.configure(rbac=[{"api_groups": [group], "resources": ["databases"], "verbs": ["*"]}])
    database = manifests.manifest(f"{group}/v1", "Database", "db", spec={"size": 1, "backup": True})
    job = resource("batch/v1", "Job", "once", manifests.job("once", "true", ttlSecondsAfterFinished=3))
    repo.declare(release_of(repo, database), job)

    said = "Database/db: spec.backup has no effect: its CRD has no such field"
    assert closing_line(repo.inv(UP, expect=5)) == said
    eventually(lambda: not repo.live("job"))
    ran = repo.inv("pulumi.drift app dev --json", expect=6)
    assert [(row["resource"], row["fields"]) for row in ran.json["drift"]] == [
        ("Database/db", ["spec.backup"])
    ]
    assert closing_line(ran) == said


def test_a_destroy_names_the_finalizer_that_holds_it_while_it_waits(repo):
    web = deployment("web", metadata={"name": "web"})
    web["inputs"]["spec"]["template"]["metadata"]["finalizers"] = ["example.com/drain"]
    repo.declare(web)
    repo.inv(UP)
    [pod] = repo.live("pod")
    running = repo.start("pulumi.destroy app dev --yes")
    try:
        lines = iter(running.stdout)
        warning = next(line for line in lines if line.startswith("warning: Deployment/web"))
        assert warning.endswith(f"being deleted, held by example.com/drain on Pod/{pod}\n")
        way_on = next(line for line in lines if "skips its clean-up: " in line)
        repo.run(*shlex.split(way_on.partition("skips its clean-up: ")[2]))
        said = running.communicate(timeout=120)[0]
        assert running.returncode == 0, said
    finally:
        running.send_signal(signal.SIGINT)
