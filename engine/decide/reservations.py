"""Creating and deleting reservations."""

import re
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from rota.engine.decide.context import Context
from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import HOUR_US, STEPS_US, next_window
from rota.engine.scheduler.candidates import Catalogue
from rota.engine.scheduler.vectors import members
from rota.engine.syntax import hostlist, unknown
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import DAY_US, SECOND_US, Reservation

MAX_RESERVATIONS = 1000
# Two recurring reservations that do not meet in a year of changing clocks never will.
_OVERLAP_HORIZON_US = 370 * DAY_US
_ZONE_NAME = re.compile(r"[\w+-]{1,30}(/[\w+-]{1,30}){0,2}")


def create(context: Context, request: rq.CreateReservation) -> list[ev.Event]:
    reservation = request.reservation
    _check(context, reservation)
    site = context.catalogue.site
    nodes = site.all_nodes if hostlist.is_all(request.nodes) else site.named(request.nodes, "nodes")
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
    reservation = replace(reservation, nodes=tuple(site.names(nodes)))
    if reservation.repeat != "never":  # Only then can a job be too long for every gap.
        _warn_about_jobs(context, [*context.state.cluster.reservations.values(), reservation])
        if any(
            site.partition_nodes[each.name] & nodes and not (each.default_time_s or each.max_time_s)
            for each in site.config.partitions
        ):
            context.warnings.append("other jobs can now use these nodes only with a time limit")
    return [ev.ReservationCreated(reservation)]


def delete(context: Context, request: rq.DeleteReservation) -> list[ev.Event]:
    state = context.state
    if request.name not in state.cluster.reservations:
        raise unknown("reservation", request.name, state.cluster.reservations, "name")
    kept = [each for each in state.cluster.reservations.values() if each.name != request.name]
    _warn_about_jobs(context, kept)
    return [ev.ReservationDeleted(request.name)]


def _warn_about_jobs(context: Context, reservations: list[Reservation]) -> None:
    after = Catalogue(context.catalogue.site, reservations)
    context.warn_about_stranded(after, "pending until `rota update`")


def _is_time_zone(name: str) -> bool:
    try:
        return bool(_ZONE_NAME.fullmatch(name) and ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return False


def _check(context: Context, reservation: Reservation) -> None:
    known = context.state.cluster.reservations
    if reservation.name in known:
        raise Refusal(f"there is already a reservation {reservation.name}", "name")
    if len(known) >= MAX_RESERVATIONS:
        raise Refusal(f"a cluster may have {MAX_RESERVATIONS} reservations")
    if not reservation.users and not reservation.accounts:
        raise Refusal("a reservation needs users or accounts", "users")
    accounts = context.catalogue.site.accounts
    for name in reservation.accounts if accounts else ():
        if name not in (*accounts, "all"):
            raise unknown("account", name, accounts, "accounts")
    if not _is_time_zone(reservation.time_zone):
        raise Refusal(f"there is no time zone {reservation.time_zone!r}", "time_zone")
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
    ignores_clocks = one.repeat == other.repeat == "hourly"
    horizon_us = at_us + (2 * HOUR_US if ignores_clocks else _OVERLAP_HORIZON_US)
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
