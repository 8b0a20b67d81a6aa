"""The no-op job that every system runs, and the clock that times it."""

import os
import select
import time
from contextlib import contextmanager

CPUS = 64
STALL_S = 120


class Workload:
    """Each job is a one-line shell script that writes a byte to a pipe, and has an output file."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        os.mkfifo(directory / "pipe")
        self.script = directory / "job.sh"
        self.script.write_text(f"#!/bin/sh\nprintf x >{directory}/pipe\n")
        self.script.chmod(0o755)

    @contextmanager
    def timed(self, jobs):
        """Submit inside the block. It ends when the last job has run its first instruction."""
        pipe = os.open(self.directory / "pipe", os.O_RDWR)
        self.began = time.perf_counter()
        yield
        while jobs:
            assert select.select([pipe], [], [], STALL_S)[0], f"{jobs} jobs never ran"
            jobs -= len(os.read(pipe, jobs))
            if jobs > CPUS:
                time.sleep(0.005)  # Waking for each byte would take CPU from the system under test.
        self.ran_s = self.elapsed_s()
        os.close(pipe)

    def elapsed_s(self):
        return time.perf_counter() - self.began
