"""The controller's side of the talk with agents: their reports in, their orders out."""

from collections.abc import Callable

from rota.engine.agent.protocol import AnyFact, Exited, Join, Orders, Prepared, Started, is_final
from rota.engine.dispatch.attempts import Attempts
from rota.engine.dispatch.nodes import NodeWatch
from rota.engine.dispatch.outbox import Outbox, key_of, run_for
from rota.engine.scheduler.scheduler import Scheduler
from rota.engine.syntax.amounts import parse_devices
from rota.errors import Refusal
from rota.events import types as ev
from rota.projections.state import Job, Run, State


class Dispatcher:
    def __init__(
        self,
        state: State,
        scheduler: Scheduler,
        record: Callable[[ev.Event, str], None],
        now_us: Callable[[], int],
    ) -> None:
        self._state, self._record = state, record
        self.outbox = Outbox(state)
        self.attempts = Attempts(state, self.outbox, record, now_us)
        self.nodes = NodeWatch(state, scheduler, self.attempts, self.outbox, record, now_us)

    def allocate(self, event: ev.JobAllocated, by: str) -> None:
        """Records it, marked if a reboot or the controller's prolog has to come first."""
        needs_reboots = self.nodes.plan_reboots(event)
        has_prolog = bool(self._state.cluster.config.scripts.controller_prolog)
        event.configuring = needs_reboots or has_prolog
        self._record(event, by)

    def observe(self, event: ev.Event, job: Job | None, run: Run | None) -> None:
        """Call it after each fold. It records nothing: that is left for `follow_up`."""
        if job is None:
            self.nodes.observe(event)
        else:
            self.attempts.observe(event, job, run)

    def follow_up(self) -> None:
        self.nodes.follow_up()
        while self.attempts.follow_up():
            self.nodes.follow_up()

    def join(self, join: Join) -> Orders | None:
        """Returns the answer to an agent that may not join yet."""
        state, name = self._state, join.node
        if refusal := self._refusal(join):
            return refusal
        node = state.nodes.get(name)
        has_forgotten = node is not None and node.spool_id != join.spool_id
        self._hear(name, join.facts)
        known = set(join.known)
        for run in self.nodes.runs_on(name):
            has_started = run.started_us is not None and run.shares[0].node == name
            if key_of(run) in known:
                self.attempts.repeat_orders(run, name)
            elif run.configuring:
                continue
            elif has_forgotten or has_started or run.stop_as:
                error = f"node {name} restarted and lost track of it"
                self.attempts.write_off(run, name, error * (has_forgotten or has_started))
            else:
                self.outbox.launch(run, only=name)
                self.attempts.repeat_orders(run, name)
        problem = join.problem or ""
        if join.problem is None and state.cluster.config.health.check:
            problem = "its health check has yet to pass"
        identity = (join.agent_id, join.spool_id, join.boot_id)
        joined = ev.NodeJoined(name, join.hardware, *identity, join.containment, problem)
        self._record(joined, f"node:{name}")
        self.follow_up()
        return None

    def _refusal(self, join: Join) -> Orders | None:
        state, name = self._state, join.node
        node, owner = state.nodes.get(name), state.cluster.owner
        orders = Orders(epoch=state.cluster.epoch, settings=self.outbox.settings())
        try:
            parse_devices(join.hardware.gpus, "gpus")
        except Refusal as error:
            orders.refusal = str(error)
        if join.user not in ("root", owner):
            orders.refusal = f"its agent runs as {join.user}, and this cluster needs {owner}"
        if node and node.agent_id != join.agent_id and (node.used or node.away_since_us is None):
            orders.refusal = f"node {name} is served by another agent, or still has that one's jobs"
        strangers = [key for key in join.known if not run_for(state, name, key)]
        if strangers and not orders.refusal:
            # They may still hold CPUs, and their keys may come up again in a new log.
            over = {fact.key for fact in join.facts if is_final(fact)}
            orders.stop = [key for key in strangers if key not in over]
            orders.forget = [key for key in strangers if key in over]
            orders.refusal = "it has attempts that are over; clearing them first"
        return orders if orders.refusal else None

    def leave(self, name: str) -> None:
        if name in self._state.nodes:
            self._record(ev.NodeLeft(name), f"node:{name}")
            self.follow_up()

    def note_health(self, name: str, problem: str) -> None:
        if problem != self._state.nodes[name].problem:
            self._record(ev.NodeHealthChanged(name, problem), f"node:{name}")

    def report(self, name: str, facts: list[AnyFact]) -> None:
        self._hear(name, facts)
        self.follow_up()

    def _hear(self, name: str, facts: list[AnyFact]) -> None:
        for fact in facts:
            run = run_for(self._state, name, fact.key)
            if is_final(fact):
                self.outbox.to(name).forget.append(fact.key)
            if run is None or run.configuring:
                if isinstance(fact, Prepared | Started):
                    self.outbox.to(name).stop.append(fact.key)
            elif isinstance(fact, Exited):
                self.attempts.exited(run, name, fact)
            elif isinstance(fact, Started):
                self.attempts.started(run, name, fact)
            elif isinstance(fact, Prepared):
                self.attempts.prepared(run, name)
            else:
                self.attempts.step_exited(run, name, fact)
