"""Commands that read about jobs."""

import argparse
import json
from typing import Any

from rota.cli.common import local_time, parser_for, seconds_between
from rota.cli.terminal import complain, print_fields, print_json, print_table, safe
from rota.client import Client
from rota.units import format_duration, format_mib

Json = dict[str, Any]

_UNFINISHED = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING")
_STATES = {
    "PD": "PENDING",
    "CF": "CONFIGURING",
    "R": "RUNNING",
    "S": "SUSPENDED",
    "CG": "COMPLETING",
    "CD": "COMPLETED",
    "F": "FAILED",
    "CA": "CANCELLED",
    "TO": "TIMEOUT",
    "DL": "DEADLINE",
    "NF": "NODE_FAIL",
    "PR": "PREEMPTED",
    "OOM": "OUT_OF_MEMORY",
}
_SUSPENSIONS = {
    "Preempted": "it was preempted, and goes on when its CPUs are free and the calendar allows",
    "TimeSlice": "it takes turns with other jobs of its partition",
    "Calendar": "it was delayed into dedicated time or an outage, and goes on afterwards",
}


def queue(arguments: list[str]) -> None:
    parser = _listing_parser("queue")
    parser.add_argument("-a", "--all", action="store_true", help="include jobs that have ended")
    parser.add_argument("--start", action="store_true", help="work out expected start times")
    options = parser.parse_args(arguments)
    with_ended = options.all or not set(options.state or ()) <= set(_UNFINISHED)
    query = "&".join(["all"] * with_ended + ["start"] * options.start)
    _print_jobs(Client().get(f"/v1/jobs?{query}"), options)


def history(arguments: list[str]) -> None:
    parser = _listing_parser("history")
    parser.add_argument("job", nargs="?", metavar="JOB")
    options = parser.parse_args(arguments)
    if options.job is None:
        jobs = Client().get("/v1/jobs?all")
        _print_jobs([job for job in jobs if job["state"] not in _UNFINISHED], options)
        return
    if options.user or options.name or options.state or options.partition:
        parser.error("the filters are for the list of ended jobs, not for one job")
    from rota.cli.event_lines import event_line

    events = Client().about(options.job, "/history")
    print(json.dumps(events) if options.json else "\n".join(map(event_line, events)))


def _listing_parser(command: str) -> argparse.ArgumentParser:
    parser = parser_for(command)
    for short, name in (("u", "user"), ("n", "name"), ("p", "partition")):
        parser.add_argument(
            f"-{short}", f"--{name}", metavar="LIST", help=f"only with such a {name}"
        )
    parser.add_argument("-t", "--state", type=_states, metavar="LIST", help="only in such a state")
    return parser


def _states(text: str) -> list[str]:
    states = [_STATES.get(word, word) for word in text.upper().split(",")]
    if not set(states) <= set(_STATES.values()):
        raise argparse.ArgumentTypeError(f"the states are {', '.join(_STATES.values())}")
    return states


def _print_jobs(jobs: list[Json], options: argparse.Namespace) -> None:
    for field in ("user", "name", "partition", "state"):
        if text := getattr(options, field):
            wanted = set(text if field == "state" else (text, *text.split(",")))
            jobs = [
                job for job in jobs if wanted.intersection([job[field], *job[field].split(",")])
            ]
    if options.json:
        print_json(jobs)
    else:
        _print_table(jobs, getattr(options, "start", False))


def _print_table(jobs: list[Json], with_start: bool = False) -> None:
    print_table(
        (
            "JOBID",
            "PARTITION",
            "NAME",
            "USER",
            "STATE",
            "START" if with_start else "TIME",
            "EXIT",
            "NODES (REASON)",
        ),
        (
            (
                job["id"],
                job["partition"],
                job["name"],
                job["user"],
                job["state"],
                local_time(job["started"] or job["expected_start"])
                if with_start
                else _run_time(job),
                job["exit_code"],
                " ".join(filter(None, (job["nodes"], job["reason"] and f"({job['reason']})"))),
            )
            for job in jobs
        ),
    )


def _run_time(job: Json) -> str | None:
    if not job["started"]:
        return None
    seconds = seconds_between(job["started"], job["ended"]) - (job["suspended_s"] or 0)
    return format_duration(max(0, seconds))


