"""Says which fields a change touches, each with its old and its new value. No secret is among those."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from tasklib.events import ChangedField
from tasklib.pulumi.changes import Change
from tasklib.pulumi.state import unwrap
from tasklib.pulumi.urn import kind_of
from tasklib.redaction import HIDDEN, texts_in

#: Pulumi's stand-in for a value that only the update will produce.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
LONGEST_VALUE = 100
#: A long value is shown from this many characters before the first that differs.
CONTEXT = 20

PATH_PART = re.compile(r'\[(\d+)\]|\["((?:[^"\\]|\\.)*)"\]|([^.\[]+)')
BARE_KEY = re.compile(r"[\w-]+")
#: Text under such a name is hidden even if the program has not marked it as secret.
CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|token|secret|kubeconfig|(private|api|secret|access).?key)$", re.IGNORECASE
)
LOGIN = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
SECRET_CONTENT = {"stringData", "kubectl.kubernetes.io/last-applied-configuration"}
COUNTS = ("replicas", "replicaCount", "minReplicas", "maxReplicas")
IMAGE_PARTS = ("registry", "repository", "tag", "digest")
#: The keys under these are the user's own, so one that is called `image` may hold anything.
FREE_FORM = {"data", "binaryData", "stringData", "annotations", "labels", "tags", "env"}


class ItemName(str):
    """Stands in a path for the item of a list that has this `name`."""


FieldPath = tuple[str | int, ...]
#: A path, with the old and the new value. None stands for a field that is not there.
Difference = tuple[FieldPath, Any, Any]
SecretTest = Callable[[str], bool]


def find_changed_fields(change: Change, holds_secret: SecretTest) -> list[ChangedField]:
    """Lists the fields that change. A new resource has only its public ones, and a deleted one has none.

    A component has none either. Its children show what it changes, and its inputs may be a Secret's YAML.
    """
    if not change.new.get("custom"):
        return []
    old, new = (unwrap(side.get("inputs") or {}, reveal=False) for side in (change.old, change.new))
    if change.old:
        found = [*_compare((), old, new), *_find_unseen(change, old, new)]
    else:
        found = [difference for difference in _compare((), None, new) if _is_public(difference[0])]
    is_secret = kind_of(change.urn) in ("Secret", "SecretPatch")
    return [
        field
        for difference in found
        for field in _describe(difference, holds_secret, hidden=is_secret and difference[0][:1] == ("data",))
    ]


def find_changed_outputs(stack: Change, holds_secret: SecretTest) -> list[ChangedField]:
    old, new = (unwrap(side.get("outputs") or {}, reveal=False) for side in (stack.old, stack.new))
    found = _compare((), old, new)
    return [field for difference in found for field in _describe(difference, holds_secret, is_output=True)]


def _compare(path: FieldPath, old: Any, new: Any) -> Iterator[Difference]:
    """Yields what differs. Items are matched by name, so that a new variable does not shift the others."""
    if old == new and type(old) is type(new):
        return
    before, after = _parts_of(old), _parts_of(new)
    if before is None or after is None or not (before or after) or (old and new and not _match(old, new)):
        yield path, old, new
        return
    for key in dict.fromkeys([*before, *after]):
        if not str(key).startswith("__"):
            yield from _compare((*path, key), before.get(key), after.get(key))
    if isinstance(old, list) and isinstance(new, list):
        was, now = [key for key in before if key in after], [key for key in after if key in before]
        if was != now:
            yield path, f"in the order {', '.join(map(str, was))}", f"in the order {', '.join(map(str, now))}"


def _parts_of(value: Any) -> dict[Any, Any] | None:
    """Gives a value's parts by key, or None if it is compared as a whole, as a list of words is."""
    if value is None or value == []:
        return {}
    if isinstance(value, Mapping):
        return dict(value)
    if not (isinstance(value, list) and all(isinstance(item, Mapping) for item in value)):
        return None
    if not _has_names(value):
        return dict(enumerate(value))
    return {ItemName(item["name"]): {key: item[key] for key in item if key != "name"} for item in value}


def _has_names(items: list[Any]) -> bool:
    names = {item["name"] for item in items if isinstance(item.get("name"), str)}
    return len(names - {HIDDEN, UNKNOWN}) == len(items)


