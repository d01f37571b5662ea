"""Checks a stack's objects: which count, what was declared of them, and what their findings mean."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tasklib.advice.causes import Cause, Trouble, headline_of, troubles_of_findings
from tasklib.advice.next_steps import longer_than
from tasklib.advice.remedies import remedy_for
from tasklib.config.stack import Stack
from tasklib.config.values import format_duration
from tasklib.errors import AGAIN, AccessError, ChangesFound, NotReady, PulumiError, TasklibError, first_few
from tasklib.events import Finding, Step, Warn
from tasklib.helm.records import list_release_objects
from tasklib.helm.upgrades import find_left
from tasklib.kube.client import Client
from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, at, group_of, mapping
from tasklib.options import Options
from tasklib.pulumi.changes import Change, EventLog
from tasklib.pulumi.failures import shortened
from tasklib.pulumi.objects import DeployedObject, ObjectKey, as_resource, deployed_objects, deployed_releases
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import State, inputs_of
from tasklib.pulumi.urn import label_of, type_of
from tasklib.readiness.diagnosis.declared import Declaration, ask_unknown_fields
from tasklib.readiness.verify import Checks, Subject, await_gone, snapshot, verify
from tasklib.redaction import HIDDEN
from tasklib.results import ChangedResource, Result
from tasklib.runtime import Runtime
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.secret_values import SecretValues
from tasklib.stack.state import StateStore

#: Once a deletion has taken this many seconds, we say what holds it up.
SLOW_DELETION = 30.0

Bodies = Mapping[ObjectKey, Fields]


class Overdue(NotReady):
    """We have stopped Pulumi, because it had waited until the deadline."""

    #: These are the resources that it was waiting for.
    urns: Collection[str] = ()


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
        # Without a cluster of its own, a stack's providers may lead where this machine cannot follow.
        client_for = connection.client_for if stack.cluster else connection.answering_client
        subjects = [
            replace(subject, advisory="left alone") if subject.object.urn in excused else subject
            for subject in self.list_subjects(client_for, only)
        ]
        result.readiness = self.wait_for(subjects, checks)
        seen = {subject.object for subject in subjects}
        unseen = set() if stack.cluster else set(connection.list_objects()) - seen
        for deployed in sorted(unseen, key=lambda deployed: deployed.label):
            why = "its provider's cluster cannot be reached from here"
            result.readiness.append(
                Finding(deployed.label, "unverified", why, deployed.namespace, deployed.urn)
            )
        for subject in subjects:
            with suppress(AccessError):  # Whoever may not list claims cannot have made them.
                if subject.object.is_release and not subject.advisory:
                    result.readiness += find_left(subject.client, subject.object)
        if not all(finding.passes(options.strict) for finding in result.readiness):
            raise self.not_ready(result.readiness)
        return not unseen

    def wait_for(self, subjects: Sequence[Subject], checks: Checks | None) -> list[Finding]:
        """Waits for as long as the settings and flags say, and returns a finding for each."""
        stack, options = self._stack, self._options
        settle = stack.settle if options.settle is None else options.settle
        self._secret_values.register()
        return verify(
            subjects,
            checks,
            self._runtime,
            timeout=self.timeout,
            settle=settle,
            fail_after=self.fail_after,
            kinds=stack.kinds,
        )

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
        declarations, subjects = Declarations(self._state.read(), self._encryption), []
        for deployed in objects:
            advisory = None
            if deployed.urn in ignored or (deployed.in_release and as_resource(deployed)["urn"] in ignored):
                advisory = "ignored"
            elif only is not None and deployed.urn not in only:
                advisory = "not targeted"
            if client := clients[deployed.provider]:
                subjects.append(Subject(client, deployed, advisory, declarations.of(deployed, client)))
        return subjects

    def not_ready(self, findings: Sequence[Finding], *, stopped: bool = False) -> NotReady:
        """Makes the error for these findings. `stopped` says that we did not let Pulumi wait any longer."""
        failing = [finding for finding in findings if not finding.passes(self._options.strict)]
        message = headline_of(failing or findings, self._runtime.redactor)
        troubles = list(troubles_of_findings(failing))
        hint, commands = remedy_for(self._stack, troubles)
        if stopped:
            why = "Stopped Pulumi, since this keeps failing; --no-fail-fast would wait regardless."
            return NotReady(message, f"{why} {hint}".strip(), commands)
        if troubles:
            return NotReady(message, hint, commands)
        if any(finding.status == "progressing" for finding in failing):
            longer = Options(strict=self._options.strict, timeout=longer_than(self.timeout))
            again = self._stack.argv("pulumi.verify", *longer.as_flags())
            return NotReady(message, "It may only need more time.", [again])
        return NotReady(
            message, "Under --strict, what is suspended or in doubt fails. See `kinds:` and `ignore:`."
        )

    def overdue(self, urns: Collection[str]) -> Overdue:
        """Makes the error for a deadline that has passed. `name_cause` then says what was not ready."""
        waited = f"Stopped Pulumi after it had waited {format_duration(self.timeout)}"
        again = [AGAIN, *Options(timeout=longer_than(self.timeout)).as_flags()]
        message = f"{waited} for {first_few([label_of(urn) for urn in urns])}."
        error = Overdue(message, "It may only need more time.", [again])
        error.urns = urns
        return error

    def name_cause(self, error: TasklibError, findings: Sequence[Finding], log: EventLog) -> None:
        """Rewrites the error of an update whose wait has failed, with what the cluster shows of the cause."""
        if isinstance(error, Overdue):
            awaited = error.urns
        else:
            awaited = log.diagnostics.list_failed_waits() if isinstance(error, PulumiError) else ()
        failing = [finding for finding in findings if finding.urn in awaited and not finding.passes()]
        if not failing:
            return
        if isinstance(error, Overdue):
            if troubles := list(troubles_of_findings(failing)):
                error.advice, error.commands = remedy_for(self._stack, troubles)
            error.advice = f"{error.message} {error.advice}"
        error.message = headline_of(failing, self._runtime.redactor)

    def await_gone(self, subjects: Sequence[Subject], timeout: float) -> list[Finding]:
        """Waits until the objects are gone, and says early on what holds them up."""
        findings = await_gone(subjects, self._runtime, timeout=min(timeout, SLOW_DELETION))
        if timeout <= SLOW_DELETION or all(finding.passes() for finding in findings):
            return findings
        self.warn_of_held(subjects, findings)
        return await_gone(subjects, self._runtime, timeout=timeout - SLOW_DELETION)

    def warn_of_held(self, subjects: Sequence[Subject], findings: Sequence[Finding]) -> None:
        """Says what holds each object. That is no error yet, since a finalizer may take many minutes."""
        for subject, finding in zip(subjects, findings, strict=True):
            if finding.cause == "deleting":
                self._runtime.emit(
                    Warn(f"{finding.resource}: {finding.message}", self._way_on(subject, finding))
                )

    def not_gone(self, subjects: Sequence[Subject], findings: Sequence[Finding]) -> NotReady:
        """Makes the error for objects that are still there. There is a finding for each subject."""
        held = [pair for pair in zip(subjects, findings, strict=True) if not pair[1].passes()]
        ways = [self._way_on(subject, finding) for subject, finding in held if finding.cause == "deleting"]
        message = headline_of([finding for _, finding in held], self._runtime.redactor)
        # An uninstall that gives up drops Helm's record all the same, and Pulumi then fails for want of it.
        how = ", with --refresh" if any(subject.object.in_release for subject, _ in held) else ""
        return NotReady(message, "\n".join([*list(dict.fromkeys(ways))[:3], f"Then destroy again{how}."]))

    def list_pruned(self) -> list[ChangedResource]:
        if self._stack.cluster is None:
            return []
        subjects = self.list_subjects(self._connect().client_in_flight)
        return list(list_pruned([subject for subject in subjects if not subject.advisory]))

    def no_effect(self, pruned: Sequence[ChangedResource]) -> ChangesFound:
        first = pruned[0]
        troubles = [Trouble(Cause.UNKNOWN_FIELD, row["resource"]) for row in pruned]
        message = (
            f"{first['resource']}: {first_few(first['fields'])} has no effect: its CRD has no such field"
        )
        return ChangesFound(shortened(message, self._runtime.redactor), *remedy_for(self._stack, troubles))

    def _way_on(self, subject: Subject, finding: Finding) -> str:
        """Says how to get past a finalizer. A person has to choose that, as it may leave cloud resources."""
        if not finding.kubectl:
            return "It goes once what it holds, and what uses it, has gone."
        account = self._connect().account
        is_own = subject.client.endpoint.server == account.context.endpoint.server
        kubectl = account.kubectl() if is_own else ["kubectl", "--context", "ITS-CONTEXT"]
        return (
            "The controller that set a finalizer removes it, so check that it runs. If it is gone for good, "
            f"this skips its clean-up: {shlex.join([*kubectl, *finding.kubectl])}"
        )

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
    """Tells whether `ignore:` matches an object that is new in this run, and so is not in state yet."""
    own = {"urn": deployed.urn, "type": type_of(deployed.urn), "custom": True}
    if deployed.in_release:
        catalog = Catalog([own, as_resource(deployed)])
    else:
        catalog = Catalog([own | {"id": f"{deployed.namespace}/{deployed.name}"}])
    return any(catalog.matches(selector) for selector in stack.ignore)


class Declarations:
    """Decrypts state, and reads Helm's records, only if a declaration is asked for the whole object."""

    def __init__(self, state: State, encryption: Encryption) -> None:
        self._encryption = encryption
        self._resources = {resource["urn"]: resource for resource in state.resources}
        self._releases = {release.urn: release for release in deployed_releases(state)}
        self._decrypt = cache(self._export_secrets)
        self._readers: dict[str, Callable[[], Bodies]] = {}

    def of(self, deployed: DeployedObject, client: Client) -> Declaration | None:
        """Gives None for an object that the stack only reads or patches."""
        if deployed.external or deployed.is_release or deployed.is_patch:
            return None
        if deployed.in_release:
            read = cache(partial(_read_manifest, client, self._releases[deployed.urn]))
            return Declaration({}, self._readers.setdefault(deployed.urn, read), deployed.key)
        resource = self._resources[deployed.urn]
        read = cache(partial(self._reveal, deployed.provider))
        reader = self._readers.setdefault(deployed.provider, read)
        return Declaration(inputs_of(resource), reader, deployed.key, resource.get("ignoreChanges") or ())

    def _export_secrets(self) -> State:
        with suppress(TasklibError):  # Verifying needs no passphrase.
            return self._encryption.open(may_ask=False).export(show_secrets=True)
        return State({})

    def _reveal(self, provider: str) -> Bodies:
        state = self._decrypt()
        inputs = {resource["urn"]: inputs_of(resource) for resource in state.resources}
        own = (found for found in deployed_objects(state) if found.provider == provider)
        return {
            found.key: inputs[found.urn]
            for found in own
            if found.uid and not found.external and not found.is_patch
        }


