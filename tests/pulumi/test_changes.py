"""What a change set says, and that a log without Pulumi's summary proves nothing."""

import json
import sys
from dataclasses import replace

import pytest
from support.facts import DEFAULT, NAME, preview_of, recorded, step, target_with, urn

from tasklib.pulumi.changes import ChangeSet, EventLog
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.engine import run_engine
from tasklib.pulumi.process import RunFolder
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE, STACK_TYPE
from tasklib.runtime import Runtime

CREATE = step("create", new=recorded("page"))
SUMMARY = json.dumps({"summaryEvent": {"resourceChanges": {"create": 1, "same": 2}}})
#: The real Pulumi cuts its log short only on a full disk, which takes a mount.
WRITES_A_LOG = f"""#!{sys.executable} -IS
import os, sys
path = next(each for each in sys.argv if each.startswith("--event-log=")).partition("=")[2]
open(path, "w").write(os.environ["LOG"])
"""


@pytest.mark.parametrize(
    ("log", "counts"),
    [
        ("", None),
        (f"{CREATE}\n", None),
        (f"{CREATE}\n{SUMMARY[:30]}\n", None),
        (f"{SUMMARY}\n", {"create": 1}),
    ],
    ids=["empty", "no summary", "half a summary", "whole"],
)
def test_a_success_counts_only_with_a_summary(tmp_path, log, counts):
    program, environ = tmp_path / "pulumi", {"LOG": log, "TMPDIR": str(tmp_path)}
    program.write_text(WRITES_A_LOG)
    program.chmod(0o755)
    target, folder = target_with(directory=tmp_path), RunFolder(environ)
    pulumi = Pulumi(str(program), target.stack, target.project, NAME, environ, Runtime())

    outcome = run_engine(pulumi, folder, "up", [])
    folder.remove()

    assert outcome.log.changes.is_complete is bool(counts)
    if counts:
        assert (outcome.error, outcome.log.changes.counts) == (None, counts)
    else:
        assert f"the disk of {tmp_path} is full" in outcome.error.message


PAGE = recorded("page")
SECRET = {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "[secret]"}


def outputs(old, new):
    root = {"urn": urn(STACK_TYPE, "web-dev"), "type": STACK_TYPE}
    return step("same", root | {"outputs": old}, root | {"outputs": new})


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step("same", PAGE, PAGE), outputs({"url": "a"}, {"url": "a"})], True),
        ([step("read", PAGE, PAGE), outputs(None, {})], True),
        *(([step(op, PAGE, PAGE)], False) for op in ("update", "replace", "import")),
        ([CREATE], False),
        ([step("delete", PAGE)], False),
        ([outputs({"url": "a"}, {"url": "b"})], False),
        ([outputs({"url": "a"}, {})], False),
        ([outputs({"db": {"password": SECRET}}, {"db": {"password": SECRET}})], False),
        ([step("same", PAGE, PAGE | {"protect": True})], False),
        ([step("same", PAGE, PAGE | {"retainOnDelete": True})], False),
        ([step("same", PAGE, recorded("page", by=DEFAULT | {"id": "2"}))], False),
        ([step("same", PAGE | {"urn": urn(PAGE["type"], "alias")}, PAGE)], False),
    ],
)
def test_a_preview_is_empty_only_if_an_update_would_leave_state_as_it_is(steps, expected):
    assert preview_of(*steps).is_surely_empty is expected


def test_a_preview_that_did_not_end_is_not_empty():
    assert not ChangeSet().is_surely_empty


def generated(name, **spec):
    resource = recorded(name, spec=spec) | {"urn": PAGE["urn"]}
    resource["inputs"]["metadata"]["annotations"] = {"pulumi.com/autonamed": "true"}
    return step("create", new=resource)


def using(name):
    return step("create", new=recorded("site", "Pod", spec={"configMap": name}))


@pytest.mark.parametrize(
    ("first", "second", "are_alike"),
    [
        ([CREATE, using("a")], [using("a"), CREATE], True),
        ([using("a")], [using("a"), step("same", PAGE, PAGE)], True),
        ([generated("page-1a2b"), using("page-1a2b")], [generated("page-3c4d"), using("page-3c4d")], True),
        ([generated("page-1a2b", size=1)], [generated("page-3c4d", size=2)], False),
        ([using("a")], [using("b")], False),
        ([CREATE], [step("create", new=recorded("other") | {"urn": PAGE["urn"]})], False),
        ([step("update", PAGE, PAGE)], [step("replace", PAGE, PAGE)], False),
        ([using("a")], [using("a"), step("delete", PAGE)], False),
    ],
)
def test_two_previews_have_one_digest_if_they_change_the_same(first, second, are_alike):
    assert (preview_of(*first).digest() == preview_of(*second).digest()) is are_alike


@pytest.mark.parametrize(
    ("shown", "repair", "op", "is_ours"),
    [
        ("same", "update", "update", True),
        ("same", "replace", "replace", True),
        ("update", "replace", "replace", True),
        ("update", "update", "update", False),
        ("replace", "update", "replace", False),
        ("delete", "replace", "delete", False),
    ],
)
def test_a_repair_is_added_unless_the_preview_shows_as_much(shown, repair, op, is_ours):
    before = replace(preview_of(step(shown, PAGE, PAGE)), counts={} if shown == "same" else {shown: 1})

    after = before.with_repair(PAGE["urn"], repair, "it has failed")

    (change,) = after.changing
    assert (change.op, change.reason, after.counts) == (op, "it has failed" if is_ours else None, {op: 1})
    assert change.deletes_first is (is_ours and op == "replace")
    assert before.by_urn[PAGE["urn"]].op == shown


def test_a_resource_that_the_preview_lacks_gets_no_repair():
    assert preview_of().with_repair(PAGE["urn"], "update", "it has failed").is_surely_empty


def test_a_replacement_keeps_which_fields_it_adds_and_deletes():
    kinds = {"data.a": "add-replace", "data.b": "delete-replace", "data.c": "update-replace"}
    log, diff = EventLog(), {path: {"diffKind": kind} for path, kind in kinds.items()}
    for metadata in ({"op": "replace", "detailedDiff": diff}, {"op": "delete-replaced"}):
        log.read(json.dumps({"resourcePreEvent": {"metadata": {"urn": PAGE["urn"], **metadata}}}))
    (change,) = log.changes.changing
    assert (change.fields, change.added_fields, change.deleted_fields) == (
        (*kinds,),
        ("data.a",),
        ("data.b",),
    )
