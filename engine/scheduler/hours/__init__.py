"""The site's hours: when prime time, dedicated time and outages let a job start."""

from rota.engine.scheduler.calendar import Opening
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.capacity import Capacity
from rota.engine.scheduler.denials import size_caps
from rota.engine.scheduler.hours.closures import Closures
from rota.engine.scheduler.hours.prime import prime_time
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import NEVER
from rota.events.config import Almanac, sources_of
from rota.events.model import SECOND_US
from rota.events.types import PrimeTimeReleased
from rota.projections.state import State


class Hours:
    def __init__(
        self, site: Site, state: State, capacity: Capacity, last_busy_us: dict[str, int]
    ) -> None:
        """`last_busy_us` is when a job last ended in each partition. Its owner keeps it so."""
        self._state, self._capacity, self._last_busy_us = state, capacity, last_busy_us
        config = self._config = site.config.calendar
        almanac = state.cluster.almanac
        self.is_unread = any(sources_of(config)) and almanac.sources != sources_of(config)
        """Nothing starts until the controller has tried to read them, lest it miss a window."""
        almanac = almanac if any(sources_of(config)) else Almanac()
        self.prime = prime_time(config, almanac.holidays)
        self.closures = Closures(site, almanac.dedicated_by_file + almanac.dedicated_by_command)
        has_caps = (config.max_prime_s, config.small_max_prime_s) != (None, None)
        self._has_prime_rules = bool(self.prime.hours) and (has_caps or config.prime_drain)
        has_dedicated = any(each.role == "dedicated" for each in site.config.partitions)
        self.bind = self._has_prime_rules or has_dedicated or bool(self.closures)
        """Whether they ever keep a job from starting."""
        self._latest_end = (-1, 0)

    def opening(
        self, candidate: Candidate, nodes: int, at_us: int, duration_us: int, now_us: int
    ) -> Opening:
        is_dedicated = candidate.partition.role == "dedicated"
        nodes, until_us = self.closures.opening(is_dedicated, nodes, at_us, duration_us)
        objection, changes_us = self.prime_objection(candidate, at_us, duration_us)
        if objection:
            end_us = self.prime.period(at_us).end_us
            release_us = self._release_us(candidate, now_us) if at_us == now_us else NEVER
            if release_us > at_us:
                return Opening(0, min(changes_us, release_us))
            changes_us = end_us
        return Opening(nodes, min(until_us, changes_us))

    def prime_cap_us(self, candidate: Candidate) -> int | None:
        cap_s = size_caps(self._config, candidate.shape).prime_s
        return None if cap_s is None or self._is_exempt(candidate) else cap_s * SECOND_US

    def _is_exempt(self, candidate: Candidate) -> bool:
        return (
            not self._has_prime_rules
            or candidate.origin.role == "special"
            or candidate.partition.role == "dedicated"
        )

    def prime_objection(self, candidate: Candidate, at_us: int, length_us: int) -> tuple[str, int]:
        """`cap`, `drain` or nothing, and until when that holds."""
        if self._is_exempt(candidate):
            return "", NEVER
        released_us = self._state.cluster.released_until_us.get(candidate.partition.name, 0)
        if at_us < released_us and self._config.early_release_s:
            return "", released_us
        until_us = NEVER
        if (cap_us := self.prime_cap_us(candidate)) is not None:
            is_within, until_us = self.prime.verdict(at_us, length_us, cap_us)
            if not is_within:
                return "cap", until_us
        if self._config.prime_drain:
            start_us, end_us = self.prime.period(at_us)
            first_refused_us = max(start_us, end_us - length_us)
            if at_us < first_refused_us:
                return "", min(until_us, first_refused_us)
            if self._latest_end_us() < end_us:
                return "drain", end_us
            until_us = min(until_us, end_us)
        return "", until_us

    def _latest_end_us(self) -> int:
        if self._latest_end[0] != self._state.seq:
            ends = map(self._capacity.expected_end_us, self._state.runs.values())
            self._latest_end = (self._state.seq, max(ends, default=0))
        return self._latest_end[1]

    def _release_us(self, candidate: Candidate, now_us: int) -> int:
        """When its partition may stop observing this prime time, if it stays idle."""
        config, name = self._config, candidate.partition.name
        if not config.early_release_s or self._capacity.in_partition[name]:
            return NEVER
        start_us, end_us = self.prime.period(now_us)
        idle_us = self._last_busy_us[name] + config.early_release_idle_s * SECOND_US
        release_us = max(start_us, end_us - config.early_release_s * SECOND_US, idle_us)
        return release_us if release_us < end_us else NEVER

    def release_for(
        self, candidate: Candidate, now_us: int, duration_us: int
    ) -> PrimeTimeReleased | None:
        """For a start that `opening` allows: the early release that it rests on, if it does."""
        if not self.prime_objection(candidate, now_us, duration_us)[0]:
            return None
        return PrimeTimeReleased(candidate.partition.name, self.prime.period(now_us).end_us)
