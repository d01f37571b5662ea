"""Finds where an existing stack deploys, from its config, its state or the objects in a cluster."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tasklib.access import contexts, documents
from tasklib.access.documents import Kubeconfig
from tasklib.config.names import OPEN_CONTEXT, is_namespace
from tasklib.config.stack import StackRef
from tasklib.errors import AccessError, TasklibError
from tasklib.guards.cluster import same_server
from tasklib.kube.client import Client
from tasklib.kube.objects import has_any
from tasklib.onboarding.survey import ExistingStack, kubeconfig_source, makes_its_cluster
from tasklib.pulumi.objects import DeployedObject, deployed_objects
from tasklib.pulumi.project import Project
from tasklib.pulumi.stack_file import holds_contents, provider_path
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import is_default_provider
from tasklib.redaction import HIDDEN
from tasklib.runtime import Action, Runtime

SPELLINGS = {"production": "prod", "prd": "prod", "development": "dev", "stage": "staging", "stg": "staging"}
#: EKS, GKE, and kubeadm or eksctl put an account, a region or a user before the cluster's own name.
QUALIFIER = re.compile(r"^(.*[/@]|gke_.*_)")
PATIENCE = 5.0

#: Says whether a context's cluster has any of the objects, or None if that cannot be told.
Holds = Callable[[Kubeconfig, str, Sequence[DeployedObject]], bool | None]

NO_MATCH = "it names no context, and none of yours has its objects or its name"
NO_ACCESS = "it has a kubeconfig of its own, and none of your contexts leads to that server"
BY_NAME = "it names no context, and this one is named like its stage"
BY_OUTPUT_NAME = "its kubeconfig is encrypted, so the output was chosen by its name"
OWN_CLUSTER = "it creates the cluster that it deploys to"


class Match(NamedTuple):
    context: str
    by_objects: bool


LookIn = Callable[[Kubeconfig], Match | None]


def search(document: Kubeconfig, stage: str, objects: Sequence[DeployedObject], holds: Holds) -> Match | None:
    """Being current proves nothing, and neither does a part of a name: `non-prod` has `prod` in it."""
    named = [name for name in document.contexts if plain_name(QUALIFIER.sub("", name)) == plain_name(stage)]
    # A credential plugin may start a login, which nobody wants for each cluster that they have ever used.
    others = [
        name
        for name, context in document.contexts.items()
        if name == document.current_context or "exec" not in document.users.get(context.get("user", ""), {})
    ]
    for context in dict.fromkeys([*named, *others]) if objects else ():
        found = holds(document, context, objects)
        if found:
            return Match(context, by_objects=True)
        if found is False and context in named:
            named.remove(context)
    return Match(named[0], by_objects=False) if len(named) == 1 else None


def plain_name(stage: str) -> str:
    return SPELLINGS.get(stage.lower(), stage.lower())


class LiveClusters:
    """Only reads. A context that does not answer is tried once, however many stacks there are."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._clients: dict[tuple[str, str], Client | None] = {}

    def holds(self, document: Kubeconfig, context: str, objects: Sequence[DeployedObject]) -> bool | None:
        key = document.origin, context
        if key not in self._clients:
            self._clients[key] = None
            description = f"look for deployed objects in the context {context}, which may change the file"
            title = f"Looking for deployed objects in the context {context}"
            self._runtime.carry_out(Action(description, partial(self._connect, document, context), title))
        with suppress(TasklibError):
            if client := self._clients[key]:
                return has_any(client, objects)
        return None

    def _connect(self, document: Kubeconfig, context: str) -> None:
        with suppress(TasklibError):
            client = contexts.select(document, self._runtime.environ, context).client()
            client.get("/api", timeout=PATIENCE)
            self._clients[document.origin, context] = client


@dataclass(frozen=True)
class Placement:
    #: With neither this nor `source`, there is no cluster.
    context: str | None = None
    #: As stacks.yaml can hold it, or absolute if it is this machine's alone.
    kubeconfig: str | None = None
    server: str | None = None
    namespace: str | None = None
    #: Why the cluster may be wrong, or was left open.
    guess: str | None = None
    #: The keys of `from_stack`.
    source: Mapping[str, str] | None = None

    @property
    def has_cluster(self) -> bool:
        return bool(self.context or self.source)

    @property
    def is_open(self) -> bool:
        return self.context == OPEN_CONTEXT


@dataclass(frozen=True)
class Machine:
    """What `init` can see from where it runs."""

    root: Path
    environ: Mapping[str, str]
    holds: Holds


def main_provider(state: State) -> str | None:
    """Gives the default provider or, where state shows only others at work, the first of them."""
    used = [deployed.provider for deployed in deployed_objects(state)]
    used = used or [urn for urn, inputs in state.providers.items() if not inputs.get("renderYamlToDirectory")]
    return next(filter(is_default_provider, used), used[0] if used else None)


