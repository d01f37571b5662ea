"""Sends requests to one API server as one identity. Threads may share a client."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import urllib3

from tasklib.kube.discovery import Discovery
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import ApiError, NotFound, Unauthorized, api_error
from tasklib.kube.fields import text
from tasklib.kube.transport import explain, open_pool, was_dropped

Json = dict[str, Any]
Query = Mapping[str, str | int | None]
#: Such a function returns the credential to use. It is given the one that was just refused, if any.
Credentials = Callable[[Credential | None], Credential]

TIMEOUT = 15.0
CONNECT_TIMEOUT = 5.0
RENEW_BEFORE_EXPIRY = timedelta(seconds=30)
THROTTLED_ATTEMPTS = 3
PAGE_SIZE = 500
#: A load balancer may forget an idle connection without a word, so after this many seconds we open new ones.
IDLE_LIMIT = 30.0
#: The Date header counts whole seconds and takes time to arrive, so a smaller difference is noise.
NOTICEABLE_SKEW = 2.0
#: These are the media types of a patch.
MERGE = "merge-patch+json"
STRATEGIC_MERGE = "strategic-merge-patch+json"
APPLY = "apply-patch+yaml"


def as_metadata(suffix: str = "") -> dict[str, str]:
    """Returns the headers that ask for an object's metadata alone, or with the suffix "List" for a list's."""
    return {
        "Accept": f"application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,application/json"
    }


class Client:
    def __init__(
        self, endpoint: Endpoint, credentials: Credentials, environ: Mapping[str, str] | None = None
    ) -> None:
        self.endpoint = endpoint
        self._credentials = credentials
        self._environ = environ or {}
        self._lock = threading.Lock()
        self._current: tuple[Credential, urllib3.PoolManager] | None = None
        #: If the server has ever answered, a failure is an outage rather than a wrong address.
        self.has_answered = False
        self._skew: float | None = None
        self._last_request = time.monotonic()

    @property
    def skew(self) -> float:
        """The server's clock is ahead of ours by this many seconds."""
        return self._skew if self._skew and abs(self._skew) > NOTICEABLE_SKEW else 0

    @cached_property
    def discovery(self) -> Discovery:
        return Discovery(self.get)

    def get(self, path: str, query: Query | None = None, *, timeout: float = TIMEOUT) -> Json:
        return self.request("GET", path, query=query, timeout=timeout)

    def find(self, path: str, *, timeout: float = TIMEOUT) -> Json:
        """Works like `get`, but an object that does not exist is empty."""
        with suppress(NotFound):
            return self.get(path, timeout=timeout)
        return {}

    def list_pages(
        self, path: str, query: Query | None = None, *, metadata_only: bool = False, timeout: float = TIMEOUT
    ) -> Iterator[Json]:
        query = {**(query or {}), "limit": PAGE_SIZE}
        headers = {"Accept-Encoding": "gzip", **(as_metadata("List") if metadata_only else {})}
        while query.get("continue") != "":
            page = self.request("GET", path, query=query, headers=headers, timeout=timeout)
            yield page
            query = {**query, "continue": text(page, "metadata", "continue")}

    def list_items(
        self, path: str, query: Query | None = None, *, metadata_only: bool = False
    ) -> Iterator[Json]:
        for page in self.list_pages(path, query, metadata_only=metadata_only):
            yield from page.get("items") or ()

    def patch(
        self, path: str, body: Json, media: str = MERGE, query: Query | None = None, timeout: float = TIMEOUT
    ) -> Json:
        headers = {"Content-Type": f"application/{media}"}
        return self.request("PATCH", path, body, query=query, headers=headers, timeout=timeout)

    def delete(self, path: str, *, timeout: float = TIMEOUT, **options: object) -> None:
        """Deletes an object, with the given fields of DeleteOptions. One that is gone is no error."""
        with suppress(NotFound):
            self.request("DELETE", path, options, timeout=timeout)

    def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | list[Any] | None = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> Json:
        """Returns the JSON answer. Raises a KubeError for any other, or a status that is not 2xx."""
        with self.open(method, path, body, query=query, headers=headers, timeout=timeout) as response:
            try:
                document: Json = json.loads(response.data)
            except ValueError:
                raise api_error(self.endpoint.server, 502, "the answer is not a Kubernetes API's") from None
        return document

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | list[Any] | None = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Yields a successful response with its body unread. `timeout` limits each read, not their sum."""
        parameters = urlencode({key: value for key, value in (query or {}).items() if value is not None})
        url = self.endpoint.server.rstrip("/") + path + (f"?{parameters}" if parameters else "")
        try:
            response = self._send(method, url, body, headers or {}, timeout)
            try:
                yield response
            finally:
                if not response.isclosed():  # type: ignore[attr-defined]
                    response.close()
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise explain(error, self.endpoint.server) from error

    def _send(
        self,
        method: str,
        url: str,
        body: Mapping[str, Any] | list[Any] | None,
        headers: Mapping[str, str],
        timeout: float,
    ) -> urllib3.BaseHTTPResponse:
        refused: Credential | None = None
        throttled = 0
        # A review is sent with POST, but it only asks a question.
        may_repeat = method == "GET" or url.endswith("reviews")
        while True:
            credential, pool = self._authenticate(refused)
            sent = {"Accept": "application/json", "Content-Type": "application/json", **headers}
            sent["User-Agent"] = "invoke-pulumi"
            if credential.token:
                sent["Authorization"] = f"Bearer {credential.token}"
            if time.monotonic() - self._last_request > IDLE_LIMIT:
                pool.clear()
            self._last_request = time.monotonic()
            try:
                response = pool.request(
                    method,
                    url,
                    body=None if body is None else json.dumps(body).encode(),
                    headers=sent,
                    timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
                    preload_content=False,
                    redirect=False,
                )
            except urllib3.exceptions.HTTPError as failure:
                if not (may_repeat and was_dropped(failure)):
                    raise
                may_repeat = False
                pool.clear()  # The other idle connections were probably dropped too.
                continue
            self._note_answer(response)
            if 200 <= response.status < 300:
                return response
            error = self._error_in(response)
            if isinstance(error, Unauthorized) and refused is None:
                refused = credential
            elif error.status == 429 and throttled < THROTTLED_ATTEMPTS and error.retry_after <= timeout:
                throttled += 1
                time.sleep(error.retry_after)
            else:
                raise error

    def _note_answer(self, response: urllib3.BaseHTTPResponse) -> None:
        self.has_answered = True
        if date := parsedate_tz(response.headers.get("Date")):
            # Delay only ever makes the server's clock look behind, so the largest reading is the best.
            skew = mktime_tz(date) - time.time()
            self._skew = skew if self._skew is None else max(skew, self._skew)

    def _authenticate(self, refused: Credential | None) -> tuple[Credential, urllib3.PoolManager]:
        with self._lock:
            if self._current is not None:
                held = self._current[0]
                expiring = held.expires is not None and held.expires - RENEW_BEFORE_EXPIRY < datetime.now(UTC)
                if held is not refused and not expiring:
                    return self._current
            credential = self._credentials(refused)
            self._current = credential, open_pool(self.endpoint, credential, self._environ)
            return self._current

    def _error_in(self, response: urllib3.BaseHTTPResponse) -> ApiError:
        body = response.data.decode(errors="replace")
        try:
            detail = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            detail = body.strip()[:300]
        wait = response.headers.get("Retry-After", "")
        return api_error(self.endpoint.server, response.status, detail, int(wait) if wait.isdigit() else 1)
