"""The moments of a job's life that people ask to be told of. It folds, and does no I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from rota.engine.syntax import hostlist
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState, Ranges
from rota.projections import ranges
from rota.projections.fold import fold
from rota.projections.state import Job, Run, State

Kind = Literal["job.started", "job.ended", "job.requeued", "job.doomed", "job.near_limit"]


class Report(Struct):
    """The body of a job's webhook."""

    type: Kind
    cluster: str
    seq: int
    time: datetime
    id: str
    name: str
    user: str
    state: JobState
    exit_code: int | None = None
    attempt: int | None = None
    nodes: str | None = None
    elapsed_s: int | None = None
    tasks: int = 1
    failed_tasks: int = 0


class Milestone(NamedTuple):
    job: Job
    report: Report
    scope: Literal["job", "array", "task"]


def fold_and_watch(state: State, event: ev.Event) -> list[Milestone]:
    job = state.job(event.job_id) if isinstance(event, ev.JobEvent) else None
    if job is None or not (job.spec.webhook or job.spec.mail_type):
        fold(state, event)
        return []
    pending, was_doomed, had_ended = job.pending, bool(job.doomed), job.ended_us is not None
    is_first_start = isinstance(event, ev.JobStarted) and not _has_started(state, job)
    run = fold(state, event)
    own: Literal["job", "task"] = "task" if job.spec.array else "job"
    whole: Literal["job", "array"] = "array" if job.spec.array else "job"
    found = []
    if run and (kind := _ATTEMPT_KINDS.get(type(event))):
        found.append(Milestone(job, of_run(state, job, run, kind, state.time_us), own))
    elif isinstance(event, ev.JobStopped) and (dropped := ranges.intersect(pending, event.tasks)):
        found.append(Milestone(job, _of_tasks(state, job, dropped, "job.ended", event.state), own))
    elif back := ranges.subtract(job.pending, pending):
        report = _of_tasks(state, job, back, "job.requeued", JobState.PENDING)
        found.append(Milestone(job, report, whole))
    if job.doomed and not was_doomed:
        report = _of_tasks(state, job, job.doomed, "job.doomed", JobState.PENDING)
        found.append(Milestone(job, report, whole))
    if job.spec.array and is_first_start:
        report = _of_tasks(state, job, (0, job.size), "job.started", JobState.RUNNING)
        found.append(Milestone(job, report, "array"))
    if job.spec.array and job.ended_us is not None and not had_ended:
        found.append(Milestone(job, _of_ended_array(state, job), "array"))
    return found


_ATTEMPT_KINDS: dict[type, Kind] = {
    ev.JobStarted: "job.started",
    ev.JobCompleted: "job.ended",
    ev.JobInterrupted: "job.requeued",
}


def crossings(run: Run, percentages: dict[str, int], since_us: int, now_us: int) -> Iterator[str]:
    """The shares of its time limit that a run has passed between two moments."""
    for name, percentage in percentages.items():
        mark_us = (run.time_limit_s or 0) * SECOND_US * percentage // 100
        if not run.configuring and run.active_us(since_us) < mark_us <= run.active_us(now_us):
            yield name


def _has_started(state: State, job: Job) -> bool:
    never_ran = ranges.size(job.pending) + ranges.size(job.dropped)
    if job.restarts or never_ran + ranges.size(job.running) < job.size:
        return True
    return any(state.runs[job.id + task].started_us for task in ranges.members(job.running))


def of_run(state: State, job: Job, run: Run, kind: Kind, time_us: int) -> Report:
    shown = JobState.PENDING if kind == "job.requeued" else run.state
    report = _of_tasks(state, job, (run.task, run.task + 1), kind, shown)
    report.time, report.attempt = _moment(time_us), run.attempt
    report.nodes = hostlist.compress(share.node for share in run.shares)
    if run.started_us is not None and kind != "job.started":
        report.elapsed_s = max(0, (run.ended_us or time_us) - run.started_us) // SECOND_US
    if run.ended_us is not None and (run.started_us or run.exit_code):
        report.exit_code = 128 + run.signal if run.signal else run.exit_code
    return report


def _of_ended_array(state: State, job: Job) -> Report:
    failed = ranges.size(ranges.window(state.failures, job.id, job.id + job.size))
    outcome = JobState.FAILED if failed else JobState.COMPLETED
    if job.drops and failed == ranges.size(job.dropped):
        outcome = job.drops[-1].state
    report = _of_tasks(state, job, (0, job.size), "job.ended", outcome)
    report.failed_tasks = failed
    return report


def _of_tasks(state: State, job: Job, tasks: Ranges, kind: Kind, shown: JobState) -> Report:
    label = str(job.id) if tasks == (0, job.size) else job.label(tasks)
    header = (kind, state.cluster.name, state.seq, _moment(state.time_us))
    report = Report(*header, label, job.spec.name, job.user, shown, tasks=ranges.size(tasks))
    report.failed_tasks = report.tasks * (kind == "job.ended" and shown is not JobState.COMPLETED)
    return report


def _moment(time_us: int) -> datetime:
    return datetime.fromtimestamp(time_us / SECOND_US, UTC)
