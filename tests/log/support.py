"""What the log's tests share."""

import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import closing


def drained(log, after_seq=0):
    with closing(log.reader(after_seq)) as reader:
        return [event for run in reader.drain() for event in run]


def numbered(first, last):
    return [b"event %d" % seq for seq in range(first, last + 1)]


def in_background(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


class Store:
    """One log's storage. Whatever a test opens through it is closed afterwards."""

    def __init__(self, cleanup, log_class, *arguments):
        self.cleanup = cleanup
        self.log_class = log_class
        self.arguments = arguments
        self.give_up = threading.Event()
        cleanup.callback(self.give_up.set)

    def open(self):
        return self.cleanup.enter_context(closing(self.log_class(*self.arguments)))

    def lead(self, candidate="first"):
        writer = self.open().lead(candidate, self.give_up)
        return writer and self.cleanup.enter_context(closing(writer))

    def reader(self, after_seq=0):
        return self.cleanup.enter_context(closing(self.open().reader(after_seq)))

    def leader_process(self, candidate):
        """Has appended event 1. Tries event 2 on a line of input, prints how it went, and exits."""
        program = f"""
import threading
from pathlib import PosixPath
from rota.events.log import LogError
from rota.events.log.kafka.connection import Connection
from {self.log_class.__module__} import {self.log_class.__name__} as Log
writer = Log(*{self.arguments!r}).lead({candidate!r}, threading.Event())
writer.append(1, [b"event 1"], {{}})
print("leading", flush=True)
input()
try:
    writer.append(2, [b"from the process"], {{}})
    print("appended")
except LogError:
    print("failed")
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.cleanup.enter_context(
            subprocess.Popen([sys.executable, "-c", program], **pipes)
        )
        self.cleanup.callback(process.kill)
        assert process.stdout.readline() == "leading\n"
        return process
