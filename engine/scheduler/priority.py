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

    def factors(self, job: Job, candidate: Candidate, initial: int) -> dict[str, int]:
        """Their sum is the priority."""
        weights = self._site.config.priority
        factors = {
            "partition": weights.partition * candidate.partition.priority // self._top_partition,
            "qos": weights.qos * candidate.qos.priority // self._top_qos,
            "policy": initial,
            "nice": -job.spec.nice,
        }
        if self._fair_share is not None:
            age_s = min(max(0, self.at_us - job.eligible_us) // SECOND_US, weights.max_age_s)
            factors["age"] = weights.age * age_s // weights.max_age_s
            standing = self._fair_share.factor(job.spec.account, job.user)
            factors["fair_share"] = int(weights.fair_share * standing)
            factors["size"] = weights.size and int(weights.size * self._size(candidate))
        return factors

    def rank(self, job: Job, candidate: Candidate, initial: int) -> Rank:
        return (
            not job.expedited,
            candidate.reservation is None,
            -candidate.partition.tier,
            -sum(self.factors(job, candidate, initial).values()),
            job.id,
            candidate.tie_break,
        )

    def _size(self, candidate: Candidate) -> float:
        layout = candidate.shape.layout
        cpus = layout.amounts(-(-layout.units // layout.min_nodes))[CPUS] * layout.min_nodes
        return min(1.0, cpus / self._site.total_cpus)
