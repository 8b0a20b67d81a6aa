"""The agent's I/O: one link to the controller, one to the keeper, and the scripts on disk."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.engine.agent.launch import Host
from rota.engine.agent.machine import AgentMachine, Instructions, StaleOrders
from rota.engine.agent.protocol import Orders, Report
from rota.engine.leader_links import leader_links
from rota.engine.wire import Link
from rota.errors import RotaError, Unavailable
from rota.events.model import Hardware
from rota.home import Home, user_name

REJOIN_S = 0.25
KEEPER_START_S = 20
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

logger = logging.getLogger(__name__)


async def run_agent(
    home: Home,
    node: str,
    keeper_role: str,
    hardware: Hardware,
    agent_id: str,
    find_leader: Callable[[], str],
) -> None:
    """Until a signal, or until the keeper dies. Jobs run on in either case."""
    spool = Path(home.spool(node))
    (spool / "scripts").mkdir(parents=True, exist_ok=True)
    host = Host(
        node, hardware.gpus not in ("", "0"), str(spool / "scripts"), _base_environment(home)
    )
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    keeper = await _reach_keeper(home, keeper_role, spool)
    reports = keeper.receive(Report)
    if (memory := await anext(reports, None)) is None:
        raise Unavailable("the keeper went away")
    agent = _Agent(AgentMachine(host, hardware, agent_id, memory), keeper, host.scripts)

    async def relay_reports() -> None:
        async for report in reports:
            agent.on_report(report)
        raise Unavailable("the keeper went away")

    duties = (
        relay_reports(),
        agent.follow_controller(home.controller_socket, find_leader),
        stop.wait(),
    )
    done, _ = await asyncio.wait(
        map(asyncio.ensure_future, duties), return_when=asyncio.FIRST_COMPLETED
    )
    for task in done:
        task.result()


class _Agent:
    def __init__(self, machine: AgentMachine, keeper: Link, scripts: str) -> None:
        self._machine, self._keeper, self._scripts = machine, keeper, scripts
        self._controller: Link | None = None
        for name in set(os.listdir(scripts)) - set(map(str, machine.attempts_by_job)):
            os.unlink(f"{scripts}/{name}")

    def on_report(self, report: Report) -> None:
        self._machine.on_report(report)
        if self._controller:
            self._controller.send(report)

    async def follow_controller(self, local_address: str, find_leader: Callable[[], str]) -> None:
        async for link in leader_links(local_address, lambda: asyncio.to_thread(find_leader)):
            self._controller = link
            link.send(self._machine.join())
            try:
                async for orders in link.receive(Orders):
                    self._carry_out(self._machine.on_orders(orders))
                    if orders.refusal and not orders.forget:
                        logger.warning("not joined: %s", orders.refusal)
                        await asyncio.sleep(REJOIN_S)
                    if orders.refusal:
                        link.send(self._machine.join())
            except StaleOrders as error:
                logger.warning("refusing orders: %s", error)
                link.close()
                await asyncio.sleep(REJOIN_S)

    def _carry_out(self, todo: Instructions) -> None:
        for job_id, script in todo.write_scripts.items():
            path = f"{self._scripts}/{job_id}"
            try:
                # Tasks that an earlier agent started may still be reading the old file.
                with open(f"{path}.new", "wb", opener=_executable) as file:
                    file.write(script)
                os.replace(file.name, path)
            except OSError as error:
                self._machine.on_script_failure(todo, job_id, str(error.strerror))
        self._keeper.send(todo.commands)
        for job_id in todo.delete_scripts:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._scripts}/{job_id}")


def _executable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)


def _base_environment(home: Home) -> dict[bytes, bytes]:
    user = user_name(os.getuid())
    variables = {
        "HOME": os.path.expanduser("~"),
        "USER": user,
        "LOGNAME": user,
        "PATH": _DEFAULT_PATH,
        "ROTA_HOME": home.path,
    }
    return {name.encode(): os.fsencode(value) for name, value in variables.items()}


async def _reach_keeper(home: Home, role: str, spool: Path) -> Link:
    keeper: subprocess.Popen[bytes] | None = None
    deadline = time.monotonic() + KEEPER_START_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            return await Link.connect(str(spool / "keeper.sock"))
        if keeper is None or keeper.poll() is not None:
            # Not the agent's own streams: whoever reads those must not wait for the jobs.
            with open(home.log_file, "ab") as log:
                keeper = subprocess.Popen(
                    [sys.executable, "-P", "-m", "rota.engine.agent.keeper", role, spool],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=os.environ | {"ROTA_HOME": home.path},
                    start_new_session=True,
                )
        await asyncio.sleep(0.01)
    raise RotaError(f"the keeper did not start; see {home.log_file}")
