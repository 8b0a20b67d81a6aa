"""`rota workflow`."""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rota.cli.common import local_time, parser_for
from rota.cli.terminal import print_fields, print_json, print_table, safe, warn
from rota.client import Client, NotRunning
from rota.errors import Refusal, Unavailable
from rota.workflow_file import read_workflow
from rota.workflows import Workflow

MAX_NAMES_SHOWN = 6

_COLOURS = {
    "RUNNING": "lightskyblue",
    "PENDING": "lightyellow",
    "COMPLETED": "palegreen",
    "FAILED": "salmon",
    "UPSTREAM_FAILED": "navajowhite",
    "CANCELLED": "gray80",
    "SKIPPED": "gray90",
}


def workflow(arguments: list[str]) -> int:
    parser = parser_for("workflow", reports=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", help="submit a file's jobs, all or none")
    run.add_argument("file", metavar="FILE")
    run.add_argument("--parsable", action="store_true", help="print only its id")
    run.add_argument("--request-id", metavar="ID", help="a repeat gives the first one's id")
    status = verbs.add_parser("status", help="one workflow's jobs, or a list of workflows")
    status.add_argument("id", metavar="ID", nargs="?")
    graph = verbs.add_parser("graph", help="draw a workflow, or check and draw a file")
    graph.add_argument("id", metavar="ID|FILE")
    graph.add_argument("--dot", action="store_true", help="for Graphviz")
    cancel = verbs.add_parser("cancel", help="cancel its jobs, and submit no more")
    resume = verbs.add_parser("resume", help="run again what failed or never ran")
    wait = verbs.add_parser("wait", help="wait for its end; exit 1 unless it completed")
    for verb in (cancel, resume, wait):
        verb.add_argument("id", metavar="ID")
    for verb in (run, cancel, resume):
        verb.add_argument("--wait", action="store_true", help="until it has ended")
    for verb in (run, status, graph, cancel, resume, wait):
        verb.add_argument("--json", action="store_true", help="print JSON")
    options, client = parser.parse_args(arguments), Client()
    if options.verb == "graph":
        _graph(client, options)
    elif options.verb == "status" and options.id is None:
        _list(client, options.json)
    elif options.verb == "status":
        _status(client, client.get(_path(options.id)), options.json)
    else:
        return _act(client, options)
    return 0


@contextmanager
def naming(path: str, built: Workflow) -> Iterator[None]:
    """Refusals then name the file, the job and the key."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{path}: {built.explain(refusal)}") from refusal


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0


def _path(text: str) -> str:
    if not _is_id(text):
        raise Refusal(f"invalid workflow id {text[:80]!r}; `rota workflow status` lists them")
    return f"/v1/workflows/{text}"


def _act(client: Client, options: argparse.Namespace) -> int:
    path = _path(_submit(client, options) if options.verb == "run" else options.id)
    if options.verb in ("cancel", "resume"):
        client.send(f"{options.verb.title()}Workflow", workflow_id=int(options.id))
    if options.verb != "wait" and not options.wait:
        if options.json:
            print_json(client.get(path))
        return 0
    found = _await_end(client, path)
    if options.json or not getattr(options, "parsable", False):
        _status(client, found, options.json)
    return int(found["state"] != "COMPLETED" and options.verb != "cancel")


def _submit(client: Client, options: argparse.Namespace) -> str:
    built, request_id = read_workflow(options.file), options.request_id or os.urandom(12).hex()
    try:
        with naming(options.file, built):
            request = built.request()
            reply = client.send(request.pop("type"), request_id=request_id, **request)
    except NotRunning:
        raise
    except Unavailable as error:
        advice = f"Repeat with --request-id={request_id} to have it exactly once."
        raise Unavailable(f"{error}\nIt may or may not have been accepted. {advice}") from error
    warn(reply.get("warnings", ()))
    made = str(reply["workflow_id"])
    if not options.json:
        print(made if options.parsable else f"Submitted workflow {made}", flush=True)
    return made


def _await_end(client: Client, path: str) -> dict[str, Any]:
    while True:
        try:
            found: dict[str, Any] = client.get(f"{path}/end")
            if found["ended"]:
                return found
        except NotRunning:
            raise
        except Unavailable:
            time.sleep(1)


def _counts(found: dict[str, Any]) -> str:
    return ", ".join(f"{count} {state.lower()}" for state, count in found["counts"].items())


def _list(client: Client, as_json: bool) -> None:
    found = client.get("/v1/workflows")
    if as_json:
        print_json(found)
        return
    print_table(
        ("ID", "NAME", "USER", "STATE", "SUBMITTED", "JOBS"),
        (
            (
                *map(each.get, ("id", "name", "user", "state")),
                local_time(each["submitted"]),
                _counts(each),
            )
            for each in found
        ),
    )


def _status(client: Client, found: dict[str, Any], as_json: bool) -> None:
    jobs = client.get(f"/v1/workflows/{found['id']}/jobs")
    if as_json:
        print_json(found | {"jobs": jobs})
        return
    times = {name: local_time(found[name]) for name in ("submitted", "ended")}
    head = {name: found[name] for name in ("id", "name", "user", "state")}
    print_fields(head | times | {"jobs": _counts(found)})
    print()
    print_table(
        ("NAME", "STATE", "JOB", "TASKS", "AFTER"),
        (
            (job["name"], job["state"], job["job"], _tasks(job), _after(job, MAX_NAMES_SHOWN))
            for job in jobs
        ),
    )


def _tasks(job: dict[str, Any]) -> str:
    tasks, left = job["tasks"], job["tasks_left"]
    return f"{tasks - left}/{tasks}" if 0 < left < tasks else str(tasks)


def _after(job: dict[str, Any], most: int) -> str:
    names = job["after"]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    when = {"failure": " (on failure)", "always": " (always)"}.get(job["when"], "")
    return ", ".join(names[:most]) + more + when


def _graph(client: Client, options: argparse.Namespace) -> None:
    if _is_id(options.id):
        jobs = client.get(f"{_path(options.id)}/jobs")
    else:
        built = read_workflow(options.id)
        with naming(options.id, built):
            jobs = built.graph()
    if options.json:
        print_json(jobs)
    else:
        print("\n".join(map(safe, _dot(jobs) if options.dot else _outline(jobs))))


def _outline(jobs: list[dict[str, Any]]) -> Iterator[str]:
    for job in jobs:
        state = f" [{job['state']}]" if "state" in job else ""
        after = f" <- {_after(job, len(job['after']))}" if job["after"] else ""
        yield f"{job['name']}{state}{after}"


def _dot(jobs: list[dict[str, Any]]) -> Iterator[str]:
    """Names have only letters, digits and _.-, so quotes are enough."""
    yield "digraph workflow {"
    yield "  node [shape=box, style=filled];"
    for job in jobs:
        yield f'  "{job["name"]}" [fillcolor={_COLOURS.get(job.get("state", ""), "white")}];'
        style = "" if job["when"] == "success" else f" [style=dashed, label={job['when']}]"
        yield from (f'  "{other}" -> "{job["name"]}"{style};' for other in job["after"])
    yield "}"
