"""Roles and tokens."""

import pytest

from rota.engine.decide.tokens import MAX_TOKENS_PER_SUBJECT
from rota.errors import Refusal
from rota.events import requests as rq
from rota.events.config import Config
from rota.events.model import Producer, Reservation, Token
from tests.core.harness import HOUR, PAYLOAD, Cluster, at, job_spec, workflow_request

USERS = ["bob", "olga", "adam", "root"]
RUNNING, PENDING, HELD = "1", "2", "3"
FLOW, CANCELLED_FLOW = 4, 9


def token(number, kind="user", subject="alice", **fields):
    return Token(f"{number:012x}".ljust(64, "0"), kind, subject, **fields)


@pytest.fixture
def cluster():
    access = {"operators": ["olga"], "administrators": ["adam"]}
    cluster = Cluster({"n1": 1, "n2": 1}, access=access, scripts={"reboot": "r"})
    for options in ({}, {}, {"hold": True}):
        cluster.submit("alice", nodelist="n1", **options)
    cluster.do(rq.IssueToken(token(1)), "alice")
    cluster.reserve("r", "n2", start=HOUR)
    cluster.do(rq.AddProducer(Producer("p", ("alice",))))
    cluster.do(workflow_request({"a": {"hold": True}}), "alice")
    cluster.do(rq.SetCron("c", "@daily", rq.Submit(job_spec(), PAYLOAD)), "alice")
    cluster.do(rq.AddRemote("far", "far:1", "rota_0"))
    cluster.do(workflow_request({"a": {"hold": True}}), "alice")
    cluster.do(rq.CancelWorkflow(CANCELLED_FLOW), "alice")
    cluster.disconnect("n2")
    return cluster


# Each request, and the first of USERS who may send it.
RIGHTS = [
    (rq.Cancel(RUNNING), "olga"),
    (rq.Hold(PENDING), "olga"),
    (rq.Release(HELD), "olga"),
    (rq.Requeue(RUNNING), "olga"),
    (rq.SendSignal(RUNNING, 10), "olga"),
    (rq.Update(PENDING, {"time_limit_s": 60}), "olga"),
    (rq.Update(PENDING, {"stdout": "/home/alice/.bashrc"}), None),
    (rq.Update(PENDING, {"directory": "/tmp"}), None),
    (rq.StartStep(RUNNING, "sh", request_id="r"), None),
    (rq.Schedule(), "bob"),
    (rq.AddProducer(Producer("q", ("alice",))), "adam"),
    (rq.RemoveProducer("p"), "adam"),
    (rq.DrainNodes("n1", "why"), "olga"),
    (rq.ResumeNodes("n1"), "olga"),
    (rq.CreateReservation(Reservation("s", at(9 * HOUR), 60, users=("bob",)), "n2"), "olga"),
    (rq.DeleteReservation("r"), "olga"),
    (rq.CancelAll(), "adam"),
    (rq.RebootNodes("n1", "why"), "adam"),
    (rq.RemoveNodes("n2"), "adam"),
    (rq.Reconfigure(Config()), "adam"),
    (rq.IssueToken(token(2)), "adam"),
    (rq.IssueToken(token(2, "join", "")), "adam"),
    (rq.RevokeToken(token(1).id), "adam"),
    (rq.Inspect(), "bob"),
    (workflow_request({"a": {}}), "bob"),
    (rq.CancelWorkflow(FLOW), "olga"),
    (rq.ResumeWorkflow(CANCELLED_FLOW), "olga"),
    (rq.SetCron("c", "@daily", rq.Submit(job_spec(), PAYLOAD)), "bob"),
    (rq.PauseCron("c", "alice"), "olga"),
    (rq.RemoveCron("c", "alice"), "olga"),
    (rq.Notify("ready"), "bob"),
    (rq.AddRemote("near", "near:1", "rota_0"), "adam"),
    (rq.RemoveRemote("far"), "adam"),
]


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(("request_", "least"), RIGHTS, ids=[str(each)[:40] for each, _ in RIGHTS])
def test_a_request_needs_its_role(cluster, request_, least, user):
    seq = cluster.state.seq
    error = cluster.ask(request_, user).error
    if least and USERS.index(user) >= USERS.index(least):
        assert not error
    else:
        assert "only" in error or "alice's" in error
        assert cluster.state.seq == seq


def test_every_kind_of_request_has_its_rights_listed():
    assert {type(each) for each, _ in RIGHTS} | {rq.Submit} == set(rq.AnyRequest.__args__)


def test_a_user_cannot_push_ahead_or_undo_an_operators_hold(cluster):
    assert "operator" in cluster.refusal(nice=-1).error
    assert "operator" in cluster.ask(rq.Update(PENDING, {"nice": -1}), "alice").error
    assert "operator" in cluster.ask(rq.Requeue(RUNNING, expedite=True), "alice").error
    cluster.do(rq.Hold(HELD), "olga")
    assert "operator" in cluster.ask(rq.Release(HELD), "alice").error
    cluster.do(rq.Release(HELD), "olga")
    cluster.do(rq.Hold(HELD), "alice")
    cluster.do(rq.Release(HELD), "alice")


def test_a_cluster_that_a_user_starts_serves_nobody_else_and_root_needs_agents_of_root():
    cluster = Cluster()
    guest = cluster.agents["n1"].greeting()
    guest.user = "alice"
    assert "needs root" in cluster.core.agents.join(guest).refusal
    cluster.core.lead("test", "host", "address", "alice")
    assert cluster.core.agents.join(guest) is None
    cluster.do(rq.DrainNodes("n1", "mine"), "alice")
    for user in ("bob", "root"):
        assert "serves only alice" in cluster.refusal(user).error
    assert "serves only" in cluster.ask(rq.IssueToken(token(1, subject="bob")), "alice").error


def test_tokens_are_bounded_and_expire(cluster):
    for number in range(2, MAX_TOKENS_PER_SUBJECT + 1):
        cluster.do(rq.IssueToken(token(number, expires_us=at(60))), "alice")
    assert "revoke some" in cluster.ask(rq.IssueToken(token(999)), "alice").error
    assert "already" in cluster.ask(rq.IssueToken(token(1, subject="bob")), "bob").error
    assert "by joining" in cluster.ask(rq.IssueToken(token(999, "node", "n1"))).error
    cluster.advance(60)
    cluster.tick()
    assert list(cluster.state.tokens.values()) == [token(1)]


def test_a_nodes_name_cannot_be_taken_until_it_is_removed_with_its_token(cluster):
    mine = token(5, "node", "n3")
    for _ in range(2):
        cluster.core.enrol(mine, "join")
    for name in ("n1", "n3"):
        with pytest.raises(Refusal, match="already a node"):
            cluster.core.enrol(token(6, "node", name), "join")
    cluster.add_node("n3", 1)
    cluster.do(rq.RemoveNodes("n3"))
    assert mine.id not in cluster.state.tokens
    cluster.core.enrol(token(6, "node", "n3"), "join")
