"""One stacks.yaml with every kind of cluster, stage and check, deployed with least privilege."""

import pytest
from support import access
from support.guarded import own_kubeconfig, user_of
from support.loopback import Server
from support.resources import deployment, resource

pytestmark = pytest.mark.slow

#: @ stands for a name that is this run's own, since the sandbox and its state are shared.
STACKS = """
version: 1
org: shop
backend: file://.state

clusters:
  local: {sandbox: true}
  main: {context: CONTEXT, server: "SERVER"}
  rented:
    from_stack: {project: rental, output: kubeconfig}

defaults: {timeout: 3m, settle: 0}

stages:
  dev: {cluster: local}
  staging: {cluster: rented, bootstrap: auto}
  prod: {cluster: main, protected: true}
  "pr-*": {cluster: main, bootstrap: auto, config_from: dev}

projects:
  rental:
    cluster: none
    stages: {staging: {}}
  platform:
    namespace: "@-platform"
    stages: {prod: {}}
  "@":
    namespace: "{project}-{stage}"
    service_account: deployer
    needs: [platform/prod]
    config: {url: "SITE", labels: {example.com/port: "80"}}
    rbac:
      - {api_groups: ["@.example.com"], resources: [badges], verbs: [get, list, watch, create, patch, delete]}
    ready:
      - crd: "badges.@.example.com"
      - {resource: deployment/gate, namespace: "@-platform"}
      - {resource: badge/web, for: condition=Ready}
      - {resource: pods, selector: app=web}
      - admission: probes/stamp.yaml
      - http: "{outputs.url}/healthz"
    stages:
      dev: {}
      staging: {}
      prod: {namespace: "@-web", needs: [platform]}
      "pr-*": {}
"""
RENTAL = """
import os, pulumi
pulumi.export("kubeconfig", pulumi.Output.secret(open(os.path.expanduser("~/.kube/config")).read()))
"""


def definition(group, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture
def site():
    with Server(lambda request: request.reply(200)).start() as server:
        yield server


@pytest.fixture
def shop(repo, site):
    app, group = repo.namespace, f"{repo.namespace}.example.com"
    for project in ("rental", "platform", app):
        repo.add_project(project)
    repo.write("pulumi/rental/__main__.py", RENTAL)
    repo.write("probes/stamp.yaml", f"{{apiVersion: {group}/v1, kind: Stamp, metadata: {{name: probe}}}}")
    kinds = [definition(group, kind) for kind in ("Badge", "Stamp")]
    repo.declare(
        deployment("gate", metadata={"name": "gate"}),
        *(resource(each["apiVersion"], each["kind"], each["metadata"]["name"], each) for each in kinds),
        project="platform",
    )
    badge = {"metadata": {"name": "web"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    repo.declare(deployment("web"), resource(f"{group}/v1", "Badge", "web", badge), project=app)
    text = STACKS.replace("@", app).replace("CONTEXT", repo.cluster.context).replace("SITE", site.url)
    repo.write("stacks.yaml", text.replace("SERVER", repo.cluster.endpoint.server))
    yield repo
    for each in kinds:
        repo.cluster.delete("crd", each["metadata"]["name"])


def test_every_stage_deploys_as_its_account_and_a_preview_stage_leaves_nothing_behind(shop, site):
    app, before = shop.namespace, own_kubeconfig(shop).read_bytes()

    def assert_deployed(stage, namespace):
        assert len(shop.live("deployment", namespace)) == 1
        assert user_of(shop, shop.kubeconfig(app, stage)) == access.user_name(namespace, "deployer")

    for project in ("platform", app):
        confirm = f"--confirm organization/{project}/prod"
        shop.inv(f"kube.bootstrap {project} prod {confirm}")
        ran = shop.inv(f"pulumi.up {project} prod {confirm} --json")
    assert_deployed("prod", f"{app}-web")
    assert {each["status"] for each in ran.json["readiness"]} == {"ready"}
    assert "deployment/gate" in [each["resource"] for each in ran.json["readiness"]]
    assert site.seen[0][0] == "/healthz"

    shop.inv(f"pulumi.set {app} dev colour teal")
    shop.inv(f"pulumi.up {app} dev")
    assert_deployed("dev", f"{app}-dev")

    shop.inv("stacks.up staging")
    assert_deployed("staging", f"{app}-staging")

    platform = shop.live("deployment", f"{app}-platform")
    shop.inv("stacks.up pr-7")
    assert_deployed("pr-7", f"{app}-pr-7")
    assert shop.inv(f"pulumi.output {app} pr-7 --key colour").out == "teal\n"

    shop.inv("stacks.destroy pr-7 --yes --remove")
    left = shop.cluster.get("namespace", f"{app}-pr-7")
    assert left is None or left["metadata"]["deletionTimestamp"]
    assert not [name for name in shop.live("role", f"{app}-platform") if "pr-7" in name]
    assert not shop.stack_file(app, "pr-7").exists()
    assert not shop.kubeconfig(app, "pr-7").exists()
    assert shop.live("deployment", f"{app}-platform") == platform
    assert own_kubeconfig(shop).read_bytes() == before
