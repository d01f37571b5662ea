import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support.clusters import eventually
from support.deployed import in_background

from tasklib.errors import Interrupted, UsageError
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.process import Command, RunFolder, Tail, capture, stream
from tasklib.runtime import Runtime


def test_a_slow_child_gets_all_of_a_large_input():
    echo = "import sys, time; time.sleep(0.3); sys.stdout.write(sys.stdin.read())"
    text = "x" * 1_000_000
    assert capture(Command([sys.executable, "-c", echo], Path(), {}), Runtime(), text).stdout == text


def test_a_child_can_be_interrupted_although_its_caller_ignores_that(tmp_path):
    folder = RunFolder({"TMPDIR": str(tmp_path)})
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        command = Command(["sleep", "30"], Path(), os.environ, is_pulumi=True)
        assert stream(command, Runtime(), folder, print, should_stop=lambda: True) == -signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, before)
        folder.remove()


@pytest.mark.parametrize(("takes_lock", "seconds"), [(True, 1), (False, 60)])
def test_a_short_command_that_takes_the_lock_is_left_to_finish(tmp_path, takes_lock, seconds):
    runtime, script = Runtime(), f"touch began; sleep {seconds}; touch ended"

    def cancel():
        eventually((tmp_path / "began").exists)
        runtime.cancellation.request(signal.SIGTERM)

    in_background(cancel)
    with pytest.raises(Interrupted):
        capture(Command(["sh", "-c", script], tmp_path, os.environ), runtime, takes_lock=takes_lock)
    assert (tmp_path / "ended").exists() == takes_lock


def test_the_engine_takes_an_interrupt_only_between_its_first_event_and_its_summary():
    log = EventLog()
    running = [log.is_running]
    for kind in ("preludeEvent", "summaryEvent", "cancelEvent"):
        log.read(json.dumps({kind: {}}))
        running.append(log.is_running)
    assert running == [False, True, False, False]


def test_a_missing_program_is_a_usage_error():
    with pytest.raises(UsageError, match="Cannot run no-such-program"):
        capture(Command(["no-such-program"], Path(), {}), Runtime())


def test_a_tail_holds_back_half_a_line(tmp_path):
    file = tmp_path / "log"
    tail = Tail(file)
    assert tail.lines() == []
    file.write_bytes("one\ntwé".encode()[:-1])
    assert tail.lines() == ["one"]
    file.write_bytes("one\ntwé\nend".encode())
    assert (tail.lines(), tail.lines(final=True)) == (["twé"], ["end"])
