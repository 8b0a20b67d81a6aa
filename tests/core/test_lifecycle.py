"""Prologs, epilogs, lost nodes and health checks."""

import pytest

from rota.engine.agent.protocol import Exited
from rota.engine.dispatch.outcomes import MAX_AUTOMATIC_REQUEUES
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Payload
from tests.core.harness import HOUR, Cluster, job_spec
from tests.core.test_outlook import why

THREE = {"n1": 1, "n2": 1, "n3": 1}


def drained(cluster):
    return [name for name, node in cluster.state.nodes.items() if node.drained_for]


def interactive(cluster, **options):
    spec = job_spec(interactive=True, **options)
    return cluster.do(rq.Submit(spec, Payload(b"")), "alice").job_id


@pytest.mark.parametrize("holds", [True, False])
def test_a_failed_prolog_drains_only_its_node_and_the_script_never_starts(holds):
    cluster = Cluster(THREE, scripts={"prolog": "p", "hold_on_prolog_failure": holds})
    cluster.agents["n2"].fails_prolog = True
    job = cluster.submit(min_nodes=3)
    assert (cluster.state_of(job), drained(cluster)) == ("PENDING", ["n2"])
    assert cluster.events_of(ev.JobStarted) == []
    assert why(cluster, job).reason == ("JobHeldAdmin" if holds else "ReqNodeNotAvail")
    cluster.agents["n2"].fails_prolog = False
    cluster.do(rq.ResumeNodes("n2"))
    assert cluster.state_of(job) == ("PENDING" if holds else "RUNNING")


def test_a_job_that_may_not_be_requeued_fails_with_its_prolog():
    cluster = Cluster(scripts={"prolog": "p"})
    cluster.agents["n1"].fails_prolog = True
    assert cluster.state_of(cluster.submit(requeue=False)) == "FAILED"


def test_the_script_waits_for_every_nodes_prolog_even_across_a_restart():
    cluster = Cluster(THREE, scripts={"prolog": "p"})
    cluster.agents["n3"].loses_orders = True
    job = cluster.submit(min_nodes=3)
    assert cluster.run_of(job).started_us is None
    cluster.agents["n3"].loses_orders = False
    cluster.restart()
    assert cluster.run_of(job).started_us is not None


def test_the_controllers_prolog_comes_first_and_does_not_use_up_the_limit():
    cluster = Cluster(scripts={"controller_prolog": "p"})
    job = cluster.submit(time_limit_s=60)
    follower = cluster.submit(dependency=f"after:{job}")
    cluster.advance(HOUR)
    cluster.restart()
    assert (cluster.state_of(job), cluster.agents["n1"].launched) == ("CONFIGURING", [])
    assert cluster.state_of(follower) == "PENDING"
    assert [each.variables["SLURM_JOB_ID"] for each in cluster.errands] == [str(job)]
    cluster.end_errands()
    cluster.advance(59)
    assert (cluster.state_of(job), cluster.start_of(job)) == ("RUNNING", HOUR)


def test_when_it_fails_a_batch_job_is_requeued_until_held_and_an_interactive_one_cancelled():
    cluster = Cluster(scripts={"controller_prolog": "p"})
    batch, other = cluster.submit(), interactive(cluster)
    while cluster.errands:
        cluster.end_errands("exited with 1")
    assert [cluster.state_of(each) for each in (batch, other)] == ["PENDING", "CANCELLED"]
    assert cluster.started.count(batch) == MAX_AUTOMATIC_REQUEUES + 1
    assert (drained(cluster), cluster.agents["n1"].launched) == ([], [])
    assert "only an operator" in cluster.ask(rq.Release(str(batch)), "alice").error


def test_a_job_that_is_cancelled_while_configuring_is_never_launched():
    cluster = Cluster(THREE, scripts={"controller_prolog": "p", "epilog": "e"})
    cluster.cancel(job := cluster.submit(min_nodes=2))
    assert cluster.state_of(job) == "CANCELLED"
    cluster.end_errands()
    assert not any(
        agent.launched or cluster.state.nodes[name].used for name, agent in cluster.agents.items()
    )


def test_a_node_takes_no_job_during_an_epilog_and_a_failed_one_changes_no_result():
    cluster = Cluster({"n1": 4}, scripts={"epilog": "e"})
    job = cluster.submit(runs_for=10)
    cluster.advance(20)
    waiting, follower = cluster.submit(), cluster.submit(dependency=f"afterok:{job}")
    cluster.restart()
    assert [cluster.state_of(each) for each in (job, waiting)] == ["COMPLETING", "PENDING"]
    assert "1 node runs an epilog (n1)" in why(cluster, waiting).obstacles
    assert why(cluster, follower).reason == "Dependency"
    cluster.agents["n1"].end_epilogs("the epilog failed")
    cluster.settle()
    assert (cluster.state_of(job), drained(cluster)) == ("COMPLETED", ["n1"])
    assert cluster.run_of(job).ended_us == cluster.run_of(job).started_us + 10**7


