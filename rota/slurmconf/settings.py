"""One `Key=Value` of a Slurm file, and its value as Slurm reads it."""

import re
from typing import NamedTuple

from rota.errors import RotaError
from rota.units import MAX_VALUE, parse_duration_s

_INTEGER = re.compile(r"(?:0x([0-9a-f]{1,16})|(0[0-7]{1,20})|([0-9]{1,20}))(k?)")
_UNLIMITED = ("unlimited", "infinite", "-1")
_YES, _NO = ("yes", "up", "true", "1"), ("no", "down", "false", "0")
_SHOWN_CHARACTERS = 100


class Place(NamedTuple):
    file: str
    line: int = 0
    """0 for the file as a whole."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Setting(NamedTuple):
    place: Place
    key: str
    """As it was written."""
    value: str

    def __str__(self) -> str:
        value = self.value[:_SHOWN_CHARACTERS] + "..." * (len(self.value) > _SHOWN_CHARACTERS)
        return f"{self.key}{' ' if self.key == 'Include' else '='}{value}" if value else self.key

    @property
    def name(self) -> str:
        return self.key.lower()

    def error(self, problem: str) -> RotaError:
        return RotaError(f"{self.place}: {self}: {problem}")

    def items(self) -> list[str]:
        return [each for each in re.split(r"[,\s]+", self.value) if each]

    def plugin(self) -> str:
        """`backfill`, for `sched/backfill`."""
        return self.value.lower().rpartition("/")[2]

    def is_yes(self) -> bool:
        if self.value.lower() not in _YES + _NO:
            raise self.error("expected YES or NO")
        return self.value.lower() in _YES

    def limit(self, most: int = MAX_VALUE) -> int | None:
        """None if unlimited. As in Slurm, a leading 0 means octal, and K is 1024."""
        if self.value.lower() in _UNLIMITED:
            return None
        match = _INTEGER.fullmatch(self.value.lower())
        if match is None:
            raise self.error("expected a whole number")
        number = int(match[1] or match[2] or match[3], 16 if match[1] else 8 if match[2] else 10)
        number *= 1024 if match[4] else 1
        if number > most:
            raise self.error(f"Rota takes at most {most}")
        return number

    def number(self, most: int = MAX_VALUE) -> int:
        number = self.limit(most)
        return most if number is None else number

    def duration_s(self) -> int | None:
        """Rounded up to whole minutes. None if unlimited."""
        try:
            return None if self.value.lower() in _UNLIMITED else parse_duration_s(self.value)
        except ValueError as error:
            raise self.error(f"{error}; for no limit, write UNLIMITED") from error

    def exact_duration_s(self) -> int:
        rounded_s = self.duration_s() or 0
        has_seconds = self.value.count(":") == 2 or (":" in self.value and "-" not in self.value)
        return rounded_s - (-int(self.value.rpartition(":")[2]) % 60 if has_seconds else 0)
