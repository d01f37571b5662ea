"""States in the shape that `pulumi stack export` gives them, with only the fields that we read."""

import json

from tasklib.pulumi.state import (
    PROVIDER_TYPE,
    REFERENCE_TYPE,
    SECRET_KEY,
    SECRET_SIGNATURE,
    STACK_TYPE,
    State,
)

ENCRYPTED = {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "v1:AAAA"}


def decrypted(value):
    return {SECRET_KEY: SECRET_SIGNATURE, "plaintext": json.dumps(value)}


def entry(kind, name, **fields):
    return {"urn": f"urn:pulumi:stack::project::{kind}::{name}", "type": kind, "custom": True, **fields}


def reference(name, **outputs):
    copied = {"name": name, "outputs": outputs}
    return entry(REFERENCE_TYPE, name, id=name, external=True, inputs={"name": name}, outputs=copied)


def provider(name="default_4_24_1", fed_by=(), **inputs):
    dependencies = {"kubeconfig": [each["urn"] for each in fed_by]}
    return entry(PROVIDER_TYPE, name, id="1", inputs=inputs, propertyDependencies=dependencies)


def config_map(under, uid):
    outputs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"uid": uid}}
    kind = "kubernetes:core/v1:ConfigMap"
    return entry(kind, uid, id=f"shop/{uid}", provider=f"{under['urn']}::1", outputs=outputs)


def state(*resources, **outputs):
    return State({"deployment": {"resources": [entry(STACK_TYPE, "root", outputs=outputs), *resources]}})
