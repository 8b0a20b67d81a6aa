"""Each role in the foreground, and the options that `rota up` shares with them."""

import argparse
import os
import re
import signal
import uuid
from contextlib import closing

from rota import logs, sockets
from rota.cli.common import argument_type, parser_for
from rota.errors import RotaError
from rota.home import Home, host_name
from rota.units import parse_count, parse_mib

DEFAULT_CLUSTER = "rota"


def add_store_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "stores", "Remembered in the cluster's directory. The default is two SQLite files."
    )
    group.add_argument("--kafka", metavar="HOST:PORT", help="keep the log in Kafka")
    group.add_argument(
        "--redis",
        metavar="URL",
        default=os.environ.get("ROTA_REDIS_URL"),
        help="keep the views in Redis; ROTA_REDIS_URL keeps a password out of `ps`",
    )
    group.add_argument(
        "--cluster",
        type=plain_name,
        metavar="NAME",
        help=f"prefixes topics and keys; default: {DEFAULT_CLUSTER}",
    )
    parser.add_argument(
        "--listen",
        nargs="?",
        const=f"0.0.0.0:{sockets.DEFAULT_PORT}",
        type=_listen_address,
        metavar="HOST:PORT",
        help="take other machines over TLS, on this port and the next; alone, it is "
        f"0.0.0.0:{sockets.DEFAULT_PORT}; remembered until --listen=off",
    )


def _listen_address(text: str) -> str:
    if text != "off":
        sockets.parse_address(text)
    return text


def add_node_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "this node", "Each replaces what is detected, until the agent stops."
    )
    group.add_argument("--cpus", type=argument_type(parse_count), metavar="N")
    group.add_argument(
        "--memory", type=argument_type(parse_mib), metavar="SIZE", help="such as 64G"
    )
    group.add_argument("--gpus", metavar="[TYPE:]N", help="such as 4 or a100:2,v100:2")


def plain_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise argparse.ArgumentTypeError("a name has up to 64 letters, digits and _.-")
    return text


def settings_for(home: Home, options: argparse.Namespace) -> dict[str, str]:
    """What was remembered, with what was given. Addresses may change, but not the log itself."""
    saved = home.read_settings()
    if os.path.exists(home.membership):
        raise RotaError(
            f"{home.path} is a node of another machine's cluster; use another ROTA_HOME"
        )
    given = {name: getattr(options, name, None) for name in ("kafka", "redis", "cluster", "listen")}
    if saved and given["kafka"] and not saved["kafka"]:
        raise RotaError(
            f"{home.path} holds an embedded cluster; give the Kafka one another ROTA_HOME"
        )
    if saved and given["cluster"] not in (None, saved["cluster"]):
        raise RotaError(f"{home.path} holds cluster {saved['cluster']}; use another ROTA_HOME")
    # The node keeps its name, and so its jobs, if the host is renamed.
    fresh = {
        "id": uuid.uuid4().hex,
        "node": host_name(),
        "cluster": DEFAULT_CLUSTER,
    }
    fresh |= {"kafka": "", "redis": "", "listen": ""}
    settings = fresh | saved | {name: value for name, value in given.items() if value}
    return settings | {"listen": ""} if settings["listen"] == "off" else settings


def check_and_save(home: Home, settings: dict[str, str]) -> None:
    """A mistyped address must not be remembered."""
    from rota.engine import stores

    if settings["listen"] not in ("", home.read_settings().get("listen")):
        for offset in (0, sockets.CONTROLLER_PORT_OFFSET):
            sockets.listen_tcp(settings["listen"], offset).close()
    with closing(stores.open_log(home, settings)) as log:
        if settings["redis"] != home.read_settings().get("redis"):
            with closing(stores.open_views(home, settings, log)) as views:
                views.read({})
    home.write_settings(settings)


def enter(
    role: str, options: argparse.Namespace, waits: bool = False
) -> tuple[Home, dict[str, str]]:
    signal.signal(signal.SIGHUP, lambda *_: None)  # Only a leading controller acts on it.
    logs.set_up(role)
    home = Home()
    home.create()
    with home.exclusively("settings"):
        if (settings := settings_for(home, options)) != home.read_settings():
            check_and_save(home, settings)
    if not home.claim(role, waits):
        raise RotaError(f"process {home.pid_of(role)} is already the {role} in {home.path}")
    return home, settings


def controller(arguments: list[str]) -> None:
    parser = parser_for("controller", reports=False)
    add_store_options(parser)
    parser.add_argument("--config", metavar="FILE", help="apply it on taking the lead")
    options = parser.parse_args(arguments)
    import uvloop

    from rota.cli.config import checked
    from rota.engine.controller.leadership import Controller

    path = options.config and os.path.abspath(checked(options.config).path)
    # A second controller in one directory is a standby: it waits for the first to go.
    home, settings = enter("controller", options, waits=True)
    uvloop.run(Controller(home, settings, path).run())


def gateway(arguments: list[str]) -> None:
    parser = parser_for("gateway", reports=False)
    add_store_options(parser)
    home, settings = enter("gateway", parser.parse_args(arguments))
    import uvloop

    from rota.engine import stores
    from rota.gateway.server import run_gateway

    log = stores.open_log(home, settings)
    uvloop.run(run_gateway(home, settings["listen"], log, stores.open_views(home, settings, log)))


def projector(arguments: list[str]) -> None:
    parser = parser_for("projector", reports=False)
    add_store_options(parser)
    home, settings = enter("projector", parser.parse_args(arguments))
    from rota.engine import stores
    from rota.projections.projector import Projector

    with closing(stores.open_log(home, settings)) as log:
        follower = Projector(log, stores.open_views(home, settings, log))
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        follower.follow()
