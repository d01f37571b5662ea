"""The graph's two forms, and the pruning of logs."""

import os

import pytest
from support.stacks_yaml import HEAD, workspace

from tasklib.report import answers, many
from tasklib.stages.inventory import graph

DIAMOND = f"""{HEAD}projects:
  end: {{}}
  db: {{needs: end}}
  queue: {{needs: end}}
  app: {{needs: [db, queue], stages: {{dev: {{}}, "pr-*": {{cluster: eu, needs: db/dev}}}}}}
"""


def test_the_tree_shows_each_stack_under_all_that_it_needs():
    assert answers.tree(graph(workspace(DIAMOND))).splitlines() == [
        "end/dev",
        "├── db/dev",
        "│   └── app/dev",
        "└── queue/dev",
        "    └── app/dev (see above)",
    ]


def test_mermaid_takes_in_the_needs_of_other_stages():
    assert answers.mermaid(graph(workspace(DIAMOND), "pr-1")).splitlines() == [
        "flowchart LR",
        '  s1["app/pr-1"]',
        '  s2["db/dev"]',
        '  s3["end/dev"]',
        "  s2 --> s1",
        "  s3 --> s2",
    ]


@pytest.mark.parametrize(("old", "removed"), [(30, 11), (3, 3), (0, 0)])
def test_logs_beyond_the_last_twenty_runs_go_once_they_are_a_day_old(old, removed, tmp_path, monkeypatch):
    monkeypatch.setattr(many, "state_dir", lambda: tmp_path)
    runs = [tmp_path / "logs" / f"200001{day:02}T000000Z-x" for day in range(1, 31)]
    for run in runs:
        run.mkdir(parents=True)
    for run in runs[:old]:
        os.utime(run, (0, 0))

    new = many.new_log_folder()

    assert sorted(new.parent.iterdir()) == [*runs[removed:], new]
