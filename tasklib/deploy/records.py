"""Reads a stack's record and history for a task that deploys nothing."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from tasklib import terminal
from tasklib.config.stack import Stack, StackRef
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, Interrupted, Refused, TasklibError
from tasklib.events import Silent, Warn
from tasklib.kube.client import Client
from tasklib.options import Options
from tasklib.releases.history import Release
from tasklib.releases.record import Entry, Record
from tasklib.runtime import Runtime
from tasklib.stack.config_map import TIMEOUT

#: A task whose answer needs no cluster waits this many seconds for a verdict, and then for a plugin to die.
PATIENCE, GRACE = 3.0, 0.3
#: Credential plugins open a browser to log in, which nobody expects of a task that needs no cluster.
NO_BROWSER = {"BROWSER": "false", "DISPLAY": "", "WAYLAND_DISPLAY": ""}


class SharedClient:
    """The user's client for one cluster. If that is down, only the first stack waits to find out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: Client | TasklibError | None = None

    def open(self, session: Session) -> Client:
        with self._lock:
            if self._found is None:
                try:
                    session.check_server()
                    self._found = session.connect().account.context.client()
                    self._found.get("/api", timeout=TIMEOUT)
                except (AccessError, Refused) as error:
                    self._found = error
        if isinstance(self._found, TasklibError):
            raise self._found
        return self._found


def look_up_record(session: Session, shared: SharedClient, *, follows_rename: bool = True) -> Record:
    if not session.releases.are_recorded:
        return Record()
    return session.releases.read_record_as_user(shared.open(session), follows_rename=follows_rename)


def find_last_releases(stacks: Sequence[Stack], runtime: Runtime) -> Mapping[StackRef, Entry | None]:
    """Gives each stack's last release where that is quickly known. It never fails, asks, or waits long."""
    clusters = {stack.cluster.name: SharedClient() for stack in stacks if stack.cluster}
    quiet = replace(runtime, observer=Silent(), environ={**runtime.environ, **NO_BROWSER})
    deadline, found, threads = time.monotonic() + PATIENCE, {}, []

    def look_up(session: Session, shared: SharedClient) -> None:
        with suppress(TasklibError, Interrupted, OSError), terminal.withheld(until=deadline):
            found[session.stack.ref] = look_up_record(session, shared, follows_rename=False).last

    with ExitStack() as sessions:
        for stack in stacks:
            if stack.cluster and not _may_start_sandbox(stack):
                session = sessions.enter_context(
                    Session(stack, Options(spans_clusters=len(clusters) > 1), quiet)
                )
                arguments = session, clusters[stack.cluster.name]
                threads.append(threading.Thread(target=look_up, args=arguments, daemon=True))
                threads[-1].start()
        for thread in threads:
            thread.join(max(0, deadline + GRACE - time.monotonic()))
    return dict(found)


def read_releases(session: Session) -> list[Release]:
    """Lists the releases, with the oldest first. Without the record they only lack their verdicts."""
    if not session.state.read().exists:
        return []
    try:
        record = look_up_record(session, SharedClient())
    except TasklibError as error:
        session.runtime.emit(Warn(f"The verdicts of {session.target.name} cannot be read. {error.message}"))
        record = Record()
    return session.releases.read_history(record)


def _may_start_sandbox(stack: Stack) -> bool:
    source = stack.cluster and stack.cluster.from_stack
    return bool(source and source.stack.cluster and source.stack.cluster.sandbox)
