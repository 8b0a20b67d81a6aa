"""Draining, downing and removing nodes."""

import pytest

from rota.events import requests as rq
from tests.core.harness import Cluster
from tests.core.test_outlook import why


@pytest.fixture
def cluster():
    return Cluster({"n1": 2, "n2": 1})


def test_a_drained_node_finishes_its_jobs_and_takes_no_more_even_after_a_restart(cluster):
    running = cluster.submit(nodelist="n1")
    cluster.do(rq.DrainNodes("n1", "new fan"))
    waiting = cluster.submit(nodelist="n1")
    cluster.restart()
    assert [cluster.state_of(job) for job in (running, waiting)] == ["RUNNING", "PENDING"]
    assert "1 node is drained (n1): new fan" in why(cluster, waiting).obstacles
    cluster.do(rq.ResumeNodes("n[1-2]"))
    assert cluster.state_of(waiting) == "RUNNING"


@pytest.mark.parametrize("is_away", [False, True])
def test_down_moves_or_fails_each_job_as_it_asked(cluster, is_away):
    movable, fixed = cluster.submit(), cluster.submit(requeue=False)
    if is_away:
        cluster.disconnect("n1")
    cluster.do(rq.DrainNodes("n1", "on fire", evict=True))
    assert (cluster.nodes_of(movable), cluster.run_of(movable).attempt) == (["n2"], 2)
    assert cluster.state_of(fixed) == "NODE_FAIL"
    assert cluster.state.nodes["n1"].used == {}


def test_only_a_node_without_agent_or_jobs_can_be_removed_and_it_may_join_again(cluster):
    job = cluster.submit(cpus_per_task=2)
    assert "stop the agent" in cluster.ask(rq.RemoveNodes("n1")).error
    cluster.disconnect("n1")
    assert "may still run jobs" in cluster.ask(rq.RemoveNodes("n1")).error
    cluster.do(rq.DrainNodes("n1", "sold", evict=True))
    assert f"job {job}: it needs 2 CPUs" in cluster.ask(rq.RemoveNodes("n1")).warnings[0]
    assert list(cluster.state.nodes) == ["n2"]
    while cluster.connect("n1"):  # It must first clear the attempt that was given up on.
        pass
    assert (cluster.state_of(job), cluster.run_of(job).attempt) == ("RUNNING", 2)


def test_a_drain_needs_a_reason_and_known_nodes(cluster):
    assert "reason" in cluster.ask(rq.DrainNodes("n1", " ")).error
    assert "no node 'n3'" in cluster.ask(rq.DrainNodes("n[1-3]", "why")).error
    assert all(node.takes_jobs for node in cluster.state.nodes.values())
