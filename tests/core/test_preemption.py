"""Preemption, and jobs that take turns."""

import pytest

from rota.events import requests as rq
from rota.events import types as ev
from rota.events.model import Hardware
from tests.core.harness import DAY, HOUR, MINUTE, Cluster, at
from tests.core.invariants import check_running_cpus

TIERS = [{"name": "low"}, {"name": "high", "tier": 2}]
HIGH = {"partitions": ["high"]}
policies = pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])


def tiered(machines=None, partitions=TIERS, policy="backfill", config=None, **preemption):
    return Cluster(
        machines,
        partitions=partitions,
        preemption={"by": "tier"} | preemption,
        scheduler={"policy": policy},
        **config or {},
    )


def nodes(count, cpus=1):
    return {f"n{number}": cpus for number in range(1, count + 1)}


def victims(cluster):
    return [event.job_id for event in cluster.events_of(ev.JobPreempted | ev.JobSuspended)]


def slow_to_stop(cluster):
    for agent in cluster.agents.values():
        agent.obeys_stop = False
    return cluster


def running(cluster):
    check_running_cpus(cluster.state)
    for agent in cluster.agents.values():
        suspended = {r.job_id for r in cluster.state.runs.values() if r.suspension}
        assert {key[0] for key in agent.paused} == suspended & {key[0] for key in agent.running}
    return sorted(run.job_id for run in cluster.state.runs.values() if run.state == "RUNNING")


@policies
@pytest.mark.parametrize(
    ("mode", "requeue", "state"),
    [
        ("cancel", True, "PREEMPTED"),
        ("requeue", True, "PENDING"),
        ("requeue", False, "PREEMPTED"),
        ("suspend", True, "SUSPENDED"),
    ],
)
def test_each_mode(policy, mode, requeue, state):
    cluster = tiered(policy=policy, mode=mode)
    low = cluster.submit(tasks=4, requeue=requeue, time_limit_s=DAY)
    high = cluster.submit(tasks=4, time_limit_s=HOUR, **HIGH)
    assert (cluster.state_of(low), cluster.state_of(high)) == (state, "RUNNING")
    assert cluster.run_of(low).state == ("SUSPENDED" if mode == "suspend" else "PREEMPTED")
    cluster.finish(high)
    assert running(cluster) == ([] if state == "PREEMPTED" else [low])
    assert cluster.errors == []


def test_only_a_strictly_higher_tier_preempts_and_a_partition_may_opt_out():
    partitions = [{"name": "low", "preempt_mode": "off"}, *TIERS[1:], {"name": "peer", "tier": 2}]
    cluster = tiered(nodes(2), partitions)
    cluster.submit(), cluster.submit(partitions=["peer"])
    assert cluster.state_of(cluster.submit(**HIGH)) == "PENDING"


def test_there_are_no_victims_while_idle_resources_suffice():
    cluster = tiered(nodes(2))
    cluster.submit()
    assert cluster.nodes_of(cluster.submit(**HIGH)) == ["n2"]
    assert victims(cluster) == []


@pytest.mark.parametrize("youngest_first", [False, True])
def test_of_jobs_on_two_four_and_eight_nodes_only_the_last_goes_for_eight(youngest_first):
    cluster = tiered(nodes(14), youngest_first=youngest_first, mode="cancel")
    eight, _, _ = (cluster.submit(min_nodes=count) for count in (8, 4, 2))
    assert cluster.state_of(cluster.submit(min_nodes=8, **HIGH)) == "RUNNING"
    assert victims(cluster) == [eight]


def test_the_lowest_priority_and_then_the_smallest_goes_first():
    partitions = [{"name": "mid", "tier": 1}, {"name": "low", "tier": 0}, TIERS[1]]
    cluster = tiered(nodes(4), partitions, mode="cancel")
    mid, large, small = (
        cluster.submit(partitions=[name], min_nodes=count)
        for name, count in (("mid", 1), ("low", 2), ("low", 1))
    )
    cluster.submit(array="0-3", **HIGH)
    assert victims(cluster) == [small, large, mid]


def test_youngest_first():
    cluster = tiered(nodes(3), youngest_first=True)
    cluster.submit()
    cluster.advance(MINUTE)
    young = cluster.submit(min_nodes=2)
    cluster.submit(**HIGH)
    assert victims(cluster) == [young]


def test_one_large_job_spares_several_small_ones():
    cluster = tiered(nodes(2, 4))
    cluster.submit(array="0-3")
    large = cluster.submit(cpus_per_task=4)
    cluster.submit(cpus_per_task=4, **HIGH)
    assert victims(cluster) == [large]


