"""The sorted job dump: every pending job, by queue, in the order in which it is scheduled."""

from collections.abc import Iterable
from datetime import datetime

from rota.engine.scheduler import wording
from rota.engine.scheduler.cycle import Cycle
from rota.engine.scheduler.queue import Entry
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.scheduler.vectors import NEVER
from rota.events.model import SECOND_US
from rota.projections import ranges
from rota.projections.state import Job

_SECTIONS = {
    "Submit queues": ("special", "routing", "batch"),
    "External queues": ("external",),
    "Dedicated queues": ("dedicated",),
}
_HEADINGS = (
    "ID",
    "STATE",
    "OWNER",
    "PARTITION",
    "NODES",
    "WALLTIME",
    "QUEUED",
    "ELIGIBLE",
    "FLAGS",
)


def dump_jobs(scheduler: Scheduler, now_us: int, version: str) -> str:
    cycle = scheduler.begin(now_us)
    try:
        entries: dict[int, Entry] = {}
        for entry in scheduler.line(cycle):
            entries.setdefault(entry.job.id, entry)
    finally:
        scheduler.end(cycle)
    jobs, partitions = cycle.state.jobs, cycle.site.partitions
    others = [job for job in jobs.values() if job.pending and job.id not in entries]
    rows: list[tuple[str, tuple[str, ...]]] = []
    for job in [entry.job for entry in entries.values()] + others:
        first = entries.get(job.id)
        origin = first.candidate.origin if first else partitions.get(job.spec.partitions[0])
        rows.append((origin.role if origin else "batch", _row(cycle, job, first)))
    lines = _header(cycle, version)
    for title, roles in _SECTIONS.items():
        section = [row for role, row in rows if role in roles]
        lines += ["", f"{title}:", *_table(section), f"Total: {wording.count(len(section), 'job')}"]
    return "\n".join(lines) + "\n"


def _header(cycle: Cycle, version: str) -> list[str]:
    prime, now_us = cycle.hours.prime, cycle.now_us

    def clock(time_us: int) -> str:
        return f"{datetime.fromtimestamp(time_us // SECOND_US, prime.zone):%Y-%m-%d %H:%M:%S %Z}"

    window = "not enforced"
    if prime.hours and prime.enforced_from_us <= now_us:
        start_us, end_us = prime.period(now_us)
        if end_us < NEVER:
            window = f"{clock(start_us)} to {clock(end_us)}" + " (now)" * (start_us <= now_us)
    host = cycle.state.cluster.leader_host
    return [f"Sorted jobs at {clock(now_us)}", f"Rota {version} on {host}", f"Prime time: {window}"]


def _row(cycle: Cycle, job: Job, entry: Entry | None) -> tuple[str, ...]:
    def since(time_us: int) -> str:
        return wording.duration(max(0, cycle.now_us - time_us) // SECOND_US)

    flags = ["Int"] * job.spec.interactive
    limit_s, nodes, eligible = job.spec.time_limit_s, job.spec.demand.min_nodes or 1, "-"
    if entry:
        candidate = entry.candidate
        limit_s, nodes = candidate.limit_s, candidate.shape.fewest_nodes
        eligible = since(job.eligible_us) + "*" * (job.eligible_us != job.submitted_us)
        if cycle.ranking.is_starving(job, candidate):
            flags.append("High" if candidate.origin.role == "special" else "Wait")
        flags += ["Ded"] * (candidate.partition.role == "dedicated")
    is_held = not ranges.subtract(job.pending, job.held)
    return (
        job.label(job.pending),
        "queued" if entry else "held" if is_held else "waiting",
        job.user,
        ",".join(job.spec.partitions),
        str(nodes),
        wording.duration(limit_s) if limit_s else "unlimited",
        since(job.submitted_us),
        eligible,
        " ".join(flags),
    )


def _table(rows: list[tuple[str, ...]]) -> Iterable[str]:
    rows = [_HEADINGS, *rows] if rows else []
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
