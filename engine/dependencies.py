"""Settles the terms of dependencies. An event wakes only the terms that it can decide."""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from rota.events import types as ev
from rota.events.model import SECOND_US, Condition, JobState, Ranges
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.state import Job, State, Term

TermKey = tuple[int, str]
"""The waiting job's id, and the term's text."""
Source = tuple[bool, str]
"""Of outside facts: whether they are signals, and the user or the cluster."""

# A longer cascade goes on after the next commit, so that it holds up nobody's reply.
LOOKS_PER_TURN = 500


@dataclass(slots=True)
class _Watchers:
    whole: dict[TermKey, None] = field(default_factory=dict)
    corresponding: dict[TermKey, None] = field(default_factory=dict)
    by_task: dict[int, dict[TermKey, None]] = field(default_factory=dict)


class Dependencies:
    def __init__(self, state: State, set_alarm: Callable[[int, int], None]) -> None:
        self._state, self._set_alarm = state, set_alarm
        self._watchers: defaultdict[int, _Watchers] = defaultdict(_Watchers)
        self._woken: deque[tuple[TermKey, Ranges | None]] = deque()
        self._starts_us: dict[int, dict[str, int]] = {}
        """By waiting job and term: when the target started, while a delay runs."""
        self._namesakes: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._filed_as: dict[int, tuple[str, str]] = {}
        self._outside: dict[Source, dict[str, dict[TermKey, None]]] = {}
        """By source and subject."""
        self._outside_terms: dict[int, list[Condition]] = {}
        self._heard: dict[TermKey, bool] = {}
        self._looks_left = LOOKS_PER_TURN
        for job in state.jobs.values():
            self._file(job)
            self.watch(job)

    def watch(self, job: Job) -> None:
        """Look at each of its open terms now, and again when their targets change."""
        self._stop_listening_outside(job)
        for text, term in (job.terms or {}).items():
            key, condition = (job.id, text), term.condition
            self._woken.append((key, None))
            self._listen(key, condition)
            if condition.source and term.open:
                subjects = self._outside.setdefault(_source(condition), {})
                subjects.setdefault(condition.subject, {})[key] = None
                self._outside_terms.setdefault(job.id, []).append(condition)

    def _listen(self, key: TermKey, condition: Condition) -> None:
        if condition.job_id in self._state.jobs:
            watchers = self._watchers[condition.job_id]
            if condition.task is not None:
                watchers.by_task.setdefault(condition.task, {})[key] = None
            elif condition.kind == "aftercorr":
                watchers.corresponding[key] = None
            else:
                watchers.whole[key] = None

    def _stop_listening_outside(self, job: Job) -> None:
        for condition in self._outside_terms.pop(job.id, ()):
            subjects = self._outside.get(_source(condition), {})
            waiting = subjects.get(condition.subject, {})
            waiting.pop((job.id, condition.text), None)
            if not waiting:
                subjects.pop(condition.subject, None)
            if not subjects:
                self._outside.pop(_source(condition), None)

    def awaited_from(self, cluster: str) -> list[str]:
        """The terms that another cluster has to settle, as it would write them."""
        return list(self._outside.get((False, cluster), ()))

    def hear(self, source: Source, verdicts: Mapping[str, bool]) -> None:
        """One that matches no open term is ignored."""
        subjects = self._outside.get(source, {})
        for subject, met in verdicts.items():
            for key in sorted(subjects.pop(subject, ())):
                self._heard[key] = met
                self._woken.append((key, None))

    def begin_turn(self) -> None:
        self._looks_left = LOOKS_PER_TURN

    @property
    def has_more(self) -> bool:
        return bool(self._woken)

    def review_failed(self) -> None:
        """The configuration may now say to cancel them."""
        for job in self._state.jobs.values():
            if job.doomed:
                self.watch(job)

    def observe(self, event: ev.JobEvent, job: Job) -> None:
        if isinstance(event, ev.JobSubmitted | ev.JobUpdated | ev.JobRequeued):
            self._file(job)
            self.watch(job)
        elif isinstance(event, ev.JobStopped):
            self._wake(job, event.tasks)
        elif isinstance(event, ev.JobStarted | ev.AttemptEnded):
            self._wake(job, (event.task, event.task + 1))
        elif not job.terms:
            self._stop_listening_outside(job)

    def observe_outside(self, event: ev.Event) -> None:
        if isinstance(event, ev.SignalSent):
            self.hear((True, event.user), {event.name: event.ready})
        elif isinstance(event, ev.RemoteRemoved):
            self.hear((False, event.name), dict.fromkeys(self.awaited_from(event.name), False))

    def follow_ups(self, now_us: int) -> Iterator[ev.Event]:
        """The caller folds each event before it takes the next."""
        state = self._state
        while self._woken and self._looks_left:
            self._looks_left -= 1
            key, changed = self._woken.popleft()
            job, heard = state.jobs.get(key[0]), self._heard.pop(key, None)
            if job is None or not job.terms or (term := job.terms.get(key[1])) is None:
                continue
            yield from self.verdicts(job, term, changed, now_us, heard)
            if term.open:  # Its target may have ended and been requeued since it was woken.
                self._listen(key, term.condition)
            kill = job.spec.kill_on_invalid_dependency
            if kill is None:
                kill = state.cluster.config.jobs.kill_on_invalid_dependency
            if kill and (doomed := ranges.intersect(job.doomed, job.pending)):
                yield ev.JobStopped(job.id, doomed, JobState.CANCELLED, "DependencyNeverSatisfied")

    def verdicts(
        self, job: Job, term: Term, changed: Ranges | None, now_us: int, heard: bool | None = None
    ) -> list[ev.Event]:
        """`changed` are the target's tasks that are worth looking at, or None for all."""
        condition, waiting = term.condition, ranges.intersect(term.open, job.blocked)
        if not waiting:
            return []
        if condition.source:
            known = self._known_outside(condition) if heard is None else heard
            if known is None:
                return []
            return [ev.DependencySettled(job.id, waiting, condition.text, known)]
        if condition.kind == "singleton":
            met, failed = self._singleton(job, waiting), ()
        elif condition.kind == "after":
            met, failed = waiting if self._has_started(job, condition, now_us) else (), ()
        elif condition.kind == "aftercorr" and condition.task is None and job.spec.array:
            return self._corresponding(job, condition, waiting, changed)
        else:
            return self._by_outcome(job, condition, waiting)
        return _settled(job, condition, met, failed)

    def _known_outside(self, condition: Condition) -> bool | None:
        if condition.kind == "signal":
            return self._state.signals.get(condition.source, {}).get(condition.subject)
        return None if condition.source in self._state.remotes else False

    def _wake(self, job: Job, tasks: Ranges) -> None:
        if watchers := self._watchers.get(job.id):
            keys = [] if job.pending else list(watchers.whole)
            if ranges.size(tasks) == 1:
                keys += watchers.by_task.get(tasks[0], ())
            else:
                for task, waiting in watchers.by_task.items():
                    keys += waiting if ranges.contains(tasks, task) else ()
            # Sorted, since the order in which they were filed is not part of the state.
            self._woken += ((key, None) for key in sorted(keys))
            changed = tasks if job.ended_us is None else None
            self._woken += ((key, changed) for key in sorted(watchers.corresponding))
        name = self._filed_as.get(job.id)
        if job.ended_us is not None:
            self._watchers.pop(job.id, None)
            self._starts_us.pop(job.id, None)
            self._stop_listening_outside(job)
            self._unfile(job)
        elif name is not None:
            self._wake_singleton(name)

    def _file(self, job: Job) -> None:
        name = (job.user, job.spec.name)
        if self._filed_as.get(job.id) != name:
            self._unfile(job)
            self._filed_as[job.id] = name
            insort(self._namesakes[name], job.id)

    def _unfile(self, job: Job) -> None:
        if name := self._filed_as.pop(job.id, None):
            namesakes = self._namesakes[name]
            del namesakes[bisect_left(namesakes, job.id)]
            if namesakes:
                self._wake_singleton(name)
            else:
                del self._namesakes[name]

    def _wake_singleton(self, name: tuple[str, str]) -> None:
        first = self._state.jobs[self._namesakes[name][0]]
        if first.terms and "singleton" in first.terms:
            self._woken.append(((first.id, "singleton"), None))

    def _singleton(self, job: Job, waiting: Ranges) -> Ranges:
        """The tasks of an array are namesakes too, so they go one at a time."""
        namesakes = self._namesakes.get((job.user, job.spec.name), [])
        jobs = self._state.jobs
        if (namesakes and namesakes[0] < job.id) or any(jobs[each].running for each in namesakes):
            return ()
        return (
            ranges.intersect((job.pending[0], job.pending[0] + 1), waiting) if job.pending else ()
        )

    def _target_tasks(self, condition: Condition) -> tuple[int, int]:
        if condition.task is not None:
            return condition.task, condition.task + 1
        return 0, parse_indices(self._state.locate(condition.job_id)[1]).size

    def _has_started(self, job: Job, condition: Condition, now_us: int) -> bool:
        known_us = self._starts_us.get(job.id, {}).get(condition.text)
        started_us = self._start_of(condition, known_us)
        if started_us is None:
            return False
        due_us = started_us + condition.delay_s * SECOND_US
        if now_us < due_us and started_us != known_us and job.id in self._state.jobs:
            self._starts_us.setdefault(job.id, {})[condition.text] = started_us
            self._set_alarm(due_us, job.id)
        return now_us >= due_us

    def _start_of(self, condition: Condition, known_us: int | None) -> int | None:
        """Of an ended task or a retired job, the state has only a bound, which keeps rising."""
        state, tasks = self._state, self._target_tasks(condition)
        target = state.job(condition.job_id)
        if target is None:
            return known_us or state.retired_until_us
        if ranges.intersect(tasks, target.pending):
            return None
        starts_us = [run.started_us for run in state.runs_of(target, tasks)]
        if None in starts_us:
            return None
        if tasks == (0, target.size):
            return target.last_started_us
        return starts_us[0] if starts_us else known_us or target.last_started_us

    def _outcomes(self, target_id: int, tasks: Ranges) -> tuple[Ranges, Ranges]:
        """Of these tasks, those that have ended, and those that ended badly."""
        target = self._state.jobs.get(target_id)
        ended = ranges.subtract(tasks, target.unfinished) if target else tasks
        failed = tuple(
            bound - target_id
            for start, stop in ranges.runs(ended)
            for bound in ranges.window(self._state.failures, target_id + start, target_id + stop)
        )
        return ended, failed

    def _by_outcome(self, job: Job, condition: Condition, waiting: Ranges) -> list[ev.Event]:
        if condition.task is None and condition.job_id in self._state.jobs:
            return []
        ended, failed = self._outcomes(condition.job_id, self._target_tasks(condition))
        if not ended or not waiting:
            return []
        met = {"afterok": not failed, "aftercorr": not failed, "afternotok": bool(failed)}
        return [
            ev.DependencySettled(job.id, waiting, condition.text, met.get(condition.kind, True))
        ]

    def _corresponding(
        self, job: Job, condition: Condition, waiting: Ranges, changed: Ranges | None
    ) -> list[ev.Event]:
        array = self._state.locate(condition.job_id)[1]
        theirs = parse_indices(array)

        def ours(tasks: Ranges) -> Ranges:
            positions = job.indices.positions_of(theirs.spans_at(tasks)) if array else ()
            return ranges.intersect(positions, waiting)

        ended, failed = self._outcomes(condition.job_id, changed or (0, theirs.size))
        events = _settled(job, condition, ours(ranges.subtract(ended, failed)), ours(failed))
        if changed is None:
            unmatched = ranges.subtract(waiting, ours((0, theirs.size)))
            events += self._by_outcome(job, condition, unmatched)
        return events


def _source(condition: Condition) -> Source:
    return condition.kind == "signal", condition.source


def _settled(job: Job, condition: Condition, met: Ranges, failed: Ranges) -> list[ev.Event]:
    return [
        ev.DependencySettled(job.id, tasks, condition.text, outcome)
        for tasks, outcome in ((met, True), (failed, False))
        if tasks
    ]
