"""One table gives the remedy for each cause."""

import re
from collections.abc import Callable, Iterable, Mapping
from shlex import quote
from typing import NamedTuple

from tasklib.advice.causes import SPARED, Cause, Trouble, object_in_the_way
from tasklib.config.stack import Stack
from tasklib.errors import KUBECTL, UP, first_few
from tasklib.pulumi.state import RELEASE_TYPE, has_fixed_name
from tasklib.pulumi.urn import is_default_provider, label_of, name_of, type_of
from tasklib.readiness.diagnosis.declared import CONTROLLER

FORCE = "PULUMI_K8S_ENABLE_PATCH_FORCE=true"
#: Replacing an object of these kinds loses nothing that the program could not make again.
DISPOSABLE = (
    *("Deployment", "DaemonSet", "Job", "CronJob", "Service", "ConfigMap"),
    *("RoleBinding", "ClusterRoleBinding"),
)


class Remedy(NamedTuple):
    why: str
    #: These commands run before `up` does. None means that only a person can decide.
    first: list[list[str]] | None = None
    #: These flags are added to `up`.
    flags: tuple[str, ...] = ()
    #: The fields of these URNs are taken back by force. Any other may have an autoscaler.
    forced: tuple[str, ...] = ()


def remedy_for(stack: Stack, troubles: Iterable[Trouble]) -> tuple[str, list[list[str]]]:
    """Gives one hint and one list of commands for all the troubles."""
    labelled = [(trouble.label, REMEDIES[trouble.cause](stack, trouble)) for trouble in troubles]
    why, remedies = _say_once(labelled), [remedy for _, remedy in labelled]
    if any(remedy.first is None for remedy in remedies):
        return why, []
    first = [command for remedy in remedies for command in remedy.first or ()]
    if targets := [word for remedy in remedies for urn in remedy.forced for word in ("--target", urn)]:
        first.append(["env", FORCE, UP, "--refresh", *targets])
    return why, [*first, [UP, *(flag for remedy in remedies for flag in remedy.flags)]]


def _say_once(remedies: Iterable[tuple[str, Remedy]]) -> str:
    """Joins the reasons. One that holds for several objects is given for the first, and names the others."""
    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for label, remedy in remedies:
        alike.setdefault(tuple(remedy.why.split(label)), {})[label] = remedy.why
    sentences = []
    for whys in alike.values():
        first, *others = whys
        sentences += re.split(r"(?<=\.) ", whys[first])
        if others and first in whys[first]:
            sentences.append(f"The same goes for {first_few(others)}.")
    return " ".join(dict.fromkeys(sentences))


def import_arguments(urn: str, identifier: str, parent: str, provider: str) -> list[str]:
    """Gives the arguments with which `pulumi import` takes an object in under its URN in the program."""
    words = [type_of(urn), name_of(urn), identifier, "--yes", "--protect=false", "--generate-code=false"]
    if "$" in urn.split("::")[2]:
        words += ["--parent", f"parent={parent}"]
    if not is_default_provider(provider):
        words += ["--provider", f"provider={provider}"]
    return words


def _protected(stack: Stack, trouble: Trouble) -> Remedy:
    return Remedy(
        f"The program protects {trouble.label}. If it has moved or has a new name, give it the option "
        f'aliases=["{trouble.urn}"]. If it may go, lift the protection and try again: '
        f"{stack.command('pulumi.run')} -- state unprotect --yes {quote(trouble.urn)}"
    )


def _protected_but_replaced(_stack: Stack, trouble: Trouble) -> Remedy:
    return Remedy(
        f"The program protects {trouble.label}, and this would replace it. Take back the change or, if it "
        "may go, its `protect`."
    )


def _field_conflict(_stack: Stack, trouble: Trouble) -> Remedy:
    label = trouble.label
    managers = re.findall(r'conflicts? with "([^"]*)"', trouble.text)
    is_by_hand = bool(managers) and all(manager.startswith("kubectl") for manager in managers)
    if re.search(r"\.spec\.replicas\b", trouble.text) and not is_by_hand:
        return Remedy(
            f"Something else, such as an autoscaler, has set the replicas of {label}, and taking them back "
            "could scale it down. Leave `replicas` out of the program, or give the resource "
            '`ignore_changes=["spec.replicas"]`.'
        )
    for manager in managers:
        if CONTROLLER.search(manager):
            return Remedy(f"{manager} manages a field of {label} too. Take that field out of the program.")
    why = f"A change by hand has taken over a field of {label}. This puts the program's value back."
    return Remedy(why, [], forced=(trouble.urn,))


