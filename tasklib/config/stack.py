"""A Stack is one project at one stage, with every setting merged and every path absolute."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class StackRef:
    project: str
    stage: str

    def __str__(self) -> str:
        return f"{self.project}/{self.stage}"


@dataclass(frozen=True)
class FromStack:
    """The kubeconfig is an output of another stack."""

    stack: "Stack"
    output: str


@dataclass(frozen=True)
class Cluster:
    name: str
    sandbox: bool = False
    in_cluster: bool = False
    context: str | None = None
    kubeconfig: Path | None = None
    server: str | None = None
    login: tuple[str, ...] = ()
    from_stack: FromStack | None = None


@dataclass(frozen=True)
class CrdCheck:
    name: str


@dataclass(frozen=True)
class ResourceCheck:
    """`resource` is `kind/name` or a kind; `wait_for` is `condition=…`, `jsonpath=…` or `delete`."""

    resource: str
    namespace: str | None = None
    selector: str | None = None
    wait_for: str | None = None


@dataclass(frozen=True)
class AdmissionCheck:
    manifest: Path
    namespace: str | None = None
    #: This names a validating or mutating webhook configuration that must be there.
    webhook: str | None = None


@dataclass(frozen=True)
class HttpCheck:
    """`url` may hold `{outputs.name}`, which is filled in when the check runs."""

    url: str


Check = CrdCheck | ResourceCheck | AdmissionCheck | HttpCheck


@dataclass(frozen=True)
class KindRule:
    """An object has failed if it meets any of `failed`, and is ready if it meets all of `ready`."""

    kind: str
    ready: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()


@dataclass(frozen=True)
class RbacRule:
    """The rule holds in the stack's own namespace unless `namespace` or `cluster_wide` is written out."""

    resources: tuple[str, ...]
    verbs: tuple[str, ...]
    api_groups: tuple[str, ...] = ("",)
    resource_names: tuple[str, ...] = ()
    namespace: str | None = None
    cluster_wide: bool = False


@dataclass(frozen=True)
class Minters:
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


Argv = tuple[str, ...]


@dataclass(frozen=True)
class Hooks:
    before: tuple[Argv, ...] = ()
    after: tuple[Argv, ...] = ()
    on_failure: tuple[Argv, ...] = ()
    on_success: tuple[Argv, ...] = ()


@dataclass(frozen=True)
class Layout:
    """Says where the rest of a stack's workspace is."""

    #: These are stacks.yaml and stacks.local.yaml, which may not exist.
    file: Path
    local_file: Path
    #: These are the folders of all its projects.
    folders: frozenset[Path]

    @property
    def own_files(self) -> tuple[Path, ...]:
        """The files that no program reads: ours, and the .gitignore in which `init` lists the local one."""
        return self.file, self.local_file, self.file.with_name(".gitignore")

    def folders_beside(self, directory: Path) -> frozenset[Path]:
        """Gives the folders whose files a project does not share. One that lies around its own is none."""
        return self.folders.difference(directory.parents)


@dataclass(frozen=True)
class Stack:
    """Durations are in seconds. `flags` and `hooks` are by task: up, diff, refresh, destroy, drift, watch."""

    project: str
    stage: str
    #: This folder holds stacks.yaml.
    root: Path
    #: This folder holds Pulumi.yaml.
    directory: Path
    org: str | None = None
    backend: str | None = None
    #: This is None for `cluster: none`.
    cluster: Cluster | None = None
    namespace: str | None = None
    service_account: str | None = None
    protected: bool = False
    #: These include the stack that the cluster comes from.
    needs: tuple[StackRef, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    config_from: str | None = None
    secrets_provider: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, Argv] = field(default_factory=dict)
    hooks: Mapping[str, Hooks] = field(default_factory=dict)
    #: These commands make the program's input.
    build: tuple[Argv, ...] = ()
    ready: tuple[Check, ...] = ()
    ignore: tuple[str, ...] = ()
    timeout: float = 300
    #: None leaves it to each container's probes.
    settle: float | None = None
    fail_after: float = 20
    token_ttl: float = 3600
    rbac: tuple[RbacRule, ...] = ()
    minters: Minters = Minters()
    #: This stands for `bootstrap: auto`, which is the default on a sandbox.
    auto_bootstrap: bool = False
    manage_kubeconfig: bool = True
    #: These paths and globs, which start at `root`, belong to the program too. While this is None, a
    #: tracked file in no project's folder may.
    watch: tuple[str, ...] | None = None
    #: `pulumi.bump` writes this config key.
    version_key: str = "version"
    #: These selectors name the resources that no task may delete or replace.
    keep: tuple[str, ...] = ()
    #: This does what the flag --timeout does.
    deadline: float | None = None
    releases: bool = True
    rollback_on_failure: bool = False
    #: `pulumi.promote` copies these config keys besides `version_key`.
    promote: tuple[str, ...] = ()
    deploy_from: str | None = None
    kinds: tuple[KindRule, ...] = ()
    #: This is the stack that `config_from` names.
    config_source: "Stack | None" = field(default=None, repr=False, compare=False)
    #: This is None for a stack that no stacks.yaml declares.
    layout: Layout | None = field(default=None, repr=False, compare=False)

    @property
    def ref(self) -> StackRef:
        return StackRef(self.project, self.stage)

    def argv(self, task: str, *flags: str) -> list[str]:
        """Gives the command that runs a task on this stack."""
        return ["inv", task, self.project, self.stage, *flags]

    def command(self, task: str) -> str:
        """Gives that command as text, for advice that a person has to weigh first."""
        return " ".join(self.argv(task))
