"""The diff that a reviewer reads: fields, effects, what is hidden, and what each view makes of them."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.facts import facts_of, preview_of, recorded, step, urn

from tasklib.deploy.diff import describe_changes, list_messages
from tasklib.deploy.field_changes import UNKNOWN
from tasklib.errors import NotReady
from tasklib.events import Finding, OutputLine, Warn
from tasklib.guards.interface import PREVIEW, Guard, Objection
from tasklib.guards.review import Review
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE
from tasklib.report.answers import document
from tasklib.report.diff import diff_lines, with_public_values
from tasklib.report.markdown import markdown
from tasklib.report.summary import closing_lines, summary_lines
from tasklib.results import DeployResult, EngineResult, JobReport, StageResult
from tasklib.runtime import Runtime

SECRET = {SECRET_KEY: SECRET_SIGNATURE, "plaintext": '"open-sesame"'}
quick = settings(derandomize=True, max_examples=200, deadline=None)


def resource(inputs, token="aws:rds/instance:Instance", name="db"):
    made = {"urn": urn(token, name), "type": token, "custom": True, "id": "1", "inputs": inputs}
    return made | {"provider": f"{urn('pulumi:providers:aws', 'default')}::1"}


def workload(kind="Deployment", image="web:1", **spec):
    template = {"spec": {"containers": [{"name": "web", "image": image}]}}
    return recorded("web", kind, api_version="apps/v1", spec={"template": template, **spec})


def diff_of(*steps, state=(), restarted=(), **fields):
    facts = facts_of(*state, changes=preview_of(*steps), **fields)
    return describe_changes(facts, lambda text: "known-secret" in text, restarted)


def lines_of(diff):
    return [line.text.strip() for line in diff_lines(diff)]


def changed(old, new, reported=(), token="aws:rds/instance:Instance"):
    return diff_of(step("update", resource(old, token), resource(new, token), diffs=list(reported)))


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def ports(*numbers):
    return {"ports": [{"port": number} for number in numbers]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"size": "small"}, {"size": "large"}, ["size: small → large"]),
        ({"port": 80}, {"port": "80"}, ['port: 80 → "80"']),
        ({"version": "1.0"}, {"version": "1.0.1"}, ['version: "1.0" → 1.0.1']),
        ({"on": True}, {"on": False}, ["on: true → false"]),
        ({"a": 0}, {"b": ""}, ["a: 0 → (none)", 'b: (none) → ""']),
        ({}, {"tags": {"a.b/c": "x"}}, ['tags["a.b/c"]: (none) → x']),
        ({}, {"emptyDir": {}}, ["emptyDir: (none) → {}"]),
        (env(B="b", C="c"), env(A="a", B="b", C="c"), ["env[A].value: (none) → a"]),
        (env(A="a", B="b"), env(B="b", A="a"), ['env: "in the order A, B" → "in the order B, A"']),
        ({"ports": [{"port": 1}]}, {"ports": [{"port": 2}]}, ["ports[0].port: 1 → 2"]),
        (ports(1, 2), ports(3, 1, 2), ["ports[0].port: (none) → 3"]),
        (ports(1, 2, 3), ports(2, 3), ["ports[0].port: 1 → (none)"]),
        (ports(1, 2), ports(2, 1), ['ports: "in the order 0, 1" → "in the order 1, 0"']),
        (env(A="a"), {"env": env(A="a")["env"] * 2}, ["env[1].name: (none) → A", "env[1].value: (none) → a"]),
        (env(__A="a"), env(__A="b"), ["env[__A].value: a → b"]),
        ({"args": ["a", "b"]}, {"args": ["a"]}, ['args: ["a", "b"] → ["a"]']),
        (
            {"args": ["a", "-" * 200, "b"]},
            {"args": ["A", "-" * 200, "B"]},
            ["args, item 1: a → A", "args, item 3: b → B"],
        ),
        ({"host": "a"}, {"host": UNKNOWN}, ["host: a → (known after the update)"]),
        ({"conf": "a\nb\nc\n"}, {"conf": "a\nB\nc\n"}, ["conf, line 2: b → B"]),
        ({"conf": "a\nb\nc"}, {"conf": "x\na\nb"}, ["conf, line 1: (none) → x", "conf, line 3: c → (none)"]),
        (
            {"conf": "a\n"},
            {"conf": "a\n" + "b\n" * 300},
            [*(f"conf, line {number}: (none) → b" for number in range(2, 7)), "conf, 295 more lines"],
        ),
        (
            {"conf": "size: 1\npassword: open-sesame"},
            {"conf": "size: 2\npassword: open-sesame"},
            ['conf, line 1: "size: 1" → "size: 2"'],
        ),
        ({"arn": "aws:secret:a"}, {"arn": "aws:secret:b"}, ["arn: aws:secret:a → aws:secret:b"]),
        ({"existingSecret": "a"}, {"existingSecret": "b"}, ["existingSecret: a → b"]),
        ({"maxToken": 100}, {"maxToken": 200}, ["maxToken: 100 → 200"]),
        ({"ink": "a\x1b[31m"}, {"ink": "a\x1b[32m"}, [r'ink: "a\u001b[31m" → "a\u001b[32m"']),
        ({"x": "a" * 500 + "1"}, {"x": "a" * 500 + "2"}, [f"x: …{'a' * 20}1 → …{'a' * 20}2"]),
        ({"__defaults": ["a"]}, {"__defaults": ["b"]}, []),
    ],
)
def test_each_changed_field_has_its_old_and_its_new_value(old, new, expected):
    assert lines_of(changed(old, new)) == ["~  update Instance/db (aws)", *expected]


def test_a_field_that_only_the_provider_sees_changing_is_named():
    old = resource({"size": "small", "chart": {"a": 1}}) | {"outputs": {"size": "large"}}
    diff = diff_of(step("update", old, resource(old["inputs"]), diffs=["size", "chart"]))
    assert lines_of(diff)[1:] == ["size: large → small", "chart"]


@pytest.mark.parametrize(
    ("old", "new", "reported"),
    [
        ({"a": SECRET}, {"a": SECRET}, ["a"]),
        ({"a": SECRET}, {"a": SECRET}, ['a["b.c"][0].d']),
        ({"a": "open-sesame"}, {"a": SECRET}, []),
        ({"a": SECRET}, {"a": "open-sesame"}, []),
        ({"a": {"b": "open-sesame"}}, {"a": SECRET}, []),
        ({"a": ["open-sesame"]}, {"a": ["x", SECRET]}, []),
        ({"a": "x=open-sesame"}, {"a": "x=[secret]"}, []),
        ({"a": "x known-secret"}, {"a": "x open-sesame"}, []),
        ({"a": "1\nknown-secret"}, {"a": "1\nopen-sesame"}, []),
        ({"masterPassword": "open-sesame"}, {"masterPassword": "x"}, []),
        ({"kubeconfig": "open-sesame"}, {"kubeconfig": "x"}, []),
        ({"url": "db://me:open-sesame@a"}, {"url": "db://me:open-sesame@b"}, []),
        ({"password": 12345678}, {"password": 87654321}, []),
        ({"args": ["--password=open-sesame"]}, {"args": ["-v"]}, []),
        ({"args": ["-v"]}, {"args": ["--db-password", "open-sesame"]}, []),
        ({"args": ["-" * 200, "--token", "open-sesame"]}, {"args": ["-" * 200, "--token", "x"]}, []),
        ({"url": "https://a/?token=open-sesame"}, {"url": "https://a/"}, []),
        ({"conf": "[db]\npassword = open-sesame"}, {"conf": "[db]\npassword = x"}, []),
        ({"conf": '{\n"apiKey":"open-sesame"\n}'}, {"conf": '{\n"apiKey":"x"\n}'}, []),
        ({"pem": "-----BEGIN PRIVATE KEY-----\na"}, {"pem": "-----BEGIN PRIVATE KEY-----\nb"}, []),
        *(
            ({"values": text % "open-sesame"}, {"values": text % "x"}, [])
            for text in (
                "env:\n- name: DB_PASSWORD\n  value: %s",
                "token: |\n  %s\nsize: 1",
                "kind: Secret\ndata:\n  a: %s",
            )
        ),
        ({"values": "env:\n- name: TOKEN\n  value: open-sesame"}, {"values": "x"}, []),
        (*({"extra": [{"kind": "Secret", "data": {"a": text}}]} for text in ("b3Blbg==", "eA==")), []),
        ({"password": {"value": "open-sesame"}}, {"password": {"value": "x"}}, []),
        (env(API_KEY="open-sesame"), env(API_KEY="x"), []),
        ({"extra": "x"}, {"extra": [{"name": "TOKEN", "value": "open-sesame"}]}, []),
        ({"extra": [{"stringData": {"a": "open-sesame"}}]}, {"extra": [{"stringData": {"a": "x"}}]}, []),
    ],
)
def test_a_secret_is_hidden_on_both_sides(old, new, reported):
    (line,) = lines_of(changed(old, new, reported))[1:]
    assert line.endswith(": [secret] → [secret]")


def test_a_secrets_data_and_a_components_inputs_are_never_shown():
    secret = changed({"data": {"a": "b3Blbg=="}}, {"data": {"a": "eA=="}}, token="kubernetes:core/v1:Secret")
    assert lines_of(secret) == ["~  update Secret/db", "data.a: [secret] → [secret]"]
    old, new = (
        resource({"yaml": text}, "kubernetes:yaml/v2:ConfigGroup") | {"custom": False} for text in "ab"
    )
    assert lines_of(diff_of(step("update", old, new))) == ["~  update ConfigGroup/db"]


def test_a_key_that_leaves_a_secret_is_shown_as_gone():
    login = resource({"data": SECRET}, "kubernetes:core/v1:Secret")
    kinds = {"data.a": {"diffKind": "update"}, "data.b": {"diffKind": "delete"}}
    diff = diff_of(step("update", login, login, detailedDiff=kinds))
    assert lines_of(diff)[1:] == ["data.a: [secret] → [secret]", "data.b: [secret] → (none)"]


def test_a_name_adds_no_line_and_the_report_says_what_the_terminal_does():
    old, new = (resource({"text": text}, name="db\nEffect:") for text in ("a b", "a  b"))
    diff = diff_of(step("update", old, new))
    assert lines_of(diff) == [r"~  update Instance/db\nEffect: (aws)", 'text: "a b" → "a  b"']

    rows = [diff.resources[0] | {"fields": [], "failed": False}]
    report = markdown(EngineResult("diff", diff=diff.resources, resources=rows))
    assert '- update `Instance/db Effect: (aws)`\n  - `text`: `"a b"` → `"a  b"`' in report


keys = st.sampled_from(["name", "value", "image", "a", "b.c"])
values = st.recursive(
    st.sampled_from([None, 0, 1, True, "", "x", "y", "x\ny", SECRET]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@quick
@given(values, values)
def test_inputs_of_any_shape_give_a_diff_without_their_secrets(old, new):
    diff = changed({"spec": old}, {"spec": new}, ["spec.a[0]"])
    assert "open-sesame" not in json.dumps(diff.resources)
    assert not changed({"spec": old}, {"spec": deepcopy(old)}).resources[0]["fields"]


def test_a_generated_name_is_not_shown_as_if_the_update_would_use_it():
    def generated(ending, value):
        made = recorded("page")
        made["inputs"] = {
            "metadata": {"name": f"page-{ending}", "annotations": {"pulumi.com/autonamed": "true"}},
            "data": {"a": value},
        }
        return made, resource({"from": f"page-{ending}"})

    (old, old_user), (new, new_user) = generated("0123abcd", "x"), generated("4567cdef", "y")
    assert lines_of(diff_of(step("replace", old, new), step("update", old_user, new_user))) == [
        "+- replace ConfigMap/page",
        "data.a: x → y",
        "~  update Instance/db (aws)",
        "from: page-0123abcd → page-(new)",
    ]


RETAINS = "persistentVolumeClaimRetentionPolicy"


def unavailable(most):
    return {"rollingUpdate": {"maxUnavailable": most}}


def partition(first):
    return {"rollingUpdate": {"partition": first}}


@pytest.mark.parametrize(
    ("kind", "old", "new", "expected"),
    [
        ("Deployment", {}, {"image": "web:2"}, ["roll"]),
        ("DaemonSet", {}, {"image": "web:2"}, ["roll"]),
        ("Deployment", {"replicas": 1}, {"replicas": 3}, []),
        ("Deployment", {"replicas": 1}, {"replicas": 0, "image": "web:2"}, ["down"]),
        ("Deployment", {"replicas": 0}, {"replicas": 0, "image": "web:2"}, []),
        ("Deployment", {}, {"image": "web:2", "strategy": {"type": "Recreate"}}, ["down"]),
        ("Deployment", {}, {"image": "web:2", "paused": True}, ["unknown"]),
        ("Deployment", {}, {"image": "web:2", "strategy": unavailable(1)}, ["down"]),
        ("Deployment", {}, {"image": "web:2", "strategy": {"rollingUpdate": {"maxSurge": 0}}}, ["down"]),
        ("Deployment", {}, {"image": "web:2", "replicas": 2, "strategy": unavailable("50%")}, ["roll"]),
        ("Deployment", {}, {"image": "web:2", "replicas": 2, "strategy": unavailable("100%")}, ["down"]),
        ("StatefulSet", {}, {"image": "web:2", "replicas": 3, "updateStrategy": partition(2)}, ["roll"]),
        ("StatefulSet", {}, {"image": "web:2", "replicas": 3, "updateStrategy": partition(3)}, ["unknown"]),
        ("StatefulSet", {}, {"image": "web:2"}, ["down"]),
        ("StatefulSet", {"replicas": 3}, {"replicas": 3, "image": "web:2"}, ["roll"]),
        ("StatefulSet", {}, {"image": "web:2", "updateStrategy": {"type": "OnDelete"}}, ["unknown"]),
        ("StatefulSet", {"replicas": 3}, {"replicas": 2}, []),
        ("StatefulSet", {"replicas": 3}, {"replicas": 2, RETAINS: {"whenScaled": "Delete"}}, ["data"]),
    ],
)
def test_the_effect_of_updating_a_workload(kind, old, new, expected):
    diff = diff_of(step("update", workload(kind, **old), workload(kind, **new)))
    assert [effect["kind"] for effect in diff.effects] == expected


FIRST, LAST = ("delete-replaced", "create-replacement"), ("create-replacement", "delete-replaced")


@pytest.mark.parametrize(
    ("old", "steps", "expected"),
    [
        (workload(), FIRST, ["down"]),
        (workload(), LAST, ["roll"]),
        (workload(), ["delete"], ["down"]),
        (workload() | {"retainOnDelete": True}, ["delete"], []),
        (workload("StatefulSet", **{RETAINS: {"whenDeleted": "Delete"}}), ["delete"], ["data", "down"]),
        (recorded("web", "Service"), FIRST, ["down"]),
        (recorded("page"), FIRST, []),
        (recorded("migrate", "Job", api_version="batch/v1"), FIRST, ["run"]),
        (recorded("files", "PersistentVolumeClaim"), ["delete"], ["data"]),
        (recorded("files", "PersistentVolumeClaim"), FIRST, ["data"]),
        (recorded("web", "Namespace", None), ["delete"], ["data"]),
        (recorded("db", "Cluster", api_version="postgresql.cnpg.io/v1"), ["delete"], ["data"]),
        (recorded("web", "Role", api_version="rbac.authorization.k8s.io/v1"), ["delete"], []),
        (resource({}), ["delete"], ["data"]),
        (resource({}), FIRST, ["data", "down"]),
        (resource({}, "kubernetes:helm.sh/v3:Release"), ["update"], ["unknown"]),
    ],
)
def test_the_effect_of_deleting_or_replacing(old, steps, expected):
    lines = [step(op, old, None if op.startswith("delete") else old) for op in steps]
    assert [effect["kind"] for effect in diff_of(*lines, state=[old]).effects] == expected


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        ("Service", {}, "stops answering at its name and address, and gives way to site"),
        ("Ingress", {}, "gives way to site"),
        ("StatefulSet", {"volumeClaimTemplates": [{}]}, "gives way to site, which does not get its volumes"),
    ],
)
def test_the_effect_of_renaming(kind, spec, expected):
    old, new = (recorded(name, kind, spec=spec) for name in ("web", "site"))
    diff = diff_of(step("create", None, new), step("delete", old), state=[old])
    assert lines_of(diff)[-2:] == ["Effect:", f"{kind}/web {expected}"]


def test_a_service_that_is_replaced_under_another_name_stops_answering():
    old = recorded("web", "Service")
    new = recorded("site", "Service") | {"urn": old["urn"]}
    [effect] = diff_of(step(LAST[0], old, new), step(LAST[1], old), state=[old]).effects
    assert effect["kind"] == "down" and effect["message"].endswith("gives way to site")


def test_the_label_that_only_a_preview_adds_is_left_out():
    old, new = recorded("page"), deepcopy(recorded("page"))
    new["inputs"]["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "pulumi"}
    assert lines_of(diff_of(step("replace", old, new))) == ["+- replace ConfigMap/page"]


def test_a_default_provider_that_comes_is_left_out():
    default, own = (resource({}, "pulumi:providers:aws", name) for name in ("default_6_0_0", "west"))
    assert lines_of(diff_of(step("create", None, default), step("create", None, own))) == [
        "+  create aws/west"
    ]


def test_a_new_key_of_a_secret_is_told_from_a_changed_one():
    managed = {"managedFields": [{"fieldsV1": {"f:data": {"f:user": {}}}}]}
    old = resource({"data": SECRET}, "kubernetes:core/v1:Secret") | {"outputs": {"metadata": managed}}
    diff = diff_of(step("update", old, old, diffs=["data.user", "data.host"]))
    assert lines_of(diff)[1:] == ["data.user: [secret] → [secret]", "data.host: (none) → [secret]"]


def test_what_we_delete_first_or_restart_is_in_the_effect():
    web = workload()
    steps = step(LAST[0], web, web), step(LAST[1], web)
    diff = diff_of(*steps, state=[web], replacing=[web["urn"]], restarted=["Deployment/api"])
    assert lines_of(diff)[-3:] == [
        "Effect:",
        "Deployment/web is down for a time, since it is deleted before it is made again",
        "Deployment/api restarts, to read its changed config",
    ]


@pytest.mark.parametrize(
    ("path", "is_shown"),
    [
        *(
            (path, True)
            for path in ("spec.replicas", "spec.image", "values.image.tag", "values.replicaCount")
        ),
        ("spec.resources.requests.storage", True),
        *((path, False) for path in ("data.image", "values.env.image", "values.image.pullSecret.user")),
        *((path, False) for path in ("metadata.annotations.replicas", "spec.host", "spec.resources.url")),
    ],
)
def test_a_report_has_only_the_values_of_images_replicas_and_resources(path, is_shown):
    old, new = "before", "after"
    for key in reversed(path.split(".")):
        old, new = {key: old}, {key: new}
    diff = changed(old, new)
    row = {"resource": "Instance/db", "urn": diff.resources[0]["urn"], "op": "update"}
    result = EngineResult("diff", diff=diff.resources, resources=[row | {"fields": [], "failed": False}])
    stage = StageResult("stacks.diff", stacks=[result])
    result.job = JobReport("app", "dev", "", "done")

    for text in (markdown(with_public_values(stage)), json.dumps(document(with_public_values(stage)))):
        assert path in text and ("before" in text) is is_shown
    assert f"`{path}`: `before` → `after`" in markdown(stage)


def test_what_a_quiet_preview_has_said_is_passed_on():
    web = workload()["urn"]
    policy = {"enforcementLevel": "advisory", "policyPackName": "team", "policyName": "limits"}
    events = [
        {"severity": "warning", "message": "old API\n", "urn": web},
        {"severity": "info", "message": "one\ntwo\n"},
        {"severity": "info", "message": "working", "ephemeral": True},
        {"severity": "debug", "message": "noise"},
        {"message": "no limits", "resourceUrn": web, **policy},
    ]
    assert list(list_messages(events)) == [
        Warn("Deployment/web: old API"),
        OutputLine("one"),
        OutputLine("two"),
        Warn("Deployment/web: no limits (policy team/limits)"),
    ]


@pytest.mark.parametrize(
    ("stops", "allow", "refuses"),
    [("a run that writes", [], True), ("a run that writes", ["data"], False), ("no run", [], False)],
)
def test_a_diff_says_which_objections_would_refuse_an_up(stops, allow, refuses):
    facts = facts_of(intent=PREVIEW)
    guard = Guard("data", lambda facts: [Objection("It goes.", "Keep it.", stops=stops)])
    review = Review(facts.target.stack, PREVIEW, allow, Runtime(), [guard])
    for _ in range(2):
        review.judge(facts, "state")
    result = EngineResult("diff", "web", objections=review.objections)

    (objection,) = document(result)["objections"]
    assert (objection["guard"], objection["message"], objection["refuses"]) == ("data", "It goes.", refuses)
    assert "It goes." in markdown(result) and ("would refuse an `up`" in markdown(result)) is refuses
    assert list(summary_lines(result))[-1].text.endswith("up would be refused") is refuses


RELEASE = {"number": 4, "version": "1.2", "commit": "1a2b3c4d5e6f", "dirty": False, "verdict": "ready"}
RUNNING = "Running now: release 4 (version 1.2, commit 1a2b3c4d), ready."


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({}, RUNNING),
        ({"version": None, "commit": None, "verdict": None}, "Running now: release 4, with no verdict."),
        (
            {"version": None, "dirty": True, "verdict": "not-ready"},
            "Running now: release 4 (commit 1a2b3c4d with uncommitted changes), not ready.",
        ),
    ],
)
@pytest.mark.parametrize("error", [None, NotReady("It crashes.")])
def test_the_last_line_and_the_top_of_the_report_say_what_runs(known, expected, error):
    result = DeployResult("up", "web", error=error, running=RELEASE | known)
    assert [line.text for line in closing_lines(result)] == [*["error: It crashes."] * bool(error), expected]
    assert markdown(result).split("\n\n")[1].strip() == expected

    result.job = JobReport("web", "dev", "", "failed" if error else "done", seconds=1)
    stage = StageResult("stacks.up", stage="dev", stacks=[result])
    assert any("web/dev" in line.text and line.text.endswith(expected) for line in summary_lines(stage))
    assert expected in markdown(stage).split("\n\n")[1]


def test_a_version_stays_text_in_the_report():
    result = DeployResult("up", running=RELEASE | {"version": "[a](b) @team"})
    assert "`Running now: release 4 (version [a](b) @team, " in markdown(result)


def test_a_stages_report_begins_with_its_addresses():
    outputs = {"url": "https://pr-7.example.com", "hook": "https://example.com/T0/key", "size": 3}
    found = [Finding("Ingress/web", "ready", "has an address", addresses=("192.0.2.7",))]
    stack = DeployResult("up", outputs=outputs, readiness=found, job=JobReport("web", "pr-7", "", "done"))
    assert markdown(StageResult("stacks.up", stage="pr-7", stacks=[stack])).split("\n\n")[1:3] == [
        "**Addresses**",
        "- `web/pr-7` `url`: <https://pr-7.example.com>\n- `web/pr-7` `Ingress/web`: `192.0.2.7`",
    ]
