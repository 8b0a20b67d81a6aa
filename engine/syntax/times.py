"""Dates and times of day as the configuration writes them."""

import re
from datetime import date, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from rota.engine.syntax import unknown
from rota.errors import Refusal
from rota.events.model import SECOND_US

DAY_MINUTES = 24 * 60
YEARS = range(1970, 3000)

_TIME_OF_DAY = re.compile(r"([0-9]{1,2}):?([0-5][0-9])")


def parse_zone(name: str, field: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise unknown("time zone", name, available_timezones(), field) from error


def minute_of_day(text: str) -> int | None:
    """From `08:00` or `0800`. The day ends at 24:00."""
    match = _TIME_OF_DAY.fullmatch(text.strip())
    minute = int(match[1]) * 60 + int(match[2]) if match else None
    return minute if minute is not None and minute <= DAY_MINUTES else None


def parse_hours(text: str, field: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    start, end = minute_of_day(first), minute_of_day(last)
    if start is None or end is None or start == end:
        raise Refusal('expected two different times of day, such as "08:00-17:00"', field)
    return start, end


def parse_date(text: str, field: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError as error:
        raise Refusal(f'expected a date such as "2027-12-24", not "{text}"', field) from error


def parse_instant(text: str, zone: ZoneInfo, field: str) -> int:
    """Without an offset it is local time, and the first of the two if the clocks go back then."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise Refusal(f'expected a time such as "2027-03-01 16:00", not "{text}"', field) from error
    if moment.year not in YEARS:
        raise Refusal(f"the year must be from {YEARS[0]} to {YEARS[-1]}", field)
    return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp()) * SECOND_US
