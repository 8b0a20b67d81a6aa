"""Keeps an APScheduler job for each schedule. It marks one as due, and the core decides."""

import asyncio
import itertools
from datetime import UTC, datetime
from functools import partial

from apscheduler.job import Job
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from rota.engine.controller.intake import Commit
from rota.engine.core import Core
from rota.engine.flows.ticks import tick
from rota.engine.syntax.crontab import Schedule, parse_schedule
from rota.engine.tasks import until_first
from rota.errors import Refusal
from rota.events.log import Log
from rota.events.model import SECOND_US, Cron

LOOK_EVERY_S = 0.5
TICKS_AT_ONCE = 16


class _Ticks(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own CronTrigger differs from cron in weekdays, days and changes of clocks."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        tick_us = self._schedule.next_tick_us(
            int(max(previous or now, now).timestamp()) * SECOND_US
        )
        return None if tick_us is None else datetime.fromtimestamp(tick_us // SECOND_US, UTC)


class Crontab:
    def __init__(self, core: Core, log: Log, commit: Commit) -> None:
        self._core, self._log, self._commit = core, log, commit
        self._due: dict[Cron, None] = {}
        self._wake = asyncio.Event()

    async def run(self) -> None:
        defaults = {"misfire_grace_time": None, "coalesce": True}
        scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
        scheduler.start()
        try:
            await until_first(self._keep_in_step(scheduler), self._fire())
        finally:
            scheduler.shutdown(wait=False)

    async def _keep_in_step(self, scheduler: AsyncIOScheduler) -> None:
        timers: dict[Cron, Job] = {}
        while True:
            owners = self._core.state.crons.values()
            wanted = {each.cron for own in owners for each in own.values() if not each.paused}
            for cron in timers.keys() - wanted:
                timers.pop(cron).remove()
            for cron in wanted - timers.keys():
                try:
                    trigger = _Ticks(parse_schedule(cron.schedule, cron.time_zone))
                except Refusal as refusal:  # This machine may know fewer time zones than the last.
                    self._core.problems["cron"] = f"{cron.user}'s {cron.name} waits: {refusal}"
                    continue
                timers[cron] = scheduler.add_job(self._mark_due, trigger, args=(cron,))
                await self._mark_due(cron)  # A tick may have passed while it had no timer.
            await asyncio.sleep(LOOK_EVERY_S)

    async def _mark_due(self, cron: Cron) -> None:
        self._due[cron] = None
        self._wake.set()

    async def _fire(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            while crons := list(itertools.islice(self._due, TICKS_AT_ONCE)):
                for cron in crons:
                    del self._due[cron]
                await self._commit(lambda: None)  # A payload can be read only once it is durable.
                ids = [cron.payload_id for cron in crons]
                payloads = await asyncio.to_thread(self._log.read_payloads, ids)
                ticks = (partial(tick, self._core, c, payloads.get(c.payload_id)) for c in crons)
                await asyncio.gather(*map(self._commit, ticks))
