"""Lays a step out inside its job's allocation."""

import heapq
from collections import Counter
from typing import Any

from rota.engine.decide.context import Context
from rota.engine.dispatch.outbox import key_of
from rota.engine.scheduler import wording
from rota.engine.syntax import hostlist
from rota.engine.syntax.amounts import is_gpu, parse_amounts, parse_gpus
from rota.errors import Busy, Forbidden, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import CPUS, GPU, MEMORY, Demand, Share, Step, StepPart
from rota.projections import ranges
from rota.projections.state import Job, Run

MAX_STEPS = 40_000
MAX_OPEN_STEPS = 4096

_STEP_FIELDS = {
    "min_nodes",
    "max_nodes",
    "tasks",
    "tasks_per_node",
    "cpus_per_task",
    "memory_per_node_mib",
    "memory_per_cpu_mib",
    "gpus",
    "gpus_per_node",
    "gpus_per_task",
    "gres",
    "nodelist",
    "exclude",
}


def start(context: Context, request: rq.StartStep) -> list[ev.Event]:
    job, run = _running(context, request)
    if run.started_us is None:
        raise Busy(f"job {run.label} has not started yet")
    if run.suspension:
        raise Busy(f"job {run.label} is suspended")
    if run.next_step >= MAX_STEPS:
        raise Refusal(f"a job may have {MAX_STEPS} steps")
    wish = _Wish(job, run, request)
    parts = wish.lay_out([])
    if parts is None:
        raise Refusal(wish.describe())
    others = [step for step in (run.steps or {}).values() if not step.overlap]
    if others and not request.overlap:
        parts = wish.lay_out(others)
    if parts is None or len(run.steps or ()) >= MAX_OPEN_STEPS:
        raise Busy(f"other steps of job {run.label} hold what it needs")
    step = Step(
        run.next_step,
        request.name,
        parts,
        wish.cpus_per_task if wish.is_exact else None,
        wish.gpus_per_task or None,
        request.overlap,
        request.time_limit_s or None,
    )
    return [ev.StepStarted(run.job_id, run.task, run.index, run.attempt, step)]


def describe(context: Context, request: rq.StartStep) -> dict[str, Any]:
    """The answer to this request, also when it is repeated."""
    _, run = _running(context, request)
    step = (run.steps or {}).get(request.request_id)
    if step is None:
        raise Refusal("the step has ended")
    tasks = {part.node: part.tasks for part in step.parts}
    return {"job": run.label, "key": key_of(run), "number": step.number, "tasks": tasks}


def _running(context: Context, request: rq.StartStep) -> tuple[Job, Run]:
    job, tasks = context.select(request.job)
    if job and job.user != context.user:
        raise Forbidden(f"job {request.job} is {job.user}'s")
    if job and ranges.size(tasks) > 1 and request.job.isdigit():
        tasks = (job.size - 1, job.size)  # The task whose SLURM_JOB_ID is the array's.
    runs = context.state.runs_of(job, tasks) if job else []
    if job is None or len(runs) != 1 or runs[0].stop_as:
        raise Refusal(f"job {request.job} is not running")
    return job, runs[0]


