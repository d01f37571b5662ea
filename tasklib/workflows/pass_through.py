"""`pulumi.run` and `pulumi.install` run Pulumi's own commands in the stack's environment."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from tasklib.deploy.plan import Plan
from tasklib.deploy.questions import question_for
from tasklib.deploy.runner import carry_out
from tasklib.deploy.session import Session
from tasklib.errors import PulumiError, UsageError
from tasklib.events import OutputLine, Planned, Step
from tasklib.results import Result
from tasklib.guards.interface import DEPLOY, DESTROY, PREVIEW, REFRESH
from tasklib.pulumi.arguments import only_reads
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.engine import KEPT_LINES
from tasklib.pulumi.failures import explain
from tasklib.pulumi.process import hand_over, stream

#: These commands reach the cluster. Any other runs unguarded, so that it works when the cluster does not.
INTENTS = {
    **dict.fromkeys(("up", "update", "watch"), DEPLOY),
    "import": replace(DEPLOY, deletes=False),
    **dict.fromkeys(("preview", "pre"), PREVIEW),
    **dict.fromkeys(("destroy", "down", "dn"), DESTROY),
    "refresh": REFRESH,
}
#: These outlive a reader that goes away. `watch` must not, since it would never end.
LOCKING = INTENTS.keys() - {"watch"}
#: These take no --stack.
STACKLESS = (
    *("convert", "env", "gen-completion", "help", "install", "login", "logout", "org", "package", "plugin"),
    *("policy", "project", "schema", "template", "version", "view-trace", "whoami"),
)


def run(session: Session, result: Result) -> None:
    command, *arguments = session.options.arguments or ["-"]
    if command.startswith("-"):
        example = f"{session.stack.command('pulumi.run')} -- stack history"
        raise UsageError("Pulumi's command must come right after `--`.", f"For example: {example}")
    if command == "stack" and arguments[:1] in (["select"], ["unselect"]):
        raise UsageError("The selected stack is never changed.", "Every task names its stack instead.")
    writes, question = not only_reads([command, *arguments]), None
    if writes or session.options.confirm:  # The name of another stack is refused even for a read.
        text = f"Run `pulumi {command}` on it?"
        question = question_for(session.target, session.options, session.runtime, text)
    if command in INTENTS:
        intent = replace(INTENTS[command], writes=writes, takes_legacy=True)
        plan = Plan("run", command, intent, arguments=arguments, question=question, pass_through=_hand_over)
        carry_out(session, plan)
        return
    if question:
        question.ask(session.runtime)
    words = [command, *([] if command in STACKLESS else ["--stack", session.target.name]), *arguments]
    if not _would_run(session, words):
        needs_secrets = command not in STACKLESS and session.state.read().exists
        _hand_over(session.encryption.open() if needs_secrets else session.cli.open(), words)


def install(session: Session, result: Result) -> None:
    words = ["install", "--non-interactive", *session.options.arguments]
    if not _would_run(session, words):
        session.runtime.emit(Step(f"Installing the dependencies of {session.stack.project}"))
        pulumi, printed = session.cli.open(), deque[str](maxlen=KEPT_LINES)

        def on_line(line: str) -> None:
            printed.append(line)
            session.runtime.emit(OutputLine(line))

        exit_code = stream(pulumi.command(*words), session.runtime, session.folder, on_line)
        session.runtime.cancellation.check()
        if exit_code:
            raise explain(session.stack, "install", exit_code, "\n".join(printed))


def _would_run(session: Session, words: Sequence[str]) -> bool:
    if session.runtime.dry:
        session.runtime.emit(Planned("run", ("pulumi", *words), str(session.target.project.directory)))
    return session.runtime.dry


def _hand_over(pulumi: Pulumi, words: Sequence[str]) -> None:
    if exit_code := hand_over(pulumi.command(*words), pulumi.runtime, takes_lock=words[0] in LOCKING):
        raise PulumiError(f"pulumi {words[0]} exited with {exit_code}.")
