"""What stands between an entry and its nodes, found with the scheduler's own tests."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from rota.engine.outlook import site_rules
from rota.engine.outlook.forecast import barriers_to
from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import next_window
from rota.engine.scheduler.cpu_sets import UNCLAIMED
from rota.engine.scheduler.cycle import Cycle, Slot, Start
from rota.engine.scheduler.limits.meters import charges
from rota.engine.scheduler.placement import place
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.site import POOL_FIELD
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist
from rota.events.model import CPUS, GPU, MEMORY, SECOND_US

_RESOURCE_WORDS = {CPUS: "CPUs", MEMORY: "memory", GPU: "GPUs"}


def obstacles_to(cycle: Cycle, entry: Entry) -> Iterator[str]:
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

    yield from site_rules.limit_obstacles(cycle, candidate, duration_us)
    if cycle.hours.bind:
        yield from site_rules.hours_obstacles(cycle, candidate, duration_us)

    usable = cycle.capacity.open & cycle.open_to(candidate, duration_us)
    idle_pools = {pool: cycle.site.capacity[pool] for pool, _ in shape.pool_needs}
    if candidate.allowance:
        meters, end_us = candidate.allowance.local, cycle.now_us + duration_us
        room_on = cycle.ledger.within(meters, room_on, cycle.now_us, end_us)
    leaves = candidate.most_leaves(entry.job, cycle.now_us)
    parts = place(shape, usable, lambda node: idle_pools.get(node) or room_on(node), leaves)
    if not parts or cycle.gates.barred_nodes(Start(entry, parts, None), cycle):
        yield from _node_obstacles(cycle, entry, duration_us)
    elif candidate.allowance and not any(site_rules.limit_obstacles(cycle, candidate, duration_us)):
        exceeded = cycle.ledger.exceeded(candidate.allowance, parts, cycle.now_us, end_us)
        if exceeded and not cycle.place_now(entry, duration_us, usable, room_on):
            yield f"its nodes would together exceed limit {exceeded[0].cap.rule.name}"


def _node_obstacles(cycle: Cycle, entry: Entry, duration_us: int) -> Iterator[str]:
    candidate, own = entry.candidate, entry.candidate.reservation
    nodes = cycle.site.partition_nodes[candidate.partition.name]
    yield from wording.unsuitable_nodes(candidate.shape, nodes)
    out_of_service: dict[str | None, int] = {}
    for node in members(candidate.nodes & ~cycle.capacity.up):
        reason = cycle.state.nodes[cycle.site.machines[node].name].closed_for
        out_of_service[reason] = out_of_service.get(reason, 0) | 1 << node
    for reason, nodes in out_of_service.items():
        word, detail = ("drained", f": {reason}") if reason else ("away", "")
        yield wording.nodes_that(nodes, f"is {word}", f"are {word}") + _names(cycle, nodes) + detail
    nodes = candidate.nodes & cycle.capacity.up
    records = ((node, cycle.state.nodes[cycle.site.machines[node].name]) for node in members(nodes))
    if clearing := sum(1 << node for node, record in records if record.epilogs):
        yield wording.nodes_that(clearing, "runs an epilog", "run an epilog") + _names(
            cycle, clearing
        )
        nodes &= ~clearing
    closed = nodes & ~cycle.open_to(candidate, duration_us)
    window = own and not own.flex and next_window(own, cycle.now_us + duration_us - 1)
    if own and window is None:
        yield f"reservation {own.name} ends too soon for it"
    elif own and window and window.start_us > cycle.now_us:
        yield f"reservation {own.name} opens at {clock(window.start_us)}"
    earliest_us = max(cycle.now_us, window.start_us if window else 0)
    for rival in cycle.calendar.rivals(own, closed):
        window = next_window(rival, earliest_us)
        if window and window.start_us < earliest_us + duration_us:
            spell = f"reserved by {rival.name} from {' to '.join(map(clock, window))}"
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
    capped = site_rules.hosts_at_limit(cycle, entry.candidate, usable, cycle.now_us + duration_us)
    for node in members(sum(capped.values())):
        usable, units = usable & ~(1 << node), units - shape.units_in(node, room_on(node))
    if cycle.preemption.is_on:  # A full host would otherwise be freed for it.
        end_us = cycle.now_us + duration_us
        for text, hosts in site_rules.hosts_at_limit(cycle, entry.candidate, full, end_us).items():
            capped[text] = capped.get(text, 0) | hosts
        yield from _exemptions(cycle, entry, full)
    refusals |= capped
    if full:
        shortages = [
            _RESOURCE_WORDS.get(name, name) + (f" on {count}" if count < full.bit_count() else "")
            for name, count in lacking.most_common()
            if name != UNCLAIMED or count > lacking[CPUS]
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
    elif usable:
        yield from site_rules.topology_obstacles(cycle, entry, usable, duration_us)


def _exemptions(cycle: Cycle, entry: Entry, nodes: int) -> Iterator[str]:
    rules, ends_us = cycle.preemption, {}
    if power := rules.power(entry.job, entry.candidate):
        for run, _ in (
            each for node in members(nodes) for each in cycle.capacity.runs_on[node].values()
        ):
            terms = rules.terms(power, cycle.state.jobs[run.job_id], run)
            if terms and (end_us := rules.exempt_until_us(run, terms)) > cycle.now_us:
                ends_us[run.label] = end_us
    if ends_us:
        when = clock(min(ends_us.values()))
        yield f"it may start sooner by preempting {wording.listing(ends_us)}, from {when} on"


def in_the_way(cycle: Cycle, slot: Slot) -> list[str]:
    """The jobs that hold, or are promised, what the slot waits for."""
    plan, space, capacity = cycle.plan_for(slot.entry), cycle.site.space, cycle.capacity

    def lacking(from_us: int) -> dict[int, int]:
        """For each node, the fields in which room falls short at some time before the slot."""
        short = (
            (n, space.minus(v, plan.room(n, from_us, slot.start_us))) for n, v in slot.holdings
        )
        return {n: sum(mask for mask in space.masks.values() if mask & v) for n, v in short if v}

    if slot.start_us <= cycle.now_us:
        return []
    if not lacking(slot.start_us - 1):
        return _within_its_limits(cycle, slot)
    fields = lacking(cycle.now_us)
    running = {
        run.task_id: run.label
        for node, wanted in fields.items()
        for run, vector in capacity.runs_on[node].values()
        if vector & wanted and capacity.expected_end_us(run) <= slot.start_us
    }
    promised = (
        other.entry.job.label(other.entry.job.pending)
        for other in cycle.slots
        if other.start_us < slot.start_us
        and other.entry.job is not slot.entry.job
        and any(vector & fields.get(node, 0) for node, vector in other.holdings)
    )
    return list(dict.fromkeys([*(label for _, label in sorted(running.items())), *promised]))


def _within_its_limits(cycle: Cycle, slot: Slot) -> list[str]:
    """Those that use up a cap until the slot. None, if it waits for a time and not for a job."""
    allowance, end_of = slot.entry.candidate.allowance, cycle.capacity.expected_end_us
    running = {
        run.task_id: run
        for meter, place, amount in charges(allowance.meters if allowance else (), slot.holdings)
        if meter.spare(place) < amount
        for run, _ in meter.runs.get(place, {}).values()
        if end_of(run) <= slot.start_us
    }
    is_decisive = any(end_of(run) == slot.start_us for run in running.values())
    return [run.label for _, run in sorted(running.items())] if is_decisive else []


def _names(cycle: Cycle, nodes: int) -> str:
    names = hostlist.compress(cycle.site.names(nodes))
    return f" ({names})" if len(names) <= 60 else ""


def clock(time_us: int) -> str:
    return datetime.fromtimestamp(time_us // SECOND_US).isoformat()
