"""What goes out after the next commit: orders for nodes, and scripts for the controller to run."""

import itertools
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rota.engine.agent.protocol import Brief, Key, Launch, Orders, Settings, StepLaunch
from rota.engine.scheduler.topology import build_topology
from rota.engine.syntax import hostlist
from rota.engine.syntax.selection import own_id
from rota.events.config import Config
from rota.events.model import CPUS, Step
from rota.projections.state import Job, Run, State

ErrandKind = Literal["controller_prolog", "controller_epilog"]


class Errand(NamedTuple):
    kind: ErrandKind
    key: Key
    command: str
    timeout_s: int
    variables: dict[str, str]


def key_of(run: Run) -> Key:
    return run.job_id, run.task, run.attempt


def run_for(state: State, node: str, key: Key) -> Run | None:
    """None for an attempt that is over, superseded, or holds nothing of this node."""
    run = state.runs.get(key[0] + key[1])
    if run is None or key_of(run) != key or (run.released and node in run.released):
        return None
    return run if node in [share.node for share in run.shares] else None


class Outbox:
    def __init__(self, state: State) -> None:
        self._state = state
        self._orders: dict[str, Orders] = {}
        self._errands: list[Errand] = []
        self._wired_as: Config | None = None

    def take(self) -> tuple[dict[str, Orders], list[Errand]]:
        taken, self._orders, self._errands = (self._orders, self._errands), {}, []
        return taken

    def to(self, node: str) -> Orders:
        if node not in self._orders:
            self._orders[node] = Orders(epoch=self._state.cluster.epoch)
        return self._orders[node]

    def to_nodes_of(self, run: Run) -> list[Orders]:
        return [] if run.configuring else [self.to(share.node) for share in run.held_shares]

    def settings(self) -> Settings:
        name, config = self._state.cluster.name, self._state.cluster.config
        timeout_s = config.scheduler.node_timeout_s
        return Settings(name, config.jobs.kill_wait_s, timeout_s, config.scripts, config.health)

    def launch(self, run: Run, only: str | None = None) -> None:
        job = self._state.jobs[run.job_id]
        variables = _allocation_variables(job, run)
        waits = len(run.shares) > 1 and bool(self._state.cluster.config.scripts.prolog)
        numbers = (run.index, own_id(job, run.task), run.time_limit_s)
        for rank, share in enumerate(run.shares):
            if only in (None, share.node):
                orders = self.to(share.node)
                if job.id not in orders.briefs or rank == 0:
                    # An empty payload is left as it is: only the script's node needs the secrets.
                    payload = None if rank == 0 and not job.spec.interactive else b""
                    orders.briefs[job.id] = Brief(job.spec, job.size, payload)
                own = variables | self._topology_variables(share.node)
                grant = (None, key_of(run), job.user, share, rank)
                orders.launch.append(Launch(*grant, *numbers, own, waits, share.cores))

    def _topology_variables(self, node: str) -> dict[str, str]:
        if self._wired_as is not (config := self._state.cluster.config):
            self._wired_as, self._address = config, cache(build_topology(config).address)
        path, pattern = self._address(node)
        return {"SLURM_TOPOLOGY_ADDR": path, "SLURM_TOPOLOGY_ADDR_PATTERN": pattern}

    def launch_step(self, run: Run, step: Step, only: str | None = None) -> None:
        user, variables = self._state.jobs[run.job_id].user, _step_variables(step)
        shares = {share.node: share for share in run.held_shares}
        first_rank = 0
        for rank, part in enumerate(step.parts):
            if part.node in shares and only in (None, part.node):
                grant = (None, key_of(run), user, shares[part.node], rank)
                own = replace(step, parts=(part,))
                self.to(part.node).steps.append(StepLaunch(*grant, own, first_rank, variables))
            first_rank += part.tasks

    def run_errand(self, kind: ErrandKind, run: Run) -> None:
        job, cluster = self._state.jobs[run.job_id], self._state.cluster
        variables = _allocation_variables(job, run) | {
            "SLURM_CLUSTER_NAME": cluster.name,
            "SLURM_JOB_NAME": job.spec.name,
            "SLURM_JOB_USER": job.user,
            "SLURM_JOB_ACCOUNT": job.spec.account,
            "SLURM_SCRIPT_CONTEXT": f"{kind.removeprefix('controller_')}_slurmctld",
        }
        if outcome := run.outcome:
            variables["SLURM_JOB_EXIT_CODE2"] = f"{outcome.exit_code}:{outcome.signal}"
        scripts = cluster.config.scripts
        command = getattr(scripts, kind)
        self._errands.append(Errand(kind, key_of(run), command, scripts.timeout_s, variables))


def _allocation_variables(job: Job, run: Run) -> dict[str, str]:
    demand, shares, job_id = job.spec.demand, run.shares, own_id(job, run.task)
    nodes = hostlist.compress(share.node for share in shares)
    asked_for_tasks = demand.tasks or demand.tasks_per_node or demand.tasks_per_gpu
    tasks = sum(share.tasks for share in shares) if asked_for_tasks else None
    variables = {
        "SLURM_JOB_ID": job_id,
        "SLURM_JOBID": job_id,
        "SLURM_ARRAY_TASK_ID": run.index,
        "SLURM_RESTART_COUNT": run.attempt - 1 or None,
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_NODELIST": nodes,
        "SLURM_JOB_NUM_NODES": len(shares),
        "SLURM_NNODES": len(shares),
        "SLURM_JOB_PARTITION": run.partition,
        "SLURM_JOB_QOS": run.qos,
        "SLURM_JOB_RESERVATION": run.reservation or None,
        "SLURM_JOB_CPUS_PER_NODE": _repeats(share.resources[CPUS] for share in shares),
        "SLURM_TASKS_PER_NODE": _repeats(share.tasks for share in shares),
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


def _step_variables(step: Step) -> dict[str, str]:
    tasks = sum(part.tasks for part in step.parts)
    per_node = _repeats(part.tasks for part in step.parts)
    variables = {
        "SLURM_STEP_ID": step.number,
        "SLURM_STEPID": step.number,
        "SLURM_STEP_NODELIST": hostlist.compress(part.node for part in step.parts),
        "SLURM_STEP_NUM_NODES": len(step.parts),
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_TASKS_PER_NODE": per_node,
        "SLURM_TASKS_PER_NODE": per_node,
        "SLURM_NNODES": len(step.parts),
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_CPUS_PER_TASK": step.cpus_per_task,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


def _repeats(counts: Iterable[int]) -> str:
    """`4(x2),1`."""
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
