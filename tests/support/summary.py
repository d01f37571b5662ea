"""Ends each run with what it skipped, and records the outcome for .ci/run."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    # Pytest's own summaries go first, so that a long list of failures does not bury this one.
    result = yield
    if hasattr(config, "workerinput") or config.option.collectonly:
        return result
    skipped = skips_by_reason(terminalreporter.stats.get("skipped", []))
    terminalreporter.section("skipped")
    for line in skipped or ["No selected test was skipped."]:
        terminalreporter.line(line)
    if config.option.markexpr == "not slow":
        terminalreporter.line("The slow tests were left out. `./inv test --all` runs them.")
    if folder := os.environ.get("TASKLIB_TEST_RECORD_DIR"):
        failures = terminalreporter.stats.get("failed", []) + terminalreporter.stats.get("error", [])
        record(Path(folder), skipped, failures)
    return result


def skips_by_reason(reports):
    reasons = Counter()
    for report in reports:
        _file, _line, reason = report.longrepr
        reasons[reason.removeprefix("Skipped: ")] += 1
    return [f"{count} skipped: {reason}" for reason, count in reasons.most_common()]


def record(folder, skipped, failures):
    """Adds to three lists in the folder: the skips, the failed tests of real pods, and the other failures."""
    real_pods, others = set(), set()
    for report in failures:
        # Xdist adds `@group` to a test's id, and pytest does not accept that as an argument.
        test_id = re.sub(r"@[^\]/:]*$", "", report.nodeid)
        if "real_pods" in getattr(report, "keywords", {}):
            real_pods.add(test_id)
        else:
            others.add(test_id)
    lists = {"skipped": skipped, "failed-real-pods": sorted(real_pods), "failed-others": sorted(others)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in lists.items():
        with (folder / name).open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
