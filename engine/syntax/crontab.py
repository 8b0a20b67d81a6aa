"""A crontab's five fields, with the meaning that Vixie cron gives them."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.errors import Refusal
from rota.events.model import SECOND_US

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_FIELDS = (
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _WEEKDAYS),
)
_ITEM = re.compile(r"(?:\*|([0-9]{1,2}|[a-z]+)(?:-([0-9]{1,2}|[a-z]+))?)(?:/([0-9]{1,2}))?")
# February the 29th falls on a given day of the week at least this often.
_HORIZON_DAYS = 41 * 366


class Schedule(NamedTuple):
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    either_day: bool
    """Neither day field begins with `*`, so a match of one is enough."""
    is_fixed_time: bool
    """Neither the minute nor the hour begins with `*`, so a change of the clocks loses no run."""
    zone: ZoneInfo

    def next_tick_us(self, after_us: int) -> int | None:
        after_s = after_us // SECOND_US
        # When clocks go back across midnight, yesterday is not over, and days interleave.
        first = datetime.fromtimestamp(after_s, self.zone).date() - timedelta(1)
        for day in (first + timedelta(n) for n in range(_HORIZON_DAYS)):
            if self._runs_on(day) and (tick_s := self._first_on(day, after_s)):
                following = day + timedelta(1)
                if self._runs_on(following) and not self._is_plain(day):
                    tick_s = min(tick_s, self._first_on(following, after_s) or tick_s)
                return tick_s * SECOND_US
        return None

    def _runs_on(self, day: date) -> bool:
        matches = (day.day in self.days, day.isoweekday() % 7 in self.weekdays)
        return day.month in self.months and (any(matches) if self.either_day else all(matches))

    def _is_plain(self, day: date) -> bool:
        """The clocks do not change on it or near it."""
        midnight = datetime.combine(day, time(), self.zone)
        return (midnight - timedelta(1)).utcoffset() == (midnight + timedelta(2)).utcoffset()

    def _first_on(self, day: date, after_s: int) -> int | None:
        if not self._is_plain(day):
            return min((each for each in self._ticks_on(day) if each > after_s), default=None)
        midnight_s = int(datetime.combine(day, time(), self.zone).timestamp())
        hours_s = (midnight_s + 3600 * hour for hour in self.hours)
        ticks_s = (at + 60 * m for at in hours_s if at + 3600 > after_s for m in self.minutes)
        return next((each for each in ticks_s if each > after_s), None)

    def _ticks_on(self, day: date) -> Iterator[int]:
        for hour in self.hours:
            for minute in self.minutes:
                local = datetime.combine(day, time(hour, minute), self.zone)
                one, other = int(local.timestamp()), int(local.replace(fold=1).timestamp())
                if one <= other:  # It comes once, or twice.
                    yield from (one,) if self.is_fixed_time else (one, other)
                elif self.is_fixed_time:  # It is skipped, so it runs as the clocks change.
                    before = datetime.fromtimestamp(other, self.zone).utcoffset()
                    while datetime.fromtimestamp(other, self.zone).utcoffset() == before:
                        other += 60
                    yield other


@lru_cache(maxsize=4096)
def parse_schedule(text: str, time_zone: str) -> Schedule:
    words = _MACROS.get(text.strip().lower(), text).lower().split()
    if len(words) != len(_FIELDS):
        fields = ", ".join(name for name, *_ in _FIELDS)
        raise Refusal(
            f"a schedule has five fields ({fields}), or is {', '.join(_MACROS)}", "schedule"
        )
    try:
        zone = ZoneInfo(time_zone)
    except (KeyError, ValueError, OSError) as error:
        problem = f"there is no time zone {time_zone[:80]!r}; write it like Europe/Paris"
        raise Refusal(problem, "time_zone") from error
    minutes, hours, days, months, weekdays = (
        _values(word, *field) for word, field in zip(words, _FIELDS, strict=True)
    )
    starred = [word.startswith("*") for word in words]
    weekdays = tuple(sorted({day % 7 for day in weekdays}))
    either_day, is_fixed_time = not (starred[2] or starred[4]), not (starred[0] or starred[1])
    return Schedule(minutes, hours, days, months, weekdays, either_day, is_fixed_time, zone)


def _values(word: str, field: str, least: int, most: int, names: str) -> tuple[int, ...]:
    def invalid(problem: str) -> Refusal:
        return Refusal(f"invalid {field} {word[:60]!r}: {problem}", "schedule")

    def number(text: str) -> int:
        for value, name in enumerate(names.split(), least):
            if text in (name, name[:3]):
                return value
        if not (text.isdigit() and least <= int(text) <= most):
            raise invalid(
                f"expected {least} to {most}" + f", or a name like {names[:3]}" * bool(names)
            )
        return int(text)

    values: set[int] = set()
    for item in word.split(","):
        match = _ITEM.fullmatch(item)
        if match is None or (match[3] and not int(match[3])):
            raise invalid("expected *, 5, 1-5, */2 or 1-5/2, with commas between them")
        if match[1] and match[3] and not match[2]:
            raise invalid(f"a step needs a range, such as {match[1]}-{most}/{match[3]}")
        first, last = (
            (number(match[1]), number(match[2] or match[1])) if match[1] else (least, most)
        )
        if names == _WEEKDAYS and last == 0 < first:
            last = 7
        if first > last:
            raise invalid("a range must ascend; write two of them")
        values.update(range(first, last + 1, int(match[3] or 1)))
    return tuple(sorted(values))
