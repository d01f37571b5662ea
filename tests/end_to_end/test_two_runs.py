"""Two runs of one stack: the lease keeps ours apart, and one that is overtaken records nothing."""

import json
import random
import signal

import psutil
import pytest
from support import manifests
from support.gates import POINTS, add_gates, paused
from support.resources import config_map, deployment, resource

from tasklib.stack.lease import DURATION

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev"
CLAIM = resource("v1", "PersistentVolumeClaim", "data", manifests.claim("data", "none"))
CLAIM["inputs"]["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}


def version(repo, name, *more, works=True):
    """Writes the program of a version, and returns the environment that chooses it."""
    web = deployment("web", annotations={"version": name}, metadata={"name": "web"})
    healthy = [config_map("healthy", metadata={"name": "healthy"})] if works else []
    repo.write(
        f"pulumi/app/{name}.json", json.dumps([config_map("page", {"version": name}), web, *healthy, *more])
    )
    return {"RESOURCES": f"{name}.json"}


def running(repo):
    return repo.live("deployment")["web"]["spec"]["template"]["metadata"]["annotations"]["version"]


def verdicts(repo):
    releases = repo.inv("pulumi.history app dev --json").json["releases"]
    return [(release["version"], release["verdict"]) for release in reversed(releases)]


def leases(repo):
    names = (found["metadata"]["name"] for found in repo.cluster.list("configmap", repo.namespace))
    return [name for name in names if name.startswith("invoke-pulumi-lease-")]


def plain_up(repo, name, env, **options):
    return repo.pulumi("up --yes --skip-preview", f"--config=version={name}", env=env, **options)


@pytest.fixture
def gated(repo):
    add_gates(repo)
    repo.configure(timeout="3s", ready=[{"resource": "configmap/healthy"}])
    return repo


def test_a_second_run_names_the_holder_or_waits_and_a_reader_ignores_the_lease(gated):
    repo, first, second = gated, version(gated, "v1"), version(gated, "v2")
    repo.inv("kube.bootstrap app dev")
    with paused(repo, "after", UP, env=first) as run:
        ran = repo.inv(UP, "--json", env=second, expect=1)
        assert f"pid {run.pid}" in ran.json["error"]["message"]
        assert ran.json["error"]["commands"][0][-2:] == ["--lock-timeout", "10m"]
        repo.inv("pulumi.run app dev -- state unprotect --all --yes", expect=1)
        repo.inv("pulumi.verify app dev")
        waiting = repo.start(UP, "--lock-timeout", "5m", env=second)
        assert any("Waiting" in line for line in waiting.stdout)
        assert running(repo) == "v1"
    assert run.returncode == 0, run.printed
    assert waiting.communicate() and waiting.returncode == 0
    assert running(repo) == "v2" and leases(repo) == []


def test_a_killed_runs_lease_lapses(gated):
    repo, first = gated, version(gated, "v1")
    repo.inv("kube.bootstrap app dev")
    with paused(repo, "build", UP, env=first) as run:
        psutil.Process(run.pid).send_signal(signal.SIGKILL)
    (name,) = leases(repo)
    repo.inv("pulumi.refresh app dev", expect=1)
    renewed = float(repo.cluster.get("configmap", name, repo.namespace)["data"]["renewed"])
    assert DURATION < 30
    repo.cluster.patch("configmap", name, repo.namespace, {"data": {"renewed": str(renewed - DURATION)}})
    repo.inv(UP, env=first)
    assert leases(repo) == []


def test_an_overtaken_run_rolls_nothing_back_and_a_waiting_rollback_deletes_nothing(gated):
    repo = gated
    good, newer = version(repo, "v1"), version(repo, "v3", CLAIM)
    repo.configure(keep=["pvc/*"], ignore=["pvc/*"])
    repo.commit()
    repo.inv(UP, "--config", "version=v1", env=good)
    repo.inv(UP, "--config", "version=v1b", env=good)
    with paused(repo, "before", "pulumi.rollback app dev", env=good) as run:
        plain_up(repo, "v3", newer)
    assert run.returncode == 1 and "overtaken" in run.printed, run.printed
    assert set(repo.live("pvc")) == {"data"}

    bad = version(repo, "v2", CLAIM, works=False)
    repo.commit()
    with paused(repo, "on_failure", UP, "--config", "version=v2", "--rollback-on-failure", env=bad) as run:
        plain_up(repo, "v4", version(repo, "v4", CLAIM))
    assert run.returncode == 1 and "overtaken" in run.printed and "Rolling" not in run.printed, run.printed
    assert running(repo) == "v4" and verdicts(repo)[-2:] == [("v2", "not-ready"), ("v4", None)]


@pytest.mark.parametrize("seed", range(6))
def test_however_two_runs_interleave_each_verdict_is_its_own_updates_and_state_is_whole(gated, seed):
    """The seeds cover each point and each kind of rival. The first run works if it gets as far as `after`."""
    repo, chance = gated, random.Random(seed)
    point, rival = POINTS[seed % len(POINTS)], ("plain", "ours", "unlocking")[seed % 3]
    works = {"v0": True, "v1": point == "after" or chance.random() < 0.5, "v2": chance.random() < 0.5}
    env = {name: version(repo, name, works=works[name]) for name in works}
    repo.inv(UP, "--config", "version=v0", env=env["v0"])
    with paused(repo, point, UP, "--config", "version=v1", env=env["v1"]) as run:
        if rival == "unlocking":
            repo.inv("pulumi.unlock app dev --yes", expect=None)
        if rival == "plain":
            second = plain_up(repo, "v2", env["v2"], expect=None)
        else:
            second = repo.inv(UP, "--config", "version=v2", env=env["v2"], expect=None)

    recorded = verdicts(repo)
    assert all(verdict in (None, "ready" if works[name] else "not-ready") for name, verdict in recorded)
    assert recorded[-1][0] == running(repo)
    if run.returncode == 0:
        assert recorded[-1] == ("v1", "ready"), run.printed
    else:
        assert run.returncode == (5 if ("v1", "not-ready") in recorded else 1), run.printed
    if rival == "ours":
        assert second.code == 1 and "held by" in second.err
    in_state = {
        found["id"].partition("/")[2] for found in repo.state()["resources"] if "/" in found.get("id", "")
    }
    assert in_state == {*repo.live("configmap"), *repo.live("deployment")} and len(in_state) >= 2
    assert leases(repo) == [] and repo.locks() == []


def test_a_first_deploy_leaves_the_stack_that_another_run_has_just_created(gated):
    repo = gated
    with paused(repo, "build", UP) as run:
        repo.pulumi("stack init")
    assert run.returncode == 1 and "Another run has just created the stack" in run.printed, run.printed
    assert "--lock-timeout" in run.printed
    repo.pulumi("stack export")
