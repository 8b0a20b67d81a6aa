"""One scheduling pass, as a policy sees it: the queue, what fits now, and a plan for the rest."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from rota.engine.scheduler.candidates import Candidate, Catalogue
from rota.engine.scheduler.capacity import UNLIMITED_US, Capacity
from rota.engine.scheduler.gates import Gates
from rota.engine.scheduler.placement import Part, RoomOn, nodes_of, place
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry, Group, Queue
from rota.events.model import MINUTE_US, SECOND_US
from rota.projections import ranges
from rota.projections.state import Job, Run, State

if TYPE_CHECKING:
    from rota.engine.scheduler.plan import Plan

# Past this many slots for each node, more tasks of one class tell the plan nothing new.
SLOTS_PER_CLASS_AND_NODE = 100
# A slot costs more the longer its node's timeline is, so this bounds the cost of a plan.
SLOTS_PER_NODE = 1000
_RESERVATION_STEPS = 200
# Jobs of absurd length must not push a plan beyond what dates and machine words can hold.
_HORIZON_US = 2**56


class Start(NamedTuple):
    """A proposal to start an entry's first ready task now. The engine checks it."""

    entry: Entry
    parts: list[Part]
    time_limit_s: int | None


class Slot(NamedTuple):
    """A promise, for the length of one pass."""

    entry: Entry
    start_us: int
    end_us: int
    parts: list[Part]

    @property
    def holdings(self) -> list[tuple[int, int]]:
        """What it takes of each node and licence pool."""
        on_nodes = [(part.node, part.vector) for part in self.parts]
        return on_nodes + self.entry.candidate.shape.pool_needs


