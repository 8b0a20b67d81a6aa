"""Every end-to-end test runs on both pairs of stores."""

import pytest

from tests.cluster import Cluster

QUICK_KILL = "[jobs]\nkill_wait_s = 1\n"


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def stores(request):
    if request.param == "embedded":
        return ()
    return request.getfixturevalue("kafka"), request.getfixturevalue("redis")


@pytest.fixture
def fresh(stores, tmp_path):
    """Not yet started."""
    with Cluster(tmp_path, *stores) as cluster:
        yield cluster
        if cluster.home.roles():
            assert "Traceback" not in cluster.messages()


@pytest.fixture(scope="module")
def running(stores, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), *stores) as cluster:
        yield cluster.up("--gpus", "2", config=QUICK_KILL)
        cluster.run("verify")
        assert "Traceback" not in cluster.messages()


@pytest.fixture
def cluster(running):
    """Shared by a module's tests: 4 CPUs, 8G and 2 GPUs, with an empty queue."""
    yield running
    running.client.send("CancelAll")
    running.client.wait([job["id"].partition("_")[0] for job in running.client.get("/v1/jobs")])
