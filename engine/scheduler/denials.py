"""The access lists, and the bounds on size and time, that rule a candidate out for good."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rota.engine.scheduler import wording
from rota.engine.scheduler.calendar import admits
from rota.engine.scheduler.shape import Shape
from rota.engine.scheduler.site import Site, allows
from rota.engine.scheduler.vectors import NEVER
from rota.events.config import CalendarConfig, PartitionConfig, QosConfig

if TYPE_CHECKING:
    from rota.engine.scheduler.candidates import Candidate


class Obstacle(NamedTuple):
    reason: str
    """One word, as Slurm would have it."""
    text: str
    field: str = ""


class SizeCaps(NamedTuple):
    time_s: int | None
    prime_s: int | None


def size_caps(calendar: CalendarConfig, shape: Shape) -> SizeCaps:
    """A cap on the whole time limit takes the place of the cap on prime time."""
    time_s, prime_s = calendar.large_max_time_s, calendar.max_prime_s
    if shape.layout.max_nodes <= calendar.small_job_nodes:
        time_s = calendar.small_max_time_s
        prime_s = prime_s if calendar.small_max_prime_s is None else calendar.small_max_prime_s
    return SizeCaps(time_s, None if time_s else prime_s)


def size_cap_s(origin: PartitionConfig, partition: PartitionConfig, shape: Shape) -> int | None:
    calendar = shape.site.config.calendar
    if not (calendar.small_max_time_s or calendar.large_max_time_s):
        return None
    is_exempt = origin.role == "special" or partition.role == "dedicated"
    return None if is_exempt else size_caps(calendar, shape).time_s


def denials(site: Site, candidate: "Candidate") -> Iterator[Obstacle]:
    ask, partition, qos = candidate.ask, candidate.partition, candidate.qos
    route = candidate.route
    for each in route:
        for kind, name, allowed in (
            ("user", ask.user, each.users),
            ("account", ask.account, each.accounts),
            ("QOS", qos.name, each.qos),
        ):
            if allowed and not site.selector(allowed).matches(name):
                text = f"partition {each.name} is not open to {kind} {name or '(none)'}"
                yield Obstacle("PartitionConfig", text, "partitions")
        least = f"partition {each.name} is for jobs of at least"
        if each.min_time_s and (candidate.limit_s or NEVER) < each.min_time_s:
            text = f"{least} {wording.duration(each.min_time_s)}"
            yield Obstacle("PartitionTimeLimit", text, "time_limit_s")
        if each.min_nodes and candidate.shape.fewest_nodes < each.min_nodes:
            text = f"{least} {wording.count(each.min_nodes, 'node')}"
            yield Obstacle("PartitionNodeLimit", text, "demand.min_nodes")
    most_s = size_cap_s(candidate.origin, partition, candidate.shape)
    if most_s and (candidate.limit_s or NEVER) > most_s:
        size = wording.count(candidate.shape.fewest_nodes, "node")
        text = f"a job on {size} may have at most {wording.duration(most_s)}"
        yield Obstacle("PartitionTimeLimit", text, "time_limit_s")
    if site.accounts:
        account = site.accounts.get(ask.account)
        if account is None or not {ask.user, "all"} & set(account.users):
            text = f"user {ask.user} is not in account {ask.account or '(none)'}"
            yield Obstacle("InvalidAccount", text, "account")
        elif not allows(account.qos, qos.name):
            yield Obstacle(
                "InvalidQOS", f"account {account.name} may not use QOS {qos.name}", "qos"
            )
    if candidate.reservation and not admits(candidate.reservation, ask.user, ask.account):
        text = f"reservation {candidate.reservation.name} is not open to {ask.user}"
        yield Obstacle("Reservation", text, "reservations")
    if ask.time_min_s and ask.time_min_s > (candidate.limit_s or NEVER):
        text = "its minimum time is longer than its time limit"
        yield Obstacle("PartitionTimeLimit", text, "time_min_s")
    bounds: list[tuple[str, PartitionConfig | QosConfig, str, str]] = [
        *(("partition", each, "PartitionTimeLimit", "PartitionNodeLimit") for each in route),
        ("QOS", qos, "QOSMaxWallDurationPerJobLimit", "QOSMaxNodePerJobLimit"),
    ]
    for owner, limits, too_long, too_wide in bounds:
        limit = f"{owner} {limits.name} allows at most"
        if limits.max_time_s and (candidate.limit_s or NEVER) > limits.max_time_s:
            yield Obstacle(
                too_long, f"{limit} {wording.duration(limits.max_time_s)}", "time_limit_s"
            )
        if limits.max_nodes and candidate.shape.layout.min_nodes > limits.max_nodes:
            text = f"{limit} {wording.count(limits.max_nodes, 'node')}"
            yield Obstacle(too_wide, text, "demand.min_nodes")
