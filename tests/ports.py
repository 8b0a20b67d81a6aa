"""TCP ports for the servers that tests start."""

import itertools
import random
import socket
from contextlib import suppress

# Below those that the kernel hands out, and from a random start, since tests run side by side.
CANDIDATES = itertools.count(random.SystemRandom().randrange(10_000, 30_000), 2)


def free_port(host="127.0.0.1"):
    """The next port is free too. Neither is given twice: its server may have yet to take it."""
    while True:
        port = next(CANDIDATES)
        with suppress(OSError), socket.create_server((host, port)):
            socket.create_server((host, port + 1)).close()
            return port


def free_ports(count):
    return [free_port() for _ in range(count)]
