"""Stages of several projects, for the tests of `stacks.*`."""

from pathlib import Path

from support.resources import config_map


def add_projects(repo, **needs):
    """Makes these the repo's only projects, each with one ConfigMap in a namespace of its own."""
    repo.config["projects"].clear()
    for name, needed in needs.items():
        repo.add_project(name, namespace=f"{repo.namespace}-{{project}}-{{stage}}", needs=needed)
        repo.declare(config_map(f"{name}-settings"), project=name)


def namespace_of(repo, project, stage="dev"):
    return f"{repo.namespace}-{project}-{stage}"


def config_maps(repo, project, stage="dev"):
    return repo.live("configmap", namespace_of(repo, project, stage))


def by_project(ran):
    return {each["project"]: each for each in ran.json["stacks"]}


def states(ran):
    return {project: each["state"] for project, each in by_project(ran).items()}


def logged(repo, project, stage="dev"):
    """What the stack's logs hold so far."""
    return "".join(map(Path.read_text, repo.home.rglob(f"{project}@{stage}.log")))
