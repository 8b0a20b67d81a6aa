"""Checks the counters that scheduling rests on against the list of jobs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rota.engine.scheduler import wording
from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.limits.meters import Meter
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import CPUS, DAY_US, MINUTE_US, SECOND_US
from rota.projections import ranges
from rota.projections.state import State

RETRY_AFTER_US = 10 * SECOND_US
_OVERDUE_AFTER_US = 10 * MINUTE_US


class Sanity:
    """While it has failed, nothing starts. It tries once more after 10 s, on counters that are
    built anew, and from then on whenever it is asked."""

    def __init__(self, state: State, scheduler: Scheduler) -> None:
        self._state, self._scheduler = state, scheduler
        self.failure = ""
        self.retry_us = NEVER
        self._mended = self._overdue = ""
        self._mended_us = 0

    @property
    def reports(self) -> list[str]:
        stopped = self.failure and f"no job starts, since the sanity check failed: {self.failure}"
        return list(filter(None, [stopped, self._mended, self._overdue]))

    def check(self, now_us: int) -> None:
        if now_us < self.retry_us < NEVER:
            return
        earlier = self.failure
        if earlier:
            self._scheduler.drop_indexes()
        self.failure = next(self._discrepancies(now_us), "")
        self.retry_us = now_us + RETRY_AFTER_US if self.failure and not earlier else NEVER
        if earlier and not self.failure:
            self._mended = f"the sanity check failed, and a recount mended it: {earlier}"
            self._mended_us = now_us
        elif now_us > self._mended_us + DAY_US:
            self._mended = ""
        self._overdue = self._find_overdue(now_us)

    def _discrepancies(self, now_us: int) -> Iterator[str]:
        state, indexes = self._state, self._scheduler.indexes
        capacity, runs = indexes.capacity, state.runs.values()
        listed = sum([ranges.size(job.running) for job in state.jobs.values() if job.running])
        if listed != len(runs):
            yield f"{len(runs)} jobs hold resources, and the list has {listed} running"
        in_partition = Counter([run.partition for run in runs])
        yield from _compare("running jobs in partition", capacity.in_partition, in_partition)

        jobs_on: Counter[str] = Counter()
        cpus_on: Counter[str] = Counter()
        for share in [share for run in runs for share in run.held_shares]:
            jobs_on[share.node] += 1
            cpus_on[share.node] += share.resources[CPUS]
        counted = {name: len(capacity.runs_on[at]) for name, at in indexes.site.numbers.items()}
        yield from _compare("jobs on node", counted, jobs_on)
        counted = {name: node.used.get(CPUS, 0) for name, node in state.nodes.items()}
        yield from _compare("CPUs in use on node", counted, cpus_on)
        yield from self._meter_discrepancies(capacity)

        queued = indexes.queue.group_of
        for job_id in queued.keys() - state.jobs.keys():
            yield f"job {job_id} is in the queue, and not in the list"
        for job in [job for job in state.jobs.values() if job.pending and job.id not in queued]:
            if job.ready and job.eligible_us <= now_us:
                yield f"job {job.id} is free to start, and not in the queue"

    def _meter_discrepancies(self, capacity: Capacity) -> Iterator[str]:
        charged: dict[Meter, Counter[int]] = {meter: Counter() for meter in capacity.meters}
        for run in self._state.runs.values() if charged else ():
            for meter, place, amount in capacity.meters.charged_to(run):
                charged[meter][place] += amount
        for meter, used in charged.items():
            if used != Counter(meter.used):
                counts = f"{sum(meter.used.values())}, and the list has {used.total()}"
                yield f"limit {meter.cap.rule.name}'s counter of {meter.cap.resource} says {counts}"

    def _find_overdue(self, now_us: int) -> str:
        """One stuck job, or one node that is away, is no reason to stop the cluster."""
        end_of = self._scheduler.indexes.capacity.expected_end_us
        runs = (run for run in self._state.runs.values() if not run.suspension)
        late = [run.label for run in runs if end_of(run) + _OVERDUE_AFTER_US < now_us]
        noun = "job" if len(late) == 1 else "jobs"
        return f"{noun} {wording.listing(late)} should have ended long ago" if late else ""


def _compare(what: str, counted: Mapping[Any, int], listed: Counter[str]) -> Iterator[str]:
    for name in [*counted, *listed.keys() - counted.keys()]:
        if counted.get(name, 0) != listed[name]:
            counts = f"{counted.get(name, 0)}, and the list has {listed[name]}"
            yield f"the counter of {what} {name} says {counts}"
