"""Finds and loads stacks.yaml, and answers which stacks it has."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from itertools import chain
from pathlib import Path

from tasklib.config import names
from tasklib.config.build import absolute, build_cluster, build_stack
from tasklib.config.document import ConfigError, Document, closest, read, suggest
from tasklib.config.models import ClusterSpec, LocalFile, StacksFile
from tasklib.config.resolver import Resolver
from tasklib.config.stack import AdmissionCheck, Layout, Stack, StackRef
from tasklib.config.validation import Validated, checked_clusters
from tasklib.errors import UsageError
from tasklib.events import Warn

FILE_NAME = "stacks.yaml"
LOCAL_FILE_NAME = "stacks.local.yaml"
#: Each name is compared with every top-level stage, so only this many of the projects' own are.
_MOST_SPELL_CHECKED = 100


def find(start: Path, environ: Mapping[str, str]) -> Path:
    """Finds the file that TASKLIB_STACKS names, or else the nearest one at or above `start`."""
    start = absolute(Path(), str(start.absolute()))
    if named := environ.get("TASKLIB_STACKS"):
        path = absolute(start, named)
        if not path.is_file():
            hint = f"Point it at a {FILE_NAME}, or unset it."
            raise UsageError(f"TASKLIB_STACKS names {path}, which is not a file.", hint)
        return path
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
        refuse_yml(folder / FILE_NAME)
    raise UsageError(f"There is no {FILE_NAME} in {start} or above it.", "Write one with `inv init`.")


def load(path: Path) -> "Workspace":
    """Reads the file and the stacks.local.yaml beside it. A ConfigError lists the problems of both."""
    path = path.absolute()
    local = path.with_name(LOCAL_FILE_NAME)
    if local.exists():
        return Workspace(read(path), read(local))
    refuse_yml(local)
    return Workspace(read(path))


def parse(text: str, path: Path) -> "Workspace":
    """Reads the text as if `path` held it and had no local file. It does not touch the disk."""
    return Workspace(Document(text.encode(), path.absolute()))


class Workspace:
    """Holds a stacks.yaml that has been checked. An invalid one raises ConfigError."""

    def __init__(self, document: Document, local: Document | None = None) -> None:
        file = Validated(document, StacksFile)
        self.path = document.file
        self.root = self.path.parent
        overrides = Validated(local, LocalFile) if local else None
        self.clusters: Mapping[str, ClusterSpec] = checked_clusters(file, overrides)
        self.sandboxes = tuple(name for name, cluster in self.clusters.items() if cluster.sandbox)
        self._projects_dir = absolute(self.root, file.model.projects_dir or "pulumi")
        self._resolver = Resolver(file, self.clusters)
        self.projects = tuple(self._resolver.projects)
        self.stages = tuple(name for name in self._resolver.all_stages.names if not names.is_pattern(name))
        concrete = (ref for stage in self.stages for ref in self._resolver.at_stage(stage))
        problems = [
            *document.problems,
            *(local.problems if local else ()),
            *self._resolver.declaration_problems(),
            *self._resolver.problems(chain(concrete, self._resolver.listed)),
        ]
        if problems:
            raise ConfigError(problems)

    def stages_of(self, project: str) -> tuple[str, ...]:
        """Lists a project's stages as they are declared, patterns included."""
        if project not in self._resolver.projects:
            hint = suggest(project, self.projects)
            if project in self.stages:
                hint = f"{project} is a stage, and the project comes first. {suggest('', self.projects)}"
            raise UsageError(f"{self.path.name} has no project {project!r}.", hint)
        return self._resolver.stages_of[project].names

    def directory_of(self, project: str) -> Path:
        path = self._resolver.projects[project].path
        return absolute(self.root, path) if path else self._projects_dir / project

    @cached_property
    def layout(self) -> Layout:
        folders = frozenset(map(self.directory_of, self.projects))
        return Layout(self.path, self.path.with_name(LOCAL_FILE_NAME), folders)

    def resolve(self, project: str, stage: str) -> Stack:
        stages = self.stages_of(project)
        ref = StackRef(project, stage)
        self._check_stage_name(stage)
        if not self._resolver.has(ref):
            hint = suggest(stage, stages)
            if stage in self.stages or self._resolver.shared_stages.matching(stage):
                hint = f"It has {', '.join(stages) or 'none'}. Add others under projects.{project}.stages."
            raise UsageError(f"Project {project} has no stage {stage!r}.", hint)
        return self._checked([ref])[0]

    def stacks(self, stage: str) -> list[Stack]:
        """Lists a stage's stacks. Each comes after those that it needs, and otherwise as in the file."""
        self._check_stage_name(stage)
        declared = self._resolver.all_stages
        if not declared.matching(stage):
            raise UsageError(f"{self.path.name} has no stage {stage!r}.", suggest(stage, declared.names))
        stacks = self._checked(self._resolver.at_stage(stage))
        position = {stack.ref: index for index, stack in enumerate(stacks)}
        sorter = TopologicalSorter(
            {
                position[stack.ref]: [position[need] for need in stack.needs if need in position]
                for stack in stacks
            }
        )
        sorter.prepare()
        ready: list[int] = []
        ordered = []
        while sorter.is_active():
            for index in sorter.get_ready():
                heappush(ready, index)
            ordered.append(stacks[ready[0]])
            sorter.done(heappop(ready))
        return ordered

    def all_stacks(self) -> list[Stack]:
        """Lists every project at every stage that is not a pattern."""
        return [stack for stage in self.stages for stack in self.stacks(stage)]

    def warnings(self) -> list[Warn]:
        """Finds what is allowed, but probably not meant."""
        patterns = [ref for ref in self._resolver.listed if names.is_pattern(ref.stage)]
        stacks = self.all_stacks() + self._checked(patterns)
        found = [*self._project_warnings(), *(warning for stack in stacks for warning in _warnings(stack))]
        return list(dict.fromkeys(found))

    def _check_stage_name(self, stage: str) -> None:
        if not names.is_name(stage):
            example = f"Type a name that it matches, like {names.example_of(stage)}."
            hint = example if stage in self._resolver.all_stages.patterns else names.NAME_RULE
            raise UsageError(f"{stage!r} is not a valid name for a stage.", hint)

    def _checked(self, refs: list[StackRef]) -> list[Stack]:
        self._require_valid(refs)
        return [self._with_config_source(self._build(ref)) for ref in refs]

    def _require_valid(self, refs: list[StackRef]) -> None:
        """A name typed against a pattern is first seen here, and may not make a valid namespace."""
        if problems := self._resolver.problems(refs):
            raise ConfigError(problems)

    def _with_config_source(self, stack: Stack) -> Stack:
        if not stack.config_from:
            return stack
        source = StackRef(stack.project, stack.config_from)
        self._require_valid([source])
        return replace(stack, config_source=self._build(source))

    def _build(self, ref: StackRef) -> Stack:
        declared = self._resolver.valid[ref]
        values = declared.settings.values
        cluster = None
        if declared.cluster:
            source = self._build(declared.source) if declared.source else None
            cluster = build_cluster(values["cluster"], declared.cluster, ref, self.root, source)
        directory = self.directory_of(ref.project)
        needs = tuple(declared.needs)
        return build_stack(ref, values, layout=self.layout, directory=directory, cluster=cluster, needs=needs)

    def _project_warnings(self) -> Iterator[Warn]:
        if not self.projects:
            yield Warn(f"{self.path.name} has no projects.", "Add one under projects.")
        shared = self._resolver.shared_stages
        own = [stage for stage in self._resolver.all_stages.names if not shared.matching(stage)]
        hints = {stage: closest(stage, shared.names) for stage in own[:_MOST_SPELL_CHECKED]}
        for project in self.projects:
            directory = self.directory_of(project)
            if not any((directory / name).is_file() for name in names.PROJECT_FILES):
                lack = f"{directory} has no Pulumi.yaml" if directory.is_dir() else f"{directory} is missing"
                yield Warn(f"Project {project}: {lack}.", f"Set projects.{project}.path, or projects_dir.")
            if not self.stages_of(project):
                yield Warn(f"Project {project} has no stage.", "Add one under stages.")
            for stage in self.stages_of(project):
                if hint := hints.get(stage):
                    yield Warn(
                        f"Stage {stage} of {project} takes no settings from the top-level stages.", hint
                    )


