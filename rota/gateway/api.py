"""The routes."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Annotated, Any, cast

import msgspec
from aiohttp import web

from rota import sockets
from rota.engine.access import Role, role_of
from rota.engine.config_file import in_plain_words
from rota.engine.controller.protocol import MAX_REQUESTS_PER_CALL
from rota.engine.net.door import Visitor
from rota.engine.net.hello import Hello
from rota.engine.net.identity import Identity
from rota.engine.streams import FilePart
from rota.errors import Forbidden, Refusal, RotaError, Unavailable
from rota.events import requests as rq
from rota.events.log import Log
from rota.gateway import cluster, configs, jobs, producers
from rota.gateway.callers import Caller, Callers
from rota.gateway.objects import JobObject, moment
from rota.gateway.reader import NotFound, Reader
from rota.gateway.switchboard import Switchboard
from rota.gateway.uplink import Uplink
from rota.home import Home, user_name
from rota.projections.state import Job
from rota.projections.views import ViewStore

MAX_BODY_BYTES = 64 * 2**20
SMALL_BODY_BYTES = 2**16
TRANSFER_S = 60
"""For a request's body to arrive, and again for its answer to be taken."""
WRITE_TIMEOUT_S = 20
STATUS_TIMEOUT_S = 1
LONG_POLL_S = 20

_decode_requests = msgspec.json.Decoder(
    Annotated[list[rq.AnyRequest], msgspec.Meta(max_length=MAX_REQUESTS_PER_CALL)]
).decode
_TOO_LARGE = f"a request may have {MAX_BODY_BYTES} bytes"
_CHANGE_TOKENS = (rq.IssueToken, rq.RevokeToken, rq.RemoveNodes, rq.AddProducer, rq.RemoveProducer)

Handler = Callable[[Caller, web.Request], Awaitable[Any]]


