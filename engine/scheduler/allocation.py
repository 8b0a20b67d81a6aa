"""Checks what a policy proposes, and turns it into events. No proposal is trusted."""

from operator import index

from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.crowding import absences
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.limits.meters import charges
from rota.engine.scheduler.placement import Part, nodes_of, place_as
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.usage_order import charge
from rota.engine.scheduler.victims import Victim
from rota.engine.syntax.amounts import is_gpu
from rota.engine.syntax.features import Choice
from rota.events import types as ev
from rota.events.model import CPUS, GPU, SECOND_US, Share, Trigger


class BadProposal(Exception):
    pass


def carry_out(cycle: Cycle, proposal: Start, trigger: Trigger) -> list[ev.Event]:
    """An allocation, after what it needs. Or else the preemptions that it must first wait for."""
    start = _with_plain_integers(proposal)
    job, candidate = start.entry.job, start.entry.candidate
    if problem := _problem(cycle, start) or _problem_with_room(cycle, start):
        raise BadProposal(f"cannot start job {job.id}: {problem}")
    new_victims = [victim for victim in start.victims if victim.worth is not None]
    if _must_wait(cycle, start):
        cycle.claim(start)
        return [
            ev.JobPreempted(*_attempt(victim), job.id, victim.requeue, victim.grace_s)
            for victim in new_victims
            if not victim.keeps_memory
        ]
    events: list[ev.Event] = [
        ev.JobSuspended(*_attempt(victim), "preemption", job.id + job.ready[0])
        for victim in new_victims
    ]
    if cycle.hours.bind:
        events += filter(None, [cycle.hours.release_for(candidate, cycle.now_us, _limit_us(start))])
    return [*events, _allocation(cycle, start, trigger)]


def _must_wait(cycle: Cycle, start: Start) -> bool:
    """Suspension is at once, but an end takes its time, and so does the epilog after it."""
    return bool(start.victims) and (
        not all(victim.keeps_memory for victim in start.victims)
        or bool(nodes_of(start.parts) & ~cycle.capacity.ready)
    )


def _attempt(victim: Victim) -> tuple[int, int, int | None, int]:
    return victim.run.job_id, victim.run.task, victim.run.index, victim.run.attempt


def _limit_us(start: Start) -> int:
    return UNLIMITED_US if start.time_limit_s is None else start.time_limit_s * SECOND_US


def _allocation(cycle: Cycle, start: Start, trigger: Trigger) -> ev.JobAllocated:
    job, candidate = start.entry.job, start.entry.candidate
    task = job.ready[0]
    shares = [_share(cycle, start, part) for part in start.parts]
    if len(shares) > 1:
        shares.sort(key=lambda share: cycle.site.order(share.node))
    return ev.JobAllocated(
        job.id,
        task,
        job.index_of(task),
        job.restarts_of(task) + 1,
        trigger,
        tuple(shares),
        candidate.partition.name,
        candidate.qos.name,
        candidate.reservation.name if candidate.reservation else "",
        candidate.shape.licenses,
        start.time_limit_s,
        _choices_met(candidate.shape, nodes_of(start.parts))[0].changeable,
        charge=charge(start.time_limit_s) if cycle.ranking.usage_order else 0,
    )


def _choices_met(shape: Shape, nodes: int) -> list[Choice]:
    return [
        choice
        for choice in shape.choices
        if not nodes & ~choice.nodes
        and all((nodes & group).bit_count() >= count for group, count in choice.quotas)
    ]


def _with_plain_integers(proposal: object) -> Start:
    """A float or a NumPy integer passes the checks, but cannot be written to the log."""
    if not isinstance(proposal, Start):
        raise BadProposal(f"a pass yields Start or None, not {type(proposal).__name__}")
    entry, parts, limit_s, victims = proposal
    parts = [Part(*map(index, part)) for part in parts]
    return Start(entry, parts, None if limit_s is None else index(limit_s), tuple(victims))


