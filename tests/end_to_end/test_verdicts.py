"""Which objects decide the exit code, through `inv`. The rules and the watcher have tests of their own."""

import pytest
from support.clusters import unique
from support.resources import NEVER_PLACED, config_map, deployment, provider, resource

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verdicts")]


@pytest.fixture(scope="module")
def broken(shared_repo):
    """`gone` was deleted behind Pulumi's back."""
    names = ("kept", "gone")
    paused = {
        "spec": {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": {"template": JOB_POD}}}
    }
    shared_repo.declare(
        *(config_map(name, metadata={"name": name}) for name in names),
        resource("batch/v1", "CronJob", "nightly", paused),
    )
    shared_repo.inv("pulumi.up app dev")
    shared_repo.cluster.delete("configmap", "gone", shared_repo.namespace)
    return shared_repo


JOB_POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}


def test_an_object_that_state_has_and_the_cluster_lacks_fails(broken):
    result = broken.inv("pulumi.verify app dev --json", expect=5).json
    statuses = {each["resource"].split("-")[0]: each["status"] for each in result["readiness"]}
    assert statuses == {"ConfigMap/kept": "ready", "ConfigMap/gone": "failed", "CronJob/nightly": "suspended"}
    assert "--refresh" in result["error"]["hint"]


def test_only_targets_decide_and_no_verify_skips_the_check(broken):
    assert "not targeted" in broken.inv("pulumi.up app dev --target kept").out
    assert broken.inv("pulumi.up app dev --no-verify --json").json["readiness"] == []


def test_ignore_takes_selectors_and_strict_fails_what_is_suspended(broken):
    broken.configure(ignore=["cm/gone", "nothing"])
    try:
        assert "'nothing', which matches no resource" in broken.inv("pulumi.verify app dev").err
        assert "error: CronJob/nightly" in broken.inv("pulumi.verify app dev --strict", expect=5).err
    finally:
        broken.configure(ignore=[])


def test_kinds_decide_in_verify_and_kube_wait(broken):
    broken.configure(kinds={"CronJob": {"ready": "jsonpath={.spec.suspend}=true"}})
    try:
        findings = broken.inv("pulumi.verify app dev --json", expect=5).json["readiness"]
        assert [each["status"] for each in findings if "nightly" in each["resource"]] == ["ready"]
        assert "meets jsonpath" in broken.inv("kube.wait app dev cronjobs --strict").out
    finally:
        broken.configure(kinds={})


def test_a_failure_that_kinds_declares_stops_pulumi(repo):
    repo.declare(deployment("web", pod=NEVER_PLACED))
    repo.configure(kinds={"deploy": {"failed": "jsonpath={.status.unavailableReplicas}"}}, fail_after="1s")
    result = repo.inv("pulumi.up app dev --timeout 60s --json", expect=5).json
    assert "Stopped Pulumi" in result["error"]["hint"]
    assert "which `kinds:` calls failed" in str(result["readiness"])


def test_kube_wait_waits_for_what_does_not_exist_yet(broken, cluster):
    assert "never appeared" in broken.inv("kube.wait app dev cm/late --timeout 1s", expect=5).err
    wait = broken.start("kube.wait app dev cm/late --for jsonpath={.data.key}=value")
    assert any("late" in line for line in wait.stdout)
    cluster.create(config_map("late", metadata={"name": "late"})["inputs"], broken.namespace)
    assert wait.wait(60) == 0
    assert "403" in broken.inv("kube.wait app dev cm/late --namespace default", expect=3).err
    assert "condition=" in broken.inv("kube.wait app dev cm/late --for ready", expect=2).err


def test_timeout_ends_pulumis_own_wait_with_a_diagnosis(repo):
    repo.declare(deployment("web", pod=NEVER_PLACED))
    result = repo.inv("pulumi.up app dev --timeout 3s --json", expect=5).json
    assert "waited 3s for Deployment/web" in result["error"]["hint"]
    assert "node affinity/selector" in str(result["readiness"])
    assert repo.locks() == []


def test_a_ready_check_holds_back_a_stack_whose_objects_are_fine(repo):
    repo.declare(config_map("page"))
    repo.configure(ready=[{"crd": f"{unique('widgets')}.example.com"}], timeout="1s")
    assert "never appeared" in repo.inv("pulumi.up app dev", expect=5).out


def test_an_explicit_provider_is_checked_on_its_own_cluster(repo, live_cluster, live_namespace):
    other = provider("other", kubeconfig=live_cluster.kubeconfig.read_text(), namespace=live_namespace)
    other["secret"] = ["kubeconfig"]
    repo.declare(config_map("here"), other, config_map("there", metadata={"name": "there"}, provider="other"))
    assert len(repo.inv("pulumi.up app dev --json").json["readiness"]) == 2
    assert "certificate-authority" not in str(repo.state())
    live_cluster.delete("configmap", "there", live_namespace)
    assert "error: ConfigMap/there: missing" in repo.inv("pulumi.verify app dev", expect=5).err
