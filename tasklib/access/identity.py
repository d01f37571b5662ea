"""The identity that deploys a stack: a ServiceAccount whose tokens the source mints, or the source itself."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from urllib.parse import quote

from tasklib.access import authentication, contexts, documents, source_types, sources
from tasklib.access.contexts import Context
from tasklib.access.recipe import Recipe, trust_of
from tasklib.access.source_types import Source
from tasklib.access.tokens import TokenCache
from tasklib.errors import AccessError, UsageError
from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential
from tasklib.kube.errors import ApiError, Forbidden, NotFound, Unauthorized

#: The API server refuses to mint a token for fewer seconds than this.
SHORTEST_TTL = 600
BEHIND_A_GATEWAY = """\
Any of these works:
  - Remove `service_account:` from the stack in stacks.yaml, to deploy as yourself.
  - Use a context that goes straight to the API server: Rancher's authorized cluster endpoint, or
    GKE's IP endpoint.
  - Have the gateway pass such tokens on: JWT Authentication in Rancher, or
    --enable-k8s-tokens-via-dns on GKE."""


@dataclass(frozen=True)
class Identity:
    """Hands out the stack's credentials, using the environment that `context` was opened with."""

    source: Source
    context: Context
    namespace: str
    service_account: str | None
    token_ttl: float
    #: These two only fill in the commands that hints suggest.
    project: str
    stage: str

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(
            source=source_types.describe(sources.pinned(self.source, self.context)),
            server=self.context.endpoint.server,
            trust=trust_of(self.context.endpoint),
            namespace=self.namespace,
            service_account=self.service_account,
            token_ttl=float(self.token_ttl),
            ambient=[str(path) for path in documents.ambient_paths(self.context.environ)],
            project=self.project,
            stage=self.stage,
        )

    def client(self) -> Client:
        return self._client if self.service_account else self.context.client()

    def credential(self, refused: Credential | None = None) -> Credential:
        if not self.service_account or self._source_is_the_account():
            return self.context.credential(refused)
        if cached := self._cached(refused):
            return cached
        with self._cache.locked():
            if cached := self._cached(refused):  # Another process has just minted one.
                return cached
            if self._source_user == self._account_user:
                return self.context.credential(refused)
            minted = self.mint(self.token_ttl)
            self._cache.save(minted)
            return minted

    def accepted_credential(self, caller: int | None = None) -> Credential:
        """Returns a credential that the server has just accepted, renewing it once if it was refused."""
        credential = self.credential()
        try:
            authentication.check(self.context.endpoint, credential, self.context.environ)
        except Unauthorized:
            credential = self.credential(refused=credential)
            authentication.check(self.context.endpoint, credential, self.context.environ)
        if self.service_account:
            self._cache.note_check(credential, caller)
        return credential

    def login(self) -> datetime | None:
        """Leaves a good credential for the callback to find. Returns its expiry, if known."""
        return self.accepted_credential().expires

    def logout(self) -> datetime | None:
        """Forgets the cached token. Returns until when it stays valid; None if there was no live one."""
        return self._cache.forget() if self.service_account else None

    def mint(self, ttl: float) -> Credential:
        """Requests a fresh token, and does not cache it. The server decides its expiry."""
        if not self.service_account:
            raise UsageError(
                "This stack has no ServiceAccount to mint a token for.",
                "Set its `service_account:` in stacks.yaml.",
            )
        account = f"{self.namespace}/{self.service_account}"
        path = (
            f"/api/v1/namespaces/{quote(self.namespace, safe='')}"
            f"/serviceaccounts/{quote(self.service_account, safe='')}/token"
        )
        request = {"spec": {"expirationSeconds": max(int(ttl), SHORTEST_TTL)}}
        bootstrap = self.recipe.command("kube.bootstrap")
        try:
            status = self.context.client().request("POST", path, request)["status"]
        except NotFound as error:
            message = f"The ServiceAccount {account} does not exist on {self.context.endpoint.server}."
            hint = f"Run `{bootstrap}`, or give an administrator the output of `{bootstrap} --print`."
            raise NotFound(error.status, error.detail, message, hint) from None
        except Forbidden as error:
            message = f"{self._source_user} may not mint a token for {account} (403): {error.detail}"
            hint = f"Add yourself to `minters:` in stacks.yaml, and have an administrator run `{bootstrap}`."
            raise Forbidden(error.status, error.detail, message, hint) from None
        minted = Credential(status["token"], expires=datetime.fromisoformat(status["expirationTimestamp"]))
        self._require_accepted(minted)
        return minted

    def _require_accepted(self, minted: Credential) -> None:
        endpoint = self.context.endpoint
        if error := authentication.rejection(endpoint, minted, self._account_user, self.context.environ):
            reason = f"{error.status}: {error.detail}" if isinstance(error, ApiError) else error.message
            raise AccessError(
                f"{endpoint.server} accepts your own credential, but not the token that it has just minted "
                f"for {self._account_user} ({reason}). A gateway in front of the API server probably "
                "authenticates callers itself.",
                BEHIND_A_GATEWAY,
            )

    def _cached(self, refused: Credential | None) -> Credential | None:
        cached = self._cache.load()
        return None if cached and refused and refused.token == cached.token else cached

    def _source_is_the_account(self) -> bool:
        """Tells whether the source's token is the account's. That takes no request, plugin or disk."""
        if "exec" in self.context.user_entry:
            return False
        own = self.context.credential()
        return not own.certificate and contexts.subject(own.token) == self._account_user

    @cached_property
    def _source_user(self) -> str:
        return authentication.whoami(self.context.client())

    @cached_property
    def _client(self) -> Client:
        return Client(self.context.endpoint, self.credential, self.context.environ)

    @cached_property
    def _cache(self) -> TokenCache:
        return TokenCache(self.recipe, self.context.environ)

    @property
    def _account_user(self) -> str:
        return authentication.account_user(self.namespace, self.service_account)
