import shlex
from pathlib import Path
from types import SimpleNamespace as Some

import pytest

from tasklib.advice.causes import Cause, Trouble, cause_of
from tasklib.advice.next_steps import Advisor, spelled
from tasklib.advice.remedies import REMEDIES, remedy_for
from tasklib.config.stack import Stack
from tasklib.errors import AGAIN, UP, NotReady, PulumiError
from tasklib.options import Options
from tasklib.pulumi.failures import Locked, explain
from tasklib.results import DeployResult, PromoteResult
from tasklib.stack.lease import Held

STACK = Stack("app", "dev", Path(), Path())
DEFAULT = "urn:pulumi:dev::app::pulumi:providers:kubernetes::default_4_24_1"
CONFLICT = 'Server-Side Apply field conflict detected. It had an apply conflict: conflict with "{}": {}'


def advised(error, result, **options):
    backend = Some(lock_holders=list, lock_advice=str)
    advisor = Advisor(Some(target=Some(stack=STACK, name="", backend=backend)), None, Options(**options))
    with pytest.raises(type(error)), advisor.advising("pulumi.up", result):
        raise error
    return list(map(shlex.join, error.commands))


@pytest.mark.parametrize(
    ("command", "is_written", "expected"),
    [
        ([UP, "--refresh"], False, ["inv pulumi.promote app test dev --refresh"]),
        (["env", "A=b", AGAIN], False, ["env A=b inv pulumi.promote app test dev"]),
        ([UP, "--target", "urn"], False, []),
        ([UP, "--target", "urn"], True, ["inv pulumi.up app dev --target urn"]),
        ([AGAIN], True, ["inv pulumi.up app dev"]),
    ],
)
def test_a_plain_up_finishes_a_promotion_only_once_the_file_is_written(command, is_written, expected):
    result = PromoteResult("promote", source="test", file="path" if is_written else None)
    assert advised(PulumiError("Failed.", "Why.", [command]), result) == expected


@pytest.mark.parametrize(
    ("error", "options", "flags"),
    [
        (NotReady("No.", "Why.", [[UP]]), {"timeout": 16}, " --timeout 10m"),
        (NotReady("No.", "Why.", [[UP, "--refresh"]]), {"timeout": 600}, " --timeout 20m --refresh"),
        (NotReady("No.", "Why.", [[AGAIN, "--timeout", "10m"]]), {"timeout": 0}, " --timeout 10m"),
        (NotReady("No.", "Why.", [[UP]]), {}, ""),
        (Held("another run"), {}, " --lock-timeout 10m"),
        (Held("another run"), {"lock_timeout": 600}, " --lock-timeout 20m"),
        (Locked([]), {"lock_timeout": 1200}, " --lock-timeout 40m"),
    ],
)
def test_a_wait_that_was_not_enough_is_never_offered_again(error, options, flags):
    assert advised(error, DeployResult("up"), **options) == [f"inv pulumi.up app dev{flags}"]


def spelled_out(command, task="pulumi.up", **options):
    commands = spelled([command], STACK, task, Options(**options))
    lines = list(map(shlex.join, commands))
    assert PulumiError("Failed.", "Why.", commands).hint == " To go on: ".join(["Why.", *lines])
    return [line.replace("inv pulumi.", "") for line in lines]


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ([AGAIN], {"config": ["a=b c", "-x=1"]}, "up app dev --config 'a=b c' --config=-x=1"),
        ([AGAIN], {"verify": False, "timeout": 90.0}, "up app dev --no-verify --timeout 1m30s"),
        ([AGAIN], {"allow": ["cluster"], "confirm": "o/app/dev"}, "up app dev"),
        (
            [AGAIN, "--refresh", "--refresh"],
            {"refresh": True, "arguments": ["-m", "x"]},
            "up app dev --refresh -- -m x",
        ),
        ([AGAIN, "--lock-timeout", "10m"], {"lock_timeout": 5}, "up app dev --lock-timeout 10m"),
        (["env", "A=b", AGAIN], {}, "env A=b up app dev"),
        ([UP], {"task": "pulumi.diff", "exit_code": True, "target": ["web"]}, "up app dev --target web"),
        ([UP], {"task": "pulumi.drift", "arguments": ["--skip-preview"]}, "up app dev"),
        ([AGAIN], {"task": None}, None),
        ([UP, "--target", "urn"], {"exclude": ["db"]}, None),
        (
            [UP, "--target", "urn"],
            {"target": ["*"], "replace": ["db"], "target_dependents": True},
            "up app dev --target urn",
        ),
        ([UP, "--refresh"], {"task": "pulumi.destroy", "yes": True}, "destroy app dev --yes --refresh"),
        ([UP, "--replace", "urn"], {"task": "pulumi.destroy"}, None),
        ([UP], {"task": "pulumi.rollback", "to": "3"}, "rollback app dev --to 3"),
        ([UP, "--target", "urn"], {"task": "pulumi.rollback"}, "rollback app dev --target urn"),
        ([UP], {"task": "pulumi.run", "arguments": ["up", "--target", "urn"]}, None),
        ([UP, "--refresh"], {"plan": Path(__file__)}, None),
    ],
)
def test_a_command_keeps_the_runs_own_flags_but_not_its_consent(command, options, expected):
    assert spelled_out(command, **options) == ([expected] if expected else [])


