"""The list of schedules."""

import time
from datetime import datetime

from msgspec import Struct

from rota.engine.syntax.crontab import parse_schedule
from rota.events.model import Missed, Overlap
from rota.gateway.objects import moment
from rota.gateway.reader import Reader
from rota.projections.rows import parse_rows
from rota.projections.state import Recurrence
from rota.projections.views import Table


class CronObject(Struct, gc=False):
    user: str
    name: str
    schedule: str
    time_zone: str
    kind: str
    """`job` or `workflow`."""
    overlap: Overlap
    missed: Missed
    paused: bool
    next_tick: datetime | None
    last_tick: datetime | None
    last_run: str | None
    """The id of the last job or workflow that it submitted."""
    problem: str | None
    """Why the last tick submitted nothing."""


def listing(reader: Reader) -> list[CronObject]:
    rows = reader.read({Table.CRONS: None})[1][Table.CRONS]
    return [_described(each) for each in parse_rows(dict(sorted(rows.items())), Recurrence)]


def _described(entry: Recurrence) -> CronObject:
    cron = entry.cron
    next_us = parse_schedule(cron.schedule, cron.time_zone).next_tick_us(time.time_ns() // 1000)
    return CronObject(
        cron.user,
        cron.name,
        cron.schedule,
        cron.time_zone,
        cron.kind,
        cron.overlap,
        cron.missed,
        entry.paused,
        None if entry.paused else moment(next_us),
        moment(entry.last_tick_us),
        str(entry.last_run_id) if entry.last_run_id else None,
        entry.problem or None,
    )
