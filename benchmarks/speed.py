"""Measures the targets of docs/reference/performance.md as ratios of interleaved runs, in its own sandbox.

    .venv/bin/python benchmarks/speed.py [up] [verify] [parallel] [list] [selectors] [fail-fast]

`verify` needs kubectl. `fail-fast` needs TASKLIB_TEST_KUBECONFIG, a cluster whose pods really run.
"""

import copy
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import manifests
from support.clusters import Cluster, eventually
from support.repo import Repo, inv_command
from support.resources import deployment, ready_after

from tasklib import sandbox
from tasklib.pulumi.selectors import Catalog
from tasklib.runtime import Runtime
from tasklib.sandbox.toolbox import tools_dir


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(rounds, **actions):
    """The median time of each action. They take turns, so that a busy moment costs them alike."""
    times = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            times[name].append(timed(action))
    for name, taken in times.items():
        print(
            f"  {name}: {statistics.median(taken):.3f} s ({min(taken):.3f} to {max(taken):.3f}, n={rounds})"
        )
    return {name: statistics.median(taken) for name, taken in times.items()}


def judge(what, value, *, at_most=float("inf"), at_least=0):
    met = at_least <= value <= at_most
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:.3g}"
    print(f"  {what}: {value:.3g} ({target}: {'met' if met else 'MISSED'})")
    return met


def bare_up(repo):
    """Returns plain `pulumi up` on the same stack, with a static token in place of the callback."""
    repo.inv("kube.mint app dev --out", static := repo.home / "static.yaml")

    def bare(*flags):
        generated = repo.kubeconfig().read_bytes()
        shutil.copy(static, repo.kubeconfig())
        repo.pulumi("up --yes", *flags)
        repo.kubeconfig().write_bytes(generated)

    return bare


PROGRAM = """
import os

import pulumi_kubernetes as k8s

settings = k8s.core.v1.ConfigMap("settings", data={"greeting": os.environ["GREETING"]})
k8s.apps.v1.Deployment("web", metadata={"name": "web"}, spec=SPEC)
"""


def up(repo):
    """A Deployment with a fixed name and a ConfigMap, as real stacks have."""
    repo.write("pulumi/app/__main__.py", PROGRAM.replace("SPEC", repr(manifests.workload("web")["spec"])))
    repo.config["defaults"] = {}
    repo.save()
    repo.commit()
    repo.environ["GREETING"] = "Hello"
    repo.inv("pulumi.up app dev")
    repo.commit()
    bare = bare_up(repo)

    def ours():
        repo.inv("pulumi.up app dev")

    def changing(action):
        repo.environ["GREETING"] = str(time.time_ns())
        action()

    # After plain Pulumi's update the next `up` is a release of its own, so that one does not count.
    unchanged = interleaved(15, bare=bare, after_bare=ours, ours=ours)
    changed = interleaved(15, bare=lambda: changing(bare), ours=lambda: changing(ours))
    verdicts = [
        judge("unchanged, ours / bare", unchanged["ours"] / unchanged["bare"], at_most=1),
        judge("changed, ours / bare", changed["ours"] / changed["bare"], at_most=1.35),
    ]
    return all(verdicts)


def record_deployments(repo, count):
    """Pulumi would take many minutes to create thousands, so its record of one is copied for the others."""
    exported = json.loads(repo.pulumi("stack export").out)
    resources = exported["deployment"]["resources"]
    model = resources[-1]
    for number in range(len(repo.live("deployment")), count):
        name = f"web{number}"
        made = repo.cluster.create(deployment(name, metadata={"name": name})["inputs"], repo.namespace)
        resources.append(copy.deepcopy(model) | {"id": f"{repo.namespace}/{name}"})
        resources[-1]["urn"] = f"{model['urn'].rpartition('::')[0]}::{name}"
        resources[-1]["outputs"]["metadata"] |= {"name": name, "uid": made["metadata"]["uid"]}
    repo.pulumi("stack import", stdin=json.dumps(exported))

    def all_ready():
        time.sleep(3)
        return all(each["status"].get("availableReplicas") for each in repo.live("deployment").values())

    eventually(all_ready, timeout=1200)
    time.sleep(10)


