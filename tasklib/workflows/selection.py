"""Resolves --replace, --target and --exclude to URNs before Pulumi runs, which would find a typo too late."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tasklib.errors import UsageError, first_lines
from tasklib.events import Note, Step, Warn
from tasklib.pulumi.selectors import Catalog, Entry
from tasklib.pulumi.urn import label_of
from tasklib.workflows.session import Session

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


def select(session: Session, *, runs_program: bool) -> Selection:
    """`runs_program`: a selector may also mean a resource that is not in state yet."""
    options = session.options
    if not (options.replace or options.target or options.exclude):
        return Selection()
    if options.exclude:
        session.require_flags(["--exclude"])
    deployed = declared = Catalog(session.state.resources)
    open_ended = [each for each in (*options.target, *options.exclude) if not deployed.names_one(each)]
    if runs_program and open_ended and not session.runtime.dry:
        from tasklib.workflows.trial import trial_preview

        session.runtime.emit(Step(f"Previewing, to see what {open_ended[0]} selects in the program"))
        declared = Catalog([*trial_preview(session).planned, *session.state.resources])
    return Selection(
        replace=_resolve(session, "--replace", options.replace, deployed),
        target=_resolve(session, "--target", options.target, declared),
        exclude=_resolve(session, "--exclude", options.exclude, declared),
        dependents=options.target_dependents,
    )


def _resolve(session: Session, flag: str, selectors: Sequence[str], catalog: Catalog) -> list[str]:
    chosen: dict[str, None] = {}
    for selector in selectors:
        entries = catalog.resolve(selector)
        if flag == "--replace":
            entries = list(_replaceable(selector, entries))
        listed = first_lines([entry.urn for entry in entries], LISTED)
        session.runtime.emit(Note(f"{flag} {selector} selects:{listed}"))
        chosen |= dict.fromkeys(entry.urn for entry in entries)
    for urn in (urn for urn in chosen if "*" in urn):
        if others := [label_of(each.urn) for each in catalog.neighbours(urn) if each.urn not in chosen]:
            raise UsageError(
                f"Pulumi reads the * in {label_of(urn)} as a wildcard, and would also select "
                f"{', '.join(others)}.",
                "Select those too if that is acceptable, or rename the resource, with an alias.",
            )
        session.runtime.emit(
            Warn(f"Pulumi reads the * in {label_of(urn)} as a wildcard for new resources too.")
        )
    return list(chosen)


def _replaceable(selector: str, entries: list[Entry]) -> Iterator[Entry]:
    if all(entry.component for entry in entries):
        raise UsageError(f"{selector!r} is a component with nothing in it to replace.")
    return (entry for entry in entries if not entry.component)
