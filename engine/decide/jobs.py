"""Cancel, hold, release, requeue and signal."""

import itertools

from rota.engine.access import Role
from rota.engine.decide.conditions import check_acyclic
from rota.engine.decide.context import Context
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import JobState, Ranges, WorkflowState
from rota.projections import ranges
from rota.projections.state import Job, State

MAX_CANCELLED_AT_ONCE = 20_000


def cancel(context: Context, request: rq.Cancel) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    return _cancel(context, job, tasks) if job else []


def cancel_all(context: Context, request: rq.CancelAll) -> list[ev.Event]:
    jobs, workflows = context.state.jobs.values(), context.state.workflows.values()
    events = itertools.chain(
        (
            ev.WorkflowCancelled(each.id)
            for each in workflows
            if each.state is WorkflowState.RUNNING
        ),
        (event for job in jobs for event in _cancel(context, job, (0, job.size))),
    )
    return list(itertools.islice(events, MAX_CANCELLED_AT_ONCE))


def _cancel(context: Context, job: Job, tasks: Ranges) -> list[ev.Event]:
    tasks = ranges.intersect(job.unfinished, tasks)
    tasks = ranges.subtract(tasks, _stopping(context.state, job, tasks, JobState.CANCELLED))
    reason = f"cancelled by {context.user}"
    return [ev.JobStopped(job.id, tasks, JobState.CANCELLED, reason)] if tasks else []


def _stopping(state: State, job: Job, tasks: Ranges, stop_as: JobState) -> Ranges:
    bounds: list[int] = []
    for run in state.runs_of(job, tasks):
        if run.stop_as is stop_as:
            ranges.assign(bounds, run.task, run.task + 1, True)
    return tuple(bounds)


def hold(context: Context, request: rq.Hold) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    if job is None or not (tasks := ranges.intersect(job.pending, tasks)):
        raise Refusal(f"job {request.job} is not pending, so it cannot be held")
    if not job.retry_at_us:  # A hold must outlast the pause before a retry.
        tasks = ranges.subtract(tasks, job.held if context.user == job.user else job.locked)
    return [ev.JobHeld(job.id, tasks)] if tasks else []


def release(context: Context, request: rq.Release) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    if job is None or not ranges.intersect(job.unfinished, tasks):
        raise Refusal(f"job {request.job} has ended")
    tasks = ranges.intersect(job.held, tasks)
    if ranges.intersect(job.locked, tasks):
        context.require(Role.OPERATOR, f"release job {job.id}, which its owner did not hold")
    return [ev.JobReleased(job.id, tasks)] if tasks else []


def requeue(context: Context, request: rq.Requeue) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    if job is None:
        raise Refusal(f"job {request.job} ended too long ago: its script has been deleted")
    if job.workflow_id and job.ended_us is not None:
        raise Refusal(f"job {job.id} is part of a workflow: rota workflow resume {job.workflow_id}")
    if request.expedite:
        context.require(Role.OPERATOR, "put a job ahead of all others")
    if job.spec.interactive:
        raise Refusal(f"job {request.job} is interactive, and has no script to run again")
    if not job.spec.requeue:
        raise Refusal(f"job {request.job} was submitted with --no-requeue")
    if _stopping(context.state, job, tasks, JobState.CANCELLED):
        raise Refusal(f"job {request.job} is being cancelled; requeue it when it has ended")
    if job.terms and job.ended_us is not None:
        check_acyclic(context.state, job, job.spec.name, None)
    tasks = ranges.subtract(tasks, job.pending)
    tasks = ranges.subtract(tasks, _stopping(context.state, job, tasks, JobState.REQUEUED))
    return [ev.JobRequeued(job.id, tasks, request.expedite)] if tasks else []


def send_signal(context: Context, request: rq.SendSignal) -> list[ev.Event]:
    job, tasks = context.select_own(request.job)
    if job is None or not (tasks := ranges.intersect(job.running, tasks)):
        raise Refusal(f"job {request.job} is not running")
    steps = (
        step for run in context.state.runs_of(job, tasks) for step in (run.steps or {}).values()
    )
    if request.step is not None and all(step.number != request.step for step in steps):
        raise Refusal(f"job {request.job} has no open step {request.step}")
    return [ev.JobSignalled(job.id, tasks, request.signal, request.target, request.step)]
