"""Chooses the source of the user's own access, and reads its kubeconfig, even from a stack's output."""

import json
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from tasklib import secrets
from tasklib.access import documents, plugins
from tasklib.access.contexts import Context, select
from tasklib.access.documents import Kubeconfig, ambient_paths, default_path, parse_value, render
from tasklib.access.recipe import (
    DATA_VARIABLE,
    InCluster,
    KubeconfigData,
    KubeconfigFiles,
    Source,
    StackOutput,
    recipe_argument,
)
from tasklib.config.names import OPEN_CONTEXT
from tasklib.config.stack import Cluster
from tasklib.errors import AccessError, UsageError, did_you_mean
from tasklib.files import hashed_name
from tasklib.pulumi.logins import stand_in_logins
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE

__all__ = ["DATA_VARIABLE", "KubeconfigFiles", "Source", "StackOutput", "choose", "handoff", "open_source"]

#: A file backend has no folder until its first stack is made.
NOT_DEPLOYED = re.compile(r"no stack named|file://.*no such file or directory")


def choose(cluster: Cluster, environ: Mapping[str, str], *, spans_clusters: bool = False) -> Source:
    if cluster.in_cluster:
        return InCluster()
    if cluster.context == OPEN_CONTEXT:  # Otherwise CI's only context would stand in for it.
        raise UsageError(
            f"The cluster {cluster.name} has not been filled in: its context is still {OPEN_CONTEXT}.",
            f"Set clusters.{cluster.name}.context in stacks.yaml, or put `from_stack` in its place.",
        )
    if environ.get(DATA_VARIABLE, "").strip():
        return _choose_in_data(cluster, environ, spans_clusters)
    if cluster.kubeconfig:
        return KubeconfigFiles((cluster.kubeconfig,), cluster.context)
    if not cluster.context:
        raise UsageError(
            f"The cluster {cluster.name} names no context, and the current one is never assumed.",
            "Set its `context:` in stacks.yaml or stacks.local.yaml.",
        )
    return KubeconfigFiles(tuple(ambient_paths(environ)) or (default_path(environ),), cluster.context)


def open_source(source: Source, environ: Mapping[str, str]) -> Context:
    document = _document(source, environ)
    named = None if isinstance(source, InCluster) else source.context
    context = select(document, environ, named or _obvious_context(document))
    if recipe_argument(context.user_entry):
        raise AccessError(
            f"The context {context.name} of {document.origin} is a generated one, which has no credential.",
            "Name the cluster's own kubeconfig instead.",
        )
    return context


def handoff(source: Source, context: Context) -> dict[str, str]:
    """Passes another stack's kubeconfig to the callback, which under Pulumi lacks that stack's passphrase."""
    if not isinstance(source, StackOutput):
        return {}
    text = render(context.name, context.cluster_entry, context.user_entry, context.namespace)
    return {_handoff_variable(source): text}


def pinned(source: Source, context: Context) -> Source:
    """Names the context and the files in full, so that neither current-context nor a `cd` can redirect it."""
    if isinstance(source, KubeconfigFiles):
        return KubeconfigFiles(tuple(path.absolute() for path in source.paths), context.name)
    return source if isinstance(source, InCluster) else replace(source, context=context.name)


def read(source: StackOutput, environ: Mapping[str, str]) -> str:
    """Asks Pulumi for the kubeconfig in the other stack's output."""
    result = _ask_with_secrets(source, environ)
    if result.returncode and not NOT_DEPLOYED.search(result.stderr):
        raise AccessError(
            f"Cannot read the outputs of {source.stack}, which hold the cluster's kubeconfig."
            + plugins.last_lines(result.stderr),
            "If that stack's passphrase or access token is missing, store it with `inv pulumi.login`.",
        )
    outputs = {} if result.returncode else json.loads(result.stdout)
    if not outputs:
        raise AccessError(
            f"The cluster's kubeconfig comes from {source.stack}, which is not deployed, or has no outputs.",
            f"Deploy it first: `inv stacks.up {source.stack.rpartition('/')[2]}` takes the stacks in order.",
        )
    if not outputs.get(source.output):
        raise AccessError(
            f"{source.stack} has no kubeconfig in an output named {source.output}.",
            did_you_mean(source.output, outputs.keys() - {source.output})
            or f"Its outputs: {', '.join(outputs)}.",
        )
    value = outputs[source.output]
    return value if isinstance(value, str) else json.dumps(value)


