"""Drives `Core` on a virtual clock, with pretend agents.

    cluster = Cluster({"n1": 4, "n2": 4}, scheduler={"policy": "fifo"})
    job = cluster.submit(tasks=8, time_limit_s=600, runs_for=60)
    cluster.advance(60)
    assert cluster.state_of(job) == "COMPLETED"

Every event goes through the codec into a second state, and the invariants are checked on the way.
Times in arguments and results are seconds since the cluster began, unless they end in `_us`.
"""

from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from rota.engine import discovery
from rota.engine.agent.protocol import Exited, Join, Prepared, Settings, Started
from rota.engine.core import Core
from rota.engine.outlook.forecast import Outlook
from rota.engine.outlook.why import explain
from rota.engine.scheduler.vectors import NEVER
from rota.engine.syntax.selection import parse_selection
from rota.events import codec
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.config import Config
from rota.events.model import SECOND_US, Demand, Hardware, JobSpec, Payload, Reservation, Trigger
from rota.projections import ranges
from rota.projections.fold import fold
from rota.projections.snapshots import decode_snapshot, encode_snapshot
from rota.projections.state import State
from tests.core.invariants import check_event, check_state

MINUTE, HOUR, DAY = 60, 3600, 86_400
BEGINNING_US = int(datetime(2027, 3, 1, tzinfo=UTC).timestamp()) * SECOND_US  # A Monday.
PAYLOAD = Payload(b"#!/bin/sh\n")


def at(seconds):
    """The instant so many seconds after a cluster's beginning."""
    return BEGINNING_US + round(seconds * SECOND_US)


def job_spec(**options):
    """The fields of `JobSpec` and of `Demand`, side by side."""
    demand = {name: options.pop(name) for name in Demand.__struct_fields__ if name in options}
    return msgspec.convert({"name": "job", "directory": "/", "demand": demand} | options, JobSpec)


def workflow_request(jobs, **fields):
    """`jobs` gives each name its `after`, its `when` and the options of `job_spec`."""
    specs, members = {}, []
    for name, options in jobs.items():
        options = dict(options)
        place = (tuple(options.pop("after", ())), options.pop("when", "success"))
        spec = specs.setdefault(job_spec(**options), len(specs))
        members.append(rq.WorkflowJob(name, b"#!/bin/sh\n" + name.encode(), spec, *place))
    return rq.SubmitWorkflow("flow", tuple(specs), tuple(members), **fields)


