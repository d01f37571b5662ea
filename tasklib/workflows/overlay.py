"""Config for one run only: a copy of the stack file, in the run's folder, with values added."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tasklib.errors import UsageError
from tasklib.pulumi.config_keys import KeyPath, parse_key, qualify
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.workflows.options import Options
from tasklib.workflows.target import Target

if TYPE_CHECKING:
    from tasklib.workflows.session import Session

#: Pulumi writes what these give it into the stack file.
WRITES_CONFIG = re.compile(r"--config(=|$)|-[yfdjeQr]*c")


def run_only_values(target: Target, options: Options) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in target.stack.config.items():
        yield (qualify(key, target.project.name),), value
    for pair in options.config:
        key, _, value = pair.partition("=")
        yield settable_key(target, key), value


def settable_key(target: Target, text: str) -> KeyPath:
    key = parse_key(text, target.project.name)
    if key[0] == KUBECONFIG_KEY and target.manages_kubeconfig:
        raise UsageError(
            f"{KUBECONFIG_KEY} is set for you, to a value that works on every machine.",
            "Choose the cluster in stacks.yaml, or set `manage_kubeconfig: false` there.",
        )
    return key


def refuse_two_sources(target: Target, file: StackFile) -> None:
    twice = [key for key in target.stack.config if qualify(key, target.project.name) in file.config]
    if twice:
        raise UsageError(
            f"Both stacks.yaml and {file.path.name} set {', '.join(twice)}.",
            "Keep each key in one of the two files.",
        )


def effective_file(session: "Session") -> StackFile:
    file = session.stack_file
    refuse_two_sources(session.target, file)
    for key, value in run_only_values(session.target, session.options):
        file = file.with_config(key, value)
    return file


def provider_settings(session: "Session") -> dict[str, Any]:
    """The `kubernetes:` config that the default provider would get, without the prefix."""
    config = session.target.project.config | effective_file(session).config
    prefix = "kubernetes:"
    return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}


def config_arguments(session: "Session", task: str, kubeconfig: str | None = None) -> list[str]:
    file = effective_file(session)
    kubeconfig = kubeconfig or session.target.portable_kubeconfig
    if session.target.manages_kubeconfig and file.config.get(KUBECONFIG_KEY) != kubeconfig:
        file = file.with_config((KUBECONFIG_KEY,), kubeconfig)
    passed_on = (*session.stack.flags.get(task, ()), *session.options.arguments)
    if file.text == session.stack_file.text and not any(map(WRITES_CONFIG.match, passed_on)):
        return []
    path = session.folder.new_path(file.path.name)
    file.save(path)
    return [f"--config-file={path}"]
