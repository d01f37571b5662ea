"""Where a stack is: its project on disk, its backend and its qualified name. Finding that runs nothing."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from os import pathsep
from pathlib import Path

from tasklib import sandbox
from tasklib.config.stack import Stack
from tasklib.pulumi.backend import Backend, choose_backend
from tasklib.pulumi.project import Project, read_project
from tasklib.runtime import Runtime
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE


@dataclass(frozen=True)
class Target:
    stack: Stack
    project: Project
    backend: Backend
    name: str
    sandbox: sandbox.Sandbox | None

    @property
    def manages_kubeconfig(self) -> bool:
        return self.stack.cluster is not None and self.stack.manage_kubeconfig

    @property
    def portable_kubeconfig(self) -> str:
        """The value of `kubernetes:kubeconfig`: the same text on every machine."""
        return f".kube/{self.stack.stage}.yaml"

    @property
    def kubeconfig_file(self) -> Path:
        return self.project.program_dir / self.portable_kubeconfig

    def settings(self, runtime: Runtime) -> dict[str, str]:
        """What Pulumi's environment needs beyond the user's own. None of it is secret."""
        added = {}
        if self.stack.backend or self.sandbox:
            added["PULUMI_BACKEND_URL"] = str(self.backend.url)
        if self.sandbox:
            added["PULUMI_HOME"] = str(self.sandbox.pulumi_home)
            if self.sandbox.pulumi_bin:
                added["PATH"] = f"{self.sandbox.pulumi_bin}{pathsep}{runtime.environ.get('PATH', '')}"
            # A newcomer who installed the SDK beside us need not also activate that environment.
            if "PULUMI_PYTHON_CMD" not in runtime.environ and self._can_run_in_our_python():
                added["PULUMI_PYTHON_CMD"] = sys.executable
        added |= self.stack.env
        # Pulumi runs in the project's folder, where a relative path would mean something else.
        if own := self.stack.env.get(PASSPHRASE_FILE):
            added[PASSPHRASE_FILE] = str(self.stack.root / Path(own).expanduser())
        elif inherited := runtime.environ.get(PASSPHRASE_FILE):
            added[PASSPHRASE_FILE] = str(Path(inherited).absolute())
        return added

    def environ(self, runtime: Runtime) -> dict[str, str]:
        environ = {**runtime.environ, **self.settings(runtime)}
        if PASSPHRASE_FILE in self.stack.env and Path(environ[PASSPHRASE_FILE]).is_file():
            environ.pop(PASSPHRASE, None)  # or Pulumi would prefer it to the stack's own file
        return environ

    def _can_run_in_our_python(self) -> bool:
        return self.project.runtime == "python" and find_spec("pulumi_kubernetes") is not None


def locate(stack: Stack, runtime: Runtime) -> Target:
    project = read_project(stack.directory)
    box = sandbox.locate(stack.cluster.name, runtime) if stack.cluster and stack.cluster.sandbox else None
    environ = {**runtime.environ, **stack.env}
    backend = Backend(box.backend) if box else choose_backend(stack.backend, project, environ)
    return Target(stack, project, backend, backend.qualify(stack.org, project, stack.stage), box)
