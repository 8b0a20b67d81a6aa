"""Keeps the scheduler's indexes in step with the state, and tells the policy what happens."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial

from rota.engine.scheduler.candidates import Catalogue
from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.cycle import Cycle
from rota.engine.scheduler.fairshare import FairShare, UsageMeter
from rota.engine.scheduler.gates import Gates
from rota.engine.scheduler.hours import Hours
from rota.engine.scheduler.plugins import Loader, PluginHost
from rota.engine.scheduler.preemption import Preemption
from rota.engine.scheduler.priority import RANKING_PERIOD_US, Ranking
from rota.engine.scheduler.queue import Entry, Queue
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.slicer import Slicer
from rota.engine.scheduler.usage_order import UsageOrder
from rota.events import types as ev
from rota.projections import ranges
from rota.projections.state import Job, Run, State

_CHANGE_NO_ROOM = (ev.JobStarted, ev.JobSignalled, ev.StepStarted, ev.StepEnded)
_CHANGE_NO_SITE = (ev.Bookkeeping, ev.PrimeTimeReleased)


class Indexes:
    """All that depends on the site. It is built again when the site changes."""

    def __init__(self, state: State, plugins: PluginHost, last_busy_us: dict[str, int]) -> None:
        self.site = Site(state.cluster.config, state.nodes.values())
        self.catalogue = Catalogue(self.site, state.cluster.reservations.values())
        self.capacity = Capacity(self.site, state, self.catalogue.meters)
        self.hours = Hours(self.site, state, self.capacity, last_busy_us)
        self.preemption = Preemption(self.site)
        self.gates = Gates(self.site, self.capacity, self.hours, plugins)
        self.gates.completing = {key: run for key, run in state.runs.items() if run.stop_as}
        by_usage = self.site.config.priority.order == "usage"
        self.usage_order = UsageOrder(self.site, state) if by_usage else None
        self.ranking_at = partial(
            Ranking, self.site, self.preemption, self.hours.prime, self.usage_order
        )
        self.queue = Queue(self.catalogue, state.jobs, self.ranking_at(-1))
        self.meter = UsageMeter(self.site)
        self.cycles: list[Cycle] = []


class Scheduler:
    def __init__(self, state: State, load: Loader, now_us: int) -> None:
        self._state = state
        self.plugins = PluginHost(load)
        self._config = state.cluster.config
        self._hardware = {name: node.hardware for name, node in state.nodes.items()}
        self._initial_priority: dict[int, int] = {}
        """For each job in the queue."""
        self._last_busy_us: dict[str, int] = defaultdict(lambda: now_us)
        self._slicer = Slicer(state)
        self.plugins.configure(self._config)
        self._introduce_jobs(now_us)

    @cached_property
    def indexes(self) -> Indexes:
        """Built on demand, so that a thousand nodes joining in one batch cost one rebuild."""
        indexes = Indexes(self._state, self.plugins, self._last_busy_us)
        for job_id, priority in self._initial_priority.items():
            indexes.queue.add(self._state.jobs[job_id], priority)
        return indexes

    def _built(self) -> Indexes | None:
        return vars(self).get("indexes")

    def drop_indexes(self) -> None:
        vars(self).pop("indexes", None)

    def is_current(self, cycle: Cycle) -> bool:
        indexes = self._built()
        return indexes is not None and cycle.site is indexes.site

    def begin(self, now_us: int) -> Cycle:
        indexes = self.indexes
        indexes.capacity.begin_pass(now_us)
        queue, at_us = indexes.queue, now_us - now_us % RANKING_PERIOD_US
        if queue.group_of and at_us != queue.ranking.at_us:
            if getattr(self.plugins.policy, "multifactor", True):
                fair_share = FairShare(indexes.site, indexes.meter.read(self._state, at_us))
                queue.rerank(indexes.ranking_at(at_us, fair_share))
            elif queue.ranking.follows_time:
                queue.rerank(indexes.ranking_at(at_us))
        cycle = Cycle(self._state, indexes, now_us)
        indexes.cycles.append(cycle)
        return cycle

    def end(self, cycle: Cycle) -> None:
        if self.is_current(cycle):
            self.indexes.cycles.remove(cycle)

    def line(self, cycle: Cycle) -> Iterator[Entry]:
        """In the policy's order, if it tells one."""
        plugins = self.plugins
        if hasattr(plugins.policy, "order"):
            try:
                yield from plugins.policy.order(cycle)
                return
            except Exception as error:
                plugins.report(plugins.policy_name, "order", error)
        yield from cycle.unplanned()

    def take_turns(self, now_us: int) -> list[ev.AttemptEvent]:
        """The suspensions and resumptions that are due. Call it after each slice of a pass."""
        indexes = self.indexes
        return self._slicer.review(indexes, now_us) if self._may_suspend(indexes) else []

    def _may_suspend(self, indexes: Indexes) -> bool:
        return bool(
            indexes.preemption.crowds or indexes.capacity.suspended or self._slicer.is_watching
        )

    def next_change_us(self, now_us: int) -> int:
        """When something may become possible through the passing of time alone."""
        indexes = self.indexes
        return min(
            indexes.catalogue.calendar.next_change_us(now_us),
            indexes.gates.next_change_us(now_us),
            self._slicer.next_change_us,
        )

    def observe(self, event: ev.Event, run: Run | None) -> None:
        """Call it after each fold."""
        if isinstance(event, ev.JobEvent):
            if not isinstance(event, _CHANGE_NO_ROOM):
                self._job_changed(event, run)
        elif isinstance(event, ev.NodeJoined) and event.hardware != self._hardware.get(event.node):
            self._hardware[event.node] = event.hardware
            self.drop_indexes()
        elif isinstance(event, ev.NodeEvent):
            self._slicer.note_node(event.node)
            if indexes := self._built():
                indexes.capacity.review(self._state.nodes[event.node])
        elif not isinstance(event, _CHANGE_NO_SITE):
            self.drop_indexes()
            if isinstance(event, ev.ConfigApplied):
                self._configure(event.time_us)
            for name in event.nodes if isinstance(event, ev.NodesRemoved) else ():
                del self._hardware[name]

    def review(self, job: Job, now_us: int) -> None:
        """Put it in the queue or take it out, according to whether it is free to start."""
        if not job.ready or job.eligible_us > now_us:
            self._dequeue(job)
        elif job.id not in self._initial_priority:
            answer = self.plugins.ask("initial_priority", job)
            priority = self._initial_priority[job.id] = answer if type(answer) is int else 0
            if indexes := self._built():
                indexes.queue.add(job, priority)
            self.plugins.ask("job_pending", job)

    def _dequeue(self, job: Job) -> None:
        if self._initial_priority.pop(job.id, None) is not None and (indexes := self._built()):
            indexes.queue.discard(job.id)

    def _job_changed(self, event: ev.JobEvent, run: Run | None) -> None:
        job = self._state.job(event.job_id)
        assert job is not None
        indexes = self._built()
        watches = indexes is None or self._may_suspend(indexes)
        if watches and run is not None:
            self._slicer.note_run(run)
        if run is not None and run.ended_us is None and not isinstance(event, ev.JobAllocated):
            if indexes and isinstance(event, ev.ShareReleased):
                indexes.capacity.release(run, event.node)
            elif indexes:
                indexes.capacity.end_moved(run)
                if run.stop_as:
                    indexes.gates.completing[run.task_id] = run
        elif run is not None and run.ended_us is None:
            if indexes:
                indexes.capacity.add(run, job)
                if indexes.usage_order:
                    indexes.usage_order.note_charge(job)
                for cycle in indexes.cycles:
                    cycle.note_allocation(run)
            self.plugins.ask("allocation_made", job, run)
        elif run is not None:
            self._last_busy_us[run.partition] = event.time_us
            if indexes:
                indexes.capacity.remove(run, job)
                indexes.gates.completing.pop(run.task_id, None)
            self.plugins.ask("allocation_freed", job, run)
            if isinstance(event, ev.JobInterrupted):
                self.plugins.ask("job_requeued", job, event.state.value)
        elif isinstance(event, ev.JobStopped | ev.JobRequeued):
            if indexes:
                for stopping in self._state.runs_of(job, event.tasks):
                    indexes.gates.completing[stopping.task_id] = stopping
                    indexes.capacity.end_moved(stopping)
            if isinstance(event, ev.JobRequeued) and ranges.subtract(event.tasks, job.running):
                self.plugins.ask("job_requeued", job, "REQUEUED")
        if isinstance(event, ev.JobUpdated | ev.JobRequeued):
            self._dequeue(job)
        self.review(job, event.time_us)

    def _introduce_jobs(self, now_us: int) -> None:
        """To a policy that was just loaded."""
        state = self._state
        for run in state.runs.values():
            self.plugins.ask("allocation_made", state.jobs[run.job_id], run)
        self._initial_priority.clear()
        for job in state.jobs.values():
            self.review(job, now_us)

    def _configure(self, now_us: int) -> None:
        before, config = self._config, self._state.cluster.config
        self._config = config
        if self.plugins.configure(config):
            self._introduce_jobs(now_us)
            return
        old, new = ({each.name: each for each in one.partitions} for one in (before, config))
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                self.plugins.ask("partition_changed", name, new.get(name))
