"""What a run is asked to do. It is worked out once, before anything is looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tasklib.deploy.questions import Question
from tasklib.guards.interface import Intent
from tasklib.options import Options
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.stack_file import KeyPath
from tasklib.releases.history import Release
from tasklib.stack.target import Target


@dataclass(frozen=True)
class Request:
    #: stacks.yaml gives the task its `flags:` and `hooks:` under this name.
    task: str
    #: This is Pulumi's command, such as `up`.
    command: str
    intent: Intent
    #: These follow the standard flags. The selectors are not among them, since those depend on state.
    arguments: Arguments
    question: Question | None = None
    #: A rollback returns to this release.
    restores: Release | None = None
    #: The update before that rollback did not get to its end.
    is_unfinished: bool = False
    #: Nobody has asked for that rollback by hand, so the release that it leaves may be tried again.
    is_automatic: bool = False
    #: A promotion copies from this release of another stage.
    promotes: Release | None = None
    #: A promotion writes these values into the stack file.
    promoted: Mapping[KeyPath, Any] = field(default_factory=dict)
    #: This is a digest of the outputs of the stack's needs, if the caller has read them.
    needs: str | None = None
    #: A preview leaves the stack that it had to create, unless this is False.
    keeps_stack: bool = True

    @property
    def is_handed_over(self) -> bool:
        """Whether Pulumi gets our terminal and no standard flags, as under `pulumi.run`."""
        return self.task == "run"

    @property
    def is_release(self) -> bool:
        return self.task == "up"


def resolve(
    target: Target,
    options: Options,
    task: str,
    command: str,
    intent: Intent,
    question: Question | None = None,
    typed: Sequence[str] | None = None,
) -> Request:
    """Makes the request. `typed` are the user's arguments for Pulumi, if not all that follows `--` is."""
    arguments = target.read_arguments(task, command, options.arguments if typed is None else typed)
    if options.refresh:
        arguments = arguments.with_flag("refresh", None)
    if options.plan:
        arguments = arguments.with_flag("plan", str(options.plan.absolute()))
    if options.save_plan:
        arguments = arguments.with_flag("save-plan", str(options.save_plan.absolute()))
    if task == "drift":
        arguments = arguments.with_flag("preview-only", None)
    intent = replace(
        intent,
        writes=intent.writes and (task == "run" or not arguments.is_on("preview-only")),
        uses_state=intent.uses_state or arguments.is_on("refresh"),
    )
    return Request(task, command, intent, arguments, question)
