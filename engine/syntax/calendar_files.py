"""PBS's `holidays` and `dedicated_time` files."""

import re
from collections.abc import Iterator
from datetime import datetime

from rota.engine.syntax import hostlist
from rota.engine.syntax.times import DAY_MINUTES, YEARS, minute_of_day
from rota.errors import Refusal, RotaError
from rota.events.config import HolidayTable, PrimeHours, WindowConfig

MAX_WINDOWS = 2000

_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {"weekday": range(5)} | {name: range(at, at + 1) for at, name in enumerate(_WEEK)}
_WHOLE_DAYS = {("all", "none"): (0, DAY_MINUTES), ("none", "all"): (0, 0)}
_COMMENT = re.compile(r"[*#].*")
_NUMBER = re.compile(r"[0-9]{1,9}")
_FORMATS = ("%m/%d/%Y %H:%M", "%m/%d/%y %H:%M", "%Y-%m-%d %H:%M")


def parse_holidays(text: str, source: str) -> HolidayTable:
    if not text.strip():  # As a failed `generate > FILE` leaves it.
        raise RotaError(f"{source} is empty; for no holidays, put a comment in it")
    year = None
    days: set[int] = set()
    hours: dict[int, tuple[int, int]] = {}
    for where, (first, *rest) in _lines(text.lower(), source):
        if first == "year":
            year = int(rest[0]) if rest and _NUMBER.fullmatch(rest[0]) else None
        elif first in _DAYS:
            hours |= dict.fromkeys(_DAYS[first], _prime_hours(rest, where))
        elif _NUMBER.fullmatch(first) and int(first) <= 366:
            days.add(int(first))
        elif first != "holidayfile_version1":
            expected = "a day of the year from 1 to 366, YEAR, weekday or the name of a day"
            raise RotaError(f"{where}: expected {expected}, not {first[:30]!r}")
    prime = tuple(PrimeHours(day, *span) for day, span in sorted(hours.items()))
    return HolidayTable(year, tuple(sorted(days - {0})), prime)


def _prime_hours(words: list[str], where: str) -> tuple[int, int]:
    if len(words) == 2:
        if (words[0], words[1]) in _WHOLE_DAYS:
            return _WHOLE_DAYS[words[0], words[1]]
        start, end = map(minute_of_day, words)
        if start is not None and end is not None:
            return start, end
    expected = "when prime and non-prime time start: `0600 1730`, `all none` or `none all`"
    raise RotaError(f"{where}: expected {expected}")


def parse_dedicated_times(text: str, source: str) -> tuple[WindowConfig, ...]:
    """A host list may follow the two times."""
    windows = []
    for where, words in _lines(text, source):
        if len(words) not in (4, 5):
            raise RotaError(f"{where}: expected MM/DD/YYYY HH:MM MM/DD/YYYY HH:MM [HOSTS]")
        start, end = _moment(words[:2], where), _moment(words[2:4], where)
        if end < start:
            raise RotaError(f"{where}: the window ends before it starts (dates are MM/DD/YYYY)")
        nodes = words[4] if len(words) == 5 else "ALL"
        try:
            hostlist.expand(nodes, "hosts")
        except Refusal as refusal:
            raise RotaError(f"{where}: {refusal}") from refusal
        if start < end:
            windows.append(WindowConfig(start.isoformat(), end.isoformat(), nodes))
        if len(windows) > MAX_WINDOWS:
            raise RotaError(f"{where}: there may be {MAX_WINDOWS} windows")
    return tuple(windows)


def _moment(words: list[str], where: str) -> datetime:
    text = " ".join(words)
    for pattern in _FORMATS:
        try:
            moment = datetime.strptime(text, pattern)
        except ValueError:
            continue
        if moment.year in YEARS:
            return moment
    raise RotaError(f"{where}: expected a time as MM/DD/YYYY HH:MM, not {text[:40]!r}")


def _lines(text: str, source: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(text.splitlines(), 1):
        if words := _COMMENT.sub("", line).split():
            yield f"{source}:{number}", words
