"""`stacks.status` shows what runs where, and whether it is ready now.

A Pulumi process for each stack would take most of the time. So each backend is asked once when its stacks
were last written, and state is read only for those whose record in the cluster is not of that time.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.records import SharedClient
from tasklib.deploy.session import Session
from tasklib.deploy.verification import list_subjects
from tasklib.errors import TasklibError
from tasklib.events import Silent, Warn
from tasklib.results import Result
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden
from tasklib.options import Options
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.verify import Subject, snapshot
from tasklib.redaction import Redactor
from tasklib.releases.record import Record
from tasklib.runtime import Runtime
from tasklib.stages.deployed import READERS
from tasklib.stages.inventory import find_stacks

FIELDS = ("stack", "deployed", "version", "time", "by", "commit", "verdict", "ready", "not_ready", "error")
#: Pulumi Cloud gives the time of an update in whole seconds.
SLACK = timedelta(seconds=1)


def show_status(workspace: Workspace, stage: str | None = None, runtime: Runtime | None = None) -> Result:
    runtime = runtime or Runtime()
    with runtime.recording("stacks.status") as result:
        stacks = find_stacks(workspace, stage, runtime)
        survey = StatusTable(stacks, runtime)
        with ThreadPoolExecutor(READERS) as pool:
            rows = result.details["stacks"] = list(pool.map(survey.make_row, stacks))
        for message, hint in dict.fromkeys(tuple(each["error"].values()) for each in rows if each["error"]):
            runtime.emit(Warn(message, hint))
    return result


class Listing:
    """When each stack of one backend was last written. Only the first stack that needs it asks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock = runtime, threading.Lock()
        self._is_read = False
        self._times: dict[str, str | None] | None = None

    def agrees_with(self, session: Session, state_time: str) -> bool:
        """Whoever is on call may have the cluster but not the backend, and then the record has to do."""
        with self._lock:
            if not self._is_read:
                self._is_read, self._times = True, self._read(session)
        return self._times is None or is_same_time(self._times.get(session.target.name), state_time)

    def _read(self, session: Session) -> dict[str, str | None] | None:
        arguments = ("stack", "ls", "--all", "--json", "--fully-qualify-stack-names")
        try:
            listed = "[]" if session.target.backend.is_blank() else session.cli.open().ask(*arguments)
        except TasklibError as error:
            text = f"What plain Pulumi has deployed from {session.target.backend.label} may not be shown."
            self._runtime.emit(Warn(session.runtime.redactor.hide(f"{text} {error.message}")))
            return None
        return {each["name"]: each.get("lastUpdate") for each in json.loads(listed)}


class StatusTable:
    def __init__(self, stacks: list[Stack], runtime: Runtime) -> None:
        self._runtime = runtime
        self._clusters = {each.cluster.name: SharedClient() for each in stacks if each.cluster}
        self._listings: dict[str, Listing] = {}

    def make_row(self, stack: Stack) -> dict[str, Any]:
        row: dict[str, Any] = {"project": stack.project, "stage": stack.stage, **dict.fromkeys(FIELDS)}
        if self._runtime.would(f"read the record of {stack.ref}, and look at its objects"):
            return row
        # Nobody is asked for a passphrase, and nothing that a workload says is shown.
        quiet = replace(self._runtime, observer=Silent(), redactor=Redactor())
        try:
            with Session(stack, Options(spans_clusters=len(self._clusters) > 1), quiet) as session:
                row["stack"] = session.target.name
                if stack.cluster is None:
                    _add_from_backend(row, session, Record())
                    return row
                try:
                    self._fill_in(row, session, self._clusters[stack.cluster.name].open(session))
                except Forbidden:  # The user may only be allowed to act as the stack's account.
                    self._fill_in(row, session, session.connect().default_client())
        except TasklibError as error:
            hide = quiet.redactor.hide
            row["error"] = {"message": hide(error.message), "hint": error.hint and hide(error.hint)}
        return row

    def _fill_in(self, row: dict[str, Any], session: Session, client: Client) -> None:
        record = session.releases.open_store(client).read() if session.releases.are_recorded else Record()
        listing = self._listings.setdefault(session.target.backend.identity, Listing(self._runtime))
        last, run, objects = record.last, record.last_run, None
        is_intact = last and run and run.checksum == run.find_checksum(last.version)
        if last and run and is_intact and listing.agrees_with(session, run.state_time):
            row |= {"deployed": True, **last.model_dump(mode="json", include=set(FIELDS))}
            objects = run.objects
        else:
            _add_from_backend(row, session, record)
        if row["deployed"]:
            subjects = [Subject(client, DeployedObject("", "", *each)) for each in objects or ()]
            subjects = _list_from_state(session, client) if objects is None else subjects
            findings = snapshot(subjects, session.runtime, session.stack.kinds)
            failing = [each.resource for each in findings if not each.passes()]
            row |= {"ready": not failing, "not_ready": failing}


def is_same_time(listed: str | None, recorded: str) -> bool:
    try:
        return abs(datetime.fromisoformat(listed or "") - datetime.fromisoformat(recorded)) <= SLACK
    except (ValueError, TypeError):  # An update is running, or the record's text is no time.
        return False


def _add_from_backend(row: dict[str, Any], session: Session, record: Record) -> None:
    row["deployed"] = bool(session.state.read().resources)
    if row["deployed"] and (last := session.releases.read_latest(record)):
        row |= {"version": session.releases.version_of(last), "time": last.time, "by": last.stamp.by}
        row |= {"commit": last.commit, "verdict": last.verdict}


def _list_from_state(session: Session, client: Client) -> list[Subject]:
    connection = session.connect()
    return list_subjects(
        session, lambda provider: client if connection.is_ours(provider) else connection.client_for(provider)
    )
