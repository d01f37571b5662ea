"""What a guard is: a function from read-only facts to objections. It prints, asks and writes nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from tasklib.errors import Refused, TasklibError
from tasklib.guards.live import LiveObject, ObjectKey
from tasklib.pulumi.backends.base import Environment
from tasklib.pulumi.changes import Removal, find_removals
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.releases.program import Revision
from tasklib.releases.record import Record
from tasklib.stack.target import Target

Rights = Literal["write", "read", "delete"]


@dataclass(frozen=True)
class Intent:
    """What a run is about to do, as far as the guards care."""

    writes: bool
    runs_program: bool = False
    #: Providers connect with what state recorded for them, as they do to refresh or destroy.
    uses_state: bool = False
    rights: Rights | None = None
    #: The run goes on, with a warning, on a stack that is not on the portable kubeconfig.
    takes_legacy: bool = False
    #: The run may delete resources, or is the preview of one that may.
    deletes: bool = False
    #: It is a destroy that nothing narrows, so state says what goes and no preview has to.
    deletes_all: bool = False
    rolls_back: bool = False

    @property
    def deploys(self) -> bool:
        return self.writes and self.runs_program


DEPLOY = Intent(writes=True, runs_program=True, rights="write", deletes=True)
PREVIEW = Intent(writes=False, runs_program=True, rights="write", deletes=True)
REFRESH = Intent(writes=True, uses_state=True, rights="read")
DRIFT = Intent(writes=False, uses_state=True, rights="read")
DESTROY = Intent(writes=True, uses_state=True, rights="delete", deletes=True)


class Place(NamedTuple):
    context: str
    server: str


@dataclass(frozen=True)
class Objection:
    message: str
    advice: str
    kind: type[TasklibError] = Refused
    #: A run that this does not stop gets it as a warning.
    stops: Literal["no run", "a run that writes", "every run"] = "a run that writes"


class ClusterView(Protocol):
    """The questions that a guard may put about the cluster. Each is looked up only when it is asked."""

    def stage_place(self) -> Place: ...

    def configured_place(self) -> Place:
        """Says where the stack's own config leads, if the kubeconfig is not ours to manage."""

    def recorded_place(self, provider: str) -> Place: ...

    def default_namespace(self) -> str: ...

    def is_ours(self, provider: str) -> bool:
        """Says whether the provider connects through the generated kubeconfig."""

    def server_without(self, provider: str, objects: Sequence[DeployedObject]) -> str | None:
        """Names the provider's server if that surely has none of the objects."""

    def missing_rights(self, objects: Sequence[DeployedObject], needed: Rights) -> TasklibError | None: ...

    def find(self, objects: Sequence[DeployedObject]) -> Mapping[DeployedObject, LiveObject | None]:
        """Gives None for an object that is surely gone, and leaves out one that cannot be looked up."""

    def list_contents(self, holder: DeployedObject) -> tuple[Sequence[LiveObject], bool]:
        """Lists a namespace's objects, a CRD's instances or an owner's claims, and says if that is all."""


class Running(NamedTuple):
    commit: str
    #: Says who deployed it and when.
    description: str


class Revisions(Protocol):
    """The questions that a guard may put about releases and commits. None means that nothing can tell."""

    def find_record(self) -> Record: ...

    def find_running(self) -> Running | None: ...

    def read_own(self) -> Revision: ...

    def contains(self, commit: str) -> bool | None:
        """Says whether the commit is in this checkout's history."""

    def is_on_branch(self, branch: str) -> bool | None: ...


@dataclass(frozen=True)
class Facts:
    target: Target
    intent: Intent
    state: State
    objects: Sequence[DeployedObject]
    file: StackFile
    #: The `kubernetes:` config that the default provider would get, without the prefix.
    settings: Mapping[str, Any]
    cluster: ClusterView
    revisions: Revisions
    #: This is None unless a preview has run and succeeded.
    preview: EventLog | None = field(default=None, repr=False)
    #: These are the URNs that --replace names.
    replacing: Collection[str] = ()
    #: The selectors leave these URNs alone, whatever the preview shows.
    unselected: Collection[str] = ()
    #: These objects are of the other stacks that this run destroys.
    destroyed_too: Collection[ObjectKey] = ()
    #: This is what Pulumi ESC gives the run. Its config is in `settings` too.
    imports: Environment = field(default_factory=Environment)

    @property
    def providers_in_use(self) -> list[str]:
        return sorted({each.provider for each in self.objects})

    @cached_property
    def removals(self) -> list[Removal]:
        if not (self.preview and self.intent.deletes):
            return []
        found = find_removals(self.state, self.preview, self.settings, self.replacing)
        return [each for each in found if each.change.urn not in self.unselected]

    @cached_property
    def field_managers(self) -> set[str]:
        """The names under which this stack's resources write to the cluster."""
        return {str(each.recorded.get("__fieldManager")) for each in self.objects}


@dataclass(frozen=True)
class PreviewNeed:
    #: Lists what in the facts only a preview can settle. No preview is run for a guard that lists nothing.
    doubts: Callable[[Facts], Iterable[str]]
    #: Ends the sentence "Previewing, to see …".
    purpose: str
    #: If the preview fails, so does the run. Otherwise the guard does without, and the update says why.
    required: bool = False
    #: Doubts that a preview has cleared are not looked into again on this machine.
    remembered: bool = False


@dataclass(frozen=True)
class Guard:
    #: This is what --allow takes. Several guards may share a name.
    name: str
    check: Callable[[Facts], Iterable[Objection]]
    overridable: bool = True
    needs_cluster: bool = True
    #: A guard with this is asked after the preview, if there is one.
    preview: PreviewNeed | None = None
    #: A guard with this is asked only once the stack's account exists and is logged in.
    needs_account: bool = False
