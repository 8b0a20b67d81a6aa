"""Signals and remote clusters, and the verdicts that other clusters ask of this one."""

from datetime import datetime

from msgspec import Struct

from rota.engine.syntax.dependency import Written, parse_dependency
from rota.errors import Refusal
from rota.events.model import JobState, Remote
from rota.events.types import SignalSent
from rota.gateway.objects import moment, tasks_that_ran
from rota.gateway.reader import Reader
from rota.projections import ranges
from rota.projections.rows import parse_rows
from rota.projections.views import Table

MAX_TERMS = 1000

_KINDS = ("after", "afterany", "afterburstbuffer", "afterok", "afternotok")


class SignalObject(Struct, gc=False):
    user: str
    name: str
    outcome: str
    """`ready` or `failed`."""
    sent: datetime | None
    by: str


class RemoteObject(Struct, gc=False):
    name: str
    address: str


def signals(reader: Reader) -> list[SignalObject]:
    sent = parse_rows(reader.read({Table.SIGNALS: None})[1][Table.SIGNALS], SignalSent)
    return [
        SignalObject(e.user, e.name, "ready" if e.ready else "failed", moment(e.time_us), e.by)
        for e in sorted(sent, key=lambda each: each.seq)
    ]


def remotes(reader: Reader) -> list[RemoteObject]:
    rows = dict(sorted(reader.read({Table.REMOTES: None})[1][Table.REMOTES].items()))
    return [RemoteObject(each.name, each.address) for each in parse_rows(rows, Remote)]


def verdicts(reader: Reader, terms: list[str]) -> dict[str, bool]:
    """Whether each was met, for those of the terms that are decided."""
    if len(terms) > MAX_TERMS:
        raise Refusal(f"ask about {MAX_TERMS} terms at a time")
    found = {text: _verdict(reader, _term(text)) for text in terms}
    return {text: met for text, met in found.items() if met is not None}


def _term(text: str) -> Written:
    terms = parse_dependency(text) if len(text) < 80 else []
    if len(terms) != 1 or terms[0].kind not in _KINDS or terms[0].source or terms[0].delay_minutes:
        raise Refusal(f"expected one term such as afterok:7, not {text[:80]!r}")
    return terms[0]


def _verdict(reader: Reader, term: Written) -> bool | None:
    index = "" if term.array_index is None else f"_{term.array_index}"
    try:
        job, tasks = reader.select(f"{term.job_id}{index}")
    except Refusal:
        tasks = ()
    if not tasks:  # As in a Slurm federation, only a term that needs the outcome fails.
        return term.kind not in ("afterok", "afternotok")
    if ranges.intersect(job.pending if term.kind == "after" else job.unfinished, tasks):
        return None
    runs = reader.runs([job.id + task for task in ranges.members(tasks_that_ran(job, tasks))])
    if term.kind == "after":
        return all(run.started_us or run.ended_us for run in runs) or None
    if any(run.ended_us is None for run in runs):  # It was requeued between the two reads.
        return None
    is_ok = sum(run.state is JobState.COMPLETED for run in runs) == ranges.size(tasks)
    return {"afterok": is_ok, "afternotok": not is_ok}.get(term.kind, True)
