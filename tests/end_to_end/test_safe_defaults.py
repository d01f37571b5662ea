"""With no flag, a run refuses to lose data, take a service down, undo a deploy or miss its cluster."""

import pytest
import yaml
from support import manifests
from support.resources import config_map, deployment, helm_release, provider, resource

from tasklib.helm.upgrades import LEFT_BY

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev --json"
NO_WAIT = {"pulumi.com/skipAwait": "true"}
BOUND = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}}


def refused(repo, line=UP, *arguments, **options):
    error = repo.inv(line, *arguments, expect=4, **options).json["error"]
    return f"{error['message']} {error['hint']}"


def write_chart(repo, version, *objects):
    repo.write("pulumi/app/chart/Chart.yaml", f"{{apiVersion: v2, name: chart, version: 1.0.{version}}}")
    repo.write("pulumi/app/chart/templates/all.yaml", yaml.safe_dump_all(objects))


def site(name="site"):
    declared = helm_release("site", "chart", skipAwait=True)
    declared["inputs"]["name"] = name
    return declared


@pytest.fixture
def volumes(live_repo, tmp_path):
    """Gives the storage class of three volumes."""
    names = [f"{live_repo.namespace}-{number}" for number in range(3)]
    for name in names:
        volume = manifests.volume(name, tmp_path / name)
        volume["spec"]["storageClassName"] = live_repo.namespace
        live_repo.cluster.create(volume)
    yield live_repo.namespace
    for name in names:
        live_repo.cluster.delete("pv", name)