def test_a_job_is_preempted_for_its_licence():
    cluster = tiered(config={"licenses": {"matlab": 1}})
    cluster.submit()
    holder = cluster.submit(licenses="matlab")
    assert cluster.state_of(cluster.submit(licenses="matlab", **HIGH)) == "RUNNING"
    assert victims(cluster) == [holder]


@policies
def test_the_room_is_held_through_the_grace_time_and_nobody_else_is_preempted(policy):
    partitions = [{"name": "low", "grace_s": 600}, TIERS[1]]
    cluster = slow_to_stop(tiered(nodes(2, 4), partitions, policy))
    victim, _ = (
        cluster.submit(tasks=3, time_limit_s=DAY),
        cluster.submit(cpus_per_task=4, time_limit_s=DAY),
    )
    high = cluster.submit(cpus_per_task=4, time_limit_s=HOUR, **HIGH)
    late = cluster.submit(time_limit_s=HOUR)
    cluster.advance(300)
    cluster.tick(), cluster.restart()
    found = cluster.why(high)
    assert (found.obstacles, found.expected_start_us) == (["it preempts job 1"], at(600))
    assert cluster.outlook().expected_starts()[high] == at(600)
    cluster.advance(400)
    assert (cluster.start_of(high), cluster.run_of(victim).signal) == (600, 9)
    assert (victims(cluster), cluster.state_of(late)) == ([victim], "PENDING")


def test_several_preemptors_have_their_grace_times_at_once():
    cluster = slow_to_stop(tiered(grace_s=600))
    cluster.submit(array="0-3")
    high = cluster.submit(array="0-2", **HIGH)
    cluster.tick()
    assert len(victims(cluster)) == 3
    cluster.advance(600)
    assert cluster.state_of(high) == "RUNNING"


def test_any_exit_during_the_grace_time_is_a_preemption():
    cluster = slow_to_stop(tiered(grace_s=600, mode="cancel"))
    low, high = cluster.submit(tasks=4, runs_for=100), cluster.submit(**HIGH)
    cluster.advance(200)
    assert (cluster.state_of(low), cluster.start_of(high)) == ("PREEMPTED", 100)


def test_a_victim_that_is_cancelled_is_not_requeued():
    cluster = slow_to_stop(tiered(grace_s=600))
    low, _ = cluster.submit(tasks=4), cluster.submit(**HIGH)
    cluster.cancel(low), cluster.finish(low)
    assert cluster.state_of(low) == "CANCELLED"


def test_a_preemptor_waits_for_its_victims_epilog():
    cluster = tiered(nodes(2), config={"scripts": {"epilog": "true"}})
    cluster.submit(array="0-1")
    high = cluster.submit(**HIGH)
    cluster.tick()
    assert (len(victims(cluster)), cluster.state_of(high)) == (1, "PENDING")
    cluster.agents["n2"].end_epilogs(), cluster.settle()
    assert cluster.state_of(high) == "RUNNING"


def test_a_jobs_first_minutes_are_exempt():
    cluster = tiered(exempt_s=30 * MINUTE)
    cluster.submit(tasks=4)
    high = cluster.submit(**HIGH)
    cluster.advance(HOUR)
    assert cluster.start_of(high) == 30 * MINUTE


def test_nobody_is_preempted_for_a_job_that_could_not_start_anyway():
    limits = [{"name": "none", "users": ["bob"], "jobs": 0}]
    outage = {"start": "2027-03-01 01:05", "end": "2027-03-01 02:00"}
    cluster = tiered(grace_s=600, config={"limits": limits, "outages": [outage]})
    cluster.submit(tasks=4, time_limit_s=HOUR)
    cluster.submit("bob", time_limit_s=60, **HIGH), cluster.submit(time_limit_s=HOUR, **HIGH)
    assert victims(cluster) == []


def test_a_slot_does_not_wait_for_jobs_that_can_be_preempted():
    cluster = tiered(nodes(2))
    cluster.submit(time_limit_s=HOUR, **HIGH), cluster.submit(time_limit_s=9 * DAY)
    wide = cluster.submit(min_nodes=2, time_limit_s=HOUR, **HIGH)
    long, short = (cluster.submit(time_limit_s=limit_s, **HIGH) for limit_s in (2 * HOUR, 600))
    assert cluster.why(wide).expected_start_us == at(HOUR)
    cluster.advance(3 * HOUR)
    assert [cluster.start_of(job) for job in (short, wide, long)] == [0, HOUR, 2 * HOUR]


def by_qos(*qos, **preemption):
    return Cluster({"n1": 1}, qos=list(qos), preemption={"by": "qos"} | preemption)


