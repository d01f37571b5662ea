"""Reads and edits Pulumi.<stage>.yaml without Pulumi, whose older versions turn a nested "80" into 80."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from tasklib.errors import UsageError
from tasklib.files import as_pulumi_expands, write_atomically
from tasklib.pulumi import yaml_edit
from tasklib.pulumi.project import Project, check_size, parse_settings, read_text

KUBECONFIG_KEY = "kubernetes:kubeconfig"
#: These settings say how the file's secrets are encrypted. It has none of them if Pulumi Cloud does that.
KEY_SETTINGS = ("secretsprovider", "encryptedkey", "encryptionsalt")
#: Settings hold every scalar as text. Pulumi types these, so `cookie: {secure: true}` is no secret to it.
NOT_TEXT = re.compile(r"true|false|null|~|[-+.\d]*", re.IGNORECASE)

#: This is longer than any file's name, and shorter than a kubeconfig in base64.
LONGEST_PATH = 255

#: A config key in its parts. The first is the top-level key, with its namespace.
KeyPath = tuple[str | int, ...]
_PART = re.compile(
    r"""\.?\[(?:(?P<index>\d+)|"(?P<double>[^"]+)"|'(?P<single>[^']+)')\]|\.?(?P<bare>[^.\[\]]+)"""
)


class _TypedLoader(yaml.SafeLoader):
    """Types a scalar only if JSON would, so that `no`, `010` and a date stay text."""


_TypedLoader.yaml_implicit_resolvers = {}
_TypedLoader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"(true|false)$"), None)
_TypedLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"-?(0|[1-9]\d*)$"), None)
_TypedLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+\.\d+$"), None)


@dataclass(frozen=True)
class StackFile:
    """The text of one stack file. An edit returns a new one, and nothing reaches the disk before `save`."""

    path: Path
    project: str
    text: str
    #: `config_from` made this from another stage's file.
    is_copy: bool = False

    @classmethod
    def read(cls, project: Project, stage: str) -> "StackFile":
        return cls.at(project.stack_file(stage), project.name)

    @classmethod
    def at(cls, path: Path, project: str) -> "StackFile":
        empty = "{}\n" if path.suffix == ".json" else ""
        return cls(path, project, read_text(path) if path.exists() else empty)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return parse_settings(self.text, self.path)

    @cached_property
    def config(self) -> dict[str, Any]:
        """Maps each qualified key to its value. A secret is `{"secure": ciphertext}`."""
        return {qualify(key, self.project): value for key, value in self._written.items()}

    @cached_property
    def typed_settings(self) -> dict[str, Any]:
        """Works like `settings`, but keeps numbers and booleans, for a value that is passed on."""
        if not self.settings or self.path.suffix == ".json":
            return self.settings
        return dict(yaml.load(self.text, _TypedLoader))

    @property
    def typed_config(self) -> dict[str, Any]:
        return {qualify(key, self.project): self.typed_settings["config"][key] for key in self._written}

    @property
    def ciphertexts(self) -> list[str]:
        return list(dict.fromkeys(_ciphertexts(self._written)))

    @property
    def key(self) -> dict[str, str]:
        return {name: self.settings[name] for name in KEY_SETTINGS if self.settings.get(name)}

    @property
    def key_id(self) -> str | None:
        """Names the key. Two files that agree in this can exchange their ciphertexts."""
        return self.key.get("encryptedkey") or self.key.get("encryptionsalt")

    @property
    def secrets_provider(self) -> str | None:
        """Names what encrypts the secrets. It is None for a new stack, and where Pulumi Cloud does that."""
        named = self.key.get("secretsprovider", "default")
        if named != "default":
            return named
        return "passphrase" if "encryptionsalt" in self.key else None

    def with_key(self, key: Mapping[str, str]) -> "StackFile":
        """Replaces the settings of `KEY_SETTINGS`. Nothing is encrypted anew."""
        file = self
        for name in KEY_SETTINGS:
            if key.get(name) != self.key.get(name):
                file = file.with_setting(name, key[name]) if name in key else file.without_setting(name)
        return file

    def without_setting(self, name: str) -> "StackFile":
        return self._edited(name, lambda text: yaml_edit.without_key(text, (name,)))

    def with_setting(self, name: str, value: str) -> "StackFile":
        return self._edited(name, lambda text: yaml_edit.with_value(text, (name,), value))

    def with_config(self, key: KeyPath, value: Any) -> "StackFile":
        path = ("config", self._as_written(str(key[0])), *key[1:])
        check_size(value, f"The value of {key[0]}", len(path))
        return self._edited(str(key[0]), lambda text: yaml_edit.with_value(text, path, value))

    def with_values(self, values: Mapping[KeyPath, Any]) -> "StackFile":
        file = self
        for key, value in values.items():
            file = file.with_config(key, value)
        return file

    def without_config(self, key: str) -> "StackFile":
        """Removes the key in each of its spellings."""
        file = self
        for written in self._written:
            if key in (written, qualify(written, self.project)):
                file = file._edited(key, partial(yaml_edit.without_key, path=("config", written)))
        return file

    def save(self, path: Path | None = None) -> None:
        path = (path or self.path).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.text, path.stat().st_mode if path.exists() else 0o644)

    @property
    def _written(self) -> dict[str, Any]:
        config = self.settings.get("config")
        return config if isinstance(config, dict) else {}

    def _as_written(self, key: str) -> str:
        return {qualify(written, self.project): written for written in self._written}.get(key, key)

    def _edited(self, key: str, edit: Callable[[str], str]) -> "StackFile":
        _ = self.settings  # This refuses a file that is too large to edit.
        # JSON may be indented with tabs, which YAML's parser refuses; inside a string they are escaped.
        text = self.text.replace("\t", "  ") if self.path.suffix == ".json" else self.text
        try:
            return replace(self, text=edit(text))
        except (yaml_edit.Uneditable, yaml.YAMLError) as error:
            reason = getattr(error, "problem", None) or error
            raise UsageError(
                f"Cannot change {key} in {self.path}: {reason}.", "Check the key, or edit the file by hand."
            ) from None


