"""The order by usage: owners take turns, and the one with the least usage goes next.

Each job's key is its owner's usage once the owner's earlier jobs have been charged. To sort by that
is the same as to deal the jobs out one by one, and a change touches one owner's jobs alone.
"""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.site import Site
from rota.events.model import DAY_US
from rota.projections import ranges
from rota.projections.state import Job, State, owner_key

if TYPE_CHECKING:
    from rota.engine.scheduler.queue import Group

_LONG_JOB_S = 20 * 60
_DAILY_DECAY = 0.75
_DAILY_DECAY_OVER_ALLOCATION = 0.95

Key = tuple[Any, ...]


def charge(limit_s: int | None) -> int:
    return 1 if limit_s and limit_s <= _LONG_JOB_S else 10


class UsageOrder:
    def __init__(self, site: Site, state: State) -> None:
        self._site, self._state = site, state
        self.keys: dict[int, Key] = {}
        self._queued: dict[str, dict[int, Group]] = {}
        self._owner_of: dict[int, str] = {}
        self._outdated: set[str] = set()
        self._overdrawn: set[str] = set()

    def add(self, job: Job, group: "Group") -> None:
        owner = self._owner_of[job.id] = owner_key(job.spec.account, job.user)
        self._queued.setdefault(owner, {})[job.id] = group
        self._outdated.add(owner)

    def discard(self, job_id: int) -> None:
        owner = self._owner_of.pop(job_id)
        del self._queued[owner][job_id]
        self.keys.pop(job_id, None)
        self._outdated.add(owner)

    def note_charge(self, job: Job) -> None:
        self._outdated.add(owner_key(job.spec.account, job.user))

    def note_time(self) -> None:
        self._outdated.update(self._queued)
        hours = {name: each.allocation_cpu_hours for name, each in self._site.accounts.items()}
        used_s: Counter[str] = Counter()
        for usage in self._state.usage.values():
            if hours.get(usage.account):
                used_s[usage.account] += sum(cpu_s for cpu_s, _ in usage.days.values())
        self._overdrawn = {name for name, s in used_s.items() if s > 3600 * (hours[name] or 0)}

    def usage(self, owner: str, at_us: int) -> float:
        usage = self._state.usage.get(owner)
        if usage is None:
            return 0
        decay = _DAILY_DECAY_OVER_ALLOCATION if usage.account in self._overdrawn else _DAILY_DECAY
        today = at_us // DAY_US
        return sum(amount * decay ** max(0, today - day) for day, amount in usage.charges.items())

    def refresh(self, at_us: int, key_of: Callable[[Job, Candidate], Key | None]) -> list["Group"]:
        """Returns the groups whose keys may have changed. A job without a key goes out of turn."""
        groups: list[Group] = []
        while self._outdated:
            owner = self._outdated.pop()
            if not self._queued.get(owner):
                self._queued.pop(owner, None)
                continue
            line = [
                (key, job_id, job, candidate)
                for job_id, group in self._queued[owner].items()
                for candidate in group.options.candidates[:1]
                if (key := key_of(job := self._state.jobs[job_id], candidate)) is not None
            ]
            usage = self.usage(owner, at_us)
            for key, job_id, job, candidate in sorted(line):
                self.keys[job_id] = (usage, *key)
                usage += charge(candidate.limit_s) * ranges.size(job.ready)
            groups += self._queued[owner].values()
        return groups
