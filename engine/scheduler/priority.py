"""The order of the queue. What depends on time is taken at one instant, so it holds still."""

from typing import Any

from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.fairshare import FairShare
from rota.engine.scheduler.hours.prime import PrimeTime
from rota.engine.scheduler.preemption import Preemption
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.usage_order import Key, UsageOrder
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import CPUS, SECOND_US
from rota.projections.state import Job

RANKING_PERIOD_US = 30 * SECOND_US

Rank = tuple[Any, ...]
"""Lower goes first. The first three items are its precedence, which no priority outweighs."""

# The first item of a rank is the negative of a sum of these, each above any sum of the later ones.
_EXPEDITED, _SPECIAL, _PREEMPTION_LEVEL, _POINT_WITHIN_QOS, _STARVING = 2**71, 2**70, 2**38, 2, 1


class Ranking:
    def __init__(
        self,
        site: Site,
        preemption: Preemption,
        prime: PrimeTime,
        usage_order: UsageOrder | None,
        at_us: int,
        fair_share: FairShare | None = None,
    ) -> None:
        """Without fair share, only what an administrator or the user set counts: no age or size."""
        self._site, self.at_us, self._fair_share = site, at_us, fair_share
        self._preemption, self.usage_order = preemption, usage_order
        weights = self._weights = site.config.priority
        self._points: dict[tuple[object, ...], int] = {}
        has_threshold = (weights.starving_after_s, weights.interactive_starving_after_s) != (
            None,
            None,
        )
        self.may_starve = has_threshold or bool(site.special)
        self.follows_time = has_threshold or weights.order != "multifactor"
        self._is_prime = self.follows_time and at_us >= 0 and prime.holds(at_us)
        has_roles = any(each.role in ("special", "dedicated") for each in site.config.partitions)
        self._by_priority_alone = not (self.follows_time or has_roles or preemption.is_on)

    def factors(self, job: Job, candidate: Candidate, initial: int) -> dict[str, int]:
        """Their sum is the priority."""
        age = {"age": self._age(job)} if self._fair_share else {}
        return age | self._shared_factors(candidate) | {"policy": initial, "nice": -job.spec.nice}

    def priority(self, job: Job, candidate: Candidate, initial: int) -> int:
        shape = self._weights.size and candidate.shape
        key = (job.user, job.spec.account, candidate.origin.name, candidate.qos.name, shape)
        points = self._points.get(key)
        if points is None:
            points = self._points[key] = sum(self._shared_factors(candidate).values())
        return points + initial + self._age(job) - job.spec.nice

    def rank(self, job: Job, candidate: Candidate, initial: int) -> Rank:
        order: Key | int
        if self._by_priority_alone:
            standing, order = 0, -self.priority(job, candidate, initial)
        else:
            standing, order = self._standing_and_order(job, candidate, initial)
        return (
            -standing - _EXPEDITED if job.expedited else -standing,
            candidate.reservation is None,
            -candidate.origin.tier,
            order,
            job.id,
            candidate.tie_break,
        )

    def _standing_and_order(
        self, job: Job, candidate: Candidate, initial: int
    ) -> tuple[int, Key | int]:
        partition, qos, rules = candidate.partition, candidate.qos, self._preemption
        # Were a victim ahead of its preemptor, it would only take its room back.
        standing = rules.level(partition, qos) * _PREEMPTION_LEVEL
        if rules.is_within(qos):
            standing += rules.points(job, partition, qos) * _POINT_WITHIN_QOS
        if candidate.origin.role == "special":
            return _SPECIAL, _largest_first(candidate)
        if self.is_starving(job, candidate):
            return standing + _STARVING, (-candidate.shape.fewest_nodes, job.eligible_us)
        by_arrival = partition.role == "dedicated"
        if self._weights.order == "multifactor":
            return standing, 0 if by_arrival else -self.priority(job, candidate, initial)
        if by_arrival:
            return standing, ()
        if self.usage_order:
            return standing, self.usage_order.keys.get(job.id, (NEVER,))
        return standing, self._by_prime_time(candidate)

    def is_starving(self, job: Job, candidate: Candidate) -> bool:
        """Such a job is promised a slot under any policy that makes plans."""
        if not self.may_starve or candidate.partition.role == "dedicated":
            return False
        after_s, interactive_s = (
            self._weights.starving_after_s,
            self._weights.interactive_starving_after_s,
        )
        if job.spec.interactive and self._is_prime and interactive_s is not None:
            after_s = candidate.limit_s and candidate.limit_s + interactive_s
        return candidate.origin.role == "special" or bool(
            after_s and self.at_us - job.eligible_us > after_s * SECOND_US
        )

    def ordinary_key(self, job: Job, candidate: Candidate) -> Key | None:
        """Its place among one owner's jobs, in the order by usage."""
        return None if self.is_starving(job, candidate) else self._by_prime_time(candidate)

    def _by_prime_time(self, candidate: Candidate) -> Key:
        length, width = candidate.limit_s or NEVER, -candidate.shape.fewest_nodes
        return (length, width) if self._is_prime else (width, length)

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
            share = weights.size and min(1.0, _cpus(candidate) / self._site.total_cpus)
            factors["size"] = int(weights.size * share)
        return factors | self._site.granted_points(candidate.origin, candidate.qos)


def _cpus(candidate: Candidate) -> int:
    layout = candidate.shape.layout
    return layout.amounts(-(-layout.units // layout.min_nodes))[CPUS] * layout.min_nodes


def _largest_first(candidate: Candidate) -> Key:
    return -candidate.shape.fewest_nodes, -_cpus(candidate)
