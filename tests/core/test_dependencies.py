import pytest

from rota.events import requests as rq
from rota.events import types as ev
from rota.projections import ranges
from tests.core.harness import DAY, HOUR, MINUTE, PAYLOAD, Cluster, job_spec


@pytest.fixture
def cluster():
    return Cluster({"n1": 64})


def verdicts(cluster, job_id):
    job = cluster.state.job(job_id)

    def verdict(task):
        if ranges.contains(job.doomed, task):
            return "failed"
        return "waiting" if ranges.contains(job.blocked, task) else "clear"

    return [verdict(task) for task in range(job.size)]


def verdict(cluster, job_id):
    (only,) = set(verdicts(cluster, job_id))
    return only


def retire_all(cluster):
    cluster.advance(8 * DAY)
    cluster.tick()
    assert not cluster.state.ended


ENDINGS = {
    "ok": lambda cluster, job: cluster.finish(job),
    "exit code": lambda cluster, job: cluster.finish(job, 3),
    "cancel": lambda cluster, job: cluster.cancel(job),
    "timeout": lambda cluster, job: cluster.advance(HOUR),
    "node failure": lambda cluster, job: (cluster.agents["n1"].reboot(), cluster.connect("n1")),
}


@pytest.mark.parametrize("moment", ["before", "after", "retired"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_each_kind_against_each_ending(cluster, ending, moment):
    kinds = ["afterany", "afterburstbuffer", "afterok", "aftercorr", "afternotok"]
    target = cluster.submit(time_limit_s=HOUR, requeue=False)

    def submit_all():
        return [cluster.submit(dependency=f"{kind}:{target}", hold=True) for kind in kinds]

    if moment == "before":
        jobs = submit_all()
        assert {verdict(cluster, job) for job in jobs} == {"waiting"}
    ENDINGS[ending](cluster, target)
    if moment == "retired":
        retire_all(cluster)
    if moment != "before":
        jobs = submit_all()
    expected = ["clear", "clear", "failed"] if ending == "ok" else ["failed", "failed", "clear"]
    assert [verdict(cluster, job) for job in jobs] == ["clear", "clear", *expected]


def test_commas_need_all_terms_and_question_marks_one(cluster):
    cluster.submit(), cluster.submit()
    cluster.finish(1, 1)
    both = cluster.submit(dependency="afterok:1,afterany:2")
    either = cluster.submit(dependency="afterok:1?afterany:2")
    assert (verdict(cluster, both), verdict(cluster, either)) == ("failed", "waiting")
    assert verdict(cluster, cluster.submit(dependency="afternotok:1")) == "clear"
    cluster.finish(2)
    assert (cluster.state_of(both), cluster.state_of(either)) == ("PENDING", "RUNNING")


@pytest.mark.parametrize(("last_exit_code", "expected"), [(0, "clear"), (1, "failed")])
def test_every_id_is_a_term_of_its_own(cluster, last_exit_code, expected):
    for _ in range(3):
        cluster.submit()
    job = cluster.submit(dependency="afterok:1:2?afterok:3")
    cluster.finish(1, 1)
    cluster.finish(3, 1)
    assert verdict(cluster, job) == "waiting"
    cluster.finish(2, last_exit_code)
    assert verdict(cluster, job) == expected


def test_a_met_term_drops_out_and_a_bare_id_means_afterany(cluster):
    cluster.submit(), cluster.submit("bob")
    job = cluster.submit(dependency="1,afterok:2,afterany:1")
    assert list(cluster.state.jobs[job].terms) == ["afterany:1", "afterok:2"]
    cluster.finish(1, 1)
    assert list(cluster.state.jobs[job].terms) == ["afterok:2"]


def test_a_job_that_is_completing_has_not_ended(cluster):
    cluster.agents["n1"].obeys_stop = False
    target = cluster.submit()
    job = cluster.submit(dependency=f"afterany:{target}")
    cluster.cancel(target)
    assert (cluster.state_of(target), verdict(cluster, job)) == ("COMPLETING", "waiting")
    cluster.finish(target)
    assert verdict(cluster, job) == "clear"


def test_a_whole_array_is_judged_when_its_last_task_ends(cluster):
    array = cluster.submit(array="0-2")
    cluster.finish(f"{array}_0")
    cluster.finish(f"{array}_1", 1)
    ok, not_ok = (cluster.submit(dependency=f"{k}:{array}") for k in ("afterok", "afternotok"))
    paired = cluster.submit(array="0-2", dependency=f"aftercorr:{array}")
    assert (verdict(cluster, ok), verdict(cluster, not_ok)) == ("waiting", "waiting")
    assert verdicts(cluster, paired) == ["clear", "failed", "waiting"]
    cluster.finish(f"{array}_2")
    assert (verdict(cluster, ok), verdict(cluster, not_ok)) == ("failed", "clear")
    assert cluster.states_of(paired) == ["RUNNING", "PENDING", "RUNNING"]


def test_aftercorr_pairs_by_index_and_acts_as_afterok_without_a_partner(cluster):
    array = cluster.submit(array="2-6:2")
    paired = cluster.submit(array="3-4,6", dependency=f"aftercorr:{array}")
    cluster.finish(f"{array}_4")
    assert verdicts(cluster, paired) == ["waiting", "clear", "waiting"]
    cluster.cancel(f"{array}_6")
    assert verdicts(cluster, paired) == ["waiting", "clear", "failed"]
    cluster.finish(f"{array}_2")
    assert verdicts(cluster, paired) == ["failed", "clear", "failed"]


def test_aftercorr_refuses_arrays_that_pair_up_in_too_many_pieces(cluster):
    array = cluster.submit(array="0-999999:2", hold=True)
    reply = cluster.refusal(array="0-999999", dependency=f"aftercorr:{array}")
    assert reply.field == "dependency"
    assert cluster.submit(array="0-999999:4", dependency=f"aftercorr:{array}")


def test_one_task_is_named_by_its_index_or_its_own_id(cluster):
    array = cluster.submit(array="10,20,30")
    by_index = cluster.submit(dependency=f"afterok:{array}_20")
    by_id = cluster.submit(dependency=f"afterok:{array + 2}")
    cluster.finish(f"{array}_10")
    assert verdict(cluster, by_index) == verdict(cluster, by_id) == "waiting"
    cluster.finish(f"{array}_20")
    assert verdict(cluster, by_index) == verdict(cluster, by_id) == "clear"


def test_the_tasks_of_a_retired_array_are_still_told_apart(cluster):
    array = cluster.submit(array="0-4:2")
    cluster.finish(f"{array}_2", 1)
    cluster.finish(array)
    retire_all(cluster)
    cluster.restart()
    paired = cluster.submit(array="0,2,4", dependency=f"aftercorr:{array}")
    assert verdicts(cluster, paired) == ["clear", "failed", "clear"]
    assert verdict(cluster, cluster.submit(dependency=f"afterok:{array}_4")) == "clear"
    assert verdict(cluster, cluster.submit(dependency=f"after:{array}+10")) == "clear"


@pytest.mark.parametrize("restarts", [False, True])
def test_after_counts_its_delay_from_the_start(cluster, restarts):
    target = cluster.submit(hold=True)
    plain, delayed = (cluster.submit(dependency=f"after:{target}{d}") for d in ("", "+10"))
    cluster.advance(10 * HOUR)
    cluster.release(target)
    cluster.advance(MINUTE)
    if restarts:
        cluster.restart()
    cluster.advance(HOUR)
    assert cluster.start_of(plain) == 10 * HOUR
    assert cluster.start_of(delayed) == 10 * HOUR + 10 * MINUTE


@pytest.mark.parametrize("restarts", [False, True])
def test_a_delay_begins_again_if_the_target_does(cluster, restarts):
    target = cluster.submit()
    job = cluster.submit(dependency=f"after:{target}+10")
    cluster.advance(5 * MINUTE)
    cluster.requeue(target)
    if restarts:
        cluster.restart()
    cluster.advance(HOUR)
    assert cluster.start_of(job) == 15 * MINUTE


def test_a_delay_after_one_task_ignores_the_rest_of_its_array(cluster):
    array = cluster.submit(array="0-99", throttle=1, runs_for=MINUTE)
    job = cluster.submit(dependency=f"after:{array}_1+10")
    cluster.advance(20 * MINUTE)
    assert cluster.start_of(job) == 11 * MINUTE


def test_after_waits_for_every_task_to_start_or_be_cancelled(cluster):
    array = cluster.submit(array="0-2", throttle=1)
    job = cluster.submit(dependency=f"after:{array}")
    cluster.finish(f"{array}_0")
    assert verdict(cluster, job) == "waiting"
    cluster.cancel(f"{array}_2")
    assert verdict(cluster, job) == "clear"


def test_after_waits_for_the_script_and_not_just_the_allocation(cluster):
    cluster.agents["n1"].loses_orders = True
    target = cluster.submit()
    assert verdict(cluster, cluster.submit(dependency=f"after:{target}")) == "waiting"


def test_singletons_of_one_user_and_name_take_turns(cluster):
    jobs = [cluster.submit(name="x", dependency="singleton", runs_for=10) for _ in range(3)]
    others = [
        cluster.submit("bob", name="x", dependency="singleton"),
        cluster.submit(name="y", dependency="singleton"),
    ]
    cluster.advance(60)
    assert [cluster.start_of(job) for job in jobs + others] == [0, 10, 20, 0, 0]


def test_a_singleton_waits_for_a_later_namesake_that_runs(cluster):
    first = cluster.submit(hold=True)
    singleton, later = cluster.submit(dependency="singleton"), cluster.submit()
    cluster.cancel(first)
    assert verdict(cluster, singleton) == "waiting"
    cluster.finish(later)
    assert verdict(cluster, singleton) == "clear"


def test_renaming_a_job_frees_its_former_namesake(cluster):
    first, singleton = cluster.submit(hold=True), cluster.submit(dependency="singleton")
    cluster.update(first, name="other")
    assert cluster.state_of(singleton) == "RUNNING"


def test_the_tasks_of_a_singleton_array_take_turns(cluster):
    array = cluster.submit(array="0-2", dependency="singleton", runs_for=10)
    cluster.advance(60)
    assert [cluster.start_of(f"{array}_{index}") for index in range(3)] == [0, 10, 20]


def test_a_verdict_sticks_when_the_target_is_requeued(cluster):
    target, other = cluster.submit(), cluster.submit()
    met = cluster.submit(dependency=f"afternotok:{target},afterany:{other}")
    failed = cluster.submit(dependency=f"afterok:{target}")
    cluster.finish(target, 1)
    cluster.requeue(target)
    fresh = cluster.submit(dependency=f"afterok:{target}")
    cluster.finish(target)
    cluster.finish(other)
    assert [verdict(cluster, job) for job in (met, failed, fresh)] == ["clear", "failed", "clear"]


def test_requeueing_a_running_target_does_not_end_it(cluster):
    target = cluster.submit()
    job = cluster.submit(dependency=f"afterany:{target}")
    cluster.requeue(target)
    assert verdict(cluster, job) == "waiting"


def test_a_cancelled_job_waits_again_when_it_is_requeued(cluster):
    target = cluster.submit()
    job = cluster.submit(dependency=f"afterok:{target}")
    cluster.cancel(job)
    cluster.requeue(job)
    assert verdict(cluster, job) == "waiting"
    cluster.finish(target)
    assert cluster.state_of(job) == "RUNNING"


@pytest.mark.parametrize(
    ("site", "own", "state"),
    [
        (False, None, "PENDING"),
        (False, True, "CANCELLED"),
        (True, None, "CANCELLED"),
        (True, False, "PENDING"),
    ],
)
def test_the_job_overrides_the_cluster_on_killing(site, own, state):
    cluster = Cluster(jobs={"kill_on_invalid_dependency": site})
    target = cluster.submit()
    job = cluster.submit(dependency=f"afterok:{target}", kill_on_invalid_dependency=own)
    cluster.finish(target, 1)
    assert cluster.state_of(job) == state


def test_turning_killing_on_cancels_jobs_that_had_failed_before(cluster):
    cluster.cancel(cluster.submit())
    job = cluster.submit(dependency="afterok:1")
    cluster.configure(jobs={"kill_on_invalid_dependency": True})
    assert cluster.state_of(job) == "CANCELLED"


def test_a_failure_runs_down_a_long_chain():
    cluster = Cluster(jobs={"kill_on_invalid_dependency": True})
    cluster.submit()
    for job in range(1, 1500):
        cluster.core.handle("alice", rq.Submit(job_spec(dependency=f"afterok:{job}"), PAYLOAD))
    cluster.finish(1, 1)
    assert len(cluster.events_of(ev.JobStopped)) == 1499


def test_a_failed_dependency_can_be_replaced_or_removed(cluster):
    cluster.cancel(cluster.submit())
    other, job = cluster.submit(), cluster.submit(dependency="afterok:1")
    cluster.update(job, comment="still failed")
    assert verdict(cluster, job) == "failed"
    cluster.update(job, dependency=f"afterok:{other}")
    assert verdict(cluster, job) == "waiting"
    cluster.update(job, dependency="")
    assert cluster.state_of(job) == "RUNNING"


@pytest.mark.parametrize("length", [1, 2, 11, 200])
def test_a_cycle_of_any_length_is_refused(cluster, length):
    cluster.submit(hold=True)
    for job in range(1, length):
        cluster.submit(dependency=f"afterok:{job}")
    reply = cluster.ask(rq.Update("1", {"dependency": f"afterany:{length}"}))
    assert reply.error.startswith(f"that would make a cycle: 1 -> {length}")
    assert reply.error.endswith("-> 1")
    assert len(reply.error) < 150


def test_a_cycle_through_a_singleton_is_refused(cluster):
    cluster.submit(name="x", hold=True)
    cluster.submit(name="x", dependency="singleton")
    assert "1 -> 2 -> 1" in cluster.ask(rq.Update("1", {"dependency": "afterok:2"})).error
    cluster.update(1, name="y", dependency="afterok:2")
    assert cluster.state_of(2) == "RUNNING"


def test_a_cycle_through_a_requeue_is_refused(cluster):
    first, middle = cluster.submit(name="x", hold=True), cluster.submit(name="y", hold=True)
    cluster.update(first, dependency=f"afterany:{middle}")
    cluster.cancel(first)
    cluster.submit(name="x")
    cluster.update(middle, dependency=str(cluster.submit(name="x", dependency="singleton")))
    assert "1 -> 2 -> 4 -> 1" in cluster.ask(rq.Requeue(str(first))).error


@pytest.mark.parametrize(
    ("text", "character"),
    [
        ("afterok:1,afterok:1?afterok:1", 20),
        ("afterokay:1", 1),
        ("afterok", 8),
        ("afterok:", 9),
        ("afterok:1,", 11),
        ("afterok:1+5", 10),
        ("afterok:1x", 10),
        ("singleton:1", 10),
    ],
)
def test_a_malformed_dependency_points_at_the_character(cluster, text, character):
    cluster.submit()
    message, excerpt, caret = cluster.refusal(dependency=text).error.split("\n")
    assert f"at character {character}:" in message
    assert (excerpt, caret) == (f"  {text}", " " * (character + 1) + "^")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("afterok:2", "no job 2"),
        ("afterok:0", "no job 0"),
        ("afterok:1_0", "no task 0"),
        ("afterok:134217733", "job 5 of cluster 2"),
    ],
)
def test_an_unknown_target_is_refused(cluster, text, problem):
    cluster.submit()
    assert problem in cluster.refusal(dependency=text).error


def test_a_trial_submission_shows_its_verdicts_and_leaves_no_trace(cluster):
    cluster.submit(), cluster.finish(cluster.submit())
    before = cluster.state.seq, cluster.core.next_timer_us
    spec = job_spec(dependency="after:1+10,afterok:2")
    reply = cluster.do(rq.Submit(spec, PAYLOAD, test_only=True))
    assert list(reply.details["terms"]) == ["after:1+10"]
    assert (cluster.state.seq, cluster.core.next_timer_us) == before