@pytest.mark.parametrize(("epilog_ends_s", "start_s"), [(110, 110), (HOUR, 132)])
def test_complete_wait_lasts_until_the_epilog_ends_or_its_time_is_up(epilog_ends_s, start_s):
    cluster = Cluster(
        {"n1": 1, "n2": 1}, scripts={"epilog": "e"}, scheduler={"complete_wait_s": 32}
    )
    cluster.submit(runs_for=100)
    cluster.advance(101)
    job = cluster.submit()
    cluster.advance(epilog_ends_s - 101)
    cluster.agents["n1"].end_epilogs()
    cluster.settle()
    assert round(cluster.start_of(job)) == start_s


def test_each_node_is_free_when_its_own_epilog_ends_and_the_job_when_the_controllers_has():
    cluster = Cluster(THREE, scripts={"epilog": "e", "controller_epilog": "e"})
    job, waiting = cluster.submit(min_nodes=3), cluster.submit()
    cluster.finish(job, 3)
    cluster.agents["n2"].end_epilogs()
    cluster.settle()
    assert cluster.nodes_of(waiting) == ["n2"]
    for agent in cluster.agents.values():
        agent.end_epilogs()
    cluster.restart()
    assert cluster.state_of(job) == "COMPLETING"
    assert cluster.errands[0].variables["SLURM_JOB_EXIT_CODE2"] == "3:0"
    cluster.end_errands("exited with 1")
    assert (cluster.state_of(job), cluster.run_of(job).exit_code, drained(cluster)) == (
        "FAILED",
        3,
        [],
    )


@pytest.mark.parametrize(
    ("request_type", "state"), [(rq.Cancel, "COMPLETED"), (rq.Requeue, "RUNNING")]
)
def test_during_the_epilog_a_cancel_comes_too_late_and_a_requeue_does_not(request_type, state):
    cluster = Cluster(scripts={"epilog": "e"})
    cluster.finish(job := cluster.submit())
    cluster.do(request_type(str(job)))
    cluster.agents["n1"].end_epilogs()
    cluster.settle()
    assert cluster.state_of(job) == state


@pytest.mark.parametrize("node", ["n1", "n2"])
@pytest.mark.parametrize("requeue", [True, False])
def test_a_lost_node_is_down_on_time_and_its_job_ends_once(node, requeue):
    cluster = Cluster(THREE, scheduler={"node_timeout_s": 100})
    job = cluster.submit(min_nodes=2, requeue=requeue)
    cluster.disconnect(node)
    cluster.advance(99)
    assert not cluster.state.nodes[node].lost
    cluster.advance(1)
    assert cluster.state.nodes[node].lost
    (end,) = cluster.events_of(ev.AttemptEnded)
    assert (end.state, end.error) == ("NODE_FAIL", f"node {node} did not answer for 100 s")
    assert cluster.state_of(job) == ("RUNNING" if requeue else "NODE_FAIL")

    assert cluster.connect(node).stop == [(job, 0, 1)]
    while cluster.connect(node):
        pass
    assert cluster.state.nodes[node].takes_jobs
    assert cluster.events_of(ev.AttemptEnded) == [end]


def test_a_finished_job_keeps_its_result_when_another_of_its_nodes_is_lost():
    cluster = Cluster(THREE)
    job = cluster.submit(min_nodes=2)
    cluster.disconnect("n2")
    cluster.finish(job)
    assert (cluster.state_of(job), cluster.state.nodes["n1"].used) == ("COMPLETING", {})
    cluster.advance(HOUR)
    assert cluster.state_of(job) == "COMPLETED"


def test_use_is_summed_over_nodes_and_any_node_can_run_out_of_memory():
    cluster = Cluster(THREE)
    key = (job := cluster.submit(min_nodes=2), 0, 1)
    cluster.agents["n1"].obeys_stop = False
    cluster.agents["n2"].exit(
        Exited(key, cluster.now_us, out_of_memory=True, cpu_us=5, peak_memory_mib=70)
    )
    cluster.settle()
    cluster.agents["n1"].exit(Exited(key, cluster.now_us, 1, cpu_us=7, peak_memory_mib=9))
    cluster.settle()
    run = cluster.run_of(job)
    assert (run.state, run.cpu_us, run.peak_memory_mib) == ("OUT_OF_MEMORY", 12, 70)


def test_a_node_takes_jobs_only_while_its_health_check_passes():
    cluster = Cluster(health={"check": "c"})
    job = cluster.submit()
    assert "has yet to pass" in str(why(cluster, job).obstacles)
    cluster.core.agents.note_health("n1", "no fan")
    assert "stays closed" in cluster.do(rq.ResumeNodes("n1")).warnings[0]
    assert cluster.state_of(job) == "PENDING"
    cluster.core.agents.note_health("n1", "")
    cluster.settle()
    assert cluster.state_of(job) == "RUNNING"
