"""Where we read a file backend's folder ourselves, the answer must be Pulumi's."""

import json
import os
import pwd

import pytest
from support.resources import config_map

from tasklib.pulumi.checkpoint import read_checkpoint

pytestmark = pytest.mark.pulumi_version


def exported(repo):
    return json.loads(repo.pulumi("stack export").out)


def test_a_checkpoint_is_what_pulumi_exports_after_an_update_and_an_import(repo):
    repo.declare(config_map("page"))
    repo.inv("pulumi.up app dev")
    assert read_checkpoint(repo.backend, "app", "dev").document == exported(repo)
    assert read_checkpoint(repo.backend, "app", "other") is None

    repo.pulumi("stack import", stdin=json.dumps(exported(repo)))
    assert read_checkpoint(repo.backend, "app", "dev").document == exported(repo)


@pytest.mark.slow
def test_a_compressed_checkpoint_wins_over_a_stale_plain_one(repo):
    repo.configure(cluster="none")
    plain = repo.backend / ".pulumi" / "stacks" / "app" / "dev.json"
    repo.inv("pulumi.up app dev --config colour=red")
    stale = plain.read_bytes()
    repo.inv("pulumi.up app dev --config colour=blue", env={"PULUMI_DIY_BACKEND_GZIP": "true"})
    plain.write_bytes(stale)
    os.utime(plain, (0, 0))
    assert repo.inv("pulumi.output app dev --key colour").out == "blue\n"


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"version": 3, "checkpoint": {"latest": {"resour',
        "[]",
        '{"version": 3, "checkpoint": {"stack": "dev"}}',
        '{"version": 4, "features": ["taint"], "checkpoint": {"latest": {}}}',
    ],
)
def test_any_other_checkpoint_is_left_to_pulumi(tmp_path, content):
    file = tmp_path / ".pulumi" / "stacks" / "app" / "dev.json"
    file.parent.mkdir(parents=True)
    file.write_text(content)
    assert read_checkpoint(tmp_path, "app", "dev") is None


@pytest.mark.parametrize("spelling", ["file://~/{from_home}", "file://{path}?prefix=team/"])
def test_state_is_found_wherever_the_url_sends_pulumi(repo, spelling):
    """$HOME is not the account's own here, as in a CI container."""
    repo.backend.mkdir()
    from_home = os.path.relpath(repo.backend, pwd.getpwuid(os.getuid()).pw_dir)
    repo.configure(cluster="none", backend=spelling.format(from_home=from_home, path=repo.backend))
    repo.inv("pulumi.up app dev --config colour=red")
    assert list(repo.backend.rglob("stacks/app/dev.json"))
    assert repo.inv("pulumi.output app dev --key colour").out == "red\n"
