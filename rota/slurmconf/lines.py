"""Slurm's file syntax: comments, continued lines, `Key=Value` pairs and includes."""

import glob
import os
import re
from collections.abc import Iterator

from rota.errors import RotaError
from rota.slurmconf.report import Report
from rota.slurmconf.settings import Place, Setting

MAX_CHARACTERS = 16 * 2**20
MAX_FILES = 2000
MAX_INCLUDE_DEPTH = 16

Line = list[Setting]

_BEFORE_COMMENT = re.compile(r"(?:[^\\#]+|\\.?)*+")
_ESCAPE = re.compile(r"\\(.)")
_INCLUDE = re.compile(r"\s*include\s+(?!=)(.*)", re.I)
_PAIR = re.compile(r'\s*+([\w.]++)\s*+=(\s*+)(?:"([^"]*)"(?!\S)|(\S*))')
_NEXT_KEY = re.compile(r"[A-Za-z]+=")


class Files:
    """Reads the files of one site. The limits are for all of them together."""

    def __init__(self, slurm_conf: str, report: Report) -> None:
        self._slurm_conf, self._report = slurm_conf, report
        self._cluster_name = ""
        self._characters = self._files = 0

    def beside(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._slurm_conf), name)

    def read(self, path: str) -> list[Line]:
        return list(self._lines(path, None, ()))

    def _lines(self, path: str, include: Setting | None, above: tuple[str, ...]) -> Iterator[Line]:
        above += (os.path.realpath(path),)
        for place, text in _joined(path, self._text(path, include)):
            if match := _INCLUDE.match(text):
                setting = Setting(place, "Include", match[1].strip('"'))
                for each in self._included(setting):
                    if os.path.realpath(each) in above:
                        raise setting.error(f"{each} would include itself")
                    if len(above) > MAX_INCLUDE_DEPTH:
                        raise setting.error(f"includes may be nested {MAX_INCLUDE_DEPTH} deep")
                    yield from self._lines(each, setting, above)
            else:
                line = _pairs(place, text)
                for setting in line:
                    if setting.name == "clustername":
                        self._cluster_name = setting.value.lower()
                yield line

    def _text(self, path: str, include: Setting | None) -> str:
        fail = include.error if include else RotaError
        try:
            # Slurm reads bytes, so a comment may be in any encoding.
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_CHARACTERS - self._characters + 1)
        except OSError as error:
            raise fail(f"cannot read {path}: {error.strerror}") from error
        self._characters, self._files = self._characters + len(text), self._files + 1
        if self._characters > MAX_CHARACTERS or self._files > MAX_FILES:
            raise fail(f"{path}: a site may have {MAX_CHARACTERS} characters, in {MAX_FILES} files")
        if "\0" in text:
            raise fail(f"{path} is not UTF-8 text")
        return text

    def _included(self, include: Setting) -> list[str]:
        if "%c" in include.value and not self._cluster_name:
            raise include.error("%c needs a ClusterName on an earlier line")
        pattern = include.value.replace("%c", self._cluster_name)
        copies = self._copies(pattern) if os.path.isabs(pattern) else []
        if found := self._matches(pattern):
            if copies and not os.path.samefile(found[0], copies[0]):
                self._report.changed(include, f"read as Slurm would, and not from {copies[0]}")
            return found
        if copies:
            self._report.changed(include, f"it is not there, so {copies[0]} was read in its place")
        elif glob.has_magic(pattern):
            self._report.dropped(include, "no file matches")
        else:
            raise include.error("there is no such file; put a copy beside slurm.conf")
        return copies

    def _matches(self, pattern: str) -> list[str]:
        paths = glob.glob(pattern, root_dir=self.beside("") or None)
        return sorted(filter(os.path.isfile, map(self.beside, paths)))

    def _copies(self, pattern: str) -> list[str]:
        """Files that were taken off their machine lie beside slurm.conf, or in folders there."""
        steps = pattern.strip("/").split("/")[-MAX_INCLUDE_DEPTH:]
        for at in range(len(steps)):
            found = self._matches("/".join(steps[at:]))
            if found and self._slurm_conf not in found:
                return found
        return []


def _joined(path: str, text: str) -> Iterator[tuple[Place, str]]:
    """Whole lines that are not blank, without comments and escapes."""
    pieces: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        kept = _BEFORE_COMMENT.match(line)
        assert kept is not None
        piece = kept[0].rstrip()
        continues = (len(piece) - len(piece.rstrip("\\"))) % 2
        pieces.append(piece[:-1] if continues else piece)
        if not continues:
            if whole := _ESCAPE.sub(r"\1", "".join(pieces)).strip():
                yield Place(path, number - len(pieces) + 1), whole
            pieces = []


def _pairs(place: Place, text: str) -> Line:
    line: Line = []
    at = 0
    while at < len(text):
        match = _PAIR.match(text, at)
        if match is None:
            rest = text[at:].strip()
            fix = "close the quotes" if text.count('"') % 2 else "quote a value that has spaces"
            raise RotaError(f"{place}: expected Key=Value at {rest[:60]!r}; {fix}")
        value, at = match[3] or match[4] or "", match.end()
        if line and match[2] and _NEXT_KEY.match(match[4] or ""):  # As in `Nodes= State=UP`.
            value, at = "", match.end(2)
        line.append(Setting(place, match[1], value))
    return line
