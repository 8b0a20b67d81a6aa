"""Runs one step: asks for it, starts its tasks, and carries their streams and signals."""

import asyncio
import errno
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from rota.client import Client
from rota.engine.streams import MAX_INPUT_BYTES, Command, Kill, Record
from rota.engine.tasks import in_thread, until_first
from rota.errors import Refusal, RotaError, Unavailable
from rota.steps.attachment import Attachment
from rota.steps.console import Console, raw_terminal, terminal_size
from rota.steps.files import open_shared_files

FIRST_RETRY_S = 0.01
MAX_RETRY_S = 2
SECOND_INTERRUPT_S = 1
END_OF_INPUT_KEY = b"\x04"
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Wish(NamedTuple):
    request: dict[str, Any]
    """The fields of a StartStep, but for the job."""
    command: Command
    input_descriptor: int | None
    shared_files: dict[int, str]
    """Patterns, by stream. They are written here, so that no task truncates another's lines."""
    labels: bool
    unbuffered: bool
    kills_on_bad_exit: bool
    say: Callable[[str], None]


async def run_step(client: Client, job: str, wish: Wish) -> Console:
    """Returns how it went."""
    step = await _obtain(client, job, wish)
    tasks, has_terminal = sum(step["tasks"].values()), wish.command.terminal is not None
    whole_lines = (tasks > 1 or wish.labels) and not (wish.unbuffered or has_terminal)
    console, is_killed = Console(tasks, wish.labels, whole_lines), False

    def on_records(node: str, records: list[Record]) -> None:
        nonlocal is_killed
        console.take(node, records)
        if (console.is_broken or (wish.kills_on_bad_exit and console.exit_code)) and not is_killed:
            is_killed = True
            attachment.tell(Kill(signal.SIGKILL))

    place = (tuple(step["key"]), step["number"], list(step["tasks"]))
    try:
        console.files = await in_thread(
            open_shared_files, client, step, wish.command, wish.shared_files
        )
    except OSError:
        unwanted = Attachment(client, step["job"], *place, None, lambda *_: None)
        unwanted.tell(Kill(signal.SIGKILL))
        await unwanted.follow()
        raise
    attachment = Attachment(client, step["job"], *place, wish.command, on_records)
    _forward_signals(attachment, has_terminal)
    try:
        with raw_terminal() if has_terminal and os.isatty(0) else nullcontext():
            await until_first(attachment.follow(), _feed(attachment, wish))
    finally:
        console.flush()
    return console


async def _obtain(client: Client, job: str, wish: Wish) -> Any:
    """A job's script must outlast an outage of the cluster, so this does too."""
    request = {"type": "StartStep", "request_id": os.urandom(12).hex(), "job": job, **wish.request}
    wait_s, has_told = FIRST_RETRY_S, False
    while True:
        try:
            (reply,) = await in_thread(client.send_all, [request])
        except Unavailable as error:
            reply = {"error": str(error), "busy": True}
        if "error" not in reply:
            return reply["details"]
        if not reply.get("busy"):
            raise Refusal(reply["error"], reply.get("field", ""))
        if wait_s >= MAX_RETRY_S and not has_told:
            has_told = True
            wish.say(f"waiting: {reply['error']}")
        await asyncio.sleep(wait_s)
        wait_s = min(1.5 * wait_s, MAX_RETRY_S)


def _forward_signals(attachment: Attachment, has_terminal: bool) -> None:
    loop, interrupted_at = asyncio.get_running_loop(), -float(SECOND_INTERRUPT_S)

    def interrupt() -> None:
        nonlocal interrupted_at
        is_second = time.monotonic() - interrupted_at < SECOND_INTERRUPT_S
        interrupted_at = time.monotonic()
        attachment.tell(Kill(signal.SIGKILL if is_second else signal.SIGINT))
        if is_second and not attachment.is_whole:
            raise KeyboardInterrupt  # No node can be told; each ends its tasks by itself.

    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            loop.add_signal_handler(number, attachment.tell, Kill(number))
    loop.add_signal_handler(signal.SIGINT, interrupt)
    if has_terminal:
        loop.add_signal_handler(signal.SIGWINCH, lambda: attachment.tell(terminal_size()))


async def _feed(attachment: Attachment, wish: Wish) -> None:
    """Never returns: the step ends with its tasks, whatever becomes of the input."""
    if wish.input_descriptor is not None:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background, a read must not stop us.
        while data := await in_thread(_read, wish.input_descriptor):
            await attachment.feed(data)
        await attachment.feed(END_OF_INPUT_KEY if wish.command.terminal else b"")
    await asyncio.Event().wait()


def _read(descriptor: int) -> bytes:
    while True:
        try:
            select.select([descriptor], [], [])
            return os.read(descriptor, MAX_INPUT_BYTES)
        except BlockingIOError:
            continue
        except OSError as error:
            if not os.isatty(descriptor):
                if error.errno == errno.EBADF:
                    return b""
                raise RotaError(f"cannot read the input: {error.strerror}") from error
            time.sleep(0.2)  # Until it is brought to the foreground.
