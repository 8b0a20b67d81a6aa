"""`rota producer`."""

import argparse
import shlex
from typing import Any

from rota.cli.common import parser_for
from rota.cli.terminal import print_json, print_table, safe
from rota.client import Client


def producer(arguments: list[str]) -> None:
    parser = parser_for("producer", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser("add", help="make its topic, or change what it may do")
    add.add_argument("name", metavar="NAME")
    add.add_argument(
        "--users",
        required=True,
        nargs="+",
        metavar="LIST",
        help="whom it may act as; the first is its default, and `all` is every ordinary user",
    )
    add.add_argument("--role", choices=("user", "operator", "administrator"), default="user")
    add.add_argument("--schema-registry", default="", metavar="URL", help="for Confluent's framing")
    listing = verbs.add_parser("list", help="each one's rights, and how far it has been read")
    for verb in (add, listing):
        verb.add_argument("--json", action="store_true", help="print JSON")
    verbs.add_parser("remove", help="stop reading its topic").add_argument("name", metavar="NAME")
    options, client = parser.parse_args(arguments), Client()
    if options.verb == "add":
        _add(client, options)
    elif options.verb == "remove":
        client.send("RemoveProducer", name=options.name)
    elif options.json:
        print_json(client.get("/v1/producers"))
    else:
        columns = ("name", "role", "topic", "accepted", "refused")
        print_table(
            [each.upper() for each in (*columns, "users")],
            (
                [*map(each.get, columns), ",".join(each["users"])]
                for each in client.get("/v1/producers")
            ),
        )


def _add(client: Client, options: argparse.Namespace) -> None:
    users = [name for word in options.users for name in word.split(",") if name]
    fields = {"name": options.name, "users": users, "role": options.role}
    client.send("AddProducer", producer=fields | {"schema_registry": options.schema_registry})
    added = next(each for each in client.get("/v1/producers") if each["name"] == options.name)
    added |= _instructions(added)
    if options.json:
        print_json(added)
        return
    lines = [
        f"Producer {added['name']} writes to {added['topic']}, as {', '.join(users)}.",
        f"Each outcome comes on {added['events_topic']}.",
        "",
        "Client settings, beside its own login:",
        *(f"  {name}={value}" for name, value in added["settings"].items()),
        "",
        f"ACLs, if its principal is User:{added['name']}:",
        *(f"  {command}" for command in added["acls"]),
    ]
    print("\n".join(line and safe(line) for line in lines))


def _instructions(added: dict[str, Any]) -> dict[str, Any]:
    name, events = added["name"], added["topic"].rpartition(".requests.")[0] + ".events"
    settings = added.pop("kafka") | {
        "acks": "all",
        "enable.idempotence": "true",
        "isolation.level": "read_committed",
    }
    grant = (
        f"kafka-acls.sh --bootstrap-server {shlex.quote(settings['bootstrap.servers'])} "
        f"--command-config ADMIN_FILE --add --allow-principal User:{name}"
    )
    acls = [
        f"{grant} --topic {added['topic']} --operation Write",
        f"{grant} --topic {events} --operation Read",
    ]
    return {"events_topic": events, "settings": settings, "acls": acls}
