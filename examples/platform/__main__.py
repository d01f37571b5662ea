"""What an operator's project installs: a CRD, and a first resource of its kind."""

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource
from pulumi_kubernetes.apiextensions.v1 import CustomResourceDefinition

schema = {
    "type": "object",
    "properties": {"spec": {"type": "object", "properties": {"text": {"type": "string"}}}},
}
greetings = CustomResourceDefinition(
    "greetings",
    metadata={"name": "greetings.example.com"},
    spec={
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Greeting", "plural": "greetings"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"open_apiv3_schema": schema}}
        ],
    },
)
welcome = CustomResource(
    "welcome",
    api_version="example.com/v1",
    kind="Greeting",
    spec={"text": "Hello from the platform."},
    opts=pulumi.ResourceOptions(depends_on=[greetings]),
)
pulumi.export("greeting", welcome.metadata["name"])
