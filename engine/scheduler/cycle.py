"""One scheduling pass, as a policy sees it: the queue, what fits now, and a plan for the rest."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING
from weakref import proxy

from rota.engine.scheduler.calendar import Opening
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.crowding import Crowding
from rota.engine.scheduler.fitting import start_among
from rota.engine.scheduler.limits.ledger import Ledger
from rota.engine.scheduler.limits.meters import charges
from rota.engine.scheduler.placement import Part, RoomOn, nodes_of, place, place_somewhere
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry, Group
from rota.engine.scheduler.slots import earliest_slot
from rota.engine.scheduler.starts import Slot, Start
from rota.events.model import SECOND_US
from rota.projections import ranges
from rota.projections.state import Job, Run, State

if TYPE_CHECKING:
    from rota.engine.scheduler.plan import Plan
    from rota.engine.scheduler.scheduler import Indexes

__all__ = ["Cycle", "Slot", "Start"]

# Past this many slots for each node, more tasks of one class tell the plan nothing new.
SLOTS_PER_CLASS_AND_NODE = 100
# A slot costs more the longer its node's timeline is, so this bounds the cost of a plan.
SLOTS_PER_NODE = 1000


class Cycle:
    def __init__(self, state: State, indexes: "Indexes", now_us: int) -> None:
        catalogue, queue = indexes.catalogue, indexes.queue
        self.state, self.now_us = state, now_us
        self.site, self.calendar = catalogue.site, catalogue.calendar
        self.capacity, self.gates, self.ranking = indexes.capacity, indexes.gates, queue.ranking
        self.hours, self.preemption = indexes.hours, indexes.preemption
        self.slots: list[Slot] = []
        self.promised = 0
        """The nodes and licence pools that have a slot."""
        self.handovers_us: dict[int, int] = {}
        """For each job with a claim: by when its victims will be gone."""
        self.wants_repeat = False
        """Set it to ask for one more pass after this one."""
        self.plan: Plan | None = None
        self.catalogue, self._queue = catalogue, queue
        self._heads = queue.heads()
        self._refused: set[tuple[Group, Candidate]] = set()
        self._planned_out: set[tuple[Group, Candidate]] = set()
        self._class_slots: dict[tuple[Group, Candidate], list[Slot]] = {}
        self._job_slots: dict[int, dict[Candidate, list[Slot]]] = {}
        self._slots_among: Counter[int] = Counter()
        self._claims: Counter[int] = Counter()
        self._wanted_before = [0]

    # Through a proxy, or each pass's plans would be left for the garbage collector.
    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(proxy(self))

    @cached_property
    def crowding(self) -> Crowding:
        return Crowding(proxy(self))

    @property
    def open(self) -> int:
        """The nodes on which a job might start. Where jobs crowd one another, full ones too."""
        return self.capacity.up if self.preemption.crowds else self.capacity.open

    def queue(self, key: Callable[[Job, Candidate], Rank] | None = None) -> Iterator[Entry]:
        """Entries by priority, leaving out the rest of a class once `fit` has refused one of it.

        A `key` replaces priority. It must keep jobs that ask for the same in order of submission.
        """
        return self._walk(self._heads, key, self._refused)

    def startable(self, key: Callable[[Job, Candidate], Rank] | None = None) -> Iterator[Entry]:
        """Like `queue`, but only classes for which there is room at this moment."""
        if key is not None:
            return self._walk(list(self._with_room()), key, self._refused)
        return self._queue.walk(self._with_room(), self.ranking.rank, self._refused)

    def _with_room(self) -> Iterator[Entry]:
        capacity, may_fit = self.capacity, cache(self.capacity.may_fit)
        if not self.preemption.crowds:
            heads = self._heads if capacity.open else []
            return (e for e in heads if capacity.open and may_fit(e.candidate.shape))
        power_of, may_crowd = self.preemption.power, cache(self.crowding.may_fit)
        return (
            e
            for e in self._heads
            if may_fit(shape := e.candidate.shape)
            or ((power := power_of(e.job, e.candidate)) and may_crowd(power, shape))
        )

    def unplanned(self, key: Callable[[Job, Candidate], Rank] | None = None) -> Iterator[Entry]:
        """Like `queue`, but a class is left out only once `reserve` has no more room for it."""
        return self._walk(self._heads, key, self._planned_out)

    def _walk(
        self,
        heads: list[Entry],
        key: Callable[[Job, Candidate], Rank] | None,
        ruled_out: set[tuple[Group, Candidate]],
    ) -> Iterator[Entry]:
        if key is None:
            return self._queue.walk(heads, self.ranking.rank, ruled_out)

        def rank_of(job: Job, candidate: Candidate, initial: int) -> Rank:
            return (*key(job, candidate), job.id, candidate.tie_break)

        ranked = [Entry(rank_of(job, each, 0), job, each, group) for _, job, each, group in heads]
        return self._queue.walk(sorted(ranked, key=lambda entry: entry.rank), rank_of, ruled_out)

    def waiting_tasks(self, entry: Entry) -> int:
        """How many could start now, given room: those that are ready, within the throttle."""
        job = entry.job
        if self._queue.group_of.get(job.id) is not entry.group:
            return 0
        ready = ranges.size(job.ready)
        if job.spec.throttle is not None:
            ready = max(0, min(ready, job.spec.throttle - ranges.size(job.running)))
        return max(0, ready - self._claims[job.id]) if self._claims else ready

    def opening(self, candidate: Candidate, nodes: int, at_us: int, duration_us: int) -> Opening:
        """Which of these nodes the reservations and the site's hours let it have from then."""
        opening = self.calendar.opening(candidate.reservation, nodes, at_us, duration_us)
        if not self.hours.bind:
            return opening
        nodes, until_us = self.hours.opening(candidate, nodes, at_us, duration_us, self.now_us)
        return Opening(opening.nodes & nodes, min(opening.until_us, until_us))

    def open_to(self, candidate: Candidate, duration_us: int) -> int:
        """The nodes that the calendar lets it have from now on."""
        if not (self.calendar.reservations or self.hours.bind):
            return candidate.nodes
        nodes, until_us = self.opening(candidate, candidate.nodes, self.now_us, duration_us)
        if nodes != candidate.nodes:
            self.gates.wake_by(until_us, self.now_us)
        return nodes

    def lacks_only_room(self, entry: Entry) -> bool:
        """Whether it would start now if the running jobs held nothing but their limits."""
        candidate = entry.candidate
        nodes = self.open_to(candidate, candidate.shortest_us(self.now_us)) & self.capacity.up
        return (
            self._may_queue(entry)
            and self.catalogue.fits_idle(candidate.shape, nodes)
            and not self.is_at_limit(candidate)
        )

    def is_at_limit(self, candidate: Candidate) -> bool:
        """Whether what runs now leaves it too little of some cap."""
        if candidate.allowance is None:
            return False
        shape, idle = candidate.shape, self.site.capacity.__getitem__
        return not Ledger(self).place(
            candidate.allowance,
            partial(place_somewhere, shape),
            candidate.nodes,
            idle,
            self.now_us,
            self.now_us + 1,
        )

    def _may_queue(self, entry: Entry) -> bool:
        """A preference is for now or never, and a job that is barred holds no place."""
        return (
            not entry.candidate.preferred
            and self.waiting_tasks(entry) > 0
            and not self.gates.barring_class(entry.candidate)
            and not self.gates.barring_job(entry, self)
        )

    def paused_by(self, candidate: Candidate) -> list[Run]:
        is_backfill = bool(self.promised & candidate.nodes)
        return self.gates.pausing(candidate, self.now_us, is_backfill)

    def is_contested(self, start: Start) -> bool:
        """Whether any class ahead of it, by priority, wants one of its nodes, licences or caps."""
        ahead = bisect_left(self._heads, start.entry.rank, key=itemgetter(0))
        while len(self._wanted_before) <= ahead:
            candidate = self._heads[len(self._wanted_before) - 1].candidate
            self._wanted_before.append(self._wanted_before[-1] | candidate.stakes)
        taken = nodes_of(start.parts) | start.entry.candidate.stakes & ~self.site.all_nodes
        return bool(taken & self._wanted_before[ahead])

    def rule_out(self, entry: Entry) -> None:
        """Leave the rest of its class out of every walk."""
        self._refused.add(entry.job_class)
        self._planned_out.add(entry.job_class)

    def fit(self, entry: Entry, avoid: int = 0) -> Start | None:
        """A start that is possible now, off the nodes to avoid, and delays no other task's slot.

        It takes turns with other jobs, or has victims, only if the free room is not enough.
        """
        if not self.waiting_tasks(entry):
            return None
        candidate = entry.candidate
        if (
            self.gates.barring_class(candidate)
            or self.paused_by(candidate)
            or self.now_us > candidate.latest_start_us
        ):
            self._refused.add(entry.job_class)
            return None
        # Plugins may tell the jobs of a class apart, so their refusals rule out nothing else.
        if self.gates.barring_job(entry, self):
            return None
        # A task that starts through one candidate needs none of its slots through the others.
        own_slots = [slots[0] for slots in self._job_slots.get(entry.job.id, {}).values()]
        for slot in own_slots:
            self._alter_plans(slot, -1)
        start = start_among(self, entry, ~avoid)
        if start is None and not own_slots:
            self._refused.add(entry.job_class)
        while start and (barred := self.gates.barred_nodes(start, self)):
            avoid |= barred
            start = start_among(self, entry, ~avoid)
        for slot in own_slots:
            self._alter_plans(slot, 1)
        return start

    def place_now(
        self, entry: Entry, duration_us: int, nodes: int, room_on: RoomOn
    ) -> list[Part] | None:
        """Within its limits and its `--switches`."""
        candidate, now_us = entry.candidate, self.now_us
        shape, switches = candidate.shape, candidate.ask.demand.switches
        leaves = candidate.most_leaves(entry.job, now_us) if switches else 0
        if candidate.allowance is None:
            return place(shape, nodes, room_on, leaves)
        placer = partial(place, shape, most_leaves=leaves)
        end_us = now_us + duration_us
        return self.ledger.place(candidate.allowance, placer, nodes, room_on, now_us, end_us)

    def room_for(self, duration_us: int) -> RoomOn:
        """What each node can give from now on, around the plan."""
        free, plan, lesser = self.capacity.free, self.plan, self.site.space.lesser
        if plan is None:
            return free.__getitem__
        now_us = self.now_us
        return lambda node: lesser(free[node], plan.room(node, now_us, now_us + duration_us))

    def reserve(self, entry: Entry) -> Slot | None:
        """Promise the earliest room to one more of the entry's tasks, if it has one."""
        if slot := self.next_slot(entry):
            self.book(slot)
        return slot

    def next_slot(self, entry: Entry, from_us: int = 0) -> Slot | None:
        """What `reserve` would promise, but no earlier than this."""
        job, candidate = entry.job, entry.candidate
        if self.gates.barring_class(candidate) or candidate.preferred:
            self._planned_out.add(entry.job_class)
            return None
        promised = self._job_slots.get(job.id, {}).get(candidate, ())
        if len(promised) >= self.waiting_tasks(entry) or not self._may_queue(entry):
            return None
        earlier = self._class_slots.get(entry.job_class, ())
        slot = None
        nodes = candidate.nodes.bit_count()
        if (
            len(earlier) < SLOTS_PER_CLASS_AND_NODE * nodes
            and self._slots_among[candidate.nodes] < SLOTS_PER_NODE * nodes
        ):
            slot = earliest_slot(self, entry, max(from_us, earlier[-1].start_us if earlier else 0))
        if slot is None:
            self._planned_out.add(entry.job_class)
        return slot

    def book(self, slot: Slot) -> None:
        entry = slot.entry
        self._hold(slot)
        self._job_slots.setdefault(entry.job.id, {}).setdefault(entry.candidate, []).append(slot)
        self._class_slots.setdefault(entry.job_class, []).append(slot)
        self._slots_among[entry.candidate.nodes] += 1

    def claim(self, start: Start) -> None:
        """Holds a start's room for the rest of this pass, while its victims end."""
        limit_us = start.time_limit_s * SECOND_US if start.time_limit_s else UNLIMITED_US
        handover_us = self.crowding.handover_us(start.victims)
        self.handovers_us.setdefault(start.entry.job.id, handover_us)
        slot = Slot(start.entry, self.now_us, handover_us + limit_us, start.parts)
        self._hold(slot)
        self._claims[start.entry.job.id] += 1
        self.crowding.claim(slot.holdings)

    def _hold(self, slot: Slot) -> None:
        self._alter_plans(slot, 1)
        self.promised |= nodes_of(slot.parts) | slot.entry.candidate.shape.pools
        self.slots.append(slot)

    def _alter_plans(self, slot: Slot, sign: int) -> None:
        holdings = slot.holdings
        for plan in self._plans():
            alter = plan.take if sign > 0 else plan.give_back
            for node, vector in holdings:
                alter(node, slot.start_us, slot.end_us, vector)
        if allowance := slot.entry.candidate.allowance:
            self.ledger.book(charges(allowance.meters, holdings), slot.start_us, slot.end_us, sign)

    def _plans(self) -> list["Plan"]:
        own = self.plan or self.drawn_plan()
        return [own, *self.crowding.plans] if self.preemption.crowds else [own]

    def drawn_plan(self) -> "Plan":
        self.plan = self.plan or self.capacity.plan(self.now_us)
        return self.plan

    def plan_for(self, entry: Entry) -> "Plan":
        """Without the jobs that it may preempt."""
        power = self.preemption.power(entry.job, entry.candidate)
        return self.crowding.plan(power) if power else self.drawn_plan()

    def note_allocation(self, run: Run) -> None:
        """Whichever pass made it."""
        if self.preemption.crowds:
            self.crowding.note_change(sum(1 << node for node, _ in self.capacity.holdings(run)))
        if self.plan is not None:
            end_us = self.capacity.expected_end_us(run)
            for plan in self._plans():
                for node, vector in self.capacity.holdings(run):
                    plan.take(node, self.now_us, end_us, vector)
            if charged := self.capacity.meters.charged_to(run):
                self.ledger.note_allocation(charged, end_us)
            # It no longer needs a slot that others kept clear of.
            if run.job_id in self._job_slots:
                self.wants_repeat = True
