"""Chooses the next step for objects that are not ready. Some stay so after their cause is mended."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tasklib.deploy.remedies import DISPOSABLE, IMMUTABLE, KUBECTL, Remedy, combined
from tasklib.deploy.session import Session
from tasklib.errors import AGAIN, UP, AccessError, NotReady, PulumiError, TasklibError, first_few
from tasklib.events import Finding
from tasklib.kube.client import Client
from tasklib.options import Options
from tasklib.pulumi.objects import RELEASE_TYPE
from tasklib.pulumi.state import provider_urn
from tasklib.pulumi.urn import type_of
from tasklib.readiness.diagnosis.causes import CLAIMS, is_unused

#: These do their work once, so one that has failed stays failed until it is made anew.
RUN_ONCE = ("Job/", "Pod/")
#: Helm says this of each object that the API server would not change.
UNPATCHED = re.compile(r'cannot patch "([^"]+)" with kind (\w+): (.*?)(?= && |$)', re.MULTILINE)


def not_ready(session: Session, findings: Sequence[Finding], *, stopped: bool = False) -> NotReady:
    failing = [finding for finding in findings if not finding.passes(session.options.strict)]
    listed = first_few([each.resource for each in [f for f in failing if f.status == "failed"] or failing])
    hint, commands = combined(list(remedies_for(failing)))
    if stopped:
        message = f"Stopped Pulumi, which was waiting for what keeps failing: {listed}."
        return NotReady(message, f"--no-fail-fast would wait regardless. {hint}", commands)
    if any(each.status == "failed" or each.leftovers for each in failing):
        return NotReady(f"Not ready: {listed}.", hint, commands)
    if any(each.status == "progressing" for each in failing):
        longer = replace(Options(strict=session.options.strict), timeout=max(600, 2 * session.timeout))
        verify = session.stack.argv("pulumi.verify", *longer.as_flags())
        return NotReady(f"Not ready: {listed}.", "It may only need more time.", [verify])
    hint = "Under --strict, what is suspended or shows no sign of health fails. See `kinds:` and `ignore:`."
    return NotReady(f"Not ready: {listed}.", hint)


def advise(session: Session, error: TasklibError, findings: Sequence[Finding]) -> None:
    """What the cluster shows may improve on an error that has no advice, or only that of trying again."""
    is_open = not error.hint or error.commands in ([[AGAIN]], [[UP]])
    if is_open and isinstance(error, PulumiError | NotReady):
        found = list(remedies_for_upgrade(error.message, findings, partial(_list_unused_claims, session)))
        if not found and any(
            each.leftovers or _has_failed_work(each) for each in findings if not each.passes()
        ):
            found = list(remedies_for(findings))
        if found:
            why, error.commands = combined(found)
            error.hint = f"{error.hint or ''} {why}".lstrip()
    error.commands = _with_kubectl(session, error.commands)


def remedies_for(findings: Sequence[Finding]) -> Iterator[Remedy]:
    for each in (each for each in findings if not each.passes()):
        if each.message.startswith("missing"):
            yield Remedy("A refresh lets Pulumi see what is missing.", [], ("--refresh",))
        elif each.urn and each.message.startswith("being deleted"):
            yield Remedy(f"Once {each.resource} is gone, a refresh lets Pulumi see that.", [], ("--refresh",))
        elif each.leftovers:
            why = (
                f"Once its cause is mended, {each.resource} still needs {first_few(each.leftovers)} deleted."
            )
            # They are made again at once, and kubectl may then wait for ever for their namesakes to go.
            yield Remedy(f"{why} No volume goes with that.", [_delete(each, *each.leftovers, "--wait=false")])
        elif _has_failed_work(each):
            kind = each.resource.partition("/")[0]
            why = f"Mend the cause above. A failed {kind} runs again only if it is made anew."
            if _is_in_release(each):  # Its objects cannot be replaced one by one.
                yield Remedy(why, [_delete(each, each.resource.lower())], ("--refresh",))
            else:
                yield Remedy(why, [], ("--replace", str(each.urn)))
        elif each.status == "failed":
            yield Remedy("Mend the cause above.", [])


def remedies_for_upgrade(
    said: str, findings: Sequence[Finding], list_unused_claims: Callable[[Finding], Collection[str]]
) -> Iterator[Remedy]:
    """Helm never replaces an object, so a change to an immutable field fails every upgrade."""
    refused = {f"{kind}/{name}" for name, kind, why in UNPATCHED.findall(said) if re.search(IMMUTABLE, why)}
    found = [each for each in findings if each.resource in refused and _is_in_release(each)]
    for each in found:
        kind, _, name = each.resource.partition("/")
        why, itself = f"Kubernetes cannot make this change to {each.resource} in place", each.resource.lower()
        if sum(other.resource == each.resource for other in found) > 1:
            yield Remedy(f"{why}. Of those with that name, delete the one that has changed, if it may go.")
        elif kind in DISPOSABLE or (kind == CLAIMS.kind and name in list_unused_claims(each)):
            yield Remedy(f"{why}, so it has to be made anew.", [_delete(each, itself)])
        elif kind == "StatefulSet":
            named = map(re.compile(rf".+-({re.escape(name)}-\d+)").fullmatch, list_unused_claims(each))
            waiting = [word for one in named if one for word in (f"pvc/{one[0]}", f"pod/{one[1]}")]
            yield Remedy(
                f"{why}, so it has to be made anew. Its running pods stay, and so do their claims, "
                "unchanged. If its selector has changed, delete its pods too.",
                [_delete(each, itself, "--cascade=orphan"), *([_delete(each, *waiting)] if waiting else [])],
            )
        else:
            yield Remedy(f"{why}. Take the change back or, if what it holds may be lost, delete it.")


def _list_unused_claims(session: Session, beside: Finding) -> list[str]:
    with suppress(AccessError):
        if client := _client_for(session, beside.urn):
            claims = client.get(CLAIMS.path(beside.namespace))["items"]
            return [each["metadata"]["name"] for each in claims if is_unused(each)]
    return []


def _delete(finding: Finding, *words: str) -> list[str]:
    where = ["--namespace", finding.namespace] if finding.namespace else []
    return [KUBECTL, finding.urn or "", "delete", *words, *where, "--ignore-not-found"]


def _has_failed_work(finding: Finding) -> bool:
    return bool(finding.urn) and finding.status == "failed" and finding.resource.startswith(RUN_ONCE)


def _is_in_release(finding: Finding) -> bool:
    return finding.urn is not None and type_of(finding.urn) == RELEASE_TYPE


def _with_kubectl(session: Session, commands: Sequence[list[str]]) -> list[list[str]]:
    """We can name only the stage's cluster to kubectl, so a step on another leaves no commands at all."""
    found = []
    for command in commands:
        if command[0] != KUBECTL:
            found.append(command)
            continue
        account, client = session.connect().account, _client_for(session, command[1])
        if client is None or client.endpoint.server != account.context.endpoint.server:
            return []
        found.append([*account.kubectl(), *command[2:]])
    return found


def _client_for(session: Session, urn: str | None) -> Client | None:
    """Takes the URN of a resource or of its provider. A `ready:` check has none."""
    with suppress(TasklibError):
        if not urn:
            return session.connect().default_client()
        state = session.state.read()
        providers = {each["urn"]: provider_urn(each.get("provider", "")) for each in state.resources}
        if (provider := providers.get(urn) or urn) in state.providers:
            return session.connect().client_for(provider)
    return None
