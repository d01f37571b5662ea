"""Removing a sandbox must not orphan resources that are elsewhere."""

import json

from tasklib import sandbox
from tasklib.runtime import Runtime


def test_state_of_a_clouds_resources_goes_only_on_request(repo):
    repo.config["clusters"]["main"] = {"sandbox": True}
    repo.save()
    own = {"TASKLIB_SANDBOX_DIR": str(repo.home / "sandboxes")}
    box = sandbox.locate("main", Runtime(environ=own))
    bucket = {
        "urn": "urn:pulumi:dev::app::aws:s3:Bucket::b",
        "type": "aws:s3:Bucket",
        "custom": True,
        "id": "b",
    }
    file = box.pulumi_state / ".pulumi" / "stacks" / "app" / "dev.json"
    file.parent.mkdir(parents=True)
    (box.path / ".invoke-pulumi-sandbox").touch()
    file.write_text(json.dumps({"checkpoint": {"latest": {"resources": [bucket]}}}))

    assert "app/dev" in repo.call("sandbox.down", env=own, expect=4).err and file.exists()
    repo.call("sandbox.down --allow data", env=own)
    assert not file.exists()
