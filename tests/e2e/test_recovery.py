"""All state comes back from the log, whatever dies."""

import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

from rota.projections.projector import SNAPSHOT_EVERY_EVENTS
from rota.projections.replay import latest_snapshot, recover
from rota.projections.snapshots import encode_snapshot
from rota.projections.views import Table
from tests.cluster import eventually, is_alive
from tests.e2e.conftest import QUICK_KILL

UNTIL_GO = "echo $$ >> started; while [ ! -e go ]; do sleep 0.02; done"


def everything(cluster):
    return [cluster.json(*command) for command in (["queue", "--all"], ["nodes"], ["history", "1"])]


def with_mixed_jobs(cluster):
    cluster.up()
    cluster.client.wait([cluster.send("exit 2"), cluster.send("true", array="0-5")])
    cluster.send("true", hold=True)
    cluster.await_start(cluster.send("sleep 60"))
    return cluster


def test_wiped_views_are_rebuilt_to_the_same_state(fresh):
    before = everything(with_mixed_jobs(fresh))
    fresh.wipe_views()
    assert fresh.json("rebuild")["events"] == len(fresh.json("events"))
    assert everything(fresh) == before
    assert fresh.json("verify")["ok"]

    fresh.wipe_views()  # A running cluster notices by itself.
    assert everything(fresh) == before

    fresh.run("down")
    fresh.run("verify")
    fresh.wipe_views()
    assert "views are empty" in fresh.fails("verify")
    fresh.run("rebuild")
    fresh.run("verify")


def test_verify_names_the_job_whose_view_was_altered(fresh):
    with_mixed_jobs(fresh).run("down")
    views = fresh.open_views()
    for table, key, change, subject in [
        (Table.ENDED_RUNS, "1", lambda row: row.replace(b"FAILED", b"COMPLETED"), "job 1:"),
        (Table.ENDED_RUNS, "5", lambda row: None, "job 2_3:"),
        (Table.ACTIVE_JOBS, "8", lambda row: b"not JSON", "job 8:"),
        (Table.ENDED_JOBS, "77", lambda row: b"{}", "job 77:"),
    ]:
        position, rows = views.read(dict.fromkeys(Table))
        rows[table][key] = change(rows[table].get(key))
        views.clear()
        views.write(0, position, rows)
        assert subject in fresh.fails("verify")
        fresh.run("rebuild")
    fresh.run("verify")


def test_views_that_are_ahead_of_the_log_are_rebuilt(fresh):
    fresh.up().open_views().write(0, 9999, {})
    job = fresh.send("true", hold=True)
    eventually(lambda: [each["id"] for each in fresh.client.get("/v1/jobs")] == [job])
    fresh.run("verify")


def test_start_up_uses_a_sound_snapshot_and_passes_over_a_damaged_one(fresh):
    with_mixed_jobs(fresh)
    with closing(fresh.open_log()) as log:
        older = recover(log)
        log.save_snapshot(older.seq, encode_snapshot(older))
        held = fresh.send("true", hold=True)
        assert fresh.json("verify")["snapshots"] == 1
        newer = recover(log)
        log.save_snapshot(newer.seq, encode_snapshot(newer)[:-1] + b"?")
        assert latest_snapshot(log) == older
    assert f"snapshot at event {newer.seq} is damaged" in fresh.fails("verify")
    fresh.kill("controller")
    fresh.run("release", held)
    assert fresh.wait(held)["state"] == "COMPLETED"
    fresh.run("rebuild")
    assert fresh.json("verify")["snapshots"] == 2


