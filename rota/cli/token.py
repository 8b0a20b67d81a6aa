"""`rota token`."""

import argparse
import sys
import time

from rota import tokens
from rota.cli.common import argument_type, local_time, parser_for
from rota.cli.terminal import print_json, print_table, safe
from rota.client import Client
from rota.errors import RotaError
from rota.units import parse_duration_s

JOIN_LIFETIME_S = 3600
USER_LIFETIME_S = 90 * 86_400


def token(arguments: list[str]) -> None:
    parser = parser_for("token", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    create = verbs.add_parser("create", help="print a new token; it is shown only this once")
    whose = create.add_mutually_exclusive_group()
    whose.add_argument("--user", metavar="NAME", help="whom it acts as; default: you")
    whose.add_argument("--join", action="store_true", help="for new nodes instead")
    create.add_argument("--label", default="", metavar="TEXT", help="shown in the list")
    create.add_argument(
        "--lifetime",
        type=argument_type(parse_duration_s),
        metavar="TIME",
        help="as for --time, so 0 is for ever; default: 90 days, or one hour with --join",
    )
    listing = verbs.add_parser("list", help="your tokens; for an administrator, all")
    for verb in (create, listing):
        verb.add_argument("--json", action="store_true", help="print JSON")
    verbs.add_parser("revoke", help="withdraw tokens at once").add_argument(
        "ids", nargs="+", metavar="ID"
    )
    options, client = parser.parse_args(arguments), Client()
    if options.verb == "create":
        _create(client, options)
    elif options.verb == "revoke":
        for each in options.ids:
            client.send("RevokeToken", token_id=_id_of(each) if each.startswith("rota_") else each)
    elif options.json:
        print_json(client.get("/v1/tokens"))
    else:
        print_table(
            ("ID", "KIND", "FOR", "EXPIRES", "LABEL"),
            (
                (
                    each["id"],
                    each["kind"],
                    each["subject"],
                    local_time(each["expires"]),
                    each["label"],
                )
                for each in client.get("/v1/tokens")
            ),
        )


def _id_of(secret: str) -> str:
    from rota.events.model import token_id

    return token_id(tokens.digest_of(secret))


def _create(client: Client, options: argparse.Namespace) -> None:
    me = client.get("/v1/me")
    if not me["pin"]:
        raise RotaError(
            "the cluster takes no connections from other machines: start it with `rota up --listen`"
        )
    lifetime_s = options.lifetime
    if lifetime_s is None:
        lifetime_s = JOIN_LIFETIME_S if options.join else USER_LIFETIME_S
    secret = tokens.mint(me["pin"])
    record = {
        "digest": tokens.digest_of(secret),
        "kind": "join" if options.join else "user",
        "subject": "" if options.join else options.user or me["user"],
        "label": options.label,
        "expires_us": int((time.time() + lifetime_s) * 1e6) if lifetime_s else None,
    }
    client.send("IssueToken", token=record)
    if options.json:
        print_json({"id": _id_of(secret), "token": secret, "address": me["address"]})
        return
    print(secret)
    if options.join:
        use = f"On each new node: rota agent --join {me['address']} --token TOKEN"
    else:
        use = f"On any machine: export ROTA_ADDRESS={me['address']} ROTA_TOKEN=TOKEN"
    print(safe(f"Its id is {_id_of(secret)}. {use}"), file=sys.stderr)
