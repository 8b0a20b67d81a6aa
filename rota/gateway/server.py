"""The gateway's process. It runs a projector too, so it needs no other role to show the truth."""

import asyncio
import signal
import threading
from contextlib import suppress

from aiohttp import web

from rota import sockets
from rota.events.log import Log
from rota.gateway.api import Api
from rota.home import Home
from rota.projections.views import ViewStore

LAST_EVENTS_WAIT_S = 5


async def run_gateway(home: Home, log: Log, views: ViewStore) -> None:
    loop = asyncio.get_running_loop()
    api = Api(home, log, views)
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
    uplink = asyncio.create_task(api.uplink.stay_connected())
    uplink.add_done_callback(lambda _: stop.set())  # Without it, writes would go unanswered.
    runner = web.AppRunner(
        api.application(), access_log=None, shutdown_timeout=0.1, handler_cancellation=True
    )
    await runner.setup()
    await web.SockSite(runner, sockets.listen(home.gateway_socket)).start()
    await stop.wait()
    api.reader.projector.stop()
    await runner.cleanup()
    uplink.cancel()
    await asyncio.to_thread(projector.join, LAST_EVENTS_WAIT_S)
    if failures:
        raise failures[0]
