"""How `stacks.adopt` edits stacks.yaml."""

import itertools

import pytest
from support.stacks_yaml import PATH

from tasklib.config.stack import StackRef
from tasklib.config.workspace import parse
from tasklib.errors import UsageError
from tasklib.migration.declaration import with_managed

OFF = "manage_kubeconfig: false"
FILE = """\
# Kept.
clusters: {{eu: {{context: eu}}}}
defaults:
  cluster: eu
  {}
stages:
  dev: {{{}}}
  prod:  # Kept too.
    timeout: 1m
    {}
projects:
  web:
    {}
  api:
    stages:
      dev: {{{}}}
      prod:
"""


def managed(text):
    return {str(stack.ref): stack.manage_kubeconfig for stack in parse(text, PATH).all_stacks()}


@pytest.mark.parametrize("chosen", ["web/dev api/dev", "web/prod api/prod", "web/prod", "api/dev"])
def test_wherever_the_setting_is_only_the_chosen_stacks_change(chosen):
    refs = [StackRef(*name.split("/")) for name in chosen.split()]
    for levels in itertools.product(["", OFF], repeat=5):
        text = FILE.format(*levels)
        edited = with_managed(text, PATH, refs)
        assert managed(edited) == managed(text) | dict.fromkeys(chosen.split(), True), edited
        assert edited.count("# Kept") == 2


def test_a_whole_stage_takes_one_edit():
    text = FILE.format("", "", OFF, "", "")
    refs = [StackRef("web", "prod"), StackRef("api", "prod")]
    assert with_managed(text, PATH, refs) == text.replace("false", "true")


def test_a_pattern_is_not_changed_for_one_of_its_stages():
    text = FILE.format("", "", "", f'stages: {{"pr-*": {{{OFF}}}}}', "")
    with pytest.raises(UsageError, match="for only web/pr-7"):
        with_managed(text, PATH, [StackRef("web", "pr-7")])
