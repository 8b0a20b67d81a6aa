"""Host lists, such as `n[01-03,7],r[1-2]n[1-2]`."""

import itertools
import re
from collections.abc import Iterable

from rota.engine.syntax import malformed

MAX_HOSTS = 200_000
MAX_NAME_LENGTH = 128

_PIECE = re.compile(r"([\w.-]+)|\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")


def is_all(text: str) -> bool:
    return text.upper() == "ALL"


def expand(text: str, field: str) -> list[str]:
    hosts: list[str] = []
    at = 0
    while at < len(text):
        pieces: list[list[str]] = []
        count, length = 1, 0
        while match := _PIECE.match(text, at):
            pieces.append([match[1]] if match[1] else _numbers(match, field))
            count, length = count * len(pieces[-1]), length + len(pieces[-1][0])
            if len(hosts) + count > MAX_HOSTS:
                raise malformed(field, text, at, f"more than {MAX_HOSTS} hosts")
            if length > MAX_NAME_LENGTH:
                raise malformed(field, text, at, f"a name may have {MAX_NAME_LENGTH} characters")
            at = match.end()
        if not pieces or text[at : at + 1] not in ("", ","):
            raise malformed(field, text, at, "expected a name or a range such as n[1-3,7]")
        hosts += map("".join, itertools.product(*pieces))
        at += 1
    return hosts


def _numbers(match: re.Match[str], field: str) -> list[str]:
    numbers: list[str] = []
    for span in match[2].split(","):
        first, _, last = span.partition("-")
        values = range(int(first), int(last or first) + 1)
        if not 0 < len(values) <= MAX_HOSTS - len(numbers):
            problem = f"{span} must ascend, and a list may hold {MAX_HOSTS} hosts"
            raise malformed(field, match.string, match.start(), problem)
        numbers += (str(value).zfill(len(first)) for value in values)
    return numbers


def natural_order(host: str) -> tuple[str, int, str]:
    """The stem, the width of the number at its end, and that number: n2 sorts before n10."""
    stem = host.rstrip("0123456789")
    return stem, len(host) - len(stem), host[len(stem) :]


def compress(hosts: Iterable[str]) -> str:
    """Keeps the hosts' order."""
    parts = []
    for (stem, numbered), group in itertools.groupby(
        map(natural_order, hosts), lambda host: (host[0], host[1] > 0)
    ):
        numbers = [number for _, _, number in group]
        if numbered and len(numbers) > 1:
            parts.append(f"{stem}[{_spans(numbers)}]")
        else:
            parts += [stem + number for number in numbers]
    return ",".join(parts)


def _spans(numbers: list[str]) -> str:
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == str(int(spans[-1][1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
