"""Defines the shape of stacks.yaml and stacks.local.yaml.

Editors read it, with the descriptions, as a JSON Schema. `python -m tasklib.config.models` writes that anew.
"""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import GenerateJsonSchema

from tasklib.config import fields
from tasklib.config.document import is_blank
from tasklib.config.fields import Duration, Name, Template, Text, Texts

SCHEMA_FILE = Path(__file__).with_name("stacks.schema.json")


def _key(description: str, **options: Any) -> Any:
    return Field(default=None, description=description, **options)


class Section(BaseModel):
    # Building is deferred to save time, since only the validator of a whole file is used.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        """A key with nothing after it counts as left out."""
        if data is None or is_blank(data):
            return {}
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if not (is_blank(v) and k in cls.known_keys())}
        return data


class FromStackSpec(Section):
    project: Name = Field(description="The project that creates the cluster.")
    output: Text = Field(default="kubeconfig", description="Its output that holds the kubeconfig.")
    stage: Name | None = _key("Its stage. By default, the stage being run.")


class LocalCluster(Section):
    context: Template | None = _key("The kubeconfig context. The current context is never used.")
    kubeconfig: Text | None = _key("The file with that context. By default $KUBECONFIG, then ~/.kube/config.")


class ClusterSpec(LocalCluster):
    sandbox: bool | None = _key("Use the embedded cluster.")
    in_cluster: bool | None = _key("Use the ServiceAccount of the pod that the task runs in.")
    from_stack: FromStackSpec | None = _key("Take the kubeconfig from another stack's output.")
    server: fields.Server | None = _key("Refuse any API server but this one.")
    login: fields.CommandSpec | None = _key("What `onboard` runs to get access, as a list of arguments.")