@policies
def test_a_qos_preempts_those_that_it_lists_whatever_their_priority(policy):
    qos = [
        {"name": "spot", "priority": 9, "preempt_mode": "requeue"},
        {"name": "urgent", "preempts": ["spot"]},
        {"name": "other"},
    ]
    cluster = Cluster(
        {"n1": 1}, qos=qos, preemption={"by": "qos", "mode": "off"}, scheduler={"policy": policy}
    )
    spot, _ = cluster.submit(), cluster.submit(qos=["other"])
    assert victims(cluster) == []
    urgent = cluster.submit(qos=["urgent"])
    assert (victims(cluster), running(cluster)) == ([spot], [urgent])


def test_within_a_qos_only_a_higher_priority_preempts():
    cluster = by_qos({"name": "q", "preempts": ["q"]})
    meek, _ = cluster.submit(nice=10), cluster.submit(nice=10)
    cluster.advance(3 * DAY), cluster.tick()
    assert victims(cluster) == []
    eager = cluster.submit()
    assert (victims(cluster), running(cluster)) == ([meek], [eager])


def test_a_higher_priority_can_be_demanded_too():
    cluster = by_qos({"name": "a"}, {"name": "b", "preempts": ["a"]}, needs_higher_priority=True)
    first = cluster.submit(nice=10)
    cluster.submit(qos=["b"], nice=20)
    assert victims(cluster) == []
    cluster.submit(qos=["b"])
    assert victims(cluster) == [first]


def test_a_circle_of_qos_is_refused():
    qos = [{"name": "a", "preempts": ["b"]}, {"name": "b", "preempts": ["a"]}]
    assert "circle" in Cluster().config_error(qos=qos, preemption={"by": "qos"}).error
    assert 'needs by = "qos"' in Cluster().config_error(qos=qos).error


def test_an_expedited_job_is_not_preempted():
    cluster = tiered()
    low = cluster.submit(tasks=4)
    cluster.requeue(low, expedite=True)
    cluster.submit(**HIGH)
    assert running(cluster) == [low]


def test_a_suspended_job_keeps_its_memory_and_licences_and_its_clock_stops():
    limits = [{"name": "one", "partitions": ["low"], "jobs": 1}]
    config = {"licenses": {"matlab": 1}, "limits": limits}
    cluster = tiered({"n1": Hardware(4, 4096)}, mode="suspend", config=config)
    low = cluster.submit(tasks=4, memory_per_node_mib=3000, licenses="matlab", time_limit_s=HOUR)
    for demand in ({"memory_per_node_mib": 2000}, {"licenses": "matlab"}):
        cluster.cancel(cluster.submit(**demand, **HIGH))
    assert victims(cluster) == []
    cluster.advance(10 * MINUTE)
    cluster.submit(tasks=2, time_limit_s=2 * HOUR, **HIGH)
    after = cluster.submit(time_limit_s=60)
    assert cluster.why(after).expected_start_us == at(3 * HOUR)
    assert cluster.ask(rq.StartStep(str(low), "step"), "alice").busy
    cluster.advance(4 * HOUR)
    assert (cluster.state_of(low), cluster.run_of(low).ended_us) == ("TIMEOUT", at(3 * HOUR))
    assert cluster.state.usage["/alice"].recent[1] == (HOUR, HOUR)


def test_a_suspended_jobs_other_cpus_go_only_to_preemptors():
    cluster = tiered(mode="suspend")
    low, first = cluster.submit(tasks=4), cluster.submit(**HIGH)
    cluster.submit()
    second = cluster.submit(**HIGH)
    assert (running(cluster), victims(cluster)) == ([first, second], [low])
    cluster.finish(first)
    assert running(cluster) == [second]
    cluster.finish(second)
    assert running(cluster) == [low]


def test_a_suspended_job_can_be_cancelled_and_outlasts_a_restart_and_a_change_of_rules():
    cluster = tiered(mode="suspend")
    one, two, high = (
        cluster.submit(tasks=2),
        cluster.submit(tasks=2),
        cluster.submit(tasks=4, **HIGH),
    )
    cluster.cancel(one)
    cluster.restart(), cluster.configure(partitions=TIERS)
    assert (cluster.state_of(one), running(cluster)) == ("CANCELLED", [high])
    cluster.finish(high)
    assert running(cluster) == [two]


def test_an_order_to_pause_that_was_lost_is_repeated():
    cluster = tiered(mode="suspend")
    cluster.submit(tasks=4)
    cluster.agents["n1"].loses_orders = True
    high = cluster.submit(**HIGH)
    cluster.agents["n1"].loses_orders = False
    cluster.disconnect("n1"), cluster.connect("n1")
    assert running(cluster) == [high]


