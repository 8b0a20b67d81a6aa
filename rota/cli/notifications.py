"""`rota notifications`."""

from urllib.parse import quote

from rota.cli.common import local_time, parser_for
from rota.cli.terminal import print_json, print_table
from rota.client import Client


def notifications(arguments: list[str]) -> None:
    parser = parser_for("notifications")
    parser.add_argument(
        "verb",
        nargs="?",
        choices=("list", "secret"),
        default="list",
        help="the receivers for which notices wait, or the secret that signs your jobs' webhooks",
    )
    parser.add_argument("--webhook", metavar="NAME", help="the secret of this site webhook instead")
    options = parser.parse_args(arguments)
    if options.webhook and options.verb != "secret":
        parser.error("--webhook goes with `secret`")
    if options.verb == "secret":
        name = quote(options.webhook or "", errors="replace")
        found = Client().get(f"/v1/notifications/secret?webhook={name}")
    else:
        found = Client().get("/v1/notifications")
    if options.json:
        print_json(found)
    elif options.verb == "secret":
        print(found["secret"])
    else:
        columns = ("kind", "owner", "address", "waiting", "since", "failures", "error")
        rows = (each | {"since": local_time(each["since"])} for each in found)
        header = [name.upper() for name in columns]
        print_table(header, ([row[name] for name in columns] for row in rows))
