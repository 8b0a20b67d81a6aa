"""HTTP around the routes: who calls, the limits on a request, errors, pages and streams."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, cast

import msgspec
from aiohttp import web

from rota.engine.net.door import Visitor
from rota.engine.net.hello import Hello
from rota.errors import Forbidden, RotaError, Unavailable
from rota.gateway import openapi
from rota.gateway.answers import Problem
from rota.gateway.api import Api, Call
from rota.gateway.callers import Caller
from rota.gateway.endpoints import about_cluster, about_events, about_flows, about_jobs
from rota.gateway.reader import NotFound
from rota.gateway.routes import Route, Routes, one_page

MAX_BODY_BYTES = 64 * 2**20
SMALL_BODY_BYTES = 2**16
TRANSFER_S = 60
"""For a request's body to arrive, and again for its answer to be taken."""

_TOO_LARGE = f"a request may have {MAX_BODY_BYTES} bytes"
_STATUSES = {Unavailable: 503, NotFound: 404, Forbidden: 403, RotaError: 400}

ROUTES = Routes([*about_jobs.route, *about_flows.route, *about_events.route, *about_cluster.route])
_document = cache(partial(openapi.document, ROUTES))


@ROUTES("GET /v1/openapi.json")
async def describe_api(call: Call) -> dict[str, Any]:
    """This document."""
    return await call.in_turn(_document)


def application(api: Api) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_explain_misses])
    for route in ROUTES:
        app.router.add_route(route.method, route.path, partial(_respond, api, route))
    return app


@web.middleware
async def _explain_misses(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as miss:
        response = _error(miss.status, "there is no such route; /v1/openapi.json lists them")
        if allowed := miss.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response


async def _respond(api: Api, route: Route, request: web.Request) -> web.StreamResponse:
    if request.transport is None:
        raise ConnectionResetError
    visitor = cast(Visitor, request.transport.get_protocol())
    try:
        call = Call(api, await _identify(api, visitor, request), request.headers)
    except RotaError as error:  # It keeps only the time that a stranger has.
        return _error(503 if isinstance(error, Unavailable) else 403, str(error))
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return _error(413, _TOO_LARGE)
    try:
        size = request.content_length or MAX_BODY_BYTES
        is_large = request.can_read_body and size > SMALL_BODY_BYTES
        visitor.allow(None)
        async with api.callers.turns[f"{call.caller.user}: body"] if is_large else nullcontext():
            async with asyncio.timeout(TRANSFER_S):
                body = await request.read()
            arguments = route.arguments(request, body)
            if not openapi.is_stream(route):
                return await _answer(call, route, request, arguments)
        return await _stream(route.handler(call, **arguments), request, visitor)
    except web.HTTPRequestEntityTooLarge:
        return _error(413, _TOO_LARGE)
    except web.RequestPayloadError:
        return _error(400, "invalid request: the body is not encoded as its headers say")
    except TimeoutError:
        return _error(408, f"a request must arrive within {TRANSFER_S} s")
    except RotaError as error:
        status = next(n for kind, n in _STATUSES.items() if isinstance(error, kind))
        return _error(status, str(error), getattr(error, "field", ""))
    finally:
        visitor.allow(TRANSFER_S)


async def _answer(
    call: Call, route: Route, request: web.Request, arguments: dict[str, Any]
) -> web.Response:
    headers = {}
    if key := route.paged_by:
        take = arguments.__getitem__ if route.takes_cursor else arguments.pop
        limit, cursor = take("limit"), take("cursor")
        answer, cursor = one_page(await route.handler(call, **arguments), key, limit, cursor)
        if cursor:
            headers["Link"] = f'<{request.rel_url.update_query(cursor=cursor)}>; rel="next"'
    else:
        answer = await route.handler(call, **arguments)
    body = msgspec.json.encode(answer)
    return web.Response(body=body, content_type="application/json", headers=headers)


async def _stream(
    chunks: AsyncIterator[bytes], request: web.Request, visitor: Visitor
) -> web.StreamResponse:
    """What fails before the first chunk gets a status. Later, the caller resumes and finds out."""
    chunk = await anext(chunks)
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
    response = web.StreamResponse(headers=headers)
    with suppress(StopAsyncIteration, RotaError, ConnectionError):
        await response.prepare(request)
        while True:
            visitor.allow(TRANSFER_S)
            await response.write(chunk)
            visitor.allow(None)
            chunk = await anext(chunks)
    return response


async def _identify(api: Api, visitor: Visitor, request: web.Request) -> Caller:
    if visitor.uid is not None:
        return api.callers.by_uid(visitor.uid)
    if visitor.caller is not None:
        return cast(Caller, visitor.caller)
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Forbidden("send a token, as `Authorization: Bearer TOKEN`")
    caller = await api.callers.by_hello(Hello(secret.strip(), "http"))
    visitor.token_id = caller.token_id
    visitor.admit(f" with token {caller.token_id}")
    return caller


def _error(status: int, message: str, field: str = "") -> web.Response:
    problem = Problem(message.encode(errors="replace").decode(), field)
    return web.Response(
        status=status, body=msgspec.json.encode(problem), content_type="application/json"
    )
