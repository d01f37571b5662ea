"""The next step for objects that are not ready."""

import pytest
from support.facts import urn

from tasklib.advice.causes import Trouble, cause_of, troubles_of_findings, troubles_of_upgrade
from tasklib.advice.remedies import remedy_for
from tasklib.errors import UP
from tasklib.events import Finding
from tasklib.pulumi.state import RELEASE_TYPE

PLAIN, RELEASE = urn("kubernetes:core/v1:Pod", "web"), urn(RELEASE_TYPE, "site")


def finding(resource, owner=RELEASE, status="failed", **more):
    return Finding(resource, status, "broken", "web", owner, **more)


def steps(troubles):
    """Shows a deletion as what it deletes, and `up` as its flags."""
    _, commands = remedy_for(None, troubles)
    return [" ".join(command[1:] if command[0] == UP else command[3:-3]) for command in commands]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (finding("Deployment/web"), [""]),
        (finding("Deployment/web", leftovers=("pod/a", "pod/b")), ["pod/a pod/b --wait=false", ""]),
        (finding("Deployment/web", leftovers=("pod/a",), advisory=True), [""]),
        (finding("Pod/web", PLAIN), [f"--replace {PLAIN}"]),
        (finding("Job/seed"), ["job/seed", "--refresh"]),
        (finding("Job/seed", status="progressing"), [""]),
    ],
)
def test_only_what_outlasts_its_cause_is_made_anew(found, expected):
    assert steps(troubles_of_findings([found])) == expected


@pytest.mark.parametrize(
    ("kind", "said", "unused", "expected"),
    [
        ("Deployment", "field is immutable", [], ["deployment/db", ""]),
        ("Deployment", "must be no more than 63 characters", [], [""]),
        ("PersistentVolumeClaim", "spec is immutable", ["db"], ["persistentvolumeclaim/db", ""]),
        ("PersistentVolumeClaim", "spec is immutable", ["other"], []),
        (
            "StatefulSet",
            "updates to statefulset spec",
            ["data-web-0"],
            ["statefulset/db --cascade=orphan", ""],
        ),
    ],
)
def test_what_helm_cannot_patch_is_deleted_unless_it_holds_data(kind, said, unused, expected):
    message, found = f'cannot patch "db" with kind {kind}: {said}', [finding(f"{kind}/db", status="ready")]
    assert steps(troubles_of_upgrade(message, found, lambda _: unused)) == expected


@pytest.mark.parametrize(
    ("more", "said", "words"),
    [
        ({"name": "site", "namesake": PLAIN}, "", "retain_on_delete"),
        ({"name": "site"}, 'key "meta.helm.sh/release-name" must equal "site"', "another release"),
        ({"name": "site-0123abcd"}, "", "a fixed `name`"),
    ],
)
def test_an_object_is_not_handed_to_a_release_that_could_not_keep_it(more, said, words):
    text = f'with install: Pod "web" in namespace "web" exists and cannot be imported: {said}'
    trouble = Trouble(cause_of(RELEASE, more["name"], text), "Release/site", RELEASE, text=text, **more)
    why, commands = remedy_for(None, [trouble])
    assert (words in why, commands) == (True, [])


def test_an_atomic_rollback_that_our_mark_has_stopped_is_explained():
    text = 'an error occurred while rolling back: no PersistentVolumeClaim with the name "disk" found'
    why, _ = remedy_for(None, [Trouble(cause_of(RELEASE, "site", text), "Release/site", RELEASE, text=text)])
    assert "Helm stops at PersistentVolumeClaim/disk" in why
