"""`rota notify` and `rota remote`: the outside facts that jobs may wait for."""

import getpass
import sys

from rota import tokens
from rota.cli.common import local_time, parser_for
from rota.cli.terminal import print_json, print_table
from rota.client import Client


def notify(arguments: list[str]) -> None:
    parser = parser_for("notify")
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("name", metavar="NAME", nargs="?", help="as in --dependency=signal:NAME")
    subject.add_argument("--list", action="store_true", help="the signals that stand")
    outcome = parser.add_mutually_exclusive_group()
    for name, summary in (("failed", "fail the waits for it"), ("clear", "forget that it came")):
        outcome.add_argument(
            f"--{name}", action="store_const", const=name, dest="outcome", help=summary
        )
    options, client = parser.parse_args(arguments), Client()
    if not options.list:
        sent = {"name": options.name, "outcome": options.outcome or "ready"}
        client.send("Notify", **sent)
        if options.json:
            print_json(sent)
        return
    found = [
        each for each in client.get("/v1/signals") if options.outcome in (None, each["outcome"])
    ]
    if options.json:
        print_json(found)
    else:
        print_table(
            ("NAME", "USER", "OUTCOME", "SENT", "BY"),
            ((s["name"], s["user"], s["outcome"], local_time(s["sent"]), s["by"]) for s in found),
        )


def remote(arguments: list[str]) -> None:
    parser = parser_for("remote", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser("add", help="add one, or change it; a token of its comes on stdin")
    add.add_argument("name", metavar="NAME", help="as in --dependency=afterok:123@NAME")
    add.add_argument("address", metavar="HOST:PORT", help="of its gateway")
    verbs.add_parser("list").add_argument("--json", action="store_true", help="print JSON")
    verbs.add_parser("remove", help="waits for its jobs fail").add_argument("name", metavar="NAME")
    options, client = parser.parse_args(arguments), Client()
    if options.verb == "add":
        client.send("AddRemote", name=options.name, address=options.address, token=_read_token())
    elif options.verb == "remove":
        client.send("RemoveRemote", name=options.name)
    elif options.json:
        print_json(client.get("/v1/remotes"))
    else:
        print_table(("NAME", "ADDRESS"), ([*each.values()] for each in client.get("/v1/remotes")))


def _read_token() -> str:
    """Not from the command line, which other users can see."""
    if sys.stdin.isatty():
        token = getpass.getpass("The other cluster's token: ").strip()
    else:
        token = sys.stdin.buffer.read(4096).decode("utf-8-sig", "replace").strip()
    tokens.pin_of(token)
    return token