def provider_settings(stack: ExistingStack) -> dict[str, Any]:
    prefix = "kubernetes:"
    configured = {
        key.removeprefix(prefix): value if isinstance(value, str) else HIDDEN
        for key, value in stack.config.items()
        if key.startswith(prefix) and value
    }
    state = stack.state or State({})
    provider = main_provider(state)
    recorded = state.providers[provider] if provider else {}
    if provider and not is_default_provider(provider):
        return configured | recorded
    return recorded | {
        key: value for key, value in configured.items() if value != HIDDEN or key not in recorded
    }


def place(
    stack: ExistingStack, project: Project, machine: Machine, resolve: Callable[[str], StackRef | None]
) -> Placement:
    """`resolve` finds the stack of this repository that a StackReference names."""
    settings, state = provider_settings(stack), stack.state or State({})
    named = None if settings.get("context") == HIDDEN else settings.get("context")
    provider = main_provider(state)
    output = kubeconfig_source(state, provider) if provider else None
    if output and (ref := resolve(output.stack)):
        other_stage = {"stage": ref.stage} if ref.stage != stack.stage else {}
        source = {"project": ref.project, **other_stage, "output": output.name}
        found = Placement(named, guess=BY_OUTPUT_NAME if output.is_guess else None, source=source)
    else:
        objects = [
            deployed for deployed in deployed_objects(state) if deployed.provider == provider and deployed.uid
        ]
        look_in = partial(search, stage=stack.stage, objects=objects, holds=machine.holds)
        value = settings.get("kubeconfig")
        value = None if value == f".kube/{stack.stage}.yaml" else value
        found = _by_kubeconfig(value, named, project, machine, look_in)
    if found.is_open and provider and makes_its_cluster(state, provider):
        return Placement(guess=OWN_CLUSTER)
    candidates = (settings.get("namespace"), _only_namespace(state), found.namespace)
    namespace = next((name for name in candidates if name and is_namespace(name)), None)
    return replace(found, server=None if "cluster" in settings else found.server, namespace=namespace)


def _by_kubeconfig(
    value: str | None, named: str | None, project: Project, machine: Machine, look_in: LookIn
) -> Placement:
    default = documents.default_path(machine.environ)
    ambient = _read(documents.ambient_paths(machine.environ) or [default])
    if not value:
        return _chosen(ambient, named, look_in)
    if value == HIDDEN or holds_contents(value):
        return _like_inline(value, named, ambient) or _chosen(ambient, None, look_in)
    path = Path(os.path.normpath(provider_path(value, project.program_dir)))
    document = _read([path])
    if path == default:
        return _chosen(document, named, look_in)
    if value.startswith("~/"):
        shared = value
    elif path.is_relative_to(machine.root):
        shared = f"./{path.relative_to(machine.root).as_posix()}"
    elif not document.contexts:
        return _chosen(ambient, named, look_in)  # It was recorded on somebody else's machine.
    else:
        shared = str(path)
    only = next(iter(document.contexts)) if len(document.contexts) == 1 else None
    return replace(_chosen(document, named or only, look_in), kubeconfig=shared)


def _chosen(document: Kubeconfig, named: str | None, look_in: LookIn) -> Placement:
    if named:
        return _at(document, named)
    if match := look_in(document):
        return replace(_at(document, match.context), guess=None if match.by_objects else BY_NAME)
    return Placement(OPEN_CONTEXT, guess=NO_MATCH)


def _at(document: Kubeconfig, context: str) -> Placement:
    entry = document.contexts.get(context, {})
    server = document.clusters.get(entry.get("cluster", ""), {}).get("server")
    return Placement(context, None, server, entry.get("namespace"))


def _like_inline(text: str, named: str | None, ambient: Kubeconfig) -> Placement | None:
    """Looks for a context of the user's on the same server. Is None if the text does not tell its server."""
    with suppress(AccessError):
        document = documents.parse(text, "", Path())
        own = _at(document, named or document.current_context or "")
        if own.server:
            mine = (
                _at(ambient, name) for name in sorted(ambient.contexts, key=lambda name: name != own.context)
            )
            found = next((other for other in mine if same_server(own.server, other.server or "")), None)
            unreached = replace(own, context=OPEN_CONTEXT, guess=NO_ACCESS)
            return replace(found, namespace=own.namespace) if found else unreached
    return None


def _only_namespace(state: State) -> str | None:
    namespaces = {deployed.namespace for deployed in deployed_objects(state) if not deployed.external} - {
        None
    }
    return namespaces.pop() if len(namespaces) == 1 else None


def _read(paths: list[Path]) -> Kubeconfig:
    try:
        return documents.read(paths)
    except AccessError:
        return Kubeconfig("")
