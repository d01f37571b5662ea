import base64
import json

import pytest

from tasklib.errors import PulumiError
from tasklib.events import Finding, Note, OutputLine, Step, Verdicts, Warn
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE, secret_texts
from tasklib.redaction import Redactor
from tasklib.results import DoctorCheck, DoctorResult, MintResult, Result
from tasklib.runtime import Runtime

SECRET = 'open "sesame"'


def redactor(*secrets):
    made = Redactor()
    made.add(secrets)
    return made


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        (SECRET, f"is {SECRET}!", "is [secret]!"),
        (SECRET, 'said "open \\"sesame\\""', 'said "[secret]"'),
        (base64.b64encode(b"skeleton-key").decode(), "skeleton-key", "[secret]"),
        (
            "-----BEGIN KEY-----\nfirst line\nsecond line\n",
            "second line -----BEGIN KEY-----",
            "[secret] -----BEGIN KEY-----",
        ),
        ("short", "a short word", "a short word"),
    ],
)
def test_a_secret_is_hidden_in_each_form_that_it_takes(secret, text, shown):
    assert redactor(secret).hide(text) == shown


def test_a_secret_that_holds_another_is_hidden_whole():
    assert redactor("password", "password-and-more").hide("password-and-more") == "[secret]"


@pytest.mark.parametrize(
    "event",
    [
        *(kind(SECRET) for kind in (Step, Note, OutputLine, Warn)),
        Warn("", SECRET),
        Verdicts((Finding("Pod/a", "progressing", SECRET, evidence=(SECRET,), logs=(SECRET,)),)),
    ],
)
def test_no_event_leaves_with_a_secret(event):
    assert "sesame" not in repr(redactor(SECRET).event(event))


def test_no_result_leaves_with_a_secret():
    runtime = Runtime(redactor=redactor(SECRET))
    with pytest.raises(PulumiError) as caught, runtime.recording(DoctorResult("doctor")) as result:
        result.readiness = [Finding("Pod/a", "failed", SECRET)]
        result.checks = [DoctorCheck("backend", None, "failed", SECRET, SECRET)]
        result.steps = [{"step": "login", "stack": "web/dev", "error": {"message": SECRET, "hint": SECRET}}]
        raise PulumiError(SECRET, SECRET)
    assert "sesame" not in repr((result, str(caught.value), caught.value.hint))


def test_an_answer_stays_exact():
    with Runtime(redactor=redactor(SECRET)).recording(MintResult("kube.mint")) as result:
        result.contents = SECRET
    assert result.contents == SECRET


def test_a_fault_of_ours_shows_no_secret():
    result = Runtime(redactor=redactor("open-sesame")).result_of("up", lambda: {}["open-sesame"])
    assert result.error.message == "A fault in invoke-pulumi: KeyError('[secret]')"


def test_a_source_is_asked_once_and_only_when_a_workload_is_quoted():
    asked, made = [], Redactor()
    made.add_later(lambda: asked.append(1) or [SECRET])
    made.event(Step("Checking"))
    made.event(Verdicts((Finding("Pod/a", "ready", "running"),)))
    assert asked == []
    assert made.event(OutputLine(SECRET)) == made.event(OutputLine(SECRET)) == OutputLine("[secret]")
    assert asked == [1]


def test_the_stacks_own_names_are_no_secret():
    made = Redactor()
    made.allow(["postgres"])
    made.add(["postgres", base64.b64encode(b"postgres").decode()])
    assert made.hide("inv pulumi.up postgres dev") == "inv pulumi.up postgres dev"


def marked(value):
    return {SECRET_KEY: SECRET_SIGNATURE, "plaintext": json.dumps(value)}


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"__inputs": marked({"name": "site", "values": {"tag": "v1", "pw": marked("a")}})}, ["a"]),
        ({"__inputs": {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "v1:…"}}, ["[secret]"]),
        ({"containers": marked([{"name": "main", "env": [{"name": "PW", "value": "a"}]}])}, ["a"]),
        ({"containers": marked([{"env": [{"valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]}])}, []),
        ({"initContainers": marked([{"name": "main", "image": "a", "args": ["b"]}])}, ["a", "b"]),
        ({"users": marked([{"name": "a", "password": "b"}])}, ["a", "b"]),
    ],
)
def test_names_are_not_secret_where_only_the_provider_has_marked_them(recorded, expected):
    assert list(secret_texts(recorded)) == expected


@pytest.mark.parametrize("advice", ["Mend it.", None])
def test_a_command_that_holds_a_secret_is_not_offered(advice):
    result = Result("up", error=PulumiError("failed", advice, [["inv", "open-sesame"]]))
    redactor("open-sesame").clean(result)
    assert (result.error.hint, result.error.commands) == (advice, [])
