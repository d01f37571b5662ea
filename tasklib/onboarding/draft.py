"""What `init` proposes: names for the projects and clusters, their settings, and the files' text."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

import yaml

from tasklib.config.names import NO_CLUSTER, OPEN_CONTEXT
from tasklib.config.stack import StackRef
from tasklib.events import Warn
from tasklib.onboarding.placement import (
    Machine,
    Placement,
    main_provider,
    place,
    plain_name,
    provider_settings,
)
from tasklib.onboarding.survey import (
    KUBERNETES,
    OTHER_PROVIDER,
    OWN_KUBECONFIG,
    ExistingStack,
    Needs,
    SourceTree,
    Survey,
    kubeconfigs_in,
)
from tasklib.pulumi.backends import Backend
from tasklib.pulumi.state import State

SANDBOX = "local"
NO_SIGN = "its project shows another provider, and no sign of Kubernetes"
NO_EVIDENCE = "nothing shows whether it uses Kubernetes; if it does not, give it `cluster: none`"
NO_STACK = "no stack was found, so this stage is a proposal"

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
#: These options of a backend's URL say where and how state is kept. Any other may be a credential.
PUBLIC_OPTIONS = (
    *("region", "endpoint", "awssdk", "profile", "prefix", "storage_account", "sslmode", "no_tmp_dir"),
    *("disableSSL", "disable_https", "s3ForcePathStyle", "use_path_style", "hostname_immutable"),
)
#: These stay with a stage's only stack, as a project that is added later should not inherit them.
PARTICULAR = ("namespace", "needs")

DraftedKeys = Mapping[str, str]
ProjectAndStage = tuple[str, str]


@dataclass(frozen=True)
class DraftStack:
    project: str
    stage: str
    cluster: str
    namespace: str | None
    org: str | None
    #: None if we cannot tell.
    deployed: bool | None
    guess: str | None
    #: Its cluster has to be filled in before it can be deployed.
    open: bool = False
    needs: tuple[str, ...] = ()

    @property
    def protected(self) -> bool:
        return self.deployed is not False or plain_name(self.stage) == "prod"


#: This has the settings that hold where stacks.yaml says nothing.
BLANK = DraftStack("", "", "", None, None, False, None)


@dataclass
class Draft:
    #: Each project's folder, from the root.
    paths: dict[str, str] = field(default_factory=dict)
    #: Where a project's stacks were found, if only a login or a variable said so.
    backends: dict[str, str] = field(default_factory=dict)
    stacks: list[DraftStack] = field(default_factory=list)
    clusters: dict[str, Placement] = field(default_factory=dict)
    #: Some stack is in Pulumi Cloud, in an organization that we could not learn.
    lacks_org: bool = False
    #: What the user must know about things that were left out.
    warnings: list[Warn] = field(default_factory=list)


def draft(surveys: Sequence[Survey], repository: SourceTree, machine: Machine) -> Draft:
    projects = _named(surveys, machine.root)
    made = Draft()
    needs = Needs(projects)
    # This names each cluster by what tells it from the others.
    names: dict[object, str] = {}
    for project, survey in projects.items():
        made.paths[project] = survey.project.directory.relative_to(machine.root).as_posix()
        if backend := _backend_to_pin(survey, machine.root):
            made.backends[project] = backend
        elif _is_read(survey) and not (survey.project.backend or _is_public(survey.backend)):
            text = f"The URL of {survey.backend.label} may hold a secret, so stacks.yaml does not name it."
            made.warnings.append(Warn(text, "Set PULUMI_BACKEND_URL on each machine."))
        uses_kubernetes = _project_uses_kubernetes(survey, repository)
        if survey.is_new and uses_kubernetes and not repository.mentions(survey.project, OWN_KUBECONFIG):
            stage = survey.stacks[0].stage
            made.stacks.append(DraftStack(project, stage, SANDBOX, None, None, False, NO_STACK))
            continue
        made.lacks_org |= survey.backend.is_service
        for stack in survey.stacks:
            state = stack.state
            deployed = None if state is None else bool(state.resources or state.pending_operations)
            if _uses_kubernetes(stack, uses_kubernetes):
                add_source = partial(needs.add, StackRef(project, stack.stage))
                found = place(stack, survey.project, machine, add_source)
            elif uses_kubernetes is None and not deployed:
                found = Placement(OPEN_CONTEXT, guess=NO_EVIDENCE)
            elif survey.is_new:
                found = Placement(guess=NO_STACK)
            else:
                found = Placement(guess=None if deployed else NO_SIGN)
            cluster = _cluster(made, names, found, stack.stage)
            org = stack.org or next((sibling.org for sibling in survey.stacks if sibling.org), None)
            made.stacks.append(
                DraftStack(
                    project, stack.stage, cluster, found.namespace, org, deployed, found.guess, found.is_open
                )
            )
    # Other references are added after the clusters' stacks, so that a cycle never drops one of those.
    made.stacks = [
        replace(drafted, needs=needs.add_rest(StackRef(drafted.project, drafted.stage)))
        for drafted in made.stacks
    ]
    for ref, need in needs.cycles:
        made.warnings.append(Warn(f"{ref} reads {need}, which needs it in turn, so `needs` leaves that out."))
    made.lacks_org &= not any(drafted.org for drafted in made.stacks)
    if made.lacks_org:
        made.warnings.append(Warn("Pulumi Cloud needs an organization.", "Set `org:` in stacks.yaml."))
    return made


def _named(surveys: Sequence[Survey], root: Path) -> dict[str, Survey]:
    named: dict[str, Survey] = {}
    namesakes = Counter(survey.project.name for survey in surveys)
    for survey in surveys:
        name = survey.project.name
        if namesakes[name] > 1:
            name = "-".join(survey.project.directory.relative_to(root).parts) or name
        named[_free_name(name, named)] = survey
    return named


def _backend_to_pin(survey: Survey, root: Path) -> str | None:
    """Returns the URL of the backend that has the project's stacks, unless it may hold a secret."""
    backend, folder = survey.backend, survey.backend.folder
    if not _is_read(survey) or backend.url in (None, survey.project.backend) or not _is_public(backend):
        return None
    if folder is None or ".." in (inside := Path(os.path.relpath(folder, root))).parts:
        # Pulumi takes a relative path from the project's folder, and stacks.yaml from its own.
        is_relative = folder and not str(backend.url).startswith(("file:///", "file://~"))
        return backend.absolute_url if is_relative else backend.url
    _, mark, query = str(backend.url).partition("?")
    return f"file://./{quote(inside.as_posix())}".removesuffix("/.") + mark + query


