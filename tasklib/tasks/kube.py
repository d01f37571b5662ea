"""A stack's account and kubeconfig."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tasklib.config.values import parse_duration
from tasklib.errors import UsageError
from tasklib.tasks import deferred
from tasklib.tasks.surface import REPORTS, STACK, task

if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.tasks.invocation import Invocation


@task(
    "kube.bootstrap",
    STACK,
    ["confirm", "allow", "json"],
    {"print": (False, "Print the YAML for an administrator, and apply nothing.")},
)
def bootstrap(call: Invocation) -> Result:
    """Create the stack's namespace, ServiceAccount, Role and binding."""
    call.answer = deferred.answers.manifests
    return call.on_stack(print_only=call["print"])


@task("kube.login", STACK, ["allow", "json"])
def login(call: Invocation) -> Result:
    """Write the stack's kubeconfig, for plain kubectl and pulumi, and mint its token."""
    return call.on_stack()


@task("kube.logout", STACK, ["json"])
def logout(call: Invocation) -> Result:
    """Forget the stack's cached token."""
    return call.on_stack()


@task(
    "kube.env",
    STACK,
    ["allow", "json"],
    {
        "shell": (None, "sh, fish or powershell; otherwise taken from $SHELL."),
        "relative": (False, "Print the portable value, which works only in the program's folder."),
    },
)
def env(call: Invocation) -> Result:
    """Print a command that sets KUBECONFIG to the stack's kubeconfig."""
    login_shell = call.environ.get("SHELL", "").rpartition("/")[2]
    call.answer = deferred.answers.exporter(
        call["shell"] or (login_shell if login_shell in ("fish", "pwsh") else "sh")
    )
    return call.on_stack(relative=call["relative"])


@task(
    "kube.mint",
    STACK,
    ["allow", "json"],
    {
        "out": (None, "The file to write, or - for standard output."),
        "ttl": (None, "The token's lifetime; otherwise the stack's `token_ttl`."),
    },
)
def mint(call: Invocation) -> Result:
    """Write a standalone kubeconfig with a fresh token inside."""
    if not call["out"]:
        raise UsageError(
            "The kubeconfig will hold a token, so say where it goes.", "Add --out FILE, or --out -."
        )
    call.answer = deferred.answers.minted
    return call.on_stack(
        out=None if call["out"] == "-" else Path(call["out"]).expanduser(),
        ttl=call.parsed("ttl", parse_duration),
    )


@task(
    "kube.logs",
    (*STACK, "selector"),
    ["show-secrets"],
    {
        "selector": (None, "Only the pods of these resources. It may be left out."),
        "follow": (False, "Keep printing, from new pods too."),
        "previous": (False, "Print what each container wrote before it last restarted."),
        "since": (None, "Only lines younger than this, like 10m."),
        "tail": (None, "Only this many lines of each container."),
    },
)
def logs(call: Invocation) -> Result:
    """Print the logs of a stack's pods, with its secrets hidden."""
    given = {name: call[name] for name in ("selector", "follow", "previous")}
    return call.on_stack(
        **given, since=call.parsed("since", parse_duration), tail=call.parsed("tail", _lines)
    )


def _lines(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a number of lines.")
    return int(text)


@task(
    "kube.wait",
    (*STACK, "resource"),
    ["timeout", "strict", "show-secrets", "verbose", *REPORTS, "json"],
    {
        "resource": (None, "kind/name, or a kind."),
        "for": (None, "condition=NAME[=VALUE], jsonpath={PATH}[=VALUE] or delete; otherwise readiness."),
        "namespace": (None, "Otherwise the stack's."),
        "selector": (None, "A label selector, for a kind."),
    },
)
def wait(call: Invocation) -> Result:
    """Wait for one object or kind, even one that does not exist yet."""
    check = deferred.stack.ResourceCheck(call["resource"], call["namespace"], call["selector"], call["for"])
    return call.on_stack(check=check)
