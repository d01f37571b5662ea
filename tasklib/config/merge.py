"""Levels of settings folded into one, remembering which level set what."""

from collections.abc import Iterable, Mapping
from typing import Any

from tasklib.config.models import Section, Settings
from tasklib.config.problems import KeyPath

Level = tuple[KeyPath, Section]

_SETTINGS = frozenset(Settings.model_fields)


class Merged:
    """`values` holds only what is set. Levels come least specific first."""

    def __init__(self, levels: Iterable[Level]) -> None:
        self.levels = list(levels)
        self.values: dict[str, Any] = {}
        for _, level in self.levels:
            for name in level.model_fields_set & _SETTINGS:
                value = getattr(level, name)
                if value is None:
                    self.values.pop(name, None)
                elif isinstance(value, dict):
                    self.values[name] = _overlaid(self.values.get(name, {}), value)
                else:
                    self.values[name] = value

    def origin(self, name: str, key: str | None = None) -> KeyPath:
        """Where the setting, or one key of it, got its value."""
        return next(
            (*keys, name) if key is None else (*keys, name, key)
            for keys, level in reversed(self.levels)
            if (value := getattr(level, name, None)) is not None and (key is None or key in value)
        )


def _overlaid(base: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in above.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            below = result.get(key)
            result[key] = _overlaid(below if isinstance(below, dict) else {}, value)
        else:
            result[key] = value
    return result
