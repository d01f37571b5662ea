"""Creating a stack that is declared but missing, and the stack file that goes with it."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from tasklib.errors import UsageError
from tasklib.events import Note, Step
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.secrets import PASSPHRASE
from tasklib.workflows.pulumi_secrets import OPEN_SALT
from tasklib.workflows.target import Target

if TYPE_CHECKING:
    from tasklib.workflows.session import Session

#: Settings that say where a stack deploys, and so must not come from another stage.
PLACEMENT_KEYS = (KUBECONFIG_KEY, "kubernetes:context", "kubernetes:cluster", "kubernetes:namespace")


def starting_stack_file(target: Target) -> StackFile:
    """The stack's own file or, while it has none, the one that `config_from` would give it."""
    own, stage = StackFile.read(target.project, target.stack.stage), target.stack.config_from
    if own.path.exists() or not stage:
        return own
    source = StackFile.read(target.project, stage)
    if not source.path.exists():
        raise UsageError(
            f"{target.name} takes its config from stage {stage}, but there is no {source.path}.",
            f"Commit that file, or create it by deploying {target.stack.project} {stage}.",
        )
    copy = replace(source, path=own.path)
    for key in PLACEMENT_KEYS if target.manages_kubeconfig else ():
        copy = copy.without_config(key)
    return copy


def ensure_stack(session: "Session") -> None:
    """Afterwards the stack exists, and so does a stack file that can decrypt its secrets."""
    file, existed = session.stack_file, session.exists
    if existed and file.path.exists():
        return
    pulumi, copied = session.unlocked, bool(session.stack.config_from) and not file.path.exists()
    # Pulumi Cloud holds a key for each stack, so only it can copy the secrets that it encrypted.
    held_by_cloud = copied and "secure" in file.text and not _provider_of(file)
    if not held_by_cloud:
        file = _with_encryption(session, file)
        if file.text.strip():
            file.save()
    if not existed:
        _create(session, _provider_of(file) or session.stack.secrets_provider)
    if held_by_cloud:
        source = f"{session.target.name.rpartition('/')[0]}/{session.stack.config_from}"
        replace(pulumi, name=source).ask("config", "cp", "--dest", session.target.name)
    wanted = session.stack.secrets_provider
    if copied and wanted and wanted not in ("default", _provider_of(file) or wanted):
        pulumi.ask("stack", "change-secrets-provider", wanted)
    session.stack_file = StackFile.read(session.target.project, session.stack.stage)
    if held_by_cloud and session.target.manages_kubeconfig:
        for key in PLACEMENT_KEYS:
            session.stack_file = session.stack_file.without_config(key)
        session.stack_file.save()


def remove_stack(session: "Session") -> None:
    """From the backend, which refuses while it has resources. The stack file stays."""
    target = session.target
    # Pulumi clears the selected stack of the project folder that it runs in, so it gets a stand-in.
    stand_in = session.folder.new_path("project") / "Pulumi.json"
    stand_in.parent.mkdir()
    stand_in.write_text(json.dumps({"name": target.project.name, "runtime": target.project.runtime}))
    folder = target.backend.folder(target.project)
    backend = folder.as_uri() if folder else target.backend.url
    pulumi = replace(session.unlocked, project=replace(target.project, file=stand_in))
    pulumi.with_environ({"PULUMI_BACKEND_URL": backend} if backend else {}).ask("stack", "rm", "--yes")


def ensure_kubeconfig_value(session: "Session") -> None:
    """For a stack that has passed the guards: it has no Kubernetes resources, or has the value in state."""
    portable, file = session.target.portable_kubeconfig, session.stack_file
    in_state = any(inputs.get("kubeconfig") == portable for inputs in session.state.providers.values())
    if file.config.get(KUBECONFIG_KEY) != portable and (in_state or not session.objects):
        session.stack_file = file.with_config((KUBECONFIG_KEY,), portable)
        session.stack_file.save()
        session.runtime.emit(
            Note(f"Set {KUBECONFIG_KEY} to {portable} in {file.path.name}. {plain_pulumi_needs(session)}")
        )


def plain_pulumi_needs(session: "Session") -> str:
    return f"Whoever runs plain Pulumi on this stack needs, once: {session.stack.command('kube.login')}"


def _with_encryption(session: "Session", file: StackFile) -> StackFile:
    if _provider_of(file):
        return file
    settings = session.state.encryption
    if not settings and session.target.sandbox and session.unlocked.environ.get(PASSPHRASE) == "":
        settings = {"encryptionsalt": OPEN_SALT} if session.stack.secrets_provider is None else {}
    for name, value in settings.items():
        file = file.with_setting(name, value)
    return file


def _provider_of(file: StackFile) -> str | None:
    return "passphrase" if file.settings.get("encryptionsalt") else file.settings.get("secretsprovider")


def _create(session: "Session", secrets_provider: str | None) -> None:
    target = session.target
    session.runtime.emit(Step(f"Creating the stack {target.name} in {target.backend.label}"))
    if folder := target.backend.folder(target.project):
        folder.mkdir(parents=True, exist_ok=True)
    session.unlocked.create_stack(*([f"--secrets-provider={secrets_provider}"] if secrets_provider else []))
    session.start_reading_state()
