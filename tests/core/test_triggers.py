"""When passes run, which trigger they name, and how a long one makes way."""

import itertools

import pytest

from rota.engine.policies.fifo import Fifo
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Trigger
from tests.core.harness import HOUR, Cluster


def last_trigger(cluster):
    return cluster.events_of(ev.JobAllocated)[-1].trigger


def always():
    return True


class Switchable(Fifo):
    """Starts nothing until it is switched on."""

    is_on = asks_again = False
    passes = 0

    def run_pass(self, cycle):
        self.passes += 1
        cycle.wants_repeat = self.asks_again
        if self.is_on:
            yield from super().run_pass(cycle)


def switchable_cluster():
    cluster = Cluster(plugins={"switch": Switchable}, scheduler={"policy": "switch"})
    return cluster, cluster.core.scheduler.plugins.policy


def test_each_allocation_names_what_caused_its_pass():
    cluster = Cluster({"n1": 1})
    first = cluster.submit()
    assert last_trigger(cluster) == "job_arrived"

    cluster.submit()
    cluster.finish(first)
    assert last_trigger(cluster) == "job_ended"

    cluster.submit()
    cluster.add_node("n2", 1)
    assert last_trigger(cluster) == "node_changed"

    cluster.submit()
    cluster.configure(nodes=[{"names": "n2", "cpus": 8}])
    assert last_trigger(cluster) == "reconfigured"

    cluster.release(cluster.submit(hold=True))
    assert last_trigger(cluster) == "job_changed"

    cluster.submit(begin_us=cluster.now_us + 5)
    cluster.advance(1)
    assert last_trigger(cluster) == "timer"


def test_a_new_controller_names_its_first_run():
    cluster, _ = switchable_cluster()
    cluster.submit()
    cluster.plugins["switch"] = Fifo
    cluster.restart()
    assert last_trigger(cluster) == "first_run"


@pytest.mark.parametrize(
    ("cause", "trigger"),
    [(lambda cluster: cluster.do(rq.Schedule()), "on_demand"), (Cluster.tick, "interval")],
)
def test_a_pass_runs_on_demand_and_periodically(cause, trigger):
    cluster, policy = switchable_cluster()
    cluster.submit()
    policy.is_on = True
    cluster.advance(HOUR)
    assert cluster.started == []
    cause(cluster)
    assert last_trigger(cluster) == trigger


def test_triggers_that_are_due_together_share_one_pass():
    cluster, policy = switchable_cluster()
    policy.is_on = True
    first = cluster.submit(cpus_per_task=4)
    before = policy.passes
    with cluster.together():
        cluster.submit()
        cluster.finish(first)
        cluster.submit()
    assert policy.passes == before + 1
    assert last_trigger(cluster) == "job_ended"


def test_a_pass_is_repeated_once_at_most():
    cluster, policy = switchable_cluster()
    policy.asks_again, before = True, policy.passes
    cluster.submit()
    assert policy.passes == before + 2


def test_no_pass_runs_without_a_node_and_the_first_run_is_kept():
    cluster = Cluster({})
    assert cluster.core.due == {Trigger.FIRST_RUN}
    assert not cluster.core.has_more_to_schedule


@pytest.fixture(params=["fifo", "easy", "backfill", "responsive"])
def paused(request):
    """Jobs 1 to 6 are queued for eight CPUs, and a pass has stopped after its first start."""
    cluster = Cluster({"n1": 4, "n2": 4}, scheduler={"policy": request.param})
    cluster.schedules = False
    for minutes in range(1, 7):
        cluster.submit(time_limit_s=60 * minutes)
    cluster.core.schedule(always)
    cluster.settle()
    assert cluster.started == [1]
    return cluster


def finish_slowly(cluster):
    for _ in itertools.takewhile(lambda _: cluster.core.has_more_to_schedule, range(1000)):
        cluster.core.schedule(always)
        cluster.settle()
    assert not cluster.core.has_more_to_schedule
    assert cluster.errors == []


def test_a_paused_pass_goes_on_under_its_own_trigger(paused):
    finish_slowly(paused)
    assert paused.started == [1, 2, 3, 4, 5, 6]
    assert last_trigger(paused) == "job_arrived"
    assert paused.core.scheduler.indexes.cycles == []


def test_a_paused_pass_skips_jobs_that_were_withdrawn_meanwhile(paused):
    paused.cancel(2)
    paused.hold(3)
    paused.update(4, dependency="afterok:1")
    finish_slowly(paused)
    assert paused.started == [1, 5, 6]


def test_a_paused_pass_uses_a_job_as_it_was_changed_meanwhile(paused):
    paused.update(2, demand={"cpus_per_task": 3})
    finish_slowly(paused)
    assert paused.run_of(2).total("cpus") == 3


def test_an_arrival_during_a_paused_pass_is_not_missed(paused):
    late = paused.submit()
    finish_slowly(paused)
    assert paused.state_of(late) == "RUNNING"


def test_a_paused_pass_keeps_off_a_node_that_left(paused):
    paused.disconnect("n2")
    finish_slowly(paused)
    assert len(paused.started) == 4


def test_a_reconfiguration_ends_a_paused_pass(paused):
    paused.configure(partitions=[{"name": "main", "state": "down"}])
    finish_slowly(paused)
    assert paused.started == [1]


def test_a_short_pass_overtakes_a_long_one():
    class Dawdler(Fifo):
        def run_pass(self, cycle):
            yield from super().run_pass(cycle)
            yield from [None] * 1000

    cluster = Cluster(plugins={"dawdler": Dawdler}, scheduler={"policy": "dawdler"})
    cluster.schedules = False
    cluster.submit()
    cluster.core.schedule(always)
    late = cluster.submit()
    for _ in range(2):
        cluster.core.schedule(always)
    cluster.settle()
    assert cluster.state_of(late) == "RUNNING"