def is_from_service(ciphertext: str) -> bool:
    """Whether Pulumi Cloud has encrypted this. What the CLI encrypts itself starts with a version."""
    return not ciphertext.startswith("v1:")


def _ciphertexts(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and list(value) == ["secure"] and isinstance(value["secure"], str):
        if not NOT_TEXT.fullmatch(value["secure"]):
            yield value["secure"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ciphertexts(item)


def is_inline(kubeconfig: str) -> bool:
    return "\n" in kubeconfig.strip() or kubeconfig.lstrip().startswith("{")


def holds_contents(kubeconfig: str) -> bool:
    """Whether the value is a kubeconfig, and not a path. It then holds a credential, and is never shown."""
    return is_inline(kubeconfig) or len(kubeconfig) > LONGEST_PATH


def provider_path(kubeconfig: str, program_dir: Path) -> Path:
    return program_dir / as_pulumi_expands(kubeconfig)


def is_junk(key: str) -> bool:
    """Recognises what `--config kubernetes:kubeconfig,/some/path`, without `=`, leaves in a stack file."""
    return key != KUBECONFIG_KEY and key.startswith(KUBECONFIG_KEY)


def qualify(key: str, project: str) -> str:
    """Spells `key` and `project:config:key` as `project:key`, which is how Pulumi reads them."""
    return key.replace(":config:", ":", 1) if ":" in key else f"{project}:{key}"


def parse_key(text: str, project: str) -> KeyPath:
    """Reads a key as Pulumi writes it, such as `aws:region`, `labels["app.io/name"]` or `hosts[0]`."""
    parts: list[str | int] = []
    position = 0
    while found := _PART.match(text, position):
        if found["bare"] and "/" in found["bare"]:
            raise UsageError(
                f"The key {text!r} is ambiguous: a dot may separate keys or belong to one.",
                """Quote the key that holds it: 'annotations["prometheus.io/port"]'""",
            )
        parts.append(int(found["index"]) if found["index"] else found[found.lastgroup or ""])
        position = found.end()
    first = qualify(parts[0], project) if parts and isinstance(parts[0], str) else ""
    if position < len(text) or text.startswith(".") or not re.fullmatch(r"[^:\s]+:[^:\s]+", first):
        raise UsageError(
            f"{text!r} is not a config key.",
            """Write it like replicas, aws:region, db.port, hosts[0] or 'labels["app.io/name"]'.""",
        )
    return (first, *parts[1:])


def spell_key(path: KeyPath, project: str) -> str:
    """Writes a key as `pulumi.set` takes it."""
    top = str(path[0]).removeprefix(f"{project}:")
    parts = (f".{part}" if str(part).isidentifier() else _in_brackets(part) for part in path[1:])
    return (_in_brackets(top) if re.search(r"[./\[\]]", top) else top) + "".join(parts)


def _in_brackets(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return f"['{part}']" if '"' in part else f'["{part}"]'
