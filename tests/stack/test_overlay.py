"""What is laid over a stack file for one run."""

from pathlib import Path

import pytest
import yaml
from support.facts import PORTABLE, target_with

from tasklib.errors import UsageError
from tasklib.pulumi.process import RunFolder
from tasklib.runtime import Runtime
from tasklib.stack.config import StackConfig

KEY = "kubernetes:kubeconfig"
OWN = {KEY: PORTABLE, "web:level": "info"}


@pytest.fixture
def config_of(tmp_path):
    folder = RunFolder({"TMPDIR": str(tmp_path)})

    def build(stack="", pairs=(), **stages):
        for stage, config in stages.items():
            (tmp_path / f"Pulumi.{stage}.yaml").write_text(yaml.safe_dump({"config": config}))
        return StackConfig(target_with(stack, directory=tmp_path), pairs, folder, Runtime(environ={}))

    yield build
    folder.remove()


@pytest.mark.parametrize(
    ("stack", "pairs", "own", "overlay"),
    [
        ("", [], OWN, None),
        ("", [], {"web:level": "info"}, OWN),
        ("manage_kubeconfig: false", [], {"web:level": "info"}, None),
        ("", ["level=a=b"], OWN, OWN | {"web:level": "a=b"}),
        ("config: {zone: eu}", [], OWN, OWN | {"web:zone": "eu"}),
        ("config: {zone: eu}", ["zone=us"], OWN, OWN | {"web:zone": "us"}),
        ("", ["db.port=80"], OWN, OWN | {"web:db": {"port": "80"}}),
    ],
)
def test_an_overlay_is_a_copy_and_is_made_only_if_it_differs(config_of, stack, pairs, own, overlay):
    config = config_of(stack, pairs, dev=own)
    copies = [Path(flag.removeprefix("--config-file=")) for flag in config.write_overlay()]
    assert [yaml.safe_load(each.read_text())["config"] for each in copies] == ([overlay] if overlay else [])
    assert config.read().config == own


@pytest.mark.parametrize(
    ("stack", "pairs", "message"),
    [
        ("config: {level: debug}", [], "Both stacks.yaml and Pulumi.dev.yaml set level"),
        ("", [f"{KEY}=mine"], "is set for you"),
    ],
)
def test_a_key_has_one_source(config_of, stack, pairs, message):
    with pytest.raises(UsageError, match=message):
        config_of(stack, pairs, dev=OWN).write_overlay()


def test_the_providers_settings_include_the_overlay(config_of):
    config = config_of(pairs=["kubernetes:namespace=other"], dev=OWN)
    assert config.read_provider_settings() == {"kubeconfig": PORTABLE, "namespace": "other"}
