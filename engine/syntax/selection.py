"""How users name jobs: `7`, `7_3`, `7_[0-3,8]`, or the id that a task has of its own."""

import re
from typing import NamedTuple

from rota.errors import Refusal
from rota.events.model import Ranges
from rota.projections.arrays import MAX_RUNS, parse_indices
from rota.projections.state import Job

_SELECTION = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]+)|\[([0-9,:-]+)(?:%[0-9]+)?\]))?")


class Selection(NamedTuple):
    id: int
    indices: str

    def tasks_of(self, job: Job) -> Ranges:
        """`job` is the one whose block of ids holds this id."""
        if self.id != job.id and not self.indices:
            return (self.id - job.id - 1, self.id - job.id)
        if not self.indices:
            return (0, job.size)
        if self.id != job.id or not job.spec.array:
            raise Refusal(f"job {self.id} is not an array")
        wanted = parse_indices(self.indices).spans
        tasks = job.indices.positions_of(wanted, MAX_RUNS)
        if not tasks:
            raise Refusal(f"array {job.id} has no task {self.indices}")
        return tasks


def parse_selection(text: str) -> Selection:
    match = _SELECTION.fullmatch(text)
    if match is None:
        raise Refusal(f"invalid job id {text[:80]!r}: write it like 7, 7_3 or 7_[0-3]")
    return Selection(int(match[1]), match[2] or match[3] or "")


def own_id(job: Job, task: int) -> int:
    """A task's SLURM_JOB_ID. As in Slurm, the last task keeps the array's."""
    return job.id + (task + 1) % job.size
