"""Writes the text of the files that `init` makes, with each setting at the widest level that fits."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from tasklib.onboarding.draft import SANDBOX, Draft, DraftStack
from tasklib.onboarding.placement import Placement

TASKS = '"""Deployment tasks. To see them: inv --list"""\n\nfrom tasklib import ns  # noqa: F401\n'

STARTER = """\
# Which Pulumi projects exist, at which stages, on which clusters. To validate it: inv stacks.check
version: 1

clusters:
  local: {sandbox: true}  # an embedded cluster, which needs no Docker
  # prod: {context: my-prod-context}

stages:
  dev: {cluster: local}
  # prod: {cluster: prod, protected: true}

# No Pulumi project was found. Put one in pulumi/web, name it here, and run: inv pulumi.up web dev
projects:
  # web: {namespace: "{project}-{stage}", service_account: deployer}
"""

HEADER = """\
# Which Pulumi projects exist, at which stages, on which clusters. To validate it: inv stacks.check
version: 1
"""
ADOPTED = """\
# `protected` asks before any change. `manage_kubeconfig: false` leaves a stack's kubeconfig as it is,
# so plain Pulumi works as before. A stack that is deployed, or may be, has both.
"""
OPEN = "name a context, or put `from_stack` in its place. Until then its stacks cannot be deployed"
#: Words that YAML 1.1 takes for something else than text.
RESERVED = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
#: This has the settings that hold where stacks.yaml says nothing.
BLANK = DraftStack("", "", "", None, None, False, None)
#: These stay with a stage's only stack, as a project that is added later should not inherit them.
PARTICULAR = ("namespace", "needs")

Settings = Mapping[str, str]
ProjectAndStage = tuple[str, str]


class Levels(NamedTuple):
    """The settings at each level. As in stacks.yaml, each level wins over the one before."""

    stages: dict[str, Settings]
    projects: dict[str, Settings]
    stacks: dict[ProjectAndStage, Settings]


def stacks_yaml(draft: Draft) -> str:
    if not draft.stacks:
        return STARTER
    orgs = {stack.org for stack in draft.stacks} - {None}
    shared_org = orgs.pop() if len(orgs) == 1 else None
    lines = [f"org: {scalar(shared_org)}"] if shared_org else []
    backends = [{"backend": draft.backends.get(project, "")} for project in draft.paths]
    backend = of_most(backends).get("backend", "")
    if backend:
        lines.append(_backend(backend))
    if draft.lacks_org:
        lines += ["# org: myorg  # needed for Pulumi Cloud; or keep state elsewhere with `backend:`"]
    if clusters := list(_clusters(draft)):
        lines += ["", "clusters:", *clusters]
    settings = {(stack.project, stack.stage): _settings(stack, shared_org) for stack in draft.stacks}
    levels = lift(settings, _settings(BLANK, shared_org))
    lines.append("")
    if any(stack.protected for stack in draft.stacks):
        lines += ADOPTED.splitlines()
    lines.append("stages:")
    for stage, shared in sorted(levels.stages.items()):
        lines += _section(stage, _pairs(shared))
    lines += ["", "projects:"]
    for project in draft.paths:
        lines += _section(project, _project(draft, levels, project, backend))
    return HEADER + "".join(f"{line}\n" for line in lines)


def local_yaml(draft: Draft) -> str | None:
    own = {name: cluster.kubeconfig for name, cluster in draft.clusters.items() if _is_local(cluster)}
    lines = [f"  {scalar(name)}: {{kubeconfig: {scalar(str(path))}}}\n" for name, path in own.items()]
    return f"# This machine's own settings. Keep it out of git.\nclusters:\n{''.join(lines)}" if own else None


def scalar(text: str) -> str:
    """Writes text as YAML, in quotes unless every YAML reader takes it for this text."""
    if re.fullmatch(r"(?:[A-Za-z]|[.~]/|https://)[\w./-]*", text, re.ASCII) and text.lower() not in RESERVED:
        return text
    return yaml.safe_dump(text, default_style='"', width=float("inf")).rstrip("\n")


def lift(stacks: Mapping[ProjectAndStage, Settings], defaults: Settings) -> Levels:
    """Moves shared settings up to their stage or project. Each stack must have every key of `defaults`."""
    by_stage: dict[str, list[Settings]] = defaultdict(list)
    by_project: dict[str, dict[str, Settings]] = defaultdict(dict)
    for (project, stage), settings in stacks.items():
        by_stage[stage].append(settings)
        by_project[project][stage] = settings
    stages = {stage: _beyond(of_most(group), defaults) for stage, group in by_stage.items()}
    levels = Levels(stages, {}, {})
    for project, own in by_project.items():
        rest = {stage: _beyond(settings, {**defaults, **stages[stage]}) for stage, settings in own.items()}
        first, *others = own.values()
        not_inherited = {key for settings in rest.values() for key in settings}
        shared = levels.projects[project] = {
            key: value
            for key, value in first.items()
            if key in not_inherited and all(other[key] == value for other in others)
        }
        for stage, settings in rest.items():
            levels.stacks[project, stage] = _beyond(settings, shared)
    return levels


def of_most(group: Sequence[Settings]) -> Settings:
    """Returns the settings that most of the group share. Nearly every stage has a project that differs."""
    counts = Counter(pair for settings in group for pair in settings.items())
    return {
        key: value
        for (key, value), count in counts.items()
        if count > len(group) / 2 and (count > 1 or key not in PARTICULAR)
    }


def _clusters(draft: Draft) -> Iterator[str]:
    if any(stack.cluster == SANDBOX for stack in draft.stacks):
        yield f"  {SANDBOX}: {{sandbox: true}}  # an embedded cluster, which needs no Docker"
    for name, cluster in draft.clusters.items():
        yield f"  {scalar(name)}:"
        if cluster.source:
            keys = ", ".join(f"{key}: {scalar(value)}" for key, value in cluster.source.items())
            yield f"    from_stack: {{{keys}}}"
        if cluster.context:
            comment = f"  # {OPEN}" if cluster.is_open else ""
            yield f"    context: {scalar(cluster.context)}{comment}"
        if cluster.kubeconfig and not _is_local(cluster):
            yield f"    kubeconfig: {scalar(cluster.kubeconfig)}"
        if cluster.server and not cluster.guess and _is_shared(cluster.server):
            yield f"    server: {scalar(cluster.server)}  # any other is refused"


def _settings(stack: DraftStack, shared_org: str | None) -> dict[str, str]:
    """Gives the YAML of every setting, defaults included, since one may have to undo what a stage says."""
    org = stack.org or shared_org
    guess = None if stack.open else stack.guess
    return {
        "org": scalar(org) if org else "null",
        "cluster": scalar(stack.cluster) + (f"  # GUESS: {guess}" if guess else ""),
        "namespace": scalar(stack.namespace) if stack.namespace else "null",
        "needs": f"[{', '.join(map(scalar, stack.needs))}]",
        "protected": str(stack.protected).lower(),
        "manage_kubeconfig": str(stack.deployed is False).lower(),
    }


def _project(draft: Draft, levels: Levels, project: str, shared_backend: str) -> Iterator[str]:
    if (path := draft.paths[project]) != f"pulumi/{project}":
        yield f"path: {scalar(f'./{path}' if path.startswith('~') else path)}"
    if (backend := draft.backends.get(project, "")) != shared_backend:
        yield _backend(backend)
    yield from _pairs(levels.projects[project])
    own = {stage: rest for (name, stage), rest in levels.stacks.items() if name == project}
    if own.keys() != levels.stages.keys() or any(own.values()):
        yield "stages:"
        for stage, rest in own.items():
            yield from _section(stage, _pairs(rest))


def _backend(url: str) -> str:
    return f"backend: {scalar(url)}  # wins over each machine's own login" if url else "backend: null"


def _section(name: str, lines: Iterable[str]) -> list[str]:
    body = [f"    {line}" for line in lines]
    return [f"  {scalar(name)}:{'' if body else ' {}'}", *body]


def _pairs(settings: Mapping[str, str]) -> list[str]:
    return [f"{key}: {value}" for key, value in settings.items()]


def _is_local(cluster: Placement) -> bool:
    return (cluster.kubeconfig or "").startswith("/")


def _is_shared(server: str) -> bool:
    """Tells whether the address suits every laptop, and has no login or query that may be secret."""
    return bool(re.fullmatch(r"https://[\w.:/-]+", server)) and urlsplit(server).hostname not in THIS_MACHINE


def _beyond(settings: Settings, inherited: Settings) -> Settings:
    return {key: value for key, value in settings.items() if inherited.get(key) != value}
