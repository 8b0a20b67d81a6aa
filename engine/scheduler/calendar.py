"""When reservations open and close which nodes, and to whom."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.engine.scheduler.site import Site, allows
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import DAY_US, SECOND_US, Reservation

HOUR_US = 3600 * SECOND_US

# From the start of one window to the start of the next: the shortest and the longest step.
# The odd hour of a change of the clocks is nothing that a job could count on.
STEPS_US = {
    "hourly": (HOUR_US, HOUR_US),
    "daily": (DAY_US, DAY_US),
    "weekday": (DAY_US, 3 * DAY_US),
    "weekend": (DAY_US, 6 * DAY_US),
    "weekly": (7 * DAY_US, 7 * DAY_US),
}


class Window(NamedTuple):
    start_us: int
    end_us: int


def next_window(reservation: Reservation, at_us: int) -> Window | None:
    """The first one that ends after this instant."""
    first_us, duration_us = reservation.start_us, reservation.duration_s * SECOND_US
    if reservation.repeat == "never":
        return Window(first_us, first_us + duration_us) if first_us + duration_us > at_us else None
    if reservation.repeat == "hourly":
        start_us = first_us + max(0, (at_us - duration_us - first_us) // HOUR_US + 1) * HOUR_US
        return Window(start_us, start_us + duration_us)
    day = max(0, (at_us - duration_us - first_us) // DAY_US - 1)
    while True:
        start = _start_on(first_us, reservation.time_zone, reservation.repeat, day)
        if start is not None and start + duration_us > at_us:
            return Window(start, start + duration_us)
        day += 1


@lru_cache(maxsize=4096)
def _start_on(first_us: int, time_zone: str, repeat: str, day: int) -> int | None:
    # Adding days to an aware time keeps its time of day across a change of the clocks.
    start = datetime.fromtimestamp(first_us // SECOND_US, ZoneInfo(time_zone)) + timedelta(day)
    on_weekend = start.weekday() >= 5
    skipped = {"weekly": day % 7 > 0, "weekday": on_weekend, "weekend": not on_weekend}
    if skipped.get(repeat):
        return None
    # In an hour that comes twice, the time of day alone would pick the earlier one.
    return max(first_us, int(start.timestamp()) * SECOND_US + first_us % SECOND_US)


def admits(reservation: Reservation, user: str, account: str) -> bool:
    """Where both lists are given, a job must be on both."""
    return allows(reservation.users, user) and allows(reservation.accounts, account)


class Opening(NamedTuple):
    nodes: int
    until_us: int
    """A job that starts before this finds the same nodes open."""


class Calendar:
    def __init__(self, site: Site, reservations: Iterable[Reservation]) -> None:
        self.reservations = {each.name: each for each in reservations}
        self.nodes = {name: site.among(each.nodes) for name, each in self.reservations.items()}

    def rivals(self, own: Reservation | None, nodes: int) -> list[Reservation]:
        """The reservations that close some of these nodes to a job in `own`."""
        return [
            each
            for name, each in self.reservations.items()
            if self.nodes[name] & nodes
            and each is not own
            and (each.maintenance or not (own and own.maintenance))
        ]

    def opening(self, own: Reservation | None, nodes: int, at_us: int, duration_us: int) -> Opening:
        """Which of these nodes a job may use if it starts at this instant."""
        until_us = NEVER
        if own and not own.flex:
            window = next_window(own, at_us + duration_us - 1)
            if window is None or duration_us > own.duration_s * SECOND_US:
                return Opening(0, NEVER)
            if window.start_us > at_us:
                return Opening(0, window.start_us)
            until_us = window.end_us - duration_us + 1
        for rival in self.rivals(own, nodes):
            window = next_window(rival, at_us)
            if window is None:
                continue
            if window.start_us >= at_us + duration_us:
                until_us = min(until_us, window.start_us - duration_us + 1)
                continue
            nodes &= ~self.nodes[rival.name]
            if duration_us <= longest_gap_us(rival):
                until_us = min(until_us, window.end_us)
        return Opening(nodes, until_us)

    def next_change_us(self, now_us: int) -> int:
        windows = filter(None, (next_window(each, now_us) for each in self.reservations.values()))
        return min((end if start <= now_us else start for start, end in windows), default=NEVER)


def longest_gap_us(reservation: Reservation) -> int:
    """No longer job can ever run between two of its windows."""
    if reservation.repeat == "never":
        return NEVER
    return STEPS_US[reservation.repeat][1] - reservation.duration_s * SECOND_US
