import os
import signal
import sys
from pathlib import Path

import pytest

from tasklib.errors import UsageError
from tasklib.pulumi.process import Command, Tail, capture, stream
from tasklib.pulumi.run_folder import RunFolder
from tasklib.runtime import Runtime


def test_a_slow_child_gets_all_of_a_large_input():
    echo = "import sys, time; time.sleep(0.3); sys.stdout.write(sys.stdin.read())"
    text = "x" * 1_000_000
    assert capture(Command([sys.executable, "-c", echo], Path(), {}), Runtime(), text).stdout == text


def test_a_child_can_be_interrupted_although_its_caller_ignores_that(tmp_path):
    folder = RunFolder({"TMPDIR": str(tmp_path)})
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        command = Command(["sleep", "30"], Path(), os.environ)
        assert stream(command, Runtime(), folder, print, should_stop=lambda: True) == -signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, before)
        folder.remove()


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
