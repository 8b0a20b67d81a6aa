"""Checks what a policy proposes, and turns it into an event. No proposal is trusted."""

from operator import index

from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.placement import Part, nodes_of
from rota.engine.scheduler.shape import Shape
from rota.engine.syntax.amounts import is_gpu
from rota.engine.syntax.features import Choice
from rota.engine.syntax.hostlist import natural_order
from rota.events.model import GPU, SECOND_US, Share, Trigger
from rota.events.types import JobAllocated


class BadProposal(Exception):
    pass


def allocate(cycle: Cycle, proposal: Start, trigger: Trigger) -> JobAllocated:
    start = _with_plain_integers(proposal)
    job, candidate = start.entry.job, start.entry.candidate
    if problem := _problem(cycle, start):
        raise BadProposal(f"cannot start job {job.id}: {problem}")
    task = job.ready[0]
    shares = [_share(cycle, candidate.shape, part) for part in start.parts]
    if len(shares) > 1:
        shares.sort(key=lambda share: natural_order(share.node))
    return JobAllocated(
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
    entry, parts, limit_s = proposal
    parts = [Part(*map(index, part)) for part in parts]
    return Start(entry, parts, None if limit_s is None else index(limit_s))


def _problem(cycle: Cycle, start: Start) -> str | None:
    entry, parts, limit_s = start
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

    limit_us = UNLIMITED_US if limit_s is None else limit_s * SECOND_US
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

    fits, free = cycle.site.space.fits, cycle.capacity.free
    for node, units, vector in parts:
        if (
            not 0 < units <= shape.units_in(node, vector)
            or shape.take(node, units, vector) != vector
        ):
            return "the resources are not those that it asked for"
        if not (fits(free[node], vector) and cycle.capacity.open >> node & 1):
            return f"node {cycle.site.machines[node].name} has no room for it"
    if not all(fits(free[pool], need) for pool, need in shape.pool_needs):
        return "its licences are in use"
    return "a plugin refuses one of the nodes" if gates.barred_nodes(start, cycle) else None


def _share(cycle: Cycle, shape: Shape, part: Part) -> Share:
    machine = cycle.site.machines[part.node]
    resources = cycle.site.space.unpack(part.vector)
    devices: list[int] = []
    if GPU in resources:
        busy = {
            device
            for run, _ in cycle.capacity.runs_on[part.node].values()
            for share in run.shares
            if share.node == machine.name
            for device in share.gpu_devices
        }
        idle = [(at, kind) for at, kind in enumerate(machine.gpu_devices) if at not in busy]
        for name in filter(is_gpu, resources):
            devices += [at for at, kind in idle if kind == name][: resources[name]]
    return Share(
        machine.name, part.units * shape.layout.tasks_per_unit, resources, tuple(sorted(devices))
    )
