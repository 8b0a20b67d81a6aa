"""What sbatch's many resource options mean together: so many equal units, over so many nodes."""

import math

from rota.engine.syntax.amounts import is_gpu, parse_amounts, parse_gpus, with_totals
from rota.errors import Refusal
from rota.events.model import CPUS, GPU, MEMORY, Demand

_EXCLUSIVE_OPTIONS = (
    {
        "memory_per_node_mib": "--mem",
        "memory_per_cpu_mib": "--mem-per-cpu",
        "memory_per_gpu_mib": "--mem-per-gpu",
    },
    {"cpus_per_task": "--cpus-per-task", "cpus_per_gpu": "--cpus-per-gpu"},
    {"tasks_per_gpu": "--ntasks-per-gpu", "gpus_per_task": "--gpus-per-task"},
    {"tasks_per_gpu": "--ntasks-per-gpu", "tasks_per_node": "--ntasks-per-node"},
)
_PER_GPU_OPTIONS = ("cpus_per_gpu", "memory_per_gpu_mib", "tasks_per_gpu")


class Layout:
    """A unit is one task, or the fewest tasks that share a whole number of the job's GPUs."""

    def __init__(self, demand: Demand, implied_nodes: int, default_memory_per_cpu_mib: int) -> None:
        """`implied_nodes` is how many the job needs for its node list or its feature counts."""
        _check_combination(demand)
        self._demand = demand
        memory = (demand.memory_per_node_mib, demand.memory_per_cpu_mib, demand.memory_per_gpu_mib)
        self._memory_per_cpu_mib = demand.memory_per_cpu_mib or 0
        if memory == (None, None, None):
            self._memory_per_cpu_mib = default_memory_per_cpu_mib
        self.takes_all_memory = 0 in memory

        self._per_node = parse_amounts(demand.gres, "demand.gres")
        if demand.gpus_per_node:
            self._per_node = {key: each for key, each in self._per_node.items() if not is_gpu(key)}
            self._per_node |= parse_gpus(demand.gpus_per_node, "demand.gpus_per_node")
        if reserved := self._per_node.keys() & {CPUS, MEMORY}:
            raise Refusal(f"{min(reserved)} has an option of its own", "demand.gres")
        self._per_unit = parse_gpus(demand.gpus_per_task, "demand.gpus_per_task")
        job_gpus = parse_gpus(demand.gpus, "demand.gpus")
        self._count(implied_nodes, job_gpus)
        if not self.amounts(1).get(GPU):
            for option in _PER_GPU_OPTIONS:
                if getattr(demand, option):
                    raise Refusal("a per-GPU option needs a GPU request", f"demand.{option}")

    def _count(self, implied_nodes: int, job_gpus: dict[str, int]) -> None:
        demand = self._demand
        gpus = sum(job_gpus.values())
        node_gpus = with_totals(self._per_node).get(GPU, 0)
        task_gpus = sum(self._per_unit.values())
        nodes, max_nodes = demand.min_nodes, demand.max_nodes or demand.min_nodes
        tasks, tasks_per_node = demand.tasks, demand.tasks_per_node
        if gpus and node_gpus:
            nodes = max_nodes = _agree(
                nodes, gpus, node_gpus, "the GPUs per node (--gres or --gpus-per-node)", "nodes"
            )
        if gpus and task_gpus:
            tasks = _agree(tasks, gpus, task_gpus, "--gpus-per-task", "tasks")
        if node_gpus and task_gpus:
            tasks_per_node = min(tasks_per_node or node_gpus, max(1, node_gpus // task_gpus))
        if demand.tasks_per_gpu and node_gpus:
            tasks_per_node = node_gpus * demand.tasks_per_gpu
        elif demand.tasks_per_gpu and gpus:
            tasks = gpus * demand.tasks_per_gpu
        elif demand.tasks_per_gpu and tasks:
            job_gpus = {GPU: -(-tasks // demand.tasks_per_gpu)}

        nodes = nodes or min(implied_nodes, max_nodes or implied_nodes) or 1
        if tasks is None:
            tasks_per_node = tasks_per_node or 1
            tasks, max_nodes = nodes * tasks_per_node, nodes
        self.units = tasks
        if job_gpus and not node_gpus and not task_gpus:
            self.units = math.gcd(tasks, *job_gpus.values())
            self._per_unit = {name: count // self.units for name, count in job_gpus.items()}
        self.tasks_per_unit = tasks // self.units
        self.min_nodes = min(nodes, tasks)  # As in Slurm, a node without a task is dropped.
        self.max_nodes = min(max_nodes or self.units, self.units)
        self.most_per_node = min(
            self.units - self.min_nodes + 1, (tasks_per_node or tasks) // self.tasks_per_unit
        )
        if self.units < self.min_nodes or not self.most_per_node:
            problem = f"{gpus} GPUs do not divide evenly among the job's tasks and nodes"
            raise Refusal(f"{problem}; use --gpus-per-node or --gpus-per-task", "demand.gpus")
        if self.most_per_node * self.max_nodes < self.units:
            problem = f"{tasks} tasks do not fit on {self.max_nodes} nodes at {tasks_per_node} each"
            raise Refusal(problem, "demand.tasks")
        self.min_nodes = max(self.min_nodes, -(-self.units // self.most_per_node))
        self.cap_nodes(self.max_nodes)

    def cap_nodes(self, most: int) -> None:
        """Spread over no more than this, unless the job asks for more."""
        self.max_nodes = max(self.min_nodes, min(self.max_nodes, most))
        self.fewest_per_node = max(1, self.units - (self.max_nodes - 1) * self.most_per_node)

    def amounts(self, units: int) -> dict[str, int]:
        """What a node must give to hold this many units. It never falls as they rise."""
        demand = self._demand
        amounts = with_totals(self._per_node)
        for name, count in with_totals(self._per_unit).items():
            amounts[name] = max(amounts.get(name, 0), units * count)
        for name, typed in with_totals(
            {key: n for key, n in amounts.items() if ":" in key}
        ).items():
            amounts[name] = max(amounts[name], typed)  # The two options may name different types.
        gpus = amounts.get(GPU, 0)
        cpus = max(
            units * self.tasks_per_unit * (demand.cpus_per_task or 1),
            gpus * (demand.cpus_per_gpu or 0),
            demand.min_cpus_per_node or 0,
        )
        memory = (
            (demand.memory_per_node_mib or 0)
            + cpus * self._memory_per_cpu_mib
            + gpus * (demand.memory_per_gpu_mib or 0)
        )
        return {CPUS: cpus, MEMORY: memory, **amounts}


def _check_combination(demand: Demand) -> None:
    for options in _EXCLUSIVE_OPTIONS:
        given = [field for field in options if getattr(demand, field) not in (None, "")]
        if len(given) > 1:
            names = " and ".join(options[field] for field in given)
            raise Refusal(f"{names} are mutually exclusive", f"demand.{given[-1]}")
    if demand.min_nodes and demand.max_nodes and demand.min_nodes > demand.max_nodes:
        raise Refusal("the range of nodes runs backwards", "demand.min_nodes")


def _agree(given: int | None, gpus: int, each: int, option: str, things: str) -> int:
    if gpus % each or given not in (None, gpus // each):
        raise Refusal(f"--gpus and {option} disagree about the number of {things}", "demand.gpus")
    return gpus // each
