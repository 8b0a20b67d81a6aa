"""The search for a start now: in free room if there is any, and for as long as the job can have."""

from functools import partial
from typing import TYPE_CHECKING

from rota.engine.scheduler.capacity import UNLIMITED_US
from rota.engine.scheduler.placement import nodes_of
from rota.engine.scheduler.preemption import Power
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.starts import Start
from rota.events.model import MINUTE_US, SECOND_US

if TYPE_CHECKING:
    from rota.engine.scheduler.cycle import Cycle


def start_among(cycle: "Cycle", entry: Entry, nodes: int) -> Start | None:
    job, candidate = entry.job, entry.candidate
    hosts = nodes & cycle.capacity.hosts(candidate.shape)
    start = _longest_start(cycle, entry, hosts, None) if hosts else None
    if start is None and cycle.preemption.crowds:
        power = cycle.preemption.power(job, candidate)
        start = _longest_start(cycle, entry, nodes, power) if power else None
    if start is None and candidate.ask.demand.switches:
        cycle.gates.wake_by(candidate.compact_until_us(job), cycle.now_us)
    return start


def _longest_start(cycle: "Cycle", entry: Entry, nodes: int, power: Power | None) -> Start | None:
    candidate = entry.candidate
    longest_us = candidate.longest_us(cycle.now_us)
    shortest_us = candidate.shortest_us(cycle.now_us) if candidate.ask.time_min_s else longest_us
    too_long_us = max(longest_us, shortest_us)
    start = _start_for(cycle, entry, nodes, power, too_long_us)
    if start is None and shortest_us < too_long_us:
        start = _start_for(cycle, entry, nodes, power, shortest_us)
        low, high = shortest_us // MINUTE_US, -(-too_long_us // MINUTE_US)
        while start and high - low > 1:
            minutes = (low + high) // 2
            if longer := _start_for(cycle, entry, nodes, power, minutes * MINUTE_US):
                start, low = longer, minutes
            else:
                high = minutes
    return start


def _start_for(
    cycle: "Cycle", entry: Entry, nodes: int, power: Power | None, duration_us: int
) -> Start | None:
    candidate = entry.candidate
    if not (nodes := nodes & cycle.open_to(candidate, duration_us)):
        return None
    is_unlimited = duration_us == UNLIMITED_US and candidate.may_be_unlimited
    limit_s = None if is_unlimited else duration_us // SECOND_US
    if power is None:
        room_on, parts = cycle.room_for(duration_us), None
        # It spoils no leaf or block there, and on an idle cluster those are few to compare.
        if candidate.shape.layout.max_nodes == 1 and (begun := nodes & cycle.capacity.in_use):
            lightest = next(each for each in cycle.site.lightest if each & nodes)
            parts = cycle.place_now(entry, duration_us, begun & lightest, room_on)
        parts = parts or cycle.place_now(entry, duration_us, nodes, room_on)
        return Start(entry, parts, limit_s) if parts else None
    place = partial(cycle.place_now, entry, duration_us)
    found = cycle.crowding.find(power, candidate.shape, nodes, cycle.now_us + duration_us, place)
    if found is None:
        return None
    start = Start(entry, found[0], limit_s, tuple(found[1]))
    # No job is to be killed for one that the calendar will have shut out by then.
    later = cycle.opening(candidate, nodes, cycle.crowding.handover_us(found[1]), duration_us)
    return None if nodes_of(start.parts) & ~later.nodes else start
