"""`rota run` and `rota alloc`, which take srun's and salloc's options."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from rota.cli.submit import located, print_help
from rota.cli.terminal import complain, safe, warn
from rota.client import Client
from rota.engine.streams import Command
from rota.engine.syntax import hostlist
from rota.engine.tasks import in_thread
from rota.errors import Refusal, RotaError
from rota.projections.arrays import parse_indices
from rota.rlimits import own_limits
from rota.sbatch.options import SALLOC, SRUN
from rota.sbatch.parser import BadOption, Choices
from rota.sbatch.request import block, circumstances, exported, printable, spec_fields
from rota.steps.allocation import with_allocation
from rota.steps.attachment import explain
from rota.steps.console import Console, terminal_size
from rota.steps.files import is_for_each_task
from rota.steps.step import Wish, run_step

_RUN_USAGE = """usage: rota run [OPTIONS] PROGRAM [ARGUMENT...]

Run a program's tasks, and wait for them. Inside a job they are a step of it; elsewhere a job is
queued for them. The options mean what they do in srun."""
_ALLOC_USAGE = """usage: rota alloc [OPTIONS] [COMMAND [ARGUMENT...]]

Hold an allocation while a command, or a shell, runs on this machine. `rota run` inside it starts
tasks on its nodes. The options mean what they do in salloc."""

_STEP_DEMANDS = """
    min_nodes max_nodes tasks tasks_per_node cpus_per_task memory_per_node_mib memory_per_cpu_mib
    gpus gpus_per_node gpus_per_task gres nodelist exclude exclusive
