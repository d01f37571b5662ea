"""Pulumi Cloud, or a self-hosted copy of it. Its API is asked only for what the CLI does not tell."""

import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import truststore

from tasklib import secrets
from tasklib.errors import AccessError, UsageError
from tasklib.pulumi.backends.base import Backend, Environment, read_environment
from tasklib.pulumi.backends.logins import read_logins
from tasklib.pulumi.locks import Holder
from tasklib.runtime import once
from tasklib.secrets import ACCESS_TOKEN

DEFAULT_URL = "https://api.pulumi.com"
TIME_LIMIT = 60


@dataclass
class CloudBackend(Backend):
    url: str | None
    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    is_service = True

    @property
    def token_key(self) -> str:
        return f"access-token {self.label}"

    def qualify(self, org: str | None, project: str, stage: str) -> str:
        if not org:
            raise UsageError(
                f"{project} uses {self.label}, where a stack's name starts with its organization.",
                "Set `org:` in stacks.yaml, or `backend: file://.state` to keep state in a folder.",
            )
        return f"{org}/{project}/{stage}"

    def lacks_token(self, environ: Mapping[str, str]) -> bool:
        return not (environ.get(ACCESS_TOKEN) or self._saved_token(environ))

    @once
    def find_token(self) -> str | None:
        try:
            return self.environ.get(ACCESS_TOKEN) or secrets.load(self.token_key, self.environ)
        except secrets.KeyringUnavailable:
            if self.lacks_token(self.environ):
                raise
            return None

    def lock_holders(self, name: str) -> list[Holder | None] | None:
        try:
            running = self._request(f"stacks/{name}").get("currentOperation")
        except AccessError:
            return None
        return [Holder(running["author"], datetime.fromtimestamp(running["started"], UTC))] if running else []

    def lock_advice(self, unlock: str) -> str:
        return f"Wait for it: {self.label} itself ends an update whose process has died."

    def unlock_warning(self) -> str:
        return f"On {self.label} this kills the update that is running, if one is."

    def fetch_settings(self, name: str) -> dict[str, Any] | None:
        if not (stored := self._request(f"stacks/{name}").get("config")):
            return None
        settings = {key.lower(): value for key, value in stored.items() if value}
        return settings | {"environment": [stored["environment"]]}

    def open_environment(self, name: str, definition: Any) -> Environment:
        path = f"esc/environments/{name.partition('/')[0]}/yaml/open"
        body = definition if isinstance(definition, dict) else {"imports": definition}
        opened = self._request(f"{path}?duration=5m", body)
        return read_environment(self._request(f"{path}/{opened['id']}")) if opened else Environment()

    def _saved_token(self, environ: Mapping[str, str]) -> str | None:
        return read_logins(environ).tokens.get((self.url or "").rstrip("/"))

    def _request(self, path: str, body: object = None) -> dict[str, Any]:
        """The answer is empty if there is no such thing, or no token, with which Pulumi cannot run either."""
        if not (token := self.find_token() or self._saved_token(self.environ)):
            return {}
        url = f"{(self.url or self.environ.get('PULUMI_API') or DEFAULT_URL).rstrip('/')}/api/{path}"
        headers = {"Accept": "application/vnd.pulumi+8", "Content-Type": "application/json"}
        try:
            request = Request(url, None if body is None else json.dumps(body).encode(), headers)
            request.add_unredirected_header("Authorization", f"token {token.strip()}")
            trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if self.url in read_logins(self.environ).insecure:
                trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
            with urlopen(request, timeout=TIME_LIMIT, context=trust) as answer:
                return dict(json.load(answer))
        except HTTPError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return {}
            problem = f"[{error.code}] {_explanation(error)}"
        except (OSError, ValueError, HTTPException) as error:
            problem = str(error)
        raise AccessError(
            f"Cannot read the config that {self.label} keeps for this stack: {problem}",
            "Check your access to it, and the `environment:` of the stack file.",
        )


def _explanation(error: HTTPError) -> str:
    try:
        with error:
            body = json.load(error)
        return "; ".join(diagnostic["summary"] for diagnostic in body.get("diagnostics") or ()) or str(
            body["message"]
        )
    except (ValueError, KeyError):
        return error.reason
