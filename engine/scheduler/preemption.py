"""Who may preempt whom, and on what terms."""

from typing import NamedTuple

from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.site import Site
from rota.errors import Refusal
from rota.events.config import Config, PartitionConfig, PreemptMode, QosConfig
from rota.events.model import CPUS, SECOND_US
from rota.projections.state import Job, Run


class Power(NamedTuple):
    """All of a candidate that decides whose room it may use."""

    tier: int = 0
    qos: str = ""
    points: int = 0
    is_dedicated: bool = False
    shares_in: str = ""
    """Its partition, if jobs take turns there."""


class Terms(NamedTuple):
    mode: PreemptMode
    grace_s: int
    exempt_s: int


def qos_levels(config: Config) -> dict[str, int]:
    """Each QOS is above all others that it preempts. Raises Refusal if that cannot be."""
    below = {qos.name: set(qos.preempts) - {qos.name} for qos in config.qos}
    levels: dict[str, int] = {}
    while ready := [name for name in below if name not in levels and below[name] <= levels.keys()]:
        levels |= dict.fromkeys(ready, max(levels.values(), default=-1) + 1)
    for at, qos in enumerate(config.qos):
        if qos.name not in levels:
            problem = f"QOS {qos.name} leads into a circle of QOS that preempt one another"
            raise Refusal(f"{problem}; remove one of them from `preempts`", f"qos.{at}.preempts")
    return levels


class Preemption:
    def __init__(self, site: Site) -> None:
        self._site, self._config = site, site.config.preemption
        self._levels = qos_levels(site.config) if self._config.by == "qos" else {}
        self._lowest_tier = min(each.tier for each in site.config.partitions)
        self.is_on = self._config.by != "none"
        self.crowds = self.is_on or any(each.oversubscribe > 1 for each in site.config.partitions)
        """Whether a job may ever be placed on CPUs that another holds."""

    def level(self, partition: PartitionConfig, qos: QosConfig) -> int:
        """A job is above each that it may preempt, except within one QOS."""
        return partition.tier if self._config.by == "tier" else self._levels.get(qos.name, 0)

    def is_within(self, qos: QosConfig) -> bool:
        return self._config.by == "qos" and qos.name in qos.preempts

    def power(self, job: Job, candidate: Candidate) -> Power | None:
        partition, qos, by = candidate.partition, candidate.qos, self._config.by
        if not self.crowds:
            return None
        power = Power(
            is_dedicated=partition.role == "dedicated",
            shares_in=partition.name if partition.oversubscribe > 1 else "",
        )
        if by == "tier" and partition.tier > self._lowest_tier and not candidate.preferred:
            power = power._replace(tier=partition.tier)
        elif by == "qos" and qos.preempts and not candidate.preferred:
            power = power._replace(qos=qos.name)
        if (power.tier or power.qos) and (
            self._config.needs_higher_priority or self.is_within(qos)
        ):
            power = power._replace(points=self.points(job, partition, qos))
        return power if any(power) else None

    def points(self, job: Job, partition: PartitionConfig, qos: QosConfig) -> int:
        """Its priority without age and fair share, which would let two jobs preempt in turns."""
        return sum(self._site.granted_points(partition, qos).values()) - job.spec.nice

    def terms(self, power: Power, job: Job, run: Run) -> Terms | None:
        """None unless this power may preempt the run, at least once its first minutes are over."""
        site, config = self._site, self._config
        partition, qos = site.partitions.get(run.partition), site.qos.get(run.qos)
        if partition is None or qos is None:
            return None
        if power.qos:
            outranks = run.qos in site.qos[power.qos].preempts
        else:
            outranks = partition.tier < power.tier
        if outranks and (config.needs_higher_priority or run.qos == power.qos):
            outranks = self.points(job, partition, qos) < power.points
        # Those two go ahead of a preemptor, so they would only take their room back.
        if not outranks or job.expedited or site.special.intersection(job.spec.partitions):
            return None
        first, second = (qos, partition) if power.qos else (partition, qos)
        mode = first.preempt_mode or second.preempt_mode or config.mode
        if mode == "off" or (mode == "suspend" and run.configuring):
            return None
        graces = (first.grace_s, second.grace_s, config.grace_s)
        grace_s = next(each for each in graces if each is not None)
        exempt_s = config.exempt_s if qos.exempt_s is None else qos.exempt_s
        return Terms(mode, grace_s or site.config.jobs.kill_wait_s, exempt_s)

    def exempt_until_us(self, run: Run, terms: Terms) -> int:
        return run.allocated_us + terms.exempt_s * SECOND_US

    def worth(self, run: Run) -> tuple[int, int, int]:
        """The lowest is preempted first: by priority, and then by size."""
        if self._config.youngest_first:
            return 0, -run.allocated_us, -run.task_id
        by_tier = self._config.by == "tier"
        rank = (
            self._site.partitions[run.partition].tier
            if by_tier
            else self._site.qos[run.qos].priority
        )
        return rank, len(run.shares), run.total(CPUS)
