"""Validates a document against its model, in our own words, and checks its clusters."""

import difflib
import re
import typing
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tasklib.config import names
from tasklib.config.document import ConfigError, Document, Location, Plain, UnknownName
from tasklib.config.models import ClusterSpec, LocalFile, RbacSpec, Section, Settings, StacksFile

_MAPPING = "must be a mapping. Write key: value lines under it, with a space after each colon."
_BOOLEAN = "must be true or false. Write one of the two."
_MESSAGES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": "must be a list. Write [a, b], or one item to a line after a -.",
    "string_type": "must be text. Write one value, in quotes if it holds a colon, a brace or a bracket.",
    "bool_type": _BOOLEAN,
    "bool_parsing": _BOOLEAN,
}
_NAMED_SECTIONS = ("clusters", "stages", "projects")
_SYNONYMS = {"depends_on": "needs", "dependsOn": "needs", "dependencies": "needs", "environments": "stages"}
_SOURCES = ("sandbox", "context", "in_cluster", "from_stack")
_ONE_SOURCE = "one of sandbox: true, context, in_cluster: true and from_stack"
#: These keys have no effect with each source of access.
_UNUSED = {
    "sandbox": ("context", "kubeconfig", "server", "login"),
    "in_cluster": ("context", "kubeconfig"),
    "from_stack": ("kubeconfig",),
    "context": (),
}

File = TypeVar("File", bound=Section)


