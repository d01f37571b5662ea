"""Compares the config of stages and releases, and gives a release's config today's secrets."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tasklib.pulumi.stack_file import KUBECONFIG_KEY, NOT_TEXT, KeyPath, StackFile

#: A secret has this shape in a stack file. In history it has no ciphertext.
SECRET = {"secure": ""}


def is_secret(value: Any) -> bool:
    if not (isinstance(value, Mapping) and value.keys() == SECRET.keys()):
        return False
    return value == SECRET or not NOT_TEXT.fullmatch(str(value["secure"]))


def holds_secret(value: Any) -> bool:
    if isinstance(value, Mapping):
        return is_secret(value) or any(map(holds_secret, value.values()))
    return isinstance(value, list) and any(map(holds_secret, value))


def value_at(config: Any, path: KeyPath) -> Any:
    """Gives the value at the path, or None. What lies inside a secret is secret too."""
    for part in path:
        if is_secret(config):
            break
        try:
            config = None if isinstance(config, str) else config[part]
        except (LookupError, TypeError):
            return None
    return config


def plain_text(value: Any) -> str | None:
    """Spells a value as a stack file would. Is None for one that is missing or secret."""
    if value is None or holds_secret(value):
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def leaves(config: Mapping[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Goes down to the values that are no mappings. A list or a secret counts as one value."""
    for key, value in config.items():
        if isinstance(value, Mapping) and value and not is_secret(value):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def blanked(value: Any, mark: Any = SECRET) -> Any:
    """Puts the mark in place of each secret."""
    if is_secret(value):
        return mark
    if isinstance(value, Mapping):
        return {key: blanked(item, mark) for key, item in value.items()}
    return [blanked(item, mark) for item in value] if isinstance(value, list) else value


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> dict[KeyPath, tuple[Any, Any]]:
    """Gives both values of each key that differs, with None where it is missing. All secrets are alike."""
    sides = [dict(leaves(blanked(config))) for config in (one, other)]
    paths = sorted((sides[0].keys() | sides[1].keys()) - {(KUBECONFIG_KEY,)})
    pairs = {path: (sides[0].get(path), sides[1].get(path)) for path in paths}
    return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}


def restored(today: StackFile, old: Mapping[str, Any], kept: Collection[str]) -> StackFile:
    """Returns today's file with the old plain values. What is or was a secret stays as it is today."""
    file, config = today, today.typed_config
    for key in (key for key in config | dict(old) if key not in kept):
        value = _merged(config.get(key), old.get(key))
        # History has a value that is no object as text, whatever its type.
        if value != (today.config if isinstance(value, str) else config).get(key):
            file = file.without_config(key)
            file = file if value is None else file.with_config((key,), value)
    return file


def edits(now: Any, wanted: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the values to set, with None for one to remove."""
    if isinstance(now, Mapping) and isinstance(wanted, Mapping):
        for key in {**now, **wanted}:
            yield from edits(now.get(key), wanted.get(key), (*path, key))
    elif now != wanted:
        yield path, wanted


def _merged(now: Any, then: Any) -> Any:
    """Gives the old plain value with today's secrets in it. None stands for a value that is missing."""
    if then is None:
        return now if all(is_secret(leaf) for _, leaf in leaves({"": now})) else None
    if not holds_secret([now, then]):
        return then
    if is_secret(now) or is_secret(then):
        return now
    if isinstance(then, Mapping) and isinstance(now or {}, Mapping):
        merged = {key: _merged(value_at(now, (key,)), then.get(key)) for key in {**(now or {}), **then}}
        return {key: value for key, value in merged.items() if value is not None} or (None if then else {})
    return _merged_list(now, then) if isinstance(now, list) and isinstance(then, list) else now


def _merged_list(now: list[Any], then: list[Any]) -> list[Any]:
    """Merges item by item if it is clear which of today's secrets is whose, or else gives today's list."""

    def label(item: Any) -> Any:
        return blanked(value_at(item, ("name",)) or item)

    def successor(index: int, item: Any) -> Any:
        alike = [element for element in now if label(element) == label(item)]
        is_unique = len(alike) == 1 == list(map(label, then)).count(label(item))
        return alike[0] if is_unique else now[index] if len(now) == len(then) else None

    successors = [successor(*element) for element in enumerate(then)]
    gone = [item for item, found in zip(then, successors, strict=True) if found is None]
    if gone and holds_secret([gone, [element for element in now if element not in successors]]):
        return now
    return list(map(_merged, successors, then))
