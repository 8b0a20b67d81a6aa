"""One pass of the responsive policy."""

from collections.abc import Iterator

from rota.engine.policies.responsive.line import Line, Stage
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry
from rota.projections.state import Job

# Each further slot leaves more nodes idle, so only the jobs that set the longest wait get one.
_SLOTS_PER_NODE_WHEN_LATE = 3


class Sweep:
    """One pass: down the line until each node is promised to a job, and then backfilling."""

    def __init__(self, cycle: Cycle, line: Line) -> None:
        self._cycle, self._line, self._is_starving = cycle, line, cycle.ranking.is_starving
        self._with_at_most = [cycle.capacity.up] * _SLOTS_PER_NODE_WHEN_LATE
        """At each index, the nodes that no more than so many jobs with a slot could use."""

    def run(self) -> Iterator[Start | None]:
        current: Rank | None = None
        has_let_brief_pass, contested = False, 0
        passed_over: list[Entry] = []
        for entry in self._cycle.queue(self._covered_last):
            is_covered, precedence, stage, *_ = entry.rank
            takes_more = self._with_at_most[-1] or self._cycle.ranking.may_starve
            if is_covered or not takes_more or not self._cycle.open:
                break
            if self._is_covered(entry.job, entry.candidate):
                continue
            if precedence != current:
                if current is not None:
                    yield from self._backfill(before=(precedence,))
                # Even an ordinary job holds a slot against those that it has precedence over.
                for waiting in passed_over:
                    self._promise(waiting)
                    yield None
                current, has_let_brief_pass, passed_over = precedence, False, []
                contested = self._line.nodes_wanted_after(precedence)
            if stage > Stage.BRIEF and not has_let_brief_pass:
                has_let_brief_pass = True
                yield from self._backfill(before=(precedence, Stage.ORDINARY))
            yield from self._start(entry)
            if stage < Stage.BLOCKED:
                self._promise(entry)
            elif stage is Stage.BLOCKED and not entry.candidate.nodes & contested:
                self._promise(entry, self._line.deferred_until_us(entry))
            else:
                passed_over.append(entry)
        yield from self._backfill()

    def _covered_last(self, job: Job, candidate: Candidate) -> Rank:
        """A job is ranked when its class gets to it, so the walk skips a covered class's rest."""
        return self._is_covered(job, candidate), *self._line.for_slot(job, candidate)

    def _is_covered(self, job: Job, candidate: Candidate) -> bool:
        """Whether its nodes have too many slots already for this job to get one."""
        if candidate.nodes & self._with_at_most[0] or self._is_starving(job, candidate):
            return False
        return not (candidate.nodes & self._with_at_most[-1] and self._line.is_late(job, candidate))

    def _promise(self, entry: Entry, from_us: int = 0) -> None:
        if self._is_covered(entry.job, entry.candidate):
            return
        if slot := self._cycle.next_slot(entry, from_us):
            self._cycle.book(slot)
            if not self._cycle.lacks_only_room(entry):
                return  # It waits for the calendar, so it is not first in line for room.
            before, others = self._with_at_most, ~entry.candidate.nodes
            self._with_at_most = [
                nodes & others | fewer for fewer, nodes in zip([0, *before], before, strict=False)
            ]

    def _backfill(self, before: Rank | None = None) -> Iterator[Start | None]:
        for entry in self._cycle.startable(self._line.for_backfill):
            if (before and entry.rank > before) or not self._cycle.open:
                return
            yield from self._start(entry)

    def _start(self, entry: Entry) -> Iterator[Start | None]:
        while start := self._cycle.fit(entry):
            yield start
        yield None
