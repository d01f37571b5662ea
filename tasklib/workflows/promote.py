"""`pulumi.promote` deploys to one stage the version that is running and ready at another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tasklib.config.stack import Stack
from tasklib.deploy.questions import question_for
from tasklib.deploy.records import read_releases
from tasklib.deploy.request import resolve
from tasklib.deploy.session import Session
from tasklib.errors import NotReady, Refused, UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.guards.interface import DEPLOY
from tasklib.helm import manifests
from tasklib.options import Options
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.stack_file import KeyPath, parse_key, qualify, spell_key
from tasklib.readiness.cache import USUAL_SETTLE
from tasklib.releases.config import holds_secret, leaves, plain_text, value_at
from tasklib.releases.history import Release
from tasklib.releases.program import Revision
from tasklib.releases.record import Record
from tasklib.results import PromoteResult, Result
from tasklib.runtime import Action, Runtime
from tasklib.stack.config import PLACEMENT_KEYS, StackConfig
from tasklib.stack.connection import Connection
from tasklib.stack.target import Target
from tasklib.workflows.up import deploying
from tasklib.workflows.verify import verify

#: Beyond the time that a new pod must stay ready, the source gets this many seconds to show that it is.
GRACE = 3.0
OWN_SECRETS = "Each stage keeps its own secrets. Promote only plain keys, like `db.host` in place of `db`."


def promote(session: Session, result: PromoteResult, source: Stack) -> None:
    target, stack, options, runtime = session.target, session.stack, session.options, session.runtime
    project = target.project.name
    if source.stage == stack.stage:
        raise UsageError(
            f"Both stages are {stack.stage}.", "Name the stage that runs the version, then the next."
        )
    keys = map_keys(target, session.config, source)
    request = resolve(
        target, options, "up", "up", DEPLOY, question_for(target, options, runtime, "Apply this?")
    )

    def run() -> None:
        if session.config.fetch_stored():
            raise UsageError(
                f"The backend keeps the config of {target.name}, in place of a file.",
                "Set the version in the stack's ESC environment, and deploy it with `pulumi.up`.",
            )
        config = session.config.read().config
        if secret := [spell_key(key, project) for key in keys if holds_secret(value_at(config, key))]:
            raise UsageError(f"{stack.ref} has a secret in {first_few(secret)}.", OWN_SECRETS)
        result.source = source.stage
        checking = replace(options, spans_clusters=source.cluster != stack.cluster)
        release, values = read_ready_values(source, keys, checking, runtime)
        result.promoted = {spell_key(key, project): value for key, value in values.items()}
        listed = ", ".join(f"{key} {plain_text(value)}" for key, value in result.promoted.items())
        runtime.emit(Note(f"Promoting {listed} from release {release.number} of {source.ref}."))
        promoting = session.derive(target, options, lambda file: file.with_values(values))
        for warning in _compare(
            target, session.releases.read_revision(), promoting.config.resolve().config, source, release
        ):
            runtime.emit(warning)
        runtime.carry_out(deploying(promoting, replace(request, promotes=release, promoted=values), result))

    def outline() -> list[Action]:
        copying = Action(f"copy {', '.join(spell_key(key, project) for key in keys)} from its last release")
        return [copying, deploying(session, replace(request, promoted=keys), result)]

    runtime.carry_out(Action(f"check that {source.ref} is ready", run, outline=outline))


def map_keys(target: Target, config: StackConfig, source: Stack) -> dict[KeyPath, KeyPath]:
    """Maps each key that a promotion writes to the source's key that it is copied from."""
    pairs = [(target.stack.version_key, source.version_key), *((key, key) for key in target.stack.promote)]
    return {config.file_key(ours): parse_key(theirs, target.project.name) for ours, theirs in pairs}


