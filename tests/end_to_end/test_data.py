"""The `data` guard on real stacks. Its decisions have their tables in tests/guards/test_data.py."""

import json
import re
import shlex

import pytest
from support import manifests
from support.resources import (
    component,
    config_file,
    config_map,
    helm_chart,
    helm_release,
    provider,
    resource,
)

pytestmark = pytest.mark.slow
CLAIM = "persistentvolumeclaim"
NO_WAIT = {"pulumi.com/skipAwait": "true"}


def claim(name, fixed=None, storage_class="none", **options):
    metadata = {"annotations": NO_WAIT} | ({"name": fixed} if fixed else {})
    spec = manifests.claim(name, storage_class)["spec"]
    return resource("v1", "PersistentVolumeClaim", name, {"metadata": metadata, "spec": spec}, **options)


def write_claim(repo, path, name):
    document = manifests.claim(name, "none")
    document["metadata"]["annotations"] = NO_WAIT
    repo.write(f"pulumi/app/{path}", json.dumps(document))


def as_advised(ran, resources):
    """Does to the program what the refusal says."""
    by_name, hint = {each["name"]: each for each in resources}, ran.json["error"]["hint"]
    for name, aliases in re.findall(r"Give \w+/(\S+) the option aliases=(\[.*?\])", hint):
        by_name[name].setdefault("options", {})["aliases"] = json.loads(aliases)
    for name, parent in re.findall(r'Give \w+/(\S+) a transform .*Alias\(parent="(.*?)"', hint):
        by_name[name].setdefault("options", {})["children_were_under"] = parent
    for key, name, value in re.findall(r'Set `(\w+)` of \w+/(\S+) to "(.*?)"', hint):
        by_name[name]["inputs"][key] = value
    return resources


@pytest.mark.pulumi_version
def test_moves_and_renames_are_refused_until_the_advice_is_followed(repo):
    for chart in ("chart", "release"):
        repo.write(f"pulumi/app/{chart}/Chart.yaml", f"{{apiVersion: v2, name: {chart}, version: 1.0.0}}\n")
        write_claim(repo, f"{chart}/templates/claim.yaml", f"of-{chart}")
    write_claim(repo, "chart/templates/named.yaml", "{{ .Release.Name }}-data")
    write_claim(repo, "file.yaml", "of-file")
    write_claim(repo, "inner.yaml", "of-inner")

    def program(suffix, **parent):
        return [
            component("group"),
            claim("moved", "data", **parent),
            claim(f"unnamed{suffix}", storage_class="other"),
            component(f"site{suffix}"),
            config_map(f"site{suffix}-page", metadata={"name": "page"}, parent=f"site{suffix}"),
            config_map(f"harmless{suffix}"),
            helm_chart(f"chart{suffix}", "chart"),
            config_file(f"file{suffix}", "file.yaml") | {"options": parent},
            config_file(f"site{suffix}-file", "inner.yaml") | {"options": {"parent": f"site{suffix}"}},
            helm_release(f"release{suffix}", "release", skipAwait=True),
        ]

    repo.declare(*program("", parent="group"))
    repo.inv("pulumi.up app dev --no-verify")
    claims, page = repo.uids(CLAIM), repo.uids("configmap")["page"]
    assert len(claims) == 7

    repo.declare(*program("2"))
    ran = repo.inv("pulumi.up app dev --json", expect=4)
    assert [name for name in claims if f"PersistentVolumeClaim/{name}" not in ran.err] == []
    assert "harmless" not in ran.json["error"]["message"]
    assert "--allow data" in ran.err

    repo.declare(*as_advised(ran, program("2")))
    repo.inv("pulumi.up app dev --no-verify")
    assert (repo.uids(CLAIM), repo.uids("configmap")["page"]) == (claims, page)

    ran = repo.inv("pulumi.destroy app dev --yes")
    assert "This deletes data" in ran.err
    assert "PersistentVolumeClaim/of-release, with Release/release2" in ran.err


@pytest.mark.pulumi_version
def test_a_claim_is_replaced_only_on_request_and_never_if_it_is_kept(repo):
    repo.declare(claim("data", "data"), config_map("other"))
    repo.inv("pulumi.up app dev")
    before = repo.uids(CLAIM)

    repo.declare(claim("data", "data", "faster"), config_map("other"), config_map("added"))
    ran = repo.inv("pulumi.up app dev --json", expect=4)
    assert "is replaced for a change of spec.storageClassName" in ran.err
    asking = shlex.split(re.search(r"--replace .*", ran.json["error"]["hint"])[0])
    repo.inv("pulumi.up app dev --target added")

    repo.configure(keep=["pvc/data"])
    for task in (
        ["pulumi.up app dev", *asking[:2]],
        ["pulumi.destroy app dev --yes"],
        ["pulumi.run app dev -- up --yes --skip-preview"],
        ["pulumi.run app dev -- destroy --yes --remove"],
    ):
        assert "what `keep:` lists" in repo.inv(*task, expect=4).err
    repo.inv("pulumi.destroy app dev --yes --target other")
    assert repo.uids(CLAIM) == before

    repo.configure(keep=[])
    lock = repo.backend / ".pulumi/locks/organization/app/dev/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text('{"pid": 1, "username": "ann", "hostname": "far", "timestamp": "2026-01-01T00:00:00Z"}')
    assert "locked by ann@far" in repo.inv("pulumi.up app dev", *asking, expect=1).err
    assert repo.uids(CLAIM) == before
    lock.unlink()

    assert "This deletes data" in repo.inv("pulumi.up app dev", *asking).err
    assert repo.live(CLAIM)["data"]["spec"]["storageClassName"] == "faster"


