"""A deploy that cannot work is refused beforehand, and a changed ConfigMap or Secret reaches the pods."""

import base64
import json
import re

import pytest
from support import manifests
from support.clusters import eventually
from support.resources import NEVER_PLACED, config_map, deployment, helm_release, resource

pytestmark = pytest.mark.slow


def secret(**values):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return resource("v1", "Secret", "db", {"metadata": {"name": "db"}, "data": data})


def reader(name, key, annotations=None, script="sleep 9999", **more):
    variable = {"name": "VALUE", "valueFrom": {"secretKeyRef": {"name": "db", "key": key}}}
    metadata = {"name": name, "annotations": annotations or {}}
    return deployment(name, script, container={"env": [variable]}, metadata=metadata, **more)


def pods(repo):
    """Gives the name of each workload's pod."""
    running = [
        pod["metadata"] for pod in repo.live("pod").values() if "deletionTimestamp" not in pod["metadata"]
    ]
    return {metadata["labels"]["app"]: metadata["name"] for metadata in running}


def renewed(before, after):
    return {name for name in before if before[name] != after[name]}


def test_a_refusal_changes_nothing_and_has_a_way_through(repo):
    web = deployment("web", container={"envFrom": [{"configMapRef": {"name": "app-config"}}]})
    repo.declare(config_map("settings", metadata={"name": "app-configuration"}), web)
    cause = (
        "Deployment/web cannot start: ConfigMap app-config does not exist; this stack has app-configuration"
    )

    refused = repo.inv("pulumi.up app dev --json", expect=4).json["error"]
    assert refused["message"] == f"{cause}." and "--allow preflight" in refused["hint"]
    assert repo.cluster.get("namespace", repo.namespace) is None

    assert cause in " ".join(repo.inv("pulumi.diff app dev").text.split())
    assert repo.inv("pulumi.diff app dev --strict --json", expect=4).json["changes"]["create"] == 3
    repo.inv("stacks.diff dev")
    assert cause in repo.inv("stacks.diff dev --strict --json", expect=4).json["error"]["message"]

    # The sandbox's pods start whatever they lack, so it is readiness that finds it then.
    ran = repo.inv("pulumi.up app dev --allow preflight --timeout 60s --json", expect=5)
    assert "ConfigMap app-config does not exist, so new pods cannot start" in str(ran.json["readiness"])
    assert ran.json["error"]["commands"] == [["inv", "pulumi.up", "app", "dev", "--timeout", "10m"]]


def test_an_older_role_gives_not_checked_and_the_command_that_mends_it(repo):
    repo.inv("kube.bootstrap app dev")
    [role] = repo.cluster.list("role", repo.namespace)
    older = [rule for rule in role["rules"] if rule["resources"] != ["pods"]]
    repo.cluster.patch("role", role["metadata"]["name"], repo.namespace, {"rules": older})
    enforce = {"pod-security.kubernetes.io/enforce": "restricted"}
    repo.cluster.patch("namespace", repo.namespace, None, {"metadata": {"labels": enforce}})
    repo.configure(bootstrap="manual")
    repo.declare(deployment("web"))

    said = repo.inv("pulumi.diff app dev --strict").err
    assert "Not checked:" in said
    repo.run(*re.search("grants the right with: (.*)", said)[1].split())
    repo.declare(secret(pasword="one"), reader("web", "password"))
    said = repo.inv("pulumi.diff app dev --strict", expect=4).err
    assert "violates PodSecurity" in said and "Secret db has no key password; it has pasword" in said


def test_a_rotated_secret_restarts_those_who_read_it(repo):
    others = reader("other", "user"), reader("opted-out", "password", {"invoke-pulumi/restart": "false"})
    repo.declare(secret(password="one", user="me"), reader("web", "password"), *others)
    repo.inv("pulumi.up app dev")
    first = pods(repo)

    repo.declare(secret(password="two", user="me"), reader("web", "password"), *others)
    actions = repo.inv("pulumi.up app dev --strict --json").json["actions"]
    assert [action for action in actions if action.startswith("restart")] == [
        "restart Deployment/web, so that its pods get the new Secret db"
    ]
    assert renewed(first, second := pods(repo)) == {"web"}
    repo.inv("pulumi.drift app dev")

    repo.declare(secret(user="me"), reader("web", "password"), *others)
    assert "Secret db loses its key password" in repo.inv("pulumi.up app dev", expect=4).err

    repo.declare(secret(password="three", user="me"), reader("web", "password"), *others)
    repo.pulumi("up --yes --skip-preview")
    found = repo.inv("pulumi.verify app dev --timeout 0 --json", expect=5).json["readiness"]
    assert "Secret db was changed after its pods started" in str(found)
    repo.inv("pulumi.up app dev")
    assert "web" in renewed(second, pods(repo)) and pods(repo)["opted-out"] == first["opted-out"]


def test_a_rollback_to_pods_that_still_run_leaves_none_stale(repo):
    repo.declare(secret(password="one"), reader("web", "password"))
    repo.commit()
    repo.inv("pulumi.up app dev")

    repo.declare(secret(password="two"), reader("web", "password", pod=NEVER_PLACED))
    ran = repo.inv("pulumi.up app dev --rollback-on-failure --timeout 20s --json", expect=5)
    assert "no node has the label no-such=node" in ran.text
    assert ran.json["rollback"]["ok"], ran.text


def test_a_helm_release_s_new_config_reaches_its_real_pods(live_repo):
    repo = live_repo
    mount = {"name": "page", "mountPath": "/page", "subPath": "page"}
    main = manifests.container("cat /page; echo; exec sleep 3600", volumeMounts=[mount])
    web = manifests.workload("web", main, volumes=[{"name": "page", "configMap": {"name": "site"}}])
    site = manifests.config_map("site", page="{{ .Values.page }}", unread="{{ .Values.unread }}")
    chart = repo.write("chart/Chart.yaml", "apiVersion: v2\nname: site\nversion: 1.0.0\n").parent
    repo.write("chart/templates/all.yaml", f"{json.dumps(site)}\n---\n{json.dumps(web)}")

    def deploy(**values):
        repo.declare(helm_release("site", chart, values=values))
        repo.inv("pulumi.up app dev --strict")
        return pods(repo)["web"]

    first = deploy(page="hello", unread="a")
    assert deploy(page="hello", unread="b") == first
    last = deploy(page="goodbye", unread="b")

    def read_log():
        with repo.cluster.client.open("GET", f"/api/v1/namespaces/{repo.namespace}/pods/{last}/log") as log:
            return log.data.decode().strip()

    assert eventually(read_log) == "goodbye"
