"""Finding the file, the local file beside it, warnings, and the schema."""

import json
import subprocess
import sys

import jsonschema
import pytest
import yaml
from support.stacks_yaml import DOCS, HEAD, full_example, web_with

from tasklib.config import models
from tasklib.config.models import SCHEMA_FILE, schema_text
from tasklib.config.workspace import ConfigError, find, load, parse
from tasklib.errors import UsageError


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_the_nearest_file_is_found(tmp_path):
    write(tmp_path / "stacks.yaml")
    nearest = write(tmp_path / "a/stacks.yaml")
    assert find(tmp_path / "a/b/c", {"TASKLIB_STACKS": ""}) == nearest


def test_the_variable_wins_and_never_falls_back(tmp_path):
    write(tmp_path / "stacks.yaml")
    named = write(tmp_path / "deploy/other.yml")
    assert find(tmp_path, {"TASKLIB_STACKS": "deploy/other.yml"}) == named
    with pytest.raises(UsageError, match=r"TASKLIB_STACKS names .*missing\.yaml"):
        find(tmp_path, {"TASKLIB_STACKS": "missing.yaml"})


def test_no_file_points_to_init(tmp_path):
    with pytest.raises(UsageError) as caught:
        find(tmp_path, {})
    assert "inv init" in caught.value.hint


def test_a_yml_file_is_named_and_not_passed_over(tmp_path):
    outer = write(tmp_path / "stacks.yaml")
    write(tmp_path / "a/stacks.yml")
    with pytest.raises(UsageError, match=r"stacks\.yml is not read"):
        find(tmp_path / "a", {})
    write(tmp_path / "stacks.local.yml")
    with pytest.raises(UsageError, match=r"stacks\.local\.yml is not read"):
        load(outer)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        load(tmp_path / "stacks.yaml")


def test_the_local_file_overrides_context_and_kubeconfig_for_load_only(tmp_path):
    path = write(tmp_path / "stacks.yaml", full_example())
    write(tmp_path / "stacks.local.yaml", "clusters:\n  eu: {context: mine, kubeconfig: my/config}")
    cluster = load(path).resolve("platform", "prod").cluster
    assert (cluster.context, cluster.kubeconfig) == ("mine", tmp_path / "my/config")
    assert cluster.server == "https://eu.example.com"
    assert parse(full_example(), path).resolve("platform", "prod").cluster.context == "prod-eu"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("clusters:\n  eu: {server: 'https://a'}", "2: clusters.eu.server: cannot be set here"),
        ("stages: {prod: {protected: false}}", "1: stages: cannot be set here"),
        (
            "clusters: {euu: {context: a}}",
            "1: clusters.euu: stacks.yaml has no such cluster. Did you mean eu?",
        ),
        ("clusters: {local: {context: a}}", "1: clusters.local.context: has no effect with sandbox"),
        ("clusters: {eu: {context: null}}", "1: clusters.eu.context: cannot be unset"),
    ],
)
def test_the_local_file_overrides_nothing_else_and_is_reported_with_the_other(tmp_path, text, says):
    path = write(tmp_path / "stacks.yaml", web_with("timeout: soon"))
    local = write(tmp_path / "stacks.local.yaml", text)
    with pytest.raises(ConfigError) as caught:
        load(path)
    first, second = caught.value.message.splitlines()
    assert first.startswith(f"{local}:{says}")
    assert second.startswith(f"{path}:3: projects.web.timeout")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (web_with(""), None),
        (web_with("protected: true"), "Stage dev is protected, but its cluster eu has no server pin."),
        (web_with("protected: true, cluster: none"), None),
        (web_with("protected: true").replace("context: eu", "context: eu, server: 'https://a'"), None),
        (web_with("").replace("context: eu", "context: eu, kubeconfig: gone"), "gone is missing"),
        (web_with("path: elsewhere"), "elsewhere is missing"),
        (web_with("path: pulumi"), "has no Pulumi.yaml"),
        (web_with("ready: [{admission: probe.yaml}]"), "probe.yaml is missing"),
        (web_with("ready: [{admission: pulumi/web/Pulumi.yml}]"), None),
        (web_with("minters: {users: [a]}"), "no account"),
        (web_with("stages: {}"), "has no stage"),
        (web_with("cluster: eu, stages: {dve: {}}"), "Stage dve of web takes no settings"),
        (HEAD, "has no projects"),
    ],
)
def test_warnings(tmp_path, text, says):
    write(tmp_path / "pulumi/web/Pulumi.yml")
    warnings = parse(text, tmp_path / "stacks.yaml").warnings()
    assert [says in warning.text for warning in warnings] == ([True] if says else [])


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(SCHEMA_FILE.read_text(encoding="utf-8"))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_shipped_schema_is_current():
    assert SCHEMA_FILE.read_text(encoding="utf-8") == schema_text(), "run python -m tasklib.config.models"


def test_schema_and_loader_accept_every_example_in_the_manual(editor, tmp_path):
    blocks = [block.split("```")[0] for block in DOCS.read_text(encoding="utf-8").split("```yaml\n")[1:]]
    examples = [block for block in blocks if block.startswith("version: 1")]
    assert len(examples) > 1
    for example in examples:
        editor.validate(yaml.safe_load(example))
        assert parse(example, tmp_path / "stacks.yaml").all_stacks()


@pytest.mark.parametrize(
    "settings",
    ["namspace: a", "timeout: soon", "hooks: {up: {before: make}}", "hooks: {upp: {}}", "flags: {upp: []}"],
)
def test_the_schema_marks_mistakes(editor, settings):
    assert not editor.is_valid(yaml.safe_load(web_with(settings)))


def test_the_manual_names_every_key():
    sections = [
        models.StacksFile,
        models.ClusterSpec,
        models.FromStackSpec,
        models.ProjectSpec,
        models.CheckSpec,
    ]
    sections += [models.RbacSpec, models.MintersSpec, models.HooksSpec]
    manual = DOCS.with_name("settings.md").read_text(encoding="utf-8")
    assert [key for section in sections for key in section.known_keys() if f"`{key}`" not in manual] == []


def test_the_result_type_and_durations_import_no_parser():
    code = (
        "import sys; from tasklib.config import stack, values; print({'pydantic', 'yaml'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
