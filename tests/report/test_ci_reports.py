"""Markdown, JUnit and GitHub's commands, read back by real parsers."""

import base64
import json
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tasklib.errors import ChangesFound, NotReady, PulumiError
from tasklib.events import Finding
from tasklib.report import ci
from tasklib.report.ci import as_junit
from tasklib.report.markdown import markdown
from tasklib.results import DeployResult, JobReport, Result, StageResult
from tasklib.runtime import Runtime
from tasklib.stack.credentials import secrets_in

GITHUB = {"GITHUB_ACTIONS": "true"}
PIECES = [
    *(
        "`",
        "```",
        "````",
        "~~~",
        "\n",
        "\r",
        "\n\n",
        " ",
        "    ",
        "|",
        "\\",
        "# ",
        "- ",
        "**",
        "%0A",
        "\x00",
        "\x1b[31m",
    ),
    *(
        "<img src=x>",
        "</details>",
        "[a](b)",
        "@team",
        "&amp;",
        "::error::",
        "##[error]",
        "]]>",
        "\u2028",
        "\uffff",
        "x",
    ),
]
awkward = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
quick = settings(derandomize=True, max_examples=150, deadline=None)


def saying(text):
    """A stage's result with this text wherever the cluster or a program has a say."""
    findings = [Finding(text, status, text, text, None, (text,), (text,)) for status in ("failed", "ready")]
    stack = DeployResult("up", text, {"update": 1}, {text: text}, findings, NotReady(text, text))
    stack.job, stack.actions = JobReport("app", "dev", text, "failed"), [text]
    stack.resources = [{"resource": text, "op": "update", "fields": [text], "urn": text, "failed": False}]
    return StageResult("stacks.up", stage="dev", stacks=[stack], error=NotReady("Failed."))


