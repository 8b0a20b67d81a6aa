"""Prime time, holidays, dedicated time and outages. A cluster begins on Monday, 1 March 2027."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rota.engine.almanac import lacking_hours
from rota.engine.scheduler.hours.prime import PrimeTime
from rota.engine.syntax.calendar_files import parse_dedicated_times, parse_holidays
from rota.errors import RotaError
from rota.events import types as ev
from rota.events.config import Almanac, CalendarConfig, HolidayTable
from rota.events.model import MINUTE_US, SECOND_US
from tests.core.harness import BEGINNING_US, DAY, HOUR, MINUTE, Cluster, at

PRIME = {"prime_time": "08:00-17:00", "max_prime_s": HOUR}
TUESDAY, FRIDAY = DAY, 4 * DAY
WINDOW = {"start": "2027-03-01 16:00", "end": "2027-03-01 19:00"}
WITH_DEDICATED = [{"name": "main"}, {"name": "ded", "role": "dedicated"}]
policies = pytest.mark.parametrize("policy", ["fifo", "easy", "backfill", "responsive"])


def at_time(seconds, machines=None, **config):
    cluster = Cluster(machines, **config)
    cluster.advance(seconds)
    return cluster


def starts(cluster, limit_s, **options):
    return cluster.state_of(cluster.submit(time_limit_s=limit_s, **options)) == "RUNNING"


def local(text, zone):
    return (
        datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp() - BEGINNING_US / 1e6
    )


@pytest.mark.parametrize(
    ("now", "hours", "expected"),
    [
        (TUESDAY + 6 * HOUR, 3, True),
        (TUESDAY + 6 * HOUR + MINUTE, 3, False),
        (TUESDAY + 16.5 * HOUR, 20, False),
        (FRIDAY + 16.5 * HOUR, 20, True),
    ],
)
def test_the_cap_is_on_all_the_prime_time_that_a_job_spans(now, hours, expected):
    assert starts(at_time(now, calendar=PRIME), hours * HOUR) is expected


@policies
def test_a_job_starts_by_itself_as_soon_as_it_is_within_the_cap(policy):
    cluster = at_time(TUESDAY + 9 * HOUR, calendar=PRIME, scheduler={"policy": policy})
    three, twenty = (cluster.submit(time_limit_s=hours * HOUR) for hours in (3, 20))
    assert starts(cluster, HOUR)
    found = cluster.why(three)
    assert (found.reason, found.expected_start_us) == ("PrimeTime", at(TUESDAY + 16 * HOUR))
    assert found.obstacles == [
        "03:00:00 of its time limit would fall in prime time, which allows 01:00:00;"
        " that holds until 2027-03-02 16:00:00 UTC"
    ]
    cluster.advance(5 * DAY)
    assert cluster.start_of(three) == TUESDAY + 16 * HOUR
    assert cluster.start_of(twenty) == FRIDAY + 16 * HOUR


def test_a_minimum_time_is_cut_to_the_cap():
    cluster = at_time(6 * HOUR, calendar=PRIME)
    job = cluster.submit(time_limit_s=9 * HOUR, time_min_s=HOUR)
    assert cluster.run_of(job).time_limit_s == 3 * HOUR


@pytest.mark.parametrize("limit_s", [0, 5 * DAY])
def test_a_job_that_is_over_the_cap_whenever_it_starts_is_refused(limit_s):
    assert "give a shorter --time" in Cluster(calendar=PRIME).refusal(time_limit_s=limit_s).error


def test_small_jobs_have_their_own_cap():
    calendar = PRIME | {"small_job_nodes": 1, "small_max_prime_s": 4 * HOUR}
    cluster = at_time(9 * HOUR, {"n1": 4, "n2": 4}, calendar=calendar)
    assert starts(cluster, 4 * HOUR)
    assert not starts(cluster, 2 * HOUR, min_nodes=2)


def test_a_cap_on_the_time_limit_rejects_and_replaces_the_cap_on_prime_time():
    calendar = PRIME | {
        "small_job_nodes": 1,
        "small_max_time_s": 8 * HOUR,
        "large_max_time_s": 2 * HOUR,
    }
    cluster = at_time(9 * HOUR, {"n1": 4, "n2": 4}, calendar=calendar)
    assert starts(cluster, 8 * HOUR)
    assert (
        "on 2 nodes may have at most 02:00:00"
        in cluster.refusal(min_nodes=2, time_limit_s=3 * HOUR).error
    )
    assert cluster.run_of(cluster.submit(min_nodes=2)).time_limit_s == 2 * HOUR


def test_enforcement_can_begin_at_a_later_date():
    cluster = at_time(9 * HOUR, calendar=PRIME | {"enforce_from": "2027-03-02"})
    assert starts(cluster, 24 * HOUR)
    assert not starts(cluster, 25 * HOUR)


@pytest.mark.parametrize(
    ("now", "expected"),
    [(HOUR, False), (12 * HOUR, True), (FRIDAY + 22 * HOUR, False), (FRIDAY + 23 * HOUR, True)],
)
def test_prime_time_can_wrap_past_midnight_but_not_into_the_weekend(now, expected):
    cluster = at_time(now, calendar=PRIME | {"prime_time": "22:00-06:00"})
    assert starts(cluster, 3 * HOUR) is expected


@pytest.mark.parametrize("holiday", [{"holidays": ["2027-03-26"]}, {"country": "de-by"}])
def test_a_holiday_has_no_prime_time(holiday):
    cluster = at_time(24 * DAY + 9 * HOUR, calendar=PRIME | holiday)
    assert not starts(cluster, 2 * HOUR)
    cluster.advance(DAY)  # Good Friday.
    assert starts(cluster, 2 * HOUR)


@pytest.mark.parametrize(
    ("zone", "friday", "hours_to_monday_at_8"),
    [
        ("America/New_York", "2027-03-12", 62),
        ("Europe/Berlin", "2027-10-29", 64),
        ("UTC", "2027-03-12", 63),
    ],
)
def test_a_weekend_in_which_the_clocks_change(zone, friday, hours_to_monday_at_8):
    calendar = PRIME | {"time_zone": zone, "max_prime_s": 0}
    cluster = at_time(local(f"{friday} 17:00", zone), calendar=calendar)
    assert starts(cluster, hours_to_monday_at_8 * HOUR)
    reply = cluster.ask_to_submit(time_limit_s=hours_to_monday_at_8 * HOUR + 1)
    assert reply.job_id not in cluster.started


def test_a_window_across_a_change_of_the_clocks():
    window = {"start": "2027-03-28 01:00", "end": "2027-03-28 04:00"}
    now = local(window["start"], "Europe/Berlin")
    cluster = at_time(now, calendar={"time_zone": "Europe/Berlin"}, outages=[window])
    assert cluster.why(cluster.submit()).expected_start_us == at(now + 2 * HOUR)


@pytest.mark.parametrize("seed", range(6))
def test_verdicts_agree_with_a_count_of_minutes(seed):
    rng = random.Random(seed)
    zone = ZoneInfo(
        rng.choice(["America/New_York", "Australia/Lord_Howe", "Asia/Tehran", "Africa/Cairo"])
    )
    start, end = rng.sample(range(24), 2)
    config = CalendarConfig(zone.key, f"{start}:00-{end}:00", holidays=("2027-03-16",))
    prime, first_us = PrimeTime(config, HolidayTable()), at(rng.choice([10, 31]) * DAY)

    def is_prime(minute):
        moment = datetime.fromtimestamp(first_us // SECOND_US + 60 * minute, zone)
        in_hours = start <= moment.hour < end if start < end else not end <= moment.hour < start
        return in_hours and moment.weekday() < 5 and (moment.month, moment.day) != (3, 16)

    minutes = list(map(is_prime, range(20 * 1440)))
    for _ in range(40):
        begin, length, cap = rng.randrange(7 * 1440), rng.randint(1, 2000), rng.randrange(300)
        start_us = first_us + begin * MINUTE_US
        assert (
            prime.overlap_us(start_us, length * MINUTE_US)
            == sum(minutes[begin : begin + length]) * MINUTE_US
        )
        is_within, until_us = prime.verdict(start_us, length * MINUTE_US, cap * MINUTE_US)
        last = min((until_us - 1 - first_us) // MINUTE_US, 15 * 1440)
        for minute in (begin, rng.randint(begin, last), last):
            assert (sum(minutes[minute : minute + length]) <= cap) is is_within
        if not is_within:
            assert sum(minutes[last + 1 : last + 1 + length]) == cap


def test_the_drain_keeps_jobs_from_reaching_the_end_of_prime_time():
    calendar = {"prime_time": "08:00-17:00", "prime_drain": True}
    cluster = at_time(15 * HOUR, calendar=calendar)
    assert starts(cluster, 2 * HOUR - MINUTE)
    job = cluster.submit(time_limit_s=2 * HOUR)
    assert "still run when prime time ends" in cluster.why(job).obstacles[0]
    cluster.advance(3 * HOUR)
    assert cluster.start_of(job) == 17 * HOUR

    cluster = at_time(7 * HOUR, calendar=calendar)
    assert starts(cluster, 11 * HOUR)
    cluster.advance(8 * HOUR)
    assert starts(cluster, 2 * HOUR)


EARLY = PRIME | {"max_prime_s": 600, "early_release_s": 2 * HOUR, "early_release_idle_s": HOUR}


def test_an_idle_partition_is_released_early_until_prime_time_ends():
    cluster = at_time(9 * HOUR, calendar=EARLY, partitions=[{"name": "a"}, {"name": "b"}])
    idle, busy = (cluster.submit(partitions=[name], time_limit_s=3 * HOUR) for name in "ab")
    cluster.advance_to(14.5 * HOUR)
    cluster.submit(partitions=["b"], time_limit_s=600)
    cluster.advance_to(16 * HOUR)
    assert cluster.start_of(idle) == 15 * HOUR
    assert cluster.start_of(busy) == 14.5 * HOUR + 600 + HOUR
    assert [each.partition for each in cluster.events_of(ev.PrimeTimeReleased)] == ["a", "b"]
    cluster.restart()
    assert starts(cluster, 3 * HOUR)
    cluster.advance_to(TUESDAY + 9 * HOUR)
    assert not starts(cluster, 3 * HOUR)


def test_a_partition_that_runs_a_job_is_not_released():
    cluster = at_time(15 * HOUR - 300, calendar=EARLY)
    cluster.submit(time_limit_s=600)
    cluster.advance(400)
    assert not starts(cluster, 3 * HOUR)


@policies
def test_jobs_must_end_strictly_before_a_window_opens_or_closes(policy):
    cluster = at_time(
        15 * HOUR, dedicated_times=[WINDOW], partitions=WITH_DEDICATED, scheduler={"policy": policy}
    )
    assert starts(cluster, 59 * MINUTE)
    ordinary = cluster.submit(time_limit_s=60 * MINUTE)
    fits, too_long = (
        cluster.submit(partitions=["ded"], time_limit_s=n * MINUTE) for n in (179, 180)
    )
    assert set(cluster.outlook().reasons().values()) == {"DedicatedTime"}
    assert cluster.outlook().expected_starts() == {ordinary: at(19 * HOUR), fits: at(16 * HOUR)}
    assert cluster.why(fits).obstacles == [
        "it waits for dedicated time, at 2027-03-01 16:00:00 UTC"
    ]
    assert "no dedicated time is planned" in cluster.why(too_long).obstacles[0]
    cluster.advance_to(17 * HOUR)
    assert not starts(cluster, MINUTE)
    cluster.advance(DAY)
    assert (cluster.start_of(fits), cluster.start_of(ordinary)) == (16 * HOUR, 19 * HOUR)
    assert cluster.state_of(too_long) == "PENDING"


def test_dedicated_jobs_go_in_order_of_arrival_and_must_fit_their_partition():
    partitions = [{"name": "ded", "role": "dedicated", "max_time_s": HOUR}]
    cluster = Cluster({"n1": 1}, dedicated_times=[WINDOW], partitions=partitions)
    jobs = [cluster.submit(nice=500), cluster.submit()]
    assert "allows at most 01:00:00" in cluster.refusal(time_limit_s=2 * HOUR).error
    cluster.advance(DAY)
    assert cluster.started == jobs


def test_a_window_can_be_for_some_hosts_and_windows_that_touch_are_one():
    windows = [
        WINDOW | {"nodes": "n1"},
        {"start": WINDOW["end"], "end": "2027-03-01 22:00", "nodes": "n1"},
    ]
    cluster = at_time(
        16 * HOUR, {"n1": 4, "n2": 4}, dedicated_times=windows, partitions=WITH_DEDICATED
    )
    assert cluster.nodes_of(cluster.submit()) == ["n2"]
    assert cluster.nodes_of(cluster.submit(partitions=["ded"], time_limit_s=5 * HOUR)) == ["n1"]


def test_nothing_runs_in_an_outage():
    outage = WINDOW | {"start": "2027-03-01T18:00+01:00", "reason": "power"}
    cluster = at_time(
        16 * HOUR, dedicated_times=[WINDOW], outages=[outage], partitions=WITH_DEDICATED
    )
    assert starts(cluster, 59 * MINUTE, partitions=["ded"])
    found = cluster.why(cluster.submit(partitions=["ded"], time_limit_s=HOUR))
    assert found.reason == "ReqNodeNotAvail"
    assert found.obstacles[0] == (
        "1 node has an outage from 2027-03-01 17:00:00 UTC to 2027-03-01 19:00:00 UTC (power)"
    )


def test_the_calendars_files_enter_as_an_event_and_nothing_starts_before():
    calendar = {"holidays_file": "/h", "dedicated_command": "c", "max_prime_s": 0}
    cluster = at_time(9 * HOUR, calendar=calendar)
    job = cluster.submit(time_limit_s=HOUR)
    assert cluster.why(job).reason == "Calendar"
    holidays = parse_holidays("weekday 0600 1730\n61 Tuesday", "")
    windows = parse_dedicated_times("03/01/2027 18:00 03/02/2027 10:00", "")
    cluster.core.note_almanac(Almanac(("/h", "", "c"), holidays, (), windows))
    cluster.settle()
    cluster.restart()
    cluster.advance(2 * DAY)
    assert cluster.start_of(job) == TUESDAY + 10 * HOUR


def test_the_calendar_can_be_changed_live():
    cluster = at_time(9 * HOUR, calendar=PRIME)
    job = cluster.submit(time_limit_s=3 * HOUR)
    cluster.configure(calendar=PRIME | {"time_zone": "America/Los_Angeles"})
    assert cluster.state_of(job) == "RUNNING"


@pytest.mark.parametrize(
    ("calendar", "words"),
    [
        ({"time_zone": "Europe/Berln"}, "did you mean Europe/Berlin?"),
        ({"time_zone": "../etc"}, "there is no time zone"),
        ({"prime_time": "8am-5pm"}, '"08:00-17:00"'),
        ({"max_prime_s": 0}, "needs prime_time"),
        ({"small_max_time_s": 60}, "needs small_job_nodes"),
        ({"country": "XX"}, "there is no country or region 'XX'"),
        ({"country": "DE-BYY"}, "did you mean DE-BY?"),
        ({"holidays": ["24/12/2027"]}, '"2027-12-24"'),
        ({"enforce_from": "soon"}, '"2027-03-01 16:00"'),
        ({"holidays_file": "holidays"}, "absolute path"),
    ],
)
def test_a_bad_calendar_is_refused(calendar, words):
    reply = Cluster().config_error(calendar=calendar)
    assert reply.field == f"calendar.{min(calendar)}"
    assert words in reply.error


def test_a_window_that_runs_backwards_is_refused():
    reply = Cluster().config_error(outages=[WINDOW | {"end": "2027-03-01 15:00"}])
    assert (reply.field, reply.error) == ("outages.0.end", "the window must end after it starts")


@pytest.mark.parametrize(
    "caps",
    [PRIME | {"small_max_prime_s": DAY}, {"small_max_time_s": DAY, "large_max_time_s": HOUR}],
)
def test_a_job_with_a_small_jobs_cap_does_not_spread_over_more_nodes(caps):
    cluster = at_time(9 * HOUR, {"n1": 2, "n2": 2}, calendar=caps | {"small_job_nodes": 1})
    first, _ = (cluster.submit(nodelist=name, time_limit_s=HOUR) for name in ("n1", "n2"))
    job = cluster.submit(tasks=2, time_limit_s=2 * HOUR)
    assert cluster.state_of(job) == "PENDING"
    cluster.finish(first)
    assert cluster.nodes_of(job) == ["n1"]


def test_an_empty_holidays_file_is_an_error_and_one_without_hours_a_warning():
    with pytest.raises(RotaError, match="is empty"):
        parse_holidays("\r\n", "file")
    calendar = CalendarConfig(holidays_file="/file", max_prime_s=HOUR)
    assert "no prime hours" in lacking_hours(calendar, parse_holidays("YEAR 2027", "file"))
    assert not lacking_hours(calendar, parse_holidays("weekday 0600 1730", "file"))
