"""Dependencies on signals and on other clusters, and cascades of verdicts."""

import pytest

from rota.engine import dependencies
from rota.engine.decide import outside
from rota.engine.producers.answers import answer_all
from rota.engine.producers.letters import open_letter
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Producer
from tests.core.harness import Cluster


def test_a_wait_is_met_only_by_the_user_that_it_names():
    cluster = Cluster()
    own, bobs = (cluster.submit(dependency=each) for each in ("signal:d/1", "signal:d/1@bob"))
    cluster.do(rq.Notify("d/1"), "root")
    cluster.restart()
    assert cluster.started == []
    cluster.do(rq.Notify("d/1"), "bob")
    assert cluster.started == [bobs]
    cluster.do(rq.Notify("d/1", "failed"), "alice")
    assert cluster.why(own).reason == "DependencyNeverSatisfied"


def test_a_signal_stands_until_it_is_cleared_or_crowded_out(monkeypatch):
    monkeypatch.setattr(outside, "MAX_SIGNALS_PER_USER", 2)
    cluster = Cluster()
    for name in "abc":
        cluster.do(rq.Notify(name), "alice")
    cluster.do(rq.Notify("b", "clear"), "alice")
    jobs = [cluster.submit(dependency=f"signal:{name}") for name in "abc"]
    assert cluster.started == jobs[2:]


def test_a_producer_notifies_and_asks_for_retries():
    cluster = Cluster()
    cluster.do(rq.AddProducer(Producer("p", ("alice",))))
    records = [
        b'{"request_id": "1", "command": "true", "retries": 2, "dependency": "signal:go"}',
        b'{"request_id": "2", "action": "notify", "signal": "not a name"}',
        b'{"request_id": "3", "action": "notify", "signal": "go"}',
    ]
    answer_all(cluster.core, "p", "", [open_letter(*e, "p", None) for e in enumerate(records)])
    cluster.settle()
    assert [each.request_id for each in cluster.events_of(ev.RequestRefused)] == ["2"]
    assert (cluster.state_of(1), cluster.state.jobs[1].spec.retries) == ("RUNNING", 2)


def test_another_clusters_verdicts_stick_and_its_removal_fails_the_rest():
    cluster = Cluster()
    cluster.do(rq.AddRemote("far", "far:7640", "rota_5ec2e7"))
    both = cluster.submit(dependency="afterok:7@far:8_1@far")
    either = cluster.submit(dependency="afterok:7@far?signal:x")
    cluster.cancel(cluster.submit(dependency="afterany:9@far"))
    assert cluster.core.awaited_from("far") == ["afterok:7", "afterok:8_1"]
    cluster.core.hear_from("far", {"afterok:7": True, "afterok:99": False})
    cluster.core.hear_from("far", {"afterok:7": False})
    cluster.settle()
    cluster.restart()
    assert (cluster.started, cluster.core.awaited_from("far")) == ([either], ["afterok:8_1"])
    cluster.do(rq.RemoveRemote("far"))
    assert cluster.why(both).reason == "DependencyNeverSatisfied"
    assert "5ec2e7" not in f"{cluster.events}{cluster.payloads}"


@pytest.mark.parametrize(
    ("dependency", "problem"),
    [
        ("afterok:1@fra", "did you mean far"),
        ("after:1+5@far", "only within a cluster"),
        ("signal:", "a name of letters"),
        ("signal:a b", "expected , or ?"),
        ("afterok:50@test", "there is no job 50"),
    ],
)
def test_a_bad_outside_term_is_refused(dependency, problem):
    cluster = Cluster()
    cluster.do(rq.AddRemote("far", "far:7640", "rota_0"))
    assert problem in cluster.refusal(dependency=dependency).error


def test_a_cascade_is_spread_over_commits_and_survives_a_requeue_of_its_target(monkeypatch):
    monkeypatch.setattr(dependencies, "LOOKS_PER_TURN", 4)
    cluster = Cluster({"n1": 32})
    first = cluster.submit()
    waiters = [cluster.submit(dependency=f"afterany:{first}") for _ in range(20)]
    with cluster.together():
        cluster.finish(first)
        assert len(cluster.events_of(ev.DependencySettled)) == 4
        cluster.requeue(first)
    assert [cluster.state_of(job) for job in waiters].count("RUNNING") == 4
    cluster.finish(first)
    assert {cluster.state_of(job) for job in waiters} == {"RUNNING"}
