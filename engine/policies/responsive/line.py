"""The order in which jobs get slots, and the order in which they backfill."""

from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from rota.engine.policies.responsive.experience import estimate_run_s
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.cycle import Cycle
from rota.engine.scheduler.priority import Rank
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import members
from rota.events.model import SECOND_US
from rota.projections.state import Job, owner_key

# A wide job has still to wait for the nodes to drain once it has a slot, so it gets one sooner.
_PATIENCE_LOST_AT_FULL_WIDTH = 0.8
_WIDTH_EXPONENT = 0.7

# As parts of the patience.
_BRIEF_LIMIT = 1 / 50
_URGENT_ESTIMATE = 1 / 300

_POINTS_PER_DOUBLING = 500
_MOST_DOUBLINGS = 100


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


class Standing(NamedTuple):
    """What the jobs of a class have in common."""

    precedence: Rank
    """From its rank: expedited, partition tier and the like. No estimate or wait outweighs it."""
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
        self._standings: dict[tuple[Candidate, int, bool, bool], Standing] = {}
        self._is_starving = cycle.ranking.is_starving
        self._ordinary_points: int | None = None

    def for_slot(self, job: Job, candidate: Candidate) -> Rank:
        standing = self._standing(job, candidate)
        precedence, due_us = standing.precedence, job.eligible_us + standing.patience_us
        if self._is_starving(job, candidate):  # By the site's own rule, and in its order.
            order = self._cycle.ranking.rank(job, candidate, 0)[3]
            return precedence, Stage.STARVING, order
        if due_us <= self._now_us:
            # Each start of an array's task resets this: an array that gets on is not starving.
            overdue_us = self._now_us - max(due_us, job.last_started_us)
            is_starving = overdue_us >= self._patience_s * SECOND_US
            return precedence, Stage.STARVING if is_starving else Stage.OVERDUE, due_us
        stage = standing.stage
        return precedence, stage, due_us if stage is Stage.BLOCKED else standing.estimate_s

    def for_backfill(self, job: Job, candidate: Candidate) -> Rank:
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
        for (candidate, *_), standing in self._standings.items():
            if standing.precedence > precedence:
                nodes |= candidate.nodes
        return nodes

    def _standing(self, job: Job, candidate: Candidate) -> Standing:
        key = (candidate, job.spec.nice, job.expedited, self._is_starving(job, candidate))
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
        favour = self._favour(job, candidate, cycle.ranking.priority(job, candidate, 0))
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
                origin=max(config.partitions, key=lambda partition: partition.default),
                qos=max(config.qos, key=lambda qos: qos.default),
            )
            factors = self._cycle.ranking.factors(job, ordinary, 0)
            self._ordinary_points = factors["partition"] + factors["qos"]
        doublings = (points - self._ordinary_points) / _POINTS_PER_DOUBLING
        return float(2 ** max(-_MOST_DOUBLINGS, min(doublings, _MOST_DOUBLINGS)))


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
