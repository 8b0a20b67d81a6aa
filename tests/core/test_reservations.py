from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rota.engine.scheduler.calendar import next_window
from rota.events import requests as rq
from rota.events.model import SECOND_US, Reservation
from tests.core.harness import DAY, HOUR, MINUTE, Cluster, at

BERLIN = "Europe/Berlin"


@pytest.fixture(params=["fifo", "easy", "backfill", "responsive"])
def cluster(request):
    return Cluster({"n1": 1, "n5": 1}, scheduler={"policy": request.param})


def refusal(cluster, nodes="ALL", node_count=None, **fields):
    fields = {"name": "new", "start_us": at(0), "duration_s": HOUR, "users": ("bob",)} | fields
    return cluster.ask(rq.CreateReservation(Reservation(**fields), nodes, node_count))


def test_a_job_waits_for_its_window_and_keeps_to_its_nodes(cluster):
    cluster.reserve("r", "n5", start=HOUR)
    job = cluster.submit(reservations=["r"], time_limit_s=HOUR)
    cluster.advance(DAY)
    assert (cluster.start_of(job), cluster.nodes_of(job)) == (HOUR, ["n5"])
    assert cluster.run_of(job).reservation == "r"


def test_other_jobs_must_end_before_the_window_or_wait_it_out(cluster):
    cluster.reserve("r", start=HOUR)
    long, short = cluster.submit(time_limit_s=HOUR + 1), cluster.submit(time_limit_s=HOUR)
    cluster.advance(DAY)
    assert (cluster.start_of(long), cluster.start_of(short)) == (2 * HOUR, 0)


def test_a_job_without_a_limit_ends_with_its_window(cluster):
    cluster.reserve("r")
    cluster.advance(10 * MINUTE)
    assert cluster.run_of(cluster.submit(reservations=["r"])).time_limit_s == 50 * MINUTE


def test_a_job_that_no_longer_fits_its_window_waits_for_the_next(cluster):
    cluster.reserve("r", repeat="daily")
    cluster.advance(1)
    job = cluster.submit(reservations=["r"], time_limit_s=HOUR)
    cluster.advance(2 * DAY)
    assert cluster.start_of(job) == DAY


def test_a_job_that_cannot_use_its_reservation_is_refused(cluster):
    cluster.reserve("r", "n5")
    cluster.reserve("brief", "n1", duration=30)
    assert "not open to bob" in cluster.refusal("bob", reservations=["r"]).error
    assert "lasts only 01:00:00" in cluster.refusal(reservations=["r"], time_limit_s=DAY).error
    assert "lasts only 00:00:30" in cluster.refusal(reservations=["brief"]).error
    assert "reservation r" in cluster.refusal(reservations=["r"], min_nodes=2).error
    assert "did you mean brief?" in cluster.refusal(reservations=["brif"]).error


def test_a_reservation_may_be_for_an_account(cluster):
    cluster.reserve("r", users=(), accounts=("physics",))
    assert cluster.state_of(cluster.submit(reservations=["r"], account="physics")) == "RUNNING"
    assert cluster.refusal(reservations=["r"], account="arts").field == "reservations"


def test_a_flex_job_may_leave_the_window_and_the_nodes(cluster):
    cluster.reserve("r", "n5", start=HOUR, flex=True)
    job = cluster.submit(reservations=["r"], min_nodes=2, time_limit_s=DAY)
    assert (cluster.start_of(job), cluster.nodes_of(job)) == (0, ["n1", "n5"])


def test_a_magnetic_reservation_attracts_its_users_only(cluster):
    cluster.reserve("r", "n5", magnetic=True)
    first, second = cluster.submit(time_limit_s=60), cluster.submit(time_limit_s=HOUR)
    assert (cluster.nodes_of(first), cluster.nodes_of(second)) == (["n5"], ["n1"])
    bobs = cluster.submit("bob", time_limit_s=60)
    cluster.advance(HOUR - 1)
    assert cluster.state_of(bobs) == "PENDING"


