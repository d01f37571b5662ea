"""The identity that deploys a stack: a ServiceAccount whose tokens the source mints, or the source itself."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from urllib.parse import quote

from tasklib.access import authentication, contexts, documents, sources
from tasklib.access.contexts import Context
from tasklib.access.recipe import KubeconfigData, KubeconfigFiles, Recipe, Source, trust_of
from tasklib.access.tokens import IN_KUBECONFIG, MINTERS_VARIABLE, TokenCache
from tasklib.errors import AccessError, UsageError
from tasklib.files import hashed_name
from tasklib.kube.client import Client, Json
from tasklib.kube.endpoint import Credential
from tasklib.kube.errors import ApiError, Forbidden, NotFound, Unauthorized

#: The API server refuses to mint a token for fewer seconds than this.
SHORTEST_TTL = 600
#: With these settings, a kubeconfig's user gets its credential from a program or another file.
FROM_ELSEWHERE = ("exec", "tokenFile", "client-certificate", "client-key")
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
    #: The source has proved to be these users, and may use the tokens that they minted.
    _minters: set[str] = field(default_factory=set, init=False, compare=False)

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(
            source=sources.pinned(self.source, self.context),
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
            user = authentication.describe_user(self.context.client())
            if user.get("username") == self._account_user:
                return self.context.credential(refused)
            minter, minted = self._note_minter(user), self.mint(self.token_ttl)
            self._cache.save(minted, minter)
            return minted

    def handoff(self) -> dict[str, str]:
        """Returns the variable with which the callback finds this run's token without asking the source."""
        return {MINTERS_VARIABLE: " ".join(sorted(self._minters))} if self._minters else {}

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
            user = authentication.whoami(self.context.client())
            message = f"{user} may not mint a token for {account} (403): {error.detail}"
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
        if self._is_in_kubeconfig():
            cached = self._cache.load([IN_KUBECONFIG, None])  # Earlier releases did not record the minter.
        else:
            if not self._minters:
                self._note_minter(authentication.describe_user(self.context.client()))
            cached = self._cache.load(self._minters)
        return None if cached and refused and refused.token == cached.token else cached

    def _is_in_kubeconfig(self) -> bool:
        """Tells whether the text of the kubeconfig settles who the source is.

        A plugin answers by its environment and its own files, so only the server can say whom it gave.
        """
        has_fingerprint = isinstance(self.source, KubeconfigFiles | KubeconfigData)
        return has_fingerprint and self.context.user_entry.keys().isdisjoint(FROM_ELSEWHERE)

    def _note_minter(self, user: Json) -> str:
        """Names the source's user for the cache. If the server has not described it, its credential does."""
        if self._is_in_kubeconfig():
            return IN_KUBECONFIG
        if user:
            who = [user.get("username"), user.get("uid"), sorted(user.get("groups") or ())]
        else:
            own = self.context.credential()
            who = [own.token, own.certificate]
        minter = hashed_name(self.recipe.server, self.recipe.trust, who)
        self._minters.add(minter)
        return minter

    def _source_is_the_account(self) -> bool:
        """Tells whether the source's token is the account's. That takes no request, plugin or disk."""
        if "exec" in self.context.user_entry:
            return False
        own = self.context.credential()
        return not own.certificate and contexts.subject(own.token) == self._account_user

    @cached_property
    def _client(self) -> Client:
        return Client(self.context.endpoint, self.credential, self.context.environ)

    @cached_property
    def _cache(self) -> TokenCache:
        return TokenCache(self.recipe, self.context.environ)

    @property
    def _account_user(self) -> str:
        return authentication.account_user(self.namespace, self.service_account)