class Api:
    def __init__(self, home: Home, address: str, log: Log, views: ViewStore) -> None:
        loop = asyncio.get_running_loop()
        self._home, self._address, self._log = home, address, log
        self.reader = Reader(log, views, lambda: loop.call_soon_threadsafe(self._note_change))
        find_leader = partial(asyncio.to_thread, cluster.leader_address, self.reader)
        self.uplink = Uplink(home.controller_socket, find_leader)
        self.callers = Callers(self.reader, user_name(os.getuid()))
        self.switchboard = Switchboard()
        self.identity: Identity | None = None
        self._changed = asyncio.Event()

    def application(self) -> web.Application:
        def question(
            answer: Callable[..., Any],
            arguments: Callable[[web.Request], tuple[Any, ...]] = lambda _: (),
        ) -> Handler:
            return lambda caller, request: self._ask(caller, answer, *arguments(request))

        def job(request: web.Request) -> tuple[str]:
            return (request.match_info["job"],)

        routes: dict[str, Handler] = {
            "POST /v1/requests": self._requests,
            "POST /v1/wait": self._wait,
            "GET /v1/status": self._status,
            "GET /v1/me": self._me,
            "GET /v1/tokens": self._tokens,
            "GET /v1/producers": self._producers,
            "GET /v1/leader": question(cluster.leader_address),
            "GET /v1/nodes": question(cluster.nodes),
            "GET /v1/topology": question(cluster.topology),
            "GET /v1/limits": question(
                cluster.limits, lambda request: (request.query.get("user"),)
            ),
            "GET /v1/dump": question(cluster.dump),
            "GET /v1/reservations": question(cluster.reservations),
            "GET /v1/config": question(cluster.configuration),
            "GET /v1/config/history": question(
                configs.history, lambda request: (request.query.get("upto", "running"),)
            ),
            "GET /v1/config/versions/{version}": question(
                configs.version, lambda request: (request.match_info["version"],)
            ),
            "GET /v1/dry-run": question(jobs.dry_run),
            "GET /v1/jobs": question(
                jobs.list_jobs, lambda request: ("all" in request.query, "start" in request.query)
            ),
            "GET /v1/jobs/{job}": question(
                jobs.show, lambda request: (*job(request), "brief" not in request.query)
            ),
            "GET /v1/jobs/{job}/why": question(jobs.why, job),
            "GET /v1/jobs/{job}/history": question(jobs.history, job),
            "GET /v1/jobs/{job}/start": self._await_start,
            "GET /v1/jobs/{job}/output": self._output,
        }
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        for route, handler in routes.items():
            method, path = route.split()
            app.router.add_route(method, path, partial(self._respond, handler))
        return app

    async def _respond(self, handler: Handler, request: web.Request) -> web.Response:
        if request.transport is None:
            raise ConnectionResetError
        visitor = cast(Visitor, request.transport.get_protocol())
        try:
            caller = await self._identify(visitor, request)
        except RotaError as error:  # It keeps only the time that a stranger has.
            return _error(503 if isinstance(error, Unavailable) else 403, str(error))
        if (request.content_length or 0) > MAX_BODY_BYTES:
            return _error(413, _TOO_LARGE)
        try:
            is_large = (
                request.can_read_body
                and (request.content_length or MAX_BODY_BYTES) > SMALL_BODY_BYTES
            )
            visitor.allow(None)
            async with self.callers.turns[f"{caller.user}: body"] if is_large else nullcontext():
                async with asyncio.timeout(TRANSFER_S):
                    await request.read()
                body = msgspec.json.encode(await handler(caller, request))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _error(400, f"invalid request: {in_plain_words(str(error))}")
        except web.HTTPRequestEntityTooLarge:
            return _error(413, _TOO_LARGE)
        except TimeoutError:
            return _error(408, f"a request must arrive within {TRANSFER_S} s")
        except RotaError as error:
            statuses = {Unavailable: 503, NotFound: 404, Forbidden: 403, RotaError: 400}
            return _error(
                next(n for kind, n in statuses.items() if isinstance(error, kind)), str(error)
            )
        finally:
            visitor.allow(TRANSFER_S)
        return web.Response(body=body, content_type="application/json")

    async def _identify(self, visitor: Visitor, request: web.Request) -> Caller:
        if visitor.uid is not None:
            return self.callers.by_uid(visitor.uid)
        if visitor.caller is not None:
            return cast(Caller, visitor.caller)
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Forbidden("send a token, as `Authorization: Bearer TOKEN`")
        caller = await self.callers.by_hello(Hello(secret.strip(), "http"))
        visitor.token_id = caller.token_id
        visitor.admit(f" with token {caller.token_id}")
        return caller

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _ask(self, caller: Caller, question: Callable[..., Any], *arguments: object) -> Any:
        """A thread cannot be cancelled, so its turn lasts even if the caller goes away."""
        turns = self.callers.turns[caller.user]

        def end_turn(done: "asyncio.Future[Any]") -> None:
            turns.release()
            done.exception()  # Or asyncio complains of one that nobody waited for.

        await turns.acquire()
        answer = asyncio.get_running_loop().run_in_executor(None, question, self.reader, *arguments)
        answer.add_done_callback(end_turn)
        return await asyncio.shield(answer)

    async def _requests(self, caller: Caller, request: web.Request) -> list[rq.Reply]:
        requests: list[rq.AnyRequest] = _decode_requests(await request.read())
        if not caller.is_vouched_for and any(isinstance(each, rq.IssueToken) for each in requests):
            raise Forbidden(
                "a token cannot issue another; do that on one of the cluster's machines"
            )
        for each in requests:
            if isinstance(each, rq.AddProducer):
                state = await self.callers.state()
                await asyncio.to_thread(producers.open_topic, self._log, state, caller.user, each)
        replies = await self.uplink.call(caller, requests, WRITE_TIMEOUT_S)
        self.reader.require(replies[-1].seq if replies else 0)
        for each, reply in zip(requests, replies, strict=True):
            if isinstance(each, rq.Submit) and reply.details:
                job = msgspec.convert(reply.details, Job)
                reply.details = await self._ask(caller, jobs.will_run, job)
            elif isinstance(each, _CHANGE_TOKENS) and not reply.error:
                self.callers.require(reply.seq)
        return replies

    async def _wait(self, caller: Caller, request: web.Request) -> list[JobObject]:
        """Those of the jobs that have ended, in order, up to the first that has not."""
        wanted = msgspec.json.decode(await request.read(), type=list[str])
        ended: list[JobObject] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(1 if "briefly" in request.query else LONG_POLL_S):
                while len(ended) < len(wanted):
                    changed = self._changed
                    more = await self._ask(caller, jobs.ended_jobs, wanted[len(ended) :])
                    ended += more
                    if not more:
                        await changed.wait()
        return ended

    async def _await_start(self, caller: Caller, request: web.Request) -> JobObject:
        """The job, once it has started or ended, or after a while as it is."""
        deadline = time.monotonic() + (1 if "briefly" in request.query else LONG_POLL_S)
        while True:
            changed = self._changed
            job: JobObject = await self._ask(caller, jobs.summed_up, request.match_info["job"])
            if job.started or job.ended or time.monotonic() >= deadline:
                return job
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), deadline - time.monotonic())

    async def _output(self, caller: Caller, request: web.Request) -> dict[str, Any]:
        offset = request.query.get("offset", "0")
        if not (offset.isascii() and offset.isdigit() and len(offset) < 18):
            raise Refusal("the offset must be a whole number")
        stream = "stderr" if "stderr" in request.query else "stdout"
        user, node, path = await self._ask(
            caller, jobs.output_file, request.match_info["job"], stream
        )
        if caller.user not in (user, "root"):
            raise Forbidden(f"the output of job {request.match_info['job']} is {user}'s alone")
        if (known := (await self.callers.state()).nodes.get(node)) and known.lost:
            raise Unavailable(f"node {node} is down")
        async with self.callers.turns[f"{caller.user}: file"]:
            part: FilePart = await self.switchboard.read(node, user, path, int(offset))
        if part.error:
            raise Refusal(f"cannot read {path} on {node}: {part.error}")
        return {"data": part.data, "size": part.size}

    async def _me(self, caller: Caller, request: web.Request) -> dict[str, Any]:
        """Also what a new token needs."""
        host, port = sockets.parse_address(self._address or ":7640")
        if host in ("", "0.0.0.0", "::"):
            host = socket.gethostname()
        return {
            "user": caller.user,
            "role": role_of((await self.callers.state()).cluster, caller.user).name.lower(),
            "address": self._address and f"{f'[{host}]' if ':' in host else host}:{port}",
            "pin": self.identity and self.identity.pin,
        }

    async def _tokens(self, caller: Caller, request: web.Request) -> list[dict[str, Any]]:
        state = await self.callers.state()
        sees_all = role_of(state.cluster, caller.user) is Role.ADMINISTRATOR
        return [
            {
                "id": each.id,
                "kind": each.kind,
                "subject": each.subject,
                "label": each.label,
                "expires": moment(each.expires_us),
            }
            for each in list(state.tokens.values())
            if sees_all or (each.kind, each.subject) == ("user", caller.user)
        ]

    async def _producers(self, caller: Caller, request: web.Request) -> list[dict[str, Any]]:
        return producers.listing(self._log, await self.callers.state())

    async def _status(self, caller: Caller, request: web.Request) -> Any:
        inspection: rq.Reply | str
        try:
            (inspection,) = await self.uplink.call(caller, [rq.Inspect()], STATUS_TIMEOUT_S)
        except Unavailable as error:
            inspection = str(error)
        return await self._ask(caller, cluster.status, inspection, self._home.default_config)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
