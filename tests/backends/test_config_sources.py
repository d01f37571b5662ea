"""Config that is not in the stack file: from ESC, Pulumi's own flags, the backend, and `config_from`."""

from pathlib import Path

import pytest
import yaml
from support.facts import facts_of, objections
from support.repo import PASSPHRASE

from tasklib import api
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, UsageError
from tasklib.guards import cluster, unreachable
from tasklib.options import Options
from tasklib.pulumi.arguments import read_arguments
from tasklib.pulumi.backends import CloudBackend, Environment
from tasklib.pulumi.stack_file import StackFile

ELSEWHERE = "https://127.0.0.1:1"


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tasklib.files.state_dir", lambda: tmp_path / "kept")


def session_of(repo, stage="dev"):
    stack = api.load(repo.root / "stacks.yaml").resolve("app", stage)
    return Session(stack, Options(), api.Runtime(environ=repo.environment()))


def overlay_of(config):
    (flag,) = config.write_overlay()
    return yaml.safe_load(Path(flag.partition("=")[2]).read_text())


@pytest.mark.parametrize(
    ("given", "settings", "says"),
    [
        (Environment(variables={"KUBECONFIG": "/other"}), {}, "sets KUBECONFIG"),
        (Environment(files={"KUBECONFIG": "kind: Config"}), {}, "sets KUBECONFIG"),
        (Environment({"kubernetes:context": "us"}), {"context": "us"}, "sets kubernetes:context"),
        (Environment({"kubernetes:cluster": "us"}), {"cluster": "us"}, "sets kubernetes:cluster"),
        (Environment({"kubernetes:context": "us"}), {"context": "eu"}, None),
        (Environment({"kubernetes:context": "eu"}), {"context": "eu"}, None),
        (Environment({"kubernetes:kubeconfig": "/other"}, {"KUBECONFIG": ".kube/dev.yaml"}), {}, None),
    ],
)
def test_an_environment_that_chooses_the_cluster(given, settings, says):
    found = objections(cluster.IMPORTS, facts_of(imports=given, settings=settings))
    assert [says in each for each in found] == [True] * bool(says)


def test_an_environment_that_lets_pulumi_drop_resources():
    given = Environment(variables={"PULUMI_K8S_DELETE_UNREACHABLE": "true"})
    assert len(objections(unreachable.GUARD, facts_of(imports=given))) == 1


def test_the_guards_see_each_layer_of_config_in_pulumis_order(cloud_repo, cloud):
    def layer(name, *keys):
        return {f"kubernetes:{key}": name for key in keys}

    project = {"name": "app", "runtime": "python", "config": layer("project", *"abcde")}
    cloud_repo.write("pulumi/app/Pulumi.yaml", yaml.safe_dump(project))
    cloud.define_environment(
        "shared", {"pulumiConfig": layer({"fn::secret": "esc"}, *"bcde") | layer(True, "f")}
    )
    cloud_repo.write(
        "pulumi/app/other.yaml", yaml.safe_dump({"environment": ["shared"], "config": layer("file", *"cd")})
    )
    cloud_repo.configure(config=layer("stacks.yaml", "e"))
    with session_of(cloud_repo) as session:
        session.config.note_arguments(
            read_arguments("up", (), ["--config-file", "other.yaml", "-c", "kubernetes:d=flag"], {})
        )
        settings = session.config.read_provider_settings()
        assert settings == {
            "a": "project",
            "b": "esc",
            "c": "file",
            "d": "flag",
            "e": "stacks.yaml",
            "f": "true",
        }
        assert overlay_of(session.config)["config"]["kubernetes:kubeconfig"] == ".kube/dev.yaml"
        with pytest.raises(UsageError, match="is set for you"):
            session.config.note_arguments(read_arguments("up", (), ["-ckubernetes:kubeconfig=/other"], {}))


def test_an_environment_that_cannot_be_opened_stops_the_run(cloud_repo):
    cloud_repo.stack_file().write_text("environment: [missing]")
    with session_of(cloud_repo) as session, pytest.raises(AccessError, match="'missing' not found"):
        session.config.open_imports()


