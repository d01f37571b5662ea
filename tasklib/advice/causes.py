"""Names the cause of a failure, from what Pulumi said of a step or from what readiness found.

A cause has a remedy, and closes the run in one line, which is often all that CI shows.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tasklib.events import Finding
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.failures import LONGEST_HEADLINE, shortened
from tasklib.pulumi.objects import deployed_objects, deployed_releases
from tasklib.pulumi.state import RELEASE_TYPE, State, metadata_of, provider_urn
from tasklib.pulumi.urn import kind_of, label_of, type_of
from tasklib.readiness.diagnosis.workloads import WORKLOADS
from tasklib.redaction import Redactor


class Cause(Enum):
    PROTECTED = auto()
    PROTECTED_BUT_REPLACED = auto()
    FIELD_CONFLICT = auto()
    EXISTS = auto()
    EXISTS_OUTSIDE_RELEASE = auto()
    IMMUTABLE = auto()
    IMMUTABLE_IN_RELEASE = auto()
    SWITCH_TO_RECREATE = auto()
    UNKNOWN_FIELD = auto()
    GONE = auto()
    NAMESPACE_TERMINATING = auto()
    UNTARGETED_PROVIDER = auto()
    RELEASE_FAILED = auto()
    ATOMIC_ROLLBACK_BLOCKED = auto()
    MISSING = auto()
    BEING_DELETED = auto()
    OVERRIDDEN = auto()
    HALTED = auto()
    UNMATCHED_SELECTOR = auto()
    NO_INGRESS_CLASS = auto()
    STALE = auto()
    LEFTOVERS = auto()
    FAILED_JOB = auto()
    FAILED = auto()


#: The server has filled in `rollingUpdate`. No manager owns that, so no server-side apply removes it.
TO_RECREATE = r"rollingUpdate: Forbidden: may not be specified when strategy `type` is 'Recreate'"
IMMUTABLE = (
    rf"field is immutable|may not change once set|updates to statefulset spec|spec is immutable|{TO_RECREATE}"
)
OUTSIDE_RELEASE = r'(\w+) "([^"]+)" in namespace "([^"]*)" exists and cannot be imported'
SPARED = r'no (\w+) with the name "([^"]+)" found'
#: Helm says this of each object that the API server would not change.
UNPATCHED = re.compile(r'cannot patch "([^"]+)" with kind (\w+): (.*?)(?= && |$)', re.MULTILINE)
_OF_ANY_STEP = {
    r"unable to replace.*(is protected|marked for protection)": Cause.PROTECTED_BUT_REPLACED,
    r"because it is protected|marked for protection": Cause.PROTECTED,
    r"because it is being terminated": Cause.NAMESPACE_TERMINATING,
    r"a change of providers mixed with --target": Cause.UNTARGETED_PROVIDER,
}
#: What Helm says of one of a release's objects is not true of the release, so each has its own patterns.
OF_RELEASES = {
    r"cannot re-use a name": Cause.EXISTS,
    OUTSIDE_RELEASE: Cause.EXISTS_OUTSIDE_RELEASE,
    **_OF_ANY_STEP,
    r"has no deployed releases|Release not loaded: .*: release: not found": Cause.GONE,
    SPARED: Cause.ATOMIC_ROLLBACK_BLOCKED,
    r"hooks failed|failed (pre|post)-install|deadline exceeded|timed out": Cause.RELEASE_FAILED,
}
OF_OBJECTS = {
    **_OF_ANY_STEP,
    r"had an apply conflict": Cause.FIELD_CONFLICT,
    # A pod's last words, which Pulumi quotes, may say the same of a table or a file.
    r'"{name}" already exists': Cause.EXISTS,
    TO_RECREATE: Cause.SWITCH_TO_RECREATE,
    IMMUTABLE: Cause.IMMUTABLE,
    r"field not declared in schema": Cause.UNKNOWN_FIELD,
    r'unable to get cluster state: .*" not found': Cause.GONE,
}
OF_FINDINGS = {
    "missing": Cause.MISSING,
    "overridden": Cause.OVERRIDDEN,
    "halted": Cause.HALTED,
    "pruned": Cause.UNKNOWN_FIELD,
    "unmatched": Cause.UNMATCHED_SELECTOR,
    "classless": Cause.NO_INGRESS_CLASS,
    "stale": Cause.STALE,
}


@dataclass(frozen=True)
class Trouble:
    """One resource or object, with why it has failed."""

    cause: Cause
    #: This is `Kind/name`.
    label: str
    #: For an object of a Helm release, this is the release's. A `ready:` check has none.
    urn: str = ""
    namespace: str | None = None
    name: str = ""
    #: This is what Pulumi said of it.
    text: str = ""
    #: These are the URNs of the resource's parent and provider.
    parent: str = ""
    provider: str = ""
    #: This is the URN under which state already has that object or Helm release.
    namesake: str | None = None
    #: These pods and claims, as `kind/name`, stand in the way, and no volume goes with them.
    leftovers: Sequence[str] = ()
    #: These arguments of kubectl remove the cause.
    kubectl: Sequence[str] = ()

    @property
    def kind(self) -> str:
        return self.label.partition("/")[0]

    @property
    def is_of_release(self) -> bool:
        return bool(self.urn) and type_of(self.urn) == RELEASE_TYPE


def cause_of(urn: str, name: str, text: str) -> Cause | None:
    patterns = OF_RELEASES if type_of(urn) == RELEASE_TYPE else OF_OBJECTS
    for pattern, cause in patterns.items():
        if re.search(pattern.replace("{name}", re.escape(name)), text, re.DOTALL):
            return cause
    return None


def troubles_of_steps(log: EventLog, state: State) -> Iterator[Trouble]:
    """Yields the steps that failed in a way that we know."""
    own = [deployed for deployed in deployed_objects(state) if not (deployed.in_release or deployed.external)]
    urns = {
        (kind_of(deployed.urn), deployed.namespace, deployed.name): deployed.urn
        for deployed in (*own, *deployed_releases(state))
    }
    for urn, text in log.diagnostics.by_resource.items():
        new = log.changes.by_urn[urn].new if urn in log.changes.by_urn else {}
        namespace, name = metadata_of(new).get("namespace"), metadata_of(new).get("name", "")
        if cause := cause_of(urn, name, text):
            provider = provider_urn(new.get("provider", ""))
            trouble = Trouble(
                cause, label_of(urn), urn, namespace, name, text, new.get("parent", ""), provider
            )
            yield replace(trouble, namesake=urns.get(object_in_the_way(trouble)))


def object_in_the_way(trouble: Trouble) -> tuple[str, str | None, str]:
    """Gives the kind, namespace and name of the object that a step may have found to be taken."""
    if found := re.search(OUTSIDE_RELEASE, trouble.text):
        return found[1], found[3] or None, found[2]
    return trouble.kind, trouble.namespace, trouble.name


def troubles_of_findings(findings: Sequence[Finding]) -> Iterator[Trouble]:
    for finding in findings:
        if not finding.passes() and (cause := _cause_of_finding(finding)):
            yield _about(finding, cause, finding.leftovers)


def troubles_of_upgrade(
    said: str, findings: Sequence[Finding], list_unused_claims: Callable[[Finding], Collection[str]]
) -> Iterator[Trouble]:
    """Yields the objects that Helm could not patch. It never replaces one, so they fail every upgrade."""
    refused = {f"{kind}/{name}" for name, kind, why in UNPATCHED.findall(said) if re.search(IMMUTABLE, why)}
    found = [finding for finding in findings if finding.resource in refused and finding.urn]
    for finding in found:
        unused = [f"pvc/{name}" for name in list_unused_claims(finding)]
        trouble = _about(finding, Cause.IMMUTABLE_IN_RELEASE, unused)
        is_ambiguous = sum(other.resource == finding.resource for other in found) > 1
        if trouble.is_of_release:
            yield replace(trouble, namesake=trouble.urn if is_ambiguous else None)


def _cause_of_finding(finding: Finding) -> Cause | None:
    if finding.cause in OF_FINDINGS:
        return OF_FINDINGS[finding.cause]
    if finding.cause == "deleting" and finding.urn:
        return Cause.BEING_DELETED
    if finding.leftovers:
        return Cause.LEFTOVERS
    if finding.status != "failed":
        return None
    runs_once = finding.resource.partition("/")[0] in ("Job", "Pod")
    return Cause.FAILED_JOB if runs_once and finding.urn else Cause.FAILED


def _about(finding: Finding, cause: Cause, leftovers: Sequence[str]) -> Trouble:
    label, urn, name = finding.resource, finding.urn or "", finding.resource.partition("/")[2]
    return Trouble(cause, label, urn, finding.namespace, name, leftovers=leftovers, kubectl=finding.kubectl)


def headline_of(findings: Sequence[Finding], redactor: Redactor) -> str:
    """Names the finding that is likeliest to be behind the others, and counts those."""
    root = min(findings, key=_distance_from_cause)
    others = f" (and {len(findings) - 1} more)" if findings[1:] else ""
    link = " cannot start: " if root.cause == "unstartable" else ": "
    line = " ".join(f"{root.resource}{link}{root.message}".splitlines())
    return shortened(line, redactor, LONGEST_HEADLINE - len(others)) + others


def _distance_from_cause(finding: Finding) -> int:
    """Ranks a finding. A Service fails because its pods do, and a Helm release because of its own objects."""
    kind = finding.resource.partition("/")[0]
    of_release = bool(finding.urn) and type_of(str(finding.urn)) == RELEASE_TYPE
    if finding.cause == "hook":  # The release's objects may still be those of an earlier revision.
        return -1
    if of_release and kind == "Release":
        return 2
    if of_release and finding.cause == "missing":  # Helm may not have got as far as making it.
        return 3
    if finding.cause == "unserved":
        return 5
    if finding.status == "failed" or finding.cause == "deleting":
        return 0
    return 1 if any(kind == workload for _, workload in WORKLOADS) else 4
