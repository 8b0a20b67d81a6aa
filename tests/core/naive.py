"""The built-in policies without their shortcuts: every job, every instant, from the state alone.

They share with the real ones only a job's candidates, its rank, the gates, and the choice of nodes.
"""

from rota.engine.policies import Policy
from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.cycle import Start
from rota.engine.scheduler.placement import place
from rota.engine.scheduler.queue import Entry
from rota.events.model import DAY_US, MINUTE_US, SECOND_US
from rota.projections import ranges


class Board:
    """A list of who holds what, and when."""

    def __init__(self, cycle):
        self.cycle, self.state, self.site = cycle, cycle.state, cycle.site
        self.now_us = cycle.now_us
        self.slots = []
        """Each is an entry and its holds: (node, start, end, vector)."""

    def entries(self):
        groups, rank = self.cycle._queue.group_of, self.cycle.ranking.rank
        entries = [
            Entry(rank(job, candidate, 0), job, candidate, groups[job.id])
            for job in self.state.jobs.values()
            if job.ready and job.eligible_us <= self.now_us
            for candidate in groups[job.id].options.candidates
        ]
        return sorted(entries, key=lambda entry: entry.rank)

    def waiting(self, job):
        throttle = job.spec.throttle or job.size
        return min(ranges.size(job.ready), throttle - ranges.size(job.running))

    def holds(self, ignoring=()):
        capacity = self.cycle.capacity
        holds = [hold for slot in self.slots if id(slot) not in ignoring for hold in slot[1]]
        for run in self.state.runs.values():
            end_us = capacity.expected_end_us(run)
            end_us = end_us if end_us > self.now_us else self.now_us + SECOND_US
            holds += [(node, 0, end_us, vector) for node, vector in capacity.holdings(run)]
        return holds

    def open_nodes(self, candidate, start_us, end_us):
        own, site = candidate.reservation, self.site
        up = site.among(name for name, node in self.state.nodes.items() if node.takes_jobs)
        if own and not own.flex:
            window = next_window(own, start_us)
            if not (window and window.start_us <= start_us and end_us <= window.end_us):
                return 0
        for other in self.state.cluster.reservations.values():
            if other == own or (own and own.maintenance and not other.maintenance):
                continue
            if (window := next_window(other, start_us)) and window.start_us < end_us:
                up &= ~site.among(other.nodes)
        return candidate.nodes & up

    def place(self, candidate, start_us, duration_us, holds, avoid=0):
        space, end_us = self.site.space, start_us + duration_us

        def room_on(node):
            here = [h[1:] for h in holds if h[0] == node and h[1] < end_us and h[2] > start_us]
            least = self.site.capacity[node]
            for instant, _, _ in here:
                room = self.site.capacity[node]
                for first_us, last_us, vector in here:
                    if first_us <= max(instant, start_us) < last_us:
                        room = space.minus(room, vector)
                least = space.lesser(least, room)
            return least

        nodes = self.open_nodes(candidate, start_us, end_us) & ~avoid
        return place(candidate.shape, nodes, room_on)

    def may_queue(self, entry):
        barred = self.cycle.gates.barring_class(entry.candidate)
        return self.waiting(entry.job) > 0 and not barred and not entry.candidate.preferred

    def lacks_only_room(self, entry):
        duration_us = entry.candidate.shortest_us(self.now_us)
        return self.may_queue(entry) and self.place(entry.candidate, self.now_us, duration_us, [])

    def starts(self, entry, avoid=0):
        while start := self._start(entry, avoid):
            self.cycle.wants_repeat |= any(slot[0].job is entry.job for slot in self.slots)
            yield start

    def _start(self, entry, avoid):
        candidate, gates, now_us = entry.candidate, self.cycle.gates, self.now_us
        promised = any(candidate.nodes >> h[0] & 1 for _, holds in self.slots for h in holds)
        if self.waiting(entry.job) <= 0 or gates.barring_class(candidate):
            return None
        if gates.pausing(candidate, now_us, promised) or now_us > candidate.latest_start_us:
            return None
        own = {s[0].candidate: id(s) for s in reversed(self.slots) if s[0].job is entry.job}
        holds = self.holds(ignoring=own.values())
        shortest_us, longest_us = candidate.shortest_us(now_us), candidate.longest_us(now_us)
        if not self.place(candidate, now_us, shortest_us, holds, avoid):
            return None
        limit_us = max(shortest_us, longest_us)
        while not (parts := self.place(candidate, now_us, limit_us, holds, avoid)):
            # A job can only be cut short by the start of something.
            gap_us = max(at for at in self._beginnings(holds) if at < now_us + limit_us) - now_us
            limit_us = max(shortest_us, gap_us // MINUTE_US * MINUTE_US)
        unlimited = limit_us == UNLIMITED_US and candidate.may_be_unlimited
        return Start(entry, parts, None if unlimited else limit_us // SECOND_US)

    def _windows(self, at_us):
        windows = (next_window(each, at_us) for each in self.state.cluster.reservations.values())
        return [instant for window in windows if window for instant in window]

    def _beginnings(self, holds):
        return [hold[1] for hold in holds] + self._windows(self.now_us)

    def reserve(self, entry):
        candidate, holds = entry.candidate, self.holds()
        has = sum(slot[0] is entry for slot in self.slots)
        if not self.may_queue(entry) or has >= self.waiting(entry.job):
            return False
        at_us, duration_us = self.now_us, candidate.shortest_us(self.now_us)
        give_up_us = max([at_us] + [hold[2] for hold in holds]) + 2 * DAY_US
        while at_us <= min(give_up_us, candidate.latest_start_us):
            if parts := self.place(candidate, at_us, duration_us, holds):
                taken = [(part.node, part.vector) for part in parts] + candidate.shape.pool_needs
                end_us = at_us + duration_us
                self.slots.append((entry, [(node, at_us, end_us, each) for node, each in taken]))
                return True
            changes = [hold[2] for hold in holds] + self._windows(at_us)
            at_us = min((each for each in changes if each > at_us), default=give_up_us + 1)
        return False


class NaiveFifo(Policy):
    multifactor = False

    def run_pass(self, cycle):
        board, closed = Board(cycle), 0
        for entry in board.entries():
            yield from board.starts(entry, closed)
            if board.lacks_only_room(entry):
                closed |= entry.candidate.nodes


class NaiveEasy(Policy):
    multifactor = False

    def run_pass(self, cycle):
        board, covered = Board(cycle), ~cycle.capacity.up
        for entry in board.entries():
            yield from board.starts(entry)
            is_first = entry.candidate.nodes & ~covered
            if is_first and board.reserve(entry) and board.lacks_only_room(entry):
                covered |= entry.candidate.nodes


class NaiveBackfill(Policy):
    def run_pass(self, cycle):
        board = Board(cycle)
        for entry in board.entries():
            yield from board.starts(entry)
            while board.reserve(entry):
                pass


NAIVE = {"fifo": NaiveFifo, "easy": NaiveEasy, "backfill": NaiveBackfill}
