"""Every obstacle in a pending job's way, found with the scheduler's own tests."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from rota.engine.outlook.forecast import Outlook, barriers_to, waiting_reason
from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.candidates import Ask, Candidate
from rota.engine.scheduler.cycle import Cycle, Slot, Start
from rota.engine.scheduler.placement import nodes_of, place
from rota.engine.scheduler.queue import Entry, options_of
from rota.engine.scheduler.site import POOL_FIELD
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist
from rota.events.model import CPUS, GPU, MEMORY, SECOND_US, Ranges
from rota.projections import ranges
from rota.projections.state import Job

_RESOURCE_WORDS = {CPUS: "CPUs", MEMORY: "memory", GPU: "GPUs"}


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


def explain(outlook: Outlook, job: Job, tasks: Ranges) -> Explanation:
    """For these pending tasks, which share their obstacles."""
    reason = waiting_reason(job, tasks[0], outlook.now_us)
    found = Explanation(reason or outlook.reasons().get(job.id, "Priority"))
    found.obstacles += _before_the_queue(outlook, job, tasks)
    options = options_of(outlook.scheduler.indexes.catalogue, Ask.of(job.user, job.spec))
    found.obstacles += [obstacle.text for obstacle in options.obstacles]
    plain = [candidate for candidate in options.candidates if not candidate.preferred]
    if plain:
        found.needs = wording.need(plain[0].shape)
        is_foreseeable = reason in (None, "BeginTime")
        if reason:  # Find what else it would meet, were it let into the queue.
            job.held = job.blocked = ()
            job.eligible_us = max(job.eligible_us, outlook.now_us)
            outlook.scheduler.review(job, job.eligible_us)
        _in_the_queue(outlook, job, plain, is_foreseeable, found)
    return found


def _before_the_queue(outlook: Outlook, job: Job, tasks: Ranges) -> Iterator[str]:
    if ranges.intersect(tasks, job.held):
        yield f"it is held; `rota release {job.id}` lets it go"
    blocked = ranges.intersect(tasks, job.blocked)
    terms = (job.terms or {}).values()
    joiner = "one of " if job.needs_any_term and len(terms) > 1 else ""
    if failed := [t.condition.text for t in terms if ranges.intersect(blocked, t.failed)]:
        yield f"its dependency {wording.listing(failed)} can never be met"
    if open_terms := [t for t in terms if ranges.intersect(blocked, t.open)]:
        described = (
            t.condition.text + _target(outlook, job, t.condition.job_id) for t in open_terms
        )
        yield f"it waits for {joiner}{wording.listing(described)}"
    if job.eligible_us > outlook.now_us:
        yield f"it may not begin before {_clock(job.eligible_us)}"


def _target(outlook: Outlook, job: Job, target_id: int) -> str:
    jobs = outlook.state.jobs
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
    is_foreseeable: bool,
    found: Explanation,
) -> None:
    cycle = outlook.scheduler.begin(outlook.now_us)
    wanted = 0
    for candidate in candidates:
        wanted |= candidate.nodes
    ahead: set[int] = set()
    slots: list[Slot] = []
    remaining = len(candidates)
    for entry, turn_us in outlook.plan(cycle):
        if entry.job is not job:
            ahead.update([entry.job.id] if entry.candidate.nodes & wanted else ())
        elif not entry.candidate.preferred:
            found.position = found.position or len(ahead) + 1
            prefix = f"{_label(entry.candidate)}: " if len(candidates) > 1 else ""
            found.obstacles += [prefix + text for text in _obstacles(cycle, entry)]
            if is_foreseeable and not barriers_to(cycle, entry):
                from_us = max(job.eligible_us, turn_us)
                slots += filter(None, [cycle.earliest(entry, from_us)])
            if not (remaining := remaining - 1):
                break
    if found.position is None:
        found.obstacles.append("it is behind more jobs of its own kind than a plan holds")
    elif ahead and not found.obstacles:
        found.obstacles.append("there is room, but the policy starts the jobs ahead of it first")
    if slots:
        best = min(slots, key=lambda slot: slot.start_us)
        found.in_the_way = _in_the_way(cycle, best)
        found.expected_nodes = hostlist.compress(cycle.site.names(nodes_of(best.parts)))
        if outlook.is_foreseeable(best):
            found.expected_start_us = best.start_us
        else:
            found.obstacles.append(
                "its start cannot be foreseen: jobs in its way have no time limit"
            )


def _label(candidate: Candidate) -> str:
    label = f"partition {candidate.partition.name}"
    label += f", QOS {candidate.qos.name}" if len(candidate.ask.qos) > 1 else ""
    return label + (f", reservation {candidate.reservation.name}" if candidate.reservation else "")


def _obstacles(cycle: Cycle, entry: Entry) -> Iterator[str]:
    candidate, shape = entry.candidate, entry.candidate.shape
    yield from (barrier.text for barrier in barriers_to(cycle, entry))
    if completing := cycle.paused_by(candidate):
        labels = wording.listing(run.label for run in completing)
        yield f"starts are paused while job {labels} completes"
    duration_us = candidate.shortest_us(cycle.now_us)
    room_on = cycle.room_for(duration_us)
    for (name, count), (pool, need) in zip(shape.licenses.items(), shape.pool_needs, strict=True):
        if not cycle.site.space.fits(room_on(pool), need):
            free = cycle.site.space.amount(cycle.capacity.free[pool], POOL_FIELD)
            promised = ", but promised to jobs ahead of it" if free >= count else ""
            total = cycle.site.config.licenses[name]
            yield f"{free} of {total} {name} licences are free{promised}"

    usable = cycle.capacity.up & cycle.open_to(candidate, duration_us)
    idle_pools = {pool: cycle.site.capacity[pool] for pool, _ in shape.pool_needs}
    parts = place(shape, usable, lambda node: idle_pools.get(node) or room_on(node))
    if not parts or cycle.gates.barred_nodes(Start(entry, parts, None), cycle):
        yield from _node_obstacles(cycle, entry, duration_us)


def _node_obstacles(cycle: Cycle, entry: Entry, duration_us: int) -> Iterator[str]:
    candidate, own = entry.candidate, entry.candidate.reservation
    nodes = cycle.site.partition_nodes[candidate.partition.name]
    yield from wording.unsuitable_nodes(candidate.shape, nodes)
    if away := candidate.nodes & ~cycle.capacity.up:
        yield wording.nodes_that(away, "is away", "are away") + _names(cycle, away)
    nodes = candidate.nodes & cycle.capacity.up
    closed = nodes & ~cycle.open_to(candidate, duration_us)
    window = own and not own.flex and next_window(own, cycle.now_us + duration_us - 1)
    if own and window is None:
        yield f"reservation {own.name} ends too soon for it"
    elif own and window and window.start_us > cycle.now_us:
        yield f"reservation {own.name} opens at {_clock(window.start_us)}"
    for rival in cycle.calendar.rivals(own, closed):
        window = next_window(rival, cycle.now_us)
        if window and window.start_us < cycle.now_us + duration_us:
            spell = f"reserved by {rival.name} from {' to '.join(map(_clock, window))}"
            yield wording.nodes_that(
                closed & cycle.calendar.nodes[rival.name], f"is {spell}", f"are {spell}"
            )
    yield from _census(cycle, entry, nodes & ~closed, duration_us)


def _census(cycle: Cycle, entry: Entry, nodes: int, duration_us: int) -> Iterator[str]:
    shape, space = entry.candidate.shape, cycle.site.space
    room_on = cycle.room_for(duration_us)
    full = promised = usable = units = 0
    lacking: Counter[str] = Counter()
    refusals: dict[str, int] = {}
    for node in members(nodes):
        free = cycle.capacity.free[node]
        if not shape.units_in(node, free):
            full |= 1 << node
            lacking.update(space.unpack(space.minus(shape.least_need, free)).keys())
        elif not (count := shape.units_in(node, room_on(node))):
            promised |= 1 << node
        elif objections := cycle.gates.barring_node(entry, node, shape.least_need, cycle):
            refusals[objections[0]] = refusals.get(objections[0], 0) | 1 << node
        else:
            usable |= 1 << node
            units += count
    if full:
        shortages = [
            _RESOURCE_WORDS.get(name, name) + (f" on {count}" if count < full.bit_count() else "")
            for name, count in lacking.most_common()
        ]
        detail = f"short of {wording.listing(shortages)}" if shortages else "in use"
        yield f"{wording.nodes_that(full, 'is full', 'are full')}{_names(cycle, full)}: {detail}"
    if promised:
        before = "promised to a job ahead of it before it would end"
        yield wording.nodes_that(
            promised, f"has room that is {before}", f"have room that is {before}"
        )
    for text, refused in refusals.items():
        yield wording.nodes_that(refused, "is refused by ", "are refused by ") + text
    if usable and (units < shape.layout.units or usable.bit_count() < shape.layout.min_nodes):
        room = f"room now, for {wording.count(units * shape.layout.tasks_per_unit, 'task')}"
        yield "only " + wording.nodes_that(usable, f"has {room}", f"have {room}")


def _in_the_way(cycle: Cycle, slot: Slot) -> list[str]:
    places = [part.node for part in slot.parts] + [
        pool for pool, _ in slot.entry.candidate.shape.pool_needs
    ]
    capacity, nodes = cycle.capacity, nodes_of(slot.parts)
    running = {run.task_id: run for each in places for run, _ in capacity.runs_on[each].values()}
    labels = [
        run.label
        for _, run in sorted(running.items())
        if capacity.expected_end_us(run) <= slot.start_us
    ]
    labels += [
        str(other.entry.job.id)
        for other in cycle.slots
        if other.start_us < slot.start_us
        and nodes_of(other.parts) & nodes
        and other.entry.job is not slot.entry.job
    ]
    return list(dict.fromkeys(labels))


def _names(cycle: Cycle, nodes: int) -> str:
    names = hostlist.compress(cycle.site.names(nodes))
    return f" ({names})" if len(names) <= 60 else ""


def _clock(time_us: int) -> str:
    return datetime.fromtimestamp(time_us // SECOND_US).isoformat()
