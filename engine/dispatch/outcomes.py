"""How an attempt went, and whether its task runs again."""

from rota.engine.agent.protocol import Exited
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState, Outcome
from rota.projections.state import Job, Run, State

MAX_AUTOMATIC_REQUEUES = 5
MAX_BACKOFF_S = 3600

_RETRIED = (JobState.FAILED, JobState.TIMEOUT, JobState.OUT_OF_MEMORY, JobState.NODE_FAIL)


def judge(state: State, run: Run, node: str, fact: Exited, at_us: int) -> Outcome | None:
    """None if the report decides nothing: another node's part ending as it was told to."""
    if fact.lost:
        return setback(state, run, JobState.NODE_FAIL, at_us, fact.error)
    if fact.prolog_failed:
        holds = state.cluster.config.scripts.hold_on_prolog_failure
        return setback(state, run, JobState.FAILED, at_us, fact.error, holds)
    if node != run.shares[0].node and not (fact.out_of_memory or fact.error):
        return None
    if run.stop_as and (run.stop_as is JobState.REQUEUED or run.preemption or fact.stopped):
        ending = run.stop_as
    elif fact.out_of_memory:
        ending = JobState.OUT_OF_MEMORY
    elif fact.timed_out:
        ending = JobState.TIMEOUT
    elif fact.stopped:  # By the node itself, when an interactive job's command went away.
        ending = JobState.CANCELLED
    else:
        ending = JobState.FAILED if fact.exit_code or fact.signal else JobState.COMPLETED
    return Outcome(ending, at_us, fact.exit_code, fact.signal, fact.error)


def setback(
    state: State, run: Run, ending: JobState, at_us: int, error: str, holds: bool = False
) -> Outcome:
    """Through no fault of the job's. `ending` is for one that may not be requeued."""
    if run.stop_as:
        return Outcome(run.stop_as, at_us, int(run.stop_as is not JobState.REQUEUED), error=error)
    job = state.jobs[run.job_id]
    if not job.spec.requeue:
        return Outcome(ending, at_us, 1, error=error)
    held = holds or run.attempt - job.retries_of(run.task) > MAX_AUTOMATIC_REQUEUES
    return Outcome(ending, at_us, error=error, again=True, held=held)


def conclusion(
    job: Job, run: Run, outcome: Outcome, cpu_us: int = 0, peak_mib: int = 0
) -> ev.Event:
    """A requeue or a cancellation may have come since the outcome was known."""
    ending, again = outcome.state, outcome.again
    if run.stop_as is JobState.REQUEUED:
        ending, again = JobState.PREEMPTED if run.preemption else run.stop_as, True
    elif run.stop_as is JobState.CANCELLED and (again or ending is JobState.REQUEUED):
        ending, again = run.stop_as, False
    used = job.retries_of(run.task)
    is_retried = used < job.spec.retries and ending in _RETRIED and not again
    is_retried &= run.stop_as is not JobState.CANCELLED
    kind = ev.JobInterrupted if again or is_retried else ev.JobCompleted
    event = kind(run.job_id, run.task, run.index, run.attempt, ending, outcome.ended_us)
    event.exit_code, event.signal, event.error = outcome.exit_code, outcome.signal, outcome.error
    event.cpu_us, event.peak_memory_mib = run.cpu_us + cpu_us, max(run.peak_memory_mib, peak_mib)
    if isinstance(event, ev.JobInterrupted):
        event.held = outcome.held
        if is_retried:
            first_s = job.spec.retry_delay_s
            pause_s = min(first_s << used, max(first_s, MAX_BACKOFF_S))
            event.retry_at_us = outcome.ended_us + pause_s * SECOND_US
    return event
