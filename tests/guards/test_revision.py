"""The guards that judge by releases: `revision`, and `backend` for a record from elsewhere."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from support.facts import DEFAULT, PlainRevisions, facts_of, objections, preview_of, state_of

from tasklib.guards import backend, revision
from tasklib.guards.interface import DEPLOY, DESTROY, PREVIEW, Restoring
from tasklib.pulumi.state import State
from tasklib.releases.history import Release, Stamp
from tasklib.releases.inventory import Inventory
from tasklib.releases.program import Revision
from tasklib.releases.record import DEPLOYED, Entry, Record

OWN = Revision("a" * 40)
RUNNING = Release(1, "2025-01-01T12:00:00Z", Stamp("id", "alice", Revision("b" * 40)), {}, True)
STRICT = "deploy_from: main"


@pytest.mark.parametrize(
    ("stack", "answers", "expected", "refuses"),
    [
        ("", {}, None, False),
        ("", {"has_running": False}, "commit bbbbbbbb, deployed by alice at 2025-01-01 12:00 UTC", False),
        ("", {"has_running": False, "behind": True}, "This checkout is behind that", True),
        ("", {"has_running": False, "behind": None}, "not in this checkout's history", False),
        ("protected: true", {"has_running": False}, "not in this checkout's history", True),
        ("protected: true", {}, None, False),
        ("", {"has_running": None}, "not known whether", False),
        ("", {"has_running": False, "running": None}, None, False),
        ("", {"has_running": False, "own": Revision()}, None, False),
        ("", {"own": replace(OWN, dirty=True), "on_branch": False}, None, False),
        (STRICT, {}, None, False),
        (STRICT, {"has_running": False}, "not in this checkout's history", True),
        (STRICT, {"has_running": None}, "not known whether", True),
        (STRICT, {"own": replace(OWN, dirty=True)}, "uncommitted changes", True),
        (STRICT, {"on_branch": False}, "aaaaaaaa is not on that branch", True),
        (STRICT, {"on_branch": None}, "neither find nor fetch", True),
        (STRICT, {"own": Revision()}, "no commit here", True),
    ],
)
def test_what_the_revision_guard_objects_to(stack, answers, expected, refuses):
    facts = facts_of(stack=stack, revisions=PlainRevisions(**({"own": OWN, "running": RUNNING} | answers)))

    said = [*revision.check_source(facts), *revision.check_running(facts)]
    found = [(expected in objection.message, objection.stops != "no run") for objection in said]

    assert found == ([(True, refuses)] if expected else [])
    for intent in (replace(DEPLOY, rolls_back=True), PREVIEW, DESTROY):
        for guard in (revision.SOURCE, revision.RUNNING):
            assert objections(guard, replace(facts, intent=intent)) == []


@pytest.mark.parametrize(
    ("here", "has_running", "refuses"),
    [
        ({"key": "old"}, False, True),
        ({"key": "old"}, True, False),
        ({"key": "new"}, False, False),
        ({}, False, False),
    ],
)
def test_a_rollback_from_an_old_checkout_puts_back_no_old_secret(here, has_running, refuses):
    record = Record(inventories={DEPLOYED + RUNNING.key: Inventory(secrets={"key": "new"}).pack()})
    facts = facts_of(
        intent=replace(DEPLOY, rolls_back=True),
        revisions=PlainRevisions(record, RUNNING, OWN, has_running),
        restoring=Restoring(RUNNING, None, preview_of(), Inventory(secrets=here), {}, "inputs", False),
    )
    assert ["old value of key" in said.message for said in revision.check_running(facts)] == [True] * refuses


@pytest.mark.parametrize(("former", "warns"), [((), True), (("shop",), False)])
def test_a_version_is_not_new_for_having_moved_to_the_projects_new_name(former, warns):
    revisions = PlainRevisions(Record(former_projects=former), replace(RUNNING, config={"shop:version": "1"}))
    facts = facts_of(DEFAULT, revisions=revisions, changes=preview_of())
    facts = replace(facts, config={f"{facts.target.project.name}:version": "1"})
    assert bool(list(revision.check_version(facts))) is warns


@pytest.mark.parametrize(
    ("deployed_from", "state", "objects"),
    [
        ("s3://other", State({}), True),
        ("s3://other", state_of(), True),
        ("s3://other", state_of(DEFAULT), False),
        ("/state", State({}), False),
    ],
)
def test_a_record_from_another_backend_counts_for_a_stack_that_is_unknown_here(deployed_from, state, objects):
    entry = Entry(
        id="a",
        time=datetime.now(UTC),
        by="alice",
        commit=None,
        dirty=False,
        version=None,
        config="",
        verdict="ready",
    )
    facts = facts_of(state=state, revisions=PlainRevisions(Record(backend=deployed_from, releases=[entry])))

    found = objections(backend.RECORD, facts)

    assert ["from s3://other, by alice" in each for each in found] == [True] * objects
    assert objections(backend.RECORD, replace(facts, intent=DESTROY)) == []


def test_a_new_stack_with_no_release_in_the_cluster_is_new():
    assert objections(backend.RECORD, facts_of(state=State({}))) == []


def test_a_checkout_that_is_behind_may_deploy_if_that_changes_nothing():
    revisions = PlainRevisions(own=OWN, running=RUNNING, has_running=False, behind=True)
    changes = replace(preview_of(), is_complete=True)
    assert [
        found.stops for found in revision.check_running(facts_of(revisions=revisions, changes=changes))
    ] == ["no run"]


@pytest.mark.parametrize(
    ("committed", "ours", "unsaved", "refuses"),
    [
        (["1"], "1", True, True),
        ([None], None, True, True),
        (["1"], "2", True, False),
        (["1"], "3", True, False),
        (["1", "1", "2"], "1", True, False),  # It was committed, and then reverted on purpose.
        (["1"], "1", False, False),  # It came from --config.
    ],
)
def test_a_version_that_was_never_committed_is_not_undone(committed, ours, unsaved, refuses):
    def config(version):
        return {"web:version": version} if version else {}

    stamp = replace(RUNNING.stamp, unsaved=["version"] if unsaved else [])
    revisions = PlainRevisions(
        running=replace(RUNNING, stamp=stamp, config=config("2")), committed=list(map(config, committed))
    )
    assert bool(objections(revision.UNSAVED, facts_of(config=config(ours), revisions=revisions))) is refuses


@pytest.mark.parametrize(
    ("own", "refuses"),
    [
        (Revision("a" * 40, True, "edited"), True),
        (Revision("a" * 40, True, "ran"), False),
        (Revision("a" * 40, False, "ran", "edited", ("lib/shared.py",)), True),
        (Revision("a" * 40, False, "later"), False),
    ],
)
def test_a_promotion_ships_no_uncommitted_edit_that_the_source_never_ran(own, refuses):
    source = replace(RUNNING, stamp=Stamp(revision=Revision("b" * 40, True, "ran")))
    assert (
        bool(objections(revision.PROMOTION, facts_of(promotes=source, revisions=PlainRevisions(own=own))))
        is refuses
    )


@pytest.mark.parametrize(
    ("given", "is_bare", "refuses"), [({}, False, True), ({"web:size": "9"}, False, False), ({}, True, False)]
)
def test_a_missing_stack_file_is_refused_if_config_would_be_lost(given, is_bare, refuses):
    running = replace(RUNNING, config={"web:size": "3"}, stamp=Stamp(is_bare=is_bare))
    facts = replace(facts_of(config={}, revisions=PlainRevisions(running=running)), config=given)
    assert bool(objections(backend.FILE, facts)) is refuses
