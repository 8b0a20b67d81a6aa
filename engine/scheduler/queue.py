"""The jobs that are free to start, in groups of jobs that ask for exactly the same.

Within a group the order is that of submission. So the queue sorts only each group's first job,
and a refusal of one job speaks for the rest of its class: its group, through one candidate.
"""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from rota.engine.scheduler.candidates import Ask, Candidate, Catalogue, Options
from rota.engine.scheduler.denials import Obstacle
from rota.engine.scheduler.priority import Rank, Ranking
from rota.errors import Refusal
from rota.projections.state import Job

_BY_RANK = itemgetter(0)


@dataclass(eq=False, slots=True)
class Group:
    key: tuple[object, ...]
    options: Options
    initial_priority: int
    job_ids: list[int] = field(default_factory=list)
    heads: list["Entry"] = field(default_factory=list)


class Entry(NamedTuple):
    """A job's ready tasks, through one of its candidates."""

    rank: Rank
    job: Job
    candidate: Candidate
    group: Group

    @property
    def job_class(self) -> tuple[Group, Candidate]:
        return self.group, self.candidate


RankOf = Callable[[Job, Candidate, int], Rank]


def options_of(catalogue: Catalogue, ask: Ask) -> Options:
    """For a job that was accepted once, whatever has become of the cluster since."""
    try:
        return catalogue.options(ask)
    except Refusal as refusal:
        return Options([], [Obstacle("BadConstraints", str(refusal), refusal.field)])


class Queue:
    def __init__(self, catalogue: Catalogue, jobs: dict[int, Job], ranking: Ranking) -> None:
        self._catalogue, self._jobs, self.ranking = catalogue, jobs, ranking
        self._groups: dict[tuple[object, ...], Group] = {}
        self.group_of: dict[int, Group] = {}
        self._heads: list[Entry] = []
        self._unsorted: set[Group] = set()

    def add(self, job: Job, initial_priority: int) -> None:
        ask = Ask.of_job(job)
        # A job that became eligible late is younger than its id says, so it cannot share an order.
        late_us = job.eligible_us if job.eligible_us != job.submitted_us else 0
        key = (ask, job.spec.nice, initial_priority, job.expedited, job.spec.interactive, late_us)
        group = self._groups.get(key)
        if group is None:
            options = options_of(self._catalogue, ask)
            group = self._groups[key] = Group(key, options, initial_priority)
        insort(group.job_ids, job.id)
        self.group_of[job.id] = group
        if self.ranking.usage_order:
            self.ranking.usage_order.add(job, group)
        if group.job_ids[0] == job.id:
            self._unsorted.add(group)

    def discard(self, job_id: int) -> None:
        if group := self.group_of.pop(job_id, None):
            at = bisect_left(group.job_ids, job_id)
            del group.job_ids[at]
            if self.ranking.usage_order:
                self.ranking.usage_order.discard(job_id)
            if at == 0:
                self._unsorted.add(group)
            if not group.job_ids:
                del self._groups[group.key]

    def rerank(self, ranking: Ranking) -> None:
        self.ranking = ranking
        self._unsorted.update(self._groups.values())
        if ranking.usage_order:
            ranking.usage_order.note_time()

    def heads(self) -> list[Entry]:
        """The first entry of each class, in order. The list is the caller's."""
        if order := self.ranking.usage_order:
            self._unsorted.update(order.refresh(self.ranking.at_us, self.ranking.ordinary_key))
        one_by_one = len(self._unsorted) * 8 < len(self._heads)
        for group in self._unsorted if one_by_one else ():
            for entry in group.heads:
                del self._heads[bisect_left(self._heads, entry.rank, key=_BY_RANK)]
        for group in self._unsorted:
            group.heads = [
                self._entry(self.ranking.rank, job_id, candidate, group)
                for job_id in group.job_ids[:1]
                for candidate in group.options.candidates
            ]
            for entry in group.heads if one_by_one else ():
                insort(self._heads, entry, key=_BY_RANK)
        if self._unsorted and not one_by_one:
            self._heads = [entry for group in self._groups.values() for entry in group.heads]
            self._heads.sort(key=_BY_RANK)
        self._unsorted.clear()
        return self._heads.copy()

    def walk(
        self, heads: Iterable[Entry], rank_of: RankOf, ruled_out: Container[tuple[Group, Candidate]]
    ) -> Iterator[Entry]:
        """Every entry of these classes, in order. The queue may change between two steps."""
        heads = iter(heads)
        head = next(heads, None)
        followers: list[tuple[Rank, int, Entry]] = []
        while True:
            if followers and (head is None or followers[0][0] < head.rank):
                entry = heapq.heappop(followers)[2]
            elif head is None:
                return
            else:
                entry, head = head, next(heads, None)
            _, job, candidate, group = entry
            if self.group_of.get(job.id) is group and (group, candidate) not in ruled_out:
                yield entry
            at = bisect_right(group.job_ids, job.id)
            if at < len(group.job_ids) and (group, candidate) not in ruled_out:
                follower = self._entry(rank_of, group.job_ids[at], candidate, group)
                heapq.heappush(followers, (follower.rank, id(follower), follower))

    def _entry(self, rank_of: RankOf, job_id: int, candidate: Candidate, group: Group) -> Entry:
        job = self._jobs[job_id]
        return Entry(rank_of(job, candidate, group.initial_priority), job, candidate, group)
