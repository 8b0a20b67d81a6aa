"""`rota up` and `rota down`."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from typing import IO, Any

from rota.cli import roles
from rota.cli.common import parser_for
from rota.cli.terminal import print_json, safe, warn
from rota.client import Client
from rota.errors import RotaError, Unavailable
from rota.home import Home
from rota.supervisor import ROLES, STOP_WAIT_S, stop_role

START_WAIT_S = 120
TROUBLE_WAIT_S = 20
NODE_WAIT_S = 5
CANCEL_EXTRA_WAIT_S = 15
MAX_LOG_FILE_BYTES = 10 * 2**20
_ERROR_PREFIX = "rota: error: "
_NODE_OPTIONS = ("cpus", "memory", "gpus")


def up(arguments: list[str]) -> int:
    parser = parser_for("up")
    parser.add_argument(
        "-d",
        "--detach",
        action="store_true",
        help="return once it takes jobs, and leave it running",
    )
    parser.add_argument("--config", metavar="FILE", help="apply this configuration")
    roles.add_node_options(parser)
    roles.add_store_options(parser)
    options = parser.parse_args(arguments)
    home = Home()
    home.create()
    with home.exclusively("up"):
        if home.pid_of("supervisor"):
            return _already_up(home, options)
        _prepare(home, options)
        with open(home.log_file, "ab") as log:
            messages = open(home.log_file, errors="replace")  # noqa: SIM115
            messages.seek(0, os.SEEK_END)
            supervisor = _start_supervisor(home, options, log)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            status = _await_ready(home, home.read_settings()["node"], supervisor, messages)
        except BaseException:
            supervisor.terminate()
            supervisor.wait()
            raise
    if os.getuid() == 0 and (closed := home.closed_directory()):
        warn([f"only root can use this cluster, since others cannot pass through {closed}"])
    _announce(home, options, status, "is up")
    return 0 if options.detach else _stay(supervisor, messages)


def _prepare(home: Home, options: argparse.Namespace) -> None:
    """Whatever is wrong is found before anything starts."""
    from rota.engine.agent.hardware import detect

    detect(options.cpus, options.memory, options.gpus)
    is_first = not home.read_settings()
    if options.config or (is_first and os.path.exists(home.default_config)):
        from rota.cli.config import checked

        checked(options.config or home.default_config)
    with home.exclusively("settings"):
        roles.check_and_save(home, roles.settings_for(home, options))
    _stop_roles(home)  # They outlive a supervisor that was killed.
    with suppress(FileNotFoundError):
        if os.path.getsize(home.log_file) > MAX_LOG_FILE_BYTES:
            os.replace(home.log_file, f"{home.log_file}.1")


def _start_supervisor(
    home: Home, options: argparse.Namespace, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    values = {name: getattr(options, name) for name in _NODE_OPTIONS}
    node = [f"--{name}={value}" for name, value in values.items() if value is not None]
    config = [f"--config={os.path.abspath(options.config)}"] if options.config else []
    environment = os.environ | {"ROTA_HOME": home.path}
    environment.pop("ROTA_REDIS_URL", None)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rota.supervisor", json.dumps([node, config])],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd="/",
        env=environment,
        start_new_session=True,
    )


def _await_ready(
    home: Home, node: str, supervisor: subprocess.Popen[bytes], messages: IO[str]
) -> Any:
    client = Client(home, retry_for_s=0)
    deadline, led_since, first_seq = time.monotonic() + START_WAIT_S, 0.0, 0
    trouble = ""
    while supervisor.poll() is None and time.monotonic() < deadline:
        for line in messages.readlines():
            if line.startswith(_ERROR_PREFIX):
                raise RotaError(line.removeprefix(_ERROR_PREFIX).rstrip())
            if complaint := line.partition(" WARNING ")[2].rstrip():
                trouble = f": {complaint}"
                deadline = min(deadline, time.monotonic() + TROUBLE_WAIT_S)
        with suppress(Unavailable):
            status = client.get("/v1/status")
            if status["leader"] and status["views_seq"] >= (
                first_seq := first_seq or status["seq"]
            ):
                led_since = led_since or time.monotonic()
                here = [each["name"] for each in client.get("/v1/nodes") if not each["away_since"]]
                if node in here or time.monotonic() - led_since > NODE_WAIT_S:
                    return client.get("/v1/status")
        time.sleep(0.02)
    raise RotaError(f"the cluster did not come up{trouble}; see {home.log_file}")


def _already_up(home: Home, options: argparse.Namespace) -> int:
    given = [
        f"--{name}" for name in (*_NODE_OPTIONS, "config") if getattr(options, name) is not None
    ]
    if roles.settings_for(home, options) != home.read_settings():
        raise RotaError(
            f"a cluster is already up in {home.path}, with other stores or another --listen"
        )
    if given:
        warn([f"{', '.join(given)} not applied: use `rota config apply`, or `rota down` first"])
    _announce(home, options, Client(home).get("/v1/status"), "is already up")
    return 0


def _announce(home: Home, options: argparse.Namespace, status: Any, news: str) -> None:
    warn(status["warnings"] + status["plugin_errors"])
    if options.json:
        print_json(status)
    else:
        print(safe(f"Cluster {status['cluster']} {news} in {home.path}."))
    sys.stdout.flush()


def _stay(supervisor: subprocess.Popen[bytes], messages: IO[str]) -> int:
    signal.signal(signal.SIGHUP, lambda number, frame: supervisor.send_signal(number))
    with suppress(KeyboardInterrupt):
        while supervisor.poll() is None:
            sys.stderr.write(messages.read())
            time.sleep(0.2)
    supervisor.terminate()
    return int(supervisor.wait() != 0)


def down(arguments: list[str]) -> None:
    parser = parser_for("down", reports=False)
    parser.add_argument(
        "--cancel", action="store_true", help="first cancel every pending and running job"
    )
    options = parser.parse_args(arguments)
    home = Home()
    with home.exclusively("up") if home.is_mine else nullcontext():
        _stop(home, options.cancel)


def _stop(home: Home, cancel: bool) -> None:
    if os.path.isdir(home.run) and not home.is_mine:
        raise RotaError(f"only the owner of {home.path} may stop its cluster")
    if os.path.exists(home.membership):
        raise RotaError(
            "this machine is one of a cluster's nodes: to stop its agent, send it SIGTERM"
        )
    was_up = any(not role.startswith(("keeper", "agent.")) for role in home.roles())
    if cancel and was_up:
        _cancel_all(Client(home))
    elif cancel and home.pid_of("keeper"):
        raise RotaError("jobs are running, but the cluster is down: run `rota up --detach` first")
    stop_role(home, "supervisor", len(ROLES) * STOP_WAIT_S)
    stop_role(home, "projector")
    _stop_roles(home)
    with suppress(FileNotFoundError):
        os.unlink(home.gateway_socket)  # It is how other users can tell.
    deadline = time.monotonic() + 0.5  # A keeper without jobs leaves at once.
    while home.pid_of("keeper") and time.monotonic() < deadline:
        time.sleep(0.01)
    print("The cluster is down." if was_up else f"No cluster is running in {safe(home.path)}.")
    if home.pid_of("keeper"):
        print("Running jobs run on, and are collected when it is up again.")


def _cancel_all(client: Client) -> None:
    kill_wait_s = client.get("/v1/config")["config"]["jobs"]["kill_wait_s"]
    deadline = time.monotonic() + kill_wait_s + CANCEL_EXTRA_WAIT_S
    while client.send("CancelAll") and (jobs := client.get("/v1/jobs")):
        if all(job["state"] == "COMPLETING" for job in jobs):
            nodes = client.get("/v1/nodes")
            can_end = any(node["used"] and not node["away_since"] for node in nodes)
            if not can_end or time.monotonic() > deadline:
                for job in client.get("/v1/jobs")[:10]:
                    warn([f"job {job['id']} is cancelled, but {job['nodes']} has not ended it"])
                return
            time.sleep(0.05)


def _stop_roles(home: Home) -> None:
    """Keepers are never stopped. Further nodes' agents wait, as those of other machines do."""
    for role in ROLES:
        stop_role(home, role)