class PretendAgent:
    """A node whose jobs run until their time is up, or until they are told to stop."""

    def __init__(self, name, hardware):
        if isinstance(hardware, int):
            hardware = Hardware(hardware, 1024 * hardware)
        self.name, self.hardware = name, hardware
        self.agent_id, self.spool_id = f"agent-{name}", "spool"
        self.connected = False
        self.obeys_stop = True
        self.loses_orders = False
        self.running = {}
        """By key: how each attempt will end if it is left alone."""
        self.facts = {}
        """By key: all that the controller has not yet told it to forget."""
        self.unsent = []
        self.launched = []
        self.settings = Settings()
        self.orders = []
        self.fails_prolog = False
        self.waiting = {}
        self.clearing = []
        """The exits whose epilogs run, until `end_epilogs`."""
        self.paused = {}
        """By key: how it will end, and since when it is stopped."""

    def obey(self, orders, now_us, fates):
        if self.loses_orders:
            return
        self.settings = orders.settings or self.settings
        self.orders.append(orders)
        for launch in orders.launch:
            assert launch.key not in self.launched, f"attempt {launch.key} was launched twice"
            self.launched.append(launch.key)
            self.facts[launch.key] = []
            self.running[launch.key] = Exited(launch.key, NEVER)
            if self.settings.scripts.prolog and self.fails_prolog:
                self.exit(Exited(launch.key, now_us, prolog_failed=True, fault="prolog failed"))
            elif launch.waits:
                self.waiting[launch.key] = launch
                self._note(Prepared(launch.key))
            else:
                self._start(launch, now_us, fates)
        for key in orders.proceed:
            if key in self.waiting and key in self.running:
                self._start(self.waiting.pop(key), now_us, fates)
        for key in orders.pause:
            if key in self.running and key not in self.paused:
                self.paused[key] = (self.running[key], now_us)
                self.running[key] = Exited(key, NEVER)
        for key in orders.resume:
            if key in self.paused:
                end, since_us = self.paused.pop(key)
                at_us = min(NEVER, end.at_us + now_us - since_us)
                self.running[key] = msgspec.structs.replace(end, at_us=at_us)
        for key, grace_s in orders.stop_within_s:
            if key in self.running:
                kill_us = now_us + (0 if self.obeys_stop else grace_s * SECOND_US)
                end = Exited(key, kill_us, signal=15 if self.obeys_stop else 9, stopped=True)
                self.running[key] = min(self.running[key], end, key=lambda end: end.at_us)
        for key in orders.stop:
            if key in self.running and self.obeys_stop:
                self.exit(Exited(key, now_us, signal=15, stopped=True))
        for key in orders.forget:
            self.facts.pop(key, None)

    def _start(self, launch, now_us, fates):
        key, limit_s = launch.key, launch.time_limit_s
        runs_for, exit_code = fates.get(key[0], (None, 0))
        if launch.node_rank:
            return
        if limit_s and (runs_for is None or runs_for > limit_s):
            end = Exited(key, now_us + limit_s * SECOND_US, signal=15, timed_out=True)
        else:
            end_us = NEVER if runs_for is None else now_us + runs_for * SECOND_US
            end = Exited(key, end_us, exit_code)
        self.running[key] = end
        self._note(Started(key, now_us, "out", "err"))

    def exit(self, fact):
        del self.running[fact.key]
        self.paused.pop(fact.key, None)
        if self.settings.scripts.epilog:
            self.clearing.append(fact)
        self._note(msgspec.structs.replace(fact, clearing=bool(self.settings.scripts.epilog)))

    def end_epilogs(self, fault=""):
        while self.clearing:
            fact = self.clearing.pop()
            self._note(msgspec.structs.replace(fact, fault=fact.fault or fault))

    def reboot(self):
        self.running, self.facts, self.unsent, self.clearing = {}, {}, [], []
        self.paused = {}
        self.spool_id += "+"

    def greeting(self):
        self.unsent = []
        facts = [fact for facts in self.facts.values() for fact in facts]
        identity = (self.name, self.hardware, self.agent_id, self.spool_id)
        return Join(*identity, list(self.facts), facts, boot_id=self.spool_id)

    def _note(self, fact):
        self.facts.setdefault(fact.key, []).append(fact)
        self.unsent.append(fact)


