"""A repository's, and a machine's, first ten minutes."""

from __future__ import annotations

import os
import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tasklib.errors import UsageError
from tasklib.tasks.surface import Flags, task

if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.tasks.invocation import Invocation

#: We wait only this many seconds, since CI systems leave standard input open and never write to it.
PIPE_PATIENCE = 5.0
EVERY_CHECK: Flags = {"verbose": (False, "List every check, and not only what is wrong.")}


@task("init", shared=["json"])
def init(call: Invocation) -> Result:
    """Write stacks.yaml and tasks.py for this repository."""
    from tasklib.onboarding.init import init

    return init(Path.cwd(), call.runtime)


@task(
    "doctor",
    shared=["json"],
    own={
        "stage": (None, "Only the stacks of this stage."),
        "project": (None, "Only this project's stacks."),
        **EVERY_CHECK,
    },
)
def doctor(call: Invocation) -> Result:
    """Check this machine's tools and access; change nothing."""
    from tasklib.onboarding.doctor import chosen_stacks, doctor

    return doctor(chosen_stacks(call.load_workspace(), call["stage"], call["project"]), call.runtime)


@task("onboard", ("stage",), ["json"], {"project": (None, "Only this project's stack."), **EVERY_CHECK})
def onboard(call: Invocation) -> Result:
    """Make this machine ready for a stage; deploy nothing."""
    from tasklib.onboarding import doctor, onboard

    stacks = doctor.chosen_stacks(call.load_workspace(), call["stage"], call["project"])
    # With --json, standard output is not a login command's to write on.
    lends_terminal = call.view.can_ask and not call["json"]
    return onboard.onboard(stacks, call.runtime, piped=_piped_line, lends_terminal=lends_terminal)


def _piped_line() -> str | None:
    """Unlike `Invocation.piped_text`, this never waits for the pipe to be closed."""
    if sys.stdin is None or sys.stdin.isatty() or not select.select([sys.stdin], [], [], PIPE_PATIENCE)[0]:
        return None
    try:
        text = os.read(sys.stdin.fileno(), 65536).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text.", "Pipe the passphrase or token alone.") from None
    return text.partition("\n")[0].removesuffix("\r") or None
