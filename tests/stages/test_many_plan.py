"""Which stacks a run chooses, in what order they go, and how it ends."""

import signal
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasklib.api import Job, Scope, Watcher, run_stage
from tasklib.config import workspace as stacks_file
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry
from tasklib.errors import UP, AccessError, ChangesFound, NotReady, PulumiError, Refused, UsageError
from tasklib.events import Silent
from tasklib.options import Options
from tasklib.results import Result
from tasklib.runtime import Cancellation, Runtime
from tasklib.stages.inventory import matrix
from tasklib.stages.jobs import plan, run_jobs
from tasklib.stages.scope import choose
from tasklib.stages.stage import list_confirmed, verdict
from tasklib.workflows import WORKFLOWS

RUNTIME = Runtime(environ={})
STACKS = """
backend: file://.state
clusters: {eu: {context: eu}, us: {context: us}}
stages: {dev: {cluster: eu}, prod: {cluster: eu, protected: true}}
projects:
  site: {needs: [app]}
  app: {needs: [operator], stages: {dev: {}, prod: {}, "pr-*": {cluster: eu, needs: [operator/prod]}}}
  operator: {}
  solo: {cluster: us}
"""


@pytest.fixture
def workspace(tmp_path):
    made = stacks_file.parse(STACKS, tmp_path / "stacks.yaml")
    for project in made.projects:
        (tmp_path / "pulumi" / project).mkdir(parents=True)
        (tmp_path / "pulumi" / project / "Pulumi.yaml").write_text(f"name: {project}\nruntime: python\n")
    return made


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (Scope(["site", "solo"]), {"site": "named by --only", "solo": "named by --only"}),
        (
            Scope(["site"], with_needs=True),
            {"operator": "needed by app", "app": "needed by site", "site": "named by --only"},
        ),
        (
            Scope(["operator"], with_dependents=True),
            {"operator": "named by --only", "app": "needs operator", "site": "needs app"},
        ),
    ],
)
def test_each_stack_is_chosen_for_a_reason(workspace, scope, expected):
    chosen = choose(workspace, "dev", scope, RUNTIME)
    assert [(ref.project, why) for ref, why in chosen.items()] == list(expected.items())


@pytest.mark.parametrize("given", [{"only": [""]}, {"changed": " "}])
def test_an_unset_variable_does_not_choose_the_whole_stage(given):
    with pytest.raises(UsageError, match="is empty"):
        Scope(**given)


@pytest.mark.parametrize(
    ("command", "stage", "only", "gated", "expected"),
    [
        ("up", "pr-1", [], True, ["verify operator/prod", "up app/pr-1 operator/prod"]),
        ("destroy", "pr-1", [], False, ["destroy app/pr-1"]),
        ("up", "dev", ["site"], True, ["verify app/dev", "up site/dev app/dev"]),
        ("up", "dev", ["site", "operator"], False, ["up operator/dev", "up site/dev operator/dev"]),
        (
            "up",
            "dev",
            ["site", "operator"],
            True,
            ["up operator/dev", "verify app/dev operator/dev", "up site/dev app/dev"],
        ),
        (
            "destroy",
            "dev",
            ["site", "operator"],
            False,
            ["destroy site/dev", "destroy operator/dev site/dev"],
        ),
    ],
)
def test_the_plan_keeps_the_order_across_stacks_left_out(workspace, command, stage, only, gated, expected):
    chosen = choose(workspace, stage, Scope(only, with_needs=not only), RUNTIME)
    jobs = plan(command, chosen, Ancestry(workspace), RUNTIME, gated=gated)
    assert [" ".join(map(str, (job.command, job.ref, *job.after))) for job in jobs] == expected


def test_waves_hold_only_what_was_chosen(workspace):
    def waves(stage, *only):
        found = matrix(workspace, stage, RUNTIME, scope=Scope(only)).details["waves"]
        return [sorted(each["project"] for each in wave) for wave in found]

    assert waves("dev") == [["operator", "solo"], ["app"], ["site"]]
    assert waves("dev", "site", "operator") == [["operator"], ["site"]]
    assert waves("pr-1") == [["app"]]


def test_a_name_from_another_stage_confirms_nothing(workspace):
    with pytest.raises(Refused, match="no stack of the stage dev"):
        run_stage("stacks.up", workspace, "dev", runtime=RUNTIME, confirm=["organization/app/prod"])


def test_a_stages_name_confirms_all_its_stacks_and_no_others(workspace):
    assert list_confirmed(workspace, "prod", ["prod"], RUNTIME) == [
        f"organization/{project}/prod" for project in ("operator", "app", "site", "solo")
    ]
    with pytest.raises(Refused, match="no stack of the stage prod"):
        list_confirmed(workspace, "prod", ["dev"], RUNTIME)
    with pytest.raises(Refused) as caught:
        run_stage("stacks.up", workspace, "prod", runtime=RUNTIME)
    assert caught.value.hint.endswith("--confirm prod")


def test_a_stage_that_no_project_has_is_an_error(tmp_path):
    text = 'stages: {dev: {cluster: none}, "pr-*": {cluster: none}}\nprojects: {app: {stages: {dev: {}}}}'
    with pytest.raises(UsageError, match=r"No project in stacks\.yaml has the stage pr-7"):
        run_stage("stacks.up", stacks_file.parse(text, tmp_path / "stacks.yaml"), "pr-7", runtime=RUNTIME)


def test_nothing_is_destroyed_while_a_dependent_cannot_be_read(workspace):
    (workspace.root / "pulumi" / "site" / "Pulumi.yaml").unlink()
    with pytest.raises(UsageError) as caught:
        run_stage("stacks.destroy", workspace, "dev", Options(yes=True), RUNTIME, scope=Scope(["app"]))
    assert caught.value.message.startswith("Cannot tell") and caught.value.result.details["stacks"] == []


