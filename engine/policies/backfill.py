"""Backfilling: a job may start out of turn if that delays no job that was promised a slot."""

from collections.abc import Iterator

from rota.engine.policies import Policy
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.placement import nodes_of
from rota.engine.scheduler.queue import Entry

# Planning stops once the job behind no longer fits. A slot on other nodes seldom brings that about.
_STEPS_BETWEEN_FITS = 16


class Backfill(Policy):
    """Every waiting job gets a slot, in order of priority.

    Slots matter only to a job that is about to pass them. So the plan is drawn just as far as the
    next job for which there is room that others want. A pass over a full cluster draws none.
    """

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        planner = self.plan(cycle)
        upcoming = next(planner, None)
        for entry in cycle.startable():
            while start := cycle.fit(entry):
                if not (upcoming and upcoming.rank < entry.rank and cycle.is_contested(start)):
                    yield start
                    continue
                taken = nodes_of(start.parts)
                for _ in range(_STEPS_BETWEEN_FITS):
                    upcoming = next(planner, None)
                    yield None
                    if not upcoming or upcoming.rank >= entry.rank or _is_promised(cycle, taken):
                        break
            yield None

    def plan(self, cycle: Cycle) -> Iterator[Entry]:
        """Yields each entry before it reserves a slot for it."""
        for entry in cycle.unplanned():
            yield entry
            while cycle.reserve(entry):
                yield entry


def _is_promised(cycle: Cycle, nodes: int) -> bool:
    """To the latest slot."""
    return bool(cycle.slots and nodes_of(cycle.slots[-1].parts) & nodes)


class Easy(Backfill):
    """In order of arrival, with slots for starving jobs and the first that waits for each node."""

    multifactor = False

    def plan(self, cycle: Cycle) -> Iterator[Entry]:
        uncovered = cycle.capacity.up
        for entry in cycle.unplanned():
            job, candidate = entry.job, entry.candidate
            if not (candidate.nodes & uncovered or cycle.ranking.is_starving(job, candidate)):
                continue
            yield entry
            # One that waits for the calendar or a limit has its slot, but is not first for room.
            if cycle.reserve(entry):
                if cycle.lacks_only_room(entry):
                    uncovered &= ~candidate.nodes
                elif cycle.is_at_limit(candidate):
                    cycle.rule_out(entry)
            if not (uncovered or cycle.ranking.may_starve):
                return
