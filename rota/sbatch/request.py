"""From chosen options to the spec and payload of a submission."""

import binascii
import os
import re
from collections.abc import Iterable

from rota.errors import RotaError
from rota.rlimits import own_limits
from rota.sbatch.options import Fields
from rota.sbatch.parser import BadOption, Choices
from rota.sbatch.script import Script

MAX_ENVIRONMENT_BYTES = 2**20


class Submission:
    def __init__(self, command_line: Choices, operands: list[str]) -> None:
        """The command line beats the environment, which beats the script."""
        here = circumstances()
        stronger = Choices()
        stronger.read_variables(os.environ)
        stronger.override(command_line)
        self.warnings: list[str] = []
        defaults: Fields = {}
        if "_wrap" in stronger.fields:
            if operands:
                raise BadOption(
                    f"--wrap takes the place of a script, but {operands[0]!r} follows it"
                )
            self.choices, defaults["name"] = Choices(), "wrap"
            content = b"#!/bin/sh\n" + os.fsencode(str(stronger.fields["_wrap"])) + b"\n"
        else:
            path = operands[0] if operands else "-"
            script = Script(path)
            self.choices = script.choices(bool(stronger.fields.get("_ignore_pbs")))
            if "_wrap" in self.choices.fields:
                raise BadOption(f"{self.choices.origins['_wrap']} belongs on the command line")
            content, self.warnings = script.content, script.warnings
            defaults["name"] = "sbatch" if path == "-" else printable(os.path.basename(path))
            defaults["command"] = "" if path == "-" else printable(os.path.abspath(path))
        self.choices.override(stronger)
        if re.search(rb"^[ \t]*srun\s", content, re.M):
            self.warnings.append("the script calls srun, which in Rota is `rota run`")
        self.spec = here | defaults | spec_fields(self.choices)
        environment = exported(str(self.choices.fields.get("_export", "ALL")))
        self.payload = {
            "script": _base64(content),
            "arguments": _base64(block(map(os.fsencode, operands[1:]), "arguments")),
            "environment": _base64(block(environment, "environment")),
            "limits": own_limits(),
        }


def circumstances() -> Fields:
    try:
        here = os.getcwd()
    except FileNotFoundError as error:
        raise RotaError("the current directory no longer exists") from error
    if printable(here) != here:
        raise RotaError("the name of the current directory is not UTF-8 text")
    umask = os.umask(0)
    os.umask(umask)
    return {
        "directory": here,
        "submit_directory": here,
        "submit_host": os.uname().nodename,
        "umask": umask,
    }


def spec_fields(choices: Choices) -> Fields:
    if choices.unsupported:
        raise RotaError(
            "; ".join(f"{origin} is not supported by Rota" for origin in choices.unsupported)
        )
    spec: Fields = {}
    demand: Fields = {}
    for name, value in choices.fields.items():
        if name.startswith("demand."):
            demand[name.removeprefix("demand.")] = value
        elif not name.startswith("_"):
            spec[name] = os.path.abspath(str(value)) if name == "directory" else value
    return spec | {"demand": demand}


def exported(text: str) -> list[bytes]:
    words = [os.fsencode(word) for word in text.split(",") if word]
    modes = {word.upper() for word in words} & {b"ALL", b"NONE", b"NIL"}
    variables = dict(os.environb) if b"ALL" in modes else {}
    for name, has_value, value in (
        word.partition(b"=") for word in words if word.upper() not in modes
    ):
        if has_value or name in os.environb:
            variables[name] = value if has_value else os.environb[name]
    for secret in (b"ROTA_TOKEN", b"ROTA_REDIS_URL"):  # A job needs neither.
        variables.pop(secret, None)
    return [name + b"=" + value for name, value in variables.items()]


def block(items: Iterable[bytes], what: str) -> bytes:
    joined = b"".join(item + b"\0" for item in items)
    if len(joined) > MAX_ENVIRONMENT_BYTES:
        raise RotaError(f"a job's {what} may have {MAX_ENVIRONMENT_BYTES} bytes")
    return joined


def _base64(content: bytes) -> str:
    return binascii.b2a_base64(content, newline=False).decode()


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
