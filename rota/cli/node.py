"""`rota node`."""

from rota.cli.common import parser_for
from rota.cli.terminal import warn
from rota.client import Client

_VERBS = {
    "drain": ("DrainNodes", "start nothing more there; running jobs run on"),
    "down": ("DrainNodes", "drain, and requeue or fail the running jobs"),
    "resume": ("ResumeNodes", "take jobs again"),
    "reboot": ("RebootNodes", "drain, run the site's reboot command, and resume"),
    "remove": ("RemoveNodes", "forget nodes that have no jobs, and revoke their tokens"),
}


def node(arguments: list[str]) -> None:
    parser = parser_for("node", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, (kind, meaning) in _VERBS.items():
        verb = verbs.add_parser(name, help=meaning)
        verb.add_argument("nodes", metavar="HOSTS", help="such as n[1-3,7]")
        if kind == "DrainNodes":
            verb.add_argument("--reason", required=True, help="shown by nodes and why")
            verb.set_defaults(evict=name == "down")
        elif kind == "RebootNodes":
            verb.add_argument("--reason", default="reboot requested", help="shown by nodes and why")
    fields = vars(parser.parse_args(arguments))
    warn(Client().send(_VERBS[fields.pop("verb")][0], **fields).get("warnings", ()))
