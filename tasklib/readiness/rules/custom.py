"""Judges a custom resource by convention: the strongest sign in its conditions and status fields decides."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.fields import (
    Condition,
    Fields,
    at,
    condition,
    flag,
    is_behind,
    mapping,
    mappings,
    number,
    text,
)
from tasklib.readiness.health import BEHIND, UNSEEN, Verdict, verdict
from tasklib.readiness.rules.status_fields import (
    PHASE,
    counter_signs,
    field_signs,
    is_not_now,
    is_of_whole,
    phases,
    top_signs,
)
from tasklib.readiness.rules.words import (
    CHORE,
    DONE,
    ERRORS,
    FINE,
    VENDOR_PREFIX,
    Rank,
    Sense,
    Sign,
    Vocabulary,
    as_part,
    is_positive,
    sense,
    words,
)

DEEPEST = 3
PAUSE_SWITCHES = ("suspend", "suspended", "pause", "paused")
PAUSE_PLACES = ((), ("strategy",), ("updateStrategy",), ("updateStrategy", "rollingUpdate"))
RUN = Vocabulary("job run workflow build backup restore migration experiment")
ENDLESS = Vocabulary("cron scheduled scaled session")
#: All that stands under such a name reports on a main component, however deep it lies.
REPORT = Vocabulary("status statuses health")
#: A part of the status with such a name echoes settings or data, in which any word may stand.
ECHO = Vocabulary(
    "config configuration settings template manifest labels annotations parameters values outputs"
)
#: A longer cell is a message, and may quote a name such as error-pages.
SHORT_CELL = re.compile(r"[\w/-]+( [\w/-]+){0,3}")

#: These kinds of widely used operators always get a status. Both sides are regular expressions.
#: Name the kinds unless a group has one shape throughout: operators add kinds that only hold settings.
ALWAYS_REPORT = {
    # Delivery and GitOps
    r"argoproj\.io": "AnalysisRun|Application|ApplicationSet|EventBus|Experiment|Rollout|Workflow",
    r"flagger\.app": "Canary",
    r"rollouts\.kruise\.io": "Rollout",
    r"(helm|image|kustomize)\.toolkit\.fluxcd\.io": ".+",
    r"source\.toolkit\.fluxcd\.io": "Bucket|GitRepository|HelmChart|OCIRepository",
    r"operators\.coreos\.com": "ClusterServiceVersion|Subscription",
    r"tekton\.dev": "PipelineRun|TaskRun",
    # Certificates, secrets and identity
    r"cert-manager\.io": ".+",
    r"external-secrets\.io": "(Cluster)?(ExternalSecret|SecretStore)|PushSecret",
    r"bitnami\.com": "SealedSecret",
    r"k8s\.keycloak\.org": "Keycloak",
    # Databases, queues and storage
    r"postgresql\.cnpg\.io": "Backup|Cluster|Database",
    r"acid\.zalan\.do": "postgresql",
    r"k8s\.mariadb\.com": "Backup|Connection|Database|Grant|MariaDB|MaxScale|Restore|SqlJob|User",
    r"(pgv2|ps|psmdb|pxc)\.percona\.com": ".+(Backup|Cluster|MongoDB|MySQL|Restore)",
    r"mongodbcommunity\.mongodb\.com|rabbitmq\.com": ".+",
    r"(agent|apm|beat|elasticsearch|kibana|logstash)\.k8s\.elastic\.co": ".+",
    r"clickhouse(-keeper)?\.altinity\.com": ".+Installation",
    r"kafka\.strimzi\.io": "Kafka(Bridge|Connect|Connector|MirrorMaker2|Topic|User)?",
    r"ceph\.rook\.io": "Ceph(BlockPool|Cluster|Filesystem|ObjectStore)",
    r"snapshot\.storage\.k8s\.io": "VolumeSnapshot",
    r"velero\.io": "Backup|Restore|Schedule",
    # Traffic
    r"gateway\.networking\.k8s\.io": "Gateway|GatewayClass|.+Route",
    r"projectcontour\.io": "ExtensionService|HTTPProxy",
    r"(serving|eventing)\.knative\.dev": "Broker|Service|Trigger",
    # Workloads and scaling
    r"keda\.sh": "ScaledJob|ScaledObject",
    r"monitoring\.coreos\.com": "Alertmanager|Prometheus",
    r"flink\.apache\.org|sparkoperator\.k8s\.io": ".+",
    r"ray\.io": "Ray(Cluster|Job|Service)",
    r"karpenter\.sh": "NodeClaim|NodePool",
    r"(cdi\.)?kubevirt\.io": "DataVolume|VirtualMachine|VirtualMachineInstance",
    # Cloud controllers
    r".+\.services\.k8s\.aws|.+\.cnrm\.cloud\.google\.com": "(?!ServiceMapping$).+",
    r"pkg\.crossplane\.io": "Configuration|Function|Provider",
    r"cluster\.x-k8s\.io": "Cluster|Machine(Deployment|Pool|Set)?",
}
#: A controller that writes one of these lists empty has yet to reach a verdict.
VERDICT_LISTS = ("conditions", "parents", "ancestors")

#: These types tell whether the latest spec took effect. Ready=True may still be about the previous one.
CONVERGENCE = Vocabulary(
    "synced *resourcesynced reconciled reconcilesucce* installed accepted programmed valid"
)
#: These types only inform, whatever their status: of an idle scaler, a feature, or a newer version.
NOTICE = Vocabulary("""
    *enabled *disabled *deprecat* *advisory *limited *throttled *drifted *required *needed *deleted *overrid*
    *migratable update*available upgrade*available new*available *upgrad*able
