"""Backfilling: a job may start out of turn if that delays no job that was promised a slot."""

from collections.abc import Iterator

from rota.engine.policies import Policy
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.queue import Entry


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
                if upcoming and upcoming.rank < entry.rank and cycle.is_contested(start):
                    upcoming = next(planner, None)
                    yield None
                else:
                    yield start
            yield None

    def plan(self, cycle: Cycle) -> Iterator[Entry]:
        """Yields each entry before it reserves a slot for it."""
        for entry in cycle.unplanned():
            yield entry
            while cycle.reserve(entry):
                yield entry


class Easy(Backfill):
    """In order of arrival, with a slot only for the first job that waits for each node."""

    multifactor = False

    def plan(self, cycle: Cycle) -> Iterator[Entry]:
        uncovered = cycle.capacity.up
        for entry in cycle.unplanned():
            yield entry
            nodes = entry.candidate.nodes
            # One that waits for the calendar has its slot, but is not first in line for room.
            if nodes & uncovered and cycle.reserve(entry) and cycle.lacks_only_room(entry):
                uncovered &= ~nodes
            if not uncovered:
                return