def test_what_two_stacks_share_goes_only_with_both(repo, cluster):
    shared, group = f"{repo.namespace}-shared", f"{repo.namespace}.example.com"
    namespace = resource("v1", "Namespace", "shared", {"metadata": {"name": shared}})
    definition = manifests.definition(group)
    repo.config["stages"]["dev"] = {"cluster": "main"}
    repo.config["projects"] = {}
    for project in ("a", "b"):
        repo.add_project(project)
    repo.declare(
        namespace,
        config_map("page", metadata={"name": "of-a", "namespace": shared}, depends_on=["shared"]),
        resource(
            f"{group}/v1",
            "Database",
            "db",
            {"metadata": {"name": "db", "namespace": shared}, "spec": {"a": 1}},
            depends_on=["shared"],
        ),
        project="a",
    )
    crd = resource(definition["apiVersion"], definition["kind"], "crd", definition)
    repo.declare(crd, project="b")
    try:
        repo.inv("pulumi.up b dev")
        assert "already manages" not in repo.inv("pulumi.up a dev").err

        repo.declare(crd, namespace, project="b")
        assert f"Another stack already manages or uses Namespace/{shared}" in repo.inv("pulumi.up b dev").err
        ran = repo.inv("pulumi.destroy b dev --yes", expect=4)
        assert "ConfigMap/of-a, with Namespace/shared" in ran.err
        assert "Database/db, with CustomResourceDefinition/crd" in ran.err
        assert "kube-root-ca" not in ran.err

        repo.configure("b", keep=["crd"], needs=[])
        repo.configure("a", needs=["b"])
        assert "what `keep:` lists" in repo.inv("stacks.destroy dev --yes", expect=4).err
        assert "of-a" in repo.live("configmap", shared)
        repo.configure("b", keep=[])
        repo.inv("stacks.destroy dev --yes")
        assert cluster.get("namespace", shared) is None
    finally:
        cluster.delete("crd", definition["metadata"]["name"])


def test_a_first_update_warns_of_the_namespace_that_the_stack_before_it_has_just_made(repo):
    shared = f"{repo.namespace}-shared"
    namespace = resource("v1", "Namespace", "shared", {"metadata": {"name": shared}})
    repo.config["stages"]["dev"] = {"cluster": "main"}
    repo.config["projects"] = {}
    for project in ("maker", "taker"):
        repo.add_project(project)
        repo.declare(namespace, project=project)

    assert "already manages" not in repo.inv("pulumi.up maker dev").err
    ran = repo.inv("pulumi.up taker dev")
    assert f"Another stack already manages or uses Namespace/{shared}" in ran.err


@pytest.mark.pulumi_version
def test_a_shared_config_map_and_pulumis_own_protection(repo):
    both = config_map("both", metadata={"name": "both"})

    repo.add_project("first", namespace=repo.namespace)
    repo.declare(both, project="first")
    repo.inv("pulumi.up first dev")
    repo.declare(both, config_map("vault", protect=True))
    ran = repo.inv("pulumi.up app dev --allow data")
    assert "Another stack already manages or uses ConfigMap/both" in ran.err
    assert "ConfigMap/both" in repo.inv("pulumi.destroy first dev --yes", expect=4).err

    ran = repo.inv("pulumi.destroy app dev --yes --json --target vault", expect=1)
    repo.inv(*shlex.split(ran.json["error"]["hint"].rpartition(": inv ")[2]))
    repo.inv("pulumi.destroy app dev --yes --target vault")


def test_keep_needs_no_cluster(repo):
    repo.config["projects"]["app"] = {"cluster": "none", "keep": ["page", "typo"]}
    repo.save()
    files = provider("files", render_yaml_to_directory=str(repo.tmp / "rendered"))
    repo.declare(files, config_map("page", provider="files"))
    repo.inv("pulumi.up app dev")

    repo.declare(files)
    ran = repo.inv("pulumi.up app dev", expect=4)
    assert "ConfigMap/page" in ran.err
    assert "'typo', which matches nothing" in ran.err
    repo.inv("pulumi.destroy app dev --yes", expect=4)
    assert repo.inv("pulumi.up app dev --allow data --json").json["changes"] == {"delete": 1}
