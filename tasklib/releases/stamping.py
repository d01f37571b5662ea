"""Makes the stamp of an update. It notes what Pulumi's history would not tell of it."""

import secrets
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from tasklib.pulumi.stack_file import KUBECONFIG_KEY, parse_key, qualify
from tasklib.releases.config import blanked, holds_secret, is_secret, plain_text, value_at
from tasklib.releases.history import Release, Stamp
from tasklib.releases.ledger import Releases
from tasklib.stack.config import StackConfig

#: The stamp is one argument of a command, and this leaves it well within what any system allows.
LONGEST_PLAIN_PARTS = 20_000


def make_stamp(
    releases: Releases,
    config: StackConfig,
    restores: Release | None,
    *,
    is_checked_out: bool,
    landmarks: Sequence[str],
) -> Stamp:
    revision = restores.stamp.revision if restores and is_checked_out else releases.read_revision()
    own, project = config.resolve().typed_config, releases.target.project.name
    imported = {qualify(key, project) for key in config.open_imports().config}
    return Stamp(
        id=uuid.uuid4().hex[:12],
        by=releases.find_actor(),
        revision=revision,
        restores=restores.key if restores else None,
        config=config.digest(),
        salt=releases.find_stamp().salt or secrets.token_hex(16),
        landmarks=landmarks,
        plain_parts=_find_plain_parts(own, imported),
        imported=sorted(imported - own.keys()),
        unsaved=[] if restores or not revision.commit else _list_unsaved(releases, config),
        is_bare=not config.find().config.keys() - {KUBECONFIG_KEY},
    )


def _find_plain_parts(own: Mapping[str, Any], imported: set[str]) -> dict[str, Any]:
    """Gives the stack's own part of each object that holds a secret, or that ESC adds to."""
    objects = {
        key: value for key, value in own.items() if isinstance(value, Mapping | list) and not is_secret(value)
    }
    parts = {key: blanked(value) for key, value in objects.items() if holds_secret(value) or key in imported}
    return parts if len(str(parts)) <= LONGEST_PLAIN_PARTS else {}


def _list_unsaved(releases: Releases, config: StackConfig) -> list[str]:
    """Lists the keys of a promotion that the stack file sets to something other than its committed value."""
    target, file, deployed = releases.target, config.read(), config.resolve().config
    paths = {
        key: parse_key(key, target.project.name) for key in (target.stack.version_key, *target.stack.promote)
    }
    # What comes from --config is meant for one run.
    from_file = {
        key: path
        for key, path in paths.items()
        if plain_text(value_at(file.config, path)) and value_at(file.config, path) == value_at(deployed, path)
    }
    if not from_file or target.stack.config_from:
        return []
    committed = releases.read_committed(file, "HEAD").config
    return [
        key for key, path in from_file.items() if value_at(committed, path) != value_at(file.config, path)
    ]
