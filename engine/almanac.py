"""Reads what the calendar's configuration points to: two files and a command."""

import os
import signal
import stat
import subprocess
import tempfile
from contextlib import suppress
from datetime import date
from typing import IO

from msgspec.structs import replace

from rota.engine.syntax.calendar_files import parse_dedicated_times, parse_holidays
from rota.errors import Refusal, RotaError
from rota.events.config import Almanac, CalendarConfig, HolidayTable, WindowConfig, sources_of

MAX_BYTES = 2**20
COMMAND_TIMEOUT_S = 30


def read_holidays(path: str) -> HolidayTable:
    return parse_holidays(_read(path), path) if path else HolidayTable()


def read_dedicated_times(path: str) -> tuple[WindowConfig, ...]:
    return parse_dedicated_times(_read(path), path) if path else ()


def fetch_dedicated_times(command: str) -> tuple[WindowConfig, ...]:
    """The command prints what the file would hold."""
    if not command:
        return ()
    source = "calendar.dedicated_command"
    # Files, since a child that it leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        try:
            status = process.wait(COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired as error:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise RotaError(f"{source} did not end within {COMMAND_TIMEOUT_S} s") from error
        output.seek(0)
        errors.seek(0)
        if status:
            said = " ".join(errors.read(200).decode(errors="replace").split())
            raise RotaError(f"{source} failed with status {status}" + f": {said}" * bool(said))
        return parse_dedicated_times(_text(output, source), source)


def read_files(calendar: CalendarConfig) -> Almanac:
    """Raises Refusal, which names the key."""
    almanac = Almanac(sources_of(calendar))
    field = "calendar.holidays_file"
    try:
        almanac = replace(almanac, holidays=read_holidays(calendar.holidays_file))
        field = "calendar.dedicated_file"
        return replace(almanac, dedicated_by_file=read_dedicated_times(calendar.dedicated_file))
    except RotaError as error:
        raise Refusal(str(error), field) from error


def stale_year(path: str, table: HolidayTable, today: date) -> str | None:
    if table.days and table.year not in (None, today.year):
        return f"{path} is for {table.year}, and its day numbers are applied to {today.year}"
    return None


def lacking_hours(calendar: CalendarConfig, table: HolidayTable) -> str | None:
    has_rule = calendar.max_prime_s is not None or calendar.small_max_prime_s is not None
    if (has_rule or calendar.prime_drain) and not (calendar.prime_time or table.prime):
        return f"{calendar.holidays_file} has no prime hours to cap; set calendar.prime_time"
    return None


def _read(path: str) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # A pipe would block the reader.
            raise RotaError(f"{path} is not a regular file")
        with open(path, "rb") as file:
            return _text(file, path)
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from error


def _text(file: IO[bytes], source: str) -> str:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise RotaError(f"{source} may have at most {MAX_BYTES} bytes")
    if b"\0" in content:
        raise RotaError(f"{source} is not UTF-8 text")
    return content.decode("utf-8-sig", errors="replace")  # Only the labels may be in doubt.
