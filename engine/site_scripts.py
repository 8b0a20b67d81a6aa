"""Runs one of the site's commands: a prolog, an epilog, a health check or a reboot."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LAST_WORDS_BYTES = 200
_MAX_NAP_S = 0.1


async def run(command: str, variables: Mapping[str, str], timeout_s: int | None) -> str:
    """Returns how it failed, or nothing. It may leave daemons, unless it is cut short.

    A timeout of 0 is none. With None it is not even killed when the caller is cancelled.
    """
    try:
        with open(os.memfd_create("output"), "r+b") as output:
            process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={"PATH": PATH, **variables},
                start_new_session=True,
            )
            status = await _await_end(process, timeout_s)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return f"could not be started: {error.strerror}"
    if status is None:
        return f"took more than {timeout_s} s"
    ending = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
    return (f"{ending}: {last_line}" if last_line else ending) if status else ""


async def _await_end(process: subprocess.Popen[bytes], timeout_s: int | None) -> int | None:
    """By polling, which needs no thread: the keeper forks."""
    began = time.monotonic()
    try:
        while process.poll() is None:
            waited_s = time.monotonic() - began
            if timeout_s and waited_s > timeout_s:
                return None
            await asyncio.sleep(min(0.001 + waited_s / 10, _MAX_NAP_S))
        return process.returncode
    finally:
        if process.returncode is None and timeout_s is not None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
