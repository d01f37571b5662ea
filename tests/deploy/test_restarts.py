"""Which workloads a changed ConfigMap restarts, against a real API server and with no Pulumi."""

from dataclasses import replace

from support.deployed import Recorder
from support.manifests import config_map, container, workload
from support.outlooks import facts_of_update, put

from tasklib.deploy.restarts import list_restarts, plan_restarts
from tasklib.kube.staleness import RESTART, RESTARTED_AT
from tasklib.pulumi.changes import ChangeSet
from tasklib.runtime import Runtime


def variable(key, script="sleep 1"):
    return container(script, env=[{"name": "V", "valueFrom": {"configMapKeyRef": {"name": "c", "key": key}}}])


def mounting(name, **mount):
    main = container(volumeMounts=[{"name": "v", "mountPath": "/v", **mount}])
    return workload(name, main, volumes=[{"name": "v", "configMap": {"name": "c"}}])


def test_only_those_restart_that_would_keep_an_old_value(cluster, namespace):
    on_delete = workload("on-delete", variable("a"), kind="StatefulSet")
    on_delete["spec"]["updateStrategy"] = {"type": "OnDelete"}
    staying = [
        workload("variable", variable("a")),
        workload("set", variable("a"), kind="StatefulSet"),
        mounting("sub-path", subPath="a"),
        mounting("volume"),
        workload("other-key", variable("b")),
        workload("opted-out", variable("a"), annotations={RESTART: "false"}),
        workload("idle", variable("a"), replicas=0),
        on_delete,
    ]
    before = [config_map("c", a="1", b="1"), workload("rolls", variable("a")), *staying]
    after = [config_map("c", a="2", b="1"), workload("rolls", variable("a", "sleep 2")), *staying]
    put(cluster, namespace, before)
    facts = facts_of_update(cluster.client, namespace, before, after)
    assert list_restarts(facts) == ["Deployment/variable", "StatefulSet/set", "Deployment/sub-path"]

    seen = Recorder()
    runtime = Runtime(seen, environ={})
    untargeted = plan_restarts(facts, lambda urn: "ConfigMap" in urn, lambda: True, runtime)
    assert not any(action.description.startswith("restart") for action in untargeted)
    assert "Deployment/variable keeps its old ConfigMap c" in seen.events[0].text

    failed = plan_restarts(facts, lambda urn: True, lambda: False, runtime)
    blind = plan_restarts(replace(facts, changes=ChangeSet()), lambda urn: True, lambda: True, runtime)
    cluster.patch("configmap", "c", namespace, {"data": {"a": "2"}})
    cluster.patch("deployment", "rolls", namespace, {"spec": after[1]["spec"]})
    assert not any(action.is_due() for action in failed)
    # With no preview, the cluster before and after the update decides alone.
    runtime.carry_out(*(action for action in blind if action.is_due()))
    workloads = [*cluster.list("deployment", namespace), *cluster.list("statefulset", namespace)]
    restarted = {obj["metadata"]["name"] for obj in workloads if RESTARTED_AT in str(obj["spec"])}
    assert restarted == {"variable", "set", "sub-path"}
