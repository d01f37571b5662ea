"""`pulumi.promote` deploys to one stage the version that is running and ready at another."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from tasklib.config.stack import Stack
from tasklib.deploy.questions import question_for
from tasklib.deploy.records import read_releases
from tasklib.deploy.release_config import with_plain_parts
from tasklib.deploy.session import Session
from tasklib.errors import NotReady, Refused, UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.helm import manifests
from tasklib.options import Options
from tasklib.pulumi.config_keys import KeyPath, parse_key, qualify
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.config import holds_secret, leaves, plain_text, spell_key, value_at
from tasklib.releases.history import Release
from tasklib.releases.record import Record
from tasklib.stack.config import PLACEMENT_KEYS
from tasklib.stack.state import StateStore
from tasklib.workflows.set_config import key_path
from tasklib.workflows.up import deploy
from tasklib.workflows.verify import verify

#: Beyond the time that a new pod must stay ready, the source gets this many seconds to show that it is.
GRACE = 3.0
OWN_SECRETS = "Each stage keeps its own secrets. Promote only plain keys, like `db.host` in place of `db`."


def promote(session: Session, result: Result, source: Stack) -> None:
    stack, runtime, project = session.stack, session.runtime, session.target.project.name
    if source.stage == stack.stage:
        raise UsageError(
            f"Both stages are {stack.stage}.", "Name the stage that runs the version, then the next."
        )
    # Maps each key here to the key that it is copied from.
    keys = {key_path(session, key): parse_key(key, project) for key in stack.promote}
    keys = {key_path(session, stack.version_key): parse_key(source.version_key, project), **keys}
    question = question_for(session.target, session.options, runtime, "Apply this?")
    names = ", ".join(spell_key(each, project) for each in keys)
    if runtime.would(f"check that {source.ref} is ready", f"copy {names} from its last release"):
        deploy(session, result, question)
        return
    if session.config.fetch_stored():
        raise UsageError(
            f"The backend keeps the config of {session.target.name}, in place of a file.",
            "Set the version in the stack's ESC environment, and deploy it with `pulumi.up`.",
        )
    config = session.config.read().config
    if secret := [spell_key(key, project) for key in keys if holds_secret(value_at(config, key))]:
        raise UsageError(f"{stack.ref} has a secret in {first_few(secret)}.", OWN_SECRETS)
    result.details["source"] = source.stage
    release = _find_ready_release(session, source, list(keys.values()))
    values = {key: value_at(release.config, theirs) for key, theirs in keys.items()}
    promoted = result.details["promoted"] = {spell_key(key, project): value for key, value in values.items()}
    listed = ", ".join(f"{key} {plain_text(value)}" for key, value in promoted.items())
    runtime.emit(Note(f"Promoting {listed} from release {release.number} of {source.ref}."))

    def with_values(file: StackFile) -> StackFile:
        return reduce(lambda edited, pair: edited.with_config(*pair), values.items(), file)

    def write() -> None:
        """Until now the values were only laid over the file, so a refusal has left it as it was."""
        file = with_values(session.config.read())
        file.save()
        result.details["file"] = str(file.path)
        runtime.emit(Note(f"Set {names} in {file.path.name}. Commit it, or the next deploy undoes this."))

    with Session(
        stack, session.options, runtime, StateStore(session.target, runtime), with_values
    ) as promoting:
        _warn_of_differences(promoting, source, release)
        deploy(promoting, result, question, prepare=write)


def _find_ready_release(session: Session, source: Stack, keys: list[KeyPath]) -> Release:
    """Returns the source's last release, once it is sure that its values for the keys run and are ready."""
    options = Options(
        timeout=source.settle + GRACE,
        strict=session.options.strict,
        spans_clusters=source.cluster != session.stack.cluster,
    )
    with Session(source, options, session.runtime) as other:
        other.start_sandbox()
        releases, name = read_releases(other), other.target.name
        # After a failed update the old pods may be ready, though the version in the config never ran.
        if releases and not releases[-1].succeeded:
            raise Refused(f"The last update of {name} failed.", "Mend it or roll it back, then promote.")
        try:
            verify(other, Result("verify"))
        except NotReady as error:
            hint = f"`{source.command('pulumi.verify')}` says why."
            raise Refused(f"{name} is not ready, so nothing is promoted. {error.message}", hint) from None
        if not releases:
            raise Refused(f"Pulumi's history has no update of {name}.", "Deploy it first.")
        is_hidden = any(holds_secret(value_at(releases[-1].config, key)) for key in keys)
        release = with_plain_parts(other, releases[-1]) if is_hidden else releases[-1]
        values = [_value_of(other, release, key) for key in keys]
        if may_be_partial(releases, other.releases.read_record(), keys):
            raise Refused(
                f"Release {release.number} of {name} may have been deployed only in part, as with --target, "
                "so its version may not be the one that runs.",
                f"Deploy all of it with `{source.command('pulumi.up')}`, then promote.",
            )
        for deployed, image in _find_replaced_images(other):
            if any(isinstance(value, str) and value in image for value in values):
                raise Refused(
                    f"{deployed.label} of {name} no longer runs {image}: something else has changed it.",
                    f"`{source.command('pulumi.drift')}` shows how. Deploy what should run, then promote.",
                )
    return release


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


def _find_replaced_images(session: Session) -> Iterator[tuple[DeployedObject, str]]:
    """After `kubectl rollout undo` a workload is ready, though not with the version that Pulumi deployed."""
    for each in session.state.named_objects():
        fields = manifests.leaves(each.recorded.get("spec"))
        if images := {path: str(value) for path, value in fields if path.endswith(".image")}:
            client = session.connect().client_for(each.provider)
            # A Job may be gone once it has ended.
            if (path := client.discovery.path_of(*each.address)) and (found := client.find(path)):
                live = dict(manifests.leaves(found.get("spec")))
                yield from ((each, image) for field, image in images.items() if live.get(field) != image)


def _value_of(session: Session, release: Release, key: KeyPath) -> Any:
    value, name = value_at(release.config, key), spell_key(key, session.target.project.name)
    if value is None:
        hint = "Check `version_key` and `promote:` in stacks.yaml."
        raise UsageError(f"{session.stack.ref} runs without {name}.", hint)
    if holds_secret(value):
        raise UsageError(f"{session.stack.ref} has a secret in {name}.", OWN_SECRETS)
    return value


def _warn_of_differences(session: Session, source: Stack, release: Release) -> None:
    ours, theirs, project = session.releases.read_revision(), release.stamp.revision, session.target.project
    if (
        ours.files != theirs.files
        if theirs.files
        else (ours.dirty or theirs.dirty or ours.commit != theirs.commit)
    ):
        ran = f" (commit {theirs.commit[:8]})" if theirs.commit else ""
        session.runtime.emit(Warn(f"The program here differs from the one that {source.ref} ran{ran}."))
    config = session.config.resolve().config
    given = {qualify(key, project.name) for key in (*project.config, *PLACEMENT_KEYS)}
    missing = (
        key for key, _ in leaves(release.config) if key[0] not in given and value_at(config, key) is None
    )
    if lacking := [spell_key(key, project.name) for key in missing]:
        session.runtime.emit(
            Warn(f"{session.stack.ref} lacks config that {source.ref} has: {first_few(lacking, 10)}.")
        )
