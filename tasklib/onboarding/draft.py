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
    made, needs = Draft(), Needs(projects)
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
            found = Placement(guess=NO_STACK if survey.is_new else None if deployed else NO_SIGN)
            if _uses_kubernetes(stack, in_files):
                add_source = partial(needs.add, StackRef(project, stack.stage))
                found = place(stack, survey.project, machine, add_source)
            cluster = _cluster(made, names, found, stack.stage)
            org = stack.org or next((each.org for each in survey.stacks if each.org), None)
            made.stacks.append(
                DraftStack(
                    project, stack.stage, cluster, found.namespace, org, deployed, found.guess, found.is_open
                )
            )
    # Clusters come first, so that a cycle costs a mere reference.
    made.stacks = [
        replace(each, needs=needs.add_rest(StackRef(each.project, each.stage))) for each in made.stacks
    ]
    made.cycles = needs.cycles
    made.lacks_org &= not any(each.org for each in made.stacks)
    return made


def _named(surveys: Sequence[Survey], root: Path) -> dict[str, Survey]:
    named: dict[str, Survey] = {}
    namesakes = Counter(each.project.name for each in surveys)
    for survey in surveys:
        name, path = survey.project.name, survey.project.directory.relative_to(root)
        named[_free_name(name if namesakes[name] == 1 else "-".join(path.parts) or name, named)] = survey
    return named


def _backend_to_pin(survey: Survey, root: Path) -> str | None:
    """Leaves out one that is this machine's alone, or whose URL has a login or query, which may be secret."""
    backend, folder = survey.backend, survey.backend.folder
    is_there = any(each.state and each.state.resources for each in survey.stacks)
    if not is_there or backend.url in (None, survey.project.backend) or backend.label != backend.url:
        return None
    if folder is None:
        return backend.url
    inside = Path(os.path.relpath(folder, root))
    return None if ".." in inside.parts else f"file://./{quote(inside.as_posix())}".removesuffix("/.")


def _uses_kubernetes(stack: Existing, in_files: bool) -> bool:
    """Once state shows providers at work, or a cluster made, it knows better than the files."""
    state = stack.state or State({})
    has_providers = any(each["type"].startswith("pulumi:providers:") for each in state.resources)
    if has_providers or kubeconfigs_in(state.outputs(reveal=True)):
        return main_provider(state) is not None
    return in_files or bool(provider_settings(stack))


def _cluster(made: Draft, names: dict[object, str], found: Placement, stage: str) -> str:
    if not found.has_cluster:
        return NO_CLUSTER
    if found.is_open:
        # Filling in the context of one stage must not point another stage there too.
        wanted, detail = f"{stage}-cluster", found.server or stage
    elif found.source:
        wanted = "-".join(value for key, value in found.source.items() if key != "output")
        detail = str(found.source)
    else:
        # EKS names a context by its ARN, which ends in the cluster's name.
        wanted, detail = str(found.context).rpartition("/")[2], ""
    free = _free_name(wanted, {*made.clusters, NO_CLUSTER, SANDBOX})
    name = names.setdefault((found.context, found.kubeconfig, detail), free)
    if name not in made.clusters or not found.guess:
        made.clusters[name] = found
    return name


def _free_name(wanted: str, taken: Collection[str]) -> str:
    base = re.sub(r"[^A-Za-z0-9_.-]+", "-", wanted).lstrip("-.")[:90] or "unnamed"
    candidates = (base, *(f"{base}-{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in candidates if each not in taken)
