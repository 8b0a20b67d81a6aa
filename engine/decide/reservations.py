"""Creating and deleting reservations."""

from zoneinfo import ZoneInfo

from msgspec.structs import replace

from rota.engine.decide.context import Context
from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import STEPS_US, next_window
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist, unknown
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import DAY_US, SECOND_US, Reservation

MAX_RESERVATIONS = 1000
# Two recurring reservations that do not meet in a year of changing clocks never will.
_OVERLAP_HORIZON_US = 370 * DAY_US


def create(context: Context, request: rq.CreateReservation) -> list[ev.Event]:
    reservation = request.reservation
    _check(context, reservation)
    site = context.catalogue.site
    nodes = site.all_nodes if request.nodes == "ALL" else site.named(request.nodes, "nodes")
    rivals = _overlapping(context, reservation)
    busy = {} if request.ignore_jobs or reservation.maintenance else _busy(context, reservation)
    if request.node_count is not None:
        for taken in (*rivals.values(), *busy.values()):
            nodes &= ~taken
        if nodes.bit_count() < request.node_count:
            free = wording.nodes_that(nodes, "is", "are")
            raise Refusal(f"only {free} free of jobs and other reservations then", "node_count")
        nodes = sum(1 << node for node in list(members(nodes))[: request.node_count])
    if not nodes:
        raise Refusal("the reservation would have no nodes", "nodes")
    for name, taken in rivals.items():
        if nodes & taken:
            shared = hostlist.compress(site.names(nodes & taken))
            raise Refusal(f"it would overlap reservation {name} on {shared}", "nodes")
    if in_the_way := [label for label, taken in busy.items() if nodes & taken]:
        problem = f"job {wording.listing(in_the_way)} may still be running there when it starts"
        raise Refusal(f"{problem}; add --ignore-jobs to reserve the nodes anyway", "nodes")
    return [ev.ReservationCreated(replace(reservation, nodes=tuple(site.names(nodes))))]


def delete(context: Context, request: rq.DeleteReservation) -> list[ev.Event]:
    state = context.state
    if request.name not in state.cluster.reservations:
        raise unknown("reservation", request.name, state.cluster.reservations, "name")
    stranded = (
        job.id
        for job in state.jobs.values()
        if job.pending and job.spec.reservations == (request.name,)
    )
    context.warn_about(stranded, "named only this reservation; pending until `rota update`")
    return [ev.ReservationDeleted(request.name)]


def _check(context: Context, reservation: Reservation) -> None:
    known = context.state.cluster.reservations
    if reservation.name in known:
        raise Refusal(f"there is already a reservation {reservation.name}", "name")
    if len(known) >= MAX_RESERVATIONS:
        raise Refusal(f"a cluster may have {MAX_RESERVATIONS} reservations")
    if not reservation.users and not reservation.accounts:
        raise Refusal("a reservation needs users or accounts", "users")
    try:
        ZoneInfo(reservation.time_zone)
    except (KeyError, ValueError, OSError) as error:
        raise Refusal(f"there is no time zone {reservation.time_zone!r}", "time_zone") from error
    steps = STEPS_US.get(reservation.repeat)
    if steps and reservation.duration_s * SECOND_US > steps[0]:
        raise Refusal(f"it is too long to repeat {reservation.repeat}", "duration_s")
    if next_window(reservation, context.now_us) is None:
        raise Refusal("the reservation would already be over", "start_us")


def _overlapping(context: Context, reservation: Reservation) -> dict[str, int]:
    """Maintenance may overlap anything, and takes precedence."""
    calendar = context.catalogue.calendar
    return {
        name: calendar.nodes[name]
        for name, other in calendar.reservations.items()
        if not (reservation.maintenance or other.maintenance)
        and _meet(reservation, other, context.now_us)
    }


def _meet(one: Reservation, other: Reservation, now_us: int) -> bool:
    at_us = max(now_us, one.start_us, other.start_us)
    horizon_us = at_us + _OVERLAP_HORIZON_US
    while at_us < horizon_us:
        first, second = next_window(one, at_us), next_window(other, at_us)
        if first is None or second is None:
            return False
        at_us = max(first.start_us, second.start_us)
        if at_us < min(first.end_us, second.end_us):
            return True
    return False


def _busy(context: Context, reservation: Reservation) -> dict[str, int]:
    window = next_window(reservation, context.now_us)
    assert window is not None
    indexes = context.scheduler.indexes
    return {
        run.label: indexes.site.among(share.node for share in run.shares)
        for run in context.state.runs.values()
        if indexes.capacity.expected_end_us(run) > window.start_us
    }
