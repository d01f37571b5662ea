"""Measures what the pre-flight adds to a diff of 200 changed Deployments, in a sandbox of its own.

    .venv/bin/python benchmarks/preflight.py

The guard is timed inside the very diff that it is part of, so that a busy machine costs both alike.
"""

import sys
import time
from unittest import mock

from speed import judge, main, timed
from support.resources import config_map, deployment

from tasklib.guards import preflight

COUNT = 200
ROUNDS = 3


def declare(repo, script):
    """Each has a reference and a request, so that every check has work to do."""
    variables = {"env": [{"name": "V", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "key"}}}]}
    main_container = variables | {"resources": {"requests": {"cpu": "10m"}}}
    workloads = [
        deployment(f"web{number}", script, container=main_container, metadata={"name": f"web{number}"})
        for number in range(COUNT)
    ]
    for workload in workloads:
        workload["inputs"]["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}
    repo.declare(config_map("settings", metadata={"name": "settings"}), *workloads)


def diff(repo):
    repo.environ["PULUMI_SKIP_CHECKPOINTS"] = repo.environ["PULUMI_EXPERIMENTAL"] = "true"
    declare(repo, "sleep 1000")
    repo.inv("pulumi.up app dev --no-verify --skip-preview")
    del repo.environ["PULUMI_SKIP_CHECKPOINTS"], repo.environ["PULUMI_EXPERIMENTAL"]
    declare(repo, "sleep 2000")
    spent, check = [], preflight.GUARD.check

    def timed_check(facts):
        start = time.perf_counter()
        objections = list(check(facts))
        spent.append(time.perf_counter() - start)
        assert objections == [] and len(facts.changes.changing) == COUNT
        return objections

    shares = []
    with mock.patch.dict(vars(preflight.GUARD), check=timed_check):
        for _ in range(ROUNDS):
            whole = timed(lambda: repo.call("pulumi.diff app dev"))
            shares.append(spent[-1] / (whole - spent[-1]))
            print(f"  diff: {whole:.2f} s, of which the pre-flight: {spent[-1]:.2f} s")
    return judge("the pre-flight / the rest of the diff", sorted(shares)[ROUNDS // 2], at_most=0.1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], {"diff": diff}))
