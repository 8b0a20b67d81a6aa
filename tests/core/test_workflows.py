"""Workflows and retries in the core."""

import random
from itertools import pairwise

import msgspec
import pytest

from rota.engine.decide import workflows
from rota.engine.flows import progress
from rota.events import requests as rq
from rota.events import types as ev
from tests.core.harness import DAY, PAYLOAD, Cluster, job_spec, workflow_request


def stages(cluster, workflow=1):
    return {each.plan.name: each for each in cluster.state.graphs[workflow].stages}


def states(cluster, workflow=1):
    return {name: each.state.value for name, each in stages(cluster, workflow).items()}


def finish(cluster, name, exit_code=0, tasks=""):
    cluster.finish(f"{stages(cluster)[name].job_id}{tasks}", exit_code)


def chain(size):
    return {f"j{n}": {"after": [f"j{n - 1}"] * bool(n)} for n in range(size)}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(workflows, "PART_WEIGHT", 50)


def expected_states(jobs, failing, done):
    """Worked out from the manual's table."""
    found = {}
    for name, job in jobs.items():
        before = {found[other] for other in job["after"]}
        is_bad = bool(before & {"FAILED", "UPSTREAM_FAILED"})
        if name in done:
            found[name] = "COMPLETED"
        elif job["when"] == "success" and (is_bad or "SKIPPED" in before):
            found[name] = "UPSTREAM_FAILED" if is_bad else "SKIPPED"
        elif job["when"] == "failure" and not is_bad:
            found[name] = "SKIPPED"
        else:
            found[name] = "FAILED" if name in failing else "COMPLETED"
    return found


@pytest.mark.parametrize("seed", range(25))
def test_any_graph_runs_in_order_through_restarts_and_resumes(seed, small_parts, monkeypatch):
    monkeypatch.setattr(progress, "MAX_SUBMITTED", 3)
    monkeypatch.setattr(progress, "WORK_PER_TURN", 30)
    dice, jobs = random.Random(seed), {}
    for n in range(14):
        after = dice.sample(list(jobs), min(n, dice.randrange(3)))
        when = dice.choice(["success"] * 4 + ["failure", "always"]) if after else "success"
        jobs[f"j{n}"] = {"after": after, "when": when}
    cluster, done = Cluster(), set()
    assert cluster.do(workflow_request(jobs), "alice").workflow_id == 1
    for failing in (set(dice.sample(list(jobs), 3)), set()):
        ran = []
        while cluster.state.runs:
            assert len(cluster.state.jobs) <= 3
            name = cluster.state.jobs[dice.choice(list(cluster.state.runs))].spec.name
            assert not {states(cluster)[n] for n in jobs[name]["after"]} & {"WAITING", "SUBMITTED"}
            ran.append(name)
            if dice.random() < 0.2:
                cluster.restart()
            finish(cluster, name, int(name in failing))
        wanted = expected_states(jobs, failing, done)
        assert states(cluster) == wanted
        assert sorted(ran) == sorted(
            {n for n in jobs if wanted[n] in ("COMPLETED", "FAILED")} - done
        )
        if "FAILED" not in wanted.values():
            break
        assert cluster.state.workflows[1].state == "FAILED"
        done = {name for name in jobs if wanted[name] == "COMPLETED"}
        cluster.do(rq.ResumeWorkflow(1), "alice")
    assert cluster.state.workflows[1].state == "COMPLETED"


def test_one_bad_job_at_the_end_leaves_no_trace(small_parts):
    cluster = Cluster()
    seq = cluster.state.seq
    reply = cluster.ask(workflow_request(chain(40) | {"big": {"cpus_per_task": 99}}), "alice")
    assert reply.error.startswith("job big: the job could never run")
    assert reply.field.startswith("jobs.big.")
    assert (cluster.state.seq, cluster.payloads) == (seq, {})


@pytest.mark.parametrize("turns", range(1, 18, 2))
def test_nothing_of_a_workflow_starts_or_outlives_a_crash_until_all_is_accepted(turns, small_parts):
    cluster, request = Cluster(), workflow_request(chain(40), request_id="r")
    reply = cluster.core.handle("alice", request)
    assert cluster.core.handle("alice", request) is reply
    for _ in range(turns):
        cluster.core.schedule()
        cluster._commit()
    was_accepted = not reply.pending
    assert was_accepted == (turns == 17) == bool(cluster.state.jobs)
    cluster.restart()
    assert was_accepted == bool(cluster.state.workflows) == bool(cluster.payloads)
    made = cluster.do(request, "alice").workflow_id
    assert list(cluster.state.workflows) == [made]
    assert len(cluster.started) == 1


