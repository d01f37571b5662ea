import base64
import html
import json
import random
from functools import partial
from urllib.parse import quote, quote_plus

import pytest

from tasklib.errors import AccessError, PulumiError
from tasklib.events import Finding, Note, OutputLine, Step, Verdicts, Warn
from tasklib.pulumi.backends import read_environment
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE, secret_texts
from tasklib.redaction import Redactor
from tasklib.results import DoctorCheck, DoctorResult, MintResult, Result
from tasklib.runtime import Runtime
from tasklib.stack.credentials import to_mask

SECRET = 'open "sesame"'


def encoded(text):
    return base64.b64encode(text.encode()).decode()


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
        ("short", "a short word, shortly", "a [secret] word, shortly"),
        ("4711", "pin=4711 at 147110", "pin=[secret] at 147110"),
        ("pw1", "\x1b[31mpw1\x1b[0m 密码pw1 a\\npw1", "\x1b[31m[secret]\x1b[0m 密码[secret] a\\n[secret]"),
        ("secret", "a [secret] secret", "a [secret] [secret]"),
        ("a<b/c&d", '"a\\u003cb\\/c\\u0026d"', '"[secret]"'),
        ("p@ss word", "?p=p%40ss+word&q=p%40ss%20word", "?p=[secret]&q=[secret]"),
        ("a+b/c", "a+b%2fc", "[secret]"),
        ("pw1", f"Basic {encoded('ann:pw1')}.", "Basic [secret]."),
        ("pw1", f"Basic {encoded('ann:other')}", f"Basic {encoded('ann:other')}"),
        ("db://ann:p%40ss@host/db", "refused p@ss for ann", "refused [secret] for ann"),
        ("db:\n  port: 80\n  password: pw1\n}\n", "db: pw1 }", "db: [secret] }"),
        ('{"db": {"login": "open sesame"}}', "got open sesame", "got [secret]"),
    ],
)
def test_a_secret_is_hidden_in_each_form_that_it_takes(secret, text, shown):
    assert redactor(secret).hide(text) == shown


def test_a_secret_that_holds_another_is_hidden_whole():
    assert redactor("password", "password-and-more").hide("password-and-more") == "[secret]"


def test_secrets_that_overlap_leave_nothing_of_either():
    assert redactor("open-sesame", "sesame-street").hide("(open-sesame-street)") == "([secret])"


@pytest.mark.parametrize("setting", ["true", "False", "80", "443", "0", "x", "info", "no", "", " \n"])
def test_a_setting_in_a_secret_leaves_the_output_readable(setting):
    line = "info: no x on port 80 or 443, tls=true debug=False, exit 0"
    assert redactor(setting, encoded(setting)).hide(line) == line


ENCODERS = [
    str,
    quote,
    quote_plus,
    partial(quote, safe=""),
    html.escape,
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    encoded,
    lambda text: encoded(f"ann:{text}"),
    lambda text: base64.urlsafe_b64encode(f"a:{text}".encode()).decode().rstrip("="),
]


@pytest.mark.parametrize("inner", ENCODERS)
def test_any_secret_is_hidden_under_any_two_encodings(inner):
    chance = random.Random(19)
    for outer in ENCODERS * 20:
        secret = "Z" + "".join(chance.choices('aB3 "\\/+%&<=:@é😀', k=chance.randint(1, 12))) + "q"
        shown = redactor(encoded(secret)).hide(f"got ({outer(inner(secret))})")
        assert shown == "got ([secret])", secret


def test_a_short_secret_leaves_advice_as_it_is():
    result = Result("up", error=PulumiError("ann failed", "Ask ann.", [["inv", "ann"]]))
    redactor("ann").clean(result)
    assert (result.error.message, result.error.advice) == ("[secret] failed", "Ask ann.")
    assert result.error.commands == [["inv", "ann"]]


def test_a_source_that_fails_is_an_obstacle_until_it_answers():
    answers, made = [], Redactor()

    def source():
        if not answers:
            raise AccessError("no passphrase")
        return answers

    made.add_later(source)
    made.event(OutputLine("Pulumi's own output goes on"))
    assert made.find_obstacle().message == "no passphrase"
    answers.append(SECRET)
    assert (made.find_obstacle(), made.hide(SECRET)) == (None, "[secret]")


def test_a_log_loses_web_tokens_too_unless_secrets_are_to_be_shown():
    made, line = redactor(SECRET), f"{SECRET} eyJhbGciOiJSUzI1.eyJhdWQiOlsiaH.c2lnbmF0dXJl"
    assert made.hide_in_log(line) == "[secret] [secret]"
    made.shows_logs = True
    assert (made.hide_in_log(line), made.event(Note(SECRET))) == (line, Note("[secret]"))


def test_what_came_from_the_environment_is_never_masked(tmp_path):
    (tmp_path / "passphrase").write_text("from-a-file\n")
    environ = {
        "DB": "db://me:from-a-variable@db",
        "PULUMI_CONFIG_PASSPHRASE_FILE": str(tmp_path / "passphrase"),
    }
    assert to_mask(["from-a-file", "from-a-variable", "from-the-stack"], environ) == ["from-the-stack"]


def test_the_secrets_of_an_imported_environment_are_found_at_any_depth():
    db = {"host": {"value": "db"}, "keys": {"value": [{"value": "one", "secret": True}]}}
    login = {"value": {"token": {"value": "two"}}, "secret": True}
    opened = {"properties": {"pulumiConfig": {"value": {"db": {"value": db}, "login": login}}}}
    assert read_environment(opened).secrets == ("one", "two")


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
