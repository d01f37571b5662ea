"""Tells which of Pulumi's lines only distract from the cause of a failure, and are left to --verbose."""

import re

from tasklib.pulumi.failures import CANCELLED, SAYS_NOTHING

SUMMARY = re.compile(r"(Outputs|Resources):")
FINISHED_STEP = re.compile(r" [ +\-~]{2} (?!pulumi:pulumi:Stack)\S+ [^*]* \w+ed( \w+)? \([\d.]+s\)")


class NoiseFilter:
    def __init__(self) -> None:
        self._is_in_summary = False

    def is_noise(self, line: str, *, is_stopping: bool) -> bool:
        """Takes each line in turn, without colour. After our interrupt, Pulumi says mostly that it came."""
        self._is_in_summary |= bool(SUMMARY.match(line))
        if not is_stopping:
            return False
        if line.startswith("error: "):  # This is the CLI's own, such as a failure to save state.
            return bool(SAYS_NOTHING.match(line.removeprefix("error: ")) or CANCELLED.search(line))
        return not (self._is_in_summary or FINISHED_STEP.match(line))
