"""Runs a policy's pass, in slices if it is long."""

from collections.abc import Callable, Iterator

from rota.engine.policies import Policy
from rota.engine.policies.fifo import Fifo
from rota.engine.scheduler.allocation import allocate
from rota.engine.scheduler.plugins import FAULTS
from rota.engine.scheduler.scheduler import Scheduler
from rota.events.model import Trigger
from rota.events.types import JobAllocated


class Pass:
    def __init__(self, scheduler: Scheduler, trigger: Trigger, now_us: int) -> None:
        self.trigger = trigger
        self._scheduler = scheduler
        self.cycle = scheduler.begin(now_us)
        self._steps = self._run()

    def advance(
        self, now_us: int, record: Callable[[JobAllocated], None], should_pause: Callable[[], bool]
    ) -> bool:
        """Returns whether the pass is over. One whose site has changed since it began is."""
        if not self._scheduler.is_current(self.cycle):
            return True
        self.cycle.now_us = now_us
        for event in self._steps:
            if event is not None:
                record(event)
            if should_pause():
                return False
        return True

    def close(self) -> None:
        self._scheduler.end(self.cycle)

    def _run(self) -> Iterator[JobAllocated | None]:
        plugins = self._scheduler.plugins
        if plugins.policy is not None:
            try:
                yield from self._allocations(plugins.policy)
                return
            except FAULTS as error:
                plugins.report(plugins.policy_name, "run_pass", error)
        # With a broken policy, the cluster goes on in the plainest order.
        self._scheduler.end(self.cycle)
        self.cycle = self._scheduler.begin(self.cycle.now_us)
        yield from self._allocations(Fifo())

    def _allocations(self, policy: Policy) -> Iterator[JobAllocated | None]:
        for start in policy.run_pass(self.cycle):
            yield None if start is None else allocate(self.cycle, start, self.trigger)
