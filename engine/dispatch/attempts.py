"""Takes each attempt from its allocation to its end.

The order is: the controller's prolog and any reboots; each node's prolog; the script and its steps;
each node's epilog and the controller's. What is not in the log is found again after a restart: the
agents repeat their reports, and the controller's scripts are run again.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from rota.engine.agent.protocol import Exited, Key, Orders, Started, StepExited
from rota.engine.dispatch.outbox import ErrandKind, Outbox, key_of
from rota.engine.dispatch.outcomes import conclusion, judge, setback
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState, Outcome
from rota.projections.state import Job, Run, State

CONTROLLER = "rota:controller"


@dataclass(slots=True)
class _Progress:
    prepared: set[str] = field(default_factory=set)
    errands: dict[ErrandKind, bool] = field(default_factory=dict)
    """Whether each that was begun has finished."""
    step_exits: dict[int, dict[str, int]] = field(default_factory=dict)


class Attempts:
    def __init__(
        self,
        state: State,
        outbox: Outbox,
        record: Callable[[ev.Event, str], None],
        now_us: Callable[[], int],
    ) -> None:
        self._state, self._outbox, self._record, self._now_us = state, outbox, record, now_us
        self._progress: defaultdict[Key, _Progress] = defaultdict(_Progress)
        self._due = {key: None for key, run in state.runs.items() if run.configuring or run.outcome}

    def observe(self, event: ev.Event, job: Job, run: Run | None) -> None:
        outbox = self._outbox
        if isinstance(event, ev.JobStopped | ev.JobRequeued):
            for each in self._state.runs_of(job, event.tasks):
                self._stop(each)
        elif isinstance(event, ev.JobSignalled):
            target = event.target if event.step is None else str(event.step)
            for each in self._state.runs_of(job, event.tasks):
                for orders in outbox.to_nodes_of(each):
                    orders.signal.append((key_of(each), event.signal, target))
        elif run is None:
            return
        elif isinstance(event, ev.AttemptEnded):
            self._progress.pop(key_of(run), None)
        elif isinstance(event, ev.JobExited | ev.JobPreempted):
            self._stop(run)
        elif isinstance(event, ev.JobSuspended | ev.JobResumed):
            for orders in outbox.to_nodes_of(run):
                _order_turn(orders, run)
        elif run.configuring or isinstance(event, ev.ShareReleased):
            self.review(run)
        elif isinstance(event, ev.JobAllocated | ev.JobConfigured):
            outbox.launch(run)
        elif isinstance(event, ev.StepStarted):
            outbox.launch_step(run, event.step)

    def _stop(self, run: Run) -> None:
        for orders in self._outbox.to_nodes_of(run):
            self._order_stop(orders, run)
        self.review(run)

    def _order_stop(self, orders: Orders, run: Run) -> None:
        # Its grace time is cut short if its script ends, or if its owner cancels it.
        if run.preemption and not run.outcome and run.stop_as is not JobState.CANCELLED:
            grace_s = -((self._now_us() - run.preemption.kill_us) // SECOND_US)
            orders.stop_within_s.append((key_of(run), max(0, grace_s)))
        else:
            orders.stop.append(key_of(run))

    def repeat_orders(self, run: Run, node: str) -> None:
        """For a node that has joined again, and may have missed any of them."""
        key = key_of(run)
        if run.stop_as:
            self._order_stop(self._outbox.to(node), run)
            return
        if run.suspension or run.suspended_us:
            _order_turn(self._outbox.to(node), run)
        if run.started_us is not None or len(self._progress[key].prepared) == len(run.shares):
            self._outbox.to(node).proceed.append(key)
        for step in (run.steps or {}).values():
            self._outbox.launch_step(run, step, only=node)

    def review(self, run: Run) -> None:
        self._due[run.task_id] = None

    def follow_up(self) -> bool:
        """Returns whether there was anything to look at."""
        due, self._due = self._due, {}
        for task_id in due:
            if run := self._state.runs.get(task_id):
                self._advance(run)
        return bool(due)

    def _advance(self, run: Run) -> None:
        nodes = self._state.nodes
        if run.outcome:
            if run.configuring:
                for share in run.held_shares:
                    self._record(ev.ShareReleased(*_attempt(run), share.node), CONTROLLER)
            is_done = self._has_run("controller_epilog", run)
            if is_done and len(run.released or ()) == len(run.shares):
                self._record(conclusion(self._state.jobs[run.job_id], run, run.outcome), CONTROLLER)
        elif run.configuring and run.stop_as:
            self.fail(run, run.stop_as, "")
        elif (
            run.configuring
            and self._has_run("controller_prolog", run)
            and not any(nodes[share.node].reboot for share in run.shares)
        ):
            self._record(ev.JobConfigured(*_attempt(run)), CONTROLLER)

    def _has_run(self, kind: ErrandKind, run: Run) -> bool:
        """Begins it, if it has not been."""
        if not getattr(self._state.cluster.config.scripts, kind):
            return True
        errands = self._progress[key_of(run)].errands
        if kind not in errands:
            errands[kind] = False
            self._outbox.run_errand(kind, run)
        return errands[kind]

    def errand_done(self, kind: ErrandKind, key: Key, failure: str) -> None:
        run = self._state.runs.get(key[0] + key[1])
        if run and key_of(run) == key:
            self._progress[key].errands[kind] = True
            self.review(run)
            if failure and kind == "controller_prolog" and run.configuring:
                is_interactive = self._state.jobs[run.job_id].spec.interactive
                ending = JobState.CANCELLED if is_interactive else JobState.FAILED
                self.fail(run, ending, f"the controller's prolog {failure}")

    def prepared(self, run: Run, node: str) -> None:
        prepared = self._progress[key_of(run)].prepared
        if node not in prepared:
            prepared.add(node)
            if len(prepared) == len(run.shares) and not run.stop_as:
                for orders in self._outbox.to_nodes_of(run):
                    orders.proceed.append(key_of(run))

    def started(self, run: Run, node: str, fact: Started) -> None:
        if run.started_us is None and node == run.shares[0].node:
            event = ev.JobStarted(*_attempt(run), self._when(run, fact), fact.stdout, fact.stderr)
            self._record(event, f"node:{node}")

    def step_exited(self, run: Run, node: str, fact: StepExited) -> None:
        for step in list((run.steps or {}).values()):
            if step.number == fact.number:
                by_step = self._progress[key_of(run)].step_exits
                exits = by_step.setdefault(step.number, {})
                exits[node] = fact.exit_code
                if all(part.node in exits for part in step.parts):
                    del by_step[step.number]
                    event = ev.StepEnded(*_attempt(run), step.number, max(exits.values()))
                    self._record(event, f"node:{node}")

    def exited(self, run: Run, node: str, fact: Exited) -> None:
        by, state = f"node:{node}", self._state
        if fact.fault and not fact.clearing and not state.nodes[node].drained_for:
            self._record(ev.NodesDrained((node,), fact.fault), by)
        outcome = None if run.outcome else judge(state, run, node, fact, self._when(run, fact))
        self._settle(run, outcome, None if fact.clearing else node, by, fact)

    def fail(self, run: Run, ending: JobState, error: str) -> None:
        """Its nodes are told to stop, and each is freed when it has."""
        if not run.outcome:
            outcome = setback(self._state, run, ending, self._now_us(), error)
            self._settle(run, outcome, None, CONTROLLER)

    def write_off(self, run: Run, node: str, error: str) -> None:
        """Nothing more will be heard of it from this node."""
        is_decisive = not run.outcome and (node == run.shares[0].node or not run.stop_as)
        outcome = setback(self._state, run, JobState.NODE_FAIL, self._now_us(), error)
        self._settle(run, outcome if is_decisive else None, node, CONTROLLER)

    def _settle(
        self,
        run: Run,
        outcome: Outcome | None,
        freed: str | None,
        by: str,
        fact: Exited | None = None,
    ) -> None:
        scripts = self._state.cluster.config.scripts
        used = (fact.cpu_us, fact.peak_memory_mib) if fact else (0, 0)
        known = outcome or run.outcome
        is_last = freed is not None and len(run.released or ()) + 1 == len(run.shares)
        if known and is_last and not scripts.controller_epilog:
            self._record(conclusion(self._state.jobs[run.job_id], run, known, *used), by)
            return
        if outcome:
            closes_nodes = bool(scripts.epilog) and not run.configuring
            self._record(ev.JobExited(*_attempt(run), outcome, closes_nodes), by)
        if freed:
            self._record(ev.ShareReleased(*_attempt(run), freed, *used), by)

    def _when(self, run: Run, fact: Started | Exited) -> int:
        """The node's clock may be wrong."""
        return max(min(fact.at_us, self._now_us()), run.started_us or run.allocated_us)


def _order_turn(orders: Orders, run: Run) -> None:
    """To pause or to resume, in place of any earlier such order."""
    key = key_of(run)
    for keys in (orders.pause, orders.resume):
        if key in keys:
            keys.remove(key)
    (orders.pause if run.suspension else orders.resume).append(key)


def _attempt(run: Run) -> tuple[int, int, int | None, int]:
    return run.job_id, run.task, run.index, run.attempt
