"""What only Kafka and Redis can do: be away, and be shared by two machines."""

import os
import signal
import socket
import time
from urllib.parse import urlsplit

import pytest

from tests.cluster import Cluster, eventually


@pytest.fixture
def cluster(kafka, redis, tmp_path):
    with Cluster(tmp_path / "first", kafka, redis) as cluster:
        yield cluster


def test_up_with_an_unreachable_store_fails_in_time_and_remembers_nothing(cluster, kafka):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unused.getsockname()[1]}"
        began = time.monotonic()
        assert nowhere in cluster.fails("up", "--detach", "--kafka", nowhere)
        assert time.monotonic() - began < 15
        assert "Redis" in cluster.fails(
            "up", "--kafka", kafka.address, "--redis", f"redis://{nowhere}"
        )
    assert cluster.home.read_settings() == cluster.home.roles() == {}


def test_nothing_is_acknowledged_while_kafka_is_away(cluster, kafka):
    running = cluster.up().send("while [ ! -e go ]; do sleep 0.02; done; exit 3")
    cluster.await_start(running)
    arguments = ("submit", "--parsable", "--request-id=r1", "--wrap", "echo once >> ran")
    kafka.pause()
    try:
        began = time.monotonic()
        done = cluster.run(*arguments, status=1)
        assert time.monotonic() - began < 25
        assert done.stdout == ""
        assert "--request-id=r1" in done.stderr
        assert cluster.json("status", status=1)["leader"] is None
        cluster.write("go", "")
    finally:
        kafka.resume()
    job = eventually(lambda: cluster.run(*arguments, status=None).stdout.strip(), 60)
    assert [each["exit_code"] for each in cluster.client.wait([running, job])] == [3, 0]
    assert cluster.read("ran") == "once\n"
    cluster.run("verify")


def test_losing_redis_loses_nothing_and_stops_no_job(cluster, redis):
    before = cluster.up().send("true")
    redis.kill()
    try:
        during = cluster.submit("echo done")
        eventually(lambda: cluster.read(f"slurm-{during}.out"))
        assert "Redis" in cluster.fails("queue")
        assert "Redis" in str(cluster.json("status")["warnings"])
    finally:
        redis.start()
    assert [job["state"] for job in cluster.client.wait([before, during])] == ["COMPLETED"] * 2
    assert urlsplit(redis.address).password not in cluster.run("status").stdout
    cluster.run("verify")


def test_two_controllers_never_both_commit(cluster, kafka, redis, tmp_path):
    """The first is frozen with a request in hand, and thaws believing that it still leads."""
    ids = [cluster.up().send("true", hold=True)]
    with Cluster(tmp_path / "second", kafka, redis, cluster.name) as second:
        second.start("controller", *second.store_options)
        second.start("gateway", *second.store_options)
        eventually(lambda: second.home.pid_of("gateway"))
        ids.append(second.send("true", hold=True))
        assert second.json("status")["leader"]["epoch"] == 1

        frozen = cluster.home.pid_of("controller")
        os.kill(frozen, signal.SIGSTOP)
        in_hand = cluster.start("submit", "--parsable", "--hold", "--wrap", "true")
        ids.append(in_hand.communicate()[0].strip())
        cluster.run("release", 1)  # The first directory's gateway and agent have followed the lead.
        assert second.wait("1")["state"] == "COMPLETED"
        os.kill(frozen, signal.SIGCONT)
        eventually(lambda: "dropping the state" in cluster.messages())
        ids.append(second.send("true", hold=True))

        assert ids == ["1", "2", "3", "4"]
        events = second.json("events")
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        submitted = [event for event in events if event["type"] == "JobSubmitted"]
        assert [event["epoch"] for event in submitted] == [1, 1, 2, 2]
        second.run("verify")


def test_a_second_agent_of_the_same_name_is_reported(cluster, kafka, redis, tmp_path):
    cluster.up()
    with Cluster(tmp_path / "second", kafka, redis, cluster.name) as second:
        second.up()
        eventually(lambda: "served by another agent" in second.run("status").stdout)


def test_the_log_alone_brings_a_cluster_back(cluster, kafka, redis, tmp_path):
    job = cluster.up().send("echo from the payload", hold=True)
    cluster.run("down")
    cluster.wipe_views()
    with Cluster(tmp_path / "second", kafka, redis, cluster.name) as second:
        second.up().run("release", job)
        assert second.wait(job)["state"] == "COMPLETED"
        assert second.run("logs", job).stdout == "from the payload\n"
