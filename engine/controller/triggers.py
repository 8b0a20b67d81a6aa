"""The triggers that come from time or from an operator, driven by APScheduler.

APScheduler drops a run that comes while the last is still going, so its jobs only mark a pass as
due, and the commit loop runs it.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from rota.events.model import SECOND_US, Trigger


class Triggers:
    def __init__(self, mark_due: Callable[[Trigger], None]) -> None:
        self._mark_due = mark_due
        self._interval_s = 0
        self._timer_us: int | None = None
        defaults = {"misfire_grace_time": None, "coalesce": True}
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
        self._scheduler.start()

    async def fire(self, trigger: Trigger) -> None:
        """Returns once the pass is due."""
        fired = asyncio.Event()
        self._scheduler.add_job(self._fire, args=(trigger, fired))
        await fired.wait()

    def set_interval(self, seconds: int) -> None:
        if seconds != self._interval_s:
            self._interval_s = seconds
            self._replace(Trigger.INTERVAL, "interval", seconds=seconds)

    def wake_by(self, at_us: int) -> None:
        """A timer that is set for earlier stays: waking too early costs only a look."""
        if self._timer_us is None or at_us < self._timer_us:
            self._timer_us = at_us
            self._replace(
                Trigger.TIMER, "date", run_date=datetime.fromtimestamp(at_us / SECOND_US, UTC)
            )

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)

    def _replace(self, trigger: Trigger, kind: str, **when: object) -> None:
        self._scheduler.add_job(
            self._fire, kind, args=(trigger, None), id=trigger.value, replace_existing=True, **when
        )

    async def _fire(self, trigger: Trigger, fired: asyncio.Event | None) -> None:
        if trigger is Trigger.TIMER:
            self._timer_us = None
        self._mark_due(trigger)
        if fired is not None:
            fired.set()