class CheckSpec(Section):
    crd: Template | None = _key("A CustomResourceDefinition that must be served.")
    resource: Template | None = _key("kind/name, or a kind.")
    admission: Template | None = _key("A manifest that must pass a server-side dry run.")
    http: fields.HttpUrl | None = _key("A URL that must answer. It may hold {outputs.name}.")
    namespace: Template | None = _key("For resource and admission. By default, the stack's.")
    selector: Template | None = _key("A label selector, for a resource that is a kind.")
    wait_for: fields.WaitFor | None = _key("condition=…, jsonpath=… or delete.", alias="for")
    webhook: Template | None = _key("For admission: the name of a webhook configuration that must be there.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.crd, self.resource, self.admission, self.http))) != 1:
            raise ValueError("needs exactly one of crd, resource, admission and http. Start each with a -.")
        if not self.resource and (self.selector or self.wait_for):
            raise ValueError("selector and for go only with resource. Remove them.")
        if self.webhook and not self.admission:
            raise ValueError("webhook goes only with admission. Remove it.")
        if "/" in (self.webhook or ""):
            raise ValueError("webhook takes a name with no kind before it, like cert-manager-webhook.")
        if self.namespace and (self.crd or self.http):
            raise ValueError("namespace goes only with resource and admission. Remove it.")
        if self.selector and "/" in (self.resource or ""):
            raise ValueError("has both a name and a selector. Write only the kind, or remove the selector.")
        return self


class KindSpec(Section):
    ready: fields.Expressions | None = _key("condition=… or jsonpath=…. With several, all must be met.")
    failed: fields.Expressions | None = _key("condition=… or jsonpath=…. With several, one is enough.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.ready or self.failed):
            raise ValueError("says nothing. Add ready, failed or both, like ready: condition=Ready.")
        return self


class RbacSpec(Section):
    resources: Texts = Field(description="Plural resource names, such as certificates.")
    verbs: Texts = Field(description="Such as get, list and watch.")
    api_groups: fields.OneOrMany[fields.Word] | None = _key(
        'By default "", the core group.', validation_alias=AliasChoices("api_groups", "apiGroups")
    )
    resource_names: Texts | None = _key(
        "Only the objects with these names.", validation_alias=AliasChoices("resource_names", "resourceNames")
    )
    namespace: Template | None = _key("Where the rule holds. By default, the stack's namespace.")
    cluster_wide: bool | None = _key("The rule holds in the whole cluster.")

    @model_validator(mode="after")
    def _one_scope(self) -> Self:
        if not (self.resources and self.verbs):
            raise ValueError("grants nothing. List at least one resource and one verb.")
        if self.namespace and self.cluster_wide:
            raise ValueError("has both namespace and cluster_wide. Keep one of the two.")
        return self


class MintersSpec(Section):
    users: Texts | None = _key("Kubernetes user names.")
    groups: Texts | None = _key("Kubernetes group names.")


class HooksSpec(Section):
    before: fields.Commands | None = _key("Commands to run first, each a list of arguments.")
    after: fields.Commands | None = _key("Commands to run after success.")
    on_failure: fields.Commands | None = _key("Commands to run after a failure.")
    on_success: fields.Commands | None = _key(
        "Commands to run once the task has succeeded. They cannot fail it."
    )


class Settings(Section):
    org: Name | None = _key("The Pulumi organization.")
    backend: fields.BackendUrl | None = _key("The URL of Pulumi's state. By default, Pulumi's own choice.")
    cluster: Text | None = _key("A name under clusters, or none for plain Pulumi.")
    namespace: Template | None = _key("The stack's namespace. It may hold {project} and {stage}.")
    service_account: Template | None = _key("Deploy as this ServiceAccount, not as the cluster's own user.")
    protected: bool | None = _key("Ask before anything is written.")
    needs: fields.OneOrMany[fields.Need] | None = _key(
        "Stacks that must be ready first: project, or project/stage."
    )
    config: fields.Config | None = _key("Pulumi config for each run. It is not written to the stack file.")
    config_from: Name | None = _key("The stage whose config a new stack starts with.")
    secrets_provider: Text | None = _key("The secrets provider of a new stack.")
    env: fields.Env | None = _key("Environment variables for Pulumi and hooks.")
    flags: fields.FlagsSpec | None = _key("Arguments for Pulumi: a list, or lists by task.")
    hooks: fields.ByTask[HooksSpec] | None = _key("Commands to run around a task.")
    build: fields.Commands | None = _key("Commands that make the program's input, before any run of it.")
    ready: tuple[CheckSpec, ...] | None = _key("Checks to pass besides those of the stack's own objects.")
    ignore: Texts | None = _key("Selectors of resources whose readiness does not count.")
    timeout: Duration | None = _key("How long to wait for readiness. By default 5m.")
    settle: Duration | None = _key("How long what is ready must stay so. By default 5s to 1m, by its probes.")
    fail_after: Duration | None = _key("How long a failure may last before the wait ends. By default 20s.")
    token_ttl: fields.TokenTtl | None = _key("The lifetime of a token, at least 10m. By default 1h.")
    rbac: tuple[RbacSpec, ...] | None = _key("More rights for the ServiceAccount.")
    minters: MintersSpec | None = _key("Who may mint the ServiceAccount's tokens.")
    bootstrap: Literal["auto", "manual"] | None = _key("Whether `up` creates the namespace and the account.")
    manage_kubeconfig: bool | None = _key("false leaves the stack's kubeconfig and KUBECONFIG alone.")
    watch: Texts | None = _key(
        "Further paths and globs of the program. Without it, --changed and --skip-unchanged count every "
        "tracked file that lies in no project's folder; [] counts none."
    )
    version_key: Text | None = _key("The config key that `pulumi.bump` writes. By default version.")
    keep: Texts | None = _key("Selectors of resources that no task may delete or replace.")
    deadline: Duration | None = _key("How long to wait at most, Pulumi's own wait included.")
    releases: bool | None = _key("false keeps no record of releases in the cluster.")
    rollback_on_failure: bool | None = _key("Return to the last ready release when an `up` fails.")
    promote: Texts | None = _key("The config keys that `pulumi.promote` copies besides `version_key`.")
    deploy_from: Text | None = _key("The git branch that this stack may be deployed from.")
    kinds: fields.ByKind[KindSpec] | None = _key("What ready and failed mean, by Kind.group.")


class ProjectSpec(Settings):
    path: Text | None = _key("The folder of Pulumi.yaml. By default <projects_dir>/<name>.")
    stages: dict[str, Settings] | None = _key("If present, the project has only these stages.")


class StacksFile(Section):
    version: Literal["1"] | None = _key("The version of this format.")
    org: Name | None = _key("The Pulumi organization.")
    backend: fields.BackendUrl | None = _key("The URL of Pulumi's state. By default, Pulumi's own choice.")
    projects_dir: Text | None = _key("The folder that holds the projects. By default pulumi.")
    clusters: dict[str, ClusterSpec] | None = _key("Where stacks are deployed, by name.")
    defaults: Settings | None = _key("Settings of every stack.")
    stages: dict[str, Settings] | None = _key("Settings by stage. A name with * is a pattern.")
    projects: dict[str, ProjectSpec] | None = _key("Settings by project.")
    kinds: fields.ByKind[KindSpec] | None = _key("What ready and failed mean, by Kind.group.")


class LocalFile(Section):
    clusters: dict[str, LocalCluster] | None = _key("This machine's contexts and kubeconfig files.")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    """Returns the models' schema, widened by what the loader accepts before they see the data."""
    schema = StacksFile.model_json_schema(schema_generator=_Generator)
    for section in (schema, *schema["$defs"].values()):
        section["type"] = ["object", "null"]
        del section["title"]
        for key in section["properties"].values():
            key.pop("default", None)
    rule = schema["$defs"]["RbacSpec"]["properties"]
    rule |= {"apiGroups": rule["api_groups"], "resourceNames": rule["resource_names"]}
    schema["properties"]["version"]["anyOf"][0] = {"enum": [1, "1"]}
    schema["patternProperties"] = {"^x-": {"description": "Not read: a place for YAML anchors."}}
    header = {"$schema": _Generator.schema_dialect, "title": "stacks.yaml"}
    return json.dumps(header | schema, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), encoding="utf-8")
