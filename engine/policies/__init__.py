"""Scheduling policies, and the base classes for a site's own policies and plugins."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.queue import Entry
from rota.engine.syntax import unknown
from rota.errors import Refusal
from rota.events.config import Config, PartitionConfig, Setting
from rota.projections.state import Job, Run


class Configurable:
    defaults: ClassVar[dict[str, Setting]] = {}
    """The settings that it takes from `[settings.NAME]`. Each must be of its default's type."""

    def reconfigure(self, config: Config, settings: dict[str, Setting]) -> None:
        """Called before any other hook, and at each reconfiguration. Refuse by raising Refusal."""
        for name, value in settings.items():
            if name not in self.defaults:
                raise unknown("setting", name, self.defaults, name)
            kind = type(self.defaults[name])
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise Refusal(f"{name} must be like {self.defaults[name]!r}", name)
        self.values: dict[str, Any] = self.defaults | settings

    def settings(self) -> dict[str, Setting]:
        """Shown by `rota status`."""
        return self.values


class Policy(Configurable, ABC):
    """Decides what starts. Its arguments are the engine's own records: never change them."""

    multifactor = True
    """Whether age, fair share and size count towards priority."""
    backfills = True
    """Whether a job may start before one ahead of it. Only forecasts use this."""

    @abstractmethod
    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        """Yield each start. Yield None now and then, so that a long pass can make way."""

    def order(self, cycle: Cycle) -> Iterator[Entry]:
        """The line, for expected start times and `rota why`."""
        return cycle.unplanned()

    def initial_priority(self, job: Job) -> int:
        """Added to the job's priority, each time it enters the queue."""
        return 0

    def job_pending(self, job: Job) -> None:
        """The job entered the queue: it has a task that is free to start."""

    def job_requeued(self, job: Job, reason: str) -> None:
        """A task is pending again. The reason is REQUEUED or NODE_FAIL."""

    def allocation_made(self, job: Job, run: Run) -> None:
        """Also called for each running job when the policy is loaded."""

    def allocation_freed(self, job: Job, run: Run) -> None:
        """The run has ended, and its true length is known."""

    def partition_changed(self, name: str, partition: PartitionConfig | None) -> None:
        """It was added, changed or, if None, removed."""

    def last_error(self) -> str | None:
        """Shown by `rota status`."""
        return None


class Plugin(Configurable):
    """Stacks on any policy, and can only hold jobs back. An objection is a reason in words."""

    def elect(self, entry: Entry, cycle: Cycle) -> str | None:
        """May this job start now, anywhere?"""
        return None

    def prepare(
        self, entry: Entry, node: str, resources: dict[str, int], cycle: Cycle
    ) -> str | None:
        """May it have these resources on this node? If not, other nodes are tried."""
        return None
