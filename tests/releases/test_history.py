"""Finding releases in Pulumi's history, and choosing the one to return to."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tasklib.releases.config import SECRET
from tasklib.releases.history import (
    Release,
    Stamp,
    list_releases,
    list_ways_back,
    list_ways_back_from_failure,
)
from tasklib.releases.program import Revision
from tasklib.releases.record import Entry, Record

A, B = "a" * 40, "b" * 40


def update(id=None, *, commit=A, version="1", changed=True, kind="update", result="succeeded", restores=None):
    """An entry of `pulumi stack history --json`. Without an id, plain Pulumi made it."""
    environment = {"git.head": commit, "git.dirty": "true"}
    if id:
        environment["exec.agent"] = Stamp(id, "me", Revision(commit), restores).as_agent()
    return {
        "version": 0,
        "kind": kind,
        "startTime": "2025-01-01T00:00:00.000Z",
        "environment": environment,
        "config": {"app:version": {"value": version, "secret": False}},
        "result": result,
        "resourceChanges": {"same": 3, "update": int(changed)},
    }


def record_of(first=1, **verdicts):
    claims = {
        "time": datetime.now(UTC),
        "by": "forger",
        "commit": "f" * 40,
        "dirty": True,
        "version": "9",
        "config": "",
    }
    numbered = enumerate(verdicts.items(), first)
    return Record(
        releases=[
            Entry(id=id, number=number, verdict=verdict, **claims) for number, (id, verdict) in numbered
        ]
    )


def listed(updates, record):
    return [(each.number, each.stamp.id, each.verdict) for each in list_releases(updates[::-1], record)]


def test_only_updates_that_differ_are_releases():
    updates = [
        update(),
        update("a"),
        update("idle", changed=False),
        *(update(kind=kind) for kind in ("refresh", "import", "destroy")),
        update(changed=False, commit=B),
        update("b", changed=False, version="2"),
        update("sick", changed=False, version="2"),
        update("running", result="in-progress"),
    ]

    plain = (None, None)
    assert listed(updates, record_of(a="ready", b="ready", sick="not-ready")) == [
        *((1, *plain), (2, "a", "ready"), (3, *plain), (4, "b", "ready"), (5, "sick", "not-ready"))
    ]
    assert listed(updates, Record()) == [(1, *plain), (2, "a", None), (3, *plain), (4, "b", None)]


def test_numbers_stay_when_the_cap_drops_a_release_that_only_the_record_knew():
    updates = [update("a"), update("sick", changed=False), update("b")]

    assert listed(updates, record_of(3, b="ready")) == [(1, "a", None), (3, "b", "ready")]


@pytest.mark.parametrize(
    ("claimed", "shown"),
    [("ready", "failed"), ("unverified", "failed"), ("failed", "failed"), ("not-ready", "not-ready")],
)
def test_the_record_cannot_vouch_for_an_update_that_failed(claimed, shown):
    assert listed([update("a", result="failed")], record_of(a=claimed)) == [(1, "a", shown)]


def test_the_record_gives_nothing_that_would_be_run():
    (release,) = list_releases([update("a")], record_of(a="ready", invented="ready"))

    assert (release.stamp.revision, release.stamp.by, release.config) == (
        Revision(A),
        "me",
        {"app:version": "1"},
    )


def test_a_run_that_had_nothing_to_update_gives_its_verdict_to_the_update_that_it_judged():
    first, second = record_of(a="ready", idle="not-ready").releases
    record = Record(releases=[first, second.model_copy(update={"update": "a"})])

    assert listed([update("a")], record) == [(1, "a", "ready"), (2, "a", "not-ready")]


@pytest.mark.parametrize("by", ["me", "a b&c=d?e", "Zoë <z@example.com>"])
def test_a_stamp_comes_back_as_it_was_given(by):
    stamp = Stamp("id", by, Revision(A, True, "files"), "2025-01-01T00:00:00.000Z")

    assert Stamp.read({"exec.agent": stamp.as_agent(), "git.head": B}) == stamp


def test_config_comes_back_exactly_and_only_the_stamp_says_what_was_plain():
    entry, plain = update("a"), {"host": "db", "password": SECRET}
    entry["config"] = {
        "app:ids": {
            "secret": False,
            "value": '{"id":123456789012345678}',
            "objectValue": {"id": 123456789012345680},
        },
        "app:db": {"secret": True},
        "app:other": {"secret": True},
    }
    entry["environment"]["exec.agent"] = Stamp("a", plain_parts={"app:db": plain}).as_agent()

    (release,) = list_releases([entry], Record())

    assert release.config == {"app:ids": {"id": 123456789012345678}, "app:db": plain, "app:other": SECRET}


def test_config_from_before_a_rename_has_the_new_prefix():
    (release,) = list_releases([update("a")], Record(former_projects=["app"]), "shop")
    assert release.config == {"shop:version": "1"}


def test_without_a_stamp_pulumis_own_note_counts():
    assert Stamp.read({"exec.agent": "other", "git.head": A, "git.dirty": "true"}).revision == Revision(
        A, True
    )
    assert Stamp.read({"git.head": "--help"}).revision == Revision()


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("", None),
        ("a", None),
        ("a b", "a"),
        ("a b:not-ready c:failed", "a"),
        ("a b:unverified c", "a"),
        ("a:failed b", None),
        ("a b c r>b", "a"),
        ("a b c r>b s>a", None),
        ("a b c r>b d:failed", "r"),
        ("a b c r>b d s>r", "a"),
        ("a b c r>b:not-ready", "a"),
        ("a b c r>b:failed", "b"),
        ("a b c r>b:not-ready d", "b"),
        ("a b c r>b:unverified", "b"),
        ("a b c r>b:failed d:failed", "b"),
    ],
)
def test_where_a_rollback_goes(story, expected):
    """`r>b:failed` is the release r, which returned to b and failed."""
    updates, verdicts = [], {}
    for word in story.split():
        names, _, verdict = word.partition(":")
        id, _, restores = names.partition(">")
        verdicts[id] = verdict or "ready"
        updates.append(update(id, restores=restores, result="failed" if verdict == "failed" else "succeeded"))

    chosen = next(iter(list_ways_back(list_releases(updates[::-1], record_of(**verdicts)))), None)

    assert (chosen and chosen.key) == expected


@pytest.mark.parametrize("seed", range(200))
def test_a_rollback_always_chooses_the_newest_ready_release_that_differs_and_was_not_left_behind(seed):
    chance, history = random.Random(seed), []
    left_behind, wanted = set(), None

    def add(contents, verdict, restores=None):
        number = len(history) + 1
        stamp = Stamp(str(number), restores=restores and restores.key)
        history.append(
            Release(number, "", stamp, {}, verdict != "failed", verdict=verdict, contents=contents)
        )

    add("a", "ready")
    for _ in range(25):
        ready = [
            release for release in history if release.verdict == "ready" and release.number not in left_behind
        ]
        differing = [release for release in ready if release.contents != history[-1].contents]
        expected = wanted or (differing[-1] if differing else None)
        assert next(iter(list_ways_back(history)), None) == expected

        if expected and chance.random() < 0.4:
            # An interrupt leaves a rollback failed or unverified, and a kill leaves it with no verdict.
            verdict = chance.choice(["ready", "ready", "not-ready", "failed", "unverified", None])
            left_behind |= {release.number for release in history if release.number > expected.number}
            add(expected.contents, verdict, expected)
            wanted = None if verdict in ("ready", "not-ready") else expected
        else:
            add(
                chance.choice("abcde"), chance.choice(["ready", "ready", "not-ready", "failed", "unverified"])
            )
            wanted = None


def test_a_failure_of_what_was_ready_before_goes_no_further_back():
    first, second, third = (
        Release(number, "", Stamp(str(number)), {}, True, verdict="ready", contents=contents)
        for number, contents in enumerate("abb")
    )
    assert list_ways_back_from_failure([first, second, replace(third, verdict="not-ready")]) == []
    assert list_ways_back_from_failure([first, replace(second, verdict="not-ready")]) == [first]
