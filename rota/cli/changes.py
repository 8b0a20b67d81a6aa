"""Commands that change jobs."""

import argparse
import re

from rota.cli.common import argument_type, parser_for
from rota.cli.terminal import complain, print_json
from rota.client import Client
from rota.units import parse_signal

_JOB_IN_LIST = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")


def cancel(arguments: list[str]) -> int:
    parser = _parser("cancel", how_many="*")
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--all", action="store_true", help="all of your own")
    whose.add_argument("-u", "--user", metavar="NAME", help="all of this user's")
    options = parser.parse_args(arguments)
    if bool(options.all or options.user) == bool(options.jobs):
        parser.error("name some jobs, or give --all or --user")
    if not options.jobs:
        client = Client()
        user = options.user or client.get("/v1/me")["user"]
        listed = (job for job in client.get("/v1/jobs") if job["user"] == user)
        options.jobs = list(dict.fromkeys(job["id"].partition("_")[0] for job in listed))
    return _change("Cancel", options)


def hold(arguments: list[str]) -> int:
    return _change("Hold", _parser("hold").parse_args(arguments))


def release(arguments: list[str]) -> int:
    return _change("Release", _parser("release").parse_args(arguments))


def requeue(arguments: list[str]) -> int:
    parser = _parser("requeue")
    parser.add_argument("--expedite", action="store_true", help="put it ahead of all other jobs")
    options = parser.parse_args(arguments)
    return _change("Requeue", options, expedite=options.expedite)


def signal(arguments: list[str]) -> int:
    parser = parser_for("signal")
    parser.add_argument(
        "signal", type=argument_type(parse_signal), metavar="SIGNAL", help="such as USR1"
    )
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="7, 7_3 or 7_[0-3,8]")
    parser.add_argument(
        "--to", choices=("script", "steps", "all"), default="all", help="default: all"
    )
    options = parser.parse_args(arguments)
    return _change("SendSignal", options, signal=options.signal, target=options.to)


def _parser(command: str, how_many: str = "+") -> argparse.ArgumentParser:
    parser = parser_for(command)
    parser.add_argument("jobs", nargs=how_many, metavar="JOB", help="7, 7_3 or 7_[0-3,8]")
    return parser


def _request(kind: str, job: str, fields: dict[str, object]) -> dict[str, object]:
    """As in Slurm, cancelling a step kills it."""
    step = re.fullmatch(r"(.+)\.([0-9]{1,9})", job)
    if step and kind in ("Cancel", "SendSignal"):
        return {"type": "SendSignal", "job": step[1], "signal": 9, **fields, "step": int(step[2])}
    return {"type": kind, "job": job, **fields}


def _change(kind: str, options: argparse.Namespace, **fields: object) -> int:
    """Each job is changed or refused by itself."""
    jobs = [job for word in options.jobs for job in _JOB_IN_LIST.findall(word) or [word]]
    replies = Client().send_all([_request(kind, job, fields) for job in jobs])
    errors = [reply.get("error") for reply in replies]
    if options.json:
        print_json([{"id": job, "error": error} for job, error in zip(jobs, errors, strict=True)])
    for error in filter(None, errors):
        complain("error", error)
    return int(any(errors))
