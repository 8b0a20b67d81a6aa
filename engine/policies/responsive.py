"""Short jobs first, without starving the long ones."""

from collections.abc import Iterator

from rota.engine.policies import Policy
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry
from rota.events.model import DAY_US, SECOND_US
from rota.projections.state import Job, owner_key


class Responsive(Policy):
    multifactor = False

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        if not cycle.capacity.open:
            return
        uncovered = cycle.capacity.up
        for entry in self.order(cycle):
            while start := cycle.fit(entry):
                yield start
            if entry.candidate.nodes & uncovered and cycle.reserve(entry):
                uncovered &= ~entry.candidate.nodes
            if not uncovered:
                break
            yield None
        for entry in cycle.startable(lambda job, each: (_estimate_us(cycle, each),)):
            while start := cycle.fit(entry):
                yield start
            yield None

    def order(self, cycle: Cycle) -> Iterator[Entry]:
        def place(job: Job, candidate: Candidate) -> Rank:
            wait_us = cycle.now_us - job.eligible_us
            urgency = (
                (0, -wait_us)
                if wait_us > 2 * DAY_US
                else (1, -wait_us / _estimate_us(cycle, candidate))
            )
            return *cycle.ranking.rank(job, candidate, 0)[:4], *urgency

        return cycle.unplanned(place)


def _estimate_us(cycle: Cycle, candidate: Candidate) -> float:
    usage = cycle.state.usage.get(owner_key(candidate.ask.account, candidate.ask.user))
    ratios = [max(1, run) / limit for run, limit in usage.recent if limit] if usage else []
    limit_us = candidate.limit_s * SECOND_US if candidate.limit_s else UNLIMITED_US
    return limit_us * (sum(ratios) / len(ratios) if ratios else 1)
