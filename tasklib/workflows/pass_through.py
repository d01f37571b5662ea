"""`pulumi.run` and `pulumi.install` run Pulumi's own commands in the stack's environment."""

from contextlib import nullcontext
from dataclasses import replace

from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.request import resolve
from tasklib.deploy.session import Session
from tasklib.errors import UsageError
from tasklib.events import Note
from tasklib.guards.interface import DEPLOY, DESTROY, PREVIEW, REFRESH
from tasklib.pulumi.failures import explain
from tasklib.pulumi.process import run_shown
from tasklib.results import EngineResult, Result
from tasklib.runtime import Action

#: These commands reach the cluster. Any other runs unguarded, so that it works when the cluster does not.
INTENTS = {
    "up": DEPLOY,
    "watch": DEPLOY,
    "import": replace(DEPLOY, deletes=False),
    "preview": PREVIEW,
    "destroy": DESTROY,
    "refresh": REFRESH,
}
ALIASES = {"update": "up", "pre": "preview", "down": "destroy", "dn": "destroy"}
#: These take no --stack.
STACKLESS = (
    *("convert", "env", "gen-completion", "help", "install", "login", "logout", "org", "package", "plugin"),
    *("policy", "project", "schema", "template", "version", "view-trace", "whoami"),
)
#: An old Pulumi fails with these words when npm has installed at the top of a workspace.
INSTALLED_IN_WORKSPACE = "install reported success, but node_modules directory is missing"


def run(session: Session, result: EngineResult) -> None:
    target, options, runtime = session.target, session.options, session.runtime
    command, *arguments = options.arguments or ["-"]
    if command.startswith("-"):
        example = f"{session.stack.command('pulumi.run')} -- stack history"
        raise UsageError("Pulumi's command must come right after `--`.", f"For example: {example}")
    if command == "stack" and arguments[:1] in (["select"], ["unselect"]):
        raise UsageError("The selected stack is never changed.", "Every task names its stack instead.")
    command = ALIASES.get(command, command)
    given = target.read_arguments("run", command, arguments)
    writes, question = not given.only_reads(command), None
    if writes or options.confirm:  # The name of another stack is refused even for a read.
        question = question_for(target, options, runtime, f"Run `pulumi {command}` on it?")
    if command in INTENTS:
        intent = replace(INTENTS[command], writes=writes, takes_legacy=True)
        request = resolve(target, options, "run", command, intent, question, typed=arguments)
        runtime.carry_out(Deployment(session, request, result).as_action())
        return
    words = [command, *([] if command in STACKLESS else ["--stack", target.name]), *arguments]

    def hand_over() -> None:
        with session.leasing() if writes and command in ("state", "stack") else nullcontext():
            needs_secrets = command not in STACKLESS and session.state.read().exists
            pulumi = session.encryption.open() if needs_secrets else session.cli.open()
            pulumi.with_environ(given.variables).hand_over(words)

    running = Action("run", hand_over, argv=("pulumi", *words), cwd=str(target.project.directory))
    runtime.carry_out(*asking(question, runtime), running)


def install(session: Session, result: Result) -> None:
    words, runtime = ["install", "--non-interactive", *session.options.arguments], session.runtime

    def run_install() -> None:
        exit_code, printed = run_shown(session.cli.open().command(*words), runtime, session.folder)
        if any(INSTALLED_IN_WORKSPACE in line for line in printed):
            runtime.emit(Note("That error is harmless: npm has installed at the top of the workspace."))
        elif exit_code:
            raise explain(session.stack, "install", exit_code, "\n".join(printed))

    title = f"Installing the dependencies of {session.stack.project}"
    runtime.carry_out(
        Action("run", run_install, title, ("pulumi", *words), str(session.target.project.directory))
    )
