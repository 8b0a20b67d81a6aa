"""The fold: what each event means. It reads no clock or configuration, and cannot refuse."""

from collections.abc import Callable
from typing import Any

from rota.events import types as ev
from rota.events.model import Condition, JobState, Ranges
from rota.projections import attempt_folds, flow_folds, node_folds, producer_folds, ranges
from rota.projections.arrays import parse_indices
from rota.projections.state import (
    Drop,
    Job,
    Run,
    State,
    Term,
    request_key,
    without,
)

REQUESTS_PER_GENERATION = 50_000

_ONLY_TASK = (0, 1)  # Shared by every plain job.


def fold(state: State, event: ev.Event) -> Run | None:
    """Apply one event. For an event about an attempt, return that run, even if it has ended."""
    state.seq = event.seq
    state.time_us = event.time_us
    if event.request_id and not event.by.startswith(producer_folds.BY_PRODUCER):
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
    made_id = event.job_id if isinstance(event, ev.JobSubmitted) else 0
    if isinstance(event, ev.WorkflowAccepted):
        made_id = event.workflow_id
    state.requests[request_key(event.by, event.request_id)] = made_id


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
    cluster.name, cluster.epoch, cluster.owner = event.cluster, event.epoch, event.owner
    cluster.leader_host, cluster.leader_address = event.host, event.address
    for node in state.nodes.values():
        node.away_since_us = event.time_us


def _config_applied(state: State, event: ev.ConfigApplied) -> None:
    cluster = state.cluster
    cluster.config, cluster.config_source, cluster.configured = event.config, event.source, True
    cluster.config_version += 1


def _almanac_read(state: State, event: ev.AlmanacRead) -> None:
    state.cluster.almanac = event.almanac


def _prime_time_released(state: State, event: ev.PrimeTimeReleased) -> None:
    state.cluster.released_until_us[event.partition] = event.until_us


def _token_issued(state: State, event: ev.TokenIssued) -> None:
    state.tokens[event.token.id] = event.token


def _token_revoked(state: State, event: ev.TokenRevoked) -> None:
    del state.tokens[event.token_id]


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
    if event.workflow_id:
        job.workflow_id, job.stage = event.workflow_id, event.stage
        flow_folds.stage_submitted(state, event)


def _set_conditions(job: Job, conditions: tuple[Condition, ...]) -> None:
    job.terms = {each.text: Term(each, job.pending) for each in conditions} or None
    job.blocked = job.pending if conditions else ()
    job.doomed = ()


def _updated(state: State, job: Job, event: ev.JobUpdated) -> None:
    if event.spec.begin_us != job.spec.begin_us:
        job.eligible_us = max(event.time_us, event.spec.begin_us or 0)
    if event.spec.partitions != job.spec.partitions:
        job.routed_to = ""
    job.spec = event.spec
    if event.conditions is not None:
        _set_conditions(job, event.conditions)


def _held(state: State, job: Job, event: ev.JobHeld) -> None:
    job.hold(event.tasks, locked=event.by != job.user)


def _released(state: State, job: Job, event: ev.JobReleased) -> None:
    job.release(event.tasks)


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
        job.release(tasks)
        job.drops += (Drop(tasks, event.state, event.time_us, event.reason),)
        job.last_started_us = event.time_us  # For `after`, a cancellation counts as a start.
        state.mark_failed(job, tasks, True)


def _requeued(state: State, job: Job, event: ev.JobRequeued) -> None:
    _stop_runs(state, job, event.tasks, JobState.REQUEUED)
    job.expedited = event.expedite
    job.retried = without(job.retried, event.tasks)
    tasks = ranges.subtract(event.tasks, job.unfinished)
    for task in ranges.members(ranges.subtract(tasks, job.dropped)):
        job.count_restart(task)
    for drop in job.drops:
        drop.tasks = ranges.subtract(drop.tasks, tasks)
    job.drops = tuple(drop for drop in job.drops if drop.tasks)
    job.pending = ranges.union(job.pending, tasks)
    state.mark_failed(job, tasks, False)


def _stop_runs(state: State, job: Job, tasks: Ranges, stop_as: JobState) -> None:
    for run in state.runs_of(job, tasks):
        run.stop(stop_as, state.time_us)


_CLUSTER_FOLDS: dict[type, Callable[[State, Any], None]] = {
    ev.EpochStarted: _epoch_started,
    ev.ConfigApplied: _config_applied,
    ev.AlmanacRead: _almanac_read,
    ev.PrimeTimeReleased: _prime_time_released,
    ev.TokenIssued: _token_issued,
    ev.TokenRevoked: _token_revoked,
    **node_folds.FOLDS,
    **producer_folds.FOLDS,
    **flow_folds.FOLDS,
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
    ev.JobSignalled: lambda state, job, event: None,
    **attempt_folds.FOLDS,
}
