"""Runs a kubeconfig's exec credential plugin, as client-go does."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime

from tasklib import terminal
from tasklib.access import programs
from tasklib.access.documents import Entry, ambient_paths
from tasklib.errors import AccessError
from tasklib.kube.endpoint import Credential

API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
LOG_IN = "Log in to the cluster again (`inv onboard STAGE` runs its `login:`, if it has one)."


def problem_with(plugin: Entry) -> str | None:
    if not plugin.get("command"):
        return "has an exec plugin with no command"
    if plugin.get("apiVersion") not in API_VERSIONS:
        return f"has an exec plugin of version {plugin.get('apiVersion')}, which is not supported"
    if plugin.get("interactiveMode") == "Always" and not terminal.takes_input():
        return "has an exec plugin that always needs a terminal, and standard input is not one"
    if not all(each and each.get("name") for each in plugin.get("env") or []):
        return "has an exec plugin with a nameless variable"
    return None


def run(plugin: Entry, cluster_info: Entry, environ: Mapping[str, str]) -> Credential:
    command = plugin["command"]
    argv = [command, *map(str, plugin.get("args") or [])]
    interactive = plugin.get("interactiveMode") != "Never" and terminal.takes_input()
    variables = _environment(plugin, cluster_info, environ, interactive)
    try:
        if terminal.is_attended():
            result = programs.run_on_terminal(argv, variables, interactive=interactive)
        else:
            result = programs.run(argv, variables)
    except OSError as error:
        raise AccessError(
            f"Cannot run {command}, the kubeconfig's credential plugin: {error.strerror}.",
            str(plugin.get("installHint") or "Install it, and put it on PATH.").strip(),
        ) from None
    if result.returncode:
        raise AccessError(
            f"{command}, the kubeconfig's credential plugin, exited with {result.returncode}."
            + programs.last_lines(result.stderr),
            LOG_IN,
        )
    try:
        return _credential(json.loads(result.stdout), plugin["apiVersion"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AccessError(
            f"{command}, the kubeconfig's credential plugin, did not print an ExecCredential of version "
            f"{plugin['apiVersion']} with a token, or with a certificate and its key.",
            "Update the plugin, and fetch the cluster's kubeconfig again.",
        ) from None


def _environment(
    plugin: Entry, cluster_info: Entry, environ: Mapping[str, str], interactive: bool
) -> dict[str, str]:
    # A plugin that reads or writes KUBECONFIG means the user's own file, not a generated one.
    variables = {name: value for name, value in environ.items() if name != "KUBECONFIG"}
    if own := ambient_paths(environ):
        variables["KUBECONFIG"] = os.pathsep.join(map(str, own))
    variables |= {each["name"]: each.get("value") or "" for each in plugin.get("env") or []}
    spec = {
        "interactive": interactive,
        **({"cluster": cluster_info} if plugin.get("provideClusterInfo") else {}),
    }
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    return variables | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}


def _credential(answer: Entry, api_version: str) -> Credential:
    status = answer["status"]
    token, certificate, key = (
        (status.get(name) or "").strip() or None
        for name in ("token", "clientCertificateData", "clientKeyData")
    )
    complete = (token or certificate) and bool(certificate) == bool(key) and (token or "").isprintable()
    if (answer["kind"], answer["apiVersion"]) != ("ExecCredential", api_version) or not complete:
        raise ValueError
    expiry = status.get("expirationTimestamp")
    return Credential(
        token, certificate, key, datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None
    )