def peak_megabytes(repo, *arguments):
    """Of the largest process of the run, Pulumi's included."""
    run = repo.start(*arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def verify(repo):
    repo.config["defaults"] = {}
    repo.declare(deployment("web0", metadata={"name": "web0"}))
    repo.save()
    repo.inv("pulumi.up app dev")
    record_deployments(repo, 200)
    kubectl = ["kubectl", "wait", "--for=condition=Available", "deployment", "--all", "-n", repo.namespace]
    kubectl.append("--timeout=5m")  # it needs longer than its default just to look
    small = interleaved(3, ours=lambda: repo.inv("pulumi.verify app dev"), kubectl=lambda: repo.run(*kubectl))
    small_peak = peak_megabytes(repo, "pulumi.verify app dev")
    record_deployments(repo, 2000)
    large = interleaved(3, ours_at_2000=lambda: repo.inv("pulumi.verify app dev"))
    large_peak = peak_megabytes(repo, "pulumi.verify app dev")
    verdicts = [
        judge("kubectl / ours", small["kubectl"] / small["ours"], at_least=15),
        judge("time at 2,000 / at 200", large["ours_at_2000"] / small["ours"], at_most=10),
        judge(f"peak memory at 2,000 / at 200 ({small_peak:.0f} MB)", large_peak / small_peak, at_most=10),
        judge("peak memory at 2,000, MB", large_peak, at_most=300),
    ]
    return all(verdicts)


def parallel(repo):
    repo.config["projects"], repo.config["defaults"] = {}, {}
    projects = [f"app{number}" for number in range(8)]
    for name in projects:
        repo.add_project(name, namespace=f"{repo.namespace}-{name}", service_account="deployer")

    def roll_out(*flags):
        for name in projects:
            script = f"sleep {time.time_ns()}"
            repo.declare(deployment("web", script, annotations=ready_after(15)), project=name)
        repo.inv("stacks.up dev", *flags)

    roll_out()
    median = interleaved(2, together=roll_out, in_turn=lambda: roll_out("--jobs", "1"))
    return judge("together / in turn", median["together"] / median["in_turn"], at_most=1 / 3)


def listing(repo):
    empty = repo.write("empty/tasks.py", "").parent
    repo.inv("--list")
    median = interleaved(
        41,
        ours=lambda: repo.inv("--list"),
        empty=lambda: repo.run(*inv_command("--list"), cwd=empty, expect=None),
    )
    return judge("ours / empty", median["ours"] / median["empty"], at_most=1.3)


def selectors(_repo):
    kind = "kubernetes:apps/v1:Deployment"
    resources = [
        {"urn": f"urn:pulumi:dev::app::{kind}::web{n}", "type": kind, "custom": True, "id": f"ns/web{n}-1a2b"}
        for n in range(5000)
    ]

    def resolve():
        catalog = Catalog(resources)
        for selector in ("web4999", "deploy/web17", "web3-1a2b", "deploy/web4*", kind):
            catalog.resolve(selector)

    return judge("seconds", interleaved(9, five_selectors=resolve)["five_selectors"], at_most=0.2)


def fail_fast(repo):
    probed = {"readinessProbe": {"exec": {"command": ["false"]}}}
    faults = {
        "crash loop": lambda name: deployment(name, "exit 3", container=probed),
        "missing image": lambda name: deployment(
            name, container={"image": "127.0.0.1:1/nope:1", "imagePullPolicy": "Always"}
        ),
        "missing Secret": lambda name: deployment(
            name, container={"envFrom": [{"secretRef": {"name": "absent"}}]}
        ),
    }
    repo.config["defaults"] = {}
    repo.save()
    verdicts = []
    for fault, broken in faults.items():
        for count in (1, 2):
            repo.declare(*(broken(f"web{number}") for number in range(count)))
            taken = timed(lambda: repo.inv("pulumi.up app dev --allow preflight", expect=5))
            verdicts.append(judge(f"{fault} in {count}, seconds", taken, at_most=45))
            repo.inv("pulumi.destroy app dev --yes")
    return all(verdicts)


BENCHMARKS = {
    "list": listing,
    "selectors": selectors,
    "up": up,
    "parallel": parallel,
    "fail-fast": fail_fast,
    "verify": verify,
}


def main(names, benchmarks=BENCHMARKS, live=("fail-fast",)):
    """The benchmarks named in `live` get a cluster whose pods really run."""
    if unknown := set(names) - benchmarks.keys():
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(benchmarks)}")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["PULUMI_SKIP_UPDATE_CHECK"] = "true"
    os.environ["TASKLIB_TOOLS_DIR"] = str(tools_dir(Runtime()))
    Repo.takes_shortcuts = False
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TASKLIB_SANDBOX_DIR"] = f"{folder}/sandboxes"
        box = sandbox.start("benchmark", Runtime())
        try:
            for name in names or benchmarks:
                print(name, flush=True)
                kubeconfig = os.environ["TASKLIB_TEST_KUBECONFIG"] if name in live else box.kubeconfig
                with Repo(Path(folder, name), box, Cluster(kubeconfig)) as repo:
                    verdicts.append(benchmarks[name](repo))
        finally:
            sandbox.stop("benchmark", Runtime())
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
