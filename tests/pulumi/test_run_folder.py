"""A run's folder stays for as long as a child needs it, and no longer."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.clusters import eventually

from tasklib.pulumi.process import RunFolder

RUN = """
import os, sys
from tasklib.pulumi import process
from tasklib.pulumi.process import RunFolder
from tasklib.runtime import Runtime

folder, how, signals = RunFolder(os.environ), sys.argv[1], sys.argv[2]
checkout = folder.new_path("checkout")
checkout.mkdir()
script = 'pwd > "$0/new"; mv "$0/new" "$0/began"; until test -e "$0/go"; do sleep 0.05; done'
command = process.Command(["sh", "-c", script, signals], checkout, os.environ, is_pulumi=True)
getattr(process, how)(command, Runtime(), *([folder, print] if how == "stream" else []))
"""


def is_there_after_another_run(path, parent):
    later = RunFolder({"TMPDIR": str(parent)})
    later.make()
    later.remove()
    return path.exists()


@pytest.mark.parametrize("how", ["stream", "capture", "hand_over"])
def test_a_child_that_outlives_a_killed_run_keeps_its_folder(tmp_path, how):
    environ = os.environ | {"TMPDIR": str(tmp_path)}
    run = subprocess.Popen([sys.executable, "-c", RUN, how, tmp_path], env=environ, start_new_session=True)
    try:
        eventually((tmp_path / "began").exists)
        checkout = Path((tmp_path / "began").read_text().strip())
        run.send_signal(signal.SIGKILL)
        run.wait()
        assert is_there_after_another_run(checkout, tmp_path)
    finally:
        (tmp_path / "go").touch()
    eventually(lambda: not is_there_after_another_run(checkout, tmp_path))
