"""The routes."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec
from aiohttp import web

from rota.engine.config_file import in_plain_words
from rota.engine.controller.protocol import MAX_REQUESTS_PER_CALL
from rota.errors import RotaError, Unavailable
from rota.events.log import Log
from rota.events.requests import AnyRequest, Inspect, Reply, Submit
from rota.gateway import cluster, jobs
from rota.gateway.objects import JobObject
from rota.gateway.reader import NotFound, Reader
from rota.gateway.uplink import Uplink
from rota.home import Home, user_name
from rota.projections.state import Job
from rota.projections.views import ViewStore

MAX_BODY_BYTES = 64 * 2**20
WRITE_TIMEOUT_S = 20
STATUS_TIMEOUT_S = 1
LONG_POLL_S = 20

_decode_requests = msgspec.json.Decoder(
    Annotated[list[AnyRequest], msgspec.Meta(max_length=MAX_REQUESTS_PER_CALL)]
).decode
_cached_user_name = cache(user_name)

Handler = Callable[[web.Request], Awaitable[Any]]


class Api:
    def __init__(self, home: Home, log: Log, views: ViewStore) -> None:
        loop = asyncio.get_running_loop()
        self._home = home
        self.reader = Reader(log, views, lambda: loop.call_soon_threadsafe(self._note_change))
        self.uplink = Uplink(home.controller_socket, lambda: self._ask(cluster.leader_address))
        self._changed = asyncio.Event()

    def application(self) -> web.Application:
        routes: dict[str, Handler] = {
            "POST /v1/requests": self._requests,
            "POST /v1/wait": self._wait,
            "GET /v1/status": self._status,
            "GET /v1/leader": lambda request: self._ask(cluster.leader_address),
            "GET /v1/nodes": lambda request: self._ask(cluster.nodes),
            "GET /v1/reservations": lambda request: self._ask(cluster.reservations),
            "GET /v1/config": lambda request: self._ask(cluster.configuration),
            "GET /v1/dry-run": lambda request: self._ask(jobs.dry_run),
            "GET /v1/jobs": lambda request: self._ask(
                jobs.list_jobs, "all" in request.query, "start" in request.query
            ),
            "GET /v1/jobs/{job}": lambda request: self._ask(
                jobs.show, request.match_info["job"], "brief" not in request.query
            ),
            "GET /v1/jobs/{job}/why": lambda request: self._ask(
                jobs.why, request.match_info["job"]
            ),
            "GET /v1/jobs/{job}/history": lambda request: self._ask(
                jobs.history, request.match_info["job"]
            ),
        }
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        for route, handler in routes.items():
            method, path = route.split()
            app.router.add_route(method, path, _as_json(handler))
        return app

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.to_thread(question, self.reader, *arguments)

    async def _requests(self, request: web.Request) -> list[Reply]:
        requests: list[AnyRequest] = _decode_requests(await request.read())
        replies = await self.uplink.call(_caller(request), requests, WRITE_TIMEOUT_S)
        self.reader.require(replies[-1].seq if replies else 0)
        for each, reply in zip(requests, replies, strict=True):
            if isinstance(each, Submit) and reply.details:
                reply.details = await self._ask(jobs.will_run, msgspec.convert(reply.details, Job))
        return replies

    async def _wait(self, request: web.Request) -> list[JobObject]:
        """Those of the jobs that have ended, in order, up to the first that has not."""
        wanted = msgspec.json.decode(await request.read(), type=list[str])
        ended: list[JobObject] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(1 if "briefly" in request.query else LONG_POLL_S):
                while len(ended) < len(wanted):
                    changed = self._changed
                    more = await self._ask(jobs.ended_jobs, wanted[len(ended) :])
                    ended += more
                    if not more:
                        await changed.wait()
        return ended

    async def _status(self, request: web.Request) -> Any:
        inspection: Reply | str
        try:
            (inspection,) = await self.uplink.call(_caller(request), [Inspect()], STATUS_TIMEOUT_S)
        except Unavailable as error:
            inspection = str(error)
        return await self._ask(cluster.status, inspection, self._home.default_config)


def _peer_uid(request: web.Request) -> int:
    if request.transport is None:
        raise ConnectionResetError
    peer = request.transport.get_extra_info("socket")
    return int(struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


def _caller(request: web.Request) -> str:
    return _cached_user_name(_peer_uid(request))


def _as_json(handler: Handler) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def respond(request: web.Request) -> web.Response:
        try:
            if _peer_uid(request) != os.getuid():
                return _error(403, f"this cluster serves only {_cached_user_name(os.getuid())}")
            body = msgspec.json.encode(await handler(request))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _error(400, f"invalid request: {in_plain_words(str(error))}")
        except web.HTTPRequestEntityTooLarge:
            return _error(413, f"a request may have {MAX_BODY_BYTES} bytes")
        except Unavailable as error:
            return _error(503, str(error))
        except RotaError as error:
            return _error(404 if isinstance(error, NotFound) else 400, str(error))
        return web.Response(body=body, content_type="application/json")

    return respond


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
