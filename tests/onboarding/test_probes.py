"""`doctor` asks every guard that needs no preview."""

from dataclasses import replace

import pytest

from tasklib.guards import GUARDS
from tasklib.guards.interface import Guard, Objection
from tasklib.onboarding import probes


def check_named(ran, name):
    return next(check for check in ran.json["checks"] if check["check"] == name)


def test_each_guard_of_place_or_state_is_asked_once(repo, monkeypatch):
    """The stack is not deployed, so the checks of its objects have nothing to ask about."""
    asked, checks = [], probes.ASKED_BY
    spies = {
        guard: replace(guard, check=lambda _, guard=guard: asked.append(guard) or ()) for guard in GUARDS
    }
    monkeypatch.setattr(probes, "GUARDS", list(spies.values()))
    monkeypatch.setattr(probes, "ASKED_BY", {spies[guard]: check for guard, check in checks.items()})
    repo.call("doctor")
    due = [
        guard
        for guard in GUARDS
        if guard.judges != "changes" and checks.get(guard) not in ("state", "rights")
    ]
    assert sorted(asked, key=GUARDS.index) == due


@pytest.mark.parametrize(
    ("judges", "stops", "status", "code"),
    [
        ("place", "a run that writes", "failed", 3),
        ("state", "every run", "failed", 3),
        ("state", "no run", "warning", 0),
        ("changes", "every run", "ok", 0),
    ],
)
def test_a_guard_that_is_added_to_the_list_is_asked(repo, monkeypatch, judges, stops, status, code):
    repo.config["projects"]["app"] = {"cluster": "none"}
    repo.save()
    added = Guard(
        "new", lambda _facts: [Objection("Not today.", "Wait.", stops=stops)], judges, needs_cluster=False
    )
    monkeypatch.setattr(probes, "GUARDS", (*GUARDS, added))
    ran = repo.call("doctor --json", expect=code)
    assert check_named(ran, "guards")["status"] == status
    assert ("Nothing is wrong" in ran.err, "Not today." in ran.err) == (status == "ok", status != "ok")


@pytest.mark.parametrize(("build", "status", "code"), [([], "failed", 2), (["npm", "ci"], "warning", 0)])
def test_dependencies_that_the_build_may_install_do_not_fail(repo, build, status, code):
    repo.write("pulumi/app/requirements.txt", "not-installed-here\n")
    repo.configure(cluster="none", build=build)
    check = check_named(repo.call("doctor --json", expect=code), "dependencies")
    assert (check["status"], check["message"]) == (status, "The program lacks not-installed-here.")
