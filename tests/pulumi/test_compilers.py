from dataclasses import replace

import pytest
from support.facts import target_with

from tasklib.errors import PulumiError
from tasklib.pulumi.failures import find_compile_error
from tasklib.pulumi.process import RunFolder
from tasklib.runtime import Runtime
from tasklib.stack.engine import build_actions


@pytest.mark.parametrize(
    ("line", "is_error"),
    [
        ("src/index.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.", True),
        ("src/index.ts:3:7 - error TS2322: Type 'string' is not assignable to type 'number'.", True),
        ("./main.go:12:5: undefined: imag", True),
        ("main.c:1:2: warning: unused variable", False),
        ("at run (/app/index.js:3:7)", False),
        ("npm error Lifecycle script `build` failed", False),
    ],
)
def test_the_first_message_with_a_file_and_a_line_is_found(line, is_error):
    later = "other.go:1:1: too many errors"
    assert find_compile_error(["> build", f"\x1b[96m{line}\x1b[0m", later]) == (line if is_error else later)


def test_a_long_message_is_cut_only_after_its_secret_is_hidden(tmp_path):
    secret, runtime, folder = "hunter2-" * 8, Runtime(environ={}), RunFolder({"TMPDIR": str(tmp_path)})
    runtime.redactor.add([secret])
    script = tmp_path / "build"
    script.write_text(f"#!/bin/sh\necho 'main.go:1:1: {'x' * 150} {secret} {'y' * 99}'\nexit 1\n")
    script.chmod(0o755)
    target = replace(target_with(f"build: [[{script}]]"), checkout_root=tmp_path)

    with pytest.raises(PulumiError, match=r"x \[secret\] y+…$"):
        runtime.carry_out(*build_actions(target, folder, runtime))
    folder.remove()
