"""Other people's text stays text, in both views."""

import io
import subprocess
from dataclasses import replace

import pytest
from rich.console import Console

from tasklib.events import Finding, OutputLine, ResourceStep, Verdicts
from tasklib.report import answers
from tasklib.report.live import LiveView
from tasklib.report.markdown import markdown
from tasklib.report.plain import PlainView
from tasklib.report.summary import SIMULATED, summary_lines
from tasklib.results import JobReport, KubeconfigResult, Result, StageResult

HOSTILE = "[/red] \x1b]0;title\x07\x1b[2J\rover"
URN = "urn:pulumi:dev::app::kubernetes:apps/v1:Deployment::web"


def test_pod_logs_cannot_drive_the_terminal(capsys):
    finding = Finding("Deployment/web", "failed", HOSTILE, logs=(HOSTILE,))
    PlainView({}, stdout_is_reserved=False).show(summary_lines(Result("up", readiness=[finding])))
    printed = capsys.readouterr().out
    assert printed.count(r"[/red] \x1b]0;title\x07\x1b[2J\rover") == 2 and "\x1b" not in printed


@pytest.mark.parametrize("line", ["::error::x", "  ::stop-commands::x", "ok\n::add-mask::x", "a ##[group]x"])
def test_no_workflow_command_gets_through_on_github(capsys, line):
    PlainView({"GITHUB_ACTIONS": "true"}, stdout_is_reserved=False).emit(OutputLine(line))
    printed = capsys.readouterr().out
    assert "##[" not in printed and not any(each.lstrip().startswith("::") for each in printed.splitlines())
    assert printed.replace(" ", "") == f"{line}\n".replace(" ", "")


def test_a_log_gets_a_line_for_each_change_and_none_for_what_was_ready_at_once(capsys):
    view = PlainView({}, stdout_is_reserved=False)
    for status, message in (("progressing", "0 of 1"), ("progressing", "0 of 1"), ("ready", "1 of 1")):
        view.emit(
            Verdicts((Finding("Deployment/web", status, message), Finding("ConfigMap/a", "ready", "exists")))
        )
    assert capsys.readouterr().err.splitlines() == ["  Deployment/web: 0 of 1", "  Deployment/web: 1 of 1"]


def drawn(view):
    console = Console(file=io.StringIO(), width=120)
    console.print(view.render())
    return console.file.getvalue()


def test_one_row_follows_a_resource_from_step_to_verdict():
    view = LiveView({}, stdout_is_reserved=False)
    view.emit(ResourceStep(URN, "create", "started", provider="p"))
    assert "Deployment/web" in drawn(view) and "create" in drawn(view)
    view.emit(Verdicts((Finding("Deployment/web-1a", "failed", HOSTILE, urn=URN),)))
    (row,) = drawn(view).splitlines()
    view.close()
    assert row.startswith("✗") and "Deployment/web-1a" in row and r"[/red] \x1b]0;title" in row


def test_a_large_stack_shows_what_fails_first():
    view = LiveView({}, stdout_is_reserved=False)
    ready = [Finding(f"ConfigMap/{number}", "ready", "exists") for number in range(500)]
    view.emit(Verdicts((*ready, Finding("Job/last", "failed", "gave up"))))
    table = drawn(view)
    view.close()
    assert "Job/last" in table and "more" in table and len(table.splitlines()) < view.console.height


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (" +  kubernetes:apps/v1:Deployment web creating (0s) ", False),
        ("    kubernetes:core/v1:ConfigMap a  ", False),
        (" ~  kubernetes:apps/v1:Deployment web updating (0s) [diff: ~spec]", True),
        (" +  kubernetes:apps/v1:Deployment web **creating failed** error: denied", False),
        (" +  kubernetes:apps/v1:Deployment web creating (3s) warning: slow", True),
        ("    error: denied", True),
        ("  kubernetes:apps/v1:Deployment (web):", True),
        ("    kubernetes:apps/v1:Deployment: (same)", True),
        ("View Live: https://example.com/updates/1", True),
    ],
)
def test_the_live_view_drops_only_pulumis_progress_rows(capsys, line, kept):
    LiveView({}, stdout_is_reserved=False).emit(OutputLine(line))
    assert (line.strip() in capsys.readouterr().err) is kept


def test_a_row_that_says_nothing_new_is_shown_once(capsys):
    view = LiveView({}, stdout_is_reserved=False)
    for name, state in (("web", "updating (0s)"), ("web", "updated (4s)"), ("api", "updating (0s)")):
        view.emit(OutputLine(f" ~  kubernetes:apps/v1:Deployment {name} {state} [diff: ~spec]"))
    assert [line.split()[2] for line in capsys.readouterr().err.splitlines()] == ["web", "api"]


def test_a_shell_reads_the_kubeconfig_path_back_unchanged():
    path = '/it\'s a "$HOME" `x` \\/dev.yaml'
    export = answers.exporter("bash")(KubeconfigResult("kube.env", kubeconfig=path))
    assert subprocess.check_output(["sh", "-c", f"{export}; printenv KUBECONFIG"], text=True) == f"{path}\n"


@pytest.mark.parametrize(
    ("command", "is_simulated", "times"), [("up", True, 1), ("up", False, 0), ("destroy", True, 0)]
)
def test_each_view_says_once_that_a_verdict_is_from_the_sandbox(command, is_simulated, times):
    found = [Finding("Deployment/web", "ready", "1 of 1")]
    alone = Result(command, readiness=found, is_simulated=is_simulated)
    stacks = [replace(alone, job=JobReport(project, "dev", "", "done", seconds=1)) for project in ("a", "b")]
    stage = StageResult(f"stacks.{command}", stage="dev", stacks=stacks)

    printed = [
        "\n".join(line.text for line in lines) for lines in (summary_lines(alone), summary_lines(stage))
    ]
    assert [text.count(SIMULATED) for text in (*printed, markdown(alone), markdown(stage))] == [times] * 4
