"""A live object against what was deployed: changes by hand, and fields that the server has dropped."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest
from support.clusters import eventually, unique
from support.deployed import Site, in_background
from support.manifests import claim, config_map, container, manifest, service, workload

from tasklib.advice.causes import Cause, troubles_of_findings
from tasklib.config.stack import ResourceCheck
from tasklib.kube.client import APPLY, STRATEGIC_MERGE
from tasklib.readiness.diagnosis import services
from tasklib.readiness.diagnosis.declared import Declaration, absent_fields
from tasklib.readiness.verify import await_gone
from tasklib.redaction import HIDDEN

SKIP = {"pulumi.com/skipAwait": "true"}
OTHER_IMAGE = {"template": {"spec": {"containers": [{"name": "web", "image": "other"}]}}}


@pytest.mark.parametrize(
    ("declared", "live", "absent"),
    [
        ({"a": 1, "b": {"c": 1}}, {"a": 2}, [("b",)]),
        ({"a": 0, "b": False, "c": "", "d": None, "e": [], "f": {"g": {}}, "h": HIDDEN}, {}, []),
        ({"a": [{"name": "x", "b": 1}]}, {"a": [{"name": "added"}, {"name": "x"}]}, [("a", 0, "b")]),
        ({"a": [{"name": "x", "b": 1}, {"name": "x"}]}, {"a": [{"name": "x", "b": 1}, {"name": "x"}]}, []),
        ({"a": [{"b": 1}]}, {"a": [{"c": 1}]}, [("a", 0, "b")]),
        ({"a": [{"b": 1}]}, {"a": [{"added": 1}, {"b": 1}]}, []),
        ({"a": {"b": 1}}, {"a": "respelled"}, []),
    ],
)
def test_only_a_field_with_a_value_can_be_absent(declared, live, absent):
    found = absent_fields({"spec": declared, "status": {"a": 1}}, {"spec": live})
    assert [path[1:] for path in found] == absent


@pytest.mark.parametrize(
    ("ignored", "covers"),
    [
        ("spec", True),
        ("*", True),
        ("spec.containers[0].image", True),
        ("spec.containers[*].image", True),
        ('["spec"].containers', True),
        ("spec.containers[1].image", False),
        ("spec.container", False),
    ],
)
def test_ignore_changes_covers_what_lies_under_its_paths(ignored, covers):
    assert Declaration({}, dict, None, [ignored]).ignores(("spec", "containers", 0, "image")) is covers


def deploy(site, obj, *, ignored=(), shown=None, read_all=dict):
    """Applies the workload as Pulumi does. `shown` is what state gives of it without decrypting."""
    path = f"/apis/apps/v1/namespaces/{site.namespace}/deployments/web"
    subject = site.subject(site.client.patch(path, obj, APPLY, {"fieldManager": "pulumi-kubernetes-1"}))
    site.verify(subject)

    def change(manager, spec):
        if manager == "scale":
            site.patch("deploy", "web", {"spec": spec}, "scale")
        else:
            site.client.patch(path, {"spec": spec}, STRATEGIC_MERGE, {"fieldManager": manager})

    declaration = Declaration(obj if shown is None else shown, read_all, "web", ignored)
    return replace(subject, declaration=declaration), change


@pytest.mark.parametrize(
    ("manager", "spec", "ignored", "status", "words"),
    [
        ("scale", {"replicas": 0}, (), "failed", "scaled to zero outside Pulumi"),
        ("scale", {"replicas": 0}, ["spec.replicas"], "ready", "scaled to zero"),
        ("scale", {"replicas": 2}, (), "ready", "2 of 2"),
        ("kube-downscaler", {"replicas": 0}, (), "ready", "scaled to zero"),
        ("kubectl-set", OTHER_IMAGE, (), "failed", "container web has the image other, set by kubectl-set"),
        ("kubectl-set", OTHER_IMAGE, ["spec.template.spec.containers[0].image"], "ready", "1 of 1"),
        ("argocd-image-updater", OTHER_IMAGE, (), "unverified", "set by argocd-image-updater"),
        ("pulumi-kubernetes-2", OTHER_IMAGE, (), "ready", "1 of 1"),
        ("kubectl-rollout", {"paused": True}, (), "suspended", "paused"),
        (
            "kubectl-edit",
            {"template": {"spec": {"containers": [container(name="debug")]}}},
            (),
            "ready",
            "1 of 1",
        ),
    ],
)
def test_who_has_changed_a_workload_decides(site, manager, spec, ignored, status, words):
    subject, change = deploy(site, workload("web"), ignored=ignored)
    change(manager, spec)
    [finding] = site.verify(subject)
    assert (finding.status, words in finding.message) == (status, True), finding


def test_an_image_that_a_webhook_has_rewritten_is_what_was_deployed(site):
    """The server notes a webhook's change under the name of the sender."""
    subject, _ = deploy(site, workload("web", container(image="mirror/web")), shown=workload("web"))
    assert site.verify(subject)[0].status == "ready"