@pytest.mark.parametrize("section", ["pulumiConfig", "environmentVariables", "files"])
def test_an_unmanaged_stack_is_followed_to_the_cluster_that_esc_gives_it(cloud_repo, cloud, section):
    repo = cloud_repo
    text = repo.cluster.kubeconfig.read_text().replace(repo.cluster.endpoint.server, ELSEWHERE)
    value = str(repo.write("other.yaml", text)) if section == "environmentVariables" else text
    name = "kubernetes:kubeconfig" if section == "pulumiConfig" else "KUBECONFIG"
    cloud.define_environment("cluster", {section: {name: {"fn::secret": value}}})
    repo.stack_file().write_text("environment: {imports: [cluster]}")
    repo.config["projects"]["app"] = {"manage_kubeconfig": False}
    repo.save()
    assert f"({ELSEWHERE}), but this stage is on" in repo.inv("pulumi.up app dev", expect=4).err


def test_the_overlay_keeps_the_config_that_the_backend_stores(cloud_repo, monkeypatch):
    """The stand-in for Pulumi Cloud has no such stacks, so this answers as the CLI's types say."""
    stored = {"config": {"environment": "app/dev", "secretsProvider": "awskms://key", "encryptedKey": "a2V5"}}
    monkeypatch.setattr(CloudBackend, "_request", lambda _self, _path: stored)
    with session_of(cloud_repo) as session:
        session.config.hold(session.config.find())
        session.config.save()
        assert not session.setup.lacks_kubeconfig_value()
        assert overlay_of(session.config) == {
            "environment": ["app/dev"],
            "secretsprovider": "awskms://key",
            "encryptedkey": "a2V5",
            "config": {"kubernetes:kubeconfig": ".kube/dev.yaml"},
        }
    assert not cloud_repo.stack_file().exists()


def test_a_copy_follows_its_source_until_it_is_committed_but_for_what_was_changed_in_it(repo):
    repo.config["stages"]["pr-*"] = {"cluster": "main", "config_from": "dev"}
    repo.configure(stages={"dev": {"config": {"declared": 1}}, "pr-*": {"config": {"mine": 1}}})
    own = repo.stack_file(stage="pr-1")

    def copied(**source):
        repo.stack_file().write_text(
            yaml.safe_dump({"config": source | {"mine": 0, "kubernetes:namespace": "dev"}})
        )
        with session_of(repo, "pr-1") as session:
            session.config.save()
        return {
            key.removeprefix("app:"): value for key, value in StackFile.at(own, "app").typed_config.items()
        }

    assert copied(a=1, b=1, c=1, d=1) == {"a": 1, "b": 1, "c": 1, "d": 1, "declared": 1}
    edit = {"port": 80, "text": "80"}
    StackFile.at(own, "app").with_config(("app:b",), edit).without_config("app:c").save()
    assert copied(a=2, b=2, c=2, e=2) == {"a": 2, "b": edit, "e": 2, "declared": 1}
    assert copied(a=3, b=3, c=3) == {"a": 3, "b": edit, "declared": 1}
    repo.commit()
    assert copied(a=4) == {"a": 3, "b": edit, "declared": 1}


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_cloud_stacks_secrets_are_encrypted_anew_for_another_backend(cloud_repo):
    repo, env = cloud_repo, {"PULUMI_CONFIG_PASSPHRASE": PASSPHRASE}
    repo.config["stages"]["pr-*"] = {
        "cluster": "main",
        "config_from": "dev",
        "backend": repo.backend.as_uri(),
    }
    repo.configure(stages={"dev": {}, "pr-*": {}})
    repo.inv("pulumi.set app dev db.password --secret", stdin="s3cr3t\nof two lines")
    repo.inv("pulumi.set app pr-1 size large", env=env)
    repo.org, env["PULUMI_BACKEND_URL"] = "organization", repo.backend.as_uri()
    shown = repo.pulumi("config --show-secrets --json", stage="pr-1", env=env).json
    assert shown["app:db"]["objectValue"] == {"password": "s3cr3t\nof two lines"}
    assert shown["app:size"]["value"] == "large"


@pytest.mark.slow
def test_a_rollback_leaves_what_esc_supplies_as_it_is_today(cloud_repo, cloud):
    cloud_repo.stack_file().write_text("environment: [login]")
    cloud_repo.commit()
    for version in ("1", "2"):
        cloud.define_environment("login", {"pulumiConfig": {"app:keyId": f"key-{version}"}})
        cloud_repo.inv("pulumi.up app dev --config", f"version={version}")
    outputs = cloud_repo.inv("pulumi.rollback app dev --json").json["outputs"]
    assert outputs == {"version": "1", "keyId": "key-2"}
