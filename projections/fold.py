"""The fold: what each event means. It reads no clock or configuration, and cannot refuse."""

from collections.abc import Callable, Mapping
from typing import Any

from rota.events import types as ev
from rota.events.model import CPUS, DAY_US, GPU, SECOND_US, Condition, JobState, Ranges
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.state import (
    Drop,
    Job,
    Node,
    Run,
    State,
    Term,
    Usage,
    owner_key,
    request_key,
)

REQUESTS_PER_GENERATION = 50_000
USAGE_DAYS = 180
RECENT_RUNS = 16

_ONLY_TASK = (0, 1)  # Shared by every plain job.


def fold(state: State, event: ev.Event) -> Run | None:
    """Apply one event. For an event about an attempt, return that run, even if it has ended."""
    state.seq = event.seq
    state.time_us = event.time_us
    if event.request_id:
        _remember_request(state, event)
    if not isinstance(event, ev.JobEvent):
        _CLUSTER_FOLDS[type(event)](state, event)
        return None
    if isinstance(event, ev.JobSubmitted):
        _submitted(state, event)
        return None
    job = state.jobs.get(event.job_id) or state.ended[event.job_id]
    job.events += 1
    could_start = bool(job.ready)
    run = _JOB_FOLDS[type(event)](state, job, event)
    if not could_start and job.ready:
        job.eligible_us = max(event.time_us, job.spec.begin_us or 0)
    _file(state, job)
    return run


def _remember_request(state: State, event: ev.Event) -> None:
    if len(state.requests) >= REQUESTS_PER_GENERATION:
        state.older_requests, state.requests = state.requests, {}
    job_id = event.job_id if isinstance(event, ev.JobSubmitted) else 0
    state.requests[request_key(event.by, event.request_id)] = job_id


def _file(state: State, job: Job) -> None:
    if job.pending or job.running:
        if job.ended_us is not None:
            job.ended_us = None
            state.jobs[job.id] = state.ended.pop(job.id)
    elif job.ended_us is None:
        job.ended_us = state.time_us
        state.ended[job.id] = state.jobs.pop(job.id)


def _epoch_started(state: State, event: ev.EpochStarted) -> None:
    cluster = state.cluster
    cluster.name, cluster.epoch = event.cluster, event.epoch
    cluster.leader_host, cluster.leader_address = event.host, event.address
    for node in state.nodes.values():
        node.away_since_us = event.time_us


def _config_applied(state: State, event: ev.ConfigApplied) -> None:
    cluster = state.cluster
    cluster.config, cluster.config_source, cluster.configured = event.config, event.source, True


def _node_joined(state: State, event: ev.NodeJoined) -> None:
    node = Node(event.node, event.hardware, event.agent_id, event.spool_id)
    if known := state.nodes.get(event.node):
        node.used, node.drained_for = known.used, known.drained_for
    state.nodes[event.node] = node


def _drained_or_resumed(state: State, event: ev.NodesDrained | ev.NodesResumed) -> None:
    for name in event.nodes:
        state.nodes[name].drained_for = event.reason if isinstance(event, ev.NodesDrained) else None


def _nodes_removed(state: State, event: ev.NodesRemoved) -> None:
    for name in event.nodes:
        del state.nodes[name]


def _node_left(state: State, event: ev.NodeLeft) -> None:
    state.nodes[event.node].away_since_us = event.time_us


def _reservation_created(state: State, event: ev.ReservationCreated) -> None:
    state.cluster.reservations[event.reservation.name] = event.reservation


def _reservation_deleted(state: State, event: ev.ReservationDeleted) -> None:
    del state.cluster.reservations[event.name]


def _retired(state: State, event: ev.JobsRetired) -> None:
    for job_id in event.job_ids:
        job = state.ended.pop(job_id)
        state.retired_until_us = max(state.retired_until_us, job.last_started_us)


def _submitted(state: State, event: ev.JobSubmitted) -> None:
    spec = event.spec
    size = parse_indices(spec.array).size
    tasks = (0, size) if size > 1 else _ONLY_TASK
    eligible_us = max(event.time_us, spec.begin_us or 0)
    job = Job(event.job_id, event.user, spec, size, event.time_us, eligible_us, tasks, events=1)
    if spec.hold:
        job.held = tasks
    if spec.array:
        state.arrays.append((job.id, spec.array))
    _set_conditions(job, event.conditions)
    state.jobs[job.id] = job
    state.next_job_id = job.id + size


def _set_conditions(job: Job, conditions: tuple[Condition, ...]) -> None:
    job.terms = {each.text: Term(each, job.pending) for each in conditions} or None
    job.blocked = job.pending if conditions else ()
    job.doomed = ()


def _updated(state: State, job: Job, event: ev.JobUpdated) -> None:
    if event.spec.begin_us != job.spec.begin_us:
        job.eligible_us = max(event.time_us, event.spec.begin_us or 0)
    job.spec = event.spec
    if event.conditions is not None:
        _set_conditions(job, event.conditions)


def _held(state: State, job: Job, event: ev.JobHeld) -> None:
    job.held = ranges.union(job.held, event.tasks)


def _released(state: State, job: Job, event: ev.JobReleased) -> None:
    job.held = ranges.subtract(job.held, event.tasks)


