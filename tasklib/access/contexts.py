"""Finds the server and credential that kubectl would use for exactly one context, and reads tokens."""

import base64
import json
import threading
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tasklib.access import plugins
from tasklib.access.documents import Kubeconfig, KubeconfigEntry
from tasklib.errors import AccessError, did_you_mean
from tasklib.kube.client import RENEW_BEFORE_EXPIRY, Client
from tasklib.kube.endpoint import Credential, Endpoint

UNSUPPORTED = {
    **dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "impersonation"),
    **dict.fromkeys(("username", "password"), "basic authentication"),
}
#: kubectl, too, counts an id-token as expired this long before its time.
ID_TOKEN_MARGIN = timedelta(seconds=10)
FETCH_AGAIN = "Correct the kubeconfig, or fetch it again."


class NoSuchContext(AccessError):
    pass


class Context:
    def __init__(
        self,
        name: str,
        namespace: str | None,
        cluster: KubeconfigEntry,
        user: KubeconfigEntry,
        environ: Mapping[str, str],
    ) -> None:
        self.name = name
        self.namespace = namespace
        #: The entries are as the kubeconfig has them, except that their paths are absolute.
        self.cluster_entry = cluster
        self.user_entry = user
        self.endpoint = self._endpoint()
        self.environ = environ
        self._lock = threading.Lock()
        self._held: Credential | None = None
        self._client = Client(self.endpoint, self.credential, environ)

    def client(self) -> Client:
        """Returns a client that acts as the context's own user."""
        return self._client

    def credential(self, refused: Credential | None = None) -> Credential:
        with self._lock:
            held = self._held
            expires = held.expires if held else None
            expiring = expires is not None and expires - RENEW_BEFORE_EXPIRY < datetime.now(UTC)
            if held is None or held == refused or expiring:
                held = self._held = self._obtain()
            return held

    def portable_cluster(self) -> KubeconfigEntry:
        """Returns the cluster entry with its certificate authority inline, so that it works anywhere."""
        kept = ("server", "insecure-skip-tls-verify", "tls-server-name", "proxy-url", "disable-compression")
        entry = {key: self.cluster_entry[key] for key in kept if self.cluster_entry.get(key)}
        if authority := self.endpoint.certificate_authority:
            entry["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
        return entry

    def _endpoint(self) -> Endpoint:
        entry = self.cluster_entry
        server = entry.get("server", "")
        if not server.startswith("https://") or "@" in server:
            # Over plain HTTP kubectl sends no credential at all.
            raise self._error("does not name its server as https://host")
        authority = self._pem(entry, "certificate-authority")
        insecure = entry.get("insecure-skip-tls-verify", False)
        if authority and insecure:
            raise self._error("has both a certificate authority and insecure-skip-tls-verify")
        return Endpoint(server, authority, insecure, entry.get("tls-server-name"), entry.get("proxy-url"))

    def _obtain(self) -> Credential:
        user = self.user_entry
        for setting, feature in UNSUPPORTED.items():
            if user.get(setting):
                raise self._error(
                    f"uses {feature} (`{setting}`), which is not supported",
                    "Use a context with a client certificate, a token or an exec plugin.",
                )
        token = (self._file(user["tokenFile"]) if "tokenFile" in user else user.get("token", "")).strip()
        if not token and "auth-provider" in user:
            token = self._id_token(user["auth-provider"])
        if not (token.isascii() and token.isprintable()):
            raise self._error("has a token with a line break or a stray character in it")
        certificate, key = self._pem(user, "client-certificate"), self._pem(user, "client-key")
        if certificate and not key:
            raise self._error("has a client certificate without its key")
        if token or certificate:  # As in kubectl, these take precedence over a plugin.
            return Credential(token or None, certificate, key if certificate else None, expiry(token))
        if "exec" not in user:
            raise self._error("has no credential, and nothing is run anonymously", plugins.LOG_IN)
        if problem := plugins.problem_with(user["exec"]):
            raise self._error(problem)
        return plugins.run(user["exec"], self._cluster_info(), self.environ)

    def _id_token(self, provider: KubeconfigEntry) -> str:
        """Returns the token that kubectl has stored. Renewing it would mean writing the user's kubeconfig."""
        if provider.get("name") != "oidc":
            raise self._error(
                f"uses the auth-provider {provider.get('name')}, and only oidc is supported",
                "Fetch the kubeconfig again with current tools, which write an exec plugin instead.",
            )
        token: str = (provider.get("config") or {}).get("id-token") or ""
        expires = expiry(token)
        if expires is None or expires - ID_TOKEN_MARGIN < datetime.now(UTC):
            raise self._error(
                "has no id-token that is still valid in its oidc auth-provider",
                "Any kubectl command on this context renews it. If that fails, log in to the cluster again.",
            )
        return token

    def _cluster_info(self) -> KubeconfigEntry:
        info = self.portable_cluster()
        for extension in self.cluster_entry.get("extensions", []):
            if isinstance(extension, dict) and extension.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = extension.get("extension")
        return info

    def _pem(self, entry: KubeconfigEntry, key: str) -> str | None:
        data = entry.get(f"{key}-data")
        if key in entry and data:
            raise self._error(f"has both {key} and {key}-data")
        if key not in entry and not data:
            return None
        try:
            text = base64.b64decode(data).decode(errors="replace") if data else self._file(entry[key])
        except ValueError:
            text = ""
        if "-----BEGIN" not in text:
            raise self._error(f"has a {key} that is not {'base64 of ' if data else ''}PEM")
        return text

    def _file(self, path: str) -> str:
        try:
            return Path(path).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise self._error(f"needs {path}, which cannot be read: {error.strerror}") from None

    def _error(self, problem: str, hint: str = FETCH_AGAIN) -> AccessError:
        return AccessError(f"The context {self.name} {problem}.", hint)


def select(
    document: Kubeconfig, environ: Mapping[str, str], context: str | None = None, cluster: str | None = None
) -> Context:
    name = context or document.current_context
    if name is None or name not in document.contexts:
        known = ", ".join(sorted(document.contexts)) or "none"
        lacking = f"context named {name}" if name else "current-context"
        choices = did_you_mean(name or "", document.contexts) or f"Its contexts: {known}."
        raise NoSuchContext(
            f"{document.origin} has no {lacking}.",
            f"{choices} Log in to the cluster, or give your name for its context in stacks.local.yaml.",
        )
    entry = document.contexts[name]
    cluster = cluster or entry.get("cluster", "")
    if cluster not in document.clusters:
        raise AccessError(
            f"The context {name} needs a cluster named {cluster!r}, which {document.origin} lacks.",
            FETCH_AGAIN,
        )
    user = document.users.get(entry.get("user", ""), {})
    return Context(name, entry.get("namespace"), document.clusters[cluster], user, environ)


def subject(token: str | None) -> str | None:
    """Returns the user that a JSON Web Token claims to be for. Its signature is not checked."""
    return _claims(token).get("sub")


def expiry(token: str | None) -> datetime | None:
    try:
        return datetime.fromtimestamp(_claims(token)["exp"], UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _claims(token: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.urlsafe_b64decode((token or "").split(".")[1] + "==")))
    except (IndexError, ValueError, TypeError):
        return {}
