"""Each command, and the client beneath it, with a short queue and with a long one."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests import servers
from tests.cluster import Cluster, eventually

SIZES = (100, 50_000)


def median_ms(action, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return (
        f"{statistics.median(times) * 1000:.0f} ms"
        if min(times) > 0.01
        else f"{statistics.median(times) * 1000:.1f} ms"
    )


def measure(cluster, size):
    client = cluster.up(cpus=2).client
    running = cluster.send("sleep 3600", time_limit_s=3600)
    figures = {
        "`python -c pass`": median_ms(lambda: subprocess.run([sys.executable, "-c", "pass"]), 21)
    }
    figures["Client: submit, run and see the end"] = median_ms(
        lambda: cluster.wait(cluster.send("true")), 21
    )

    requests = [
        cluster.request("true", demand={"cpus_per_task": 2}, time_limit_s=60 * (1 + number % 50))
        for number in range(size)
    ]
    began = time.perf_counter()
    last = str(client.send_all(requests)[-1]["job_id"])
    figures["Client: submissions a second, batched"] = f"{size / (time.perf_counter() - began):.0f}"
    client.about(last, "?brief")
    figures["Client: one submission"] = median_ms(lambda: cluster.send("true", hold=True), 21)

    for label, words, repeats in [
        ("submit", ("submit", "--hold", "--wrap", "true"), 21),
        ("submit --array=0-999999", ("submit", "--hold", "--array=0-999999", "--wrap", "true"), 5),
        ("show RUNNING", ("show", running), 5),
        ("show LAST", ("show", last), 3),
        ("why LAST", ("why", last), 3),
        ("submit --test-only", ("submit", "--test-only", "--wrap", "true"), 3),
        ("queue", ("queue",), 3),
        ("history JOB", ("history", last), 5),
        ("nodes", ("nodes",), 5),
        ("status", ("status",), 5),
        ("cancel", ("cancel", last), 5),
        ("events", ("events", "--json"), 1),
        ("verify", ("verify",), 1),
        ("rebuild", ("rebuild",), 1),
    ]:
        figures[f"`rota {label}`"] = median_ms(lambda words=words: cluster.run(*words), repeats)
    status = Path(f"/proc/{cluster.home.pid_of('controller')}/status").read_text()
    figures["Controller's memory"] = f"{int(status.partition('VmRSS:')[2].split()[0]) // 1024} MiB"
    figures["SIGKILL of the controller to the next acknowledgement"] = median_ms(
        lambda: cluster.kill("controller") and eventually(lambda: cluster.send("true", hold=True)),
        1,
    )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true", help="leave out Kafka and Redis")
    options = parser.parse_args()
    columns = {}
    with ExitStack() as afterwards:
        directory = Path(afterwards.enter_context(tempfile.TemporaryDirectory()))
        for name in ["Embedded"] if options.embedded else ["Embedded", "Kafka"]:
            stores = afterwards.enter_context(servers.servers(directory)) if name == "Kafka" else ()
            for size in SIZES:
                with Cluster(directory / f"{name}-{size}", *stores) as cluster:
                    columns[f"{name}, {size:,}"] = measure(cluster, size)
    print(f"| Pending jobs | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(column[label] for column in columns.values())} |")


if __name__ == "__main__":
    main()
