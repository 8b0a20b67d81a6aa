"""The virtual cluster: one node with the trace's processors, whose jobs take no real time."""

import heapq
from collections.abc import Callable
from functools import cache

from msgspec import Struct

from rota.engine.agent.protocol import Exited, Join, Key, Started
from rota.engine.core import Core
from rota.engine.scheduler.plugins import Loader
from rota.engine.scheduler.vectors import NEVER
from rota.engine.simulator.swf import Trace, TraceJob
from rota.errors import Refusal, RotaError
from rota.events import requests as rq
from rota.events.config import Config
from rota.events.model import SECOND_US, Demand, Hardware, JobSpec, Payload
from rota.projections.state import State

SLOWDOWN_BOUND_S = 10
_NODE = "pool"
_PAYLOAD = Payload(b"#!/bin/sh\n")
_MAX_TIME_LIMIT_S = 10**9


class Outcome(Struct):
    policy: str
    cpus: int
    jobs: int
    dropped: int
    total_wait: int
    mean_wait: float
    max_wait: int
    mean_bounded_slowdown: float
    makespan: int
    utilisation: float


def simulate(
    trace: Trace,
    config: Config,
    load: Loader,
    on_progress: Callable[[int], None] = lambda done: None,
) -> Outcome:
    """At each instant: all ends, then all arrivals, then one pass."""
    core = Core(State(), load, 0)
    core.lead("simulation", "", "")
    _require(core.handle("root", rq.Reconfigure(config)))
    core.agents.join(Join(_NODE, Hardware(trace.cpus, 10**9), "", "", [], []))
    arrivals = trace.jobs[::-1]
    ends: list[tuple[int, Key]] = []
    # The true run times stay here, where no policy can see them.
    waiting: dict[int, TraceJob] = {}
    waits: list[tuple[TraceJob, int]] = []
    now_s = 0
    while arrivals or ends:
        now_s = min(arrivals[-1].submit_s if arrivals else NEVER, ends[0][0] if ends else NEVER)
        now_us = now_s * SECOND_US
        core.advance_clock(now_us)
        while ends and ends[0][0] == now_s:
            core.agents.report(_NODE, [Exited(heapq.heappop(ends)[1], now_us)])
        while arrivals and arrivals[-1].submit_s == now_s:
            job = arrivals.pop()
            request = rq.Submit(_spec(job.cpus, job.request_s), _PAYLOAD)
            waiting[_require(core.handle(f"user{job.user}", request))] = job
        core.schedule()
        while core.has_more_to_schedule:
            core.schedule()
        for orders in core.take_batch().orders.values():
            for launch in orders.launch:
                job = waiting.pop(launch.key[0])
                waits.append((job, now_s - job.submit_s))
                heapq.heappush(ends, (now_s + job.runtime_s, launch.key))
                core.agents.report(_NODE, [Started(launch.key, now_us, "", "")])
        on_progress(len(waits))
    if errors := core.scheduler.plugins.errors:
        raise RotaError("; ".join(f"{name} failed in {text}" for name, text in errors.items()))
    if waiting:
        raise RotaError(f"{len(waiting)} jobs never started, although the machine fell idle")
    return _summarise(trace, config, waits, now_s - trace.jobs[0].submit_s)


@cache
def _spec(cpus: int, request_s: int) -> JobSpec:
    limit_s = min(request_s, _MAX_TIME_LIMIT_S)
    return JobSpec("job", "/", Demand(cpus_per_task=cpus), time_limit_s=limit_s)


def _require(reply: rq.Reply) -> int:
    if reply.error:
        raise Refusal(reply.error, reply.field)
    return reply.job_id or 0


def _summarise(
    trace: Trace, config: Config, waits: list[tuple[TraceJob, int]], makespan_s: int
) -> Outcome:
    total_wait = sum(wait for _, wait in waits)
    slowdown = sum(
        max(1, (wait + job.runtime_s) / max(job.runtime_s, SLOWDOWN_BOUND_S)) for job, wait in waits
    )
    work = sum(job.cpus * job.runtime_s for job in trace.jobs)
    return Outcome(
        policy=config.scheduler.policy,
        cpus=trace.cpus,
        jobs=len(waits),
        dropped=trace.dropped,
        total_wait=total_wait,
        mean_wait=total_wait / len(waits),
        max_wait=max(wait for _, wait in waits),
        mean_bounded_slowdown=slowdown / len(waits),
        makespan=makespan_s,
        utilisation=work / (trace.cpus * makespan_s),
    )
