"""The controller's files: the calendar's, which it watches, and the job dump, which it writes."""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from datetime import date
from functools import partial
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from rota.engine import almanac
from rota.engine.core import Core
from rota.engine.outlook.dump import dump_jobs
from rota.errors import RotaError
from rota.events.config import CalendarConfig, sources_of

POLL_S = 1.0
_FILES = ("holidays", "dedicated_by_file")
# The dump is made in the controller's own thread, so a long queue is dumped less often.
_DUMPS_SHARE_OF_TIME = 0.02

logger = logging.getLogger(__name__)


class SiteFiles:
    def __init__(self, core: Core, accept: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
        """`accept` runs an action between two passes."""
        self._core, self._accept = core, accept
        self._problems = core.problems
        self._seen: dict[str, object] = {}
        self._logged: list[str] = []
        self._fetched = (CalendarConfig(), 0.0)

    async def run(self) -> None:
        await asyncio.gather(self._watch_calendar(), self._keep_dumping())

    async def _watch_calendar(self) -> None:
        while True:
            await self._read_calendar()
            self._log_sanity()
            await asyncio.sleep(POLL_S)

    async def _read_calendar(self) -> None:
        """What cannot be read stays as it was, and is tried again."""
        cluster = self._core.state.cluster
        calendar, known = cluster.config.calendar, cluster.almanac
        readers: dict[str, tuple[Callable[[str], Any], str]] = {
            "holidays": (almanac.read_holidays, calendar.holidays_file),
            "dedicated_by_file": (almanac.read_dedicated_times, calendar.dedicated_file),
        }
        fetched_for, fetched_at = self._fetched
        if calendar != fetched_for or time.monotonic() >= fetched_at + calendar.refresh_s:
            self._fetched = (calendar, time.monotonic())
            readers["dedicated_by_command"] = (
                almanac.fetch_dedicated_times,
                calendar.dedicated_command,
            )
        found = replace(known, sources=sources_of(calendar))
        for field, (read, source) in readers.items():
            try:
                value = await asyncio.to_thread(read, source) if source else read(source)
                # A file may be caught half written, so a change must be seen twice.
                is_settled = field not in _FILES or self._seen.get(field) == value
                if is_settled or found.sources != known.sources:
                    found = replace(found, **{field: value})
                self._seen[field] = value
                self._note(field, None)
            except (RotaError, OSError) as error:
                self._note(field, f"{error}; what was last read, if anything, stays in force")
        self._note("year", almanac.stale_year(calendar.holidays_file, found.holidays, date.today()))
        self._note("hours", almanac.lacking_hours(calendar, found.holidays))
        if found != known:
            await self._accept(partial(self._core.note_almanac, found))

    async def _keep_dumping(self) -> None:
        core, dumped_after, own_version = self._core, -1, ""
        while True:
            path, took_s = core.state.cluster.config.scheduler.dump_file, 0.0
            if not path:
                self._note("dump", None)
            elif core.passes != dumped_after:
                dumped_after, began = core.passes, time.monotonic()
                own_version = own_version or version("rota")
                text = dump_jobs(core.scheduler, core.now_us, own_version)
                took_s = time.monotonic() - began
                try:
                    await asyncio.to_thread(_replace_file, path, text)
                    self._note("dump", None)
                except OSError as error:
                    self._note("dump", f"cannot write the job dump {path}: {error.strerror}")
            await asyncio.sleep(max(POLL_S, took_s / _DUMPS_SHARE_OF_TIME))

    def _log_sanity(self) -> None:
        reports = self._core.sanity.reports
        for report in (each for each in reports if each not in self._logged):
            logger.warning("%s", report)
        self._logged = reports

    def _note(self, subject: str, problem: str | None) -> None:
        if problem is None:
            self._problems.pop(subject, None)
        elif self._problems.get(subject) != problem:
            self._problems[subject] = problem
            logger.warning("%s", problem)


def _replace_file(path: str, text: str) -> None:
    """Readers see the old or the new, and a link at that name is not followed."""
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".dump")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            os.fchmod(descriptor, 0o644)
            file.write(text)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
