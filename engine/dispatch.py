"""The controller's side of the talk with agents: their reports in, their orders out."""

from collections.abc import Callable

from rota.engine.agent.protocol import Brief, Exited, Join, Launch, Orders, Started
from rota.engine.decide import nodes
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.syntax.amounts import parse_devices
from rota.engine.syntax.selection import own_id
from rota.errors import Refusal
from rota.events import types as ev
from rota.events.model import SECOND_US
from rota.projections.state import Job, Run, State


class Dispatcher:
    def __init__(
        self,
        state: State,
        scheduler: Scheduler,
        record: Callable[[ev.Event, str], None],
        now_us: Callable[[], int],
    ) -> None:
        self._state, self._scheduler, self._record, self._now_us = state, scheduler, record, now_us
        self._orders: dict[str, Orders] = {}
        self.local_agent_id: str | None = None
        """Nodes of the controller's own installation are never lost, only left without an agent:
        their jobs run on, and their spools are at hand. To requeue those would run them twice."""

    def take_orders(self) -> dict[str, Orders]:
        orders, self._orders = self._orders, {}
        return orders

    def observe(self, event: ev.JobEvent, job: Job, run: Run | None) -> None:
        if isinstance(event, ev.JobAllocated):
            assert run is not None
            self._launch(job, run)
        elif isinstance(event, ev.JobStopped | ev.JobRequeued):
            for each in self._state.runs_of(job, event.tasks):
                self._orders_for(each.shares[0].node).stop.append(nodes.key_of(each))

    def join(self, join: Join, now_us: int) -> Orders | None:
        """Returns the answer to an agent that may not join yet."""
        state, name = self._state, join.node
        node = state.nodes.get(name)
        refusal = self._blank_orders()
        if node and node.agent_id != join.agent_id and (node.used or node.away_since_us is None):
            refusal.refusal = (
                f"node {name} is served by another agent, or still has that one's jobs"
            )
            return refusal
        try:
            parse_devices(join.hardware.gpus, "gpus")
        except Refusal as error:
            refusal.refusal = str(error)
            return refusal
        exited = {fact.key for fact in join.facts if isinstance(fact, Exited)}
        strangers = [key for key in join.known if not nodes.run_for(state, name, key)]
        if strangers:
            # They may still hold CPUs, and their keys may come up again in a new log.
            refusal.stop = [key for key in strangers if key not in exited]
            refusal.forget = [key for key in strangers if key in exited]
            refusal.refusal = "it has attempts that are over; clearing them first"
            return refusal

        self.report(name, join.facts)
        known = set(join.known)
        has_forgotten = node is not None and node.spool_id != join.spool_id
        for run in self._runs_on(name):
            is_here = run.shares[0].node == name
            if is_here and nodes.key_of(run) in known:
                if run.stop_as:
                    self._orders_for(name).stop.append(nodes.key_of(run))
            elif has_forgotten or (is_here and run.started_us is not None):
                self._abandon(name, [run], now_us, f"node {name} restarted and lost track of it")
            elif is_here and run.stop_as:
                self._abandon(name, [run], now_us, "")
            elif is_here:
                self._launch(state.jobs[run.job_id], run)
        self._record(
            ev.NodeJoined(name, join.hardware, join.agent_id, join.spool_id), f"node:{name}"
        )
        self._orders_for(name)
        return None

    def leave(self, name: str) -> None:
        self._record(ev.NodeLeft(name), f"node:{name}")

    def report(self, name: str, facts: list[Started | Exited]) -> None:
        state, by = self._state, f"node:{name}"
        for fact in facts:
            run = nodes.run_for(state, name, fact.key)
            if isinstance(fact, Exited):
                if run is not None:
                    self._record(nodes.exited(state, run, fact, self._now_us()), by)
                self._orders_for(name).forget.append(fact.key)
            elif run is None:
                self._orders_for(name).stop.append(fact.key)
            elif run.started_us is None:
                self._record(nodes.started(run, fact, self._now_us()), by)

    def give_up_on_silent_nodes(self, now_us: int) -> None:
        timeout_s = self._state.cluster.config.scheduler.node_timeout_s
        for name, node in self._state.nodes.items():
            if (
                node.away_since_us is not None
                and node.agent_id != self.local_agent_id
                and now_us - node.away_since_us >= timeout_s * SECOND_US
            ):
                error = f"node {name} did not answer for {timeout_s} s"
                self._abandon(name, self._runs_on(name), now_us, error)

    def _abandon(self, name: str, runs: list[Run], now_us: int, error: str) -> None:
        for event in nodes.abandon(self._state, name, runs, now_us, error):
            self._record(event, "rota:controller")

    def _runs_on(self, name: str) -> list[Run]:
        if name not in self._state.nodes or not self._state.nodes[name].used:
            return []
        indexes = self._scheduler.indexes
        return [run for run, _ in indexes.capacity.runs_on[indexes.site.numbers[name]].values()]

    def _launch(self, job: Job, run: Run) -> None:
        orders = self._orders_for(run.shares[0].node)
        if job.id not in orders.briefs:
            orders.briefs[job.id] = Brief(job.user, job.spec, job.size)
        orders.launch.append(
            Launch(
                nodes.key_of(run),
                run.index,
                own_id(job, run.task),
                run.shares,
                run.partition,
                run.qos,
                run.reservation,
                run.time_limit_s,
            )
        )

    def _orders_for(self, name: str) -> Orders:
        if name not in self._orders:
            self._orders[name] = self._blank_orders()
        return self._orders[name]

    def _blank_orders(self) -> Orders:
        cluster = self._state.cluster
        return Orders(cluster.epoch, cluster.name, cluster.config.jobs.kill_wait_s)
