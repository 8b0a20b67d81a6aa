"""What agents' reports mean, and what becomes of the attempts that a node has lost."""

from collections.abc import Iterable, Iterator

from rota.engine.agent.protocol import Exited, Key, Started
from rota.events import types as ev
from rota.events.model import JobState
from rota.projections.state import Run, State

MAX_AUTOMATIC_REQUEUES = 5


def key_of(run: Run) -> Key:
    return run.job_id, run.task, run.attempt


def run_for(state: State, node: str, key: Key) -> Run | None:
    """None for an attempt that is over, superseded, or not this node's."""
    run = state.runs.get(key[0] + key[1])
    return run if run and key_of(run) == key and run.shares[0].node == node else None


def started(run: Run, report: Started, now_us: int) -> ev.Event:
    at_us = max(min(report.at_us, now_us), run.allocated_us)  # The node's clock may be wrong.
    return ev.JobStarted(
        run.job_id, run.task, run.index, run.attempt, at_us, report.stdout, report.stderr
    )


def exited(state: State, run: Run, report: Exited, now_us: int) -> ev.Event:
    at_us = max(min(report.at_us, now_us), run.started_us or run.allocated_us)
    if report.lost:
        return lost(state, run, at_us, report.error)
    if run.stop_as and (run.stop_as is JobState.REQUEUED or report.stopped):
        outcome = run.stop_as
    elif report.timed_out:
        outcome = JobState.TIMEOUT
    else:
        outcome = JobState.FAILED if report.exit_code or report.signal else JobState.COMPLETED
    kind = ev.JobInterrupted if outcome is JobState.REQUEUED else ev.JobCompleted
    attempt = (run.job_id, run.task, run.index, run.attempt)
    return kind(*attempt, outcome, at_us, report.exit_code, report.signal, report.error)


def lost(state: State, run: Run, at_us: int, error: str) -> ev.Event:
    """The attempt is gone, and nobody knows how it went."""
    attempt = (run.job_id, run.task, run.index, run.attempt)
    if run.stop_as is JobState.REQUEUED:
        return ev.JobInterrupted(*attempt, run.stop_as, at_us, error=error)
    if run.stop_as or not state.jobs[run.job_id].spec.requeue:
        return ev.JobCompleted(*attempt, run.stop_as or JobState.NODE_FAIL, at_us, 1, error=error)
    held = run.attempt > MAX_AUTOMATIC_REQUEUES
    return ev.JobInterrupted(*attempt, JobState.NODE_FAIL, at_us, error=error, held=held)


def abandon(
    state: State, node: str, runs: Iterable[Run], now_us: int, error: str
) -> Iterator[ev.Event]:
    """These runs have lost this node. Where the script is on another, it has to be stopped."""
    for run in runs:
        if run.shares[0].node == node:
            yield lost(state, run, now_us, error)
        else:
            yield from evict(state, run, error)


def evict(state: State, run: Run, error: str) -> list[ev.Event]:
    task = (run.task, run.task + 1)
    if run.stop_as:
        return []
    if state.jobs[run.job_id].spec.requeue:
        return [ev.JobRequeued(run.job_id, task)]
    return [ev.JobStopped(run.job_id, task, JobState.NODE_FAIL, error)]