def read_ready_values(
    source: Stack, keys: Mapping[KeyPath, KeyPath], options: Options, runtime: Runtime
) -> tuple[Release, dict[KeyPath, Any]]:
    """Returns the source's last release and the values to copy, once those are known to run and be ready."""
    settle = USUAL_SETTLE if source.settle is None else source.settle
    timeout = max(options.timeout or 0, settle + GRACE)
    checking = Options(timeout=timeout, strict=options.strict, spans_clusters=options.spans_clusters)
    with Session(source, checking, runtime) as other:
        other.start_sandbox()
        releases, name = read_releases(other), other.target.name
        # After a failed update the old pods may be ready, though the version in the config never ran.
        if releases and not releases[-1].succeeded:
            raise Refused(f"The last update of {name} failed.", "Mend it or roll it back, then promote.")
        # Ready pods do not show that a smoke test has failed.
        if releases and releases[-1].verdict == "not-ready":
            hint = f"Mend it, or deploy it again with `{source.command('pulumi.up')}` if it works now."
            raise Refused(f"The last release of {name} is not ready, so nothing is promoted.", hint)
        try:
            verify(other, Result("verify"))
        except NotReady as error:
            hint = f"`{source.command('pulumi.verify')}` says why."
            raise Refused(f"{name} is not ready, so nothing is promoted. {error.message}", hint) from None
        if other.state.has_moved():
            raise Refused(f"{name} was updated while it was being checked.", "Promote once that has ended.")
        if not releases:
            raise Refused(f"Pulumi's history has no update of {name}.", "Deploy it first.")
        release = releases[-1]
        values = {ours: _value_of(other.target, release, theirs) for ours, theirs in keys.items()}
        if may_be_partial(releases, other.releases.read_record(), list(keys.values())):
            raise Refused(
                f"Release {release.number} of {name} may have been deployed only in part, as with --target, "
                "so its version may not be the one that runs.",
                f"Deploy all of it with `{source.command('pulumi.up')}`, then promote.",
            )
        for deployed, image in _find_replaced_images(other.state.named_objects(), other.connect):
            if any(isinstance(value, str) and value in image for value in values.values()):
                raise Refused(
                    f"{deployed.label} of {name} no longer runs {image}: something else has changed it.",
                    f"`{source.command('pulumi.drift')}` shows how. Deploy what should run, then promote.",
                )
    return release, values


def may_be_partial(releases: Sequence[Release], record: Record, keys: list[KeyPath]) -> bool:
    """Whether the keys may have got their values in an update that left some resources alone."""
    last = releases[-1]
    if last.verdict in (None, "ready") or last.stamp.restores or (record.last_run and record.last_run.inputs):
        return False
    for earlier in reversed(releases):
        values = [value_at(earlier.config, key) for key in keys]
        if holds_secret(values) or values != [value_at(last.config, key) for key in keys]:
            break
        if earlier.verdict == "ready":
            return False
    return True


def _find_replaced_images(
    objects: Sequence[DeployedObject], connect: Callable[[], Connection]
) -> Iterator[tuple[DeployedObject, str]]:
    """Yields each deployed image that its workload no longer has, as after `kubectl rollout undo`."""
    for deployed in objects:
        fields = manifests.leaves(deployed.recorded.get("spec"))
        if images := {path: str(value) for path, value in fields if path.endswith(".image")}:
            client = connect().client_for(deployed.provider)
            # A Job may be gone once it has ended.
            if (path := client.discovery.path_of(*deployed.address)) and (found := client.find(path)):
                live = dict(manifests.leaves(found.get("spec")))
                yield from ((deployed, image) for field, image in images.items() if live.get(field) != image)


def _value_of(target: Target, release: Release, key: KeyPath) -> Any:
    value, name = value_at(release.config, key), spell_key(key, target.project.name)
    if value is None:
        hint = "Check `version_key` and `promote:` in stacks.yaml."
        raise UsageError(f"{target.stack.ref} runs without {name}.", hint)
    if holds_secret(value):
        raise UsageError(f"{target.stack.ref} has a secret in {name}.", OWN_SECRETS)
    return value


def _compare(
    target: Target, ours: Revision, config: Mapping[str, Any], source: Stack, release: Release
) -> Iterator[Warn]:
    """Warns of what else the source ran with that this stage lacks."""
    theirs, project = release.stamp.revision, target.project
    is_same_commit = ours.commit == theirs.commit and not (ours.dirty or theirs.dirty)
    if not (ours.files == theirs.files if theirs.files else is_same_commit):
        ran = f" (commit {theirs.commit[:8]})" if theirs.commit else ""
        yield Warn(f"The program here differs from the one that {source.ref} ran{ran}.")
    given = {qualify(key, project.name) for key in (*project.config, *PLACEMENT_KEYS)}
    missing = [
        key for key, _ in leaves(release.config) if key[0] not in given and value_at(config, key) is None
    ]
    if lacking := [spell_key(key, project.name) for key in missing]:
        yield Warn(f"{target.stack.ref} lacks config that {source.ref} has: {first_few(lacking, 10)}.")
