"""`#PBS` lines, which sbatch also reads, as the sbatch options that they stand for."""

import getopt
import re
from collections.abc import Iterator

from rota.sbatch.options import OPTIONS
from rota.sbatch.parser import BadOption, Choices

Translation = Iterator[tuple[str, str]]

_SAME_VALUE = {
    "N": "job-name",
    "q": "partition",
    "A": "account",
    "P": "wckey",
    "o": "output",
    "e": "error",
    "J": "array",
    "t": "array",
    "M": "mail-user",
}
_MAIL_TYPES = {"a": "FAIL", "b": "BEGIN", "e": "END"}
_COUNTS = {
    "ppn": "ntasks-per-node",
    "mpiprocs": "ntasks-per-node",
    "ncpus": "mincpus",
    "ngpus": "gpus-per-node",
    "gpus": "gpus-per-node",
    "nodes": "nodes",
    "select": "nodes",
    "procs": "ntasks",
}


def read_directive(choices: Choices, words: list[str], place: str) -> None:
    try:
        pairs, extra = getopt.getopt(words, "N:q:A:P:o:e:J:t:M:m:l:j:v:r:W:Vh")
        if extra:
            raise ValueError(f"{extra[0][:60]!r} is not an option")
        for flag, text in pairs:
            for name, value in _translate(flag[1], text):
                choices.choose(OPTIONS[name], value, place)
    except (getopt.GetoptError, ValueError) as error:
        raise BadOption(
            f"{place}cannot use this #PBS line: {error}; --ignore-pbs skips them"
        ) from error


def _translate(letter: str, text: str) -> Translation:
    if letter in _SAME_VALUE:
        yield _SAME_VALUE[letter], text
    elif letter == "l":
        for item in text.split(","):
            yield from _resource(item)
    elif letter == "m":
        if types := [name for each, name in _MAIL_TYPES.items() if each in text]:
            yield "mail-type", ",".join(types)
    elif letter in "vV":
        yield "export", f"ALL,{text}".rstrip(",")
    elif letter == "h":
        yield "hold", ""
    elif letter == "r":
        yield "no-requeue" if text.lower() == "n" else "requeue", ""
    elif letter == "W" and text.startswith("depend="):
        yield "dependency", text.removeprefix("depend=")
    elif letter == "j" and text in ("oe", "eo"):
        yield "error", ""
    else:
        raise ValueError(f"-{letter} {text[:60]} is not supported")


def _resource(item: str) -> Translation:
    name, _, value = item.partition("=")
    if name == "walltime" and re.fullmatch(r"[0-9]+(:[0-9]+){0,2}", value):
        yield "time", value if ":" in value else f"0:{value}"
    elif name in ("mem", "pmem") and (size := re.fullmatch(r"([0-9]+)([kmgt]?)b?", value.lower())):
        in_bytes = f"{-(-int(size[1]) // 1024)}K"
        yield "mem" if name == "mem" else "mem-per-cpu", size[1] + size[2] if size[2] else in_bytes
    elif name in _COUNTS and "+" not in value:
        count, *details = value.split(":")
        yield _COUNTS[name], count
        for detail in details if name in ("nodes", "select") else ():
            yield from _resource(detail) if "=" in detail else [("constraint", detail)]
    else:
        raise ValueError(f"the resource {item[:60]} is not supported")
