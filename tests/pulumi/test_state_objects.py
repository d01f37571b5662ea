import json

import pytest

from tasklib.pulumi.objects import deployed_objects
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE, State, unwrap

PROVIDER = "urn:pulumi:dev::app::pulumi:providers:kubernetes::default"
ENCRYPTED = {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "v1:x"}


def objects_of(kind, identifier, outputs, provider_inputs=None, **more):
    provider = {"urn": PROVIDER, "type": "pulumi:providers:kubernetes", "inputs": provider_inputs}
    resource = {"urn": f"urn:pulumi:dev::app::{kind}::x", "type": kind, "id": identifier, "outputs": outputs}
    resource |= {"custom": True, "provider": f"{PROVIDER}::1", **more}
    return deployed_objects(State({"deployment": {"resources": [provider, resource]}}))


@pytest.mark.parametrize(
    ("kind", "identifier", "outputs", "more", "expected"),
    [
        (
            "core/v1:Secret",
            "ns/a-1",
            {"metadata": {"uid": "u"}},
            {},
            ("v1", "Secret", "ns", "a-1", "u", False),
        ),
        ("core/v1:Secret", "ns/a", {"metadata": ENCRYPTED}, {}, ("v1", "Secret", "ns", "a", None, False)),
        ("core/v1:Secret", "ns/a", ENCRYPTED, {"external": True}, ("v1", "Secret", "ns", "a", None, True)),
        ("core/v1:Namespace", "a", {}, {"retainOnDelete": True}, ("v1", "Namespace", None, "a", None, True)),
        ("apps/v1:DeploymentPatch", "ns/a", {}, {}, ("apps/v1", "Deployment", "ns", "a", None, True)),
        ("x.io/v1:OsPatch", "a", {"kind": "OsPatch"}, {}, ("x.io/v1", "OsPatch", None, "a", None, False)),
    ],
)
def test_an_object_is_known_by_its_id_and_outputs(kind, identifier, outputs, more, expected):
    (found,) = objects_of(f"kubernetes:{kind}", identifier, outputs, **more)
    assert (
        found.api_version,
        found.kind,
        found.namespace,
        found.name,
        found.uid,
        found.outlives_stack,
    ) == expected


@pytest.mark.parametrize(
    "more", [{"delete": True}, {"custom": False}, {"provider_inputs": {"renderYamlToDirectory": "out"}}]
)
def test_what_is_in_no_cluster_is_left_out(more):
    assert objects_of("kubernetes:core/v1:ConfigMap", "ns/a", {}, **more) == []


def test_a_helm_releases_objects():
    names = {"Deployment.apps/apps/v1": ["other/web"], "Service/v1": ["web"]}
    found = objects_of("kubernetes:helm.sh/v3:Release", "ns/release", {"resourceNames": names})
    assert [(each.api_version, each.label, each.namespace) for each in found] == [
        ("apps/v1", "Deployment/web", "other"),
        ("v1", "Service/web", "ns"),
    ]


def test_a_secret_is_shown_only_on_request():
    value = {"a": [{SECRET_KEY: SECRET_SIGNATURE, "plaintext": json.dumps({"b": 1})}], "c": ENCRYPTED}
    assert unwrap(value) == {"a": [{"b": 1}], "c": "[secret]"}
    assert unwrap(value, reveal=False) == {"a": ["[secret]"], "c": "[secret]"}
