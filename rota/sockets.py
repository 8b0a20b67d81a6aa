"""Unix sockets at paths of any length."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def short_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Another name for `path` that fits the 108 bytes of a socket address."""
    directory, name = os.path.split(path)
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
