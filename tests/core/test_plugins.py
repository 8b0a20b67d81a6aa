"""Policies and plugins from outside: their hooks, their faults, and their proposals."""

import sys
from typing import ClassVar

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from rota.engine.policies import Plugin
from rota.engine.policies.fifo import Fifo
from rota.engine.scheduler.cycle import Start
from rota.engine.scheduler.placement import Part
from rota.engine.scheduler.plugins import HOOKS, PLUGIN_GROUP, POLICY_GROUP
from rota.events import requests as rq
from rota.events import types as ev
from rota.events.config import Config
from tests.core.harness import DAY, HOUR, Cluster

OWN = {"policy": "own"}


def with_policy(policy, machines=None, **config):
    return Cluster(machines, {"own": policy}, scheduler=OWN, **config)


def with_plugins(policy="backfill", machines=None, **plugins):
    return Cluster(machines, plugins, scheduler={"policy": policy, "plugins": list(plugins)})


def reconfigure(cluster, **config):
    return cluster.ask(rq.Reconfigure(msgspec.convert(config, Config)))


class Recorder(Fifo):
    def __init__(self):
        self.calls = []

    def reconfigure(self, config, settings):
        self.calls.append("reconfigure")

    def initial_priority(self, job):
        self.calls.append(f"priority {job.id}")
        return 0

    def job_pending(self, job):
        self.calls.append(f"pending {job.id}")

    def job_requeued(self, job, reason):
        self.calls.append(f"requeued {job.id} {reason}")

    def allocation_made(self, job, run):
        self.calls.append(f"made {job.id}")

    def allocation_freed(self, job, run):
        self.calls.append(f"freed {job.id} {run.state}")

    def partition_changed(self, name, partition):
        self.calls.append(f"partition {name} {partition and partition.tier}")


def heard(cluster):
    policy = cluster.core.scheduler.plugins.policy
    calls, policy.calls = policy.calls, []
    return calls


def test_a_policy_hears_of_each_step_in_a_jobs_life():
    cluster = with_policy(Recorder)
    job = cluster.submit(hold=True)
    assert heard(cluster) == ["reconfigure"]
    cluster.release(job)
    queued_and_started = ["priority 1", "pending 1", "made 1"]
    assert heard(cluster) == queued_and_started
    cluster.requeue(job)
    assert heard(cluster) == ["freed 1 REQUEUED", "requeued 1 REQUEUED", *queued_and_started]
    cluster.agents["n1"].reboot()
    cluster.connect("n1")
    assert heard(cluster) == ["freed 1 NODE_FAIL", "requeued 1 NODE_FAIL", *queued_and_started]
    cluster.finish(job)
    assert heard(cluster) == ["freed 1 COMPLETED"]
    cluster.requeue(job)
    assert heard(cluster) == ["requeued 1 REQUEUED", *queued_and_started]


def test_a_policy_that_stays_hears_which_partitions_changed():
    cluster = with_policy(Recorder, partitions=[{"name": name} for name in "abc"])
    cluster.submit()
    heard(cluster)
    partitions = [{"name": "a"}, {"name": "b", "tier": 2}, {"name": "d"}]
    cluster.configure(scheduler=OWN, partitions=partitions)
    assert heard(cluster) == ["reconfigure", "partition b 2", "partition c None", "partition d 1"]


def test_a_policy_swapped_in_or_restarted_is_told_of_the_jobs_that_are_there():
    cluster = Cluster({"n1": 1}, {"own": Recorder})
    cluster.submit(), cluster.submit()
    cluster.configure(scheduler=OWN)
    assert heard(cluster) == ["reconfigure", "made 1", "priority 2", "pending 2"]
    cluster.restart()
    assert heard(cluster) == ["reconfigure", "made 1", "priority 2", "pending 2"]


def test_swapping_the_policy_takes_effect_at_once():
    cluster = Cluster(scheduler={"policy": "fifo"})
    for cpus in (3, 4, 1):
        cluster.submit(cpus_per_task=cpus, time_limit_s=HOUR)
    assert cluster.started == [1]
    cluster.configure(scheduler={"policy": "easy"})
    assert cluster.started == [1, 3]


def test_an_initial_priority_reorders_the_queue():
    class NewestFirst(Fifo):
        def initial_priority(self, job):
            return job.id

    cluster = with_policy(NewestFirst)
    with cluster.together():
        cluster.submit(), cluster.submit(), cluster.submit()
    assert cluster.started == [3, 2, 1]


class Tunable(Fifo):
    defaults: ClassVar = {"depth": 1, "ratio": 0.5, "on": False, "note": "", "users": []}

    def last_error(self):
        return "all is not well"


def test_settings_and_the_policys_own_error_are_reported():
    settings = {"depth": 2**62, "ratio": 1.0, "on": True, "note": "1", "users": ["alice"]}
    cluster = with_policy(Tunable, settings={"own": settings})
    cluster.restart()
    details = cluster.do(rq.Inspect()).details
    assert details == {"settings": settings, "errors": ["own: all is not well"], "warnings": []}
    stored = cluster.replayed.cluster.config.settings["own"]
    assert list(map(type, stored.values())) == list(map(type, settings.values()))


