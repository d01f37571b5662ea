"""Finds the Pulumi CLI, and gets it into the stack's backend."""

from tasklib.pulumi import version
from tasklib.pulumi.arguments import without_variables
from tasklib.pulumi.backends.logins import stand_in_home, stand_in_logins
from tasklib.pulumi.cli import Pulumi, find_pulumi
from tasklib.pulumi.run_folder import RunFolder
from tasklib.runtime import Runtime, once
from tasklib.secrets import ACCESS_TOKEN
from tasklib.target import Target
from tasklib.target.credentials import find_token


class Cli:
    def __init__(self, target: Target, folder: RunFolder, runtime: Runtime) -> None:
        self._target, self._folder, self._runtime = target, folder, runtime

    @once
    def open(self) -> Pulumi:
        """Returns a CLI without the passphrase. It can export state, but cannot decrypt secrets."""
        target, runtime = self._target, self._runtime
        executable, token = find_pulumi(target.environ), find_token(target)
        added = stand_in_home(target.environ, self._folder.make()) if runtime.dry else {}
        if token:
            runtime.redactor.add([token])
            added |= {ACCESS_TOKEN: token, **stand_in_logins(target.environ, self._folder.new_path("logins"))}
            added |= {"PULUMI_BACKEND_URL": target.backend.url} if target.backend.url else {}
        environ = without_variables(target.environ)
        pulumi = Pulumi(executable, target.stack, target.project, target.name, environ, runtime)
        return pulumi.with_environ(added)

    @once
    def check_version(self) -> version.Version:
        found = self.open().find_version()
        version.require(found)
        return found
