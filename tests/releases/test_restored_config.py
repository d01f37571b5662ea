"""The config that a rollback runs, and how two stages' config is compared."""

from pathlib import Path

import pytest
import yaml

from tasklib.pulumi.stack_file import StackFile, parse_key, spell_key
from tasklib.releases.config import SECRET, blanked, differences, restored, value_at

ROTATED = {"secure": "new"}


@pytest.mark.parametrize(
    ("today", "old", "expected"),
    [
        ("2", "1", "1"),
        ("2", "1.10", "1.10"),
        ("2", "", ""),
        ("2", None, None),
        (None, "1", "1"),
        ({"port": 81, "new": True}, {"port": 80, "tag": "80"}, {"port": 80, "tag": "80"}),
        ([1], "text", "text"),
        (ROTATED, SECRET, ROTATED),
        (ROTATED, "leaked", ROTATED),
        (ROTATED, None, ROTATED),
        (None, SECRET, None),
        ("public now", SECRET, "public now"),
        ([ROTATED, "b"], SECRET, [ROTATED, "b"]),
    ],
)
def test_plain_values_go_back_and_secrets_do_not(today, old, expected):
    config = {"app:key": today} if today is not None else {}
    file = StackFile(
        Path("Pulumi.dev.yaml"), "app", yaml.safe_dump({"encryptionsalt": "salt", "config": config})
    )

    settings = yaml.safe_load(restored(file, {"app:key": old} if old is not None else {}, ()).text)

    assert (settings.get("config") or {}).get("app:key") == expected
    assert settings["encryptionsalt"] == "salt"


def test_the_placement_stays():
    file = StackFile(Path("Pulumi.dev.yaml"), "app", "config: {kubernetes:context: today}")

    assert restored(file, {"kubernetes:context": "then"}, ["kubernetes:context"]) == file


#: In these cases OLD is the release's secret, and A and B are today's.
OLD, A, B = {"secure": "old"}, {"secure": "a"}, {"secure": "b"}


def user(name, password=None, **more):
    return {"name": name, **({"password": password} if password else {}), **more}


@pytest.mark.parametrize(
    ("then", "today", "expected"),
    [
        ({"host": "x", "key": OLD}, {"host": "y", "key": A}, {"host": "x", "key": A}),
        ({"port": 80, "key": OLD}, {"pool": 5, "key": A}, {"port": 80, "key": A}),
        ({"port": "80", "key": OLD}, {"port": 80, "key": A}, {"port": "80", "key": A}),
        ({"key": OLD}, {"key": A, "added": B, "sub": {"x": 1, "key": B}}, {"key": A, "added": B}),
        ({"at": ["x"], "key": OLD}, {"at": ["y", "z"], "key": A}, {"at": ["x"], "key": A}),
        ({"host": "x", "key": OLD}, {"key": A}, {"host": "x", "key": A}),
        ({"host": "x", "key": OLD}, {"host": "y"}, {"host": "x"}),
        ({"host": "x", "key": OLD}, None, {"host": "x"}),
        ({"host": "x", "key": OLD}, {"host": "y", "key": "open"}, {"host": "x", "key": "open"}),
        ({"host": "x", "key": "leaked"}, {"host": "y", "key": A}, {"host": "x", "key": A}),
        ({"host": "x", "key": OLD}, A, A),
        (None, {"host": "y", "key": A}, None),
        (None, {"id": A, "key": B}, {"id": A, "key": B}),
        (["-v", OLD], ["-q", A], ["-v", A]),
        (["-v", OLD], ["-q", "-v", A], ["-v", A]),
        ([OLD, "-v"], ["-v", A], [A, "-v"]),
        ([OLD, OLD], [A, B], [A, B]),
        ([OLD, OLD], ["-v", A, B], "today's"),
        ([user("a", OLD, port=1)], [user("b", B), user("a", A, port=2)], [user("a", A, port=1)]),
        ([user("a", OLD), user("b", OLD)], [user("b", B), user("a", A)], [user("a", A), user("b", B)]),
        ([user("a", OLD), user("b", OLD)], [user("b", B)], "today's"),
        ([user("a", OLD), user("b")], [user("a", A)], [user("a", A), user("b")]),
        ([user("a", "leaked")], [user("b"), user("a", A)], [user("a", A)]),
        ([{"key": "leaked"}], [{"x": 1}, {"key": A}], "today's"),
    ],
)
def test_an_object_gets_its_old_plain_parts_and_no_old_secret(then, today, expected):
    file = StackFile(
        Path("Pulumi.dev.yaml"), "app", yaml.safe_dump({"config": {"key": today} if today else {}})
    )

    found = restored(file, {"app:key": blanked(then)} if then else {}, ())

    assert found.typed_config.get("app:key") == (today if expected == "today's" else expected)
    assert "old" not in found.text


def test_differences_show_secrets_only_as_set_or_missing():
    one = {
        "a:same": "1",
        "a:db": {"host": "x", "key": {"secure": "v1:1"}},
        "a:token": ROTATED,
        "a:list": [ROTATED],
        "a:args": ["-v", ROTATED],
    }
    other = {"a:same": "1", "a:db": {"host": "y", "key": {"secure": "v1:2"}}, "kubernetes:kubeconfig": "path"}
    other["a:args"] = ["-q", ROTATED]

    assert differences(one, other) == {
        ("a:args",): (["-v", SECRET], ["-q", SECRET]),
        ("a:db", "host"): ("x", "y"),
        ("a:list",): ([SECRET], None),
        ("a:token",): (SECRET, None),
    }


@pytest.mark.parametrize("key", ["version", "aws:region", "db.port", 'labels["app.io/name"]', "hosts[0]"])
def test_a_key_is_spelled_as_it_is_typed(key):
    assert spell_key(parse_key(key, "app"), "app") == key


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (("a", "b", 0), "x"),
        (("a", "b", 1), None),
        (("a", "b", 0, 0), None),
        (("s", "in"), ROTATED),
        (("no", "x"), None),
    ],
)
def test_looking_up_a_value(path, expected):
    assert value_at({"a": {"b": ["x"]}, "s": ROTATED}, path) == expected


def test_a_setting_named_secure_is_no_secret():
    cookies = [{"app:cookie": {"secure": value}} for value in ("true", "false")]
    assert differences(*cookies) == {("app:cookie", "secure"): ("true", "false")}
