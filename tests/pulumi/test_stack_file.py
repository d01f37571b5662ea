import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tasklib.errors import UsageError
from tasklib.pulumi.project import read_project
from tasklib.pulumi.stack_file import StackFile, parse_key, spell_key


def file_of(text, suffix=".yaml"):
    return StackFile(Path(f"Pulumi.dev{suffix}"), "app", text)


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("replicas", ("app:replicas",)),
        ("aws:region", ("aws:region",)),
        ("app:config:old", ("app:old",)),
        ("db.hosts[1].name", ("app:db", "hosts", 1, "name")),
        ("hosts[0]", ("app:hosts", 0)),
        ('labels["prometheus.io/port"]', ("app:labels", "prometheus.io/port")),
        ("labels.['a:b']", ("app:labels", "a:b")),
        ('["dotted.key"]', ("app:dotted.key",)),
        ('menu["café au lait"]', ("app:menu", "café au lait")),
        ("""a['say "no"']["b\\c"]""", ("app:a", 'say "no"', "b\\c")),
    ],
)
def test_keys(text, path):
    assert parse_key(text, "app") == path
    assert parse_key(spell_key(path, "app"), "app") == path


@pytest.mark.parametrize(
    "text", ["", "a.", ".a", "a..b", "a[", "a[x]", "[0]", "a b", "a:b:c", "labels.app.io/name"]
)
def test_bad_keys(text):
    with pytest.raises(UsageError):
        parse_key(text, "app")


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("", "a", "80", 'config:\n  app:a: "80"\n'),
        ("# note", "a", "no", '# note\nconfig:\n  app:a: "no"\n'),
        ("encryptionsalt: x", "a", 1, "encryptionsalt: x\nconfig:\n  app:a: 1"),
        ("config: # none\nx: 1\n", "a", True, "config: # none\n  app:a: true\nx: 1\n"),
        ("config: {}\n", "a", "text", 'config: {"app:a": "text"}\n'),
        ("config:\n    a: old # why\n# end\n", "a", "new", 'config:\n    a: "new" # why\n# end\n'),
        (
            "config:\r\n  app:a: 1\r\n",
            "b.id",
            "007",
            'config:\r\n  app:a: 1\r\n  app:b:\r\n    id: "007"\r\n',
        ),
        ("config:\n  app:a: |\n    x\n    y\n  app:b: 1\n", "a", "z", 'config:\n  app:a: "z"\n  app:b: 1\n'),
        ("config:\n  app:a: |\n    x\n# end\n", "b", 1, "config:\n  app:a: |\n    x\n  app:b: 1\n# end\n"),
        ("config:\n  app:a: &x 1\n  app:b: *x\n", "b", 2, "config:\n  app:a: &x 1\n  app:b: 2\n"),
        ("x: &x 1\nconfig:\n  app:a: *x\n", "b", 2, "x: &x 1\nconfig:\n  app:a: *x\n  app:b: 2\n"),
        ("config:\n  a: 1\n  app:a: 2\n", "a", 3, "config:\n  a: 1\n  app:a: 3\n"),
        ("config:\n  app:a:\n", "a", {}, "config:\n  app:a: {}\n"),
        ("config:\n  app:a:\n    secure: v1:x\n", "a", "p", 'config:\n  app:a: "p"\n'),
        ("config:\n  app:a:\n  - x # first\n", "a[1]", "y", 'config:\n  app:a:\n  - x # first\n  - "y"\n'),
        ("config:\n  app:a: [x, y]\n", "a[0]", "z", 'config:\n  app:a: ["z", y]\n'),
        ("config:\n  app:a: {b: 1,}\n", "a.c", 2, 'config:\n  app:a: {b: 1, "c": 2,}\n'),
    ],
)
def test_an_edit_changes_only_its_value(before, key, value, after):
    assert file_of(before).with_config(parse_key(key, "app"), value).text == after


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("config:\n  app:a: text\n", "a.b"),
        ("config:\n  app:a: [x]\n", "a[5]"),
        ("config:\n  app:a: {secure: v1}\n", "a.b"),
        ("config:\n  app:a: &shared {b: 1}\n  app:c: *shared\n", "c.b"),
        ("config:\n  app:a: &shared x\n  app:c: *shared\n", "a"),
        ("config:\n  app:a:\n    -\n", "a[0]"),
        ("config: [", "a"),
    ],
)
def test_an_edit_that_would_lose_something_is_refused(text, key):
    with pytest.raises(UsageError, match=r"Pulumi\.dev\.yaml"):
        file_of(text).with_config(parse_key(key, "app"), "new")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("config:\n  # why\n  k:x: |\n    a\n  k:y: 1 # kept\n", "config:\n  # why\n  k:y: 1 # kept\n"),
        ("config:\n  k:y: 1\n  k:x:\n    secure: a", "config:\n  k:y: 1\n"),
        ("config: {k:x: 1, k:y: 1}", "config: {k:y: 1}"),
        ("config: {k:y: 1, k:x: 1}", "config: {k:y: 1}"),
        ("config: {k:y: 1}", "config: {k:y: 1}"),
    ],
)
def test_removing_a_key(before, after):
    assert file_of(before).without_config("k:x").text == after


