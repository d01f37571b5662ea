"""What a rollback leaves alone, and when it is refused."""

from dataclasses import replace

import pytest
from support.facts import DEFAULT, facts_of, preview_of, recorded, state_of, step

from tasklib.deploy.holding_back import (
    choose_held,
    complete_past_protected,
    require_stand_ins,
    with_needs,
    without_held,
)
from tasklib.errors import Refused
from tasklib.guards import rollback
from tasklib.guards.interface import Restoring
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.urn import name_of
from tasklib.releases.history import Release, Stamp
from tasklib.releases.inventory import Inventory

RELEASE = Release(1, "2025-01-01T12:00:00Z", Stamp(), {}, True, size=1)
PAGE, JOB = recorded("page"), recorded("migrate", "Job", api_version="batch/v1")
SPACE = recorded("space", "Namespace", None)
DISK = recorded("disk", "PersistentVolumeClaim", "space", dependencies=[SPACE["urn"]])
WANTED = Inventory({"a:b:Page::page": "1"}, {"password": "old"})


def judged(guard, steps=(), resources=(), **fields):
    whole = replace(preview_of(*steps), is_complete=True)
    given = {
        "wanted": WANTED,
        "found": WANTED,
        "held": {},
        "match": "inputs",
        "is_unfinished": False,
    } | fields
    facts = facts_of(*resources, changes=whole, restoring=Restoring(RELEASE, whole=whole, **given))
    return [objection.stops != "no run" for objection in guard.check(facts)]


@pytest.mark.parametrize(
    ("resources", "password", "match", "expected"),
    [
        (WANTED.resources, "old", "inputs", []),
        ({}, "old", "inputs", [True]),
        ({}, "new", "resources", [True]),
        ({}, "old", "anything", []),
        ({**WANTED.resources, "a:b:Page::new": "1"}, "old", "inputs", [True]),
        ({"a:b:Page::page": "2"}, "old", "inputs", [True]),
        ({"a:b:Page::page": "2"}, "new", "inputs", [False]),
        ({"a:b:Page::page": "2"}, "old", "resources", [False]),
    ],
)
def test_the_old_program_must_give_the_release(resources, password, match, expected):
    assert judged(rollback.GUARD, found=Inventory(resources, {"password": password}), match=match) == expected


@pytest.mark.parametrize(
    ("created", "kept", "expected"),
    [
        ("2025-01-02T00:00:00Z", True, []),
        ("2025-01-02T00:00:00Z", False, [True]),
        ("2024-01-01T00:00:00Z", True, [True]),
        (None, True, [True]),
    ],
)
def test_without_an_inventory_only_what_is_surely_newer_is_deleted(created, kept, expected):
    going = recorded("going", created=created)
    steps = [step("delete", going), *([step("same", PAGE, PAGE)] if kept else [])]
    assert judged(rollback.GUARD, steps, [PAGE, going], wanted=None) == expected


@pytest.mark.parametrize(
    ("op", "password", "is_unfinished", "expected"),
    [
        ("same", "old", False, [True]),
        ("same", "old", True, []),
        ("same", "new", True, [True]),
        ("update", "new", False, [False]),
        ("update", "old", False, []),
    ],
)
def test_a_rollback_must_restore_something(op, password, is_unfinished, expected):
    found = replace(WANTED, secrets={"password": password})
    assert (
        judged(rollback.NEEDLESS, [step(op, PAGE, PAGE)], found=found, is_unfinished=is_unfinished)
        == expected
    )


@pytest.mark.parametrize(
    ("steps", "flags", "expected"),
    [
        ([step("delete", DISK), step("delete", SPACE), step("delete", PAGE)], {}, {"disk", "space"}),
        (
            [step("update", DISK, DISK, diffs=["spec.resources.requests.storage"]), step("same", PAGE, PAGE)],
            {},
            {"disk"},
        ),
        ([step("update", DISK, DISK, diffs=["metadata.labels"])], {}, set()),
        ([step("delete", PAGE | {"protect": True}), step("delete", JOB)], {}, {"page"}),
        ([step("replace", JOB, JOB), step("update", PAGE, PAGE)], {}, {"migrate"}),
        ([step("replace", JOB, JOB), step("update", PAGE, PAGE)], {"target": JOB}, {"page"}),
        ([step("delete", JOB), step("update", PAGE, PAGE)], {"exclude": PAGE}, {"page"}),
    ],
)
def test_what_a_rollback_leaves_alone(steps, flags, expected):
    arguments, whole = Arguments(), preview_of(*steps)
    for flag, resource in flags.items():
        arguments = arguments.with_flag(flag, resource["urn"])

    held = choose_held(facts_of(SPACE, DISK, PAGE, JOB, changes=whole), arguments, rerun_jobs=False)

    assert set(map(name_of, held)) == expected
    narrowed = without_held(arguments, whole, held)
    assert all(narrowed.reaches(change.urn) != (change.urn in held) for change in whole.changing)
    assert "--exclude" not in narrowed.words


def job(name, **fields):
    return recorded(name, "Job", api_version="batch/v1", **fields)


@pytest.mark.parametrize(
    ("old", "newer", "expected"),
    [
        (["migrate-1"], ["migrate-2"], {"migrate-1": "migrate-2"}),
        (["migrate-1", "seed-1"], ["migrate-2", "seed-2"], {"migrate-1": "migrate-2", "seed-1": "seed-2"}),
        (["migrate-1", "seed-1"], ["seed-2", "migrate-2"], {"migrate-1": "migrate-2", "seed-1": "seed-2"}),
        (["migrate-1", "seed-1"], ["migrate-2"], None),
        (["migrate-1"], [], None),
    ],
)
def test_each_old_job_needs_a_newer_one_to_stand_in(old, newer, expected):
    steps = [step("create", None, job(name)) for name in old] + [step("delete", job(name)) for name in newer]
    whole, held = preview_of(step("delete", PAGE), *steps), [job(name)["urn"] for name in old]
    if expected is None:
        with pytest.raises(Refused, match="cannot be restored without running"):
            require_stand_ins(whole, held)
    else:
        chosen = require_stand_ins(whole, held)
        assert {name_of(urn): name_of(stand_in) for urn, stand_in in chosen.items()} == expected


def test_a_stand_in_keeps_what_would_be_deleted_under_it_but_lets_the_rest_go_back():
    script = recorded("script")
    newer = job("migrate-2", dependencies=[script["urn"], PAGE["urn"]])
    whole = preview_of(step("delete", newer), step("delete", script), step("update", PAGE, PAGE))
    facts, held = facts_of(PAGE, script, newer, changes=whole), {newer["urn"]: "it stands in"}

    assert set(map(name_of, with_needs(facts, held, stand_ins=held))) == {"migrate-2", "script"}
    assert set(map(name_of, with_needs(facts, held))) == {"migrate-2", "script", "page"}


@pytest.mark.parametrize(
    ("others", "expected"), [([], {"page": "delete", "migrate": "delete"}), (["no such host"], None)]
)
def test_a_preview_that_stopped_at_a_protected_resource_still_gives_every_deletion(others, expected):
    log = EventLog(preview_of(step("delete", PAGE)))
    log.diagnostics.add(
        {"severity": "error", "urn": PAGE["urn"], "message": "cannot be deleted because it is protected"}
    )
    for message in others:
        log.diagnostics.add({"severity": "error", "message": message})

    whole = complete_past_protected(state_of(DEFAULT, PAGE, JOB), log)

    assert (whole and {name_of(change.urn): change.op for change in whole.changing}) == expected
