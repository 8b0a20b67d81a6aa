"""Short jobs first, for as long as the others can bear it.

Every threshold is a multiple of one length of time, the patience, which follows the waits and run
times of this cluster. Estimates decide only the order: slots and backfilling go by time limits.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from math import sqrt
from typing import ClassVar, NamedTuple

from rota.engine.policies import Policy
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import members
from rota.errors import Refusal
from rota.events.config import Config, Setting
from rota.events.model import SECOND_US
from rota.projections.state import Job, Run, State, owner_key

# The patience is the lesser of two measures. The first keeps it short where jobs seldom wait. The
# second stops it from feeding on the waits that it has itself allowed.
_PART_OF_LONGEST_WAIT = 0.8
_PATIENCE_PER_TYPICAL_RUN = 3
# A wide job has still to wait for the nodes to drain once it has a slot, so it gets one sooner.
_PATIENCE_LOST_AT_FULL_WIDTH = 0.8
_WIDTH_EXPONENT = 0.7

# As parts of the patience.
_BRIEF_LIMIT = 1 / 50
_URGENT_ESTIMATE = 1 / 300

# Each further slot leaves more nodes idle, so only the jobs that set the longest wait get one.
_SLOTS_PER_NODE_WHEN_LATE = 3

# How much a past run counts in an estimate, next to one with the same time limit.
_WEIGHT_OF_OTHER_LIMIT = 0.25
_WEIGHT_OF_LIMIT_ITSELF = 0.2
_SHORTEST_RUN_S = 10
_GUESS_WITHOUT_LIMIT_S = 3600

_POINTS_PER_DOUBLING = 500
_MOST_DOUBLINGS = 100
_LONGEST_SETTING_S = 365 * 86_400


class Stage(IntEnum):
    """The parts of the line, first to last."""

    STARVING = 0
    """Overdue by a whole patience. Nothing may delay it."""
    BRIEF = 1
    """Starts ahead of the overdue if there is room. If not, it waits in one of the later stages."""
    OVERDUE = 2
    URGENT = 3
    """So short that it is worth holding nodes idle for."""
    BLOCKED = 4
    """Lacks room. Its slot is deferred, so it stops only jobs that would outlast the patience."""
    ORDINARY = 5
    """Holds no slot against its equals."""


class Responsive(Policy):
    """For the lowest mean slowdown, with a longest wait close to that of `easy`."""

    multifactor = False
    defaults: ClassVar[dict[str, Setting]] = {
        "min_patience_s": 2 * 3600,
        "max_patience_s": 30 * 86_400,
    }

    def __init__(self) -> None:
        self._experience = Experience()

    def reconfigure(self, config: Config, settings: dict[str, Setting]) -> None:
        super().reconfigure(config, settings)
        for name, seconds in self.values.items():
            if not 1 <= seconds <= _LONGEST_SETTING_S:
                raise Refusal(f"{name} must be from 1 to {_LONGEST_SETTING_S} (a year)", name)
        least_s, most_s = self.values["min_patience_s"], self.values["max_patience_s"]
        if least_s > most_s:
            name = "max_patience_s" if "max_patience_s" in settings else "min_patience_s"
            raise Refusal(f"min_patience_s ({least_s}) exceeds max_patience_s ({most_s})", name)

    def allocation_made(self, job: Job, run: Run) -> None:
        if run.task == 0:  # An array's later tasks wait for one another, or for its throttle.
            self._experience.note_wait(run.allocated_us - job.eligible_us)

    def allocation_freed(self, job: Job, run: Run) -> None:
        self._experience.note_end(owner_key(job.spec.account, job.user))

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        if next(cycle.startable(), None) is not None:
            yield from Sweep(cycle, self._line(cycle)).run()

    def order(self, cycle: Cycle) -> Iterator[Entry]:
        return cycle.unplanned(self._line(cycle).to_start)

    def _line(self, cycle: Cycle) -> "Line":
        patience_s = min(self._experience.patience_s(cycle.state), self.values["max_patience_s"])
        return Line(cycle, patience_s, self.values["min_patience_s"], self._experience.long_wait_s)


class Experience:
    """How long jobs wait and run here. A new one reads that from the state."""

    def __init__(self) -> None:
        self._has_read_state = False
        self._longest_wait_us = 0
        self._outdated_owners: set[str] = set()
        # Sums of the recent run times and of their squares: by owner, and over all.
        self._sums: dict[str, tuple[int, int]] = {}
        self._seconds = self._squares = 0

    def note_wait(self, wait_us: int) -> None:
        self._longest_wait_us = max(self._longest_wait_us, wait_us)

    def note_end(self, owner: str) -> None:
        self._outdated_owners.add(owner)

    def patience_s(self, state: State) -> float:
        if not self._has_read_state:
            self._has_read_state = True
            self._outdated_owners.update(state.usage)
            for usage in state.usage.values():
                self.note_wait(usage.longest_wait_s * SECOND_US)
        return min(self.long_wait_s, _PATIENCE_PER_TYPICAL_RUN * self._typical_run_s(state))

    @property
    def long_wait_s(self) -> float:
        return _PART_OF_LONGEST_WAIT * self._longest_wait_us / SECOND_US

    def _typical_run_s(self, state: State) -> float:
        """The mean, with each run weighed by its length: what a waiting job finds in its way."""
        while self._outdated_owners:
            owner = self._outdated_owners.pop()
            recent = state.usage[owner].recent if owner in state.usage else ()
            old_seconds, old_squares = self._sums.get(owner, (0, 0))
            seconds, squares = sum(run for run, _ in recent), sum(run**2 for run, _ in recent)
            self._sums[owner] = seconds, squares
            self._seconds += seconds - old_seconds
            self._squares += squares - old_squares
        return self._squares / max(1, self._seconds)


class Standing(NamedTuple):
    """What the jobs of a class have in common."""

    precedence: Rank
    """Expedited, has a reservation, partition tier. No estimate or wait outweighs it."""
    estimate_s: float
    patience_us: float
    deferral_us: int
    is_brief: bool
    stage: Stage
    """Until it is overdue."""


class Line:
    """The keys that order the queue. They hold still for a pass, however long it pauses."""

    def __init__(
        self, cycle: Cycle, learned_patience_s: float, min_patience_s: int, long_wait_s: float
    ) -> None:
        self._cycle, self._now_us, self._long_wait_s = cycle, cycle.now_us, long_wait_s
        self._learned_patience_s, self._min_patience_s = learned_patience_s, min_patience_s
        self._patience_s = max(learned_patience_s, min_patience_s)
        self._standings: dict[tuple[Candidate, int, bool], Standing] = {}
        self._ordinary_points: int | None = None

    def for_slot(self, job: Job, candidate: Candidate) -> tuple[Rank, Stage, float]:
        standing = self._standing(job, candidate)
        precedence, due_us = standing.precedence, job.eligible_us + standing.patience_us
        if due_us <= self._now_us:
            # Each start of an array's task resets this: an array that gets on is not starving.
            overdue_us = self._now_us - max(due_us, job.last_started_us)
            is_starving = overdue_us >= self._patience_s * SECOND_US
            return precedence, Stage.STARVING if is_starving else Stage.OVERDUE, due_us
        stage = standing.stage
        return precedence, stage, due_us if stage is Stage.BLOCKED else standing.estimate_s

    def for_backfill(self, job: Job, candidate: Candidate) -> tuple[Rank, Stage, float]:
        standing = self._standing(job, candidate)
        stage = Stage.BRIEF if standing.is_brief else Stage.ORDINARY
        return standing.precedence, stage, standing.estimate_s

    def to_start(self, job: Job, candidate: Candidate) -> Rank:
        for_slot, for_backfill = self.for_slot(job, candidate), self.for_backfill(job, candidate)
        return for_backfill if for_slot[1] is Stage.BLOCKED else min(for_slot, for_backfill)

    def is_late(self, job: Job, candidate: Candidate) -> bool:
        """Overdue, and near the longest wait. Under a heavy load most jobs are overdue."""
        late_us = max(self._long_wait_s * SECOND_US, self._standing(job, candidate).patience_us)
        return self._now_us - max(job.eligible_us, job.last_started_us) >= late_us

    def deferred_until_us(self, entry: Entry) -> int:
        return entry.job.eligible_us + self._standing(entry.job, entry.candidate).deferral_us

    def nodes_wanted_after(self, precedence: Rank) -> int:
        """By the classes ranked so far, which is all of them once a walk has begun."""
        nodes = 0
        for (candidate, _, _), standing in self._standings.items():
            if standing.precedence > precedence:
                nodes |= candidate.nodes
        return nodes

    def _standing(self, job: Job, candidate: Candidate) -> Standing:
        key = (candidate, job.spec.nice, job.expedited)
        standing = self._standings.get(key)
        if standing is None:
            standing = self._standings[key] = self._assess(job, candidate)
        return standing

    def _assess(self, job: Job, candidate: Candidate) -> Standing:
        cycle, limit_s = self._cycle, candidate.limit_s
        usage = cycle.state.usage.get(owner_key(job.spec.account, job.user))
        estimate_s = estimate_run_s(usage.recent if usage else (), limit_s)
        width = _width(candidate.shape, cycle.site.partition_nodes[candidate.partition.name])
        rank = cycle.ranking.rank(job, candidate, 0)
        favour = self._favour(job, candidate, -rank[3])
        # Where jobs have no limits, nothing bounds the delay from one that is let past.
        least_s = self._min_patience_s if limit_s else min(self._min_patience_s, estimate_s)
        part_kept = 1 - _PATIENCE_LOST_AT_FULL_WIDTH * width**_WIDTH_EXPONENT
        patience_s = max(self._learned_patience_s * part_kept, least_s)
        scale_s = self._patience_s * favour
        if estimate_s < _URGENT_ESTIMATE * scale_s:
            stage = Stage.URGENT
        else:
            stage = Stage.ORDINARY if cycle.capacity.may_fit(candidate.shape) else Stage.BLOCKED
        return Standing(
            precedence=rank[:3],
            estimate_s=estimate_s / favour,
            patience_us=patience_s * SECOND_US / favour,
            deferral_us=int(self._patience_s * SECOND_US / favour),
            is_brief=limit_s is not None and limit_s < _BRIEF_LIMIT * scale_s,
            stage=stage,
        )

    def _favour(self, job: Job, candidate: Candidate, points: int) -> float:
        """By how much priority shortens a job, next to one in the default partition and QOS."""
        if self._ordinary_points is None:
            config = self._cycle.site.config
            ordinary = replace(
                candidate,
                partition=max(config.partitions, key=lambda partition: partition.default),
                qos=max(config.qos, key=lambda qos: qos.default),
            )
            factors = self._cycle.ranking.factors(job, ordinary, 0)
            self._ordinary_points = factors["partition"] + factors["qos"]
        doublings = (points - self._ordinary_points) / _POINTS_PER_DOUBLING
        return float(2 ** max(-_MOST_DOUBLINGS, min(doublings, _MOST_DOUBLINGS)))


class Sweep:
    """One pass: down the line until each node is promised to a job, and then backfilling."""

    def __init__(self, cycle: Cycle, line: Line) -> None:
        self._cycle, self._line = cycle, line
        self._with_at_most = [cycle.capacity.up] * _SLOTS_PER_NODE_WHEN_LATE
        """At each index, the nodes that no more than so many jobs with a slot could use."""

    def run(self) -> Iterator[Start | None]:
        current: Rank | None = None
        has_let_brief_pass, contested = False, 0
        passed_over: list[Entry] = []
        for entry in self._cycle.queue(self._covered_last):
            is_covered, precedence, stage, *_ = entry.rank
            if is_covered or not self._with_at_most[-1] or not self._cycle.capacity.open:
                break
            if self._is_covered(entry.job, entry.candidate):
                continue
            if precedence != current:
                if current is not None:
                    yield from self._backfill(before=(precedence,))
                # Even an ordinary job holds a slot against those that it has precedence over.
                for waiting in passed_over:
                    self._promise(waiting)
                    yield None
                current, has_let_brief_pass, passed_over = precedence, False, []
                contested = self._line.nodes_wanted_after(precedence)
            if stage > Stage.BRIEF and not has_let_brief_pass:
                has_let_brief_pass = True
                yield from self._backfill(before=(precedence, Stage.ORDINARY))
            yield from self._start(entry)
            if stage < Stage.BLOCKED:
                self._promise(entry)
            elif stage is Stage.BLOCKED and not entry.candidate.nodes & contested:
                self._promise(entry, self._line.deferred_until_us(entry))
            else:
                passed_over.append(entry)
        yield from self._backfill()

    def _covered_last(self, job: Job, candidate: Candidate) -> Rank:
        """A job is ranked when its class gets to it, so the walk skips a covered class's rest."""
        return self._is_covered(job, candidate), *self._line.for_slot(job, candidate)

    def _is_covered(self, job: Job, candidate: Candidate) -> bool:
        """Whether its nodes have too many slots already for this job to get one."""
        if candidate.nodes & self._with_at_most[0]:
            return False
        return not (candidate.nodes & self._with_at_most[-1] and self._line.is_late(job, candidate))

    def _promise(self, entry: Entry, from_us: int = 0) -> None:
        if self._is_covered(entry.job, entry.candidate):
            return
        if slot := self._cycle.next_slot(entry, from_us):
            self._cycle.book(slot)
            if not self._cycle.lacks_only_room(entry):
                return  # It waits for the calendar, so it is not first in line for room.
            before, others = self._with_at_most, ~entry.candidate.nodes
            self._with_at_most = [
                nodes & others | fewer for fewer, nodes in zip([0, *before], before, strict=False)
            ]

    def _backfill(self, before: Rank | None = None) -> Iterator[Start | None]:
        for entry in self._cycle.startable(self._line.for_backfill):
            if (before and entry.rank > before) or not self._cycle.capacity.open:
                return
            yield from self._start(entry)

    def _start(self, entry: Entry) -> Iterator[Start | None]:
        while start := self._cycle.fit(entry):
            yield start
        yield None


