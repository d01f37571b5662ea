"""Builds a Stack from merged settings, by filling in placeholders and making paths absolute."""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tasklib.config import names
from tasklib.config.fields import FLAG_TASKS, TASKS
from tasklib.config.models import CheckSpec, ClusterSpec
from tasklib.config.stack import (
    AdmissionCheck,
    Argv,
    Check,
    Cluster,
    CrdCheck,
    FromStack,
    Hooks,
    HttpCheck,
    KindRule,
    Layout,
    Minters,
    RbacRule,
    ResourceCheck,
    Stack,
    StackRef,
)


def fill(value: Any, ref: StackRef) -> Any:
    """Replaces {project} and {stage} in all the text of a value."""
    if isinstance(value, str):
        return names.PLACEHOLDER.sub(lambda match: names.example_of(getattr(ref, match[1])), value)
    if isinstance(value, dict):
        return {key: fill(item, ref) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(fill(item, ref) for item in value)
    return value


def absolute(root: Path, text: str) -> Path:
    # Path.expanduser raises on an unknown ~user, and Path.resolve reads the disk.
    return Path(os.path.normpath(root / os.path.expanduser(text)))  # noqa: PTH111


def build_cluster(name: str, spec: ClusterSpec, ref: StackRef, root: Path, source: Stack | None) -> Cluster:
    converted: dict[str, Any] = {
        "kubeconfig": absolute(root, spec.kubeconfig) if spec.kubeconfig else None,
        "from_stack": FromStack(source, spec.from_stack.output) if source and spec.from_stack else None,
    }
    return Cluster(name, **_written(spec, ref) | converted)


def build_stack(
    ref: StackRef,
    values: dict[str, Any],
    *,
    layout: Layout,
    directory: Path,
    cluster: Cluster | None,
    needs: tuple[StackRef, ...],
) -> Stack:
    """A setting reaches the Stack's field of the same name as it was written, unless it is converted here."""
    root = layout.file.parent
    as_written = {field.name: values[field.name] for field in fields(Stack) if field.name in values}
    bootstrap = values.get("bootstrap", "auto" if cluster and cluster.sandbox else "manual")
    return replace(
        Stack(ref.project, ref.stage, root, directory, **as_written),
        backend=_backend(values.get("backend"), root),
        cluster=cluster,
        namespace=fill(values.get("namespace"), ref) if cluster else None,
        service_account=fill(values.get("service_account"), ref) if cluster else None,
        needs=needs,
        layout=layout,
        config=fill(values.get("config", {}), ref),
        config_from=None if values.get("config_from") == ref.stage else values.get("config_from"),
        env=fill(values.get("env", {}), ref),
        flags=_flags(values.get("flags", {})),
        hooks={task: Hooks(**_written(spec, ref)) for task, spec in values.get("hooks", {}).items()},
        build=fill(values.get("build", ()), ref),
        ready=tuple(_check(spec, ref, root) for spec in values.get("ready", ())),
        rbac=tuple(RbacRule(**_written(spec, ref)) for spec in values.get("rbac", ())),
        minters=Minters(**_written(values.get("minters", ()), ref)),
        kinds=tuple(KindRule(kind, **_written(spec, ref)) for kind, spec in values.get("kinds", {}).items()),
        auto_bootstrap=cluster is not None and bootstrap == "auto",
    )


def _written(section: Iterable[tuple[str, Any]], ref: StackRef) -> dict[str, Any]:
    """Gives the keys of a section that have a value, so that a dataclass's defaults apply to the rest."""
    return {key: fill(value, ref) for key, value in section if value}


def _backend(url: str | None, root: Path) -> str | None:
    """Makes a relative file:// absolute, since Pulumi would start it at each project's own folder."""
    if url is None or not url.startswith("file://") or url.startswith(("file://~", "file:///")):
        return url
    path, mark, query = url.removeprefix("file://").partition("?")
    # Pulumi parses the result as a URL, so the folder's name must be escaped. The typed part already is.
    folder = Path(str(root).translate({ord(c): f"%{ord(c):X}" for c in "%#?"}))
    return f"file://{absolute(folder, path).as_posix()}{mark}{query}"


def _flags(flags: dict[str, Argv]) -> dict[str, Argv]:
    by_task = {
        task: (flags.get("all", ()) if task in FLAG_TASKS else ()) + flags.get(task, ()) for task in TASKS
    }
    return {task: argv for task, argv in by_task.items() if argv}


def _check(spec: CheckSpec, ref: StackRef, root: Path) -> Check:
    written = _written(spec, ref)
    if spec.crd:
        return CrdCheck(written["crd"])
    if spec.http:
        return HttpCheck(written["http"])
    if spec.admission:
        return AdmissionCheck(absolute(root, written.pop("admission")), **written)
    return ResourceCheck(**written)
