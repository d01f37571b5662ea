import json
from types import SimpleNamespace

import pytest

from tasklib.errors import UsageError
from tasklib.pulumi import cli
from tasklib.pulumi.backends import CloudBackend, choose_backend
from tasklib.pulumi.logins import read_logins
from tasklib.pulumi.project import read_project


def test_the_backend_is_stacks_yamls_then_the_environments_then_the_projects_then_the_login(tmp_path):
    def chosen(declared=None, project="", **environ):
        (tmp_path / "Pulumi.yaml").write_text(f"name: app\n{project}")
        return choose_backend(declared, read_project(tmp_path), {"PULUMI_HOME": str(tmp_path), **environ}).url

    assert chosen() is None
    logins = {"current": "https://login", "accessTokens": {"https://login": "token", "s3://b": ""}}
    (tmp_path / "credentials.json").write_text(json.dumps(logins))
    own = "backend: {url: 'gs://project'}"
    assert chosen() == "https://login"
    assert chosen(project=own) == "gs://project"
    assert chosen(project=own, PULUMI_BACKEND_URL="s3://env") == "s3://env"
    assert chosen("file://declared", own, PULUMI_BACKEND_URL="s3://env") == "file://declared"
    assert not CloudBackend("https://login/").lacks_token({"PULUMI_HOME": str(tmp_path)})
    assert CloudBackend("https://other").lacks_token({"PULUMI_HOME": str(tmp_path)})


@pytest.mark.parametrize(
    ("url", "label", "self_managed"),
    [
        (None, "Pulumi Cloud", False),
        ("https://api.example.com", "https://api.example.com", False),
        ("azblob://state?sas=secret", "azblob://state", True),
        ("postgres://me:secret@db/state", "postgres://db/state", True),
        ("file:///home/me@corp/state", "file:///home/me@corp/state", True),
    ],
)
def test_a_backends_label_holds_no_secret(tmp_path, url, label, self_managed):
    (tmp_path / "Pulumi.yaml").write_text("name: app")
    backend = choose_backend(url, read_project(tmp_path), {"PULUMI_HOME": str(tmp_path)})
    assert (backend.label, not backend.is_service) == (label, self_managed)


@pytest.mark.parametrize(
    ("installed", "arguments", "says"),
    [
        ((3, 124), [], "3.125 or newer"),
        ((3, 157), ["--exclude", "x"], "--exclude needs Pulumi 3.158"),
        ((3, 159), ["--run-program=true"], "--run-program needs Pulumi 3.160"),
    ],
)
def test_a_flag_that_pulumi_lacks_names_the_version_that_has_it(installed, arguments, says):
    with pytest.raises(UsageError, match=says):
        cli.require(installed, arguments)
    cli.require((installed[0], installed[1] + 1), arguments)


def test_logins_are_looked_for_in_the_home_of_the_password_file(tmp_path, monkeypatch):
    for name in ("passwd", "variable"):
        (tmp_path / name / ".pulumi").mkdir(parents=True)
        (tmp_path / name / ".pulumi" / "credentials.json").write_text(json.dumps({"current": f"s3://{name}"}))
    monkeypatch.setattr("pwd.getpwuid", lambda _uid: SimpleNamespace(pw_dir=str(tmp_path / "passwd")))
    assert read_logins({"HOME": str(tmp_path / "variable")}).current == "s3://passwd"


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("config: stacks", "stacks"),
        ("stackConfigDir: stacks", "stacks"),
        ("config: {a: b}", ""),
        ("config: ~", ""),
    ],
)
def test_where_a_project_keeps_its_stack_files(tmp_path, line, folder):
    (tmp_path / "Pulumi.yaml").write_text(f"name: app\n{line}")
    assert read_project(tmp_path).stack_file("dev") == tmp_path / folder / "Pulumi.dev.yaml"


@pytest.mark.parametrize("query", ["", "?no_tmp_dir=true", "?prefix=team/"])
def test_a_relative_folder_is_the_same_from_anywhere(tmp_path, query):
    (tmp_path / "Pulumi.yaml").write_text("name: app")
    backend = choose_backend(f"file://state{query}", read_project(tmp_path), {})
    assert backend.absolute_url == f"{tmp_path.as_uri()}/state{query}"
