"""What `history`, `status` and `doctor` print when there is much to say."""

import pytest

from tasklib.errors import AccessError
from tasklib.report import answers
from tasklib.report.onboarding import doctor_lines
from tasklib.results import DoctorCheck, DoctorResult, HistoryResult, StatusResult, StatusRow


def history_of(count, ready):
    row = {"time": "2025-01-01T00:00:00+00:00", "by": "ci", "commit": None, "dirty": False, "version": None}
    releases = [
        row | {"number": number, "verdict": "ready" if number in ready else "failed"}
        for number in range(count, 0, -1)
    ]
    return HistoryResult("history", releases=releases)


def test_a_long_history_shows_the_newest_and_the_last_ready_release():
    result = history_of(1000, ready=(3, 7))
    _, *rows, last = answers.history(result).splitlines()
    assert [int(row.split()[0]) for row in rows] == [*range(1000, 980, -1), 7]
    assert last == "and 979 more releases, which --all lists"
    assert len(answers.history(result, whole=True).splitlines()) == 1001
    assert len(answers.document(result)["releases"]) == 1000


@pytest.mark.parametrize("count", [0, 1, 20])
def test_a_short_history_is_whole(count):
    assert len(answers.history(history_of(count, ready=(1,))).splitlines()) == count + bool(count)


def status_of(stages, broken=()):
    rows = [
        StatusRow(project, stage, deployed=True, version="1.0", ready=stage not in broken)
        for project in ("api", "web")
        for stage in stages
    ]
    return StatusResult("stacks.status", stacks=sorted(rows, key=lambda row: row.stage.startswith("pr-")))


PREVIEWS = ["dev", "prod", *(f"pr-{number}" for number in range(298))]


def test_a_few_stages_are_columns():
    assert answers.status(status_of(["dev", "prod"])).splitlines()[0].split() == ["PROJECT", "dev", "prod"]


def test_many_stages_show_the_fixed_ones_and_the_trouble_and_count_the_rest():
    result = status_of(PREVIEWS, broken=["pr-297"])
    _, *rows, last = answers.status(result).splitlines()
    assert len(rows) == 40 and max(map(len, rows)) < 80
    assert [row.split()[1] for row in rows if row.startswith("pr-297") and "NOT READY" in row] == [
        "api",
        "web",
    ]
    assert last == "and 560 more stacks, which --all lists: 560 ready"
    assert len(answers.status(result, whole=True).splitlines()) == 601
    assert len(answers.document(result)["stacks"]) == 600


def test_trouble_that_does_not_fit_is_counted_and_hides_no_fixed_stage():
    _, *rows, last = answers.status(status_of(PREVIEWS, broken=PREVIEWS[2:])).splitlines()
    assert sum(row.startswith("prod") for row in rows) == 2 and last.endswith("560 NOT READY")


STACKS = [(project, stage) for project in ("api", "web", "db") for stage in ("dev", "prod")]


def printed(checks, **options):
    failed = any(check.status == "failed" for check in checks)
    result = DoctorResult("doctor", checks=checks, error=AccessError("") if failed else None)
    return "\n".join(line.text for line in doctor_lines(result, **options))


def test_one_cause_is_shown_once_and_the_rest_is_counted():
    checks = []
    for project, stage in STACKS:
        message, fix = (
            f"organization/{project}/{stage} needs a passphrase.",
            f"inv pulumi.login {project} {stage}",
        )
        checks += [
            DoctorCheck("pulumi", f"{project}/{stage}", "ok", "3.125.0"),
            DoctorCheck("passphrase", f"{project}/{stage}", "failed", message, fix),
            DoctorCheck("guards", f"{project}/{stage}", "skipped", "needs passphrase"),
        ]
    assert [line.strip() for line in printed(checks).splitlines()] == [
        "api/dev",
        "failed   passphrase  organization/api/dev needs a passphrase.",
        "fix: inv pulumi.login api dev",
        "Likewise for 5 more stacks: api/prod, web/dev, web/prod, db/dev, db/prod",
        "18 checks: 6 ok, 6 failed, 6 skipped (guards). --verbose lists them.",
    ]
    assert printed(checks, verbose=True).count("3.125.0") == 6


def test_causes_that_differ_are_each_shown():
    checks = [
        DoctorCheck("cluster", f"{project}/{stage}", "failed", f"There is no context {stage}.")
        for project, stage in STACKS
    ]
    assert [printed(checks).count(f"no context {stage}") for stage in ("dev", "prod")] == [1, 1]


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        ("ok", "Nothing is wrong."),
        ("skipped", "Nothing is wrong, as far as can be seen yet."),
        ("pending", "Nothing is wrong, as far as can be seen yet."),
        ("warning", "but read the warnings."),
    ],
)
def test_what_was_not_checked_is_not_called_fine(status, verdict):
    assert printed([DoctorCheck("state", "api/dev", status, "said")]).endswith(verdict)