def _dependency_settled(state: State, job: Job, event: ev.DependencySettled) -> None:
    assert job.terms is not None
    term = job.terms[event.condition]
    term.open = ranges.subtract(term.open, event.tasks)
    if not event.met:
        term.failed = ranges.union(term.failed, event.tasks)
    if not term.open and not term.failed:
        del job.terms[event.condition]

    # One met term decides `?`, and one failed term decides `,`. Otherwise all must agree.
    decided = ranges.intersect(event.tasks, job.blocked)
    if event.met != job.needs_any_term:
        for other in reversed(job.terms.values()):  # Terms settle from the front.
            if event.met:
                decided = ranges.subtract(ranges.subtract(decided, other.open), other.failed)
            else:
                decided = ranges.subtract(decided, other.open)
            if not decided:
                break
    if event.met:
        job.blocked = ranges.subtract(job.blocked, decided)
    else:
        job.doomed = ranges.union(job.doomed, decided)
    if not job.blocked:
        job.terms = None


def _stopped(state: State, job: Job, event: ev.JobStopped) -> None:
    _stop_runs(state, job, event.tasks, event.state)
    if tasks := ranges.intersect(event.tasks, job.pending):
        job.pending = ranges.subtract(job.pending, tasks)
        job.held = ranges.subtract(job.held, tasks)
        job.drops += (Drop(tasks, event.state, event.time_us, event.reason),)
        job.last_started_us = event.time_us  # For `after`, a cancellation counts as a start.
        _mark_failed(state, job, tasks, True)


def _requeued(state: State, job: Job, event: ev.JobRequeued) -> None:
    _stop_runs(state, job, event.tasks, JobState.REQUEUED)
    job.expedited = event.expedite
    tasks = ranges.subtract(event.tasks, job.unfinished)
    for task in ranges.members(ranges.subtract(tasks, job.dropped)):
        _count_restart(job, task)
    for drop in job.drops:
        drop.tasks = ranges.subtract(drop.tasks, tasks)
    job.drops = tuple(drop for drop in job.drops if drop.tasks)
    job.pending = ranges.union(job.pending, tasks)
    _mark_failed(state, job, tasks, False)


def _stop_runs(state: State, job: Job, tasks: Ranges, stop_as: JobState) -> None:
    for run in state.runs_of(job, tasks):
        run.state, run.stop_as = JobState.COMPLETING, stop_as
        run.stopped_us = run.stopped_us or state.time_us


def _mark_failed(state: State, job: Job, tasks: Ranges, failed: bool) -> None:
    for start, stop in ranges.runs(tasks):
        ranges.assign(state.failures, job.id + start, job.id + stop, failed)


def _count_restart(job: Job, task: int) -> None:
    job.restarts = job.restarts or {}
    job.restarts[task] = job.restarts.get(task, 0) + 1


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
    )
    _charge(state, run, 1)
    return run


def _started(state: State, job: Job, event: ev.JobStarted) -> Run:
    run = state.runs[job.id + event.task]
    run.started_us, run.stdout, run.stderr = event.started_us, event.stdout, event.stderr
    job.last_started_us = max(job.last_started_us, event.started_us)
    return run


def _attempt_ended(state: State, job: Job, event: ev.AttemptEnded) -> Run:
    run = state.runs.pop(job.id + event.task)
    run.state, run.ended_us, run.error = event.state, event.ended_us, event.error
    run.exit_code, run.signal = event.exit_code, event.signal
    task = (event.task, event.task + 1)
    job.running = ranges.subtract(job.running, task)
    if isinstance(event, ev.JobInterrupted):
        job.pending = ranges.union(job.pending, task)
        _count_restart(job, event.task)
        if event.held:
            job.held = ranges.union(job.held, task)
    elif event.state is not JobState.COMPLETED:
        _mark_failed(state, job, task, True)
    _charge(state, run, -1)
    if run.started_us is not None:
        _record_usage(state, job, run, (event.ended_us - run.started_us) // SECOND_US)
    return run


def _charge(state: State, run: Run, sign: int) -> None:
    for share in run.shares:
        _add(state.nodes[share.node].used, share.resources, sign)
    if run.licenses:
        _add(state.licenses_used, run.licenses, sign)


def _add(totals: dict[str, int], amounts: Mapping[str, int], sign: int) -> None:
    for name, amount in amounts.items():
        if total := totals.get(name, 0) + sign * amount:
            totals[name] = total
        else:
            del totals[name]


def _record_usage(state: State, job: Job, run: Run, seconds: int) -> None:
    key = owner_key(job.spec.account, job.user)
    usage = state.usage.get(key)
    if usage is None:
        usage = state.usage[key] = Usage(job.spec.account, job.user)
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


_CLUSTER_FOLDS: dict[type, Callable[[State, Any], None]] = {
    ev.EpochStarted: _epoch_started,
    ev.ConfigApplied: _config_applied,
    ev.NodeJoined: _node_joined,
    ev.NodeLeft: _node_left,
    ev.NodesDrained: _drained_or_resumed,
    ev.NodesResumed: _drained_or_resumed,
    ev.NodesRemoved: _nodes_removed,
    ev.ReservationCreated: _reservation_created,
    ev.ReservationDeleted: _reservation_deleted,
    ev.JobsRetired: _retired,
}

_JOB_FOLDS: dict[type, Callable[[State, Job, Any], Run | None]] = {
    ev.JobUpdated: _updated,
    ev.JobHeld: _held,
    ev.JobReleased: _released,
    ev.DependencySettled: _dependency_settled,
    ev.JobStopped: _stopped,
    ev.JobRequeued: _requeued,
    ev.JobAllocated: _allocated,
    ev.JobStarted: _started,
    ev.JobCompleted: _attempt_ended,
    ev.JobInterrupted: _attempt_ended,
}
