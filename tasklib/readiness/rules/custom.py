"""Custom resources, judged by convention: gather every sign in the status, and let the strongest decide."""

from collections.abc import Iterator

from tasklib.readiness.rules.conditions import condition_signs
from tasklib.readiness.rules.fields import Fields, at, condition, flag, is_behind, mapping, mappings, text
from tasklib.readiness.rules.signs import Rank, Sign, as_part
from tasklib.readiness.rules.status_fields import ELSEWHEN, count_signs, field_signs
from tasklib.readiness.rules.verdict import BEHIND, UNSEEN, Verdict, verdict
from tasklib.readiness.rules.words import ERRORS, Vocabulary, sense, words

DEEPEST = 3
PAUSE_SWITCHES = ("suspend", "suspended", "pause", "paused")
RUN = Vocabulary("job run workflow build backup restore migration")
RECURRING = Vocabulary("cron scheduled scaled")

#: Very common kinds whose controller always reports, so that silence means it has not looked yet.
ALWAYS_REPORT = {
    "cert-manager.io": ("Certificate", "ClusterIssuer", "Issuer"),
    "external-secrets.io": ("ExternalSecret",),
    "gateway.networking.k8s.io": ("Gateway", "GRPCRoute", "HTTPRoute"),
    "helm.toolkit.fluxcd.io": ("HelmRelease",),
    "serving.knative.dev": ("Service",),
}


def by_convention(obj: Fields, group: str) -> Verdict:
    if switch := pause_switch(obj):
        return verdict("suspended", f"{switch} is set")
    status = mapping(obj, "status") or {"status": text(obj, "status")}
    if is_behind(obj, status):
        return BEHIND
    signs = [*gather(obj, status, mapping(obj, "spec")), *run_signs(obj)]
    if at(obj, "spec", "forProvider") is not None:
        # A Crossplane managed resource, of any provider. Synced says only that the cloud was asked.
        signs.append(Sign(Rank.PART_NOT_READY, "not Ready yet"))
    if signs:
        return min(signs, key=lambda sign: sign.rank).verdict
    if text(obj, "kind") in ALWAYS_REPORT.get(group, ()):
        return UNSEEN
    phase = text(status, "phase") or text(status, "state")
    detail = f"the meaning of {phase!r} is not known" if phase else ""
    return verdict("unverified", "shows no sign of health", detail)


def pause_switch(obj: Fields) -> str:
    for key in PAUSE_SWITCHES:
        if flag(obj, "spec", key):
            return f"spec.{key}"
    for key, value in mapping(obj, "metadata", "annotations").items():
        if key.rpartition("/")[2] in PAUSE_SWITCHES and flag(value):
            return f"the annotation {key}"
    return ""


def run_signs(obj: Fields) -> Iterator[Sign]:
    """A kind that is named like a Job is judged like one: running is not yet done, and failure is final."""
    kind = words(text(obj, "kind"))
    if not RUN.has(*kind[-1:]) or RECURRING.has(*kind):
        return
    outcome = condition(obj, "Succeeded")
    if outcome.holds is False and sense(outcome.reason) in ERRORS:
        yield Sign(Rank.FAILED, outcome.summary)
    phase = text(obj, "status", "phase") or text(obj, "status", "state")
    if phase.lower() == "running" or condition(obj, "Running").holds:
        yield Sign(Rank.PART_NOT_READY, "still running")


def gather(obj: Fields, holder: Fields, spec: Fields, depth: int = 0) -> Iterator[Sign]:
    yield from condition_signs(obj, holder)
    yield from field_signs(holder)
    yield from count_signs(holder, spec)
    if depth == DEEPEST:
        return
    for key, value in holder.items():
        if key == "conditions" or ELSEWHEN.has(*words(key)):
            continue
        for part in mappings(value) or filter(None, [mapping(value)]):
            label = f"{key} {text(part, 'name') or text(part, 'parentRef', 'name')}".strip()
            for sign in gather(obj, part, {}, depth + 1):
                yield from as_part(Sign(sign.rank, f"{label}: {sign.message}"))
