"""Partitions, QOS and accounts, and what a reconfiguration does to jobs."""

import msgspec
import pytest

from rota.events import requests as rq
from rota.events.config import Config
from tests.core.harness import DAY, HOUR, Cluster


def test_defaults_are_written_into_the_job():
    cluster = Cluster(
        partitions=[{"name": "a"}, {"name": "b", "default": True, "default_time_s": HOUR}],
        qos=[{"name": "low"}, {"name": "high", "default": True}],
        accounts=[
            {"name": "guests", "users": ["all"], "qos": ["low"]},
            {"name": "lab", "users": ["alice"]},
        ],
    )
    specs = [cluster.state.jobs[cluster.submit(user)].spec for user in ("alice", "bob")]
    assert [(each.account, each.partitions, each.qos) for each in specs] == [
        ("lab", ("b",), ("high",)),
        ("guests", ("b",), ("low",)),
    ]
    assert cluster.run_of(1).time_limit_s == HOUR


@pytest.mark.parametrize(
    ("state", "accepts", "starts"),
    [("up", True, True), ("down", True, False), ("drain", False, True), ("inactive", False, False)],
)
def test_a_partitions_state_governs_submission_and_starting(state, accepts, starts):
    cluster = Cluster()
    job = cluster.submit(hold=True)
    cluster.configure(partitions=[{"name": "main", "state": state}])
    cluster.update(job, nice=1)
    cluster.release(job)
    assert (cluster.state_of(job) == "RUNNING") == starts
    assert cluster.submit() if accepts else "takes no new jobs" in cluster.refusal().error


@pytest.mark.parametrize(
    ("user", "options", "words"),
    [
        ("alice", {"time_limit_s": DAY + 1}, "partition main allows at most 1-00:00:00"),
        ("alice", {"time_limit_s": 0}, "allows at most"),
        ("alice", {"min_nodes": 3}, "at most 2 nodes"),
        ("alice", {"tasks": 3}, "could never run"),
        ("alice", {"qos": ["debug"], "time_limit_s": 61}, "QOS debug allows at most 00:01:00"),
        ("alice", {"qos": ["debug"], "min_nodes": 2}, "QOS debug allows at most 1 node"),
        ("alice", {"partitions": ["private"]}, "not open to user alice"),
        ("bob", {"partitions": ["private"]}, "not open to account arts"),
        ("bob", {"partitions": ["private"]}, "not open to QOS normal"),
        ("bob", {"qos": ["debug"]}, "account arts may not use QOS debug"),
        ("bob", {"account": "lab"}, "bob is not in account lab"),
        ("carol", {}, "carol is not in account"),
        ("alice", {"account": "lap"}, "did you mean lab?"),
        ("alice", {"partitions": ["mian"]}, "did you mean main?"),
        ("alice", {"directory": "here"}, "absolute"),
        ("alice", {"clusters": ["other"]}, "this is cluster test"),
    ],
)
def test_limits_and_access_lists_refuse_at_submission(user, options, words):
    cluster = Cluster(
        {"n1": 1, "n2": 1, "n3": 1},
        partitions=[
            {"name": "main", "max_time_s": DAY, "max_nodes": 2},
            {"name": "private", "users": ["bob"], "accounts": ["lab"], "qos": ["debug"]},
        ],
        qos=[{"name": "normal"}, {"name": "debug", "max_time_s": 60, "max_nodes": 1}],
        accounts=[
            {"name": "lab", "users": ["alice"]},
            {"name": "arts", "users": ["bob"], "qos": ["normal"]},
        ],
    )
    assert words in cluster.refusal(user, **options).error


def test_one_usable_partition_in_a_list_is_enough():
    cluster = Cluster(partitions=[{"name": "a", "max_time_s": 60}, {"name": "b"}])
    assert cluster.run_of(cluster.submit(partitions=["a", "b"], time_limit_s=61)).partition == "b"


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_user_at_their_limit_holds_nobody_else_up(policy):
    qos = [{"name": "normal", "max_running_per_user": 2}]
    cluster = Cluster(qos=qos, scheduler={"policy": policy})
    job = cluster.submit(array="0-2")
    assert cluster.state_of(cluster.submit("bob")) == "RUNNING"
    assert cluster.states_of(job) == ["RUNNING", "RUNNING", "PENDING"]
    cluster.finish(f"{job}_0")
    assert cluster.state_of(f"{job}_2") == "RUNNING"


