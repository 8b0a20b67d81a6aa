"""Reboots: on request, and to change a node's features."""

import pytest

from rota.events import requests as rq
from rota.events import types as ev
from tests.core.harness import HOUR, Cluster

MODES = [["flat", "cache"]]
NODES = [
    {"names": "n1", "features": ["flat", "a"], "changeable_features": MODES},
    {"names": "n2", "features": ["cache", "b"], "changeable_features": MODES},
]


def site(**config):
    return Cluster(
        {"n1": 2, "n2": 2}, nodes=NODES, scripts={"reboot": "r", "reboot_timeout_s": 900}, **config
    )


def reboots(cluster):
    ordered = (
        (name, each.reboot) for name, agent in cluster.agents.items() for each in agent.orders
    )
    return [(name, features) for name, features in ordered if features is not None]


def come_back(cluster, name, after_s=0):
    cluster.disconnect(name)
    cluster.advance(after_s)
    cluster.agents[name].reboot()
    cluster.connect(name)


def test_only_the_node_that_lacks_the_feature_reboots_and_the_limit_starts_after_it():
    cluster = site()
    job = cluster.submit(min_nodes=2, constraint="flat", time_limit_s=60)
    second = cluster.submit(min_nodes=2, constraint="flat")
    assert (cluster.state_of(job), reboots(cluster)) == ("CONFIGURING", [("n2", ("flat",))])
    come_back(cluster, "n2", after_s=600)
    assert (cluster.state_of(job), cluster.start_of(job)) == ("RUNNING", 600)
    cluster.advance(60)
    assert (cluster.state_of(second), len(reboots(cluster))) == ("RUNNING", 1)
    assert cluster.run_of(second).total("cpus") == 2  # With no reboot, it needs no whole nodes.


def test_a_node_that_has_the_feature_is_preferred_and_a_busy_node_is_never_rebooted():
    cluster = site()
    sharing = [cluster.submit(constraint="cache") for _ in range(2)]
    blocker, job = cluster.submit(), cluster.submit(constraint="cache")
    assert [cluster.nodes_of(each) for each in (*sharing, blocker)] == [["n2"], ["n2"], ["n1"]]
    assert (cluster.state_of(job), reboots(cluster)) == ("PENDING", [])
    cluster.finish(blocker)
    assert reboots(cluster) == [("n1", ("cache",))]


def test_with_a_changeable_feature_every_or_is_a_matching_or():
    cluster = site()
    assert "never run" in cluster.refusal(min_nodes=2, constraint="(a|b)&flat").error
    assert "active at once" in cluster.refusal(constraint="flat&cache").error
    assert "a count" in cluster.refusal(constraint="flat*1").error
    cluster.submit(min_nodes=2, constraint="cache|flat")
    assert reboots(cluster) == [("n1", ("cache",))]


def test_a_user_who_may_not_cause_reboots_gets_only_active_features():
    cluster = site(access={"may_reboot": ["bob"]})
    assert "never run" in cluster.refusal(min_nodes=2, constraint="flat").error
    assert cluster.nodes_of(cluster.submit(constraint="cache")) == ["n2"]


def test_an_agent_that_merely_restarts_is_told_again_and_the_job_waits():
    cluster = site()
    job = cluster.submit(constraint="flat", nodelist="n2")
    cluster.restart()
    assert (cluster.state_of(job), len(reboots(cluster))) == ("CONFIGURING", 2)


@pytest.mark.parametrize("goes_away", [True, False])
def test_a_node_that_is_not_back_in_time_is_down_and_its_job_requeued(goes_away):
    cluster = site()
    job = cluster.submit(constraint="flat", nodelist="n2")
    if goes_away:
        cluster.disconnect("n2")
    cluster.advance(899)
    assert cluster.state_of(job) == "CONFIGURING"
    cluster.advance(1)
    assert (cluster.state_of(job), cluster.state.nodes["n2"].down) == ("PENDING", True)
    cluster.do(rq.ResumeNodes("n2"))
    site_now = cluster.core.scheduler.indexes.site
    assert site_now.features["cache"] == (site_now.among(["n2"]) if goes_away else 0)


def test_a_requested_reboot_waits_for_the_jobs_and_then_the_node_resumes():
    cluster = site()
    running = cluster.submit(nodelist="n1")
    cluster.do(rq.RebootNodes("n1", "new kernel"))
    waiting = cluster.submit(nodelist="n1")
    cluster.advance(HOUR)
    cluster.restart()
    assert (cluster.state_of(waiting), reboots(cluster)) == ("PENDING", [])
    cluster.finish(running)
    assert (cluster.state_of(waiting), reboots(cluster)) == ("PENDING", [("n1", ())])
    come_back(cluster, "n1", after_s=400)
    assert cluster.state_of(waiting) == "RUNNING"
    assert cluster.events_of(ev.NodeLost) == []


def test_a_job_with_reboot_takes_all_its_nodes_and_needs_an_administrator_and_a_command():
    assert "administrator" in site().refusal(reboot=True).error
    assert "scripts.reboot" in Cluster().refusal("root", reboot=True).error
    assert "scripts.reboot" in Cluster().ask(rq.RebootNodes("n1", "why")).error
    cluster = site()
    cluster.submit("root", min_nodes=2, reboot=True)
    assert reboots(cluster) == [("n1", ()), ("n2", ())]
