"""Routes that read workflows, recurring work, and what jobs wait for outside the cluster."""

from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from rota.gateway import crons, outside, workflows
from rota.gateway.api import Call
from rota.gateway.endpoints.parameters import LONG_POLL_S, WaitS
from rota.gateway.routes import Routes

MAX_TERMS = 1000
VERDICT_WAIT_S = 1

WorkflowId = Annotated[str, Meta(description="Its number.", examples=["1"])]

route = Routes()


def _user_and_name(each: crons.CronObject | outside.SignalObject) -> str:
    return f"{each.user} {each.name}"


@route("GET /v1/workflows", paged_by=lambda each: f"{each.id:019}")
async def list_workflows(call: Call) -> list[workflows.WorkflowObject]:
    """The workflows."""
    return await call.ask(workflows.listing)


@route("GET /v1/workflows/{workflow}")
async def show_workflow(call: Call, workflow: WorkflowId) -> workflows.WorkflowObject:
    """One workflow, with a count of its jobs by state."""
    return await call.ask(workflows.show, workflow)


@route("GET /v1/workflows/{workflow}/jobs", paged_by=attrgetter("name"))
async def list_stages(call: Call, workflow: WorkflowId) -> list[workflows.StageObject]:
    """A workflow's jobs, each after those that it waits for; in pages, by name."""
    return await call.ask(workflows.stages, workflow)


@route("GET /v1/workflows/{workflow}/end")
async def await_workflow(
    call: Call, workflow: WorkflowId, wait_s: WaitS = LONG_POLL_S
) -> workflows.WorkflowObject:
    """A workflow, as soon as it has ended, or after `wait_s` as it is."""
    async for _ in call.api.changes(wait_s):
        if (found := await call.ask(workflows.show, workflow)).ended:
            break
    return found


@route("GET /v1/crons", paged_by=_user_and_name)
async def list_crons(call: Call) -> list[crons.CronObject]:
    """Recurring jobs and workflows."""
    return await call.ask(crons.listing)


@route("GET /v1/signals", paged_by=_user_and_name)
async def list_signals(call: Call) -> list[outside.SignalObject]:
    """The named signals that have been sent."""
    return await call.ask(outside.signals)


@route("GET /v1/remotes", paged_by=attrgetter("name"))
async def list_remotes(call: Call) -> list[outside.RemoteObject]:
    """The other clusters that jobs may depend on."""
    return await call.ask(outside.remotes)


@route("POST /v1/verdicts")
async def await_verdicts(
    call: Call,
    body: Annotated[list[str], Meta(max_length=MAX_TERMS)],
    wait_s: WaitS = VERDICT_WAIT_S,
) -> dict[str, bool]:
    """Whether terms such as `afterok:123` are met, as soon as any is settled."""
    async for _ in call.api.changes(wait_s):
        if found := await call.ask(outside.verdicts, body):
            break
    return found