class Ancestry:
    """Follows `needs` from stack to stack, across stages too. It resolves each stack only once."""

    def __init__(self, workspace: Workspace) -> None:
        self.stack: Callable[[StackRef], Stack] = cache(lambda ref: workspace.resolve(ref.project, ref.stage))

    def of(self, *refs: StackRef) -> list[StackRef]:
        """Lists all that these stacks need, directly or not, with the nearest first."""
        found: dict[StackRef, None] = {}
        queue = list(refs)
        for ref in queue:
            new = [need for need in self.stack(ref).needs if need not in found]
            found |= dict.fromkeys(new)
            queue += new
        return list(found)

    def nearest(
        self, refs: Collection[StackRef], among: Collection[StackRef]
    ) -> dict[StackRef, list[StackRef]]:
        """Maps each stack to those of `among` that it needs, directly or through stacks outside `among`."""
        needs = {ref: self.stack(ref).needs for ref in (*refs, *self.of(*refs))}
        found: dict[StackRef, list[StackRef]] = {}
        for ref in TopologicalSorter(needs).static_order():
            reached = ([need] if need in among else found[need] for need in needs[ref])
            found[ref] = list(dict.fromkeys(chain.from_iterable(reached)))
        return {ref: found[ref] for ref in refs}


def refuse_yml(wanted: Path) -> None:
    """Raises if the file is there under a name that ends in .yml."""
    if (found := wanted.with_suffix(".yml")).is_file():
        raise UsageError(f"{found} is not read: the name must end in .yaml.", f"Rename it to {wanted.name}.")


def _warnings(stack: Stack) -> Iterator[Warn]:
    cluster = stack.cluster
    if cluster and stack.protected and not (cluster.server or cluster.sandbox):
        yield Warn(
            f"Stage {stack.stage} is protected, but its cluster {cluster.name} has no server pin.",
            f"Set clusters.{cluster.name}.server, so that any other cluster is refused.",
        )
    if cluster and cluster.context == names.OPEN_CONTEXT:
        yield Warn(f"Cluster {cluster.name} has not been filled in.", f"Set clusters.{cluster.name}.context.")
    if cluster and cluster.kubeconfig and not cluster.kubeconfig.is_file():
        yield Warn(
            f"Cluster {cluster.name}: {cluster.kubeconfig} is missing.",
            f"If it lies elsewhere, set clusters.{cluster.name}.kubeconfig in {LOCAL_FILE_NAME}.",
        )
    if cluster and not stack.service_account and (stack.rbac or stack.minters.users or stack.minters.groups):
        yield Warn(f"{stack.ref} has rbac or minters, but no account for them.", "Set service_account.")
    for check in stack.ready:
        if isinstance(check, AdmissionCheck) and not check.manifest.is_file():
            yield Warn(
                f"Project {stack.project}: the admission probe {check.manifest} is missing.",
                f"Its path starts at the folder of {FILE_NAME}.",
            )
