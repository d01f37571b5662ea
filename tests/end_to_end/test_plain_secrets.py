"""A secret that the program exports as plain text, and a token that another profile has minted."""

import pytest
from support import access
from support.guarded import new_user, point_context
from support.repo import PASSPHRASE
from support.resources import config_map

PROGRAM = """
import pulumi
config = pulumi.Config()
pulumi.export("url", f"db://app:{config.require('password')}@db")
pulumi.export("nested", {"pin": config.require_int("pin"), "port": 5432})
pulumi.export("host", "db.internal")
"""


@pytest.mark.slow
def test_no_task_prints_a_secret_of_the_config_that_was_exported_as_plain_text(repo):
    repo.configure(cluster="none")
    repo.write("pulumi/app/__main__.py", PROGRAM)
    repo.inv("pulumi.set app dev password --secret", stdin="open-sesame")
    repo.inv("pulumi.set app dev pin --secret", stdin="4711")
    hidden = {
        "url": "db://app:[secret]@db",
        "nested": {"pin": "[secret]", "port": 5432},
        "host": "db.internal",
    }
    github = {"GITHUB_ACTIONS": "true"}

    for task in ("up", "verify", "output"):
        ran = repo.inv(f"pulumi.{task} app dev --json", env=github)
        assert ran.json["outputs"] == hidden
        assert PASSPHRASE not in ran.text and "open-sesame" not in ran.text
    assert "as plain text in nested" in ran.err
    assert repo.inv("pulumi.output app dev --key host").text == "db.internal\n"
    shown = repo.inv("pulumi.output app dev --key url --show-secrets", env=github)
    assert (shown.out, shown.err) == ("db://app:open-sesame@db\n", "::add-mask::open-sesame\n")
    unchecked = repo.inv("pulumi.output app dev --key host", env={"PULUMI_CONFIG_PASSPHRASE": None})
    assert unchecked.out == "db.internal\n" and "Cannot check" in unchecked.err


@pytest.mark.slow
def test_a_profile_with_no_rights_cannot_destroy_with_the_token_of_another(repo, tmp_path):
    repo.cluster.create_namespace(repo.namespace)
    (ann, anns), (_, guests) = new_user(repo, "ann"), new_user(repo, "guest")
    repo.configure(bootstrap="manual", minters={"users": [ann]})
    repo.inv("kube.bootstrap app dev")
    tokens = {"ann": anns["token"], "guest": guests["token"]}
    point_context(
        repo, user=access.plugin(tmp_path / "aws", f"answer(token={tokens!r}[os.environ['AWS_PROFILE']])")
    )
    repo.declare(config_map("kept"))
    repo.inv("pulumi.up app dev", env={"AWS_PROFILE": "ann"})

    guest = {"AWS_PROFILE": "guest"}
    assert "guest may not mint" in repo.inv("pulumi.destroy app dev --yes", env=guest, expect=3).err
    assert repo.pulumi("destroy --yes", env=guest, expect=None).code != 0
    assert repo.live("configmap")
    repo.pulumi("destroy --yes", env={"AWS_PROFILE": "ann"})
    assert not repo.live("configmap")
