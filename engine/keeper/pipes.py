"""The keeper's ends of a task's standard streams."""

import asyncio
import fcntl
import os
import struct
import termios
from collections.abc import Callable
from contextlib import suppress

from rota.engine.streams import Resize

READ_BYTES = 2**16
_MAX_LAST_READS = 64


def pipe_for(uid: int) -> tuple[int, int]:
    ends = os.pipe()
    os.fchown(ends[0], uid, -1)  # Or the task could not open /dev/stderr.
    return ends


def resize(terminal: int, size: Resize) -> None:
    with suppress(OSError):
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", size.rows, size.columns, 0, 0))


class Source:
    """What a task writes."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self.descriptor, self._on_data = descriptor, on_data
        self._loop = asyncio.get_running_loop()
        self._is_flowing = False
        os.set_blocking(descriptor, False)

    @property
    def is_open(self) -> bool:
        return self.descriptor >= 0

    def flow(self, wanted: bool) -> None:
        if self.is_open and wanted != self._is_flowing:
            self._is_flowing = wanted
            if wanted:
                self._loop.add_reader(self.descriptor, self._read)
            else:
                self._loop.remove_reader(self.descriptor)

    def finish(self) -> None:
        """Once the task is gone. Another process may have been given the pipe, and write on."""
        for _ in range(_MAX_LAST_READS):
            if not self.is_open or not self._read():
                break
        self._close()

    def _read(self) -> bool:
        try:
            data = os.read(self.descriptor, READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # How a terminal ends.
            data = b""
        if data:
            self._on_data(data)
        else:
            self._close()
        return bool(data)

    def _close(self) -> None:
        if self.is_open:
            self.flow(False)
            os.close(self.descriptor)
            self.descriptor = -1


class Sink:
    """What a task reads."""

    def __init__(self, descriptor: int, on_drained: Callable[[], None]) -> None:
        self._descriptor, self._on_drained = descriptor, on_drained
        self._loop = asyncio.get_running_loop()
        self.unwritten = memoryview(b"")
        os.set_blocking(descriptor, False)

    def feed(self, data: bytes) -> None:
        """Nothing is the end."""
        if not data:
            self.close()
        elif self._descriptor >= 0:
            self.unwritten = memoryview(data)
            self._loop.add_writer(self._descriptor, self._write)

    def close(self) -> None:
        if self._descriptor >= 0:
            self._loop.remove_writer(self._descriptor)
            os.close(self._descriptor)
            self._descriptor, self.unwritten = -1, memoryview(b"")

    def _write(self) -> None:
        try:
            self.unwritten = self.unwritten[os.write(self._descriptor, self.unwritten) :]
        except BlockingIOError:
            return
        except OSError:
            self.close()
        if not self.unwritten:
            if self._descriptor >= 0:
                self._loop.remove_writer(self._descriptor)
            self._on_drained()