def test_data_goes_only_on_request_and_a_workload_keeps_its_own(live_repo, volumes):
    def database(size):
        spec = manifests.stateful_set("db", volumes)["spec"]
        spec["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = size
        return resource("apps/v1", "StatefulSet", "db", {"spec": spec})

    repo = live_repo
    claim = resource("v1", "PersistentVolumeClaim", "files", manifests.claim("files", volumes))
    repo.declare(database("1Ki"), claim)
    repo.inv(UP)
    before = repo.uids("pvc")
    repo.declare(database("2Ki"), claim)
    assert "without the data on data-db-" in refused(repo)
    repo.declare(database("1Ki"))
    assert "PersistentVolumeClaim/files" in (said := refused(repo)) and "--allow data" in said
    assert repo.uids("pvc") == before
    repo.inv(UP, "--allow", "data")
    assert "files" not in repo.live("pvc")


def test_a_chart_that_renames_its_claim_is_not_ready_until_it_has_gone_back(live_repo, volumes):
    def deploy(version, claim, **options):
        mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
        write_chart(repo, version, manifests.claim(claim, volumes), manifests.workload("web", volumes=mounts))
        repo.commit()
        return repo.inv(UP, **options)

    repo = live_repo
    repo.declare(site())
    deploy(1, "old")
    ran = deploy(2, "new", expect=5)
    assert "PersistentVolumeClaim/old" in ran.json["error"]["message"] and ran.json["verdict"] == "not-ready"
    repo.inv(UP, expect=5)
    repo.run(*ran.json["rollback_command"])
    assert LEFT_BY not in repo.live("pvc")["old"]["metadata"]["annotations"]

    # A claim that was restored by hand has none of Helm's annotations, but an uninstall would delete it.
    bare = dict.fromkeys(("meta.helm.sh/release-name", "meta.helm.sh/release-namespace"))
    repo.cluster.patch("pvc", "old", repo.namespace, {"metadata": {"annotations": bare}})
    write_chart(repo, 3, manifests.config_map("page"))
    repo.declare(site(name="other"))
    assert "PersistentVolumeClaim/old" in refused(repo)


@pytest.mark.pulumi_version
def test_a_running_service_is_not_taken_down_in_passing(repo):
    def declare(text, **spec):
        web = deployment("web", metadata={"name": "web"}, depends_on=["page"])
        web["inputs"]["spec"] = {
            key: value for key, value in web["inputs"]["spec"].items() if key != "replicas"
        } | spec
        repo.declare(config_map("page", {"text": text}, {"name": "page"}), web)

    # Pulumi deletes first only what takes an input from the resource that it replaces.
    program = repo.directory() / "__main__.py"
    annotations = 'each["inputs"]["spec"]["template"]["metadata"]["annotations"]'
    reading = f'if each["name"] == "web": {annotations}["page"] = made["page"].id\n    options = dict('
    program.write_text(program.read_text().replace("options = dict(", reading))
    declare("one", replicas=3)
    repo.inv(UP)
    uids = repo.uids("deployment")
    (urn,) = (found["urn"] for found in repo.state()["resources"] if found["type"].endswith("Deployment"))
    assert f"--replace {urn}" in refused(repo, UP, "--", "--target-replace", urn)

    declare("two", replicas=3)
    assert "enableConfigMapMutable" in (said := refused(repo)) and "--allow downtime" in said
    repo.inv("pulumi.set app dev kubernetes:enableConfigMapMutable true")
    declare("two")
    repo.inv(UP)
    assert repo.live("deployment")["web"]["spec"]["replicas"] == 3 and repo.uids("deployment") == uids
    declare("two", replicas=2)
    repo.inv(UP)
    assert repo.live("deployment")["web"]["spec"]["replicas"] == 2


def test_one_stack_neither_takes_nor_replaces_anothers_object(repo):
    repo.add_project("other", namespace=repo.namespace)
    for project in ("app", "other"):
        repo.declare(config_map("page", metadata={"name": "page"}), project=project)
    repo.inv(UP)
    other = "pulumi.up other dev --json"
    assert "Another stack already manages" in refused(repo, other)
    repo.inv(other, "--allow", "data")
    assert "not this stack's alone" in refused(repo, other, "--replace", "page")


def test_a_stack_of_helm_releases_knows_its_cluster(repo, live_cluster):
    own, elsewhere = repo.home / ".kube" / "config", yaml.safe_load(live_cluster.kubeconfig.read_text())
    elsewhere["contexts"][0]["name"] = elsewhere["current-context"] = repo.cluster.context
    other = repo.home / "other.yaml"
    other.write_text(yaml.safe_dump(elsewhere))
    write_chart(repo, 1, manifests.config_map("page"))
    repo.declare(site())
    repo.inv(UP)
    for line in (UP, "pulumi.destroy app dev --yes --json"):
        assert "another cluster" in refused(repo, line, env={"KUBECONFIG": other})
    repo.inv("pulumi.destroy app dev --yes", env={"KUBECONFIG": own})


def test_without_a_cluster_objects_need_a_provider_of_their_own_and_are_verified_through_it(repo):
    repo.cluster.create_namespace(repo.namespace)
    repo.config["projects"]["app"] = {"cluster": "none", "timeout": "2s"}
    repo.save()
    metadata = {"namespace": repo.namespace, "annotations": NO_WAIT}
    repo.declare(config_map("page", metadata=metadata))
    assert "whichever cluster is current" in refused(repo)
    assert repo.live("configmap") == {}

    own = provider("own", kubeconfig=repo.cluster.kubeconfig.read_text())
    repo.declare(
        own, config_map("page", metadata={"name": "page", "namespace": repo.namespace}, provider="own")
    )
    assert repo.inv(UP).json["verdict"] == "ready"
    repo.cluster.delete("configmap", "page", repo.namespace)
    repo.inv("pulumi.verify app dev", expect=5)


@pytest.mark.pulumi_version
def test_a_renamed_project_is_refused_until_its_stack_is_renamed_and_then_keeps_its_past(repo):
    for version in ("1", "2"):
        repo.declare(config_map("page", {"text": version}))
        repo.commit()
        repo.inv(UP, "--config", f"version={version}")
    repo.write("pulumi/app/Pulumi.yaml", "name: shop\nruntime: python\n")
    repo.commit()
    ran = repo.inv(UP, "--config", "version=2", expect=4)
    assert "second copy" in ran.json["error"]["message"]
    repo.run(*ran.json["error"]["commands"][0])
    assert repo.inv("stacks.status --json").json["stacks"][0]["verdict"] == "ready"
    repo.run(*ran.json["error"]["commands"][1])
    assert len(repo.live("configmap")) == 1
    releases = repo.inv("pulumi.history app dev --json").json["releases"]
    assert [(release["version"], release["verdict"]) for release in releases[-2:]] == [
        ("2", "ready"),
        ("1", "ready"),
    ]
    assert repo.inv("pulumi.rollback app dev --json").json["outputs"] == {"version": "1"}


def test_nothing_newer_is_undone(repo):
    def git(*arguments):
        return repo.run("git", *arguments).out

    repo.write(".gitignore", "__pycache__\n")
    repo.inv("pulumi.bump app dev --version 1")
    for text in ("one", "two"):
        repo.declare(config_map("page", {"text": text}))
        repo.commit()
        repo.inv(UP)
    git("checkout", "--quiet", "--force", "--detach", "HEAD~")
    assert "is behind" in (said := refused(repo)) and "--allow revision" in said
    git("checkout", "--quiet", "--force", "main")

    repo.inv("pulumi.bump app dev --version 2")
    repo.inv(UP)
    bumped = repo.stack_file().read_text()
    git("restore", ".")
    assert "never committed" in refused(repo)

    repo.stack_file().unlink()
    assert "Pulumi.dev.yaml is missing" in refused(repo)
    repo.inv("pulumi.run app dev -- config refresh")
    assert yaml.safe_load(repo.stack_file().read_text())["config"] == yaml.safe_load(bumped)["config"]
    assert repo.inv(UP).json["changes"] == {}


def test_green_means_that_something_was_done(repo):
    program = repo.directory() / "__main__.py"
    program.write_text(program.read_text().partition("project = pulumi.get_project()")[0])
    repo.declare(config_map("page"), config_map("other"))
    repo.inv(UP)
    repo.inv("pulumi.bump app dev --version 2")
    assert "`version_key`" in repo.inv(UP).err
    assert repo.inv("stacks.status --json").json["stacks"][0]["version"] is None

    assert repo.inv(UP, "--skip-unchanged").json["unchanged"]
    repo.pulumi("state delete --yes", repo.state()["resources"][-1]["urn"])
    assert repo.inv(UP, "--skip-unchanged").json["changes"] == {"create": 1}
