"""Deploy, inspect and configure one stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tasklib.errors import UsageError
from tasklib.tasks import deferred
from tasklib.tasks.surface import ENGINE, READINESS, RELEASE, REPORTS, SELECTORS, STACK, task

if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.tasks.invocation import Invocation

#: Every task that deploys one stack takes these.
DEPLOY = ("refresh", "preview", "skip-preview", *READINESS, "confirm", "yes", *ENGINE)


@task("pulumi.up", STACK, ["replace", *SELECTORS, "plan", "verify", *RELEASE, *DEPLOY])
def up(call: Invocation) -> Result:
    """Deploy a stack, and succeed only if it works.

    Arguments after -- go to Pulumi.
    """
    return call.on_stack()


@task(
    "pulumi.diff",
    STACK,
    ["replace", *SELECTORS, "refresh", "exit-code", "strict", "save-plan", *ENGINE],
    aliases=["preview"],
)
def diff(call: Invocation) -> Result:
    """Show what an update would change."""
    return call.on_stack()


@task("pulumi.destroy", STACK, [*SELECTORS, "refresh", "remove", "timeout", "yes", "confirm", *ENGINE])
def destroy(call: Invocation) -> Result:
    """Delete a stack's resources, and check that they are gone."""
    return call.on_stack()


@task("pulumi.refresh", STACK, [*SELECTORS, "confirm", "yes", *ENGINE])
def refresh(call: Invocation) -> Result:
    """Write what the cluster holds into the stack's state."""
    return call.on_stack()


@task("pulumi.drift", STACK, [*SELECTORS, *ENGINE])
def drift(call: Invocation) -> Result:
    """Name what changed outside Pulumi, and exit 6 if anything did. Writes nothing."""
    return call.on_stack()


@task("pulumi.verify", STACK, [*READINESS, "verbose", *REPORTS, "json"])
def verify(call: Invocation) -> Result:
    """Check that what a stack deployed is ready."""
    return call.on_stack()


@task("pulumi.history", STACK, ["all", "json"])
def history(call: Invocation) -> Result:
    """List the stack's releases, newest first."""
    call.answer = lambda result: deferred.answers.history(result, whole=call["all"])
    return call.on_stack()


@task("pulumi.rollback", STACK, ["to", "config-only", "rerun-jobs", "target", "exclude", "replace", *DEPLOY])
def rollback(call: Invocation) -> Result:
    """Deploy the last ready release before the current one again."""
    return call.on_stack()


@task(
    "pulumi.promote",
    ("project", "source", "stage"),
    ["verify", "rollback-on-failure", *DEPLOY],
    {"source": (None, "The stage that runs the version."), "stage": (None, "The stage to deploy it to.")},
)
def promote(call: Invocation) -> Result:
    """Deploy the version that is ready at one stage to another."""
    return call.on_stack(source=call.load_workspace().resolve(call["project"], call["source"]))


@task("pulumi.compare", (*STACK, "other"), ["json"], {"other": (None, "The stage to compare it with.")})
def compare(call: Invocation) -> Result:
    """Show how two stages differ in config and commits."""
    call.answer = deferred.answers.comparison
    return call.on_stack(other=call.load_workspace().resolve(call["project"], call["other"]))


@task("pulumi.name", STACK, ["json"])
def name(call: Invocation) -> Result:
    """Print the stack's qualified name."""
    call.answer = deferred.answers.name
    return call.on_stack()


@task("pulumi.urns", STACK, ["json"], {"match": (None, "List only the resources of this selector.")})
def urns(call: Invocation) -> Result:
    """List the stack's resources: the shortest selector, the live name and the URN."""
    call.answer = deferred.answers.urns
    return call.on_stack(match=call["match"])


@task(
    "pulumi.output",
    STACK,
    ["json"],
    {"key": (None, "Print only this output, bare."), "show-secrets": (False, "Decrypt secret outputs.")},
)
def output(call: Invocation) -> Result:
    """Print the stack's outputs."""
    call.answer = deferred.answers.outputs
    return call.on_stack(key=call["key"], show_secrets=call["show_secrets"])


@task(
    "pulumi.set",
    (*STACK, "key", "value"),
    ["confirm", "allow", "json"],
    {
        "key": (None, """Like replicas, aws:region, db.port or 'labels["prometheus.io/port"]'."""),
        "value": (None, "- reads standard input. Leave it out with --secret."),
        "type": ("string", "string, int, float, bool or json."),
        "secret": (False, "Encrypt the value, which comes from standard input or a prompt."),
    },
)
def set_value(call: Invocation) -> Result:
    """Write one value into the stack file."""
    value = call["value"]
    if call["secret"] and value not in (None, "-"):
        raise UsageError(
            "A secret on the command line ends up in shell history and the process list.",
            "Leave the value out: pipe it to standard input, or type it at the prompt.",
        )
    if value in (None, "-"):
        value = call.piped_text()
        if value is None and not (call["secret"] or call.runtime.dry):
            raise UsageError("The value - means standard input, and nothing is piped to it.")
    return call.on_stack(key=call["key"], value=value, type=call["type"], secret=call["secret"])


@task(
    "pulumi.bump",
    STACK,
    ["confirm", "json"],
    {
        "version": (None, "The version to write; otherwise what `git describe` says."),
        "key": (None, "The config key; otherwise the stack's `version_key`."),
    },
)
def bump(call: Invocation) -> Result:
    """Write the image version into the stack file."""
    return call.on_stack(version=call["version"], key=call["key"])


@task(
    "pulumi.set-kubeconfig",
    STACK,
    ["yes", "confirm", "allow", "json"],
    {"undo": (False, "Put back the stack file and state from before the last move.")},
)
def set_kubeconfig(call: Invocation) -> Result:
    """Move a stack to the portable kubeconfig value, replacing nothing."""
    return call.on_stack(undo=call["undo"])


@task(
    "pulumi.login",
    STACK,
    ["json"],
    {
        "passphrase": (False, "Store the passphrase, where the backend would also take an access token."),
        "all-stacks": (False, "Store one passphrase for every stack of this backend."),
        "forget": (False, "Remove the entry instead."),
    },
)
def login(call: Invocation) -> Result:
    """Store the passphrase or access token in the keyring, from a prompt or standard input."""
    secret = None if call["forget"] else call.piped_text()
    return call.on_stack(
        secret=secret, **{flag: call[flag] for flag in ("passphrase", "all_stacks", "forget")}
    )


@task("pulumi.unlock", STACK, ["yes", "confirm", "json"])
def unlock(call: Invocation) -> Result:
    """Clear the lock of a run that died."""
    return call.on_stack()


@task("pulumi.run", STACK, ["config", "skip-preview", "confirm", "allow"])
def run(call: Invocation) -> Result:
    """Run the Pulumi command after -- in the stack's environment."""
    return call.on_stack()


@task("pulumi.watch", STACK, ["config", "skip-preview", "confirm", "allow"])
def watch(call: Invocation) -> Result:
    """Deploy and verify on every change to the program."""
    return call.on_stack()


@task("pulumi.install", STACK, ["json"])
def install(call: Invocation) -> Result:
    """Install the program's dependencies and plugins."""
    return call.on_stack()
