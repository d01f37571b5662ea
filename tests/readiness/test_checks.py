"""The explicit checks, and the rights that they need."""

import base64
import json
from dataclasses import replace

import pytest
import yaml
from support.clusters import eventually, unique
from support.deployed import in_background
from support.loopback import Server, self_signed
from support.manifests import config_map, definition, manifest, service, workload

from tasklib.config.stack import AdmissionCheck, CrdCheck, HttpCheck, RbacRule, ResourceCheck
from tasklib.errors import UsageError
from tasklib.kube.errors import Forbidden
from tasklib.readiness.waiting.checks import rights_for

READ = ("list", "watch")


@pytest.fixture
def probe(tmp_path):
    path = tmp_path / "probe.yaml"
    path.write_text(yaml.safe_dump(config_map("probe")))
    return AdmissionCheck(path)


def test_checks_wait_through_an_unknown_kind_a_missing_object_and_no_conditions(site):
    group = f"{unique('late')}.example.com"
    checks = [
        CrdCheck(f"databases.{group}"),
        ResourceCheck(f"database.{group}/db", wait_for="condition=Ready"),
    ]
    waiting = in_background(site.verify, checks=checks)
    site.seen.wait_for("serves no kind")
    site.create(definition(group))
    try:
        site.seen.wait_for("does not exist yet")
        site.create(manifest(f"{group}/v1", "Database", "db"))
        site.seen.wait_for("it has no such condition")
        site.report(group, "db", ready=True)
        assert [each.status for each in waiting.result()] == ["ready", "ready"]
    finally:
        site.cluster.delete("crd", f"databases.{group}")


def test_what_is_not_there_at_the_deadline_never_appeared(site):
    checks = [
        CrdCheck("things.nowhere.example.com"),
        ResourceCheck("thing/it"),
        ResourceCheck("deploy/web"),
        ResourceCheck("pods", selector="app=web"),
    ]
    findings = site.verify(checks=checks, timeout=0)
    assert [(each.passes(), each.message[:14]) for each in findings] == [(False, "never appeared")] * 4


def test_a_selector_needs_every_match(site, group):
    for name, tier in (("a", "gold"), ("b", "gold"), ("other", "tin")):
        obj = manifest(f"{group}/v1", "Database", name)
        obj["metadata"]["labels"] = {"tier": tier}
        site.create(obj)
        site.report(group, name, ready=name == "a")
    waiting = in_background(site.verify, checks=[ResourceCheck(f"databases.{group}", selector="tier=gold")])
    site.seen.wait_for("1 of 2 ready; b: ")
    site.report(group, "b", ready=True)
    assert waiting.result()[0].message == "all 2 are ready"


def test_waiting_for_deletion(site):
    site.create(config_map("a"))
    waiting = in_background(site.verify, checks=[ResourceCheck("cm/a", wait_for="delete")])
    site.seen.wait_for("still there")
    site.cluster.delete("cm", "a", site.namespace)
    assert waiting.result()[0].message == "gone"


@pytest.mark.parametrize(
    "check",
    [ResourceCheck("pods", selector="a b c"), ResourceCheck("pods", wait_for="Ready"), CrdCheck("issuers")],
)
def test_a_check_that_could_never_pass_is_a_usage_error(site, check):
    with pytest.raises(UsageError):
        site.verify(checks=[check], timeout=3600)


@pytest.mark.parametrize("text", [None, "", "a: [", "- a", "kind: Issuer"])
def test_a_bad_admission_manifest_is_named(site, tmp_path, text):
    path = tmp_path / "probe.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(UsageError, match=r"probe\.yaml"):
        site.verify(checks=[AdmissionCheck(path)])