def _problem(cycle: Cycle, start: Start) -> str | None:
    entry, parts, limit_s, _ = start
    candidate, gates = entry.candidate, cycle.gates
    shape, layout = candidate.shape, candidate.shape.layout
    if (
        cycle.state.jobs.get(entry.job.id) is not entry.job
        or not cycle.waiting_tasks(entry)
        or candidate not in entry.group.options.candidates
    ):
        return "it has no task that is free to start"
    if barring := gates.barring_class(candidate) or gates.barring_job(entry, cycle):
        return barring[0].text
    if gates.pausing(candidate, cycle.now_us, False):
        return "starts are paused while jobs complete"

    limit_us = _limit_us(start)
    shortest_us = candidate.shortest_us(cycle.now_us)
    in_bounds = shortest_us <= limit_us <= max(shortest_us, candidate.longest_us(cycle.now_us))
    if not in_bounds or (limit_s is None and not candidate.may_be_unlimited):
        return "the time limit is not one that it asked for"
    if cycle.now_us > candidate.latest_start_us:
        return "it would miss its deadline"

    if not all(0 <= part.node < len(cycle.site.machines) for part in parts):
        return "there is no node of that number"
    nodes = nodes_of(parts)
    if nodes & ~(cycle.open_to(candidate, limit_us) & cycle.capacity.up):
        return "a node is away, reserved, unsuitable or outside its partition"
    if not (
        layout.min_nodes <= len(parts) == nodes.bit_count() <= layout.max_nodes
        and sum([part.units for part in parts]) == layout.units
    ):
        return "the nodes or tasks are not as many as it asked for"
    if not _choices_met(shape, nodes):
        return "the nodes do not satisfy its constraint"
    if cycle.site.topology.confines and len(parts) > 1:
        taken = {part.node: part.vector for part in parts}
        if not any(place_as(shape, choice, nodes, taken.__getitem__) for choice in shape.choices):
            return "the topology does not let its nodes go together"
    for node, units, vector in parts:
        if (
            not 0 < units <= shape.units_in(node, vector)
            or shape.take(node, units, vector) != vector
        ):
            return "the resources are not those that it asked for"
    return "a plugin refuses one of the nodes" if gates.barred_nodes(start, cycle) else None


def _problem_with_room(cycle: Cycle, start: Start) -> str | None:
    job, candidate, capacity = start.entry.job, start.entry.candidate, cycle.capacity
    power = cycle.preemption.power(job, candidate)
    for victim in start.victims:
        is_running = cycle.state.runs.get(victim.run.task_id) is victim.run
        if not (power and is_running and victim == cycle.crowding.victim(power, victim.run)):
            return f"it may not preempt job {victim.run.label}"
    absent = absences(start.victims)
    holdings = [(part.node, part.vector) for part in start.parts] + candidate.shape.pool_needs
    for node, vector in holdings:
        room = capacity.room_among(node, absent, power.shares_in) if power else capacity.free[node]
        has_room = cycle.site.space.fits(room, vector)
        if node >= len(cycle.site.machines):
            if not has_room:
                return "its licences are in use"
        elif not (has_room and (start.victims or capacity.ready >> node & 1)):
            return f"node {cycle.site.machines[node].name} has no room for it"
    if candidate.allowance:
        for meter, place, amount in charges(candidate.allowance.meters, holdings):
            if amount > meter.spare(place):
                return f"it would exceed limit {meter.cap.rule.name}"
    return None


def _share(cycle: Cycle, start: Start, part: Part) -> Share:
    site, candidate = cycle.site, start.entry.candidate
    machine, runs = site.machines[part.node], cycle.capacity.runs_on[part.node].values()
    resources = site.space.unpack(part.vector)
    cores: tuple[int, ...] = ()
    if cpu_set := site.cpu_sets.resource_of.get(candidate.partition.name):
        del resources[cpu_set]
        aside = absences(start.victims)
        held = (run.share_on(machine.name) for run, _ in runs if run.task_id not in aside)
        cores = site.cpu_sets.choose(
            cpu_set,
            machine.name,
            machine.resources[CPUS],
            # Jobs that take turns have no CPUs of their own.
            resources[CPUS] if candidate.partition.oversubscribe == 1 else None,
            (core for share in held for core in share.cores),
        )
    devices: list[int] = []
    if GPU in resources:
        busy = {device for run, _ in runs for device in run.share_on(machine.name).gpu_devices}
        idle = [(at, kind) for at, kind in enumerate(machine.gpu_devices) if at not in busy]
        for name in filter(is_gpu, resources):
            devices += [at for at, kind in idle if kind == name][: resources[name]]
    tasks = part.units * candidate.shape.layout.tasks_per_unit
    return Share(machine.name, tasks, resources, tuple(sorted(devices)), cores)