def test_a_key_is_removed_in_each_of_its_spellings():
    file = StackFile(Path("Pulumi.dev.yaml"), "app", "config: {a: 1, app:a: 2, b: 3, app:config:a: 4}")
    assert file.without_config("app:a").text == "config: {b: 3}"


TEXT = st.text(max_size=6) | st.sampled_from(
    ["no", "1.10", "007", "1e3", "~", ".inf", "a: b", "#x", "2026-01-01"]
)
VALUES = st.recursive(
    TEXT | st.integers() | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), VALUES), min_size=1, max_size=4), st.booleans())
def test_whatever_is_written_reads_back_the_same(edits, as_json):
    file = file_of("{}\n", ".json") if as_json else file_of("# kept\n")
    for key, value in edits:
        file = file.with_config((f"app:{key}",), value)
    written = (json.loads if as_json else yaml.safe_load)(file.text)["config"]
    assert written == {f"app:{key}": value for key, value in edits}
    assert as_json or file.text.startswith("# kept\n")


def nested(depth):
    return "[" * depth + "]" * depth


def aliases(count, uses):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * uses)}]\n" for n in range(count))
    return "a0: &a0 x\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        (f"a: {nested(101)}", ".yaml", "more than 100 levels"),
        ("a:\n" + "- " * 5000, ".yaml", "more than 100 levels"),
        (f'{{"a": {nested(50_000)}}}', ".json", "more than 100 levels"),
        (aliases(1100, 1), ".yaml", "more than 100 levels"),
        (aliases(60, 2), ".yaml", "more than 1,000,000 values"),
        ("a: &a [*a]", ".yaml", "recursive"),
    ],
    ids=["brackets", "dashes", "json", "chained aliases", "doubling aliases", "recursive alias"],
)
def test_a_file_that_is_too_deep_or_large_is_refused(text, suffix, message):
    file = file_of(text, suffix)
    for use in (lambda: file.config, lambda: file.with_setting("encryptionsalt", "x")):
        with pytest.raises(UsageError, match=message):
            use()


def test_an_edit_may_go_as_deep_as_can_be_read_and_no_deeper():
    assert (
        file_of("").with_config(("app:a", *"b" * 98), "x").with_config(("app:c",), 1).config["app:c"] == "1"
    )
    for key, value in ((("app:a", *"b" * 99), "x"), (("app:a",), json.loads(nested(200)))):
        with pytest.raises(UsageError, match="The value of app:a is nested more than 100 levels"):
            file_of("").with_config(key, value)


def test_a_project_file_as_windows_saves_it(tmp_path):
    (tmp_path / "Pulumi.yml").write_bytes(
        b"\xef\xbb\xbfname: no\r\nruntime: {name: go}\r\nmain: cmd/main.go\r\n"
    )
    project = read_project(tmp_path)
    assert (project.name, project.runtime, project.program_dir) == ("no", "go", tmp_path / "cmd")
    assert project.stack_file("1.10") == tmp_path / "Pulumi.1.10.yml"


def test_a_syntax_error_gives_the_line_and_not_its_text():
    with pytest.raises(UsageError, match=r"Pulumi\.dev\.yaml:3:") as refused:
        _ = file_of("config:\n  a: 1\n\ttoken: hunter2\n").config
    assert "hunter2" not in refused.value.message


@pytest.mark.parametrize(
    ("written", "found"),
    [
        *((each, []) for each in ("true", "False", "1", "~", "")),
        *((each, [each]) for each in ("v1:bm9uY2U=:ZGF0YQ==", "AAABAGRhdGE=")),
    ],
)
def test_a_setting_that_is_called_secure_is_a_secret_only_if_it_is_text(written, found):
    assert file_of(f"config:\n  app:cookie:\n    secure: {written}\n").ciphertexts == found