class Cycle:
    def __init__(
        self,
        state: State,
        catalogue: Catalogue,
        capacity: Capacity,
        queue: Queue,
        gates: Gates,
        now_us: int,
    ) -> None:
        self.state, self.now_us = state, now_us
        self.site, self.calendar = catalogue.site, catalogue.calendar
        self.capacity, self.gates, self.ranking = capacity, gates, queue.ranking
        self.slots: list[Slot] = []
        self.wants_repeat = False
        """Set it to ask for one more pass after this one."""
        self.plan: Plan | None = None
        self._catalogue, self._queue = catalogue, queue
        self._heads = queue.heads()
        self._refused: set[tuple[Group, Candidate]] = set()
        self._planned_out: set[tuple[Group, Candidate]] = set()
        self._class_slots: dict[tuple[Group, Candidate], list[Slot]] = {}
        self._job_slots: dict[int, dict[Candidate, list[Slot]]] = {}
        self._slots_among: Counter[int] = Counter()
        self._promised_nodes = 0
        self._wanted_before = [0]

    def queue(self, key: Callable[[Job, Candidate], Rank] | None = None) -> Iterator[Entry]:
        """Entries by priority, leaving out the rest of a class once `fit` has refused one of it.

        A `key` replaces priority. It must keep jobs that ask for the same in order of submission.
        """
        return self._walk(self._heads, key, self._refused)

    def startable(self, key: Callable[[Job, Candidate], Rank] | None = None) -> Iterator[Entry]:
        """Like `queue`, but only classes for which there is room at this moment."""
        may_fit = cache(self.capacity.may_fit)
        heads = self._heads if self.capacity.open else []
        if key is not None:
            return self._walk([e for e in heads if may_fit(e.candidate.shape)], key, self._refused)
        fitting = (e for e in heads if self.capacity.open and may_fit(e.candidate.shape))
        return self._queue.walk(fitting, self.ranking.rank, self._refused)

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
        if job.spec.throttle is None:
            return ready
        return max(0, min(ready, job.spec.throttle - ranges.size(job.running)))

    def open_to(self, candidate: Candidate, duration_us: int) -> int:
        """The nodes that the calendar lets it have from now on."""
        if not self.calendar.reservations:
            return candidate.nodes
        own = candidate.reservation
        return self.calendar.opening(own, candidate.nodes, self.now_us, duration_us).nodes

    def lacks_only_room(self, entry: Entry) -> bool:
        """Whether it would start now if the running jobs were gone."""
        candidate = entry.candidate
        nodes = self.open_to(candidate, candidate.shortest_us(self.now_us)) & self.capacity.up
        return self._may_queue(entry) and self._catalogue.fits_idle(candidate.shape, nodes)

    def _may_queue(self, entry: Entry) -> bool:
        """A preference is for now or never, and a job that is barred holds no place."""
        return (
            not entry.candidate.preferred
            and self.waiting_tasks(entry) > 0
            and not self.gates.barring_class(entry.candidate)
            and not self.gates.barring_job(entry, self)
        )

    def paused_by(self, candidate: Candidate) -> list[Run]:
        is_backfill = bool(self._promised_nodes & candidate.nodes)
        return self.gates.pausing(candidate, self.now_us, is_backfill)

    def is_contested(self, start: Start) -> bool:
        """Whether any class ahead of it, by priority, could use one of its nodes or licences."""
        ahead = bisect_left(self._heads, start.entry.rank, key=itemgetter(0))
        while len(self._wanted_before) <= ahead:
            candidate = self._heads[len(self._wanted_before) - 1].candidate
            self._wanted_before.append(
                self._wanted_before[-1] | candidate.nodes | candidate.shape.pools
            )
        taken = nodes_of(start.parts) | start.entry.candidate.shape.pools
        return bool(taken & self._wanted_before[ahead])

    def rule_out(self, entry: Entry) -> None:
        """Leave the rest of its class out of every walk."""
        self._refused.add(entry.job_class)
        self._planned_out.add(entry.job_class)

    def fit(self, entry: Entry, avoid: int = 0) -> Start | None:
        """A start that is possible now, off the nodes to avoid, and delays no other task's slot."""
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
        nodes = self.capacity.hosts(candidate.shape) & ~avoid
        # A task that starts through one candidate needs none of its slots through the others.
        own_slots = [slots[0] for slots in self._job_slots.get(entry.job.id, {}).values()]
        for slot in own_slots:
            self._alter_plan(slot, taken=False)
        start = self._longest_start(entry, nodes)
        if start is None and not own_slots:
            self._refused.add(entry.job_class)
        while start and (barred := self.gates.barred_nodes(start, self)):
            nodes &= ~barred
            start = self._longest_start(entry, nodes)
        for slot in own_slots:
            self._alter_plan(slot, taken=True)
        return start

    def _longest_start(self, entry: Entry, nodes: int) -> Start | None:
        candidate = entry.candidate
        longest_us = candidate.longest_us(self.now_us)
        shortest_us = candidate.shortest_us(self.now_us) if candidate.ask.time_min_s else longest_us
        longest_us = max(longest_us, shortest_us)
        parts = self._place_for(candidate, nodes, longest_us)
        if parts is None and shortest_us < longest_us:
            too_long_us, longest_us = longest_us, shortest_us
            parts = self._place_for(candidate, nodes, shortest_us)
            low, high = shortest_us // MINUTE_US, -(-too_long_us // MINUTE_US)
            while parts and high - low > 1:
                minutes = (low + high) // 2
                if longer := self._place_for(candidate, nodes, minutes * MINUTE_US):
                    parts, low, longest_us = longer, minutes, minutes * MINUTE_US
                else:
                    high = minutes
        if parts is None:
            return None
        unlimited = longest_us == UNLIMITED_US and candidate.may_be_unlimited
        return Start(entry, parts, None if unlimited else longest_us // SECOND_US)

    def _place_for(self, candidate: Candidate, nodes: int, duration_us: int) -> list[Part] | None:
        nodes &= self.open_to(candidate, duration_us)
        return place(candidate.shape, nodes, self.room_for(duration_us)) if nodes else None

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
            slot = self.earliest(entry, max(from_us, earlier[-1].start_us if earlier else 0))
        if slot is None:
            self._planned_out.add(entry.job_class)
        return slot

    def book(self, slot: Slot) -> None:
        entry = slot.entry
        self._alter_plan(slot, taken=True)
        self._job_slots.setdefault(entry.job.id, {}).setdefault(entry.candidate, []).append(slot)
        self._class_slots.setdefault(entry.job_class, []).append(slot)
        self._slots_among[entry.candidate.nodes] += 1
        self._promised_nodes |= nodes_of(slot.parts)
        self.slots.append(slot)

    def _alter_plan(self, slot: Slot, taken: bool) -> None:
        assert self.plan is not None
        alter = self.plan.take if taken else self.plan.give_back
        for node, vector in slot.holdings:
            alter(node, slot.start_us, slot.end_us, vector)

    def earliest(self, entry: Entry, from_us: int) -> Slot | None:
        """The slot that it would get, without promising it."""
        candidate = entry.candidate
        plan = self.plan = self.plan or self.capacity.plan(self.now_us)
        nodes = candidate.nodes & self.capacity.up
        from_us = max(from_us, self.now_us)
        for _ in range(_RESERVATION_STEPS):
            duration_us = candidate.shortest_us(from_us)
            open_nodes, until_us = self.calendar.opening(
                candidate.reservation, nodes, from_us, duration_us
            )
            found = plan.earliest(candidate.shape, open_nodes, from_us, duration_us)
            if found and found[0] < until_us:
                start_us, parts = found
                in_time = start_us <= min(candidate.latest_start_us, _HORIZON_US)
                return Slot(entry, start_us, start_us + duration_us, parts) if in_time else None
            if until_us > _HORIZON_US:
                break
            # Leap over the windows that pass before there is room even with every node open.
            found = plan.earliest(candidate.shape, nodes, until_us, candidate.shortest_us(until_us))
            if found is None or found[0] > _HORIZON_US:
                break
            from_us = found[0]
        return None

    def note_allocation(self, run: Run) -> None:
        """Whichever pass made it."""
        if self.plan is not None:
            for node, vector in self.capacity.holdings(run):
                self.plan.take(node, self.now_us, self.capacity.expected_end_us(run), vector)
            # It no longer needs a slot that others kept clear of.
            if run.job_id in self._job_slots:
                self.wants_repeat = True
