"""The next step for objects that are not ready."""

import pytest
from support.facts import urn

from tasklib.deploy.remedies import FailedStep, combined, remedy_for_steps
from tasklib.deploy.stuck import remedies_for, remedies_for_upgrade
from tasklib.errors import UP
from tasklib.events import Finding
from tasklib.pulumi.objects import RELEASE_TYPE

PLAIN, RELEASE = urn("kubernetes:core/v1:Pod", "web"), urn(RELEASE_TYPE, "site")


def finding(resource, owner=RELEASE, status="failed", **more):
    return Finding(resource, status, "broken", "web", owner, **more)


def steps(remedies):
    """Shows a deletion as what it deletes, and `up` as its flags."""
    return [" ".join(each[1:] if each[0] == UP else each[3:-3]) for each in combined(list(remedies))[1]]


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
    assert steps(remedies_for([found])) == expected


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
    assert steps(remedies_for_upgrade(message, found, lambda _: unused)) == expected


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
    why, commands = remedy_for_steps(None, [FailedStep(RELEASE, text, **more)])
    assert (words in why, commands) == (True, [])