def test_a_stage_offers_the_commands_of_its_stacks_and_then_itself(workspace, monkeypatch):
    def fail(_session, _result):
        raise NotReady("Not ready.", "Mend it.", [[UP, "--refresh"]])

    monkeypatch.setitem(WORKFLOWS, "pulumi.verify", fail)
    with pytest.raises(NotReady) as caught:
        run_stage("stacks.verify", workspace, "dev", Options(strict=True), RUNTIME, scope=Scope(["solo"]))
    assert caught.value.hint.endswith(
        "inv pulumi.up solo dev --strict --refresh && inv stacks.verify dev --strict --only solo"
    )
    assert len(caught.value.commands) == 2


def test_a_fault_of_ours_in_one_stack_leaves_the_others_their_results(workspace, monkeypatch):
    monkeypatch.setitem(WORKFLOWS, "pulumi.verify", lambda session, *_: {"solo": None}[session.stack.project])
    with pytest.raises(PulumiError, match=r"Failed: operator/dev\. Skipped: app/dev, site/dev") as caught:
        run_stage("stacks.verify", workspace, "dev", runtime=RUNTIME)
    assert [each.stack for each in caught.value.result.details["stacks"] if each.ok] == [
        "organization/solo/dev"
    ]


def job(number, *after):
    refs = tuple(StackRef(str(each), "dev") for each in after)
    return Job(Stack(str(number), "dev", None, None), str(number), "up", "", refs)


@pytest.mark.parametrize(
    ("errors", "exit_code"),
    [
        ([ChangesFound, None], 6),
        ([ChangesFound, NotReady], 5),
        ([NotReady, PulumiError, ChangesFound], 1),
        ([PulumiError, Refused, AccessError], 3),
    ],
)
def test_the_exit_code_is_the_most_telling(errors, exit_code):
    results = [job(n).label(Result("up", error=kind and kind("no"))) for n, kind in enumerate(errors)]
    assert verdict(results).exit_code == exit_code


@st.composite
def graphs(draw):
    """Draws the jobs that each job waits for directly."""
    later = range(1, draw(st.integers(1, 8)))
    return [set(), *(draw(st.sets(st.integers(0, number - 1), max_size=2)) for number in later)]


def all_needs(graph, number):
    return graph[number].union(*(all_needs(graph, each) for each in graph[number]))


class Tally(Watcher):
    def __init__(self):
        self.running, self.most, self.ended_before, self.over = set(), 0, {}, []

    def started(self, job):
        self.running.add(job.name)
        self.most = max(self.most, len(self.running))
        self.ended_before[int(job.name)] = set(self.over)
        return Silent()

    def ended(self, job, result):
        self.running.discard(job.name)
        self.over.append(int(job.name))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(graphs(), st.sets(st.integers(0, 7), max_size=2), st.integers(1, 4))
def test_a_job_runs_after_all_that_it_needs_unless_one_of_them_failed(graph, failing, limit):
    def work(job, _observer):
        return job.label(Result("up", error=PulumiError("no") if int(job.name) in failing else None))

    tally = Tally()
    results = run_jobs([job(n, *after) for n, after in enumerate(graph)], work, limit, tally, Cancellation())

    assert len(results) == len(graph)
    for number, result in enumerate(results):
        after = all_needs(graph, number)
        expected = "skipped" if after & failing else "failed" if number in failing else "done"
        assert result.details["state"] == expected
        assert number not in tally.ended_before if after & failing else after <= tally.ended_before[number]
    assert tally.most <= limit and sorted(tally.over) == list(range(len(graph)))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(graphs(), st.sets(st.integers(0, 7)))
def test_the_nearest_needs_lead_to_every_need_in_the_set(graph, among):
    projects = ", ".join(f"{number}: {{needs: {list(needs)}}}" for number, needs in enumerate(graph))
    text = f"stages: {{dev: {{cluster: none}}}}\nprojects: {{{projects}}}"
    refs = [StackRef(str(each), "dev") for each in among]
    every = [StackRef(str(each), "dev") for each in range(len(graph))]
    nearest = Ancestry(stacks_file.parse(text, Path("stacks.yaml"))).nearest(every, among=refs)
    reduced = [{int(need.project) for need in nearest[ref]} for ref in every]
    for number in range(len(graph)):
        assert all_needs(reduced, number) == all_needs(graph, number) & among


def test_independent_jobs_run_at_the_same_time():
    together = threading.Barrier(4, timeout=60)

    def work(job, _observer):
        return job.label(Result("up", outputs={"arrived": together.wait()}))

    results = run_jobs([job(n) for n in range(4)], work, 4, Watcher(), Cancellation())
    assert {each.outputs["arrived"] for each in results} == {0, 1, 2, 3}


def test_after_a_signal_what_runs_is_awaited_and_nothing_starts():
    cancellation = Cancellation()

    def work(job, _observer):
        cancellation.request(signal.SIGTERM)
        return job.label(Result("up"))

    results = run_jobs([job(0), job(1)], work, 1, Watcher(), cancellation)
    assert [(each.details["state"], each.exit_code) for each in results] == [("done", 0), ("skipped", 143)]


def test_a_run_that_stops_at_a_failure_starts_nothing_after_it():
    def work(job, _observer):
        return job.label(Result("up", error=PulumiError("no") if job.name == "1" else None))

    results = run_jobs([job(n) for n in range(3)], work, 1, Watcher(), Cancellation(), stops_at_failure=True)
    assert [(result.job.state, result.exit_code) for result in results] == [
        ("done", 0),
        ("failed", 1),
        ("skipped", 4),
    ]
