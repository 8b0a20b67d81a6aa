"""Every obstacle in a pending job's way, and when it is expected to start."""

import operator
from collections.abc import Iterator
from functools import reduce

from msgspec import Struct

from rota.engine.outlook.forecast import Outlook, waiting_reason
from rota.engine.outlook.obstacles import clock, in_the_way, obstacles_to
from rota.engine.scheduler import wording
from rota.engine.scheduler.candidates import Ask, Candidate
from rota.engine.scheduler.cycle import Cycle, Slot, Start
from rota.engine.scheduler.placement import nodes_of
from rota.engine.scheduler.queue import Entry, options_of
from rota.engine.syntax import hostlist
from rota.events.model import Condition, Ranges
from rota.projections import ranges
from rota.projections.state import Job


class Explanation(Struct):
    reason: str = ""
    needs: str = ""
    obstacles: list[str] = []
    in_the_way: list[str] = []
    """Running jobs that must end first, then waiting ones that get the same nodes first."""
    position: int | None = None
    """From 1, among the jobs that want any of the same nodes."""
    expected_start_us: int | None = None
    expected_nodes: str = ""


def pending_reason(job: Job, task: int, now_us: int) -> str | None:
    """Why it is not in line, if it is not."""
    return "RetryBackoff" if task in (job.retry_at_us or ()) else waiting_reason(job, task, now_us)


def explain(outlook: Outlook, job: Job, tasks: Ranges) -> Explanation:
    """For these pending tasks, which share their obstacles."""
    reason = pending_reason(job, tasks[0], outlook.now_us)
    found = Explanation(reason or outlook.reasons().get(job.id, "Priority"))
    found.obstacles += _before_the_queue(outlook, job, tasks)
    options = options_of(outlook.scheduler.indexes.catalogue, Ask.of_job(job))
    found.obstacles += [obstacle.text for obstacle in options.obstacles]
    plain = [candidate for candidate in options.candidates if not candidate.preferred]
    if plain:
        found.needs = wording.need(plain[0].shape)
        tasks_ahead = ranges.size(ranges.window(job.ready, 0, tasks[0])) if tasks[0] else 0
        is_in_line = ranges.contains(job.ready, tasks[0])
        if reason:  # Find what else it would meet, were it let into the queue.
            job.held = job.blocked = ()
            job.eligible_us = max(job.eligible_us, outlook.now_us)
            outlook.scheduler.review(job, job.eligible_us)
        _in_the_queue(outlook, job, plain, tasks_ahead if is_in_line else None, found)
    return found


def _before_the_queue(outlook: Outlook, job: Job, tasks: Ranges) -> Iterator[str]:
    if at_us := (job.retry_at_us or {}).get(tasks[0]):
        count = f"{job.retries_of(tasks[0])} of {job.spec.retries}"
        yield f"it failed, and retry {count} is due at {clock(at_us)}; `rota release` hurries it"
    elif held := ranges.intersect(tasks, job.held):
        label = job.id if held == job.held == job.pending else job.label(held)
        whose = "an operator's " * bool(ranges.intersect(held, job.locked))
        yield f"it is held; {whose}`rota release {label}` lets it go"
    blocked = ranges.intersect(tasks, job.blocked)
    terms = (job.terms or {}).values()
    joiner = "one of " if job.needs_any_term and len(terms) > 1 else ""
    if failed := [t.condition.text for t in terms if ranges.intersect(blocked, t.failed)]:
        yield f"its dependency {wording.listing(failed)} can never be met"
    if open_terms := [t for t in terms if ranges.intersect(blocked, t.open)]:
        described = (t.condition.text + _target(outlook, job, t.condition) for t in open_terms)
        yield f"it waits for {joiner}{wording.listing(described)}"
    if job.eligible_us > outlook.now_us:
        yield f"it may not begin before {clock(job.eligible_us)}"


def _target(outlook: Outlook, job: Job, condition: Condition) -> str:
    if condition.source:
        return f" (from {condition.source})" if condition.kind == "signal" else ""
    jobs, target_id = outlook.state.jobs, condition.job_id
    if not target_id:
        namesakes = [
            str(other.id)
            for other in jobs.values()
            if (other.user, other.spec.name) == (job.user, job.spec.name)
            and (other.id < job.id or other.running)
        ]
        return f" (the same name as {wording.listing(namesakes)})" if namesakes else ""
    if target_id not in jobs:
        return ""
    return " (running)" if jobs[target_id].running else " (pending)"


