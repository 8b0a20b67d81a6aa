"""Builds a workflow: a graph of jobs that is submitted all or nothing."""

import base64
import difflib
import graphlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args

from rota.errors import Refusal
from rota.rlimits import own_limits
from rota.sbatch.options import OPTIONS, OWN_OPTIONS
from rota.sbatch.parser import BadOption, Choices
from rota.sbatch.request import block, circumstances, exported, printable, spec_fields
from rota.sbatch.script import MAX_SCRIPT_BYTES

When = Literal["success", "failure", "always"]
Scalar = str | int | float | bool

MAX_JOBS = 200_000
MAX_KINDS_OF_JOB = 5_000
MAX_FAN_OUT = 1_000_000

_NAME = re.compile(r"\w[\w.-]{0,127}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELL = re.compile(r"#!.*[/ ](?:ba|da|k|z)?sh\b")
_SBATCH_NAMES = {"cpus": "cpus-per-task", "memory": "mem", "tasks": "ntasks", "directory": "chdir"}


class Options(TypedDict, total=False):
    """Each is written as for the `rota submit` option that it stands for."""

    cpus: int
    memory: int | str
    gpus: int | str
    nodes: int | str
    tasks: int
    time: int | str
    retries: int
    retry_delay: int | str
    throttle: int
    partition: str
    qos: str
    account: str
    reservation: str
    constraint: str
    prefer: str
    gres: str
    licenses: str
    nodelist: str
    exclude: str
    exclusive: bool
    nice: int
    dependency: str
    directory: str
    input: str
    output: str
    error: str
    signal: str
    comment: str
    mail_type: str
    mail_user: str
    webhook: str


_PHASES = {"success": 0, "always": 1, "failure": 2}
KEYS = ("run", "after", "when", "for_each", "env", *Options.__annotations__)


class _Job(NamedTuple):
    script: bytes
    kind: int
    after: list[str]
    when: str


class Workflow:
    """Jobs may be added in any order. The options that are given here are each job's defaults."""

    def __init__(self, name: str = "workflow", **defaults: Unpack[Options]) -> None:
        self.name = printable(name)
        self._defaults = defaults
        self._jobs: dict[str, _Job] = {}
        self._kind_of: dict[str, int] = {}
        self._kinds: list[Choices] = []
        try:
            _choices(defaults)
        except Refusal as refusal:
            field = f"defaults.{refusal.field}"
            raise Refusal(f"{field}: {refusal}", field) from refusal

    def job(
        self,
        name: str,
        run: str | Sequence[str],
        *,
        after: str | Iterable[str] = (),
        when: When = "success",
        for_each: Mapping[str, Sequence[Scalar]] | None = None,
        env: Mapping[str, Scalar] | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Adds one, and returns its name. `run` is shell text, or a program and its arguments.

        It runs once for each combination of `for_each`, whose values it gets as variables.
        """
        try:
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise Refusal("a name has up to 128 letters, digits and _.-", "name")
            if name in self._jobs:
                raise Refusal("two jobs have this name", "name")
            if len(self._jobs) >= MAX_JOBS:
                raise Refusal(f"a workflow may have {MAX_JOBS} jobs; use for_each", "name")
            if (condition := str(when).lower()) not in get_args(When):
                raise Refusal(f"expected {', '.join(get_args(When))}", "when")
            lines, tasks = _fan_out({} if for_each is None else for_each)
            script = _script(run, [*_exports({} if env is None else env), *lines])
            self._jobs[name] = _Job(script, self._kind(options, tasks), _names(after), condition)
        except Refusal as refusal:
            raise _located(str(name), refusal.field, str(refusal)) from refusal
        return name

    def request(self) -> dict[str, Any]:
        """What a client sends. Its jobs get this process's environment and directory."""
        here = circumstances() | {"name": ""}
        return {
            "type": "SubmitWorkflow",
            "name": self.name,
            "specs": [here | spec_fields(choices) for choices in self._kinds],
            "jobs": [
                {
                    "name": name,
                    "script": base64.b64encode(job.script).decode(),
                    "spec": job.kind,
                    "after": job.after,
                    "when": job.when,
                }
                for name, job in self._in_order().items()
            ],
            "environment": base64.b64encode(block(exported("ALL"), "environment")).decode(),
            "limits": own_limits(),
        }

    def graph(self) -> list[dict[str, Any]]:
        """Each job's `name`, `after` and `when`, with those that it waits for before it."""
        jobs = self._in_order().items()
        return [{"name": name, "after": job.after, "when": job.when} for name, job in jobs]

    def explain(self, refusal: Refusal) -> Refusal:
        """The cluster's refusal, in the words that the job was written in."""
        name, _, problem = str(refusal).removeprefix("job ").partition(": ")
        if name not in self._jobs or not refusal.field.startswith(f"jobs.{name}."):
            return refusal
        field, origins = refusal.field[len(name) + 6 :], self._kinds[self._jobs[name].kind].origins
        demands = dict.fromkeys(key for each, key in origins.items() if each.startswith("demand."))
        return _located(name, origins.get(field) or ", ".join(demands) or field, problem)

    def _kind(self, options: Mapping[str, object], tasks: int) -> int:
        """Jobs that ask for the same share one description."""
        key = repr((options, tasks))
        if key not in self._kind_of:
            if len(self._kinds) >= MAX_KINDS_OF_JOB:
                problem = f"a workflow's jobs may have {MAX_KINDS_OF_JOB} different sets of options"
                raise Refusal(f"{problem}; write %x for the job's name in a file's", "")
            choices = _choices(self._defaults)
            choices.override(_choices(options))
            if tasks:
                choices.fields["array"], choices.origins["array"] = f"0-{tasks - 1}", "for_each"
            elif choices.fields.pop("throttle", None) and "throttle" in options:
                raise Refusal("only a job with for_each can have one", "throttle")
            if "retry_delay" in options and "retries" not in {**self._defaults, **options}:
                raise Refusal("only a job with retries can have one", "retry_delay")
            self._kind_of[key] = len(self._kinds)
            self._kinds.append(choices)
        return self._kind_of[key]

    def _in_order(self) -> dict[str, _Job]:
        jobs = self._jobs
        if not jobs:
            raise Refusal("a workflow needs at least one job, such as [jobs.first] with `run`")
        for name, job in jobs.items():
            for other in (each for each in job.after if each not in jobs):
                raise _located(name, "after", f"there is no job {other[:128]!r}{hint(other, jobs)}")
        try:
            sorter = graphlib.TopologicalSorter({name: job.after for name, job in jobs.items()})
            order = list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            if len(cycle) > 40:
                cycle[20:-19] = [f"({len(cycle) - 39} more)"]
            raise _located(cycle[0], "after", f"a cycle: {' -> '.join(cycle)}") from error
        # A handler that names no job comes after the earlier phases, and takes its followers along.
        phase_of: dict[str, int] = {}
        for name in order:
            job = jobs[name]
            phase_of[name] = max(map(phase_of.__getitem__, job.after), default=_PHASES[job.when])
        ordered: dict[str, _Job] = {}
        for phase in _PHASES.values():
            earlier = list(ordered)
            for name in (each for each in order if phase_of[each] == phase):
                job = jobs[name]
                ordered[name] = job._replace(after=earlier) if phase and not job.after else job
        return ordered


def hint(word: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(word, known, 1))


def _located(name: str, key: str, problem: str) -> Refusal:
    field = f"jobs.{name[:128]}.{key}".removesuffix(".")
    return Refusal(f"{field}: {problem}", field)


def _choices(options: Mapping[str, object]) -> Choices:
    choices = Choices()
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise Refusal(f"there is no such key{hint(key, KEYS)}", key[:80])
        name = _SBATCH_NAMES.get(key, key.replace("_", "-"))
        option = OPTIONS.get(name) or OWN_OPTIONS[name]
        if isinstance(value, bool) != (key == "exclusive") or isinstance(value, list | dict):
            raise Refusal(
                "expected true or false" if key == "exclusive" else "expected text or a number", key
            )
        if value is False or (key, value) == ("gpus", 0):
            choices.fields[f"demand.{key}"] = False if value is False else ""
            continue
        try:
            choices.choose(option, "" if value is True else str(value), "")
        except BadOption as error:
            raise Refusal(str(error).replace(f"--{name} ", "value ", 1), key) from error
        choices.origins |= {f: key for f, each in choices.origins.items() if each == f"--{name}"}
    return choices


def _names(after: object) -> list[str]:
    names = [after] if isinstance(after, str) else after
    if isinstance(names, Iterable) and not isinstance(names, dict):
        names = list(names)
        if all(type(name) in (str, int) for name in names):
            return list(map(str, names))
    raise Refusal('expected a list of names of jobs, such as ["fetch"]', "after")


def _quoted(value: object, key: str) -> str:
    if not isinstance(value, Scalar | date | os.PathLike) or "\0" in str(value):
        raise Refusal("expected text without NUL, a number, true or false", key)
    return shlex.quote(str(value).lower() if isinstance(value, bool) else str(value))


def _variables(table: object, key: str) -> Iterable[tuple[str, object]]:
    if not isinstance(table, Mapping):
        raise Refusal("expected a table, such as { name = ... }", key)
    for name in table:
        if not _VARIABLE.fullmatch(name):
            raise Refusal(f"{name[:80]!r} cannot be a variable: use letters, digits and _", key)
    return table.items()


def _exports(env: object) -> list[str]:
    return [f"export {name}={_quoted(v, f'env.{name}')}" for name, v in _variables(env, "env")]


def _fan_out(for_each: object) -> tuple[list[str], int]:
    """Shell lines that pick a task's values by its index. The last parameter varies fastest."""
    lines, tasks = [], 1
    for name, values in reversed(list(_variables(for_each, "for_each"))):
        key = f"for_each.{name}"
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise Refusal("expected a list of at least one value", key)
        if tasks * len(values) > MAX_FAN_OUT:
            raise Refusal(f"a job may fan out to {MAX_FAN_OUT} tasks", "for_each")
        lines.append(f"set -- {' '.join(_quoted(value, key) for value in values)}")
        lines.append(f"shift $((SLURM_ARRAY_TASK_ID / {tasks} % {len(values)}))")
        lines.append(f'export {name}="$1"')
        tasks *= len(values)
    return ([*lines, "set --"], tasks) if lines else ([], 0)


def _script(run: object, preamble: list[str]) -> bytes:
    if isinstance(run, list | tuple) and run:
        run = "exec " + " ".join(_quoted(word, "run") for word in run)
    if not isinstance(run, str) or not run.strip() or "\0" in run:
        raise Refusal('expected a command, such as run = "./fetch.sh"', "run")
    head = "#!/bin/sh\nset -e"
    if run.lstrip().startswith("#!"):
        head, _, run = run.lstrip().partition("\n")
        if preamble and not _SHELL.match(head):
            raise Refusal("with env or for_each, a #! line must name a shell", "run")
    script = "\n".join([head, *preamble, run, ""]).encode(errors="surrogateescape")
    if len(script) > MAX_SCRIPT_BYTES:
        raise Refusal(f"with its env and for_each, it may have {MAX_SCRIPT_BYTES} bytes", "run")
    return script
