"""`rota agent`: a node of this machine's cluster, or of another's."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from rota import logs, sockets
from rota.cli import roles
from rota.cli.common import parser_for
from rota.client import Client
from rota.errors import RotaError
from rota.home import Home

if TYPE_CHECKING:
    from rota.events.model import Hardware

_TOKEN_VARIABLE = "ROTA_JOIN_TOKEN"


def agent(arguments: list[str]) -> None:
    parser = parser_for("agent", reports=False)
    parser.add_argument(
        "--join",
        metavar="HOST:PORT",
        help="the cluster's address, or several with commas; needed only the first time",
    )
    parser.add_argument(
        "--token", help=f"from `rota token create --join`; or set {_TOKEN_VARIABLE}"
    )
    parser.add_argument("--name", type=roles.plain_name, help="default: the host's name")
    parser.add_argument(
        "--rebooted", action="store_true", help="count this start as the end of a reboot"
    )
    roles.add_node_options(parser)
    options = parser.parse_args(arguments)
    if options.token:
        _start_again_without_token(options)
    import uvloop

    from rota.engine.agent.hardware import detect

    hardware, home = detect(options.cpus, options.memory, options.gpus), Home()
    token = os.environ.pop(_TOKEN_VARIABLE, "").strip()
    if options.join or os.path.exists(home.membership):
        uvloop.run(_as_member(home, options, hardware, token))
    else:
        uvloop.run(_as_local_node(home, options, hardware))


def _start_again_without_token(options: argparse.Namespace) -> None:
    """Every user of the machine can read a command line, for as long as the agent runs."""
    if not options.join:
        raise RotaError("--token goes with --join ADDRESS")
    given = {name: value for name, value in vars(options).items() if name != "token"}
    words = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in given.items()
        if value is not None and value is not False
    ]
    command = [sys.executable, "-P", "-m", "rota", "agent", *words]
    os.execve(sys.executable, command, os.environ | {_TOKEN_VARIABLE: options.token})


async def _as_local_node(home: Home, options: argparse.Namespace, hardware: "Hardware") -> None:
    from rota.engine.agent.agent import Post, run_agent
    from rota.engine.agent.routes import local_routes

    if not (own_name := home.read_settings().get("node")):
        advice = "join one with --join ADDRESS --token TOKEN, or start `rota up` first"
        raise RotaError(f"no cluster has run in {home.path}; {advice}")
    name = options.name or own_name
    suffix = "" if name == own_name else f".{name}"
    home, settings = roles.enter(f"agent{suffix}", options)
    routes = partial(
        local_routes, home, name, partial(Client(home, retry_for_s=0).get, "/v1/leader")
    )
    await run_agent(
        home, Post(name, settings["id"], f"keeper{suffix}", hardware, routes), options.rebooted
    )


async def _as_member(
    home: Home, options: argparse.Namespace, hardware: "Hardware", token: str
) -> None:
    from rota.engine.agent.agent import Post, run_agent
    from rota.engine.agent.local_door import serve_users
    from rota.engine.agent.membership import join
    from rota.engine.agent.routes import remote_routes

    addresses = options.join.split(",") if options.join else []
    for address in addresses:
        sockets.parse_address(address)
    signal.signal(signal.SIGHUP, lambda *_: None)
    logs.set_up("agent")
    home.create()
    if home.read_settings():
        raise RotaError(f"{home.path} holds a cluster of its own; join from another ROTA_HOME")
    if not home.claim("agent"):
        raise RotaError(f"process {home.pid_of('agent')} is already the agent in {home.path}")
    member = await join(home, options.name, addresses, token)
    post = Post(
        member.node,
        member.agent_id,
        "keeper",
        hardware,
        partial(remote_routes, member),
        member.launch_key,
    )
    try:
        await run_agent(home, post, options.rebooted, serve_users(home, member))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(home.gateway_socket)  # It is how other users can tell.
