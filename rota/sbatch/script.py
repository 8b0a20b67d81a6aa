"""A batch script as people save it, and the directives at its top."""

import codecs
import re
import sys
from collections.abc import Iterator

from rota.errors import RotaError
from rota.sbatch.parser import BadOption, Choices

MAX_SCRIPT_BYTES = 4 * 2**20
MAX_DIRECTIVE_BYTES = 2**17

_DIRECTIVE = re.compile(rb"#(SBATCH|PBS)(?![A-Za-z0-9_])(.*)")
_NEAR_MISS = re.compile(rb"[ \t]*#SBATCH[ \t]+-", re.I)


class Script:
    def __init__(self, path: str) -> None:
        """`-` is standard input."""
        self.name = "stdin" if path == "-" else path
        try:
            with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
                saved = file.read(MAX_SCRIPT_BYTES + 1)
        except OSError as error:
            raise RotaError(f"unable to open file {path}: {error.strerror}") from error
        if len(saved) > MAX_SCRIPT_BYTES:
            raise RotaError(f"{self.name}: a script may have {MAX_SCRIPT_BYTES} bytes")
        if b"\0" in saved:
            raise RotaError(
                f"{self.name} has NUL bytes: save it as UTF-8, or run a program with --wrap"
            )
        text = re.sub(rb"\r+\n", b"\n", saved.removeprefix(codecs.BOM_UTF8))
        text = text if b"\n" in text else text.replace(b"\r", b"\n")
        self._lines = text.split(b"\n")
        self.content = text.lstrip()
        self.warnings: list[str] = []
        if not self.content:
            raise RotaError(f"{self.name}: the batch script is empty")
        if not self.content.startswith(b"#!"):
            problem = (
                "this does not look like a batch script: it must start with #! and an interpreter"
            )
            raise RotaError(f"{self.name}:1: {problem}")

    def choices(self, ignore_pbs: bool) -> Choices:
        directives = list(self._directives())
        own = Choices()
        for kind, text, place in directives:
            if kind == "SBATCH" and (extra := own.read_words(_split(text, place), place)):
                if extra[0] in ("hetjob", "packjob"):
                    raise RotaError(f"{place}heterogeneous jobs (hetjob) are not supported")
                raise BadOption(f"{place}invalid directive {extra[0][:60]!r}: it is not an option")
        chosen = Choices()
        for kind, text, place in directives:
            if kind == "PBS" and not ignore_pbs and not own.fields.get("_ignore_pbs"):
                from rota.sbatch.pbs import read_directive

                read_directive(chosen, _split(text, place), place)
        chosen.override(own)
        return chosen

    def _directives(self) -> Iterator[tuple[str, str, str]]:
        in_header = True
        for number, line in enumerate(self._lines, 1):
            place = f"{self.name}:{number}: "
            if in_header and (match := _DIRECTIVE.match(line)):
                if len(line) > MAX_DIRECTIVE_BYTES:
                    raise BadOption(f"{place}a directive may have {MAX_DIRECTIVE_BYTES} bytes")
                yield match[1].decode(), match[2].decode(errors="surrogateescape"), place
            elif _NEAR_MISS.match(line) and not self.warnings:
                rule = "a directive is #SBATCH in capitals, in column one, before the first command"
                self.warnings.append(f"{place}ignored, as sbatch would: {rule}")
            in_header = in_header and line.lstrip()[:1] in (b"", b"#")


def _split(text: str, place: str) -> list[str]:
    if not re.search(r"""['"\\]""", text):
        return text.partition("#")[0].split()
    import shlex

    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise BadOption(f"{place}{str(error).lower()}") from error
