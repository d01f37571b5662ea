"""`kube.logs`, on pods that really run."""

import re
import signal
import time

import pytest
import yaml
from support.clusters import eventually
from support.guarded import revoke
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
    unset = {"PULUMI_CONFIG_PASSPHRASE": None}
    locked = repo.inv("kube.logs app dev web", env=unset, expect=3)
    assert "passphrase" in locked.err and "--show-secrets" in locked.err and locked.out == ""
    assert "open-sesame" in repo.inv("kube.logs app dev web --show-secrets", env=unset).out
    assert "Did you mean" in repo.inv("kube.logs app dev chartde", expect=2).err

    following = repo.start("kube.logs app dev web --follow --tail 1")
    first = next(following.stdout).split()
    repo.cluster.delete("pod", first[0], repo.namespace)
    later = [next(following.stdout).rstrip().partition(" | ") for _ in range(3)]
    following.send_signal(signal.SIGINT)
    assert [text for _, _, text in later] == ["first run", "one", "[secret]"] and first[0] not in later[0][0]
    assert following.wait(60) == 130


def make_secret(repo, **values):
    """Makes a Secret that the stack does not own."""
    repo.cluster.create_namespace(repo.namespace)
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs"}, "stringData": values}
    repo.cluster.create(manifest, repo.namespace)


@pytest.mark.slow
def test_a_diagnosis_hides_every_form_of_a_secret_or_else_withholds_the_log(live_repo):
    repo = live_repo
    make_secret(repo, PIN="x7q2", WORD='o"pen @sesame', TLS="true", PORT="80")
    script = (
        'echo "pin $PIN tls $TLS port $PORT" | tee /dev/termination-log; echo url o%22pen+%40sesame; '
        """printf '%s\\n' 'json "o\\"pen @sesame"'; echo Basic $(printf ann:$PIN | base64); """
        "echo config hunter2-hunter2; printf '%0492d' 0; echo \"$WORD\"; exit 3"
    )
    container = {
        "envFrom": [{"secretRef": {"name": "theirs"}}],
        "readinessProbe": {"exec": {"command": ["false"]}},
    }
    repo.configure(fail_after="3s")
    repo.declare(deployment("web", script, container=container))
    repo.inv("pulumi.set app dev token --secret", stdin="hunter2-hunter2")
    hidden = ["pin [secret] tls true port 80", "url [secret]", 'json "[secret]"', "Basic [secret]"]
    hidden += ["config [secret]", "0" * 492 + "[secret]"]

    def diagnosed(ran):
        [finding] = ran.json["readiness"]
        return finding["evidence"]

    deployed = repo.inv("pulumi.up app dev --json --verbose", expect=5)
    assert set(hidden) <= set(diagnosed(deployed)) and "x7q2" not in deployed.text

    unset = {"PULUMI_CONFIG_PASSPHRASE": None}
    locked = repo.inv("pulumi.verify app dev", env=unset, expect=5).text
    assert re.search("withheld.*passphrase.*--show-secrets", locked) and "hunter2" not in locked
    shown = repo.inv("stacks.verify dev --show-secrets", env=unset, expect=5).text
    assert "| config hunter2-hunter2" in shown

    revoke(repo, "get", "secrets")
    for line, code in (("pulumi.verify app dev", 5), ("kube.logs app dev", 3)):
        said = repo.inv(line, expect=code).text
        assert "no permission to read its Secret theirs" in said and "x7q2" not in said


@pytest.mark.slow
def test_a_secret_that_is_rotated_while_its_log_is_followed_stays_hidden(live_repo):
    repo = live_repo
    make_secret(repo, word="first-1")
    script = "for n in 1 2; do until grep -q -- -$n /theirs/word; do sleep 0.2; done; "
    script += "echo $n $(cat /theirs/word); done; sleep 9999"
    mounted = {"volumeMounts": [{"name": "theirs", "mountPath": "/theirs"}]}
    volumes = {"volumes": [{"name": "theirs", "secret": {"secretName": "theirs"}}]}
    repo.declare(deployment("web", script, container=mounted, pod=volumes))
    repo.inv("pulumi.up app dev")

    with repo.start("kube.logs app dev --follow") as following:
        try:
            pod, _, first = next(following.stdout).strip().partition(" main | ")
            time.sleep(3)  # A change within a second of the container's start would count as older than it.
            repo.cluster.patch("secret", "theirs", repo.namespace, {"stringData": {"word": "second-2"}})
            # A change to the pod makes the kubelet update its volumes at once.
            repo.cluster.patch("pod", pod, repo.namespace, {"metadata": {"annotations": {"sync": "now"}}})
            assert (first, next(following.stdout)) == ("1 [secret]", f"{pod} main | 2 [secret]\n")
        finally:
            following.send_signal(signal.SIGINT)

    later = repo.inv("kube.logs app dev", expect=3)
    assert "theirs has changed since the container started" in later.err and later.out == ""
