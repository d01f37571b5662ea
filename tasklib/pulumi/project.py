"""Reads a Pulumi project: its name, where its program runs, and where its stack files are."""

import json
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml

from tasklib.config.names import PROJECT_FILES
from tasklib.errors import UsageError

#: The code that reads and edits settings is recursive, and it visits an alias once for each use.
MAX_DEPTH = 100
MAX_VALUES = 1_000_000
NULLS = ("", "~", "null")


@dataclass(frozen=True)
class Project:
    name: str
    file: Path
    runtime: str
    #: The program and its providers run here. `main:` in Pulumi.yaml moves it.
    program_dir: Path
    config_dir: Path
    backend: str | None
    #: This config holds for every stack unless its own file sets the key.
    config: dict[str, Any]
    #: `options: {refresh: always}`, which makes every update and preview read the cluster first.
    always_refreshes: bool = False

    @property
    def directory(self) -> Path:
        return self.file.parent

    def stack_file(self, stage: str) -> Path:
        return self.config_dir / f"Pulumi.{stage}{self.file.suffix}"


def read_project(directory: Path) -> Project:
    file = next((directory / name for name in PROJECT_FILES if (directory / name).is_file()), None)
    if file is None:
        raise UsageError(
            f"There is no Pulumi.yaml in {directory}.",
            "Set the project's `path`, or `projects_dir`, in stacks.yaml.",
        )
    settings = parse_settings(read_text(file), file)
    if not isinstance(settings.get("name"), str) or not settings["name"]:
        raise UsageError(f"{file} gives the project no name.", "Add a line such as `name: myproject`.")
    main = directory / str(settings.get("main") or "")
    runtime, backend = settings.get("runtime"), settings.get("backend")
    config, options = settings.get("config"), settings.get("options")
    # `config` once named the folder of the stack files, and Pulumi still reads it so if it is text.
    config_dir = config if isinstance(config, str) and config not in NULLS else settings.get("stackConfigDir")
    return Project(
        name=settings["name"],
        file=file,
        runtime=str(runtime.get("name") if isinstance(runtime, dict) else runtime),
        program_dir=main if main.is_dir() else main.parent,
        config_dir=directory / str(config_dir or ""),
        backend=backend.get("url") if isinstance(backend, dict) else None,
        config={
            key: value.get("value") if isinstance(value, dict) else value
            for key, value in (config.items() if isinstance(config, dict) else ())
        },
        always_refreshes=isinstance(options, dict) and options.get("refresh") == "always",
    )


def read_text(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {file}: {error}", "It must be a readable UTF-8 file.") from error


def parse_settings(text: str, file: Path) -> dict[str, Any]:
    """Parses a project or stack file. Every YAML scalar stays the text that was typed, even `no`."""
    try:
        settings = json.loads(text or "{}") if file.suffix == ".json" else yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise _too_deep(str(file)) from None
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a credential.
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else getattr(error, "lineno", 1)
        problem = getattr(error, "problem", None) or getattr(error, "msg", "not valid")
        raise UsageError(f"{file}:{line}: {problem}", "Mend the file's syntax.") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{file} is not a mapping of settings.", "Each line should be `key: value`.")
    check_size(settings, str(file))
    return settings or {}


def check_size(value: Any, subject: str, depth: int = 0) -> None:
    """Refuses a value that is too large, or too deeply nested once it stands `depth` levels down."""
    level, room = [value], MAX_VALUES
    while level:
        if depth > MAX_DEPTH:
            raise _too_deep(subject)
        lists = (
            entry.values() if isinstance(entry, dict) else entry
            for entry in level
            if isinstance(entry, dict | list)
        )
        level = list(islice(chain.from_iterable(lists), room + 1))
        depth, room = depth + 1, room - len(level)
        if room < 0:
            raise UsageError(
                f"{subject} has more than {MAX_VALUES:,} values.", "Use fewer aliases or values."
            )


def _too_deep(subject: str) -> UsageError:
    return UsageError(f"{subject} is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")