def test_a_job_that_names_a_reservation_is_not_attracted(cluster):
    cluster.reserve("magnet", "n5", magnetic=True)
    cluster.reserve("later", "n1", start=HOUR)
    assert cluster.state_of(cluster.submit(reservations=["later"], time_limit_s=60)) == "PENDING"


def test_a_future_magnetic_reservation_does_not_make_a_job_wait(cluster):
    cluster.reserve("r", "n5", start=HOUR, magnetic=True)
    assert cluster.run_of(cluster.submit(time_limit_s=60)).reservation == ""


@pytest.mark.parametrize(
    ("starts", "used"), [((-60, -60), "r2"), ((-120, -60), "r1"), ((60, 120), "r1")]
)
def test_of_a_list_the_earlier_reservation_wins_and_then_the_first_listed(cluster, starts, used):
    cluster.reserve("r1", "n1", start=starts[0])
    cluster.reserve("r2", "n5", start=starts[1])
    job = cluster.submit(reservations=["r2", "r1"], time_limit_s=60)
    cluster.advance(HOUR)
    assert cluster.run_of(job).reservation == used


def test_of_a_list_whichever_has_room_wins_and_nothing_outside_is_used(cluster):
    cluster.add_node("n9", 1)
    cluster.reserve("r1", "n1")
    cluster.reserve("r2", "n5")
    job = cluster.submit(array="0-2", reservations=["r1", "r2"], time_limit_s=60)
    assert cluster.states_of(job) == ["RUNNING", "RUNNING", "PENDING"]


def test_maintenance_overrides_running_jobs_and_other_reservations(cluster):
    cluster.reserve("r", "n5", duration=DAY)
    running = cluster.submit()
    cluster.reserve("repairs", users=("root",), maintenance=True)
    displaced = cluster.submit(reservations=["r"], time_limit_s=60)
    repair = cluster.submit("root", reservations=["repairs"], time_limit_s=60)
    cluster.advance(2 * HOUR)
    assert (cluster.start_of(repair), cluster.start_of(displaced)) == (0, HOUR)
    assert cluster.state_of(running) == "RUNNING"


def local_us(*fields):
    return int(datetime(*fields, tzinfo=ZoneInfo(BERLIN)).timestamp()) * SECOND_US


@pytest.mark.parametrize(
    ("repeat", "first", "days"),
    [
        ("daily", (3, 26), [(3, 26), (3, 27), (3, 28), (3, 29)]),
        ("daily", (10, 30), [(10, 30), (10, 31), (11, 1)]),
        ("weekly", (3, 17), [(3, 17), (3, 24), (3, 31)]),
        ("weekday", (3, 25), [(3, 25), (3, 26), (3, 29)]),
        ("weekend", (3, 25), [(3, 27), (3, 28), (4, 3)]),
    ],
)
def test_a_window_keeps_its_time_of_day_when_the_clocks_change(repeat, first, days):
    reservation = Reservation("r", local_us(2027, *first, 9), HOUR, repeat=repeat, time_zone=BERLIN)
    at_us = 0
    for day in days:
        start_us, at_us = next_window(reservation, at_us)
        assert start_us == local_us(2027, *day, 9)


def test_a_first_window_in_the_repeated_hour_is_not_early():
    start_us = local_us(2027, 10, 31, 2, 30) + HOUR * SECOND_US
    reservation = Reservation("r", start_us, 60, repeat="daily", time_zone=BERLIN)
    assert next_window(reservation, 0).start_us == start_us


def test_jobs_follow_a_window_across_a_change_of_the_clocks(cluster):
    cluster.reserve("r", "n5", start=26 * DAY + 8 * HOUR, repeat="daily", time_zone=BERLIN)
    job = cluster.submit(array="0-1", reservations=["r"], time_limit_s=HOUR)
    cluster.advance(30 * DAY)
    assert cluster.start_of(f"{job}_1") - cluster.start_of(f"{job}_0") == 23 * HOUR