def test_a_job_that_was_delayed_into_dedicated_time_stands_aside():
    window = {"start": "2027-03-01 02:00", "end": "2027-03-01 03:00"}
    partitions = [*TIERS, {"name": "ded", "role": "dedicated"}]
    cluster = tiered(None, partitions, mode="suspend", config={"dedicated_times": [window]})
    low = cluster.submit(tasks=4, time_limit_s=90 * MINUTE)
    cluster.submit(time_limit_s=HOUR, **HIGH)
    dedicated = cluster.submit(tasks=4, partitions=["ded"], time_limit_s=600)
    cluster.advance_to(2 * HOUR + 1)
    assert running(cluster) == [dedicated]
    cluster.advance(DAY)
    assert cluster.run_of(low).ended_us == at(3.5 * HOUR)


def test_a_dry_run_tells_of_preemptions_and_makes_none():
    cluster = tiered()
    low = cluster.submit(tasks=4)
    with cluster.together():
        high = cluster.submit(**HIGH)
        outlook = cluster.outlook()
        assert outlook.dry_run() == []
        assert [(each.job_id, each.for_job) for each in outlook.preempted] == [(low, high)]
        assert victims(cluster) == []


def gang(machines, depth=4, **config):
    return Cluster(
        machines, partitions=[{"name": "low", "oversubscribe": depth}, TIERS[1]], **config
    )


def slices(cluster, count):
    found = []
    for _ in range(count):
        cluster.advance(30)
        found.append(running(cluster))
    return found


@policies
def test_the_slices_alternate(policy):
    cluster = gang(nodes(2), scheduler={"policy": policy})
    cluster.submit(min_nodes=2), cluster.submit(), cluster.submit()
    assert [cluster.nodes_of(job) for job in (2, 3)] == [["n1"], ["n2"]]
    assert (running(cluster), cluster.state_of(2)) == ([1], "SUSPENDED")
    assert slices(cluster, 3) == [[2, 3], [1], [2, 3]]
    kinds = [type(event) for event in cluster.events[-3:]]
    assert kinds == [ev.JobSuspended, ev.JobResumed, ev.JobResumed]


def test_a_job_that_began_in_mid_slice_keeps_its_place_once():
    cluster = gang(nodes(1))
    cluster.advance(10)
    cluster.submit(), cluster.submit(), cluster.submit()
    assert slices(cluster, 5) == [[1], [2], [3], [1], [2]]


def test_only_so_many_share_a_cpu_and_their_memory_must_fit_together():
    cluster = gang({"n1": Hardware(1, 1000)}, depth=2)
    cluster.submit(memory_per_node_mib=600, time_limit_s=HOUR)
    large = cluster.submit(memory_per_node_mib=600)
    assert cluster.state_of(large) == "PENDING"
    cluster.cancel(large)
    assert cluster.states_of(cluster.submit(array="0-1")) == ["SUSPENDED", "PENDING"]


def test_suspended_time_is_not_run_time_and_an_end_gives_the_turn_at_once():
    cluster = gang(nodes(1))
    first, second = (cluster.submit(time_limit_s=100) for _ in range(2))
    cluster.advance(HOUR)
    assert [cluster.run_of(job).ended_us for job in (first, second)] == [at(190), at(200)]


def test_jobs_that_overlap_nothing_are_never_stopped():
    cluster = gang(nodes(2))
    cluster.submit(array="0-1")
    cluster.advance(HOUR)
    assert victims(cluster) == []


def test_partitions_never_alternate_and_a_higher_tier_suspends_the_whole_gang():
    cluster = gang(nodes(1), preemption={"by": "tier", "mode": "suspend"})
    cluster.submit(), cluster.submit()
    high = cluster.submit(**HIGH)
    assert cluster.state_of(cluster.submit()) == "PENDING"
    assert slices(cluster, 3) == [[high]] * 3
    cluster.finish(high)
    assert {job for (job,) in slices(cluster, 4)} == {1, 2, 4}


def test_sharing_does_not_starve_a_job_that_waits_for_the_node():
    cluster = gang(nodes(1))
    cluster.submit(time_limit_s=600)
    high = cluster.submit(**HIGH)
    assert cluster.state_of(cluster.submit(time_limit_s=600)) == "PENDING"
    cluster.advance(600)
    assert running(cluster) == [high]


def test_the_turns_go_on_after_a_restart_and_after_slicing_is_switched_off():
    cluster = gang(nodes(1))
    cluster.submit(), cluster.submit(), cluster.submit()
    assert slices(cluster, 1) == [[2]]
    cluster.restart()
    cluster.configure(partitions=[{"name": "low"}], scheduler={"time_slice_s": 30})
    assert {job for (job,) in slices(cluster, 3)} == {1, 2, 3}
