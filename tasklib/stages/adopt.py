"""`stacks.adopt` bootstraps each stack of a stage, and moves it to the portable kubeconfig."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tasklib import workflows
from tasklib.config.stack import StackRef
from tasklib.deploy.questions import Question, are_protected, asking
from tasklib.deploy.session import Session
from tasklib.errors import AGAIN, TasklibError
from tasklib.events import Note
from tasklib.files import write_atomically
from tasklib.migration.declaration import SETTING, with_managed
from tasklib.migration.move import Move
from tasklib.results import BootstrapResult, MoveResult, Result, StageResult, job_of
from tasklib.runtime import Action, Runtime
from tasklib.stages.jobs import Job
from tasklib.stages.stage import StageRun, spans_clusters


@dataclass(frozen=True)
class Adoption:
    """What is left to do for one stack."""

    bootstraps: bool = False
    #: These describe the move. There are none if the stack needs none.
    moves: Sequence[str] = ()
    #: stacks.yaml still tells us to leave the stack's kubeconfig alone.
    is_unmanaged: bool = False

    @property
    def is_done(self) -> bool:
        return not (self.bootstraps or self.moves or self.is_unmanaged)


def adopt(run: StageRun, result: StageResult) -> None:
    result.stacks = StageAdoption(run).adopt()
    run.conclude(result)


class StageAdoption:
    def __init__(self, run: StageRun) -> None:
        self._run, self._runtime, self._path = run, run.runtime, run.workspace.path
        self._jobs = run.plan("adopt", run.choose())
        stacks = [job.stack for job in self._jobs]
        self._options = replace(run.options, spans_clusters=spans_clusters(stacks), is_built=True)
        self._adoptions = {job.ref: self._inspect(job) for job in self._jobs}

    def adopt(self) -> list[Result]:
        """Asks, and adopts each stack.

        stacks.yaml changes last, so that a stack whose move is refused can be deployed as before.
        """
        due = [job for job in self._jobs if not self._adoptions[job.ref].is_done]
        self._edit_stacks_file(due)  # A file that cannot be edited is found before anything is moved.
        if not self._runtime.dry:
            for job in due:
                self._runtime.emit(Note("\n  - ".join([f"For {job.name}, this will:", *self._describe(job)])))
        asked = self._run.to_ask_about(due, always=True)
        worker = self._run.prepare([job for job in due if self._adoptions[job.ref].moves])
        if asked:
            protected = [job.name for job in asked if job.stack.protected]
            question = Question(f"{are_protected(protected)}. Go on?" if protected else "Go on?")
            self._runtime.carry_out(*asking(question, self._runtime))
        results = self._run.run(self._jobs, partial(self._adopt_one, worker.failed_builds))
        if not self._runtime.dry:
            adopted = [job for job, result in zip(self._jobs, results, strict=True) if result.ok]
            self._save(adopted)
            # A terminal shows only a row for each stack, without what its move has printed.
            if moved := [job.stack for job in adopted if self._adoptions[job.ref].moves]:
                undo = f"{moved[0].command('pulumi.set-kubeconfig')} --undo"
                self._runtime.emit(Note(f"Each move has a backup on this machine. To take one back: {undo}"))
        return results

    def _open(self, job: Job, runtime: Runtime, *, as_user: bool = False) -> Session:
        account = None if as_user else job.stack.service_account
        stack = replace(job.stack, manage_kubeconfig=True, service_account=account)
        return Session(stack, replace(self._options, confirm=job.name), runtime)

    def _inspect(self, job: Job) -> Adoption:
        if job.stack.cluster is None:
            return Adoption()
        try:
            with self._open(job, self._runtime) as session:
                session.start_sandbox()
                exists = session.state.read().exists or session.config.read().path.exists()
                moves = Move(session, MoveResult("adopt")).list_changes() if exists else []
                bootstraps = bool(job.stack.namespace)
                if bootstraps and not self._runtime.dry:
                    session.check_server()
                    bootstraps = session.connect().account.needs_bootstrap()
        except TasklibError as error:
            error.message = f"{job.ref}: {error.message}"
            error.add_advice("Nothing was changed. --only chooses the projects to adopt.")
            raise
        return Adoption(bootstraps, [move.description for move in moves], not job.stack.manage_kubeconfig)

    def _describe(self, job: Job) -> list[str]:
        adoption, steps = self._adoptions[job.ref], []
        if adoption.bootstraps:
            doubt = ", if needed" if self._runtime.dry else ""  # A dry run asks no cluster.
            steps.append(f"apply what `{job.stack.command('kube.bootstrap')} --print` shows{doubt}")
        steps += adoption.moves
        if adoption.is_unmanaged:
            steps.append(f"set {SETTING}: true for it in {self._path.name}")
        return steps

    def _adopt_one(
        self, failed_builds: Mapping[StackRef, TasklibError], job: Job, runtime: Runtime
    ) -> Result:
        adoption = self._adoptions[job.ref]
        if adoption.is_done:
            return job.skipped("it is adopted already" if job.stack.cluster else "it has no cluster")
        if job.ref in failed_builds:
            raise failed_builds[job.ref]
        with runtime.recording(MoveResult("adopt")) as result:
            if runtime.dry:
                runtime.carry_out(*map(Action, self._describe(job)))
                return result
            bootstrap = Action("bootstrap", partial(self._bootstrap, job, runtime))
            first = [bootstrap] if adoption.bootstraps else []
            if adoption.moves:
                self._move(job, runtime, result, first)
            else:
                runtime.carry_out(*first)
            result.changed |= adoption.bootstraps or adoption.is_unmanaged
        job_of(job.label(result)).reason = "adopted; no resource was touched"
        return result

    def _move(self, job: Job, runtime: Runtime, result: MoveResult, first: Sequence[Action]) -> None:
        # A move that is refused must leave no namespace or role behind, so the user rehearses it.
        with self._open(job, runtime, as_user=bool(first)) as session, session.advisor.advising(None, result):
            try:
                runtime.carry_out(Move(session, result, first).plan())
            except TasklibError as error:
                # What has to be repeated is the stage's command, which the stage's error adds.
                error.commands = [command for command in error.commands if AGAIN not in command]
                raise

    def _bootstrap(self, job: Job, runtime: Runtime) -> None:
        with self._open(job, runtime) as session:
            workflows.perform("kube.bootstrap", session, BootstrapResult("bootstrap"))

    def _edit_stacks_file(self, jobs: Sequence[Job]) -> str | None:
        """Returns the text that stacks.yaml needs for these stacks, unless it has that."""
        refs = [job.ref for job in jobs if self._adoptions[job.ref].is_unmanaged]
        return with_managed(self._path.read_bytes().decode(), self._path, refs) if refs else None

    def _save(self, adopted: Sequence[Job]) -> None:
        if text := self._edit_stacks_file(adopted):
            write_atomically(self._path.resolve(), text, self._path.stat().st_mode)
            self._runtime.emit(
                Note(f"Set {SETTING}: true in {self._path.name}. Commit it with the stack files.")
            )
