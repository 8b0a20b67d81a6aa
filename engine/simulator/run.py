"""Runs a trace through the real core, on a virtual clock."""

from collections.abc import Callable

from msgspec import Struct

from rota.engine.agent.protocol import Join
from rota.engine.core import Core
from rota.engine.scheduler.plugins import Loader
from rota.engine.scheduler.vectors import NEVER
from rota.engine.simulator.machines import Machines
from rota.engine.simulator.setup import Setup
from rota.engine.simulator.swf import Trace, TraceJob
from rota.errors import Refusal, RotaError
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.config import CalendarConfig
from rota.events.model import DAY_US, SECOND_US, JobState, Payload
from rota.projections.state import State

SLOWDOWN_BOUND_S = 10
_PAYLOAD = Payload(b"#!/bin/sh\n")
_GIVES_UP_AFTER_US = 400 * DAY_US


class Outcome(Struct):
    policy: str
    cpus: int
    jobs: int
    """Those that ran to their end. The waits are theirs."""
    dropped: int
    refused: int
    """The site's rules would never let them run."""
    preemptions: int
    cancelled: int
    """By preemption."""
    total_wait: int
    mean_wait: float
    max_wait: int
    mean_bounded_slowdown: float
    makespan: int
    utilisation: float


def simulate(
    trace: Trace,
    setup: Setup,
    load: Loader,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Outcome:
    return _Simulation(trace, setup, load).run(on_progress)


class _Simulation:
    def __init__(self, trace: Trace, setup: Setup, load: Loader) -> None:
        self._trace, self._setup, config = trace, setup, setup.config
        has_calendar = (
            config.calendar != CalendarConfig() or config.dedicated_times or config.outages
        )
        self._origin_s = trace.start_s if has_calendar else 0
        self._names_projects = not setup.is_pool or any(
            limit.projects or limit.per_project for limit in config.limits
        )
        core = self._core = Core(State(), load, self._origin_s * SECOND_US)
        core.lead("simulation", "", "")
        if (reply := core.handle("root", rq.Reconfigure(config))).error:
            raise Refusal(reply.error, reply.field)
        core.note_almanac(setup.almanac)
        for name, hardware in setup.machines.items():
            core.agents.join(Join(name, hardware, "", "", [], []))
        self._machines = Machines()
        self._unfinished: dict[int, TraceJob] = {}
        self._waits: list[tuple[TraceJob, int]] = []
        self._refusals: list[str] = []
        self._preemptions = self._cancelled = self._last_end_s = 0

    def run(self, on_progress: Callable[[int], None]) -> Outcome:
        """At each instant: all ends, then all arrivals, then one pass."""
        core, machines, arrivals = self._core, self._machines, self._trace.jobs[::-1]
        last_busy_us = core.now_us
        while arrivals or self._unfinished:
            arrival_us = (self._origin_s + arrivals[-1].submit_s) * SECOND_US if arrivals else NEVER
            busy_us = min(arrival_us, machines.next_end_us)
            timer_us = core.next_timer_us if self._unfinished else NEVER
            now_us = min(busy_us, max(timer_us, core.now_us + 1))
            if busy_us == NEVER and now_us > last_busy_us + _GIVES_UP_AFTER_US:
                break
            last_busy_us = now_us if busy_us < NEVER else last_busy_us
            core.advance_clock(now_us)
            for node, facts in machines.ends(now_us).items():
                core.agents.report(node, facts)
            self._deliver()
            while arrivals and (self._origin_s + arrivals[-1].submit_s) * SECOND_US == now_us:
                self._submit(arrivals.pop())
            core.schedule()
            self._deliver()
            while core.has_more_to_schedule:
                core.schedule()
                self._deliver()
            on_progress(len(self._waits) + len(self._refusals) + self._cancelled)
        if errors := core.scheduler.plugins.errors:
            raise RotaError("; ".join(f"{name} failed in {text}" for name, text in errors.items()))
        if self._unfinished:
            count = len(self._unfinished)
            raise RotaError(f"{count} jobs never started, although the machine fell idle")
        if not self._waits:
            raise RotaError(f"no job ran to its end: {[*self._refusals, 'all were preempted'][0]}")
        return self._summarise()

    def _submit(self, job: TraceJob) -> None:
        request = rq.Submit(self._setup.spec(job, self._names_projects), _PAYLOAD)
        reply = self._core.handle(f"user{job.user}", request)
        if reply.job_id and not reply.warnings:
            self._unfinished[reply.job_id] = job
            self._machines.runtimes_s[reply.job_id] = job.runtime_s
            return
        self._refusals.append(reply.error or reply.warnings[0])
        if reply.job_id:  # It is over a limit, and would wait for ever.
            self._core.handle("root", rq.Cancel(str(reply.job_id)))

    def _deliver(self) -> None:
        core = self._core
        while True:
            batch = core.take_batch()
            for event in batch.events:
                self._count(event)
            heard = [
                (node, facts)
                for node, orders in batch.orders.items()
                if (facts := self._machines.obey(node, orders, core.now_us))
            ]
            if not heard:
                return
            for node, facts in heard:
                core.agents.report(node, facts)

    def _count(self, event: ev.Event) -> None:
        if isinstance(event, ev.JobCompleted):
            job = self._unfinished.pop(event.job_id)
            del self._machines.runtimes_s[event.job_id]
            self._last_end_s = event.ended_us // SECOND_US - self._origin_s
            if event.state is JobState.COMPLETED:  # Time suspended, or run in vain, is waiting too.
                self._waits.append((job, self._last_end_s - job.submit_s - job.runtime_s))
            else:
                self._cancelled += 1
        elif isinstance(event, ev.JobPreempted | ev.JobSuspended):
            self._preemptions += isinstance(event, ev.JobPreempted) or event.cause == "preemption"

    def _summarise(self) -> Outcome:
        waits, cpus = self._waits, self._setup.cpus
        total_wait = sum(wait for _, wait in waits)
        slowdown = sum(
            max(1, (wait + job.runtime_s) / max(job.runtime_s, SLOWDOWN_BOUND_S))
            for job, wait in waits
        )
        makespan_s = self._last_end_s - self._trace.jobs[0].submit_s
        return Outcome(
            policy=self._setup.config.scheduler.policy,
            cpus=cpus,
            jobs=len(waits),
            dropped=self._trace.dropped,
            refused=len(self._refusals),
            preemptions=self._preemptions,
            cancelled=self._cancelled,
            total_wait=total_wait,
            mean_wait=total_wait / len(waits),
            max_wait=max(wait for _, wait in waits),
            mean_bounded_slowdown=slowdown / len(waits),
            makespan=makespan_s,
            utilisation=sum(job.cpus * job.runtime_s for job, _ in waits) / (cpus * makespan_s),
        )
