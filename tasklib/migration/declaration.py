"""Sets `manage_kubeconfig: true` for some stacks in stacks.yaml, and leaves all else in it as it was."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tasklib.config import names
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace, parse
from tasklib.errors import UsageError
from tasklib.kube.fields import at
from tasklib.pulumi import yaml_edit
from tasklib.pulumi.project import parse_settings

SETTING = "manage_kubeconfig"
Keys = tuple[str, ...]


def with_managed(text: str, path: Path, refs: Collection[StackRef]) -> str:
    """Gives the edited text. Of the edits that change these stacks and no other, the broadest wins."""
    stacks, stages = _describe(text, path, refs), {*parse(text, path).stages}
    for keys in _list_levels(text, path, refs):
        if not (waiting := {ref for ref in refs if not stacks[ref].manage_kubeconfig}):
            break
        with suppress(yaml_edit.Uneditable, UsageError):
            edited = yaml_edit.with_value(_with_stages_listed(text, path, keys), (*keys, SETTING), True)
            after = _describe(edited, path, refs)
            managed = {ref for ref in waiting if after[ref].manage_kubeconfig}
            expected = stacks | {ref: replace(stacks[ref], manage_kubeconfig=True) for ref in managed}
            if managed and after == expected and {*parse(edited, path).stages} == stages:
                text, stacks = edited, after
    if left := [str(ref) for ref in refs if not stacks[ref].manage_kubeconfig]:
        raise UsageError(
            f"{path.name} has no place where {SETTING} can be set for only {', '.join(left)}.",
            f"Write `{SETTING}: true` there yourself, and run this again.",
        )
    return text


def _describe(text: str, path: Path, refs: Collection[StackRef]) -> dict[StackRef, Stack]:
    """Gives every stack, with an example for each pattern."""
    workspace = parse(text, path)
    declared = (
        StackRef(project, stage) for project in workspace.projects for stage in workspace.stages_of(project)
    )
    return {ref: _resolve(workspace, ref) for ref in (*declared, *refs)}


def _resolve(workspace: Workspace, ref: StackRef) -> Stack:
    stack = workspace.resolve(ref.project, names.example_of(ref.stage))
    # A cluster holds the stack that it comes from, whose change would count for this one too.
    return replace(stack, cluster=stack.cluster and replace(stack.cluster, from_stack=None))


def _list_levels(text: str, path: Path, refs: Collection[StackRef]) -> Iterator[Keys]:
    """Yields the levels that have the setting already, and then those that could be given it."""
    settings = parse_settings(text, path)
    levels: list[Keys] = [("defaults",), *dict.fromkeys(("stages", ref.stage) for ref in refs)]
    levels += [("projects", ref.project) for ref in refs]
    levels += [("projects", ref.project, "stages", ref.stage) for ref in refs]
    yield from (keys for keys in levels if at(settings, *keys, SETTING) is not None)
    yield from levels[1:]


def _with_stages_listed(text: str, path: Path, keys: Keys) -> str:
    """Lists all of a project's stages before it gets `stages:`, since it would then have only those."""
    if len(keys) == 4 and not at(parse_settings(text, path), *keys[:3]):
        listed: dict[str, object] = {stage: {} for stage in parse(text, path).stages_of(keys[1])}
        return yaml_edit.with_value(text, keys[:3], listed | {keys[3]: {SETTING: True}})
    return text
