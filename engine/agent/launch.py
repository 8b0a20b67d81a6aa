"""What a job's script is started with: its arguments, its files and Slurm's variables."""

import itertools
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from rota.engine.agent.protocol import Brief, Launch, Spawn
from rota.engine.syntax import hostlist
from rota.events.model import CPUS, GPU, Payload
from rota.projections.arrays import parse_indices

_PATTERN = re.compile(r"%([0-9]{0,2})([jJAaxuNnst%])")
_NO_ARRAY_INDEX = 4294967294
# A job submitted from inside another must not take over that one's description of itself.
_INHERITED_JOB_VARIABLE = re.compile(
    rb"SLURM_(ARRAY_|JOB_|STEP|NTASKS|NPROCS|CPUS_|MEM_PER_|GPUS|RESTART_COUNT)"
)


class Host(NamedTuple):
    """What the agent knows of its machine."""

    node: str
    has_gpus: bool
    scripts: str
    base_environment: dict[bytes, bytes]
    """For whatever the job's own environment lacks."""


class Template:
    """The part of a launch that is the same for every task of a job."""

    def __init__(self, job_id: int, brief: Brief, host: Host, cluster: str) -> None:
        self._job_id, self._brief, self._host = job_id, brief, host
        payload = Payload(b"")
        if brief.payload is not None:
            payload = msgspec.msgpack.decode(brief.payload, type=Payload)
        self.script = payload.script
        self._argv = [os.fsencode(f"{host.scripts}/{job_id}"), *payload.arguments.split(b"\0")[:-1]]
        entries = (entry.partition(b"=") for entry in payload.environment.split(b"\0"))
        own = {
            name: value
            for name, _, value in entries
            if name and not _INHERITED_JOB_VARIABLE.match(name)
        }
        self._environment = host.base_environment | own | _encoded(self._job_variables(cluster))

    def spawn(self, launch: Launch) -> Spawn:
        spec = self._brief.spec
        default = "slurm-%A_%a.out" if spec.array else "slurm-%j.out"
        stdout = self._path(spec.stdout or default, launch)
        return Spawn(
            launch.key,
            self._argv,
            self._environment | _encoded(self._task_variables(launch)),
            spec.directory,
            spec.stdin and self._path(spec.stdin, launch),
            stdout,
            self._path(spec.stderr, launch) if spec.stderr else stdout,
            spec.append,
            spec.umask,
            launch.time_limit_s,
            spec.warn_signal,
            spec.warn_before_s,
            "" if self.script else "its script is no longer in the log's store",
        )

    def _path(self, pattern: str, launch: Launch) -> str:
        brief = self._brief
        index = _NO_ARRAY_INDEX if launch.array_index is None else launch.array_index
        numbers = {
            "j": launch.own_id,
            "J": launch.own_id,
            "A": self._job_id,
            "a": index,
            "n": 0,
            "t": 0,
        }
        words = {
            "x": brief.spec.name,
            "u": brief.user,
            "N": self._host.node,
            "s": "batch",
            "%": "%",
        }

        def expand(match: re.Match[str]) -> str:
            if match[2] in words:
                return words[match[2]]
            return str(numbers[match[2]]).zfill(min(int(match[1] or 0), 10))

        # As in Slurm, a backslash anywhere turns the patterns off.
        name = pattern.replace("\\", "") if "\\" in pattern else _PATTERN.sub(expand, pattern)
        return os.path.join(brief.spec.directory, name)

    def _job_variables(self, cluster: str) -> dict[str, object]:
        brief, spec, demand = self._brief, self._brief.spec, self._brief.spec.demand
        variables: dict[str, object] = {
            "PWD": spec.directory,
            "ROTA_HOME": os.fsdecode(self._host.base_environment[b"ROTA_HOME"]),
            "SLURMD_NODENAME": self._host.node,
            "SLURM_CLUSTER_NAME": cluster,
            "SLURM_JOB_NAME": spec.name,
            "SLURM_JOB_USER": brief.user,
            "SLURM_JOB_ACCOUNT": spec.account or None,
            "SLURM_SUBMIT_DIR": spec.submit_directory or spec.directory,
            "SLURM_SUBMIT_HOST": spec.submit_host,
            "SLURM_PROCID": 0,
            "SLURM_LOCALID": 0,
            "SLURM_NODEID": 0,
            "SLURM_NTASKS_PER_NODE": demand.tasks_per_node,
            "SLURM_CPUS_PER_TASK": demand.cpus_per_task,
            "SLURM_CPUS_PER_GPU": demand.cpus_per_gpu,
            "SLURM_MEM_PER_NODE": demand.memory_per_node_mib,
            "SLURM_MEM_PER_CPU": demand.memory_per_cpu_mib,
            "SLURM_MEM_PER_GPU": demand.memory_per_gpu_mib,
            "SLURM_GPUS": demand.gpus or None,
            "SLURM_GPUS_PER_NODE": demand.gpus_per_node or None,
            "SLURM_GPUS_PER_TASK": demand.gpus_per_task or None,
            "CUDA_VISIBLE_DEVICES": "" if self._host.has_gpus else None,
        }
        if spec.array:
            spans = parse_indices(spec.array).spans
            variables |= {
                "SLURM_ARRAY_JOB_ID": self._job_id,
                "SLURM_ARRAY_TASK_MIN": spans[0][0],
                "SLURM_ARRAY_TASK_MAX": spans[-1][-1],
                "SLURM_ARRAY_TASK_STEP": spans[0].step if len(spans) == 1 else 1,
                "SLURM_ARRAY_TASK_COUNT": brief.size,
            }
        return variables

    def _task_variables(self, launch: Launch) -> dict[str, object]:
        demand, shares = self._brief.spec.demand, launch.shares
        nodes = hostlist.compress(share.node for share in shares)
        asked_for_tasks = demand.tasks or demand.tasks_per_node or demand.tasks_per_gpu
        tasks = sum(share.tasks for share in shares) if asked_for_tasks else None
        return {
            "SLURM_JOB_ID": launch.own_id,
            "SLURM_JOBID": launch.own_id,
            "SLURM_ARRAY_TASK_ID": launch.array_index,
            "SLURM_RESTART_COUNT": launch.key[2] - 1 or None,
            "SLURM_JOB_NODELIST": nodes,
            "SLURM_NODELIST": nodes,
            "SLURM_JOB_NUM_NODES": len(shares),
            "SLURM_NNODES": len(shares),
            "SLURM_JOB_PARTITION": launch.partition,
            "SLURM_JOB_QOS": launch.qos,
            "SLURM_JOB_RESERVATION": launch.reservation or None,
            "SLURM_JOB_CPUS_PER_NODE": _repeats(share.resources[CPUS] for share in shares),
            "SLURM_TASKS_PER_NODE": _repeats(share.tasks for share in shares),
            "SLURM_CPUS_ON_NODE": shares[0].resources[CPUS],
            "SLURM_NTASKS": tasks,
            "SLURM_NPROCS": tasks,
            "SLURM_GPUS_ON_NODE": shares[0].resources.get(GPU),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, shares[0].gpu_devices)) or None,
        }


def _encoded(variables: dict[str, object]) -> dict[bytes, bytes]:
    return {
        name.encode(): str(value).encode(errors="surrogateescape")
        for name, value in variables.items()
        if value is not None
    }


def _repeats(counts: Iterable[int]) -> str:
    """`4(x2),1`."""
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
