"""What is left of Pulumi's words when it fails, and when we stop it."""

from dataclasses import replace

import pytest

from tasklib.advice.causes import headline_of
from tasklib.events import Finding
from tasklib.pulumi.engine import NoiseFilter
from tasklib.pulumi.failures import Diagnostics
from tasklib.redaction import Redactor

WEB = "urn:pulumi:dev::app::kubernetes:apps/v1:Deployment::web"
RELEASE = "urn:pulumi:dev::app::kubernetes:helm.sh/v3:Release::site"
STACK = "urn:pulumi:dev::app::pulumi:pulumi:Stack::app-dev"
UNLIVE = "the Kubernetes API server reported that {} failed to fully initialize or become live: "


def error(urn, message):
    return {"severity": "error", "urn": urn, "message": message}


@pytest.mark.parametrize(
    "wrapping",
    [
        "Preview failed: 1 error occurred:\n\t* "
        + UNLIVE.format('"a/b:c"')
        + 'Deployment.apps "web" is invalid: ',
        f'resource "{WEB}" was not successfully created by the Kubernetes API server: ',
        f'resource "{WEB}" was successfully created, but ' + UNLIVE.format("it"),
        f'update of resource "{WEB}" failed because ' + UNLIVE.format("it"),
        UNLIVE.format('"a/b"') + "failed to create typed patch object (a/b; apps/v1, Kind=Deployment): ",
    ],
)
def test_a_steps_error_is_cut_down_to_its_cause(wrapping):
    diagnostics = Diagnostics()
    diagnostics.add(error(WEB, wrapping + "spec.size: too large"))
    assert diagnostics.causes() == ["Deployment/web: spec.size: too large"]


def test_only_what_our_interrupt_has_caused_is_dropped():
    diagnostics = Diagnostics()
    diagnostics.add(error(STACK, "KeyError: 'port'"))
    diagnostics.is_stopping = True
    diagnostics.add(error(STACK, "grpc.RpcError: resource monitor shut down"))
    diagnostics.add(error(WEB, 'Resource operation was cancelled for "web"'))
    diagnostics.add(error(RELEASE, "no such chart"))
    assert diagnostics.errors == ["KeyError: 'port'", "Release/site: no such chart"]


def test_after_our_interrupt_only_finished_steps_the_clis_errors_and_the_summary_are_shown():
    lines = {
        " +  kubernetes:core/v1:ConfigMap page created (0.08s) ": True,
        " +  kubernetes:apps/v1:Deployment web **creating failed (4s)** error: 3 errors occurred:": False,
        "    error: update failed": False,
        "    Traceback (most recent call last):": False,
        "error: update canceled": False,
        "error: failed to save snapshot: no space left on device": True,
        "Resources:": True,
        "    + 1 created": True,
    }
    noise = NoiseFilter()
    assert {line: not noise.is_noise(line, is_stopping=True) for line in lines} == lines


def test_pulumis_advice_to_remove_the_stack_is_left_out():
    advice = "If you want to remove the stack completely, run `pulumi stack rm dev`."
    assert NoiseFilter().is_noise(advice, is_stopping=False)


SERVICE = Finding("Service/web", "failed", "no ready endpoints", cause="unserved")
PROBED = Finding("Deployment/web", "progressing", "fails its probe", urn=RELEASE)
FAILED = Finding("Release/site", "failed", "its hook failed", urn=RELEASE)
UNMADE = Finding("ConfigMap/page", "failed", "missing", urn=RELEASE, cause="missing")


@pytest.mark.parametrize(
    ("findings", "headline"),
    [
        ([SERVICE, FAILED, PROBED], "Deployment/web: fails its probe (and 2 more)"),
        ([UNMADE, FAILED], "Release/site: its hook failed (and 1 more)"),
        ([PROBED, replace(FAILED, cause="hook")], "Release/site: its hook failed (and 1 more)"),
        ([SERVICE], "Service/web: no ready endpoints"),
    ],
)
def test_the_headline_names_what_is_behind_the_rest(findings, headline):
    assert headline_of(findings, Redactor()) == headline


@pytest.mark.parametrize("start", range(140, 190, 7))
def test_a_long_headline_is_cut_and_never_within_a_secret(start):
    redactor = Redactor()
    redactor.add(["open-sesame-please"])
    headline = headline_of(
        [Finding("Job/a", "failed", "x" * start + "open-sesame-please\n" * 5)] * 2, redactor
    )
    assert len(f"error: {headline}") < 200 and "open" not in headline and headline.endswith("(and 1 more)")


def test_a_program_that_outlives_the_engine_is_no_cause_beside_another():
    diagnostics, gone = Diagnostics(), "Exception: resource monitor shut down"
    diagnostics.add(error(STACK, gone))
    assert diagnostics.causes() == [gone]
    diagnostics.add(error(STACK, "no matches for kind"))
    assert diagnostics.causes() == ["no matches for kind"]
