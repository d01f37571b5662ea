"""The README's first command, on this repository's own stacks.yaml and examples."""

import json
import shutil

import pytest
from support.clusters import eventually
from support.repo import PROJECT_ROOT, Repo
from support.resources import NEVER_PLACED

from tasklib.access import contexts, documents
from tasklib.kube.errors import Forbidden

pytestmark = pytest.mark.xdist_group("examples")
NAME, NAMESPACE = "organization/myproject/dev", "myproject-dev"


@pytest.fixture(scope="module")
def clone(tmp_path_factory, box, cluster):
    """A checkout with everything committed, in which the first `up` has run."""
    repo = Repo(tmp_path_factory.mktemp("clone"), box, cluster)
    shutil.rmtree(repo.root / "pulumi")
    shutil.copytree(PROJECT_ROOT / "examples", repo.root / "examples", ignore=shutil.ignore_patterns(".kube"))
    for name in ("stacks.yaml", ".gitignore"):
        shutil.copy(PROJECT_ROOT / name, repo.root)
    repo.commit()
    repo.own_kubeconfig = (repo.home / ".kube" / "config").read_bytes()
    repo.first = repo.inv("pulumi.up myproject dev --json")
    yield repo
    repo.inv("pulumi.destroy myproject dev --yes --remove")
    eventually(lambda: cluster.get("namespace", NAMESPACE) is None)


def test_the_first_up_deploys_and_verifies(clone, cluster):
    result = clone.first.json
    (service,) = cluster.list("service", NAMESPACE)
    address = service["status"]["loadBalancer"]["ingress"][0]["ip"]
    assert (result["command"], result["stack"], result["ok"], result["error"]) == ("up", NAME, True, None)
    assert result["changes"] == {"create": 5}
    assert result["outputs"] == {"url": f"http://{address}"}
    verdicts = {each["resource"].partition("/")[0]: each for each in result["readiness"]}
    assert {kind: each["status"] for kind, each in verdicts.items()} == dict.fromkeys(
        ("ConfigMap", "Deployment", "Service"), "ready"
    )
    assert verdicts["Service"]["addresses"] == [address]
    assert "Updating (dev)" in clone.first.err


def test_it_leaves_git_the_users_kubeconfig_and_tmp_alone(clone):
    assert clone.run("git", "status", "--porcelain").out == ""
    assert (clone.home / ".kube" / "config").read_bytes() == clone.own_kubeconfig
    assert list(clone.tmp.iterdir()) == []


def test_the_token_is_the_service_accounts_and_is_refused_elsewhere(clone, cluster):
    generated = clone.root / "examples" / "myproject" / ".kube" / "dev.yaml"
    client = contexts.select(documents.read([generated]), clone.environ).client()
    review = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    assert review["status"]["userInfo"]["username"] == f"system:serviceaccount:{NAMESPACE}:deployer"
    assert client.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps")["items"]
    with pytest.raises(Forbidden):
        client.get("/api/v1/namespaces/default/configmaps")


def test_neither_the_stack_file_nor_state_holds_a_token_or_a_local_path(clone):
    exported = clone.inv("pulumi.run myproject dev -- stack export --show-secrets").out
    stack_file = (clone.root / "examples" / "myproject" / "Pulumi.dev.yaml").read_text()
    generated = (clone.root / "examples" / "myproject" / ".kube" / "dev.yaml").read_text()
    assert "kubernetes:kubeconfig: .kube/dev.yaml" in stack_file
    resources = json.loads(exported)["deployment"]["resources"]
    assert [each["inputs"]["kubeconfig"] for each in resources if "providers" in each["type"]] == [
        ".kube/dev.yaml"
    ]
    for text in (exported, stack_file):
        assert str(clone.root) not in text and str(clone.home) not in text
    for text in (exported, stack_file, generated, clone.first.text):
        assert "eyJhbGci" not in text and "client-key-data" not in text


def test_name_urns_and_output_print_only_their_answers(clone):
    assert clone.call("pulumi.name myproject dev").out == f"{NAME}\n"
    assert (
        clone.call("pulumi.output myproject dev --key url").out == clone.first.json["outputs"]["url"] + "\n"
    )
    selectors = [line.split()[0] for line in clone.call("pulumi.urns myproject dev").out.splitlines()]
    assert sorted(selectors) == ["Deployment/web", "Service/web", "app", "page"]
    matched = clone.call("pulumi.urns myproject dev --match web --json").json["resources"]
    assert {each["type"] for each in matched} == {
        "kubernetes:apps/v1:Deployment",
        "kubernetes:core/v1:Service",
    }


def test_an_ambiguous_name_lists_the_choices_and_changes_nothing(clone):
    before = clone.uids("deployment", NAMESPACE)
    ran = clone.inv("pulumi.up myproject dev --replace web", expect=2)
    assert "Deployment/web" in ran.err and "Service/web" in ran.err
    assert clone.uids("deployment", NAMESPACE) == before


def test_replace_replaces_that_deployment_and_nothing_else(clone):
    before = {kind: clone.uids(kind, NAMESPACE) for kind in ("deployment", "service", "configmap")}
    ran = clone.inv("pulumi.up myproject dev --replace deploy/web --json")
    after = {kind: clone.uids(kind, NAMESPACE) for kind in before}
    assert ran.json["changes"] == {"replace": 1}
    assert "WebApp$kubernetes:apps/v1:Deployment::web" in ran.err
    assert len(after["deployment"]) == 1 and after.pop("deployment") != before.pop("deployment")
    assert after == before


def test_an_unchanged_up_still_verifies(clone, cluster):
    (name,) = clone.live("deployment", NAMESPACE)
    cluster.patch("deployment", name, NAMESPACE, {"spec": {"template": {"spec": NEVER_PLACED}}})
    try:
        ran = clone.inv("pulumi.up myproject dev --timeout 2s --json", expect=5)
    finally:
        cluster.patch("deployment", name, NAMESPACE, {"spec": {"template": {"spec": {"nodeSelector": None}}}})
    assert (ran.json["changes"], len(ran.json["readiness"])) == ({}, 3)
    assert [each["resource"] for each in ran.json["readiness"] if each["status"] != "ready"] == [
        f"Deployment/{name}"
    ]
    assert name in ran.json["error"]["message"]
