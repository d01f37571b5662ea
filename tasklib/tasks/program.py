"""The `invoke-pulumi` command: the same tasks, with no tasks.py."""

from importlib.metadata import version

from invoke import Program

from tasklib.tasks import ns


def main() -> None:
    Program(version("invoke-pulumi"), ns, name="invoke-pulumi", binary_names=["invoke-pulumi"]).run()
