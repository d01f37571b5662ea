"""What `stacks.promote` returns to, and in which order."""

import pytest

from tasklib.config.workspace import Ancestry, parse
from tasklib.releases.history import Release, Stamp
from tasklib.runtime import Runtime
from tasklib.stages.jobs import plan
from tasklib.stages.promote import find_way_back


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["ready", "ready"], 2),
        (["ready", None], 2),
        (["ready", "unverified"], 2),
        (["ready", "not-ready"], 1),
        (["failed"], None),
        ([], None),
    ],
)
def test_a_stack_returns_to_what_it_ran_unless_that_was_bad(verdicts, expected):
    releases = [
        Release(
            number,
            str(number),
            Stamp(),
            {"app:version": number},
            succeeded=verdict != "failed",
            verdict=verdict,
        )
        for number, verdict in enumerate(verdicts, 1)
    ]
    found = find_way_back(releases)
    assert (found and found.number) == expected


def test_dependents_go_back_first(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: app\nruntime: python\n")
    text = """
    backend: file://.state
    stages: {prod: {cluster: none}}
    projects: {db: {path: .}, api: {path: ., needs: [db]}, web: {path: ., needs: [api]}}
    """
    workspace = parse(text, tmp_path / "stacks.yaml")
    db, _, web = (stack.ref for stack in workspace.stacks("prod"))

    jobs = plan("rollback", {db: "", web: ""}, Ancestry(workspace), Runtime(environ={}))

    assert [(job.ref, job.after) for job in jobs] == [(web, ()), (db, (web,))]
