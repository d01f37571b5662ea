import re
import subprocess
from pathlib import Path

import pytest

from tasklib.errors import UsageError
from tasklib.pulumi.arguments import DECIDING, SHORT_FLAGS, TAKE_A_VALUE, read_arguments, without_variables
from tasklib.pulumi.engine import engine_arguments


def read(typed="", declared="", command="up", always_refreshes=False, **variables):
    environ = {f"PULUMI_OPTION_{name}": value for name, value in variables.items()}
    return read_arguments(
        command, declared.split(), typed.split(), environ, always_refreshes=always_refreshes
    )


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--plan p.json --diff", "--diff"),
        ("--plan=p.json --strict --diff", "--diff"),
        ("--secrets-provider passphrase -m text", "-m text"),
        ("-yfr --yes=true --skip-preview --continue-on-error", "-r"),
        ("-p 4 --target urn", "-p 4 --target urn"),
    ],
)
def test_a_preview_gets_no_flag_that_only_up_has(given, kept):
    assert read(given).for_preview().words == kept.split()


@pytest.mark.parametrize(
    ("given", "by_default", "expected"),
    [
        ("", True, True),
        ("--diff", False, False),
        ("-yr", False, True),
        ("--refresh=false", True, False),
        ("--refresh=false --refresh", False, True),
    ],
)
def test_whether_pulumi_refreshes(given, by_default, expected):
    assert read(given, always_refreshes=by_default).is_on("refresh") is expected


@pytest.mark.parametrize(
    ("given", "values", "file"),
    [
        ("--config a=b=c --config=d=e", {"a": "b=c", "d": "e"}, None),
        ("-yc a=b -cd=e -c=f=g -c h", {"a": "b", "d": "e", "f": "g", "h": ""}, None),
        ("--config-path --color never", {}, None),
        ("--config-file one -c a=b --config-file=two", {"a": "b"}, "two"),
    ],
)
def test_the_config_among_pulumis_flags(given, values, file):
    assert (read(given).config, read(given).last("config-file")) == (values, file)


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        *(
            (line, True)
            for line in ("stack history --page-size 5", "stack", "stack --show-urns", "preview -c a=b")
        ),
        *((line, True) for line in ("config", "config get key", "stack tag ls", "refresh --preview-only")),
        *(
            (line, False)
            for line in ("stack rm", "stack --show-urns rm", "stack import", "stack tag set a b")
        ),
        *(
            (line, False)
            for line in ("config set get 1", "config --config-file get set a b", "config env add x")
        ),
        *(
            (line, False)
            for line in ("up", "cancel", "state delete x", "prepare", "destroy -m --preview-only")
        ),
        ("destroy --preview-only --preview-only=false", False),
        ("destroy -t urn --preview-only=true", True),
        ("destroy --preview-only --remove", False),
        ("refresh --preview-only --clear-pending-creates", False),
        ("refresh --preview-only --import-pending-creates=urn", False),
    ],
)
def test_which_commands_only_read(line, reads):
    command, _, typed = line.partition(" ")
    assert read(typed, command=command).only_reads(command) is reads


@pytest.mark.parametrize(
    ("command", "variable"),
    [("destroy", "REMOVE"), ("refresh", "CLEAR_PENDING_CREATES"), ("refresh", "IMPORT_PENDING_CREATES")],
)
def test_a_variable_can_make_a_preview_write_and_our_own_previews_drop_it(command, variable):
    arguments = read("--preview-only", command=command, **{variable: "true"})
    assert not arguments.only_reads(command)
    assert (arguments.for_preview().words, arguments.variables) == (["--preview-only"], {})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--target=urn", True),
        ("-yt urn", True),
        ("--exclude-protected", True),
        ("--exclude-protected=false", False),
        ("-x urn", True),
        ("-m --target", False),
        ("--target-dependents", False),
    ],
)
def test_which_flags_leave_resources_out(given, expected):
    assert read(given).is_whole is not expected


@pytest.mark.parametrize(
    "words", ["-s prod", "-rs prod", "-yfsprod", "--stack=prod", "-zC ..", "--event-log x", "-s"]
)
def test_no_place_can_name_another_stack(words):
    with pytest.raises(UsageError, match="cannot be passed") as caught:
        read(declared=words)
    assert "flags:" in caught.value.hint
    with pytest.raises(UsageError, match="cannot be passed"):
        read(words)


@pytest.mark.parametrize("words", ["-m -s", "-msave", "--message --stack", "-- -s"])
def test_a_value_is_no_flag(words):
    assert read(words).last("stack") is None


def test_a_flag_at_the_end_of_one_place_takes_no_value_from_the_next():
    with pytest.raises(UsageError, match="--message needs a value"):
        read("--target urn", declared="-m")


def test_variables_count_as_flags_unless_the_flag_is_given():
    assert read(TARGET='a,"b,c"').values("target") == ["a", "b,c"]
    assert read("-t d", TARGET="a").values("target") == ["d"]
    assert not read(always_refreshes=True, REFRESH="false").is_on("refresh")
    assert read(command="refresh", always_refreshes=True, REFRESH="true", REPLACE="a").words == []
    assert read(POLICY_PACK="a", TARGET="b").variables == {"PULUMI_OPTION_POLICY_PACK": "a"}
    with pytest.raises(UsageError, match="--cwd"):
        read(CWD="..")


@pytest.mark.parametrize(
    "variable", ["PULUMI_OPTION_YES", "PULUMI_OPTION_SKIP_PREVIEW", "PULUMI_SKIP_CONFIRMATIONS"]
)
def test_a_variable_that_pulumi_refuses_beside_preview_only_reaches_only_the_real_run(variable):
    arguments = read_arguments("destroy", [], [], {variable: "true"})
    assert arguments.variables == {variable: "true"}
    assert arguments.for_preview().variables == without_variables({variable: "true"}) == {}


@pytest.mark.parametrize(
    ("typed", "environ", "expected"),
    [
        ([], {}, False),
        (["--run-program"], {}, True),
        ([], {"PULUMI_RUN_PROGRAM": "1"}, True),
        ([], {"PULUMI_OPTION_RUN_PROGRAM": "true"}, True),
        ([], {"PULUMI_OPTION_RUN_PROGRAM": ""}, False),
        (["--run-program=false"], {"PULUMI_RUN_PROGRAM": "true"}, False),
    ],
)
def test_whether_a_refresh_runs_the_program(typed, environ, expected):
    assert read_arguments("refresh", [], typed, environ).runs_program is expected


@pytest.mark.pulumi_version
@pytest.mark.parametrize("command", DECIDING)
def test_the_tables_agree_with_pulumis_help(box, command):
    pulumi = box.pulumi_bin / "pulumi" if box.pulumi_bin else "pulumi"
    printed = subprocess.check_output([pulumi, command, "--help"], text=True)
    flags = re.findall(r"^ +(?:-(\w), )?--([\w-]+)( \w+(?!\S*\[=)\b)?", printed, re.MULTILINE)
    assert len(flags) > 20
    for letter, name, value in flags:
        assert letter in ("", "h") or SHORT_FLAGS[letter] == name
        assert value in ("", " false") or name in TAKE_A_VALUE  # One help text has `false` in backticks.


@pytest.mark.parametrize(
    ("words", "applies"), [("", True), ("-m --preview-only", True), ("--preview-only=true", False)]
)
def test_pulumi_is_told_to_apply_unless_it_only_previews(words, applies):
    assert ("--yes" in engine_arguments("refresh", "dev", words.split(), Path("log"), False)) is applies
