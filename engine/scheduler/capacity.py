"""What is free now, and when the rest will be."""

from collections import Counter, deque
from functools import reduce
from typing import TYPE_CHECKING

from rota.engine.scheduler.placement import place
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import POOL_FIELD, Site
from rota.engine.scheduler.vectors import NEVER, members
from rota.engine.syntax.amounts import is_gpu, with_totals
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US, Share
from rota.projections.state import Node, Run, State

if TYPE_CHECKING:
    from rota.engine.scheduler.plan import Plan

# Plans give a job without a time limit this long. Being finite, it lets a wide job be promised the
# nodes of such jobs; a later one would end after that promise, so it cannot slip in ahead.
UNLIMITED_US = 365 * DAY_US

_PASSES_REMEMBERED = 32


class Capacity:
    def __init__(self, site: Site, state: State) -> None:
        self._site, self._state = site, state
        self.free = site.capacity.copy()
        self.up = 0
        """Nodes that are neither away nor drained."""
        self.open = 0
        """Nodes that are up, have a free CPU, and run no epilog."""
        self.runs_on: list[dict[int, tuple[Run, int]]] = [{} for _ in site.capacity]
        """For each node or pool, by task id: the run and what it holds there."""
        self.running: Counter[tuple[str, str]] = Counter()
        """By user and QOS."""

        self._pass = 0
        self._freed = 0
        self._freed_since: deque[int] = deque(maxlen=_PASSES_REMEMBERED)
        self._plan: Plan | None = None
        self._outdated = set(range(len(site.capacity)))
        self._first_end_us = [NEVER] * len(site.capacity)

        for node in state.nodes.values():
            self.review(node)
        for run in state.runs.values():
            self.add(run, state.jobs[run.job_id].user)

    def review(self, record: Node) -> None:
        node, up = self._site.numbers[record.name], record.takes_jobs
        self.up = self.up & ~(1 << node) | up << node
        self._freed |= 1 << node
        self._recount(node)

    def holdings(self, run: Run) -> list[tuple[int, int]]:
        site, pack = self._site, self._site.space.pack
        held = [(site.numbers[each.node], pack(self._amounts(each))) for each in run.held_shares]
        for name, count in run.licenses.items() if run.licenses else ():
            if name in site.pools:
                held.append((site.pools[name], pack({POOL_FIELD: count})))
        return held

    def _amounts(self, share: Share) -> dict[str, int]:
        """A run keeps its devices, so its GPUs count as whatever those are configured to be now."""
        if not share.gpu_devices:
            return share.resources
        kinds = self._site.machines[self._site.numbers[share.node]].gpu_devices
        gpus = Counter(kinds[device] for device in share.gpu_devices if device < len(kinds))
        others = {name: count for name, count in share.resources.items() if not is_gpu(name)}
        return others | with_totals(gpus)

    def add(self, run: Run, user: str) -> None:
        self.running[user, run.qos] += 1
        for node, vector in self.holdings(run):
            self.runs_on[node][run.task_id] = (run, vector)
            self._recount(node)

    def remove(self, run: Run, user: str) -> None:
        self.running[user, run.qos] -= 1
        for node, _ in self.holdings(run):
            del self.runs_on[node][run.task_id]
            self._freed |= 1 << node
            self._recount(node)

    def release(self, run: Run, name: str) -> None:
        node = self._site.numbers[name]
        del self.runs_on[node][run.task_id]
        self._freed |= 1 << node
        self._recount(node)

    def end_moved(self, run: Run) -> None:
        for node, _ in self.holdings(run):
            self._recount(node)

    def expected_end_us(self, run: Run) -> int:
        limit_us = run.time_limit_s * SECOND_US if run.time_limit_s else UNLIMITED_US
        if run.stop_as is None:
            return run.allocated_us + limit_us
        kill_us = run.stopped_us + self._site.config.jobs.kill_wait_s * SECOND_US
        return min(kill_us, run.allocated_us + limit_us)

    def _recount(self, node: int) -> None:
        site, space = self._site, self._site.space
        epilogs = 0
        if node < len(site.machines):
            record = self._state.nodes[site.machines[node].name]
            used, epilogs = record.used, record.epilogs
        else:
            name = list(site.pools)[node - len(site.machines)]
            used = {POOL_FIELD: self._state.licenses_used.get(name, 0)}
        held = (
            [each for _, each in self.runs_on[node].values()] if GPU in used else [space.pack(used)]
        )
        free = self.free[node] = reduce(space.minus, held, site.capacity[node])
        if free & space.masks[CPUS] and self.up >> node & 1 and not epilogs:
            self.open |= 1 << node
        else:
            self.open &= ~(1 << node)
        self._outdated.add(node)

    def begin_pass(self) -> None:
        if self._freed:
            earlier = (nodes | self._freed for nodes in self._freed_since)
            self._freed_since = deque((*earlier, self._freed), _PASSES_REMEMBERED)
            self._pass += 1
            self._freed = 0

    def hosts(self, shape: Shape) -> int:
        """The open nodes, less those that were too full for the shape and have freed nothing."""
        if missed := self._pass - shape.hosts_as_of:
            known = missed <= len(self._freed_since)
            shape.hosts |= shape.nodes & (self._freed_since[-missed] if known else -1)
            shape.hosts_as_of = self._pass
        return (shape.hosts | self._freed) & self.open

    def may_fit(self, shape: Shape) -> bool:
        """Whether it fits anywhere now. If not, it sleeps: only freed nodes are tried again."""
        hosts = self.hosts(shape)
        if hosts.bit_count() < shape.layout.min_nodes:
            return False
        free = self.free
        if place(shape, hosts, free.__getitem__):
            return True
        hosts &= shape.nodes
        shape.hosts = sum(
            [1 << node for node in members(hosts) if shape.units_in(node, free[node])]
        )
        return False

    def plan(self, now_us: int) -> "Plan":
        """A fresh plan that holds the running jobs and nothing else."""
        from rota.engine.scheduler.plan import Plan, Timeline  # NumPy is slow to import.

        self._plan = self._plan or Plan(self._site)
        if min(self._first_end_us, default=NEVER) <= now_us:
            self._outdated.update(n for n, end in enumerate(self._first_end_us) if end <= now_us)
        for node in self._outdated:
            times_us, rooms = self._timeline(node, now_us)
            self._first_end_us[node] = times_us[1] if len(times_us) > 1 else NEVER
            self._plan.set_timeline(node, Timeline(times_us, rooms))
        self._outdated.clear()
        return self._plan.copy()

    def _timeline(self, node: int, now_us: int) -> tuple[list[int], list[int]]:
        ends = [(self.expected_end_us(run), vector) for run, vector in self.runs_on[node].values()]
        times_us: list[int] = []
        rooms = [self._site.capacity[node]]
        minus = self._site.space.minus
        for end_us, vector in sorted(ends, reverse=True):
            if end_us <= now_us:  # Overdue, so it is being killed.
                end_us = min(now_us + SECOND_US, times_us[-1] if times_us else NEVER)
            if times_us and times_us[-1] == end_us:
                rooms[-1] = minus(rooms[-1], vector)
            else:
                times_us.append(end_us)
                rooms.append(minus(rooms[-1], vector))
        return [0, *reversed(times_us)], rooms[::-1]