def test_resume_runs_only_the_failed_tasks_even_after_their_job_was_retired(monkeypatch):
    monkeypatch.setattr(progress, "_MAX_RUNS", 1)
    cluster = Cluster(jobs={"keep_ended_s": DAY})
    cluster.do(workflow_request({"fan": {"array": "0-3"}, "sum": {"after": ["fan"]}}), "alice")
    finish(cluster, "fan", 1, "_[1,3]")
    finish(cluster, "fan")
    failed = stages(cluster)["fan"].job_id
    assert "resume 1" in cluster.ask(rq.Requeue(str(failed)), "alice").error
    cluster.advance(2 * DAY)
    cluster.tick()
    assert not cluster.state.ended
    cluster.do(rq.ResumeWorkflow(1), "alice")
    assert "not ended" in cluster.ask(rq.ResumeWorkflow(1), "alice").error
    for name in ("fan", "fan", "sum"):
        finish(cluster, name)
    assert [each.index for each in cluster.events_of(ev.JobAllocated)] == [0, 1, 2, 3, 1, 3, None]
    cluster.tick()
    assert (cluster.state.graphs, cluster.payloads) == ({}, {})


@pytest.mark.parametrize("request_", [rq.CancelWorkflow(1), rq.CancelAll()])
def test_cancelling_runs_no_handler_and_can_be_resumed(request_):
    cluster = Cluster()
    cluster.do(workflow_request({"a": {}, "tidy": {"after": ["a"], "when": "always"}}), "alice")
    cluster.do(request_)
    assert states(cluster) == {"a": "CANCELLED", "tidy": "CANCELLED"}
    assert (cluster.state.workflows[1].state, len(cluster.started)) == ("CANCELLED", 1)
    cluster.do(rq.ResumeWorkflow(1), "alice")
    assert states(cluster) == {"a": "SUBMITTED", "tidy": "WAITING"}


def test_retries_back_off_across_a_restart_and_only_the_last_failure_counts():
    cluster = Cluster()
    job = cluster.submit(retries=7, retry_delay_s=1000, runs_for=1, exit_code=3)
    waiter = cluster.submit(dependency=f"afternotok:{job}")
    cluster.advance(500)
    assert cluster.why(job).reason == "RetryBackoff"
    cluster.restart()
    cluster.advance(DAY)
    starts = [e.time_us // 10**6 for e in cluster.events_of(ev.JobAllocated) if e.job_id == job]
    assert [b - a - 1 for a, b in pairwise(starts)] == [1000, 2000] + [3600] * 5
    assert (cluster.state_of(job), cluster.started[-1]) == ("FAILED", waiter)


def test_a_pause_holds_only_its_own_task_and_a_hold_or_cancellation_outlasts_it():
    cluster = Cluster({"n1": 1})
    job = cluster.submit(array="0-3", retries=1)
    for task in range(3):
        cluster.finish(f"{job}_{task}", 1)
        cluster.advance(1)
    cluster.cancel(f"{job}_0")
    cluster.hold(f"{job}_1")
    cluster.cancel(f"{job}_3")
    cluster.advance(60)
    assert cluster.states_of(job) == ["CANCELLED", "PENDING", "RUNNING", "CANCELLED"]
    assert cluster.start_of(f"{job}_2") == 12


def test_a_workflows_id_and_its_request_id_are_never_taken_for_a_jobs():
    cluster = Cluster()
    flow = msgspec.structs.replace(workflow_request({"a": {}}), request_id="flow")
    job = rq.Submit(job_spec(), PAYLOAD, request_id="job")
    job_id, made = cluster.do(job).job_id, cluster.do(flow).workflow_id
    assert made != job_id
    assert "is a workflow" in cluster.ask_to_submit(dependency=f"afterany:{made}").error
    assert "is a workflow" in cluster.ask(rq.Cancel(str(made))).error
    assert "no job" in cluster.ask_to_submit(dependency=f"afterany:{made + 1}").error
    assert "no workflow" in cluster.ask(rq.CancelWorkflow(job_id)).error
    cluster.do(rq.Notify("ready", request_id="other"))
    for request in (job, flow, rq.Notify("ready", request_id="other")):
        assert cluster.do(request).seq
        for request_id in {"job", "flow", "other"} - {request.request_id}:
            reply = cluster.ask(msgspec.structs.replace(request, request_id=request_id))
            assert "another kind of request" in reply.error
