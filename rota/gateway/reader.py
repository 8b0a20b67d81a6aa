"""Reads the views, never older than what this gateway has acknowledged or projected."""

import threading
import time
from collections.abc import Callable

from rota.engine.syntax.selection import parse_selection
from rota.errors import NotFound as NotFound
from rota.errors import Unavailable
from rota.events.log import Log
from rota.events.model import Ranges
from rota.gateway.recent import RecentEvents
from rota.projections.projector import Batch, Projector
from rota.projections.rows import LIVE_TABLES, live_state, parse_rows
from rota.projections.state import Job, Run, State
from rota.projections.views import Query, Rows, Table, ViewStore

MAX_WAIT_S = 10


class Reader:
    """Its calls block, so they are made from worker threads."""

    def __init__(self, log: Log, views: ViewStore, on_change: Callable[[], object]) -> None:
        """`on_change` is called from the projector's thread."""
        self.log, self.views, self.recent = log, views, RecentEvents()
        self.projector = Projector(log, views, self._note_progress)
        self._on_change = on_change
        self._needed_seq = self._projected_seq = 0
        self._projected: State | None = None
        self._progress = threading.Condition()

    def require(self, seq: int) -> None:
        with self._progress:
            self._needed_seq = max(self._needed_seq, seq)

    @property
    def projected(self) -> State | None:
        """The latest that the projector has folded. It changes under whoever holds it."""
        return self._projected if self.projector.caught_up.is_set() else None

    def _note_progress(self, state: State, batch: Batch) -> None:
        seq = state.seq
        self.recent.extend(batch, seq)
        if self._projected is None or seq >= self._projected.seq:  # A rebuild begins in the past.
            self._projected = state
        if seq != self._projected_seq:
            self._projected_seq = seq
            with self._progress:
                self.require(seq)
                self._progress.notify_all()
            self._on_change()

    def projected_seq(self) -> int:
        """How far the projector is, once that is past all that has been acknowledged."""
        needed_seq = self._needed_seq
        if self._projected_seq < needed_seq:
            self.projector.hurry.set()
        if self.projector.caught_up.wait(MAX_WAIT_S):
            with self._progress:
                if self._progress.wait_for(lambda: self._projected_seq >= needed_seq, MAX_WAIT_S):
                    return self._projected_seq
        raise Unavailable("the views have not yet caught up with the log; see `rota status`")

    def owner_of(self, job_id: int) -> str:
        job = (self._projected and self._projected.job(job_id)) or self._job(job_id)
        return job.user if job else ""

    def read(self, query: Query) -> tuple[int, Rows]:
        needed_seq, deadline = self._needed_seq, time.monotonic() + MAX_WAIT_S
        if not self.projector.caught_up.wait(MAX_WAIT_S):
            self.views.read({})  # If the fault is the view store's, this says so.
            raise Unavailable("the views have not yet caught up with the log; see `rota status`")
        while (found := self.views.read(query))[0] < needed_seq:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"the views are at event {found[0]} of {needed_seq}; try again soon"
                )
            with self._progress:
                self.projector.hurry.set()
                self._progress.wait(0.01)
        return found

    def state(self, *tables: Table) -> State:
        """Of these tables, or of all that the scheduler needs."""
        return live_state(*self.read(dict.fromkeys(tables) or LIVE_TABLES))

    def select(self, text: str) -> tuple[Job, Ranges]:
        selection = parse_selection(text)
        job = self._job(selection.id)
        if job is None:  # It may be the id that a task has of its own.
            for run in self.runs([selection.id - 1]):
                job = self._job(run.job_id)
        if job is None or selection.id >= job.id + job.size:
            raise NotFound(f"there is no job {selection.id}")
        return job, selection.tasks_of(job)

    def runs(self, task_ids: list[int]) -> list[Run]:
        keys = list(map(str, task_ids))
        _, rows = self.read({Table.ACTIVE_RUNS: keys, Table.ENDED_RUNS: keys})
        return parse_rows(rows[Table.ACTIVE_RUNS] | rows[Table.ENDED_RUNS], Run)

    def _job(self, job_id: int) -> Job | None:
        _, rows = self.read({Table.ACTIVE_JOBS: [str(job_id)], Table.ENDED_JOBS: [str(job_id)]})
        return next(iter(parse_rows(rows[Table.ACTIVE_JOBS] | rows[Table.ENDED_JOBS], Job)), None)
