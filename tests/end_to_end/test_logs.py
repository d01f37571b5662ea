"""`kube.logs`, on pods that really run."""

import signal

import pytest
import yaml
from support.clusters import eventually
from support.resources import deployment, helm_release, resource


@pytest.mark.slow
def test_logs_by_selector_across_new_pods_and_restarts_without_secrets(live_repo):
    repo, secret = live_repo, {"envFrom": [{"secretRef": {"name": "db"}}]}
    charted = deployment(
        "charted", "echo from the chart; echo hunter2-hunter2; sleep 9999", metadata={"name": "charted"}
    )
    repo.write("pulumi/app/chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}\n")
    repo.write("pulumi/app/chart/templates/web.yaml", yaml.safe_dump(charted["inputs"]))
    once = "test -e /kept/ran || { touch /kept/ran; echo first run; exit 1; }; "
    once += "echo one; echo $PASSWORD; sleep 9999"
    kept = {"volumeMounts": [{"name": "kept", "mountPath": "/kept"}]}
    repo.declare(
        resource(
            "v1", "Secret", "db", {"metadata": {"name": "db"}, "stringData": {"PASSWORD": "open-sesame"}}
        ),
        deployment("web", once, container=secret | kept, pod={"volumes": [{"name": "kept", "emptyDir": {}}]}),
        helm_release("release", "chart"),
    )
    repo.inv("pulumi.set app dev token --secret", stdin="hunter2-hunter2")
    repo.inv("pulumi.up app dev --no-verify")

    def said(*arguments):
        return sorted(
            line.partition(" | ")[2] for line in repo.inv("kube.logs app dev", *arguments).out.splitlines()
        )

    eventually(lambda: said() == ["[secret]", "[secret]", "from the chart", "one"])
    assert said("deploy/charted") == said("release", "--since", "1h") == ["[secret]", "from the chart"]
    assert said("--tail", "1", "web") == ["[secret]"]
    assert said("--previous") == ["first run"]
    locked = repo.inv("kube.logs app dev web", env={"PULUMI_CONFIG_PASSPHRASE": None})
    assert "not Pulumi's own" in locked.err and "open-sesame" not in locked.out
    assert "Did you mean" in repo.inv("kube.logs app dev chartde", expect=2).err

    following = repo.start("kube.logs app dev web --follow --tail 1")
    first = next(following.stdout).split()
    repo.cluster.delete("pod", first[0], repo.namespace)
    later = [next(following.stdout).rstrip().partition(" | ") for _ in range(3)]
    following.send_signal(signal.SIGINT)
    assert [text for _, _, text in later] == ["first run", "one", "[secret]"] and first[0] not in later[0][0]
    assert following.wait(60) == 130
