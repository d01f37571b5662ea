import sys
from pathlib import Path

import pytest

from tasklib.errors import UsageError
from tasklib.pulumi.process import Command, Tail, capture
from tasklib.runtime import Runtime


def test_a_slow_child_gets_all_of_a_large_input():
    echo = "import sys, time; time.sleep(0.3); sys.stdout.write(sys.stdin.read())"
    text = "x" * 1_000_000
    assert capture(Command([sys.executable, "-c", echo], Path(), {}), Runtime(), text).stdout == text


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
