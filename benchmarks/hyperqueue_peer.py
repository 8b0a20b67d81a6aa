"""One HyperQueue run, through its Python API. Its server binds every address, so the caller gives
it a network namespace of its own."""

import json
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

from benchmarks.workload import CPUS, Workload


def run(client, work, tasks):
    job = Job(default_workdir=work.directory)
    for task in range(tasks):
        job.program([str(work.script)], stdout=f"{work.directory}/{task}.out", stderr=None)
    with work.timed(tasks):
        submitted = client.submit(job)
    client.wait_for_jobs([submitted])
    return work.ran_s, work.elapsed_s()


if __name__ == "__main__":
    directory, tasks, runs = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    with LocalCluster(server_dir=str(directory)) as cluster:
        cluster.start_worker(WorkerConfig(cores=CPUS))
        time.sleep(1)
        client = cluster.client()
        run(client, Workload(directory / "warm-up"), CPUS)
        times = [run(client, Workload(directory / str(each)), tasks) for each in range(runs)]
    (directory / "times.json").write_text(json.dumps(times))
