"""Reads a kubeconfig from another stack's outputs, without writing it to disk."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess

from tasklib import secrets
from tasklib.access import programs
from tasklib.access.source_types import StackOutput
from tasklib.errors import AccessError, UsageError, did_you_mean
from tasklib.pulumi.backends.logins import stand_in_logins
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE

#: A file backend has no folder until its first stack is made.
NOT_DEPLOYED = re.compile(r"no stack named|file://.*no such file or directory")


def read(source: StackOutput, environ: Mapping[str, str]) -> str:
    result = _ask_with_secrets(source, environ)
    if result.returncode and not NOT_DEPLOYED.search(result.stderr):
        raise AccessError(
            f"Cannot read the outputs of {source.stack}, which hold the cluster's kubeconfig."
            + programs.last_lines(result.stderr),
            "If that stack's passphrase or access token is missing, store it with `inv pulumi.login`.",
        )
    outputs = {} if result.returncode else json.loads(result.stdout)
    if not outputs:
        raise AccessError(
            f"The cluster's kubeconfig comes from {source.stack}, which is not deployed, or has no outputs.",
            f"Deploy it first: `inv stacks.up {source.stack.rpartition('/')[2]}` takes the stacks in order.",
        )
    if not outputs.get(source.output):
        raise AccessError(
            f"{source.stack} has no kubeconfig in an output named {source.output}.",
            did_you_mean(source.output, outputs.keys() - {source.output})
            or f"Its outputs: {', '.join(outputs)}.",
        )
    value = outputs[source.output]
    return value if isinstance(value, str) else json.dumps(value)


def _ask_with_secrets(source: StackOutput, environ: Mapping[str, str]) -> CompletedProcess[str]:
    variables = {**environ, **source.env}
    if PASSPHRASE_FILE in source.env and Path(source.env[PASSPHRASE_FILE]).is_file():
        variables.pop(PASSPHRASE, None)  # Pulumi would prefer it to the stack's own file.
    if source.backend:
        variables["PULUMI_BACKEND_URL"] = source.backend
    given = {name for name in source.secret_keys if name in variables or f"{name}_FILE" in variables}
    try:
        variables |= _stored(source, source.secret_keys.keys() - given, environ)
    except secrets.KeyringUnavailable:
        if (result := _ask(source, variables)).returncode:  # The stack may need no stored secret.
            raise
        return result
    result = _ask(source, variables)
    # Under plain Pulumi, the passphrase in the environment is that of the stack being deployed.
    wrong = PASSPHRASE in given and result.returncode and "incorrect passphrase" in result.stderr
    if wrong and (stored := _stored(source, {PASSPHRASE}, environ)):
        return _ask(source, variables | stored)
    return result


def _stored(source: StackOutput, names: set[str], environ: Mapping[str, str]) -> dict[str, str]:
    entries = {name: secrets.load_first(source.secret_keys[name], environ) for name in names}
    return {name: value for name, value in entries.items() if value is not None}


def _ask(source: StackOutput, variables: Mapping[str, str]) -> CompletedProcess[str]:
    arguments = ["stack", "output", "--json", "--show-secrets", "--stack", source.stack, "--non-interactive"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            moved = stand_in_logins(variables, Path(folder)) if variables.get(ACCESS_TOKEN) else {}
            return programs.run([str(source.pulumi), *arguments], {**variables, **moved}, source.directory)
    except OSError as error:
        raise UsageError(
            f"Cannot run Pulumi to read the outputs of {source.stack}: {error.filename}: {error.strerror}.",
            "Run `inv doctor`.",
        ) from None
