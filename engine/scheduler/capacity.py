"""What is free now, and when the rest will be."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import TYPE_CHECKING

from rota.engine.scheduler.limits.meters import Meters
from rota.engine.scheduler.limits.rules import Owner
from rota.engine.scheduler.placement import place_somewhere
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import POOL_FIELD, Site
from rota.engine.scheduler.vectors import NEVER, members
from rota.engine.syntax.amounts import is_gpu, with_totals
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US, Share
from rota.projections.state import Job, Node, Run, State

if TYPE_CHECKING:
    from rota.engine.scheduler.plan import Plan

# Plans give a job without a time limit this long. Being finite, it lets a wide job be promised the
# nodes of such jobs; a later one would end after that promise, so it cannot slip in ahead.
UNLIMITED_US = 365 * DAY_US

_PASSES_REMEMBERED = 32

Absences = Mapping[int, bool]
"""Runs to reckon without, by task id. True for one that keeps all but its CPUs."""


class Capacity:
    def __init__(self, site: Site, state: State, meters: Meters) -> None:
        self._site, self._state, self.meters = site, state, meters
        self.free = site.capacity.copy()
        self.up = 0
        """Nodes that are neither away nor drained."""
        self.ready = 0
        """Those of them that run no epilog."""
        self.open = 0
        """Those of them that also have a free CPU."""
        self.in_use = 0
        """Nodes that have a job. Only a topology needs it."""
        self.runs_on: list[dict[int, tuple[Run, int]]] = [{} for _ in site.capacity]
        """For each node or pool, by task id: the run and what it holds there."""
        self.running: Counter[tuple[str, str]] = Counter()
        """By user and QOS."""
        self.in_partition: Counter[str] = Counter()
        self.suspended: dict[int, Run] = {}

        self._now_us = state.time_us
        self._pass = 0
        self._freed = 0
        self._freed_since: deque[int] = deque(maxlen=_PASSES_REMEMBERED)
        self._plan: Plan | None = None
        self._outdated = set(range(len(site.capacity)))
        self._first_end_us = [NEVER] * len(site.capacity)

        for node in state.nodes.values():
            self.review(node)
        for run in state.runs.values():
            self.add(run, state.jobs[run.job_id])

    def review(self, record: Node) -> None:
        node, up = self._site.numbers[record.name], record.takes_jobs
        self.up = self.up & ~(1 << node) | up << node
        self._freed |= 1 << node
        self._recount(node)

    def holdings(self, run: Run) -> list[tuple[int, int]]:
        return self._vectors(run, run.held_shares)

    def _vectors(self, run: Run, shares: Iterable[Share]) -> list[tuple[int, int]]:
        site, pack = self._site, self._site.space.pack
        held = [(site.numbers[each.node], pack(self._amounts(each))) for each in shares]
        if cpu_set := site.cpu_sets.resource_of.get(run.partition):
            held = [(n, v | pack({cpu_set: site.space.amount(v, CPUS)})) for n, v in held]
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

    def add(self, run: Run, job: Job) -> None:
        self.running[job.user, run.qos] += 1
        self.in_partition[run.partition] += 1
        if run.suspension:
            self.suspended[run.task_id] = run
        if self.meters.rules:  # It is charged in full until its last node is free.
            owner = Owner(job.user, job.spec.account, run.partition)
            self.meters.add(run, owner, self._vectors(run, run.shares))
        for node, vector in self.holdings(run):
            self.runs_on[node][run.task_id] = (run, vector)
            self._recount(node)

    def remove(self, run: Run, job: Job) -> None:
        self.running[job.user, run.qos] -= 1
        self.in_partition[run.partition] -= 1
        self.suspended.pop(run.task_id, None)
        self.meters.remove(run)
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
        self.suspended.pop(run.task_id, None)
        if run.suspension:
            self.suspended[run.task_id] = run
        for node, _ in self.holdings(run):
            self._recount(node)

    def expected_end_us(self, run: Run) -> int:
        end_us = _undisturbed_end_us(run)
        if suspension := run.suspension:
            cause = self._state.runs.get(suspension.for_task)
            resumes_us = max(self._now_us, _undisturbed_end_us(cause) if cause else 0)
            return end_us + max(0, resumes_us - suspension.since_us)
        if run.stop_as is None:
            return end_us
        kill_us = run.stopped_us + self._site.config.jobs.kill_wait_s * SECOND_US
        return min(run.preemption.kill_us if run.preemption else kill_us, end_us)

    def room_among(self, node: int, absent: Absences, shares_in: str = "", depth: int = 0) -> int:
        """What is free without some runs, for a job that may take turns within a partition.

        That job may have the CPUs that other partitions leave, until each is held `depth` times.
        """
        site, space = self._site, self._site.space
        room, mates = site.capacity[node], []
        for task_id, (run, vector) in self.runs_on[node].items():
            keeps_memory = absent.get(task_id)
            if keeps_memory is None and run.partition == shares_in:
                mates.append(vector)
            elif keeps_memory is None:
                room = space.minus(room, vector)
                continue
            if keeps_memory is not False:
                room = space.minus(room, vector & ~site.cpu_mask)
        for name in site.cpu_fields if mates else ():
            others = (depth or site.partitions[shares_in].oversubscribe) - 1
            held = sum([space.amount(vector, name) for vector in mates])
            excess = max(0, held - others * space.amount(room, name))
            room = space.minus(room, space.pack({name: excess}))
        return room

    def _recount(self, node: int) -> None:
        site, space = self._site, self._site.space
        epilogs = 0
        if node < len(site.machines):
            record = self._state.nodes[site.machines[node].name]
            used, epilogs = record.used, record.epilogs
        else:
            name = list(site.pools)[node - len(site.machines)]
            used = {POOL_FIELD: self._state.licenses_used.get(name, 0)}
        if GPU in used or site.cpu_sets.resource_of:
            held = [each for _, each in self.runs_on[node].values()]
        else:
            held = [space.pack(used)]
        free = self.free[node] = reduce(space.minus, held, site.capacity[node])
        is_ready = not epilogs and self.up >> node & 1
        if is_ready != self.ready >> node & 1:
            self.ready ^= 1 << node
        if free & space.masks[CPUS] and is_ready:
            self.open |= 1 << node
        else:
            self.open &= ~(1 << node)
        if site.topology.guides_placement:
            self.in_use = self.in_use & ~(1 << node) | bool(self.runs_on[node]) << node
        self._outdated.add(node)

    def begin_pass(self, now_us: int) -> None:
        self._now_us = now_us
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
        if place_somewhere(shape, hosts, free.__getitem__):
            return True
        hosts &= shape.nodes
        shape.hosts = sum(
            [1 << node for node in members(hosts) if shape.units_in(node, free[node])]
        )
        return False

    def plan(self, now_us: int, absent: Absences | None = None, on: int = 0) -> "Plan":
        """A fresh plan that holds the running jobs, less those absent on some nodes."""
        from rota.engine.scheduler.plan import Plan, Timeline  # NumPy is slow to import.

        self._plan = self._plan or Plan(self._site)
        if min(self._first_end_us, default=NEVER) <= now_us:
            self._outdated.update(n for n, end in enumerate(self._first_end_us) if end <= now_us)
        for run in self.suspended.values():  # Their ends move with the time.
            self._outdated.update(node for node, _ in self.holdings(run))
        for node in self._outdated:
            times_us, rooms = self._timeline(node, now_us, {})
            self._first_end_us[node] = times_us[1] if len(times_us) > 1 else NEVER
            self._plan.set_timeline(node, Timeline(times_us, rooms))
        self._outdated.clear()
        plan = self._plan.copy()
        for node in members(on):
            plan.set_timeline(node, Timeline(*self._timeline(node, now_us, absent or {})))
        return plan

    def _timeline(self, node: int, now_us: int, absent: Absences) -> tuple[list[int], list[int]]:
        ends = [
            (self.expected_end_us(run), vector & ~self._site.cpu_mask if key in absent else vector)
            for key, (run, vector) in self.runs_on[node].items()
            if absent.get(key, True)
        ]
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


def _undisturbed_end_us(run: Run) -> int:
    limit_us = run.time_limit_s * SECOND_US if run.time_limit_s else UNLIMITED_US
    return run.allocated_us + run.suspended_us + limit_us