""")
#: With one of these reasons, a condition is False because nobody asked for what it describes.
NOT_ASKED_FOR = Vocabulary("""
    *disabled *notenabled *notconfigured *notrequired *notneeded *notrequested *notapplicable *notused
    *skipped *idle asexpected
""")
#: A Progressing condition may stay True after the rollout, as a Deployment's does. Its reason tells.
BUSY_BY_REASON: dict[Sense | None, Rank | None] = {Sense.DONE: None, Sense.GOOD: Rank.HINT}


def by_convention(obj: Fields, group: str, columns: Fields) -> Verdict:
    if switch := pause_switch(obj):
        return verdict("suspended", f"{switch} is set")
    if is_behind(obj, obj.get("status")):
        return BEHIND
    signs = status_signs(obj)
    if not any(sign.rank <= Rank.READY for sign in signs):
        signs += column_signs(columns)
    strongest = min(signs, key=lambda sign: sign.rank, default=None)
    whole = (phase for key, phase in phases(mapping(obj, "status")).items() if is_of_whole(key))
    phase = next((phase for phase in whole if not sense(phase)), "")
    if phase and (not strongest or strongest.rank is Rank.PART_READY):
        # A ready part proves little while the object describes itself in a word that we do not know.
        return verdict("unverified", "shows no sign of health", f"the meaning of {phase!r} is not known")
    if strongest:
        return strongest.verdict
    return UNSEEN if owes_status(obj, group) else verdict("unverified", "shows no sign of health")


def says_ready(obj: Fields) -> bool:
    """Tells whether the status calls the whole object ready, which no printer column could overrule."""
    return min((sign.rank for sign in status_signs(obj)), default=None) is Rank.READY


def awaits_report(columns: Fields) -> bool:
    """Tells whether a column such as Ready or Phase is empty, which a controller is meant to fill in."""
    return any(cell is None and PHASE.has(*words(title)[-1:]) for title, cell in columns.items())


def status_signs(obj: Fields) -> list[Sign]:
    status = mapping(obj, "status") or {"status": text(obj, "status")}
    signs = [*own_signs(obj, status, mapping(obj, "spec")), *part_signs(obj, status), *top_signs(status)]
    if is_crossplane(obj):
        # Synced=True says only that the cloud was asked. Nothing but Ready=True outweighs this sign.
        signs.append(Sign(Rank.PART_NOT_READY, "not Ready yet"))
    return [*signs, *run_signs(obj)]


def column_signs(columns: Fields) -> Iterator[Sign]:
    """Reads printer columns like status fields: their titles name what the fields may not."""
    cells = {
        title: cell for title, cell in columns.items() if not text(cell) or SHORT_CELL.fullmatch(text(cell))
    }
    for sign in (*field_signs(cells), *counter_signs(cells, {})):
        yield Sign(sign.rank, f"column {sign.message}") if sign.names_field else sign


def pause_switch(obj: Fields) -> str:
    for path in (("spec", *place, key) for place in PAUSE_PLACES for key in PAUSE_SWITCHES):
        if flag(obj, *path):
            return ".".join(path)
    for key, value in mapping(obj, "metadata", "annotations").items():
        if key.rpartition("/")[2] in PAUSE_SWITCHES and flag(value):
            return f"the annotation {key}"
    return ""


def run_signs(obj: Fields) -> Iterator[Sign]:
    """Judges a kind that is named like a Job as one: running is not yet done, and failure is final."""
    kind = words(text(obj, "kind"))
    if not RUN.has(*kind[-1:]) or ENDLESS.has(*kind):
        return
    outcome = condition(obj, "Succeeded")
    if outcome.holds is False and sense(outcome.reason) in ERRORS:
        yield Sign(Rank.FAILED, outcome.summary)
    status = mapping(obj, "status")
    done, wanted = number(status, "succeeded"), number(status, "desired") or 0
    if done is not None and done < wanted:
        yield Sign(Rank.NOT_READY, f"{done} of {wanted} succeeded")
    said = phases(status) | phases(mapping(status, "state"))
    if "running" in map(str.lower, said.values()) or condition(obj, "Running").holds:
        yield Sign(Rank.PART_NOT_READY, "still running")
    if condition(obj, "Created").holds:
        yield Sign(Rank.HINT, "created, but not finished")


def holds_conditions(key: str) -> bool:
    return words(key)[-1:] == ["conditions"]


def own_signs(obj: Fields, holder: Fields, spec: Fields) -> Iterator[Sign]:
    """Yields what the status, or one part of it, says of itself."""
    for key in filter(holds_conditions, holder):
        signs = condition_signs(obj, holder[key])
        yield from signs if key.lower() == "conditions" else as_part(signs)
    if text(holder, "condition", "type"):
        yield from condition_signs(obj, [holder["condition"]])
    yield from field_signs(holder)
    yield from counter_signs(holder, spec)


def part_signs(obj: Fields, holder: Fields, depth: int = 1, main: bool = True) -> Iterator[Sign]:
    """Yields what the maps and lists inside the status say, each under its name.

    With `main`, they belong to a main component, so that an error in them outweighs Ready=True.
    """
    for key, value in holder.items():
        name = words(key)
        if holds_conditions(key) or is_not_now(name) or ECHO.has(*name[-1:]):
            continue
        # A map directly under the status is a main component. An item of a list is only one of many.
        listed = isinstance(value, list)
        chore = CHORE.has(*name)
        vital = main and not chore and not (listed and depth == 1)
        for part in mappings(value) if listed else [mapping(value)]:
            signs = [*as_part(own_signs(obj, part, {}), vital=vital)]
            # A part that calls itself healthy has already weighed its own parts.
            if depth < DEEPEST and sense(text(part, "health")) is not Sense.DONE:
                signs += part_signs(obj, part, depth + 1, vital and (depth > 1 or REPORT.has(*name[-1:])))
            # A good backup, or a good item in a list of other objects, does not show that this one works.
            if chore or "last" in name or (listed and "conditions" not in part):
                signs = [sign for sign in signs if sign.rank is not Rank.PART_READY]
            label = f"{key} {text(part, 'name') or text(part, 'parentRef', 'name')}".strip()
            yield from (Sign(sign.rank, f"{label}: {sign.message}") for sign in signs)


def is_crossplane(obj: Fields) -> bool:
    """Tells whether this is a managed or composite resource of Crossplane, which always gets a Ready."""
    return any(at(obj, "spec", key) is not None for key in ("forProvider", "compositionRef", "crossplane"))


def owes_status(obj: Fields, group: str) -> bool:
    status, kind = mapping(obj, "status"), text(obj, "kind")
    if phases(status) or any(status.get(key) for key in ("state", "status", "conditions")):
        return False
    begun = "observedGeneration" not in status and any(status.get(key) == [] for key in VERDICT_LISTS)
    runs_pods = number(obj, "spec", "replicas") and at(obj, "spec", "template", "spec", "containers")
    known = (
        re.fullmatch(groups, group) and re.fullmatch(kinds, kind) for groups, kinds in ALWAYS_REPORT.items()
    )
    return bool(begun or runs_pods or any(known))


def condition_signs(obj: Fields, listed: object) -> list[Sign]:
    """Reads one list of conditions, which some controllers write as a map by type."""
    entries = mappings(listed) or [
        {"type": name, **mapping(entry)} for name, entry in mapping(listed).items() if mapping(entry)
    ]
    types = [text(entry, "type") for entry in entries]
    states = [name for name in types if sense(name) not in (None, Sense.LACKING)]
    if len(set(states)) < len(states):
        # A state that repeats makes the list a log, in which only the latest entry still holds.
        return [sign for entry in sorted(entries, key=changed_at) for sign in entry_signs(obj, entry)][-1:]
    current = [entry for entry in entries if not is_left_over(obj, entry, entries)]
    return [sign for entry in current for sign in entry_signs(obj, entry)]


def changed_at(entry: Fields) -> str:
    return text(entry, "lastTransitionTime") or text(entry, "lastUpdateTime")


def is_stale(obj: Fields, entry: Fields) -> bool:
    """Tells whether the condition is about an earlier spec. A generation of 0 was just not filled in."""
    return bool(number(entry, "observedGeneration")) and is_behind(obj, entry)


def is_left_over(obj: Fields, entry: Fields, entries: list[Fields]) -> bool:
    """Tells whether the controller has moved on from a condition without removing it."""
    condition = Condition.read(entry)
    if is_summary(condition) or CONVERGENCE.has(plain(condition.type)):
        return False
    if is_stale(obj, entry):
        return any(number(other, "observedGeneration") and not is_stale(obj, other) for other in entries)
    # A controller that sets one passing condition back to False would have reset this one too.
    if not is_passing(entry) or any(is_passing(other) and not read(other).holds for other in entries):
        return False
    written = max(changed_at(entry), text(entry, "lastUpdateTime"))
    ready = [other for other in entries if plain(text(other, "type")) == "ready" and read(other).holds]
    return any("" < written < changed_at(other) for other in ready)


def is_passing(entry: Fields) -> bool:
    """Tells whether the condition ends once the object is ready, as Error does and Degraded need not."""
    name = text(entry, "type")
    return sense(name) in (Sense.BUSY, *ERRORS) and "degraded" not in plain(name)


def read(entry: Fields) -> Condition:
    """Reads a condition whose status may be a word such as Healthy, or left out to mean True."""
    condition, word = Condition.read(entry), text(entry, "status")
    if "status" not in entry or sense(word) in FINE:
        return replace(condition, holds=sense(condition.type) not in ERRORS or not word)
    return replace(condition, reason=word) if sense(word) in ERRORS else condition


def entry_signs(obj: Fields, entry: Fields) -> Iterator[Sign]:
    condition = read(entry)
    if is_stale(obj, entry):
        age = Rank.STALE if is_summary(condition) else Rank.NOT_READY
        yield Sign(age, f"{condition.type or 'a condition'} is from before the latest change")
    elif condition.type == "Available" and not condition.holds and number(obj, "spec", "replicas") == 0:
        yield Sign(Rank.PART_READY, "scaled to zero")
    elif condition.type and not NOTICE.has(plain(condition.type)):
        rank = rank_when_true(condition) if condition.holds else rank_when_not_true(condition)
        if rank and is_minor(condition, entry):
            yield from as_part([Sign(rank, condition.summary)])
        elif rank:
            yield Sign(rank, condition.summary)


def plain(name: str) -> str:
    return "".join(words(VENDOR_PREFIX.sub("", name)))


def is_summary(condition: Condition) -> bool:
    """Tells whether the condition speaks for the whole object, as a one-word type such as Ready does."""
    return DONE.has(condition.type.lower()) and len(words(condition.type)) == 1


def is_minor(condition: Condition, entry: Fields) -> bool:
    """Tells whether the object can work despite the condition, as Knative's `severity: Info` says."""
    mild = text(entry, "severity") in ("Info", "Warning") and not is_summary(condition)
    return mild or "status" not in entry or CHORE.has(*words(condition.type))


