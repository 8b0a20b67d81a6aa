"""Schedules: cron's meaning, and what a tick does."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from rota.engine.controller.crontab import Crontab
from rota.engine.flows.ticks import tick
from rota.engine.syntax.crontab import Schedule, parse_schedule
from rota.events import requests as rq
from rota.events import types as ev
from tests.core.harness import HOUR, MINUTE, PAYLOAD, Cluster, at, job_spec, workflow_request

JOB = rq.Submit(job_spec(), PAYLOAD)
NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("text", "after", "wanted"),
    [
        ("0 0 * * 0", "2027-03-01", ["03-07 00:00 EST"]),
        ("0 0 * * 7", "2027-03-01", ["03-07 00:00 EST"]),
        ("0 0 * * 1-5", "2027-03-04", ["03-05 00:00 EST", "03-08 00:00 EST"]),
        ("0 0 * * MON-fri/2", "2027-03-01", ["03-03 00:00 EST", "03-05 00:00 EST"]),
        ("0 0 * * sat-sun", "2027-03-01", ["03-06 00:00 EST", "03-07 00:00 EST"]),
        ("0 0 13 * fri", "2027-03-06", ["03-12 00:00 EST", "03-13 00:00 EST"]),
        ("0 0 */2 * fri", "2027-03-06", ["03-19 00:00 EDT"]),
        (" @Monthly ", "2027-03-06", ["04-01 00:00 EDT"]),
        ("30 2 * * *", "2027-03-14", ["03-14 03:00 EDT", "03-15 02:30 EDT"]),
        ("30 * * * *", "2027-03-14T01:00", ["03-14 01:30 EST", "03-14 03:30 EDT"]),
        ("30 1 * * *", "2027-11-07", ["11-07 01:30 EDT", "11-08 01:30 EST"]),
        ("30 * * * *", "2027-11-07T00:45", ["11-07 01:30 EDT", "11-07 01:30 EST"]),
    ],
)
def test_a_schedule_means_what_it_does_to_cron(text, after, wanted):
    zone, found = ZoneInfo(NEW_YORK), []
    at_us = int(datetime.fromisoformat(after).replace(tzinfo=zone).timestamp()) * 10**6
    for _ in wanted:
        at_us = parse_schedule(text, NEW_YORK).next_tick_us(at_us)
        found.append(f"{datetime.fromtimestamp(at_us / 1e6, zone):%m-%d %H:%M %Z}")
    assert found == wanted


@pytest.mark.parametrize(
    ("zone", "day"),
    [("America/Santiago", (4, 2)), ("Australia/Lord_Howe", (10, 1)), ("Europe/London", (10, 29))],
)
def test_a_starred_schedule_follows_the_wall_clock_minute_by_minute(zone, day):
    step, dice = timedelta(minutes=1), random.Random(zone)
    every, hours = dice.choice([7, 20]), {0, 1, 2, 23}
    minutes = [datetime(2027, *day, tzinfo=UTC) + n * step for n in range(4 * 24 * 60)]
    local = (each.astimezone(ZoneInfo(zone)) for each in minutes)
    ticks = [int(t.timestamp()) * 10**6 for t in local if t.minute % every == 0 and t.hour in hours]
    schedule = parse_schedule(f"*/{every} 0-2,23 * * *", zone)
    assert [schedule.next_tick_us(each) for each in ticks[:-1]] == ticks[1:]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"schedule": "* * * *"}, "five fields"),
        ({"schedule": "60 * * * *"}, "invalid minute"),
        ({"schedule": "*/0 * * * *"}, "invalid minute"),
        ({"schedule": "0 5-1 * * *"}, "must ascend"),
        ({"schedule": "0 0 30 feb *"}, "no day that exists"),
        ({"time_zone": "../../etc/passwd"}, "no time zone"),
        ({"time_zone": "Europe"}, "no time zone"),
        ({"work": rq.Submit(job_spec(begin_us=at(9)), PAYLOAD)}, "fixed times"),
        ({"work": workflow_request({"a": {"gpus": "9"}})}, "job a: "),
    ],
)
def test_a_bad_schedule_is_refused(fields, problem):
    request = rq.SetCron(**{"name": "c", "schedule": "@daily", "work": JOB} | fields)
    assert problem in Cluster().ask(request, "alice").error


def hourly(work=JOB, **rules):
    cluster = Cluster()
    cluster.do(rq.SetCron("c", "@hourly", work, **rules), "alice")
    return cluster


def fire(cluster, after):
    cluster.advance(after)
    entry = cluster.state.crons["alice"]["c"]
    tick(cluster.core, entry.cron, cluster.payloads[entry.cron.payload_id])
    cluster.settle()
    return entry


def test_a_tick_fires_once_across_restarts():
    cluster = hourly(overlap="allow")
    for after, runs in ((HOUR - 1, 0), (1, 1), (0, 1), (1, 1), (HOUR + MINUTE, 2)):
        fire(cluster, after)
        assert len(cluster.started) == runs
        cluster.restart()
    assert [each.tick_us for each in cluster.events_of(ev.CronTicked)] == [at(HOUR), at(2 * HOUR)]


@pytest.mark.parametrize("work", [JOB, workflow_request({"a": {}})])
@pytest.mark.parametrize(
    ("overlap", "wanted"),
    [("skip", ["RUNNING"]), ("allow", ["RUNNING"] * 2), ("replace", ["CANCELLED", "RUNNING"])],
)
def test_overlap(work, overlap, wanted):
    cluster = hourly(work, overlap=overlap)
    fire(cluster, HOUR)
    assert ("had not ended" in fire(cluster, HOUR).problem) == (overlap == "skip")
    assert [cluster.state_of(job) for job in cluster.started] == wanted


@pytest.mark.parametrize(("missed", "runs"), [("skip", 0), ("once", 1)])
def test_missed_ticks(missed, runs):
    cluster = hourly(missed=missed, overlap="allow")
    fire(cluster, 5.5 * HOUR)
    assert ("missed" in fire(cluster, 1).problem, len(cluster.started)) == (not runs, runs)


def test_a_pause_is_not_made_up_for_and_no_payload_is_left_behind():
    cluster = hourly(missed="once")
    cluster.do(rq.PauseCron("c"), "alice")
    fire(cluster, HOUR)
    cluster.do(rq.PauseCron("c", paused=False), "alice")
    assert fire(cluster, 1).last_tick_us is None
    cluster.do(rq.SetCron("c", "@daily", JOB), "alice")
    cluster.do(rq.RemoveCron("c"), "alice")
    assert cluster.payloads == {}


def test_apscheduler_fires_the_ticks(monkeypatch):
    """With a tick each second, since APScheduler reads the real clock."""
    cluster = hourly(overlap="allow")
    monkeypatch.setattr(Schedule, "next_tick_us", lambda _, us: (us // 10**6 + 1) * 10**6)
    log = SimpleNamespace(read_payloads=lambda ids: cluster.payloads)

    async def commit(action):
        cluster.advance(0.5)
        action()
        cluster.settle()

    async def run():
        task = asyncio.create_task(Crontab(cluster.core, log, commit).run())
        async with asyncio.timeout(10):
            while len(cluster.started) < 3:
                await asyncio.sleep(0.01)
        task.cancel()

    asyncio.run(run())
    assert [each.tick_us for each in cluster.events_of(ev.CronTicked)] == [at(1), at(2), at(3)]
