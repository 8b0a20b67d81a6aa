"""The agent's I/O: its links to the controller and the keeper, and the scripts on disk."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rota import sockets
from rota.engine import site_scripts
from rota.engine.agent.credentials import Untrusted
from rota.engine.agent.health import HealthWatch
from rota.engine.agent.launch import Host
from rota.engine.agent.machine import AgentMachine, Instructions
from rota.engine.agent.protocol import Health, Join, Orders, Report
from rota.engine.agent.relay import Relay
from rota.engine.agent.routes import Routes
from rota.engine.keeper import accounts
from rota.engine.keeper.protocol import Account, Memory
from rota.engine.net.wire import Link
from rota.engine.streams import Returned
from rota.engine.tasks import until_first
from rota.errors import RotaError
from rota.events.model import Hardware
from rota.home import Home, boot_id, replace_file, user_name

REJOIN_S = 0.25
KEEPER_START_S = 20

logger = logging.getLogger(__name__)


class Post(NamedTuple):
    """Which node this is, and how it reaches its cluster."""

    node: str
    agent_id: str
    keeper_role: str
    hardware: Hardware
    routes: Callable[[], Routes]
    launch_key: bytes = b""


async def run_agent(
    home: Home, post: Post, was_rebooted: bool, *more_duties: Awaitable[object]
) -> None:
    """Until a signal. Jobs run on."""
    spool, scripts = Path(home.spool(post.node)), Path(home.scripts(post.node))
    spool.mkdir(parents=True, exist_ok=True)
    for directory in (scripts.parent, scripts):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o711)
    if was_rebooted:
        replace_file(str(spool / "reboot"), os.urandom(8).hex().encode())
    suffix = (spool / "reboot").read_text() if (spool / "reboot").exists() else ""
    greeting = Join(post.node, post.hardware, post.agent_id, "", [], [], user_name(os.getuid()))
    greeting.boot_id = boot_id() + suffix
    host = Host(post.node, home.path, str(scripts), accounts.look_up)
    file_limit = sockets.raise_file_limit()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def with_each_keeper() -> None:
        while True:
            keeper = await _reach_keeper(home, post.keeper_role, spool, file_limit)
            if memory := await keeper.next(Memory):
                machine = AgentMachine(host, greeting, memory, post.launch_key)
                await Agent(machine, keeper, host, str(spool)).serve(post.routes())
            logger.warning("the keeper went away; starting another")
            await asyncio.sleep(REJOIN_S)

    await until_first(with_each_keeper(), stop.wait(), *more_duties)


def _clock_us() -> int:
    """It runs on while the machine sleeps, so a launch also expires meanwhile."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000


class Agent:
    def __init__(self, machine: AgentMachine, keeper: Link, host: Host, spool: str) -> None:
        self._machine, self._keeper, self._host = machine, keeper, host
        self._controller: Link | None = None
        self._health = HealthWatch(host.node, spool, self._report_health)
        self._relay = Relay(keeper, self._heartbeat_s)
        self._reboot: asyncio.Task[None] | None = None
        for name in set(os.listdir(host.scripts)) - set(map(str, machine.attempts_by_job)):
            os.unlink(f"{host.scripts}/{name}")

    async def serve(self, routes: Routes) -> None:
        """Until the keeper goes away."""
        await until_first(
            self._follow_keeper(),
            self._follow_controller(routes.controller),
            self._health.watch_disk(),
            self._health.run_checks(),
            *map(self._relay.follow, routes.gateways),
        )

    def _heartbeat_s(self) -> float:
        return self._machine.settings.heartbeat_s

    async def _follow_keeper(self) -> None:
        async for message in self._keeper.receive(Report | Returned):
            if isinstance(message, Returned):
                self._relay.pass_back(message)
                continue
            self._machine.on_report(message)
            self._health.look_at_disk()  # Before the room that these exits free is given away.
            if self._controller:
                self._controller.send(message)

    def _report_health(self) -> None:
        if self._controller and self._health.problem is not None:
            self._controller.send(Health(self._health.problem))

    async def _follow_controller(self, links: AsyncIterator[Link]) -> None:
        async for link in links:
            self._controller = link
            beats = asyncio.create_task(link.keep_beating(self._heartbeat_s))
            try:
                await self._take_orders(link)
            except Untrusted as error:  # A genuine controller sends them again, freshly signed.
                logger.warning("refusing orders: %s", error)
                await asyncio.sleep(REJOIN_S)
            finally:
                beats.cancel()
                link.close()

    async def _take_orders(self, link: Link) -> None:
        session, has_joined = os.urandom(16), False
        link.send(self._machine.join(session, _clock_us(), self._health.problem))
        async for orders in link.receive(Orders):
            self._carry_out(self._machine.on_orders(orders, _clock_us()))
            if orders.settings:
                self._health.configure(orders.settings.health)
                link.excuse_silence()
            if orders.reboot is not None and not (self._reboot and not self._reboot.done()):
                self._reboot = asyncio.create_task(self._run_reboot(orders.reboot))
            if orders.refusal and not orders.forget:
                logger.warning("not joined: %s", orders.refusal)
                await asyncio.sleep(REJOIN_S)
            if orders.refusal:
                link.send(self._machine.join(session, _clock_us(), self._health.problem))
            elif not has_joined:
                has_joined = True
                logger.info(
                    "joined cluster %s as %s", self._machine.settings.cluster, self._host.node
                )

    async def _run_reboot(self, features: tuple[str, ...]) -> None:
        variables = {
            "SLURMD_NODENAME": self._host.node,
            "ROTA_HOME": self._host.home,
            "ROTA_FEATURES": ",".join(features),
        }
        command = self._machine.settings.scripts.reboot
        if failure := await site_scripts.run(command, variables, None):
            logger.warning("the reboot command %s", failure)

    def _carry_out(self, todo: Instructions) -> None:
        for job_id, (script, account) in todo.write_scripts.items():
            try:
                _write_script(f"{self._host.scripts}/{job_id}", script, account)
            except OSError as error:
                self._machine.on_script_failure(todo, job_id, str(error.strerror))
        self._keeper.send(todo.commands)
        for job_id in todo.delete_scripts:
            with suppress(OSError):
                os.unlink(f"{self._host.scripts}/{job_id}")


def _write_script(path: str, script: bytes, account: Account) -> None:
    # Tasks that an earlier agent started may still be reading the old file.
    with open(f"{path}.new", "wb", opener=lambda name, flags: os.open(name, flags, 0o700)) as file:
        file.write(script)
        os.fchmod(file.fileno(), 0o700)
        os.fchown(file.fileno(), account.uid, -1)
    os.replace(file.name, path)


async def _reach_keeper(home: Home, role: str, spool: Path, file_limit: int) -> Link:
    keeper: subprocess.Popen[bytes] | None = None
    deadline = time.monotonic() + KEEPER_START_S
    command = [sys.executable, "-P", "-m", "rota.engine.keeper.keeper", role, str(spool)]
    while time.monotonic() < deadline:
        with suppress(OSError):
            return await Link.connect(str(spool / "keeper.sock"))
        if keeper is None or keeper.poll() is not None:
            # Not the agent's own streams: whoever reads those must not wait for the jobs.
            with open(home.log_file, "ab") as log:
                keeper = subprocess.Popen(
                    [*command, str(file_limit)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=os.environ | {"ROTA_HOME": home.path},
                    start_new_session=True,
                )
        await asyncio.sleep(0.01)
    raise RotaError(f"the keeper did not start; see {home.log_file}")
