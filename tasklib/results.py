"""What each task returns. The fields are those of its JSON, so they keep their names."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NotRequired, TypedDict

from tasklib.errors import ChangesFound, Failure
from tasklib.events import Effect, Finding, GuardFinding, ResourceDiff

ReleaseVerdict = Literal["ready", "not-ready", "failed", "unverified"]
JobState = Literal["done", "failed", "skipped"]

BAD_VERDICTS = ("failed", "not-ready")
#: JSON leaves out a field with this metadata while it is None.
IF_SET = {"if_set": True}
#: JSON shows these fields of every result in a form of their own, and has none of the private ones.
COMMON = ("command", "stack", "changes", "outputs", "readiness", "error")
PRIVATE = ("job", "secrets", "is_simulated")


class ErrorText(TypedDict):
    #: What is wrong.
    message: str
    #: What to do about it.
    hint: str | None


@dataclass(eq=False)
class JobReport:
    """A stack's result has these fields too when it is one of a stage's."""

    #: The project's name in stacks.yaml.
    project: str
    #: The stage.
    stage: str
    #: Why the stack is in the run.
    chosen: str
    #: `done`, `failed` or `skipped`. Changes and drift do not count as failure.
    state: JobState
    #: Why it was skipped, or how it ended if its changes do not tell.
    reason: str | None = None
    #: How long it ran.
    seconds: float | None = None
    #: The file that has its output.
    log: str | None = None

    @property
    def ref(self) -> str:
        return f"{self.project}/{self.stage}"


@dataclass(eq=False)
class Result:
    #: The task's name, without `pulumi.`.
    command: str
    #: The stack's qualified name.
    stack: str | None = None
    #: How many resources each of Pulumi's operations changed, or would change.
    changes: dict[str, int] = field(default_factory=dict)
    #: The stack's outputs, with `[secret]` for a secret.
    outputs: dict[str, Any] = field(default_factory=dict)
    #: The finding on each object and check.
    readiness: list[Finding] = field(default_factory=list)
    #: Why the task failed.
    error: Failure | None = None
    #: The update's page in Pulumi Cloud.
    link: str | None = field(default=None, metadata=IF_SET)
    #: What a dry run would have done: each `text`, with `argv` and `cwd` if it is a command.
    planned: list[dict[str, Any]] | None = field(default=None, metadata=IF_SET)
    job: JobReport | None = None
    #: The secrets that the answer shows because the caller asked for them. A CI log should mask them.
    secrets: list[str] = field(default_factory=list, repr=False)
    #: The stack's cluster is the sandbox, where a pod is ready without having run.
    is_simulated: bool = False

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0

    @property
    def found_changes(self) -> bool:
        """Whether its only error is that there are changes or drift, which is an answer and no failure."""
        return self.exit_code == ChangesFound.exit_code

    @property
    def details(self) -> dict[str, Any]:
        """The fields that not every result has, by name."""
        found = dict(vars(self.job)) if self.job else {}
        for declared in fields(self):
            value = getattr(self, declared.name)
            is_unset = value is None and declared.metadata.get("if_set")
            if not is_unset and declared.name not in (*COMMON, *PRIVATE):
                found[declared.name] = [_as_json(row) for row in value] if isinstance(value, list) else value
        return found


class ChangedResource(TypedDict):
    #: The resource as `Kind/name`.
    resource: str
    #: Its URN.
    urn: str
    #: Pulumi's operation, such as `create`, `update`, `replace` or `delete`.
    op: str
    #: The paths of the fields that change.
    fields: list[str]
    #: Whether the step failed.
    failed: bool


@dataclass(eq=False)
class EngineResult(Result):
    #: Each resource that changed, or would change.
    resources: list[ChangedResource] = field(default_factory=list)
    #: Each resource that the preview changes, with its fields' `old` and `new` values. See --report-values.
    diff: list[ResourceDiff] | None = field(default=None, metadata=IF_SET)
    #: What the preview means for what runs. Each `kind` is data, down, roll, restart, run or unknown.
    effects: list[Effect] | None = field(default=None, metadata=IF_SET)
    #: What the guards have found. `refuses` says whether it stops an `up`.
    objections: list[GuardFinding] | None = field(default=None, metadata=IF_SET)
    #: What the task did, in order.
    actions: list[str] = field(default_factory=list)
    #: Whether the stack's outputs would change. Only `diff` tells.
    outputs_changed: bool | None = field(default=None, metadata=IF_SET)
    #: The verdict on the release. Only a deploy that got as far as that has one.
    verdict: ReleaseVerdict | None = field(default=None, metadata=IF_SET)
    #: What `destroy --remove` removed.
    removed: list[str] | None = field(default=None, metadata=IF_SET)


@dataclass(eq=False)
class DriftResult(EngineResult):
    #: Each resource that changed outside Pulumi.
    drift: list[ChangedResource] = field(default_factory=list)


class RollbackReport(TypedDict):
    #: Whether the rollback succeeded.
    ok: bool
    #: Why it failed.
    error: ErrorText | None


@dataclass(eq=False)
class DeployResult(EngineResult):
    #: Whether --skip-unchanged found nothing to deploy.
    unchanged: bool | None = field(default=None, metadata=IF_SET)
    #: The number of the release that a rollback returned to.
    rolled_back_to: int | None = None
    #: How an automatic rollback went.
    rollback: RollbackReport | None = field(default=None, metadata=IF_SET)
    #: After a failure, the command that returns to the last ready release.
    rollback_command: list[str] | None = field(default=None, metadata=IF_SET)
    #: The release that runs now, however the task has ended. It is null if none is known.
    running: "ReleaseRow | None" = None
    #: The resources that a rollback has left as they are, each with the reason.
    left_alone: dict[str, str] | None = field(default=None, metadata=IF_SET)
    #: After a rollback, the commands that put the config back. It is empty if more than config differs.
    undo: list[list[str]] | None = field(default=None, metadata=IF_SET)


@dataclass(eq=False)
class PromoteResult(DeployResult):
    #: The stage that runs the version.
    source: str | None = None
    #: The config keys that are copied, with their values.
    promoted: dict[str, Any] | None = field(default=None, metadata=IF_SET)
    #: The stack file, once it is written.
    file: str | None = field(default=None, metadata=IF_SET)


class ReleaseRow(TypedDict):
    #: The number that `pulumi.rollback --to` takes.
    number: int
    #: When it was deployed.
    time: str
    #: Who deployed it.
    by: str | None
    #: The commit of its program.
    commit: str | None
    #: Whether the program had uncommitted changes.
    dirty: bool
    #: The value of the stack's `version_key`.
    version: str | None
    #: The verdict on the release.
    verdict: ReleaseVerdict | None
    #: The release that this one restored.
    rolled_back_to: NotRequired[int | None]


@dataclass(eq=False)
class HistoryResult(Result):
    #: The releases, newest first.
    releases: list[ReleaseRow] = field(default_factory=list)


class ComparedStage(TypedDict):
    #: The stage.
    stage: str
    #: Its last release.
    release: ReleaseRow | None


class ComparedKey(TypedDict):
    #: The config key.
    key: str
    #: Its value at each stage, in the order of `stages`.
    values: list[Any]


class ComparedCommit(TypedDict):
    #: The short hash.
    commit: str
    #: The first line of its message.
    subject: str
    #: The stage that runs it.
    only_in: str


@dataclass(eq=False)
class CompareResult(Result):
    #: Both stages, each with its last release.
    stages: list[ComparedStage] = field(default_factory=list)
    #: Each config key that differs, with both values.
    config: list[ComparedKey] = field(default_factory=list)
    #: The commits that only one stage runs. It is null if git cannot tell.
    commits: list[ComparedCommit] | None = None


@dataclass(eq=False)
class NameResult(Result):
    #: The backend's URL.
    backend: str | None = None


class UrnRow(TypedDict):
    #: The shortest selector that names the resource.
    selector: str
    #: Its Pulumi type.
    type: str
    #: Its id, which for an object is its live name.
    id: str | None
    #: Its URN.
    urn: str


@dataclass(eq=False)
class UrnsResult(Result):
    #: Each resource, with the shortest selector that names it.
    resources: list[UrnRow] = field(default_factory=list)


@dataclass(eq=False)
class OutputResult(Result):
    #: The output that --key named.
    key: str | None = None
    #: The verdict on the last release, if the cluster tells it within three seconds.
    verdict: ReleaseVerdict | None = None


@dataclass(eq=False)
class SetResult(Result):
    #: The config key.
    key: str | None = None
    #: Its new value, or `[secret]`.
    value: Any = None
    #: The stack file.
    file: str | None = None


@dataclass(eq=False)
class MoveResult(Result):
    #: Whether anything was written.
    changed: bool = False
    #: One line for each value that changes.
    plan: list[str] = field(default_factory=list)
    #: The file from which --undo restores them.
    backup: str | None = None


@dataclass(eq=False)
class LoginResult(Result):
    #: Which secret was stored.
    stored: str | None = field(default=None, metadata=IF_SET)
    #: Whether --forget found one.
    forgotten: bool | None = field(default=None, metadata=IF_SET)


@dataclass(eq=False)
class UnlockResult(Result):
    #: Whether a lock or a lease was cleared.
    unlocked: bool = False
    #: Who held it.
    holders: list[str] = field(default_factory=list)


@dataclass(eq=False)
class BootstrapResult(Result):
    #: The objects that were created, changed or removed.
    changed: list[str] | None = field(default=None, metadata=IF_SET)
    #: The objects that --print shows.
    manifests: list[dict[str, Any]] | None = field(default=None, metadata=IF_SET)


@dataclass(eq=False)
class KubeconfigResult(Result):
    #: The generated kubeconfig's path.
    kubeconfig: str | None = None
    #: When the token expires.
    expires: str | None = None


@dataclass(eq=False)
class LogoutResult(Result):
    #: Until when a copy of the forgotten token stays valid.
    valid_until: str | None = None


@dataclass(eq=False)
class MintResult(Result):
    #: When the token expires.
    expires: str | None = None
    #: The file that was written.
    file: str | None = None
    #: The kubeconfig itself, with `--out -`.
    contents: str | None = field(default=None, metadata=IF_SET)


@dataclass(eq=False)
class StageResult(Result):
    #: The stage, or the pattern of stages.
    stage: str | None = None
    #: The document of each stack.
    stacks: list[Result] = field(default_factory=list)


@dataclass(eq=False)
class PruneResult(StageResult):
    #: The stages that were removed.
    pruned: list[str] = field(default_factory=list)
    #: Each other stage, with the reason why it stays.
    kept: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class StackRow:
    #: The project's name in stacks.yaml.
    project: str
    #: The stage.
    stage: str
    #: The stack's qualified name.
    stack: str | None = None
    #: The verdict on its last release.
    verdict: ReleaseVerdict | None = None
    #: Why it could not be read.
    error: ErrorText | None = None


@dataclass(eq=False)
class ListRow(StackRow):
    #: The name of its cluster in stacks.yaml.
    cluster: str | None = None
    #: Whether it is protected.
    protected: bool = False
    #: When it was last updated.
    last_update: str | None = None
    #: How many resources its state has.
    resources: int | None = None


@dataclass(eq=False)
class ListResult(Result):
    #: Each stack. What is not known is null.
    stacks: list[ListRow] = field(default_factory=list)


@dataclass(eq=False)
class StatusRow(StackRow):
    #: Whether it is deployed.
    deployed: bool | None = None
    #: The version of its last release.
    version: str | None = None
    #: When that was deployed.
    time: str | None = None
    #: Who deployed it.
    by: str | None = None
    #: The commit of its program.
    commit: str | None = None
    #: Whether it is ready now.
    ready: bool | None = None
    #: What is not ready.
    not_ready: list[str] | None = None


@dataclass(eq=False)
class StatusResult(Result):
    #: Each stack. What is not known is null.
    stacks: list[StatusRow] = field(default_factory=list)


class GraphNode(TypedDict):
    #: The project's name in stacks.yaml.
    project: str
    #: The stage.
    stage: str
    #: The stacks that it needs, as `project/stage`.
    needs: list[str]


@dataclass(eq=False)
class GraphResult(Result):
    #: Each stack, with those that it needs.
    stacks: list[GraphNode] = field(default_factory=list)


@dataclass(eq=False)
class CheckResult(Result):
    #: The path of stacks.yaml.
    file: str | None = None
    #: The names of its projects.
    projects: list[str] = field(default_factory=list)
    #: The names of its stages.
    stages: list[str] = field(default_factory=list)
    #: What is allowed, but probably not meant.
    warnings: list[ErrorText] = field(default_factory=list)


class WaveEntry(TypedDict):
    #: The project's name in stacks.yaml.
    project: str
    #: The stage.
    stage: str
    #: The stack's qualified name.
    stack: str
    #: Why the stack is in the run.
    chosen: str


@dataclass(eq=False)
class MatrixResult(Result):
    #: The stage.
    stage: str | None = None
    #: Lists of stacks, each of which needs only those of earlier lists.
    waves: list[list[WaveEntry]] = field(default_factory=list)


class SandboxRow(TypedDict):
    #: The cluster's name in stacks.yaml.
    name: str
    #: The URL of its API server.
    server: str
    #: The path of its administrator's kubeconfig.
    kubeconfig: str


@dataclass(eq=False)
class SandboxResult(Result):
    #: The sandboxes that `sandbox.up` started.
    sandboxes: list[SandboxRow] | None = field(default=None, metadata=IF_SET)
    #: The names of those that `sandbox.down` removed.
    stopped: list[str] | None = field(default=None, metadata=IF_SET)


class WrittenFile(TypedDict):
    #: The file, from the top of the repository.
    path: str
    #: What was done to it.
    action: Literal["create", "append", "keep"]
    #: What was written.
    text: str | None


@dataclass(eq=False)
class InitResult(Result):
    #: Each file that was written or left alone.
    files: list[WrittenFile] = field(default_factory=list)
    #: Each stack that was found, with its drafted settings.
    stacks: list[dict[str, Any]] = field(default_factory=list)
    #: Whether `inv` has our tasks now.
    mounted: bool = False


CheckStatus = Literal["ok", "pending", "warning", "failed", "skipped"]


@dataclass(eq=False)
class DoctorCheck:
    #: The check's name.
    check: str
    #: This is `project/stage`, or None for a check of the machine.
    stack: str | None
    #: How it went.
    status: CheckStatus
    #: What it found.
    message: str
    #: What to do about it.
    fix: str | None = None
    #: The exit code that this check alone would give.
    exit_code: int = 0


class OnboardStep(TypedDict):
    #: What was done.
    step: str
    #: The stack, as `project/stage`.
    stack: str
    #: Why it failed.
    error: ErrorText | None


@dataclass(eq=False)
class DoctorResult(Result):
    #: Each check. It is `pending` if the first deploy will see to it, and a `warning` if `up` would warn.
    checks: list[DoctorCheck] = field(default_factory=list)
    #: What `onboard` did.
    steps: list[OnboardStep] | None = field(default=None, metadata=IF_SET)


#: A task that is not listed has only the fields of every result.
RESULT_TYPES: dict[str, type[Result]] = {
    **dict.fromkeys(("pulumi.up", "pulumi.rollback"), DeployResult),
    **dict.fromkeys(("pulumi.diff", "pulumi.destroy", "pulumi.refresh", "pulumi.run"), EngineResult),
    "pulumi.drift": DriftResult,
    "pulumi.promote": PromoteResult,
    "pulumi.history": HistoryResult,
    "pulumi.compare": CompareResult,
    "pulumi.name": NameResult,
    "pulumi.urns": UrnsResult,
    "pulumi.output": OutputResult,
    **dict.fromkeys(("pulumi.set", "pulumi.bump"), SetResult),
    "pulumi.set-kubeconfig": MoveResult,
    "pulumi.login": LoginResult,
    "pulumi.unlock": UnlockResult,
    "kube.bootstrap": BootstrapResult,
    **dict.fromkeys(("kube.login", "kube.env"), KubeconfigResult),
    "kube.logout": LogoutResult,
    "kube.mint": MintResult,
    **dict.fromkeys(
        ("stacks.up", "stacks.diff", "stacks.destroy", "stacks.verify", "stacks.drift"), StageResult
    ),
    **dict.fromkeys(("stacks.promote", "stacks.adopt"), StageResult),
    "stacks.prune": PruneResult,
    "stacks.list": ListResult,
    "stacks.status": StatusResult,
    "stacks.graph": GraphResult,
    "stacks.check": CheckResult,
    "stacks.matrix": MatrixResult,
    **dict.fromkeys(("sandbox.up", "sandbox.down"), SandboxResult),
    "init": InitResult,
    **dict.fromkeys(("doctor", "onboard"), DoctorResult),
}


def new_result(task: str) -> Result:
    return RESULT_TYPES.get(task, Result)(task.removeprefix("pulumi."))


def job_of(result: Result) -> JobReport:
    """Takes one of a stage's results, all of which have a job."""
    assert result.job is not None
    return result.job


def error_text(error: Failure) -> ErrorText:
    return {"message": error.message, "hint": error.hint}


def _as_json(row: object) -> object:
    return dict(vars(row)) if isinstance(row, StackRow | DoctorCheck) else row
