"""The few facts in which `up`, `diff`, `refresh`, `drift`, `destroy`, `watch` and `run` differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tasklib.deploy.questions import Question
from tasklib.deploy.selection import Selection
from tasklib.events import Finding
from tasklib.guards.interface import Intent
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.engine import Outcome
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.verify import Subject


@dataclass(frozen=True)
class Applied:
    """What the runner knows once Pulumi has ended, whether it succeeded or not."""

    outcome: Outcome = field(default_factory=Outcome)
    selection: Selection = field(default_factory=Selection)
    #: Before a destroy, the stack's objects with their clients, which state cannot give afterwards.
    before: Sequence[Subject] = ()
    #: The objects that an earlier, interrupted update had changed without recording it.
    unrecorded: Sequence[DeployedObject] = ()
    #: Whether we stopped Pulumi. The outcome's error then says why, and the findings may say more.
    stopped: bool = False
    findings: Sequence[Finding] = ()
    #: The cluster did not answer, and --allow unreachable let the run go on without it.
    offline: bool = False


@dataclass(frozen=True)
class Plan:
    #: The name under which stacks.yaml gives this task its `flags:` and `hooks:`.
    task: str
    #: Pulumi's command, such as `up`.
    operation: str
    intent: Intent
    #: What is printed as Pulumi starts.
    title: str | None = None
    #: Pulumi's arguments, besides the standard ones, the team's `flags:` and the selectors.
    arguments: Sequence[str] = ()
    #: A plan that only reads leaves the stack that it had to create, unless this is False.
    keeps_stack: bool = True
    shows_preview: bool = False
    question: Question | None = None
    #: This is called once the guards and the question have passed, ahead of the `before` hooks.
    prepare: Callable[[], None] = lambda: None
    #: This is called just before Pulumi starts.
    begin: Callable[[], None] = lambda: None
    #: Fills in the result, after a failure too. It raises if what Pulumi did is not good enough.
    verify: Callable[[Applied], None] = lambda applied: None
    #: Says for --dry what `verify` waits for.
    verifies: str | None = None
    #: Runs Pulumi in place of the runner, which then follows no event log and adds no standard flags.
    pass_through: Callable[[Pulumi, Sequence[str]], None] | None = None