"""
_TASK_FIELDS = ("stdin", "stdout", "stderr", "append")
_STEP_FIELDS = {
    *("name", "directory", "time_limit_s", *_TASK_FIELDS),
    *(f"demand.{name}" for name in _STEP_DEMANDS.split()),
}
MAX_COMPLAINTS = 20


def run(arguments: list[str]) -> int:
    choices = Choices(SRUN)
    words = choices.read_words(arguments)
    if choices.fields.get("_help"):
        return print_help(_RUN_USAGE, SRUN)
    if not words or not words[0]:
        raise BadOption("name a program, as in: rota run -n 2 hostname")
    spec = circumstances() | {"name": printable(os.path.basename(words[0]))} | spec_fields(choices)
    job = choices.fields.get("_job") or os.environ.get("SLURM_JOB_ID")
    client, wish = Client(), _wish(choices, spec, words, is_whole_job=not job)

    async def as_step(job: str) -> int:
        return _conclude(await run_step(client, job, wish), partial(explain, client, job))

    try:
        if job:
            ignored = {
                choices.origins[name]
                for name in choices.fields.keys() - _STEP_FIELDS
                if name[0] != "_"
            }
            warn(
                f"{each} describes a job, and has no effect inside one" for each in sorted(ignored)
            )
            return asyncio.run(as_step(str(job)))
        spec = {name: value for name, value in spec.items() if name not in _TASK_FIELDS}
        return asyncio.run(
            with_allocation(client, spec, lambda job, _: as_step(job["id"]), wish.say)
        )
    except Refusal as refusal:
        raise located(refusal, choices) from refusal


def _wish(choices: Choices, spec: dict[str, Any], words: list[str], is_whole_job: bool) -> Wish:
    flags = choices.fields
    request = {"name": spec["name"], "overlap": "_overlap" in flags}
    if not is_whole_job:
        demand = {
            name: value
            for name, value in spec["demand"].items()
            if f"demand.{name}" in _STEP_FIELDS
        }
        is_exact = demand.pop("exclusive", False) or "_exact" in flags
        request |= {"demand": demand, "exact": is_exact, "time_limit_s": spec.get("time_limit_s")}
    elif "cpus_per_task" in spec["demand"] or "_exact" in flags:
        request["exact"] = True
    command = Command(
        block(map(os.fsencode, words), "arguments"),
        block(exported(str(flags.get("_export", "ALL"))), "environment"),
        spec["directory"],
        spec["umask"],
        own_limits(),
        append=spec.get("append"),
    )
    shared_files = _outputs(choices, command)
    if "_pty" in flags:
        if clash := [name for name in (*_TASK_FIELDS, "_label") if name in flags]:
            raise BadOption(f"--pty cannot be combined with {choices.origins[clash[0]]}")
        command.terminal = terminal_size()
    source = _input(spec.get("stdin", "all"), command)
    switches = ("_label" in flags, "_unbuffered" in flags, bool(flags.get("_kill_on_bad_exit")))
    return Wish(request, command, source, shared_files, *switches, _speaker(choices))


def _outputs(choices: Choices, command: Command) -> dict[int, str]:
    """Returns the patterns of the files that several tasks would share."""
    shared = {}
    for stream, field in enumerate(("stdout", "stderr"), 1):
        pattern = str(choices.fields.get(field) or choices.fields.get("stdout") or "")
        if pattern in ("none", os.devnull):
            setattr(command, field, os.devnull)
        elif is_for_each_task(pattern):
            if "_label" in choices.fields:
                raise BadOption(
                    "--label is for output that tasks share, not for a file of each task"
                )
            setattr(command, field, pattern)
        elif pattern:
            shared[stream] = pattern
    return shared


def _input(text: str, command: Command) -> int | None:
    """Returns the descriptor to read here, if the tasks do not open files of their own."""
    if text.isascii() and text.isdigit():
        command.input_rank = min(int(text[:12]), 2**31)
    elif text == "none":
        command.input_rank = -1
        return None
    elif "%" in text:
        command.stdin = text
        return None
    elif text != "all":
        return os.open(os.path.join(command.directory, text), os.O_RDONLY)
    return 0


def _speaker(choices: Choices) -> Callable[[str], None]:
    def say(text: str) -> None:
        if "_quiet" not in choices.fields:
            print(f"rota: {safe(text)}", file=sys.stderr)

    return say


def _conclude(console: Console, in_full: Callable[[str], str]) -> int:
    for (node, what), ranks in list(console.complaints.items())[:MAX_COMPLAINTS]:
        if ranks and not console.is_broken:
            listed = parse_indices(",".join(map(str, ranks))).format((0, len(ranks)))
            complain("error", f"{node}: {'task' if len(ranks) == 1 else 'tasks'} {listed}: {what}")
        elif not ranks:
            complain("error", in_full(what))
    return 128 + signal.SIGPIPE if console.is_broken else console.exit_code


def alloc(arguments: list[str]) -> int:
    choices = Choices(SALLOC)
    words = choices.read_words(arguments)
    if choices.fields.get("_help"):
        return print_help(_ALLOC_USAGE, SALLOC)
    name = printable(os.path.basename(words[0])) if words else "interactive"
    spec: dict[str, Any] = circumstances() | {"name": name} | spec_fields(choices)
    client, say = Client(), _speaker(choices)

    async def work(job: dict[str, Any], ended: "asyncio.Future[str]") -> int:
        say(f"granted job {job['id']} on {job['nodes']}")
        environment = os.environ | _variables(job, spec)
        try:
            child = subprocess.Popen(
                words or [os.environ.get("SHELL") or "/bin/sh"],
                cwd=spec["directory"],
                env=environment,
            )
        except OSError as error:
            raise RotaError(f"cannot run {error.filename}: {error.strerror}") from error
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to it as well.
            loop.add_signal_handler(number, lambda: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, child.send_signal, number)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A shell takes the terminal for itself.
        waiting = asyncio.ensure_future(in_thread(child.wait))
        either: list[asyncio.Future[Any]] = [waiting, ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not waiting.done():
            cause = explain(client, job["id"], ended.result())
            complain("error", f"job {job['id']} is over: {cause}")
            child.send_signal(signal.SIGTERM if words else signal.SIGHUP)
        status = await waiting
        say(f"giving back job {job['id']}")
        return status if status >= 0 else 128 - status

    try:
        return asyncio.run(with_allocation(client, spec, work, say))
    except Refusal as refusal:
        raise located(refusal, choices) from refusal


def _variables(job: dict[str, Any], spec: dict[str, Any]) -> dict[str, str]:
    nodes = len(hostlist.expand(job["nodes"], "nodes"))
    variables = {
        "JOB_ID": job["id"],
        "JOBID": job["id"],
        "JOB_NAME": job["name"],
        "JOB_NODELIST": job["nodes"],
        "NODELIST": job["nodes"],
        "JOB_NUM_NODES": nodes,
        "NNODES": nodes,
        "JOB_PARTITION": job["partition"],
        "NTASKS": spec["demand"].get("tasks"),
        "CPUS_PER_TASK": spec["demand"].get("cpus_per_task"),
        "SUBMIT_DIR": spec["submit_directory"],
        "SUBMIT_HOST": spec["submit_host"],
    }
    return {f"SLURM_{name}": str(value) for name, value in variables.items() if value is not None}
