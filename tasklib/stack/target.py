"""Where a stack is: its project on disk, its backend and its qualified name. Finding that runs nothing.

This module and `state` load quickly, so that Pulumi can export state while the rest is being loaded.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from os import pathsep
from pathlib import Path

from tasklib import sandbox
from tasklib.config.stack import Stack
from tasklib.errors import UsageError
from tasklib.pulumi.arguments import Arguments, read_arguments
from tasklib.pulumi.backends import Backend, choose_backend
from tasklib.pulumi.project import Project, read_project
from tasklib.runtime import Runtime
from tasklib.sandbox import Sandbox
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE


@dataclass(frozen=True)
class Target:
    stack: Stack
    project: Project
    backend: Backend
    name: str
    sandbox: Sandbox | None = None
    #: What Pulumi's environment needs beyond the user's own. None of it is secret.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The user's environment with those variables.
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: In the checkout of an earlier release, this is its folder of stacks.yaml.
    checkout_root: Path | None = None

    @property
    def manages_kubeconfig(self) -> bool:
        return self.stack.cluster is not None and self.stack.manage_kubeconfig

    @property
    def portable_kubeconfig(self) -> str:
        """The value of `kubernetes:kubeconfig`, which is the same text on every machine."""
        return f".kube/{self.stack.stage}.yaml"

    @property
    def kubeconfig_file(self) -> Path:
        return self.project.program_dir / self.portable_kubeconfig

    def read_arguments(self, task: str, command: str, typed: Sequence[str]) -> Arguments:
        """Reads the arguments of Pulumi's `command`. `task` names the entry of `flags:`."""
        declared, always = self.stack.flags.get(task, ()), self.project.always_refreshes
        return read_arguments(command, declared, typed, self.environ, always_refreshes=always)

    def task_variables(self) -> dict[str, str]:
        """Gives what `build:` commands and hooks are told about the stack."""
        return {
            "TASKLIB_PROJECT": self.stack.project,
            "TASKLIB_STAGE": self.stack.stage,
            "TASKLIB_STACK": self.name,
        }

    def require_managed(self) -> None:
        if not self.manages_kubeconfig:
            setting = "manage_kubeconfig: false" if self.stack.cluster else "cluster: none"
            raise UsageError(
                f"{self.name} has `{setting}`, so it has no generated kubeconfig and no token.",
                "Use your own kubeconfig, or change that setting in stacks.yaml.",
            )


def locate(stack: Stack, runtime: Runtime) -> Target:
    project = read_project(stack.directory)
    box = sandbox.locate(stack.cluster.name, runtime) if stack.cluster and stack.cluster.sandbox else None
    declared = box.backend if box else stack.backend
    variables = {"PULUMI_BACKEND_URL": declared} if declared else {}
    if box:
        variables |= _sandbox_variables(box, project, runtime.environ)
    variables |= stack.env
    # Pulumi runs in the project's folder, where a relative path would mean something else.
    if own := stack.env.get(PASSPHRASE_FILE):
        variables[PASSPHRASE_FILE] = str(stack.root / Path(own).expanduser())
    elif inherited := runtime.environ.get(PASSPHRASE_FILE):
        variables[PASSPHRASE_FILE] = str(Path(inherited).absolute())
    environ = {**runtime.environ, **variables}
    if own and Path(environ[PASSPHRASE_FILE]).is_file():
        environ.pop(PASSPHRASE, None)  # Pulumi would prefer it to the stack's own file.
    backend = choose_backend(declared, project, environ)
    name = backend.qualify(stack.org, project.name, stack.stage)
    return Target(stack, project, backend, name, box, variables, environ)


def _sandbox_variables(box: Sandbox, project: Project, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {"PULUMI_HOME": str(box.pulumi_home)}
    if box.pulumi_bin:
        variables["PATH"] = f"{box.pulumi_bin}{pathsep}{environ.get('PATH', '')}"
    # A newcomer who installed the SDK beside us need not also activate that environment.
    if "PULUMI_PYTHON_CMD" not in environ and project.runtime == "python" and find_spec("pulumi_kubernetes"):
        variables["PULUMI_PYTHON_CMD"] = sys.executable
    return variables
