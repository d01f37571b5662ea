"""Scripts rely on what has been released. Lines in released/ may be added to, and nothing taken away."""

from pathlib import Path

import pytest
from invoke.parser import ParserContext

from tasklib.tasks import ns

RELEASED = Path(__file__).with_name("released")


def lines(name):
    return [line.split() for line in (RELEASED / name).read_text().splitlines()]


@pytest.mark.parametrize("words", lines("tasks.txt"), ids=lambda words: words[0])
def test_a_task_keeps_its_arguments_and_flags(words):
    task, *arguments = words
    context = ParserContext(task, args=ns[task].get_arguments())
    positional = [each.name.upper() for each in context.positional_args]
    flags = [f"{name}{'=' * flag.takes_value}" for name, flag in context.flags.items()]
    assert [each for each in arguments if not each.startswith("--")] == positional
    assert set(arguments) <= {*positional, *flags, *context.inverse_flags}
