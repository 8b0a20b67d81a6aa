"""What a decision is made from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rota.engine.access import Role, require, role_of
from rota.engine.scheduler import wording
from rota.engine.scheduler.candidates import Ask, Catalogue
from rota.engine.scheduler.queue import options_of
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.syntax.selection import parse_selection
from rota.errors import Refusal
from rota.events.model import Producer, Ranges
from rota.projections.producer_folds import BY_PRODUCER
from rota.projections.state import Job, State


class Context(NamedTuple):
    state: State
    scheduler: Scheduler
    user: str
    now_us: int
    warnings: list[str]
    """For the reply."""
    producer: Producer | None = None
    """If one acts as the user. Its own role then holds, whatever the user's is."""

    @property
    def by(self) -> str:
        return BY_PRODUCER + self.producer.name if self.producer else self.user

    @property
    def catalogue(self) -> Catalogue:
        return self.scheduler.indexes.catalogue

    def select(self, text: str) -> tuple[Job | None, Ranges]:
        """No job means that it was retired."""
        selection = parse_selection(text)
        if selection.id in self.state.workflows:
            raise Refusal(f"{selection.id} is a workflow, not a job; see `rota workflow --help`")
        if not self.state.was_a_job(selection.id):
            raise Refusal(f"there is no job {selection.id}")
        job = self.state.job(self.state.locate(selection.id)[0])
        return job, selection.tasks_of(job) if job else ()

    def select_own(self, text: str) -> tuple[Job | None, Ranges]:
        job, tasks = self.select(text)
        if job and job.user != self.user:
            self.require(Role.OPERATOR, f"change job {job.id}, which is {job.user}'s")
        return job, tasks

    def require(self, role: Role, action: str, field: str = "") -> None:
        producer = self.producer
        held = Role[producer.role.upper()] if producer else role_of(self.state.cluster, self.user)
        require(self.by, held, role, action, field)

    def warn_about(self, job_ids: Iterable[int], what: str) -> None:
        if ids := sorted(set(job_ids)):
            noun = "job" if len(ids) == 1 else "jobs"
            self.warnings.append(f"{noun} {wording.listing(map(str, ids), most=100)}: {what}")

    def warn_about_stranded(self, after: Catalogue, remedy: str) -> None:
        """The pending jobs that could never run after a change, by what would stop them."""
        asks: defaultdict[Ask, list[int]] = defaultdict(list)
        for job in self.state.jobs.values():
            if job.pending:
                asks[Ask.of_job(job)].append(job.id)
        stranded: defaultdict[str, list[int]] = defaultdict(list)
        for ask, job_ids in asks.items():
            candidates, obstacles = options_of(after, ask)
            if not candidates:
                stranded[obstacles[0].text] += job_ids
        for text, job_ids in list(stranded.items())[:20]:
            self.warn_about(job_ids, f"{text}; {remedy}")