@lru_cache(maxsize=4096)
def estimate_run_s(recent: tuple[tuple[int, int], ...], limit_s: int | None) -> float:
    """From the owner's recent run times, cut to this limit.

    A job's claim to go first grows with the mean of 1 / run time, and the delay that it causes with
    the mean run time. So the estimate lies midway between the harmonic and the arithmetic mean.
    """
    guesses = [(_WEIGHT_OF_LIMIT_ITSELF, float(limit_s or _GUESS_WITHOUT_LIMIT_S))]
    for run_s, its_limit_s in recent:
        weight = 1 if its_limit_s == (limit_s or 0) else _WEIGHT_OF_OTHER_LIMIT
        guesses.append((weight, min(run_s, limit_s or run_s)))
    return sqrt(
        sum(weight * max(guess_s, _SHORTEST_RUN_S) for weight, guess_s in guesses)
        / sum(weight / max(guess_s, _SHORTEST_RUN_S) for weight, guess_s in guesses)
    )


@lru_cache(maxsize=4096)
def _width(shape: Shape, nodes: int) -> float:
    """The largest part that it takes of any resource of these nodes."""
    layout, totals = shape.layout, _resources(shape.site, nodes)
    per_node = layout.amounts(-(-layout.units // layout.min_nodes))
    parts = [count / max(1, totals.get(name, 0)) for name, count in per_node.items()]
    if shape.whole:
        parts.append(1 / max(1, nodes.bit_count()))
    return min(1.0, max(parts) * layout.min_nodes)


@lru_cache(maxsize=64)
def _resources(site: Site, nodes: int) -> dict[str, int]:
    totals: dict[str, int] = {}
    for node in members(nodes):
        for name, count in site.machines[node].resources.items():
            totals[name] = totals.get(name, 0) + count
    return totals