def _exists(stack: Stack, trouble: Trouble) -> Remedy:
    label = f"{trouble.kind}/{trouble.name}"
    if trouble.namesake == trouble.urn:
        return Remedy(f"{label} cannot be replaced beside itself. Take back the change that replaces it.")
    if trouble.namesake:
        return Remedy(
            f"This stack has {label} already. If you have renamed or moved it, give it "
            f"the alias {trouble.namesake}."
        )
    identifier = f"{trouble.namespace}/{trouble.name}" if trouble.namespace else trouble.name
    arguments = import_arguments(trouble.urn, identifier, trouble.parent, trouble.provider)
    why = f"{label} exists already. If nothing else manages it, import it into this stack."
    return Remedy(why, [stack.argv("pulumi.run", "--", "import", *arguments)])


def _exists_outside_release(_stack: Stack, trouble: Trouble) -> Remedy:
    kind, namespace, name = object_in_the_way(trouble)
    why = f"{kind}/{name} exists already, outside {trouble.label}."
    if trouble.namesake:
        return Remedy(
            f"{why} Pulumi would delete it with {label_of(trouble.namesake)}, so first deploy that with "
            "`retain_on_delete=True`, and take it out of the program."
        )
    if re.search(r'release-name(space)?" must equal', trouble.text):
        return Remedy(f"{why} It belongs to another release. Take it out of one of the two.")
    release = {"urn": trouble.urn, "type": RELEASE_TYPE, "inputs": {"name": trouble.name}}
    if "with install" in trouble.text and not has_fixed_name(release):
        return Remedy(f"{why} Give the release a fixed `name`, so that the object can be handed to it.")
    words = [f"{kind.lower()}/{name}", *_in_namespace(namespace), "--overwrite"]
    marks = dict(re.findall(r'key "(\S+)":? must (?:be set to|equal) "([^"]*)"', trouble.text))
    commands = []
    for key, value in marks.items():
        verb = "annotate" if key.startswith("meta.") else "label"
        commands.append([KUBECTL, trouble.provider, verb, *words, f"{key}={value}"])
    return Remedy(f"{why} If nothing else manages it, hand it to the release.", commands)


def _immutable(_stack: Stack, trouble: Trouble) -> Remedy:
    why = f"Kubernetes cannot make this change to {trouble.label} in place"
    if trouble.kind in DISPOSABLE:
        return Remedy(f"{why}, so it has to be replaced.", [], ("--replace", trouble.urn))
    return Remedy(f"{why}. Take the change back or, if what it holds may be lost, use --replace.")


def _immutable_in_release(_stack: Stack, trouble: Trouble) -> Remedy:
    why, itself = f"Kubernetes cannot make this change to {trouble.label} in place", trouble.label.lower()
    if trouble.namesake:
        return Remedy(f"{why}. Of those with that name, delete the one that has changed, if it may go.")
    is_unused_claim = trouble.kind == "PersistentVolumeClaim" and f"pvc/{trouble.name}" in trouble.leftovers
    if trouble.kind in DISPOSABLE or is_unused_claim:
        return Remedy(f"{why}, so it has to be made anew.", [_delete(trouble, itself)])
    if trouble.kind != "StatefulSet":
        return Remedy(f"{why}. Take the change back or, if what it holds may be lost, delete it.")
    waiting = []
    for claim in trouble.leftovers:
        if of_pod := re.fullmatch(rf".+-({re.escape(trouble.name)}-\d+)", claim):
            waiting += [claim, f"pod/{of_pod[1]}"]
    commands = [_delete(trouble, itself, "--cascade=orphan")]
    if waiting:
        commands.append(_delete(trouble, *waiting))
    return Remedy(
        f"{why}, so it has to be made anew. Its running pods stay, and so do their claims, "
        "unchanged. If its selector has changed, delete its pods too.",
        commands,
    )


def _switch_to_recreate(_stack: Stack, trouble: Trouble) -> Remedy:
    patch = '{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}'
    deployment = [f"deployment/{trouble.name}", *_in_namespace(trouble.namespace)]
    return Remedy(
        f"Kubernetes has filled in `rollingUpdate` for {trouble.label}, and Pulumi cannot take that out. "
        "This switches its strategy, and restarts no pod.",
        [[KUBECTL, trouble.urn, "patch", *deployment, "--type=merge", "--patch", patch]],
    )


def _halted(_stack: Stack, trouble: Trouble) -> Remedy:
    return Remedy(
        f"If {trouble.label} is meant to stay so, say that in the program, or list the field in its "
        "`ignore_changes`. Otherwise this puts back what was deployed.",
        [[KUBECTL, trouble.urn, *trouble.kubectl]] if trouble.kubectl else [],
    )


