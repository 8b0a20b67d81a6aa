"""Runs a policy's pass, in slices if it is long."""

from collections.abc import Callable, Iterator

from rota.engine.policies import Policy
from rota.engine.policies.fifo import Fifo
from rota.engine.scheduler.allocation import carry_out
from rota.engine.scheduler.plugins import FAULTS
from rota.engine.scheduler.scheduler import Scheduler
from rota.events.model import Trigger
from rota.events.types import Event


class Pass:
    def __init__(self, scheduler: Scheduler, trigger: Trigger, now_us: int) -> None:
        self.trigger = trigger
        self._scheduler = scheduler
        self.cycle = scheduler.begin(now_us)
        self._steps = self._run()

    def advance(
        self, now_us: int, record: Callable[[Event], None], should_pause: Callable[[], bool]
    ) -> bool:
        """Returns whether the pass is over. One whose site has changed since it began is."""
        if not self._scheduler.is_current(self.cycle):
            return True
        self.cycle.now_us = now_us
        for events in self._steps:
            for event in events:
                record(event)
            if should_pause():
                return False
        return True

    def close(self) -> None:
        self._scheduler.end(self.cycle)

    def _run(self) -> Iterator[list[Event]]:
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

    def _allocations(self, policy: Policy) -> Iterator[list[Event]]:
        for start in policy.run_pass(self.cycle):
            yield [] if start is None else carry_out(self.cycle, start, self.trigger)