@pytest.mark.parametrize(
    ("name", "value"), [("depth", "deep"), ("depth", 2**63), ("ratio", float("nan")), ("width", 1)]
)
def test_a_bad_setting_is_refused(name, value):
    reply = reconfigure(with_policy(Tunable), scheduler=OWN, settings={"own": {name: value}})
    assert reply.field == f"settings.own.{name}"


@pytest.mark.parametrize(
    ("group", "hook"), [(group, hook) for group in HOOKS for hook in HOOKS[group]]
)
def test_an_incomplete_plugin_is_refused(group, hook):
    base, scheduler = {POLICY_GROUP: (Fifo, OWN), PLUGIN_GROUP: (Plugin, {"plugins": ["own"]})}[
        group
    ]
    cluster = Cluster(plugins={"own": type("Incomplete", (base,), {hook: None})})
    assert reconfigure(cluster, scheduler=scheduler).error == f"own is incomplete: it lacks {hook}"
    assert cluster.state_of(cluster.submit()) == "RUNNING"


def crash(*arguments):
    raise KeyError("oops")


def leave(*arguments):
    sys.exit("oops")


@pytest.mark.parametrize("fault", [crash, leave])
@pytest.mark.parametrize("hook", [each for each in HOOKS[POLICY_GROUP] if each != "reconfigure"])
def test_a_policy_that_raises_is_reported_and_the_cluster_goes_on(hook, fault):
    cluster = with_policy(type("Broken", (Fifo,), {hook: fault}))
    cluster.configure(scheduler=OWN, partitions=[{"name": "other"}])
    job = cluster.submit()
    cluster.requeue(job)
    cluster.finish(job)
    assert cluster.state_of(job) == "COMPLETED"
    (error,) = cluster.errors
    assert error.startswith(f"own: {hook}: ")
    assert "oops" in error
    assert __file__ in error


@pytest.mark.parametrize("fault", [crash, leave])
def test_a_policy_that_fails_to_load_is_refused_but_never_prevents_a_start_up(fault):
    cluster = with_policy(Fifo)
    cluster.plugins["own"] = fault
    cluster.restart()
    assert cluster.state_of(cluster.submit()) == "RUNNING"
    assert "failed to load" in cluster.errors[0]
    assert "failed to load" in reconfigure(cluster, scheduler=OWN).error
    cluster.plugins["own"] = Fifo
    cluster.configure(scheduler=OWN)
    assert cluster.errors == []


class Unprintable(Exception):
    def __str__(self):
        raise self


@pytest.mark.parametrize(
    "junk",
    [object(), 10**30, "\udc80", {1: 10**30, "x": "\udc80"}, {"x": Unprintable()}, np.arange(3)],
    ids=range(6),
)
@pytest.mark.parametrize("hook", ["initial_priority", "settings", "last_error"])
def test_junk_from_a_hook_does_no_harm(hook, junk):
    cluster = with_policy(type("Odd", (Fifo,), {hook: lambda *arguments: junk}))
    assert cluster.state_of(cluster.submit()) == "RUNNING"
    assert msgspec.msgpack.encode(cluster.do(rq.Inspect()))


class NotBob(Plugin):
    def elect(self, entry, cycle):
        return "not today" if entry.job.user == "bob" or entry.job.spec.name == "no" else None


class NotOnN1(Plugin):
    def prepare(self, entry, node, resources, cycle):
        return "too big for it" if node == "n1" and resources["cpus"] > 1 else None


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_stacked_plugins_hold_back_jobs_and_nodes(policy):
    cluster = with_plugins(policy, {"n1": 4, "n2": 4}, who=NotBob, where=NotOnN1)
    barred = [cluster.submit("bob", tasks=8), cluster.submit(name="no")]
    small, big = cluster.submit(), cluster.submit(cpus_per_task=2)
    assert (cluster.nodes_of(small), cluster.nodes_of(big)) == (["n1"], ["n2"])
    assert {cluster.state_of(job) for job in barred} == {"PENDING"}


@pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])
def test_a_barred_job_does_not_cost_its_twin_its_place_in_line(policy):
    cluster = with_plugins(policy, who=NotBob)
    cluster.submit(time_limit_s=HOUR)
    cluster.submit(name="no", cpus_per_task=4), cluster.submit(cpus_per_task=4)
    assert cluster.state_of(cluster.submit(time_limit_s=DAY)) == "PENDING"


@pytest.mark.parametrize("hook", ["elect", "prepare"])
def test_a_broken_plugin_holds_jobs_back_until_it_is_removed(hook):
    cluster = with_plugins(limits=type("Broken", (Plugin,), {hook: crash}))
    job = cluster.submit()
    assert cluster.state_of(job) == "PENDING"
    assert cluster.errors[0].startswith(f"limits: {hook}: KeyError")
    cluster.configure()
    assert cluster.state_of(job) == "RUNNING"