def _overridden(stack: Stack, trouble: Trouble) -> Remedy:
    remedy = _halted(stack, trouble)
    if trouble.is_of_release:
        return remedy._replace(flags=("--refresh",))
    return remedy._replace(forced=(trouble.urn,))


def _atomic_rollback_blocked(_stack: Stack, trouble: Trouble) -> Remedy:
    spared = ", ".join(dict.fromkeys(f"{kind}/{name}" for kind, name in re.findall(SPARED, trouble.text)))
    return Remedy(
        f"`atomic` could not roll {trouble.label} back, because Helm stops at {spared}, which we kept the "
        "upgrade from deleting. No data is lost. Mend the cause above, or deploy the earlier chart.",
        [],
    )


def _leftovers(_stack: Stack, trouble: Trouble) -> Remedy:
    why = f"Once its cause is mended, {trouble.label} still needs {first_few(trouble.leftovers)} deleted."
    # They are made again at once, and kubectl may then wait for ever for their namesakes to go.
    return Remedy(f"{why} No volume goes with that.", [_delete(trouble, *trouble.leftovers, "--wait=false")])


def _failed_job(_stack: Stack, trouble: Trouble) -> Remedy:
    why = f"Mend the cause above. A failed {trouble.kind} runs again only if it is made anew."
    if trouble.is_of_release:  # Its objects cannot be replaced one by one.
        return Remedy(why, [_delete(trouble, trouble.label.lower())], ("--refresh",))
    return Remedy(why, [], ("--replace", trouble.urn))


def _always(why: str, first: list[list[str]] | None, *flags: str) -> Callable[[Stack, Trouble], Remedy]:
    return lambda _stack, trouble: Remedy(why.format(label=trouble.label), first, flags)


def _delete(trouble: Trouble, *words: str) -> list[str]:
    return [KUBECTL, trouble.urn, "delete", *words, *_in_namespace(trouble.namespace), "--ignore-not-found"]


def _in_namespace(namespace: str | None) -> list[str]:
    return ["--namespace", namespace] if namespace else []


REMEDIES: Mapping[Cause, Callable[[Stack, Trouble], Remedy]] = {
    Cause.PROTECTED: _protected,
    Cause.PROTECTED_BUT_REPLACED: _protected_but_replaced,
    Cause.FIELD_CONFLICT: _field_conflict,
    Cause.EXISTS: _exists,
    Cause.EXISTS_OUTSIDE_RELEASE: _exists_outside_release,
    Cause.IMMUTABLE: _immutable,
    Cause.IMMUTABLE_IN_RELEASE: _immutable_in_release,
    Cause.SWITCH_TO_RECREATE: _switch_to_recreate,
    Cause.UNKNOWN_FIELD: _always(
        "Correct the field of {label}, or install a CRD that has it and deploy with --refresh. Helm never "
        "updates the CRDs of a chart's `crds/` folder.",
        None,
    ),
    Cause.GONE: _always("{label} was deleted behind Pulumi's back.", [], "--refresh"),
    Cause.NAMESPACE_TERMINATING: _always(
        "The namespace is being deleted, with all that it holds. If it should exist, deploy whatever creates "
        "it once it is gone, and then this stack with --refresh.",
        None,
    ),
    Cause.UNTARGETED_PROVIDER: _always(
        "Pulumi cannot leave {label} out of this run, since it finds another provider for it than state has. "
        "Give --target for it, or for its component, too. Or deploy the whole stack.",
        None,
    ),
    Cause.RELEASE_FAILED: _always(
        "Mend the cause above. The next run tries the release again, changed or not.", []
    ),
    Cause.ATOMIC_ROLLBACK_BLOCKED: _atomic_rollback_blocked,
    Cause.MISSING: _always("A refresh lets Pulumi see what is missing.", [], "--refresh"),
    Cause.BEING_DELETED: _always("Once {label} is gone, a refresh lets Pulumi see that.", [], "--refresh"),
    Cause.OVERRIDDEN: _overridden,
    Cause.HALTED: _halted,
    Cause.UNMATCHED_SELECTOR: _always(
        "Give {label} a selector that its pods have. If another stack makes them, list that under `needs`.",
        [],
    ),
    Cause.NO_INGRESS_CLASS: _always(
        "Give {label} a class that `kubectl get ingressclass` lists. If another stack installs its "
        "controller, list that under `needs`.",
        [],
    ),
    Cause.STALE: _always("A deploy restarts {label}, even if it changes nothing else.", []),
    Cause.LEFTOVERS: _leftovers,
    Cause.FAILED_JOB: _failed_job,
    Cause.FAILED: _always("Mend the cause above.", []),
}
