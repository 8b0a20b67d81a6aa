"""The order of the queue. Age and fair share are taken at one instant, so the order holds still."""

from typing import Any

from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.fairshare import FairShare
from rota.engine.scheduler.site import Site
from rota.events.model import CPUS, SECOND_US
from rota.projections.state import Job

RANKING_PERIOD_US = 30 * SECOND_US

Rank = tuple[Any, ...]
"""Lower goes first."""


class Ranking:
    def __init__(self, site: Site, at_us: int, fair_share: FairShare | None) -> None:
        """Without fair share, only what an administrator or the user set counts: no age or size."""
        self._site, self.at_us, self._fair_share = site, at_us, fair_share
        self._top_partition = max(each.priority for each in site.config.partitions) or 1
        self._top_qos = max(each.priority for each in site.config.qos) or 1
        self._weights = site.config.priority
        self._points: dict[tuple[object, ...], int] = {}

    def factors(self, job: Job, candidate: Candidate, initial: int) -> dict[str, int]:
        """Their sum is the priority."""
        age = {"age": self._age(job)} if self._fair_share else {}
        return age | self._shared_factors(candidate) | {"policy": initial, "nice": -job.spec.nice}

    def rank(self, job: Job, candidate: Candidate, initial: int) -> Rank:
        partition, shape = candidate.partition, self._weights.size and candidate.shape
        key = (job.user, job.spec.account, partition.name, candidate.qos.name, shape)
        points = self._points.get(key)
        if points is None:
            points = self._points[key] = sum(self._shared_factors(candidate).values())
        return (
            not job.expedited,
            candidate.reservation is None,
            -partition.tier,
            job.spec.nice - points - initial - self._age(job),
            job.id,
            candidate.tie_break,
        )

    def _age(self, job: Job) -> int:
        if self._fair_share is None or self.at_us <= job.eligible_us:
            return 0
        weights, age_s = self._weights, (self.at_us - job.eligible_us) // SECOND_US
        return (
            weights.age if age_s > weights.max_age_s else weights.age * age_s // weights.max_age_s
        )

    def _shared_factors(self, candidate: Candidate) -> dict[str, int]:
        """Those that many jobs have in common."""
        weights, factors = self._weights, {}
        if self._fair_share is not None:
            standing = self._fair_share.factor(candidate.ask.account, candidate.ask.user)
            factors["fair_share"] = int(weights.fair_share * standing)
            factors["size"] = weights.size and int(weights.size * self._size(candidate))
        partition = weights.partition * candidate.partition.priority // self._top_partition
        qos = weights.qos * candidate.qos.priority // self._top_qos
        return factors | {"partition": partition, "qos": qos}

    def _size(self, candidate: Candidate) -> float:
        layout = candidate.shape.layout
        cpus = layout.amounts(-(-layout.units // layout.min_nodes))[CPUS] * layout.min_nodes
        return min(1.0, cpus / self._site.total_cpus)
