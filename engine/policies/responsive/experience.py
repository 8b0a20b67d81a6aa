"""What past runs tell: the patience, and how long a job is likely to take."""

from functools import lru_cache
from math import sqrt

from rota.events.model import SECOND_US
from rota.projections.state import State

# The patience is the lesser of two measures. The first keeps it short where jobs seldom wait. The
# second stops it from feeding on the waits that it has itself allowed.
_PART_OF_LONGEST_WAIT = 0.8
_PATIENCE_PER_TYPICAL_RUN = 3

# How much a past run counts in an estimate, next to one with the same time limit.
_WEIGHT_OF_OTHER_LIMIT = 0.25
_WEIGHT_OF_LIMIT_ITSELF = 0.2
_SHORTEST_RUN_S = 10
_GUESS_WITHOUT_LIMIT_S = 3600


class Experience:
    """How long jobs wait and run here. A new one reads that from the state."""

    def __init__(self) -> None:
        self._has_read_state = False
        self._longest_wait_us = 0
        self._outdated_owners: set[str] = set()
        # Sums of the recent run times and of their squares: by owner, and over all.
        self._sums: dict[str, tuple[int, int]] = {}
        self._seconds = self._squares = 0

    def note_wait(self, wait_us: int) -> None:
        self._longest_wait_us = max(self._longest_wait_us, wait_us)

    def note_end(self, owner: str) -> None:
        self._outdated_owners.add(owner)

    def patience_s(self, state: State) -> float:
        if not self._has_read_state:
            self._has_read_state = True
            self._outdated_owners.update(state.usage)
            for usage in state.usage.values():
                self.note_wait(usage.longest_wait_s * SECOND_US)
        return min(self.long_wait_s, _PATIENCE_PER_TYPICAL_RUN * self._typical_run_s(state))

    @property
    def long_wait_s(self) -> float:
        return _PART_OF_LONGEST_WAIT * self._longest_wait_us / SECOND_US

    def _typical_run_s(self, state: State) -> float:
        """The mean, with each run weighed by its length: what a waiting job finds in its way."""
        while self._outdated_owners:
            owner = self._outdated_owners.pop()
            recent = state.usage[owner].recent if owner in state.usage else ()
            old_seconds, old_squares = self._sums.get(owner, (0, 0))
            seconds, squares = sum(run for run, _ in recent), sum(run**2 for run, _ in recent)
            self._sums[owner] = seconds, squares
            self._seconds += seconds - old_seconds
            self._squares += squares - old_squares
        return self._squares / max(1, self._seconds)


@lru_cache(maxsize=4096)
def estimate_run_s(recent: tuple[tuple[int, int], ...], limit_s: int | None) -> float:
    """From the owner's recent run times, cut to this limit.

    A job's claim to go first grows with the mean of 1 / run time, and the delay that it causes with
    the mean run time. So the estimate lies midway between the harmonic and the arithmetic mean.
    """
    guesses = [(_WEIGHT_OF_LIMIT_ITSELF, float(limit_s or _GUESS_WITHOUT_LIMIT_S))]
    for run_s, its_limit_s in recent:
        weight = 1 if its_limit_s == (limit_s or 0) else _WEIGHT_OF_OTHER_LIMIT
        guesses.append((weight, min(run_s, limit_s or run_s)))
    return sqrt(
        sum(weight * max(guess_s, _SHORTEST_RUN_S) for weight, guess_s in guesses)
        / sum(weight / max(guess_s, _SHORTEST_RUN_S) for weight, guess_s in guesses)
    )
