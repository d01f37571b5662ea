"""Stops a run at a chosen point, so that a test can let another run overtake it there."""

import sys
from contextlib import contextmanager

from support.clusters import eventually
from support.repo import PROGRAM

POINTS = ("build", "preview", "before", "update", "after")
GATE = """
import os, pathlib, time

def gate(point):
    if os.environ.get("GATE") == point:
        folder = pathlib.Path(os.environ["HOME"])
        (folder / "at-gate").touch()
        while not (folder / "gate-open").exists():
            time.sleep(0.05)
"""


def add_gates(repo, task="up"):
    """The program then also takes the name of its list of resources from $RESOURCES."""
    script = str(repo.write("gate.py", f"{GATE}\nimport sys\ngate(sys.argv[1])\n"))
    program = PROGRAM.read_text().replace('"resources.json"', 'os.environ.get("RESOURCES", "resources.json")')
    waiting = 'import pulumi\ngate("preview" if pulumi.runtime.is_dry_run() else "update")\n'
    repo.write("pulumi/app/__main__.py", GATE + waiting + program)
    hooks = {moment: [sys.executable, script, moment] for moment in ("before", "after", "on_failure")}
    repo.configure(build=[sys.executable, script, "build"], hooks={task: hooks})


@contextmanager
def paused(repo, point, *arguments, env=None):
    """Yields the run while it waits. Afterwards it has ended, and has what it printed as `.printed`."""
    for name in ("at-gate", "gate-open"):
        (repo.home / name).unlink(missing_ok=True)
    run = repo.start(*arguments, env={"GATE": point, **(env or {})})
    try:
        eventually(lambda: (repo.home / "at-gate").exists() or run.poll() is not None, timeout=200)
        assert run.poll() is None, run.communicate()[0]
        yield run
    finally:
        (repo.home / "gate-open").touch()
        run.printed = run.communicate(timeout=200)[0]
