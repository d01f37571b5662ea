"""What a guard is: a function from read-only facts to objections. It prints, asks and writes nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from tasklib.errors import Refused, TasklibError
from tasklib.guards.live import LiveCluster, LiveRevisions, Rights
from tasklib.helm.releases import HelmRelease
from tasklib.pulumi.backends import Environment
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.objects import DeployedObject, ObjectKey
from tasklib.pulumi.removals import Removal, find_removals
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.releases.history import Release
from tasklib.releases.inventory import Inventory
from tasklib.stack.deployed import Dependents
from tasklib.stack.target import Target

GuardSubject = Literal["place", "state", "changes"]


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
    rolls_back: bool = False

    @property
    def deploys(self) -> bool:
        return self.writes and self.runs_program


DEPLOY = Intent(writes=True, runs_program=True, rights="write", deletes=True)
PREVIEW = Intent(writes=False, runs_program=True, rights="write", deletes=True)
REFRESH = Intent(writes=True, uses_state=True, rights="read")
DRIFT = Intent(writes=False, uses_state=True, rights="read")
DESTROY = Intent(writes=True, uses_state=True, rights="delete", deletes=True)


@dataclass(frozen=True)
class Objection:
    message: str
    advice: str
    kind: type[TasklibError] = Refused
    #: A run that this does not stop gets it as a warning.
    stops: Literal["no run", "a run that writes", "every run"] = "a run that writes"
    commands: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Restoring:
    """What a rollback is to restore, and what its old program gives."""

    release: Release
    #: This is None for a release that has no inventory.
    wanted: Inventory | None
    #: These are the changes of the whole program, and the inventory that it would leave.
    whole: ChangeSet
    found: Inventory
    #: The rollback leaves these resources as they are. Each URN has its reason.
    held: Mapping[str, str]
    #: How closely the program must give the release: not at all, in which resources it has, or exactly.
    match: Literal["anything", "resources", "inputs"]
    #: An update that did not get to its end has to be finished, even if nothing differs.
    is_unfinished: bool

    @property
    def changed_secrets(self) -> list[str]:
        return self.wanted.list_changed_secrets(self.found) if self.wanted else []


@dataclass(frozen=True)
class Facts:
    target: Target
    intent: Intent
    state: State
    objects: Sequence[DeployedObject]
    file: StackFile
    #: The `kubernetes:` config that the default provider would get, without the prefix.
    settings: Mapping[str, Any]
    cluster: LiveCluster
    revisions: LiveRevisions
    #: This is empty and incomplete until a preview has run.
    changes: ChangeSet = field(default_factory=ChangeSet, repr=False)
    #: No selector or flag leaves a resource out of them.
    is_whole: bool = True
    #: These are the URNs that --replace names.
    replacing: Collection[str] = ()
    #: `bootstrap: auto` has yet to make or mend the namespace, the account or its rights.
    needs_bootstrap: bool = False
    #: An interrupted update has changed these objects without recording it.
    unrecorded: Sequence[DeployedObject] = ()
    #: These Helm releases need an upgrade, whether or not the program has changed them.
    broken_releases: Sequence[HelmRelease] = ()
    #: `stacks.prune` destroys the stack only if it has not been updated since this time.
    idle_since: datetime | None = None
    #: These objects are of the other stacks that this run destroys.
    destroyed_too: Collection[ObjectKey] = ()
    #: Asks the backends which deployed stacks need this one.
    find_dependents: Callable[[], Dependents] = Dependents
    #: This is what Pulumi ESC gives the run. Its config is in `settings` too.
    imports: Environment = field(default_factory=Environment)
    hooks_have_run: bool = False
    #: The run is one of a stage's, which deploys the stack's needs too.
    is_of_stage: bool = False
    #: This reads the state of each of the stack's needs.
    read_needs: Callable[[], Sequence[State]] = tuple
    #: This is all the config that the run would deploy, by qualified key.
    config: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: A promotion copies its version from this release of another stage.
    promotes: Release | None = None
    #: A rollback's preview has found this.
    restoring: Restoring | None = None

    @property
    def providers_in_use(self) -> list[str]:
        return sorted({deployed.provider for deployed in self.objects})

    @cached_property
    def removals(self) -> list[Removal]:
        if not self.intent.deletes:
            return []
        return find_removals(self.state, self.changes, self.settings, self.replacing)

    @cached_property
    def field_managers(self) -> set[str]:
        """The names under which this stack's resources write to the cluster."""
        return {str(deployed.recorded.get("__fieldManager")) for deployed in self.objects}


@dataclass(frozen=True)
class Guard:
    #: This is what --allow takes. Several guards may share a name.
    name: str
    check: Callable[[Facts], Iterable[Objection]]
    #: It judges whether the backend and the cluster are the stack's, or its state, or the change set.
    judges: GuardSubject = "state"
    overridable: bool = True
    needs_cluster: bool = True
