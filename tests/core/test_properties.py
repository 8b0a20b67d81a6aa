"""What holds for random clusters and workloads. ROTA_TEST_SEEDS=500 tries more of them.

On top of each property, the harness checks every event against `invariants`, sends it through the
codec, and compares the replayed state with the live one.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rota.engine.core import Core
from rota.engine.scheduler.priority import RANKING_PERIOD_US
from rota.events import codec
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import SECOND_US, JobState
from rota.projections import ranges
from rota.projections.arrays import parse_indices
from rota.projections.fold import fold
from rota.projections.snapshots import decode_snapshot, encode_snapshot
from tests.core.harness import DAY, MINUTE, PAYLOAD, job_spec
from tests.core.naive import NAIVE
from tests.core.workloads import Workload

POLICIES = ("fifo", "easy", "backfill", "responsive")
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("ROTA_TEST_SEEDS", "12"))))
policies = pytest.mark.parametrize("policy", POLICIES)


class History:
    """What has ever become of each task, read from the events alone."""

    def __init__(self):
        self.indices, self.conditions, self.names = {}, {}, {}
        self.started_us, self.ok, self.failed = {}, set(), set()
        self.running, self.pending = set(), set()

    def tasks(self, job_id):
        return [(job_id, task) for task in range(len(self.indices[job_id]))]

    def read(self, event):
        if isinstance(event, ev.JobSubmitted):
            spans = parse_indices(event.spec.array).spans
            indices = [index for span in spans for index in span]
            self.indices[event.job_id] = indices if event.spec.array else [None]
            self.pending.update(self.tasks(event.job_id))
        if isinstance(event, ev.JobSubmitted | ev.JobUpdated) and event.conditions is not None:
            rule = any if "?" in event.spec.dependency else all
            for task in self.tasks(event.job_id):
                self.conditions[task] = (rule, event.conditions if task in self.pending else ())
        elif isinstance(event, ev.TasksEvent):
            self._read_tasks(event, {(event.job_id, task) for task in ranges.members(event.tasks)})
        elif isinstance(event, ev.AttemptEvent):
            self._read_attempt(event, (event.job_id, event.task))

    def _read_tasks(self, event, tasks):
        if isinstance(event, ev.JobRequeued):
            self.pending |= tasks - self.running
        elif isinstance(event, ev.JobStopped):
            for task in tasks & self.pending:
                self.started_us.setdefault(task, event.time_us)
                self.failed.add(task)
            self.pending -= tasks

    def _read_attempt(self, event, task):
        assert event.index == self.indices[event.job_id][event.task]
        if isinstance(event, ev.JobAllocated):
            rule, conditions = self.conditions[task]
            assert not conditions or rule(self._was_met(each, event) for each in conditions)
            self.pending.remove(task)
            self.running.add(task)
            self.started_us.setdefault(task, event.time_us)
        elif isinstance(event, ev.AttemptEnded):
            self.running.remove(task)
            outcome = self.ok if event.state is JobState.COMPLETED else self.failed
            (self.pending if isinstance(event, ev.JobInterrupted) else outcome).add(task)

    def _was_met(self, condition, allocation):
        kind, target = condition.kind, condition.job_id
        if kind == "singleton":
            return True
        tasks = self.tasks(target) if condition.task is None else [(target, condition.task)]
        has_partner = allocation.index is not None and allocation.index in self.indices[target]
        if kind == "aftercorr" and condition.task is None and has_partner:
            tasks = [(target, self.indices[target].index(allocation.index))]
        if kind == "after":
            latest_us = allocation.time_us - condition.delay_s * SECOND_US
            return all(self.started_us.get(task, latest_us + 1) <= latest_us for task in tasks)
        if kind in ("afterok", "aftercorr"):
            return self.ok.issuperset(tasks)
        has_ended = (self.ok | self.failed).issuperset(tasks)
        return has_ended and (kind == "afterany" or not self.failed.isdisjoint(tasks))


def check_that_all_ended_in_order(cluster):
    assert cluster.errors == []
    assert cluster.state.jobs == {}
    history = History()
    for event in cluster.events:
        history.read(event)
    assert not history.pending | history.running


@seeds
@policies
def test_every_task_ends_and_none_starts_before_its_dependencies(policy, seed):
    workload = Workload(seed, policy)
    for _ in range(4):
        assert workload.run(30).errors == []
        if workload.chance(0.3):
            workload.cluster.restart()
    workload.drain()
    check_that_all_ended_in_order(workload.cluster)


@seeds
@policies
def test_passes_that_pause_while_things_happen_break_nothing(policy, seed):
    workload = Workload(seed, policy)
    cluster = workload.cluster
    workload.run_with_pauses(120)
    workload.drain()
    check_that_all_ended_in_order(cluster)
    assert cluster.core.scheduler.indexes.cycles == []


@seeds
@pytest.mark.parametrize("policy", NAIVE)
def test_the_shortcuts_start_the_same_jobs_as_a_naive_pass(policy, seed):
    rigid = policy != "fifo"
    quick = Workload(seed, policy, rigid=rigid).run(60)
    naive = Workload(seed, policy, {policy: NAIVE[policy]}, rigid).run(60)
    assert quick.errors == naive.errors == []
    assert quick.events == naive.events


def starts_of_jobs_that_run_to_their_limit(seed, policy, count):
    workload = Workload(seed, policy, rigid=True)
    cluster = workload.cluster
    cluster.configure(
        scheduler={"policy": policy},
        priority={"age": 0, "fair_share": 0},
        licenses={"matlab": 2},
        nodes=[{"names": name, "features": ["a", "b"]} for name in workload.names[1:]],
    )
    while cluster.state.next_job_id <= count:
        limit_s = workload.rng.randint(1, 60) * MINUTE
        cluster.ask(rq.Submit(job_spec(**workload.demand(), time_limit_s=limit_s), PAYLOAD))
        cluster.advance(workload.rng.randrange(2) * MINUTE)
    cluster.advance(2 * DAY)
    return [cluster.start_of(job) for job in range(1, count + 1)]


@seeds
@pytest.mark.parametrize("policy", ["fifo", "backfill"])
def test_no_job_is_delayed_by_those_behind_it(policy, seed):
    with_more = starts_of_jobs_that_run_to_their_limit(seed, policy, 36)
    assert with_more[:12] == starts_of_jobs_that_run_to_their_limit(seed, policy, 12)


@seeds
@policies
def test_a_wide_job_starts_while_small_ones_keep_coming(policy, seed):
    workload = Workload(seed, policy)
    cluster, rng = workload.cluster, workload.rng
    cluster.configure(scheduler={"policy": policy}, priority={"fair_share": 0})
    limits_s = rng.choice([[0], [10 * MINUTE], [0, 10 * MINUTE, DAY]])

    def keep_coming(minutes):
        for _ in range(minutes):
            cluster.submit(time_limit_s=rng.choice(limits_s), runs_for=rng.randint(61, 120))
            cluster.advance(MINUTE)

    keep_coming(3)
    wide = cluster.submit(min_nodes=len(workload.names), exclusive=True)
    # Jobs with a limit may pass for as long as one without is in the way.
    keep_coming(40 if len(limits_s) > 1 else 12)
    assert cluster.state_of(wide) == "RUNNING"


@seeds
@policies
def test_a_core_rebuilt_from_a_snapshot_goes_on_as_the_original(policy, seed):
    original, rebuilt = Workload(seed, policy), Workload(seed, policy)
    cluster = rebuilt.cluster
    for _ in range(20):
        original.run(5), rebuilt.run(5)
        # Fair share is sampled once in a period, and a new core would take a later sample.
        sampled_us = cluster.core.scheduler.indexes.queue.ranking.at_us
        is_due = cluster.now_us - sampled_us >= RANKING_PERIOD_US
        if is_due or not cluster.state.cluster.config.priority.fair_share:
            state = decode_snapshot(encode_snapshot(cluster.state))
            cluster.core = Core(state, cluster.load, cluster.now_us)
        original.cluster.tick(), cluster.tick()
    for event in original.cluster.events + cluster.events:
        if isinstance(event, ev.JobAllocated):
            event.trigger = None  # A new core begins with its timer due.
    assert cluster.events == original.cluster.events


@seeds
def test_a_snapshot_and_the_tail_give_the_live_state(seed):
    workload = Workload(seed, "backfill")
    snapshot = encode_snapshot(workload.run(50).state)
    cluster = workload.run(50)
    state = decode_snapshot(snapshot)
    for event in cluster.events[state.seq :]:
        fold(state, event)
    assert repr(state) == repr(cluster.state)  # Unlike ==, it compares the order of dictionaries.


def digest():
    clusters = [Workload(seed, policy).run(100) for seed in range(3) for policy in POLICIES]
    records = (codec.encode(event) for cluster in clusters for event in cluster.events)
    return hashlib.sha256(b"".join(records)).hexdigest()


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_the_log_does_not_depend_on_the_hash_seed(hash_seed):
    output = subprocess.check_output(
        [sys.executable, "-c", f"from {__name__} import digest; print(digest())"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        text=True,
    )
    assert output.strip() == digest()
