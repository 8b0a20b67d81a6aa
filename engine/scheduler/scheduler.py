"""Keeps the scheduler's indexes in step with the state, and tells the policy what happens."""

from functools import cached_property

from rota.engine.scheduler.candidates import Catalogue
from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.cycle import Cycle
from rota.engine.scheduler.fairshare import FairShare, UsageMeter
from rota.engine.scheduler.gates import Gates
from rota.engine.scheduler.plugins import Loader, PluginHost
from rota.engine.scheduler.priority import RANKING_PERIOD_US, Ranking
from rota.engine.scheduler.queue import Queue
from rota.engine.scheduler.site import Site
from rota.events import types as ev
from rota.projections import ranges
from rota.projections.state import Job, Run, State

_CHANGE_NO_ROOM = (ev.JobStarted, ev.JobSignalled, ev.StepStarted, ev.StepEnded)


class Indexes:
    """All that depends on the site. It is built again when the site changes."""

    def __init__(self, state: State, plugins: PluginHost) -> None:
        self.site = Site(state.cluster.config, state.nodes.values())
        self.catalogue = Catalogue(self.site, state.cluster.reservations.values())
        self.capacity = Capacity(self.site, state)
        self.gates = Gates(self.site, self.capacity, plugins)
        self.gates.completing = {key: run for key, run in state.runs.items() if run.stop_as}
        self.queue = Queue(self.catalogue, state.jobs, Ranking(self.site, -1, None))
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
        self.plugins.configure(self._config)
        self._introduce_jobs(now_us)

    @cached_property
    def indexes(self) -> Indexes:
        """Built on demand, so that a thousand nodes joining in one batch cost one rebuild."""
        indexes = Indexes(self._state, self.plugins)
        for job_id, priority in self._initial_priority.items():
            indexes.queue.add(self._state.jobs[job_id], priority)
        return indexes

    def _built(self) -> Indexes | None:
        return vars(self).get("indexes")

    def _site_changed(self) -> None:
        vars(self).pop("indexes", None)

    def is_current(self, cycle: Cycle) -> bool:
        indexes = self._built()
        return indexes is not None and cycle.site is indexes.site

    def begin(self, now_us: int) -> Cycle:
        indexes = self.indexes
        indexes.capacity.begin_pass()
        if indexes.queue.group_of and getattr(self.plugins.policy, "multifactor", True):
            at_us = now_us - now_us % RANKING_PERIOD_US
            if at_us != indexes.queue.ranking.at_us:
                fair_share = FairShare(indexes.site, indexes.meter.read(self._state, at_us))
                indexes.queue.rerank(Ranking(indexes.site, at_us, fair_share))
        cycle = Cycle(
            self._state, indexes.catalogue, indexes.capacity, indexes.queue, indexes.gates, now_us
        )
        indexes.cycles.append(cycle)
        return cycle

    def end(self, cycle: Cycle) -> None:
        if self.is_current(cycle):
            self.indexes.cycles.remove(cycle)

    def next_change_us(self, now_us: int) -> int:
        """When something may become possible through the passing of time alone."""
        indexes = self.indexes
        calendar = indexes.catalogue.calendar
        return min(calendar.next_change_us(now_us), indexes.gates.next_change_us(now_us))

    def observe(self, event: ev.Event, run: Run | None) -> None:
        """Call it after each fold."""
        if isinstance(event, ev.JobEvent):
            if not isinstance(event, _CHANGE_NO_ROOM):
                self._job_changed(event, run)
        elif isinstance(event, ev.NodeJoined) and event.hardware != self._hardware.get(event.node):
            self._hardware[event.node] = event.hardware
            self._site_changed()
        elif isinstance(event, ev.NodeEvent):
            if indexes := self._built():
                indexes.capacity.review(self._state.nodes[event.node])
        elif not isinstance(event, ev.JobsRetired | ev.TokenIssued | ev.TokenRevoked):
            self._site_changed()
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
        if run is not None and run.ended_us is None and not isinstance(event, ev.JobAllocated):
            if indexes and isinstance(event, ev.ShareReleased):
                indexes.capacity.release(run, event.node)
            elif indexes:
                indexes.capacity.end_moved(run)
                if run.stop_as:
                    indexes.gates.completing[run.task_id] = run
        elif run is not None and run.ended_us is None:
            if indexes:
                indexes.capacity.add(run, job.user)
                for cycle in indexes.cycles:
                    cycle.note_allocation(run)
            self.plugins.ask("allocation_made", job, run)
        elif run is not None:
            if indexes:
                indexes.capacity.remove(run, job.user)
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