class Validated(Generic[File]):
    """Reports what is wrong and leaves it out of `model`, so that the rest can still be checked."""

    def __init__(self, document: Document, root: type[File]) -> None:
        self.document = document
        self._root = root
        self._unreadable: set[Location] = set()
        self._reported = {problem.keys for problem in document.problems}
        data = document.data
        if isinstance(data, dict):
            self._refuse_newer(data.get("version"))
            data = {key: value for key, value in data.items() if not key.startswith("x-")}
        try:
            self.model = root.model_validate(data)
        except ValidationError as errors:
            for error in errors.errors(include_url=False, include_input=False):
                self._report(error)
            self.model = root.model_validate(_without(data, (), self._unreadable))

    def was_read(self, keys: Location) -> bool:
        """Returns False if a mistake hid this value, whose absence is then not a second problem."""
        return not any(keys[:length] in self._unreadable for length in range(len(keys) + 1))

    def _refuse_newer(self, version: object) -> None:
        if isinstance(version, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", version) and float(version) > 1:
            text = "newer than 1, the latest that this release reads. Upgrade invoke-pulumi."
            raise ConfigError([self.document.problem(("version",), text)])

    def _report(self, error: ErrorDetails) -> None:
        keys, kind = error["loc"], error["type"]
        self._unreadable.add(_setting(keys))
        if kind == "extra_forbidden":
            text = self._unknown_key(keys)
        elif kind == "missing":
            text = f"has no {keys[-1]}. Add it."
        elif kind == "value_error":
            text = str(error["ctx"]["error"])
        elif kind == "literal_error":
            text = f"not a known value. Write {error['ctx']['expected']}.".replace("'", "")
        elif kind == "dict_type" and keys[-1] in _NAMED_SECTIONS:
            text = "must be a mapping by name. Write name: {} for each, with no - in front."
        else:
            text = _MESSAGES.get(kind, f"{error['msg']}.")
        # The reader has already said why `{stage}` is not text.
        if kind != "string_type" or keys not in self._reported:
            self.document.report(keys, text)

    def _unknown_key(self, keys: Location) -> str | UnknownName:
        key = str(keys[-1])
        section = _section_at(self._root, keys[:-1])
        known = section.known_keys()
        meant = _SYNONYMS.get(key, key)
        closest = difflib.get_close_matches(meant[:100].lower(), known, n=1)
        self._unreadable.update(_setting((*keys[:-1], name)) for name in closest)
        if self._root is LocalFile:
            return "cannot be set here. This file holds only clusters.<name>.context and kubeconfig."
        if "\xa0" in key:
            return "unknown key. Replace the no-break spaces with ordinary ones."
        if section is RbacSpec and key in ("apiGroups", "resourceNames"):
            return "is also set in its other spelling. Keep one of the two."
        if section is StacksFile and key in Settings.known_keys():
            return "is a setting, not a top-level key. Move it under defaults."
        if closest:
            return f"unknown key. Did you mean {closest[0]}?"
        return UnknownName("unknown key.", key, known)


def checked_clusters(
    file: Validated[StacksFile], local: Validated[LocalFile] | None
) -> dict[str, ClusterSpec]:
    """Reports what is wrong with the clusters, and returns them with the local file's overrides."""
    clusters = dict(file.model.clusters or {})
    for name, cluster in clusters.items():
        _check_cluster(file, name, cluster)
    if local is None:
        return clusters
    for name, override in (local.model.clusters or {}).items():
        if name not in clusters:
            if file.was_read(("clusters",)):
                text = UnknownName(f"{file.document.file.name} has no such cluster.", name, clusters)
                local.document.report(("clusters", name), text)
            continue
        changes = {key: getattr(override, key) for key in override.model_fields_set}
        sources = _sources(clusters[name])
        source = sources[0] if sources else "context"
        for key in changes.keys() & _UNUSED[source]:
            local.document.report(("clusters", name, key), f"has no effect with {source}. Remove it.")
        if source == "context" and changes.get("context", "") is None:
            local.document.report(("clusters", name, "context"), "cannot be unset. Name one, or remove it.")
        clusters[name] = clusters[name].model_copy(update=changes)
    return clusters


def _section_at(section: type[Section], keys: Location) -> type[Section]:
    """Finds the model of the mapping at these keys."""
    if not keys:
        return section
    hint: Any = section.model_fields[str(keys[0])].annotation
    depth = 1
    while not (isinstance(hint, type) and issubclass(hint, Section)):
        origin = typing.get_origin(hint)
        if origin in (dict, tuple):
            depth += 1
        hint = typing.get_args(hint)[1 if origin is dict else 0]
    return _section_at(hint, keys[depth:])


def _setting(keys: Location) -> Location:
    """Shortens a path to the setting that it lies in."""
    if keys[:1] == ("projects",) and keys[2:3] == ("stages",):
        return keys[:5]
    if keys and keys[0] in _NAMED_SECTIONS:
        return keys[:3]
    return keys[: 2 if keys[:1] == ("defaults",) else 1]


def _without(data: Any, keys: Location, unwanted: set[Location]) -> Any:
    """Copies the data without these settings. Names stay, because other settings may refer to them."""
    if keys in unwanted:
        return Plain()
    if not isinstance(data, dict) or _setting((*keys, "")) == keys:
        return data
    holds_names = len(keys) in (1, 3) and keys[-1] in _NAMED_SECTIONS
    return {
        key: _without(value, (*keys, key), unwanted)
        for key, value in data.items()
        if holds_names or (*keys, key) not in unwanted
    }


def _sources(cluster: ClusterSpec) -> list[str]:
    # Beside from_stack, a context only picks from the kubeconfig that the stack gives.
    return [
        key for key in _SOURCES if getattr(cluster, key) and not (key == "context" and cluster.from_stack)
    ]


def _check_cluster(file: Validated[StacksFile], name: str, cluster: ClusterSpec) -> None:
    keys = ("clusters", name)
    report = file.document.report
    if name == names.NO_CLUSTER:
        report(keys, "this name stands for no cluster at all. Choose another.")
    elif not names.is_name(name):
        report(keys, f"not a valid name. {names.NAME_RULE}")
    sources = _sources(cluster)
    if len(sources) > 1:
        report(keys, f"has both {sources[0]} and {sources[1]}. Keep {_ONE_SOURCE}.")
    elif sources:
        for key in _UNUSED[sources[0]]:
            if getattr(cluster, key):
                report((*keys, key), f"has no effect with {sources[0]}. Remove it.")
    elif all(file.was_read((*keys, key)) for key in _SOURCES):
        report(keys, f"does not say how to reach the cluster. Add {_ONE_SOURCE}.")
