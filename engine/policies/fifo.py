"""First come, first served."""

from collections.abc import Iterator

from rota.engine.policies import Policy
from rota.engine.scheduler.cycle import Cycle, Start


class Fifo(Policy):
    """A job that lacks room closes the nodes that it could use to every job behind it."""

    multifactor = False
    backfills = False

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        closed = 0
        for entry in cycle.queue():
            while start := cycle.fit(entry, avoid=closed):
                yield start
            if cycle.lacks_only_room(entry):
                closed |= entry.candidate.nodes
            if not cycle.open & ~closed:
                return
            yield None