def _choose_in_data(cluster: Cluster, environ: Mapping[str, str], spans_clusters: bool) -> KubeconfigData:
    document = _data_document(environ)
    wanted = cluster.context or cluster.name
    if wanted in document.contexts:
        return KubeconfigData(wanted)
    if spans_clusters:
        raise AccessError(
            f"This run spans clusters, and {DATA_VARIABLE} has no context named {wanted} for {cluster.name}.",
            "Put a context for each cluster in it, or run each stack on its own.",
        )
    return KubeconfigData(_obvious_context(document))


def _obvious_context(document: Kubeconfig) -> str | None:
    names = list(document.contexts)
    return names[0] if len(names) == 1 else document.current_context


def _document(source: Source, environ: Mapping[str, str]) -> Kubeconfig:
    match source:
        case KubeconfigFiles():
            return documents.read(source.paths)
        case KubeconfigData():
            return _data_document(environ)
        case InCluster():
            return _pod_document(source.directory, environ)
        case StackOutput():
            text = environ.get(_handoff_variable(source)) or read(source, environ)
            origin = f"The output {source.output} of {source.stack}"
            return parse_value(text, origin, source.directory)


def _data_document(environ: Mapping[str, str]) -> Kubeconfig:
    if not environ.get(DATA_VARIABLE, "").strip():
        raise AccessError(
            f"Access to this cluster came from {DATA_VARIABLE}, which is not set here.",
            "Set it, or run `inv kube.login PROJECT STAGE` to use your own kubeconfig.",
        )
    return parse_value(environ[DATA_VARIABLE], DATA_VARIABLE, Path.cwd())


def _pod_document(directory: Path, environ: Mapping[str, str]) -> Kubeconfig:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (directory / "token").is_file()):
        raise AccessError(
            "The cluster is set to `in_cluster`, but this is not a pod with a ServiceAccount token.",
            "Run in a pod that mounts its token, or give the cluster a `context:` instead.",
        )
    name = "in-cluster"
    namespace = directory / "namespace"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    context = {"cluster": name, "user": name}
    if namespace.is_file():
        context["namespace"] = namespace.read_text().strip()
    cluster = {"server": server, "certificate-authority": str(directory / "ca.crt")}
    user = {"tokenFile": str(directory / "token")}
    return Kubeconfig("The pod's configuration", name, {name: cluster}, {name: context}, {name: user})


def _handoff_variable(source: StackOutput) -> str:
    return f"TASKLIB_SOURCE_{hashed_name(source.stack, source.backend, source.output)[:12].upper()}"


def _ask_with_secrets(source: StackOutput, environ: Mapping[str, str]) -> CompletedProcess[str]:
    variables = {**environ, **source.env}
    if PASSPHRASE_FILE in source.env and Path(source.env[PASSPHRASE_FILE]).is_file():
        variables.pop(PASSPHRASE, None)  # Pulumi would prefer it to the stack's own file.
    if source.backend:
        variables["PULUMI_BACKEND_URL"] = source.backend
    given = {name for name in source.secret_keys if name in variables or f"{name}_FILE" in variables}
    try:
        variables |= _stored(source, source.secret_keys.keys() - given, environ)
    except secrets.KeyringUnavailable:
        result = _ask(source, variables)  # The stack may need no stored secret.
        if result.returncode:
            raise
        return result
    result = _ask(source, variables)
    # Under plain Pulumi, the passphrase in the environment is that of the stack being deployed.
    wrong = PASSPHRASE in given and result.returncode != 0 and "incorrect passphrase" in result.stderr
    if wrong and (stored := _stored(source, {PASSPHRASE}, environ)):
        return _ask(source, variables | stored)
    return result


def _stored(source: StackOutput, names: set[str], environ: Mapping[str, str]) -> dict[str, str]:
    entries = {name: secrets.load_first(source.secret_keys[name], environ) for name in names}
    return {name: value for name, value in entries.items() if value is not None}


def _ask(source: StackOutput, variables: Mapping[str, str]) -> CompletedProcess[str]:
    arguments = ["stack", "output", "--json", "--show-secrets", "--stack", source.stack, "--non-interactive"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            moved = stand_in_logins(variables, Path(folder)) if variables.get(ACCESS_TOKEN) else {}
            return plugins.run_program(
                [str(source.pulumi), *arguments], {**variables, **moved}, source.directory
            )
    except OSError as error:
        raise UsageError(
            f"Cannot run Pulumi to read the outputs of {source.stack}: {error.filename}: {error.strerror}.",
            "Run `inv doctor`.",
        ) from None
