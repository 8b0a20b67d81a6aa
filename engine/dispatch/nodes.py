"""Watches nodes that are away, down or rebooting, and acts on their jobs."""

from collections.abc import Callable

from rota.engine.dispatch.attempts import CONTROLLER, Attempts
from rota.engine.dispatch.outbox import Outbox
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.scheduler.vectors import NEVER
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState
from rota.projections.state import Node, Run, State


class NodeWatch:
    def __init__(
        self,
        state: State,
        scheduler: Scheduler,
        attempts: Attempts,
        outbox: Outbox,
        record: Callable[[ev.Event, str], None],
        now_us: Callable[[], int],
    ) -> None:
        self._state, self._scheduler, self._attempts = state, scheduler, attempts
        self._outbox, self._record, self._now_us = outbox, record, now_us
        self._watching_since_us = now_us()
        self._requests: list[ev.RebootRequested] = []
        self._due = dict.fromkeys(state.nodes)
        self._awaiting_idle: dict[str, None] = {}
        self.next_timeout_us = min(map(self._deadline_us, state.nodes.values()), default=NEVER)

    def runs_on(self, name: str) -> list[Run]:
        if name not in self._state.nodes or not self._state.nodes[name].used:
            return []
        indexes = self._scheduler.indexes
        return [run for run, _ in indexes.capacity.runs_on[indexes.site.numbers[name]].values()]

    def plan_reboots(self, event: ev.JobAllocated) -> bool:
        """They are asked for after the pass, since they change the site under it."""
        is_forced = self._state.jobs[event.job_id].spec.demand.reboot
        if not (event.features or is_forced):
            return False
        site = self._scheduler.indexes.site
        names = tuple(
            share.node
            for share in event.shares
            if is_forced
            or not set(event.features) <= set(site.machines[site.numbers[share.node]].features)
        )
        if names:
            reason = f"rebooting for job {event.job_id}"
            self._requests.append(ev.RebootRequested(names, reason, event.features))
        return bool(names)

    def observe(self, event: ev.Event) -> None:
        nodes = self._state.nodes
        if isinstance(event, ev.NodeEvent):
            self._due[event.node] = None
        elif isinstance(event, ev.NodesEvent):
            self._due |= dict.fromkeys(event.nodes)
        elif isinstance(event, ev.EpochStarted | ev.ConfigApplied):
            self._due |= dict.fromkeys(nodes)
        if isinstance(event, ev.ConfigApplied):
            for name in (name for name, node in nodes.items() if node.away_since_us is None):
                self._outbox.to(name).settings = self._outbox.settings()
        elif isinstance(event, ev.NodeJoined | ev.RebootStarted):
            orders, reboot = self._outbox.to(event.node), nodes[event.node].reboot
            orders.settings = self._outbox.settings()
            if reboot and reboot.started_us:
                orders.reboot = reboot.features

    def follow_up(self) -> None:
        while self._requests:
            self._record(self._requests.pop(0), CONTROLLER)
        if self._now_us() >= self.next_timeout_us:
            self.next_timeout_us = NEVER
            self._due |= dict.fromkeys(self._state.nodes)
        for name in list(self._awaiting_idle):
            self._reboot_if_idle(name)
        while self._due:
            due, self._due = self._due, {}
            for node in filter(None, map(self._state.nodes.get, due)):
                self._review(node)

    def _review(self, node: Node) -> None:
        if self._now_us() >= (deadline_us := self._deadline_us(node)):
            self._time_out(node)
            return
        self.next_timeout_us = min(self.next_timeout_us, deadline_us)
        timeout_s = self._state.cluster.config.scheduler.node_timeout_s
        error = f"node {node.name} did not answer for {timeout_s} s"
        if node.down:
            error = f"node {node.name} is down: {node.drained_for}"
        for run in self.runs_on(node.name):
            if node.lost or (node.down and node.away_since_us is not None):
                self._attempts.write_off(run, node.name, error)
            elif node.down and not run.stop_as:
                self._attempts.fail(run, JobState.NODE_FAIL, error)
            elif run.configuring:
                self._attempts.review(run)
        if node.reboot and not node.reboot.started_us:
            self._awaiting_idle[node.name] = None
            self._reboot_if_idle(node.name)

    def _reboot_if_idle(self, name: str) -> None:
        node = self._state.nodes.get(name)
        if node is None or not node.reboot or node.reboot.started_us:
            del self._awaiting_idle[name]
        elif node.away_since_us is None and all(run.configuring for run in self.runs_on(name)):
            self._record(ev.RebootStarted(name), CONTROLLER)

    def _deadline_us(self, node: Node) -> int:
        config = self._state.cluster.config
        if node.reboot and node.reboot.started_us:
            since_us = max(node.reboot.started_us, self._watching_since_us)
            return NEVER if node.down else since_us + config.scripts.reboot_timeout_s * SECOND_US
        if node.away_since_us is None or node.lost:
            return NEVER
        return node.away_since_us + config.scheduler.node_timeout_s * SECOND_US

    def _time_out(self, node: Node) -> None:
        if node.reboot and node.reboot.started_us:
            timeout_s = self._state.cluster.config.scripts.reboot_timeout_s
            reason = f"it was not back within {timeout_s} s of its reboot"
            self._record(ev.NodesDrained((node.name,), reason, down=True), CONTROLLER)
        else:
            self._record(ev.NodeLost(node.name), CONTROLLER)