def rank_when_true(condition: Condition) -> Rank | None:
    subject, reason = sense(condition.type), sense(condition.reason)
    if subject is Sense.FAILED:
        # Failed is the object's own outcome. SyncFailed is that of one attempt, which may be retried.
        return Rank.FAILED if len(words(VENDOR_PREFIX.sub("", condition.type))) == 1 else Rank.NOT_READY
    if subject is Sense.TROUBLE:
        return Rank.NOT_READY
    if subject is Sense.PAUSED:
        return Rank.PAUSED
    if subject is Sense.BUSY and "approval" in words(condition.reason):
        return Rank.PAUSED  # Only a person can move it on, so waiting is of no use.
    if subject is Sense.BUSY:
        return BUSY_BY_REASON.get(reason, Rank.NOT_READY)
    if subject is Sense.LACKING:
        return Rank.HINT if "warn" in condition.type.lower() else Rank.PART_NOT_READY
    if reason in ERRORS:
        return Rank.NOT_READY if is_summary(condition) else Rank.PART_NOT_READY
    if is_summary(condition):
        # Available promises only a minimum of service, so a part that is not ready still counts.
        return Rank.PART_READY if condition.type == "Available" else Rank.READY
    if subject in FINE:
        return Rank.PART_NOT_READY if is_qualified(condition) else Rank.PART_READY
    return Rank.HINT if reason is Sense.BUSY or (subject is Sense.ONGOING and not reason) else None


