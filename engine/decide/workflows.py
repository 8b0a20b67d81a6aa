"""Checks a workflow, a slice at a time; cancels or resumes one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.msgpack import encode
from msgspec.structs import replace

from rota.engine.access import Role
from rota.engine.decide.context import Context
from rota.engine.decide.submit import admit, check_script
from rota.errors import Busy, Refusal
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import JobSpec, Recipe, StagePlan, WorkflowState
from rota.projections import ranges
from rota.projections.state import Workflow

MAX_EDGES = 2_000_000
MAX_WORKFLOWS_PER_USER = 10_000
MAX_STAGES_PER_USER = 1_000_000
# What one turn takes on. A stage weighs 10, and an edge 1.
PART_WEIGHT = 10_000
PART_BYTES = 2**18
_STAGE_WEIGHT, _RECIPE_WEIGHT = 10, 100

_NAME = re.compile(r"\w[\w.-]{0,127}")


class Part(NamedTuple):
    recipes: list[Recipe]
    stages: list[StagePlan]
    scripts: list[bytes]


def checked_parts(context: Context, request: rq.SubmitWorkflow) -> Iterator[Part]:
    """Raises Refusal, whose field is `jobs.NAME.FIELD` if one job is at fault."""
    _check_room(context, len(request.jobs))
    positions: dict[str, int] = {}
    recipe_of: dict[int, int] = {}
    part, weight, size, edges = Part([], [], []), 0, 0, 0
    for job in request.jobs:
        if weight >= PART_WEIGHT or size >= PART_BYTES:
            yield part
            part, weight, size = Part([], [], []), 0, 0
        try:
            after = _checked_edges(job, positions)
            check_script(job.script)
            if job.spec not in recipe_of:
                if job.spec >= len(request.specs):
                    raise Refusal(f"there are only {len(request.specs)} specs", "spec")
                spec = request.specs[job.spec]
                part.recipes.append(_recipe(context, spec))
                recipe_of[job.spec] = len(recipe_of)
                weight += _RECIPE_WEIGHT + len(spec.dependency)
                size += len(encode(spec))
        except Refusal as refusal:
            name = job.name[:128]
            raise Refusal(f"job {name}: {refusal}", f"jobs.{name}.{refusal.field}") from refusal
        if (edges := edges + len(after)) > MAX_EDGES:
            raise Refusal(f"a workflow may have {MAX_EDGES} edges")
        positions[job.name] = len(positions)
        part.stages.append(StagePlan(job.name, recipe_of[job.spec], after, job.when))
        part.scripts.append(job.script)
        weight, size = weight + _STAGE_WEIGHT + len(after), size + len(job.script)
    yield part


def _check_room(context: Context, more: int) -> None:
    workflows = context.state.workflows.values()
    own = [each.size for each in workflows if each.user == context.user and not each.ended_us]
    if len(own) >= MAX_WORKFLOWS_PER_USER:
        raise Busy(f"a user may have {MAX_WORKFLOWS_PER_USER} unfinished workflows")
    if sum(own) + more > MAX_STAGES_PER_USER:
        raise Busy(f"a user's unfinished workflows may have {MAX_STAGES_PER_USER} jobs in all")


def _checked_edges(job: rq.WorkflowJob, positions: dict[str, int]) -> tuple[int, ...]:
    if not _NAME.fullmatch(job.name):
        raise Refusal("a name has up to 128 letters, digits and _.-", "name")
    if job.name in positions:
        raise Refusal("two jobs have this name", "name")
    if job.when != "success" and not job.after:
        raise Refusal("it must say which jobs it comes after", "when")
    try:
        return tuple(dict.fromkeys(map(positions.__getitem__, job.after)))
    except KeyError as error:
        raise Refusal(f"no job {error.args[0][:128]!r} is listed before it", "after") from error


def _recipe(context: Context, spec: JobSpec) -> Recipe:
    if spec.interactive:
        raise Refusal("a workflow's job cannot be interactive", "interactive")
    if not re.fullmatch(r"(0-[0-9]+)?", spec.array):
        raise Refusal("a workflow's array must be 0-N", "array")
    # A job that stayed pending for good would keep its workflow from ending.
    return Recipe(*admit(context, replace(spec, name="", kill_on_invalid_dependency=True)))


def _select_own(context: Context, workflow_id: int) -> Workflow | None:
    """None if it was retired."""
    workflow = context.state.workflows.get(workflow_id)
    is_arriving = workflow is not None and workflow.state is WorkflowState.ARRIVING
    if is_arriving or not ranges.contains(context.state.not_jobs, workflow_id):
        raise Refusal(f"there is no workflow {workflow_id}")
    if workflow and workflow.user != context.user:
        context.require(Role.OPERATOR, f"change workflow {workflow_id}, which is {workflow.user}'s")
    return workflow


def cancel(context: Context, request: rq.CancelWorkflow) -> list[ev.Event]:
    workflow = _select_own(context, request.workflow_id)
    if workflow is None or workflow.state is not WorkflowState.RUNNING:
        return []
    return [ev.WorkflowCancelled(workflow.id)]


def resume(context: Context, request: rq.ResumeWorkflow) -> list[ev.Event]:
    workflow = _select_own(context, request.workflow_id)
    if workflow is None:
        problem = "has completed, or ended too long ago: its scripts have been deleted"
        raise Refusal(f"workflow {request.workflow_id} {problem}")
    if workflow.ended_us is None:
        raise Refusal(f"workflow {workflow.id} has not ended; wait for it, or cancel it")
    if workflow.state is WorkflowState.COMPLETED:
        raise Refusal(f"workflow {workflow.id} has completed, so there is nothing to resume")
    return [ev.WorkflowResumed(workflow.id)]
