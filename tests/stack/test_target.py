"""Finding a stack's backend, name and environment."""

import pytest
from support.stacks_yaml import web_with

from tasklib.config.workspace import parse
from tasklib.errors import UsageError
from tasklib.runtime import Runtime
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack.target import locate

BACKEND, CLOUD = "PULUMI_BACKEND_URL", "https://127.0.0.1:1"


@pytest.fixture
def located(tmp_path):
    def find(settings, project="", **environ):
        stack = parse(web_with(settings), tmp_path / "stacks.yaml").resolve("web", "dev")
        stack.directory.mkdir(parents=True)
        (stack.directory / "Pulumi.yaml").write_text(f"name: shop\nruntime: python\n{project}")
        homes = dict.fromkeys(("PULUMI_HOME", "TASKLIB_SANDBOX_DIR"), str(tmp_path / "home"))
        return locate(stack, Runtime(environ=homes | environ))

    return find


@pytest.mark.parametrize(
    ("settings", "environ", "project", "url", "org"),
    [
        (
            "backend: s3://ours",
            {BACKEND: "s3://shell"},
            "backend: {url: s3://own}",
            "s3://ours",
            "organization",
        ),
        ("", {BACKEND: "s3://shell"}, "backend: {url: s3://own}", "s3://shell", "organization"),
        ("", {}, "backend: {url: s3://own}", "s3://own", "organization"),
        ("", {BACKEND: CLOUD}, "", CLOUD, "acme"),
        ("", {}, "", None, "acme"),
    ],
)
def test_the_backend_is_chosen_in_order_and_the_name_fits_it(located, settings, environ, project, url, org):
    target = located(f"org: acme, {settings}", project, **environ)
    assert (target.backend.url, target.name) == (url, f"{org}/shop/dev")


def test_pulumi_cloud_needs_an_org(located):
    with pytest.raises(UsageError) as caught:
        located("")
    assert "Set `org:`" in caught.value.hint


def test_a_sandbox_has_a_backend_and_a_pulumi_home_of_its_own(located, tmp_path):
    target = located("cluster: local", **{BACKEND: "s3://production"})
    assert target.environ[BACKEND] == target.backend.url == target.sandbox.backend
    assert target.environ["PULUMI_HOME"] == str(target.sandbox.pulumi_home) != str(tmp_path / "home")


@pytest.mark.parametrize("exists", [True, False])
def test_the_stacks_own_passphrase_file_wins_if_this_machine_has_it(located, tmp_path, exists):
    if exists:
        (tmp_path / "key").touch()
    target = located(f"org: acme, env: {{{PASSPHRASE_FILE}: key}}", **{PASSPHRASE: "inherited"})
    assert target.environ[PASSPHRASE_FILE] == str(tmp_path / "key")
    assert (PASSPHRASE not in target.environ) == exists
