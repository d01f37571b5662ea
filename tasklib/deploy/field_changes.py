"""Says which fields a change touches, each with its old and its new value. No secret is among those."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from typing import Any

from tasklib.errors import counted
from tasklib.events import ChangedField
from tasklib.guards.preflight.outlook import UNKNOWN, list_managed_keys
from tasklib.kube.fields import FieldPath
from tasklib.pulumi.changes import Change
from tasklib.pulumi.state import unwrap
from tasklib.pulumi.urn import kind_of
from tasklib.redaction import HIDDEN, LONG

LONGEST_VALUE = 100
#: A long value is shown from this many characters before the first that differs.
CONTEXT = 20
#: A text of several lines, or a long list, shows this many of the parts that change.
MOST_LINES = 5

PATH_PART = re.compile(r'\[(\d+)\]|\["((?:[^"\\]|\\.)*)"\]|([^.\[]+)')
BARE_KEY = re.compile(r"[\w-]+")
#: Text under such a name is hidden even if the program has not marked it as secret.
CREDENTIAL_NAME = "(password|passwd|passphrase|token|secret|kubeconfig|(private|api|secret|access).?key)"
#: A chart's `existingSecret` is only the name of one.
CREDENTIAL = re.compile(rf"(?<!existing){CREDENTIAL_NAME}$", re.IGNORECASE)
#: A script, a file of settings or a command line gives a credential its value in one of these ways.
ASSIGNMENT = re.compile(
    rf"""{CREDENTIAL_NAME}(["']?\s*=|["']\s*:|:\s)\s*\S|(^|\s)--[\w-]*{CREDENTIAL_NAME}\s+\S""", re.IGNORECASE
)
#: In YAML, the value follows such a line: `password: |`, or `- name: DB_PASSWORD`.
OPENS_CREDENTIAL = re.compile(rf"""{CREDENTIAL_NAME}["']?(:\s*([|>][-+]?)?)?\s*$""", re.IGNORECASE)
#: No line is shown of a text that has a URL with a password, a private key, or a Secret's manifest.
CREDENTIAL_TEXT = re.compile(r"""://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY-----|\bkind["']?:\s*["']?Secret\b""")
SECRET_CONTENT = ("stringData", "kubectl.kubernetes.io/last-applied-configuration")
COUNTS = ("replicas", "replicaCount", "minReplicas", "maxReplicas")
IMAGE_PARTS = ("registry", "repository", "tag", "digest")
#: The keys under these are the user's own, so one that is called `image` may hold anything.
FREE_FORM = {"data", "binaryData", "stringData", "annotations", "labels", "tags", "env"}


class ItemName(str):
    """Stands in a path for the item of a list that has this `name`."""


class Sensitive(str):
    """A text that is compared like any other, but never shown."""


#: A path, with the old and the new value. None stands for a field that is not there.
Difference = tuple[FieldPath, Any, Any]
SecretTest = Callable[[str], bool]


def find_changed_fields(change: Change, holds_secret: SecretTest) -> list[ChangedField]:
    """Lists the changed inputs. A new resource has only its public ones listed, and a deleted one none.

    A component has none either. Its children show what it changes, and its inputs may be a Secret's YAML.
    """
    if not change.new.get("custom"):
        return []
    is_secret = kind_of(change.urn) in ("Secret", "SecretPatch")
    old, new = (_read(side, "inputs", is_secret) for side in (change.old, change.new))
    if change.old:
        found = [
            *_compare((), old, new),
            *_find_unseen(change, old, new, _read(change.old, "outputs", is_secret)),
        ]
    else:
        found = [difference for difference in _compare((), None, new) if _is_public(difference[0])]
    return [
        field
        for difference in found
        for field in _describe(difference, holds_secret, _is_public(difference[0]))
    ]


def find_changed_outputs(stack: Change, holds_secret: SecretTest) -> list[ChangedField]:
    found = _compare((), _read(stack.old, "outputs"), _read(stack.new, "outputs"))
    return [field for difference in found for field in _describe(difference, holds_secret, is_public=False)]


def _read(resource: Mapping[str, Any], part: str, is_secret: bool = False) -> Any:
    """Returns a resource's inputs or outputs, with secrets blanked and credentials marked."""
    values = _mark_credentials(unwrap(resource.get(part) or {}, reveal=False))
    return values | {"data": _mark_all(values.get("data"))} if is_secret else values


def _mark_credentials(value: Any, name: str = "") -> Any:
    """Marks what its name shows to be a credential, and the data of a Secret among a chart's values."""
    if isinstance(value, list):
        return [_mark_credentials(item, name) for item in value]
    if not isinstance(value, Mapping):
        return _mark_all(value) if CREDENTIAL.search(name) else value
    secret_keys = (*SECRET_CONTENT, "data") if value.get("kind") == "Secret" else SECRET_CONTENT
    # A variable's `value` goes by the name beside it.
    variable = str(value.get("name", name))
    marked = {
        key: _mark_credentials(item, variable if key == "value" else key) for key, item in value.items()
    }
    return marked | {key: _mark_all(value[key]) for key in secret_keys if key in value}


def _mark_all(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mark_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_mark_all, value))
    return Sensitive(value) if _could_be_secret(value) else value


