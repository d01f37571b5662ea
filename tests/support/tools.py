"""The tools that the tests bring themselves, so that what is on the machine's PATH decides nothing."""

from pathlib import Path

from tasklib.errors import UsageError
from tasklib.pulumi import cli
from tasklib.pulumi.process import Command
from tasklib.sandbox import toolbox

REFERENCES = toolbox.Bundle(
    "kubectl and actionlint",
    "test-references-1.34",
    ("kubernetes-client >=1.29,<1.35", "actionlint >=1.7"),
    "The tests compare with these two, so run them on Linux or macOS.",
)


def first_on_path(runtime):
    """Installs what is missing, and lists its folders. A Pulumi on PATH is tested if it is supported."""
    pulumi = toolbox.on_path("pulumi", runtime)
    bundles = [REFERENCES, *([toolbox.PULUMI] if pulumi and not is_supported(pulumi, runtime) else [])]
    return [toolbox.install(each, runtime) for each in bundles]


def is_supported(pulumi, runtime):
    command = Command([str(pulumi), "version"], Path.cwd(), runtime.environ)
    try:
        cli.require(cli.installed_version(command, runtime))
    except UsageError:
        return False
    return True
