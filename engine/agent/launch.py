"""From a launch to what the keeper needs: the script's arguments, files and Slurm's variables."""

import os
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rota.engine.agent.protocol import Brief, Launch
from rota.engine.keeper.environment import NO_ARRAY_INDEX, file_path
from rota.engine.keeper.protocol import Account, Allotment, Program
from rota.events.model import CPUS, GPU, HOME, MEMORY, Payload
from rota.projections.arrays import parse_indices


class Host(NamedTuple):
    """What the agent knows of its machine."""

    node: str
    home: str
    scripts: str
    look_up: Callable[[str], Account | None]


class Template:
    """The part of a launch that is the same for every task of a job."""

    def __init__(self, job_id: int, user: str, brief: Brief, host: Host, cluster: str) -> None:
        self._job_id, self._user, self.brief, self._host = job_id, user, brief, host
        self.account = host.look_up(user)
        self._directory = brief.spec.directory
        if self._directory == HOME and self.account:
            self._directory = self.account.home
        self.payload = Payload(b"")
        if brief.payload:
            self.payload = msgspec.msgpack.decode(brief.payload, type=Payload)
        self._arguments = os.fsencode(f"{host.scripts}/{job_id}\0") + self.payload.arguments
        self._variables = self._job_variables(cluster)

    def allot(self, launch: Launch) -> Allotment:
        spec, share = self.brief.spec, launch.share
        words: dict[str, int | str] = {
            "j": launch.own_id,
            "J": launch.own_id,
            "A": self._job_id,
            "a": NO_ARRAY_INDEX if launch.array_index is None else launch.array_index,
            "n": 0,
            "t": 0,
            "x": spec.name,
            "u": self._user,
            "N": self._host.node,
            "s": "batch",
        }
        variables = self._variables | launch.variables
        variables["SLURM_CPUS_ON_NODE"] = str(share.resources[CPUS])
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, share.gpu_devices))
        if share.gpu_devices:
            variables["SLURM_GPUS_ON_NODE"] = str(share.resources[GPU])
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # The order in which NVML numbers them.
        has_script = launch.node_rank == 0 and not spec.interactive
        target = "steps" if spec.warn_steps else "script"
        allotment = Allotment(
            launch.key,
            self._user,
            self.account,
            variables,
            words,
            spec.append,
            share.resources[CPUS],
            launch.cores,
            share.resources.get(MEMORY, 0),
            launch.time_limit_s,
            (spec.warn_signal, spec.warn_before_s, target) if spec.warn_signal else None,
            launch.waits,
            launch.node_rank == 0,
            self._script(words) if has_script else None,
        )
        if self.account is None:
            allotment.error = f"node {self._host.node} has no user {self._user}"
        elif has_script and not self.payload.script:
            allotment.error = "its script is no longer in the log's store"
        return allotment

    def _script(self, words: dict[str, int | str]) -> Program:
        spec = self.brief.spec
        default = "slurm-%A_%a.out" if spec.array else "slurm-%j.out"
        stdout = file_path(spec.stdout or default, self._directory, words)
        return Program(
            self._arguments,
            self.payload.environment,
            self._directory,
            spec.umask,
            self.payload.limits,
            file_path(spec.stdin, self._directory, words),
            stdout,
            file_path(spec.stderr, self._directory, words) or stdout,
            spec.append,
        )

    def _job_variables(self, cluster: str) -> dict[str, str]:
        spec, demand = self.brief.spec, self.brief.spec.demand
        variables: dict[str, object] = {
            "PWD": self._directory,
            "ROTA_HOME": self._host.home,
            "SLURMD_NODENAME": self._host.node,
            "SLURM_CLUSTER_NAME": cluster,
            "SLURM_JOB_NAME": spec.name,
            "SLURM_JOB_USER": self._user,
            "SLURM_JOB_ACCOUNT": spec.account or None,
            "SLURM_SUBMIT_DIR": spec.submit_directory or self._directory,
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
        }
        if spec.array:
            spans = parse_indices(spec.array).spans
            variables |= {
                "SLURM_ARRAY_JOB_ID": self._job_id,
                "SLURM_ARRAY_TASK_MIN": spans[0][0],
                "SLURM_ARRAY_TASK_MAX": spans[-1][-1],
                "SLURM_ARRAY_TASK_STEP": spans[0].step if len(spans) == 1 else 1,
                "SLURM_ARRAY_TASK_COUNT": self.brief.size,
            }
        return {name: str(value) for name, value in variables.items() if value is not None}