def _compare(path: FieldPath, old: Any, new: Any) -> Iterator[Difference]:
    """Descends into objects and lists of objects. Anything else is compared whole, as a list of words is."""
    if old == new:
        return
    present = [value for value in (old, new) if value is not None]
    if any(present) and all(isinstance(value, Mapping) for value in present):
        yield from _compare_keys(path, old or {}, new or {})
    elif any(present) and all(map(_is_list_of_objects, present)):
        compare = _compare_named if all(map(_has_names, present)) else _compare_unnamed
        yield from compare(path, old or [], new or [])
    else:
        yield path, old, new


def _compare_keys(path: FieldPath, old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Iterator[Difference]:
    for key in dict.fromkeys([*old, *new]):
        if not key.startswith("__") or isinstance(key, ItemName):  # Pulumi keeps its own notes under these.
            yield from _compare((*path, key), old.get(key), new.get(key))


def _compare_named(path: FieldPath, old: list[Any], new: list[Any]) -> Iterator[Difference]:
    """Matches the items by name, so that a new variable does not shift all the others."""
    before, after = (
        {ItemName(item["name"]): {key: item[key] for key in item if key != "name"} for item in items}
        for items in (old, new)
    )
    yield from _compare_keys(path, before, after)
    yield from _compare_order(
        path, [key for key in before if key in after], [key for key in after if key in before]
    )


def _compare_unnamed(path: FieldPath, old: list[Any], new: list[Any]) -> Iterator[Difference]:
    """Sets aside the items that both lists have, wherever they stand, and compares the others in turn."""
    gone = list(range(len(old)))
    come, kept = [], []
    for index, item in enumerate(new):
        if equals := [place for place in gone if old[place] == item]:
            gone.remove(equals[0])
            kept.append(equals[0])
        else:
            come.append(index)
    for place, index in zip_longest(gone, come):
        if index is None:
            yield from _compare((*path, place), old[place], None)
        else:
            yield from _compare((*path, index), None if place is None else old[place], new[index])
    yield from _compare_order(path, sorted(kept), kept)


def _compare_order(path: FieldPath, was: list[Any], now: list[Any]) -> Iterator[Difference]:
    if was != now:
        yield path, f"in the order {', '.join(map(str, was))}", f"in the order {', '.join(map(str, now))}"


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, Mapping) for item in value)


def _has_names(items: list[Any]) -> bool:
    names = {item["name"] for item in items if isinstance(item.get("name"), str)}
    return len(names - {HIDDEN, UNKNOWN}) == len(items)


def _find_unseen(change: Change, old: Any, new: Any, outputs: Any) -> Iterator[Difference]:
    """Yields what the provider names and the inputs do not show: a secret, or what differs from the cloud."""
    had = list_managed_keys(change.old)
    for reported in change.fields:
        path = tuple(
            int(index) if index else bare or quoted.replace('\\"', '"')
            for index, quoted, bare in PATH_PART.findall(reported)
        )
        wanted = _look_up(new, path)
        if wanted != _look_up(old, path):
            continue
        is_new_key = had and path[0] == "data" and path[-1] not in ("data", *had)
        if wanted == HIDDEN and reported in change.deleted_fields:
            yield path, HIDDEN, None
        elif wanted == HIDDEN and (reported in change.added_fields or is_new_key):
            yield path, None, HIDDEN
        else:
            actual = _look_up(outputs, path)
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


