"""Dependency expressions: `afterok:1:2@other,singleton` or `after:5+10?signal:ready`."""

import re
from typing import NamedTuple, cast, get_args

from rota.engine.syntax import malformed
from rota.events.model import SIGNAL_NAME, DependencyKind

_KIND = re.compile(r"[A-Za-z]+")
_SOURCE = r"(?:@([A-Za-z0-9_][\w.@$-]{0,127}))?"
_TARGET = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,9}|\*))?(?:\+([0-9]{1,7}))?" + _SOURCE)
_SIGNAL = re.compile(f":({SIGNAL_NAME}){_SOURCE}")
_KINDS = get_args(DependencyKind)


class Written(NamedTuple):
    """A term, before its target has been looked up."""

    kind: DependencyKind
    job_id: int = 0
    array_index: int | None = None
    delay_minutes: int = 0
    signal: str = ""
    source: str = ""
    """The job's cluster, or the signal's sender."""

    def __str__(self) -> str:
        if self.kind == "singleton":
            return self.kind
        source = f"@{self.source}" if self.source else ""
        if self.kind == "signal":
            return f"signal:{self.signal}{source}"
        index = "" if self.array_index is None else f"_{self.array_index}"
        delay = f"+{self.delay_minutes}" if self.delay_minutes else ""
        return f"{self.kind}:{self.job_id}{index}{delay}{source}"


def parse_dependency(text: str) -> list[Written]:
    terms: list[Written] = []
    at, separator = 0, ""
    while text:
        at = _parse_group(text, at, terms)
        if at == len(text):
            break
        if text[at] not in ",?":
            raise malformed("dependency", text, at, "expected , or ?")
        if separator not in ("", text[at]):
            raise malformed("dependency", text, at, "join all terms with , or all with ?")
        separator = text[at]
        at += 1
    return list(dict.fromkeys(terms))


def _parse_group(text: str, at: int, terms: list[Written]) -> int:
    kind: DependencyKind = "afterany"
    if match := _KIND.match(text, at):
        if match[0].lower() not in _KINDS:
            raise malformed("dependency", text, at, f"expected one of {', '.join(_KINDS)}")
        kind, at = cast(DependencyKind, match[0].lower()), match.end()
        if kind == "singleton":
            terms.append(Written(kind))
            return at
        if kind == "signal":
            return _parse_signals(text, at, terms)
        if not text.startswith(":", at):
            raise malformed("dependency", text, at, "expected : and a job id")
        at += 1
    while True:
        target = _TARGET.match(text, at)
        if target is None:
            raise malformed("dependency", text, at, "expected a job id such as 123 or 123_4")
        if target[3] and kind != "after":
            raise malformed("dependency", text, target.start(3) - 1, "only after takes a delay")
        index = None if target[2] in (None, "*") else int(target[2])
        terms.append(Written(kind, int(target[1]), index, int(target[3] or 0), "", target[4] or ""))
        at = target.end()
        if not text.startswith(":", at):
            return at
        at += 1


def _parse_signals(text: str, at: int, terms: list[Written]) -> int:
    while match := _SIGNAL.match(text, at):
        terms.append(Written("signal", signal=match[1], source=match[2] or ""))
        at = match.end()
        if not text.startswith(":", at):
            return at
    raise malformed("dependency", text, at, "expected : and a name of letters, digits and _./=-")
