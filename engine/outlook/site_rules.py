"""How a site's limits, hours and topology stand in an entry's way, in words."""

from collections.abc import Iterator
from datetime import datetime

from rota.engine.scheduler import wording
from rota.engine.scheduler.candidates import Candidate
from rota.engine.scheduler.cycle import Cycle
from rota.engine.scheduler.limits.meters import Meter
from rota.engine.scheduler.limits.rules import JOBS, TOGETHER, Owner
from rota.engine.scheduler.placement import place
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.vectors import NEVER, members
from rota.events.model import SECOND_US


def waiting_word(cycle: Cycle, candidate: Candidate) -> str:
    """For a job that would not start even if it had the room."""
    now_us, duration_us = cycle.now_us, candidate.shortest_us(cycle.now_us)
    if cycle.is_at_limit(candidate):
        return "Limit"
    if not cycle.hours.opening(candidate, candidate.nodes, now_us, duration_us, now_us).nodes:
        if cycle.hours.prime_objection(candidate, now_us, duration_us)[0]:
            return "PrimeTime"
        closures = cycle.hours.closures.in_the_way(candidate.nodes, now_us, duration_us)
        if not any(closure.is_outage for closure in closures):
            return "DedicatedTime"
    return "Reservation" if candidate.reservation else "ReqNodeNotAvail"


def limit_obstacles(cycle: Cycle, candidate: Candidate, duration_us: int) -> Iterator[str]:
    """The caps that hold it back wherever it goes."""
    now_us = cycle.now_us
    for meter, least in candidate.allowance.certain if candidate.allowance else ():
        most, used = meter.cap.most[TOGETHER], meter.used.get(TOGETHER, 0)
        allows = f"limit {meter.cap.rule.name} allows {_amount(meter, most)}{_whom(meter)}"
        if least > most:
            yield f"{allows}, so it cannot have {_amount(meter, least)} until that is changed"
        elif least > most - used:
            yield f"{allows}, with {_amount(meter, used)} in use"
        elif cycle.ledger.spare(meter, TOGETHER, now_us, now_us + duration_us, least) < least:
            yield f"{allows}, and what is left is promised to jobs ahead of it"


def hosts_at_limit(cycle: Cycle, candidate: Candidate, nodes: int, end_us: int) -> dict[str, int]:
    """Of these nodes with room, those that a cap takes away, by its description."""
    room_on, shape = cycle.room_for(end_us - cycle.now_us), candidate.shape
    found: dict[str, int] = {}
    for meter, most_wanted in candidate.allowance.local if candidate.allowance else ():
        within = cycle.ledger.within([(meter, most_wanted)], room_on, cycle.now_us, end_us)
        for node in members(nodes & meter.cap.nodes):
            if not shape.units_in(node, within(node)):
                per_host = meter.cap.rule.per_host
                most = _amount(meter, meter.cap.most[node if per_host else TOGETHER])
                where = "on each" if per_host else "on its hosts together"
                text = f"limit {meter.cap.rule.name}, which allows {most}{_whom(meter)} {where}"
                found[text] = found.get(text, 0) | 1 << node
                nodes &= ~(1 << node)
    return found


def _amount(meter: Meter, number: int) -> str:
    if meter.cap.resource == JOBS:
        return wording.count(number, "job")
    return wording.amount(meter.cap.resource, number)


def _whom(meter: Meter) -> str:
    named = [
        f"{dimension} {value or '(none)'}"
        for dimension, value in zip(Owner._fields, meter.key, strict=True)
        if value is not None
    ]
    return f" for {' in '.join(named)}" if named else ""


def hours_obstacles(cycle: Cycle, candidate: Candidate, duration_us: int) -> Iterator[str]:
    hours, now_us = cycle.hours, cycle.now_us
    objection, until_us = hours.prime_objection(candidate, now_us, duration_us)
    if objection == "cap":
        taken, most = hours.prime.overlap_us(now_us, duration_us), hours.prime_cap_us(candidate)
        text = f"{_span(taken)} of its time limit would fall in prime time, which allows"
        when = f"until {_clock(cycle, until_us)}" if until_us < NEVER else "whenever it starts"
        yield f"{text} {_span(most or 0)}; that holds {when}"
    elif objection:
        yield f"it would still run when prime time ends at {_clock(cycle, until_us)}"
    is_dedicated = candidate.partition.role == "dedicated"
    nodes = candidate.nodes & cycle.capacity.up
    for closure in hours.closures.in_the_way(nodes, now_us, duration_us):
        if (closure.is_outage or not is_dedicated) and closure.nodes & nodes:
            kind = "an outage" if closure.is_outage else "dedicated time"
            spell = (
                f"{kind} from {_clock(cycle, closure.start_us)} to {_clock(cycle, closure.end_us)}"
            )
            spell += f" ({closure.reason})" if closure.reason else ""
            yield wording.nodes_that(closure.nodes & nodes, f"has {spell}", f"have {spell}")
            nodes &= ~closure.nodes
    if is_dedicated and nodes:
        granted, until_us = hours.closures.opening(True, nodes, now_us, duration_us)
        if not granted and until_us < NEVER:
            yield f"it waits for dedicated time, at {_clock(cycle, until_us)}"
        elif not granted:
            yield "no dedicated time is planned that is longer than its time limit"


def topology_obstacles(cycle: Cycle, entry: Entry, nodes: int, duration_us: int) -> Iterator[str]:
    """For an entry that cannot be placed on these nodes, which have room."""
    candidate, room_on = entry.candidate, cycle.room_for(duration_us)
    idle = {pool: cycle.site.capacity[pool] for pool, _ in candidate.shape.pool_needs}
    shape, leaves = candidate.shape, candidate.most_leaves(entry.job, cycle.now_us)

    def with_licences(node: int) -> int:
        return idle.get(node) or room_on(node)

    if not place(shape, nodes, with_licences):
        yield from filter(None, [wording.too_far_apart(shape, nodes, with_licences)])
    elif leaves and not place(shape, nodes, with_licences, leaves):
        until = _clock(cycle, candidate.compact_until_us(entry.job))
        switches = "1 leaf switch" if leaves == 1 else f"{leaves} leaf switches"
        yield f"it holds out for at most {switches} until {until}"


def _span(length_us: int) -> str:
    return wording.duration(-(-length_us // SECOND_US))


def _clock(cycle: Cycle, time_us: int) -> str:
    moment = datetime.fromtimestamp(time_us // SECOND_US, cycle.hours.prime.zone)
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
