"""Hold, release, requeue, cancel and update, and retries of any request."""

import msgspec
import pytest

from rota.engine import upkeep
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Payload
from rota.projections import fold
from tests.core.harness import DAY, PAYLOAD, Cluster, job_spec


@pytest.fixture
def cluster():
    return Cluster({"n1": 1})


def test_a_held_job_is_passed_over_until_it_is_released(cluster):
    first, held, last = cluster.submit(), cluster.submit(), cluster.submit()
    cluster.hold(held)
    cluster.finish(first)
    cluster.release(held)
    cluster.finish(last)
    assert cluster.started == [first, last, held]


def test_a_request_whose_effect_is_there_already_succeeds_quietly(cluster):
    cluster.agents["n1"].obeys_stop = False
    running, held, free = cluster.submit(), cluster.submit(hold=True), cluster.submit()
    seq = cluster.cancel(running).seq
    cluster.cancel(running), cluster.hold(held), cluster.release(free), cluster.requeue(free)
    cluster.update(free, nice=0)
    assert cluster.state.seq == seq


def test_requests_that_come_too_late_are_refused(cluster):
    cluster.finish(cluster.submit())
    cluster.submit(requeue=False)
    for request, words in [
        (rq.Hold("2"), "not pending"),
        (rq.Update("2", {"nice": 1}), "not pending"),
        (rq.Release("1"), "has ended"),
        (rq.Requeue("2"), "--no-requeue"),
    ]:
        assert words in cluster.ask(request).error


def test_cancelling_records_who_did_it(cluster):
    running, pending = cluster.submit(), cluster.submit()
    cluster.do(rq.CancelAll(), "root")
    assert cluster.state_of(running) == cluster.state_of(pending) == "CANCELLED"
    assert {event.by for event in cluster.events_of(ev.JobStopped)} == {"root"}
    assert cluster.started == [running]


@pytest.mark.parametrize("ends_first", [False, True])
def test_a_requeued_job_runs_again_under_the_next_attempt(cluster, ends_first):
    job = cluster.submit()
    if ends_first:
        cluster.finish(job, 1)
    cluster.requeue(job)
    assert cluster.agents["n1"].launched == [(job, 0, 1), (job, 0, 2)]
    assert cluster.state.failures == []


def test_a_cancel_overrides_a_requeue_but_not_the_other_way(cluster):
    cluster.agents["n1"].obeys_stop = False
    job = cluster.submit()
    cluster.requeue(job)
    cluster.cancel(job)
    assert "being cancelled" in cluster.ask(rq.Requeue(str(job))).error
    cluster.finish(job)
    assert cluster.state_of(job) == "CANCELLED"


def test_an_update_merges_into_the_demand(cluster):
    job = cluster.submit(hold=True, memory_per_node_mib=10)
    cluster.update(job, name="new", demand={"exclusive": True})
    spec = cluster.state.jobs[job].spec
    assert (spec.name, spec.demand.exclusive, spec.demand.memory_per_node_mib) == ("new", True, 10)


@pytest.mark.parametrize(
    "changes",
    [
        {"array": "0-1"},
        {"nice": "high"},
        {"unknown": 1},
        {"demand": 5},
        {"demand": None},
        {"demand": {"tasks": 2}},
        {"time_limit_s": -1},
        {"name": "a\0b"},
    ],
)
def test_a_bad_update_changes_nothing(cluster, changes):
    job = cluster.submit(hold=True)
    seq = cluster.state.seq
    reply = cluster.ask(rq.Update(str(job), changes))
    assert reply.error
    assert reply.seq == seq


def test_a_script_needs_an_interpreter_line(cluster):
    assert "#!" in cluster.ask(rq.Submit(job_spec(), Payload(b"echo"))).error


def test_a_payload_is_stored_with_its_job_and_deleted_at_retirement(cluster):
    core = cluster.core
    job = core.handle("alice", rq.Submit(job_spec(), PAYLOAD)).job_id
    core.handle("alice", rq.Cancel(str(job)))
    assert core.take_batch().payloads == {job: msgspec.msgpack.encode(PAYLOAD)}
    core.advance_clock(cluster.now_us + 8 * DAY * 10**6)
    core.due.add(ev.Trigger.INTERVAL)
    core.schedule()
    assert core.take_batch().payloads == {job: None}
    assert "too long ago" in core.handle("alice", rq.Requeue(str(job))).error
    assert not core.handle("alice", rq.Cancel(str(job))).error


def test_the_oldest_ended_jobs_are_retired_when_there_are_too_many(cluster, monkeypatch):
    monkeypatch.setattr(upkeep, "MAX_ENDED_JOBS", 3)
    monkeypatch.setattr(upkeep, "RETIRED_AT_ONCE", 2)
    for _ in range(5):
        cluster.finish(cluster.submit())
    assert list(cluster.state.ended) == [3, 4, 5]


def test_a_retry_is_answered_and_not_repeated_also_by_the_next_controller(cluster):
    submit, requeue = (
        rq.Submit(job_spec(), PAYLOAD, request_id="a"),
        rq.Requeue("1", request_id="b"),
    )
    job = cluster.do(submit).job_id
    cluster.do(requeue)
    cluster.restart()
    seq = cluster.state.seq
    assert cluster.do(submit) == rq.Reply(seq, job)
    assert cluster.do(requeue) == rq.Reply(seq)


def test_request_ids_belong_to_their_user(cluster):
    submit = rq.Submit(job_spec(), PAYLOAD, request_id="same")
    assert [cluster.do(submit, user).job_id for user in ("alice", "bob", "alice")] == [1, 2, 1]


def test_a_refused_request_may_be_tried_again(cluster):
    submit = rq.Submit(job_spec(tasks=2), PAYLOAD, request_id="a")
    assert cluster.ask(submit).error
    cluster.add_node("n2", 1)
    assert cluster.do(submit).job_id == 1


def test_request_ids_are_remembered_for_a_generation_and_then_forgotten(cluster, monkeypatch):
    monkeypatch.setattr(fold, "REQUESTS_PER_GENERATION", 3)

    def submit(number):
        return cluster.do(rq.Submit(job_spec(), PAYLOAD, request_id=str(number))).job_id

    assert [submit(number) for number in range(1, 8)] == [1, 2, 3, 4, 5, 6, 7]
    assert [submit(4), submit(1)] == [4, 8]