def _is_read(survey: Survey) -> bool:
    return any(stack.state is not None for stack in survey.stacks)


def _is_public(backend: Backend) -> bool:
    location, _, query = (backend.url or "").partition("?")
    return location == backend.label and all(
        name in PUBLIC_OPTIONS and "@" not in value
        for name, value in parse_qsl(query, keep_blank_values=True)
    )


def _state_uses_kubernetes(stack: ExistingStack) -> bool | None:
    """Is None unless state has a provider or a cluster's kubeconfig, either of which outweighs the files."""
    state = stack.state or State({})
    has_providers = any(resource["type"].startswith("pulumi:providers:") for resource in state.resources)
    if has_providers or kubeconfigs_in(state.outputs(reveal=True)):
        return main_provider(state) is not None
    return None


def _project_uses_kubernetes(survey: Survey, repository: SourceTree) -> bool | None:
    """Is None if nothing tells. That its own files do not name Kubernetes is no evidence: a library may."""
    in_states = {_state_uses_kubernetes(stack) for stack in survey.stacks}
    if True in in_states or repository.mentions(survey.project, KUBERNETES):
        return True
    if False in in_states:
        return False
    if repository.mentions(survey.project, OTHER_PROVIDER) and not repository.shares_kubernetes_code:
        return False
    return None


def _uses_kubernetes(stack: ExistingStack, as_project: bool | None) -> bool:
    in_state = _state_uses_kubernetes(stack)
    return bool(as_project or provider_settings(stack)) if in_state is None else in_state


