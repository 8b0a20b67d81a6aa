"""Agents' reports, and agents that join again after a gap."""

import pytest

from rota.engine.agent.protocol import Exited, Started
from rota.engine.dispatch.outcomes import MAX_AUTOMATIC_REQUEUES
from rota.events import types as ev
from rota.events.model import SECOND_US, Hardware
from tests.core.harness import HOUR, Cluster, PretendAgent, at


@pytest.fixture
def cluster():
    return Cluster({"n1": 1})


def reboot(cluster, name):
    cluster.disconnect(name)
    cluster.agents[name].reboot()
    assert cluster.connect(name) is None


def test_jobs_outlive_a_gap_and_exits_in_it_keep_their_time():
    cluster = Cluster()
    short, long = cluster.submit(runs_for=10, exit_code=3), cluster.submit()
    cluster.disconnect("n1")
    waiting = cluster.submit()
    cluster.advance(60)
    assert cluster.started == [short, long]
    cluster.connect("n1")
    run = cluster.run_of(short)
    assert (run.state, run.exit_code, run.ended_us) == ("FAILED", 3, at(10))
    assert cluster.started == [short, long, waiting]
    assert (short, 0, 1) not in cluster.agents["n1"].facts


def test_a_launch_that_was_lost_is_sent_again_under_the_same_attempt(cluster):
    agent = cluster.agents["n1"]
    agent.loses_orders = True
    job = cluster.submit()
    agent.loses_orders = False
    cluster.restart()
    assert agent.launched == [(job, 0, 1)]
    assert cluster.started == [job]


def test_a_job_cancelled_before_its_launch_arrived_never_starts(cluster):
    agent = cluster.agents["n1"]
    agent.loses_orders = True
    job = cluster.submit()
    cluster.cancel(job)
    agent.loses_orders = False
    cluster.connect("n1")
    assert (cluster.state_of(job), agent.launched) == ("CANCELLED", [])


@pytest.mark.parametrize(("runs_for", "state"), [(10, "COMPLETED"), (HOUR, "CANCELLED")])
def test_a_cancel_during_a_gap_applies_unless_the_job_had_ended(cluster, runs_for, state):
    job = cluster.submit(runs_for=runs_for)
    cluster.disconnect("n1")
    cluster.advance(20)
    cluster.cancel(job)
    cluster.connect("n1")
    assert cluster.state_of(job) == state


def test_a_job_killed_by_a_cancel_is_cancelled_whatever_the_nodes_clock_says(cluster):
    cluster.agents["n1"].obeys_stop = False
    job = cluster.submit()
    cluster.advance(60)
    cluster.cancel(job)
    cluster.agents["n1"].exit(Exited((job, 0, 1), cluster.now_us - 2 * SECOND_US, stopped=True))
    cluster.settle()
    assert cluster.state_of(job) == "CANCELLED"


@pytest.mark.parametrize("clock_us", [0, 2**64 - 1])
def test_times_from_a_wrong_clock_are_kept_between_the_allocation_and_now(cluster, clock_us):
    cluster.agents["n1"].loses_orders = True
    key = (cluster.submit(), 0, 1)
    cluster.core.agents.report("n1", [Started(key, clock_us, "", ""), Exited(key, clock_us)])
    cluster.settle()
    assert cluster.run_of(1).started_us == cluster.run_of(1).ended_us == cluster.now_us


def test_repeated_and_misdirected_reports_change_nothing():
    cluster = Cluster({"n1": 1, "n2": 1})
    job = cluster.submit()
    cluster.requeue(job)
    seq, now_us = cluster.state.seq, cluster.now_us
    old, current = (job, 0, 1), (job, 0, 2)
    cluster.core.agents.report("n1", [Exited(old, now_us), Started(current, now_us, "", "")])
    cluster.core.agents.report("n2", [Started(current, now_us, "", ""), Exited((9, 0, 1), 0)])
    batch = cluster.core.take_batch()
    assert cluster.state.seq == seq
    assert (batch.orders["n1"].forget, batch.orders["n2"].stop) == ([old], [current])


@pytest.mark.parametrize(("requeue", "state"), [(True, "RUNNING"), (False, "NODE_FAIL")])
@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_reboot_of_any_of_its_nodes_requeues_or_fails_a_job(node, requeue, state):
    cluster = Cluster({"n1": 1, "n2": 1})
    job = cluster.submit(min_nodes=2, requeue=requeue)
    reboot(cluster, node)
    assert (cluster.state_of(job), cluster.run_of(job).attempt) == (state, 1 + requeue)


def test_a_job_that_keeps_losing_its_node_is_held(cluster):
    job = cluster.submit()
    for _ in range(MAX_AUTOMATIC_REQUEUES + 3):
        reboot(cluster, "n1")
    assert len(cluster.started) == MAX_AUTOMATIC_REQUEUES + 1
    cluster.release(job)
    assert cluster.state_of(job) == "RUNNING"


def test_a_silent_nodes_job_moves_and_its_old_attempt_is_stopped_before_the_node_returns():
    cluster = Cluster({"n1": 1, "n2": 1}, scheduler={"node_timeout_s": 100})
    job = cluster.submit()
    cluster.disconnect("n1")
    cluster.advance(99)
    cluster.tick()
    assert cluster.nodes_of(job) == ["n1"]
    cluster.advance(1)
    cluster.tick()
    assert cluster.nodes_of(job) == ["n2"]
    assert "did not answer for 100 s" in cluster.events_of(ev.JobInterrupted)[0].error

    assert cluster.connect("n1").stop == [(job, 0, 1)]
    assert cluster.connect("n1").forget == [(job, 0, 1)]
    assert cluster.connect("n1") is None
    assert cluster.state_of(job) == "RUNNING"


def test_another_agent_may_take_a_name_only_when_it_is_away_and_empty(cluster):
    rival = PretendAgent("n1", 2)
    rival.agent_id = "other"

    def is_refused():
        return cluster.core.agents.join(rival.greeting()) is not None

    assert is_refused()
    cluster.submit()
    cluster.disconnect("n1")
    assert is_refused()
    cluster.advance(HOUR)
    cluster.tick()
    assert not is_refused()


def test_a_node_may_return_with_other_hardware_but_not_with_nonsense(cluster):
    cluster.submit(array="0-1")
    cluster.disconnect("n1")
    cluster.agents["n1"].hardware = Hardware(2, 1024, "a100:")
    assert "invalid gpus" in cluster.connect("n1").refusal
    cluster.agents["n1"].hardware = Hardware(2, 1024)
    cluster.connect("n1")
    assert cluster.state_of(1) == "RUNNING"