class Cluster:
    def __init__(self, machines=None, plugins=None, **config):
        """`machines` gives each node's CPUs or `Hardware`, and `plugins` a factory by name."""
        self.plugins = plugins or {}
        self.now_us = BEGINNING_US
        self.core = Core(State(), self.load, self.now_us)
        self.events = []
        self.payloads = {}
        self.replayed = State()
        self.last_runs = {}
        """By task id, ended or not."""
        self.fates = {}
        self.errands = []
        """The controller's scripts that run, until `end_errands`."""
        self.agents = {}
        self.schedules = True
        """Clear it to call `core.schedule` yourself."""
        self.core.lead("test", "host", "address")
        self.core.due.add(Trigger.FIRST_RUN)
        self.configure(**config)
        with self.together():
            for name, hardware in ({"n1": 4} if machines is None else machines).items():
                self.add_node(name, hardware)

    def load(self, group, name):
        return self.plugins[name]() if name in self.plugins else discovery.load(group, name)

    @property
    def state(self):
        return self.core.state

    @property
    def now(self):
        return (self.now_us - BEGINNING_US) / SECOND_US

    # Requests

    def ask(self, request, user="root"):
        """Returns the reply, be it a refusal. The request is decoded as if it came from outside."""
        request = msgspec.msgpack.decode(msgspec.msgpack.encode(request), type=rq.AnyRequest)
        self.core.advance_clock(self.now_us)
        reply = self.core.handle(user, request)
        self.settle()
        return reply

    def do(self, request, user="root"):
        reply = self.ask(request, user)
        assert not reply.error, reply.error
        return reply

    def submit(self, user="alice", runs_for=None, exit_code=0, **options):
        self.fates[self.state.next_job_id] = (runs_for, exit_code)
        return self.do(rq.Submit(job_spec(**options), PAYLOAD), user).job_id

    def ask_to_submit(self, user="alice", **options):
        return self.ask(rq.Submit(job_spec(**options), PAYLOAD), user)

    def refusal(self, user="alice", **options):
        """The reply to a submission that has to be refused."""
        seq = self.state.seq
        reply = self.ask_to_submit(user, **options)
        assert reply.error
        assert self.state.seq == seq
        return reply

    def cancel(self, job):
        return self.do(rq.Cancel(str(job)))

    def hold(self, job):
        return self.do(rq.Hold(str(job)), self.select(job)[0].user)

    def release(self, job):
        return self.do(rq.Release(str(job)))

    def requeue(self, job, expedite=False):
        return self.do(rq.Requeue(str(job), expedite))

    def update(self, job, **changes):
        return self.do(rq.Update(str(job), changes), self.select(job)[0].user)

    def configure(self, **config):
        """Replaces the whole configuration, which is written as in the file."""
        return self.do(rq.Reconfigure(msgspec.convert(config, Config)), "root")

    def config_error(self, **config):
        """The reply to a configuration that has to be refused."""
        before = self.state.cluster.config
        reply = self.ask(rq.Reconfigure(msgspec.convert(config, Config)))
        assert reply.error
        assert self.state.cluster.config is before
        return reply

    def reserve(self, name, nodes="ALL", start=0, duration=HOUR, users=("alice",), **options):
        extras = {key: options.pop(key) for key in ("node_count", "ignore_jobs") if key in options}
        reservation = Reservation(name, at(start), duration, users=users, **options)
        return self.do(rq.CreateReservation(reservation, nodes, **extras), "root")

    # Nodes, time and the controller

    def add_node(self, name, hardware):
        self.agents[name] = PretendAgent(name, hardware)
        assert self.connect(name) is None

    def connect(self, name):
        """One try at joining. Returns the refusal, if there is one."""
        agent = self.agents[name]
        refusal = self.core.agents.join(agent.greeting())
        agent.connected = refusal is None
        if refusal:
            agent.obey(refusal, self.now_us, self.fates)
        self.settle()
        return refusal

    def disconnect(self, name):
        self.agents[name].connected = False
        self.core.agents.leave(name)
        self.settle()

    def end_errands(self, failure=""):
        errands, self.errands = self.errands, []
        for errand in errands:
            self.core.agents.attempts.errand_done(errand.kind, errand.key, failure)
        self.settle()

    def finish(self, job, exit_code=0):
        """The running tasks of `7`, `7_3` or `7_[0-3]` exit now."""
        runs = self.state.runs_of(*self.select(job))
        assert runs, f"job {job} is not running"
        for run in runs:
            key = (run.job_id, run.task, run.attempt)
            self.agents[run.shares[0].node].exit(
                Exited(key, self.now_us, exit_code, stopped=run.stop_as is not None)
            )
        self.settle()

    def advance(self, seconds):
        """Stops at each exit and timer on the way."""
        end_us = self.now_us + round(seconds * SECOND_US)
        while self.now_us < end_us:
            self.now_us = min(end_us, max(self.now_us + 1, self.next_stop_us))
            self.settle()

    @property
    def next_stop_us(self):
        exits = (end.at_us for agent in self.agents.values() for end in agent.running.values())
        timer_us = self.core.next_timer_us
        awaits_a_pass = timer_us <= self.now_us and not self.schedules
        return min(NEVER if awaits_a_pass else timer_us, min(exits, default=NEVER))

    def advance_to(self, seconds):
        self.advance(seconds - self.now)

    def tick(self):
        """The periodic trigger, which also retires jobs."""
        self.core.due.add(Trigger.INTERVAL)
        self.settle()

    def restart(self):
        """A new controller takes over from a snapshot, and the agents join it."""
        self.core = Core(decode_snapshot(encode_snapshot(self.state)), self.load, self.now_us)
        self.core.lead("test", "host", "address")
        self.core.due.add(Trigger.FIRST_RUN)
        self.errands = []
        with self.together():
            for name in [name for name, agent in self.agents.items() if agent.connected]:
                self.connect(name)

    @contextmanager
    def together(self):
        """No pass runs until the block ends."""
        before, self.schedules = self.schedules, False
        yield
        self.schedules = before
        self.settle()

    def settle(self):
        """Lets the core and the agents talk until neither has more to say."""
        self.core.advance_clock(self.now_us)
        for _ in range(10_000):
            while self._hear_agents():  # A job's nodes all stop within the same instant.
                self._commit()
            if self.schedules:
                self.core.schedule()
            self._commit()
            if not (self._hear_agents() or (self.schedules and self.core.has_more_to_schedule)):
                check_state(self.state)
                assert self.replayed == self.state
                return
        raise AssertionError("the cluster does not come to rest")

    def _commit(self):
        batch = self.core.take_batch()
        for event in batch.events:
            stored = codec.decode(codec.encode(event))
            assert stored == event
            check_event(self.replayed, stored)
            self.events.append(stored)
            if run := fold(self.replayed, stored):
                self.last_runs[run.task_id] = run
        self.errands += batch.errands
        for payload_id, payload in batch.payloads.items():
            if payload is None:
                self.payloads.pop(payload_id, None)
            else:
                assert payload_id > next(reversed(self.payloads), 0)
                self.payloads[payload_id] = payload
        for name, orders in batch.orders.items():
            if self.agents[name].connected:
                self.agents[name].obey(orders, self.now_us, self.fates)

    def _hear_agents(self):
        heard = False
        for agent in self.agents.values():
            for end in [end for end in agent.running.values() if end.at_us <= self.now_us]:
                agent.exit(end)
            if agent.connected and agent.unsent:
                facts, agent.unsent, heard = agent.unsent, [], True
                self.core.agents.report(agent.name, facts)
        return heard

    # Questions

    def select(self, text):
        selection = parse_selection(str(text))
        job = self.state.job(self.state.locate(selection.id)[0])
        return job, selection.tasks_of(job)

    def states_of(self, text):
        job, tasks = self.select(text)
        return [self._task_state(job, task) for task in ranges.members(tasks)]

    def state_of(self, text):
        """The one state that these tasks share."""
        (state,) = set(self.states_of(text))
        return state

    def _task_state(self, job, task):
        if ranges.contains(job.pending, task):
            return "PENDING"
        for drop in job.drops:
            if ranges.contains(drop.tasks, task):
                return drop.state.value
        return self.last_runs[job.id + task].state.value

    def run_of(self, text):
        """The latest attempt at one task."""
        job, tasks = self.select(text)
        (task,) = ranges.members(tasks)
        return self.last_runs[job.id + task]

    def nodes_of(self, text):
        return [share.node for share in self.run_of(text).shares]

    def start_of(self, text):
        return (self.run_of(text).allocated_us - BEGINNING_US) / SECOND_US

    def outlook(self):
        return Outlook(decode_snapshot(encode_snapshot(self.state)), self.load, self.now_us)

    def why(self, job_id):
        outlook = self.outlook()
        job = outlook.state.jobs[job_id]
        return explain(outlook, job, job.pending)

    def events_of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def started(self):
        """The job id of each allocation so far, in order."""
        return [event.job_id for event in self.events_of(ev.JobAllocated)]

    @property
    def errors(self):
        return self.core.scheduler.plugins.health()["errors"]
