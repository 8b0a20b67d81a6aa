"""Dedicated time and outages: the windows in which nodes are closed to ordinary jobs."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rota.engine.scheduler.calendar import Opening
from rota.engine.scheduler.site import Site
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax.times import parse_instant, parse_zone
from rota.events.config import WindowConfig


class Closure(NamedTuple):
    start_us: int
    end_us: int
    nodes: int
    is_outage: bool
    reason: str


class Closures:
    def __init__(self, site: Site, fetched: Sequence[WindowConfig]) -> None:
        config = site.config
        zone = parse_zone(config.calendar.time_zone, "")
        listed = sorted(
            Closure(
                parse_instant(window.start, zone, ""),
                parse_instant(window.end, zone, ""),
                site.listed(window.nodes),
                is_outage,
                window.reason,
            )
            for is_outage, windows in (
                (False, [*config.dedicated_times, *fetched]),
                (True, config.outages),
            )
            for window in windows
        )
        self._closures: list[Closure] = []
        latest: dict[tuple[int, bool], int] = {}
        for closure in listed:  # Windows that touch are one, so that a job may span them.
            at = latest.get((closure.nodes, closure.is_outage))
            if at is not None and closure.start_us <= (earlier := self._closures[at]).end_us:
                self._closures[at] = earlier._replace(end_us=max(earlier.end_us, closure.end_us))
            else:
                latest[closure.nodes, closure.is_outage] = len(self._closures)
                self._closures.append(closure)
        self._ended_by = list(itertools.accumulate((each.end_us for each in self._closures), max))

    def __bool__(self) -> bool:
        return bool(self._closures)

    def after(self, at_us: int) -> Iterator[Closure]:
        """Those that have not ended, by their starts."""
        for at in range(bisect_right(self._ended_by, at_us), len(self._closures)):
            if self._closures[at].end_us > at_us:
                yield self._closures[at]

    def in_the_way(self, nodes: int, at_us: int, duration_us: int) -> list[Closure]:
        met = itertools.takewhile(
            lambda each: each.start_us <= at_us + duration_us, self.after(at_us)
        )
        return [closure for closure in met if closure.nodes & nodes]

    def opening(self, is_dedicated: bool, nodes: int, at_us: int, duration_us: int) -> Opening:
        """A job must end strictly before a window opens or, if it is dedicated, closes."""
        end_us, until_us = at_us + duration_us, NEVER
        granted, closed = 0 if is_dedicated else nodes, 0
        for closure in self.after(at_us):
            if closure.start_us - duration_us >= until_us:
                break
            if not closure.nodes & nodes:
                continue
            if closure.is_outage or not is_dedicated:
                is_in_the_way = closure.start_us <= end_us
                closed |= closure.nodes if is_in_the_way else 0
                changes_us = closure.end_us if is_in_the_way else closure.start_us - duration_us
                until_us = min(until_us, changes_us)
            elif max(closure.start_us, at_us) + duration_us < closure.end_us:
                has_begun = closure.start_us <= at_us
                granted |= closure.nodes if has_begun else 0
                changes_us = closure.end_us - duration_us if has_begun else closure.start_us
                until_us = min(until_us, changes_us)
        return Opening(nodes & granted & ~closed, until_us)

    def next_change_us(self, now_us: int) -> int:
        change_us = NEVER
        for closure in self.after(now_us):
            if closure.start_us > now_us:
                return min(change_us, closure.start_us)
            change_us = min(change_us, closure.end_us)
        return change_us