def list_pruned(subjects: Sequence[Subject]) -> Iterator[ChangedResource]:
    """Lists the custom resources that are declared with a field which their CRD does not have."""
    for subject in subjects:
        deployed, declaration, client = subject.object, subject.declaration, subject.client
        if declaration is None or group_of(deployed.api_version) in BUILT_IN_GROUPS:
            continue
        resource = client.discovery.by_kind(deployed.api_version, deployed.kind)
        live = client.find(resource.path(deployed.namespace, deployed.name)) if resource else {}
        declared = declaration.inputs or declaration.read_all().get(declaration.key, {})
        if resource and live and (fields := ask_unknown_fields(client, resource, live, declared)):
            yield ChangedResource(
                resource=deployed.label, urn=deployed.urn, op="pruned", fields=fields, failed=False
            )


def has_expired(change: Change) -> bool:
    """Whether the change is that a Job has gone which its TTL was meant to remove."""
    job = mapping(change.old, "outputs")
    is_job = type_of(change.urn) == "kubernetes:batch/v1:Job"
    return is_job and change.op == "delete" and at(job, "spec", "ttlSecondsAfterFinished") is not None


def _read_manifest(client: Client, release: DeployedObject) -> Bodies:
    with suppress(TasklibError):  # The release's own finding says what is wrong.
        return {deployed.key: deployed.recorded for deployed in list_release_objects(client, release)}
    return {}
