"""When it is prime time, and how much of it a job would take."""

import itertools
from bisect import bisect_right
from collections.abc import Container, Iterator
from datetime import date, datetime, timedelta
from functools import lru_cache

from rota.engine.scheduler.calendar import Window
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax import unknown
from rota.engine.syntax.times import DAY_MINUTES, parse_date, parse_hours, parse_instant, parse_zone
from rota.events.config import CalendarConfig, HolidayTable
from rota.events.model import DAY_US, SECOND_US

# A search looks this far ahead, and a longer job counts as this long.
_REACH_DAYS = 370
_REACH_US = _REACH_DAYS * DAY_US
_TABLE_DAYS = 128
_WEEK_US = 7 * DAY_US


class PrimeTime:
    def __init__(self, config: CalendarConfig, table: HolidayTable) -> None:
        """Raises Refusal for a configuration that makes no sense."""
        self.zone = parse_zone(config.time_zone, "calendar.time_zone")
        self.hours = {each.weekday: (each.start_minute, each.end_minute) for each in table.prime}
        if config.prime_time:
            self.hours = dict.fromkeys(
                range(5), parse_hours(config.prime_time, "calendar.prime_time")
            )
        self.enforced_from_us = 0
        if config.enforce_from:
            field = "calendar.enforce_from"
            self.enforced_from_us = parse_instant(config.enforce_from, self.zone, field)
        self._days_of_year = frozenset(table.days)
        self._dates = {parse_date(text, "calendar.holidays") for text in config.holidays}
        self._public = _public_holidays(config.country) if config.country else ()
        self._table = lru_cache(maxsize=16)(self._tabulate)
        self._hopeless: dict[int, tuple[int, int]] = {}
        """By cap: a length for which the last long search found no start, and where it began."""

    def is_holiday(self, day: date) -> bool:
        number = day.timetuple().tm_yday
        return number in self._days_of_year or day in self._dates or day in self._public

    def period(self, at_us: int) -> Window:
        """The one that holds this instant, or else the next."""
        bounds = self._table(at_us // DAY_US // _TABLE_DAYS).bounds
        at = bisect_right(bounds, at_us) // 2 * 2
        return Window(bounds[at], bounds[at + 1])

    def holds(self, at_us: int) -> bool:
        return bool(self.hours) and self.period(at_us).start_us <= at_us

    def overlap_us(self, start_us: int, duration_us: int) -> int:
        table = self._table(start_us // DAY_US // _TABLE_DAYS)
        return table.before(start_us + min(duration_us, _REACH_US)) - table.before(start_us)

    def verdict(self, start_us: int, duration_us: int, cap_us: int) -> tuple[bool, int]:
        """Whether a job that starts then is within the cap, and until when that stays so."""
        if duration_us <= cap_us:
            return True, NEVER
        table = self._table(start_us // DAY_US // _TABLE_DAYS)
        duration_us = min(duration_us, _REACH_US)
        excess_us = self.overlap_us(start_us, duration_us) - cap_us
        is_within, at_us = excess_us <= 0, start_us
        hopeless_us, since_us = self._hopeless.get(cap_us, (NEVER, 0))
        if not is_within and duration_us >= hopeless_us and 0 <= start_us - since_us < DAY_US:
            return False, NEVER
        # The overlap changes at a steady rate until the job's start or its end meets a bound.
        while at_us < start_us + (_WEEK_US if is_within else _REACH_US):
            (leaves, left_us), (enters, more_us) = table.at(at_us), table.at(at_us + duration_us)
            rate, span_us = enters - leaves, min(left_us, more_us)
            if is_within and rate > 0 and 1 - excess_us <= span_us:
                return True, at_us + 1 - excess_us
            if not is_within and rate < 0 and excess_us <= span_us:
                return False, at_us + excess_us
            at_us, excess_us = at_us + span_us, excess_us + rate * span_us
        if is_within:
            return True, min(at_us, start_us + _REACH_US)
        self._hopeless[cap_us] = (duration_us, start_us)
        return False, NEVER

    def _tabulate(self, number: int) -> "_Table":
        first = date(1970, 1, 1) + timedelta(number * _TABLE_DAYS - 2)
        days = (first + timedelta(n) for n in range(_TABLE_DAYS + 2 * _REACH_DAYS + 4))
        bounds: list[int] = []
        for start_us, end_us in itertools.chain.from_iterable(map(self._periods_on, days)):
            start_us = max(start_us, self.enforced_from_us)
            if start_us < end_us and bounds and start_us <= bounds[-1]:
                bounds[-1] = end_us
            elif start_us < end_us:
                bounds += (start_us, end_us)
        return _Table([*bounds, NEVER, NEVER])

    def _periods_on(self, day: date) -> Iterator[tuple[int, int]]:
        start, end = self.hours.get(day.weekday(), (0, 0))
        if start != end and not self.is_holiday(day):
            # Hours that wrap past midnight stop there before a weekend or a holiday.
            for first, last in [(start, end)] if start < end else [(0, end), (start, DAY_MINUTES)]:
                yield self._instant(day, first), self._instant(day, last)

    def _instant(self, day: date, minute: int) -> int:
        midnight = datetime(day.year, day.month, day.day, tzinfo=self.zone)
        # Adding to an aware time moves the wall clock, also across a change of the clocks.
        return int((midnight + timedelta(minutes=minute)).timestamp()) * SECOND_US


class _Table:
    def __init__(self, bounds: list[int]) -> None:
        self.bounds = bounds
        """The start and the end of each period in turn."""
        lengths = (end - start for start, end in zip(bounds[::2], bounds[1::2], strict=True))
        self._sums = [0, *itertools.accumulate(lengths)]

    def at(self, time_us: int) -> tuple[int, int]:
        """1 in prime time and 0 outside, and for how long from then."""
        at = bisect_right(self.bounds, time_us)
        return at % 2, self.bounds[at] - time_us

    def before(self, time_us: int) -> int:
        at = bisect_right(self.bounds, time_us)
        return self._sums[at // 2] + (time_us - self.bounds[at - 1] if at % 2 else 0)


@lru_cache(maxsize=4)
def prime_time(config: CalendarConfig, table: HolidayTable) -> PrimeTime:
    """Its tables outlast changes to the rest of the site."""
    return PrimeTime(config, table)


def _public_holidays(code: str) -> Container[date]:
    import holidays  # Slow to import.

    country, _, region = code.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=region or None)
    except (NotImplementedError, TypeError) as error:
        known = holidays.list_supported_countries()
        codes = [f"{country}-{each}" for each in known[country]] if country in known else known
        raise unknown("country or region", code, codes, "calendar.country") from error
