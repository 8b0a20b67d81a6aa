"""Unix sockets at paths of any length, and TCP addresses."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rota.errors import RotaError

DEFAULT_PORT = 7640
CONTROLLER_PORT_OFFSET = 1
"""An address names the gateway's port. The controller's is the next."""
_PROBE_EVERY_S = 15


@contextmanager
def short_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Another name for `path` that fits the 108 bytes of a socket address."""
    directory, name = os.path.split(path)
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def listen(path: str, is_public: bool = False) -> socket.socket:
    """The caller must have claimed the role that owns this path."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    with short_path(path) as address:
        listener.bind(address)
    os.chmod(path, 0o666 if is_public else 0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def connect(path: str, timeout_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout_s)
        with short_path(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def parse_address(text: str) -> tuple[str, int]:
    """`HOST`, `HOST:PORT`, `[IPV6]:PORT` or `:PORT`."""
    from urllib.parse import urlsplit

    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        host, port = parts.hostname or "", DEFAULT_PORT if parts.port is None else parts.port
        host.encode("idna")
        if text and parts.netloc == text and "@" not in text and 0 < port < 65_535:
            return host, port
    raise RotaError(f"invalid address {text[:80]!r}: write it like head or head:{DEFAULT_PORT}")


def listen_tcp(address: str, port_offset: int = 0) -> socket.socket:
    host, port = parse_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port + port_offset),
            family=family,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=host == "::",
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise RotaError(f"cannot listen on {host}:{port + port_offset}: {cause}") from error


def keep_alive(connection: socket.socket) -> None:
    """So that a peer that has vanished is noticed within about a minute."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, _PROBE_EVERY_S),
        (socket.TCP_KEEPINTVL, _PROBE_EVERY_S),
        (socket.TCP_KEEPCNT, 3),
        (socket.TCP_NODELAY, 1),
    ):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def raise_file_limit() -> int:
    """Returns what it was."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft
