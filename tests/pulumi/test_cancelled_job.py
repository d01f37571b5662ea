"""GitHub kills a cancelled step after ten seconds, and Pulumi would outlive it."""

import os
import re
import signal
import sys
from types import SimpleNamespace

import pytest
from support.clusters import eventually

from tasklib.errors import Interrupted
from tasklib.events import Warn
from tasklib.pulumi import process
from tasklib.pulumi.process import RunFolder
from tasklib.runtime import Runtime

#: It notes the interrupt, and then takes as long to stop as a cloud database does.
SLOW_TO_STOP = """
import pathlib, signal, time
signal.signal(signal.SIGINT, lambda *_: pathlib.Path("interrupted").touch())
print("ready", flush=True)
time.sleep(120)
"""


@pytest.fixture
def clock(monkeypatch):
    """It moves only when the test says so, which keeps a loaded machine out of the result."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_pulumi_has_its_interrupt_and_we_have_ended_before_the_kill(tmp_path, clock):
    events, began = [], clock.now
    runtime = Runtime(SimpleNamespace(emit=events.append), {"GITHUB_ACTIONS": "true"})
    folder = RunFolder({"TMPDIR": str(tmp_path)})

    def tick():
        clock.now += 0.25 * runtime.cancellation.requested
        return False

    with pytest.raises(Interrupted):
        process.stream(
            process.Command([sys.executable, "-c", SLOW_TO_STOP], tmp_path, {}, is_pulumi=True),
            runtime,
            folder,
            lambda _ready: runtime.cancellation.request(signal.SIGINT),
            should_stop=tick,
            can_stop=lambda: False,
        )

    pid = int(re.search(r"pid (\d+)\) is still stopping", events[-1].text)[1])
    try:
        assert clock.now - began < 9 and isinstance(events[-1], Warn)
        eventually((tmp_path / "interrupted").exists)
        folder.remove()
        assert folder.make().exists()
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("environ", "cancelled"), [({}, True), ({"GITHUB_ACTIONS": "true"}, False)])
def test_elsewhere_and_when_the_stop_is_our_own_we_wait(tmp_path, clock, environ, cancelled):
    runtime, folder = Runtime(environ=environ), RunFolder({"TMPDIR": str(tmp_path)})
    script, lines = "trap '' INT; echo ready; until test -e go; do sleep 0.05; done; echo done", []

    def tick():
        clock.now += 5 * bool(lines)
        if lines and cancelled:
            runtime.cancellation.request(signal.SIGINT)
        if clock.now > 1060:
            (tmp_path / "go").touch()
        return bool(lines)

    command = process.Command(["sh", "-c", script], tmp_path, os.environ, is_pulumi=True)
    assert process.stream(command, runtime, folder, lines.append, should_stop=tick) == 0
    assert lines == ["ready", "done"]
    folder.remove()
