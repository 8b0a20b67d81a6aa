"""A job to be submitted. Its options go through sbatch's table, so they mean the same."""

import math
import os
import shlex
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Any, TypedDict, Unpack

from rota.errors import Refusal, RotaError
from rota.sbatch import request
from rota.sbatch.options import OPTIONS, OWN_OPTIONS
from rota.sbatch.parser import Choices
from rota.sdk.jobs import Job

Path = str | os.PathLike[str]
Command = str | Sequence[Path]
"""Text is for /bin/sh. A list is a program and its arguments, which no shell expands."""


class JobOptions(TypedDict, total=False):
    request_id: str
    """Submitting again under the same id gives the first job, not a second."""
    name: str
    directory: Path
    env: Mapping[str, str]
    """Added to this process's environment, or to what `export` keeps of it."""
    export: str
    nodes: int | str
    tasks: int
    cpus: int
    """For each task."""
    memory: int | str
    """On each node: MiB, or such as `8G`."""
    gpus: int | str
    constraint: str
    exclusive: bool
    time: timedelta | int | str
    """A number is minutes."""
    begin: datetime | str
    deadline: datetime | str
    partition: str
    qos: str
    account: str
    array: range | str
    throttle: int
    after: Job | Sequence[Job]
    """They must all complete first."""
    dependency: str
    hold: bool
    retries: int
    retry_delay: int | str
    output: Path
    error: Path
    comment: str
    mail_type: str
    mail_user: str
    webhook: str
    sbatch: Sequence[str]
    """Any other options, as on the command line."""


_OPTION_NAMES = {
    "name": "job-name",
    "directory": "chdir",
    "tasks": "ntasks",
    "cpus": "cpus-per-task",
    "memory": "mem",
}
_FOR_THE_TERMINAL = ("_json", "_parsable", "_quiet", "_wait", "_help", "_test_only", "_wrap")


class Submission:
    """It takes the directory, the environment and the script as they are when it is made."""

    def __init__(
        self,
        command: Command = "",
        *,
        script: Path | None = None,
        arguments: Sequence[str] = (),
        **options: Unpack[JobOptions],
    ) -> None:
        if bool(command) == (script is not None) or (command and arguments):
            raise Refusal("give either a command, or a script and its arguments")
        choices = _choices(options)
        if command:
            text = command if isinstance(command, str) else shlex.join(map(os.fsdecode, command))
            choices.choose(OPTIONS["wrap"], text, "")
        operands = [] if script is None else [os.path.abspath(script), *arguments]
        made = request.Submission(choices, operands)
        if added := options.get("env"):
            made.payload["environment"] = _environment(made.choices, added)
        self.warnings = made.warnings
        self.request_id = str(made.choices.fields.get("_request_id", ""))
        self.request: dict[str, Any] = {
            "type": "Submit",
            "spec": made.spec,
            "payload": made.payload,
        }


def _choices(options: JobOptions) -> Choices:
    for name in options.keys() - JobOptions.__optional_keys__:
        close = get_close_matches(name, JobOptions.__optional_keys__, 1)
        hint = f"did you mean {close[0]}?" if close else "pass others as sbatch=['--option=value']"
        raise TypeError(f"a job has no option {name!r}; {hint}")
    choices = Choices()
    if rest := choices.read_words(list(options.get("sbatch", ()))):
        raise RotaError(f"sbatch= takes a list of options, and {rest[0]!r} is none")
    for field in choices.fields.keys() & _FOR_THE_TERMINAL:
        raise RotaError(f"{choices.origins[field]} is only for the command line")
    given: dict[str, object] = dict(options)
    if after := options.get("after"):
        if "?" in (own := options.get("dependency", "")):
            raise Refusal("after= cannot be joined with a dependency that has ?", "dependency")
        ids = [after.id] if isinstance(after, Job) else [job.id for job in after]
        given["dependency"] = ",".join(filter(None, [":".join(["afterok", *ids]), own]))
    for name, value in given.items():
        is_unset = value is None or value is False or (name, value) == ("gpus", 0)
        if name not in ("sbatch", "env", "after") and not is_unset:
            long_name = _OPTION_NAMES.get(name, name.replace("_", "-"))
            choices.choose(OWN_OPTIONS.get(long_name) or OPTIONS[long_name], _as_text(value), "")
    return choices


def _as_text(value: object) -> str:
    match value:
        case True:
            return ""
        case timedelta() if value <= timedelta():  # To sbatch, 0 is no limit at all.
            raise Refusal("a time limit must be more than zero", "time")
        case timedelta():
            return str(math.ceil(value / timedelta(minutes=1)))
        case datetime():
            return f"{value.astimezone():%Y-%m-%dT%H:%M:%S}"
        case range():
            return f"{min(value)}-{max(value)}:{abs(value.step)}" if value else ""
        case os.PathLike():
            return os.fsdecode(value)
    return str(value)


def _environment(choices: Choices, added: Mapping[str, str]) -> str:
    if any(not name or "=" in name or "\0" in f"{name}{value}" for name, value in added.items()):
        raise Refusal("a variable needs a name without =, and may hold no NUL", "env")
    kept = request.exported(str(choices.fields.get("_export", "ALL")))
    entries = [each for each in kept if os.fsdecode(each.partition(b"=")[0]) not in added]
    entries += [os.fsencode(f"{name}={value}") for name, value in added.items()]
    return b64encode(request.block(entries, "environment")).decode()
