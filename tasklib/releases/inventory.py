"""Sums up what a release has deployed, so that two releases, or a release and a preview, can be compared.

Pulumi's event log hides secrets, so none reaches a digest. A program may still turn one into plain text. So
each digest is salted, and the salt is only in Pulumi's history, which readers of the cluster do not have.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

from tasklib.files import hashed_name
from tasklib.pulumi.changes import Change, ChangeSet
from tasklib.pulumi.state import inputs_of, metadata_of, unwrap
from tasklib.pulumi.urn import kind_of, label_of, name_of
from tasklib.redaction import HIDDEN

#: A preview has this in place of a value that only the update will know.
UNKNOWN_VALUE = re.compile(r"04da6b54-80e4-46f7-96ec-b56ff0331ba9|1c4a061d-8072-4f0a-a4cb-0ff528b18fe7")
UNKNOWN = "?"
#: This is the digest of a resource that a release has deleted.
ABSENT = "-"
WORD = re.compile(r"[\w-]+")
READ_BY_PODS = ("ConfigMap", "Secret")
RUNNING = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "Release")
LENGTH = 10
LARGEST_UNPACKED = 16_000_000


class Ingredients(NamedTuple):
    """What went into a run. It stands in for the inputs that the event log hides."""

    salt: str
    #: These are digests of the program's files, of those that are not prose, and of the config.
    files: str | None
    code: str | None
    config: str
    #: Maps each config key that holds a secret to its ciphertexts.
    secrets: Mapping[str, object]
    #: The program lies in this folder, which is another for each checkout.
    folder: str


@dataclass(frozen=True)
class Inventory:
    #: Each resource has a digest of its inputs. If some are hidden, a dot and a digest of the source follow.
    resources: Mapping[str, str] = field(default_factory=dict)
    #: Each secret of the config has a digest of its ciphertext.
    secrets: Mapping[str, str] = field(default_factory=dict)
    #: This digest is equal for two releases that have deployed the same.
    contents: str = ""
    #: These resources were not ready.
    failing: Sequence[str] = ()
    #: This is a digest of the code and the config.
    source: str = ""
    #: It is of the release with this number, which has no entry of its own in the record.
    number: int = 0

    def compare(self, found: "Inventory") -> tuple[list[str], list[str], list[str]]:
        """Lists the resources that the other lacks, that it adds, and whose visible inputs surely differ."""
        ours, theirs = (
            {key: _visible(digest) for key, digest in side.resources.items()} for side in (self, found)
        )
        changed = [key for key in ours if key in theirs and len({ours[key], theirs[key]} - {UNKNOWN}) == 2]
        return sorted(ours.keys() - theirs.keys()), sorted(theirs.keys() - ours.keys()), changed

    def list_changed_secrets(self, now: "Inventory") -> list[str]:
        return sorted(key for key, digest in self.secrets.items() if digest not in now.secrets.values())

    def without(self, restored: "Inventory", changes: ChangeSet) -> Self:
        """Gives what going back to the other takes away. Only the changes tell that of hidden inputs."""
        ours, changing = dict.fromkeys(restored.resources, ABSENT) | dict(self.resources), _list_keys(changes)
        taken = {
            key: digest
            for key, digest in ours.items()
            if digest != restored.digest_of(key)
            and (key in changing or _visible(digest) != _visible(restored.digest_of(key)))
        }
        return replace(self, resources=taken, secrets={})

    def digest_of(self, key: str) -> str:
        return self.resources.get(key, ABSENT)

    def list_alike(self, other: "Inventory") -> set[str]:
        """Lists our resources that the other has too, with the same inputs. Unknown ones go by the source."""

        def is_alike(ours: str, theirs: str) -> bool:
            is_known = UNKNOWN not in (_visible(ours), _visible(theirs))
            return ours == theirs if is_known else self.source == other.source

        return {key for key, digest in self.resources.items() if is_alike(digest, other.digest_of(key))}

    def list_returning(self, planned: "Inventory", changes: ChangeSet) -> list[str]:
        """Lists what an update would bring back of what was taken away, unless it looks like a fix.

        A fix changes only what was at fault, so the innocent rest of the release may come back with it.
        """
        back = self.list_alike(planned)
        workloads = {key for key in self.resources if kind_of(_as_urn(key)) in RUNNING}
        failing = self.resources.keys() & self.failing
        # Without a failure to point at the culprit, the workloads are the suspects.
        deciding = workloads if workloads and not failing else self.resources.keys()
        if not (deciding <= back or back & failing & workloads):
            return []
        return sorted(back & _list_keys(changes))

    def pack(self) -> str:
        return base64.b64encode(zlib.compress(json.dumps(asdict(self)).encode())).decode()

    @classmethod
    def unpack(cls, packed: str | None) -> Self | None:
        """Reads a packed inventory. Is None for one that is missing or damaged."""
        try:
            found = json.loads(
                zlib.decompressobj().decompress(base64.b64decode(packed or ""), LARGEST_UNPACKED)
            )
            resources, secrets = (
                {str(key): str(digest) for key, digest in found[part].items()}
                for part in ("resources", "secrets")
            )
            failing = [str(key) for key in found["failing"]]
            source, number = str(found.get("source", "")), int(found.get("number", 0))
            return cls(resources, secrets, str(found["contents"]), failing, source, number)
        except (ValueError, zlib.error, LookupError, TypeError, AttributeError, OverflowError):
            return None


def take_inventory(changes: ChangeSet, source: Ingredients) -> Inventory:
    """Sums up the steps of a preview or of an update. Both give the same for the same program."""

    def digest(*parts: object) -> str:
        return hashed_name(source.salt, *parts)[:LENGTH]

    deployed = [change for change in changes.by_urn.values() if _is_deployed(change)]
    generated = {name: name_of(change.urn) for change in deployed for name in _list_generated_names(change)}

    def as_text(value: object) -> str:
        text = json.dumps(unwrap(value, reveal=False), sort_keys=True).replace(
            json.dumps(source.folder)[1:-1], ""
        )
        return WORD.sub(lambda word: generated.get(word[0], word[0]), text)

    texts = {change.urn: as_text(change.new.get("inputs")) for change in deployed}
    # A workload runs with what it reads, so a ConfigMap or Secret that it names counts as a part of it.
    readable = {
        urn: as_text(metadata_of(changes.by_urn[urn].new).get("name"))
        for urn in texts
        if kind_of(urn) in READ_BY_PODS
    }
    resources = {}
    for urn, text in texts.items():
        quoted = set(re.findall(r'"[^"]*"', text)) if kind_of(urn) in RUNNING else set()
        parts = [urn, *sorted(other for other, name in readable.items() if name in quoted)]
        whole = "".join(texts[part] for part in parts)
        found = UNKNOWN if UNKNOWN_VALUE.search(whole) else digest(whole)
        if hidden := {kind_of(part) for part in parts if HIDDEN in texts[part]}:
            found += f".{digest(source.config, None if hidden == {'Secret'} else source.code)}"
        resources[key_of(urn)] = found
    is_blind = any(HIDDEN in text for text in texts.values())
    secrets = {key: digest(value) for key, value in source.secrets.items()}
    contents = digest(resources, secrets, as_text(changes.outputs("new")), is_blind and source.files)
    return Inventory(resources, secrets, contents, source=digest(source.config, source.code))


def as_before(changes: ChangeSet) -> ChangeSet:
    """Gives the steps that would leave everything as it was before these changes."""
    steps = (Change(urn, "same", step.old, step.old) for urn, step in changes.by_urn.items() if step.old)
    return ChangeSet({step.urn: step for step in steps})


def key_of(urn: str) -> str:
    """Gives the URN without the stack and the project, which a rename changes."""
    return urn.split("::", 2)[2]


def label_of_key(key: str) -> str:
    return label_of(_as_urn(key))


def _as_urn(key: str) -> str:
    return f"::::{key}"


def _visible(digest: str) -> str:
    return digest.partition(".")[0]


def _list_keys(changes: ChangeSet) -> set[str]:
    return {key_of(change.urn) for change in changes.changing}


def _is_deployed(change: Change) -> bool:
    is_provider = change.new.get("type", "").startswith("pulumi:")
    return bool(change.new.get("custom")) and change.op not in ("read", "delete") and not is_provider


def _list_generated_names(change: Change) -> Iterator[str]:
    """Yields the names that the provider made from the resource's own and some random digits."""
    pattern = re.escape(name_of(change.urn)) + "-?[0-9a-f]{7,8}"
    for value in (metadata_of(change.new).get("name"), *inputs_of(change.new).values()):
        if isinstance(value, str) and re.fullmatch(pattern, value):
            yield value
