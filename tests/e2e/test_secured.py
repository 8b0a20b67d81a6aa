"""A whole cluster with the logins, certificates and ACLs that compose/ generates."""

from pathlib import Path

import pytest

from tests import servers
from tests.cluster import Cluster
from tests.secured import password_in, variant


@pytest.fixture(scope="module")
def granted(kafka):
    servers.grant_generated_acls(kafka)


@pytest.fixture
def cluster(granted, tmp_path):
    with Cluster(tmp_path, name=servers.CLUSTER) as cluster:
        yield cluster


def what_ps_shows(pids):
    return "".join(
        Path(f"/proc/{pid}/{part}").read_text() for pid in pids for part in ("cmdline", "environ")
    )


def test_jobs_run_and_no_secret_shows(cluster, kafka, redis):
    secrets = [password_in(kafka.client_file), password_in(redis.client_file)]
    copy = variant(kafka.client_file, cluster.work / "kafka.properties", {})
    cluster.up("--kafka-config", "kafka.properties", "--redis-config", redis.client_file)
    job = cluster.submit("env", env={"ROTA_REDIS_URL": f"rediss://:{secrets[1]}@127.0.0.1"})
    assert cluster.wait(job)["state"] == "COMPLETED"
    addresses = cluster.json("status")["addresses"]
    assert f"={addresses['log']}\n" in kafka.client_file.read_text()
    assert addresses["views"].startswith("rediss://127.0.0.1:")
    shown = [cluster.run(*words).stdout for words in (["status"], ["events", "--json"])]
    shown += [cluster.run("logs", job).stdout, what_ps_shows(cluster.home.roles().values())]
    shown += [cluster.messages(), str(cluster.home.read_settings())]
    assert not [secret for secret in secrets if secret in "".join(shown)]
    cluster.run("down")

    # Only the path is remembered, so the file is read at each start.
    variant(kafka.client_file, Path(copy), {"sasl.password": "changed"})
    assert "refused the PLAIN login of rota" in cluster.fails("up", "--detach")
    variant(kafka.client_file, Path(copy), {})
    cluster.run("verify")


def test_wrong_settings_are_named_and_not_remembered(cluster, kafka, redis):
    wrong_kafka = variant(kafka.client_file, cluster.work / "k", {"sasl.password": "hunter2"})
    wrong_redis = variant(redis.client_file, cluster.work / "r", {"password": "hunter2"})
    right = ("--kafka-config", kafka.client_file)
    for options, message in (
        (("--kafka-config", wrong_kafka), f"sasl.mechanism in {wrong_kafka}"),
        ((*right, "--redis-config", wrong_redis), f"user and password in {wrong_redis}"),
        ((*right, "--cluster", "other"), "--topic other. --operation Create"),
        ((*right, "--kafka", kafka.address), "another address than --kafka"),
        (("--kafka-config", "absent"), "absent: No such file"),
        (("--redis", "redis://:hunter2@127.0.0.1:1"), "every user can see a command line"),
    ):
        done = cluster.run("up", "--detach", *options, status=None)
        assert done.returncode
        assert message in done.stderr
        assert "hunter2" not in done.stderr
        assert cluster.home.read_settings() == cluster.home.roles() == {}
