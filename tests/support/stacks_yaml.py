"""Small stacks.yaml files, for the tests of reading them."""

import textwrap
from pathlib import Path

import pytest

from tasklib.config.workspace import ConfigError, parse

PATH = Path("/repo/stacks.yaml")
DOCS = Path(__file__).parents[2] / "docs" / "reference" / "stacks-yaml.md"
#: Two lines, so that what follows starts on line 3.
HEAD = "clusters: {eu: {context: eu}, local: {sandbox: true}}\nstages: {dev: {cluster: eu}}\n"


def workspace(text):
    return parse(textwrap.dedent(text), PATH)


def web_with(settings):
    """A file whose one project has these settings, all on line 3."""
    return f"{HEAD}projects: {{web: {{{settings}}}}}\n"


def stack_with(settings):
    return workspace(web_with(settings)).resolve("web", "dev")


def problems(text):
    """The lines of the error, from the line number on."""
    with pytest.raises(ConfigError) as caught:
        workspace(text)
    return [line.removeprefix(f"{PATH}:") for line in caught.value.message.splitlines()]


def full_example():
    return DOCS.read_text(encoding="utf-8").split("```yaml\n")[1].split("```")[0]
