"""Work grows in step with the size of stacks.yaml, and what is too large is refused."""

import cProfile
import re
from contextlib import suppress

import pytest
from support.stacks_yaml import problems, workspace

from tasklib.api import Scope, Watcher
from tasklib.config.names import is_watched
from tasklib.config.workspace import Ancestry, ConfigError, parse
from tasklib.errors import PulumiError
from tasklib.report.answers import mermaid, tree
from tasklib.results import Result
from tasklib.runtime import Cancellation, Runtime
from tasklib.stages.inventory import graph, matrix
from tasklib.stages.jobs import plan, run_jobs
from tasklib.stages.scope import choose

RUNTIME = Runtime(environ={})
DEFAULTS = "defaults: {cluster: none, backend: file://.state}\n"
DEV = DEFAULTS + "stages: {dev: {}}\n"


def section(name, count, value=lambda n: ""):
    return f"{name}s:\n" + "".join(f"  {name}{n}: {{{value(n)}}}\n" for n in range(count))


def chain(count, more=""):
    return DEV + section("project", count, lambda n: f"{more} needs: [{f'project{n - 1}' if n else ''}]")


def fan(count):
    """All projects need the first, and one more needs them all."""
    text = DEV + section("project", count, lambda n: f"needs: [{'project0' if n else ''}]")
    return text + f"  last: {{needs: [{', '.join(f'project{n}' for n in range(count))}]}}\n"


def cluster_chain(count):
    clusters = section("cluster", count, lambda n: f"from_stack: {{project: project{n}}}")
    return DEV + clusters + section("project", count + 1, lambda n: f"cluster: cluster{n - 1}" if n else "")


def calls(work, *arguments):
    with cProfile.Profile() as profile:
        work(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


MISTAKES = {
    "needs": lambda size: DEV + section("project", size, lambda n: f"needs: [projetc{n}]"),
    "clusters": lambda size: (
        DEV
        + section("cluster", size, lambda n: "context: a")
        + section("project", size, lambda n: f"cluster: clustre{n}")
    ),
    "stages": lambda size: (
        DEFAULTS + section("stage", size) + section("project", size, lambda n: f"stages: {{stgae{n}: }}")
    ),
    "keys": lambda size: DEV + section("project", size, lambda n: f"nede{n}: a, namespace: {{stage}}"),
    "cycles": lambda size: DEV + section("project", size, lambda n: f"needs: [project{n ^ 1}]"),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", MISTAKES.values(), ids=MISTAKES)
def test_three_times_the_mistakes_take_about_three_times_the_work(make):
    def check(size):
        with suppress(ConfigError):
            assert workspace(make(size)).warnings()

    check(2)  # The first run also builds the validators.
    assert calls(check, 360) < 3.3 * calls(check, 120)


def test_the_right_name_is_suggested_among_many():
    found = problems(MISTAKES["needs"](300))
    assert found[-1] == "… and 250 more."
    assert [re.search(r"Did you mean project(\d+)", each)[1] for each in found[:-1]] == list(
        map(str, range(50))
    )


def test_every_cycle_is_counted_and_a_long_one_is_found():
    assert problems(MISTAKES["cycles"](300))[-1] == "… and 100 more."
    [problem] = problems(chain(1200).replace("needs: []", "needs: [project1199]"))
    assert problem.count(" -> ") == 1200


@pytest.fixture
def load(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: app\nruntime: python\n")
    return lambda text: parse(re.sub(r"(?m)^(  \w+: \{)", r"\1path: ., ", text), tmp_path / "stacks.yaml")


def jobs_of(loaded, command, stage="dev", only=()):
    return plan(command, choose(loaded, stage, Scope(only), RUNTIME), Ancestry(loaded), RUNTIME)


def fail(job, _observer):
    return job.label(Result("up", error=PulumiError("no")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "stage"),
    [(chain, "dev"), (fan, "dev"), (lambda size: chain(size, "stages: {pr-*: },"), "pr-1")],
    ids=["chain", "fan", "chain at a pattern"],
)
def test_four_times_the_needs_take_about_four_times_the_work(load, make, stage):
    def walk(size):
        loaded = load(make(size))
        drawn = graph(loaded, stage)
        assert tree(drawn) and mermaid(drawn) and jobs_of(loaded, "destroy", stage)
        assert matrix(loaded, stage, RUNTIME).details["waves"]
        assert run_jobs(jobs_of(loaded, "up", stage), fail, 1, Watcher(), Cancellation())

    walk(2)  # The first run also builds the validators.
    assert calls(walk, 240) < 4.3 * calls(walk, 60)


@pytest.mark.slow
def test_a_chain_longer_than_the_call_stack(load):
    loaded = load(chain(1200))
    lines = tree(graph(loaded)).splitlines()
    assert max(map(len, lines)) < 120
    assert [line.split()[-1] for line in lines if "(see below)" not in line] == [
        f"project{n}/dev" for n in range(1200)
    ]
    first, second = jobs_of(loaded, "destroy", only=["project0", "project1199"])
    assert (first.ref.project, second.after) == ("project1199", (first.ref,))
    results = run_jobs(jobs_of(loaded, "up"), fail, 8, Watcher(), Cancellation())
    assert {each.details["reason"] for each in results[1:]} == {"it needs project0/dev, which failed"}


def test_a_chain_of_clusters_has_a_limit():
    assert workspace(cluster_chain(50)).all_stacks() == workspace(cluster_chain(50)).all_stacks()
    [problem] = problems(cluster_chain(1200))
    assert "clusters.cluster50.from_stack: a chain of more than 50 clusters" in problem


@pytest.mark.slow
@pytest.mark.parametrize("own", ["", 'stages: {"*": }'], ids=["listed", "by a pattern"])
def test_projects_times_stages_has_a_limit(own):
    [problem] = problems(DEFAULTS + section("stage", 1000) + section("project", 1000, lambda n: own))
    assert "projects: more than 10,000 stacks" in problem


@pytest.mark.slow
def test_the_limit_itself_is_allowed():
    assert len(workspace(DEFAULTS + section("stage", 100) + section("project", 100)).stacks("stage7")) == 100


def test_a_watch_pattern_with_many_double_stars():
    assert not is_watched(["**", "a"] * 20 + ["b"], ["a"] * 60)
    assert is_watched(["**", "a"] * 20 + ["b"], ["a"] * 60 + ["b"])
