"""Leads from a stage's cluster in stacks.yaml to the place where the user's access to it is kept."""

from tasklib import sandbox
from tasklib.access import sources
from tasklib.access.contexts import Context
from tasklib.access.sources import KubeconfigFiles, Source, StackOutput
from tasklib.config.stack import Cluster
from tasklib.errors import AccessError, UsageError
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.stack_file import StackFile
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.target import Target, credentials, locate

#: The source has fields of its own for these.
NOT_KEPT = ("PATH", "PULUMI_BACKEND_URL")


def open_source(target: Target, runtime: Runtime, *, spans_clusters: bool) -> tuple[Source, Context]:
    cluster, box, environ = target.stack.cluster, target.sandbox, target.environ
    if cluster is None:
        raise UsageError(
            f"{target.stack.project} has `cluster: none` at this stage.", "Give it a cluster in stacks.yaml."
        )
    source: Source
    if cluster.from_stack:
        upstream = locate(cluster.from_stack.stack, runtime)
        if upstream.sandbox:
            sandbox.start(upstream.sandbox.name, runtime)
        source = _stack_output(cluster, upstream, cluster.from_stack.output)
        # The output is read with its own stack's `env:`, and then used with this one's.
        read = sources.open_source(source, upstream.environ)
        return source, Context(read.name, read.namespace, read.cluster_entry, read.user_entry, environ)
    if box:
        source = KubeconfigFiles((box.kubeconfig,), box.context)
    else:
        source = sources.choose(cluster, environ, spans_clusters=spans_clusters)
    try:
        return source, sources.open_source(source, environ)
    except AccessError as error:
        if cluster.login:
            error.hint = f"{error.hint} To log in: inv onboard {target.stack.stage}"
        raise


def _stack_output(cluster: Cluster, upstream: Target, output: str) -> StackOutput:
    variables = {name: value for name, value in upstream.variables.items() if name not in NOT_KEPT}
    if PASSPHRASE_FILE not in upstream.stack.env:
        variables.pop(PASSPHRASE_FILE, None)  # An inherited file is not that stack's own.
    keys = {ACCESS_TOKEN: [key]} if (key := upstream.backend.token_key) else {}
    encryption = StackFile.read(upstream.project, upstream.stack.stage).settings
    if encryption.get("encryptionsalt") == credentials.OPEN_SALT:
        variables[PASSPHRASE] = ""
    elif credentials.uses_passphrase(upstream, encryption):
        keys[PASSPHRASE] = credentials.passphrase_keys(upstream)
    return StackOutput(
        stack=upstream.name,
        directory=upstream.project.directory,
        backend=upstream.backend.url,
        output=output,
        context=cluster.context,
        pulumi=find_pulumi(upstream.environ),
        env=variables,
        secret_keys=keys,
    )
