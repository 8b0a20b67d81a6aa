"""Questions about jobs."""

import time
from collections import defaultdict
from functools import cache
from typing import Any

import msgspec

from rota.engine import discovery
from rota.engine.outlook.forecast import PLANNED_REASONS, Outlook
from rota.engine.outlook.why import Explanation, explain
from rota.engine.scheduler.candidates import Ask
from rota.engine.scheduler.queue import options_of
from rota.engine.syntax import hostlist
from rota.events.model import JobState, Ranges
from rota.events.types import (
    AttemptEvent,
    Event,
    JobAllocated,
    JobPreempted,
    JobSuspended,
    TasksEvent,
)
from rota.gateway.objects import (
    JobObject,
    count_states,
    moment,
    objects_of,
    pending_parts,
    summary,
    tasks_that_ran,
)
from rota.gateway.reader import NotFound, Reader
from rota.projections import ranges
from rota.projections.rows import LIVE_TABLES, history_keys, live_state, parse_history, parse_rows
from rota.projections.state import Job, Run, State
from rota.projections.views import Table

MAX_WAITED_AT_ONCE = 1000


def _now_us() -> int:
    return time.time_ns() // 1000


def _outlook(state: State) -> Outlook:
    return Outlook(state, discovery.load, _now_us())


def list_jobs(reader: Reader, with_ended: bool, with_starts: bool) -> list[JobObject]:
    ended_tables = dict.fromkeys([Table.ENDED_JOBS, Table.ENDED_RUNS] * with_ended)
    position, rows = reader.read({**LIVE_TABLES, **ended_tables})
    state = live_state(position, rows)
    runs: defaultdict[int, list[Run]] = defaultdict(list)
    for run in (*state.runs.values(), *parse_rows(rows.get(Table.ENDED_RUNS, {}), Run)):
        runs[run.job_id].append(run)
    jobs = [*state.jobs.values(), *parse_rows(rows.get(Table.ENDED_JOBS, {}), Job)]
    outlook = _outlook(state)
    reasons = cache(outlook.reasons)
    starts_us = outlook.expected_starts() if with_starts else {}
    found = []
    for job in sorted(jobs, key=lambda job: job.id):
        tasks = (0, job.size) if with_ended else job.unfinished
        current = runs.get(job.id, [])
        if current and with_ended:  # A task that was requeued still has the row of its last run.
            ran = tasks_that_ran(job, tasks)
            current = [run for run in current if ranges.contains(ran, run.task)]
        for each in objects_of(
            job, tasks, current, outlook.now_us, lambda job: reasons().get(job.id, "Priority")
        ):
            if each.reason in PLANNED_REASONS:
                each.expected_start = moment(starts_us.get(job.id))
            found.append(each)
    return found


def _parts(reader: Reader, job: Job, tasks: Ranges, reason: str) -> list[JobObject]:
    runs = reader.runs([job.id + task for task in ranges.members(tasks_that_ran(job, tasks))])
    return list(objects_of(job, tasks, runs, _now_us(), lambda job: reason))


def ended_jobs(reader: Reader, texts: list[str]) -> list[JobObject]:
    """Up to the first that has not ended."""
    found = []
    for text in texts[:MAX_WAITED_AT_ONCE]:
        job, tasks = reader.select(text)
        if ranges.intersect(job.unfinished, tasks):
            break
        whole = summary(job, tasks, _parts(reader, job, tasks, ""))
        if whole.ended is None:  # It was requeued between the two reads.
            break
        found.append(whole)
    return found


def summed_up(reader: Reader, text: str) -> JobObject:
    job, tasks = reader.select(text)
    return summary(job, tasks, _parts(reader, job, tasks, ""))


def output_file(reader: Reader, text: str, stream: str) -> tuple[str, str, str]:
    """Its owner, node and path."""
    job, tasks = reader.select(text)
    runs = reader.runs([job.id + tasks[0]]) if ranges.size(tasks) == 1 else []
    if not runs or not getattr(runs[0], stream):
        many = "is an array; name one task" * (ranges.size(tasks) > 1)
        raise NotFound(
            f"job {text} {many or ('has no output file' if runs else 'has not started')}"
        )
    return job.user, runs[0].shares[0].node, getattr(runs[0], stream)


