"""`pulumi.diff`, `.destroy`, `.refresh` and `.drift` take the same way as a deploy, with another request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tasklib.advice.remedies import FORCE
from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import Question, question_for
from tasklib.deploy.request import resolve
from tasklib.deploy.session import Session
from tasklib.deploy.verify import has_expired
from tasklib.errors import UP, AccessError, ChangesFound, Refused, UsageError, counted
from tasklib.events import Note
from tasklib.guards import backend
from tasklib.guards.interface import DESTROY, DRIFT, PREVIEW, REFRESH
from tasklib.helm.manifests import BOOKKEEPING
from tasklib.helm.releases import HelmRelease, is_autoscaled
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import type_of
from tasklib.results import ChangedResource, DriftResult, EngineResult
from tasklib.stack.account import report_roles_left


def diff(session: Session, result: EngineResult, keep_stack: bool = True) -> None:
    saved = session.options.save_plan
    if saved and not saved.absolute().parent.is_dir():
        raise UsageError(f"The plan cannot be saved: there is no folder {saved.parent}.")
    request = resolve(session.target, session.options, "diff", "preview", PREVIEW)
    deployment = Deployment(session, replace(request, keeps_stack=keep_stack), result)
    session.runtime.carry_out(deployment.as_action())
    if session.options.exit_code and (result.changes or result.outputs_changed):
        raise ChangesFound("There are changes to apply.", "Apply them if they are right.", [[UP]])


def destroy(session: Session, result: EngineResult) -> None:
    target, options, runtime = session.target, session.options, session.runtime
    request = resolve(target, options, "destroy", "destroy", DESTROY)
    if options.remove and (options.target or options.exclude or not request.arguments.is_whole):
        raise UsageError("--remove needs the whole stack destroyed.", "Leave out --target and --exclude.")
    question = question_for(
        target, options, runtime, f"Destroy these resources of {target.name}?", always=True
    )
    if question and target.stack.protected:
        question = Question(f"{target.name} is protected. Type its name to destroy it:", target.name)
    destroying = Deployment(session, replace(request, question=question), result).as_action()

    def destroy_if_there() -> None:
        if session.state.read().exists:
            destroying.run()
        else:
            session.check(DESTROY, [backend.GUARD])  # It may exist in another backend.
            runtime.emit(Note(f"{target.name} does not exist, so there is nothing to destroy."))
            if options.remove and target.manages_kubeconfig:
                with suppress(AccessError, Refused):  # With no stack, the cluster may well be gone too.
                    session.check_server()
                    report_roles_left(target.stack, session.connect().account, runtime)

    runtime.carry_out(replace(destroying, run=destroy_if_there))


def refresh(session: Session, result: EngineResult) -> None:
    """Writes what the cluster holds into state."""
    question = question_for(session.target, session.options, session.runtime, "Refresh its state?")
    request = resolve(session.target, session.options, "refresh", "refresh", REFRESH, question)
    session.runtime.carry_out(Deployment(session, request, result).as_action())


def drift(session: Session, result: DriftResult) -> None:
    """Only reports what a refresh would find, and what has changed in the objects of Helm releases."""
    deployment = Deployment(
        session, resolve(session.target, session.options, "drift", "refresh", DRIFT), result
    )
    session.runtime.carry_out(deployment.as_action())
    if deployment.facts is None:
        return
    own = list(_drift_in_resources(deployment.facts.changes))
    pruned = session.verifier.list_pruned()
    result.resources = result.drift = [*own, *_drift_in_releases(deployment.facts.broken_releases), *pruned]
    result.changes = dict(Counter(row["op"] for row in result.drift))
    if pruned:
        raise session.verifier.no_effect(pruned)
    if result.drift:
        message = f"{counted(len(result.drift), 'resource')} changed outside Pulumi."
        raise ChangesFound(message, *_remedy(own, deployment.facts.changes))


def _drift_in_resources(changes: ChangeSet) -> Iterator[ChangedResource]:
    for row in changes.as_rows():
        fields = [field for field in row["fields"] if not BOOKKEEPING.match(field)]
        if fields or (row["op"] == "delete" and not has_expired(changes.by_urn[row["urn"]])):
            yield {**row, "fields": fields}


def _drift_in_releases(releases: Sequence[HelmRelease]) -> Iterator[ChangedResource]:
    for release in releases:
        changes = [(drift.manifest.label, drift.fields) for drift in release.drift]
        if release.bad:
            changes.append((release.deployed.label, ("status",)))
        elif release.has_unknown_revision:
            changes.append((release.deployed.label, ("revision",)))
        for label, fields in changes:
            op = "update" if fields else "delete"
            yield ChangedResource(
                resource=label, urn=release.deployed.urn, op=op, fields=[*fields], failed=False
            )


def _remedy(drifted: Sequence[ChangedResource], changes: ChangeSet) -> tuple[str, list[list[str]]]:
    """Gives advice and commands for drift. Whoever changed a field owns it, until Pulumi forces it back."""
    targets = []
    for row in drifted:
        token = type_of(row["urn"])
        if "spec.replicas" in row["fields"] and is_autoscaled(changes.by_urn[row["urn"]].new.get("outputs")):
            return f"An autoscaler scales {row['resource']}, so leave `replicas` out of the program.", []
        if row["fields"] and token.startswith("kubernetes:") and token != RELEASE_TYPE:
            targets += ["--target", row["urn"]]
    forced = [["env", FORCE, UP, "--refresh", *targets]] if targets else []
    return "An update puts the program's values back.", [*forced, [UP, "--refresh"]]
