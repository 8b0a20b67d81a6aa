"""Wakes readers in other processes: each binds a datagram socket in one directory."""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from rota.sockets import short_path


class Doorbell:
    """Remembers a ring that comes while nobody waits."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / secrets.token_hex(8)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        # Hidden until bound, or a ring in between would take it for a dead reader's.
        hidden = directory / f".{self._path.name}"
        with short_path(hidden) as address:
            self._socket.bind(address)
        hidden.rename(self._path)

    def wait(self, timeout_s: float) -> None:
        with suppress(TimeoutError, BlockingIOError):
            self._socket.settimeout(timeout_s)
            self._socket.recv(1)
            self._socket.setblocking(False)
            while True:
                self._socket.recv(1)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._socket.close()


def ring_all(directory: Path) -> None:
    """Never blocks, and clears away the bells of readers that died."""
    for name in os.listdir(directory):
        if name.startswith("."):
            continue
        path = os.path.join(directory, name)
        # Unread datagrams count against their sender, so a shared one would let a stalled reader
        # silence the other bells.
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            short_path(path) as address,
            suppress(BlockingIOError, FileNotFoundError),
        ):
            try:
                sender.sendto(b"!", socket.MSG_DONTWAIT, address)
            except ConnectionRefusedError:
                os.unlink(path)
