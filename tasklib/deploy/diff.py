"""Turns a preview into what a reviewer reads: each resource, its changed fields, and the effect."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tasklib.deploy.effects import find_effects
from tasklib.deploy.request import Request
from tasklib.deploy.restarts import list_restarts
from tasklib.events import Diff, Event, OutputLine, ResourceDiff, Warn
from tasklib.guards.interface import Facts
from tasklib.options import Options
from tasklib.pulumi.changes import Change, ChangeSet
from tasklib.pulumi.failures import text_of
from tasklib.pulumi.field_changes import SecretTest, find_changed_fields, find_changed_outputs
from tasklib.pulumi.state import STACK_TYPE, has_fixed_name, metadata_of
from tasklib.pulumi.urn import label_of, type_of
from tasklib.results import EngineResult
from tasklib.runtime import Runtime, once
from tasklib.stack.secret_values import SecretValues

#: Whoever passes one of these to Pulumi wants to see its own display.
DISPLAY_FLAGS = (
    *("json", "debug", "show-config", "show-sames", "show-reads", "show-secrets"),
    *("show-replacement-steps", "show-policy-remediations", "show-full-output"),
)
#: The provider ends a name that it generates with eight digits, which differ in each run.
GENERATED = re.compile(r"-[0-9a-f]{8}\b")


def describe_changes(
    facts: Facts, holds_secret: SecretTest = lambda text: False, restarted: Sequence[str] = ()
) -> Diff:
    """`restarted` are the labels of the workloads that the plan restarts."""
    changes = facts.changes
    generated = _find_generated_names(changes)
    resources = [
        _describe(_without_generated(change, generated), holds_secret)
        for change in sorted(changes.changing, key=lambda change: (label_of(change.urn), change.urn))
    ]
    stack = next((change for change in changes.by_urn.values() if change.new.get("type") == STACK_TYPE), None)
    if stack and stack.old and changes.is_complete and changes.outputs_changed:
        fields = find_changed_outputs(_without_generated(stack, generated), holds_secret)
        resources.append({"resource": "outputs", "urn": stack.urn, "op": "update", "fields": fields})
    return Diff(resources, find_effects(facts, restarted))


def is_preview_shown(request: Request, options: Options) -> bool:
    return not request.intent.writes or options.preview or request.question is not None


def shows_pulumis_own(request: Request, options: Options) -> bool:
    """Whether a preview that is shown is shown as Pulumi prints it."""
    return options.verbose or not request.intent.deletes or any(map(request.arguments.is_on, DISPLAY_FLAGS))


def list_messages(events: Sequence[Mapping[str, Any]]) -> Iterator[Event]:
    """Gives what the program, its providers and its policies have said, for a preview that was kept quiet."""
    for event in events:
        message, urn = text_of(event), event.get("urn") or event.get("resourceUrn")
        about = f"{label_of(urn)}: " if urn and type_of(urn) != STACK_TYPE else ""
        if not message or event.get("ephemeral"):
            continue
        if event.get("enforcementLevel") == "advisory":
            yield Warn(f"{about}{message} (policy {event['policyPackName']}/{event['policyName']})")
        elif event.get("severity") == "warning":
            yield Warn(about + message)
        elif event.get("severity") in ("info", "info#err"):
            yield from map(OutputLine, (about + message).splitlines())


class DiffPresenter:
    """Puts each preview into the result, and shows it unless it is the one that was shown before."""

    def __init__(
        self,
        request: Request,
        options: Options,
        secret_values: SecretValues,
        runtime: Runtime,
        result: EngineResult,
    ) -> None:
        self._request, self._options, self._secret_values = request, options, secret_values
        self._runtime, self._result = runtime, result
        self._shown: Diff | None = None

    def present(self, facts: Facts, *, reaches_cluster: bool) -> None:
        if not (facts.intent.deletes and facts.changes.by_urn):
            return
        is_shown = is_preview_shown(self._request, self._options)
        # Finding these reads the cluster. A run that shows no preview has them among its actions.
        restarted = list_restarts(facts) if is_shown and reaches_cluster and facts.intent.runs_program else []
        diff = describe_changes(facts, self._holds_secret, restarted)
        self._result.diff, self._result.effects = diff.resources, diff.effects
        if is_shown and diff != self._shown:
            self._shown = diff
            has_been_seen = shows_pulumis_own(self._request, self._options)
            self._runtime.emit(replace(diff, resources=[]) if has_been_seen else diff)

    def _holds_secret(self, text: str) -> bool:
        """Any text may hold one while some of the stack's secrets cannot be read."""
        return not self._learn_secrets() or self._runtime.redactor.hide(text) != text

    @once
    def _learn_secrets(self) -> bool:
        """This takes a process, so it waits for a value that needs it."""
        self._secret_values.register()
        return self._runtime.redactor.find_obstacle() is None


def _describe(change: Change, holds_secret: SecretTest) -> ResourceDiff:
    fields = find_changed_fields(change, holds_secret)
    if change.op == "replace" and _has_generated_name(change.old) and _has_generated_name(change.new):
        fields = [field for field in fields if field["path"] not in ("metadata.name", "name")]
    described: ResourceDiff = {
        "resource": label_of(change.urn),
        "urn": change.urn,
        "op": change.op,
        "fields": fields,
    }
    if change.reason:
        described["reason"] = change.reason
    return described


def _has_generated_name(resource: Mapping[str, Any]) -> bool:
    return str(resource.get("type")).startswith("kubernetes:") and not has_fixed_name(resource)


def _find_generated_names(changes: ChangeSet) -> set[str]:
    made = (change.new for change in changes.changing if change.op in ("create", "replace"))
    return {str(metadata_of(resource).get("name")) for resource in made if _has_generated_name(resource)}


def _without_generated(change: Change, names: set[str]) -> Change:
    """The update will generate other names than its preview has, so those would only mislead."""
    endings = {name[-9:] for name in names}

    def cleaned(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        if isinstance(value, str) and endings:
            return GENERATED.sub(lambda found: "-(new)" if found[0] in endings else found[0], value)
        return value

    return replace(change, new=cleaned(change.new))