def _in_the_queue(
    outlook: Outlook,
    job: Job,
    candidates: list[Candidate],
    tasks_ahead: int | None,
    found: Explanation,
) -> None:
    """`tasks_ahead` counts its array's ready tasks before it. None: it is not in line at all."""
    cycle = outlook.scheduler.begin(outlook.now_us)
    wanted = reduce(operator.or_, (candidate.nodes for candidate in candidates))
    ahead: set[int] = set()
    slots: list[Slot] = []
    remaining = len(candidates)
    for entry, turn_us in outlook.plan(cycle):
        if entry.job is not job:
            ahead.update([entry.job.id] if entry.candidate.nodes & wanted else ())
        elif not entry.candidate.preferred:
            prefix = f"{_label(entry.candidate)}: " if len(candidates) > 1 else ""
            start = cycle.fit(entry) if tasks_ahead == 0 and cycle.preemption.is_on else None
            if start and start.victims:
                found.position = found.position or len(ahead) + 1
                _expect_to_preempt(cycle, start, found)
                return
            found.obstacles += [prefix + text for text in obstacles_to(cycle, entry)]
            if tasks_ahead is not None:
                found.position = found.position or len(ahead) + 1
                from_us = max(job.eligible_us, turn_us)
                slots += _slot_after(cycle, entry, tasks_ahead, from_us)
            if not (remaining := remaining - 1):
                break
    if tasks_ahead is None:
        return
    if tasks_ahead:
        throttle = f", {job.spec.throttle} at a time" * bool(job.spec.throttle)
        found.obstacles.append(
            f"it comes after {wording.count(tasks_ahead, 'task')} of its array{throttle}"
        )
    if found.position is None:
        found.obstacles.append("it is behind more jobs than a plan holds")
    elif ahead and not found.obstacles:
        found.obstacles.append("there is room, but the policy starts the jobs ahead of it first")
    if slots:
        _expect(outlook, cycle, min(slots, key=lambda slot: slot.start_us), found)
    elif job.spec.deadline_us:
        last_chance = clock(candidates[0].latest_start_us)
        found.obstacles.append(
            f"no start is foreseen by {last_chance}; it would then end as DEADLINE"
        )


def _slot_after(cycle: Cycle, entry: Entry, tasks_ahead: int, from_us: int) -> list[Slot]:
    for _ in range(tasks_ahead):
        if not (slot := cycle.next_slot(entry, from_us)):
            return []
        cycle.book(slot)
    return list(filter(None, [cycle.next_slot(entry, from_us)]))


def _expect(outlook: Outlook, cycle: Cycle, slot: Slot, found: Explanation) -> None:
    found.in_the_way = in_the_way(cycle, slot)
    found.expected_nodes = hostlist.compress(cycle.site.names(nodes_of(slot.parts)))
    if outlook.is_foreseeable(slot):
        found.expected_start_us = slot.start_us
    else:
        found.obstacles.append("its start cannot be foreseen: jobs in its way have no time limit")


def _expect_to_preempt(cycle: Cycle, start: Start, found: Explanation) -> None:
    found.in_the_way = [victim.run.label for victim in start.victims]
    found.expected_nodes = hostlist.compress(cycle.site.names(nodes_of(start.parts)))
    found.expected_start_us = cycle.crowding.handover_us(start.victims)
    ending = [each.run.label for each in start.victims if each.worth or each.run.preemption]
    found.obstacles.append(
        f"it preempts {'job' if len(ending) == 1 else 'jobs'} {wording.listing(ending)}"
        if ending
        else "it waits for jobs that are already ending"
    )


def _label(candidate: Candidate) -> str:
    label = f"partition {candidate.partition.name}"
    label += f", QOS {candidate.qos.name}" if len(candidate.ask.qos) > 1 else ""
    return label + (f", reservation {candidate.reservation.name}" if candidate.reservation else "")
