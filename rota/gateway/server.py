"""The gateway's process. It runs a projector too, so it needs no other role to show the truth."""

import asyncio
import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from rota import sockets
from rota.engine.net.door import Door, Visitor
from rota.engine.net.hello import ALPN, MAX_HELLO_BYTES, Hello, Welcome
from rota.engine.net.identity import read_identity
from rota.engine.tasks import until_first
from rota.errors import Forbidden, Unavailable
from rota.events.log import Log
from rota.gateway.api import Api
from rota.gateway.http import application
from rota.gateway.notifications import keep_notifier
from rota.home import Home
from rota.projections.views import ViewStore

LAST_EVENTS_WAIT_S = 5
IDENTITY_RETRY_S = 0.1
REVIEW_EVERY_S = 1
THREADS = 32
"""Several times what one user may keep busy."""

_GARBAGE = (HttpProcessingError, web.RequestPayloadError)


async def run_gateway(home: Home, address: str, log: Log, views: ViewStore) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))
    sockets.raise_file_limit()
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    api = Api(home, address, log, views)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    failures: list[Exception] = []

    def project() -> None:
        try:
            api.reader.projector.follow()
        except Exception as error:
            failures.append(error)
        with suppress(RuntimeError):  # The loop may be gone by now.
            loop.call_soon_threadsafe(stop.set)

    projector = threading.Thread(target=project, name="projector", daemon=True)
    projector.start()
    runner = web.AppRunner(application(api), access_log=None, handler_cancellation=True)
    await runner.setup()
    assert runner.server is not None
    reception = _Reception(api, runner.server)
    duties = [stop.wait(), api.uplink.stay_connected(), keep_notifier(home, api.reader)]
    for path, is_public, greet in (
        (home.nodes_socket, False, reception.greet_local_node),
        (home.streams_socket, True, reception.greet_local_caller),
        (home.gateway_socket, True, reception.greet_http),
    ):
        duties.append(Door().serve(sockets.listen(path, is_public), greet))
    try:
        await until_first(*duties, *([reception.serve_tcp(address, log)] if address else []))
    finally:
        api.reader.projector.stop()
        await asyncio.to_thread(projector.join, LAST_EVENTS_WAIT_S)
    if failures:
        raise failures[0]


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A caller's garbage must not fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], _GARBAGE))


class _Reception:
    def __init__(self, api: Api, http: web.Server) -> None:
        self._api, self._http = api, http
        self._callers, self._switchboard = api.callers, api.switchboard

    async def greet_http(self, visitor: Visitor) -> None:
        visitor.hand_to(self._http())

    async def greet_local_node(self, visitor: Visitor) -> None:
        visitor.allow(None)
        link = visitor.link()
        if name := await link.next(str):
            await self._switchboard.serve_node(name, link)

    async def greet_local_caller(self, visitor: Visitor) -> None:
        assert visitor.uid is not None
        link = visitor.link()
        try:
            caller = self._callers.by_uid(visitor.uid)
        except Forbidden as error:
            link.send(Welcome(str(error)))
            return
        link.send(Welcome())
        visitor.allow(None)
        await self._switchboard.serve_caller(caller.user, link, is_local=True)

    async def serve_tcp(self, address: str, log: Log) -> None:
        listener, door = sockets.listen_tcp(address), Door()
        while not self._api.identity:
            with suppress(Unavailable):
                self._api.identity = await asyncio.to_thread(read_identity, log)
            await asyncio.sleep(0 if self._api.identity else IDENTITY_RETRY_S)
        tls = self._api.identity.server_context()
        await until_first(door.serve(listener, self._greet_stranger, tls), self._evict(door))

    async def _evict(self, door: Door) -> None:
        """A revoked token's open connections end too."""
        while True:
            await asyncio.sleep(REVIEW_EVERY_S)
            for visitor in door.visitors:
                if not self._callers.is_valid(visitor.token_id):
                    visitor.transport.abort()

    async def _greet_stranger(self, visitor: Visitor) -> None:
        if visitor.transport.get_extra_info("ssl_object").selected_alpn_protocol() != ALPN:
            await self.greet_http(visitor)
            return
        link = visitor.link()
        if (hello := await link.next(Hello, MAX_HELLO_BYTES)) is None:
            return
        try:
            token = await self._callers.token(hello.token)
            is_node = (hello.service, token.kind) == ("node", "node")
            caller = None if is_node else await self._callers.by_hello(hello)
        except Forbidden as error:
            link.send(Welcome(str(error)))
            return
        except Unavailable:
            link.close()
            return
        visitor.token_id = token.id
        if not visitor.admit(f"{hello.user} with token {token.id}"):
            return
        link.send(Welcome())
        if caller and hello.service == "http":
            visitor.caller = caller
            await self.greet_http(visitor)
            return
        visitor.allow(None)
        if caller:
            await self._switchboard.serve_caller(caller.user, link, is_local=False)
        else:
            await self._switchboard.serve_node(token.subject, link)