class _Wish:
    def __init__(self, job: Job, run: Run, request: rq.StartStep) -> None:
        demand = self._demand = request.demand
        for name in sorted(set(Demand.__struct_fields__) - _STEP_FIELDS):
            if getattr(demand, name):
                raise Refusal("it describes a job, not a step inside one", f"demand.{name}")
        self._run = run
        self._shares = self._named_shares()
        self.cpus_per_task = demand.cpus_per_task or job.spec.demand.cpus_per_task or 1
        self.is_exact = request.exact or bool(demand.cpus_per_task)
        self._nodes = demand.min_nodes
        if demand.nodelist and not self._nodes:
            self._nodes = min(len(self._shares), demand.tasks or len(self._shares))
        self._tasks = demand.tasks or self._default_tasks(job)
        if self._nodes:
            self._nodes = min(self._nodes, self._tasks)
        self._count_gpus(job)

    def _named_shares(self) -> list[Share]:
        demand, shares = self._demand, self._run.held_shares
        listed = set(hostlist.expand(demand.nodelist, "demand.nodelist"))
        if strangers := listed - {share.node for share in shares}:
            problem = f"job {self._run.label} does not have {hostlist.compress(strangers)}"
            raise Refusal(problem, "demand.nodelist")
        excluded = set(hostlist.expand(demand.exclude, "demand.exclude"))
        self._required = listed if (demand.min_nodes or 0) > len(listed) else set()
        return [
            share
            for share in shares
            if share.node not in excluded and (self._required or not listed or share.node in listed)
        ]

    def _default_tasks(self, job: Job) -> int:
        nodes = self._nodes or len(self._shares)
        if self._demand.tasks_per_node:
            return nodes * self._demand.tasks_per_node
        if job.spec.demand.tasks and not job.spec.demand.tasks_per_node:
            return job.spec.demand.tasks
        if nodes < len(self._run.shares):
            return max(1, nodes) * (job.spec.demand.tasks_per_node or 1)
        return sum(share.tasks for share in self._shares)

    def _count_gpus(self, job: Job) -> None:
        demand = self._demand
        gres = parse_amounts(demand.gres, "demand.gres")
        if not all(map(is_gpu, gres)):
            raise Refusal("a step can ask only for GPUs, and shares the rest", "demand.gres")
        per_node = parse_gpus(demand.gpus_per_node, "demand.gpus_per_node") or gres
        self._gpus_per_node = sum(per_node.values())
        self._gpus = sum(parse_gpus(demand.gpus, "demand.gpus").values())
        asks = demand.gpus or demand.gpus_per_node or demand.gres
        per_task = demand.gpus_per_task or ("" if asks else job.spec.demand.gpus_per_task)
        self.gpus_per_task = sum(parse_gpus(per_task, "demand.gpus_per_task").values())
        self._picks_gpus = bool(asks or per_task)

    def describe(self) -> str:
        """What it lacks even with the whole job to itself."""
        run, memory_mib = self._run, self._memory_mib(self.cpus_per_task)
        most_mib = max(share.resources.get(MEMORY, memory_mib) for share in run.shares)
        if memory_mib > most_mib:
            return (
                f"the step asks for {memory_mib} MiB of memory, and job {run.label} has {most_mib}"
            )
        on_nodes = f" on {wording.count(self._nodes, 'node')}" if self._nodes else ""
        nodes = hostlist.compress(share.node for share in run.shares)
        gpus = max(
            self._gpus, self._tasks * self.gpus_per_task, self._gpus_per_node * (self._nodes or 1)
        )
        if gpus and self._tasks * self.cpus_per_task <= run.total(CPUS):
            has = f"job {run.label} has {run.total(GPU)} on {nodes}"
            return f"the step asks for {wording.count(gpus, 'GPU')}{on_nodes}, and {has}"
        asked = f"the step asks for {self._tasks} x {self.cpus_per_task} CPUs{on_nodes}"
        has = f"job {run.label} has {run.total(CPUS)} on {nodes}"
        return f"more processors requested than permitted: {asked}, and {has}"

    def lay_out(self, others: list[Step]) -> tuple[StepPart, ...] | None:
        """Around these steps. Tasks go where the job's own lie, and then as evenly as they fit."""
        taken: Counter[str] = Counter()
        busy: set[tuple[str, int]] = set()
        for part in (part for step in others for part in step.parts):
            taken[part.node] += part.cpus
            busy.update((part.node, device) for device in part.gpu_devices or ())
        idle = {
            share.node: tuple(each for each in share.gpu_devices if (share.node, each) not in busy)
            for share in self._shares
        }
        room = {
            share.node: self._room(share, taken[share.node], len(idle[share.node]))
            for share in self._shares
        }
        usable = [share for share in self._shares if room[share.node]]
        usable.sort(key=lambda share: (share.node not in self._required, -room[share.node]))
        most_nodes = min(self._demand.max_nodes or self._nodes or self._tasks, self._tasks)
        chosen = {share.node for share in usable[: min(most_nodes, self._gpus or most_nodes)]}
        if (
            len(chosen) < (self._nodes or 1)
            or not self._required <= chosen
            or sum(room[node] for node in chosen) < self._tasks
        ):
            return None
        shares = [share for share in self._shares if share.node in chosen]
        tasks = _spread(self._tasks, {each.node: (each.tasks, room[each.node]) for each in shares})
        gpus = {node: max(self._gpus_per_node, tasks[node] * self.gpus_per_task) for node in tasks}
        if self._gpus > sum(gpus.values()):
            if sum(len(idle[node]) for node in tasks) < self._gpus:
                return None
            gpus = _spread(self._gpus, {node: (0, len(idle[node])) for node in tasks})
        parts = []
        for share in shares:
            node = share.node
            cpus = tasks[node] * self.cpus_per_task if self.is_exact else share.resources[CPUS]
            devices = idle[node][: gpus[node]] if self._picks_gpus else None
            parts.append(StepPart(node, tasks[node], cpus, devices, self._memory_mib(cpus)))
        return tuple(parts)

    def _memory_mib(self, cpus: int) -> int:
        demand = self._demand
        return demand.memory_per_node_mib or cpus * (demand.memory_per_cpu_mib or 0)

    def _room(self, share: Share, cpus_taken: int, idle_gpus: int) -> int:
        """How many tasks the node can take."""
        memory_mib = share.resources.get(MEMORY)
        if (
            (cpus_taken and not self.is_exact)
            or idle_gpus < max(self._gpus_per_node, bool(self._gpus))
            or (memory_mib and self._memory_mib(self.cpus_per_task) > memory_mib)
        ):
            return 0
        return min(
            (share.resources[CPUS] - cpus_taken) // self.cpus_per_task,
            self._demand.tasks_per_node or self._tasks,
            idle_gpus // self.gpus_per_task if self.gpus_per_task else self._tasks,
        )


def _spread(total: int, bounds: dict[str, tuple[int, int]]) -> dict[str, int]:
    """At least one on each node. `bounds` has how many each would like, and can take."""
    counts = dict.fromkeys(bounds, 1)
    line = [
        (liked <= 1, 1, at, node)
        for at, (node, (liked, most)) in enumerate(bounds.items())
        if most > 1
    ]
    heapq.heapify(line)
    for _ in range(total - len(counts)):
        *_, at, node = heapq.heappop(line)
        count = counts[node] = counts[node] + 1
        liked, most = bounds[node]
        if count < most:
            heapq.heappush(line, (liked <= count, count, at, node))
    return counts
