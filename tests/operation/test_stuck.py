"""The next step for objects that are not ready."""

import pytest
from support.facts import urn

from tasklib.errors import UP
from tasklib.events import Finding
from tasklib.operation.remedies import combined
from tasklib.operation.stuck import remedies_for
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
        (finding("Deployment/web", leftovers=("pod/a", "pod/b")), ["pod/a pod/b", ""]),
        (finding("Deployment/web", leftovers=("pod/a",), advisory=True), [""]),
        (finding("Pod/web", PLAIN), [f"--replace {PLAIN}"]),
        (finding("Job/seed"), ["job/seed", "--refresh"]),
        (finding("Job/seed", status="progressing"), [""]),
    ],
)
def test_only_what_outlasts_its_cause_is_made_anew(found, expected):
    assert steps(remedies_for([found])) == expected
