"""Asks a server whether it accepts a credential, and whose credential it is."""

import contextlib
import time
from collections.abc import Mapping

from tasklib.kube.client import Client, Json
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import Forbidden, KubeError, NotFound, TlsFailure, Unauthorized

#: An API server may take a moment to learn of a new account, so we try its token after each of these pauses.
PAUSES = (0.0, 0.3, 1.0)


def check(endpoint: Endpoint, credential: Credential, environ: Mapping[str, str]) -> None:
    """Raises Unauthorized unless the server accepts the credential now."""
    with contextlib.suppress(Forbidden):  # A 403 means that the server knows the caller.
        Client(endpoint, lambda _refused: credential, environ).get("/api")


def rejection(
    endpoint: Endpoint, token: Credential, user: str, environ: Mapping[str, str]
) -> KubeError | None:
    """Returns the error with which the endpoint refuses to take a new token for `user`, if it does."""
    for pause in PAUSES:
        time.sleep(pause)
        try:
            Client(endpoint, lambda _refused: token, environ).get("/api")
            return None
        except (Unauthorized, Forbidden, TlsFailure) as error:
            if isinstance(error, Forbidden) and user in error.detail:
                return None  # The API server's own 403 names the user. A gateway's does not.
            last = error
    return last


def whoami(client: Client) -> str:
    return str(describe_user(client).get("username", "this identity"))


def describe_user(client: Client) -> Json:
    """Returns the name, uid and groups under which the server knows the client. It is empty if not told."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    except (NotFound, Forbidden):  # Kubernetes has this API since 1.28.
        return {}
    return dict(answer["status"]["userInfo"])


def account_user(namespace: str, account: str | None) -> str:
    return f"system:serviceaccount:{namespace}:{account}"
