"""The record of a stack's releases. It adds verdicts to Pulumi's history, and never decides what is run."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from tasklib.files import hashed_name

Verdict = Literal["ready", "not-ready", "failed", "unverified"]
#: A commit is handed to git, so it must not be able to pass for an option.
COMMIT = r"^[0-9a-f]{40}([0-9a-f]{24})?$"

FORMAT = 1
MOST_RELEASES = 50
MOST_OBJECTS = 200
LONGEST_TEXT = 200


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Entry(_Frozen):
    #: The update in Pulumi's history carries the same id.
    id: str
    number: Annotated[int, Field(ge=0, lt=2**53)] = 0
    time: AwareDatetime
    by: str
    commit: Annotated[str, StringConstraints(pattern=COMMIT)] | None
    dirty: bool
    version: str | None
    #: This is a digest of the config.
    config: str
    verdict: Verdict

    @property
    def is_bad(self) -> bool:
        return self.verdict in ("failed", "not-ready")

    def deploys_the_same(self, other: "Entry") -> bool:
        return (self.commit, self.dirty, self.config) == (other.commit, other.dirty, other.config)

    def describe(self) -> str:
        return f"by {self.by} at {self.time:%Y-%m-%d %H:%M %Z}"


class LastRun(_Frozen):
    """What the latest `up` left behind, whether it was a release or not."""

    started: AwareDatetime
    #: State had this time afterwards.
    state_time: str
    #: A digest of the program, settings and config. It is None if only a part of them was deployed.
    inputs: str | None
    #: A digest of the outputs of the stack's needs, if the run had read them.
    needs: str | None
    #: The apiVersion, kind, name and namespace of each object, unless only state can tell them.
    objects: tuple[tuple[str, str, str, str | None], ...] | None
    #: A digest of the objects and the version. It shows an edit by hand, though it cannot stop a forger.
    checksum: str | None = None

    def find_checksum(self, version: str | None) -> str:
        return hashed_name(self.objects, version)


class Record(_Frozen):
    format: int = FORMAT
    backend: str | None = None
    #: The oldest is first.
    releases: tuple[Entry, ...] = ()
    last_run: LastRun | None = None

    @property
    def last(self) -> Entry | None:
        return self.releases[-1] if self.releases else None

    def with_update(self, entry: Entry, *, changed: bool) -> Self:
        """Adds an update as soon as Pulumi has ended, if it is a release whatever its verdict will be."""
        is_release = changed or not (self.last and self.last.deploys_the_same(entry))
        return self._with_new(entry) if is_release else self

    def with_verdict(self, entry: Entry, run: LastRun | None, *, newest: str | None) -> Self:
        """`newest` is the id of the last release when Pulumi ended. Others may have deployed since then."""
        releases = tuple(
            each.model_copy(update={"verdict": entry.verdict}) if each.id == entry.id else each
            for each in self.releases
        )
        judged = self.model_copy(update={"releases": releases})
        if judged.last and judged.last.id != newest:
            return judged
        if not (judged.last and judged.last.verdict == entry.verdict):
            judged = judged._with_new(entry)
        return judged.model_copy(update={"last_run": run})

    def _with_new(self, entry: Entry) -> Self:
        numbered = entry.model_copy(update={"number": self.last.number + 1 if self.last else 1})
        releases = (*self.releases, numbered)[-MOST_RELEASES:]
        return self.model_copy(update={"releases": releases, "last_run": None})
