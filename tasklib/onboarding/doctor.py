"""`doctor` finds out whether this machine can deploy these stacks. It changes nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tasklib import secrets
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.errors import AccessError, TasklibError, UsageError
from tasklib.events import Result, Step, Warn
from tasklib.onboarding.stack_checks import Check, checking, failed
from tasklib.options import Options
from tasklib.runtime import Runtime

AT_ONCE = 4


def chosen_stacks(workspace: Workspace, stage: str | None, project: str | None) -> list[Stack]:
    if stage is not None:
        return workspace.stacks(stage) if project is None else [workspace.resolve(project, stage)]
    if project is not None:
        workspace.stages_of(project)  # This refuses an unknown name.
    return [each for each in workspace.all_stacks() if project in (None, each.project)]


def options_for(stacks: Sequence[Stack]) -> Options:
    clusters = {each.cluster.name for each in stacks if each.cluster and not each.cluster.sandbox}
    return Options(spans_clusters=len(clusters) > 1)


def doctor(stacks: Sequence[Stack], runtime: Runtime) -> Result:
    with runtime.recording("doctor") as result:
        if not runtime.would(f"check {', '.join(['the keyring', *(str(each.ref) for each in stacks)])}"):
            examine(stacks, result, runtime)
    return result


def examine(stacks: Sequence[Stack], result: Result, runtime: Runtime) -> None:
    """Raises if a check fails."""

    def checks_of(stack: Stack) -> list[Check]:
        try:
            with checking(stack, options_for(stacks), runtime) as checks:
                return checks.run_all()
        except TasklibError as error:
            return [failed("project", str(stack.ref), error)]

    if not stacks:
        runtime.emit(Warn("There is no stack to check.", "Add a project to stacks.yaml, or name a stage."))
    runtime.emit(Step(f"Checking this machine for {len(stacks)} stack{'s' * (len(stacks) != 1)}"))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        keyring, by_stack = pool.submit(check_keyring, runtime), pool.map(checks_of, stacks)
        checks = [keyring.result(), *(check for each in by_stack for check in each)]
    result.details["checks"] = list(map(vars, checks))
    if failures := [each for each in checks if each.status == "failed"]:
        # What is wrong with the setup comes before access, and may be why that fails.
        kind = UsageError if any(each.exit_code == UsageError.exit_code for each in failures) else AccessError
        names = ", ".join(dict.fromkeys(each.check for each in failures))
        raise kind(f"{len(failures)} check{'s' * (len(failures) > 1)} failed: {names}.", "Each fix is above.")


def check_keyring(runtime: Runtime) -> Check:
    try:
        absence = secrets.absence(runtime.environ)
    except secrets.KeyringUnavailable as error:
        return failed("keyring", None, error)
    if absence:
        return Check("keyring", None, "skipped", f"{absence}, so secrets must come from the environment")
    return Check("keyring", None, "ok", "it answers")
