"""Finds what Pulumi's history does not plainly tell of the config that a release ran."""

import json
import os
from contextlib import suppress
from dataclasses import replace

from tasklib.deploy.session import Session
from tasklib.errors import UsageError
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.config import is_secret, plain_parts
from tasklib.releases.history import Release, find_objects


def read_committed_file(session: Session, release: Release) -> StackFile:
    """Returns the stack file of the release's commit. It is empty if git cannot give that."""
    file, repository = session.config.read(), session.releases.repository
    name = os.path.relpath(file.path, session.target.project.directory)
    is_here = release.commit and repository.obtain(release.commit)
    return replace(file, text=(is_here and repository.ask("show", f"{release.commit}:./{name}")) or "")


def with_plain_parts(session: Session, release: Release) -> Release:
    """History hides all of an object that holds a secret. This gives the release the rest of each."""
    hidden = [key for key, value in release.config.items() if is_secret(value)]
    if not hidden:
        return release
    configs = [session.config.find().config]
    with suppress(UsageError):  # The file may have been broken in that commit.
        configs.append(read_committed_file(session, release).config)
    versions = {key: [each[key] for each in configs if key in each] for key in hidden}
    if all(is_secret(each) for key in hidden for each in versions[key]):
        return release
    # To decrypt history Pulumi takes the key from the stack file, and writes a new one if that has none.
    pulumi = session.setup.open_stand_in(session.encryption.read_keyed_file().key)
    listed = pulumi.ask("stack", "history", "--json", "--page-size=0", "--show-secrets")
    decrypted = find_objects(json.loads(listed), release)
    opened = {key: plain_parts(decrypted[key], versions[key]) for key in hidden if key in decrypted}
    return replace(release, config={**release.config, **opened})
