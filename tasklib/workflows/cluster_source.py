"""From a stage's cluster in stacks.yaml to the place where the user's access to it is kept."""

from typing import TYPE_CHECKING

from tasklib import sandbox
from tasklib.access import sources
from tasklib.access.sources import KubeconfigFiles, Source, StackOutput
from tasklib.config.stack import Cluster, FromStack
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.stack_file import StackFile
from tasklib.runtime import Runtime
from tasklib.workflows import pulumi_secrets
from tasklib.workflows.target import PASSPHRASE, locate

if TYPE_CHECKING:
    from tasklib.workflows.session import Session


def source_for(session: "Session") -> Source:
    cluster, box = session.stack.cluster, session.target.sandbox
    assert cluster is not None
    if box:
        return KubeconfigFiles((box.kubeconfig,), box.context)
    if cluster.from_stack:
        return _stack_output(cluster, cluster.from_stack, session.runtime)
    return sources.choose(cluster, session.environ, spans_clusters=session.options.spans_clusters)


def _stack_output(cluster: Cluster, origin: FromStack, runtime: Runtime) -> StackOutput:
    upstream = locate(origin.stack, runtime)
    if upstream.sandbox:
        sandbox.start(upstream.sandbox.name, runtime)
    environ = upstream.environ(runtime)
    settings = {name: value for name, value in upstream.settings(runtime).items() if name != "PATH"}
    keys = {}
    if not upstream.backend.self_managed:
        keys[pulumi_secrets.ACCESS_TOKEN] = pulumi_secrets.token_key(upstream)
    encryption = StackFile.read(upstream.project, upstream.stack.stage).settings
    if encryption.get("encryptionsalt") == pulumi_secrets.OPEN_SALT:
        settings[PASSPHRASE] = ""
    elif pulumi_secrets.uses_passphrase(upstream, encryption):
        stored = None if PASSPHRASE in environ else pulumi_secrets.stored_passphrase(upstream, environ)
        keys[PASSPHRASE] = stored[0] if stored else pulumi_secrets.passphrase_key(upstream)
    return StackOutput(
        stack=upstream.name,
        directory=upstream.project.directory,
        backend=settings.pop("PULUMI_BACKEND_URL", None),
        output=origin.output,
        context=cluster.context,
        pulumi=find_pulumi(environ),
        env=settings,
        secret_keys=keys,
    )