RICH = {
    "partitions": [{"name": "main"}, {"name": "extra"}],
    "qos": [{"name": "normal"}, {"name": "extra"}],
    "licenses": {"matlab": 2},
    "nodes": [{"names": "n1", "cpus": 8, "gpus": 2, "features": ["x"], "resources": {"fpga": 2}}],
    "accounts": [{"name": "main", "users": ["all"]}, {"name": "extra", "users": ["alice"]}],
}
POOR = {"accounts": [{"name": "main", "users": ["all"]}]}


@pytest.mark.parametrize(
    "options",
    [
        {"partitions": ["extra"]},
        {"qos": ["extra"]},
        {"account": "extra"},
        {"licenses": "matlab"},
        {"constraint": "x"},
        {"gres": "fpga"},
        {"gpus": "1"},
        {"cpus_per_task": 5},
    ],
)
def test_a_stranded_job_is_named_kept_and_runs_once_it_can(options):
    options = {"account": "main"} | options
    cluster = Cluster(**RICH)
    running, stranded = cluster.submit(**options), cluster.submit(hold=True, **options)
    unaffected = cluster.submit(hold=True, account="main")
    assert cluster.configure(**POOR).warnings[0].startswith(f"job {stranded}: ")
    cluster.release(stranded)
    cluster.restart()
    cluster.advance(HOUR)
    cluster.finish(running)
    cluster.release(unaffected)
    assert [cluster.state_of(stranded), cluster.state_of(unaffected)] == ["PENDING", "RUNNING"]
    cluster.configure(**RICH)
    assert cluster.state_of(stranded) == "RUNNING"
    assert cluster.errors == []


def test_removing_partitions_names_their_running_jobs_in_order():
    names = ["a", "b", "c", "d"]
    cluster = Cluster(partitions=[{"name": name} for name in names])
    for name in names:
        cluster.submit(partitions=[name])
    assert [warning.split(" no longer")[0] for warning in cluster.configure().warnings] == [
        f"job {job}: partition {name}" for job, name in enumerate(names, 1)
    ]


def test_a_stranded_job_can_be_moved():
    cluster = Cluster()
    job = cluster.submit(hold=True)
    cluster.configure(partitions=[{"name": "other"}])
    cluster.release(job)
    cluster.update(job, partitions=["other"])
    assert cluster.run_of(job).partition == "other"


def test_a_node_shrunk_below_its_use_takes_nothing_until_there_is_room():
    cluster = Cluster()
    array = cluster.submit(array="0-3")
    cluster.configure(nodes=[{"names": "n1", "cpus": 2}])
    job = cluster.submit()
    cluster.finish(f"{array}_[0-1]")
    assert cluster.state_of(job) == "PENDING"
    cluster.finish(f"{array}_2")
    assert cluster.state_of(job) == "RUNNING"


def test_the_same_configuration_again_is_no_event():
    cluster = Cluster(**RICH)
    seq = cluster.state.seq
    assert cluster.configure(**RICH).seq == seq


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"partitions": [{"name": "a"}, {"name": "a"}]}, "partitions.1.name"),
        ({"qos": [{"name": name, "default": True} for name in "ab"]}, "qos.1.default"),
        ({"partitions": [{"name": "a", "nodes": "n[2-1]"}]}, "partitions.0.nodes"),
        ({"partitions": [{"name": "a", "qos": ["none"]}]}, "partitions.0.qos"),
        (
            {"partitions": [{"name": "a", "default_time_s": 2, "max_time_s": 1}]},
            "partitions.0.default_time_s",
        ),
        ({"accounts": [{"name": "a", "parent": "b"}]}, "accounts.0.parent"),
        ({"accounts": [{"name": "a", "parent": "a"}]}, "accounts.0.parent"),
        ({"nodes": [{"names": "n1", "gpus": "2,a100:1"}]}, "nodes.0.gpus"),
        ({"nodes": [{"names": "n1", "gpus": 10**9}]}, "nodes.0.gpus"),
        ({"nodes": [{"names": "n1", "resources": {"cpus": 1}}]}, "nodes.0.resources"),
        ({"scheduler": {"policy": "none"}}, "scheduler.policy"),
        ({"scheduler": {"plugins": ["none"]}}, "scheduler.plugins"),
        ({"settings": {"other": {}}}, "settings"),
        ({"settings": {"backfill": {"depth": 1}}}, "settings.backfill.depth"),
    ],
)
def test_a_bad_configuration_is_refused_and_the_last_good_one_stays(config, field):
    cluster = Cluster()
    reply = cluster.ask(rq.Reconfigure(msgspec.convert(config, Config)))
    assert reply.field == field
    assert cluster.state.cluster.config == Config()
