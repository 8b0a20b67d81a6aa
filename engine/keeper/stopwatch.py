"""Timers that stand still while their job is paused."""

import asyncio
from collections.abc import Callable


class Stopwatch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._paused_at: float | None = None
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}

    @property
    def is_paused(self) -> bool:
        return self._paused_at is not None

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers[action] = self._loop.call_at(
            (self._paused_at or self._loop.time()) + seconds, self._ring, action
        )
        if self.is_paused:
            self._timers[action].cancel()

    def cancel(self, action: Callable[[], None]) -> None:
        if timer := self._timers.pop(action, None):
            timer.cancel()

    def pause(self) -> None:
        """For good, unless it is resumed."""
        self._paused_at = self._paused_at or self._loop.time()
        for timer in self._timers.values():
            timer.cancel()

    def resume(self) -> None:
        paused_at, self._paused_at = self._paused_at, None
        for action, timer in list(self._timers.items()) if paused_at else ():
            self.after(timer.when() - (paused_at or 0), action)

    def _ring(self, action: Callable[[], None]) -> None:
        del self._timers[action]
        action()
