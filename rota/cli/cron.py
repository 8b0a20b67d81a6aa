"""`rota cron`."""

import argparse
from typing import Any

from rota.cli.common import local_time, parser_for
from rota.cli.submit import located
from rota.cli.terminal import print_json, print_table, safe, warn
from rota.cli.workflow import naming
from rota.client import Client
from rota.errors import Refusal, RotaError
from rota.sbatch.parser import Choices
from rota.sbatch.request import Submission
from rota.workflow_file import read_workflow

_ADD_USAGE = "rota cron add NAME SCHEDULE [OPTIONS] (--workflow FILE | SUBMIT_ARGUMENT...)"
_NOT_RECURRING = ("_wait", "_test_only", "_request_id", "_parsable", "_quiet", "_json", "_help")


def cron(arguments: list[str]) -> None:
    parser = parser_for("cron", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser(
        "add",
        help="add a schedule, or replace it",
        usage=_ADD_USAGE,
        epilog="All else is as for `rota submit`: options, then a script or --wrap COMMAND.",
        allow_abbrev=False,
    )
    add.add_argument("name", metavar="NAME")
    add.add_argument("schedule", metavar="SCHEDULE", help="such as '30 2 * * mon-fri' or @daily")
    add.add_argument("--workflow", metavar="FILE")
    add.add_argument("--time-zone", metavar="ZONE", help="the default is this machine's")
    add.add_argument(
        "--overlap",
        choices=("skip", "allow", "replace"),
        default="skip",
        help="when the last run has not ended (default: skip)",
    )
    add.add_argument(
        "--missed",
        choices=("skip", "once"),
        default="skip",
        help="for ticks that passed while the cluster was down (default: skip)",
    )
    listing = verbs.add_parser("list", help="each one's next tick, and what came of its last")
    for verb in (add, listing):
        verb.add_argument("--json", action="store_true", help="print JSON")
    for name, summary in (("remove", "for good"), ("pause", "for now"), ("resume", "go on")):
        verb = verbs.add_parser(name, help=summary)
        verb.add_argument("name", metavar="NAME")
        verb.add_argument("--user", default="", help="whose it is, for operators")
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    (options, rest), client = parser.parse_known_args(own), Client()
    rest += arguments[len(own) + 1 :]
    if rest and (options.verb != "add" or options.workflow):
        parser.error(f"unrecognized arguments: {safe(' '.join(rest))}")
    if options.verb == "add":
        _add(client, options, rest)
    elif options.verb == "list":
        _list(client.get("/v1/crons"), options.json)
    elif options.verb == "remove":
        client.send("RemoveCron", name=options.name, user=options.user)
    else:
        paused = options.verb == "pause"
        client.send("PauseCron", name=options.name, user=options.user, paused=paused)


def _own_zone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError) as error:
        raise RotaError("cannot tell this machine's time zone; give --time-zone") from error


def _add(client: Client, options: argparse.Namespace, rest: list[str]) -> None:
    fields = {name: getattr(options, name) for name in ("name", "schedule", "overlap", "missed")}
    fields["time_zone"] = _own_zone() if options.time_zone is None else options.time_zone
    if options.workflow:
        built = read_workflow(options.workflow)
        with naming(options.workflow, built):
            reply = client.send("SetCron", work=built.request(), **fields)
    else:
        submission = _submission(options.name, rest)
        work = {"type": "Submit", "spec": submission.spec, "payload": submission.payload}
        try:
            reply = client.send("SetCron", work=work, **fields)
        except Refusal as refusal:
            raise located(refusal, submission.choices) from refusal
    warn(reply.get("warnings", ()))
    key = (client.get("/v1/me")["user"], options.name)
    for added in (each for each in client.get("/v1/crons") if (each["user"], each["name"]) == key):
        if options.json:
            print_json(added)
        elif added["paused"]:
            print(f"{added['name']} is still paused")
        else:
            print(f"{added['name']} next runs at {local_time(added['next_tick'])}, local time")


def _submission(name: str, words: list[str]) -> Submission:
    choices = Choices()
    operands = choices.read_words(words)
    if not operands and "_wrap" not in choices.fields:
        raise RotaError("say what to run: a script, --wrap COMMAND or --workflow FILE")
    submission = Submission(choices, operands)
    for field in submission.choices.fields.keys() & _NOT_RECURRING:
        raise RotaError(f"{submission.choices.origins[field]} has no meaning for a recurring job")
    if "name" not in submission.choices.fields:
        submission.spec["name"] = name
    warn(submission.warnings)
    return submission


def _list(found: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    print_table(
        ("NAME", "USER", "SCHEDULE", "ZONE", "NEXT", "LAST", "OUTCOME"),
        (
            (
                *map(each.get, ("name", "user", "schedule", "time_zone")),
                "paused" if each["paused"] else local_time(each["next_tick"]),
                local_time(each["last_tick"]),
                f"not run: {each['problem']}"
                if each["problem"]
                else each["last_run"] and f"{each['kind']} {each['last_run']}",
            )
            for each in found
        ),
    )