def _explanation(reader: Reader, job: Job, tasks: Ranges) -> tuple[Explanation, dict[str, int]]:
    """Also the factors of its priority."""
    if not ranges.intersect(job.pending, tasks):
        return Explanation(), {}
    outlook = _outlook(reader.state())
    latest = outlook.state.jobs.get(job.id)
    if latest is None or not (pending := ranges.intersect(latest.pending, tasks)):
        return Explanation("None"), {}  # It has started this very moment.
    found = explain(outlook, latest, next(reversed(pending_parts(latest, pending))))
    indexes = outlook.scheduler.indexes
    group = indexes.queue.group_of.get(job.id)
    factors = [
        indexes.queue.ranking.factors(latest, candidate, group.initial_priority if group else 0)
        for candidate in options_of(indexes.catalogue, Ask.of(job.user, latest.spec)).candidates
    ]
    return found, max(factors, key=lambda each: sum(each.values()), default={})


def show(reader: Reader, text: str, with_outlook: bool) -> dict[str, Any]:
    job, tasks = reader.select(text)
    explanation, factors = _explanation(reader, job, tasks) if with_outlook else (Explanation(), {})
    parts = _parts(reader, job, tasks, explanation.reason)
    whole = summary(job, tasks, parts)
    whole.expected_start = moment(explanation.expected_start_us)
    terms = (job.terms or {}).values()
    return msgspec.structs.asdict(whole) | {
        "eligible": None if job.blocked or job.held else moment(job.eligible_us),
        "dependency": ("?" if job.needs_any_term else ",").join(t.condition.text for t in terms),
        "priority": sum(factors.values()) if factors else None,
        "priority_factors": factors,
        "spec": job.spec,
        "steps": [
            {
                "id": f"{run.label}.{step.number}",
                "name": step.name,
                "tasks": {part.node: part.tasks for part in step.parts},
            }
            for run in reader.runs(
                [job.id + task for task in ranges.members(ranges.intersect(job.running, tasks))]
            )
            for step in (run.steps or {}).values()
        ],
        "states": count_states(parts) if job.spec.array else None,
        "parts": parts if job.spec.array else None,
    }


def why(reader: Reader, text: str) -> dict[str, Any]:
    job, tasks = reader.select(text)
    explanation, _ = _explanation(reader, job, tasks)
    pending = ranges.intersect(job.pending, tasks)
    whole = summary(
        job, pending or tasks, _parts(reader, job, pending or tasks, explanation.reason)
    )
    if whole.state is JobState.SUSPENDED:
        explanation.reason = whole.reason or ""
    return {"id": whole.id, "state": whole.state, "error": whole.error} | _described(explanation)


def _described(explanation: Explanation) -> dict[str, Any]:
    fields = msgspec.structs.asdict(explanation)
    fields["reason"] = explanation.reason or None
    return fields | {"expected_start": moment(fields.pop("expected_start_us"))}


def will_run(reader: Reader, job: Job) -> dict[str, Any]:
    """For a job that the controller has checked, but not queued."""
    state = reader.state()
    job.id, job.held = state.next_job_id, ()  # A held job is forecast as if released at once.
    state.jobs[job.id] = job
    outlook = _outlook(state)
    for event in outlook.dry_run():
        if event.job_id == job.id:
            nodes = hostlist.compress(share.node for share in event.shares)
            return _described(Explanation(expected_start_us=event.time_us, expected_nodes=nodes))
    return _described(explain(outlook, job, job.pending))


def dry_run(reader: Reader) -> list[dict[str, Any]]:
    outlook = _outlook(reader.state())
    starts = outlook.dry_run()
    actions = {JobAllocated: "start", JobPreempted: "preempt", JobSuspended: "suspend"}
    found = []
    for event in (*outlook.preempted, *starts):
        run = outlook.state.runs[event.job_id + event.task]
        found.append(
            {
                "id": run.label,
                "action": actions[type(event)],
                "partition": run.partition,
                "nodes": hostlist.compress(share.node for share in run.shares),
                "time_limit_s": run.time_limit_s,
            }
        )
    return found


def history(reader: Reader, text: str) -> list[Event]:
    job, tasks = reader.select(text)

    def concerns(event: Event) -> bool:
        if isinstance(event, AttemptEvent):
            return ranges.contains(tasks, event.task)
        return not isinstance(event, TasksEvent) or bool(ranges.intersect(event.tasks, tasks))

    _, rows = reader.read({Table.HISTORY: history_keys(job)})
    return list(filter(concerns, parse_history(rows[Table.HISTORY])))
