"""Whether this node is fit for jobs: room for its spool, and the site's own check."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from rota.engine import site_scripts
from rota.events.config import HealthConfig

LOOK_EVERY_S = 1


class HealthWatch:
    def __init__(self, node: str, spool: str, on_change: Callable[[], None]) -> None:
        self._node, self._spool, self._on_change = node, spool, on_change
        self._config = HealthConfig()
        self._is_configured = False
        self._failure: str | None = None
        self._disk = self._disk_problem()
        self._wake = asyncio.Event()

    @property
    def problem(self) -> str | None:
        """None until the site's check has given its first result."""
        return self._disk or self._failure

    def configure(self, config: HealthConfig) -> None:
        if config != self._config or not self._is_configured:
            self._config, self._is_configured = config, True
            self._wake.set()

    def look_at_disk(self) -> None:
        if (problem := self._disk_problem()) != self._disk:
            self._disk = problem
            self._on_change()

    async def watch_disk(self) -> None:
        while True:
            self.look_at_disk()
            await asyncio.sleep(LOOK_EVERY_S)

    async def run_checks(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            config, failure = self._config, ""
            if config.check:
                variables = {"SLURMD_NODENAME": self._node}
                failure = await site_scripts.run(config.check, variables, config.timeout_s)
            self._failure = failure and f"its health check {failure}"
            self._on_change()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), config.interval_s)
            self._wake.set()

    def _disk_problem(self) -> str:
        least_mib = self._config.min_free_mib
        try:
            disk = os.statvfs(self._spool)
        except OSError as error:
            return f"its spool is out of reach: {error.strerror}"
        if disk.f_flag & os.ST_RDONLY:
            return "the disk of its spool is read-only"
        if disk.f_bavail * disk.f_frsize < least_mib * 2**20 or (
            disk.f_files and not disk.f_favail
        ):
            return f"the disk of its spool is full: under {least_mib} MiB, or no inode, is free"
        return ""
