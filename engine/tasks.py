"""Runs duties side by side."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def until_first(*duties: Awaitable[object]) -> None:
    """When one returns or fails, the others are cancelled."""
    tasks = list(map(asyncio.ensure_future, duties))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


async def in_thread(call: Callable[..., T], *arguments: object) -> T:
    """Unlike `asyncio.to_thread`, a call that still blocks lets the process end."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(call(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(result)
