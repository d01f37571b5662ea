"""The Pulumi CLI, bound to one stack. The stack is always named, so the selected one never matters."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tasklib.config.stack import Stack
from tasklib.errors import UsageError
from tasklib.pulumi import version
from tasklib.pulumi.failures import explain
from tasklib.pulumi.hiding import SHORTEST_HIDDEN, hide
from tasklib.pulumi.process import Command, capture
from tasklib.pulumi.project import Project
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE

SECRET_VARIABLES = (PASSPHRASE, ACCESS_TOKEN, "TASKLIB_KUBECONFIG_DATA")


def find_pulumi(environ: Mapping[str, str]) -> str:
    found = shutil.which("pulumi", path=environ.get("PATH"))
    if not found:
        raise UsageError("Pulumi is not on PATH.", "Install it: https://www.pulumi.com/docs/install/")
    return found


def stack_arguments(name: str) -> list[str]:
    return ["--stack", name, "--non-interactive"]


@dataclass(frozen=True)
class Pulumi:
    executable: str
    stack: Stack
    project: Project
    name: str
    environ: Mapping[str, str] = field(repr=False)
    runtime: Runtime

    def with_environ(self, added: Mapping[str, str]) -> "Pulumi":
        return replace(self, environ={**self.environ, **added})

    def command(self, *arguments: str) -> Command:
        return Command([self.executable, *arguments], self.project.directory, self.environ)

    def version(self) -> version.Version:
        return version.installed_version(self.command("version"), self.runtime)

    def ask(self, *arguments: str, stdin: str = "") -> str:
        """Runs a short command on the stack, and returns what it printed."""
        return self._capture(*arguments, *stack_arguments(self.name), stdin=stdin)

    def export(self, *, show_secrets: bool = False) -> State | None:
        """None if there is no such stack."""
        secrets = ["--show-secrets"] if show_secrets else []
        done = capture(self.command("stack", "export", *secrets, *stack_arguments(self.name)), self.runtime)
        if done.returncode == 0:
            return State(json.loads(done.stdout))
        if "no stack named" in done.stderr:
            return None
        raise explain(self.stack, "stack export", done.returncode, self.hide_secrets(done.stderr))

    def create_stack(self, *arguments: str) -> None:
        self._capture("stack", "init", self.name, "--no-select", "--non-interactive", *arguments)

    def hide_secrets(self, text: str) -> str:
        given = (self.environ.get(name, "") for name in SECRET_VARIABLES)
        return hide(text, [secret for secret in given if len(secret) >= SHORTEST_HIDDEN])

    def _capture(self, *arguments: str, stdin: str = "") -> str:
        # `stack init`, `rm` and `import` take the lock, and do not handle SIGINT.
        done = capture(self.command(*arguments), self.runtime, stdin, takes_lock=arguments[0] == "stack")
        if done.returncode:
            words = " ".join(word for word in arguments[:2] if not word.startswith("-"))
            raise explain(self.stack, words, done.returncode, self.hide_secrets(done.stderr))
        return done.stdout