def step(kind, text, **more):
    urn = f"urn:pulumi:dev::app::kubernetes:apps/v1:{kind}::web"
    return Trouble(
        cause_of(urn, "web", text), f"{kind}/web", urn, name="web", text=text, provider=DEFAULT, **more
    )


@pytest.mark.parametrize(
    ("failed", "says", "last_flag"),
    [
        (
            step("Deployment", CONFLICT.format("kube-controller-manager", ".spec.replicas")),
            "ignore_changes",
            None,
        ),
        (step("Deployment", CONFLICT.format("kubectl", ".spec.replicas")), "by hand", UP),
        (
            step("Deployment", CONFLICT.format("linkerd-operator", ".spec.x")),
            "linkerd-operator manages",
            None,
        ),
        (step("Deployment", CONFLICT.format("kubectl-edit", ".spec.x")), "by hand", UP),
        (step("Deployment", '"web" already exists'), "import it", UP),
        (
            step("ConfigMap", "this is due to a change of providers mixed with --target."),
            "Give --target",
            None,
        ),
        (step("Deployment", "in namespace a because it is being terminated"), "being deleted", None),
        (step("Deployment", '"web" already exists', namesake="urn:old"), "the alias urn:old", None),
        (step("Deployment", "spec.selector: field is immutable"), "has to be replaced", "--replace"),
        (step("PersistentVolumeClaim", "spec is immutable after creation"), "may be lost", None),
        (step("StatefulSet", "updates to statefulset spec for fields other than"), "may be lost", None),
        (
            step("Deployment", 'unable to get cluster state: deployments.apps "web" not found'),
            "deleted",
            "--refresh",
        ),
    ],
)
def test_a_remedy_has_commands_only_where_they_lose_nothing(failed, says, last_flag):
    why, commands = remedy_for(STACK, [failed])
    assert says in why
    assert last_flag in commands[-1] if last_flag else commands == []


def test_what_a_pod_says_of_its_tables_is_not_taken_for_an_object_to_import():
    said = 'Container "main" terminated: relation "users" already exists'
    assert step("Job", said).cause is None


def test_a_release_whose_uninstall_gave_up_is_gone():
    urn = "urn:pulumi:dev::app::kubernetes:helm.sh/v3:Release::site"
    assert cause_of(urn, "site", "uninstall: Release not loaded: site-31: release: not found") is Cause.GONE


def test_one_step_that_needs_a_person_leaves_no_commands():
    steps = [step("Deployment", CONFLICT.format("scaler", field)) for field in (".spec.x", ".spec.replicas")]
    assert remedy_for(STACK, steps)[1] == []
    assert step("Deployment", "something new").cause is None


def test_objects_with_one_cause_share_one_reason_and_one_forced_update():
    changed = [Trouble(Cause.OVERRIDDEN, f"Deployment/{name}", f"urn:a::b::c::{name}") for name in "abc"]
    failed = [Trouble(Cause.FAILED, "Deployment/d"), Trouble(Cause.FAILED_JOB, "Job/e", "urn:a::b::c::e")]
    why, commands = remedy_for(STACK, [*changed, *failed])
    assert why.count("is meant to stay so") == why.count("Mend the cause") == why.count("The same") == 1
    assert "The same goes for Deployment/b, Deployment/c." in why
    forced, plain = commands
    assert [word for word in forced if word.startswith("urn:")] == [trouble.urn for trouble in changed]
    assert plain == [UP, "--replace", "urn:a::b::c::e"]


@pytest.mark.parametrize("said", ["error: [429] Too Many Requests", "error: [500] Internal Server Error"])
def test_a_server_in_trouble_is_tried_again(said):
    assert explain(STACK, "up", 255, said).commands == [[AGAIN]]


def test_every_cause_has_a_remedy():
    assert set(REMEDIES) == set(Cause)
