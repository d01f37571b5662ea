"""Runs the programs that hand out a credential, such as a kubeconfig's exec plugin, as client-go does."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from tasklib import terminal
from tasklib.access.documents import KubeconfigEntry, ambient_paths, with_kubeconfig
from tasklib.errors import AccessError
from tasklib.kube.endpoint import Credential

API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
LOG_IN = "Log in to the cluster again (`inv onboard STAGE` runs its `login:`, if it has one)."
TIME_LIMIT = 60.0
POLL = 0.005


def problem_with(plugin: KubeconfigEntry) -> str | None:
    if not plugin.get("command"):
        return "has an exec plugin with no command"
    if plugin.get("apiVersion") not in API_VERSIONS:
        return f"has an exec plugin of version {plugin.get('apiVersion')}, which is not supported"
    if plugin.get("interactiveMode") == "Always" and not terminal.takes_input():
        return "has an exec plugin that always needs a terminal, and standard input is not one"
    if not all(variable and variable.get("name") for variable in plugin.get("env") or []):
        return "has an exec plugin with a nameless variable"
    return None


def run(plugin: KubeconfigEntry, cluster_info: KubeconfigEntry, environ: Mapping[str, str]) -> Credential:
    command = plugin["command"]
    argv = [command, *map(str, plugin.get("args") or [])]
    interactive = plugin.get("interactiveMode") != "Never" and terminal.takes_input()
    variables = _environment(plugin, cluster_info, environ, interactive)
    try:
        if terminal.is_attended():
            result = run_on_terminal(argv, variables, interactive=interactive)
        else:
            result = run_program(argv, variables)
    except OSError as error:
        raise AccessError(
            f"Cannot run {command}, the kubeconfig's credential plugin: {error.strerror}.",
            str(plugin.get("installHint") or "Install it, and put it on PATH.").strip(),
        ) from None
    if result.returncode:
        raise AccessError(
            f"{command}, the kubeconfig's credential plugin, exited with {result.returncode}."
            + last_lines(result.stderr),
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


def run_program(
    argv: Sequence[str], environ: Mapping[str, str], directory: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a program with no input and no terminal. Raises OSError if it cannot be started."""
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        cwd=directory,
        start_new_session=True,
    ) as child:
        try:
            return _collect(child, argv, min(TIME_LIMIT, terminal.time_left()))
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def run_on_terminal(
    argv: Sequence[str], environ: Mapping[str, str], *, interactive: bool
) -> subprocess.CompletedProcess[str]:
    """Runs a program that writes to our standard error, and if `interactive`, reads our input."""
    stdin = None if interactive else subprocess.DEVNULL
    with (
        terminal.borrowed(),
        subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, env=environ) as child,
    ):
        try:
            return _collect(child, argv, terminal.TIME_TO_ANSWER)
        finally:
            child.kill()


def last_lines(stderr: str) -> str:
    return "".join(f"\n  {line}" for line in stderr.strip().splitlines()[-8:])


def _environment(
    plugin: KubeconfigEntry, cluster_info: KubeconfigEntry, environ: Mapping[str, str], interactive: bool
) -> dict[str, str]:
    # A plugin that reads or writes KUBECONFIG means the user's own file, not a generated one.
    variables = with_kubeconfig(environ, ambient_paths(environ))
    variables |= {variable["name"]: variable.get("value") or "" for variable in plugin.get("env") or []}
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster_info
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    return variables | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}


def _credential(answer: KubeconfigEntry, api_version: str) -> Credential:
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


def _collect(
    child: subprocess.Popen[bytes], argv: Sequence[str], time_limit: float
) -> subprocess.CompletedProcess[str]:
    """Reads until the child exits, not until its pipes close: a browser that it opened may hold them."""
    received = {child.stdout: b"", child.stderr: b""}
    open_pipes = [pipe for pipe in received if pipe]
    deadline = time.monotonic() + time_limit
    while time.monotonic() < deadline:
        has_exited = child.poll() is not None
        readable = select.select(open_pipes, [], [], 0 if has_exited else POLL)[0]
        if has_exited and not readable:
            break
        for pipe in readable:
            chunk = os.read(pipe.fileno(), 65536)
            received[pipe] += chunk
            if not chunk:
                open_pipes.remove(pipe)
    stdout, stderr = (output.decode(errors="replace") for output in received.values())
    if child.returncode is None:
        raise AccessError(
            f"{argv[0]} gave no credential within {time_limit:g} s.{last_lines(stderr)}",
            "If it is waiting for you to log in, repeat the command in a terminal.",
        )
    return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)
