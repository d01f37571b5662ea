"""The checks on one stack: which apply, what each depends on, and how each came out."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tasklib.config.stack import Stack
from tasklib.errors import AccessError, TasklibError, UsageError
from tasklib.onboarding import probes, toolchain
from tasklib.onboarding.read_only import read_only
from tasklib.options import Options
from tasklib.runtime import Runtime
from tasklib.secrets import KeyringUnavailable
from tasklib.session import Session

Status = Literal["ok", "pending", "failed", "skipped"]
Probe = Callable[[Session], str]
#: Matches the override in a guard's advice, which is a flag of other tasks.
OVERRIDE = re.compile(r"\s*To go on [^\n.]*--allow \w+\.?")


@dataclass(frozen=True)
class Check:
    check: str
    #: This is `project/stage`, or None for a check of the machine.
    stack: str | None
    status: Status
    message: str
    fix: str | None = None
    exit_code: int = 0


def failed(name: str, stack: str | None, error: TasklibError) -> Check:
    code = (UsageError if isinstance(error, UsageError) else AccessError).exit_code
    return Check(name, stack, "failed", error.message, error.hint and OVERRIDE.sub("", error.hint), code)


class StackChecks:
    """Runs a check when it is first asked for, after those that it depends on."""

    def __init__(self, session: Session) -> None:
        self._session, self._ref = session, str(session.stack.ref)
        self._plan = {name: (probe, needs) for name, probe, needs in _plan(session)}
        self._check = cache(self._run)

    def run_all(self) -> list[Check]:
        return list(map(self._check, self._plan))

    def status(self, name: str) -> Status | None:
        """Is None if the check does not apply to this stack."""
        return self._check(name).status if name in self._plan else None

    def _run(self, name: str) -> Check:
        probe, needs = self._plan[name]
        self._session.runtime.cancellation.check()
        if unmet := [each for each in needs if self.status(each) not in ("ok", None)]:
            return Check(name, self._ref, "skipped", f"needs {' and '.join(unmet)}")
        try:
            return Check(name, self._ref, "ok", probe(self._session))
        except KeyringUnavailable:
            return Check(name, self._ref, "skipped", "needs keyring")
        except probes.NotYet as error:
            return Check(name, self._ref, "pending", error.message, error.hint)
        except probes.CannotTell as error:
            return Check(name, self._ref, "skipped", error.message, error.hint)
        except TasklibError as error:
            return failed(name, self._ref, error)


@contextmanager
def checking(stack: Stack, options: Options, runtime: Runtime) -> Iterator[StackChecks]:
    """Leaves no trace on exit. Raises if the stack's project cannot be read."""
    with read_only(runtime) as quiet, Session(stack, options, quiet) as session:
        yield StackChecks(session)


def _plan(session: Session) -> Iterator[tuple[str, Probe, tuple[str, ...]]]:
    stack = session.stack
    if probes.sandbox_of(stack):
        yield "sandbox", probes.running_sandbox, ()
    # A sandbox brings a Pulumi along if there is none.
    box = session.target.sandbox
    yield "pulumi", probes.pulumi, ("sandbox",) if box and box.pulumi_bin else ()
    yield "runtime", probes.runtime, ()
    if session.target.project.runtime in toolchain.INSTALLING:
        yield "dependencies", probes.dependencies, ("runtime",)
    yield "backend", probes.backend, ("pulumi", "sandbox") if box else ("pulumi",)
    yield "passphrase", probes.passphrase, ("backend",)
    if probes.has_other_key(session):
        yield "secrets", probes.secrets, ("passphrase",)
    if stack.cluster:
        yield "cluster", probes.cluster, ("sandbox", "pulumi") if stack.cluster.from_stack else ("sandbox",)
        yield "kubeconfig", probes.kubeconfig_value, ("backend", "cluster")
        if stack.namespace and not stack.manage_kubeconfig:
            yield "namespace", probes.ambient_namespace, ("kubeconfig",)
        yield "identity", probes.identity, ("cluster",) if stack.manage_kubeconfig else ("kubeconfig",)
        yield "state", probes.objects, ("backend", "identity")
        yield "rights", probes.rights, ("backend", "identity")
