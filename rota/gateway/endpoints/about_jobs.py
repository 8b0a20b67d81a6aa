"""Routes that change things, and those that read jobs."""

import asyncio
from typing import Annotated, Literal, cast

import msgspec
from msgspec import Meta

from rota.engine.access import Role, require, role_of
from rota.engine.controller.protocol import MAX_REQUESTS_PER_CALL
from rota.errors import Forbidden, Refusal, Unavailable
from rota.events import requests as rq
from rota.events.model import JobState
from rota.gateway import job_pages, jobs, producers
from rota.gateway.answers import JobDetails, Output, PlannedAction, Submitted, Why
from rota.gateway.api import Call
from rota.gateway.endpoints.parameters import LONG_POLL_S, JobId, Users, WaitS
from rota.gateway.events import AnyEvent
from rota.gateway.new_job import NewJob, as_request
from rota.gateway.objects import JobObject
from rota.gateway.reader import Reader
from rota.gateway.routes import Cursor, Limit, Routes
from rota.projections.state import Job

WRITE_TIMEOUT_S = 20

_CHANGE_TOKENS = (rq.IssueToken, rq.RevokeToken, rq.RemoveNodes, rq.AddProducer, rq.RemoveProducer)

route = Routes()


@route("POST /v1/requests")
async def send_requests(
    call: Call, body: Annotated[list[rq.AnyRequest], Meta(max_length=MAX_REQUESTS_PER_CALL)]
) -> list[rq.Reply]:
    """Make any changes, in order.

    There is one reply for each request. One that was refused has an `error`, and does not stop
    the others. A request whose `request_id` was carried out before is answered, not repeated.
    """
    api, caller = call.api, call.caller
    if not caller.is_vouched_for and any(isinstance(each, rq.IssueToken) for each in body):
        raise Forbidden("a token cannot issue another; do that on one of the cluster's machines")
    for each in body:
        if isinstance(each, rq.AddProducer):
            state = await api.callers.state()
            await asyncio.to_thread(producers.open_topic, api.log, state, caller.user, each)
    replies = await api.uplink.call(caller, body, WRITE_TIMEOUT_S)
    api.reader.require(replies[-1].seq if replies else 0)
    for each, reply in zip(body, replies, strict=True):
        if isinstance(each, rq.Submit) and reply.details:
            reply.details = await call.ask(jobs.will_run, msgspec.convert(reply.details, Job))
        elif isinstance(each, _CHANGE_TOKENS) and not reply.error:
            api.callers.require(reply.seq)
    return replies


async def _send(call: Call, request: rq.AnyRequest) -> rq.Reply:
    (reply,) = await send_requests(call, [request])
    if reply.error:
        raise Refusal(reply.error, reply.field)
    return reply


@route("POST /v1/jobs")
async def submit_job(call: Call, body: NewJob) -> Submitted:
    """Submit one job."""
    reply = await _send(call, as_request(body))
    return Submitted(str(reply.job_id), reply.seq, reply.warnings)


@route("DELETE /v1/jobs/{job}")
async def cancel_job(call: Call, job: JobId) -> JobObject:
    """Cancel a job, or some of an array's tasks."""
    found, _ = await call.ask(Reader.select, job)
    if found.user != call.caller.user:
        role = role_of((await call.api.callers.state()).cluster, call.caller.user)
        require(call.caller.user, role, Role.OPERATOR, f"cancel a job of {found.user}'s")
    await _send(call, rq.Cancel(job))
    return await call.ask(jobs.summed_up, job)


@route("GET /v1/jobs", paged_by=job_pages.place)
async def list_jobs(
    call: Call,
    all: Annotated[bool, Meta(description="With the jobs that have ended.")] = False,
    start: Annotated[bool, Meta(description="Work out `expected_start`.")] = False,
    user: Users = (),
    state: tuple[JobState, ...] = (),
    limit: Limit = None,
    cursor: Cursor = "",
) -> list[JobObject]:
    """List pending and running jobs."""

    def fits(job: JobObject) -> bool:
        return (not user or job.user in user) and (not state or job.state in state)

    if all and limit:
        return await call.ask(job_pages.around_cursor, start, fits, cursor, limit)
    return list(filter(fits, await call.ask(jobs.list_jobs, all, start)))


@route("GET /v1/jobs/{job}")
async def show_job(
    call: Call,
    job: JobId,
    brief: Annotated[bool, Meta(description="Quicker: no reason, priority or forecast.")] = False,
) -> JobDetails:
    """All about one job. An array is summed up."""
    found = await call.ask(jobs.show, job, not brief)
    if found["spec"].webhook:
        found = (await call.viewer()).version_for(found["user"], found)
    return cast(JobDetails, found)


@route("GET /v1/jobs/{job}/why")
async def explain_job(call: Call, job: JobId) -> Why:
    """Every obstacle in a pending job's way."""
    return cast(Why, await call.ask(jobs.why, job))


@route("GET /v1/jobs/{job}/history", paged_by=lambda event: f"{event.seq:019}")
async def job_history(call: Call, job: JobId) -> list[AnyEvent]:
    """A job's events."""
    viewer, (found, _) = await call.viewer(), await call.ask(Reader.select, job)
    events = await call.ask(jobs.history, job)
    return [viewer.version_of(event, lambda _: found.user) for event in events]


@route("GET /v1/jobs/{job}/start")
async def await_start(call: Call, job: JobId, briefly: bool = False) -> JobObject:
    """A job, as soon as it has started or ended; or as it is after 20 s, or briefly after 1 s."""
    async for _ in call.api.changes(1 if briefly else LONG_POLL_S):
        found = await call.ask(jobs.summed_up, job)
        if found.started or found.ended:
            break
    return found


@route("POST /v1/wait")
async def await_ends(call: Call, body: list[JobId], wait_s: WaitS = LONG_POLL_S) -> list[JobObject]:
    """Jobs, as soon as they have all ended.

    After `wait_s` the answer has those before the first that has not.
    """
    ended: list[JobObject] = []
    async for _ in call.api.changes(wait_s):
        while len(ended) < len(body) and (
            more := await call.ask(jobs.ended_jobs, body[len(ended) :])
        ):
            ended += more
        if len(ended) == len(body):
            break
    return ended


@route("GET /v1/jobs/{job}/output")
async def read_output(
    call: Call,
    job: JobId,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Annotated[int, Meta(ge=0, le=2**56)] = 0,
) -> Output:
    """The next part of a task's output file, for its owner."""
    api, caller = call.api, call.caller
    user, node, path = await call.ask(jobs.output_file, job, stream)
    if caller.user not in (user, "root"):
        raise Forbidden(f"the output of job {job} is {user}'s alone")
    if (known := (await api.callers.state()).nodes.get(node)) and known.lost:
        raise Unavailable(f"node {node} is down")
    async with api.callers.turns[f"{caller.user}: file"]:
        part = await api.switchboard.read(node, user, path, offset)
    if part.error:
        raise Refusal(f"cannot read {path} on {node}: {part.error}")
    return Output(part.data, part.size)


@route("GET /v1/dry-run")
async def dry_run(call: Call) -> list[PlannedAction]:
    """What a scheduling pass would do now."""
    return cast(list[PlannedAction], await call.ask(jobs.dry_run))
