"""How fast submissions are taken from Kafka, and what a user sees meanwhile."""

import argparse
import getpass
import statistics
import tempfile
import time
from pathlib import Path

from kafka import KafkaProducer

from tests import servers
from tests.cluster import Cluster
from tests.core.test_producers import as_json, as_single_object

POLL_S = 0.05


def intake(cluster, broker, name, encode, count):
    """The records wait in the topic, so that writing them takes no CPU from Rota."""
    topic = cluster.json("producer", "add", name, "--users", getpass.getuser())["topic"]
    cluster.run("down")
    sender = KafkaProducer(bootstrap_servers=broker, batch_size=2**18, linger_ms=20)
    for number in range(count):
        sender.send(
            topic, encode(request_id=f"request-{number}", command=f"./work --part {number}")
        )
    sender.close()

    def shown():
        return next(each for each in cluster.client.get("/v1/producers") if each["name"] == name)[
            "accepted"
        ]

    cluster.up()
    first, began, waits = shown(), time.perf_counter(), []
    while (taken := shown()) < count:
        asked = time.perf_counter()
        cluster.send("true", hold=True)
        waits.append(time.perf_counter() - asked)
        time.sleep(POLL_S)
    rate = (taken - first) / (time.perf_counter() - began)
    latency = f"{statistics.median(waits) * 1000:.0f} ms | {max(waits) * 1000:.0f} ms"
    print(f"| {name} | {rate:.0f} | {latency} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    print("| Encoding | Submissions/s, until shown | A user's submission, p50 | Longest |")
    print("|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as directory, servers.servers(Path(directory)) as stores:
        for name, encode in (
            ("JSON", as_json),
            ("Avro", as_single_object),
            ("Avro-distinct", lambda **each: as_single_object(name=each["request_id"], **each)),
        ):
            with Cluster(Path(directory, name), *stores) as cluster:
                cluster.up().run(
                    "node", "drain", *cluster.nodes(), "--reason", "only intake is timed"
                )
                intake(cluster, stores[0].address, name, encode, options.requests)


if __name__ == "__main__":
    main()
