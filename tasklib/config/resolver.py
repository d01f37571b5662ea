"""Which stacks a file declares, what each needs, and what is wrong with their merged settings."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from tasklib.config import names
from tasklib.config.build import fill
from tasklib.config.clusters import NO_CLUSTER
from tasklib.config.merge import Level, Merged
from tasklib.config.models import ClusterSpec, Settings, StacksFile
from tasklib.config.problems import KeyPath, Problem, suggest
from tasklib.config.stack import StackRef
from tasklib.config.validation import Validated

#: Where, and what is wrong there.
Fault = tuple[KeyPath, str]


@dataclass
class Declared:
    """One stack before it is built. Its stage may be a pattern, which stands for all that it matches."""

    ref: StackRef
    settings: Merged
    cluster: ClusterSpec | None
    #: The stack that the cluster comes from.
    source: StackRef | None
    #: With the key that asks for each.
    needs: dict[StackRef, KeyPath]


class Resolver:
    def __init__(self, file: Validated[StacksFile], clusters: Mapping[str, ClusterSpec]) -> None:
        self._file = file
        self._clusters = clusters
        self._defaults = file.model.defaults or Settings.model_construct()
        self.stages = file.model.stages or {}
        self.projects = file.model.projects or {}
        self._concrete = {name: stage for name, stage in self.stages.items() if not names.is_pattern(name)}

    def stages_of(self, project: str) -> Collection[str]:
        own = self.projects[project].stages
        return self._concrete if own is None else own

    def has(self, ref: StackRef) -> bool:
        return ref.project in self.projects and bool(names.matching(ref.stage, self.stages_of(ref.project)))

    def declared(self, ref: StackRef) -> Declared:
        settings = Merged(self._levels(ref))
        name = settings.values.get("cluster", NO_CLUSTER)
        cluster = None if name == NO_CLUSTER else self._clusters.get(name)
        needs, source = {}, None
        for index, entry in enumerate(settings.values.get("needs", ())):
            project, _, stage = entry.partition("/")
            needs[StackRef(project, stage or ref.stage)] = (*settings.origin("needs"), index)
        if cluster and cluster.from_stack:
            source = StackRef(cluster.from_stack.project, cluster.from_stack.stage or ref.stage)
            needs.setdefault(source, ("clusters", name, "from_stack"))
        return Declared(ref, settings, cluster, source, needs)

    def problems(self, refs: Iterable[StackRef]) -> list[Problem]:
        """Of these stacks and all that they need. A key that is wrong for many stacks is named once."""
        faults: dict[KeyPath, str] = {}
        graph: dict[StackRef, dict[StackRef, KeyPath]] = {}
        queue = list(refs)
        for ref in queue:
            if ref not in graph:
                stack = self.declared(ref)
                graph[ref] = {need: keys for need, keys in stack.needs.items() if self.has(need)}
                queue += graph[ref]
                for keys, text in self._faults(stack):
                    faults.setdefault(keys, text)
        for keys, text in _cycles(graph):
            faults.setdefault(keys, text)
        return [self._file.document.problem(keys, text) for keys, text in faults.items()]

    def declaration_problems(self) -> list[Problem]:
        """Bad names, and unknown clusters and projects even where no stack uses them."""
        levels: list[Level] = [(("stages", name), stage) for name, stage in self.stages.items()]
        for name, project in self.projects.items():
            levels.append((("projects", name), project))
            levels += [
                (("projects", name, "stages", key), own) for key, own in (project.stages or {}).items()
            ]
        faults = [
            (keys, f"not a valid name. {names.NAME_RULE}")
            for keys, _ in levels
            if not names.is_name(names.example_of(str(keys[-1])) if keys[-2] == "stages" else str(keys[-1]))
        ]
        known = dict.fromkeys([*self._clusters, NO_CLUSTER])
        for keys, level in [(("defaults",), self._defaults), *levels]:
            cluster = getattr(level, "cluster", None)
            if cluster and cluster not in known and self._file.was_read(("clusters",)):
                faults.append(((*keys, "cluster"), f"no such cluster. {suggest(cluster, known)}"))
        for name, spec in self._clusters.items():
            if spec.from_stack:
                faults += self._unknown_project(spec.from_stack.project, ("clusters", name, "from_stack"))
        return [self._file.document.problem(keys, text) for keys, text in faults]

    def _levels(self, ref: StackRef) -> Iterator[Level]:
        project = self.projects[ref.project]
        yield (), self._file.model
        yield ("defaults",), self._defaults
        for key in names.matching(ref.stage, self.stages):
            yield ("stages", key), self.stages[key]
        yield ("projects", ref.project), project
        own = project.stages or {}
        for key in names.matching(ref.stage, own):
            yield ("projects", ref.project, "stages", key), own[key]

    def _faults(self, stack: Declared) -> Iterator[Fault]:
        ref, settings = stack.ref, stack.settings
        own = self.projects[ref.project].stages or {}
        for keys, stages in ((("stages",), self.stages), (("projects", ref.project, "stages"), own)):
            if len(found := names.matching(ref.stage, stages)) > 1:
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

    def _unknown_project(self, project: str, keys: KeyPath) -> Iterator[Fault]:
        if project not in self.projects and self._file.was_read(("projects",)):
            yield keys, f"no such project. {suggest(project, self.projects)}"

    def _missing(self, ref: StackRef, keys: KeyPath, user: str) -> Iterator[Fault]:
        if ref.project not in self.projects:
            yield from self._unknown_project(ref.project, keys)
        elif not self.has(ref) and all(
            map(self._file.was_read, [("stages",), ("projects", ref.project, "stages")])
        ):
            stages = ", ".join(self.stages_of(ref.project)) or "none"
            hint = f"Add that stage to {ref.project}, or name one that it has ({stages})."
            yield keys, f"{user} {ref}, which is not declared. {hint}"

    def _is_unset(self, settings: Merged, name: str) -> bool:
        return name not in settings.values and all(
            self._file.was_read(keys)
            for keys in [("stages",), *((*keys, name) for keys, _ in settings.levels)]
        )

    def _kubernetes_faults(self, ref: StackRef, settings: Merged) -> Iterator[Fault]:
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


def _bad_namespace(template: str, ref: StackRef, keys: KeyPath) -> Iterator[Fault]:
    namespace = fill(template, ref)
    if "{" in namespace:
        yield keys, "unknown placeholder. Only {project} and {stage} are filled in."
    elif not names.is_namespace(namespace):
        yield keys, f"not a valid namespace for {ref}. {names.NAMESPACE_RULE}"


def _cycles(graph: dict[StackRef, dict[StackRef, KeyPath]]) -> Iterator[Fault]:
    """Cuts each cycle out of the graph, so as to find the next."""
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle: list[StackRef] = error.args[1][::-1]
        keys = graph[cycle[0]][cycle[1]]
        for ref in cycle:
            graph[ref] = {}
        if keys[0] == "clusters":
            hint = f"Give {cycle[1].project} another cluster, or cluster: none."
        else:
            hint = "Remove one of these needs; needs: [] drops inherited ones."
        yield keys, f"a cycle: {' -> '.join(map(str, cycle))}. {hint}"
