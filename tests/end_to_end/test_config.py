"""Config for one run, config that stays, and the config of a new stack. The program exports what it sees."""

import json

import pytest
from support.repo import PASSPHRASE


@pytest.fixture
def plain(repo):
    repo.configure(cluster="none")
    return repo


@pytest.mark.pulumi_version
def test_config_for_one_run_reaches_the_program_and_not_the_stack_file(plain):
    plain.configure(config={"replicas": 2, "annotations": {"prometheus.io/port": "80"}, "level": "info"})
    plain.inv("pulumi.set app dev kept yes")
    outputs = plain.inv("pulumi.up app dev --json --config level=a=b --config", "note=-x $y").json["outputs"]
    before = plain.stack_file().read_bytes()
    assert outputs == {
        "kept": "yes",
        "replicas": "2",
        "annotations": '{"prometheus.io/port":"80"}',
        "level": "a=b",
        "note": "-x $y",
    }
    assert b"level" not in before and b"replicas" not in before

    plain.write("pulumi/app/resources.json", "broken")
    plain.inv("pulumi.diff app dev --config level=debug -- --config other=1", expect=1)
    assert plain.stack_file().read_bytes() == before


def test_a_key_has_one_source(plain):
    plain.write("pulumi/app/Pulumi.dev.yaml", "config:\n  app:replicas: 3\n")
    plain.configure(config={"replicas": 2})
    assert (
        "Both stacks.yaml and Pulumi.dev.yaml set replicas" in plain.call("pulumi.up app dev", expect=2).err
    )
    assert "in stacks.yaml" in plain.call("pulumi.set app dev replicas 4", expect=2).err
    assert not plain.backend.exists()


@pytest.mark.parametrize(("value", "kind"), [("NaN", "float"), ("[NaN]", "json"), ('{"a": 1e999}', "json")])
def test_a_number_that_no_stack_file_can_hold_is_refused(plain, value, kind):
    assert "not a valid" in plain.call("pulumi.set app dev limit", value, "--type", kind, expect=2).err
    assert not plain.stack_file().exists()


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_set_keeps_types_and_comments_and_secrets_stay_secret(plain):
    plain.write("pulumi/app/Pulumi.dev.yaml", "# Ask before changing.\nconfig:\n  app:old: x # why\n")
    chain = []
    for key, value, kind in (
        ('web["prometheus.io/port"]', "80", "string"),
        ("web.on", "true", "string"),
        ("web.id", "007", "string"),
        ('web["a:b"]', "-1", "int"),
        ("web.tls", "true", "bool"),
        ("web.hosts[0]", "a.example.com", "string"),
    ):
        chain += ["pulumi.set", "app", "dev", key, value, "--type", kind]
    plain.inv(*chain)
    secret = plain.inv("pulumi.set app dev password --secret", stdin="s3cr3t\r\nline two\n")
    plain.inv("pulumi.set app dev --secret db.password -", stdin="nested-s3cr3t")
    up = plain.inv("pulumi.up app dev")

    outputs = plain.inv("pulumi.output app dev --show-secrets --json").json["outputs"]
    assert json.loads(outputs["web"]) == {
        "prometheus.io/port": "80",
        "on": "true",
        "id": "007",
        "a:b": -1,
        "tls": True,
        "hosts": ["a.example.com"],
    }
    assert (outputs["password"], outputs["db"]) == ("s3cr3t\r\nline two", '{"password":"nested-s3cr3t"}')
    assert plain.inv("pulumi.output app dev --key password").out == "[secret]\n"
    text = plain.stack_file().read_text()
    assert "# Ask before changing." in text and "app:old: x # why" in text
    assert "s3cr3t" not in text + secret.text + up.text + json.dumps(plain.state())


def test_bump_writes_a_given_version_or_git_describe(plain):
    plain.configure(version_key="image.tag")
    plain.inv("pulumi.bump app dev --version 1.10")
    assert plain.stack_file().read_text() == 'config:\n  app:image:\n    tag: "1.10"\n'
    assert "git describe failed" in plain.inv("pulumi.bump app dev", expect=2).err
    plain.commit()
    plain.run("git", "tag", "v2.0.0")
    assert plain.inv("pulumi.bump app dev --key version --json").json["value"] == "v2.0.0"
    plain.commit()
    plain.run("git", "tag", "v2.0.1")
    as_a_git_hook = {"GIT_DIR": plain.root / ".git"}
    assert plain.inv("pulumi.bump app dev --json", env=as_a_git_hook).json["value"] == "v2.0.1"


@pytest.mark.slow
def test_config_from_copies_another_stages_config_with_its_secrets(repo):
    repo.config["stages"]["pr-*"] = {"cluster": "main", "bootstrap": "auto", "config_from": "dev"}
    repo.configure(stages={"dev": {}, "pr-*": {"namespace": f"{repo.namespace}-{{stage}}"}})
    repo.inv("pulumi.set app dev kubernetes:namespace", repo.namespace)
    repo.inv("pulumi.set app dev password --secret", stdin="s3cr3t")
    repo.inv("pulumi.up app pr-7")
    assert "namespace" not in repo.stack_file(stage="pr-7").read_text()

    repo.stack_file(stage="pr-7").unlink()  # as in the next CI job, whose checkout is fresh
    assert repo.inv("pulumi.diff app pr-7 --exit-code --json").json["changes"] == {}
    assert repo.inv("pulumi.output app pr-7 --key password --show-secrets").out == "s3cr3t\n"


@pytest.mark.pulumi_version
def test_a_new_stack_takes_the_secrets_provider(plain):
    plain.configure(secrets_provider="no-such-provider://key")
    assert "no-such-provider" in plain.inv("pulumi.up app dev", expect=1).err


@pytest.mark.slow
@pytest.mark.pulumi_version
def test_a_missing_or_wrong_passphrase_exits_3_and_a_file_may_hold_it(plain):
    unset = {"PULUMI_CONFIG_PASSPHRASE": None}
    said = plain.inv("pulumi.up app dev", env=unset, expect=3).err
    assert "Set PULUMI_CONFIG_PASSPHRASE; it cannot be stored" in said and "pulumi.login" not in said
    assert not plain.backend.exists()
    plain.write("passphrase", PASSPHRASE)
    plain.inv("pulumi.up app dev", env=unset | {"PULUMI_CONFIG_PASSPHRASE_FILE": "passphrase"})
    wrong = plain.inv("pulumi.diff app dev", env={"PULUMI_CONFIG_PASSPHRASE": "wrong horse"}, expect=3)
    assert "incorrect passphrase" in wrong.err and "wrong horse" not in wrong.text
