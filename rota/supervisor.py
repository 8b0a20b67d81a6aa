"""Keeps one machine's roles running. Run as a module by `rota up`."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from rota import logs
from rota.home import Home

# In this order the last exits reach the log, and the last events reach the views.
ROLES = ("agent", "controller", "gateway")
STOP_WAIT_S = 15
STEADY_AFTER_S = 2
MAX_BACKOFF_S = 2

_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

logger = logging.getLogger("rota.supervisor")


def stop_role(home: Home, role: str, wait_s: float = STOP_WAIT_S) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid := home.pid_of(role):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + wait_s
        while pid and home.pid_of(role) == pid and time.monotonic() < deadline:
            time.sleep(0.005)


class _Child:
    def __init__(self, role: str, arguments: list[str], first_arguments: list[str]) -> None:
        self.role, self._arguments, self._first_arguments = role, arguments, first_arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = self._backoff_s = 0.0
        self.due_at: float | None = 0.0

    def tend(self) -> None:
        now = time.monotonic()
        if self._process and (status := self._process.poll()) is not None:
            logger.warning("the %s ended with status %d; starting it again", self.role, status)
            is_failing = status >= 0 or now - self._started_at < STEADY_AFTER_S
            self._backoff_s = min(2 * self._backoff_s + 0.05, MAX_BACKOFF_S) if is_failing else 0
            self._process, self.due_at = None, now + self._backoff_s
        if self.due_at is not None and now >= self.due_at:
            command = [sys.executable, "-P", "-m", "rota", self.role]
            self._process = subprocess.Popen(
                command + self._arguments + self._first_arguments,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),
            )
            self._started_at, self.due_at, self._first_arguments = now, None, []

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_WAIT_S)
            self._process.kill()
            self._process.wait()


def supervise(home: Home, agent_arguments: list[str], config_arguments: list[str]) -> None:
    """The configuration is given once: a restart must not apply a file that was edited since."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if not home.claim("supervisor"):
        return
    children = [
        _Child("agent", agent_arguments, []),
        _Child("controller", [], config_arguments),
        _Child("gateway", [], []),
    ]
    while True:
        for child in children:
            child.tend()
        due_at = min((child.due_at for child in children if child.due_at), default=None)
        wait_s = 3600 if due_at is None else max(0, due_at - time.monotonic())
        received = signal.sigtimedwait(_SIGNALS, wait_s)
        if received and received.si_signo in (signal.SIGTERM, signal.SIGINT):
            break
        if received and received.si_signo == signal.SIGHUP and (pid := home.pid_of("controller")):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGHUP)
    for child in children:
        child.stop()


if __name__ == "__main__":
    logs.set_up("supervisor")
    supervise(Home(), *json.loads(sys.argv[1]))
