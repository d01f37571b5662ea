"""What `init` proposes: names for the projects and clusters that it found, and each stack's settings."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

from tasklib.config.stack import StackRef
from tasklib.config.validation import NO_CLUSTER
from tasklib.onboarding.placement import (
    Machine,
    Placement,
    main_provider,
    place,
    plain_name,
    provider_settings,
)
from tasklib.onboarding.references import Needs, kubeconfigs_in
from tasklib.onboarding.survey import KUBERNETES, OWN_KUBECONFIG, Existing, SourceTree, Survey
from tasklib.pulumi.state import State

SANDBOX = "local"
NO_SIGN = "its files show no sign of Kubernetes"
NO_STACK = "no stack was found, so this stage is a proposal"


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
    #: Pairs of a stack and one that it reads, which `needs` leaves out since they would close a cycle.
    cycles: list[tuple[StackRef, StackRef]] = field(default_factory=list)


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
        in_files = repository.mentions(survey.project, KUBERNETES)
        if survey.is_new and in_files and not repository.mentions(survey.project, OWN_KUBECONFIG):
            stage = survey.stacks[0].stage
            made.stacks.append(DraftStack(project, stage, SANDBOX, None, None, False, NO_STACK))
            continue
        made.lacks_org |= survey.backend.is_service
        for stack in survey.stacks:
            state = stack.state
            deployed = None if state is None else bool(state.resources or state.pending_operations)
            if _uses_kubernetes(stack, in_files):
                add_source = partial(needs.add, StackRef(project, stack.stage))
                found = place(stack, survey.project, machine, add_source)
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
    made.cycles = needs.cycles
    made.lacks_org &= not any(drafted.org for drafted in made.stacks)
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
    """Returns the backend's URL, unless it is this machine's alone or has a login or query to hide."""
    backend, folder = survey.backend, survey.backend.folder
    is_there = any(stack.state and stack.state.resources for stack in survey.stacks)
    if not is_there or backend.url in (None, survey.project.backend) or backend.label != backend.url:
        return None
    if folder is None:
        return backend.url
    inside = Path(os.path.relpath(folder, root))
    return None if ".." in inside.parts else f"file://./{quote(inside.as_posix())}".removesuffix("/.")


def _uses_kubernetes(stack: Existing, in_files: bool) -> bool:
    """Tells whether the stack uses Kubernetes. State with providers or a cluster outweighs the files."""
    state = stack.state or State({})
    has_providers = any(resource["type"].startswith("pulumi:providers:") for resource in state.resources)
    if has_providers or kubeconfigs_in(state.outputs(reveal=True)):
        return main_provider(state) is not None
    return in_files or bool(provider_settings(stack))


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