def test_a_plugin_that_is_gone_at_start_up_holds_jobs_back():
    cluster = with_plugins(limits=Plugin)
    del cluster.plugins["limits"]
    cluster.restart()
    assert cluster.state_of(cluster.submit()) == "PENDING"
    assert "no plugin 'limits'" in cluster.errors[0]


def first_part(start, **changes):
    return start._replace(parts=[start.parts[0]._replace(**changes), *start.parts[1:]])


def other_job(start, **changes):
    return start._replace(entry=start.entry._replace(job=replace(start.entry.job, **changes)))


# Nodes are numbered from 0: n1 and n2 are free, n3 is full, n4 away, n5 reserved, n6 in another
# partition, n7 without the feature, n8 refused by a plugin, and number 8 is the licence pool.
BAD_PROPOSALS = {
    **{f"node {n}": lambda start, n=n: first_part(start, node=n) for n in (*range(1, 10), -1)},
    "a vast node number": lambda start: first_part(start, node=2**40),
    "a node's name": lambda start: first_part(start, node="n1"),
    "no parts": lambda start: start._replace(parts=[]),
    "too few nodes": lambda start: start._replace(parts=start.parts[:1]),
    "parts of None": lambda start: start._replace(parts=None),
    "no units": lambda start: first_part(start, units=0),
    "too many units": lambda start: first_part(start, units=2),
    "units as a float": lambda start: first_part(start, units=1.0),
    "no resources": lambda start: first_part(start, vector=0),
    "extra resources": lambda start: first_part(start, vector=start.parts[0].vector * 2),
    "negative resources": lambda start: first_part(start, vector=-1),
    "no time limit": lambda start: start._replace(time_limit_s=None),
    "a longer limit": lambda start: start._replace(time_limit_s=start.time_limit_s + 1),
    "a shorter limit": lambda start: start._replace(time_limit_s=59),
    "a vast limit": lambda start: start._replace(time_limit_s=2**70),
    "a limit of NaN": lambda start: start._replace(time_limit_s=float("nan")),
    "a fractional limit": lambda start: start._replace(time_limit_s=60.5),
    "a running job": lambda start: other_job(start, id=1),
    "a forged job": lambda start: other_job(start, pending=(5, 6)),
    "no entry": lambda start: start._replace(entry=None),
    **{repr(junk): lambda start, junk=junk: junk for junk in (0, False, "", (), "start", 7)},
}


def cluster_of_obstacles(tamper):
    class Tamperer(Fifo):
        def run_pass(self, cycle):
            for start in super().run_pass(cycle):
                yield tamper(start) if start and start.entry.job.id == 2 else start

    class NotOnN8(Plugin):
        def prepare(self, entry, node, resources, cycle):
            return "no" if node == "n8" else None

    cluster = Cluster(
        {f"n{number}": 2 for number in range(1, 9)},
        {"own": Tamperer, "picky": NotOnN8},
        scheduler={"policy": "own", "plugins": ["picky"]},
        partitions=[{"name": "main", "nodes": "n[1-5,7-8]"}],
        nodes=[{"names": "n[1-6,8]", "features": ["x"]}],
        licenses={"matlab": 1},
    )
    cluster.submit(nodelist="n3", exclusive=True)
    cluster.disconnect("n4")
    cluster.reserve("r", "n5")
    cluster.submit(min_nodes=2, constraint="x", time_limit_s=400 * DAY, time_min_s=60)
    return cluster


@pytest.mark.parametrize("fault", BAD_PROPOSALS)
def test_a_bad_proposal_is_reported_and_the_job_starts_properly_instead(fault):
    cluster = cluster_of_obstacles(BAD_PROPOSALS[fault])
    (error,) = cluster.errors
    assert error.startswith("own: run_pass: ")
    honest = cluster_of_obstacles(lambda start: start)
    assert honest.errors == []
    assert cluster.events == honest.events


def test_numpy_integers_in_a_proposal_become_plain_ones():
    def with_numpy(start):
        parts = [Part(*map(np.int64, part)) for part in start.parts]
        return Start(start.entry, parts, np.int64(start.time_limit_s))

    cluster = cluster_of_obstacles(with_numpy)
    assert cluster.errors == []
    assert cluster.state_of(2) == "RUNNING"


@pytest.mark.parametrize(
    ("options", "config", "words"),
    [
        ({}, {}, "no task that is free"),
        ({"array": "0-1", "throttle": 1}, {}, "no task that is free"),
        ({"array": "0-1", "cpus_per_task": 3}, {}, "no room"),
        ({"array": "0-1", "licenses": "matlab"}, {"licenses": {"matlab": 1}}, "licences"),
        ({"array": "0-1"}, {"qos": [{"name": "q", "max_running_per_user": 1}]}, "QOS q"),
    ],
)
def test_a_proposal_that_was_good_once_is_not_good_twice(options, config, words):
    class Stutterer(Fifo):
        def run_pass(self, cycle):
            for start in super().run_pass(cycle):
                yield from (start, start)

    cluster = with_policy(Stutterer, **config)
    cluster.submit(**options)
    assert words in cluster.errors[0]
    assert len(cluster.events_of(ev.JobAllocated)) == 1
