"""This repository's own tasks: the product's, and `test`. Yours needs only the import of `ns`."""

import os
import sys

from invoke import task

from tasklib import ns


@task(auto_shortflags=False, help={"all": "Add the slow tests, and start a cluster for real pods."})
def test(c, all=False):
    """Run the tests. Arguments after -- go to pytest."""
    extra = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    # There are more workers than cores, since much of a test's time goes on waiting.
    argv = [sys.executable, "-m", "pytest", f"-n{(os.cpu_count() or 1) + 2}", "--dist=loadgroup"]
    argv += ["--start-cluster"] if all else ["-m", "not slow"]
    argv += extra
    if c.config.run.dry:
        print(*argv)
        return
    os.execv(sys.executable, argv)


ns.add_task(test)
