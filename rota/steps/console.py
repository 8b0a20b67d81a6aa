"""Writes the tasks' output, and keeps their exit codes."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rota.engine.streams import Chunk, Done, Record, Resize, TaskEnded

MAX_LINE_BYTES = 2**20


class Console:
    def __init__(self, tasks: int, labels: bool, whole_lines: bool) -> None:
        self._width, self._labels, self._whole_lines = len(str(tasks - 1)), labels, whole_lines
        self.files: dict[tuple[str, int], int] = {}
        """By node and stream, for those that do not go to our own."""
        self._partial: dict[tuple[int, int], bytes] = {}
        self._mid_line: set[tuple[int, int]] = set()
        self.exit_code = 0
        self.is_broken = False
        """Nobody reads the output any more."""
        self.complaints: dict[tuple[str, str], list[int]] = {}
        """The ranks, by node and by what happened."""

    def take(self, node: str, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Chunk):
                self._write_chunk(record, self.files.get((node, record.stream), record.stream))
            elif isinstance(record, TaskEnded):
                self._note_end(node, record)
            elif isinstance(record, Done) and record.cause:
                self.complaints.setdefault(("", record.cause), [])
                self.exit_code = self.exit_code or 1

    def flush(self) -> None:
        for (rank, descriptor), rest in sorted(self._partial.items()):
            self._write(rank, descriptor, rest + b"\n" * bool(rest and self._labels))
        self._partial.clear()

    def _write_chunk(self, chunk: Chunk, descriptor: int) -> None:
        data, key = chunk.data, (chunk.rank, descriptor)
        if self._whole_lines:
            data = self._partial.pop(key, b"") + data
            end = data.rfind(b"\n") + 1
            if len(data) - end < MAX_LINE_BYTES:
                data, self._partial[key] = data[:end], data[end:]
        self._write(*key, data)

    def _write(self, rank: int, descriptor: int, data: bytes) -> None:
        if self._labels and data:
            label, ends_line = b"%*d: " % (self._width, rank), data.endswith(b"\n")
            start = b"" if (rank, descriptor) in self._mid_line else label
            (self._mid_line.discard if ends_line else self._mid_line.add)((rank, descriptor))
            data = start + data[:-1].replace(b"\n", b"\n" + label) + data[-1:]
        rest = memoryview(data)
        while rest and not self.is_broken:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
            except OSError as error:
                self.is_broken = True
                if not isinstance(error, BrokenPipeError):
                    self.complaints["", f"cannot write the output: {error.strerror}"] = []

    def _note_end(self, node: str, end: TaskEnded) -> None:
        self.exit_code = max(self.exit_code, 128 + end.signal if end.signal else end.exit_code)
        killed = end.signal and signal.strsignal(end.signal)
        exited = end.exit_code and f"exited with code {end.exit_code}"
        if what := end.error or killed or exited:
            self.complaints.setdefault((node, what), []).append(end.rank)


def terminal_size() -> Resize:
    columns, rows = os.get_terminal_size(0) if os.isatty(0) else (80, 24)
    return Resize(rows, columns)


@contextmanager
def raw_terminal() -> Iterator[None]:
    """Every key, Ctrl-C too, then goes to the task's own terminal."""
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
