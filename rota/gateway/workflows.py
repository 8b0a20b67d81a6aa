"""Questions about workflows."""

from datetime import datetime

from msgspec import Struct

from rota.events.model import StageState, When, WorkflowState
from rota.gateway.objects import moment
from rota.gateway.reader import NotFound, Reader
from rota.projections import ranges
from rota.projections.flow_rows import stage_key
from rota.projections.rows import parse_rows
from rota.projections.state import Job, Stage, Workflow
from rota.projections.views import Table

_ROWS_PER_READ = 5000  # So that a large graph leaves the gateway's other threads their turn.


class WorkflowObject(Struct, gc=False):
    id: int
    name: str
    user: str
    state: WorkflowState
    submitted: datetime | None
    ended: datetime | None
    jobs: int
    counts: dict[str, int]
    """Of its jobs, by state. SUBMITTED ones are pending or running."""


class StageObject(Struct, gc=False):
    name: str
    state: str
    """WAITING, PENDING, RUNNING, COMPLETED, FAILED, CANCELLED, SKIPPED or UPSTREAM_FAILED."""
    after: list[str]
    when: When
    job: str | None
    """The id of its latest job."""
    tasks: int
    tasks_left: int
    """Those that had not completed when its latest job ended."""


def _described(each: Workflow) -> WorkflowObject:
    times = (moment(each.submitted_us), moment(each.ended_us))
    counts = {state.value: each.counts[state] for state in StageState if state in each.counts}
    return WorkflowObject(each.id, each.name, each.user, each.state, *times, each.size, counts)


def _accepted(reader: Reader, keys: list[str] | None) -> list[WorkflowObject]:
    rows = reader.read({Table.WORKFLOWS: keys})[1][Table.WORKFLOWS]
    found = sorted(parse_rows(rows, Workflow), key=lambda each: each.id)
    return [_described(each) for each in found if each.state is not WorkflowState.ARRIVING]


def listing(reader: Reader) -> list[WorkflowObject]:
    return _accepted(reader, None)


def show(reader: Reader, text: str) -> WorkflowObject:
    if text.isascii() and text.isdigit() and (found := _accepted(reader, [text.lstrip("0")])):
        return found[0]
    raise NotFound(f"there is no workflow {text[:80]!r}")


def stages(reader: Reader, text: str) -> list[StageObject]:
    """Each comes after those that it waits for."""
    workflow = show(reader, text)
    found: list[StageObject] = []
    for first in range(0, workflow.jobs, _ROWS_PER_READ):
        positions = range(first, min(workflow.jobs, first + _ROWS_PER_READ))
        keys = [stage_key(workflow.id, at) for at in positions]
        rows = reader.read({Table.STAGES: keys})[1][Table.STAGES]
        some = parse_rows({key: rows[key] for key in keys}, Stage)
        job_ids = [str(each.job_id) for each in some if each.state is StageState.SUBMITTED]
        active = reader.read({Table.ACTIVE_JOBS: job_ids})[1][Table.ACTIVE_JOBS]
        pending = {job.id for job in parse_rows(active, Job) if not job.running}
        for each in some:
            state: str = each.state.value
            if each.state is StageState.SUBMITTED:
                state = "PENDING" if each.job_id in pending else "RUNNING"
            plan, job = each.plan, str(each.job_id) if each.job_id else None
            after = [found[at].name for at in plan.after]
            left = ranges.size(each.left)
            found.append(StageObject(plan.name, state, after, plan.when, job, each.tasks, left))
    return found
