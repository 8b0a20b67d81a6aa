"""Jobs for one page. Ended ones are read by id from the cursor on, as they grow without bound."""

import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice

from rota.errors import Refusal
from rota.gateway import jobs
from rota.gateway.objects import JobObject, objects_of, tasks_that_ran
from rota.gateway.reader import Reader
from rota.projections import ranges
from rota.projections.rows import parse_rows
from rota.projections.state import Job
from rota.projections.views import Table

ROWS_PER_READ = 500


def place(job: JobObject) -> str:
    """Its id, and then its first index."""
    return "_".join(number.zfill(12) for number in re.findall("[0-9]+", job.id)[:2])


def around_cursor(
    reader: Reader, with_starts: bool, fits: Callable[[JobObject], bool], cursor: str, limit: int
) -> list[JobObject]:
    """Jobs, ended or not, among which are the first `limit` + 1 after the cursor."""
    match = re.fullmatch(r"(?:([0-9]{12})(?:_([0-9]{12}))?)?", cursor)
    if match is None:
        raise Refusal("this is not a cursor of the list of jobs", "cursor")
    # One that ends between the two reads is in both, and the later row wins.
    found = {place(each): each for each in jobs.list_jobs(reader, False, with_starts) if fits(each)}
    first_id, last_index, count = int(match[1] or 1), int(match[2] or -1), 0
    now_us = time.time_ns() // 1000

    def is_due(each: JobObject) -> bool:
        return fits(each) and place(each) > cursor

    for job in _jobs_from(reader, first_id):
        after_index = last_index if job.id == first_id else -1
        dropped = objects_of(job, job.dropped, (), now_us, lambda job: "")
        ran = _ended_runs(reader, job, after_index, now_us)
        # A dropped range may lie anywhere among the runs, so only those can be cut short.
        for each in (*filter(is_due, dropped), *islice(filter(is_due, ran), limit + 1)):
            found[place(each)] = each
            count += 1
        if count > limit:
            break
    return list(found.values())


def _jobs_from(reader: Reader, job_id: int) -> Iterator[Job]:
    while reader.projected and job_id < reader.projected.next_job_id:
        keys = list(map(str, range(job_id, job_id + ROWS_PER_READ)))
        _, rows = reader.read({Table.ACTIVE_JOBS: keys, Table.ENDED_JOBS: keys})
        some = parse_rows(rows[Table.ACTIVE_JOBS] | rows[Table.ENDED_JOBS], Job)
        yield from sorted(some, key=lambda job: job.id)
        job_id = max([job_id + ROWS_PER_READ, *(job.id + job.size for job in some)])


def _ended_runs(reader: Reader, job: Job, after_index: int, now_us: int) -> Iterator[JobObject]:
    first = bisect_right(range(job.size), after_index, key=lambda task: job.index_of(task) or 0)
    if first < job.size:
        tasks = ranges.members(ranges.subtract(tasks_that_ran(job, (first, job.size)), job.running))
        while some := [job.id + task for task in islice(tasks, ROWS_PER_READ)]:
            yield from objects_of(job, (), reader.runs(some), now_us, lambda job: "")
