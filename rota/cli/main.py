"""Finds the command's module, imports only that, and turns errors into one message."""

import gc
import os
import sys

from rota.errors import RotaError

# Every role and command holds many small objects and hardly any cycles.
COLLECT_AFTER_OBJECTS = 100_000

COMMANDS = {
    "up": ("lifecycle", "start a whole cluster on this machine"),
    "down": ("lifecycle", "stop it; running jobs run on"),
    "status": ("cluster", "the leader, lag, nodes, processes and warnings"),
    "submit": ("submit", "submit a batch script, with sbatch's options"),
    "run": ("run", "run a program's tasks and wait for them, with srun's options"),
    "alloc": ("run", "hold an allocation for a shell or a command, with salloc's options"),
    "queue": ("jobs", "list pending and running jobs"),
    "show": ("jobs", "all about one job"),
    "why": ("jobs", "every obstacle in a pending job's way"),
    "logs": ("output", "print a job's output"),
    "wait": ("jobs", "wait for jobs to end, and exit with their highest code"),
    "history": ("jobs", "the events of one job, or a list of the jobs that have ended"),
    "cancel": ("changes", "end jobs"),
    "hold": ("changes", "keep pending jobs from starting"),
    "release": ("changes", "let held jobs start"),
    "requeue": ("changes", "run jobs again from the top"),
    "signal": ("changes", "send a signal to running jobs"),
    "update": ("submit", "change a pending job, with sbatch's options"),
    "workflow": ("workflow", "run, follow, draw, cancel or resume a graph of jobs"),
    "cron": ("cron", "submit a job or a workflow on a schedule"),
    "notify": ("outside", "send a named signal that jobs wait for"),
    "remote": ("outside", "add, list or remove the other clusters that jobs may depend on"),
    "nodes": ("cluster", "list the nodes"),
    "node": ("node", "drain, down, resume, reboot or remove nodes"),
    "limits": ("site", "what is in use against each of the site's caps"),
    "token": ("token", "create, list or revoke the tokens of users and of new nodes"),
    "producer": ("producer", "let outside systems send requests through Kafka"),
    "reservation": ("reservations", "list, create or delete reservations"),
    "config": ("config", "show, check, apply, compare, roll back or import the configuration"),
    "schedule": ("cluster", "run a scheduling pass now"),
    "events": ("eventlog", "print or follow the events, with filters"),
    "notifications": ("notifications", "the webhooks and mail that wait, and signing secrets"),
    "rebuild": ("eventlog", "wipe the views and rebuild them from the log"),
    "verify": ("eventlog", "check the views and snapshots against a full replay"),
    "simulate": ("simulate", "run a workload trace through the scheduler"),
    "controller": ("roles", "run a controller, in the foreground"),
    "gateway": ("roles", "run a gateway with its projector, in the foreground"),
    "projector": ("roles", "run a projector alone, in the foreground"),
    "agent": ("agent", "run a node's agent in the foreground, or join a cluster as a node"),
}


def main() -> None:
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # Or the first socket would take its number.
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), "w" if number else "r"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
    except RotaError as error:
        status = _fail(str(error), error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python complains as it flushes at exit.
        status = 141
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    from rota.cli.terminal import complain

    complain("error", message)
    return status


def _run(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "help"):
        print("usage: rota COMMAND [OPTIONS]\n")
        print("\n".join(f"  {name:12} {summary}" for name, (_, summary) in COMMANDS.items()))
        print("\nEach command takes --help. ROTA_HOME selects the cluster's directory.")
        return 0
    if name in ("-V", "--version"):
        from importlib.metadata import version

        print("rota", version("rota"))
        return 0
    if name not in COMMANDS:
        from difflib import get_close_matches

        close = get_close_matches(name, COMMANDS, 1)
        hint = f"did you mean {close[0]}?" if close else "`rota --help` lists them"
        return _fail(f"there is no command {name!r}; {hint}", 2)
    module = __import__(f"rota.cli.{COMMANDS[name][0]}", fromlist=[name])
    return int(getattr(module, name)(arguments[1:]) or 0)
