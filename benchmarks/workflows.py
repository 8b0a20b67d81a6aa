"""How long a large workflow takes to be accepted, and how other submissions fare meanwhile."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from rota.client import Client
from rota.errors import Unavailable
from rota.home import Home
from tests import servers
from tests.cluster import Cluster

WIDTH = 1000


def layered(jobs):
    """Each job has its own command, and waits for two of the layer before. Nothing is an array."""
    lines = ['[jobs.gate]\nrun = "exit 1"\ndependency = "signal:go"']
    for n in range(jobs - 1):
        before = [f"j{n - WIDTH}", f"j{n - n % WIDTH - 1 - n % WIDTH}"] if n >= WIDTH else ["gate"]
        lines.append(f'[jobs.j{n}]\nrun = "echo {n}"\nafter = {before}')
    return "\n".join(lines)


def bystander(home, request, stop, results):
    """In a process of its own, so that it shares no interpreter lock with what it measures."""
    client, waits = Client(Home(home)), []
    while not stop.wait(0.01):
        began = time.monotonic()
        (reply,) = client.send_all([request])
        waits.append(time.monotonic() - began)
        assert "job_id" in reply, reply
    results.put(waits)


def measure(cluster, label, action):
    stop, results = multiprocessing.Event(), multiprocessing.Queue()
    arguments = (cluster.home.path, cluster.request("true", hold=True), stop, results)
    process = multiprocessing.Process(target=bystander, args=arguments)
    process.start()
    began = time.monotonic()
    try:
        action()
        took_s = time.monotonic() - began
        time.sleep(0.1)
    finally:
        stop.set()
    waits = results.get(timeout=60)
    process.join()
    median_ms, worst_ms = 1000 * statistics.median(waits), 1000 * max(waits)
    print(
        f"| {label} | {took_s:.1f} | {len(waits)} | {median_ms:.0f} | {worst_ms:.0f} |", flush=True
    )


def run(cluster, jobs):
    path = cluster.write("large.toml", layered(jobs))

    def accept():
        cluster.run("workflow", "run", path)
        assert cluster.client.get("/v1/workflows")[0]["jobs"] == jobs

    def fail_all():
        made = cluster.client.get("/v1/workflows")[0]["id"]
        cluster.run("notify", "go")
        while not (found := cluster.client.get(f"/v1/workflows/{made}/end"))["ended"]:
            pass
        assert found["counts"] == {"FAILED": 1, "UPSTREAM_FAILED": jobs - 1}

    def settle_all():
        cluster.run("notify", "all")
        while cluster.client.about(last, "?brief")["dependency"]:
            time.sleep(0.1)

    measure(cluster, f"`rota workflow run`, {jobs:,} jobs", accept)
    measure(cluster, "Its first job fails, and all the rest follow", fail_all)
    waiting = [cluster.request("true", hold=True, dependency="signal:all")] * jobs
    last = str(cluster.client.send_all(waiting)[-1]["job_id"])
    while True:  # Until the views have caught up with these.
        with suppress(Unavailable):
            cluster.client.about(last, "?brief")
            break
    measure(cluster, f"One signal settles {jobs:,} dependencies", settle_all)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--kafka", action="store_true", help="on Kafka and Redis")
    options = parser.parse_args()
    print("| What | Seconds | Other submissions | Their median, ms | Their worst, ms |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with (
            servers.servers(directory) if options.kafka else nullcontext(()) as stores,
            Cluster(directory, *stores) as cluster,
        ):
            run(cluster.up(), options.jobs)


if __name__ == "__main__":
    main()
