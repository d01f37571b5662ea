"""Finding releases in Pulumi's history, and choosing the one to return to."""

from datetime import UTC, datetime

import pytest

from tasklib.releases.history import Stamp, before_current, find_objects, last_ready, list_releases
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


def test_a_release_that_only_the_record_knows_has_its_own_objects():
    updates = [update("again", changed=False), update("a")]
    for number, each in enumerate(updates):
        each["config"]["app:db"] = {"secret": True, "objectValue": {"port": number}}
    releases = list_releases(updates, record_of(a="unverified", again="ready"))

    assert [find_objects(updates, each) for each in releases] == [
        {"app:db": {"port": port}} for port in (1, 0)
    ]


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
        ("a b c r>b:not-ready d", "a"),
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

    chosen = last_ready(before_current(list_releases(updates[::-1], record_of(**verdicts))))

    assert (chosen and chosen.key) == expected
