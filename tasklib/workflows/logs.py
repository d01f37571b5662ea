"""`kube.logs` prints the logs of a stack's pods."""

import math
import time
from collections import defaultdict
from functools import partial

from tasklib.deploy.selection import select_objects
from tasklib.deploy.session import Session, one_action
from tasklib.errors import UsageError
from tasklib.events import Note, OutputLine, Warn
from tasklib.kube import pod_logs
from tasklib.kube.errors import ApiError, Forbidden, KubeError, is_transient
from tasklib.kube.pod_logs import Container, Follower, LogQuery, PodFinder
from tasklib.results import Result
from tasklib.runtime import Runtime

POLL_SECONDS = 1.0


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
    """`since` is in seconds, and `tail` counts the lines of each container."""
    runtime = session.runtime
    if follow and previous:
        raise UsageError(
            "The log of a container's previous run has ended.", "Leave out --follow or --previous."
        )
    state = session.state.require()
    session.check_cluster(writes=False)
    session.connect().log_in()
    session.secret_values.register_with_config()
    places = defaultdict(set)
    for deployed in select_objects(state, session.connect().list_objects(), selector):
        if deployed.namespace:
            client = session.connect().client_for(deployed.provider)
            places[client, deployed.namespace].add((deployed.kind, deployed.name))
    finders = [PodFinder(*place, objects) for place, objects in places.items()]
    query: LogQuery = {"tailLines": tail, "sinceSeconds": None if since is None else max(1, math.ceil(since))}
    if follow:
        _follow(finders, query, runtime)
    found = [
        (finder.client, container)
        for finder in finders
        for container, _ in finder.list_containers(previous=previous)
    ]
    if not found:
        runtime.emit(
            Note(
                f"No container of {selector or session.target.name} has {'restarted' if previous else 'run'}."
            )
        )
    for client, container in found:
        try:
            for _, text in pod_logs.read(client, container, query | {"previous": str(previous).lower()}):
                _show(runtime, container, text)
        except Forbidden:
            raise
        except ApiError as error:  # The pod has just gone, or its node has.
            runtime.emit(Warn(f"Cannot read the log of {container.pod}. {error.message}"))


def _follow(finders: list[PodFinder], query: LogQuery, runtime: Runtime) -> None:
    """Ends only when it is interrupted. What starts later is shown from its first line."""
    followers: dict[Container, Follower] = {}
    while True:
        try:
            found = [
                (finder, *listed) for finder in finders for listed in finder.list_containers(previous=False)
            ]
        except KubeError as error:
            if query or not is_transient(error):
                raise
            found = []
        for finder, container, is_running in found:
            if container not in followers:
                followers[container] = Follower(
                    finder.client, container, query, partial(_show, runtime, container)
                )
            followers[container].resume(is_running=is_running)
        query = {}
        time.sleep(POLL_SECONDS)
        runtime.cancellation.check()


def _show(runtime: Runtime, container: Container, text: str) -> None:
    runtime.emit(OutputLine(f"{container.pod} {container.name} | {text}"))
