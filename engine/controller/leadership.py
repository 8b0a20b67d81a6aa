"""Wins the lead, recovers the state, serves, and starts over whenever the log fails."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
from contextlib import closing
from functools import partial

import msgspec

from rota import sockets
from rota.engine import discovery, stores
from rota.engine.config_file import read_config
from rota.engine.controller.committer import Committer
from rota.engine.controller.crontab import Crontab
from rota.engine.controller.intake import follow_producers
from rota.engine.controller.remotes import follow_remotes
from rota.engine.controller.site_files import SiteFiles
from rota.engine.controller.term import Term, now_us
from rota.engine.core import Core
from rota.engine.net.door import Door
from rota.engine.net.identity import PAYLOAD_ID, create_identity, read_identity
from rota.engine.tasks import until_first
from rota.errors import RotaError
from rota.events.config import Config
from rota.events.log import Log, LogError, Writer
from rota.events.requests import Reconfigure
from rota.home import Home, user_name
from rota.projections.replay import recover

RETRY_S = 0.5
LEAD_CHECK_S = 0.5

logger = logging.getLogger(__name__)


class Controller:
    def __init__(self, home: Home, settings: dict[str, str], config_path: str | None) -> None:
        self._home, self._settings = home, settings
        self._config_path = config_path
        self._give_up = threading.Event()
        self._stop, self._reload = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        sockets.raise_file_limit()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._shut_down)
        loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        with closing(stores.open_log(self._home, self._settings)) as log:
            while not self._give_up.is_set():
                try:
                    if writer := await asyncio.to_thread(
                        log.lead, self._settings["id"], self._give_up
                    ):
                        with closing(writer):
                            await self._lead(log, writer)
                except LogError as error:
                    logger.warning("%s; dropping the state, to read it from the log again", error)
                    await asyncio.sleep(RETRY_S)

    def _shut_down(self) -> None:
        self._give_up.set()
        self._stop.set()

    async def _lead(self, log: Log, writer: Writer) -> None:
        core = Core(await asyncio.to_thread(recover, log), discovery.load, now_us())
        cluster, owner = self._settings["cluster"], user_name(os.getuid())
        core.lead(cluster, socket.gethostname(), self._home.controller_socket, owner)
        stored = await asyncio.to_thread(read_identity, log)
        identity = stored or create_identity(cluster)
        first_payloads = {} if stored else {PAYLOAD_ID: msgspec.msgpack.encode(identity)}
        term = Term(core, Committer(log, writer, first_payloads), identity)
        if self._config_path or not core.state.cluster.configured:
            self._apply_file(term, self._config_path)
        gc.freeze()  # The recovered state is long-lived, so the collector need not walk it again.
        logger.info("leading from event %d, in epoch %d", core.state.seq, core.state.cluster.epoch)
        duties = [
            term.run(),
            self._watch(writer),
            follow_producers(core, log, term.commit),
            Crontab(core, log, term.commit).run(),
            follow_remotes(core, log, term.commit),
            SiteFiles(core, term.accept).run(),
            self._reload_on_signal(term),
            self._stop.wait(),
            Door().serve(sockets.listen(self._home.controller_socket), term.serve_trusted),
        ]
        if address := self._settings["listen"]:
            listener = sockets.listen_tcp(address, sockets.CONTROLLER_PORT_OFFSET)
            duties.append(Door().serve(listener, term.serve_node, identity.server_context()))
        try:
            await until_first(*duties)
        finally:
            gc.unfreeze()
            if term.has_committed:
                self._config_path = None

    async def _watch(self, writer: Writer) -> None:
        """An idle controller writes nothing, so the fence alone would never tell it."""
        while writer.is_leading():
            await asyncio.sleep(LEAD_CHECK_S)
        raise LogError("this controller has lost the lead")

    async def _reload_on_signal(self, term: Term) -> None:
        while await self._reload.wait():
            self._reload.clear()
            await term.accept(partial(self._apply_file, term, None))

    def _apply_file(self, term: Term, path: str | None) -> None:
        core, user = term.core, user_name(os.getuid())
        path = path or core.state.cluster.config_source or self._home.default_config
        term.notes = []
        if core.state.cluster.configured or os.path.exists(path):
            try:
                file = read_config(path)
                reply = core.handle(user, Reconfigure(file.config, path))
                if reply.error:
                    raise file.error(reply.error, reply.field)
                term.notes += reply.warnings
            except RotaError as error:
                term.notes.append(f"the configuration was not changed: {error}")
        for note in term.notes:
            logger.warning("%s", note)
        if not core.state.cluster.configured:  # The log states even the defaults.
            core.handle(user, Reconfigure(Config()))
