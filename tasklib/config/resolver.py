"""Works out which stacks a file declares, their merged settings, and what is wrong with those."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tasklib.config import names
from tasklib.config.build import fill
from tasklib.config.document import MAX_DEPTH, ConfigError, Location, Problem, UnknownName
from tasklib.config.models import ClusterSpec, Section, Settings, StacksFile
from tasklib.config.names import NO_CLUSTER
from tasklib.config.stack import StackRef
from tasklib.config.validation import Validated
from tasklib.errors import first_few

MAX_STACKS = 10_000
_SETTINGS = frozenset(Settings.model_fields)

Level = tuple[Location, Section]
#: A fault is a place in the file, and what is wrong there.
Fault = tuple[Location, str | UnknownName]


class MergedSettings:
    """Merges levels, of which the later ones win. `values` holds only the settings that end up set."""

    def __init__(self, levels: Iterable[Level]) -> None:
        self.levels = list(levels)
        self.values: dict[str, Any] = {}
        for _, level in self.levels:
            written = {name: getattr(level, name) for name in level.model_fields_set & _SETTINGS}
            self.values = _overlaid(self.values, written)

    def origin(self, name: str, key: str | None = None) -> Location:
        """Finds the place in the file that gave a setting, or one key of it, its value."""
        for keys, level in reversed(self.levels):
            value = getattr(level, name, None)
            if value is not None and (key is None or key in value):
                return (*keys, name) if key is None else (*keys, name, key)
        raise KeyError(name)


@dataclass
class DeclaredStack:
    """A stack that is not built yet. Its stage may be a pattern, which stands for all that it matches."""

    ref: StackRef
    settings: MergedSettings
    cluster: ClusterSpec | None
    #: This is the stack that outputs the cluster's kubeconfig.
    source: StackRef | None
    #: Maps each need to the key that asks for it.
    needs: dict[StackRef, Location]


class Resolver:
    def __init__(self, file: Validated[StacksFile], clusters: Mapping[str, ClusterSpec]) -> None:
        self._file = file
        self._clusters = clusters
        self._defaults = file.model.defaults or Settings.model_construct()
        self.projects = file.model.projects or {}
        self._shared = file.model.stages or {}
        self.shared_stages = names.Stages(self._shared)
        concrete = names.Stages(name for name in self._shared if not names.is_pattern(name))
        self.stages_of = {
            name: concrete if project.stages is None else names.Stages(project.stages)
            for name, project in self.projects.items()
        }
        self._check_count(sum(len(stages.names) for stages in self.stages_of.values()))
        self.listed = [
            StackRef(name, stage) for name in self.projects for stage in self.stages_of[name].names
        ]
        self.all_stages = names.Stages([*self._shared, *(ref.stage for ref in self.listed)])
        self._listed_at: dict[str, list[int]] = defaultdict(list)
        for position, ref in enumerate(self.listed):
            self._listed_at[ref.stage].append(position)
        #: `problems` puts the stacks here once it has found nothing wrong with them.
        self.valid: dict[StackRef, DeclaredStack] = {}

    def has(self, ref: StackRef) -> bool:
        return ref.project in self.projects and bool(self.stages_of[ref.project].matching(ref.stage))

    def at_stage(self, stage: str) -> list[StackRef]:
        """Lists the stacks of a stage in the order of the file."""
        keys = [stage, *names.matching(stage, self.all_stages.patterns)]
        positions = sorted(position for key in keys for position in self._listed_at.get(key, ()))
        return list(dict.fromkeys(StackRef(self.listed[position].project, stage) for position in positions))

    def _declared(self, ref: StackRef) -> DeclaredStack:
        settings = MergedSettings(self._levels(ref))
        name = settings.values.get("cluster", NO_CLUSTER)
        cluster = None if name == NO_CLUSTER else self._clusters.get(name)
        needs = {}
        source = None
        for index, entry in enumerate(settings.values.get("needs", ())):
            project, _, stage = entry.partition("/")
            needs[StackRef(project, stage or ref.stage)] = (*settings.origin("needs"), index)
        if cluster and cluster.from_stack:
            source = StackRef(cluster.from_stack.project, cluster.from_stack.stage or ref.stage)
            needs.setdefault(source, ("clusters", name, "from_stack"))
        return DeclaredStack(ref, settings, cluster, source, needs)

    def problems(self, refs: Iterable[StackRef]) -> list[Problem]:
        """Checks these stacks and all that they need. A key that is wrong for many stacks is named once."""
        stacks: dict[StackRef, DeclaredStack] = {}
        while refs:
            needs: list[StackRef] = []
            for ref in refs:
                if ref not in stacks and ref not in self.valid:
                    stacks[ref] = self._declared(ref)
                    self._check_count(len(stacks))
                    needs += filter(self.has, stacks[ref].needs)
            refs = needs
        faults: dict[Location, str | UnknownName] = {}
        for source in (*map(self._faults, stacks.values()), _cycles(stacks)):
            for keys, text in source:
                faults.setdefault(keys, text)
        faults = faults or dict(self._deep_clusters(stacks))
        if not faults:
            self.valid |= stacks
        return [self._file.document.problem(keys, text) for keys, text in faults.items()]

    def declaration_problems(self) -> list[Problem]:
        """Finds bad names, unknown clusters and unknown projects, even where no stack uses them."""
        levels: list[Level] = [(("stages", name), stage) for name, stage in self._shared.items()]
        for name, project in self.projects.items():
            levels.append((("projects", name), project))
            levels += [
                (("projects", name, "stages", key), own) for key, own in (project.stages or {}).items()
            ]
        faults: list[Fault] = [
            (keys, f"not a valid name. {names.NAME_RULE}")
            for keys, _ in levels
            if not names.is_name(names.example_of(str(keys[-1])) if keys[-2] == "stages" else str(keys[-1]))
        ]
        known = dict.fromkeys([*self._clusters, NO_CLUSTER])
        for keys, level in [(("defaults",), self._defaults), *levels]:
            cluster = getattr(level, "cluster", None)
            if cluster and cluster not in known and self._file.was_read(("clusters",)):
                faults.append(((*keys, "cluster"), UnknownName("no such cluster.", cluster, known)))
        for name, spec in self._clusters.items():
            if spec.from_stack:
                faults += self._unknown_project(spec.from_stack.project, ("clusters", name, "from_stack"))
        return [self._file.document.problem(keys, text) for keys, text in faults]

    def _check_count(self, count: int) -> None:
        if count > MAX_STACKS:
            text = f"more than {MAX_STACKS:,} stacks. List each project's own stages, or split the file."
            raise ConfigError(
                [*self._file.document.problems, self._file.document.problem(("projects",), text)]
            )

    def _deep_clusters(self, stacks: Mapping[StackRef, DeclaredStack]) -> Iterator[Fault]:
        """Finds too long a chain of clusters that come from stacks. Each Stack contains the next."""
        for first in stacks.values():
            stack: DeclaredStack | None = first
            for _ in range(MAX_DEPTH + 1):
                if not (stack and stack.source):
                    break
                stack = stacks.get(stack.source) or self.valid.get(stack.source)
            else:
                text = f"a chain of more than {MAX_DEPTH} clusters that come from stacks. Shorten it."
                yield ("clusters", first.settings.values["cluster"], "from_stack"), text
                return

    def _levels(self, ref: StackRef) -> Iterator[Level]:
        project = self.projects[ref.project]
        yield (), self._file.model
        yield ("defaults",), self._defaults
        for key in self.shared_stages.matching(ref.stage):
            yield ("stages", key), self._shared[key]
        yield ("projects", ref.project), project
        if project.stages:
            for key in self.stages_of[ref.project].matching(ref.stage):
                yield ("projects", ref.project, "stages", key), project.stages[key]

    def _faults(self, stack: DeclaredStack) -> Iterator[Fault]:
        ref, settings = stack.ref, stack.settings
        own = self.stages_of[ref.project]
        for keys, stages in ((("stages",), self.shared_stages), (("projects", ref.project, "stages"), own)):
            found = stages.matching(ref.stage)
            if len(found) > 1:
                text = f"{ref.stage} matches both {found[0]} and {found[1]}. Narrow one, or list it by name."
                yield (*keys, found[1]), text
        for need, origin in stack.needs.items():
            yield from self._missing(need, origin, f"{ref} needs")
        if stage := settings.values.get("config_from"):
            source = StackRef(ref.project, stage)
            yield from self._missing(source, settings.origin("config_from"), f"{ref} copies the config of")
        if self._is_unset(settings, "cluster"):
            text = f"{ref} has no cluster. Set cluster to a name under clusters, or to none for plain Pulumi."
            yield settings.levels[-1][0], text
        if stack.cluster:
            yield from self._kubernetes_faults(ref, settings)

    def _unknown_project(self, project: str, keys: Location) -> Iterator[Fault]:
        if project not in self.projects and self._file.was_read(("projects",)):
            yield keys, UnknownName("no such project.", project, self.projects)

    def _missing(self, ref: StackRef, keys: Location, user: str) -> Iterator[Fault]:
        was_read = self._file.was_read
        if ref.project not in self.projects:
            yield from self._unknown_project(ref.project, keys)
        elif not self.has(ref) and was_read(("stages",)) and was_read(("projects", ref.project, "stages")):
            stages = first_few(self.stages_of[ref.project].names, 30) or "none"
            hint = f"Add that stage to {ref.project}, or name one that it has ({stages})."
            yield keys, f"{user} {ref}, which is not declared. {hint}"

    def _is_unset(self, settings: MergedSettings, name: str) -> bool:
        if name in settings.values or not self._file.was_read(("stages",)):
            return False
        return all(self._file.was_read((*keys, name)) for keys, _ in settings.levels)

    def _kubernetes_faults(self, ref: StackRef, settings: MergedSettings) -> Iterator[Fault]:
        values = settings.values
        if "namespace" in values:
            yield from _bad_namespace(values["namespace"], ref, settings.origin("namespace"))
        for name in ("ready", "rbac"):
            for index, item in enumerate(values.get(name, ())):
                if item.namespace and not (name == "ready" and "{outputs." in item.namespace):
                    yield from _bad_namespace(
                        item.namespace, ref, (*settings.origin(name), index, "namespace")
                    )
        if "service_account" in values:
            keys = settings.origin("service_account")
            if not names.is_account(fill(values["service_account"], ref)):
                yield keys, f"not a valid ServiceAccount name for {ref}. {names.ACCOUNT_RULE}"
            if self._is_unset(settings, "namespace"):
                yield keys, f"{ref} has no namespace for this account to live in. Set namespace."
        if "kubernetes:kubeconfig" in values.get("config", ()) and values.get("manage_kubeconfig", True):
            text = "is set for you, from the cluster. Remove it, or set manage_kubeconfig: false."
            yield settings.origin("config", "kubernetes:kubeconfig"), text


def _overlaid(base: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in above.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            below = result.get(key)
            result[key] = _overlaid(below if isinstance(below, dict) else {}, value)
        else:
            result[key] = value
    return result


def _bad_namespace(template: str, ref: StackRef, keys: Location) -> Iterator[Fault]:
    namespace = fill(template, ref)
    if "{" in namespace:
        yield keys, "unknown placeholder. Only {project} and {stage} are filled in."
    elif not names.is_namespace(namespace):
        yield keys, f"not a valid namespace for {ref}. {names.NAMESPACE_RULE}"


def _cycles(stacks: Mapping[StackRef, DeclaredStack]) -> Iterator[Fault]:
    """Finds cycles of needs, depth first. A cycle's stacks are dropped, so that no two reports overlap."""
    unfollowed = {ref: iter(stack.needs) for ref, stack in stacks.items()}
    for start in stacks:
        path = {start: None}
        while path:
            last = next(reversed(path))
            need = next(unfollowed[last], None) if last in unfollowed else None
            if need is None:
                path.popitem()
            elif need not in path:
                path[need] = None
            else:
                cycle = [need]
                while need in path:
                    cycle.append(path.popitem()[0])
                    del unfollowed[cycle[-1]]
                yield _cycle_fault(stacks[need], cycle[::-1])


def _cycle_fault(first: DeclaredStack, cycle: list[StackRef]) -> Fault:
    keys = first.needs[cycle[1]]
    hint = "Remove one of these needs; needs: [] drops inherited ones."
    if keys[0] == "clusters":
        hint = f"Give {cycle[1].project} another cluster, or cluster: none."
    return keys, f"a cycle: {' -> '.join(map(str, cycle))}. {hint}"
