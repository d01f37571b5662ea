"""What workflows tell whoever watches them, and how they ask a question."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Status = Literal["ready", "progressing", "failed", "suspended", "unverified"]
#: An update puts back what is `overridden`, but only kubectl what is `halted`. A Service is `unserved` if
#: its pods are not ready, and `unmatched` if its selector finds none.
#: An Ingress is `classless` if its IngressClass does not exist. A Helm release may have failed on a `hook`.
FindingCause = Literal[
    "missing",
    "deleting",
    "unstartable",
    "overridden",
    "halted",
    "pruned",
    "unserved",
    "unmatched",
    "classless",
    "hook",
    "stale",
]
EffectKind = Literal["data", "down", "roll", "restart", "run", "unknown"]


@dataclass(frozen=True)
class Finding:
    """The readiness verdict on one object or one explicit check."""

    resource: str
    status: Status
    message: str
    namespace: str | None = None
    urn: str | None = None
    evidence: tuple[str, ...] = ()
    #: Kept apart from the other evidence because reports include pod logs only on request.
    logs: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    #: The object is ignored, marked skipAwait or outside --target, so it cannot fail the run.
    advisory: bool = False
    #: These pods and unused claims, as `kind/name`, keep it broken after its cause is mended.
    leftovers: tuple[str, ...] = ()
    #: Says why the object is not ready, where that decides what to do next.
    cause: FindingCause | None = None
    #: These arguments of kubectl would remove the cause.
    kubectl: tuple[str, ...] = ()

    def passes(self, strict: bool = False) -> bool:
        if self.advisory or self.status == "ready":
            return True
        return not strict and self.status in ("suspended", "unverified")

    @property
    def description(self) -> str:
        """The message, with any address that it does not name."""
        unsaid = [address for address in self.addresses if address not in self.message]
        return self.message + (f" at {', '.join(unsaid)}" if unsaid else "")

    @property
    def explanation(self) -> list[str]:
        """The lines that every view puts under a failure: the evidence, and then the logs."""
        return [*self.evidence, *(f"| {line}" for line in self.logs)]


@dataclass(frozen=True)
class Step:
    """The run has moved on to something new."""

    text: str


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Warn:
    text: str
    hint: str | None = None


@dataclass(frozen=True)
class Planned:
    """What a dry run would have done, with the exact command where there is one."""

    text: str
    argv: tuple[str, ...] = ()
    cwd: str | None = None


@dataclass(frozen=True)
class Progress:
    """A long job, named by its label. It ends when `done` reaches `total`."""

    label: str
    done: int
    total: int


@dataclass(frozen=True)
class OutputLine:
    """One line that Pulumi or a hook printed."""

    text: str
    #: Only --verbose shows it.
    is_detail: bool = False


@dataclass(frozen=True)
class ResourceStep:
    """One of Pulumi's steps. `inputs` and `outputs` are the resource's, with secrets blanked by Pulumi."""

    urn: str
    op: str
    phase: Literal["started", "done", "failed"]
    provider: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Any] = field(default_factory=dict)
    planning: bool = False


@dataclass(frozen=True)
class Verdicts:
    """Findings that are new or have changed since the last such event."""

    findings: tuple[Finding, ...]


class ChangedField(TypedDict):
    path: str
    #: Each value is text for a person, or None where the field is absent. A report may leave both out.
    old: NotRequired[str | None]
    new: NotRequired[str | None]
    #: Whether any report may show the values: those of images, replicas and resources, and `[secret]`.
    public: bool


class ResourceDiff(TypedDict):
    resource: str
    urn: str
    op: str
    fields: list[ChangedField]
    #: If the change is one that we add to Pulumi's own, this says why.
    reason: NotRequired[str]


class Effect(TypedDict):
    kind: EffectKind
    resource: str
    #: This follows the resource's name, as in "rolls".
    message: str


@dataclass(frozen=True)
class Diff:
    """What a preview would change, and what that does to what runs. Its secrets are hidden already."""

    resources: list[ResourceDiff]
    effects: list[Effect]


class GuardFinding(TypedDict):
    guard: str
    message: str
    hint: str
    #: Whether it stops a run that writes, such as an `up` with the same flags.
    refuses: bool


Event = Step | Note | Warn | Planned | Progress | OutputLine | ResourceStep | Verdicts | Diff


class Observer(Protocol):
    """Receives events, from any thread, and puts questions to the person if there is one."""

    @property
    def can_ask(self) -> bool: ...

    def emit(self, event: Event) -> None: ...

    def ask(self, prompt: str, *, secret: bool = False) -> str | None:
        """Returns the answer, or None at once when there is no terminal."""


class Silent:
    """The observer of a caller who wants only results."""

    can_ask = False

    def emit(self, event: Event) -> None:
        pass

    def ask(self, prompt: str, *, secret: bool = False) -> str | None:
        return None