def test_only_an_autoscaler_that_can_reach_zero_explains_it(site):
    subject, change = deploy(site, workload("web"))
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 2}
    site.create(manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec))
    change("scale", {"replicas": 0})
    assert site.verify(subject)[0].cause == "overridden"
    owner = site.create(config_map("scaled-object")).object
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner.name, "uid": owner.uid}
    site.patch("hpa", "web", {"metadata": {"ownerReferences": [reference]}})
    assert site.verify(subject)[0].status == "ready"


@pytest.mark.parametrize(("whole", "status"), [({"web": workload("web")}, "failed"), ({}, "unverified")])
def test_containers_that_a_secret_hides_are_read_in_full(site, whole, status):
    shown = deepcopy(workload("web"))
    shown["spec"]["template"]["spec"]["containers"] = HIDDEN
    subject, change = deploy(site, workload("web"), shown=shown, read_all=lambda: whole)
    change("kubectl-set", OTHER_IMAGE)
    assert site.verify(subject)[0].status == status


def test_a_built_in_field_that_the_server_drops_is_a_doubt(site):
    shown = workload("web", container(fromTheFuture=True))
    [finding] = site.verify(deploy(site, workload("web"), shown=shown)[0])
    assert finding.status == "unverified"
    assert "spec.template.spec.containers[0].fromTheFuture has no effect" in finding.message


def test_skip_await_does_not_excuse_a_missing_object(site):
    [finding] = site.verify(site.subject(config_map("lost", SKIP)))
    assert (finding.cause, finding.passes()) == ("missing", False)


def test_a_pending_claim_with_skip_await_does_not_keep_the_wait_going(site):
    skipped = claim("spare", "")
    skipped["metadata"]["annotations"] = SKIP
    subjects = site.create(skipped), site.create(claim("disk", "absent"))
    rights = ("", ["persistentvolumeclaims", "events"], ["list", "watch"])
    subjects = [replace(subject, client=site.account(rights)) for subject in subjects]
    spare, disk = site.verify(*subjects, timeout=3600, fail_after=0.5)
    assert spare.passes() and disk.message == "not bound: StorageClass absent does not exist"


def test_a_check_follows_the_references_of_its_object(site):
    backend = {"service": {"name": "absent", "port": {"number": 80}}}
    site.create(manifest("networking.k8s.io/v1", "Ingress", "door", spec={"defaultBackend": backend}))
    [finding] = site.verify(checks=[ResourceCheck("ingress/door")], fail_after=0)
    assert finding.status == "failed" and "absent does not exist" in finding.message


def test_a_claim_that_is_in_use_names_its_pod_and_offers_no_way_round(site):
    subject = site.create(claim("disk", ""))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "disk"}}]
    spec = {"containers": [container()], "volumes": volumes, "nodeName": "sandbox"}
    eventually(lambda: site.cluster.get("sa", "default", site.namespace))
    site.create(manifest("v1", "Pod", "user", spec=spec))
    eventually(lambda: site.cluster.get("pod", "user", site.namespace)["status"]["phase"] == "Running")
    site.cluster.delete("pvc", "disk", site.namespace)
    [finding] = await_gone([subject], site.runtime, timeout=0)
    assert finding.message.endswith("pvc-protection while Pod/user uses it") and not finding.kubectl


def test_a_namespace_names_the_object_in_it_that_a_finalizer_holds(cluster):
    site = Site(cluster, unique("test"))
    subject = site.create(manifest("v1", "Namespace", site.namespace))
    held = config_map("held")
    held["metadata"]["finalizers"] = ["example.com/backup"]
    site.create(held)
    cluster.delete("namespace", site.namespace)
    waiting = in_background(await_gone, [subject], site.runtime, timeout=90)
    finding = site.seen.wait_for("held by example.com/backup on ConfigMap/held")
    site.patch("cm", "held", json.loads(finding.kubectl[-1]))
    assert waiting.result()[0].passes()


def test_a_selector_that_matches_nothing_ends_the_wait_and_is_not_told_to_wait_longer(site, monkeypatch):
    monkeypatch.setattr(services, "PATIENCE", 0.1)
    findings = site.verify(site.create(service("astray")), timeout=3600, fail_after=0)
    assert [trouble.cause for trouble in troubles_of_findings(findings)] == [Cause.UNMATCHED_SELECTOR]