@pytest.mark.parametrize("limit_s", [None, 23 * HOUR + 1])
def test_a_job_too_long_for_the_gap_between_windows_is_refused(cluster, limit_s):
    cluster.reserve("r", repeat="daily")
    assert "reserved daily by r" in cluster.refusal(time_limit_s=limit_s).error
    job = cluster.submit(time_limit_s=23 * HOUR)
    cluster.advance(HOUR)
    assert cluster.state_of(job) == "RUNNING"


def test_a_new_reservation_warns_about_the_jobs_that_it_strands(cluster):
    cluster.submit(hold=True, time_limit_s=60)
    stranded = cluster.submit(hold=True, time_limit_s=DAY)
    warning, general = cluster.reserve("r", repeat="daily").warnings
    assert "only with a time limit" in general
    assert warning.startswith(f"job {stranded}: ")


def test_deleting_a_reservation_frees_its_nodes_and_keeps_its_jobs(cluster):
    cluster.reserve("r", start=HOUR)
    cluster.reserve("other", start=DAY)
    cluster.submit(reservations=["r", "other"], time_limit_s=60)
    stranded = cluster.submit(reservations=["r", "r"], time_limit_s=60)
    outsider = cluster.submit(time_limit_s=2 * HOUR)
    (warning,) = cluster.do(rq.DeleteReservation("r")).warnings
    assert warning.startswith(f"job {stranded}: ")
    assert [cluster.state_of(stranded), cluster.state_of(outsider)] == ["PENDING", "RUNNING"]
    cluster.update(stranded, reservations=[])
    assert cluster.state_of(stranded) == "RUNNING"


def test_only_a_reservation_without_further_windows_expires(cluster):
    cluster.reserve("once", "n1")
    cluster.reserve("again", "n5", repeat="weekly")
    cluster.advance(HOUR)
    cluster.tick()
    assert list(cluster.state.cluster.reservations) == ["again"]


def test_a_count_of_nodes_avoids_jobs_and_other_reservations(cluster):
    cluster.add_node("n9", 1)
    cluster.submit()
    cluster.reserve("first", node_count=1)
    cluster.reserve("second", node_count=1)
    assert [each.nodes for each in cluster.state.cluster.reservations.values()] == [
        ("n5",),
        ("n9",),
    ]
    assert refusal(cluster, node_count=1).field == "node_count"


def test_a_running_job_is_in_the_way_unless_it_ends_in_time_or_is_ignored(cluster):
    job = cluster.submit(time_limit_s=HOUR)
    assert f"job {job} may still be running" in refusal(cluster).error
    cluster.reserve("after", start=HOUR)
    cluster.reserve("anyway", ignore_jobs=True)
    assert cluster.state_of(job) == "RUNNING"


def test_reservations_may_not_overlap_in_any_window(cluster):
    cluster.reserve("r", "n5", repeat="weekly")
    assert "overlap reservation r on n5" in refusal(cluster, start_us=at(70 * DAY + 60)).error
    assert "overlap" in refusal(cluster, start_us=at(DAY), repeat="daily").error
    assert not refusal(cluster, start_us=at(HOUR), repeat="daily").error


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "taken"}, "name"),
        ({"users": ()}, "users"),
        ({"start_us": at(-HOUR)}, "start_us"),
        ({"repeat": "hourly", "duration_s": HOUR + 1}, "duration_s"),
        ({"nodes": "n7"}, "nodes"),
        ({"nodes": ""}, "nodes"),
        *(({"time_zone": zone}, "time_zone") for zone in ("Mars", "", "Europe", "a/" * 2000 + "a")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_reservation_is_refused(fields, field):
    cluster = Cluster()
    cluster.reserve("taken", start=DAY)
    assert refusal(cluster, **fields).field == field
