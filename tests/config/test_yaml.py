"""The file as people type and save it."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stacks_yaml import HEAD, PATH, full_example, problems, stack_with, workspace

from tasklib.config.workspace import ConfigError, load, parse


@pytest.mark.parametrize("stage", ["no", "on", "1.10", "010", "1e3", "null", "true", "2024-01-01"])
def test_a_name_stays_as_typed(stage):
    loaded = workspace(
        f"stages: {{{stage}: {{cluster: none}}}}\nprojects: {{a: , b: {{needs: [a/{stage}]}}}}"
    )
    assert loaded.stages == (stage,)
    assert loaded.resolve("b", stage).needs[0].stage == stage


@pytest.mark.parametrize("text", ["true", "no", "1.10", "010", "12:30", "2024-01-01"])
def test_text_stays_as_typed(text):
    stack = stack_with(f"env: {{A: {text}}}, hooks: {{up: {{before: [echo, {text}, ~]}}}}")
    assert stack.env == {"A": text}
    assert stack.hooks["up"].before == (("echo", text, "~"),)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("true", True), ("false", False), ("80", 80), ("-3", -3), ("0", 0), ("1.5", 1.5), ("1.0", 1.0)],
        *[('"80"', "80"), ("'true'", "true"), ("!!str 1", "1"), ('"null"', "null"), ('""', "")],
        *[(text, text) for text in ("1.10", "007", "no", "True", "2024-01-01", "1e3", "0x1F", "1_000", "+1")],
        *[(text, text) for text in ("-0", ".5", ".inf", "12:30", "12345678901234567890")],
    ],
)
def test_config_is_typed_only_where_it_prints_back_the_same(text, value):
    config = stack_with(f"config: {{a: {text}, b: [{{c: {text}}}, {text}]}}").config
    assert config == {"a": value, "b": [{"c": value}, value]}
    assert {type(config["a"]), type(config["b"][0]["c"]), type(config["b"][1])} == {type(value)}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("}\n", "} \t\n"),
        lambda text: f"---\n{text}...\n",
        lambda text: f"{text}---\n",
        lambda text: text.rstrip(),
    ],
)
def test_however_it_is_saved_it_reads_the_same(tmp_path, saved):
    path = tmp_path / "stacks.yaml"
    path.write_bytes(saved(full_example()).encode())
    assert load(path).all_stacks() == parse(full_example(), path).all_stacks()


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "version: 1\nclusters:\ndefaults:\nstages:\nprojects:\n"]
)
def test_empty_sections(text):
    assert workspace(text).all_stacks() == []


def test_anchors_and_overrides():
    stack = workspace("""
        x-first: &first {cluster: none, timeout: 1m, settle: 1s}
        x-second: &second {timeout: 2m, fail_after: 3s}
        stages:
          dev:
        projects:
          web:
            settle: 9s
            <<: [*first, *second]
            stages:
            hooks:
              up:
                before:
    """).resolve("web", "dev")
    assert (stack.timeout, stack.settle, stack.fail_after) == (60, 9, 3)


BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
CHAIN = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
UNREADABLE = {
    "duplicate": ("org: a\n\norg: b", "3: org: already set on line 1"),
    "duplicate, quoted": ("stages:\n  1: {}\n  '1': {}", "3: stages.1: already set on line 2"),
    "two merges": ("x-a: &a {}\ndefaults:\n  <<: *a\n  <<: *a", "4: defaults.<<: is there twice"),
    "merged text": ("defaults: {<<: a}", "1: defaults.<<: only mappings can be merged"),
    "tab": ("stages:\n\tdev: {}", "2: not valid YAML. YAML is indented with spaces"),
    "tab after a value": ("defaults:\n  org: a\n\tcluster: b", "3: not valid YAML. YAML is indented with"),
    "two documents": ("org: a\n---\norg: b", "3: a second YAML document"),
    "conflict": ("org: a\n<<<<<<< HEAD\nbackend: b", "2: not valid YAML. Resolve the merge conflict"),
    "fence": ("```yaml\norg: a\n```", "1: not valid YAML. Remove the Markdown fence"),
    "no-break space": ("version:\xa01\norg: a", "1: not valid YAML. Replace the no-break spaces"),
    "no-break indent": ("stages:\n\xa0\xa0dev: {}", "2: …: unknown key. Replace the no-break spaces"),
    "bare braces": ("defaults:\n  namespace: {project}-{stage}", "2: not valid YAML. Put quotes around"),
    "bare braces in flow": ("defaults: {namespace: a-{stage}}", "1: not valid YAML. Put quotes around"),
    "bare star": ("defaults:\n  ignore: [*]", "2: not valid YAML. Put quotes around a value that starts"),
    "indentation": ('defaults:\n   org: a\n  namespace: "{project}-{stage}"', "3: not valid YAML: did not"),
    "open bracket": ("org: a\nstages: {dev: {}\n", "2: not valid YAML: did not find expected ',' or '}'"),
    "control character": ("org: é\nbackend: \x1b", "2: a control character"),
    "mapping as a key": ("defaults: {config: {a: {{b}}}}", "1: defaults.config.a: a list or a mapping is"),
    "unknown alias": ("defaults: *nowhere", "1: defaults: an alias without an anchor"),
    "recursive alias": ("x-a: &a [*a]", "1: x-a[0]: an alias inside its own anchor"),
    "alias bomb": (BOMB, "7: x-6: too large once its aliases are written out"),
    "wide alias bomb": (f"x-a: &a {'x' * 500_000}\nx-b: [{'*a, ' * 1000}]", "2: x-b: too large"),
    "deep": ("x-a: " + "[" * 500, "1: x-a[0][0][0]: nested more than 50 levels"),
    "deep by aliases": (CHAIN, "50: x-49[0]: nested more than 50 levels"),
    "large": ("#" * 1_100_000, "1: larger than 1 MB"),
}


@pytest.mark.parametrize(("text", "start"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_names_its_cause(text, start):
    [problem] = problems(text)
    assert problem.startswith(start)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"org: a\n# caf\xe9", ":2: not UTF-8"),
        ("org: a".encode("utf-16"), ":1: not UTF-8"),
        ("é".encode() * 600_000, "larger than 1 MB"),
    ],
    ids=["latin-1", "utf-16", "large"],
)
def test_bytes_that_cannot_be_read(tmp_path, content, says):
    (tmp_path / "stacks.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=says):
        load(tmp_path / "stacks.yaml")


@pytest.mark.parametrize("opening", ["[", "{a: ", "- "])
def test_nesting_that_would_overflow_a_stack(opening):
    [problem] = problems(opening * 200_000)
    assert "nest" in problem


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_key_with_only_a_colon_is_blank_wherever_it_stands(start):
    text = (
        start + "defaults: {env: {A: é👩, B: , 'C' : }, cluster: none}\r\nstages: {a, b}\r\nprojects: {web}"
    )
    assert workspace(text).resolve("web", "b").env == {"A": "é👩"}


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


WORDS = st.sampled_from(
    ["", "dev", "none", "eu", "managed", "myproject", "*", "{stage}", "a b", "stages", "up"]
)
JUNK = st.recursive(
    st.none() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
MORE = """
    hooks: {up: {before: [[a]]}}
    flags: {up: [-a]}
    env: {A: b}
    rbac: [{resources: [a], verbs: [b]}]
    minters: {users: [a]}
"""


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_any_damage_gives_stacks_or_a_config_error(data):
    document = yaml.load(full_example() + MORE, yaml.CSafeLoader)
    for _ in range(2):
        found = list(places(document))
        parent, key = found[data.draw(st.integers(0, len(found) - 1))]
        if isinstance(parent, dict) and data.draw(st.booleans()):
            parent[data.draw(WORDS)] = parent.pop(key)
        else:
            parent[key] = data.draw(JUNK)
    with contextlib.suppress(ConfigError):
        loaded = parse(yaml.dump(document, Dumper=yaml.CSafeDumper), PATH)
        assert all(stack == loaded.resolve(stack.project, stack.stage) for stack in loaded.all_stacks())


def test_a_mapping_that_only_looks_like_a_placeholder_is_kept():
    assert stack_with("config: {labels: {stage: ''}}").config == {"labels": {"stage": ""}}
    assert workspace(f"{HEAD}projects: {{a: {{cluster: eu, stages: {{stage: }}}}}}").stages == (
        "dev",
        "stage",
    )
