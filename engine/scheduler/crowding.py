"""Room that other jobs hold, but that can be had: by taking turns, or by preempting them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rota.engine.scheduler.capacity import Absences
from rota.engine.scheduler.placement import Part, RoomOn, place_somewhere
from rota.engine.scheduler.preemption import Power
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.vectors import members
from rota.engine.scheduler.victims import Victim, choose_victims
from rota.events.model import CPUS, MINUTE_US, SECOND_US
from rota.projections.state import Run

if TYPE_CHECKING:
    from rota.engine.scheduler.cycle import Cycle
    from rota.engine.scheduler.plan import Plan

# A job that is still there so long after its KILL is stuck, and no longer worth waiting for.
_PATIENCE_US = 5 * MINUTE_US

Place = Callable[[int, RoomOn], list[Part] | None]


def absences(victims: Iterable[Victim]) -> dict[int, bool]:
    return {victim.run.task_id: victim.keeps_memory for victim in victims}


def _in_turn(victim: Victim) -> tuple[tuple[int, ...], int, int]:
    """Of equals, the one that has done the least work goes first."""
    return victim.worth or (), -victim.run.allocated_us, -victim.run.task_id


@dataclass(slots=True)
class _Reach:
    """What one power could have if all its victims gave way."""

    victims: dict[int, Victim]
    absent: dict[int, bool]
    nodes: int
    """Those where that is more than is free."""
    rooms: dict[int, int] = field(default_factory=dict)
    open: int = 0
    plan: "Plan | None" = None


class Crowding:
    """For one pass."""

    def __init__(self, cycle: "Cycle") -> None:
        self._cycle, self._capacity, self._site = cycle, cycle.capacity, cycle.site
        self._reaches: dict[Power, _Reach] = {}
        self._claimed: dict[int, list[int]] = {}
        self._last_chosen: list[Victim] = []
        self._stuck = 0

    def victim(self, power: Power, run: Run) -> Victim | None:
        """How this run would give way to that power now, if it would."""
        cycle, rules = self._cycle, self._cycle.preemption
        job = cycle.state.jobs[run.job_id]
        if run.stop_as:
            if not (power.tier or power.qos):
                return None
            if cycle.now_us < self._capacity.expected_end_us(run) + _PATIENCE_US:
                return Victim(run, self._nodes_of(run), keeps_memory=False)
            self._stuck |= self._nodes_of(run) & ~self._capacity.ready
            return None
        terms = rules.terms(power, job, run)
        is_aside = run.suspension is not None and run.suspension.cause != "time_slice"
        if is_aside and (terms.mode == "suspend" if terms else power.is_dedicated):
            return Victim(run, self._nodes_of(run), keeps_memory=True)
        if terms is None:
            return None
        if (until_us := rules.exempt_until_us(run, terms)) > cycle.now_us:
            cycle.gates.wake_by(until_us, cycle.now_us)
            return None
        requeue = terms.mode == "requeue" and job.spec.requeue
        suspends = terms.mode == "suspend"
        return Victim(run, self._nodes_of(run), suspends, rules.worth(run), requeue, terms.grace_s)

    def _nodes_of(self, run: Run) -> int:
        numbers, pools = self._site.numbers, self._site.pools
        nodes = sum([1 << numbers[share.node] for share in run.held_shares])
        return nodes + sum([1 << pools[name] for name in run.licenses or () if name in pools])

    def _reach(self, power: Power) -> _Reach:
        reach = self._reaches.get(power)
        if reach is None:
            has_victims = power.tier or power.qos or power.is_dedicated
            runs = self._cycle.state.runs.values() if has_victims else ()
            victims = sorted(filter(None, (self.victim(power, run) for run in runs)), key=_in_turn)
            nodes = self._site.partition_nodes.get(power.shares_in, 0)
            for victim in victims:
                nodes |= victim.nodes
            by_task = {victim.run.task_id: victim for victim in victims}
            reach = self._reaches[power] = _Reach(by_task, absences(victims), nodes)
            self._recount(power, reach, nodes)
        return reach

    def _refresh(self, victims: list[Victim]) -> bool:
        """Returns whether any has changed, by this pass's doing or while it paused."""
        has_changed = False
        for run in (victim.run for victim in victims):
            is_there = self._cycle.state.runs.get(run.task_id) is run
            for power, reach in self._reaches.items():
                if known := reach.victims.get(run.task_id):
                    current = self.victim(power, run) if is_there else None
                    has_changed |= current != known
                    if current:
                        reach.victims[run.task_id] = current
                    else:
                        del reach.victims[run.task_id], reach.absent[run.task_id]
        return has_changed

    def _recount(self, power: Power, reach: _Reach, nodes: int) -> None:
        has_cpus = self._site.space.masks[CPUS]
        for node in members(nodes & reach.nodes):
            room = reach.rooms[node] = self._unclaimed(node, power.shares_in, reach.absent)
            reach.open = reach.open & ~(1 << node) | bool(room & has_cpus) << node

    def _unclaimed(self, node: int, shares_in: str, absent: Absences, depth: int = 0) -> int:
        room = self._capacity.room_among(node, absent, shares_in, depth)
        for vector in self._claimed.get(node, ()):
            room = self._site.space.minus(room, vector)
        return room

    def _usable(self, reach: _Reach) -> int:
        return (reach.open | self._capacity.open) & self._capacity.up & ~self._stuck

    def may_fit(self, power: Power, shape: Shape) -> bool:
        reach, free = self._reach(power), self._capacity.free
        rooms, nodes = reach.rooms, self._usable(reach) if reach.nodes else 0
        return bool(place_somewhere(shape, nodes, lambda node: rooms.get(node, free[node])))

    def find(
        self, power: Power, shape: Shape, nodes: int, end_us: int, place: Place
    ) -> tuple[list[Part], list[Victim]] | None:
        """A placement that delays no slot, for a job for which the free room is not enough."""
        if not self.may_fit(power, shape):
            return None
        reach, capacity = self._reach(power), self._capacity
        nodes &= self._usable(reach)
        sharing = self._site.partitions.get(power.shares_in)
        for depth in range(2, sharing.oversubscribe + 1) if sharing else ():
            if parts := place(nodes & capacity.ready, self._room(power, {}, end_us, depth)):
                return parts, []

        def attempt(gone: list[Victim]) -> list[Part] | None:
            roomy = -1 if sharing else capacity.open
            for victim in gone:
                roomy |= victim.nodes
            return place(nodes & roomy, self._room(power, absences(gone), end_us))

        def holds(parts: list[Part], gone: list[Victim], among: int) -> bool:
            room_on = self._room(power, absences(gone), end_us)
            needs = [(part.node, part.vector) for part in parts] + shape.pool_needs
            fits = self._site.space.fits
            return all(fits(room_on(node), need) for node, need in needs if among >> node & 1)

        wanted = nodes | shape.pools
        by_size = not self._site.config.preemption.youngest_first
        self._refresh(self._last_chosen)
        while victims := [each for each in reach.victims.values() if each.nodes & wanted]:
            found = choose_victims(victims, attempt, holds, shape.pools, by_size)
            self._last_chosen = found[1] if found else []
            if not self._refresh(self._last_chosen):
                return found
        return None

    def _room(self, power: Power, absent: Absences, end_us: int, depth: int = 0) -> RoomOn:
        cycle, lesser = self._cycle, self._site.space.lesser

        def room_on(node: int) -> int:
            room = self._unclaimed(node, power.shares_in, absent, depth)
            if cycle.promised >> node & 1:
                return lesser(room, self.plan(power).room(node, cycle.now_us, end_us))
            return room

        return room_on

    def plan(self, power: Power) -> "Plan":
        """The pass's plan, less the jobs that this power need not wait for."""
        reach, cycle = self._reach(power), self._cycle
        if not reach.victims:
            return cycle.drawn_plan()
        if reach.plan is None:
            cycle.drawn_plan()
            reach.plan = self._capacity.plan(cycle.now_us, reach.absent, reach.nodes)
            for slot in cycle.slots:
                for node, vector in slot.holdings:
                    reach.plan.take(node, slot.start_us, slot.end_us, vector)
        return reach.plan

    @property
    def plans(self) -> list["Plan"]:
        return [reach.plan for reach in self._reaches.values() if reach.plan]

    def handover_us(self, victims: Iterable[Victim]) -> int:
        """By when they will all have given way."""
        now_us, end_of = self._cycle.now_us, self._capacity.expected_end_us
        ends = (
            end_of(each.run) if each.run.stop_as else now_us + each.grace_s * SECOND_US
            for each in victims
            if not each.keeps_memory
        )
        return max([now_us, *ends])

    def claim(self, holdings: list[tuple[int, int]]) -> None:
        """The room is spoken for, although its victims are still there."""
        for node, vector in holdings:
            self._claimed.setdefault(node, []).append(vector)
        self.note_change(sum(1 << node for node, _ in holdings))

    def note_change(self, nodes: int) -> None:
        for power, reach in self._reaches.items():
            self._recount(power, reach, nodes)
