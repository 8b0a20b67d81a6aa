"""An example policy, and an example plugin that stacks on any policy."""

from collections.abc import Iterator
from typing import ClassVar

from rota.engine.policies import Plugin, Policy
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.queue import Entry
from rota.events.config import Setting
from rota.projections.state import Job


class SmallestFirst(Policy):
    """Starts whatever fits, fewest CPUs first. It promises nothing, so a wide job can starve."""

    multifactor = False

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        for entry in cycle.startable(key=_cpus):
            while start := cycle.fit(entry):
                yield start
            yield None

    def order(self, cycle: Cycle) -> Iterator[Entry]:
        return cycle.unplanned(key=_cpus)


def _cpus(job: Job, candidate: Candidate) -> tuple[int]:
    demand = job.spec.demand
    return ((demand.tasks or 1) * (demand.cpus_per_task or 1),)


class UserCap(Plugin):
    """Limits how many jobs one user runs, in all and on any one node."""

    defaults: ClassVar[dict[str, Setting]] = {"jobs": 100, "jobs_per_node": 100}

    def elect(self, entry: Entry, cycle: Cycle) -> str | None:
        user = entry.job.user
        running = sum(cycle.capacity.running[user, qos] for qos in cycle.site.qos)
        return f"{user} already runs {running}" if running >= self.values["jobs"] else None

    def prepare(
        self, entry: Entry, node: str, resources: dict[str, int], cycle: Cycle
    ) -> str | None:
        user, runs = entry.job.user, cycle.capacity.runs_on[cycle.site.numbers[node]]
        here = sum(cycle.state.jobs[run.job_id].user == user for run, _ in runs.values())
        return f"{user} already runs {here} there" if here >= self.values["jobs_per_node"] else None