@pytest.fixture
def webhook(site, tmp_path):
    """Guards the config maps of one namespace, and is neither registered nor started yet."""
    if "127.0.0.1" not in site.client.endpoint.server or site.cluster.context.startswith("kind-"):
        pytest.skip("needs an API server that shares this machine's loopback")

    def review(request):
        verdict = {"uid": json.loads(request.body)["request"]["uid"], **server.verdict}
        request.reply(
            200, {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": verdict}
        )

    tls, certificate = self_signed(tmp_path)
    with Server(review, tls) as server:
        server.verdict = {"allowed": True}
        hook = {
            "name": "probe.example.com",
            "clientConfig": {"url": server.url, "caBundle": base64.b64encode(certificate).decode()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "resources": ["configmaps"],
                    "operations": ["CREATE"],
                }
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind = "ValidatingWebhookConfiguration"
        server.hook = hook
        server.register = lambda: site.create(
            manifest("admissionregistration.k8s.io/v1", kind, site.namespace, webhooks=[server.hook])
        )
        yield server
        site.cluster.delete(kind, site.namespace)


def test_admission_passes_only_once_the_webhook_lets_a_dry_run_through(site, webhook, probe):
    webhook.register()
    eventually(lambda: not site.verify(checks=[probe], timeout=0)[0].passes())
    site.seen.events.clear()
    waiting = in_background(site.verify, checks=[probe])
    site.seen.wait_for('failed calling webhook "probe.example.com"')
    webhook.verdict = {"allowed": False, "status": {"code": 403, "message": "not today"}}
    webhook.start()
    assert site.seen.wait_for("not today").status == "failed"
    webhook.verdict = {"allowed": True}
    assert waiting.result()[0].status == "ready"
    assert site.cluster.get("cm", "probe", site.namespace) is None


def test_admission_waits_for_the_webhook_that_it_names(site, webhook, probe):
    check, hook = replace(probe, webhook=site.namespace), webhook.hook

    def configure(**change):
        site.patch("validatingwebhookconfiguration", site.namespace, {"webhooks": [hook | change]})

    assert site.verify(checks=[check], timeout=0)[0].message.startswith("never appeared")
    waiting = in_background(site.verify, checks=[check])
    site.seen.wait_for("does not exist yet")
    webhook.hook = hook | {"rules": [hook["rules"][0] | {"operations": ["DELETE"]}]}
    webhook.register()
    site.seen.wait_for("has a rule for creating configmaps")
    configure()
    site.seen.wait_for('failed calling webhook "probe.example.com"')
    webhook.start()
    assert waiting.result()[0].status == "ready"
    configure(failurePolicy="Ignore")
    [finding] = site.verify(checks=[check])
    assert (finding.status, "failurePolicy is Ignore" in finding.message) == ("unverified", True)


def test_a_named_webhook_takes_the_right_to_read_that_one_configuration(site, probe):
    check, rbac = replace(probe, webhook="guard"), "rbac.authorization.k8s.io"
    own, *wide = rights_for([check], site.client, site.namespace)
    assert [(each.resource_names, each.cluster_wide) for each in wide] == [(("guard",), True)] * 2
    site.client = site.account((own.api_groups[0], own.resources, own.verbs))
    with pytest.raises(Forbidden, match="webhookconfigurations"):
        site.verify(checks=[check])
    rules = [
        {
            "apiGroups": r.api_groups,
            "resources": r.resources,
            "verbs": r.verbs,
            "resourceNames": r.resource_names,
        }
        for r in wide
    ]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": site.namespace}
    holders = [{"kind": "Group", "name": f"system:serviceaccounts:{site.namespace}"}]
    site.create(manifest(f"{rbac}/v1", "ClusterRole", site.namespace, rules=rules))
    site.create(manifest(f"{rbac}/v1", "ClusterRoleBinding", site.namespace, roleRef=role, subjects=holders))
    try:
        eventually(lambda: not in_background(site.verify, checks=[check], timeout=0).exception())
    finally:
        for kind in ("clusterrolebinding", "clusterrole"):
            site.cluster.delete(kind, site.namespace)


def test_admission_passes_when_the_name_is_taken(site, probe):
    site.create(config_map("probe"))
    assert site.verify(checks=[probe])[0].status == "ready"


def test_a_missing_right_is_reported_as_one_at_once(site, probe):
    site.client = site.account()
    for check in (probe, ResourceCheck("deploy/web")):
        with pytest.raises(Forbidden, match="denied permission"):
            site.verify(checks=[check], timeout=3600)


def test_http_waits_for_success_and_keeps_secrets_to_itself(site):
    def answer(request):
        if request.path == "/hunter2/healthz":
            return request.reply(302, Location="/up")
        return request.reply(server.code)

    with Server(answer) as server:
        server.code = 503
        outputs = {"web": {"url": f"http://me:hunter2@127.0.0.1:{server.port}/hunter2/"}}
        check = HttpCheck("{outputs.web.url}/healthz")
        waiting = in_background(site.verify, checks=[check], outputs=lambda: outputs)
        site.seen.wait_for("cannot connect")
        server.start()
        site.seen.wait_for("answers 503")
        server.code = 200
        [finding] = waiting.result()
    assert (finding.resource, finding.status) == ("http {outputs.web.url}/healthz", "ready")
    assert "hunter2" not in repr(site.seen.events)
    assert {sent["authorization"] for _, sent in server.seen} == {
        f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    }


def test_http_sends_no_credential_of_the_cluster_and_checks_certificates(site, tmp_path):
    def answer(request):
        request.reply(200)

    with Server(answer).start() as plain, Server(answer, self_signed(tmp_path)[0]).start() as untrusted:
        findings = site.verify(checks=[HttpCheck(plain.url), HttpCheck(untrusted.url)], timeout=0)
    assert [each.message[:11] for each in findings] == ["answers 200", "TLS failed:"]
    assert "authorization" not in repr(plain.seen).lower()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("{outputs.hots}/", "the stack has no output hots. Did you mean host?"),
        ("{outputs.host}/", "this is not a URL that starts with http:// or https://"),
        ("http://{outputs.ports}/", "the output ports is neither text nor a number"),
    ],
)
def test_http_with_unfit_outputs_fails_without_a_wait(site, url, message):
    outputs = {"host": "127.0.0.1", "ports": [80]}
    [finding] = site.verify(checks=[HttpCheck(url)], outputs=lambda: outputs, timeout=3600)
    assert finding.status == "failed"
    assert finding.message.startswith(message.removesuffix("?"))


