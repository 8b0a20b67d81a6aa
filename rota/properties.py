"""Reads the files of NAME=VALUE lines that say how to reach a store. No error repeats a value."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from rota.errors import RotaError

MAX_FILE_BYTES = 2**20

_ENTRY = re.compile(r"([A-Za-z][\w.-]*)\s*[=:]\s*(.*)")


@dataclass(frozen=True)
class Properties:
    path: str
    values: Mapping[str, str] = field(repr=False)
    lines: Mapping[str, int]

    def get(self, name: str) -> str:
        return self.values.get(name, "")

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        """In any letter case."""
        given = self.values.get(name, default).lower()
        for choice in choices:
            if choice.lower() == given:
                return choice
        raise self.error(name, f"{name} must be one of {', '.join(filter(None, choices))}")

    def file(self, name: str) -> str:
        """Relative to this file, since the roles do not run where `rota up` did."""
        given = os.path.expanduser(self.get(name))
        return given and os.path.join(os.path.dirname(self.path), given)

    def error(self, name: str, problem: str) -> RotaError:
        line = f":{self.lines[name]}" if name in self.lines else ""
        return RotaError(f"{self.path}{line}: {problem}")


def read_properties(
    path: str, names: Collection[str], aliases: Mapping[str, str], continued: Collection[str] = ()
) -> Properties:
    """Only values of the `continued` names go on after a backslash: a password may end in one."""
    values: dict[str, str] = {}
    numbers: dict[str, int] = {}
    lines = _lines(path)
    for number, line in lines:
        if not (entry := _ENTRY.fullmatch(line)):
            raise RotaError(f"{path}:{number}: expected NAME=VALUE")
        spelled, value = entry[1].lower(), entry[2]
        name = aliases.get(spelled, spelled)
        if name not in names:
            raise RotaError(f"{path}:{number}: {_unknown(spelled, [*names, *aliases])}")
        while name in continued and value.endswith("\\"):
            value = value[:-1] + next(lines, (0, ""))[1]
        if re.fullmatch(r'".*"|\'.*\'', value) and "password" not in name:
            raise RotaError(f"{path}:{number}: write the value of {name} without quotes")
        if values.setdefault(name, value) != value:
            raise RotaError(f"{path}:{number}: {name} has another value on line {numbers[name]}")
        numbers[name] = number
    if not values:
        raise RotaError(f"{path} has no settings")
    return Properties(path, values, numbers)


def require_private(path: str) -> None:
    """Whoever has the log's credentials can act as any user."""
    if os.stat(path).st_mode & 0o006:
        raise RotaError(f"{path} holds a secret and is open to all users; run: chmod o-rw {path}")


def _lines(path: str) -> Iterator[tuple[int, str]]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RotaError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise RotaError(f"{path} is not text in UTF-8; save it as that") from None
    if len(text) > MAX_FILE_BYTES:
        raise RotaError(f"{path} is too large for a file of settings")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip()[:1] not in ("", "#", "!"):
            yield number, line.strip()


def _unknown(name: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(name, known, 1, cutoff=0.85):
        return f"unknown setting; did you mean {close[0]}?"
    # Anything else could be a stray piece of a password.
    shown = name if re.fullmatch(r"[a-z]+(\.[a-z]+)+|[a-z]{1,8}", name) else "this"
    return f"{shown} is not a setting that Rota takes; remove the line"