def _cluster(made: Draft, names: dict[object, str], found: Placement, stage: str) -> str:
    if not found.has_cluster:
        return NO_CLUSTER
    if found.is_open:
        # Filling in the context of one stage must not point another stage there too.
        wanted = f"{stage}-cluster"
        detail = found.server or stage
    elif found.source:
        wanted = "-".join(value for key, value in found.source.items() if key != "output")
        detail = str(found.source)
    else:
        # EKS names a context by its ARN, which ends in the cluster's name.
        wanted = str(found.context).rpartition("/")[2]
        detail = ""
    free = _free_name(wanted, {*made.clusters, NO_CLUSTER, SANDBOX})
    name = names.setdefault((found.context, found.kubeconfig, detail), free)
    if name not in made.clusters or not found.guess:
        made.clusters[name] = found
    return name


def _free_name(wanted: str, taken: Collection[str]) -> str:
    base = re.sub(r"[^A-Za-z0-9_.-]+", "-", wanted).lstrip("-.")[:90] or "unnamed"
    candidates = (base, *(f"{base}-{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


class Levels(NamedTuple):
    """The settings at each level. As in stacks.yaml, each level wins over the one before."""

    stages: dict[str, DraftedKeys]
    projects: dict[str, DraftedKeys]
    stacks: dict[ProjectAndStage, DraftedKeys]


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
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).rstrip("\n")


def lift(stacks: Mapping[ProjectAndStage, DraftedKeys], defaults: DraftedKeys) -> Levels:
    """Moves shared settings up to their stage or project. Each stack must have every key of `defaults`."""
    by_stage: dict[str, list[DraftedKeys]] = defaultdict(list)
    by_project: dict[str, dict[str, DraftedKeys]] = defaultdict(dict)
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


def of_most(group: Sequence[DraftedKeys]) -> DraftedKeys:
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
        is_in_use = any(stack.cluster == name and stack.deployed for stack in draft.stacks)
        yield from _server(cluster, is_in_use=is_in_use)


def _server(cluster: Placement, *, is_in_use: bool) -> Iterator[str]:
    """Pins the server that the context leads to. A pin that may be wrong is written as a comment."""
    # An address with a login or a query may be secret.
    if cluster.is_open or not re.fullmatch(r"https?://[\w.:/\[\]-]+", cluster.server or ""):
        return
    pin = f"server: {scalar(str(cluster.server))}"
    is_here = urlsplit(str(cluster.server)).hostname in THIS_MACHINE
    if cluster.guess:
        yield f"    # {pin}  # take this in once the context is known to be right"
    elif is_here and not is_in_use:
        yield f"    # {pin}  # take this in if the port is the same on each machine"
    else:
        yield f"    {pin}  # any other is refused{'; take this out if the port changes' if is_here else ''}"


def _settings(stack: DraftStack, shared_org: str | None) -> dict[str, str]:
    """Gives the YAML of every setting, defaults included, since one may have to undo what a stage says."""
    org = stack.org or shared_org
    note = f"  # {'OPEN' if stack.open else 'GUESS'}: {stack.guess}" if stack.guess else ""
    return {
        "org": scalar(org) if org else "null",
        "cluster": scalar(stack.cluster) + note,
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
    if not url:
        return "backend: null"
    is_local = url.startswith(("file:///", "file://~"))
    note = (
        "a folder outside the repository, which each machine needs"
        if is_local
        else "wins over each machine's own login"
    )
    return f"backend: {scalar(url)}  # {note}"


def _section(name: str, lines: Iterable[str]) -> list[str]:
    body = [f"    {line}" for line in lines]
    return [f"  {scalar(name)}:{'' if body else ' {}'}", *body]


def _pairs(settings: Mapping[str, str]) -> list[str]:
    return [f"{key}: {value}" for key, value in settings.items()]


def _is_local(cluster: Placement) -> bool:
    return (cluster.kubeconfig or "").startswith("/")


def _beyond(settings: DraftedKeys, inherited: DraftedKeys) -> DraftedKeys:
    return {key: value for key, value in settings.items() if inherited.get(key) != value}