def _describe(difference: Difference, holds_secret: SecretTest, is_public: bool) -> list[ChangedField]:
    """Gives the rows to show. A secret hides both values, since the other may be the same, unmarked."""
    path, old, new = difference
    spelled, texts = _spell(path), list(_texts_in([old, new]))
    # An image is in the same list as a secret variable, and so may be known as a secret without being one.
    if any(map(_is_credential, texts)) or (not is_public and any(map(holds_secret, texts))):
        return [_with_hidden_values(spelled, old, new)]
    if old == new:
        return [{"path": spelled, "public": True}]
    return _describe_values(spelled, old, new, is_public=is_public)


def _is_credential(text: str) -> bool:
    return isinstance(text, Sensitive) or HIDDEN in text or bool(CREDENTIAL_TEXT.search(text))


def _could_be_secret(value: Any) -> bool:
    """A number could if it is too long for a port or an amount."""
    return isinstance(value, str) or (isinstance(value, int) and len(str(value)) >= LONG)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
    elif _could_be_secret(value):
        yield value if isinstance(value, str) else str(value)


def _is_long_list(value: Any) -> bool:
    """Whether it is a list of words, such as `args`, that no row could show whole."""
    is_of_words = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return is_of_words and len(json.dumps(value)) > LONGEST_VALUE and not _gives_credential(value)


def _describe_parts(path: str, noun: str, old: list[str], new: list[str]) -> list[ChangedField]:
    parts = list(_changed_lines(old, new))
    fields = [
        field
        for number, before, after in parts[:MOST_LINES]
        for field in _describe_values(f"{path}, {noun} {number}", before, after)
    ]
    if rest := parts[MOST_LINES:]:
        fields.append({"path": f"{path}, {counted(len(rest), f'more {noun}')}", "public": True})
    return fields


def _describe_values(path: str, old: Any, new: Any, *, is_public: bool = False) -> list[ChangedField]:
    if isinstance(old, str) and isinstance(new, str) and "\n" in old and "\n" in new:
        return _describe_parts(path, "line", _split_lines(old), _split_lines(new))
    if _is_long_list(old) and _is_long_list(new):
        return _describe_parts(path, "item", old, new)
    is_plain = not any(isinstance(value, Mapping | list) for value in (old, new))
    return [_with_values(path, old, new, is_public=is_public and is_plain)]


def _split_lines(text: str) -> list[str]:
    """Marks the lines that may continue a credential whose name stands on an earlier one."""
    lines, margin = list[str](), None
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip())
        is_inside = margin is not None and (indent > margin or not line.strip())
        lines.append(Sensitive(line) if is_inside else line)
        if not is_inside:
            margin = indent if OPENS_CREDENTIAL.search(line) else None
    return lines


def _changed_lines(old: list[str], new: list[str]) -> Iterator[tuple[int, str | None, str | None]]:
    """A line has its number in the new text, or in the old one if it is removed."""
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            for offset, (before, after) in enumerate(zip_longest(old[start:end], new[new_start:new_end]), 1):
                if before != after:
                    yield (start if after is None else new_start) + offset, before, after


def _with_hidden_values(path: str, old: Any, new: Any) -> ChangedField:
    before, after = (None if value is None else HIDDEN for value in (old, new))
    return {"path": path, "old": before, "new": after, "public": True}


def _with_values(path: str, old: Any, new: Any, *, is_public: bool) -> ChangedField:
    if _gives_credential(old) or _gives_credential(new):
        return _with_hidden_values(path, old, new)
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


def _gives_credential(value: Any) -> bool:
    """Whether the value, shown whole, would give away what a name inside it calls a credential."""
    texts = list(_texts_in(value))
    lines = [*texts, *(line for text in texts for line in _split_lines(text))]
    return any(isinstance(line, Sensitive) for line in lines) or bool(ASSIGNMENT.search(" ".join(texts)))


def _as_text(value: Any) -> str | None:
    """Spells a value. Text is quoted only where it could be taken for something else, such as a number."""
    if value is None:
        return None
    is_word = isinstance(value, str) and value.isprintable() and re.fullmatch(r"[\w/][^\s\"]*", value)
    if not is_word or re.fullmatch(r"\d+(\.\d+)?|true|false|null", value):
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