def test_the_rights_for_checks_are_enough_to_run_them(site, probe, group):
    site.create(workload("web"))
    site.create(service("web"))
    checks = [ResourceCheck("deploy/web"), ResourceCheck("svc/web"), CrdCheck(f"databases.{group}"), probe]
    rules = rights_for(checks, site.client, site.namespace)
    site.client = site.account(*((r.api_groups[0], r.resources, r.verbs, r.resource_names) for r in rules))
    assert [each.status for each in site.verify(checks=checks)] == ["ready"] * 4


@pytest.mark.parametrize(
    ("check", "rule"),
    [
        (ResourceCheck("deploy/web", "own"), RbacRule(("deployments",), READ, ("apps",), ("web",))),
        (ResourceCheck("pods", "other", "a=b"), RbacRule(("pods",), READ, namespace="other")),
        (ResourceCheck("nodes", "other"), RbacRule(("nodes",), READ, cluster_wide=True)),
        (ResourceCheck("Policy.a.example"), RbacRule(("policies",), READ, ("a.example",))),
        (ResourceCheck("widget/w"), RbacRule(("widgets",), READ, ("b.example",), ("w",))),
        (
            ResourceCheck("clustergadgets.c.example"),
            RbacRule(("clustergadgets",), READ, ("c.example",), cluster_wide=True),
        ),
    ],
)
def test_rights_go_where_the_check_looks_and_are_guessed_for_unserved_kinds(cluster, check, rule):
    for client in (cluster.client, None):
        assert rights_for([CrdCheck("widgets.b.example"), check, check], client, "own") == [rule]


def test_a_group_that_is_not_known_is_never_granted_as_a_wildcard(cluster):
    with pytest.raises(UsageError, match="API group is not known"):
        rights_for([ResourceCheck("gadget/one")], cluster.client, "own")
