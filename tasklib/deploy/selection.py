"""Resolves --replace, --target and --exclude to URNs before Pulumi runs, which would find a typo too late."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tasklib.deploy.session import Session
from tasklib.errors import UsageError, first_lines
from tasklib.events import Note, Warn
from tasklib.options import Options
from tasklib.pulumi.objects import DeployedObject, as_resource
from tasklib.pulumi.selectors import Catalog, Selectable
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of
from tasklib.runtime import Runtime

LISTED = 20


@dataclass(frozen=True)
class Selection:
    replace: Sequence[str] = ()
    target: Sequence[str] = ()
    exclude: Sequence[str] = ()
    dependents: bool = False

    def arguments(self) -> list[str]:
        # Pulumi leaves alone whatever is not a target, even if told to replace it.
        target = dict.fromkeys((*self.target, *self.replace)) if self.target else ()
        flags = {"--replace": self.replace, "--target": target, "--exclude": self.exclude}
        chosen = [word for flag, urns in flags.items() for urn in urns for word in (flag, urn)]
        return chosen + (["--target-dependents"] if self.dependents else [])


def is_whole(session: Session, task: str) -> bool:
    """Whether the task reaches every resource, so that no selector or flag of Pulumi's leaves one out."""
    options, command = session.options, {"diff": "preview", "drift": "refresh"}.get(task, task)
    arguments = session.target.read_arguments(task, command, options.arguments)
    return arguments.is_whole and not (options.target or options.exclude)


def flags_used(options: Options) -> list[str]:
    """Names the selectors' flags that not every version of Pulumi has."""
    return ["--exclude"] * bool(options.exclude) + ["--target-dependents"] * options.target_dependents


def find_unresolved(session: Session) -> str | None:
    """Finds a selector that may mean a resource which is in the program, but not in state yet."""
    selectors = (*session.options.target, *session.options.exclude)
    if not selectors or session.runtime.dry:
        return None
    deployed = Catalog(session.state.read().resources)
    return next((each for each in selectors if not deployed.names_one(each)), None)


def resolve(session: Session, planned: Sequence[Mapping[str, Any]] = ()) -> Selection:
    """`planned` are the resources of a preview. Only what is deployed can be replaced."""
    options, runtime = session.options, session.runtime
    if not (options.replace or options.target or options.exclude):
        return Selection()
    deployed = Catalog(session.state.read().resources)
    declared = Catalog([*planned, *session.state.read().resources]) if planned else deployed
    return Selection(
        replace=_resolve(runtime, "--replace", options.replace, deployed),
        target=_resolve(runtime, "--target", options.target, declared),
        exclude=_resolve(runtime, "--exclude", options.exclude, declared),
        dependents=options.target_dependents,
    )


def select_objects(
    state: State, objects: Sequence[DeployedObject], selector: str | None
) -> list[DeployedObject]:
    """Unlike Pulumi's own flags, this can also select single objects of a Helm release."""
    if not selector:
        return list(objects)
    catalog = Catalog([*state.resources, *(as_resource(each) for each in objects if each.in_release)])
    urns = {entry.urn for entry in catalog.matches(selector) or catalog.resolve(selector)}
    return [each for each in objects if each.urn in urns or as_resource(each)["urn"] in urns]


def _resolve(runtime: Runtime, flag: str, selectors: Sequence[str], catalog: Catalog) -> list[str]:
    chosen: dict[str, None] = {}
    for selector in selectors:
        entries = catalog.resolve(selector)
        if flag == "--replace":
            entries = list(_replaceable(selector, entries))
        listed = first_lines([entry.urn for entry in entries], LISTED)
        runtime.emit(Note(f"{flag} {selector} selects:{listed}"))
        chosen |= dict.fromkeys(entry.urn for entry in entries)
    for urn in (urn for urn in chosen if "*" in urn):
        if others := [label_of(each.urn) for each in catalog.neighbours(urn) if each.urn not in chosen]:
            raise UsageError(
                f"Pulumi reads the * in {label_of(urn)} as a wildcard, and would also select "
                f"{', '.join(others)}.",
                "Select those too if that is acceptable, or rename the resource, with an alias.",
            )
        runtime.emit(Warn(f"Pulumi reads the * in {label_of(urn)} as a wildcard for new resources too."))
    return list(chosen)


def _replaceable(selector: str, entries: list[Selectable]) -> Iterator[Selectable]:
    if all(entry.component for entry in entries):
        raise UsageError(f"{selector!r} is a component with nothing in it to replace.")
    return (entry for entry in entries if not entry.component)
