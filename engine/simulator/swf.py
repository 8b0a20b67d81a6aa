"""Reads the Standard Workload Format, plain or gzipped."""

import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rota.errors import RotaError

_MAX_PROCS = re.compile(r"\s*;\s*MaxProcs\s*:\s*([0-9]{1,9})\b", re.I)
_START = re.compile(r"\s*;\s*UnixStartTime\s*:\s*([0-9]{1,10})\b", re.I)
_FIELDS = 18
_MAX_VALUE = 10**10
_MAX_LINE = 10_000
# Counted from 1, as the format's definition does.
_COLUMNS = {
    "submit": 2,
    "runtime": 4,
    "allocated": 5,
    "processors": 8,
    "request": 9,
    "user": 12,
    "group": 13,
    "queue": 15,
}


class TraceJob(NamedTuple):
    submit_s: int
    runtime_s: int
    request_s: int
    cpus: int
    user: int
    group: int = -1
    queue: int = -1


class Trace(NamedTuple):
    cpus: int
    jobs: list[TraceJob]
    """By submission time, then by position in the file."""
    dropped: int
    start_s: int = 0
    """Since 1970: what its times count from."""


def read_trace(path: Path, cpus: int | None = None) -> Trace:
    """`cpus` replaces the header's MaxProcs."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            return _parse(path, iter(lambda: file.readline(_MAX_LINE), ""), cpus)
    except (OSError, EOFError, zlib.error) as error:
        raise RotaError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def _parse(path: Path, lines: Iterable[str], cpus: int | None) -> Trace:
    rows, start_s = [], 0
    for number, line in enumerate(lines, 1):
        if header := _MAX_PROCS.match(line):
            cpus = cpus or int(header[1])
        elif header := _START.match(line):
            start_s = int(header[1])
        elif fields := line.partition(";")[0].split():
            rows.append(_row(fields, f"{path}:{number}"))
    if not cpus:
        raise RotaError(f"{path} has no `; MaxProcs: N` line; give the machine's size with --cpus")
    jobs = [
        TraceJob(submit, min(runtime, request), request, size, *owner_and_queue)
        for submit, runtime, allocated, processors, request, *owner_and_queue in rows
        if (size := processors if processors > 0 else allocated) > 0
        and submit >= 0
        and min(runtime, request) > 0
        and max(allocated, processors) <= cpus
    ]
    if not jobs:
        needs = "a submit time, a run time, a requested time and a size that fits the machine"
        raise RotaError(f"{path} has no job with {needs}")
    jobs.sort(key=lambda job: job.submit_s)
    return Trace(cpus, jobs, len(rows) - len(jobs), start_s)


def _row(fields: list[str], where: str) -> list[int]:
    if len(fields) != _FIELDS:
        raise RotaError(
            f"{where}: expected {_FIELDS} numbers separated by spaces, found {len(fields)} "
            "(a trace is UTF-8 text, or gzipped with a name that ends in .gz)"
        )
    values = []
    for name, column in _COLUMNS.items():
        try:
            values.append(round(float(fields[column - 1])))
        except (ValueError, OverflowError):
            values.append(_MAX_VALUE)
        if abs(values[-1]) >= _MAX_VALUE:
            found = fields[column - 1][:30]
            raise RotaError(f"{where}: column {column} ({name}) is {found!r}, not a usable number")
    return values
