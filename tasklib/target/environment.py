"""The secrets that a run's environment holds, in each form in which they might be printed."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tasklib.access.source_types import DATA_VARIABLE
from tasklib.redaction import pieces
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE

SECRET_KEYS = ("token", "password", "client-key-data", "id-token", "refresh-token", "client-secret")


def secrets_in(environ: Mapping[str, str]) -> list[str]:
    found = [environ.get(name, "") for name in (PASSPHRASE, ACCESS_TOKEN)]
    with suppress(OSError, ValueError):  # The run itself says what is wrong with these.
        found.append(Path(environ.get(PASSPHRASE_FILE, "")).read_text(encoding="utf-8"))
    with suppress(ValueError, yaml.YAMLError):
        found.extend(_in_kubeconfig(environ.get(DATA_VARIABLE, "")))
    return pieces(found)


def _in_kubeconfig(data: str) -> Iterator[str]:
    """Yields only its credentials, since masking `kind: Config` or the server's name would garble the log."""
    text: str | bytes = data
    if ":" not in data:
        yield data
        text = base64.b64decode(data + "==")
    for key, value in _scalars(yaml.load(text, yaml.BaseLoader)):
        if key in SECRET_KEYS:
            yield value
        if key == "client-key-data":
            yield base64.b64decode(value).decode(errors="replace")


def _scalars(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, list):
        for item in node:
            yield from _scalars(item, key)
    elif isinstance(node, dict):
        for name, item in node.items():
            yield from _scalars(item, name)
