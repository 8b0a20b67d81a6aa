"""The job objects that users see. Tasks that have not run share one for each reason."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rota.engine.outlook.why import pending_reason
from rota.engine.syntax import hostlist
from rota.events.model import CPUS, GPU, MEMORY, SECOND_US, JobState, Ranges
from rota.projections import ranges
from rota.projections.state import Job, Run

_END_REASONS = {
    JobState.TIMEOUT: "TimeLimit",
    JobState.NODE_FAIL: "NodeDown",
    JobState.OUT_OF_MEMORY: "OutOfMemory",
    JobState.PREEMPTED: "Preempted",
}
_SUSPENSION_REASONS = {"preemption": "Preempted", "time_slice": "TimeSlice", "calendar": "Calendar"}
# An array as a whole is in the first of these states that any of its tasks is in.
_SUMMARY_ORDER = (
    JobState.RUNNING,
    JobState.SUSPENDED,
    JobState.CONFIGURING,
    JobState.COMPLETING,
    JobState.PENDING,
)


class JobObject(Struct, gc=False):
    id: str
    name: str
    user: str
    account: str
    partition: str
    qos: str
    state: JobState
    submitted: datetime | None
    tasks: int = 1
    reason: str | None = None
    error: str | None = None
    exit_code: int | None = None
    """128 plus the signal, if one killed the script. None until it ends, or if it never ran."""
    signal: int | None = None
    attempt: int | None = None
    nodes: str | None = None
    first_node: str | None = None
    cpus: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    reservation: str | None = None
    time_limit_s: int | None = None
    expected_start: datetime | None = None
    started: datetime | None = None
    ended: datetime | None = None
    suspended_s: int | None = None
    """Since it started."""
    cpu_time_s: float | None = None
    peak_memory_mib: int | None = None
    stdout: str | None = None
    stderr: str | None = None


def moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else datetime.fromtimestamp(time_us / SECOND_US, UTC)


def tasks_that_ran(job: Job, tasks: Ranges) -> Ranges:
    return ranges.subtract(ranges.subtract(tasks, job.pending), job.dropped)


def pending_parts(job: Job, pending: Ranges) -> list[Ranges]:
    """Split by why they wait. The last part is the nearest to starting, and speaks for them all."""
    if not (job.held or job.blocked):
        return [pending] if pending else []
    parts = []
    for subset in filter(None, (job.doomed, job.held, job.blocked)):
        parts.append(ranges.intersect(pending, subset))
        pending = ranges.subtract(pending, subset)
    return list(filter(None, [*parts, pending]))


def objects_of(
    job: Job, tasks: Ranges, runs: Iterable[Run], now_us: int, reason_of: Callable[[Job], str]
) -> Iterator[JobObject]:
    yield from (_of_run(job, run, now_us) for run in sorted(runs, key=lambda run: run.task))
    for part in pending_parts(job, ranges.intersect(job.pending, tasks)):
        found = _of_tasks(job, part, JobState.PENDING)
        if job.spec.throttle and found.tasks > 1:
            found.id = f"{found.id[:-1]}%{job.spec.throttle}]"
        found.reason = pending_reason(job, part[0], now_us) or reason_of(job)
        yield found
    for drop in job.drops:
        if part := ranges.intersect(drop.tasks, tasks):
            found = _of_tasks(job, part, drop.state)
            found.reason, found.ended = drop.reason, moment(drop.time_us)
            found.exit_code = 1 if drop.state is JobState.DEADLINE else None
            yield found


def summary(job: Job, tasks: Ranges, parts: list[JobObject]) -> JobObject:
    """One object for several tasks. An array is COMPLETED only if all of it is."""
    if len(parts) == 1 and parts[0].tasks == 1:
        return parts[0]
    by_state = {part.state: part for part in parts}
    unsuccessful = (state for state in by_state if state is not JobState.COMPLETED)
    state = next((each for each in _SUMMARY_ORDER if each in by_state), None)
    typical = by_state[state or min(unsuccessful, default=JobState.COMPLETED, key=_cancelled_last)]
    whole = _of_tasks(job, tasks, typical.state)
    return replace(
        whole,
        id=str(job.id) if tasks == (0, job.size) else whole.id,
        reason=typical.reason,
        error=typical.error,
        exit_code=None if state else _extreme(max, (part.exit_code for part in parts)),
        signal=None if state else _extreme(max, (part.signal for part in parts)),
        started=_extreme(min, (part.started for part in parts)),
        ended=None if state else _extreme(max, (part.ended for part in parts)),
        cpu_time_s=None if state else sum(part.cpu_time_s or 0 for part in parts),
        peak_memory_mib=_extreme(max, (part.peak_memory_mib for part in parts)),
    )


def count_states(parts: list[JobObject]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for part in parts:
        counts[part.state.value] += part.tasks
    return counts


def _cancelled_last(state: JobState) -> tuple[bool, str]:
    return state is JobState.CANCELLED, state


def _extreme(pick: Any, values: Iterable[Any]) -> Any:
    return pick((value for value in values if value is not None), default=None)


def _of_tasks(job: Job, tasks: Ranges, state: JobState) -> JobObject:
    spec = job.spec
    return JobObject(
        job.label(tasks),
        spec.name,
        job.user,
        spec.account,
        ",".join(spec.partitions),
        ",".join(spec.qos),
        state,
        moment(job.submitted_us),
        ranges.size(tasks),
        reservation=spec.reservations[0] if spec.reservations else None,
        time_limit_s=spec.time_limit_s or None,
    )


def _of_run(job: Job, run: Run, now_us: int) -> JobObject:
    has_ended = run.ended_us is not None
    reason = _END_REASONS.get(run.state)
    if run.state is JobState.FAILED:
        reason = (
            "JobLaunchFailure" if run.error else "RaisedSignal" if run.signal else "NonZeroExitCode"
        )
    elif run.suspension:
        reason = _SUSPENSION_REASONS[run.suspension.cause]
    elif run.preemption and not has_ended:
        reason = "Preempted"
    exit_code = 128 + run.signal if run.signal else run.exit_code
    return JobObject(
        run.label,
        job.spec.name,
        job.user,
        job.spec.account,
        run.partition,
        run.qos,
        run.state,
        moment(job.submitted_us),
        reason=reason,
        error=run.error or (run.outcome and run.outcome.error) or None,
        exit_code=exit_code if has_ended and (run.started_us or exit_code) else None,
        signal=run.signal if has_ended else None,
        attempt=run.attempt,
        nodes=hostlist.compress(share.node for share in run.shares),
        first_node=run.shares[0].node,
        cpus=run.total(CPUS),
        memory_mib=run.total(MEMORY),
        gpus=run.total(GPU),
        reservation=run.reservation or None,
        time_limit_s=run.time_limit_s,
        started=moment(run.started_us),
        ended=moment(run.ended_us),
        suspended_s=run.paused_us(now_us) // SECOND_US or None,
        cpu_time_s=run.cpu_us / SECOND_US if has_ended else None,
        peak_memory_mib=run.peak_memory_mib or None,
        stdout=run.stdout or None,
        stderr=run.stderr or None,
    )
