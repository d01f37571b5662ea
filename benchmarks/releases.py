"""Measures the targets that concern releases, as speed.py measures the others.

    .venv/bin/python benchmarks/releases.py [--small] [recording] [skip] [status] [list]
        [rollback-file|-s3|-cloud]

`status` needs kubectl. The rollbacks need TASKLIB_TEST_KUBECONFIG, a cluster whose pods really run.
--small only shows that each one runs.
"""

import resource
import shutil
import statistics
import sys
from contextlib import ExitStack
from functools import partial

from speed import interleaved, judge, main, timed  # This puts the tests' helpers on the path.
from support.backends import BACKENDS, CLOUD, MOTO, Aws, Cloud, serving
from support.repo import PROJECT_ROOT
from support.resources import deployment

SMALL = "--small" in sys.argv
#: This tasks.py prints how long the run spent on its record, git and the `revision` guard's look-ups.
TIMED_TASKS = """
import atexit, time
from tasklib import ns
from tasklib.deploy.verdict import Conclusion
from tasklib.releases.ledger import Releases

taken = []

def time_calls(owner, name):
    method = getattr(owner, name)
    def timed(*arguments, **named):
        start = time.perf_counter()
        try:
            return method(*arguments, **named)
        finally:
            taken.append(time.perf_counter() - start)
    setattr(owner, name, timed)

time_calls(Conclusion, "_record")
for name in ("read_revision", "find_actor", "read_record"):
    time_calls(Releases, name)
atexit.register(lambda: print(sum(taken)))
"""


def deploy_example(repo):
    shutil.copy(PROJECT_ROOT / "examples" / "myproject" / "__main__.py", repo.directory())
    repo.config["defaults"] = {}
    repo.save()
    repo.commit()
    repo.inv("pulumi.up app dev")


def recording(repo):
    """Two runs differ by more than 2% anyway, so the time is taken inside an unchanged `up`."""
    repo.write("tasks.py", TIMED_TASKS)
    deploy_example(repo)
    spent = []
    whole = interleaved(
        1 if SMALL else 15, up=lambda: spent.append(float(repo.inv("pulumi.up app dev").out.split()[-1]))
    )["up"]
    added = statistics.median(spent)
    return judge(f"recording ({added * 1000:.0f} ms) / the rest", added / (whole - added), at_most=0.02)


def skip(repo):
    """A bare update writes state, after which nothing may be skipped. So it gets a stack of its own."""
    repo.add_project("bare", namespace=f"{repo.namespace}-bare", service_account="deployer")
    shutil.copy(PROJECT_ROOT / "examples" / "myproject" / "__main__.py", repo.directory("bare"))
    deploy_example(repo)
    repo.inv("pulumi.up bare dev")
    repo.inv("kube.mint bare dev --out", static := repo.home / "static.yaml")
    shutil.copy(static, repo.kubeconfig("bare"))

    def ours():
        assert repo.inv("pulumi.up app dev --skip-unchanged --json").json["unchanged"]

    bare = partial(repo.pulumi, "up --yes --skip-preview", project="bare")
    median = interleaved(1 if SMALL else 15, ours=ours, bare=bare)
    return judge("ours / bare", median["ours"] / median["bare"], at_most=0.35)


def status(repo):
    repo.config["projects"] = {}
    projects = [f"app{number}" for number in range(3 if SMALL else 30)]
    for name in projects:
        repo.add_project(name, namespace=f"{repo.namespace}-{name}")
        repo.declare(deployment("web"), project=name)
    repo.inv("stacks.up dev")

    def ours():
        assert [each["ready"] for each in repo.inv("stacks.status --json").json["stacks"]] == [True] * len(
            projects
        )

    def in_turn():
        for name in projects:
            repo.run("pulumi", "stack", "ls", cwd=repo.directory(name))
            repo.run("kubectl", "get", "deployments", "--namespace", f"{repo.namespace}-{name}")

    median = interleaved(1 if SMALL else 5, ours=ours, in_turn=in_turn)
    return judge("ours / in turn", median["ours"] / median["in_turn"], at_most=1 / 5)


def listing(repo):
    """One stack is deployed, and its state is copied 300 times. Pulumi's own time counts too."""
    repo.declare(deployment("web"))
    repo.inv("pulumi.up app dev")
    folder = repo.backend / ".pulumi" / "stacks"
    state = (folder / "app" / "dev.json").read_text()
    stages, projects = ("dev", "test", "prod"), [f"app{number}" for number in range(2 if SMALL else 100)]
    repo.config["stages"] = {stage: {"cluster": "main"} for stage in stages}
    repo.config["projects"] = {}
    for name in projects:
        repo.add_project(name, namespace=repo.namespace)
        (folder / name).mkdir()
        for stage in stages:
            copy = state.replace("dev::app::", f"{stage}::{name}::").replace("/app/dev", f"/{name}/{stage}")
            (folder / name / f"{stage}.json").write_text(copy)

    def cpu_seconds():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        rows = repo.inv("stacks.list --json").json["stacks"]
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert len(rows) == len(projects) * len(stages) and all(row["resources"] for row in rows)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return judge("CPU-seconds", statistics.median(cpu_seconds() for _ in range(3)), at_most=10)


def rollback(backend, repo):
    """It is timed from the start of the `up` that crashes to the end of the old release's verification."""
    probed = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}
    repo.config["defaults"] = {}
    repo.save()
    with ExitStack() as servers:
        if backend == "s3":
            Aws(servers.enter_context(serving(sys.executable, "-c", MOTO))).adopt(repo)
        elif backend == "cloud":
            Cloud(servers.enter_context(serving(sys.executable, CLOUD))).adopt(repo)
        repo.declare(deployment("web", "touch /up; sleep 9999", container=probed))
        repo.commit()
        repo.inv("pulumi.up app dev")
        repo.declare(deployment("web", "exit 3", container=probed))
        repo.commit()

        def crash():
            assert (
                repo.inv("pulumi.up app dev --rollback-on-failure --json", expect=5).json["rolled_back_to"]
                == 1
            )

        return judge("seconds", timed(crash), at_most=60)


ROLLBACKS = {f"rollback-{backend}": partial(rollback, backend) for backend in BACKENDS}
BENCHMARKS = {"recording": recording, "skip": skip, "status": status, "list": listing, **ROLLBACKS}

if __name__ == "__main__":
    sys.exit(main([name for name in sys.argv[1:] if name != "--small"], BENCHMARKS, live=ROLLBACKS))
