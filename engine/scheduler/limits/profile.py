"""The level of one count over time."""

import itertools
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rota.engine.scheduler.vectors import NEVER

_WORTH_NUMPY = 16


class Profile:
    """Plain arrays, which are cheap to insert into, and which NumPy reads in place."""

    def __init__(self, spells: Iterable[tuple[int, int, int]]) -> None:
        """Each spell is a start, an end and an amount."""
        steps = defaultdict(int, {0: 0})
        for start_us, end_us, amount in spells:
            steps[start_us] += amount
            steps[end_us] -= amount
        self._times = array("q", sorted(steps))
        self._levels = array("q", itertools.accumulate(map(steps.__getitem__, self._times)))

    def add(self, start_us: int, end_us: int, amount: int) -> None:
        first, stop = self._split(start_us), self._split(end_us)
        if stop - first < _WORTH_NUMPY:
            for at in range(first, stop):
                self._levels[at] += amount
        else:
            np.frombuffer(self._levels, np.int64)[first:stop] += amount

    def _split(self, time_us: int) -> int:
        at = bisect_right(self._times, time_us)
        if self._times[at - 1] == time_us:
            return at - 1
        self._times.insert(at, time_us)
        self._levels.insert(at, self._levels[at - 1])
        return at

    def peak(self, start_us: int, end_us: int) -> int:
        first, stop = bisect_right(self._times, start_us) - 1, bisect_left(self._times, end_us)
        if stop - first < 4 * _WORTH_NUMPY:
            return max(self._levels[first:stop])
        return int(np.frombuffer(self._levels, np.int64)[first:stop].max())

    def earliest(self, from_us: int, duration_us: int, most: int) -> int:
        """The first start from which the level stays at or below `most` for so long."""
        if self.peak(from_us, from_us + duration_us) <= most:
            return from_us
        first = bisect_right(self._times, from_us) - 1
        times = np.frombuffer(self._times, np.int64)[first:]
        over = (np.frombuffer(self._levels, np.int64)[first:] > most).nonzero()[0]
        starts, ends = times[over + 1], np.append(times[over[1:]], NEVER)
        return int(starts[(ends - starts >= duration_us).argmax()])