def test_a_long_history_is_snapshotted_and_retired_by_itself(fresh):
    first = fresh.up().send("true")
    fresh.wait(first)
    fresh.client.send_all([fresh.request("true", hold=True)] * (SNAPSHOT_EVERY_EVENTS // 2 + 1))
    fresh.run("down", "--cancel")
    assert fresh.up().client.get("/v1/jobs") == []
    assert "its script has been deleted" in fresh.fails("requeue", first)
    assert fresh.wait(fresh.send("true", dependency=f"afterok:{first}"))["state"] == "COMPLETED"
    assert [fresh.show(job)["state"] for job in (first, "2")] == ["COMPLETED", "CANCELLED"]
    assert fresh.json("verify")["snapshots"] == 1


@pytest.mark.parametrize(
    "roles", [["controller"], ["controller", "agent", "gateway"]], ids="+".join
)
def test_sigkill_in_a_stream_of_submissions_loses_and_repeats_nothing(fresh, roles):
    fresh.up(cpus=8)
    acknowledged = {}
    stop = threading.Event()

    def stream(name):
        number = 0
        while not stop.wait(0.005):
            number += 1
            acknowledged[f"{name}-{number}"] = fresh.send(
                f"echo {name}-{number} $SLURM_JOB_ID >> ran"
            )

    streams = [threading.Thread(target=stream, args=(name,)) for name in "ab"]
    for each in streams:
        each.start()
    chance = random.Random(len(roles))
    for kill in range(6):
        count = len(acknowledged)
        eventually(lambda count=count: len(acknowledged) > count + 2)
        time.sleep(chance.uniform(0, 0.3))
        fresh.kill(roles[kill % len(roles)])
    assert all(each.is_alive() for each in streams)
    stop.set()
    for each in streams:
        each.join()

    ended = fresh.client.wait(list(acknowledged.values()))
    assert Counter((job["state"], job["attempt"]) for job in ended) == {
        ("COMPLETED", 1): len(acknowledged)
    }
    assert sorted(map(int, acknowledged.values())) == list(range(1, len(acknowledged) + 1))
    assert sorted(fresh.read("ran").splitlines()) == sorted(
        f"{k} {v}" for k, v in acknowledged.items()
    )
    fresh.run("verify")


def test_running_jobs_keep_their_exit_codes_through_down_and_up(fresh):
    fresh.up(cpus=2)
    early, late = fresh.send(f"{UNTIL_GO}; exit 4"), fresh.send(f"{UNTIL_GO}; sleep 60")
    waiting = fresh.send("echo later")
    pids = eventually(lambda: len(found := fresh.read("started").split()) == 2 and found)
    assert "run on" in fresh.run("down").stdout
    assert list(fresh.home.roles()) == ["keeper"]
    assert "rota up" in fresh.fails("queue")
    fresh.write("go", "")
    eventually(lambda: sum(map(is_alive, pids)) == 1)

    fresh.run("up", "--detach", "--cpus", 2)
    assert (fresh.show(early)["exit_code"], fresh.show(late)["state"]) == (4, "RUNNING")
    assert fresh.wait(waiting)["state"] == "COMPLETED"
    assert fresh.history(waiting)[1]["trigger"] == "first_run"

    fresh.run("down", "--cancel")
    assert not any(map(is_alive, pids))
    assert fresh.home.roles() == {}
    assert fresh.up().show(late)["state"] == "CANCELLED"


def test_an_exit_is_spooled_when_even_the_keeper_has_left(fresh):
    job = fresh.up().send(f"{UNTIL_GO}; exit 6", requeue=False)
    fresh.await_start(job)
    fresh.run("down")
    fresh.write("go", "")
    eventually(lambda: not fresh.home.roles())
    assert fresh.up().show(job)["exit_code"] == 6


def test_the_jobs_of_a_killed_keeper_are_ended_and_run_again_if_they_may(fresh):
    fresh.up(config=QUICK_KILL)
    again, once = fresh.send(UNTIL_GO), fresh.send(f"exec env -i sh -c '{UNTIL_GO}'", requeue=False)
    pids = eventually(lambda: len(found := fresh.read("started").split()) == 2 and found)
    fresh.kill("keeper")
    assert fresh.wait(once)["state"] == "NODE_FAIL"
    eventually(lambda: not any(map(is_alive, pids)))
    fresh.write("go", "")
    assert [fresh.wait(again)[key] for key in ("state", "attempt")] == ["COMPLETED", 2]


def test_a_further_node_of_this_machine_keeps_its_job_through_down_and_up(fresh):
    agent = fresh.up().add_node("extra", "--cpus", 16)
    job = fresh.submit(f"{UNTIL_GO}; exit 4", "-c16")
    fresh.await_start(job)
    fresh.run("down")
    fresh.write("go", "")
    assert [fresh.up().wait(job)[key] for key in ("exit_code", "attempt")] == [4, 1]
    assert agent.poll() is None


def test_a_second_up_does_no_harm(fresh):
    racing = [fresh.start("up", "--detach", *fresh.store_options) for _ in range(2)]
    assert sorted("already" in each.communicate()[0] for each in racing) == [False, True]
    job = fresh.send(UNTIL_GO)
    before = fresh.json("status")
    assert before["processes"].keys() == {
        "supervisor",
        "controller",
        "gateway",
        "projector",
        "agent",
        "keeper",
    }
    assert "--cpus not applied" in fresh.run("up", "--cpus", 1).stderr
    assert "ROTA_HOME" in fresh.fails("up", "--cluster", "other")
    after = fresh.json("status")
    assert (after["processes"], after["leader"]) == (before["processes"], before["leader"])

    fresh.kill("supervisor")
    fresh.up().write("go", "")
    assert [fresh.wait(job)[key] for key in ("state", "attempt")] == ["COMPLETED", 1]


def test_up_in_the_foreground_stops_the_cluster_when_interrupted(fresh):
    up = fresh.start("up", *fresh.store_options)
    assert "is up" in up.stdout.readline()
    assert fresh.wait(fresh.send("true"))["state"] == "COMPLETED"
    os.kill(up.pid, signal.SIGTERM)
    assert up.wait() == 0
    eventually(lambda: not fresh.home.roles())


def test_roles_run_by_themselves_and_a_standby_takes_over(fresh):
    first = fresh.start("controller", *fresh.store_options)
    eventually(lambda: fresh.home.pid_of("controller"))
    others = [fresh.start(role) for role in ("controller", "projector", "gateway", "agent")]
    eventually(lambda: fresh.home.pid_of("gateway") and fresh.node_states())
    assert fresh.wait(fresh.send("true"))["state"] == "COMPLETED"
    first.kill()
    assert fresh.wait(fresh.send("true"))["state"] == "COMPLETED"
    assert fresh.json("status")["processes"]["controller"] == others[0].pid
    assert "already the gateway" in fresh.fails("gateway")
    fresh.run("verify")


def test_a_damaged_log_stops_with_its_position(fresh):
    fresh.up().run("down")
    last = len(fresh.json("events"))
    with closing(fresh.open_log()) as log, closing(log.lead("vandal", threading.Event())) as writer:
        writer.append(last + 1, [b"rubbish"], {})
    for command in (["up", "--detach"], ["verify"], ["events"]):
        assert f"damaged at event {last + 1}" in fresh.fails(*command)
    eventually(lambda: not fresh.home.roles())
