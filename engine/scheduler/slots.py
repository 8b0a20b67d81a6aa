"""The search for the earliest slot that the plan, the calendar and the limits all allow."""

from functools import partial
from typing import TYPE_CHECKING

from rota.engine.scheduler.placement import Part, RoomOn, place_as
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.starts import Slot, Terms
from rota.engine.syntax.features import Choice

if TYPE_CHECKING:
    from rota.engine.scheduler.cycle import Cycle
    from rota.engine.scheduler.plan import Plan

_CALENDAR_STEPS = 200
# Jobs of absurd length must not push a plan beyond what dates and machine words can hold.
_HORIZON_US = 2**56


def earliest_slot(cycle: "Cycle", entry: Entry, from_us: int) -> Slot | None:
    candidate, allowance = entry.candidate, entry.candidate.allowance
    plan = cycle.plan_for(entry)
    nodes = (allowance.nodes if allowance else candidate.nodes) & cycle.capacity.up
    compact_until_us = candidate.compact_until_us(entry.job)
    from_us = max(from_us, cycle.now_us)
    for _ in range(_CALENDAR_STEPS):
        duration_us = candidate.shortest_us(from_us)
        open_nodes, until_us = cycle.opening(candidate, nodes, from_us, duration_us)
        if from_us < compact_until_us:
            until_us = min(until_us, compact_until_us)
        if open_nodes != nodes and not cycle.catalogue.fits_idle(candidate.shape, open_nodes):
            if (from_us := until_us) > _HORIZON_US:
                break
            continue
        found = _search(cycle, plan, entry, open_nodes, from_us, duration_us)
        if found and found[0] < until_us:
            start_us, parts = found
            in_time = start_us <= min(candidate.latest_start_us, _HORIZON_US)
            return Slot(entry, start_us, start_us + duration_us, parts) if in_time else None
        if until_us > _HORIZON_US:
            break
        # Leap over the windows that pass before there is room even with every node open.
        found = _search(cycle, plan, entry, nodes, until_us, candidate.shortest_us(until_us))
        if found is None or found[0] > _HORIZON_US:
            break
        from_us = min(found[0], compact_until_us) if until_us < compact_until_us else found[0]
    return None


def _search(
    cycle: "Cycle", plan: "Plan", entry: Entry, nodes: int, from_us: int, duration_us: int
) -> tuple[int, list[Part]] | None:
    job, candidate = entry.job, entry.candidate
    shape, allowance = candidate.shape, candidate.allowance
    if allowance is None and not candidate.ask.demand.switches:
        return plan.earliest(shape, nodes, from_us, duration_us)

    def placer(choice: Choice, nodes: int, room_on: RoomOn, at_us: int) -> list[Part] | None:
        place = partial(place_as, shape, choice, most_leaves=candidate.most_leaves(job, at_us))
        if allowance is None:
            return place(nodes, room_on)
        return cycle.ledger.place(allowance, place, nodes, room_on, at_us, at_us + duration_us)

    not_before = partial(cycle.ledger.earliest, allowance, duration_us) if allowance else None
    terms = Terms(placer, not_before, allowance.idle_room if allowance else None)
    return plan.earliest(shape, nodes, from_us, duration_us, terms)
