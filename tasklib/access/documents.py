"""Parses and merges kubeconfig files as kubectl does."""

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tasklib.access.recipe import Recipe, recipe_argument
from tasklib.errors import AccessError

KubeconfigEntry = dict[str, Any]

PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
TEXT_FIELDS = (
    *PATH_FIELDS,
    *("certificate-authority-data", "client-certificate-data", "client-key-data", "token", "id-token"),
    *("server", "proxy-url", "tls-server-name", "cluster", "user", "namespace", "command", "name", "value"),
)
FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(TEXT_FIELDS, str),
    **dict.fromkeys(("args", "env", "extensions"), list),
    **dict.fromkeys(("insecure-skip-tls-verify", "provideClusterInfo"), bool),
    **dict.fromkeys(("exec", "auth-provider"), dict),
}


@dataclass(frozen=True)
class Kubeconfig:
    #: Messages call the kubeconfig by this name.
    origin: str
    current_context: str | None = None
    clusters: dict[str, KubeconfigEntry] = field(default_factory=dict, repr=False)
    contexts: dict[str, KubeconfigEntry] = field(default_factory=dict, repr=False)
    users: dict[str, KubeconfigEntry] = field(default_factory=dict, repr=False)


class _Malformed(Exception):
    pass


def parse(content: str | bytes, origin: str, base: Path) -> Kubeconfig:
    """Parses one kubeconfig. Relative paths inside it start at `base`."""
    try:
        tree = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
        if not isinstance(tree, dict):
            raise _Malformed("it is not a YAML mapping")
        sections = (_section(tree, kind, base) for kind in ("cluster", "context", "user"))
        return Kubeconfig(origin, str(tree.get("current-context") or "") or None, *sections)
    except _Malformed as error:
        problem = str(error)
    except (yaml.YAMLError, ValueError, KeyError) as error:
        # The parser's own message quotes the file, which holds secrets.
        mark = getattr(error, "problem_mark", None)
        problem = "its YAML is broken" + (f" near line {mark.line + 1}" if mark else "")
    raise AccessError(f"{origin} is not a kubeconfig: {problem}.", "Correct it, or fetch it again.")


def parse_value(text: str, origin: str, base: Path) -> Kubeconfig:
    """Parses a kubeconfig from a variable or an output. It may be base64, which never has a colon."""
    content: str | bytes = text
    with suppress(ValueError):
        content = text if ":" in text else base64.b64decode(text + "==")
    return parse(content, origin, base)


def read(paths: Iterable[Path], base: Path | None = None) -> Kubeconfig:
    """Merges the files that exist. If several have an entry of the same name, the first one's is used.

    Relative paths start at `base`, as the provider has it, or else at their file, as kubectl has it.
    """
    paths = [(base or Path.cwd()) / path for path in paths]
    found = []
    for path in paths:
        try:
            found.append(parse(path.read_bytes(), str(path), base or path.parent))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise AccessError(
                f"Cannot read the kubeconfig {path}: {error.strerror}.", "Check the path and its permissions."
            ) from None
    if not found:
        raise AccessError(
            f"There is no kubeconfig at {' or '.join(map(str, paths))}.",
            "Log in to the cluster, or say where its kubeconfig is in stacks.local.yaml.",
        )
    current = next((document.current_context for document in found if document.current_context), None)
    merged = Kubeconfig(", ".join(document.origin for document in found), current)
    for document in reversed(found):
        merged.clusters.update(document.clusters)
        merged.contexts.update(document.contexts)
        merged.users.update(document.users)
    return merged


def generated_recipe(path: Path) -> str | None:
    """Returns the encoded recipe if we generated the file and nobody has added to it."""
    try:
        document = read([path])
    except AccessError:
        return None
    if len(document.clusters) == len(document.contexts) == len(document.users) == 1:
        return recipe_argument(*document.users.values())
    return None


def default_path(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home(), ".kube", "config")


def ambient_paths(environ: Mapping[str, str]) -> list[Path]:
    """Lists the files in KUBECONFIG, with each generated one replaced by the files that it displaced."""
    paths: list[Path] = []
    for entry in filter(None, environ.get("KUBECONFIG", "").split(os.pathsep)):
        path = Path(entry).absolute()
        if recipe := generated_recipe(path):
            paths += map(Path, Recipe.decode(recipe).ambient)
        else:
            paths.append(path)
    return list(dict.fromkeys(paths))


def with_kubeconfig(environ: Mapping[str, str], paths: Sequence[Path]) -> dict[str, str]:
    """Returns the environment with KUBECONFIG set to these files, or unset if there are none."""
    others = {name: value for name, value in environ.items() if name != "KUBECONFIG"}
    return others | {"KUBECONFIG": os.pathsep.join(map(str, paths))} if paths else others


def render(name: str, cluster: KubeconfigEntry, user: KubeconfigEntry, namespace: str | None) -> str:
    """Writes a kubeconfig that has one context."""
    context = {"cluster": name, "user": name}
    if namespace:
        context["namespace"] = namespace
    tree = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    return yaml.safe_dump(tree, sort_keys=False, width=float("inf"))


def _section(tree: KubeconfigEntry, kind: str, base: Path) -> dict[str, KubeconfigEntry]:
    items = tree.get(f"{kind}s") or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise _Malformed(f"`{kind}s` is not a list of named entries")
    section: dict[str, KubeconfigEntry] = {}
    for item in items:
        name = str(item.get("name", ""))
        if name in section:
            raise _Malformed(f"it has two {kind}s named {name}")
        section[name] = _with_absolute_paths(_checked(item.get(kind) or {}, f"{kind} {name}"), base)
    return section


def _checked(entry: object, label: str) -> KubeconfigEntry:
    if not isinstance(entry, dict):
        raise _Malformed(f"{label} is not a mapping")
    for key, value in entry.items():
        if value is not None and not isinstance(value, FIELD_TYPES.get(key, object)):
            raise _Malformed(f"`{key}` of {label} is not a {FIELD_TYPES[key].__name__}")
    for nested in [entry.get("exec"), *(entry.get("env") or [])]:
        if nested:
            _checked(nested, f"the exec plugin of {label}")
    if provider := entry.get("auth-provider"):
        _checked(provider.get("config") or {}, f"the auth-provider of {label}")
    return {key: value for key, value in entry.items() if value not in (None, "")}


def _with_absolute_paths(entry: KubeconfigEntry, base: Path) -> KubeconfigEntry:
    entry |= {key: str(base / entry[key]) for key in PATH_FIELDS if key in entry}
    command = entry.get("exec", {}).get("command") or ""
    if os.sep in command:  # A bare name is looked up on PATH.
        entry["exec"] = {**entry["exec"], "command": str(base / command)}
    return entry
