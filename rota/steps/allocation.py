"""An interactive job: it is queued, held for as long as some work takes, and given back."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from rota.client import Client
from rota.engine.streams import HOLDER, Done, Finish, Record
from rota.engine.tasks import in_thread
from rota.errors import RotaError, Unavailable
from rota.steps.attachment import Attachment

RELEASE_WAIT_S = 10
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Json = dict[str, Any]
Work = Callable[[Json, "asyncio.Future[str]"], Awaitable[int]]
"""Takes the job, and what will say why if it is taken away. Returns an exit code."""


async def with_allocation(
    client: Client, spec: Json, work: Work, say: Callable[[str], None]
) -> int:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    received = [signal.SIGINT]

    def give_up(number: signal.Signals) -> None:
        received.append(number)
        task.cancel()

    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, give_up, number)
    # Not in a thread: a signal is then acted on only when there is an id to cancel.
    reply = client.send("Submit", spec=spec | {"interactive": True}, payload={"script": ""})
    for warning in reply.get("warnings", ()):
        say(f"warning: {warning}")
    job_id = str(reply["job_id"])
    try:
        return await _hold(client, await _await_start(client, job_id, say), work)
    except BaseException as error:
        with suppress(RotaError):
            client.send("Cancel", job=job_id)
        if not isinstance(error, asyncio.CancelledError):
            raise
    say(f"job {job_id} is cancelled")
    return 128 + received[-1]


async def _await_start(client: Client, job_id: str, say: Callable[[str], None]) -> Json:
    question = "/start?briefly"
    while True:
        try:
            job: Json = await in_thread(client.about, job_id, question)
        except Unavailable:
            await asyncio.sleep(1)
            continue
        if job["ended"]:
            cause = job["error"] or job["reason"] or "it never started"
            raise RotaError(f"job {job_id} is {job['state']}: {cause}")
        if job["started"]:
            if question == "/start":
                say(f"job {job_id} has been allocated {job['nodes']}")
            return job
        if question != "/start":
            say(f"job {job_id} is queued; `rota why {job_id}` tells what it waits for")
        question = "/start"


async def _hold(client: Client, job: Json, work: Work) -> int:
    ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def on_records(node: str, records: list[Record]) -> None:
        if isinstance(records[-1], Done):
            ended.set_result(records[-1].cause)

    async def follow() -> None:
        try:
            await holder.follow()
        except RotaError as error:
            ended.set_result(str(error))

    key, first = (int(job["id"]), 0, job["attempt"]), job["first_node"]
    holder = Attachment(client, job["id"], key, HOLDER, [first], None, on_records)
    following = asyncio.create_task(follow())
    try:
        exit_code = await work(job, ended)
        holder.tell(Finish(exit_code))
        await asyncio.wait([following], timeout=RELEASE_WAIT_S)
        if following.done():  # So that whatever the user asks next shows it as ended.
            with suppress(RotaError):
                await in_thread(client.wait_briefly, job["id"])
        return exit_code
    finally:
        following.cancel()
