"""`pulumi.run`, `pulumi.watch` and `pulumi.install`: Pulumi's own commands, in the stack's environment."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from tasklib.errors import PulumiError, UsageError
from tasklib.events import OutputLine, Result, Step
from tasklib.pulumi.cli import Pulumi, stack_arguments
from tasklib.pulumi.engine import KEPT_LINES
from tasklib.pulumi.failures import explain
from tasklib.pulumi.process import hand_over, stream
from tasklib.workflows import dry
from tasklib.workflows.guards import protection
from tasklib.workflows.hooks import hooks
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.preflight import DEPLOY, DESTROY, PREVIEW, REFRESH, check_guards, credentials
from tasklib.workflows.session import Session

#: The commands that reach the cluster. Any other runs unguarded, so that it works when the cluster does not.
INTENTS = {
    **dict.fromkeys(("up", "update", "watch", "import"), DEPLOY),
    **dict.fromkeys(("preview", "pre"), PREVIEW),
    **dict.fromkeys(("destroy", "down", "dn"), DESTROY),
    "refresh": REFRESH,
}
#: Not `watch`, which would never end once nobody reads it.
LOCKING = INTENTS.keys() - {"watch"}
#: These take no --stack.
STACKLESS = (
    *("convert", "env", "gen-completion", "help", "install", "login", "logout", "org", "package", "plugin"),
    *("policy", "project", "schema", "template", "version", "view-trace", "whoami"),
)


def run(session: Session, result: Result) -> None:
    words = list(session.options.arguments)
    if not words or words[0].startswith("-"):
        example = f"{session.stack.command('pulumi.run')} -- stack history"
        raise UsageError("Pulumi's command must come right after `--`.", f"For example: {example}")
    if words[:2] in (["stack", "select"], ["stack", "unselect"]):
        raise UsageError("The selected stack is never changed.", "Every task names its stack instead.")
    if not _confirmed(session, f"Run `pulumi {words[0]}` on it?"):
        dry.plan_command(session, _with_stack(session, words))
        return
    if (intent := INTENTS.get(words[0])) is None:
        needs_secrets = words[0] not in STACKLESS and session.exists
        _hand_over(
            session, session.unlocked if needs_secrets else session.pulumi, _with_stack(session, words)
        )
        return
    intent = replace(intent, takes_legacy=True)
    check_guards(session, intent)
    with credentials(session, intent):
        arguments = _with_stack(session, words, *config_arguments(session, "run"))
        _hand_over(session, session.for_program(), arguments)


def watch(session: Session, result: Result) -> None:
    arguments = [*session.stack.flags.get("watch", ()), *session.options.arguments]
    command = ["watch", *stack_arguments(session.target.name)]
    if not _confirmed(session, "Deploy to it on every change?"):
        dry.plan_access(session, bootstraps=True)
        dry.plan_command(session, [*command, *arguments])
        return
    check_guards(session, DEPLOY)
    with credentials(session, DEPLOY), hooks(session, "watch"):
        session.runtime.emit(Step(f"Watching {session.stack.directory}; Ctrl-C ends it"))
        _stream(session, session.for_program(), [*command, *config_arguments(session, "watch"), *arguments])


def install(session: Session, result: Result) -> None:
    command = ["install", "--non-interactive", *session.options.arguments]
    if session.runtime.dry:
        dry.plan_command(session, command)
        return
    session.runtime.emit(Step(f"Installing the dependencies of {session.stack.project}"))
    _stream(session, session.pulumi, command)


def _confirmed(session: Session, question: str) -> bool:
    """False for a dry run."""
    asks = protection.needs_asking(session.target, session.options, session.runtime)
    if asks and not session.runtime.dry:
        protection.ask_yes(session.runtime, f"{session.target.name} is protected. {question}")
    return not session.runtime.dry


def _with_stack(session: Session, words: Sequence[str], *ours: str) -> list[str]:
    named = [] if words[0] in STACKLESS else ["--stack", session.target.name]
    return [words[0], *named, *ours, *words[1:]]


def _hand_over(session: Session, pulumi: Pulumi, arguments: Sequence[str]) -> None:
    takes_lock = arguments[0] in LOCKING
    if exit_code := hand_over(pulumi.command(*arguments), session.runtime, takes_lock=takes_lock):
        raise PulumiError(f"pulumi {arguments[0]} exited with {exit_code}.")


def _stream(session: Session, pulumi: Pulumi, arguments: Sequence[str]) -> None:
    printed: deque[str] = deque(maxlen=KEPT_LINES)

    def on_line(line: str) -> None:
        printed.append(pulumi.hide_secrets(line))
        session.runtime.emit(OutputLine(printed[-1]))

    exit_code = stream(pulumi.command(*arguments), session.runtime, session.folder, on_line)
    session.runtime.cancellation.check()
    if exit_code:
        raise explain(session.stack, arguments[0], exit_code, "\n".join(printed))
