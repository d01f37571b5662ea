import json
from pathlib import Path

import pytest

from tasklib.config.stack import Stack
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.failures import Diagnostics, explain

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
CRASHED = "Running program 'index.ts' failed with an unhandled exception:\n"
NODE_SYNTAX = (
    CRASHED + "/app/index.js:1\nlet a = ;\n        ^\n\nSyntaxError: Unexpected token ';'\n    at x:1\n"
)
TYPESCRIPT = CRASHED + "TSError: Unable to compile TypeScript:\nindex.ts(1,1): error TS2304: No x.\n"
GO_BUILD = '# app\n./main.go:4:2: "os" imported and not used\n./main.go:9:2: undefined: x'
NOT_BUILT = "error in compiling Go: unable to run `go build`: exit status 1"
GO_PANIC = "panic: no luck\ngoroutine 1 [running]:\nmain.a()\n\tmain.go:9\nmain.main()\n\tmain.go:5"
YAML = "x does not exist on page\n\n  on Pulumi.yaml line 9:\n   9:   name: ${page.x}\n"
EXITED = "an unhandled error occurred: program exited with non-zero exit code: 1\n"


def standard_error(text):
    return [("info#err", line) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("said", "causes"),
    [
        ([("error", CHAINED)], ["SyntaxError: invalid syntax"]),
        ([("error", NODE)], ["Error: boom"]),
        ([("error", NODE_SYNTAX)], ["SyntaxError: Unexpected token ';'"]),
        (
            [("error", TYPESCRIPT)],
            ["TSError: Unable to compile TypeScript: index.ts(1,1): error TS2304: No x."],
        ),
        ([*standard_error(GO_BUILD), ("error", NOT_BUILT)], GO_BUILD.splitlines()[1:]),
        ([("error", NOT_BUILT)], [NOT_BUILT]),
        ([*standard_error(GO_PANIC), ("error", EXITED)], ["panic: no luck"]),
        (
            [("error", YAML), ("error", "an unhandled error occurred: failed to evaluate template")],
            ["x does not exist on page on Pulumi.yaml line 9: 9:   name: ${page.x}"],
        ),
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


@pytest.mark.parametrize(
    ("output", "causes", "message"),
    [
        ("error: 1 error occurred:\n\t* bad state\n", [], "1 error occurred: * bad state"),
        ("error: no disk\nerror: update failed\n", [], "no disk"),
        ("", [], "exit code 255"),
        ("error: a", list("abcdefg"), "a\n  b\n  c\n  d\n  e\n  and 2 more"),
    ],
)
def test_what_a_failure_says(output, causes, message):
    stack = Stack("app", "dev", Path(), Path())
    assert explain(stack, "up", 255, output, causes).message == f"pulumi up failed: {message}"


def test_only_a_mandatory_policy_is_a_cause():
    log = EventLog()
    for level in ("advisory", "mandatory"):
        event = {"policyPackName": "house", "policyName": level, "enforcementLevel": level}
        event |= {"resourceUrn": "urn:pulumi:dev::app::kubernetes:core/v1:Pod::web"}
        log.read(
            json.dumps({"policyEvent": event | {"message": "<{%fg 5%}>No root.\nUse a user.<{%reset%}>\n"}})
        )
    assert log.diagnostics.causes() == ["Pod/web violates the policy house/mandatory: No root. Use a user."]
