"""A Pulumi project on disk: its name, where its program runs, and where its stack files are."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tasklib.config.names import PROJECT_FILES
from tasklib.errors import UsageError


@dataclass(frozen=True)
class Project:
    name: str
    file: Path
    runtime: str
    #: Where the program and its providers run, which `main:` moves.
    program_dir: Path
    config_dir: Path
    backend: str | None
    #: Config that holds for every stack unless its own file sets the key.
    config: dict[str, Any]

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
    config = settings.get("config")
    return Project(
        name=settings["name"],
        file=file,
        runtime=str(runtime.get("name") if isinstance(runtime, dict) else runtime),
        program_dir=main if main.is_dir() else main.parent,
        config_dir=directory / str(settings.get("stackConfigDir") or ""),
        backend=backend.get("url") if isinstance(backend, dict) else None,
        config={
            key: value.get("value") if isinstance(value, dict) else value
            for key, value in (config.items() if isinstance(config, dict) else ())
        },
    )


def read_text(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {file}: {error}", "It must be a readable UTF-8 file.") from error


def parse_settings(text: str, file: Path) -> dict[str, Any]:
    """A project or stack file. From YAML every scalar is the text that was typed, so `no` stays `no`."""
    try:
        settings = json.loads(text or "{}") if file.suffix == ".json" else yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, json.JSONDecodeError) as error:
        # The parser's own message quotes the line, which may hold a credential.
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else getattr(error, "lineno", 1)
        problem = getattr(error, "problem", None) or getattr(error, "msg", "not valid")
        raise UsageError(f"{file}:{line}: {problem}", "Mend the file's syntax.") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{file} is not a mapping of settings.", "Each line should be `key: value`.")
    return settings or {}
