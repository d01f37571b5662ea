"""From a stage's cluster in stacks.yaml to the place where the user's access to it is kept."""

from typing import TYPE_CHECKING

from tasklib import sandbox
from tasklib.access import sources
from tasklib.access.contexts import Context
from tasklib.access.sources import KubeconfigFiles, Source, StackOutput
from tasklib.config.stack import Cluster, FromStack
from tasklib.errors import AccessError
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.stack_file import StackFile
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.workflows import pulumi_secrets
from tasklib.workflows.target import locate

if TYPE_CHECKING:
    from tasklib.workflows.session import Session

#: The source has fields of its own for these.
NOT_KEPT = ("PATH", "PULUMI_BACKEND_URL")


def open_for(session: "Session", source: Source) -> Context:
    cluster = session.stack.cluster
    if not (cluster and cluster.from_stack):
        return _open_with_login_hint(session, source)
    # The output is read with its own stack's `env:`, and then used with this one's.
    upstream = locate(cluster.from_stack.stack, session.runtime)
    read = sources.open_source(source, upstream.environ(session.runtime))
    return Context(read.name, read.namespace, read.cluster_entry, read.user_entry, session.environ)


def source_for(session: "Session") -> Source:
    cluster, box = session.stack.cluster, session.target.sandbox
    assert cluster is not None
    if box:
        return KubeconfigFiles((box.kubeconfig,), box.context)
    if cluster.from_stack:
        return _stack_output(cluster, cluster.from_stack, session.runtime)
    return sources.choose(cluster, session.environ, spans_clusters=session.options.spans_clusters)


def _open_with_login_hint(session: "Session", source: Source) -> Context:
    try:
        return sources.open_source(source, session.environ)
    except AccessError as error:
        if session.stack.cluster and session.stack.cluster.login:
            error.hint = f"{error.hint} To log in: inv onboard {session.stack.stage}"
        raise


def _stack_output(cluster: Cluster, origin: FromStack, runtime: Runtime) -> StackOutput:
    upstream = locate(origin.stack, runtime)
    if upstream.sandbox:
        sandbox.start(upstream.sandbox.name, runtime)
    environ = upstream.environ(runtime)
    settings = {name: value for name, value in upstream.settings(runtime).items() if name not in NOT_KEPT}
    if PASSPHRASE_FILE not in upstream.stack.env:
        settings.pop(PASSPHRASE_FILE, None)  # an inherited one is not that stack's own
    keys = {}
    if not upstream.backend.self_managed:
        keys[ACCESS_TOKEN] = [pulumi_secrets.token_key(upstream)]
    encryption = StackFile.read(upstream.project, upstream.stack.stage).settings
    if encryption.get("encryptionsalt") == pulumi_secrets.OPEN_SALT:
        settings[PASSPHRASE] = ""
    elif pulumi_secrets.uses_passphrase(upstream, encryption):
        keys[PASSPHRASE] = pulumi_secrets.passphrase_keys(upstream)
    return StackOutput(
        stack=upstream.name,
        directory=upstream.project.directory,
        backend=upstream.backend.url,
        output=origin.output,
        context=cluster.context,
        pulumi=find_pulumi(environ),
        env=settings,
        secret_keys=keys,
    )
