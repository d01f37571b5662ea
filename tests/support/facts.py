"""The facts that guards judge, built from plain data. Nothing here starts a process or writes a file."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml
from support.stacks_yaml import stack_with

from tasklib.guards.interface import DEPLOY, Facts
from tasklib.guards.live import Place
from tasklib.pulumi.backends import choose_backend
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.objects import deployed_objects
from tasklib.pulumi.project import Project
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import PROVIDER_TYPE, State
from tasklib.releases.history import Release
from tasklib.releases.program import Revision
from tasklib.releases.record import Record
from tasklib.stack.target import Target

NAME = "organization/web/dev"
NAMESPACE = "web"
PORTABLE = ".kube/dev.yaml"
HERE = Place("eu", "https://eu.example.com")
ELSEWHERE = Place("us", "https://us.example.com")


def urn(token, name):
    return f"urn:pulumi:dev::web::{token}::{name}"


def provider(name="default", **inputs):
    """A provider as state records it."""
    return {"urn": urn(PROVIDER_TYPE, name), "type": PROVIDER_TYPE, "id": "1", "inputs": inputs}


DEFAULT = provider(kubeconfig=PORTABLE)


def recorded(name, kind="ConfigMap", namespace=NAMESPACE, *, api_version="v1", by=DEFAULT, spec=None, **more):
    """An object as state records it. `by` is its provider, and `more` is such as `external=True`."""
    token = f"kubernetes:{api_version if '/' in api_version else f'core/{api_version}'}:{kind}"
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    inputs = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec or {}}
    return {
        "urn": urn(token, name),
        "type": token,
        "custom": True,
        "id": f"{namespace}/{name}" if namespace else name,
        "provider": f"{by['urn']}::{by['id']}",
        "inputs": inputs,
        "outputs": inputs | {"metadata": metadata | {"uid": f"uid-of-{name}"}},
        **more,
    }


def state_of(*resources, **deployment):
    return State({"version": 3, "deployment": {"resources": list(resources), **deployment}})


def step(op, old=None, new=None, **more):
    """A line of Pulumi's event log that announces a step."""
    resource = new or old
    metadata = {"op": op, "urn": resource["urn"], "provider": resource.get("provider"), **more}
    return json.dumps({"resourcePreEvent": {"metadata": metadata | {"old": old, "new": new}}})


def preview_of(*steps):
    """The change set of a preview that has reached the end of the program."""
    log = EventLog()
    for line in steps:
        log.read(line)
    log.changes.is_complete = True
    return log.changes


def target_with(settings="", environ=None, *, backend="file:///state", directory=Path("/repo/pulumi/web")):
    """The stack web/dev on the cluster eu. `settings` are the project's in stacks.yaml, as `a: 1, b: 2`."""
    project = Project("web", directory / "Pulumi.yaml", "python", directory, directory, None, {})
    chosen = choose_backend(backend, project, {})
    return Target(stack_with(settings), project, chosen, NAME, environ=environ or {})


@dataclass
class PlainCluster:
    """Answers a guard's questions from its fields. By default all is as state and stacks.yaml say."""

    stage: Place = HERE
    configured: Place = HERE
    #: Where each provider leads, by URN, if not to the stage's place.
    places: dict = field(default_factory=dict)
    namespace: str = NAMESPACE
    #: The URNs of the providers that do not use the generated kubeconfig.
    foreign: tuple = ()
    #: The names of the objects that the cluster does not have.
    absent: tuple = ()
    refusal: Exception | None = None
    landmarks: tuple = ()
    has_release: bool | None = True
    #: The objects of any Helm release. With none, its record cannot be read.
    manifest: tuple = ()
    #: What `missing_rights` was asked.
    asked: list = field(default_factory=list)

    def stage_place(self):
        return self.stage

    def configured_place(self):
        return self.configured

    def recorded_place(self, provider):
        return self.places.get(provider, self.stage)

    def default_namespace(self):
        return self.namespace

    def is_ours(self, provider):
        return provider not in self.foreign

    def find_server(self, provider):
        return self.recorded_place(provider).server

    def has_any(self, provider, objects):
        return not all(deployed.name in self.absent for deployed in objects)

    def read_landmarks(self):
        return self.landmarks

    def is_as_recorded(self, release):
        return self.has_release

    def read_manifest(self, release):
        return self.manifest

    def missing_rights(self, objects, needed):
        self.asked.append((needed, [f"{deployed.namespace}/{deployed.name}" for deployed in objects]))
        return self.refusal

    def find(self, objects):
        return {}

    def list_contents(self, holder):
        return [], True

    def open_reader(self, provider):
        return None


@dataclass
class PlainRevisions:
    """By default there is neither a record nor git."""

    record: Record = field(default_factory=Record)
    running: Release | None = None
    own: Revision = field(default_factory=Revision)
    has_running: bool | None = True
    on_branch: bool | None = True
    behind: bool | None = False
    landmarks: tuple = ()
    former_name: str | None = None
    #: The config of each committed version of the stack file since the running commit.
    committed: tuple = ()

    def find_record(self):
        return self.record

    def find_running(self):
        return self.running

    def read_own(self):
        return self.own

    def contains(self, commit):
        return self.has_running

    def is_behind(self, commit):
        return self.behind

    def find_stamped_landmarks(self):
        return self.landmarks

    def find_former_name(self, file):
        return self.former_name

    def list_committed(self, file, since):
        return [replace(file, text=yaml.safe_dump({"config": config})) for config in self.committed]

    def is_on_branch(self, branch):
        return self.on_branch


def facts_of(*resources, stack="", environ=None, config=None, **fields):
    """An `up` of a stack whose state has these resources, and `DEFAULT` unless they bring their own.

    `stack` is as for `target_with`, and `config` is the stack file's. `fields` replace those of `Facts`.
    """
    target = fields.pop("target", None) or target_with(stack, environ)
    config = {"kubernetes:kubeconfig": PORTABLE} if config is None else config
    state = fields.pop("state", None) or state_of(
        *{resource["urn"]: resource for resource in (DEFAULT, *resources)}.values()
    )
    prefix = "kubernetes:"
    defaults = {
        "intent": DEPLOY,
        "objects": deployed_objects(state),
        "file": StackFile(target.project.stack_file("dev"), "web", yaml.safe_dump({"config": config})),
        "settings": {key.removeprefix(prefix): config[key] for key in config if key.startswith(prefix)},
        "config": config,
        "cluster": PlainCluster(),
        "revisions": PlainRevisions(),
    }
    return Facts(target=target, state=state, **(defaults | fields))


def objections(guard, facts):
    return [objection.message for objection in guard.check(facts)]
