"""`rota reservation`."""

import argparse
import time

from rota.cli.common import argument_type, local_time, parser_for
from rota.cli.terminal import print_json, print_table, warn
from rota.client import Client
from rota.errors import RotaError
from rota.units import parse_count, parse_duration_s, parse_time_us

_FLAGS = {
    "magnetic": "draw in its users' jobs that name no reservation",
    "flex": "its jobs may also use other nodes and times",
    "maintenance": "may overlap running jobs and other reservations, and wins over them",
}


def reservation(arguments: list[str]) -> None:
    parser = parser_for("reservation", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("list", help="each with its current or next window").add_argument(
        "--json", action="store_true"
    )
    verbs.add_parser("delete", help="its running jobs run on").add_argument("name")
    create = verbs.add_parser("create", help="set whole nodes aside")
    create.add_argument("name")
    create.add_argument(
        "--start", type=argument_type(parse_time_us), metavar="TIME", help="default: now"
    )
    length = create.add_mutually_exclusive_group(required=True)
    length.add_argument("--duration", type=argument_type(parse_duration_s), help="as for --time")
    length.add_argument("--end", type=argument_type(parse_time_us), metavar="TIME")
    create.add_argument("--nodes", default="ALL", metavar="HOSTS", help="default: ALL")
    create.add_argument(
        "--node-count", type=argument_type(parse_count), metavar="N", help="pick so many free ones"
    )
    create.add_argument("--users", default="", metavar="LIST")
    create.add_argument("--accounts", default="", metavar="LIST")
    create.add_argument(
        "--repeat", default="never", choices=("hourly", "daily", "weekday", "weekend", "weekly")
    )
    create.add_argument(
        "--time-zone", metavar="ZONE", help="whose time of day a repeat keeps; default: local"
    )
    create.add_argument(
        "--ignore-jobs", action="store_true", help="even where jobs may still be running"
    )
    for flag, meaning in _FLAGS.items():
        create.add_argument(f"--{flag}", action="store_true", help=meaning)
    options = parser.parse_args(arguments or ["list"])
    if options.verb == "create":
        _create(options)
    elif options.verb == "delete":
        warn(Client().send("DeleteReservation", name=options.name).get("warnings", ()))
    else:
        _list(options.json)


def _create(options: argparse.Namespace) -> None:
    from tzlocal import get_localzone_name

    start_us = options.start or time.time_ns() // 1000
    duration_s = (options.end - start_us) // 1_000_000 if options.end else options.duration
    if duration_s <= 0:
        raise RotaError("a reservation must end, and after it starts")
    fields = {
        "name": options.name,
        "start_us": start_us,
        "duration_s": duration_s,
        "users": list(filter(None, options.users.split(","))),
        "accounts": list(filter(None, options.accounts.split(","))),
        "repeat": options.repeat,
        "time_zone": options.time_zone or get_localzone_name() or "UTC",
        **{flag: getattr(options, flag) for flag in _FLAGS},
    }
    reply = Client().send(
        "CreateReservation",
        reservation=fields,
        nodes=options.nodes,
        node_count=options.node_count,
        ignore_jobs=options.ignore_jobs,
    )
    warn(reply.get("warnings", ()))


def _list(as_json: bool) -> None:
    found = Client().get("/v1/reservations")
    if as_json:
        print_json(found)
        return
    print_table(
        ("NAME", "STATE", "START", "END", "REPEAT", "USERS", "ACCOUNTS", "FLAGS", "NODES"),
        (
            (
                each["name"],
                "active" if each["active"] else "waiting",
                local_time(each["start"]),
                local_time(each["end"]),
                each["repeat"],
                ",".join(each["users"]),
                ",".join(each["accounts"]),
                ",".join(flag for flag in _FLAGS if each[flag]),
                each["nodes"],
            )
            for each in found
        ),
    )
