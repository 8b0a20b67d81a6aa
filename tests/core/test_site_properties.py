"""With every site rule switched on at once, and changed on the way. ROTA_TEST_SEEDS tries more.

An auditor that shares no code with the scheduler reads the log: no cap is exceeded, no job is in a
forbidden window, no CPU runs two jobs, and in the end nothing is left held.
"""

import os
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rota.engine.outlook.dump import dump_jobs
from rota.engine.syntax import hostlist
from rota.events import types as ev
from rota.events.model import MINUTE_US, SECOND_US, Hardware
from rota.projections.fold import fold
from rota.projections.state import State
from tests.core.harness import BEGINNING_US, DAY, HOUR, MINUTE, at
from tests.core.invariants import check_running_cpus
from tests.core.test_properties import check_that_all_ended_in_order, policies
from tests.core.workloads import USERS, Workload

SEEDS = int(os.environ.get("ROTA_TEST_SEEDS", "2"))
seeds = pytest.mark.parametrize("seed", range(SEEDS))

ZONE = ZoneInfo("America/Halifax")  # A cluster begins on Sunday at 20:00 there.
GROUPS = {"pair": ["alice", "bob"], "everyone": ["pair", "carol"]}
MEMBERS = {"pair": ["alice", "bob"], "everyone": USERS}


class SiteWorkload(Workload):
    def __init__(self, seed, policy):
        self.sets = self.windows = None
        super().__init__(seed, policy, nodes=(6, 9))
        self.cluster.advance(3 * HOUR)

    def _hardware(self):
        return Hardware(
            self.rng.choice([4, 4, 8]), 8192, self.rng.choice(["", "2", "a100:1,v100:2"])
        )

    def _limit(self, number):
        rng = self.rng
        selectors = {
            "user": [["all"], ["pair"], ["everyone", "~bob"]],
            "partition": [["all"], ["main", "side"], ["~main"]],
            "project": [["all"], ["x"]],
            "host": [["all"], [self._some_nodes()]],
        }
        limit = {
            rng.choice([f"{name}s", f"per_{name}"]): rng.choice(selectors[name])
            for name in rng.sample(sorted(selectors), rng.randint(1, 3))
        }
        caps = {
            "jobs": [1, 2, 5],
            "cpus": [4, 7, 12, "50%"],
            "memory_mib": [6000, "75%"],
            "gpus": [1, 2, "50%"],
            "resources": [{"gpu:a100": 1}, {"gpu:v100": 1}],
        }
        return (
            limit
            | {"name": f"l{number}"}
            | {n: rng.choice(caps[n]) for n in rng.sample(sorted(caps), 2)}
        )

    def _window(self):
        start = datetime.fromtimestamp(
            BEGINNING_US // SECOND_US + self.rng.randint(200, 480) * MINUTE, ZONE
        )
        end = start + timedelta(minutes=self.rng.randint(10, 70))
        nodes = self.rng.choice(["ALL", self._some_nodes()])
        return {"start": f"{start:%F %R}", "end": f"{end:%F %R}", "nodes": nodes}

    def _wiring(self):
        halves = ",".join(self.names[::2]), ",".join(self.names[1::2])
        groups = [{"name": f"g{at}", "nodes": nodes} for at, nodes in enumerate(halves)]
        top = [{"name": "top", "switches": "g[0-1]"}] * self.chance(0.7)
        return self.rng.choice(
            [
                {"topology": {"plugin": "tree", "rank_nodes": True}, "switches": groups + top},
                {"topology": {"plugin": "block", "block_sizes": [2, 4]}, "blocks": groups},
                {"topology": {"plugin": "flat"}},
            ]
        )

    def _config(self):
        rng, config = self.rng, super()._config()
        if self.windows is None:  # A window that is added later may catch jobs that already run.
            self.windows = {
                key: [self._window(), self._window()] for key in ("dedicated_times", "outages")
            }
            self.sets = self.chance(0.4)
        by, modes = rng.choice(["tier", "qos"]), ["cancel", "requeue", "suspend", "suspend"]
        config["nodes"] = [*config["nodes"][:3], {"names": self._some_nodes(), "weight": 2}]
        config["scheduler"] |= {
            "time_slice_s": 5 * MINUTE,
            "restart_action": rng.choice(["resubmit", "none"]),
        }
        config["priority"] |= {
            "order": rng.choice(["multifactor", "prime_time", "usage"]),
            "starving_after_s": 30 * MINUTE,
        }
        config["partitions"] = [
            {"name": "main", "oversubscribe": rng.randint(1, 3), "preempt_mode": rng.choice(modes)},
            {
                "name": "side",
                "nodes": self._some_nodes(),
                "tier": 2,
                "oversubscribe": rng.randint(1, 2),
            },
            {"name": "top", "tier": 3, "role": "external", "cpu_set": "0-1" * self.sets},
            {"name": "route", "role": "routing"},
            {"name": "vip", "role": "special", "users": ["alice"]},
            {"name": "ded", "role": "dedicated"},
        ]
        config["qos"][1]["preempts"] = rng.choice([["normal"], ["normal", "high"]]) * (by == "qos")
        return (
            config
            | self.windows
            | self._wiring()
            | {
                "groups": GROUPS,
                "limits": [self._limit(number) for number in range(3)],
                "preemption": {
                    "by": by,
                    "mode": rng.choice(modes),
                    "grace_s": rng.choice([0, 120]),
                    "exempt_s": rng.choice([0, 0, 200]),
                    "youngest_first": self.chance(0.3),
                },
                "calendar": {
                    "time_zone": ZONE.key,
                    "prime_time": "00:00-03:00",
                    "max_prime_s": 20 * MINUTE,
                    "prime_drain": self.chance(0.3),
                    "early_release_s": 2 * HOUR,
                    "early_release_idle_s": MINUTE,
                },
            }
        )

    def options(self):
        rng, options = self.rng, super().options()
        partition = rng.choices(["main", "side", "top", "route", "vip", "ded"], [8, 3, 2, 3, 1, 1])
        options |= {"partitions": partition, "account": rng.choice("xy")}
        options["time_limit_s"] = options["time_limit_s"] or 15 * MINUTE
        if self.chance(0.3):
            options["qos"] = ["high"]
        if "min_nodes" in options:
            options |= rng.choice([{}, {"switches": 1}, {"min_nodes": 4, "segment": 2}])
        return options

    def drain(self):
        """What the rules hold back for good is let go by lifting them."""
        self.cluster.advance(DAY)
        plain = super()._config()
        plain["partitions"] += [{"name": name} for name in ("top", "route", "vip", "ded")]
        self.cluster.configure(**plain | {"nodes": plain["nodes"][:3]})
        super().drain()


