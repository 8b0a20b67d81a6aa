"""Moves workflows on: submits each stage when its turn comes, and notes how it ended.

A waiting stage watches only the first unfinished stage before it, so the work for a whole workflow
is linear in its edges. Nothing here is state: after a restart, every stage is looked at once.
"""

from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from rota.events import types as ev
from rota.events.model import JobState, Ranges, StageState, WorkflowState
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.state import Job, Stage, State

MAX_SUBMITTED = 10_000
"""Of one workflow's jobs, in the queue at a time."""
WORK_PER_TURN = 2_000
_EVENT_WORK = 20
_MAX_RUNS = 4_000  # So that the indices of a resumed array fit in its spec.

_OPEN = (StageState.WAITING, StageState.SUBMITTED)
_BAD = {StageState.FAILED, StageState.CANCELLED, StageState.UPSTREAM_FAILED}


class _Walk:
    def __init__(self, state: State, workflow_id: int) -> None:
        self._state, self._id = state, workflow_id
        self._workflow, self._graph = state.workflows[workflow_id], state.graphs[workflow_id]
        self.woken: deque[int] = deque()
        self._unseen = 0
        """Stages from here on have not been looked at."""
        self._watchers: dict[int, list[int]] = {}
        self._passed: dict[int, int] = {}
        """By stage: how many of those before it are known to have ended."""
        self._ready: deque[int] = deque()

    @property
    def has_more(self) -> bool:
        return bool(self.woken) or self._unseen < self._workflow.size or self._may_submit

    @property
    def _may_submit(self) -> bool:
        submitted = self._workflow.counts.get(StageState.SUBMITTED, 0)
        return bool(self._ready) and submitted < MAX_SUBMITTED

    def step(self) -> ev.Event | None:
        """The caller folds the event before the next step."""
        if self._may_submit:
            return self._submission(self._ready.popleft())
        if self.woken:
            return self._look_at(self.woken.popleft())
        self._unseen += 1
        return self._look_at(self._unseen - 1)

    def note_end(self, at: int) -> None:
        if self._graph.stages[at].state is StageState.WAITING:
            self.woken.append(at)
        else:
            self.woken += self._watchers.pop(at, ())

    def ending(self) -> ev.Event | None:
        counts = self._workflow.counts
        if any(each in counts for each in _OPEN):
            return None
        if _BAD.isdisjoint(counts):
            return ev.WorkflowEnded(self._id, WorkflowState.COMPLETED)
        was_cancelled = self._workflow.state is WorkflowState.CANCELLING
        ending = WorkflowState.CANCELLED if was_cancelled else WorkflowState.FAILED
        return ev.WorkflowEnded(self._id, ending)

    def _look_at(self, at: int) -> ev.Event | None:
        stage = self._graph.stages[at]
        is_cancelled = self._workflow.state is WorkflowState.CANCELLING
        if stage.state is StageState.SUBMITTED:
            job = self._state.jobs.get(stage.job_id)
            if job is None:
                return self._outcome(at, stage, is_cancelled)
            reason = f"workflow {self._id} was cancelled"
            stop = ev.JobStopped(job.id, job.unfinished, JobState.CANCELLED, reason)
            return stop if is_cancelled else None
        if stage.state is not StageState.WAITING:
            return None
        if is_cancelled:
            return ev.StageEnded(self._id, at, StageState.CANCELLED, stage.left)
        stages, after = self._graph.stages, stage.plan.after
        for passed in range(self._passed.pop(at, 0), len(after)):
            if stages[after[passed]].state in _OPEN:
                self._passed[at] = passed
                self._watchers.setdefault(after[passed], []).append(at)
                return None
        if instead := _instead_of_running(stage, {stages[each].state for each in after}):
            return ev.StageEnded(self._id, at, instead, stage.left)
        self._ready.append(at)
        return None

    def _submission(self, at: int) -> ev.Event | None:
        stage = self._graph.stages[at]
        if stage.state is not StageState.WAITING:
            return None
        recipe = self._graph.recipes[stage.plan.recipe]
        array = recipe.spec.array and parse_indices(recipe.spec.array).format(
            stage.left[: 2 * _MAX_RUNS]
        )
        spec = replace(recipe.spec, name=stage.plan.name, array=array)
        job_id, user = self._state.next_job_id, self._workflow.user
        return ev.JobSubmitted(job_id, user, spec, recipe.conditions, self._id, at)

    def _outcome(self, at: int, stage: Stage, is_cancelled: bool) -> ev.Event:
        """From what outlasts the job, which may have been retired."""
        first = stage.job_id
        indices = parse_indices(self._state.locate(first)[1])
        failures = ranges.window(self._state.failures, first, first + indices.size)
        completed = ranges.subtract((0, indices.size), tuple(each - first for each in failures))
        spans = indices.spans_at(completed)
        done: Ranges = tuple(bound for span in spans for bound in (span[0], span[-1] + 1))
        left = ranges.subtract(stage.left, done)
        if failures:
            state = StageState.CANCELLED if is_cancelled else StageState.FAILED
        else:
            state = StageState.WAITING if left else StageState.COMPLETED
        return ev.StageEnded(self._id, at, state, left)


def _instead_of_running(stage: Stage, before: set[StageState]) -> StageState | None:
    has_failure = not _BAD.isdisjoint(before)
    if stage.plan.when == "failure":
        return None if has_failure else StageState.SKIPPED
    if stage.plan.when == "always":
        return None
    if has_failure:
        return StageState.UPSTREAM_FAILED
    return StageState.SKIPPED if StageState.SKIPPED in before else None


class Progress:
    def __init__(self, state: State) -> None:
        self._state = state
        self._walks: dict[int, _Walk] = {}
        self._busy: dict[int, None] = {}
        """In the order of their turns."""
        for each in state.workflows.values():
            if each.state in (WorkflowState.RUNNING, WorkflowState.CANCELLING):
                self._start_over(each.id)

    @property
    def has_more(self) -> bool:
        return bool(self._busy)

    def observe(self, event: ev.WorkflowEvent) -> None:
        if isinstance(event, ev.StageEnded):
            self._walks[event.workflow_id].note_end(event.stage)
        elif isinstance(event, ev.WorkflowAccepted | ev.WorkflowResumed | ev.WorkflowCancelled):
            self._start_over(event.workflow_id)
        elif isinstance(event, ev.WorkflowEnded):
            del self._walks[event.workflow_id]
            self._busy.pop(event.workflow_id, None)

    def note_end(self, job: Job) -> None:
        if walk := self._walks.get(job.workflow_id):
            walk.woken.append(job.stage)
            self._busy[job.workflow_id] = None

    def follow_ups(self) -> Iterator[ev.Event]:
        """One turn's worth, shared among the workflows. The caller folds each before the next."""
        work = 0
        while self._busy and work < WORK_PER_TURN:
            workflow_id = next(iter(self._busy))
            del self._busy[workflow_id]
            walk = self._walks[workflow_id]
            work += 1
            if walk.has_more and (event := walk.step()):
                work += _EVENT_WORK
                yield event
            if walk.has_more:
                self._busy[workflow_id] = None
            elif ending := walk.ending():
                yield ending

    def _start_over(self, workflow_id: int) -> None:
        self._walks[workflow_id] = _Walk(self._state, workflow_id)
        self._busy[workflow_id] = None
