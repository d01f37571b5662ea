"""Gets a stack out of the states in which one of Pulumi's steps fails however often it is tried."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from tasklib.config.stack import Stack
from tasklib.errors import UP, TasklibError
from tasklib.pulumi.changes import has_fixed_name
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import RELEASE_TYPE, deployed_objects, deployed_releases
from tasklib.pulumi.state import State, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, kind_of, label_of, name_of, type_of

EXISTS = r'"([^"]+)" already exists'
#: A command that starts with this word and a URN is a kubectl command for the cluster of that resource.
KUBECTL = "<kubectl>"
IMMUTABLE = r"field is immutable|may not change once set|updates to statefulset spec|spec is immutable"
NOT_THE_RELEASES = r'(\w+) "([^"]+)" in namespace "([^"]*)" exists and cannot be imported'
NAME_IN_USE = "cannot re-use a name"
PROTECTED = r"because it is protected|marked for protection"
FORCE = "PULUMI_K8S_ENABLE_PATCH_FORCE=true"
#: A field manager with such a name would take the field again as soon as we had taken it back.
CONTROLLER = re.compile(
    r"controller|operator|autoscal|injector|keda|argo|flux|kustomize|^pulumi", re.IGNORECASE
)
#: Replacing an object of these kinds loses nothing that the program could not make again.
DISPOSABLE = (
    "Deployment",
    "DaemonSet",
    "Job",
    "CronJob",
    "Service",
    "ConfigMap",
    "RoleBinding",
    "ClusterRoleBinding",
)


class FailedStep(NamedTuple):
    urn: str
    #: This is what Pulumi said of it.
    text: str
    #: These are the URNs of the resource's parent and provider.
    parent: str = ""
    provider: str = ""
    namespace: str | None = None
    name: str = ""
    #: This is the URN under which state already has that object or Helm release.
    namesake: str | None = None


class Remedy(NamedTuple):
    why: str
    #: These run before `up` does. None means that only a person can decide.
    first: list[list[str]] | None = None
    #: These flags are added to `up`.
    flags: tuple[str, ...] = ()


def advise(error: TasklibError, stack: Stack, log: EventLog, state: State) -> None:
    """Replaces the hint of a failed update or preview, if one of its steps failed in a way that we know."""
    own = (each for each in deployed_objects(state) if not (each.in_release or each.external))
    urns = {
        (kind_of(each.urn), each.namespace, each.name): each.urn for each in (*own, *deployed_releases(state))
    }
    steps = (each._replace(namesake=urns.get(_wanted_by(each))) for each in failed_steps(log))
    error.hint, error.commands = remedy_for_steps(stack, steps) or (error.hint, error.commands)


def failed_steps(log: EventLog) -> Iterator[FailedStep]:
    for urn, text in log.diagnostics.by_resource.items():
        new = log.changes[urn].new if urn in log.changes else {}
        provider, namespace = provider_urn(new.get("provider", "")), metadata_of(new).get("namespace")
        yield FailedStep(
            urn, text, new.get("parent", ""), provider, namespace, metadata_of(new).get("name", "")
        )


def existing_name(step: FailedStep) -> str | None:
    """Names the object that the step could not create because it exists."""
    if type_of(step.urn) == RELEASE_TYPE:
        return step.name if NAME_IN_USE in step.text else None
    # A pod's last words, which Pulumi quotes, may say the same of a table or a file.
    return step.name if step.name in re.findall(EXISTS, step.text) else None


def import_arguments(step: FailedStep) -> list[str]:
    identifier = "/".join(filter(None, [step.namespace, existing_name(step)]))
    words = [
        type_of(step.urn),
        name_of(step.urn),
        identifier,
        "--yes",
        "--protect=false",
        "--generate-code=false",
    ]
    if "$" in step.urn.split("::")[2]:
        words += ["--parent", f"parent={step.parent}"]
    if not is_default_provider(step.provider):
        words += ["--provider", f"provider={step.provider}"]
    return words


def remedy_for_steps(stack: Stack, steps: Iterable[FailedStep]) -> tuple[str, list[list[str]]] | None:
    found = [
        remedy(stack, step)
        for step in steps
        if (
            remedy := next(
                (each for pattern, each in _remedies(step).items() if re.search(pattern, step.text)), None
            )
        )
    ]
    return combined(found) if found else None


def combined(found: Sequence[Remedy]) -> tuple[str, list[list[str]]]:
    """Gives the hint and the commands."""
    why = " ".join(dict.fromkeys(each.why for each in found))
    if any(each.first is None for each in found):
        return why, []
    first = [command for each in found for command in each.first or ()]
    return why, [*first, [UP, *(flag for each in found for flag in each.flags)]]


def _wanted_by(step: FailedStep) -> tuple[str, str | None, str]:
    """Gives the kind, namespace and name of the object that the step may have found to be taken."""
    if found := re.search(NOT_THE_RELEASES, step.text):
        return found[1], found[3] or None, found[2]
    return kind_of(step.urn), step.namespace, step.name


def _conflict(stack: Stack, step: FailedStep) -> Remedy:
    label, managers = label_of(step.urn), re.findall(r'conflicts? with "([^"]*)"', step.text)
    # Forcing is limited to this one object, since another may have an autoscaler.
    forced = ["env", FORCE, UP, "--refresh", "--target", step.urn]
    if re.search(r"\.spec\.replicas\b", step.text):
        return Remedy(
            f"Something else, such as an autoscaler, has set the replicas of {label}, and taking them back "
            "could scale it down. Leave `replicas` out of the program, or give the resource "
            '`ignore_changes=["spec.replicas"]`.'
        )
    if controller := next(filter(CONTROLLER.search, managers), None):
        return Remedy(f"{controller} manages a field of {label} too. Take that field out of the program.")
    return Remedy(
        f"A change by hand has taken over a field of {label}. This puts the program's value back.", [forced]
    )


def _exists(stack: Stack, step: FailedStep) -> Remedy:
    label = f"{kind_of(step.urn)}/{existing_name(step)}"
    if step.namesake == step.urn:
        return Remedy(f"{label} cannot be replaced beside itself. Take back the change that replaces it.")
    if step.namesake:
        return Remedy(
            f"This stack has {label} already. If you have renamed or moved it, give it "
            f"the alias {step.namesake}."
        )
    why = f"{label} exists already. If nothing else manages it, import it into this stack."
    return Remedy(why, [stack.argv("pulumi.run", "--", "import", *import_arguments(step))])


def _exists_outside_release(_stack: Stack, step: FailedStep) -> Remedy:
    kind, namespace, name = _wanted_by(step)
    why = f"{kind}/{name} exists already, outside {label_of(step.urn)}."
    if step.namesake:
        return Remedy(
            f"{why} Pulumi would delete it with {label_of(step.namesake)}, so first deploy that with "
            "`retain_on_delete=True`, and take it out of the program."
        )
    if re.search(r'release-name(space)?" must equal', step.text):
        return Remedy(f"{why} It belongs to another release. Take it out of one of the two.")
    release = {"urn": step.urn, "type": RELEASE_TYPE, "inputs": {"name": step.name}}
    if "with install" in step.text and not has_fixed_name(release):
        return Remedy(f"{why} Give the release a fixed `name`, so that the object can be handed to it.")
    words = [f"{kind.lower()}/{name}", *(["--namespace", namespace] if namespace else []), "--overwrite"]
    marks = (
        [KUBECTL, step.provider, "annotate" if key.startswith("meta.") else "label", *words, f"{key}={value}"]
        for key, value in dict(
            re.findall(r'key "(\S+)":? must (?:be set to|equal) "([^"]*)"', step.text)
        ).items()
    )
    return Remedy(f"{why} If nothing else manages it, hand it to the release.", list(marks))


def _immutable(_stack: Stack, step: FailedStep) -> Remedy:
    why = f"Kubernetes cannot make this change to {label_of(step.urn)} in place"
    if kind_of(step.urn) in DISPOSABLE:
        return Remedy(f"{why}, so it has to be replaced.", [], ("--replace", step.urn))
    return Remedy(f"{why}. Take the change back or, if what it holds may be lost, use --replace.")


def _gone(_stack: Stack, step: FailedStep) -> Remedy:
    return Remedy(f"{label_of(step.urn)} was deleted behind Pulumi's back.", [], ("--refresh",))


def _terminating(_stack: Stack, _step: FailedStep) -> Remedy:
    return Remedy(
        "The namespace is being deleted, with all that it holds. If it should exist, deploy whatever creates "
        "it once it is gone, and then this stack with --refresh."
    )


def _failed_release(_stack: Stack, _step: FailedStep) -> Remedy:
    return Remedy("Mend the cause above. The next run tries the release again, changed or not.", [])


def _protected(stack: Stack, step: FailedStep) -> Remedy:
    why, urn = f"The program protects {label_of(step.urn)}", quote(step.urn)
    if "unable to replace" in step.text:
        return Remedy(
            f"{why}, and this would replace it. Take back the change or, if it may go, its `protect`."
        )
    return Remedy(
        f'{why}. If it has moved or has a new name, give it the option aliases=["{step.urn}"]. If it may go, '
        f"lift the protection and try again: {stack.command('pulumi.run')} -- state unprotect --yes {urn}"
    )


def _remedies(step: FailedStep) -> Mapping[str, Callable[[Stack, FailedStep], Remedy]]:
    """What Helm says of one of a release's objects is not true of the release."""
    if type_of(step.urn) == RELEASE_TYPE:
        return FOR_RELEASES
    return {pattern: each for pattern, each in REMEDIES.items() if pattern != EXISTS or existing_name(step)}


FOR_RELEASES: Mapping[str, Callable[[Stack, FailedStep], Remedy]] = {
    NAME_IN_USE: _exists,
    NOT_THE_RELEASES: _exists_outside_release,
    PROTECTED: _protected,
    r"has no deployed releases": _gone,
    r"because it is being terminated": _terminating,
    r"hooks failed|failed (pre|post)-install|deadline exceeded|timed out": _failed_release,
}


REMEDIES: Mapping[str, Callable[[Stack, FailedStep], Remedy]] = {
    PROTECTED: _protected,
    r"had an apply conflict": _conflict,
    EXISTS: _exists,
    IMMUTABLE: _immutable,
    r'unable to get cluster state: .*" not found': _gone,
    r"because it is being terminated": _terminating,
}
