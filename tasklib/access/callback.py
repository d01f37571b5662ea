"""The exec credential plugin that generated kubeconfigs name: `python -m tasklib.access.callback RECIPE`.

It runs in every Pulumi run, so it loads YAML and HTTP only if it has no token that was checked recently.
"""

import base64
import json
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC

from tasklib.access.recipe import Recipe, unreadable_recipe
from tasklib.access.tokens import IN_KUBECONFIG, MINTERS_VARIABLE, TokenCache
from tasklib.errors import TasklibError
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import KubeError, Unauthorized


def main(arguments: Sequence[str], environ: Mapping[str, str]) -> int:
    try:
        if len(arguments) != 1:
            raise unreadable_recipe()
        credential = obtain(Recipe.decode(arguments[0]), environ, caller=os.getppid())
    except TasklibError as error:
        sys.stderr.write(f"invoke-pulumi: {error.message}\n{error.hint or ''}".rstrip() + "\n")
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    sys.stdout.write(_exec_credential(credential))
    return 0


def obtain(recipe: Recipe, environ: Mapping[str, str], caller: int) -> Credential:
    environ = {**environ, "KUBECONFIG": os.pathsep.join(recipe.ambient)}
    if destination := _destination(environ):
        recipe.require(destination, "the caller")
    cached = _cached(recipe, destination, environ, caller) if recipe.service_account else None
    return cached or _from_source(recipe, environ, caller)


def _cached(
    recipe: Recipe, destination: Endpoint | None, environ: Mapping[str, str], caller: int
) -> Credential | None:
    """Returns the cached token, if we can tell without asking the source that it is the caller's."""
    cache = TokenCache(recipe, environ)
    credential = cache.load([IN_KUBECONFIG, *environ.get(MINTERS_VARIABLE, "").split()])
    if credential is None or cache.recently_accepted(credential, caller):
        return credential
    if destination is None:
        return None
    from tasklib.access.authentication import check

    try:
        check(destination, credential, environ)
    except Unauthorized:
        return None
    except KubeError:
        return credential  # The token is not at fault, and the caller may get through where we did not.
    cache.note_check(credential, caller)
    return credential


def _from_source(recipe: Recipe, environ: Mapping[str, str], caller: int) -> Credential:
    from tasklib.access import identity, sources

    context = sources.open_source(recipe.source, environ)
    recipe.require(context.endpoint, f"the context {context.name}")
    if not recipe.service_account:
        return context.credential()
    account = identity.Identity(
        recipe.source,
        context,
        recipe.namespace,
        recipe.service_account,
        recipe.token_ttl,
        recipe.project,
        recipe.stage,
    )
    return account.accepted_credential(caller)


def _destination(environ: Mapping[str, str]) -> Endpoint | None:
    """Returns the server that will receive the credential, which client-go names to its plugins."""
    try:
        cluster = json.loads(environ["KUBERNETES_EXEC_INFO"])["spec"]["cluster"]
        return Endpoint(
            cluster["server"],
            base64.b64decode(cluster.get("certificate-authority-data") or "").decode(errors="replace")
            or None,
            bool(cluster.get("insecure-skip-tls-verify")),
            cluster.get("tls-server-name"),
            cluster.get("proxy-url"),
        )
    except (KeyError, ValueError, TypeError):
        return None


def _exec_credential(credential: Credential) -> str:
    status = {
        "token": credential.token,
        "clientCertificateData": credential.certificate,
        "clientKeyData": credential.key,
    }
    if credential.expires:
        status["expirationTimestamp"] = f"{credential.expires.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    return json.dumps({**answer, "status": {key: value for key, value in status.items() if value}})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], os.environ))
