"""Checks a stack's objects: which of them count, and what their findings mean for the exit code."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tasklib.advice.causes import troubles_of_findings
from tasklib.advice.remedies import remedy_for
from tasklib.config.stack import Stack
from tasklib.errors import AccessError, NotReady, first_few
from tasklib.events import Finding, Step, Warn
from tasklib.helm.left_claims import find_left
from tasklib.kube.client import Client
from tasklib.options import Options
from tasklib.pulumi.objects import DeployedObject, as_resource, deployed_releases
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.urn import type_of
from tasklib.readiness.verify import Checks, Subject, snapshot, verify
from tasklib.redaction import HIDDEN
from tasklib.results import Result
from tasklib.runtime import Runtime
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.secret_values import SecretValues
from tasklib.stack.state import StateStore


class Verifier:
    def __init__(
        self,
        state: StateStore,
        connect: Callable[[], Connection],
        encryption: Encryption,
        secret_values: SecretValues,
        options: Options,
        runtime: Runtime,
    ) -> None:
        self._state, self._connect, self._encryption = state, connect, encryption
        self._secret_values, self._options, self._runtime = secret_values, options, runtime
        self._stack = stack = state.target.stack
        #: Unlike the setting `timeout`, this also ends Pulumi's own wait.
        self.deadline = stack.deadline if options.timeout is None else options.timeout
        self.timeout = stack.timeout if self.deadline is None else self.deadline
        self.fail_after = stack.fail_after if options.fail_fast else math.inf

    def check(
        self, result: Result, *, only: Collection[str] | None = None, excused: Collection[str] = ()
    ) -> bool:
        """Waits for readiness, and returns whether every object could be looked at.

        With `only`, just these URNs may fail the run, and `ready:` is left out. Those in `excused` may not.
        """
        stack, options, connection = self._stack, self._options, self._connect()
        checks = None
        if stack.ready and only is None:
            namespace = stack.namespace or connection.find_namespace()
            checks = Checks(stack.ready, connection.default_client(), namespace, self._read_outputs)
        self._runtime.emit(Step("Checking readiness"))
        for selector, urns in self._match_ignored().items():
            if not urns:
                self._runtime.emit(
                    Warn(f"`ignore:` lists {selector!r}, which matches no resource of this stack.")
                )
        self._secret_values.register()
        # Without a cluster of its own, a stack's providers may lead where this machine cannot follow.
        subjects = self.list_subjects(
            connection.client_for if stack.cluster else connection.answering_client, only
        )
        subjects = [
            replace(subject, advisory="left alone") if subject.object.urn in excused else subject
            for subject in subjects
        ]
        result.readiness = verify(
            subjects,
            checks,
            self._runtime,
            timeout=self.timeout,
            settle=stack.settle if options.settle is None else options.settle,
            fail_after=self.fail_after,
            kinds=stack.kinds,
        )
        unseen = (
            set()
            if stack.cluster
            else set(connection.list_objects()) - {subject.object for subject in subjects}
        )
        result.readiness += [
            Finding(
                deployed.label,
                "unverified",
                "its provider's cluster cannot be reached from here",
                deployed.namespace,
                deployed.urn,
            )
            for deployed in sorted(unseen, key=lambda deployed: deployed.label)
        ]
        for subject in subjects:
            with suppress(AccessError):  # Whoever may not list claims cannot have made them.
                if subject.object.is_release and not subject.advisory:
                    result.readiness += find_left(subject.client, subject.object)
        if not all(finding.passes(options.strict) for finding in result.readiness):
            raise self.not_ready(result.readiness)
        return not unseen

    def diagnose(self) -> list[Finding]:
        """Looks once, after Pulumi has failed. Its error is the one that counts, so this raises none."""
        self._secret_values.register()
        try:
            return snapshot(self.list_subjects(self._connect().client_for), self._runtime, self._stack.kinds)
        except AccessError as error:
            self._runtime.emit(Warn(f"Could not look at the cluster for a diagnosis. {error.message}"))
            return []

    def list_subjects(
        self, client_for: Callable[[str], Client | None], only: Collection[str] | None = None
    ) -> list[Subject]:
        """Lists the objects and Helm releases, except those whose provider gives no client."""
        objects = [*self._connect().list_objects(), *deployed_releases(self._state.read())]
        clients = {provider: client_for(provider) for provider in {deployed.provider for deployed in objects}}
        ignored = set[str]().union(*self._match_ignored().values())
        subjects = []
        for deployed in objects:
            advisory = None
            if deployed.urn in ignored or (deployed.in_release and as_resource(deployed)["urn"] in ignored):
                advisory = "ignored"
            elif only is not None and deployed.urn not in only:
                advisory = "not targeted"
            if client := clients[deployed.provider]:
                subjects.append(Subject(client, deployed, advisory))
        return subjects

    def not_ready(self, findings: Sequence[Finding], *, stopped: bool = False) -> NotReady:
        """Makes the error for these findings. `stopped` says that we did not let Pulumi wait any longer."""
        failing = [finding for finding in findings if not finding.passes(self._options.strict)]
        failed = [finding for finding in failing if finding.status == "failed"]
        listed = first_few([finding.resource for finding in failed or failing])
        hint, commands = remedy_for(self._stack, troubles_of_findings(failing))
        if stopped:
            message = f"Stopped Pulumi, which was waiting for what keeps failing: {listed}."
            return NotReady(message, f"--no-fail-fast would wait regardless. {hint}", commands)
        if failed or any(finding.leftovers for finding in failing):
            return NotReady(f"Not ready: {listed}.", hint, commands)
        if any(finding.status == "progressing" for finding in failing):
            longer = Options(strict=self._options.strict, timeout=max(600, 2 * self.timeout))
            again = self._stack.argv("pulumi.verify", *longer.as_flags())
            return NotReady(f"Not ready: {listed}.", "It may only need more time.", [again])
        hint = (
            "Under --strict, what is suspended or shows no sign of health fails. See `kinds:` and `ignore:`."
        )
        return NotReady(f"Not ready: {listed}.", hint)

    def _read_outputs(self) -> Mapping[str, Any]:
        outputs = self._state.read().outputs()
        return self._encryption.decrypt_state().outputs(reveal=True) if HIDDEN in str(outputs) else outputs

    def _match_ignored(self) -> dict[str, set[str]]:
        """Gives the URNs that each selector of `ignore:` matches."""
        if not self._stack.ignore:
            return {}
        in_releases = [
            as_resource(deployed) for deployed in self._connect().list_objects() if deployed.in_release
        ]
        catalog = Catalog([*self._state.read().resources, *in_releases])
        return {
            selector: {match.urn for match in catalog.matches(selector)} for selector in self._stack.ignore
        }


def is_ignored(stack: Stack, deployed: DeployedObject) -> bool:
    """Serves an object that is new in this run, which `ignore:` could not be matched with beforehand."""
    own = {"urn": deployed.urn, "type": type_of(deployed.urn), "custom": True}
    if deployed.in_release:
        catalog = Catalog([own, as_resource(deployed)])
    else:
        catalog = Catalog([own | {"id": f"{deployed.namespace}/{deployed.name}"}])
    return any(catalog.matches(selector) for selector in stack.ignore)
