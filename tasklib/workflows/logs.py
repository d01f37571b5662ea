"""`kube.logs` prints the logs of a stack's pods."""

import math
import time
from collections import defaultdict
from functools import partial
from queue import SimpleQueue

from tasklib.deploy.selection import select_objects
from tasklib.deploy.session import Session, one_action
from tasklib.errors import AccessError, UsageError, first_few
from tasklib.events import Note, OutputLine, Warn
from tasklib.kube import pod_logs
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError, Forbidden, KubeError, is_transient
from tasklib.kube.pod_logs import Container, Follower, FoundLog, LogQuery, LogWithheld, PodFinder, PodSecrets
from tasklib.results import Result
from tasklib.runtime import Runtime
from tasklib.stack.secret_values import SecretValues
from tasklib.stack.state import StateStore

POLL_SECONDS = 1.0
SHOW_THEM = "--show-secrets prints them as they are."


@one_action("print the logs of the pods of {}")
def logs(
    session: Session,
    result: Result,
    selector: str | None = None,
    follow: bool = False,
    previous: bool = False,
    since: float | None = None,
    tail: int | None = None,
) -> None:
    """Prints the logs. `since` is in seconds, and `tail` counts the lines of each container."""
    runtime = session.runtime
    if follow and previous:
        raise UsageError(
            "The log of a container's previous run has ended.", "Leave out --follow or --previous."
        )
    state = session.state.require()
    session.check_cluster(writes=False)
    session.connect().log_in()
    places = defaultdict(set)
    for deployed in select_objects(state, session.connect().list_objects(), selector):
        if deployed.namespace:
            client = session.connect().client_for(deployed.provider)
            places[client, deployed.namespace].add((deployed.kind, deployed.name))
    finders = [PodFinder(*place, objects) for place, objects in places.items()]
    query: LogQuery = {"tailLines": tail, "sinceSeconds": None if since is None else max(1, math.ceil(since))}
    printer = LogPrinter(runtime, session.secret_values, session.state)
    if follow:
        _follow(finders, query, printer, runtime)
    found = [log for finder in finders for log in finder.list_containers(previous=previous)]
    if not found:
        verb = "restarted" if previous else "run"
        runtime.emit(Note(f"No container of {selector or session.target.name} has {verb}."))
    for log in found:
        if not printer.admit(log, previous=previous):
            continue
        try:
            for _, text in pod_logs.read(
                log.client, log.container, query | {"previous": str(previous).lower()}
            ):
                printer.show(log.container, text)
        except Forbidden:
            raise
        except ApiError as error:  # The pod has just gone, or its node has.
            runtime.emit(Warn(f"Cannot read the log of {log.container.pod}. {error.message}"))
    if printer.withheld:
        pods = first_few(sorted({container.pod for container in printer.withheld}))
        raise AccessError(f"Logs of {pods} are withheld, since they may hold secrets.", SHOW_THEM)


class LogPrinter:
    """Prints the lines of those containers whose secrets it can hide."""

    def __init__(self, runtime: Runtime, stack_secrets: SecretValues, state: StateStore) -> None:
        self.withheld: set[Container] = set()
        self._runtime, self._stack_secrets, self._state = runtime, stack_secrets, state
        self._pod_secrets: dict[Client, PodSecrets] = {}
        self._learn_stack_secrets()

    def refresh(self, *, has_new_pods: bool) -> None:
        """Has the pods' Secrets read again. New pods may come from an update, which has new secrets."""
        for pod_secrets in self._pod_secrets.values():
            pod_secrets.refresh()
        if has_new_pods and not self._runtime.redactor.shows_logs:
            self._state.forget()
            self._learn_stack_secrets()

    def admit(self, log: FoundLog, *, previous: bool = False) -> bool:
        """Learns the container's secrets, and returns whether its log may be shown. If not, it says why."""
        container = log.container
        pod_secrets = self._pod_secrets.setdefault(log.client, PodSecrets(log.client, self._runtime.redactor))
        try:
            pod_secrets.learn(log.pod, container.name, previous=previous)
        except LogWithheld as error:
            if container not in self.withheld:
                self._runtime.emit(Warn(f"{container.pod} {container.name}: {error.message}."))
            self.withheld.add(container)
            return False
        return True

    def show(self, container: Container, text: str) -> None:
        line = f"{container.pod} {container.name} | {self._runtime.redactor.hide_in_log(text)}"
        self._runtime.observer.emit(OutputLine(line))

    def _learn_stack_secrets(self) -> None:
        self._stack_secrets.register()
        if obstacle := self._runtime.redactor.find_obstacle():
            raise AccessError(
                f"The logs are withheld, since the stack's secrets cannot be read. {obstacle.message}",
                f"{SHOW_THEM} {obstacle.advice or ''}".strip(),
            )


def _follow(finders: list[PodFinder], query: LogQuery, printer: LogPrinter, runtime: Runtime) -> None:
    """Prints lines until it is interrupted. What starts later is shown from its first line.

    A line waits until the Secrets have been read after it arrived, since it may hold a value that is new.
    """
    followers: dict[Container, Follower] = {}
    arrived: SimpleQueue[tuple[FoundLog, str]] = SimpleQueue()
    waiting: list[tuple[FoundLog, str]] = []
    while True:
        try:
            pods = {container.uid for container in followers}
            found = [log for finder in finders for log in finder.list_containers(previous=False)]
            for log in found:
                if log.container not in followers:
                    keep = partial(_keep, arrived, log)
                    followers[log.container] = Follower(log.client, log.container, query, keep)
                followers[log.container].resume(is_running=log.is_running)
            waiting += [arrived.get() for _ in range(arrived.qsize())]
            printer.refresh(has_new_pods=not query and any(log.container.uid not in pods for log in found))
            current = {log.container: log for log, _ in waiting} | {log.container: log for log in found}
            admitted = {container for container, log in current.items() if printer.admit(log)}
        except KubeError as error:
            if query or not is_transient(error):
                raise
        else:
            for log, text in waiting:
                if log.container in admitted:
                    printer.show(log.container, text)
            waiting, query = [], {}
        time.sleep(POLL_SECONDS)
        runtime.cancellation.check()


def _keep(arrived: SimpleQueue[tuple[FoundLog, str]], log: FoundLog, text: str) -> None:
    arrived.put((log, text))