def show(arguments: list[str]) -> None:
    parser = parser_for("show")
    parser.add_argument("job", metavar="JOB")
    options = parser.parse_args(arguments)
    job = Client().about(options.job)
    if options.json:
        print_json(job)
        return
    spec = job["spec"]
    factors = ", ".join(f"{name} {points}" for name, points in job["priority_factors"].items())
    given = (
        job["nodes"] and f"{job['cpus']} CPUs, {format_mib(job['memory_mib'])}, {job['gpus']} GPUs"
    )
    print_fields(
        {
            **{name: job[name] for name in ("id", "name", "user", "state", "reason", "error")},
            "exit code": job["exit_code"],
            "signal": job["signal"] or None,
            "attempt": job["attempt"],
            "array": spec.get("array"),
            "throttle": spec.get("throttle"),
            "tasks": ", ".join(f"{n} {state}" for state, n in (job["states"] or {}).items()),
            **{name: job[name] for name in ("partition", "qos", "account", "reservation")},
            "priority": factors and f"{job['priority']} ({factors})",
            "dependency": job["dependency"],
            "asked for": ", ".join(f"{k}={v}" for k, v in spec.get("demand", {}).items()),
            "given": given,
            "nodes": job["nodes"],
            "time limit": job["time_limit_s"] and format_duration(job["time_limit_s"]),
            "steps": ", ".join(f"{step['id']} ({step['name']})" for step in job["steps"]),
            "run time": _run_time(job),
            "suspended": job["suspended_s"] and format_duration(job["suspended_s"]),
            "CPU time": job["cpu_time_s"] and f"{job['cpu_time_s']:.2f} s",
            "peak memory": job["peak_memory_mib"] and format_mib(job["peak_memory_mib"]),
            **{
                name.replace("_", " "): local_time(job[name])
                for name in ("submitted", "eligible", "expected_start", "started", "ended")
            },
            **{name: spec.get(name) for name in ("command", "directory")},
            **{name: job[name] or spec.get(name) for name in ("stdout", "stderr")},
            **{
                name.replace("_", " "): spec.get(name)
                for name in ("comment", "wckey", "mail_type", "mail_user")
            },
        }
    )


def why(arguments: list[str]) -> None:
    parser = parser_for("why")
    parser.add_argument("job", metavar="JOB")
    options = parser.parse_args(arguments)
    answer = Client().about(options.job, "/why")
    if options.json:
        print_json(answer)
    elif answer["state"] == "SUSPENDED":
        print(f"Job {answer['id']} is SUSPENDED: {_SUSPENSIONS[answer['reason']]}.")
    elif answer["state"] != "PENDING":
        print(
            safe(
                f"Job {answer['id']} is {answer['state']}: {answer['error'] or 'it is not waiting'}"
            )
        )
    else:
        print(f"Job {answer['id']} is PENDING ({answer['reason']}).")
        print_explanation(answer)


def print_explanation(answer: Json) -> None:
    lines = [f"It needs {answer['needs']}."] * bool(answer["needs"])
    lines += [f"  - {obstacle}" for obstacle in answer["obstacles"]]
    if labels := answer["in_the_way"]:
        more = f" and {len(labels) - 10} more" * (len(labels) > 10)
        lines.append(
            f"In its way: {'job' if len(labels) == 1 else 'jobs'} {', '.join(labels[:10])}{more}."
        )
    if answer["position"]:
        lines.append(f"It is number {answer['position']} in line.")
    if answer["expected_start"]:
        lines.append(
            f"Expected at {local_time(answer['expected_start'])} on {answer['expected_nodes']}."
        )
    print("\n".join(map(safe, lines)))


def wait(arguments: list[str]) -> int:
    parser = parser_for("wait")
    parser.add_argument("jobs", nargs="+", metavar="JOB")
    options = parser.parse_args(arguments)
    jobs = await_jobs(Client(), options.jobs)
    if options.json:
        print_json(jobs)
    else:
        _print_table(jobs)
    return exit_status(jobs)


def await_jobs(client: Client, jobs: list[str]) -> list[Json]:
    warned = set()

    def check(job: str) -> None:
        found = client.about(job, "?brief")
        for part in found["parts"] or [found]:
            if (
                part["state"] == "PENDING"
                and part["reason"] == "DependencyNeverSatisfied"
                and job not in warned
            ):
                warned.add(job)
                complain("warning", f"the dependency of job {part['id']} can never be met")

    return client.wait(jobs, check)


def exit_status(jobs: list[Json]) -> int:
    """The highest exit code. As in sbatch, it is 1 for a job that a signal or a limit ended."""
    statuses = [0]
    for job in jobs:
        if job["error"]:
            complain("error", f"job {job['id']}: {job['error']}")
        was_killed = job["signal"] and job["exit_code"] == 128 + job["signal"]
        statuses.append(1 if was_killed else job["exit_code"] or int(job["state"] != "COMPLETED"))
    return max(statuses)
