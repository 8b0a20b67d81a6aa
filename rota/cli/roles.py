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
_CLIENT_FILES = ("kafka_config", "redis_config")


def add_store_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "stores", "Remembered in the cluster's directory. The default is two SQLite files."
    )
    group.add_argument("--kafka", metavar="HOST:PORT", help="keep the log in Kafka")
    group.add_argument(
        "--kafka-config",
        type=_client_file,
        metavar="FILE",
        help="Kafka's address, SASL and TLS, as kcat's or Java's properties; `off` forgets it",
    )
    group.add_argument(
        "--redis",
        type=_url_without_secrets,
        metavar="URL",
        help="keep the views in Redis; default: ROTA_REDIS_URL, which may hold a password",
    )
    group.add_argument(
        "--redis-config",
        type=_client_file,
        metavar="FILE",
        help="Redis's url, user, password, cacert, cert and key; `off` forgets it",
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


def _client_file(text: str) -> str:
    """Only the path is remembered, so a new password takes an edit and a restart."""
    return text if text in ("", "off") else os.path.abspath(text)


def _url_without_secrets(text: str) -> str:
    if re.search(r"//[^@]*:.*@|password=", text):
        raise argparse.ArgumentTypeError(
            "every user can see a command line; "
            "put the password in a file for --redis-config, or the URL in ROTA_REDIS_URL"
        )
    return text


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
    from rota.engine import stores

    saved = home.read_settings()
    if os.path.exists(home.membership):
        raise RotaError(
            f"{home.path} is a node of another machine's cluster; use another ROTA_HOME"
        )
    names = ("kafka", "redis", "cluster", "listen", *_CLIENT_FILES)
    given = {name: getattr(options, name, None) for name in names}
    given["redis"] = given["redis"] or os.environ.get("ROTA_REDIS_URL")
    wants_kafka = given["kafka"] or given["kafka_config"] not in (None, "", "off")
    if saved and wants_kafka and not saved["kafka"]:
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
    for name in _CLIENT_FILES:
        if settings.get(name) == "off":
            del settings[name]
    for store, address in stores.addresses_in_files(settings).items():
        if given[store] and address != settings[store]:
            path = settings[f"{store}_config"]
            option = "--redis or ROTA_REDIS_URL" if store == "redis" else "--kafka"
            raise RotaError(f"{path} has another address than {option}; keep one of them")
        settings[store] = address
    return settings | {"listen": ""} if settings["listen"] == "off" else settings


def check_and_save(home: Home, settings: dict[str, str]) -> None:
    """A mistyped address or password must not be remembered."""
    from rota.engine import stores

    saved = home.read_settings()
    if settings["listen"] not in ("", saved.get("listen")):
        for offset in (0, sockets.CONTROLLER_PORT_OFFSET):
            sockets.listen_tcp(settings["listen"], offset).close()
    is_known = all(settings.get(name) == saved.get(name) for name in ("redis", "redis_config"))
    stores.check(home, settings, views_may_be_away=is_known)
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