def _match(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return _has_names(old) == _has_names(new)
    return isinstance(old, Mapping) and isinstance(new, Mapping)


def _find_unseen(change: Change, old: Any, new: Any) -> Iterator[Difference]:
    """Yields what the provider names and the inputs do not show: a secret, or what differs from the cloud."""
    for reported in change.fields:
        path = tuple(
            int(index) if index else bare or quoted.replace('\\"', '"')
            for index, quoted, bare in PATH_PART.findall(reported)
        )
        if (wanted := _look_up(new, path)) == _look_up(old, path):
            actual = _look_up(unwrap(change.old.get("outputs"), reveal=False), path)
            is_known = actual is not None and isinstance(wanted, str | int | float)
            yield path, actual if is_known else wanted, wanted


def _look_up(value: Any, path: FieldPath) -> Any:
    for key in path:
        if isinstance(value, Mapping):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        elif value not in (HIDDEN, UNKNOWN):
            return None
    return value


def _describe(
    difference: Difference, holds_secret: SecretTest, *, hidden: bool = False, is_output: bool = False
) -> Iterator[ChangedField]:
    """Yields the rows to show. A secret hides both values, since the other may be the same, unmarked."""
    path, old, new = difference
    spelled, is_public = _spell(path), _is_public(path) and not is_output
    hidden = hidden or _has_credential(path, [old, new])
    # An image is in the same list as a secret variable, and so may be known as a secret without being one.
    if hidden or (not is_public and any(map(holds_secret, texts_in([old, new])))):
        old, new = (None if value is None else HIDDEN for value in (old, new))
        yield {"path": spelled, "old": old, "new": new, "public": True}
    elif old == new and type(old) is type(new):
        yield {"path": spelled, "public": True}
    elif isinstance(old, str) and isinstance(new, str) and "\n" in old and "\n" in new:
        for number, before, after in _changed_lines(old, new):
            yield _with_values(f"{spelled}, line {number}", before, after, is_public=False)
    else:
        is_plain = not any(isinstance(value, Mapping | list) for value in (old, new))
        yield _with_values(spelled, old, new, is_public=is_public and is_plain)


def _has_credential(path: FieldPath, value: Any) -> bool:
    if isinstance(value, Mapping):
        named = (*path, str(value["name"])) if "name" in value else path
        return any(_has_credential((*named, key), item) for key, item in value.items())
    if isinstance(value, list):
        return any(_has_credential(path, item) for item in value)
    names = path[-2:] if path[-1:] == ("value",) else path[-1:]
    return isinstance(value, str) and bool(
        HIDDEN in value
        or LOGIN.search(value)
        or SECRET_CONTENT.intersection(path)
        or any(CREDENTIAL.search(str(name)) for name in names)
    )


def _changed_lines(old: str, new: str) -> Iterator[tuple[int, str | None, str | None]]:
    before, after = old.split("\n"), new.split("\n")
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        gone, come = before[start:end], after[new_start:new_end]
        if tag != "equal":
            yield new_start + 1, "\n".join(gone) if gone else None, "\n".join(come) if come else None


def _with_values(path: str, old: Any, new: Any, *, is_public: bool) -> ChangedField:
    before, after = _as_text(old), _as_text(new)
    longest = LONGEST_VALUE * (3 if is_public else 1)  # An image's digest is long, and its name matters.
    is_long = max(len(before or ""), len(after or "")) > longest
    pairs = zip(before or "", after or "", strict=False)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    start = max(same - CONTEXT, 0) if is_long else 0

    def clipped(text: str | None) -> str | None:
        if text is None:
            return None
        end = start + longest
        return ("…" if start else "") + text[start:end] + ("…" if text[end:] else "")

    return {"path": path, "old": clipped(before), "new": clipped(after), "public": is_public}


def _as_text(value: Any) -> str | None:
    """Spells a value. Text is quoted only where it could be taken for something else, such as a number."""
    if value is None:
        return None
    is_word = isinstance(value, str) and re.fullmatch(r"[\w/][^\s\"]*", value)
    if not is_word or re.fullmatch(r"[\d.]+|true|false|null", value):
        value = json.dumps(value, ensure_ascii=False)
    return str(value).replace(f'"{UNKNOWN}"', UNKNOWN).replace(UNKNOWN, "(known after the update)")


def _spell(path: FieldPath) -> str:
    def spelled(key: str | int) -> str:
        if isinstance(key, int | ItemName):
            return f"[{key}]"
        return f".{key}" if BARE_KEY.fullmatch(key) else f"[{json.dumps(key, ensure_ascii=False)}]"

    return "".join(map(spelled, path)).removeprefix(".")


def _is_public(path: FieldPath) -> bool:
    """Whether the field is an image, a number of replicas, or a request or limit."""
    keys = [key for key in path if not isinstance(key, int | ItemName)]
    if not keys or FREE_FORM.intersection(keys):
        return False
    return (
        keys[-1] in ("image", *COUNTS)
        or (keys[-2:-1] == ["image"] and keys[-1] in IMAGE_PARTS)
        or keys[-3:-1] in (["resources", "requests"], ["resources", "limits"])
    )
