"""Which failures of a first deploy's preview only mean that the deploy has yet to create something."""

import pytest

from tasklib.deploy.preview import lacks_only

NO_NAMESPACE = 'Preview failed: namespaces "web" not found'
NO_KIND = 'no matches for kind "Db" in version "acme.io/v1"'
INVALID = 'Service "site" is invalid: spec.ports[0].targetPort: Invalid value: 99999'


@pytest.mark.parametrize(
    ("errors", "coming", "expected"),
    [
        ([NO_NAMESPACE], ["web"], True),
        ([NO_NAMESPACE], ["other"], False),
        (["resource 'web/deployer' does not exist"], ["web"], True),
        (["resource 'web' does not exist"], ["web"], True),
        (["resource 'kube-system/settings' does not exist"], ["web"], False),
        ([NO_KIND], [], True),
        ([NO_KIND, NO_NAMESPACE], ["web"], True),
        ([NO_NAMESPACE, INVALID], ["web"], False),
        (["NameError: name 'image' is not defined"], ["web"], False),
        ([], ["web"], False),
    ],
)
def test_every_error_must_be_for_want_of_what_is_coming(errors, coming, expected):
    assert lacks_only(errors, coming) is expected