def selects(words, name):
    def names(chosen):
        return {each for word in chosen for each in MEMBERS.get(word) or hostlist.expand(word, "")}

    included = [word for word in words if word[0] != "~"]
    is_included = not included or "all" in included or name in names(included)
    return is_included and name not in names(word[1:] for word in words if word[0] == "~")


class Auditor:
    def __init__(self):
        self.state = State()
        self.seen = Counter()

    @property
    def config(self):
        return self.state.cluster.config

    def read(self, events):
        for event, following in zip(events, [*events[1:], None], strict=True):
            run = fold(self.state, event)
            self.seen[getattr(event, "cause", type(event).__name__)] += 1
            if isinstance(event, ev.JobAllocated):
                (
                    self.check_caps(run),
                    self.check_hours(run),
                    self.check_topology(run),
                    self.check_cores(run),
                )
            elif isinstance(event, ev.JobPreempted):
                self.check_right_to_preempt(run, self.state.jobs[event.for_job])
            if following and following.time_us > event.time_us:
                self.check_spell(event.time_us, following.time_us)
        return self

    def counters(self, limit, run):
        job = self.state.jobs[run.job_id]
        for share in run.shares:
            values = {
                "user": job.user,
                "project": job.spec.account,
                "partition": run.partition,
                "host": share.node,
            }
            each = {name: getattr(limit, f"per_{name}") for name in values}
            if all(
                selects(each[n] or getattr(limit, f"{n}s"), value) for n, value in values.items()
            ):
                yield tuple(value for name, value in values.items() if each[name]), share

    def check_caps(self, new):
        for limit in self.config.limits:
            caps = {
                "cpus": limit.cpus,
                "memory_mib": limit.memory_mib,
                "gpu": limit.gpus,
            } | limit.resources
            held = [
                (key, run, share)
                for run in self.state.runs.values()
                for key, share in self.counters(limit, run)
            ]
            for key, own in self.counters(limit, new):
                jobs = {run.task_id for other, run, _ in held if other == key}
                assert len(jobs) <= (limit.jobs or len(jobs)), limit
                for name, cap in caps.items():
                    if cap is not None and own.resources.get(name):
                        used = sum(
                            share.resources.get(name, 0) for other, _, share in held if other == key
                        )
                        assert used <= self.most(limit, name, cap, own.node), limit

    def most(self, limit, name, cap, host):
        if isinstance(cap, int):
            return cap
        total = 0
        for node in self.state.nodes.values():
            if node.name == host if limit.per_host else selects(limit.hosts, node.name):
                gpus = sum(int(each[-1]) for each in node.hardware.gpus.split(",") if each)
                total += gpus if name == "gpu" else getattr(node.hardware, name)
        return total * int(cap[:-1]) // 100

    def windows_on(self, node, windows):
        for window in windows:
            if window.nodes == "ALL" or node in window.nodes.split(","):
                times = (
                    datetime.fromisoformat(text).replace(tzinfo=ZONE)
                    for text in (window.start, window.end)
                )
                yield [int(time.timestamp()) * SECOND_US for time in times]

    def check_windows(self, run, first_us, last_us):
        config, is_dedicated = self.config, run.partition == "ded"
        for share in run.shares:
            closed = config.outages + config.dedicated_times * (not is_dedicated)
            for start_us, end_us in self.windows_on(share.node, closed):
                assert last_us < start_us or first_us >= end_us, run
            if is_dedicated and config.dedicated_times:
                covered_us = first_us
                for start_us, end_us in sorted(self.windows_on(share.node, config.dedicated_times)):
                    covered_us = max(covered_us, end_us) if start_us <= covered_us else covered_us
                assert last_us < covered_us, run

    def check_hours(self, run):
        if not self.config.calendar.prime_time:
            return
        end_us = run.allocated_us + run.time_limit_s * SECOND_US
        self.check_windows(run, run.allocated_us, end_us)
        is_released = run.allocated_us < self.state.cluster.released_until_us.get(run.partition, 0)
        if run.partition not in ("vip", "ded") and not is_released:
            seconds = range(run.allocated_us // SECOND_US, end_us // SECOND_US)
            moments = (datetime.fromtimestamp(second, ZONE) for second in seconds[::60])
            assert sum(each.hour < 3 and each.weekday() < 5 for each in moments) <= 20, run

    def check_topology(self, run):
        config, nodes = self.config, {share.node for share in run.shares}
        parts = [
            len(nodes & set(each.nodes.split(","))) for each in config.blocks + config.switches[:2]
        ]
        demand = self.state.jobs[run.job_id].spec.demand
        if len(config.switches) == 2 or (config.blocks and len(nodes) <= 2 and not demand.tasks):
            assert len(nodes) in parts
        if config.blocks and demand.segment and len(nodes) == 4:
            assert all(count % 2 == 0 for count in parts)
        waited_us = run.allocated_us - self.state.jobs[run.job_id].eligible_us
        if config.switches and demand.switches and waited_us < 5 * MINUTE_US:
            assert len(nodes) in parts

    def check_cores(self, run):
        if any(each.cpu_set for each in self.config.partitions) and run.partition != "ded":
            for share in run.shares:
                assert len(share.cores) >= share.resources["cpus"]
                assert all((core < 2) == (run.partition == "top") for core in share.cores)

    def check_right_to_preempt(self, victim, job):
        config = self.config
        tiers = {each.name: each.tier for each in config.partitions} | {"route": 2}
        if config.preemption.by == "tier":
            assert tiers[job.spec.partitions[0]] > tiers[victim.partition]
        else:
            assert "high" in job.spec.qos
            assert victim.qos in config.qos[1].preempts
        assert self.state.time_us >= victim.allocated_us + config.preemption.exempt_s * SECOND_US

    def check_spell(self, first_us, stop_us):
        """Nothing changes during it. A node that is away cannot be told to pause."""
        check_running_cpus(self.state)
        for run in self.state.runs.values():
            is_heard = all(self.state.nodes[s.node].away_since_us is None for s in run.shares)
            if (
                run.state == "RUNNING"
                and is_heard
                and run.started_us == run.allocated_us + run.suspended_before_start_us
            ):
                self.check_windows(run, first_us, stop_us - 1)


def check_that_nothing_is_left(cluster):
    check_that_all_ended_in_order(cluster)
    indexes = cluster.core.scheduler.indexes
    assert indexes.capacity.free == indexes.site.capacity
    assert not any(node.used for node in cluster.state.nodes.values())
    assert not any(agent.running or agent.paused for agent in cluster.agents.values())


@seeds
@policies
def test_no_cap_is_exceeded_no_job_is_in_a_forbidden_window_and_nothing_leaks(policy, seed):
    workload = SiteWorkload(seed, policy)
    cluster = workload.cluster
    for _ in range(5):
        assert workload.run(30).errors == []
        cluster.tick()
        assert not cluster.core.sanity.failure
        if workload.chance(0.3):
            cluster.restart()
    workload.drain()
    Auditor().read(cluster.events)
    check_that_nothing_is_left(cluster)


@seeds
@policies
def test_the_same_holds_when_passes_pause(policy, seed):
    workload = SiteWorkload(seed, policy)
    cluster = workload.cluster
    workload.run_with_pauses(100)
    workload.drain()
    auditor = Auditor()
    auditor.check_spell = lambda *_: check_running_cpus(auditor.state)  # Timers are missed here.
    auditor.read(cluster.events)
    check_that_nothing_is_left(cluster)


@seeds
@policies
def test_every_job_that_waits_is_told_why(policy, seed):
    workload = SiteWorkload(seed, policy)
    for _ in range(2):
        cluster = workload.run(35)
        cluster.tick()
        pending = [job.id for job in cluster.state.jobs.values() if job.pending]
        for job_id in workload.rng.sample(pending, min(8, len(pending))):
            assert cluster.why(job_id).obstacles, job_id
        assert all(
            start_us >= cluster.now_us for start_us in cluster.outlook().expected_starts().values()
        )
        assert dump_jobs(cluster.core.scheduler, cluster.now_us, "").count("\n") >= 12 + len(
            pending
        )


@pytest.mark.parametrize("seed", range(4 * SEEDS))
def test_backfill_keeps_its_forecast_under_limits_topology_and_the_calendar(seed):
    workload = SiteWorkload(seed, "backfill")
    cluster, rng = workload.cluster, workload.rng
    config = workload._config()
    cluster.configure(
        **{key: config[key] for key in config.keys() - {"preemption", "scheduler", "qos"}}
        | {
            "priority": {"age": 0, "fair_share": 0},
            "partitions": [{"name": "main"}, {"name": "side"}],
            "calendar": config["calendar"] | {"prime_drain": False, "early_release_s": 0},
        }
    )
    with cluster.together():
        for _ in range(25):
            demand = {"min_nodes": rng.choice([1, 1, 2, 3]), "cpus_per_task": rng.randint(1, 4)}
            limit_s = rng.randint(5, 50) * MINUTE
            cluster.ask_to_submit(rng.choice(USERS), time_limit_s=limit_s, account="x", **demand)
    forecast = cluster.outlook().expected_starts()
    cluster.advance(3 * DAY)
    starts_us = {each.job_id: each.time_us for each in cluster.events_of(ev.JobAllocated)}
    assert forecast.keys() == {job for job, at_us in starts_us.items() if at_us > at(3 * HOUR)}
    assert all(starts_us[job] <= at_us for job, at_us in forecast.items())
    assert sum(starts_us[job] == at_us for job, at_us in forecast.items()) >= len(forecast) / 2


def test_the_workload_meets_every_kind_of_decision():
    seen = Counter()
    for seed in range(6):
        seen += Auditor().read(SiteWorkload(seed, "backfill").run(150).events).seen
    assert seen.keys() >= {
        "JobPreempted",
        "preemption",
        "time_slice",
        "calendar",
        "JobResumed",
        "PrimeTimeReleased",
    }
