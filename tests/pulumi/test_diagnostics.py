import pytest

from tasklib.pulumi.diagnostics import Diagnostics

CHAINED = """Program failed with an unhandled exception:
Traceback (most recent call last):
  File "a.py", line 1, in <module>
KeyError: 'x'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "a.py", line 3, in <module>
    def (
        ^
\x1b[31mSyntaxError\x1b[0m: invalid syntax
"""
NODE = "Running program 'index.ts' failed with an unhandled exception:\nError: boom\n    at index.ts:1\n"
EXITED = "an unhandled error occurred: program exited with non-zero exit code: 1\n"


@pytest.mark.parametrize(
    ("said", "causes"),
    [
        ([("error", CHAINED)], ["SyntaxError: invalid syntax"]),
        ([("error", NODE)], ["Running program 'index.ts' failed with an unhandled exception: Error: boom"]),
        ([("error", "2 errors occurred:\n\t* one\n\t* two\n")], ["2 errors occurred: * one * two"]),
        ([("info#err", "noise"), ("error", "a"), ("error", "a"), ("error", "update failed")], ["a"]),
        ([("info#err", "./main.go:9: undefined: x"), ("error", EXITED)], ["./main.go:9: undefined: x"]),
        ([("warning", "careful"), ("error", EXITED)], []),
    ],
)
def test_each_error_becomes_a_line(said, causes):
    diagnostics = Diagnostics()
    for severity, message in said:
        diagnostics.add({"severity": severity, "message": message})
    assert diagnostics.causes() == causes
