"""What the events about one attempt mean, from its allocation to its end."""

from collections.abc import Callable, Mapping
from typing import Any

from rota.events import types as ev
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US, JobState, Share
from rota.projections import ranges
from rota.projections.state import Job, Preemption, Run, State, Suspension, Usage, owner_key

USAGE_DAYS = 180
RECENT_RUNS = 16


def _allocated(state: State, job: Job, event: ev.JobAllocated) -> Run:
    task = (event.task, event.task + 1)
    job.pending = ranges.subtract(job.pending, task)
    job.running = ranges.union(job.running, task)
    run = state.runs[job.id + event.task] = Run(
        job.id,
        event.task,
        event.index,
        event.attempt,
        event.shares,
        event.partition,
        event.qos,
        event.time_us,
        event.reservation,
        event.licenses or None,
        event.time_limit_s,
        JobState.CONFIGURING if event.configuring else JobState.RUNNING,
        event.configuring,
    )
    for share in run.shares:
        _add(state.nodes[share.node].used, share.resources, 1)
    _add(state.licenses_used, event.licenses, 1)
    if job.size == 1:
        job.routed_to = "" if event.partition in job.spec.partitions else event.partition
    if event.charge:
        usage, today = _usage_of(state, job), event.time_us // DAY_US
        usage.charges = {day: n for day, n in usage.charges.items() if day > today - USAGE_DAYS}
        usage.charges[today] = usage.charges.get(today, 0) + event.charge
    return run


def _configured(state: State, job: Job, event: ev.JobConfigured) -> Run:
    run = state.runs[job.id + event.task]
    run.state, run.configuring, run.allocated_us = JobState.RUNNING, False, event.time_us
    return run


def _started(state: State, job: Job, event: ev.JobStarted) -> Run:
    run = state.runs[job.id + event.task]
    run.started_us, run.stdout, run.stderr = event.started_us, event.stdout, event.stderr
    run.suspended_before_start_us = run.paused_us(event.started_us)
    job.last_started_us = max(job.last_started_us, event.started_us)
    return run


def _preempted(state: State, job: Job, event: ev.JobPreempted) -> Run:
    run = state.runs[job.id + event.task]
    run.stop(JobState.REQUEUED if event.requeue else JobState.PREEMPTED, event.time_us)
    run.preemption = Preemption(event.for_job, event.time_us + event.grace_s * SECOND_US)
    return run


def _suspended(state: State, job: Job, event: ev.JobSuspended) -> Run:
    run = state.runs[job.id + event.task]
    since_us = run.suspension.since_us if run.suspension else event.time_us
    run.state, run.suspension = (
        JobState.SUSPENDED,
        Suspension(event.cause, since_us, event.for_task),
    )
    return run


def _resumed(state: State, job: Job, event: ev.JobResumed) -> Run:
    run = state.runs[job.id + event.task]
    run.state = JobState.RUNNING
    run.end_suspension(event.time_us)
    return run


def _step_started(state: State, job: Job, event: ev.StepStarted) -> Run:
    run = state.runs[job.id + event.task]
    run.steps = run.steps or {}
    run.steps[event.request_id] = event.step
    run.next_step = event.step.number + 1
    return run


def _step_ended(state: State, job: Job, event: ev.StepEnded) -> Run:
    run = state.runs[job.id + event.task]
    steps = (run.steps or {}).items()
    run.steps = {key: step for key, step in steps if step.number != event.number} or None
    return run


def _exited(state: State, job: Job, event: ev.JobExited) -> Run:
    run = state.runs[job.id + event.task]
    run.outcome, run.closes_nodes = event.outcome, event.closes_nodes
    run.stop(run.stop_as or event.outcome.state, event.time_us)
    for share in run.held_shares:
        state.nodes[share.node].epilogs += run.closes_nodes
    return run


def _share_released(state: State, job: Job, event: ev.ShareReleased) -> Run:
    run = state.runs[job.id + event.task]
    _free(state, run, run.share_on(event.node))
    run.released = run.released or {}
    run.released[event.node] = None
    run.cpu_us += event.cpu_us
    run.peak_memory_mib = max(run.peak_memory_mib, event.peak_memory_mib)
    return run


def _ended(state: State, job: Job, event: ev.AttemptEnded) -> Run:
    run = state.runs.pop(job.id + event.task)
    run.state, run.ended_us, run.error = event.state, event.ended_us, event.error
    run.exit_code, run.signal = event.exit_code, event.signal
    run.cpu_us, run.peak_memory_mib = event.cpu_us, event.peak_memory_mib
    run.outcome = run.steps = None
    run.end_suspension(event.ended_us)
    task = (event.task, event.task + 1)
    job.running = ranges.subtract(job.running, task)
    if isinstance(event, ev.JobInterrupted):
        job.pending = ranges.union(job.pending, task)
        job.count_restart(event.task)
        if event.held:
            job.hold(task, locked=True)
        elif event.retry_at_us:
            job.hold(task, locked=False)
            job.retried, job.retry_at_us = job.retried or {}, job.retry_at_us or {}
            job.retried[event.task] = job.retries_of(event.task) + 1
            job.retry_at_us[event.task] = event.retry_at_us
    elif event.state is not JobState.COMPLETED:
        state.mark_failed(job, task, True)
    for share in run.held_shares:
        _free(state, run, share)
    if run.licenses:
        _add(state.licenses_used, run.licenses, -1)
    if run.started_us is not None:
        active_us = max(0, event.ended_us - run.started_us - run.paused_us(event.ended_us))
        _record_usage(state, job, run, active_us // SECOND_US)
    return run


def _free(state: State, run: Run, share: Share) -> None:
    node = state.nodes[share.node]
    node.epilogs -= run.closes_nodes
    _add(node.used, share.resources, -1)


def _add(totals: dict[str, int], amounts: Mapping[str, int], sign: int) -> None:
    for name, amount in amounts.items():
        if total := totals.get(name, 0) + sign * amount:
            totals[name] = total
        else:
            del totals[name]


def _usage_of(state: State, job: Job) -> Usage:
    key = owner_key(job.spec.account, job.user)
    usage = state.usage.get(key)
    if usage is None:
        usage = state.usage[key] = Usage(job.spec.account, job.user)
    return usage


def _record_usage(state: State, job: Job, run: Run, seconds: int) -> None:
    usage = _usage_of(state, job)
    usage.recent = (*usage.recent[1 - RECENT_RUNS :], (seconds, run.time_limit_s or 0))
    if run.task == 0:
        wait_s = (run.allocated_us - job.eligible_us) // SECOND_US
        usage.longest_wait_s = max(usage.longest_wait_s, wait_s)
    if not seconds:
        return
    today = state.time_us // DAY_US
    if today not in usage.days:
        usage.days = {day: used for day, used in usage.days.items() if day > today - USAGE_DAYS}
    cpu_s, gpu_s = usage.days.get(today, (0, 0))
    usage.days[today] = (cpu_s + seconds * run.total(CPUS), gpu_s + seconds * run.total(GPU))


FOLDS: dict[type, Callable[[State, Job, Any], Run]] = {
    ev.JobAllocated: _allocated,
    ev.JobConfigured: _configured,
    ev.JobStarted: _started,
    ev.JobPreempted: _preempted,
    ev.JobSuspended: _suspended,
    ev.JobResumed: _resumed,
    ev.StepStarted: _step_started,
    ev.StepEnded: _step_ended,
    ev.JobExited: _exited,
    ev.ShareReleased: _share_released,
    ev.JobCompleted: _ended,
    ev.JobInterrupted: _ended,
}
