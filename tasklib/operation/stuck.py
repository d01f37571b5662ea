"""Chooses the next step for objects that are not ready. Some stay so after their cause is mended."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tasklib.errors import NotReady, TasklibError, first_few
from tasklib.events import Finding
from tasklib.kube.client import Client
from tasklib.operation.remedies import KUBECTL, Remedy, combined
from tasklib.options import Options
from tasklib.pulumi.objects import RELEASE_TYPE
from tasklib.pulumi.state import provider_urn
from tasklib.pulumi.urn import type_of
from tasklib.session import Session

#: These do their work once, so one that has failed stays failed until it is made anew.
RUN_ONCE = ("Job/", "Pod/")


def not_ready(session: Session, findings: Sequence[Finding], *, stopped: bool = False) -> NotReady:
    failing = [finding for finding in findings if not finding.passes(session.options.strict)]
    listed = first_few([each.resource for each in [f for f in failing if f.status == "failed"] or failing])
    hint, commands = combined(list(remedies_for(failing)))
    if stopped:
        message = f"Stopped Pulumi, which was waiting for what keeps failing: {listed}."
        return NotReady(
            message, f"--no-fail-fast would wait regardless. {hint}", _with_kubectl(session, commands)
        )
    if any(each.status == "failed" or each.leftovers for each in failing):
        return NotReady(f"Not ready: {listed}.", hint, _with_kubectl(session, commands))
    if any(each.status == "progressing" for each in failing):
        longer = replace(Options(strict=session.options.strict), timeout=max(600, 2 * session.timeout))
        verify = session.stack.argv("pulumi.verify", *longer.as_flags())
        return NotReady(f"Not ready: {listed}.", "It may only need more time.", [verify])
    hint = "Under --strict, what is suspended or shows no sign of health fails. See `kinds:` and `ignore:`."
    return NotReady(f"Not ready: {listed}.", hint)


def remedies_for(findings: Sequence[Finding]) -> Iterator[Remedy]:
    for each in (each for each in findings if not each.passes()):
        if each.message.startswith("missing"):
            yield Remedy("A refresh lets Pulumi see what is missing.", [], ("--refresh",))
        elif each.leftovers:
            why = (
                f"Once its cause is mended, {each.resource} still needs {first_few(each.leftovers)} deleted."
            )
            yield Remedy(f"{why} No volume goes with that.", [_delete(each, *each.leftovers)])
        elif _has_failed_work(each):
            kind = each.resource.partition("/")[0]
            why = f"Mend the cause above. A failed {kind} runs again only if it is made anew."
            if _is_in_release(each):  # Its objects cannot be replaced one by one.
                yield Remedy(why, [_delete(each, each.resource.lower())], ("--refresh",))
            else:
                yield Remedy(why, [], ("--replace", str(each.urn)))
        elif each.status == "failed":
            yield Remedy("Mend the cause above.", [])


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
