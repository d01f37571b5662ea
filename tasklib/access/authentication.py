"""What a server makes of a credential."""

import contextlib
from collections.abc import Mapping

from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import Forbidden, NotFound


def check(endpoint: Endpoint, credential: Credential, environ: Mapping[str, str]) -> None:
    """Raises Unauthorized unless the server accepts it now."""
    with contextlib.suppress(Forbidden):  # known, if not allowed
        Client(endpoint, lambda _refused: credential, environ).get("/api")


def whoami(client: Client) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    except (NotFound, Forbidden):  # before Kubernetes 1.28
        return "this identity"
    return str(answer["status"]["userInfo"]["username"])


def account_user(namespace: str | None, account: str | None) -> str:
    return f"system:serviceaccount:{namespace}:{account}"