def is_qualified(condition: Condition) -> bool:
    """Tells whether the reason takes back what True says, as Updating and ListenersNotValid do."""
    reason = words(condition.reason)
    if {"not", "partially"} & {*reason} and is_positive(*reason):
        return not NOT_ASKED_FOR.has("".join(reason))
    # Operators built on Ansible say Running=True throughout, and change only the reason and message.
    reconciling = condition.type == condition.reason == "Running" and "reconcil" in condition.message.lower()
    return reconciling or sense(condition.reason) is Sense.BUSY


def rank_when_not_true(condition: Condition) -> Rank | None:
    subject, reason = sense(condition.type), sense(condition.reason)
    name = plain(condition.type)
    if subject in (*ERRORS, Sense.LACKING, Sense.PAUSED) or (name == "active" and reason not in ERRORS):
        return None
    if condition.holds is None and condition.message.isdecimal():
        return None  # The condition only carries a figure, such as the number of free addresses.
    if condition.reason == "ProgressDeadlineExceeded":
        return Rank.FAILED
    if reason is Sense.PAUSED and (subject in FINE or name == "progressing"):
        return Rank.PAUSED
    if is_summary(condition) or CONVERGENCE.has(name):
        return Rank.NOT_READY
    if NOT_ASKED_FOR.has(plain(condition.reason)):
        return None
    if reason in ERRORS:
        return Rank.NOT_READY if subject in (*FINE, Sense.STEP, Sense.BUSY) else Rank.PART_NOT_READY
    if name == "progressing" and condition.holds is None and condition.why:
        return Rank.PART_NOT_READY
    if subject in (*FINE, Sense.STEP):
        # Running=False is no fault if the reason is that it has succeeded.
        return None if subject is not Sense.DONE and reason is Sense.DONE else Rank.PART_NOT_READY
    # An unknown type may have either polarity. Its reason or its grammar may still suggest a goal not met.
    unmet = reason is Sense.BUSY or (name.endswith(("ed", "able")) and reason not in FINE)
    return Rank.HINT if subject is None and unmet else None
