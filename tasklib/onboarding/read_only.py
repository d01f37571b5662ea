"""Lets `init` and `doctor` look around without leaving a trace."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tasklib.events import Silent
from tasklib.pulumi.backends.logins import stand_in_home
from tasklib.runtime import Runtime
from tasklib.stack.credentials import secrets_in


@contextmanager
def read_only(runtime: Runtime) -> Iterator[Runtime]:
    """Gives a runtime that asks nobody and fills no cache, with the user's logins in a throw-away home."""
    runtime.redactor.add(secrets_in(runtime.environ))
    with tempfile.TemporaryDirectory(prefix="invoke-pulumi-") as scratch:
        moved = stand_in_home(runtime.environ, Path(scratch)) | {"TMPDIR": scratch}
        yield replace(runtime, observer=Silent(), environ={**runtime.environ, **moved}, dry=True)
