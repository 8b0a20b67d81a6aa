"""Short jobs first, for as long as the others can bear it.

Every threshold is a multiple of one length of time, the patience, which follows the waits and run
times of this cluster. Estimates decide only the order: slots and backfilling go by time limits.
"""

from collections.abc import Iterator
from typing import ClassVar

from rota.engine.policies import Policy
from rota.engine.policies.responsive.experience import Experience
from rota.engine.policies.responsive.line import Line
from rota.engine.policies.responsive.sweep import Sweep
from rota.engine.scheduler.cycle import Cycle, Start
from rota.engine.scheduler.queue import Entry
from rota.errors import Refusal
from rota.events.config import Config, Setting
from rota.projections.state import Job, Run, owner_key

_LONGEST_SETTING_S = 365 * 86_400


class Responsive(Policy):
    """For the lowest mean slowdown, with a longest wait close to that of `easy`."""

    multifactor = False
    defaults: ClassVar[dict[str, Setting]] = {
        "min_patience_s": 2 * 3600,
        "max_patience_s": 30 * 86_400,
    }

    def __init__(self) -> None:
        self._experience = Experience()

    def reconfigure(self, config: Config, settings: dict[str, Setting]) -> None:
        super().reconfigure(config, settings)
        for name, seconds in self.values.items():
            if not 1 <= seconds <= _LONGEST_SETTING_S:
                raise Refusal(f"{name} must be from 1 to {_LONGEST_SETTING_S} (a year)", name)
        least_s, most_s = self.values["min_patience_s"], self.values["max_patience_s"]
        if least_s > most_s:
            name = "max_patience_s" if "max_patience_s" in settings else "min_patience_s"
            raise Refusal(f"min_patience_s ({least_s}) exceeds max_patience_s ({most_s})", name)

    def allocation_made(self, job: Job, run: Run) -> None:
        if run.task == 0:  # An array's later tasks wait for one another, or for its throttle.
            self._experience.note_wait(run.allocated_us - job.eligible_us)

    def allocation_freed(self, job: Job, run: Run) -> None:
        self._experience.note_end(owner_key(job.spec.account, job.user))

    def run_pass(self, cycle: Cycle) -> Iterator[Start | None]:
        if next(cycle.startable(), None) is not None:
            yield from Sweep(cycle, self._line(cycle)).run()

    def order(self, cycle: Cycle) -> Iterator[Entry]:
        return cycle.unplanned(self._line(cycle).to_start)

    def _line(self, cycle: Cycle) -> Line:
        patience_s = min(self._experience.patience_s(cycle.state), self.values["max_patience_s"])
        return Line(cycle, patience_s, self.values["min_patience_s"], self._experience.long_wait_s)