def outside_code(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    flat = [each for token in tokens for each in token.children or [token]]
    return [(each.type, each.content if each.type == "text" else each.info) for each in flat]


def is_command(line):
    return line.lstrip().startswith("::") or "##[" in line


@quick
@given(awkward)
@example("\n```\n# heading")
def test_no_text_changes_the_shape_of_the_markdown(text):
    report = markdown(saying(f"{text}x{text}"))
    assert outside_code(report) == outside_code(markdown(saying("x")))
    assert not any(map(is_command, report.splitlines()))


@quick
@given(awkward)
def test_no_text_breaks_the_xml(text):
    report = as_junit(saying(text))
    root = ElementTree.fromstring(report.encode())
    assert root.attrib == {"name": "stacks.up", "tests": "3", "failures": "2", "skipped": "0"}
    assert not any(map(is_command, report.splitlines()))


@pytest.mark.parametrize(
    "text", ["a\n::stop-commands::x", "a\r::error::x", "##[error]x", "a\nok=true", "a::b,c=%0A"]
)
def test_no_text_adds_a_command_or_an_output(text, tmp_path, capsys):
    ci.publish(saying(text), GITHUB | {"GITHUB_OUTPUT": str(tmp_path / "outputs")})

    commands = capsys.readouterr().err.splitlines()
    assert len(commands) == 2 and "##[" not in "".join(commands)
    for command in commands:
        name, title = command.split("::")[1].split("=", 1)
        assert name == "error title" and "," not in title
    lines = (tmp_path / "outputs").read_text().splitlines()
    outputs = {name: json.loads(value) for name, value in (line.split("=", 1) for line in lines)}
    assert (outputs["ok"], outputs["changed"], outputs["outputs"]) == (False, True, {"app": {text: text}})


@pytest.mark.parametrize("asked", [False, True])
def test_pod_logs_are_reported_only_on_request_and_never_with_a_secret(asked, tmp_path, capsys):
    finding = Finding("Deployment/web", "failed", "exited", logs=("customer 4711", "token pul-0123456789"))
    summary, report, xml = (tmp_path / name for name in ("summary", "report", "xml"))
    environ = GITHUB | {"GITHUB_STEP_SUMMARY": str(summary), "PULUMI_ACCESS_TOKEN": "pul-0123456789"}
    runtime = Runtime(environ=environ)
    runtime.redactor.add(secrets_in(environ))
    with runtime.recording(Result("up")) as result:
        result.readiness, result.error = [finding], NotReady("Not ready.")

    ci.publish(result, environ, report=report, junit=xml, logs=asked)

    for file in (summary, report, xml):
        assert ("customer 4711" in file.read_text()) is asked and "pul-0123456789" not in file.read_text()
    assert "customer 4711" not in capsys.readouterr().err


def test_a_huge_report_fits_a_comment_and_keeps_the_failure():
    stage = saying("the cause")
    ready = [Finding(f"ConfigMap/{'c' * 200}{n}", "ready", "exists") for n in range(500)]
    done = Result("up", "org/big/dev", readiness=ready, job=JobReport("big", "dev", "", "done"))
    stage.stacks[:0] = [done] * 100

    report = markdown(stage)

    assert len(report) < 65_536 and "**failed** `the cause" in report and "cut short" in report


def test_a_failure_before_any_check_is_a_failed_case():
    root = ElementTree.fromstring(
        as_junit(Result("up", "org/app/dev", error=PulumiError("No chart."))).encode()
    )
    assert root.find("testsuite/testcase/failure").get("message") == "No chart."


@pytest.mark.parametrize(("strict", "tag"), [(False, "skipped"), (True, "failure")])
def test_what_shows_no_sign_of_health_fails_only_when_strict(strict, tag):
    result = Result("verify", "org/app/dev", readiness=[Finding("Greeting/a", "unverified", "no status")])
    root = ElementTree.fromstring(as_junit(result, strict=strict).encode())
    assert [each.tag for each in root.find(".//testcase[@name='Greeting/a']")] == [tag]


def test_drift_is_a_warning_and_only_github_gets_it(capsys):
    result = Result("drift", "org/app/dev", error=ChangesFound("100% changed."))
    for environ in ({}, GITHUB):
        ci.publish(result, environ)
    assert capsys.readouterr().err == "::warning title=org/app/dev::100%25 changed.\n"


@pytest.mark.parametrize("encoded", [False, True])
def test_each_secret_part_of_a_kubeconfig_is_masked_and_only_for_github(encoded, tmp_path, capsys):
    key = base64.b64encode(
        b"-----BEGIN KEY-----\nfirst-key-line\nsecond-key-line\n-----END KEY-----\n"
    ).decode()
    data = f"kind: Config\nusers:\n- name: deployer\n  user: {{token: the-token, client-key-data: {key}}}"
    data = base64.b64encode(data.encode()).decode() if encoded else data
    (tmp_path / "passphrase").write_text("100% secret\n")
    environ = {"TASKLIB_KUBECONFIG_DATA": data, "PULUMI_CONFIG_PASSPHRASE_FILE": str(tmp_path / "passphrase")}

    ci.mask(secrets_in(environ), environ)
    assert capsys.readouterr() == ("", "")

    ci.mask(secrets_in(environ), GITHUB)
    expected = {"the-token", key, "first-key-line", "second-key-line", "100%25 secret", *[data] * encoded}
    assert set(capsys.readouterr().err.splitlines()) == {f"::add-mask::{each}" for each in expected}


@pytest.mark.parametrize("data", ["users: [", "a", "né", "client-key-data: a"])
def test_a_kubeconfig_that_is_not_valid_is_left_for_the_run_to_explain(data, capsys):
    ci.mask(secrets_in({"TASKLIB_KUBECONFIG_DATA": data, "PULUMI_ACCESS_TOKEN": "pul-0123456789"}), GITHUB)
    assert capsys.readouterr().err == "::add-mask::pul-0123456789\n"


@pytest.mark.parametrize("in_a_stage", [False, True])
def test_no_secret_reaches_a_step_output(in_a_stage, tmp_path):
    def outputs(token, password, pin):
        return {"token": token, "db": [{"url": f"db://app:{password}@db", token: 1}], "pin": pin, "port": 80}

    job = JobReport("app", "dev", "", "done")
    result = Result("up", outputs=outputs("pul-0123456789", 'op"en-sésame', 12345678), job=job)
    result.secrets = ['op"en-sésame', "12345678"]
    if in_a_stage:
        result = StageResult("stacks.up", stage="dev", stacks=[result])
    file = tmp_path / "outputs"

    ci.publish(result, GITHUB | {"GITHUB_OUTPUT": str(file), "PULUMI_ACCESS_TOKEN": "pul-0123456789"})

    written = json.loads(dict(line.split("=", 1) for line in file.read_text().splitlines())["outputs"])
    assert (written["app"] if in_a_stage else written) == outputs(*["[secret]"] * 3)
